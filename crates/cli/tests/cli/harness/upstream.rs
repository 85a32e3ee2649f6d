//! Projects whose server `s` is `tests/fixtures/node/upstream.ts`, the upstream of most gateway
//! tests. That server rereads its script for every message, and records every message it receives.
//!
//! The *upstream* is the server behind the gateway, and its *script* is the JSON that defines its
//! catalog. To *lock* it is to record that catalog as approved in `toolkeel.lock`.

use serde_json::{Value, json};

use super::{FixtureServer, Project, build_stdio_entry, get_string, node_fixture_path, wait_until};

/// Builds the client configuration entry that runs `upstream.ts` on stdio with `script_file`.
pub fn build_upstream_entry(script_file: &str) -> Value {
    build_stdio_entry(&[
        "node",
        &node_fixture_path("upstream.ts"),
        script_file,
        "stdio",
    ])
}

impl Project {
    /// Creates a project with `config` as its `toolkeel.toml`, and locks the stdio server `s`.
    #[track_caller]
    pub fn with_stdio_upstream(script: Value, config: &str) -> Self {
        let project = Self::new();
        project.replace_upstream_script(script);
        project.write_client_config(json!({"s": build_upstream_entry("s.script")}));
        project.write_config(config);
        project.run_cli("lock", 0);
        project
    }

    /// Like [`Self::with_stdio_upstream`], but over HTTP. The entry has the header
    /// `X-Api-Key: upstream-secret`.
    #[track_caller]
    pub fn with_http_upstream(script: Value, config: &str) -> (Self, FixtureServer) {
        let project = Self::new();
        project.replace_upstream_script(script);
        let server = project.start_http_upstream(0);
        project.write_client_config(json!({
            "s": {"url": server.url("/mcp"), "headers": {"X-Api-Key": "upstream-secret"}},
        }));
        project.write_config(config);
        project.run_cli("lock", 0);
        (project, server)
    }

    /// Starts the upstream over HTTP on `port`, or on any free port if `port` is 0.
    #[track_caller]
    pub fn start_http_upstream(&self, port: u16) -> FixtureServer {
        let program = node_fixture_path("upstream.ts");
        self.start_server(&["node", &program, "s.script", "http", &port.to_string()])
    }

    /// Replaces the upstream's script. A running upstream serves it from its next message on,
    /// without sending a notification.
    pub fn replace_upstream_script(&self, script: impl Into<Value>) {
        self.replace_file("s.script", script.into().to_string());
    }

    /// Returns the messages with this `method` that the upstream has received, oldest first. A
    /// message that arrived over HTTP has an extra field `headers`.
    #[track_caller]
    pub fn read_upstream_requests(&self, method: &str) -> Vec<Value> {
        let mut messages = self.read_json_lines("received");
        messages.retain(|message| message["method"] == method);
        messages
    }

    /// Counts the messages with this `method` that the upstream has received.
    #[track_caller]
    pub fn count_upstream_requests(&self, method: &str) -> usize {
        self.read_upstream_requests(method).len()
    }

    /// Counts the `tools/call` requests that the upstream has received.
    #[track_caller]
    pub fn count_upstream_calls(&self) -> usize {
        self.count_upstream_requests("tools/call")
    }

    /// Waits until the upstream has received exactly `expected_count` tool calls.
    #[track_caller]
    pub fn wait_for_upstream_calls(&self, expected_count: usize) {
        wait_until(
            &format!("the upstream has received {expected_count} calls"),
            || self.count_upstream_calls() == expected_count,
        );
    }

    /// Returns the surface digest of the newest locked revision of `s`.
    #[track_caller]
    pub fn read_newest_revision(&self) -> String {
        get_string(&self.read_lock()["servers"]["s"]["surface"]).to_owned()
    }
}
