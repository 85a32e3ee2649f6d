//! Raises a `rollback` alert when a gate or an operator has rolled back a rollout.
//!
//! A *rollout* moves a server's traffic in stages to its next release, the *candidate*. A *gate* is
//! a condition on the candidate's metrics, and a *rollback* returns all traffic to the deployed
//! release.
//!
//! A *write* is a call with side effects. The store lists those that the candidate received,
//! because they outlast the rollback.

use std::{collections::HashSet, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};
use toolkeel_gateway::ServerConfigSnapshot;
use toolkeel_project::AlertKind;
use toolkeel_report::pluralize;
use toolkeel_rollout::{Rollout, RolloutEvent, RolloutPhase, StoredRolloutEvent};
use toolkeel_store::{Error, Store, time::compute_window_start};

use crate::{
    alert::{Alert, Deduplication},
    command_line::format_command,
    context::MonitorContext,
};

/// An older rollback raises no alert.
const MAX_ROLLBACK_AGE: Duration = Duration::from_hours(7 * 24);

/// The payload fields that only a `rollback` alert has. Most are copied from the last event.
#[derive(Serialize)]
struct RollbackFields<'a> {
    #[serde(rename = "rollout")]
    rollout_id: &'a str,
    stage: &'a str,
    reason: &'a str,
    gates: &'a Value,
    #[serde(rename = "writes")]
    write_count: usize,
}

/// Raises an alert for each recent rollback that is not in `handled_ids`, and adds it to that set.
/// The set only saves queries: the store deduplicates the alert by the rollout's id.
pub(super) async fn alert_on_rollbacks(
    context: &MonitorContext,
    store: &Store,
    handled_ids: &mut HashSet<String>,
) -> Result<(), Error> {
    for rollout in store.list_rollouts().await? {
        if rollout.state.phase != RolloutPhase::RolledBack || handled_ids.contains(&rollout.id) {
            continue;
        }
        let Some(config) = context.gateway.get_server_config(&rollout.server) else {
            continue;
        };

        // The events are listed oldest first, and the last one describes the rollback.
        if let Some(StoredRolloutEvent { time, event }) =
            store.list_rollout_events(&rollout.id).await?.pop()
            && time > compute_window_start(MAX_ROLLBACK_AGE)
        {
            let write_count = store.list_candidate_writes(&rollout.id).await?.len();
            let alert = build_rollback_alert(&config, &rollout, &event, write_count);
            alert
                .enqueue(
                    context,
                    Deduplication::by_cause("rollback", json!(rollout.id)),
                )
                .await?;
        }
        handled_ids.insert(rollout.id);
    }
    Ok(())
}

fn build_rollback_alert(
    config: &ServerConfigSnapshot,
    rollout: &Rollout,
    event: &RolloutEvent,
    write_count: usize,
) -> Alert {
    let server = &rollout.server;
    let fields = RollbackFields {
        rollout_id: &rollout.id,
        stage: &event.stage,
        reason: &event.reason,
        gates: &event.gates,
        write_count,
    };

    let mut details = vec![event.reason.clone()];
    if write_count > 0 {
        let writes = pluralize(write_count, "write");
        details.push(format!(
            "The candidate received {writes}, which a rollback cannot undo."
        ));
    }
    let stage = &event.stage;
    let title = format!("{server}: the candidate is rolled back at {stage}");
    Alert {
        details,
        suggested_command: Some(format_command(&["rollout", "status", server])),
        extra_fields: json!(fields),
        ..Alert::new(AlertKind::Rollback, server, config, title)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rollback_fields_keep_their_keys_and_order() {
        let fields = RollbackFields {
            rollout_id: "1",
            stage: "shadow",
            reason: "text",
            gates: &Value::Null,
            write_count: 2,
        };
        assert_eq!(
            json!(fields).to_string(),
            r#"{"rollout":"1","stage":"shadow","reason":"text","gates":null,"writes":2}"#
        );
    }
}
