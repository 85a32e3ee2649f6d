//! Writes the result of a poll to the store: the new monitor state, the history and the alerts.
//!
//! A *poll* reads a server's live catalog. Its differences from the nearest *revision* (approved
//! catalog) are *findings*, together called *drift*, and their *impact* is the clients that they
//! affect. *Replicas* are gateways that share the store.
//!
//! The write is a compare-and-swap on the version of the state. Of two replicas that observe the
//! same change, only one therefore raises the alert.
//!
//! `CatalogObservation` is the result of comparing the live catalog with the revisions. A
//! *transition* is a change that the state machine derives from a poll, and becomes a history event
//! or an alert.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;
use toolkeel_contract::Digest;
use toolkeel_gateway::{CatalogObservation, PollResult, ServerConfigSnapshot};
use toolkeel_platform::clock::now;
use toolkeel_store::{EncodedCatalog, Error, PollRecord, VersionedState};

use crate::{
    context::MonitorContext,
    drift_summary::DriftSummary,
    event_builder::EventBuilder,
    flap_detector::PollTime,
    pending_drift::PendingDrift,
    state::{MonitorState, PollSuccess, Transition, digest_critical_findings},
};

const MAX_UNRECORDED_POLLS: usize = 4;
/// Summaries that depend on the call log are recomputed after this many poll intervals.
const SUMMARY_REFRESH_INTERVALS: u32 = 2;

/// Returns whether a summary that was computed from the call log at `updated_at` is out of date.
pub(crate) fn is_summary_due(updated_at: Instant, poll_interval: Duration) -> bool {
    updated_at.elapsed() >= poll_interval * SUMMARY_REFRESH_INTERVALS
}

/// The result of an attempt to record a poll.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RecordResult {
    /// The poll is in the store.
    Recorded,
    /// Another replica has recorded a poll since the state was read, so nothing was written.
    Conflict,
    /// The store failed or timed out.
    StoreUnavailable,
}

/// Records the polls of one server.
pub(crate) struct PollRecorder {
    context: Rc<MonitorContext>,
    server: String,
    /// The state that this recorder wrote last, which saves a read before the next poll.
    cached_state: Option<VersionedState<MonitorState>>,
    /// One poll for each distinct drift that was observed while the store was unavailable.
    unrecorded_polls: Vec<PollResult>,
    /// When the impact of the drift was last computed from the call log.
    impact_updated_at: Option<Instant>,
}

impl PollRecorder {
    /// Creates a recorder for `server`.
    pub fn new(context: Rc<MonitorContext>, server: String) -> Self {
        Self {
            context,
            server,
            cached_state: None,
            unrecorded_polls: Vec::new(),
            impact_updated_at: None,
        }
    }

    /// Returns whether polls from an outage of the store are still to be recorded.
    pub fn has_unrecorded_polls(&self) -> bool {
        !self.unrecorded_polls.is_empty()
    }

    /// Makes the next poll read the state from the store, where another replica may change it.
    pub fn invalidate_cached_state(&mut self) {
        self.cached_state = None;
    }

    /// Records the polls that are left from an outage, and returns the state to which the next poll
    /// applies. Returns `None` if the store is unavailable.
    pub async fn load_state(
        &mut self,
        poll_interval: Duration,
    ) -> Option<VersionedState<MonitorState>> {
        let context = Rc::clone(&self.context);
        context
            .run_store_operation(self.flush_unrecorded(poll_interval))
            .await
    }

    /// Applies `poll` to `previous`, which [`Self::load_state`] returned before the poll started.
    /// If the store is unavailable, a poll with a new drift is kept in memory.
    pub async fn record_or_buffer(
        &mut self,
        previous: Option<VersionedState<MonitorState>>,
        poll: PollResult,
        poll_interval: Duration,
    ) -> RecordResult {
        if let Some(previous) = previous {
            let context = Rc::clone(&self.context);
            let operation = self.record_poll(previous, poll.clone(), poll_interval);
            if let Some(result) = context.run_store_operation(operation).await {
                return result;
            }
        }

        let drift_digest = get_drift_digest(&poll);
        let is_buffered = self
            .unrecorded_polls
            .iter()
            .any(|buffered| get_drift_digest(buffered) == drift_digest);
        let has_capacity = self.unrecorded_polls.len() < MAX_UNRECORDED_POLLS;
        if drift_digest.is_some() && !is_buffered && has_capacity {
            self.unrecorded_polls.push(poll);
        }
        RecordResult::StoreUnavailable
    }

    async fn flush_unrecorded(
        &mut self,
        poll_interval: Duration,
    ) -> Result<VersionedState<MonitorState>, Error> {
        loop {
            let previous = self.take_or_read_state().await?;
            let Some(poll) = self.unrecorded_polls.first().cloned() else {
                return Ok(previous);
            };
            // After a conflict, the same poll is applied again to the newly read state.
            if self.record_poll(previous, poll, poll_interval).await? == RecordResult::Recorded {
                self.unrecorded_polls.remove(0);
            }
        }
    }

    async fn take_or_read_state(&mut self) -> Result<VersionedState<MonitorState>, Error> {
        if let Some(cached) = self.cached_state.take() {
            return Ok(cached);
        }
        let store = self.context.gateway.open_store().await?;
        store.get_monitor_state(&self.server).await
    }

    async fn record_poll(
        &mut self,
        VersionedState { version, mut state }: VersionedState<MonitorState>,
        poll: PollResult,
        poll_interval: Duration,
    ) -> Result<RecordResult, Error> {
        let store = self.context.gateway.open_store().await?;
        let config = &poll.server_config;
        let observation = poll
            .outcome
            .as_ref()
            .ok()
            .map(|(observation, _latency)| observation);

        let summary = summarize_poll(&poll, self.context.gateway.instance_id());
        let previous_findings_digest = state.findings_digest.clone();
        let time = PollTime {
            now: now(),
            interval: poll_interval,
        };
        let transitions = state.apply_poll(summary, time);

        // The impact requires a query of the call log, so it is recomputed only if an event may
        // report it, the findings have changed, or the stored one is out of date.
        let needs_impact = !transitions.is_empty()
            || previous_findings_digest != state.findings_digest
            || self
                .impact_updated_at
                .is_none_or(|time| is_summary_due(time, poll_interval));
        let mut pending_drift = None;
        if let Some(observation) = observation
            && !observation.findings.is_empty()
            && needs_impact
        {
            pending_drift =
                Some(PendingDrift::recompute(store, &self.server, config, observation).await?);
            self.impact_updated_at = Some(Instant::now());
        }

        let catalog = if transitions.contains(&Transition::CatalogChanged) {
            observation.and_then(|observation| encode_catalog(observation, config))
        } else {
            None
        };
        let event_builder = EventBuilder {
            context: &self.context,
            server: &self.server,
            config,
            state: &state,
            drift: observation.map(Arc::as_ref).zip(pending_drift),
        };
        let record = PollRecord {
            server: &self.server,
            expected_version: version,
            state: &state,
            latency: state.latency,
            catalog,
            events: event_builder.build_events(&transitions)?,
        };
        let is_recorded = store.record_poll(&record).await?;

        if !transitions.is_empty() {
            // This wakes the task that sends the queued alerts to webhooks.
            self.context.message_enqueued.notify_one();
        }
        self.cached_state = is_recorded.then_some(VersionedState {
            version: version + 1,
            state,
        });
        Ok(if is_recorded {
            RecordResult::Recorded
        } else {
            RecordResult::Conflict
        })
    }
}

/// Returns the digest of the findings of `poll`, or `None` if it failed or has no findings.
fn get_drift_digest(poll: &PollResult) -> Option<Digest> {
    let (observation, _latency) = poll.outcome.as_ref().ok()?;
    (!observation.findings.is_empty()).then_some(observation.findings_digest)
}

/// Reduces `poll` to the input of the state machine. The error is the poll's error message.
fn summarize_poll(poll: &PollResult, replica_id: &str) -> Result<PollSuccess, String> {
    let (observation, latency) = poll.outcome.as_ref().map_err(String::clone)?;
    Ok(PollSuccess {
        live_digest: observation.live_digest.to_string(),
        revision_digest: observation.revision_digest.to_string(),
        findings_digest: observation.findings_digest.to_string(),
        drift: DriftSummary::from_findings(&observation.findings),
        critical_findings: digest_critical_findings(&observation.findings),
        latency: *latency,
        replica_id: replica_id.to_owned(),
        is_session_specific: poll.is_session_specific,
    })
}

/// Returns the digest and the JSON text of the observed catalog. An observation has no catalog of
/// its own if it equals an approved revision and no tool was filtered out.
fn encode_catalog(
    observation: &CatalogObservation,
    config: &ServerConfigSnapshot,
) -> Option<EncodedCatalog> {
    let catalog = match &observation.catalog {
        Some(catalog) => catalog,
        None => config
            .history
            .catalog(config.history.find_by_digest(observation.revision_digest)?),
    };
    let catalog = catalog.to_parsed();
    let mut members = catalog.to_canonical();
    // This adds `filteredTools`, the list of the tools that the configuration excludes.
    members.extend(catalog.to_filtered_member());
    Some(EncodedCatalog {
        digest: observation.live_digest.to_string(),
        json: Value::from(members).to_string(),
    })
}
