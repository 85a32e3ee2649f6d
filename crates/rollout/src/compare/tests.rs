//! Tests of the comparison of a *candidate*, a server's next release, with one or more runs of the
//! *baseline*, its deployed release. What varies among the baseline runs is *noise*, and is not a
//! difference. `tests/rollout/noise.rs` covers more kinds of noise. An *identity path* is a
//! configured JSON Pointer to a field that says whom a result is for, such as the tenant.

use serde_json::json;

use super::*;

fn build_observation(value: Value) -> Observation {
    Observation::new(CallOutcome::Ok, value)
}

/// Builds a JSON-RPC internal error (-32603). An upper-case word in `message`, such as `NOT_FOUND`,
/// takes precedence over that number as the error code.
fn observe_error(message: &str) -> Observation {
    Observation::from_error(-32603, message, &Value::Null)
}

/// Returns each difference as `KIND FIELD: MESSAGE`. The output schema declares only `declared`.
fn compare_with_settings(
    settings: Value,
    baselines: &[Observation],
    candidate: &Observation,
) -> Vec<String> {
    let comparator = ResultComparator {
        settings: &serde_json::from_value(settings).unwrap(),
        error_policy: &Value::Null,
        output_schema: &json!({"type": "object", "properties": {"declared": {"type": "integer"}}}),
        ignores_generated_values: false,
    };
    comparator
        .compare_observations(&Vec::from_iter(baselines), candidate)
        .iter()
        .map(|difference| {
            format!(
                "{} {}: {}",
                difference.kind, difference.field, difference.message
            )
        })
        .collect()
}

fn list_differences(baselines: &[Observation], candidate: &Observation) -> Vec<String> {
    compare_with_settings(json!({}), baselines, candidate)
}

fn compare_values(baseline: Value, candidate: Value) -> Vec<String> {
    list_differences(
        &[build_observation(baseline)],
        &build_observation(candidate),
    )
}

#[test]
fn changed_outcome_is_reported_with_the_error() {
    let candidate = Observation::new(CallOutcome::Error, json!("denied"));
    assert_eq!(
        list_differences(&[build_observation(json!(1))], &candidate),
        [r#"outcome outcome: was "ok", now "error": "denied""#]
    );
}

#[test]
fn outcome_that_any_baseline_run_had_is_not_a_difference() {
    let baselines = [build_observation(json!(1)), observe_error("busy")];
    assert!(list_differences(&baselines, &observe_error("busy")).is_empty());
}

#[test]
fn reworded_error_is_not_a_difference() {
    assert!(
        list_differences(
            &[observe_error("NOT_FOUND: a")],
            &observe_error("NOT_FOUND: b")
        )
        .is_empty()
    );
}

#[test]
fn changed_error_code_is_a_difference() {
    assert_eq!(
        list_differences(&[observe_error("NOT_FOUND")], &observe_error("DENIED")),
        [r#"error-code error-code: was "NOT_FOUND", now "DENIED""#]
    );
}

#[test]
fn changed_retry_advice_is_a_difference() {
    assert_eq!(
        list_differences(
            &[observe_error("failed")],
            &observe_error("failed, try again")
        ),
        [r#"retry retry: was "do not retry", now "retry""#]
    );
}

#[test]
fn changed_root_value_is_reported_as_the_result() {
    assert_eq!(
        compare_values(json!(1), json!(2)),
        ["value result: was 1, now 2"]
    );
}

#[test]
fn changed_type_is_a_shape_difference() {
    assert_eq!(
        compare_values(json!({"id": 1}), json!({"id": "1"})),
        ["shape /id: was a number, now a string"]
    );
}

#[test]
fn removed_field_is_a_shape_difference() {
    assert_eq!(
        compare_values(json!({"id": 1}), json!({})),
        ["shape /id: is missing"]
    );
}

#[test]
fn added_field_is_a_difference_unless_the_output_schema_declares_it() {
    assert_eq!(
        compare_values(json!({}), json!({"declared": 1, "other": 2})),
        ["added /other: is new"]
    );
}

#[test]
fn changed_row_count_is_a_difference() {
    assert_eq!(
        compare_values(json!([1, 2]), json!([1])),
        ["rows result: had 2 items, now 1"]
    );
}

#[test]
fn reordered_rows_are_a_difference_only_if_the_baseline_order_is_stable() {
    assert_eq!(
        compare_values(json!([1, 2, 3]), json!([3, 2, 1])),
        ["order result: has the same items in a different order"]
    );
    let baselines = [
        build_observation(json!([1, 2, 3])),
        build_observation(json!([2, 1, 3])),
    ];
    assert!(list_differences(&baselines, &build_observation(json!([3, 2, 1]))).is_empty());
}

#[test]
fn newly_truncated_result_is_a_truncation_difference() {
    assert_eq!(
        compare_values(json!({"has_more": false}), json!({"has_more": true})),
        ["truncation /has_more: was false, now true"]
    );
}

#[test]
fn ignored_path_is_not_compared() {
    let baselines = [build_observation(json!({"debug": {"host": "a"}}))];
    let candidate = build_observation(json!({"debug": {"host": "b"}}));
    assert!(
        compare_with_settings(json!({"ignore": ["/debug"]}), &baselines, &candidate).is_empty()
    );
}

#[test]
fn identity_path_is_compared_even_if_the_row_count_differs() {
    let baselines = [build_observation(json!([{"org": "acme"}, {"org": "acme"}]))];
    let candidate = build_observation(json!([{"org": "globex"}]));
    assert_eq!(
        compare_with_settings(
            json!({"paths": {"tenant": "/*/org"}}),
            &baselines,
            &candidate
        ),
        [
            r#"tenant /*/org: was "acme", now "globex""#,
            "rows result: had 2 items, now 1"
        ]
    );
}

#[test]
fn cost_is_a_difference_only_above_the_maximum_ratio() {
    let compare_cost = |cost| {
        let settings = json!({"paths": {"cost": "/usd"}});
        compare_with_settings(
            settings,
            &[build_observation(json!({"usd": 10}))],
            &build_observation(json!({"usd": cost})),
        )
    };
    // `max_cost` defaults to 1.5, so the limit is 10 * 1.5 = 15.
    assert!(compare_cost(15).is_empty());
    assert_eq!(compare_cost(16), ["cost /usd: was 10.0, now 16.0"]);
}

#[test]
fn size_is_a_difference_only_above_the_tolerance() {
    let with_size = |size_bytes| Observation {
        size_bytes,
        ..build_observation(json!(1))
    };
    // The limit is 1000 * 3 / 2 + `SIZE_TOLERANCE_BYTES` (1024) = 2524.
    assert!(list_differences(&[with_size(1000)], &with_size(2524)).is_empty());
    assert_eq!(
        list_differences(&[with_size(1000)], &with_size(2525)),
        ["bytes bytes: was 1000, now 2525"]
    );
}

#[test]
fn leak_of_a_redacted_value_is_reported_alone_and_without_the_value() {
    // The long value is found by a substring search. `42` is shorter than `MIN_LEAK_BYTES`, so it
    // is found only as the whole value of a field that differs.
    for secret in ["123-45-6789", "42"] {
        let baseline = Observation {
            redacted_values: vec![secret.to_owned()],
            ..build_observation(json!({"total": 1}))
        };
        let differences = list_differences(
            &[baseline],
            &build_observation(json!({"total": 2, "note": secret})),
        );
        assert_eq!(differences.len(), 1);
        assert!(differences[0].starts_with("redaction") && !differences[0].contains(secret));
    }
}
