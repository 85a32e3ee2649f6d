//! The gates of a rollout: the checks that decide, from the metrics of one stage, whether the
//! candidate may advance, must be rolled back, or needs more data.
//!
//! The *candidate* is a server's next release, and the *baseline* is the deployed one. In the first
//! stage, *shadow*, read-only calls are *mirrored*: the candidate gets a copy, whose result no
//! caller sees. Each later stage routes a *cohort* of *consumers* (named callers) to the candidate.
//! The *soak* time is the time spent in a stage, and a *sign-off* is an operator's approval of
//! sampled results.
//!
//! Gates keep no state. Each evaluation computes every status from the current metrics:
//!
//! | Status | Condition | Consequence |
//! |---|---|---|
//! | `Passed` | The value is within its limit, and the sample is large enough | The stage can be promoted once all gates pass |
//! | `Waiting` | The sample is too small, or the excess over the limit may be chance | The stage continues |
//! | `Failed` | The excess over the limit is statistically significant | The rollout is rolled back |

use std::time::Duration;

use serde::Serialize;

use crate::{MetricCounts, MetricsByTool, RolloutMetric, RolloutPlan, Stage};

/// The number of standard errors by which a value must exceed its limit to fail. It is high because
/// gates are evaluated repeatedly, which multiplies the chances of a false alarm.
const Z_SCORE_THRESHOLD: f64 = 3.0;
/// The slowdown that is always allowed, because it is negligible beside a model's own latency.
const LATENCY_TOLERANCE_MICROS: f64 = 20_000.0;
/// The number of baseline calls below which the baseline's rates are unreliable.
const MIN_BASELINE_CALLS: u64 = 20;
/// The lowest rate that is assumed for a baseline with too few calls, so that only a candidate with
/// a far higher rate fails against it.
const ASSUMED_BASELINE_RATE: f64 = 0.5;
/// The rate at which the variance of a proportion is greatest.
const MAX_VARIANCE_RATE: f64 = 0.5;
/// The fraction of calls that is slower than the 95th percentile.
const P95_TAIL_RATE: f64 = 0.05;

/// The result of one gate. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GateStatus {
    /// The candidate is within the limit.
    Passed,
    /// There is not enough data to decide.
    Waiting,
    /// The candidate exceeds the limit.
    Failed,
}

impl GateStatus {
    /// Returns the name of the status in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
        }
    }
}

/// One evaluated gate, with its figures formatted for display.
#[derive(Clone, Debug, Serialize)]
pub struct Gate {
    /// The gate's public name, such as `errors` or `p95`.
    pub name: &'static str,
    /// The result of the evaluation.
    pub status: GateStatus,
    /// The baseline's value. It is empty for a gate that does not involve the baseline.
    pub baseline: String,
    /// The candidate's value.
    pub candidate: String,
    /// The limit or the requirement.
    pub limit: String,
    /// The tool to which the figures belong, or the reason why there are none. It may be empty.
    pub note: String,
}

/// The data of one stage from which its gates are evaluated.
pub struct GateInputs<'a> {
    /// The rollout's plan, which has the limits.
    pub plan: &'a RolloutPlan,
    /// The stage to evaluate.
    pub stage: Stage,
    /// The baseline's metrics, which include those of earlier stages.
    pub baseline: MetricsByTool,
    /// The candidate's metrics in this stage.
    pub candidate: MetricsByTool,
    /// The number of calls by consumers that the stage does not route to the candidate.
    pub calls_outside_cohort: u64,
    /// The time spent in this stage.
    pub soak_time: Duration,
    /// Whether an operator has approved the sampled results.
    pub is_signed_off: bool,
    /// Whether any tool can be mirrored. If none can, an operator must sign off the shadow stage.
    pub can_mirror: bool,
}

/// The metrics of both servers, for one tool or for all tools together.
#[derive(Clone, Copy)]
struct MetricPair<'a> {
    baseline: &'a MetricCounts,
    candidate: &'a MetricCounts,
}

/// The definition of a gate on the fraction of calls that have a metric.
struct RateLimit {
    gate_name: &'static str,
    metric: RolloutMetric,
    /// How far the candidate's rate may exceed the baseline's.
    max_increase: f64,
}

impl RateLimit {
    fn new(gate_name: &'static str, metric: RolloutMetric, max_increase: f64) -> Self {
        Self {
            gate_name,
            metric,
            max_increase,
        }
    }
}

/// Returns the variance of a `rate` that was measured over `call_count` calls.
fn compute_variance(rate: f64, call_count: u64) -> f64 {
    rate * (1.0 - rate) / call_count.max(1) as f64
}

fn format_percentage(rate: f64) -> String {
    format!("{:.1}%", rate * 100.0)
}

fn format_whole_seconds(duration: Duration) -> String {
    humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string()
}

/// Builds a gate that waits until `is_met`, and never fails.
fn build_prerequisite_gate(
    name: &'static str,
    is_met: bool,
    candidate: String,
    limit: String,
) -> Gate {
    Gate {
        name,
        status: if is_met {
            GateStatus::Passed
        } else {
            GateStatus::Waiting
        },
        baseline: String::new(),
        candidate,
        limit,
        note: String::new(),
    }
}

impl GateInputs<'_> {
    /// Evaluates the gates that apply to the stage, in display order.
    pub fn evaluate_gates(&self) -> Vec<Gate> {
        let sign_off_gate = self.evaluate_sign_off();
        if self.stage == Stage::Shadow && !self.can_mirror {
            return Vec::from_iter(sign_off_gate);
        }

        let baseline = MetricCounts::sum_over_tools(&self.baseline);
        let candidate = MetricCounts::sum_over_tools(&self.candidate);
        let totals = MetricPair {
            baseline: &baseline,
            candidate: &candidate,
        };
        let soak_gate = self.evaluate_soak();
        let mut sample_gate = self.evaluate_sample(totals);

        // A percentage that contains no active consumer would otherwise wait forever.
        let is_cohort_empty = matches!(self.stage, Stage::Percent(_))
            && candidate.call_count() == 0
            && self.calls_outside_cohort >= self.plan.min_calls;
        if is_cohort_empty {
            sample_gate.status = GateStatus::Passed;
            sample_gate.note = "no active consumer is in this percentage".to_owned();
            return vec![soak_gate, sample_gate];
        }

        let mut gates = vec![soak_gate, sample_gate];
        gates.extend(self.evaluate_metric_gates(totals));
        gates.extend(sign_off_gate);
        gates
    }

    /// Returns `None` if the stage needs no sign-off.
    fn evaluate_sign_off(&self) -> Option<Gate> {
        let is_required = self.stage == Stage::Shadow && (self.plan.sign_off || !self.can_mirror);
        if !is_required {
            return None;
        }
        let state = if self.is_signed_off { "signed" } else { "none" };
        let limit = "operator approval".to_owned();
        Some(build_prerequisite_gate(
            "sign-off",
            self.is_signed_off,
            state.to_owned(),
            limit,
        ))
    }

    fn evaluate_soak(&self) -> Gate {
        let required_time = self.plan.soak.0;
        build_prerequisite_gate(
            "soak",
            self.soak_time >= required_time,
            format_whole_seconds(self.soak_time),
            format_whole_seconds(required_time),
        )
    }

    fn evaluate_sample(&self, totals: MetricPair<'_>) -> Gate {
        let call_count = totals.candidate.call_count();
        let gate = build_prerequisite_gate(
            "sample",
            call_count >= self.plan.min_calls,
            call_count.to_string(),
            format!("{} calls", self.plan.min_calls),
        );
        Gate {
            baseline: totals.baseline.call_count().to_string(),
            ..gate
        }
    }

    /// Evaluates the rate, identity and latency gates. None of them passes below the minimum
    /// sample.
    fn evaluate_metric_gates(&self, totals: MetricPair<'_>) -> Vec<Gate> {
        let limits = self.list_rate_limits();
        let mut gates: Vec<_> = limits
            .iter()
            .map(|limit| self.evaluate_rate(limit, totals))
            .collect();
        gates.push(self.evaluate_identity(totals));
        gates.push(self.evaluate_p95(totals));

        if totals.candidate.call_count() < self.plan.min_calls {
            for gate in &mut gates {
                gate.status = gate.status.max(GateStatus::Waiting);
            }
        }
        gates
    }

    fn list_rate_limits(&self) -> Vec<RateLimit> {
        // A *refusal* is a call that the gateway rejected, and a *retry* follows a failure of the
        // same tool. `Defaults` counts calls that relied on an argument's default, `SideEffects`
        // counts reads and dry runs that reported a change, and `Differences` counts mirrored calls
        // whose results differed.
        let max = &self.plan.max;
        let mut limits = vec![
            RateLimit::new("errors", RolloutMetric::Errors, max.errors),
            RateLimit::new("refusals", RolloutMetric::Refusals, max.refusals),
            RateLimit::new("side-effects", RolloutMetric::SideEffects, max.side_effects),
        ];
        if self.stage == Stage::Shadow {
            limits.push(RateLimit::new(
                "differences",
                RolloutMetric::Differences,
                max.differences,
            ));
        } else {
            limits.push(RateLimit::new(
                "retries",
                RolloutMetric::Retries,
                max.retries,
            ));
            limits.push(RateLimit::new(
                "defaults",
                RolloutMetric::Defaults,
                max.defaults,
            ));
        }
        limits
    }

    fn get_min_baseline_calls(&self) -> u64 {
        MIN_BASELINE_CALLS.min(self.plan.min_calls)
    }

    /// Evaluates a rate over all calls, unless one tool has a worse status, so that a high-volume
    /// tool cannot mask a failing one. Below the minimum sample, only a limit of zero can fail.
    fn evaluate_rate(&self, limit: &RateLimit, totals: MetricPair<'_>) -> Gate {
        let mut worst_gate =
            self.compare_rates(limit, totals, totals.candidate.get_count(&limit.metric));
        if totals.candidate.call_count() < self.plan.min_calls && limit.max_increase > 0.0 {
            return Gate {
                status: GateStatus::Waiting,
                ..worst_gate
            };
        }

        let no_metrics = MetricCounts::default();
        for (tool, candidate) in &self.candidate {
            let baseline = self.baseline.get(tool).unwrap_or(&no_metrics);
            let metrics = MetricPair {
                baseline,
                candidate,
            };
            let gate = self.compare_rates(limit, metrics, candidate.get_count(&limit.metric));
            // One tool's `Waiting` status does not block the stage, except for differences between
            // results.
            let can_override =
                gate.status == GateStatus::Failed || limit.metric == RolloutMetric::Differences;
            if gate.status > worst_gate.status && can_override {
                worst_gate = Gate {
                    note: format!("for tool `{tool}`"),
                    ..gate
                };
            }
        }
        worst_gate
    }

    /// Tests whether the candidate's rate exceeds the baseline's by more than `limit` allows.
    /// `affected_call_count` is the number of the candidate's calls that have the metric.
    fn compare_rates(
        &self,
        limit: &RateLimit,
        metrics: MetricPair<'_>,
        affected_call_count: u64,
    ) -> Gate {
        let MetricPair {
            baseline,
            candidate,
        } = metrics;
        let max_increase = limit.max_increase;
        let baseline_rate = baseline.compute_rate(baseline.get_count(&limit.metric));
        let candidate_rate = candidate.compute_rate(affected_call_count);

        // The baseline's rate of these metrics is zero by definition, so it needs no sample.
        let is_absolute = matches!(
            limit.metric,
            RolloutMetric::Differences | RolloutMetric::SideEffects | RolloutMetric::Identity
        );
        let is_baseline_reliable =
            is_absolute || baseline.call_count() >= self.get_min_baseline_calls();
        let reference_rate = if is_baseline_reliable {
            baseline_rate
        } else {
            baseline_rate.max(ASSUMED_BASELINE_RATE)
        };

        // The observed rate alone would understate the variance when it is near 0 or 1.
        let rate_for_variance = (reference_rate + max_increase)
            .max(candidate_rate.min(MAX_VARIANCE_RATE))
            .min(1.0);
        let variance = compute_variance(baseline_rate, baseline.call_count())
            + compute_variance(rate_for_variance, candidate.call_count());
        let is_significant =
            candidate_rate - reference_rate - max_increase > Z_SCORE_THRESHOLD * variance.sqrt();

        let exceeds_limit = candidate_rate - baseline_rate > max_increase;
        // With a limit of zero and a baseline rate of zero, one affected call fails the gate
        // without a significance test.
        let has_zero_tolerance =
            is_baseline_reliable && max_increase == 0.0 && baseline_rate == 0.0;
        // Relying on a default is not a fault, so that rate means nothing without a baseline.
        let is_incomparable = limit.metric == RolloutMetric::Defaults && !is_baseline_reliable;
        let status = if !exceeds_limit || is_incomparable {
            GateStatus::Passed
        } else if has_zero_tolerance || is_significant {
            GateStatus::Failed
        } else {
            GateStatus::Waiting
        };

        let note = if is_baseline_reliable {
            ""
        } else {
            "the baseline has too few calls"
        };
        Gate {
            name: limit.gate_name,
            status,
            baseline: format_percentage(baseline_rate),
            candidate: format_percentage(candidate_rate),
            limit: format!("+{}", format_percentage(max_increase)),
            note: note.to_owned(),
        }
    }

    /// Evaluates the rate of results that belong to the wrong identity, or that break one of the
    /// baseline's [patterns](crate::IdentityPattern). The gate waits while a tool's writes cannot
    /// be checked because the baseline shows no pattern.
    fn evaluate_identity(&self, totals: MetricPair<'_>) -> Gate {
        let no_metrics = MetricCounts::default();
        // An *identity* is whom a result is for, such as the tenant. A write runs on only one
        // release, so its identity field is checked against a *pattern* that all of the baseline's
        // writes had: the field repeats an argument, or is constant.
        let mut violation_count = totals.candidate.get_count(&RolloutMetric::Identity);
        let mut unchecked_tool = None;
        for (tool, candidate) in &self.candidate {
            let baseline = self.baseline.get(tool).unwrap_or(&no_metrics);
            // Each item is the violation count for one consumer and identity field, or `None` if
            // the baseline has no pattern for it.
            let counts =
                candidate.count_pattern_violations(baseline, self.get_min_baseline_calls());
            violation_count += counts.iter().flatten().sum::<u64>();
            if !counts.is_empty() && counts.iter().all(Option::is_none) {
                unchecked_tool.get_or_insert(tool);
            }
        }

        let limit = RateLimit::new("identity", RolloutMetric::Identity, self.plan.max.identity);
        let mut gate = self.compare_rates(&limit, totals, violation_count);
        if let Some(tool) = unchecked_tool
            && gate.status == GateStatus::Passed
        {
            gate.status = GateStatus::Waiting;
            gate.note = format!("the baseline shows no pattern for `{tool}`");
        }
        gate
    }

    /// Tests whether more than 5% of the candidate's calls are slower than the limit that follows
    /// from the baseline's 95th percentile.
    fn evaluate_p95(&self, totals: MetricPair<'_>) -> Gate {
        let MetricPair {
            baseline,
            candidate,
        } = totals;
        let max_ratio = self.plan.max.p95;
        let is_baseline_reliable = baseline.call_count() >= self.get_min_baseline_calls();
        let max_micros = if is_baseline_reliable {
            baseline.compute_p95_micros() * max_ratio + LATENCY_TOLERANCE_MICROS
        } else {
            f64::INFINITY
        };

        let call_count = candidate.call_count();
        let slow_rate = candidate.compute_rate(candidate.count_calls_slower_than(max_micros));
        let excess_rate = slow_rate - P95_TAIL_RATE;
        let standard_error = compute_variance(slow_rate.min(MAX_VARIANCE_RATE), call_count).sqrt();
        let status = if excess_rate <= 0.0 {
            GateStatus::Passed
        } else if call_count >= self.plan.min_calls
            && excess_rate > Z_SCORE_THRESHOLD * standard_error
        {
            GateStatus::Failed
        } else {
            GateStatus::Waiting
        };

        let format_p95 =
            |metrics: &MetricCounts| format!("{:.1} ms", metrics.compute_p95_micros() / 1000.0);
        let note = if is_baseline_reliable {
            ""
        } else {
            "not compared: the baseline has too few calls"
        };
        Gate {
            name: "p95",
            status,
            baseline: format_p95(baseline),
            candidate: format_p95(candidate),
            limit: format!("{max_ratio}x"),
            note: note.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests;
