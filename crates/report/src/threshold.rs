//! The threshold at which findings fail a command, and the level that a report shows for each.
//!
//! A *finding* is one change or lint result. A change has a *class*: in ascending order `none`,
//! `patch`, `compatible`, `suspicious` or `breaking`. A lint has a *severity*: `warning` or
//! `error`.

use toolkeel_contract::{ChangeClass, Finding, Severity};

/// The lowest level of finding that fails a command. A finding that needs a security review fails
/// at every threshold.
#[derive(Clone, Copy, Debug)]
pub enum FailureThreshold {
    /// Changes of this class or a higher one fail.
    Changes(ChangeClass),
    /// Lints of this severity or a higher one fail.
    Lint(Severity),
}

/// The class or severity that a report shows for a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Level {
    /// The class that determines its order and color. An error ranks as breaking, and a warning as
    /// suspicious.
    pub rank: ChangeClass,
    /// The name of the class or severity.
    pub name: &'static str,
}

impl From<ChangeClass> for Level {
    fn from(class: ChangeClass) -> Self {
        Self {
            rank: class,
            name: class.name(),
        }
    }
}

impl From<Severity> for Level {
    fn from(severity: Severity) -> Self {
        let rank = match severity {
            Severity::Error => ChangeClass::Breaking,
            Severity::Warning => ChangeClass::Suspicious,
        };
        Self {
            rank,
            name: severity.name(),
        }
    }
}

impl FailureThreshold {
    /// Returns whether `finding` fails the command.
    pub fn is_failure(self, finding: &Finding) -> bool {
        let reaches_threshold = match self {
            Self::Changes(min_class) => finding.class() >= min_class,
            Self::Lint(min_severity) => finding.rule.severity >= Some(min_severity),
        };
        reaches_threshold || finding.security_category.is_some()
    }

    /// Returns the finding's severity in a report of lints, and otherwise its class.
    pub(crate) fn get_level(self, finding: &Finding) -> Level {
        match (self, finding.rule.severity) {
            (Self::Lint(_), Some(severity)) => severity.into(),
            _ => finding.class().into(),
        }
    }
}
