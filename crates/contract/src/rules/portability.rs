//! Rules for catalogs that a target (a model provider or a client) rejects or degrades. The lint
//! crate applies them.
//!
//! A *lint* checks what a server lists or how it is configured, without an earlier version to
//! compare with. `severity` marks a rule as a lint, and the class `Suspicious` means that a finding
//! needs a review.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    NAME_REJECTED {
        id: "target-name-rejected",
        class: Suspicious,
        severity: Error,
        summary: "A tool's name, with the client's prefix, is too long for the target, has \
            characters that the target rejects, or duplicates another name.",
        explanation: "The provider rejects the whole request, or the client renames or omits the \
            tool. A shorter server name may be enough to fix it.",
    }

    SCHEMA_REJECTED {
        id: "target-schema-rejected",
        class: Suspicious,
        severity: Error,
        summary: "An input schema uses a construct that the target rejects.",
        explanation: "One such tool can make every request of a conversation fail. Exclude the \
            tool in the client's own filter, or have the schema changed.",
    }

    TOO_MANY_TOOLS {
        id: "target-too-many-tools",
        class: Suspicious,
        severity: Error,
        summary: "The servers have more tools in total than the target accepts.",
        explanation: "The client's built-in tools count towards the same limit, so the effective \
            limit is even lower.",
    }

    DEGRADED {
        id: "target-degraded",
        class: Suspicious,
        severity: Warning,
        summary: "The target truncates a name or a description, or may not support a keyword.",
        explanation: "The tool works, but rules that refer to its name may not match, or the model \
            receives less information.",
    }
}
