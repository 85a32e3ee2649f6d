//! Compares the latency of the two servers, for single calls and under concurrent load.
//!
//! The *baseline* is the current server, and the *candidate* is its next release. A client of the
//! baseline makes all calls: `OldOnOld` calls the baseline, and `OldOnNew` the candidate.

use std::time::Duration;

use futures_util::future::join_all;
use toolkeel_rollout::{CallOutcome, Difference};

use crate::{call::CallSpec, runner::ComparisonRunner, tool::VersionPair};

/// A smaller slowdown is negligible beside a model's own latency, and is within the noise of a busy
/// machine.
const SLOWDOWN_TOLERANCE: Duration = Duration::from_millis(100);
const MIN_CALLS_UNDER_LOAD: usize = 20;
const MIN_CALLS_PER_WORKER: usize = 2;
const LOAD_PERCENTILE: usize = 95;
/// Under load, the candidate may fail up to this many times as often as the baseline.
const MAX_FAILURE_FACTOR: usize = 2;

/// One call of a load test.
struct LoadSample {
    latency: Duration,
    has_failed: bool,
}

/// The result of a load test of one server.
struct LoadResult {
    p95_latency: Duration,
    failure_count: usize,
    call_count: usize,
}

impl LoadResult {
    /// Summarizes `samples`, which must not be empty.
    fn from_samples(mut samples: Vec<LoadSample>) -> Self {
        samples.sort_unstable_by_key(|sample| sample.latency);
        Self {
            p95_latency: samples[(samples.len() - 1) * LOAD_PERCENTILE / 100].latency,
            failure_count: samples.iter().filter(|sample| sample.has_failed).count(),
            call_count: samples.len(),
        }
    }
}

/// Reports a `candidate` latency above `max_slowdown` times the `baseline`, plus the tolerance.
/// `metric` names the latency in the message.
pub(crate) fn find_slowdown(
    metric: &str,
    baseline: Duration,
    candidate: Duration,
    max_slowdown: f64,
) -> Option<Difference> {
    let limit_seconds = baseline.as_secs_f64() * max_slowdown + SLOWDOWN_TOLERANCE.as_secs_f64();
    let is_slower = candidate.as_secs_f64() > limit_seconds;
    if !is_slower {
        return None;
    }

    let to_millis = |latency: Duration| u64::try_from(latency.as_millis()).unwrap_or(u64::MAX);
    let baseline_millis = to_millis(baseline);
    let candidate_millis = to_millis(candidate);
    let message = format!("{metric} was {baseline_millis} ms, now {candidate_millis} ms");
    Some(Difference {
        baseline: Some(baseline_millis.into()),
        candidate: Some(candidate_millis.into()),
        ..Difference::new("latency", "latency", message)
    })
}

impl ComparisonRunner<'_> {
    /// Compares the failures and the latency of `call` with `concurrency` calls in flight. The call
    /// must be read-only, and must succeed without load.
    pub(crate) async fn compare_under_load(
        &self,
        call: &CallSpec<'_>,
        concurrency: usize,
    ) -> Vec<Difference> {
        let baseline = self
            .measure_load(VersionPair::OldOnOld, call, concurrency)
            .await;
        let candidate = self
            .measure_load(VersionPair::OldOnNew, call, concurrency)
            .await;

        let mut differences = Vec::new();
        if candidate.failure_count > baseline.failure_count * MAX_FAILURE_FACTOR {
            let message = format!(
                "with {concurrency} concurrent calls, {} of {} fail, compared with {} on the \
                 current server",
                candidate.failure_count, candidate.call_count, baseline.failure_count
            );
            differences.push(Difference::new("load", "outcome", message));
        }
        differences.extend(find_slowdown(
            &format!("p95 with {concurrency} concurrent calls"),
            baseline.p95_latency,
            candidate.p95_latency,
            self.config.settings.max_slowdown,
        ));
        differences
    }

    async fn measure_load(
        &self,
        pair: VersionPair,
        call: &CallSpec<'_>,
        concurrency: usize,
    ) -> LoadResult {
        // The total is at least 20 calls, the fewest for which the slowest 5% is a whole call.
        let calls_per_worker = MIN_CALLS_UNDER_LOAD
            .div_ceil(concurrency)
            .max(MIN_CALLS_PER_WORKER);
        let run_worker = async || {
            let mut samples = Vec::new();
            for _ in 0..calls_per_worker {
                let response = self.observe_call(pair, call).await;
                let has_failed = response.outcome != CallOutcome::Ok;
                samples.push(LoadSample {
                    latency: response.latency,
                    has_failed,
                });
            }
            samples
        };
        let samples_by_worker = join_all((0..concurrency).map(|_| run_worker())).await;
        LoadResult::from_samples(samples_by_worker.into_iter().flatten().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares a latency with a baseline of 50 ms, which may double.
    fn compare_latency(candidate_millis: u64) -> Option<Difference> {
        find_slowdown(
            "p95",
            Duration::from_millis(50),
            Duration::from_millis(candidate_millis),
            2.0,
        )
    }

    #[test]
    fn slowdown_within_the_factor_and_the_tolerance_is_not_reported() {
        // The limit is 50 ms * 2 + `SLOWDOWN_TOLERANCE` (100 ms) = 200 ms.
        assert!(compare_latency(199).is_none());
    }

    #[test]
    fn larger_slowdown_is_reported_with_both_latencies() {
        assert_eq!(
            compare_latency(201).unwrap().message,
            "p95 was 50 ms, now 201 ms"
        );
    }

    #[test]
    fn p95_of_20_calls_ignores_the_slowest() {
        let build_sample = |millis| LoadSample {
            latency: Duration::from_millis(millis),
            has_failed: millis > 18,
        };
        let result = LoadResult::from_samples((1..=20).rev().map(build_sample).collect());
        assert_eq!(result.p95_latency, Duration::from_millis(19));
        assert_eq!(result.failure_count, 2);
    }
}
