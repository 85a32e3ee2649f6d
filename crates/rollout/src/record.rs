//! The stored records of a rollout: its state, its events and its sampled results.
//!
//! A *rollout* moves a server's traffic from its deployed release, the *baseline*, to its next one,
//! the *candidate*, in stages. A *mirrored* call is a read that was sent to both. A *sign-off* is
//! an operator's approval of samples of such calls.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CallOutcome, RolloutState, Transition};

/// A stored rollout.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// The unique id of the rollout.
    pub id: String,
    /// The server whose traffic is moved.
    pub server: String,
    /// The [`RolloutSpec`](crate::RolloutSpec) as JSON. It is parsed on demand, so that one invalid
    /// row does not affect the routing of other servers.
    pub spec: Value,
    /// The current phase and stage.
    pub state: RolloutState,
    /// When the current stage started.
    pub stage_started_at: Timestamp,
}

/// The audit record of one transition. It is stored as JSON in `rollout_events.event`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct RolloutEvent {
    /// What has happened.
    #[serde(rename = "event")]
    pub transition: Transition,
    /// The name of the stage that the rollout was in.
    pub stage: String,
    /// The reason for the transition. For a sign-off, it is the operator's name.
    pub reason: String,
    /// A copy of the evaluated [gates](crate::Gate) at that time, which is only ever displayed.
    pub gates: Value,
}

/// An event with the time at which it was stored.
#[derive(Clone, Debug)]
pub struct StoredRolloutEvent {
    /// When the transition was made.
    pub time: Timestamp,
    /// The audit record.
    pub event: RolloutEvent,
}

/// A valid transition that is ready to be stored.
#[derive(Debug)]
pub struct RolloutUpdate {
    /// The state after the transition.
    pub state: RolloutState,
    /// The audit record.
    pub event: RolloutEvent,
}

/// A mirrored call with both results, sanitized for an operator's review. It is stored as JSON in
/// `pairs.pair`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ResultSample {
    /// The tool that was called.
    pub tool: String,
    /// The arguments of the call.
    pub arguments: Value,
    /// The baseline's response.
    pub baseline: SampledResponse,
    /// The candidate's response.
    pub candidate: SampledResponse,
    /// The differences between the responses. It is empty if they match.
    pub differences: Vec<SampledDifference>,
}

/// One server's response in a [`ResultSample`].
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SampledResponse {
    /// How the call ended.
    pub outcome: CallOutcome,
    /// The result or the error.
    pub result: Value,
}

/// A [`Difference`](crate::Difference) without its values, which could be personal data.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SampledDifference {
    /// The category, such as `value` or `rows`.
    pub kind: String,
    /// The path or the name of what differs.
    pub field: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_keeps_its_stored_form() {
        let stored = r#"{"event":"rolled-back","stage":"10%","reason":"why","gates":[]}"#;
        let event: RolloutEvent = serde_json::from_str(stored).unwrap();
        assert_eq!(event.transition, Transition::RollBack);
        assert_eq!(serde_json::to_string(&event).unwrap(), stored);
    }

    #[test]
    fn result_sample_keeps_its_stored_form() {
        let stored = concat!(
            r#"{"tool":"search","arguments":null,"baseline":{"outcome":"ok","result":1.50},"#,
            r#""candidate":{"outcome":"question","result":{}},"#,
            r#""differences":[{"kind":"value","field":"/total"}]}"#
        );
        let sample: ResultSample = serde_json::from_str(stored).unwrap();
        assert_eq!(sample.candidate.outcome, CallOutcome::InputRequired);
        assert_eq!(serde_json::to_string(&sample).unwrap(), stored);
    }
}
