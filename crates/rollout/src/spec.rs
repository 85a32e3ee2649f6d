//! The immutable description of a rollout, which is stored as JSON in `rollouts.terms`.
//!
//! A *rollout* moves a server's callers from its deployed release, the *baseline*, to its next one,
//! the *candidate*. A server's *catalog* is everything that it declares, such as its tools. A
//! *revision* is an approved catalog, and is identified by its *surface digest*, a hash of every
//! field that is served.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolkeel_contract::Digest;

use crate::{Rollout, RolloutPlan};

/// What a rollout compares, and by which plan. It is fixed when the rollout starts.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RolloutSpec {
    /// The `SOURCE` argument of `rollout start`. If it is `None`, the candidate is the one in the
    /// server's `candidate` table.
    pub source: Option<String>,
    /// A digest of the baseline's command line or URL. If the configuration names another endpoint,
    /// the rollout routes nothing.
    #[serde(rename = "baseline_place")]
    pub baseline_endpoint_digest: String,
    /// The same digest for the candidate. The checks that one endpoint has passed do not apply to
    /// another.
    #[serde(rename = "candidate_place")]
    pub candidate_endpoint_digest: String,
    /// The digests of the baseline's revision, as an object with the surface digest in `revision`.
    pub baseline: Value,
    /// The digests of the candidate's revision.
    pub candidate: Value,
    /// The `version` in the baseline's `serverInfo`. It distinguishes two releases that have the
    /// same catalog.
    #[serde(default)]
    pub baseline_version: Option<String>,
    /// The `version` in the candidate's `serverInfo`.
    #[serde(default)]
    pub candidate_version: Option<String>,
    /// Whether copies of read-only calls may be sent to the candidate, to compare the results.
    pub can_mirror: bool,
    /// The stages, and the limits that the candidate must meet in each.
    pub plan: RolloutPlan,
}

/// A side of a rollout whose configured endpoint has changed since the rollout started.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum EndpointMismatch {
    /// The server's own command or URL has changed.
    #[error("the server's endpoint has changed since the rollout started")]
    Baseline,
    /// The candidate's command or URL has changed.
    #[error("the candidate's endpoint has changed since the rollout started")]
    Candidate,
}

impl RolloutSpec {
    /// Parses the spec of a stored `rollout`.
    pub fn from_rollout(rollout: &Rollout) -> serde_json::Result<Self> {
        serde_json::from_str(&rollout.spec.to_string())
    }

    /// Returns the surface digest of the revision that the server had at the start.
    pub fn get_baseline_revision(&self) -> Option<Digest> {
        self.baseline["revision"].as_str()?.parse().ok()
    }

    /// Returns the surface digest of the candidate's revision.
    pub fn get_candidate_revision(&self) -> Option<Digest> {
        self.candidate["revision"].as_str()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spec_keeps_its_stored_field_names_and_order() {
        let stored = json!({
            "source": null,
            "baseline_place": "sha256:1",
            "candidate_place": "sha256:2",
            "baseline": {"revision": "sha256:3"},
            "candidate": {"revision": "sha256:4"},
            "baseline_version": "1.0",
            "candidate_version": null,
            "can_mirror": true,
            "plan": RolloutPlan::default(),
        })
        .to_string();

        let spec: RolloutSpec = serde_json::from_str(&stored).unwrap();
        assert_eq!(spec.baseline_endpoint_digest, "sha256:1");
        assert_eq!(json!(spec).to_string(), stored);
    }
}
