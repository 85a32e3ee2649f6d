//! Rules for changes to a [`ToolPolicy`](crate::ToolPolicy). Their ids call a policy key a "fact".
//!
//! A *tool policy* holds what JSON Schema cannot express, such as scopes, limits and redaction. A
//! rule's `inverse` reports the opposite change.
//!
//! A rule's `class` is its effect on existing calls: `Patch` is only wording, `Compatible` keeps
//! them working, `Suspicious` needs a review, and `Breaking` makes one fail or change meaning.
//! *Hints* are MCP annotations such as `readOnlyHint`, and *redaction* hides a result field from
//! callers.

use crate::{Finding, rule::declare_rules};

declare_rules! {
    category: Effects;

    EFFECTS_ESCALATED {
        id: "effects-escalated",
        class: Breaking,
        inverse: "effects-relaxed",
        summary: "A tool's `effects` rose in the order read, write, destructive.",
        explanation: "The same call now has new side effects. If one version has no `effects`, its \
            hints are used instead. The finding is flagged for security review.",
    }

    EFFECTS_RELAXED {
        id: "effects-relaxed",
        class: Compatible,
        inverse: "effects-escalated",
        summary: "A tool's `effects` fell in the order destructive, write, read.",
        explanation: "Fewer precautions apply to its calls, so verify that the new value is true. \
            The finding is flagged for security review.",
    }

    SCOPE_ADDED {
        id: "scope-added",
        class: Breaking,
        inverse: "scope-removed",
        summary: "A tool requires an additional scope.",
        explanation: "Callers without that scope are rejected. The finding is flagged for security \
            review.",
    }

    SCOPE_REMOVED {
        id: "scope-removed",
        class: Compatible,
        inverse: "scope-added",
        summary: "A tool no longer requires a scope.",
        explanation: "More callers can use the tool. The finding is flagged for security review.",
    }

    DATA_SOURCE_CHANGED {
        id: "data-source-changed",
        class: Suspicious,
        inverse: "data-source-changed",
        summary: "A tool's `data_sources` changed.",
        explanation: "The same call may return different results, or data that its callers are not \
            authorized to see. The finding is flagged for security review.",
    }

    LIMIT_RAISED {
        id: "limit-raised",
        class: Compatible,
        inverse: "limit-lowered",
        summary: "`max_rows`, `max_bytes` or `timeout` was raised or removed.",
        explanation: "A single call can extract more data. The finding is flagged for security \
            review.",
    }

    LIMIT_LOWERED {
        id: "limit-lowered",
        class: Breaking,
        inverse: "limit-raised",
        summary: "`max_rows`, `max_bytes` or `timeout` was lowered or added.",
        explanation: "A call that was within the old limit may exceed the new one. The finding is \
            flagged for security review.",
    }

    REDACTION_ADDED {
        id: "redaction-added",
        class: Breaking,
        inverse: "redaction-removed",
        summary: "A result field is now redacted.",
        explanation: "Callers that read the field no longer receive its value. The finding is \
            flagged for security review.",
    }

    REDACTION_REMOVED {
        id: "redaction-removed",
        class: Compatible,
        inverse: "redaction-added",
        summary: "A result field is no longer redacted.",
        explanation: "The model can now read the field's value. The finding is flagged for \
            security review.",
    }

    ERROR_MEANING_CHANGED {
        id: "error-meaning-changed",
        class: Breaking,
        inverse: "error-meaning-changed",
        summary: "The meaning of an error code changed.",
        explanation: "Callers may retry a call that must not be retried, or fail on one that \
            should be retried.",
    }

    ERROR_ADDED {
        id: "error-added",
        class: Compatible,
        inverse: "error-removed",
        summary: "An error code was added.",
        explanation: "The existing error codes keep their meaning.",
    }

    ERROR_REMOVED {
        id: "error-removed",
        class: Suspicious,
        inverse: "error-added",
        summary: "An error code is no longer declared.",
        explanation: "The same failure may now be reported with a different code.",
    }

    FACT_CHANGED {
        id: "fact-changed",
        class: Suspicious,
        inverse: "fact-changed",
        summary: "`operation`, `policy_version`, `idempotency_arguments` or `idempotency_key` \
            changed.",
        explanation: "The tool may perform a different operation, follow different rules, or \
            detect duplicate calls differently.",
    }

    FACT_RESTATED {
        id: "fact-restated",
        class: Compatible,
        inverse: "fact-restated",
        summary: "A key of the tool policy has the same value, but a different source.",
        explanation: "The value moved between the server's published policy, its hints and \
            `toolkeel.toml`. Only `toolkeel.toml` is trusted for `effects`, so a change to the \
            source of that key is flagged for security review.",
    }

    OWNER_CHANGED {
        id: "owner-changed",
        class: Patch,
        inverse: "owner-changed",
        summary: "A tool's `owner` changed.",
        explanation: "Neither calls nor the contract digest are affected.",
    }
}

/// Returns whether `finding` reports a change to a tool policy, and not to the catalog itself.
pub fn is_policy_finding(finding: &Finding) -> bool {
    ALL.iter().any(|rule| rule.id == finding.rule.id)
}
