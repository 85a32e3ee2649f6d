//! The `resultType` of a result, which says whether the result is final.
//!
//! Only the *modern* protocol (MCP from 2026-07-28) has this member. The *legacy* versions before
//! it do not.

use serde_json::Value;

use crate::{RawObject, parse_value};

/// The key of the member from which a [`ResultKind`] is read.
pub const RESULT_TYPE_KEY: &str = "resultType";

/// The `resultType` of a final result, as JSON text.
const COMPLETE_JSON: &str = r#""complete""#;

/// What a result contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultKind {
    /// The final result. A result without a `resultType`, such as any legacy result, is complete.
    Complete,
    /// A request for input, after which the client repeats its request.
    InputRequired,
    /// The handle of a task of the modern protocol.
    /// A task is a long-running request whose result the client fetches later.
    Task,
    /// Any other `resultType`, including one that is not a string.
    Unknown,
}

impl ResultKind {
    /// Reads the kind of `result`. It parses nothing, unless the `resultType` has an escape.
    pub fn from_result(result: &RawObject<'_>) -> Self {
        let Some(json) = result.get(RESULT_TYPE_KEY) else {
            return Self::Complete;
        };
        match json.strip_circumfix('"', '"') {
            Some(name) if !name.contains('\\') => Self::from_name(name),
            Some(_) => parse_value(json).map_or(Self::Unknown, |value| Self::from_value(&value)),
            None => Self::Unknown,
        }
    }

    /// Converts the parsed value of `resultType`, which is `null` if the member is absent.
    pub fn from_value(result_type: &Value) -> Self {
        match result_type {
            Value::Null => Self::Complete,
            Value::String(name) => Self::from_name(name),
            _ => Self::Unknown,
        }
    }

    fn from_name(name: &str) -> Self {
        match name {
            "complete" => Self::Complete,
            "input_required" => Self::InputRequired,
            "task" => Self::Task,
            _ => Self::Unknown,
        }
    }
}

/// Marks `result` as complete unless it has a `resultType`, which the modern protocol requires.
pub fn insert_default_result_type(result: &mut RawObject<'_>) {
    if result.get(RESULT_TYPE_KEY).is_none() {
        result.set(RESULT_TYPE_KEY, COMPLETE_JSON);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_and_parsed_results_have_the_same_kind() {
        for (text, expected) in [
            ("{}", ResultKind::Complete),
            (r#"{"resultType": null}"#, ResultKind::Complete),
            (r#"{"resultType": "complete"}"#, ResultKind::Complete),
            (
                r#"{"resultType": "input_required"}"#,
                ResultKind::InputRequired,
            ),
            (r#"{"resultType": "task"}"#, ResultKind::Task),
            (r#"{"resultType": "t\u0061sk"}"#, ResultKind::Task),
            (r#"{"resultType": "Task"}"#, ResultKind::Unknown),
            (r#"{"resultType": ["task"]}"#, ResultKind::Unknown),
        ] {
            let result = RawObject::parse(text).unwrap();
            assert_eq!(ResultKind::from_result(&result), expected, "{text}");
            let result_type = result.parse_member(RESULT_TYPE_KEY);
            assert_eq!(ResultKind::from_value(&result_type), expected, "{text}");
        }
    }

    #[test]
    fn default_result_type_does_not_replace_an_existing_one() {
        for (text, expected) in [
            ("{}", r#"{"resultType":"complete"}"#),
            (r#"{"resultType":"task"}"#, r#"{"resultType":"task"}"#),
        ] {
            let mut result = RawObject::parse(text).unwrap();
            insert_default_result_type(&mut result);
            assert_eq!(result.to_json(), expected);
        }
    }
}
