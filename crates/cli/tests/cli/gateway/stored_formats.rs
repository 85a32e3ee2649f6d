//! Tests of the lock, the archive and both kinds of store as commit 79953ee wrote them.
//! `tests/fixtures/formats/README.md` describes how they were made.
//!
//! A *revision* is an approved version of a server's catalog. The *lock* holds the served
//! revisions, and the *archive* holds the retired ones. The *store* is the gateway's SQLite or
//! PostgreSQL database. A *receipt* is the stored record of an idempotency key, its call and its
//! result.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Database, Postgres, Project, build_keyed_call, build_upstream_entry, collect_strings,
};

/// The references of the fixture's completed orders. Each was placed under a different revision.
const COMPLETED_ORDERS: [&str; 3] = ["under-retired", "under-served", "under-newest"];

/// Creates a project from the fixture, with the clock set to just after it was written.
fn copy_fixture(store_url: &str) -> Project {
    let mut project = Project::from_format_fixture("79953ee");
    project.write_client_config(json!({"s": build_upstream_entry("s.script")}));
    project.set_env("TOOLKEEL_STORE", store_url);
    project.set_env("TOOLKEEL_NOW", "2027-01-01T01:00:00Z");
    project
}

/// Builds the arguments of a fixture's order, in the names of the newest revision.
fn build_order(reference: &str) -> Value {
    json!({"orderRef": reference, "item": "tea"})
}

/// Asserts that the fixture's revisions, key, receipts and call log all work.
#[track_caller]
fn assert_fixture_is_usable(project: &Project) {
    project.run_cli("check", 0);
    let revisions = &project.run_cli_json("revisions s", 0)["revisions"];
    assert_eq!(
        collect_strings(revisions, "status"),
        ["newest", "served", "retired"]
    );
    let key_file = project.read_file("gateway-key");
    let api_key = key_file.trim();
    let gateway = project.start_gateway("");
    let submit_order = |arguments| gateway.call_tool(api_key, "submit_order", arguments);

    // Every call with a stored key is answered from its receipt, and none reaches the upstream.
    for reference in COMPLETED_ORDERS {
        submit_order(build_order(reference)).assert_replayed();
    }
    gateway
        // The tool was renamed from `place_order` to `create_order`, and then to `submit_order`.
        .call_tool(api_key, "create_order", build_order("under-served"))
        .expect_success();
    submit_order(json!({"orderRef": "under-newest", "item": "coffee"}))
        .assert_error_code("IDEMPOTENCY_CONFLICT", "");
    // This order was interrupted by a kill when the fixture was made.
    submit_order(build_order("cut-off")).assert_error_code("OUTCOME_UNKNOWN", "was interrupted");
    let call_with_meta_key =
        build_keyed_call("send_note", "meta-key", json!({"text": "hello"}), json!({}));
    gateway
        .call_with_params(api_key, call_with_meta_key)
        .assert_replayed();
    assert!(!project.read_file("received").contains("tools/call"));

    submit_order(build_order("new")).expect_success();
    assert_eq!(project.count_upstream_calls(), 1);

    assert_eq!(
        project.run_cli_json("keys list", 0)["keys"][0]["servers"],
        Value::Null
    );
    project
        .run_cli("usage s", 0)
        .assert_output_contains(&["place_order", "shop"]);
}

#[test]
fn released_sqlite_store_replays_its_receipts() {
    assert_fixture_is_usable(&copy_fixture("sqlite:store.db"));
}

#[test]
fn released_postgres_store_replays_its_receipts() {
    let postgres = Postgres::new();
    let project = copy_fixture(&postgres.url());
    Database::connect(&postgres.url()).execute_sql(&project.read_file("store.sql"));
    assert_fixture_is_usable(&project);
}

#[test]
fn released_receipt_prevents_a_second_execution_without_the_archive() {
    let project = copy_fixture("sqlite:store.db");
    fs::remove_file(project.path("toolkeel.archive")).unwrap();

    let mut client = project.start_client("--tenant acme --consumer shop");
    for reference in COMPLETED_ORDERS {
        client
            .call_tool("submit_order", build_order(reference))
            // An error must not recommend a new key, because that would execute the order again.
            .assert_excludes("a new key");
    }
    assert_eq!(project.count_upstream_calls(), 0);
}

#[test]
fn loss_of_an_upgraded_store_is_detected_before_its_first_new_receipt() {
    let project = copy_fixture("sqlite:store.db");
    let send_duplicate = || {
        let mut client = project.start_client("--tenant acme");
        let response = client.call_tool("submit_order", build_order("under-newest"));
        client.shut_down();
        response
    };
    send_duplicate().expect_success();

    fs::remove_file(project.path("store.db")).unwrap();
    send_duplicate().assert_error_code("UPSTREAM_UNAVAILABLE", "store accept");
}
