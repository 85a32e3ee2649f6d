//! Interprets a tool's failure with the `errors` table of its policy.
//!
//! The table maps error codes to meanings, as in `RATE_LIMITED = "retry"`. Servers have no standard
//! field for a code, so the whole failure is searched for the declared codes.
//!
//! The gateway appends the meaning to the failure as advice for the model. A `retry` code also
//! frees the call's idempotency key, so a false match could let a write run twice.

use std::iter::once;

use serde_json::{Map, Value, json};
use toolkeel_contract::PolicyKey;

use crate::{call_error::ERROR_KEY, entry::CompiledEntry};

/// The meaning of a code after which the same call may be sent again.
const RETRY: &str = "retry";
/// A number counts as a code only after a word or a key that ends with one of these.
const CODE_LABELS: [&str; 4] = ["code", "status", "error", "http"];

/// The advice that the gateway adds to a failure.
pub(crate) struct ErrorHint {
    /// The sentences for the model.
    pub text: String,
    /// The machine-readable form, as members of `_meta`.
    pub meta: Value,
}

/// One item of the `errors` table.
#[derive(Clone, Copy)]
struct DeclaredError<'a> {
    code: &'a str,
    meaning: &'a str,
}

impl ErrorHint {
    /// Returns the hint for `failure`, or `None` if it contains no code that `entry` declares.
    pub fn for_failure(entry: &CompiledEntry, failure: &Value) -> Option<Self> {
        let DeclaredError { code, meaning } = find_declared_error(entry, failure)?;
        let advice = match meaning {
            RETRY => "It is temporary: try the same call again shortly.",
            "ask-user" => "Ask the user how to continue, and do not guess.",
            other => &format!("It means: {other}. Repeating the call will not help."),
        };
        let details = json!({"code": code, "retryable": meaning == RETRY, "guidance": meaning});
        Some(Self {
            text: format!("The error is {code}. {advice}"),
            meta: json!({ERROR_KEY: details}),
        })
    }
}

/// Whether the `errors` table of `entry` says that the call can be sent again after `failure`.
pub fn is_retryable_failure(entry: &CompiledEntry, failure: &Value) -> bool {
    find_declared_error(entry, failure).is_some_and(|error| error.meaning == RETRY)
}

/// Returns the first declared code in `failure`. A code that forbids a retry takes precedence.
fn find_declared_error<'a>(entry: &'a CompiledEntry, failure: &Value) -> Option<DeclaredError<'a>> {
    let table = entry.policy.source.value(PolicyKey::Errors)?.as_object()?;
    let mut errors = Vec::new();
    // The key `code` makes a bare number count as a code.
    collect_declared_errors("code", failure, table, &mut errors);
    errors
        .into_iter()
        // `false` sorts first, and `min_by_key` returns the first of equal items.
        .min_by_key(|error| error.meaning == RETRY)
}

/// Adds to `errors` each code of `table` that `value`, which is the member `key`, has as a word.
fn collect_declared_errors<'a>(
    key: &str,
    value: &Value,
    table: &'a Map<String, Value>,
    errors: &mut Vec<DeclaredError<'a>>,
) {
    let look_up_code = |word: &str| {
        let (code, meaning) = table.get_key_value(word)?;
        Some(DeclaredError {
            code,
            meaning: meaning.as_str()?,
        })
    };
    match value {
        Value::String(text) => {
            errors.extend(look_up_code(text));
            let is_separator =
                |character: char| !character.is_alphanumeric() && !"_-".contains(character);
            let words = text.split(is_separator).filter(|word| !word.is_empty());
            // The leading label makes a number at the start of the text count as a code.
            let words: Vec<_> = once("code").chain(words).collect();
            for [previous_word, word] in words.array_windows() {
                if word.parse::<i64>().is_err() || is_code_label(previous_word) {
                    errors.extend(look_up_code(word));
                }
            }
        }
        Value::Number(number) if is_code_label(key) => errors.extend(look_up_code(number.as_str())),
        Value::Array(items) => {
            for item in items {
                collect_declared_errors(key, item, table, errors);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                collect_declared_errors(key, member, table, errors);
            }
        }
        _ => {}
    }
}

fn is_code_label(word: &str) -> bool {
    let word = word.to_lowercase();
    CODE_LABELS.iter().any(|label| word.ends_with(label))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::compile_tool;

    fn is_retryable(failure: &Value) -> bool {
        let errors = json!({"BUSY": "retry", "429": "retry", "AMBIGUOUS": "ask-user"});
        is_retryable_failure(&compile_tool(&json!({"errors": errors})), failure)
    }

    #[test]
    fn code_matches_only_a_whole_word() {
        assert!(is_retryable(&json!("failed: BUSY.")));
        assert!(!is_retryable(&json!("NOT_BUSY")));
    }

    #[test]
    fn number_is_a_code_only_at_the_start_or_after_a_label() {
        assert!(is_retryable(&json!("429 Too Many Requests")));
        assert!(is_retryable(&json!("failed with HTTP 429")));
        assert!(is_retryable(&json!({"statusCode": 429})));
        assert!(!is_retryable(&json!("order 429 is closed")));
        assert!(!is_retryable(&json!({"order": 429})));
    }

    #[test]
    fn code_that_forbids_a_retry_takes_precedence() {
        assert!(!is_retryable(&json!(["BUSY", "AMBIGUOUS"])));
    }
}
