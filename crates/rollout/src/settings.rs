//! A server's `replay` table in `toolkeel.toml`, and the checks that follow from it directly. The
//! table configures how the results of the server's next release, the *candidate*, are compared
//! with those of its deployed release, the *baseline*.
//!
//! A *declared path* is a JSON Pointer into results, with a label that gives its meaning. The
//! labels `cost`, `side_effects`, `query` and `provenance` are reserved. Any other label marks an
//! *identity path*: a field that says whom a result is for, such as the tenant or the billed
//! account.

use std::collections::BTreeMap;

use serde::Deserialize;
use toolkeel_contract::rules::truncate_value;
use toolkeel_schema::translate::Path;

use crate::{
    CallOutcome, Difference, Observation, observation::RESULT_POINTER, text::to_plain_text,
};

/// The label of the path at which a result reports the cost of its call.
pub(crate) const COST_LABEL: &str = "cost";
const SIDE_EFFECTS_LABEL: &str = "side_effects";
const NON_IDENTITY_LABELS: [&str; 4] = [COST_LABEL, SIDE_EFFECTS_LABEL, "query", "provenance"];
/// The JSON texts at the `side_effects` path that mean that a call changed nothing.
const NO_EFFECT_VALUES: [&str; 7] = ["null", "false", "0", "\"\"", "[]", "{}", "\"none\""];

/// The settings for comparing the results of one server.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplaySettings {
    /// The path of the file of test calls (*cases*), relative to the project directory.
    pub cases: Option<String>,
    /// Whether the gateway records calls as cases.
    pub record: bool,
    /// The declared paths, by label.
    pub paths: BTreeMap<String, String>,
    /// The paths whose values are not compared.
    pub ignore: Vec<String>,
    /// The differences that the candidate is intended to have.
    #[serde(rename = "announced")]
    pub expected_differences: Vec<ExpectedDifference>,
    /// The maximum ratio of the candidate's latency to the baseline's.
    pub max_slowdown: f64,
    /// The maximum ratio of the candidate's reported cost to the baseline's.
    pub max_cost: f64,
}

/// A difference that the candidate is intended to have.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExpectedDifference {
    /// The tool's name, on either server.
    pub tool: String,
    /// A JSON Pointer into the result, or a [kind](Difference::kind) of difference.
    pub field: String,
    /// Why the difference is intended.
    pub reason: String,
}

impl ExpectedDifference {
    fn matches_difference(&self, difference: &Difference) -> bool {
        if self.field.starts_with('/') {
            is_within_path(&difference.field, &self.field)
        } else {
            self.field == difference.kind
        }
    }
}

impl Default for ReplaySettings {
    fn default() -> Self {
        Self {
            cases: None,
            record: false,
            paths: BTreeMap::new(),
            ignore: Vec::new(),
            expected_differences: Vec::new(),
            max_slowdown: 2.0,
            max_cost: 1.5,
        }
    }
}

impl ReplaySettings {
    /// Checks the constraints that deserialization does not, and describes the first violation.
    pub fn validate(&self) -> Result<(), String> {
        let mut paths = self.paths.values().chain(&self.ignore);
        if let Some(path) = paths.find(|path| !path.starts_with('/')) {
            return Err(format_pointer_error(path));
        }

        if self
            .expected_differences
            .iter()
            .any(|expected| expected.reason.trim().is_empty())
        {
            return Err("an announced difference needs a `reason`".to_owned());
        }

        for (key, ratio) in [
            ("max_slowdown", self.max_slowdown),
            ("max_cost", self.max_cost),
        ] {
            if ratio.is_nan() || ratio < 1.0 {
                return Err(format!(
                    "`{key}` must be a ratio of at least 1, not {ratio}"
                ));
            }
        }
        Ok(())
    }

    /// Returns the reason for `difference`, if it is declared as expected. `tool_names` has the
    /// tool's names on the baseline and on the candidate.
    pub fn find_expected_reason(
        &self,
        tool_names: [&str; 2],
        difference: &Difference,
    ) -> Option<&str> {
        self.expected_differences
            .iter()
            .find(|expected| {
                tool_names.contains(&expected.tool.as_str())
                    && expected.matches_difference(difference)
            })
            .map(|expected| expected.reason.as_str())
    }

    /// Yields the label and the pointer of each identity path.
    pub fn identity_paths(&self) -> impl Iterator<Item = (&String, &String)> {
        self.paths
            .iter()
            .filter(|(label, _)| !NON_IDENTITY_LABELS.contains(&label.as_str()))
    }

    /// Returns whether `difference` is at an identity path.
    pub fn is_identity_difference(&self, difference: &Difference) -> bool {
        self.identity_paths()
            .any(|(label, _)| *label == difference.kind)
    }

    /// Finds the values in a successful result that belong to another caller. If the label of an
    /// identity path is one of the caller's `attributes`, every value there must equal the
    /// attribute.
    pub fn find_identity_mismatches(
        &self,
        observation: &Observation,
        attributes: &BTreeMap<String, String>,
    ) -> Vec<Difference> {
        if observation.outcome != CallOutcome::Ok {
            return Vec::new();
        }

        let mut mismatches = Vec::new();
        for (label, path) in self.identity_paths() {
            let Some(expected) = attributes.get(label) else {
                continue;
            };
            let mut values = observation.find_values(path).into_iter();
            if let Some(actual) =
                values.find(|value| !value.is_null() && to_plain_text(value) != *expected)
            {
                let message = format!(
                    "is {} for a caller whose {label} is {expected}",
                    truncate_value(actual)
                );
                mismatches
                    .push(Difference::new(label, path, message).with_values(None, Some(actual)));
            }
        }
        mismatches
    }

    /// Returns whether a result reports, at the `side_effects` path, that its call changed
    /// something.
    pub fn reports_effects(&self, observation: &Observation) -> bool {
        let Some(path) = self.paths.get(SIDE_EFFECTS_LABEL) else {
            return false;
        };
        let values = observation.find_values(path);
        values
            .iter()
            .any(|value| !NO_EFFECT_VALUES.contains(&value.to_string().as_str()))
    }

    /// Returns the label of the first declared path that contains `field`.
    pub(crate) fn find_label(&self, field: &str) -> Option<&str> {
        self.paths
            .iter()
            .find(|(_, path)| {
                is_within_path(field, path)
                    // SDKs wrap a value that is not an object in `result`. A configured path may
                    // include that key, while `field` does not.
                    || is_within_path(field, path.trim_prefix(RESULT_POINTER))
            })
            .map(|(label, _)| label.as_str())
    }

    /// Returns whether `field` is excluded from the comparison of values. The cost is excluded
    /// because it is compared with `max_cost` instead.
    pub(crate) fn is_ignored(&self, field: &str) -> bool {
        self.find_label(field) == Some(COST_LABEL)
            || self.ignore.iter().any(|path| is_within_path(field, path))
    }
}

/// Formats the error for a configured `path` that is not a JSON Pointer.
pub(crate) fn format_pointer_error(path: &str) -> String {
    format!("`{path}` is not a JSON Pointer into the result, such as /rows/*/region")
}

fn is_within_path(field: &str, path: &str) -> bool {
    Path::new(field).is_within(&Path::new(path))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse_settings(document: Value) -> ReplaySettings {
        serde_json::from_value(document).unwrap()
    }

    #[test]
    fn expected_difference_covers_the_fields_below_its_pointer() {
        let expected = json!({"tool": "new_name", "field": "/rows", "reason": "tax"});
        let settings = parse_settings(json!({"announced": [expected]}));
        let find_reason = |field| {
            let difference = Difference::new("value", field, String::new());
            settings.find_expected_reason(["old_name", "new_name"], &difference)
        };
        assert_eq!(find_reason("/rows/*/total"), Some("tax"));
        assert_eq!(find_reason("/total"), None);
    }

    #[test]
    fn expected_difference_with_blank_reason_is_rejected() {
        let expected = json!({"tool": "search", "field": "order", "reason": " "});
        assert!(
            parse_settings(json!({"announced": [expected]}))
                .validate()
                .is_err()
        );
    }

    #[test]
    fn ratio_that_is_below_one_or_nan_is_rejected() {
        for max_cost in [0.5, f64::NAN] {
            assert!(
                ReplaySettings {
                    max_cost,
                    ..ReplaySettings::default()
                }
                .validate()
                .is_err()
            );
        }
    }

    #[test]
    fn row_of_another_tenant_is_an_identity_mismatch() {
        let settings = parse_settings(json!({"paths": {"tenant": "/*/org"}}));
        let rows = json!([{"org": "acme"}, {"org": null}, {"org": "globex"}]);
        let attributes = BTreeMap::from([("tenant".to_owned(), "acme".to_owned())]);
        let mismatches = settings
            .find_identity_mismatches(&Observation::new(CallOutcome::Ok, rows), &attributes);
        assert_eq!(mismatches.len(), 1);
        assert_eq!(mismatches[0].candidate, Some(json!("globex")));
    }

    #[test]
    fn empty_value_at_the_side_effects_path_reports_no_effect() {
        let settings = parse_settings(json!({"paths": {"side_effects": "/changed"}}));
        let reports_effects = |value| {
            settings.reports_effects(&Observation::new(
                CallOutcome::Ok,
                json!({"changed": value}),
            ))
        };
        for value in [
            json!(null),
            json!(false),
            json!(0),
            json!([]),
            json!("none"),
        ] {
            assert!(!reports_effects(value));
        }
        assert!(reports_effects(json!(["order 7"])));
    }
}
