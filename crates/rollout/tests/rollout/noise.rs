//! Tests that the comparison ignores noise, and still detects a change beside it.
//!
//! A *candidate* (a server's next release) is compared with several runs of the *baseline* (its
//! deployed release), and *noise* is what varies among those runs. An *effect* is the change that a
//! call makes to the server's state.

use serde_json::{Value, json};
use toolkeel_rollout::{
    CallOutcome, Observation, ReplaySettings, ResultComparator, compute_effect,
};

fn build_comparator(
    settings: &ReplaySettings,
    ignores_generated_values: bool,
) -> ResultComparator<'_> {
    ResultComparator {
        settings,
        error_policy: &Value::Null,
        output_schema: &Value::Null,
        ignores_generated_values,
    }
}

/// Compares `candidate` with two equal baseline runs. The second run shows that the baseline's
/// values are stable, so a value such as `ACCT0000123` is not ignored as a random id.
fn effects_differ(baseline: &Value, candidate: &Value) -> bool {
    let settings = ReplaySettings::default();
    // `true` makes values that look like generated ids or timestamps count as noise.
    !build_comparator(&settings, true)
        .compare_effects(&[baseline, baseline], candidate)
        .is_empty()
}

#[test]
fn changed_total_is_detected_beside_any_kind_of_noise() {
    // Each result has a total, and noise that depends on the number of the run.
    let result_builders: [fn(u64, usize) -> Value; 7] = [
        |total, run| json!({"rows": [[total, run], [7, run]]}),
        |total, run| json!([{"name": "query_ms", "value": run}, {"name": "revenue", "value": total}]),
        |total, run| json!([format!("Total {total}"), format!("r{run}")]),
        |total, run| json!(format!("{}The total is {total} EUR", "Well. ".repeat(run))),
        |total, run| json!(format!("total:{total}/req:r{run}")),
        |total, run| json!({format!("r{run}"): {"total": total}}),
        |total, run| {
            json!(if run % 2 == 0 {
                format!("a 1\nb {total}")
            } else {
                format!("b {total}\na 1")
            })
        },
    ];

    let settings = ReplaySettings::default();
    let comparator = build_comparator(&settings, false);
    for build_result in result_builders {
        let observe = |total, run| Observation::new(CallOutcome::Ok, build_result(total, run));
        let count_differences = |total| {
            // The baseline's total is an arbitrary 357 in runs 1 and 2. The candidate is run 3.
            let baselines = [&observe(357, 1), &observe(357, 2)];
            comparator
                .compare_observations(&baselines, &observe(total, 3))
                .len()
        };
        assert_eq!(count_differences(357), 0, "{}", build_result(357, 1));
        assert_eq!(count_differences(300), 1, "{}", build_result(357, 1));
    }
}

#[test]
fn same_change_to_another_row_is_a_different_effect() {
    let build_rows = |closed_id: u64| {
        Value::from_iter([1, 2].map(|id| json!({"id": id, "open": id != closed_id})))
    };
    // No row has the id 0, so `build_rows(0)` is the state in which both rows are open.
    let close_row = |id| compute_effect(&build_rows(0), &build_rows(id), &Value::Null).unwrap();
    assert!(effects_differ(&close_row(1), &close_row(2)));
}

#[test]
fn effect_with_another_account_date_or_duration_differs() {
    for (key, baseline, candidate) in [
        ("account", json!("ACCT0000123"), json!("ACCT0000999")),
        (
            "due_at",
            json!("2027-01-05T10:00:00Z"),
            json!("2028-01-05T10:00:00Z"),
        ),
        ("delivery_time", json!(3), json!(30)),
    ] {
        assert!(
            effects_differ(&json!({key: baseline}), &json!({key: candidate})),
            "{key}"
        );
    }
}

#[test]
fn effect_with_a_slightly_later_timestamp_does_not_differ() {
    for (baseline, candidate) in [
        (json!("2027-01-05T10:00:00Z"), json!("2027-01-05T10:00:01Z")),
        // These are Unix times in January 2027. Times within about an hour count as equal.
        (json!(1_800_000_000), json!(1_800_000_001)),
    ] {
        assert!(!effects_differ(
            &json!({"created_at": baseline}),
            &json!({"created_at": candidate})
        ));
    }
}
