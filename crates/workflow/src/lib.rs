//! The logic of toolkeel's commands. It never prints or prompts, and knows nothing of clap.
//!
//! Each public module implements one command, or a few related ones. Its entry points take a
//! [`Context`] and return a typed report. A command that asks before it writes has two steps: a
//! `plan_*` function that writes nothing, and an `apply` method on the plan that it returns.
//! Progress and warnings that occur while a command runs go to the context's [`Observer`].
//!
//! The entry points are synchronous. Those that contact servers or the store start a runtime of
//! their own, and end the process if it receives a termination signal.
//!
//! These terms occur throughout the crate:
//!
//! - A *catalog* is what a server lists: its tools, prompts, resource templates and instructions.
//! - The *lock* (`toolkeel.lock`) holds each server's approved catalogs, which are its *revisions*.
//! - An *adapter* translates calls and results from one revision to another.
//! - A *source* is a command-line argument that names a catalog, such as a file or a URL.
//! - A *consumer* is a named caller of the gateway.

pub mod adapt;
pub mod approve;
pub mod check;
pub mod comparison;
pub mod deprecate;
pub mod diff;
pub mod install;
pub mod keys;
pub mod lint;
pub mod lock;
pub mod login;
pub mod monitoring;
pub mod receipts;
pub mod retire;
pub mod revisions;
pub mod rollout;
pub mod sources;
pub mod store;
pub mod usage;
pub mod wrap;

mod compare;
mod context;
mod deprecation_target;
mod error;
mod fetch;
mod guards;
mod history_cache;
mod impact;
mod lookup;
mod next_step;
mod observer;
mod outcome;
mod runtime;
#[cfg(test)]
mod test_support;

pub use context::Context;
pub use deprecation_target::TargetSpec;
pub use error::Error;
pub use guards::{TableChange, TableChangeKind};
pub use observer::{Notice, Observer, Progress};
pub use outcome::{FindingReport, Outcome};
