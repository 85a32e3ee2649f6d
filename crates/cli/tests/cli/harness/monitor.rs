//! Observes the monitor of a running gateway, through `toolkeel status` and through the alerts that
//! reach `tests/fixtures/node/webhook.ts`.
//!
//! The *monitor* polls each server for outages and for *drift*, a difference between its live
//! catalog and the lock.

use serde_json::Value;

use super::{
    FixtureServer, Project, build_legacy_script, build_tool_requiring, collect_strings,
    node_fixture_path, wait_until,
};

/// The secret with which alerts are signed, and with which the receiver verifies them.
pub const WEBHOOK_SECRET: &str = "whsec_dGhlLXNpZ25pbmctc2VjcmV0LW9mLWEtdGVzdA==";

/// The number of polls within which the monitor would have sent a duplicate alert.
const SETTLING_POLL_COUNT: i64 = 5;

/// Builds the script of a legacy server whose one tool, `get_ticket`, requires `argument`. Changing
/// `argument` is a breaking change.
pub fn build_ticket_script(argument: &str) -> Value {
    build_legacy_script(&[build_tool_requiring("get_ticket", argument)])
}

impl Project {
    /// Starts a webhook receiver, and replaces `toolkeel.toml` with `poll_interval`, `config`, and
    /// a route that sends every alert to the path `/all`. `HOOK` in `config` becomes the
    /// receiver's URL.
    #[track_caller]
    pub fn start_alert_receiver(&self, poll_interval: &str, config: &str) -> FixtureServer {
        let receiver =
            self.start_server(&["node", &node_fixture_path("webhook.ts"), WEBHOOK_SECRET]);
        let template = format!(
            "monitor.interval = '{poll_interval}'\n{config}\n\
             [[alerts]]\nwebhook = 'HOOK/all'\nsecret = '{WEBHOOK_SECRET}'"
        );
        self.write_config(template.replace("HOOK", &receiver.url("")));
        receiver
    }

    /// Returns the body of each alert that the receiver has accepted at `url_path`, oldest first.
    #[track_caller]
    pub fn read_alerts(&self, url_path: &str) -> Vec<Value> {
        self.read_json_lines("alerts")
            .into_iter()
            .filter(|delivery| delivery["path"] == url_path)
            .map(|mut delivery| delivery["body"].take())
            .collect()
    }

    /// Returns the kind of each alert that the receiver has accepted at `/all`, oldest first.
    #[track_caller]
    pub fn list_alert_kinds(&self) -> Vec<String> {
        collect_strings(&self.read_alerts("/all").into(), "kind")
    }

    /// Waits for the first alert of this `kind` at `/all`, and returns its body.
    #[track_caller]
    pub fn wait_for_alert(&self, kind: &str) -> Value {
        let find_alert = || {
            self.read_alerts("/all")
                .into_iter()
                .find(|alert| alert["kind"] == kind)
        };
        wait_until(&format!("a `{kind}` alert arrives"), || {
            find_alert().is_some()
        });
        find_alert().unwrap()
    }

    /// Returns the entry of the server `s` in the output of `toolkeel status`.
    #[track_caller]
    pub fn get_server_status(&self) -> Value {
        self.run_cli_json("status s", 0)["servers"][0].take()
    }

    /// Waits until the monitor reports `expected_state`, such as `ok` or `drift`, for `s`.
    #[track_caller]
    pub fn wait_for_server_state(&self, expected_state: &str) {
        wait_until(&format!("the server's state is `{expected_state}`"), || {
            self.get_server_status()["state"] == expected_state
        });
    }

    /// Waits until the monitor has polled `s` another [`SETTLING_POLL_COUNT`] times.
    #[track_caller]
    pub fn wait_for_monitor_polls(&self) {
        let count_polls = || {
            self.get_server_status()["last_day"]["checks"]
                .as_i64()
                .unwrap()
        };
        let expected_count = count_polls() + SETTLING_POLL_COUNT;
        wait_until("the monitor has polled several more times", || {
            count_polls() >= expected_count
        });
    }
}
