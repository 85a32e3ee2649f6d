//! A summary of drift: how severely a server's live catalog differs from the lock.
//!
//! The *lock* is the file of approved catalogs. Each difference is a *finding*, whose *class* is
//! its severity, from `none` to `breaking`. Three kinds of drift have their own alert: *poisoning*
//! (instructions that an attacker has put into the catalog), a broken *pin* (a digest that the
//! server must match), and a stale *wrapper* (a server whose command-line program has changed).

use serde::{Deserialize, Serialize};
use toolkeel_contract::{
    ChangeClass, Finding,
    rules::{Rule, catalog::PIN_MISMATCH},
    wrapper::WRAPPER_STALE,
};
use toolkeel_project::AlertKind;
use toolkeel_report::pluralize;

use crate::command_line::format_command;

/// The kind and severity of a drift. It is stored in the monitor state, and is part of the status
/// output.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct DriftSummary {
    /// The kind of alert that the drift raises.
    pub kind: AlertKind,
    /// The name of the highest change class among the findings.
    #[serde(rename = "class")]
    pub class_name: String,
    /// Whether any finding needs a security review.
    #[serde(rename = "security")]
    pub needs_security_review: bool,
    /// The number of findings.
    #[serde(rename = "findings")]
    pub finding_count: usize,
}

impl DriftSummary {
    /// Summarizes `findings`. Returns `None` if there are none.
    pub(crate) fn from_findings(findings: &[Finding]) -> Option<Self> {
        let class = findings.iter().map(Finding::class).max()?;
        let has_rule = |rule: &Rule| findings.iter().any(|finding| finding.rule.id == rule.id);
        // A drift raises one alert, so the first matching kind takes precedence.
        let kind = if findings.iter().any(Finding::is_poisoning) {
            AlertKind::Poisoning
        } else if has_rule(&PIN_MISMATCH) {
            AlertKind::PinBroken
        } else if has_rule(&WRAPPER_STALE) {
            AlertKind::WrapperStale
        } else {
            AlertKind::Drift
        };

        Some(Self {
            kind,
            class_name: class.to_string(),
            needs_security_review: findings
                .iter()
                .any(|finding| finding.security_category.is_some()),
            finding_count: findings.len(),
        })
    }

    /// Returns the highest change class. An unknown stored name counts as breaking.
    pub(crate) fn class(&self) -> ChangeClass {
        self.class_name.parse().unwrap_or(ChangeClass::Breaking)
    }

    /// Returns the class that the `class` filter of a webhook is compared with. Drift whose kind is
    /// not `Drift`, or that needs a security review, has none, so it passes every such filter.
    pub(crate) fn filterable_class(&self) -> Option<ChangeClass> {
        (self.kind == AlertKind::Drift && !self.needs_security_review).then(|| self.class())
    }

    /// Returns whether this drift is in no respect milder than `other`, so that an alert about it
    /// has already conveyed the severity of `other`.
    pub(crate) fn is_at_least_as_severe(&self, other: &Self) -> bool {
        let covers_security = self.needs_security_review || !other.needs_security_review;
        // `Drift` is the generic kind, which every kind covers. The others cover only themselves.
        let covers_kind = self.kind == other.kind || other.kind == AlertKind::Drift;
        self.class() >= other.class() && covers_security && covers_kind
    }

    /// Describes the drift in one phrase, such as "breaking drift (2 findings)".
    pub(crate) fn format_description(&self) -> String {
        let description = match self.kind {
            AlertKind::Poisoning => "new text looks poisoned".to_owned(),
            AlertKind::PinBroken => "it matches no pin, so every call is rejected".to_owned(),
            AlertKind::WrapperStale => "the wrapper is stale".to_owned(),
            _ if self.needs_security_review => {
                format!("{} drift, for security review", self.class_name)
            }
            _ => format!("{} drift", self.class_name),
        };
        format!(
            "{description} ({})",
            pluralize(self.finding_count, "finding")
        )
    }

    /// Returns the command with which an operator handles this drift of `server`.
    ///
    /// `adapt` creates the adapter that translates existing calls across a breaking change,
    /// `approve` adds the live catalog to the lock, and `check` prints the findings.
    pub fn suggest_command(&self, server: &str) -> String {
        let subcommand = match (self.kind, self.class()) {
            (AlertKind::Drift, ChangeClass::Breaking) => "adapt",
            (AlertKind::Drift, _) => "approve",
            _ => "check",
        };
        format_command(&[subcommand, server])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_summary(kind: AlertKind, class_name: &str) -> DriftSummary {
        DriftSummary {
            kind,
            class_name: class_name.to_owned(),
            needs_security_review: false,
            finding_count: 2,
        }
    }

    #[test]
    fn suggested_command_depends_on_kind_and_class() {
        for (kind, class_name, expected) in [
            (AlertKind::Drift, "breaking", "toolkeel adapt crm"),
            (AlertKind::Drift, "patch", "toolkeel approve crm"),
            (AlertKind::Poisoning, "patch", "toolkeel check crm"),
        ] {
            assert_eq!(
                build_summary(kind, class_name).suggest_command("crm"),
                expected
            );
        }
    }

    #[test]
    fn breaking_drift_does_not_cover_a_security_finding() {
        let breaking = build_summary(AlertKind::Drift, "breaking");
        let patch = build_summary(AlertKind::Drift, "patch");
        assert!(breaking.is_at_least_as_severe(&patch));
        assert!(!breaking.is_at_least_as_severe(&DriftSummary {
            needs_security_review: true,
            ..patch
        }));
    }

    #[test]
    fn description_has_the_class_and_the_finding_count() {
        let summary = build_summary(AlertKind::Drift, "breaking");
        assert_eq!(summary.format_description(), "breaking drift (2 findings)");
    }
}
