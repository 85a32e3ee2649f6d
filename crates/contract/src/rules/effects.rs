//! Rules for the annotations (hints) that describe a tool's side effects, and for task support.
//!
//! A rule's `class` is its effect on existing calls: `Patch` is only wording, `Compatible` keeps
//! them working, `Suspicious` needs a review, and `Breaking` makes one fail or change meaning. Its
//! `inverse` is the rule that reports the opposite change.
//!
//! A *task* is an asynchronous MCP call whose result is fetched later. An *open-world* tool may
//! access external systems.

use crate::rule::declare_rules;

declare_rules! {
    category: Effects;

    TOOL_NOW_WRITES {
        id: "tool-now-writes",
        class: Breaking,
        inverse: "tool-now-read-only",
        summary: "A tool is no longer marked as read-only.",
        explanation: "Callers and clients that run it without confirmation may now modify data. \
            The finding is flagged for security review.",
    }

    TOOL_NOW_READ_ONLY {
        id: "tool-now-read-only",
        class: Compatible,
        inverse: "tool-now-writes",
        summary: "A tool is now marked as read-only.",
        explanation: "Clients run read-only tools without confirmation, so verify that the hint is \
            true. The finding is flagged for security review.",
    }

    HINT_ESCALATED {
        id: "hint-escalated",
        class: Suspicious,
        inverse: "hint-relaxed",
        summary: "A tool's hints now mark it as destructive, not idempotent, or open-world.",
        explanation: "The tool may have more side effects, or its author may have corrected or \
            removed a hint. Hints are compared with their defaults applied. A change to \
            `destructiveHint` or `idempotentHint` is flagged for security review.",
    }

    HINT_RELAXED {
        id: "hint-relaxed",
        class: Compatible,
        inverse: "hint-escalated",
        summary: "A tool's hints now mark it as not destructive, idempotent, or closed-world.",
        explanation: "Clients may ask for confirmation less often and retry more often, so verify \
            that the hint is true. A change to `destructiveHint` or `idempotentHint` is flagged \
            for security review.",
    }

    TASK_SUPPORT_NARROWED {
        id: "task-support-narrowed",
        class: Breaking,
        inverse: "task-support-widened",
        summary: "A tool now requires, or now forbids, being called as a task.",
        explanation: "Calls that use the other mode are rejected.",
    }

    TASK_SUPPORT_WIDENED {
        id: "task-support-widened",
        class: Compatible,
        inverse: "task-support-narrowed",
        summary: "A tool can now be called either as a task or directly.",
        explanation: "Existing calls of both kinds still work.",
    }
}
