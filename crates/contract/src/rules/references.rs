//! Rules for names in configuration files that match no tool, argument or result field. The lint
//! crate and the guard audit apply them.
//!
//! A *guard* is a setting in `toolkeel.toml` that restricts a tool, and the *guard audit* is
//! [`crate::guards`]. A *fact* is a key of a tool's policy.
//!
//! `severity` marks a rule as a *lint*, which checks a catalog (what a server lists) instead of a
//! change. `approve` records a catalog as reviewed, and the *gateway* is the proxy that enforces
//! the guards. `redact` lists the result fields to hide, and `bind` the arguments that the gateway
//! fills in.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    REFERENCE_MISSING {
        id: "reference-missing",
        class: Suspicious,
        severity: Error,
        summary: "An allow-list, an agent or a skill names a tool that its server does not have.",
        explanation: "Clients silently ignore the name, so the agent runs without the tool. \
            Correct or remove the name.",
    }

    REFERENCE_RENAMED {
        id: "reference-renamed",
        class: Breaking,
        severity: Error,
        summary: "An allow-list, an agent or a skill names a tool that this change renames.",
        explanation: "Update the name in that file, in the commit that approves the change.",
    }

    DENY_UNMATCHED {
        id: "deny-unmatched",
        class: Suspicious,
        severity: Error,
        summary: "An entry that denies or guards a tool no longer matches that tool, or matches no \
            tool.",
        explanation: "If the tool still exists under another name, the entry does not apply to it. \
            For an entry in `toolkeel.toml`, `approve` fails, and the gateway rejects calls to the \
            tools that the entry may refer to. The finding is flagged for security review.",
    }

    FACT_UNMATCHED {
        id: "fact-unmatched",
        class: Suspicious,
        severity: Error,
        summary: "`redact` names a result field, or `bind` or `idempotency_arguments` names an \
            argument, that the tool does not have.",
        explanation: "The name may be misspelled, or the field or argument may have been renamed. \
            `approve` fails, and the gateway rejects calls to the tool. The finding is flagged for \
            security review.",
    }
}
