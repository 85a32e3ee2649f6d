//! The data formats of MCP: JSON-RPC messages, HTTP headers and protocol versions.
//!
//! This crate does no I/O and has no async code; the transports are in `toolkeel-mcp`. A proxy must
//! not drop a field that it does not know, so payloads stay a [`RawObject`] or a JSON value.

mod call_params;
pub mod headers;
mod json;
pub mod message;
pub mod protocol_version;
mod raw_object;
mod result_kind;

pub use call_params::{CallParams, is_case_variant};
pub use json::parse_value;
pub use raw_object::RawObject;
pub use result_kind::{RESULT_TYPE_KEY, ResultKind, insert_default_result_type};
