//! Counts the metrics that a rollout's gates evaluate, and flushes them to the store.
//!
//! A *gate* is a condition that a server's next release (the *candidate*) must meet, and an *arm*
//! is a group of calls that is counted separately, such as those of the current release (the
//! *baseline*). An *identity* is a configured result field, such as a tenant or an account id, that
//! says for whom the server has acted.
//!
//! An *identity path* is the JSON Pointer of such a field, and its *label* is its key in the
//! `paths` setting. A *slot* is one of a fixed number of positions for stored samples, in which a
//! new sample overwrites the previous one.

use std::{cell::RefCell, mem::DropGuard, time::Duration};

use foldhash::HashMap;
use serde_json::{Value, json};
use toolkeel_contract::Digest;
use toolkeel_policy::{CallStatus, CompiledEntry, ErrorCode};
use toolkeel_protocol::parse_value;
use toolkeel_rollout::{
    Arm, Case, IdentityPattern, Observation, ResultSample, RolloutMetric, collect_leaf_texts,
};
use toolkeel_store::{Error, RolloutMetricKey, Store};

use super::ActiveRollout;
use crate::session::RequestContext;

/// The consumer and the tool to which a metric is attributed.
#[derive(Clone, Copy)]
pub(crate) struct MetricSubject<'a> {
    /// The consumer's name.
    pub consumer: &'a str,
    /// The tool's name before any rename.
    pub tool: &'a str,
}

/// What a rollout measures of one call.
#[derive(Clone, Copy)]
pub(crate) struct CallMetrics {
    /// How the call ended.
    pub status: CallStatus,
    /// How long the call took.
    pub latency: Duration,
    /// Whether the call came shortly after a failed call of the same tool.
    pub is_retry: bool,
    /// Whether the call omitted an argument that has a default.
    pub uses_defaults: bool,
}

/// One identity field, such as an account id, in the results of one consumer and tool.
#[derive(PartialEq, Eq, Hash)]
struct IdentityKey {
    consumer: String,
    tool: String,
    label: String,
}

/// The measurements that have not been written to the store yet.
#[derive(Default)]
pub(super) struct MetricBuffer {
    counts: RefCell<HashMap<RolloutMetricKey, i64>>,
    /// The sampled pairs of a baseline and a candidate result, each with its slot in the store.
    pub result_samples: RefCell<Vec<(i64, ResultSample)>>,
    /// The hash of the first value of each identity. Only that value can be a constant.
    first_identity_hashes: RefCell<HashMap<IdentityKey, u16>>,
}

impl ActiveRollout {
    /// Adds one to `metric` in the current stage. It does nothing after the promotion.
    pub(super) fn increment_metric(
        &self,
        arm: Arm,
        subject: MetricSubject<'_>,
        metric: RolloutMetric,
    ) {
        let Some(stage) = self.stage.get() else {
            return;
        };
        let key = RolloutMetricKey {
            stage_index: stage.index,
            arm,
            consumer: subject.consumer.to_owned(),
            tool: subject.tool.to_owned(),
            metric,
        };
        *self.metrics.counts.borrow_mut().entry(key).or_default() += 1;
    }

    /// Counts one call with its `metrics`.
    pub fn count_call(&self, arm: Arm, subject: MetricSubject<'_>, metrics: CallMetrics) {
        let status = metrics.status;
        // A quarantine means that the upstream declares more effects than were approved.
        let is_quarantined = status == CallStatus::Rejected(ErrorCode::ToolQuarantined);
        let conditions = [
            (RolloutMetric::Calls, true),
            (RolloutMetric::Errors, status.is_rollout_error()),
            (RolloutMetric::Refusals, status.is_rollout_rejection()),
            (RolloutMetric::Retries, metrics.is_retry),
            (RolloutMetric::Defaults, metrics.uses_defaults),
            (RolloutMetric::SideEffects, is_quarantined),
        ];
        for (metric, applies) in conditions {
            if applies {
                self.increment_metric(arm, subject, metric);
            }
        }
        // Latency is aggregated over all tools.
        self.increment_metric(
            arm,
            MetricSubject {
                tool: "",
                ..subject
            },
            RolloutMetric::from_latency(metrics.latency),
        );
    }

    /// Compares the identities and effects that the JSON `result` reports with the caller and the
    /// call's `arguments`.
    pub fn inspect_result(
        &self,
        arm: Arm,
        request: &RequestContext,
        tool: &CompiledEntry,
        arguments: &Value,
        result: &str,
    ) {
        let settings = &request.policy().server().release.replay;
        let attributes = &request.session.consumer.permissions.attributes;
        let observation = Observation::from_result(&parse_value(result).unwrap_or_default());
        let caller = &request.session.client().caller;
        let subject = MetricSubject {
            consumer: &caller.consumer,
            tool: &tool.original_names().original_tool_name,
        };
        if arm == Arm::Candidate {
            if !settings
                .find_identity_mismatches(&observation, attributes)
                .is_empty()
            {
                self.increment_metric(arm, subject, RolloutMetric::Identity);
            }
            let expects_no_effects =
                tool.is_read_only || arguments.as_object().is_some_and(Case::is_dry_run);
            if expects_no_effects && settings.reports_effects(&observation) {
                self.increment_metric(arm, subject, RolloutMetric::SideEffects);
            }
        }

        // A write cannot be mirrored. For an identity that is not one of the caller's attributes,
        // the gates compare the patterns of its values on both sides instead.
        //
        // `is_retry_safe` means that the tool is configured as read-only.
        if tool.policy.is_retry_safe {
            return;
        }
        for (label, path) in settings.identity_paths() {
            if attributes.contains_key(label) {
                continue;
            }
            let values: Vec<_> = observation
                .find_values(path)
                .into_iter()
                .flat_map(collect_leaf_texts)
                .collect();
            if !values.is_empty() {
                self.count_identity_patterns(arm, subject, label, &values, arguments);
            }
        }
    }

    /// Counts whether the `values` of the identity `label` echo `arguments`, or are constant.
    fn count_identity_patterns(
        &self,
        arm: Arm,
        subject: MetricSubject<'_>,
        label: &str,
        values: &[String],
        arguments: &Value,
    ) {
        let count_pattern = |pattern| {
            let metric = RolloutMetric::Pattern {
                consumer: subject.consumer.to_owned(),
                label: label.to_owned(),
                pattern,
            };
            self.increment_metric(arm, subject, metric);
        };
        count_pattern(IdentityPattern::Any);

        // An identity that repeats an argument, or that never changes, can be compared between the
        // releases even though they serve different calls.
        let sent_values = collect_leaf_texts(arguments);
        if values.iter().all(|value| sent_values.contains(value)) {
            count_pattern(IdentityPattern::Argument);
        }

        let hash = hash_identity(&self.id, values);
        let key = IdentityKey {
            consumer: subject.consumer.to_owned(),
            tool: subject.tool.to_owned(),
            label: label.to_owned(),
        };
        let first_hash = *self
            .metrics
            .first_identity_hashes
            .borrow_mut()
            .entry(key)
            .or_insert(hash);
        if hash == first_hash {
            count_pattern(IdentityPattern::Constant(hash));
        }
    }

    /// Adds the buffered measurements to the store. If the write fails or is cancelled, they are
    /// kept for the next flush.
    pub(super) async fn flush_metrics(&self, store: &Store) -> Result<(), Error> {
        let buffer = &self.metrics;
        let unwritten = DropGuard::new(
            (buffer.counts.take(), buffer.result_samples.take()),
            |(counts, samples)| {
                for (key, count) in counts {
                    *buffer.counts.borrow_mut().entry(key).or_default() += count;
                }
                buffer.result_samples.borrow_mut().splice(..0, samples);
            },
        );
        let (counts, samples) = &*unwritten;
        if !counts.is_empty() || !samples.is_empty() {
            let stored_counts: Vec<_> = counts
                .iter()
                .map(|(key, count)| (key.clone(), *count))
                .collect();
            store
                .add_rollout_metrics(&self.id, &stored_counts, samples)
                .await?;
        }
        DropGuard::dismiss(unwritten);
        Ok(())
    }
}

/// Returns the first 16 bits of the digest of `values`, salted with `rollout_id`.
///
/// The hash is stored, and is deliberately too short to reveal the values.
fn hash_identity(rollout_id: &str, values: &[String]) -> u16 {
    let digest = Digest::from_json(&json!([rollout_id, values])).to_short_string();
    let hex_digits = digest.trim_prefix("sha256:").get(..4);
    hex_digits
        .and_then(|digits| u16::from_str_radix(digits, 16).ok())
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_hash_is_the_start_of_the_salted_digest() {
        // The SHA-256 of `["rollout",["acme"]]` starts with `989d`.
        assert_eq!(hash_identity("rollout", &["acme".to_owned()]), 0x989d);
    }
}
