//! The base layer of toolkeel: everything that differs by operating system (processes, signals,
//! standard streams and files), and the utilities that the crates above share (the clock, secret
//! masking and task handles).

pub mod clock;
pub mod files;
mod process;
mod secrets;
pub mod signals;
mod store_config;
#[cfg_attr(not(unix), path = "streams_portable.rs")]
pub mod streams;
mod task;

pub use process::{LaunchConfig, Pipes, ProcessGroup, StdinMode};
pub use secrets::{SecretMatch, Secrets, UnmaskableJsonError};
pub use store_config::StoreConfig;
pub use task::AbortOnDropHandle;
