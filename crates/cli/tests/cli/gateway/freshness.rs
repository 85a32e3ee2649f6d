//! Tests that a write is forwarded only after a recent drift check: a comparison of the live
//! catalog with the lock.
//!
//! The *lock* records the approved catalog, and a *write* is a call of a tool that is not
//! read-only. The *upstream* is a mock server named `s`, which a JSON *script* configures.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy, Modern};

use crate::harness::{
    Project, build_call, build_script, build_tool, wait_until, with_field, with_read_only_hint,
};

/// Slightly longer than the two seconds for which a drift check is valid for a write.
const EXPIRY_DELAY: Duration = Duration::from_millis(2_100);

/// Builds the script of a server with the read-only tool `list`, and the tool `purge` whose boolean
/// argument is named `switch_name`.
fn build_release(generation: ProtocolGeneration, switch_name: &str) -> Value {
    let write_tool = build_tool("purge", json!({switch_name: {"type": "boolean"}}));
    let read_tool = with_read_only_hint(build_tool("list", json!({})));
    build_script(generation, &[write_tool, read_tool])
}

#[test]
fn rename_without_a_notification_blocks_writes_within_two_seconds() {
    for generation in [Legacy, Modern] {
        let (project, _server) =
            Project::with_http_upstream(build_release(generation, "dry_run"), "");
        let mut client = project.start_client("");
        client
            .call_tool("purge", json!({"dry_run": true}))
            .expect_success();

        project.replace_upstream_script(build_release(generation, "dryRun"));
        sleep(EXPIRY_DELAY);
        client
            .call_tool("purge", json!({"dry_run": true}))
            .assert_error_code("CONTRACT_DRIFT", "");
        assert_eq!(project.count_upstream_calls(), 1);
    }
}

#[test]
fn drift_check_is_reused_for_a_read_and_for_a_write_within_the_server_ttl() {
    // `ttlMs` is how long the server allows its tool list to be cached. The long poll interval
    // ensures that only a call can cause another `tools/list`.
    for (tool_name, ttl_millis) in [("list", 0), ("purge", 600_000)] {
        let script = with_field(build_release(Modern, "dry_run"), "ttlMs", ttl_millis);
        let (project, _server) = Project::with_http_upstream(script, "monitor.interval = '1h'");
        let mut client = project.start_client("");
        client.call_tool(tool_name, json!({})).expect_success();
        let listing_count = project.count_upstream_requests("tools/list");

        sleep(EXPIRY_DELAY);
        client.call_tool(tool_name, json!({})).expect_success();
        assert_eq!(
            project.count_upstream_requests("tools/list"),
            listing_count,
            "{tool_name}"
        );
    }
}

#[test]
fn drift_check_is_refreshed_in_the_background_under_steady_writes() {
    let (project, _server) =
        Project::with_http_upstream(build_release(Legacy, "dry_run"), "monitor.interval = '1h'");
    let mut client = project.start_client("");
    for _ in 0..2 {
        client.call_tool("purge", json!({})).expect_success();
    }

    let listing_count = project.count_upstream_requests("tools/list");
    wait_until("a drift check runs between calls", || {
        project.count_upstream_requests("tools/list") > listing_count
    });
}

#[test]
fn list_changed_notification_during_a_drift_check_invalidates_that_check() {
    let slow_release = with_field(build_release(Legacy, "dry_run"), "listDelay", 1_500);
    let project = Project::with_stdio_upstream(slow_release, "monitor.interval = '1h'");
    let mut client = project.start_client("");
    client.call_tool("list", json!({})).expect_success();
    let listing_count = project.count_upstream_requests("tools/list");

    // The upstream sends one notification, and blocks on its request until the client responds.
    let notification = json!({"method": "notifications/tools/list_changed"});
    let blocking_request = json!({"id": "pause", "method": "roots/list"});
    let behavior = json!({"before": [notification, blocking_request, notification]});
    let request_id = client.send_request("tools/call", build_call("list", json!({}), behavior));
    let server_request = client.wait_for_message(|message| message["method"] == "roots/list");
    wait_until("a drift check starts", || {
        project.count_upstream_requests("tools/list") > listing_count
    });

    // The second notification arrives while the upstream is still delaying its outdated list.
    project.replace_upstream_script(build_release(Legacy, "dryRun"));
    client
        .write_line(json!({"jsonrpc": "2.0", "id": server_request["id"], "result": {"roots": []}}));
    client.wait_for_response(request_id);

    sleep(EXPIRY_DELAY);
    client
        .call_tool("purge", json!({"dry_run": true}))
        .assert_error_code("CONTRACT_DRIFT", "");
}
