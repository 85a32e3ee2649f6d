//! The rule for a server's launch command. The lint crate applies it.
//!
//! A *lint* checks what a server lists or how it is configured, without an earlier version to
//! compare with. `severity` marks a rule as a lint, and the class `Suspicious` means that a finding
//! needs a review.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    LAUNCH_UNPINNED {
        id: "launch-unpinned",
        class: Suspicious,
        severity: Warning,
        summary: "A launch command does not specify an exact version.",
        explanation: "Each start may run a different release, which has not been reviewed. An \
            exact version does not pin the package's own dependencies, so `check` is still needed.",
    }
}
