//! Unit tests of result validation.
//!
//! The tool's output schema requires the array `rows`, allows the string `email`, and forbids other
//! fields. *Drift* is a difference between the server's live catalog and the approved one.
//!
//! The argument of `build_context` is the tool's settings: `max_rows` and `max_bytes` limit a
//! result, and `redact` lists the fields to remove. *Suspicious* drift allows the call, but adds a
//! notice to its result.

use super::*;
use crate::test_support::{compile_tool, get_error_code};

fn build_context(policy: &Value) -> ResponseContext {
    ResponseContext {
        entry: compile_tool(policy),
        revision_digest: Digest::from_json(&Value::Null),
        drift_flags: DriftFlags::default(),
        adapter_chain: None,
        extra_redactions: Vec::new(),
    }
}

fn process_result(context: &ResponseContext, result: &Value) -> Result<Value, CallError> {
    let text = result.to_string();
    let mut raw_result = parse_result(&text)?;
    ResultValidator::new(context).validate_result(&mut raw_result, text.len(), |_| false)?;
    Ok(serde_json::from_str(&raw_result.to_json()).unwrap())
}

fn build_result(content: &Value) -> Value {
    json!({"content": [build_text_block(&content.to_string())], "structuredContent": content})
}

#[test]
fn valid_result_is_unchanged() {
    let result = build_result(&json!({"rows": [1]}));
    assert_eq!(
        process_result(&build_context(&json!({})), &result).unwrap(),
        result
    );
}

#[test]
fn undeclared_field_is_stripped_from_the_content_and_its_text_copy() {
    let result = build_result(&json!({"rows": [], "extra": 1}));
    let processed = process_result(&build_context(&json!({})), &result).unwrap();
    assert_eq!(processed, build_result(&json!({"rows": []})));
}

#[test]
fn result_without_structured_content_is_invalid() {
    let result = process_result(&build_context(&json!({})), &json!({"content": []}));
    assert_eq!(get_error_code(result), Some(ErrorCode::InvalidResult));
}

#[test]
fn invalid_result_after_a_breaking_change_is_contract_drift() {
    let mut context = build_context(&json!({}));
    context.drift_flags.breaks_results = true;
    let result = process_result(&context, &build_result(&json!({"rows": 1})));
    assert_eq!(get_error_code(result), Some(ErrorCode::ContractDrift));
}

#[test]
fn result_above_a_limit_is_too_large() {
    for policy in [json!({"max_rows": 1}), json!({"max_bytes": 10})] {
        let result = process_result(
            &build_context(&policy),
            &build_result(&json!({"rows": [1, 2]})),
        );
        assert_eq!(get_error_code(result), Some(ErrorCode::ResultTooLarge));
    }
}

#[test]
fn extra_redactions_apply_to_a_tool_without_redactions() {
    let mut context = build_context(&json!({}));
    context.extra_redactions.push("/email".to_owned());
    let processed =
        process_result(&context, &build_result(&json!({"rows": [], "email": "x"}))).unwrap();
    assert_eq!(processed["structuredContent"], json!({"rows": []}));
}

#[test]
fn failed_result_of_a_tool_with_redactions_is_withheld() {
    let result = json!({"isError": true, "content": [build_text_block("x@y")], "debug": "x@y"});
    let processed =
        process_result(&build_context(&json!({"redact": ["/email"]})), &result).unwrap();
    assert_eq!(
        processed,
        json!({"isError": true, "content": [build_text_block(WITHHELD_ERROR_MESSAGE)]})
    );
}

#[test]
fn rpc_error_of_a_tool_with_redactions_is_withheld() {
    let error = RpcError {
        code: 1,
        message: "x@y".to_owned(),
        data: json!({"email": "x@y"}),
    };
    let sanitized = sanitize_rpc_error(&compile_tool(&json!({})), error, true);
    assert_eq!(sanitized.message, WITHHELD_ERROR_MESSAGE);
    assert_eq!(sanitized.data, Value::Null);
}

#[test]
fn suspicious_drift_appends_a_notice() {
    let mut context = build_context(&json!({}));
    context.drift_flags.is_suspicious = true;
    let processed = process_result(&context, &build_result(&json!({"rows": []}))).unwrap();
    assert_eq!(processed["content"][1]["text"], DRIFT_NOTICE);
}
