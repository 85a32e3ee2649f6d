//! Tests of the parsing, accessors, merging and translation of tool policies.
//!
//! A *declared* policy comes from `toolkeel.toml`, and overrides the one that the server
//! *publishes* in `_meta`. A policy is *translated* through the steps that move its arguments or
//! result fields.

use serde_json::json;

use super::*;
use toolkeel_schema::translate::Step;

fn parse_policy(members: &Value) -> ToolPolicy {
    ToolPolicy::parse(members.as_object().unwrap()).unwrap()
}

fn build_complete_policy() -> ToolPolicy {
    parse_policy(&json!({
        "operation": "refund",
        "owner": "billing",
        "effects": "write",
        "scopes": ["pay", "admin", "pay"],
        "data_sources": ["ledger"],
        "max_rows": 10,
        "max_bytes": 2048,
        "timeout": "1m",
        "errors": {"BUSY": "retry"},
        "policy_version": 3,
        "redact": ["/card"],
        "idempotency_arguments": ["order", "/item/id"],
        "bind": {"org": "tenant"},
        "idempotency_key": "required",
    }))
}

#[test]
fn policy_serializes_in_sorted_normal_form() {
    let expected = concat!(
        r#"{"bind":{"org":"tenant"},"data_sources":["ledger"],"effects":"write","#,
        r#""errors":{"BUSY":"retry"},"idempotency_arguments":["/item/id","order"],"#,
        r#""idempotency_key":"required","max_bytes":2048,"max_rows":10,"operation":"refund","#,
        r#""owner":"billing","policy_version":"3","redact":["/card"],"scopes":["admin","pay"],"#,
        r#""timeout":"60s"}"#,
    );
    assert_eq!(json!(build_complete_policy()).to_string(), expected);
}

#[test]
fn typed_accessors_return_the_value_of_each_key() {
    let policy = build_complete_policy();
    assert_eq!(policy.operation(), Some("refund"));
    assert_eq!(policy.owner(), Some("billing"));
    assert_eq!(policy.effects(), Some(Effects::Write));
    assert_eq!(Vec::from_iter(policy.scopes()), ["admin", "pay"]);
    assert_eq!(Vec::from_iter(policy.data_sources()), ["ledger"]);
    assert_eq!(policy.max_rows(), Some(10));
    assert_eq!(policy.max_bytes(), Some(2048));
    assert_eq!(policy.timeout(), Some(Duration::from_mins(1)));
    assert_eq!(Vec::from_iter(policy.errors()), [("BUSY", "retry")]);
    assert_eq!(policy.policy_version(), Some("3"));
    assert_eq!(Vec::from_iter(policy.redactions()), ["/card"]);
    assert_eq!(
        Vec::from_iter(policy.idempotency_paths()),
        ["/item/id", "/order"].map(Path::new)
    );
    assert_eq!(Vec::from_iter(policy.bindings()), [("org", "tenant")]);
    assert!(policy.requires_idempotency_key());
}

#[test]
fn normalize_value_rejects_unknown_keys_and_invalid_values() {
    for (key, value) in [
        ("redcat", json!(["/card"])),
        ("redact", json!(["card"])),
        ("max_rows", json!(0)),
        ("timeout", json!("1500us")),
        ("effects", json!("delete")),
        ("idempotency_key", json!("optional")),
    ] {
        assert!(normalize_value(key, &value).is_err(), "{key}: {value}");
    }
}

#[test]
fn fractional_timeout_is_normalized_to_milliseconds() {
    assert_eq!(
        normalize_value("timeout", &json!("1s 500ms")),
        Ok(json!("1500ms"))
    );
}

#[test]
fn declared_empty_list_overrides_published_list() {
    let tool = json!({"_meta": {"toolkeel/facts": {"scopes": ["pay"], "max_rows": 5}}});
    let declared = parse_policy(&json!({"scopes": []}));
    let effective = ToolPolicy::compute_effective(&tool, Some(&declared));
    assert_eq!(json!(effective), json!({"max_rows": 5}));
}

#[test]
fn enforced_json_omits_descriptive_keys() {
    let members = json!({"owner": "a", "operation": "b", "data_sources": ["c"], "max_rows": 1});
    assert_eq!(
        parse_policy(&members).to_enforced_json(),
        json!({"max_rows": 1})
    );
}

#[test]
fn merge_guards_unites_lists_and_keeps_the_lower_limit() {
    let first = parse_policy(&json!({"scopes": ["a"], "max_rows": 10, "timeout": "1s"}));
    let second = parse_policy(&json!({"scopes": ["b"], "max_rows": 5, "redact": ["/card"]}));
    let expected =
        json!({"max_rows": 5, "redact": ["/card"], "scopes": ["a", "b"], "timeout": "1s"});
    assert_eq!(json!(first.merge_guards(&second)), expected);
}

#[test]
fn policy_without_a_limit_is_less_strict_than_one_with_it() {
    let limited = parse_policy(&json!({"max_bytes": 100}));
    assert!(limited.is_as_strict_as(&ToolPolicy::default()));
    assert!(!ToolPolicy::default().is_as_strict_as(&limited));
}

#[test]
fn binding_that_becomes_nested_keeps_its_old_name() {
    // `bind` can name only top-level arguments, while `idempotency_arguments` can name nested ones.
    let policy =
        parse_policy(&json!({"bind": {"org": "tenant"}, "idempotency_arguments": ["org"]}));
    let translated = policy.translate_keeping_unmatched(&[], |_| Some(Path::new("/filter/org")));
    let expected = json!({"bind": {"org": "tenant"}, "idempotency_arguments": ["/filter/org"]});
    assert_eq!(json!(translated), expected);
}

fn translate_redaction(pointer: &str, step: &Value) -> Value {
    let policy = parse_policy(&json!({"redact": [pointer]}));
    let step = Step::parse(step.as_object().unwrap()).unwrap();
    json!(policy.translate(&[step], |_| None))["redact"].take()
}

#[test]
fn redaction_is_unchanged_when_another_field_moves() {
    let step = json!({"move": "/hits/*/docId", "to": "/hits/*/doc_id"});
    for pointer in ["/hits/*/email", "/hits/email", "/hits"] {
        assert_eq!(translate_redaction(pointer, &step), json!([pointer]));
    }
}

#[test]
fn redaction_without_wildcard_follows_its_moved_field() {
    // A `redact` pointer may omit the `*` of a list. It is then kept beside its translation.
    let step = json!({"move": "/hits/*/docId", "to": "/hits/*/doc_id"});
    assert_eq!(
        translate_redaction("/hits/docId", &step),
        json!(["/hits/*/doc_id", "/hits/docId"])
    );
}

#[test]
fn redaction_follows_conversion_from_array_to_object() {
    let step = json!({"convert": "/contact", "from": "array", "to": "object"});
    assert_eq!(
        translate_redaction("/contact/*/email", &step),
        json!(["/contact/*/email", "/contact/email"])
    );
}

#[test]
fn absent_hint_does_not_declare_a_write() {
    let read_only = json!({"annotations": {"readOnlyHint": true}});
    let writable = json!({"annotations": {"readOnlyHint": false}});
    assert!(Effects::is_write_newly_declared(&read_only, &writable));
    assert!(!Effects::is_write_newly_declared(&read_only, &json!({})));
}
