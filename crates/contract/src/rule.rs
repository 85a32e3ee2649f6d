//! The type of a rule, and the macro with which the modules of [`crate::rules`] declare theirs.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::classification::{ChangeClass, RuleCategory, Severity};

/// One kind of finding. A change rule compares two catalogs, and a lint checks a single one.
///
/// A *catalog* is a server's instructions, tools, prompts and resource templates. A *finding* is
/// one reported change or problem.
#[derive(Debug)]
pub struct Rule {
    /// The public id. It is part of finding ids, so it must never change.
    pub id: &'static str,
    /// The compatibility class of the rule's findings, such as breaking.
    pub class: ChangeClass,
    /// The part of the contract that the rule applies to.
    pub category: RuleCategory,
    /// One sentence that states what the rule reports.
    pub summary: &'static str,
    /// Why the rule has its class, and what the user should do.
    pub explanation: &'static str,
    /// The severity of a lint, or `None` for a change rule.
    pub severity: Option<Severity>,
    /// The id of the rule that reports the inverse change.
    pub inverse: Option<&'static str>,
    /// For a rule on input schemas, the id of the rule that reports the same change in an output
    /// schema.
    pub result_counterpart: Option<&'static str>,
    /// The contents of `fixtures/ID.json`, which is an [`Example`].
    pub(crate) fixture: &'static str,
}

impl Rule {
    /// Parses the rule's fixture.
    pub fn parse_example(&self) -> Example {
        serde_json::from_str(self.fixture).unwrap_or_default()
    }

    /// Returns whether the rule checks a single catalog instead of a change.
    pub fn is_lint(&self) -> bool {
        self.severity.is_some()
    }

    /// Returns whether this rule is one of `rules`.
    pub(crate) fn is_one_of(&self, rules: &[&Self]) -> bool {
        rules.iter().any(|rule| rule.id == self.id)
    }
}

/// An input that produces exactly one finding of a rule. Tests and `toolkeel explain` use it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Example {
    /// For a change rule, the catalog before the change, or `null` if the server did not exist.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub old: Value,
    /// For a change rule, the catalog after the change, or `null` if the server was removed.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub new: Value,
    /// For a lint, the catalog to check.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub catalog: Value,
    /// The other inputs: `pin`, `adapter`, `health`, `target`, `command`, `allow`, `deny`, an
    /// `other` server, or a number of `copies` of the tool.
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

/// Declares a `static` [`Rule`] for each item, and a list `ALL` of them.
///
/// `severity`, `inverse` and `result_counterpart` are optional. Each rule needs a file
/// `fixtures/ID.json`.
macro_rules! declare_rules {
    (
        category: $category:ident;
        $($name:ident {
            id: $id:literal,
            class: $class:ident,
            $(severity: $severity:ident,)?
            $(inverse: $inverse:literal,)?
            $(result_counterpart: $counterpart:literal,)?
            summary: $summary:literal,
            explanation: $explanation:literal,
        })+
    ) => {
        $(
            #[doc = $summary]
            pub static $name: $crate::rule::Rule = $crate::rule::Rule {
                id: $id,
                class: $crate::ChangeClass::$class,
                category: $crate::RuleCategory::$category,
                summary: $summary,
                explanation: $explanation,
                severity: declare_rules!(@optional $($crate::Severity::$severity)?),
                inverse: declare_rules!(@optional $($inverse)?),
                result_counterpart: declare_rules!(@optional $($counterpart)?),
                fixture: include_str!(
                    concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/", $id, ".json")
                ),
            };
        )+

        /// Every rule of this module, in the order of the documentation.
        pub static ALL: &[&$crate::rule::Rule] = &[$(&$name),+];
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
}

pub(crate) use declare_rules;
