//! The rule for a wrapper of a command-line program that no longer matches that program.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    WRAPPER_STALE {
        id: "wrapper-stale",
        class: Suspicious,
        severity: Warning,
        summary: "A wrapper no longer matches the program that it runs.",
        explanation: "Its `_wrapper_health` tool reports this, or the program version in its \
            results changed. Its tools are unchanged since they were approved, but the program may \
            reject their flags or interpret them differently. Regenerate the wrapper (with \
            `toolkeel wrap generate`, if toolkeel generated it), or install the version of the \
            program that it was written for.",
    }
}
