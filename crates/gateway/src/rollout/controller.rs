//! The loop that reconciles this gateway's routing with the rollouts in the store, and that rolls
//! back or promotes a rollout according to its gates.
//!
//! A *rollout* moves callers from a server's current release (the *baseline*) to its next one (the
//! *candidate*) in stages. A *gate* is a condition that a stage must meet, and *promoting* advances
//! to the next stage. The rollout is *promoted* after the last one. All replicas run this loop on
//! the same *store* (database).

use std::{cell::RefCell, collections::HashSet, rc::Rc, sync::Arc, time::Duration};

use tokio::time::sleep;
use toolkeel_rollout::{
    EndpointMismatch, GateStatus, Rollout, RolloutPhase, RolloutSpec, RolloutStatus, Transition,
};
use toolkeel_store::{Error, Store};

use super::{
    find_endpoint_mismatch,
    routing::{find_matching_rollout, replace_rollout, update_routing},
};
use crate::{Gateway, upstream::Upstream};

const ACTIVE_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The interval while no server has a rollout.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Synchronizes a gateway with the stored rollouts.
#[derive(Default)]
pub(crate) struct RolloutController {
    /// The errors of the last pass. An error that stops and later recurs is logged again.
    logged_errors: RefCell<HashSet<String>>,
}

fn has_active_rollout(gateway: &Gateway) -> bool {
    gateway
        .list_upstreams()
        .iter()
        .any(|upstream| upstream.active_rollout().is_some())
}

impl RolloutController {
    /// Reconciles periodically until the task is aborted.
    pub async fn run_loop(gateway: Rc<Gateway>) {
        loop {
            let interval = if has_active_rollout(&gateway) {
                ACTIVE_POLL_INTERVAL
            } else {
                IDLE_POLL_INTERVAL
            };
            sleep(interval).await;
            gateway.rollout_controller.reconcile(&gateway).await;
        }
    }

    /// Runs one pass, and logs its new errors. A store outage leaves the routing unchanged.
    pub async fn reconcile(&self, gateway: &Gateway) {
        let mut errors = HashSet::new();
        if let Err(error) = reconcile_with_store(gateway, &mut errors).await
            && has_active_rollout(gateway)
        {
            errors.insert(format!("the rollout's gates cannot be evaluated: {error}"));
        }
        for error in errors.difference(&self.logged_errors.borrow()) {
            gateway.log_message(error);
        }
        self.logged_errors.replace(errors);
    }
}

/// Updates the routing of every server, and then acts on the gates. It adds the messages of routing
/// errors to `errors`.
async fn reconcile_with_store(
    gateway: &Gateway,
    errors: &mut HashSet<String>,
) -> Result<(), Error> {
    if !gateway.store_config.exists() {
        return Ok(());
    }
    let store = gateway.open_store().await?;
    let records = store.list_rollouts().await?;
    // A store that has replaced another may not have the rollout that is being routed.
    for upstream in gateway.list_upstreams() {
        if let Some(rollout) = upstream.active_rollout()
            && records
                .iter()
                .all(|record| record.server != rollout.record.borrow().server)
        {
            replace_rollout(&upstream, None);
        }
    }

    // Routing comes first and needs only reads, so that a store that rejects writes cannot delay a
    // rollback.
    let mut routed_records = Vec::new();
    for record in records {
        let Some(upstream) = gateway.find_upstream(&record.server) else {
            continue;
        };
        // This precedes `update_routing`, which may remove a rollout that has unflushed metrics.
        let measured_rollout = find_matching_rollout(&upstream, &record);
        if let Err(error) = update_routing(&upstream, &record) {
            errors.insert(format!(
                "{}: its rollout routes nothing here: {error}",
                record.server
            ));
        }
        routed_records.push((upstream, measured_rollout, record));
    }

    for (upstream, measured_rollout, mut record) in routed_records {
        if let Some(rollout) = measured_rollout {
            rollout.flush_metrics(store).await?;
            record = apply_gates(store, &upstream, record).await?;
            if record.state.phase == RolloutPhase::RolledBack
                && let Err(error) = update_routing(&upstream, &record)
            {
                errors.insert(error.to_string());
            }
        }
        end_if_superseded(store, &upstream, record).await?;
    }
    Ok(())
}

/// Stores `transition`. Returns `false` if the rollout's state does not allow it, or has changed
/// since `status` was loaded.
async fn record_transition(
    store: &Store,
    status: &RolloutStatus,
    transition: Transition,
    reason: &str,
) -> Result<bool, Error> {
    match status.prepare_update(transition, reason) {
        Ok(update) => store.update_rollout(&status.rollout, &update).await,
        Err(_) => Ok(false),
    }
}

/// Rolls back an active rollout if a gate has failed, or promotes it if all have passed and
/// `auto_promote` is set. The returned record reflects a rollback immediately, and a promotion is
/// picked up by the next pass.
async fn apply_gates(
    store: &Store,
    upstream: &Upstream,
    record: Rollout,
) -> Result<Rollout, Error> {
    if record.state.phase != RolloutPhase::Active {
        return Ok(record);
    }
    let mut status = store.load_rollout_status(record).await?;
    match status.get_gate_status() {
        GateStatus::Failed => {
            let reason = status.describe_failure();
            if record_transition(store, &status, Transition::RollBack, &reason).await? {
                let status_command = upstream.newest_policy().format_command("rollout status");
                upstream.log_message(&format!(
                    "the candidate was rolled back: {reason}; run {status_command}"
                ));
                status.rollout.state.phase = RolloutPhase::RolledBack;
            }
        }
        GateStatus::Passed if status.spec.plan.auto_promote => {
            record_transition(store, &status, Transition::Promote, "every gate has passed").await?;
        }
        GateStatus::Passed | GateStatus::Waiting => {}
    }
    Ok(status.rollout)
}

/// Ends a promoted rollout once the configuration names another endpoint for its server.
async fn end_if_superseded(
    store: &Store,
    upstream: &Upstream,
    record: Rollout,
) -> Result<(), Error> {
    if record.state.phase != RolloutPhase::Promoted {
        return Ok(());
    }
    let config = Arc::clone(&upstream.revisions().config.default_upstream);
    let mismatch = find_endpoint_mismatch(
        &RolloutSpec::from_rollout(&record)?,
        &config.project,
        &config.server_name,
        &upstream.context.secrets,
    );
    // The configured endpoint is no longer the baseline with which the rollout started.
    if mismatch == Some(EndpointMismatch::Baseline) {
        let status = store.load_rollout_status(record).await?;
        let reason = "the configuration names another server";
        record_transition(store, &status, Transition::Supersede, reason).await?;
    }
    Ok(())
}
