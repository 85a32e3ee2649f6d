//! The record of a difference between the results of a server's deployed release, the *baseline*,
//! and of its next release, the *candidate*. Every comparison in this crate produces it.

use serde::Serialize;
use serde_json::Value;
use toolkeel_contract::rules::truncate_value;

/// One way in which a result differs from the baseline's result, or from what a case expects.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The category, such as `value`, `shape` or `rows`, or the label that the user's replay
    /// settings give to the path, such as `tenant`.
    pub kind: String,
    /// A JSON Pointer into the result, with `*` for any item, or else the name of what differs.
    pub field: String,
    /// The description for the reader, of which `field` is the subject.
    pub message: String,
    /// The baseline's value, if there is one to show.
    #[serde(rename = "before", skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Value>,
    /// The candidate's value, if there is one to show.
    #[serde(rename = "after", skip_serializing_if = "Option::is_none")]
    pub candidate: Option<Value>,
    /// The reason that the project gives for this difference, if it declares it as expected.
    #[serde(rename = "announced", skip_serializing_if = "Option::is_none")]
    pub expected_reason: Option<String>,
}

impl Difference {
    /// Creates a difference that shows no values.
    pub fn new(kind: &str, field: &str, message: String) -> Self {
        Self {
            kind: kind.to_owned(),
            field: field.to_owned(),
            message,
            baseline: None,
            candidate: None,
            expected_reason: None,
        }
    }

    /// Attaches the values that differ.
    pub(crate) fn with_values(self, baseline: Option<&Value>, candidate: Option<&Value>) -> Self {
        Self {
            baseline: baseline.cloned(),
            candidate: candidate.cloned(),
            ..self
        }
    }

    /// Describes the change from `baseline` to `candidate`, or returns `None` if they are equal.
    pub(crate) fn from_change(
        kind: &str,
        field: &str,
        baseline: &Value,
        candidate: &Value,
    ) -> Option<Self> {
        if baseline == candidate {
            return None;
        }
        let message = describe_change(baseline, candidate);
        Some(Self::new(kind, field, message).with_values(Some(baseline), Some(candidate)))
    }
}

/// Formats the message for a changed value, truncating long values.
pub(crate) fn describe_change(baseline: &Value, candidate: &Value) -> String {
    format!(
        "was {}, now {}",
        truncate_value(baseline),
        truncate_value(candidate)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn difference_keeps_its_public_json_keys() {
        let difference = Difference {
            expected_reason: Some("tax".to_owned()),
            ..Difference::from_change("value", "/total", &json!(1), &json!(2)).unwrap()
        };
        assert_eq!(
            serde_json::to_string(&difference).unwrap(),
            concat!(
                r#"{"kind":"value","field":"/total","message":"was 1, now 2","#,
                r#""before":1,"after":2,"announced":"tax"}"#
            )
        );
    }

    #[test]
    fn absent_values_are_omitted_from_json() {
        assert_eq!(
            json!(Difference::new("order", "/rows", "text".to_owned())),
            json!({"kind": "order", "field": "/rows", "message": "text"})
        );
    }
}
