//! The I/O of MCP: transports, handshakes and OAuth. The messages are in `toolkeel-protocol`.
//!
//! This crate does not interpret tool definitions, and forwards what a server sends without
//! dropping a field. It supports both protocol generations: *legacy* (MCP up to 2025-11-25, with
//! sessions) and *modern* (MCP from 2026-07-28, stateless).
//!
//! A [`Connection`] is bound to one thread, and needs a local runtime or a `LocalSet`.

mod client_options;
mod connection;
mod endpoint;
mod error;
mod fetch;
mod lines;
pub mod oauth;
mod queue;
mod router;
pub mod stdio_server;
mod transport;

pub use client_options::ClientOptions;
pub use connection::{
    Connection, HandshakeMode, InFlightRequest, OptionalCallResult, OutgoingRequest,
};
pub use endpoint::{Endpoint, HttpEndpoint};
pub use error::{Error, ErrorWithOutput};
pub use fetch::{build_default_response, fetch_catalog, respond_with_defaults};
pub use lines::write_lines;
pub use queue::BoundedQueue;
pub use toolkeel_platform::LaunchConfig;
pub use transport::http::get_shared_client;
pub use url::Url;
