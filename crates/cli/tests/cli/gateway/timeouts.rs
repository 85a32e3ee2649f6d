//! Tests of `call_timeout`, which limits how long a call may go without a response or progress.
//!
//! A *keyed call* has an idempotency key, and its stored record is a *receipt*. The *upstream* is a
//! mock server, and a call's *behavior* makes it hang, delay or report progress.

use serde_json::json;

use crate::harness::{
    Project, build_call, build_keyed_call, build_legacy_script, build_tool, collect_strings,
    wait_until,
};

fn create_project(config: &str) -> Project {
    Project::with_stdio_upstream(
        build_legacy_script(&[build_tool("work", json!({}))]),
        config,
    )
}

#[test]
fn hung_upstream_is_restarted_and_its_keyed_call_can_be_resolved() {
    let project = create_project("gateway.call_timeout = '1s'");
    let mut client = project.start_client("");
    let first_pid = client.call_tool("work", json!({})).expect_upstream_pid();
    let mut send_keyed_call = |behavior| client.call_with_key("work", "k", json!({}), behavior);

    let response = send_keyed_call(json!({"hang": true}));
    assert!(
        response.contains("`call_timeout` of 1s"),
        "{}",
        response.message
    );
    // The call may have run, so its key is rejected until the operator resolves the receipt.
    send_keyed_call(json!({})).assert_error_code("OUTCOME_UNKNOWN", "receipts resolve");

    let receipt_ids = collect_strings(
        &project.run_cli_json("receipts list --unknown", 0)["receipts"],
        "id",
    );
    project.run_cli(&format!("receipts resolve {} --not-run", receipt_ids[0]), 0);
    assert_ne!(send_keyed_call(json!({})).expect_upstream_pid(), first_pid);
}

#[test]
fn cancelled_keyed_call_releases_its_concurrency_slot_at_the_timeout() {
    // One session may use half of `max_calls`, so this client has one concurrency slot. The last
    // call succeeds only if the cancelled call has released it.
    let project = create_project("gateway.max_calls = 2\nservers.s.call_timeout = '1s'");
    let mut client = project.start_client("");
    let slow_call = build_keyed_call("work", "k", json!({}), json!({"delay": 600_000}));
    let request_id = client.send_request("tools/call", slow_call);
    project.wait_for_upstream_calls(1);

    client.cancel_request(request_id);
    wait_until("the outcome is recorded as unknown", || {
        project.run_cli_json("receipts", 0)["receipts"][0]["state"] == "unknown"
    });
    client.call_tool("work", json!({})).expect_success();
}

#[test]
fn progress_resets_the_timeout_and_a_timeout_does_not_restart_a_responsive_upstream() {
    let project = create_project("gateway.call_timeout = '1h'\nservers.s.call_timeout = '2s'");
    let mut client = project.start_client("");

    // This call takes three seconds, but reports progress every 250 ms.
    let mut params = build_call(
        "work",
        json!({}),
        json!({"progress": 12, "progressDelay": 250}),
    );
    params["_meta"]["progressToken"] = "token".into();
    let first_pid = client.call_with_params(params).expect_upstream_pid();

    client
        .call_with_behavior("work", json!({}), json!({"delay": 600_000}))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "call_timeout");
    assert_eq!(
        client.call_tool("work", json!({})).expect_upstream_pid(),
        first_pid
    );
}
