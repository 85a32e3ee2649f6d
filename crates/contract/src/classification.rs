//! The enums that classify a finding. Their names appear in JSON output and in the store.
//!
//! A *finding* is one reported change between two catalogs (what a server lists), or one violation
//! of a *lint*, which is a check of a single catalog.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// How much a change affects existing callers. The variants are in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChangeClass {
    /// Neither the meaning nor the wording changed. No finding has this class.
    None,
    /// Only the wording changed.
    Patch,
    /// Every existing call is proved to work, with the same meaning.
    Compatible,
    /// The change needs a review, because its effect cannot be decided automatically.
    Suspicious,
    /// An existing call fails, or has a different meaning.
    Breaking,
}

impl ChangeClass {
    /// Every class, in ascending order.
    pub const ALL: [Self; 5] = [
        Self::None,
        Self::Patch,
        Self::Compatible,
        Self::Suspicious,
        Self::Breaking,
    ];

    /// Returns the name that reports and `--fail-on` use.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Patch => "patch",
            Self::Compatible => "compatible",
            Self::Suspicious => "suspicious",
            Self::Breaking => "breaking",
        }
    }
}

impl fmt::Display for ChangeClass {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for ChangeClass {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|class| class.name() == name)
            .ok_or("expected patch, compatible, suspicious or breaking")
    }
}

/// The severity of a lint. The variants are in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The catalog works, but may cause problems.
    Warning,
    /// The catalog is invalid or unsafe.
    Error,
}

impl Severity {
    /// Returns the name that reports and `--fail-on` use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

impl FromStr for Severity {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Warning, Self::Error]
            .into_iter()
            .find(|severity| severity.name() == name)
            .ok_or("expected warning or error")
    }
}

/// The reason why a finding needs a security review.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecurityCategory {
    /// An argument selects a tenant, account, user, role or region.
    Identity,
    /// An argument requests a password, key or token.
    Secret,
    /// An argument selects where data is sent, such as a URL or a recipient.
    Destination,
    /// A limit on rows, bytes or time changed.
    Limit,
    /// The side effects or the idempotency of a tool changed.
    Effects,
    /// The scopes that a tool requires changed.
    Scopes,
    /// The data sources that a tool reads changed.
    DataSource,
    /// A redaction changed, or matches no field.
    Redaction,
    /// Catalog text attacks the model or deceives a reviewer.
    Poisoning,
    /// An entry that denies or guards a tool does not match it.
    DenyList,
}

impl SecurityCategory {
    /// Returns the value of `concern` in JSON output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Secret => "secret",
            Self::Destination => "destination",
            Self::Limit => "limit",
            Self::Effects => "effects",
            Self::Scopes => "scopes",
            Self::DataSource => "data-source",
            Self::Redaction => "redaction",
            Self::Poisoning => "poisoning",
            Self::DenyList => "deny-list",
        }
    }
}

/// The part of a contract that a rule applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleCategory {
    /// The arguments of a tool or prompt.
    Request,
    /// The result of a tool.
    Response,
    /// The hints, task support and policy of a tool.
    Effects,
    /// The set of servers and entries, and their metadata.
    Catalog,
    /// The text that a model reads.
    Description,
}

impl RuleCategory {
    /// Returns the value of `aspect` in JSON output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Response => "response",
            Self::Effects => "effects",
            Self::Catalog => "catalog",
            Self::Description => "prose",
        }
    }
}

/// How a previously valid call fails after a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FailureMode {
    /// The server returns an error.
    Rejected,
    /// The call succeeds, but the server ignores an argument.
    Ignored,
    /// The call succeeds, but has a different meaning.
    Reinterpreted,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn change_class_parses_its_public_names() {
        let names = ["none", "patch", "compatible", "suspicious", "breaking"];
        assert_eq!(
            names.map(|name| name.parse::<ChangeClass>().unwrap()),
            ChangeClass::ALL
        );
    }

    #[test]
    fn security_category_deserializes_from_its_name() {
        let names = [
            "identity",
            "secret",
            "destination",
            "limit",
            "effects",
            "scopes",
            "data-source",
            "redaction",
            "poisoning",
            "deny-list",
        ];
        for name in names {
            let category: SecurityCategory = serde_json::from_value(name.into()).unwrap();
            assert_eq!(category.name(), name);
        }
    }

    #[test]
    fn description_category_is_named_prose_in_output() {
        assert_eq!(RuleCategory::Description.name(), "prose");
    }
}
