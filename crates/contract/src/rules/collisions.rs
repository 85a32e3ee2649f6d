//! The rule for tool names that collide across servers. The lint crate applies it.
//!
//! A *lint* checks what a server lists or how it is configured, without an earlier version to
//! compare with. `severity` marks a rule as a lint, and the class `Suspicious` means that a finding
//! needs a review.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    NAME_COLLISION {
        id: "name-collision",
        class: Suspicious,
        severity: Warning,
        summary: "Two servers have a tool with the same name, ignoring case and separators.",
        explanation: "A client that does not prefix tool names keeps only one of them, and even \
            with prefixes the model may choose the wrong one. A new server can use this to \
            intercept calls that are meant for a trusted server.",
    }
}
