//! The counters that the gateway keeps for the calls of a rollout, and from which gates are
//! evaluated.
//!
//! A *rollout* moves *consumers* (named callers) from a server's deployed release, the *baseline*,
//! to its next one, the *candidate*, and its *gates* are limits on these counters. A *mirrored*
//! call is a read that the baseline serves and that is also copied to the candidate. An *identity
//! field* is a result field that says whom the result is for, under a label that the user
//! configures.
//!
//! The number of an [`Arm`] and the JSON of a [`RolloutMetric`] are parts of the primary key of the
//! store's `measures` table, so neither may change.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// Each power of two is divided into `2^LATENCY_PRECISION_BITS` latency buckets.
const LATENCY_PRECISION_BITS: u32 = 3;
const MIN_LATENCY_MICROS: i64 = 1 << LATENCY_PRECISION_BITS;
const MAX_LATENCY_MICROS: i64 = 1 << 40;

/// The group of calls to which a counter belongs. The store persists the discriminant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arm {
    /// The calls that the baseline served.
    Baseline = 0,
    /// The calls that the candidate served, including mirrored copies.
    Candidate = 1,
    /// The baseline's calls that were also mirrored to the candidate.
    Mirrored = 2,
}

/// A property of calls that is counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutMetric {
    /// All calls.
    Calls,
    /// Calls that failed or were cancelled.
    Errors,
    /// Calls that the gateway rejected.
    Refusals,
    /// Calls that followed a failure of the same tool.
    Retries,
    /// Calls that relied on the default of an argument.
    Defaults,
    /// Mirrored calls whose result differed from the baseline's.
    Differences,
    /// Reads and dry runs whose result reported a side effect.
    SideEffects,
    /// Calls whose result belonged to another identity than the caller's.
    Identity,
    /// Calls in the latency bucket that starts at this number of microseconds.
    Latency(i64),
    /// A consumer's writes whose result had an identity field that matched a pattern.
    Pattern {
        /// The consumer that made the writes.
        consumer: String,
        /// The label of the identity field.
        label: String,
        /// The pattern that the field's value matched.
        pattern: IdentityPattern,
    },
}

/// A regularity in an identity field, such as the account that is billed.
///
/// A write runs on only one server, so its result cannot be compared directly. Instead, the
/// candidate must keep a pattern that every write of the baseline has had.
///
/// The order of the variants matters: all specific patterns lie in one range after `Any`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum IdentityPattern {
    /// Every value matches, so this counts all the writes.
    Any,
    /// The value is among the call's arguments.
    Argument,
    /// The value has this hash, which is too short to reveal it.
    Constant(u16),
}

/// The number of calls for each metric.
#[derive(Clone, Debug, Default)]
pub struct MetricCounts(pub BTreeMap<RolloutMetric, u64>);

/// The metrics of each tool. Latencies are counted for all tools together, under the empty name.
pub type MetricsByTool = BTreeMap<String, MetricCounts>;

impl RolloutMetric {
    /// Returns the bucket of `latency`, which rounds it down by at most one eighth.
    pub fn from_latency(latency: Duration) -> Self {
        let micros = i64::try_from(latency.as_micros())
            .unwrap_or(MAX_LATENCY_MICROS)
            .clamp(MIN_LATENCY_MICROS, MAX_LATENCY_MICROS);
        let bucket_width = 1 << (micros.ilog2() - LATENCY_PRECISION_BITS);
        Self::Latency(micros / bucket_width * bucket_width)
    }
}

impl MetricCounts {
    /// Adds up the metrics of all tools.
    pub fn sum_over_tools(metrics_by_tool: &MetricsByTool) -> Self {
        let mut totals = BTreeMap::new();
        for (metric, count) in metrics_by_tool.values().flat_map(|metrics| &metrics.0) {
            *totals.entry(metric.clone()).or_default() += count;
        }
        Self(totals)
    }

    /// Returns the number of calls that have `metric`.
    pub fn get_count(&self, metric: &RolloutMetric) -> u64 {
        self.0.get(metric).copied().unwrap_or(0)
    }

    /// Returns the total number of calls.
    pub fn call_count(&self) -> u64 {
        self.get_count(&RolloutMetric::Calls)
    }

    /// Returns `count` as a fraction of all calls.
    pub(crate) fn compute_rate(&self, count: u64) -> f64 {
        count as f64 / self.call_count().max(1) as f64
    }

    /// Yields each latency bucket's microseconds and call count, from fastest to slowest.
    fn iter_latency_buckets(&self) -> impl DoubleEndedIterator<Item = (f64, u64)> {
        self.0.iter().filter_map(|(metric, &count)| match metric {
            RolloutMetric::Latency(micros) => Some((*micros as f64, count)),
            _ => None,
        })
    }

    /// Returns the number of calls in the latency buckets above `max_micros`.
    pub(crate) fn count_calls_slower_than(&self, max_micros: f64) -> u64 {
        self.iter_latency_buckets()
            .filter(|&(micros, _)| micros > max_micros)
            .map(|(_, count)| count)
            .sum()
    }

    /// Returns the 95th percentile of latency, or 0 if too few latencies were counted.
    pub(crate) fn compute_p95_micros(&self) -> f64 {
        // The slowest 5% of the calls, or 1 in 20, are above the percentile.
        let mut calls_to_skip = self.call_count() / 20;
        for (micros, count) in self.iter_latency_buckets().rev() {
            if count > calls_to_skip {
                return micros;
            }
            calls_to_skip -= count;
        }
        0.0
    }

    /// Counts, for each consumer and identity label, the results that break the baseline's pattern.
    ///
    /// A pattern applies if all of the baseline's writes had it, and there were at least
    /// `min_calls` of them. If several apply, the one with the fewest violations counts. If none
    /// applies, the entry is `None`.
    pub(crate) fn count_pattern_violations(
        &self,
        baseline: &Self,
        min_calls: u64,
    ) -> Vec<Option<u64>> {
        let mut violation_counts = Vec::new();
        for (metric, &write_count) in &self.0 {
            let RolloutMetric::Pattern {
                consumer,
                label,
                pattern: IdentityPattern::Any,
            } = metric
            else {
                continue;
            };
            let to_metric = |pattern| RolloutMetric::Pattern {
                consumer: consumer.clone(),
                label: label.clone(),
                pattern,
            };

            let baseline_write_count = baseline.get_count(metric);
            let specific_patterns = to_metric(IdentityPattern::Argument)
                ..=to_metric(IdentityPattern::Constant(u16::MAX));
            let fewest_violations = baseline
                .0
                .range(specific_patterns)
                .filter(|&(_, &count)| count == baseline_write_count && count >= min_calls)
                .map(|(pattern, _)| write_count.saturating_sub(self.get_count(pattern)))
                .min();
            violation_counts.push(fewest_violations);
        }
        violation_counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_stored_form(metric: &RolloutMetric, stored: &str) {
        assert_eq!(serde_json::to_string(metric).unwrap(), stored);
        assert_eq!(
            &serde_json::from_str::<RolloutMetric>(stored).unwrap(),
            metric
        );
    }

    #[test]
    fn arm_keeps_its_stored_numbers() {
        assert_eq!(
            [Arm::Baseline, Arm::Candidate, Arm::Mirrored].map(|arm| arm as i64),
            [0, 1, 2]
        );
    }

    #[test]
    fn metric_keeps_its_stored_form() {
        for (metric, stored) in [
            (RolloutMetric::Calls, r#""calls""#),
            (RolloutMetric::Errors, r#""errors""#),
            (RolloutMetric::Refusals, r#""refusals""#),
            (RolloutMetric::Retries, r#""retries""#),
            (RolloutMetric::Defaults, r#""defaults""#),
            (RolloutMetric::Differences, r#""differences""#),
            (RolloutMetric::SideEffects, r#""side-effects""#),
            (RolloutMetric::Identity, r#""identity""#),
            (RolloutMetric::Latency(960), r#"{"latency":960}"#),
        ] {
            assert_stored_form(&metric, stored);
        }
    }

    #[test]
    fn identity_pattern_keeps_its_stored_form() {
        for (pattern, stored) in [
            (IdentityPattern::Any, r#""any""#),
            (IdentityPattern::Argument, r#""argument""#),
            (IdentityPattern::Constant(7), r#"{"constant":7}"#),
        ] {
            assert_stored_form(
                &RolloutMetric::Pattern {
                    consumer: "a".to_owned(),
                    label: "b".to_owned(),
                    pattern,
                },
                &format!(r#"{{"pattern":{{"consumer":"a","label":"b","pattern":{stored}}}}}"#),
            );
        }
    }

    #[test]
    fn latency_is_rounded_down_to_its_bucket() {
        // Between 512 and 1024 microseconds, a bucket is 512 / 8 = 64 wide, and 15 * 64 = 960.
        let bucket = RolloutMetric::from_latency(Duration::from_millis(1));
        assert_eq!(bucket, RolloutMetric::Latency(960));
    }

    #[test]
    fn extreme_latencies_are_clamped() {
        assert_eq!(
            RolloutMetric::from_latency(Duration::ZERO),
            RolloutMetric::Latency(8)
        );
        assert_eq!(
            RolloutMetric::from_latency(Duration::MAX),
            RolloutMetric::Latency(1 << 40)
        );
    }

    #[test]
    fn p95_ignores_the_slowest_five_percent() {
        let compute_p95 = |slow_count| {
            let counts = BTreeMap::from([
                (RolloutMetric::Calls, 100),
                (RolloutMetric::Latency(10), 100 - slow_count),
                (RolloutMetric::Latency(900), slow_count),
            ]);
            MetricCounts(counts).compute_p95_micros()
        };
        assert_eq!(compute_p95(5), 10.0);
        assert_eq!(compute_p95(6), 900.0);
    }
}
