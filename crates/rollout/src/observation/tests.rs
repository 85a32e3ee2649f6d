//! Tests of [`Observation`]: the response to a tool call, normalized so that the responses of two
//! servers can be compared.

use super::*;

/// The JSON-RPC code of an internal error.
const INTERNAL_ERROR: i64 = -32603;

/// Normalizes a result with one text block for each of `texts`.
fn build_result_observation(texts: &[&str], structured_content: Value) -> Observation {
    let content: Vec<_> = texts
        .iter()
        .map(|text| json!({"type": "text", "text": text}))
        .collect();
    Observation::from_result(&json!({"content": content, "structuredContent": structured_content}))
}

fn build_error_observation(message: &str) -> Observation {
    Observation::from_error(INTERNAL_ERROR, message, &Value::Null)
}

#[test]
fn call_outcome_serializes_to_its_public_name() {
    for (outcome, name) in [
        (CallOutcome::Ok, "ok"),
        (CallOutcome::Error, "error"),
        (CallOutcome::InputRequired, "question"),
        (CallOutcome::Cancelled, "cancelled"),
        (CallOutcome::Failed, "failed"),
    ] {
        assert_eq!(outcome.name(), name);
        assert_eq!(json!(outcome), name);
    }
}

#[test]
fn input_request_takes_precedence_over_the_error_flag() {
    let result = json!({"resultType": "input_required", "isError": true});
    assert_eq!(
        Observation::from_result(&result).outcome,
        CallOutcome::InputRequired
    );
}

#[test]
fn json_in_a_text_block_is_parsed() {
    assert_eq!(
        build_result_observation(&[r#"{"total": 3}"#], Value::Null).value,
        json!({"total": 3})
    );
}

#[test]
fn text_that_repeats_structured_content_becomes_a_placeholder() {
    assert_eq!(
        build_result_observation(&[r#"{"total": 3}"#], json!({"total": 3})).text,
        COPY_PLACEHOLDER
    );
    assert_eq!(
        build_result_observation(&["1", "2"], json!({"result": [1, 2]})).text,
        COPY_PLACEHOLDER
    );
}

#[test]
fn text_that_adds_to_structured_content_is_kept() {
    assert_eq!(
        build_result_observation(&[r#"{"total": 3}"#, "Partial"], json!({"total": 3})).text,
        "Partial"
    );
}

/// SDKs wrap structured content that is not an object in `{"result": ...}`.
#[test]
fn path_matches_with_or_without_the_result_wrapper() {
    let observation = build_result_observation(&[], json!({"result": [{"id": 7}]}));
    assert_eq!(observation.find_values("/result/*/id"), [&json!(7)]);
    assert_eq!(observation.find_values("/*/id"), [&json!(7)]);
}

#[test]
fn code_in_the_message_takes_precedence_over_a_protocol_code() {
    let find_code = |message| {
        build_error_observation(message)
            .find_error_code(&Value::Null)
            .unwrap()
    };
    // An upper-case word is a code, unless it is `ERROR` or, like `HTTP`, is under 5 bytes long.
    assert_eq!(find_code("ERROR: HTTP RATE_LIMITED"), "RATE_LIMITED");
    assert_eq!(find_code("too many calls"), "-32603");
}

/// The argument of `find_error_code` is the tool's `errors` policy, whose keys are error codes.
#[test]
fn declared_code_is_recognized_in_any_spelling() {
    let code = build_error_observation("FAILURE: busy").find_error_code(&json!({"busy": "retry"}));
    assert_eq!(code.as_deref(), Some("busy"));
}

#[test]
fn advises_retry_is_false_for_a_negated_phrase() {
    assert!(build_error_observation("Please try again").advises_retry());
    assert!(!build_error_observation("Don't retry").advises_retry());
}

#[test]
fn retryable_field_takes_precedence_over_the_message() {
    let error = Observation::from_error(1, "try again", &json!({"retryable": false}));
    assert!(!error.advises_retry());
}
