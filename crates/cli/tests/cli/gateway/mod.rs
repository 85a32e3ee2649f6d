//! Tests of the gateway (`toolkeel run` and `toolkeel serve`) and of the commands around it.
//!
//! The upstream is `tests/fixtures/node/upstream.ts` or a server on a real SDK.

mod access;
mod adapters;
mod alerts;
mod calls;
mod dashboard;
mod drift;
mod failure;
mod freshness;
mod guards;
mod http;
mod idempotency;
mod impact;
mod install;
mod kill_recovery;
mod lifecycle;
mod log;
mod matrix;
mod model;
mod monitor;
mod operations;
mod playwright;
mod protocol_generations;
mod receipts;
mod redaction;
mod replay;
mod replicas;
mod retention;
mod revisions;
mod rollout;
mod rollout_states;
mod rollout_traffic;
mod sdks;
mod store_loss;
mod stored_formats;
mod timeouts;
mod wrappers;
