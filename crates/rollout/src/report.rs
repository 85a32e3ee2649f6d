//! Describes a rollout for the command line, the dashboard and the JSON API.
//!
//! A *rollout* moves a server's callers from its deployed release, the *baseline*, to its next one,
//! the *candidate*, in stages whose conditions are *gates*. A *revision* is an approved version of
//! the server's tools, prompts and other declarations. An *endpoint* is a command line or a URL.
//!
//! The *phase* is the lifecycle state. `Active` is advancing through the stages, and `Promoted` has
//! passed the last one. After that, `Superseded` means that the configuration names another
//! endpoint for the server, and `Finished` that an operator has ended the rollout. A *sign-off* is
//! an operator's approval of sampled pairs of results, which `--pairs` prints.

use serde::Serialize;
use serde_json::Value;

use crate::{
    EndpointMismatch, Gate, GateStatus, RolloutEvent, RolloutPhase, RolloutPlan, RolloutStatus,
    Stage,
};

/// The public JSON form of a rollout. Times are in RFC 3339.
#[derive(Serialize)]
pub struct RolloutDocument {
    /// The unique id of the rollout.
    pub id: String,
    /// The server whose traffic is moved.
    pub server: String,
    /// The name of the current phase.
    #[serde(rename = "state")]
    pub phase: &'static str,
    /// Whether gateways with the current configuration route calls by this rollout.
    #[serde(rename = "routing")]
    pub is_routing: bool,
    /// The name of the current stage.
    pub stage: String,
    /// When the current stage started.
    #[serde(rename = "since")]
    pub stage_started_at: String,
    /// The names of all stages, in order.
    pub stages: Vec<String>,
    /// The `SOURCE` argument of `rollout start`, if there was one.
    pub source: Option<String>,
    /// The digests of the baseline's revision.
    #[serde(rename = "current")]
    pub baseline: Value,
    /// The digests of the candidate's revision.
    pub candidate: Value,
    /// The stages and the limits of the gates.
    pub plan: RolloutPlan,
    /// The gates of the current stage.
    pub gates: Vec<Gate>,
    /// The past events, oldest first.
    pub events: Vec<EventDocument>,
}

/// The public JSON form of an event.
#[derive(Serialize)]
pub struct EventDocument {
    /// The audit record.
    #[serde(flatten)]
    pub event: RolloutEvent,
    /// When the transition was made.
    pub time: String,
}

impl RolloutStatus {
    /// Returns the public JSON form. `mismatch` names the endpoint that the configuration has
    /// changed since the start, if any.
    pub fn to_document(&self, mismatch: Option<EndpointMismatch>) -> RolloutDocument {
        let Self { rollout, spec, .. } = self;
        let phase = rollout.state.phase;
        let is_routing_phase = matches!(phase, RolloutPhase::Active | RolloutPhase::Promoted);
        let events = self.events.iter().map(|stored| EventDocument {
            event: stored.event.clone(),
            time: stored.time.to_string(),
        });
        RolloutDocument {
            id: rollout.id.clone(),
            server: rollout.server.clone(),
            phase: phase.name(),
            is_routing: is_routing_phase && mismatch.is_none(),
            stage: self.stage.to_string(),
            stage_started_at: rollout.stage_started_at.to_string(),
            stages: spec
                .plan
                .list_stages()
                .iter()
                .map(Stage::to_string)
                .collect(),
            source: spec.source.clone(),
            baseline: spec.baseline.clone(),
            candidate: spec.candidate.clone(),
            plan: spec.plan.clone(),
            gates: self.gates.clone(),
            events: events.collect(),
        }
    }

    /// Returns the sentences that tell an operator what to do next.
    pub fn describe_next_step(&self, mismatch: Option<EndpointMismatch>) -> String {
        let server = &self.rollout.server;
        match (self.rollout.state.phase, mismatch) {
            (RolloutPhase::RolledBack, Some(EndpointMismatch::Baseline)) => {
                "The configuration names another server than at the start. \
                 To go back, restore that entry."
                    .to_owned()
            }
            (RolloutPhase::RolledBack, _) => format!(
                "Every caller is on the current server again. \
                 `toolkeel approve {server}` makes its revision the newest."
            ),
            (RolloutPhase::Superseded | RolloutPhase::Finished, _)
            | (RolloutPhase::Promoted, Some(EndpointMismatch::Baseline)) => {
                "It has ended.".to_owned()
            }
            (_, Some(mismatch)) => format!(
                "No calls are routed to the candidate, because {mismatch}. Run `toolkeel rollout \
                 rollback {server}`."
            ),
            (RolloutPhase::Promoted, None) => format!(
                "Every caller gets the candidate. Configure it as the server, or deploy it at \
                 the server's address and run `toolkeel rollout finish {server}`."
            ),
            (RolloutPhase::Active, None) => self.describe_active_step(),
        }
    }

    fn describe_active_step(&self) -> String {
        let server = &self.rollout.server;
        let needs_sign_off = self
            .gates
            .iter()
            .any(|gate| gate.name == "sign-off" && gate.status == GateStatus::Waiting);
        match self.get_gate_status() {
            GateStatus::Passed => {
                format!("Every gate has passed. Run `toolkeel rollout promote {server}`.")
            }
            GateStatus::Failed => format!(
                "A gate has failed, and a gateway will roll it back. \
                 To do so now, run `toolkeel rollout rollback {server}`."
            ),
            GateStatus::Waiting if needs_sign_off => format!(
                "Review `toolkeel rollout status {server} --pairs`, and then run \
                 `toolkeel rollout promote {server} --sign-off NAME`."
            ),
            GateStatus::Waiting => format!(
                "A gate is waiting for time or for calls. \
                 `toolkeel rollout promote {server} --override REASON` continues without it."
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{StoredRolloutEvent, Transition, status::tests::build_status};

    #[test]
    fn document_keeps_its_keys_and_their_order() {
        let mut status = build_status(RolloutPhase::Active, &[]);
        let event = status
            .prepare_update(Transition::SignOff, "ann")
            .unwrap()
            .event;
        status.events.push(StoredRolloutEvent {
            time: Timestamp::UNIX_EPOCH,
            event,
        });

        let text = serde_json::to_string(&status.to_document(None)).unwrap();
        let plan = serde_json::to_string(&status.spec.plan).unwrap();
        assert_eq!(
            text.replace(&plan, "PLAN"),
            concat!(
                r#"{"id":"r1","server":"crm","state":"active","routing":true,"stage":"shadow","#,
                r#""since":"1970-01-01T00:00:00Z","stages":["shadow","10%","50%","everyone"],"#,
                r#""source":null,"current":{},"candidate":{},"plan":PLAN,"gates":[],"#,
                r#""events":[{"event":"signed-off","stage":"shadow","reason":"ann","gates":[],"#,
                r#""time":"1970-01-01T00:00:00Z"}]}"#
            )
        );
    }

    #[test]
    fn rollout_with_a_changed_endpoint_is_not_routing() {
        let status = build_status(RolloutPhase::Active, &[]);
        assert!(
            !status
                .to_document(Some(EndpointMismatch::Candidate))
                .is_routing
        );
    }
}
