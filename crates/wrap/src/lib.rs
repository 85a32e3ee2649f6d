//! Exposes command-line programs as MCP servers, and detects when a program drifts from its tools.
//!
//! A *wrapper* is a JSON file that describes a program's commands, flags and positionals. A wrapper
//! is *stale* when the installed program no longer matches it. A *manifest* is a program's own JSON
//! description of its commands, which `--schema` prints.
//!
//! | Task | Entry point |
//! |---|---|
//! | Generate a wrapper from the program's help or manifest | [`DiscoveryOptions`], [`Help`] |
//! | Regenerate a wrapper, keeping the user's edits | [`preserve_edits`] |
//! | Serve a wrapper's commands as tools | [`Wrapper`], [`serve`] |
//! | Compare a wrapper with the installed program | [`compare_wrapper`], [`compare_third_party`] |
//! | Grade how well any wrapper detects that it is stale | [`Score`] |
//!
//! Users record the tools of a wrapper in `toolkeel.lock`, which detects any later change. So the
//! wrapper file and the tools that are generated from it, including their descriptions, must not
//! change between releases of toolkeel.

mod argv;
mod compare;
mod discover;
mod edits;
mod error;
mod file;
mod help;
mod manifest;
mod process;
mod program;
mod score;
mod server;
mod third_party;
mod tool;
mod usage_error;
mod version;
mod version_number;

pub use self::{
    compare::compare_wrapper,
    discover::{Discovery, DiscoveryOptions},
    edits::preserve_edits,
    error::Error,
    file::{Command, DiscoverySource, Flag, Positional, TakesValue, Wrapper},
    help::Help,
    program::REQUEST_TIMEOUT,
    score::{Criterion, CriterionStatus, Score},
    server::serve,
    third_party::compare_third_party,
    usage_error::UsageError,
};
