//! Tests of what the store keeps and prunes over time, and of the period that its call log covers.
//!
//! The *store* is the gateway's database. A *receipt* is the stored record of an idempotency key,
//! its call and its result. A tool can be retired only once the call log covers enough days to show
//! that no *consumer* (named client) uses it.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::harness::{
    Project, build_call, build_legacy_script, build_stdio_entry, build_tool, build_upstream_entry,
    wait_until,
};

/// Builds the script of a server with the tools `old` and `new`.
fn build_two_tool_script() -> Value {
    build_legacy_script(&[build_tool("old", json!({})), build_tool("new", json!({}))])
}

#[test]
fn expired_receipts_are_pruned_under_steady_traffic() {
    let project = Project::with_stdio_upstream(
        build_two_tool_script(),
        "[store]\nretention = '2s'\nreceipt_retention = '5s'",
    );
    let mut client = project.start_client("");
    client
        .call_with_key("new", "k", json!({}), json!({}))
        .expect_success();
    let mut store = project.connect_to_store();
    assert_eq!(store.count_rows("receipts"), 1);

    wait_until("the receipt is pruned", || {
        client.call_tool("new", json!({})).expect_success();
        store.count_rows("receipts") == 0
    });
}

/// A deprecated tool is served only to consumers that were seen before its deprecation, so pruning
/// must not erase the record of a consumer that is still active.
#[test]
fn consumer_whose_session_outlasts_the_retention_period_keeps_a_deprecated_tool() {
    let project = Project::with_stdio_upstream(build_two_tool_script(), "store.retention = '3s'");
    let mut client = project.start_client("--consumer veteran");
    client.call_tool("old", json!({})).expect_success();
    sleep(Duration::from_secs(2));
    project.run_cli("deprecate s/old --use new --until 2099-01-01 --yes", 0);

    // The session continues for more than twice the retention period.
    for _ in 0..14 {
        sleep(Duration::from_millis(500));
        client.call_tool("old", json!({})).expect_success();
    }
    client.shut_down();

    project
        .start_client("--consumer veteran")
        .call_tool("old", json!({}))
        .expect_success();
    project
        .start_client("--consumer newcomer")
        .call_tool("old", json!({}))
        .assert_error_code("TOOL_DEPRECATED", "new");
}

#[test]
fn log_coverage_of_another_server_does_not_count_for_a_new_server() {
    let mut project = Project::new();
    let entry = build_upstream_entry("s.script");
    project.replace_upstream_script(build_two_tool_script());
    for (date, servers) in [
        ("2027-01-01", json!({"other": entry})),
        ("2027-03-01", json!({"other": entry, "s": entry})),
    ] {
        project.set_env("TOOLKEEL_NOW", date);
        project.write_client_config(servers);
        project.run_cli("lock", 0);
        let mut gateway = project.start_gateway("--no-auth");
        gateway.send_modern_request("", "tools/call", build_call("new", json!({}), json!({})));
        wait_until("the gateway creates the store", || {
            project.path(".toolkeel/store.db").exists()
        });
        gateway.shut_down();
    }

    project.run_cli("deprecate s/old --until 2027-03-01 --yes", 0);
    project
        .run_cli("retire s/old --yes", 1)
        // The log covers 59 days for `other`, but none of the required 30 for `s`.
        .assert_output_contains(&["of the required"]);
}

#[test]
fn usage_over_a_hundred_servers_needs_few_file_descriptors() {
    let project = Project::with_stdio_upstream(build_two_tool_script(), "");
    // Creating a key also creates the store.
    project.create_key("consumer");
    let server_names: Vec<_> = (0..100).map(|index| format!("server-{index}")).collect();
    let mut lock = project.read_lock();
    lock["servers"] = server_names
        .iter()
        .map(|name| (name, lock["servers"]["s"].clone()))
        .collect();
    project.write_json("toolkeel.lock", lock);
    project.write_client_config(
        server_names
            .iter()
            .map(|name| (name, build_stdio_entry(&["true"])))
            .collect(),
    );

    project.run_program(&[
        "sh",
        "-c",
        "ulimit -n 64 && exec \"$0\" usage",
        &project.binary,
    ]);
}
