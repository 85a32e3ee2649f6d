//! The gateway: a proxy between MCP clients and servers that enforces the lock on every call.
//!
//! The *lock* is the reviewed record of each server's catalog: its instructions, tools, prompts and
//! resource templates. A proxied server is an *upstream*, and a difference between its live catalog
//! and the lock is *drift*. A *rollout* moves callers to a server's next release in stages.
//!
//! | Module | Responsibility |
//! |---|---|
//! | `gateway`, `config` | Startup, configuration reloads and shutdown |
//! | `listener` | The HTTP and stdio server sides, with authentication |
//! | `session` | The state of one client, and the dispatch of its requests |
//! | `call` | The pipeline of `tools/call` and `prompts/get`, built on `toolkeel-policy` |
//! | `idempotency` | Deduplication of calls that carry an idempotency key |
//! | `proxy` | Forwarding of one request, between any two protocol generations |
//! | `upstream`, `drift` | Connections to servers, and comparing their catalogs with the lock |
//! | `rollout` | Routing, mirroring and measuring of calls during a rollout |
//! | `call_log` | The record of finished calls |
//!
//! MCP has two *protocol generations*. The *legacy* one opens a stateful session with `initialize`,
//! and lets a server send requests to the client. The *modern* one is stateless: each request
//! carries the client's capabilities, and a server asks for input with an `input_required` result.
//!
//! Everything runs on one thread, except for reading files, diffing catalogs and database I/O.

mod call;
mod call_log;
mod circuit_breaker;
mod config;
mod consumer_cache;
mod context;
mod drift;
mod error;
mod gateway;
mod idempotency;
mod in_flight;
mod listener;
mod listing;
mod proxy;
mod revisions;
mod rollout;
mod session;
mod single_flight;
mod upstream;

pub use self::{
    config::GatewayOptions,
    drift::CatalogObservation,
    error::Error,
    gateway::Gateway,
    listener::{
        http::{AdminHandler, HttpServerConfig, Principal},
        stdio::serve_stdio,
    },
    listing::UNAVAILABLE_KEY,
    rollout::{digest_endpoint, find_endpoint_mismatch},
    session::Consumer,
    upstream::poller::{CatalogPoller, PollResult, ServerConfigSnapshot},
};
