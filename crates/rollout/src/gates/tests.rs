//! Tests of the gates, with the default plan: at least 100 calls, and a soak time of 24 hours.
//!
//! A *gate* is a check that a rollout stage must pass, usually on the metrics of the *candidate*
//! (the next release) against those of the *baseline* (the deployed one). The *soak time* is the
//! minimum duration of a stage. In the *shadow* stage, the candidate gets only *mirrored* copies of
//! read-only calls. A *pattern* is a regularity in a result field that identifies the caller, such
//! as the account: the field repeats an argument, or is constant.
//!
//! By default, the candidate's error rate may exceed the baseline's by 1 percentage point. A larger
//! excess is `Failed` if it is more than 3 standard errors above that limit, and otherwise
//! `Waiting`. A baseline needs 20 calls to be reliable. Below that, its error rate is assumed to be
//! at least 50%, and its latency is not compared.

use std::sync::LazyLock;

use serde_json::json;

use super::{
    GateStatus::{Failed, Passed, Waiting},
    *,
};
use crate::IdentityPattern;

static DEFAULT_PLAN: LazyLock<RolloutPlan> = LazyLock::new(RolloutPlan::default);

fn build_metrics(call_count: u64, counts: &[(RolloutMetric, u64)]) -> MetricCounts {
    MetricCounts(
        counts
            .iter()
            .cloned()
            .chain([(RolloutMetric::Calls, call_count)])
            .collect(),
    )
}

/// Names the tools `a`, `b` and so on.
fn build_inputs(
    stage: Stage,
    baseline: &[MetricCounts],
    candidate: &[MetricCounts],
) -> GateInputs<'static> {
    let name_tools =
        |tools: &[MetricCounts]| ('a'..).map(String::from).zip(tools.to_vec()).collect();
    GateInputs {
        plan: &DEFAULT_PLAN,
        stage,
        baseline: name_tools(baseline),
        candidate: name_tools(candidate),
        // These are the calls of callers that the stage does not route to the candidate. At 100 or
        // more, a percentage stage without candidate calls counts as having no active caller.
        calls_outside_cohort: 500,
        soak_time: Duration::ZERO,
        is_signed_off: false,
        can_mirror: true,
    }
}

fn find_gate(inputs: &GateInputs<'_>, name: &str) -> Gate {
    inputs
        .evaluate_gates()
        .into_iter()
        .find(|gate| gate.name == name)
        .unwrap()
}

fn list_gate_names(inputs: &GateInputs<'_>) -> Vec<&'static str> {
    inputs
        .evaluate_gates()
        .iter()
        .map(|gate| gate.name)
        .collect()
}

/// Evaluates one gate for a single tool at the last stage.
fn evaluate_gate(name: &str, baseline: MetricCounts, candidate: MetricCounts) -> GateStatus {
    find_gate(
        &build_inputs(Stage::Everyone, &[baseline], &[candidate]),
        name,
    )
    .status
}

fn build_errors(call_count: u64, error_count: u64) -> MetricCounts {
    build_metrics(call_count, &[(RolloutMetric::Errors, error_count)])
}

/// Builds the metrics of 100 writes, of which `match_count` have `pattern`.
fn build_writes(pattern: IdentityPattern, match_count: u64) -> MetricCounts {
    let to_metric = |pattern| RolloutMetric::Pattern {
        consumer: "agent".to_owned(),
        label: "account".to_owned(),
        pattern,
    };
    build_metrics(
        100,
        &[
            (to_metric(IdentityPattern::Any), 100),
            (to_metric(pattern), match_count),
        ],
    )
}

/// Builds the metrics of `call_count` calls that each took `millis` milliseconds.
fn build_latencies(call_count: u64, millis: i64) -> MetricCounts {
    build_metrics(
        call_count,
        &[(RolloutMetric::Latency(millis * 1000), call_count)],
    )
}

#[test]
fn errors_gate_passes_within_the_limit() {
    assert_eq!(
        evaluate_gate("errors", build_errors(1000, 50), build_errors(200, 11)),
        Passed
    );
}

#[test]
fn errors_gate_waits_when_the_excess_may_be_chance() {
    assert_eq!(
        evaluate_gate("errors", build_errors(1000, 50), build_errors(200, 15)),
        Waiting
    );
}

#[test]
fn errors_gate_fails_when_the_excess_is_significant() {
    assert_eq!(
        evaluate_gate("errors", build_errors(1000, 50), build_errors(200, 40)),
        Failed
    );
}

#[test]
fn errors_gate_waits_below_the_minimum_sample() {
    assert_eq!(
        evaluate_gate("errors", build_errors(1000, 50), build_errors(20, 20)),
        Waiting
    );
}

#[test]
fn errors_gate_without_baseline_fails_only_above_half_of_the_calls() {
    assert_eq!(
        evaluate_gate("errors", build_errors(0, 0), build_errors(200, 40)),
        Waiting
    );
    assert_eq!(
        evaluate_gate("errors", build_errors(0, 0), build_errors(200, 200)),
        Failed
    );
}

#[test]
fn gate_with_zero_limit_fails_at_the_first_affected_call() {
    // The default limit on side effects is zero, so the minimum of 100 calls does not apply.
    let candidate = build_metrics(3, &[(RolloutMetric::SideEffects, 1)]);
    assert_eq!(
        evaluate_gate("side-effects", MetricCounts::default(), candidate),
        Failed
    );
}

#[test]
fn defaults_gate_passes_without_baseline() {
    // Relying on an argument's default is not a fault, so the rate counts only against a baseline.
    let candidate = build_metrics(200, &[(RolloutMetric::Defaults, 200)]);
    assert_eq!(
        evaluate_gate("defaults", MetricCounts::default(), candidate),
        Passed
    );
}

#[test]
fn busy_tool_does_not_hide_a_broken_tool() {
    // The overall rate, 4 in 601, is within the limit of 1%, but every call of `b` differs.
    let candidate = [
        build_metrics(597, &[]),
        build_metrics(4, &[(RolloutMetric::Differences, 4)]),
    ];
    let gate = find_gate(&build_inputs(Stage::Shadow, &[], &candidate), "differences");
    assert_eq!(gate.status, Failed);
    assert_eq!(gate.note, "for tool `b`");
}

#[test]
fn sample_gate_passes_for_a_percentage_without_active_consumers() {
    assert_eq!(
        find_gate(&build_inputs(Stage::Percent(10), &[], &[]), "sample").status,
        Passed
    );
}

#[test]
fn sample_gate_waits_for_named_consumers_to_call() {
    assert_eq!(
        find_gate(&build_inputs(Stage::Consumers, &[], &[]), "sample").status,
        Waiting
    );
}

#[test]
fn soak_gate_passes_once_the_soak_time_has_elapsed() {
    let mut inputs = build_inputs(Stage::Everyone, &[], &[]);
    assert_eq!(find_gate(&inputs, "soak").status, Waiting);
    inputs.soak_time = Duration::from_hours(24);
    assert_eq!(find_gate(&inputs, "soak").status, Passed);
}

#[test]
fn identity_gate_passes_when_writes_keep_the_baseline_pattern() {
    let writes = build_writes(IdentityPattern::Argument, 100);
    assert_eq!(evaluate_gate("identity", writes.clone(), writes), Passed);
}

#[test]
fn identity_gate_fails_when_one_write_breaks_the_baseline_pattern() {
    let baseline = build_writes(IdentityPattern::Argument, 100);
    let candidate = build_writes(IdentityPattern::Argument, 99);
    assert_eq!(evaluate_gate("identity", baseline, candidate), Failed);
}

#[test]
fn identity_gate_fails_when_a_constant_value_changes() {
    // The number in `Constant` is a hash of the field's value.
    let baseline = build_writes(IdentityPattern::Constant(1), 100);
    let candidate = build_writes(IdentityPattern::Constant(2), 100);
    assert_eq!(evaluate_gate("identity", baseline, candidate), Failed);
}

#[test]
fn identity_gate_waits_when_the_baseline_has_no_pattern() {
    // A pattern applies only if all 100 of the baseline's writes have it.
    let writes = build_writes(IdentityPattern::Constant(1), 60);
    assert_eq!(evaluate_gate("identity", writes.clone(), writes), Waiting);
}

#[test]
fn p95_gate_allows_the_ratio_plus_the_tolerance() {
    // The limit is 100 ms * 1.5 (the default `max.p95`) + 20 ms of tolerance = 170 ms.
    assert_eq!(
        evaluate_gate("p95", build_latencies(100, 100), build_latencies(100, 170)),
        Passed
    );
    assert_eq!(
        evaluate_gate("p95", build_latencies(100, 100), build_latencies(100, 171)),
        Failed
    );
}

#[test]
fn p95_gate_passes_when_the_baseline_has_too_few_calls() {
    assert_eq!(
        evaluate_gate("p95", build_latencies(19, 1), build_latencies(100, 900)),
        Passed
    );
}

#[test]
fn shadow_stage_has_a_differences_gate() {
    assert_eq!(
        list_gate_names(&build_inputs(Stage::Shadow, &[], &[])),
        [
            "soak",
            "sample",
            "errors",
            "refusals",
            "side-effects",
            "differences",
            "identity",
            "p95"
        ]
    );
}

#[test]
fn live_stage_has_retries_and_defaults_gates() {
    assert_eq!(
        list_gate_names(&build_inputs(Stage::Everyone, &[], &[])).join(" "),
        "soak sample errors refusals side-effects retries defaults identity p95"
    );
}

#[test]
fn shadow_stage_without_mirroring_has_only_the_sign_off_gate() {
    let inputs = GateInputs {
        can_mirror: false,
        ..build_inputs(Stage::Shadow, &[], &[])
    };
    assert_eq!(list_gate_names(&inputs), ["sign-off"]);
}

#[test]
fn gate_keeps_its_public_json_form() {
    let inputs = build_inputs(
        Stage::Everyone,
        &[build_errors(1000, 50)],
        &[build_errors(200, 40)],
    );
    assert_eq!(
        serde_json::to_string(&find_gate(&inputs, "errors")).unwrap(),
        concat!(
            r#"{"name":"errors","status":"failed","baseline":"5.0%","candidate":"20.0%","#,
            r#""limit":"+1.0%","note":""}"#
        )
    );
}

#[test]
fn gate_status_keeps_its_public_names() {
    assert_eq!(
        json!([Passed, Waiting, Failed]),
        json!(["passed", "waiting", "failed"])
    );
}
