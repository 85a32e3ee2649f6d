//! One module for each command: its arguments, its call of the workflow, and its output.
//!
//! The doc comments of the argument fields are the text of `--help`. A struct named `*Document`
//! or `*Json` defines the public output of `--format json`, whose keys follow its field order.

pub mod adapt;
pub mod approve;
pub mod check;
pub mod completions;
pub mod deprecate;
pub mod diff;
pub mod explain;
pub mod history;
pub mod install;
pub mod keys;
pub mod lint;
pub mod lock;
pub mod log;
pub mod login;
pub mod man;
pub mod matrix;
pub mod receipts;
pub mod replay;
pub mod retire;
pub mod revisions;
pub mod rollout;
pub mod run;
pub mod schema;
pub mod serve;
pub mod snapshot;
pub mod status;
pub mod store;
pub mod uninstall;
pub mod usage;
pub mod wrap;
