//! The per-call enforcement of a contract: authorize, bind, validate, adapt, check and redact.
//!
//! This crate does no I/O and has no async code. Each function takes the data that it needs, so
//! that the gateway and replay share one implementation. The gateway runs the steps in this order:
//!
//! | Step | Module |
//! |---|---|
//! | Reject retired and deprecated tools and arguments | [`deprecation`] |
//! | Check scopes, and fill in bound arguments | [`authorization`] |
//! | Validate the arguments against the locked schema | [`arguments`], [`headers`] |
//! | Translate the call to the upstream's revision | [`adapter_chain`] |
//! | Reject a call that a change of the live catalog affects | [`drift_check`] |
//! | Translate the result back, and validate it | [`results`], `limits`, `error_hints` |
//! | Remove confidential fields | [`redaction`] |
//!
//! A *revision* is one approved catalog of a server. An *entry* is a tool, prompt or resource
//! template of a revision. A *guard* is a part of the tool policy that restricts or deduplicates
//! calls, such as `scopes`, `bind` or `redact`. Guards fail closed: a call is rejected if one of
//! its guards cannot be enforced.
//!
//! The *upstream* is the server behind the gateway. A *bound* argument is filled in from an
//! attribute of the caller. *Replay* sends recorded calls to two releases to compare their results.

pub mod adapter_chain;
pub mod arguments;
pub mod authorization;
mod call_error;
mod call_status;
mod contract;
pub mod counterparts;
pub mod deprecation;
pub mod drift_check;
mod drift_status;
mod entry;
mod error_hints;
pub mod headers;
mod limits;
mod original_names;
pub mod redaction;
pub mod results;
#[cfg(any(test, feature = "test-support"))]
pub mod test_support;
mod tool_policy;

pub use self::{
    call_error::{CallError, ErrorCode, RequestError, SendState},
    call_status::CallStatus,
    contract::{CompiledContract, EntryMap, ServerContract},
    drift_status::{DriftFlags, DriftStatus},
    entry::CompiledEntry,
    error_hints::is_retryable_failure,
    limits::count_result_rows,
    tool_policy::{Binding, CompiledToolPolicy},
};
