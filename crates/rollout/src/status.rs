//! A stored rollout with its evaluated gates, which is what commands, gateways and pages act on.
//!
//! A *rollout* moves a server's callers to its next release in stages. A *gate* is a condition that
//! a stage must meet, such as a limit on the error rate of that release (the *candidate*) relative
//! to the deployed one (the *baseline*).
//!
//! The first stage is *shadow*, in which the candidate receives only copies of read-only calls. A
//! *sign-off* is an operator's approval of both releases' results for a sample of those calls. A
//! *transition* is a change of state, such as a promotion to the next stage, and is stored as an
//! *event*.

use serde_json::json;

use crate::{
    Gate, GateStatus, Rollout, RolloutEvent, RolloutSpec, RolloutUpdate, Stage, StoredRolloutEvent,
    Transition, TransitionError,
};

/// A stored rollout with its evaluated gates.
pub struct RolloutStatus {
    /// The stored record.
    pub rollout: Rollout,
    /// The record's immutable description, parsed: the two releases and the plan of stages.
    pub spec: RolloutSpec,
    /// The current stage.
    pub stage: Stage,
    /// The gates of the current stage. It is empty unless the rollout is active.
    pub gates: Vec<Gate>,
    /// The past events, oldest first.
    pub events: Vec<StoredRolloutEvent>,
}

impl RolloutStatus {
    /// Returns whether an operator has signed off the sampled results.
    pub fn is_signed_off(&self) -> bool {
        self.events
            .iter()
            .any(|stored| stored.event.transition == Transition::SignOff)
    }

    /// Returns the worst status of any gate, or `Passed` if there are no gates.
    pub fn get_gate_status(&self) -> GateStatus {
        self.gates
            .iter()
            .map(|gate| gate.status)
            .max()
            .unwrap_or(GateStatus::Passed)
    }

    /// Returns the reason to record for a rollback that the gates have caused.
    pub fn describe_failure(&self) -> String {
        let failed_gates: Vec<_> = self
            .gates
            .iter()
            .filter(|gate| gate.status == GateStatus::Failed)
            .map(describe_gate)
            .collect();
        format!("a gate failed: {}", failed_gates.join(", "))
    }

    /// Validates `transition`, and returns the new state and the event to store.
    pub fn prepare_update(
        &self,
        transition: Transition,
        reason: &str,
    ) -> Result<RolloutUpdate, TransitionError> {
        Ok(RolloutUpdate {
            state: self.rollout.state.apply(transition, &self.spec.plan)?,
            event: RolloutEvent {
                transition,
                stage: self.stage.to_string(),
                reason: reason.to_owned(),
                gates: json!(self.gates),
            },
        })
    }
}

fn describe_gate(gate: &Gate) -> String {
    let Gate {
        name,
        candidate,
        baseline,
        limit,
        note,
        ..
    } = gate;
    let comparison = if baseline.is_empty() {
        String::new()
    } else {
        format!(" against {baseline}")
    };
    let note = if note.is_empty() {
        String::new()
    } else {
        format!("; {note}")
    };
    format!("{name} ({candidate}{comparison}; the limit is {limit}{note})")
}

#[cfg(test)]
pub(crate) mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{RolloutPhase, RolloutPlan, RolloutState};

    /// Builds the status of a rollout in its shadow stage, with one gate for each of `statuses`.
    pub fn build_status(phase: RolloutPhase, statuses: &[GateStatus]) -> RolloutStatus {
        let rollout = Rollout {
            id: "r1".to_owned(),
            server: "crm".to_owned(),
            spec: json!({
                "source": null,
                "baseline_place": "",
                "candidate_place": "",
                "baseline": {},
                "candidate": {},
                "can_mirror": true,
                "plan": RolloutPlan::default(),
            }),
            state: RolloutState {
                phase,
                stage_index: 0,
            },
            stage_started_at: Timestamp::UNIX_EPOCH,
        };
        let build_gate = |&status| Gate {
            name: "errors",
            status,
            baseline: "0.0%".to_owned(),
            candidate: "9.0%".to_owned(),
            limit: "+1.0%".to_owned(),
            note: String::new(),
        };
        RolloutStatus {
            spec: RolloutSpec::from_rollout(&rollout).unwrap(),
            rollout,
            stage: Stage::Shadow,
            gates: statuses.iter().map(build_gate).collect(),
            events: Vec::new(),
        }
    }

    #[test]
    fn worst_gate_determines_the_status() {
        let status = build_status(
            RolloutPhase::Active,
            &[GateStatus::Waiting, GateStatus::Passed],
        );
        assert_eq!(status.get_gate_status(), GateStatus::Waiting);
    }

    #[test]
    fn failure_description_names_only_the_failed_gates() {
        let status = build_status(
            RolloutPhase::Active,
            &[GateStatus::Passed, GateStatus::Failed],
        );
        assert_eq!(
            status.describe_failure(),
            "a gate failed: errors (9.0% against 0.0%; the limit is +1.0%)"
        );
    }

    #[test]
    fn promotion_event_records_the_stage_that_has_passed() {
        let status = build_status(RolloutPhase::Active, &[GateStatus::Passed]);
        let update = status.prepare_update(Transition::Promote, "why").unwrap();
        assert_eq!(update.state.stage_index, 1);
        assert_eq!(update.event.stage, "shadow");
        assert_eq!(update.event.gates[0]["status"], "passed");
    }
}
