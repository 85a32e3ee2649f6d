//! The assertions that a test case, which is one tool call in `toolkeel.cases.toml`, makes on its
//! result. They apply to a single response, and do not compare two releases of the server.
//!
//! An `Observation` is that response in normalized form, and each violated assertion is reported as
//! a `Difference`. Its *outcome* is how the call ended: `question` means that the server requested
//! more input, and `failed`, which a case cannot expect, means that no response arrived.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use toolkeel_contract::rules::truncate_value;
use toolkeel_schema::is_same_value;

use crate::{CallOutcome, Difference, HumanDuration, Observation, settings::format_pointer_error};

/// The outcomes that a case can expect.
const EXPECTABLE_OUTCOMES: [CallOutcome; 4] = [
    CallOutcome::Ok,
    CallOutcome::Error,
    CallOutcome::InputRequired,
    CallOutcome::Cancelled,
];

/// The `expect` table of a case. Paths are JSON Pointers into the result, with `*` for any item.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectation {
    /// The name of the expected [`CallOutcome`].
    pub outcome: Option<String>,
    /// The expected error code. It implies the outcome `error`.
    pub error_code: Option<String>,
    /// For each path, the value that every match must equal. It implies the outcome `ok`.
    pub equals: BTreeMap<String, Value>,
    /// The paths that must match nothing.
    pub absent: Vec<String>,
    /// The minimum row count. It implies the outcome `ok`.
    pub min_rows: Option<usize>,
    /// The maximum row count.
    pub max_rows: Option<usize>,
    /// The maximum size of the result.
    pub max_bytes: Option<usize>,
    /// The maximum duration of the call.
    pub max_latency: Option<HumanDuration>,
    /// Whether the call must have no side effect. The runner of the case checks this, by reading
    /// the server's state before and after the call.
    pub no_effect: bool,
}

fn build_violation(field: &str, actual: &str, expected: &str) -> Difference {
    Difference::new(
        "expectation",
        field,
        format!("is {actual}, and the case expects {expected}"),
    )
}

fn check_maximum<T: Ord + std::fmt::Display>(
    field: &str,
    actual: T,
    max: Option<T>,
) -> Option<Difference> {
    let max = max.filter(|max| actual > *max)?;
    Some(build_violation(
        field,
        &actual.to_string(),
        &format!("at most {max}"),
    ))
}

impl Expectation {
    /// Checks that the outcome and the paths are well formed.
    pub(crate) fn validate(&self) -> Result<(), String> {
        if let Some(name) = &self.outcome
            && !EXPECTABLE_OUTCOMES
                .iter()
                .any(|outcome| outcome.name() == name)
        {
            return Err(format!(
                "`outcome` must be ok, error, question or cancelled, not `{name}`"
            ));
        }

        let mut paths = self.equals.keys().chain(&self.absent);
        match paths.find(|path| !path.is_empty() && !path.starts_with('/')) {
            Some(path) => Err(format_pointer_error(path)),
            None => Ok(()),
        }
    }

    /// Returns the assertions that `observation` violates. If its outcome is wrong, only that is
    /// reported. `error_policy` is the tool's `errors` table, whose keys are its error codes.
    pub fn find_violations(
        &self,
        observation: &Observation,
        error_policy: &Value,
    ) -> Vec<Difference> {
        let actual_outcome = observation.outcome.name();
        if let Some(expected_outcome) = self.get_expected_outcome()
            && expected_outcome != actual_outcome
        {
            return vec![build_violation("outcome", actual_outcome, expected_outcome)];
        }

        let mut violations = Vec::new();
        if let Some(expected_code) = &self.error_code {
            let actual_code = observation.find_error_code(error_policy);
            if actual_code.as_ref() != Some(expected_code) {
                let actual_code = actual_code.as_deref().unwrap_or("none");
                violations.push(build_violation("error-code", actual_code, expected_code));
            }
        }
        self.check_paths(observation, &mut violations);
        self.check_limits(observation, &mut violations);
        violations
    }

    /// Returns the name of the outcome that the case states, or that its other assertions imply.
    fn get_expected_outcome(&self) -> Option<&str> {
        if let Some(name) = &self.outcome {
            Some(name)
        } else if self.error_code.is_some() {
            Some(CallOutcome::Error.name())
        } else if !self.equals.is_empty() || self.min_rows.is_some() {
            Some(CallOutcome::Ok.name())
        } else {
            None
        }
    }

    fn check_paths(&self, observation: &Observation, violations: &mut Vec<Difference>) {
        for (path, expected) in &self.equals {
            let values = observation.find_values(path);
            let actual = match values.iter().find(|value| !is_same_value(value, expected)) {
                Some(mismatch) => truncate_value(mismatch),
                None if values.is_empty() => "absent".to_owned(),
                None => continue,
            };
            violations.push(build_violation(path, &actual, &truncate_value(expected)));
        }

        for path in &self.absent {
            if !observation.find_values(path).is_empty() {
                violations.push(build_violation(path, "present", "it to be absent"));
            }
        }
    }

    fn check_limits(&self, observation: &Observation, violations: &mut Vec<Difference>) {
        let row_count = observation.row_count;
        let max_latency_millis = self.max_latency.map(|latency| latency.0.as_millis());
        violations.extend(check_maximum("rows", row_count, self.max_rows));
        violations.extend(check_maximum(
            "bytes",
            observation.size_bytes,
            self.max_bytes,
        ));
        violations.extend(check_maximum(
            "latency",
            observation.latency.as_millis(),
            max_latency_millis,
        ));

        if let Some(min_rows) = self.min_rows
            && row_count < min_rows
        {
            let expected = format!("at least {min_rows}");
            violations.push(build_violation("rows", &row_count.to_string(), &expected));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn list_violations(expectation: Value, outcome: CallOutcome, value: Value) -> Vec<String> {
        let expectation: Expectation = serde_json::from_value(expectation).unwrap();
        let observation = Observation {
            row_count: value.as_array().map_or(0, Vec::len),
            ..Observation::new(outcome, value)
        };
        let violations = expectation.find_violations(&observation, &Value::Null);
        violations
            .iter()
            .map(|violation| format!("{} {}", violation.field, violation.message))
            .collect()
    }

    #[test]
    fn wrong_outcome_is_the_only_violation_reported() {
        assert_eq!(
            list_violations(
                json!({"equals": {"/total": 1}}),
                CallOutcome::Error,
                json!({})
            ),
            ["outcome is error, and the case expects ok"]
        );
    }

    #[test]
    fn wrong_error_code_is_a_violation() {
        let error = json!({"code": "DENIED"});
        assert_eq!(
            list_violations(
                json!({"error_code": "NOT_FOUND"}),
                CallOutcome::Error,
                error
            ),
            ["error-code is DENIED, and the case expects NOT_FOUND"]
        );
    }

    #[test]
    fn equals_applies_to_every_match_of_a_path() {
        let rows = json!([{"count": 1}, {"count": 2}]);
        assert_eq!(
            list_violations(json!({"equals": {"/*/count": 1}}), CallOutcome::Ok, rows),
            ["/*/count is 2, and the case expects 1"]
        );
    }

    #[test]
    fn equals_is_violated_when_the_path_matches_nothing() {
        assert_eq!(
            list_violations(json!({"equals": {"/total": 1}}), CallOutcome::Ok, json!({})),
            ["/total is absent, and the case expects 1"]
        );
    }

    #[test]
    fn absent_is_violated_when_the_path_matches() {
        assert_eq!(
            list_violations(
                json!({"absent": ["/ssn"]}),
                CallOutcome::Ok,
                json!({"ssn": 1})
            ),
            ["/ssn is present, and the case expects it to be absent"]
        );
    }

    #[test]
    fn row_limits_are_inclusive() {
        let check = |limits| list_violations(limits, CallOutcome::Ok, json!([1, 2]));
        assert!(check(json!({"min_rows": 2, "max_rows": 2})).is_empty());
        assert_eq!(
            check(json!({"max_rows": 1})),
            ["rows is 2, and the case expects at most 1"]
        );
        assert_eq!(
            check(json!({"min_rows": 3})),
            ["rows is 2, and the case expects at least 3"]
        );
    }

    #[test]
    fn failed_outcome_cannot_be_expected() {
        let expectation = Expectation {
            outcome: Some("failed".to_owned()),
            ..Expectation::default()
        };
        assert!(expectation.validate().is_err());
    }
}
