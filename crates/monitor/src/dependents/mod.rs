//! Finds the dependents of a deprecated tool, argument or revision: the consumers that still use
//! it, according to the call log, their declarations in `toolkeel.toml`, or a pinned API key.
//!
//! A *consumer* is a named client of the gateway. A *revision* is an approved version of a server's
//! catalog, and a *pinned* key may use only one.

mod dependent;
mod query;

pub use dependent::{Dependent, DependentRecord};
pub use query::{DependentsQuery, parse_argument_path};
