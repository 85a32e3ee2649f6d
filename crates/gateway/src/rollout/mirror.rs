//! Mirrors reads in the shadow stage: after the caller has the baseline's response, the same call
//! is sent to the candidate, and the two responses are compared.
//!
//! The *baseline* is the server's current release, and the *candidate* is its next one. In a
//! rollout's *shadow stage*, no caller gets a response from the candidate. An *observation* is a
//! response in the form in which it is compared. An *identity difference* is in a field that says
//! whom a result is for, such as the tenant.
//!
//! A *revision* is an approved version of the server's catalog, and a *consumer* is a named caller.
//! A *slot* is one of a fixed number of positions for stored samples.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use serde_json::Value;
use tokio::{
    task::{spawn_local, yield_now},
    time::timeout,
};
use toolkeel_contract::{Effects, PolicyKey, ProtocolGeneration, Section};
use toolkeel_policy::{CallStatus, CompiledEntry};
use toolkeel_protocol::{message::RpcResult, parse_value};
use toolkeel_rollout::{
    Arm, CallOutcome, Difference, Observation, ReplaySettings, ResultComparator, ResultSample,
    RolloutMetric, SampledDifference, SampledResponse, Sanitizer,
};

use super::{ActiveRollout, CallMetrics, MetricSubject, RolloutRole};
use crate::{
    call::handle_call,
    call_log::CallerId,
    in_flight::InFlightCounter,
    revisions::{CONTRACT_PIN_KEY, RevisionSet},
    session::{ClientQueue, RequestContext, Session},
};

const MAX_CONCURRENT_MIRRORS: usize = 16;
/// Each mirror session may have two processes: a baseline and a candidate.
const MAX_MIRROR_SESSIONS: usize = 8;
/// Comparing a larger result would delay other calls.
const MAX_RESULT_BYTES: usize = 256 << 10;
const MIRROR_TIMEOUT: Duration = Duration::from_secs(30);
/// How many times the baseline is called again, to distinguish its own nondeterminism from a real
/// difference.
const MAX_BASELINE_RETRIES: usize = 3;
/// The number of stored samples that differ, and also of those that match.
const SAMPLE_SLOT_COUNT: i64 = 10;

/// The mirroring state of one rollout.
#[derive(Default)]
pub(super) struct MirrorState {
    /// The mirror sessions. They share nothing with the callers' sessions, so that no message can
    /// reach a caller.
    sessions: RefCell<IndexMap<Rc<CallerId>, Rc<Session>>>,
    /// The mirrored calls in flight.
    pub in_flight_calls: Rc<InFlightCounter>,
    differing_pair_count: Cell<i64>,
    matching_pair_count: Cell<i64>,
    sanitizer: Sanitizer,
}

impl MirrorState {
    /// Returns the mirror session for the caller of `original`, or `None` if all are in use.
    fn acquire_session(&self, original: &Session) -> Option<Rc<Session>> {
        let caller = Rc::clone(&original.client().caller);
        let mut sessions = self.sessions.borrow_mut();
        if sessions.len() >= MAX_MIRROR_SESSIONS && !sessions.contains_key(&caller) {
            let idle_index = sessions
                .values()
                // A session is idle if only this map refers to it.
                .position(|session| Rc::strong_count(session) == 1)?;
            sessions.shift_remove_index(idle_index);
        }
        Some(Rc::clone(
            sessions
                .entry(caller)
                .or_insert_with(|| original.clone_for_mirror()),
        ))
    }

    /// Closes the mirror sessions and their connections.
    pub fn close_sessions(&self) {
        for session in self.sessions.take().values() {
            for connection in session.list_exclusive_connections() {
                connection.close();
            }
        }
    }

    /// Counts one compared pair, and returns its slot in the store if it should be sampled.
    ///
    /// The first ten pairs of each kind are sampled, and then those whose number is a square. A
    /// sample overwrites the previous one in its slot, which bounds the number of stored samples.
    fn assign_sample_slot(&self, has_differences: bool) -> Option<i64> {
        let (counter, first_slot) = if has_differences {
            (&self.differing_pair_count, 0)
        } else {
            (&self.matching_pair_count, SAMPLE_SLOT_COUNT)
        };
        let count = counter.get() + 1;
        counter.set(count);
        let is_sampled = count <= SAMPLE_SLOT_COUNT || count == count.isqrt().pow(2);
        is_sampled.then_some(first_slot + (count - 1) % SAMPLE_SLOT_COUNT)
    }
}

/// One call that is being mirrored.
struct MirroredCall {
    rollout: Rc<ActiveRollout>,
    /// The mirror session of the caller.
    session: Rc<Session>,
    baseline_revisions: Rc<RevisionSet>,
    revision_index: usize,
    generation: ProtocolGeneration,
    tool: Rc<CompiledEntry>,
    params: Value,
}

fn observe_response(response: &RpcResult) -> Observation {
    match response {
        Ok(text) => Observation::from_result(&parse_value(text).unwrap_or_default()),
        Err(error) => Observation::from_error(error.code, &error.message, &error.data),
    }
}

/// Whether a later revision declares that `tool` writes. The configured `effects = "read"` may be
/// older than that revision.
fn writes_in_later_revision(tool: &CompiledEntry) -> bool {
    let history = &tool.contract.history;
    history
        .active_indices()
        .filter(|&revision| revision > tool.revision)
        .any(|revision| {
            let translation = history.compose_translation(tool.revision, revision, &tool.name);
            let successor = history
                .catalog(revision)
                .entries(Section::Tools)
                .get(translation.target_name(&tool.name));
            successor.is_some_and(|successor| {
                Effects::is_write_newly_declared(tool.definition(), successor)
            })
        })
}

/// Mirrors a call in the background, unless that would exceed a limit.
///
/// `tool.policy.is_retry_safe` must be true (`effects = "read"`), because the call runs again.
/// `params` are as the caller sent them. `response` and `metrics` are those of the baseline.
pub(crate) fn start_mirroring(
    rollout: &Rc<ActiveRollout>,
    request: &RequestContext,
    tool: Rc<CompiledEntry>,
    mut params: Value,
    response: &RpcResult,
    metrics: CallMetrics,
) {
    if !rollout.spec.can_mirror || writes_in_later_revision(&tool) {
        return;
    }
    let mirrors = &rollout.mirrors;
    let is_too_large = response
        .as_ref()
        .is_ok_and(|text| text.len() > MAX_RESULT_BYTES);
    if is_too_large || mirrors.in_flight_calls.count() >= MAX_CONCURRENT_MIRRORS {
        return;
    }
    let Some(session) = mirrors.acquire_session(&request.session) else {
        return;
    };

    // The copy is pinned to the caller's catalog revision, so that both results have the same
    // schema.
    params["_meta"][CONTRACT_PIN_KEY] = request.policy().digests.surface.into();
    if let Value::Object(meta) = &mut params["_meta"] {
        meta.shift_remove("progressToken");
    }
    let call = MirroredCall {
        rollout: Rc::clone(rollout),
        session,
        baseline_revisions: Rc::clone(&request.revisions),
        revision_index: request.revision_index.get(),
        generation: request.generation,
        tool,
        params,
    };
    let response = response.clone();
    let in_flight_guard = mirrors.in_flight_calls.acquire_guard();
    spawn_local(async move {
        // The caller's response is sent first.
        yield_now().await;
        call.compare_with_candidate(&response, metrics).await;
        drop(in_flight_guard);
    });
}

impl MirroredCall {
    fn get_replay_settings(&self) -> &ReplaySettings {
        &self
            .baseline_revisions
            .get(self.revision_index)
            .server()
            .release
            .replay
    }

    /// Sends the call through the whole pipeline, to the upstream of `revisions`.
    async fn send_call(&self, revisions: Rc<RevisionSet>) -> (Observation, CallMetrics) {
        // No client reads the messages that precede the response.
        let client_queue = Rc::new(ClientQueue::default());
        client_queue.close();
        let request = RequestContext {
            session: Rc::clone(&self.session),
            revisions,
            revision_index: self.revision_index.into(),
            generation: self.generation,
            client_queue,
            headers: None,
            arrived_during_shutdown: false,
            rollout_role: RolloutRole::Mirror,
        };
        let build_metrics = |status, latency| CallMetrics {
            status,
            latency,
            is_retry: false,
            uses_defaults: false,
        };
        let call = async {
            // Connecting first keeps the server's startup time out of the call's latency.
            let _ = self.session.get_checked_connection(request.policy()).await;
            let started_at = Instant::now();
            let finished = Box::pin(handle_call(
                &request,
                Section::Tools,
                self.params.clone().into(),
            ))
            .await;
            (
                observe_response(&finished.result),
                build_metrics(finished.status, started_at.elapsed()),
            )
        };
        timeout(MIRROR_TIMEOUT, call).await.unwrap_or_else(|_| {
            (
                Observation::new(CallOutcome::Failed, Value::Null),
                build_metrics(CallStatus::ToolError, MIRROR_TIMEOUT),
            )
        })
    }

    /// Sends the call to the candidate, and records how its response differs from the baseline's.
    async fn compare_with_candidate(
        &self,
        baseline_response: &RpcResult,
        baseline_metrics: CallMetrics,
    ) {
        let rollout = &self.rollout;
        let (candidate, candidate_metrics) = self.send_call(rollout.candidate_revisions()).await;
        let mut baselines = vec![observe_response(baseline_response)];
        let mut differences = self.find_differences(&baselines, &candidate);
        // A field that varies between the baseline's own responses does not count as a difference.
        while !differences.is_empty()
            && candidate.outcome == baselines[0].outcome
            && baselines.len() <= MAX_BASELINE_RETRIES
        {
            let (observation, _) = self.send_call(Rc::clone(&self.baseline_revisions)).await;
            baselines.push(observation);
            differences = self.find_differences(&baselines, &candidate);
        }
        // The stage may have ended during the calls, and the next stage must not count them.
        if !rollout.is_shadowing() {
            return;
        }

        let settings = self.get_replay_settings();
        let caller = &self.session.client().caller;
        let subject = MetricSubject {
            consumer: &caller.consumer,
            tool: &self.tool.original_names().original_tool_name,
        };
        // `Arm::Mirrored` counts the baseline's calls that were also sent to the candidate.
        rollout.count_call(Arm::Mirrored, subject, baseline_metrics);
        rollout.count_call(Arm::Candidate, subject, candidate_metrics);
        if !differences.is_empty() {
            rollout.increment_metric(Arm::Candidate, subject, RolloutMetric::Differences);
        }
        if differences
            .iter()
            .any(|difference| settings.is_identity_difference(difference))
        {
            rollout.increment_metric(Arm::Candidate, subject, RolloutMetric::Identity);
        }
        if settings.reports_effects(&candidate) && !settings.reports_effects(&baselines[0]) {
            rollout.increment_metric(Arm::Candidate, subject, RolloutMetric::SideEffects);
        }
        self.sample_result_pair(&baselines[0], &candidate, &differences);
    }

    /// Returns the differences of `candidate` from `baselines` that are not configured as expected.
    fn find_differences(
        &self,
        baselines: &[Observation],
        candidate: &Observation,
    ) -> Vec<Difference> {
        let tool = &self.tool;
        let settings = self.get_replay_settings();
        let history = self.baseline_revisions.history();
        let translation =
            history.compose_translation(tool.revision, history.newest_index(), &tool.name);
        let newest_name = translation.target_name(&tool.name);
        let newest_tool = history
            .catalog(history.newest_index())
            .entries(Section::Tools)
            .get(newest_name);
        let comparator = ResultComparator {
            settings,
            error_policy: tool
                .policy
                .source
                .value(PolicyKey::Errors)
                .unwrap_or_default(),
            output_schema: &newest_tool.unwrap_or_default()["outputSchema"],
            // Ids and timestamps are ignored, because a few retries cannot show all that varies.
            ignores_generated_values: true,
        };

        let mut differences =
            comparator.compare_observations(&Vec::from_iter(baselines), candidate);
        differences.extend(
            settings
                .find_identity_mismatches(candidate, &self.session.consumer.permissions.attributes),
        );
        differences.retain(|difference| {
            settings
                .find_expected_reason([&tool.name, newest_name], difference)
                .is_none()
        });
        differences
    }

    /// Keeps a sanitized copy of some pairs, for an operator to review before signing off.
    fn sample_result_pair(
        &self,
        baseline: &Observation,
        candidate: &Observation,
        differences: &[Difference],
    ) {
        let mirrors = &self.rollout.mirrors;
        let Some(slot) = mirrors.assign_sample_slot(!differences.is_empty()) else {
            return;
        };
        let sanitize_value = |value: &Value| {
            let mut value = value.clone();
            self.session.upstream.context.secrets.mask_json(&mut value);
            // The predicate declares no value public, which would exempt it from sanitizing.
            mirrors.sanitizer.sanitize_value(&value, &|_| false)
        };
        let sanitize_response = |observation: &Observation| SampledResponse {
            outcome: observation.outcome,
            result: sanitize_value(&observation.value),
        };
        let sanitize_difference = |difference: &Difference| {
            // A key in the path may be data.
            let keys: Vec<_> = difference
                .field
                .split('/')
                .map(|key| mirrors.sanitizer.sanitize_key(key))
                .collect();
            SampledDifference {
                kind: difference.kind.clone(),
                field: keys.join("/"),
            }
        };
        let sample = ResultSample {
            tool: self.tool.name.to_string(),
            arguments: sanitize_value(&self.params["arguments"]),
            baseline: sanitize_response(baseline),
            candidate: sanitize_response(candidate),
            differences: differences.iter().map(sanitize_difference).collect(),
        };
        self.rollout
            .metrics
            .result_samples
            .borrow_mut()
            .push((slot, sample));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_ten_pairs_and_then_square_numbers_are_sampled() {
        let mirrors = MirrorState::default();
        let slots: Vec<_> = (0..25)
            .filter_map(|_| mirrors.assign_sample_slot(true))
            .collect();
        // Pair 16 gets the slot (16 - 1) % 10 = 5, and pair 25 gets (25 - 1) % 10 = 4.
        assert_eq!(slots, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 5, 4]);
    }

    #[test]
    fn matching_pairs_use_the_second_ten_slots() {
        assert_eq!(MirrorState::default().assign_sample_slot(false), Some(10));
    }
}
