//! Observes the rollout of the server `s` through `toolkeel rollout status`.
//!
//! A *rollout* moves traffic in stages to a server's next release. It is `active` until it is
//! `promoted` or `rolled-back`.

use serde_json::Value;

use super::{Project, wait_until};

impl Project {
    /// Returns the status of the latest rollout.
    #[track_caller]
    pub fn get_rollout_status(&self) -> Value {
        self.run_cli_json("rollout status s", 0)["rollouts"][0].take()
    }

    /// Waits until the rollout has left the state `active`, asserts that it is in `expected_state`,
    /// and returns its status.
    #[track_caller]
    pub fn wait_for_rollout_end(&self, expected_state: &str) -> Value {
        let mut rollout = Value::Null;
        wait_until("the rollout ends", || {
            rollout = self.get_rollout_status();
            rollout["state"] != "active"
        });
        assert_eq!(rollout["state"], expected_state, "{rollout:#}");
        rollout
    }
}
