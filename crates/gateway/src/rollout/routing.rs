//! Makes a server's routing match a stored rollout record. It does not access the store.
//!
//! A *rollout* moves callers from a server's configured endpoint (the *baseline*) to its next
//! release (the *candidate*). Once the candidate has all calls, the rollout is *promoted*. It is
//! then *finished* by an operator, or *superseded* when the configuration names another endpoint.
//!
//! A *revision* is an approved version of the server's catalog. Both sides have the same revisions,
//! and differ in the *default upstream*: the endpoint for each revision that has no dedicated one.
//! A *mirror* session sends copies of reads to the candidate.

use std::{rc::Rc, sync::Arc};

use toolkeel_contract::{Digest, Section};
use toolkeel_rollout::{EndpointMismatch, Rollout, RolloutPhase, RolloutSpec};

use super::{
    ActiveRollout, CurrentStage, Rollback, find_endpoint_mismatch, metrics::MetricBuffer,
    mirror::MirrorState,
};
use crate::{revisions::RevisionSet, upstream::Upstream};

/// Why this gateway cannot route a rollout.
#[derive(Debug, thiserror::Error)]
pub(super) enum RoutingError {
    /// The stored spec cannot be parsed.
    #[error("its stored spec is invalid: {0}")]
    InvalidSpec(#[from] serde_json::Error),
    /// A configured endpoint is not the one with which the rollout started.
    #[error(transparent)]
    EndpointMismatch(#[from] EndpointMismatch),
    /// The candidate's endpoint cannot be resolved.
    #[error(transparent)]
    InvalidCandidate(#[from] toolkeel_project::Error),
}

/// Returns the active rollout of `upstream` if it is the one in `record`.
pub(super) fn find_matching_rollout(
    upstream: &Upstream,
    record: &Rollout,
) -> Option<Rc<ActiveRollout>> {
    upstream
        .active_rollout()
        .filter(|rollout| rollout.id == record.id)
}

/// Gives the candidate the lock and the configuration that `upstream` has just loaded.
pub(crate) fn reload_candidate(upstream: &Upstream) {
    let Some(rollout) = upstream.active_rollout() else {
        return;
    };
    let record = rollout.record.borrow().clone();
    // The controller's next pass logs the error.
    if update_routing(upstream, &record).is_err() {
        replace_rollout(upstream, None);
    }
}

/// Makes `upstream` route calls according to the phase and the stage in `record`.
pub(super) fn update_routing(upstream: &Upstream, record: &Rollout) -> Result<(), RoutingError> {
    let existing = find_matching_rollout(upstream, record);
    let baseline = upstream.revisions();
    // After a rollback, calls that are written for the candidate get the baseline's defaults.
    upstream.last_rollback.set(find_rollback(record));
    if record.state.phase == RolloutPhase::Finished && existing.is_some() {
        // The connection from before the deployment may still lead to the old release's process.
        release_default_connection(&baseline);
    }

    let is_routed = match record.state.phase {
        RolloutPhase::Active | RolloutPhase::Promoted => true,
        // Replicas get a new configuration one by one. Those that have the old one keep routing.
        RolloutPhase::Superseded => existing.is_some(),
        RolloutPhase::Finished | RolloutPhase::RolledBack => false,
    };
    if !is_routed {
        replace_rollout(upstream, None);
        return Ok(());
    }

    let is_active = record.state.phase == RolloutPhase::Active;
    let config = &baseline.config.default_upstream;
    let spec = RolloutSpec::from_rollout(record)?;
    if let Some(mismatch) = find_endpoint_mismatch(
        &spec,
        &config.project,
        &config.server_name,
        &upstream.context.secrets,
    ) {
        replace_rollout(upstream, None);
        // After a promotion, changing the server's endpoint is the normal way to end a rollout.
        let is_expected = mismatch == EndpointMismatch::Baseline && !is_active;
        return if is_expected {
            Ok(())
        } else {
            Err(mismatch.into())
        };
    }

    let stage = is_active.then(|| CurrentStage {
        index: record.state.stage_index,
        kind: record.state.get_stage(&spec.plan),
    });
    let candidate_revisions =
        build_candidate_revisions(&baseline, existing.as_deref(), &spec, &record.id)?;
    if let Some(rollout) = existing {
        rollout.candidate_revisions.replace(candidate_revisions);
        rollout.record.replace(record.clone());
        if rollout.stage.replace(stage) != stage {
            rollout.mirrors.close_sessions();
            notify_routing_changed(upstream);
        }
    } else {
        let rollout = ActiveRollout {
            id: record.id.clone(),
            spec,
            record: record.clone().into(),
            candidate_revisions: candidate_revisions.into(),
            stage: stage.into(),
            metrics: MetricBuffer::default(),
            mirrors: MirrorState::default(),
        };
        replace_rollout(upstream, Some(rollout.into()));
    }
    Ok(())
}

/// Returns the revisions of `baseline` with the candidate as their default upstream. It reuses
/// those of the `existing` rollout unless the configuration has been reloaded.
fn build_candidate_revisions(
    baseline: &RevisionSet,
    existing: Option<&ActiveRollout>,
    spec: &RolloutSpec,
    rollout_id: &str,
) -> Result<Rc<RevisionSet>, RoutingError> {
    let config = &baseline.config.default_upstream;
    let previous = existing.map(ActiveRollout::candidate_revisions);
    if let Some(previous) = &previous
        && Arc::ptr_eq(&previous.config.default_upstream.project, &config.project)
    {
        return Ok(Rc::clone(previous));
    }
    let endpoint = config
        .project
        .resolve_candidate(&config.server_name, spec.source.as_deref())?;
    // The digest of the rollout's id is the candidate's endpoint id, which separates its
    // connections and its circuit breaker from those of the baseline.
    let candidate_config = baseline
        .config
        .with_endpoint(endpoint, Digest::from_json(&rollout_id.into()));
    let previous_sets = Vec::from_iter(previous.as_deref().into_iter().chain([baseline]));
    Ok(Rc::new(RevisionSet::new(candidate_config, &previous_sets)))
}

fn find_rollback(record: &Rollout) -> Option<Rollback> {
    if record.state.phase != RolloutPhase::RolledBack {
        return None;
    }
    let spec = RolloutSpec::from_rollout(record).ok()?;
    Some(Rollback {
        candidate_revision: spec.get_candidate_revision()?,
        baseline_revision: spec.get_baseline_revision()?,
    })
}

/// Sets the active rollout of `upstream`. Calls in flight finish on the side where they started.
pub(crate) fn replace_rollout(upstream: &Upstream, rollout: Option<Rc<ActiveRollout>>) {
    if let Some(old_rollout) = upstream.active_rollout.replace(rollout) {
        old_rollout.mirrors.close_sessions();
        release_default_connection(&old_rollout.candidate_revisions());
        notify_routing_changed(upstream);
    }
}

fn release_default_connection(revisions: &RevisionSet) {
    if let Some(policy) = revisions.find_default_policy() {
        policy.endpoint.release_shared_connection();
    }
}

/// Notifies the monitor, and the clients, which may be shown another revision on their new side.
fn notify_routing_changed(upstream: &Upstream) {
    if upstream.revisions().policies().len() > 1 {
        for session in upstream.list_sessions() {
            session.notify_list_changed(Section::Tools);
        }
    }
    upstream.catalog_changed.notify_one();
}
