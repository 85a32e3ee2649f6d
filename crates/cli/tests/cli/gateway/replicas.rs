//! Tests of gateways whose store is PostgreSQL: replicas, outages, and the move from SQLite.
//!
//! The *store* is the gateway's database, and *replicas* are gateways that share one. A *keyed
//! write* is a call with an idempotency key. *Drift* is a difference between a server's live
//! catalog and the approved one in the lock.

use std::fs;

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::Modern;

use crate::harness::{
    FixtureServer, POSTGRES_PASSWORD, Postgres, Project, build_keyed_call, build_script,
    build_ticket_script, build_tool_requiring, collect_strings, get_array, wait_until,
};

/// Builds the parameters of an `order` call with `idempotency_key`.
fn build_keyed_order(idempotency_key: &str) -> Value {
    build_keyed_call("order", idempotency_key, json!({"id": "1"}), json!({}))
}

/// Creates a project whose HTTP upstream has the write `order` and the declared read `read`.
fn create_order_project() -> (Project, FixtureServer) {
    let tools = ["order", "read"].map(|name| build_tool_requiring(name, "id"));
    Project::with_http_upstream(
        build_script(Modern, &tools),
        "monitor.interval = '1s'\nservers.s.tools.read.effects = 'read'",
    )
}

#[test]
fn replicas_send_each_alert_once_and_the_survivor_takes_over_all_servers() {
    const SERVER_COUNT: usize = 16;
    let postgres = Postgres::new();
    let (mut project, server) = Project::with_http_upstream(build_ticket_script("id"), "");
    // All these servers are the same upstream, so they drift together.
    let entry = json!({"url": server.url("/mcp")});
    let mut entries = json!({"s": entry});
    for index in 1..SERVER_COUNT {
        entries[format!("s{index}")] = entry.clone();
    }
    project.write_client_config(entries);
    project.set_env("TOOLKEEL_STORE", postgres.url());
    project.run_cli("lock", 0);

    let _receiver = project.start_alert_receiver("500ms", "");
    let killed_replica = project.start_gateway("");
    let _surviving_replica = project.start_gateway("");
    let wait_for_deliveries = |expected_count: usize| {
        wait_until("every alert is delivered", || {
            let history = project.run_cli_json("history", 0);
            let delivered_events = get_array(&history["events"])
                .iter()
                .filter(|event| event["pending"] == 0);
            delivered_events.count() >= expected_count
        });
    };
    project.wait_for_monitor_polls();

    project.replace_upstream_script(build_ticket_script("second"));
    // Each of the two catalog changes must cause exactly one alert for each server.
    wait_for_deliveries(SERVER_COUNT);
    drop(killed_replica);
    project.replace_upstream_script(build_ticket_script("third"));
    wait_for_deliveries(2 * SERVER_COUNT);

    project.wait_for_monitor_polls();
    let mut alerted_servers = collect_strings(&project.read_alerts("/all").into(), "server");
    alerted_servers.sort();
    assert_eq!(
        alerted_servers.len(),
        2 * SERVER_COUNT,
        "{alerted_servers:?}"
    );
    assert!(
        alerted_servers.chunks(2).all(|pair| pair[0] == pair[1]),
        "{alerted_servers:?}"
    );
}

#[test]
fn store_outage_rejects_keyed_writes_but_allows_reads_and_loses_no_event() {
    let mut postgres = Postgres::new();
    let (mut project, server) = create_order_project();
    let entry = json!({"url": server.url("/mcp")});
    project.write_client_config(json!({"s": entry, "uncalled": entry}));
    project.run_cli("lock", 0);
    project.set_env("TOOLKEEL_STORE", postgres.url());
    let api_key = project.create_key("shop --all-servers");
    let operator_key = project.create_key("ops --operator");
    let gateway = project.start_gateway("");
    let place_order =
        |idempotency_key| gateway.call_with_params(&api_key, build_keyed_order(idempotency_key));
    place_order("before").expect_success();

    postgres.stop_server();
    gateway
        .call_tool(&api_key, "read", json!({"id": "1"}))
        .expect_success();
    place_order("during")
        .assert_error_code("UPSTREAM_UNAVAILABLE", "store")
        .assert_retryable();
    assert_eq!(project.count_upstream_calls(), 2);

    // The gateway stays ready, and reports the outage to operators.
    assert_eq!(gateway.get_page("/readyz", "").status, 200);
    assert_eq!(gateway.get_page("/", &operator_key).status, 503);
    assert!(
        gateway
            .get_page("/metrics", &operator_key)
            .body
            .contains("toolkeel_store_up 0")
    );
    project
        .run_cli("status", 2)
        .assert_output_contains(&["cannot reach PostgreSQL"])
        .assert_output_excludes(POSTGRES_PASSWORD);

    // The upstream drifts and reverts while the monitor cannot record anything.
    let original_script = project.read_file("s.script");
    project.write_file(
        "s.script",
        original_script.replace("Runs read.", "Deletes all."),
    );
    project.wait_for_log("uncalled: the catalog served to the monitor differs");
    project.write_file("s.script", original_script);

    // After the recovery, the drift and the read are recorded, and only the rejected write runs.
    postgres.start_server();
    wait_until("the drift is recorded", || {
        project
            .run_cli("history uncalled", 0)
            .stdout
            .contains("alert: drift")
    });
    for idempotency_key in ["before", "during"] {
        wait_until("keyed writes succeed", || {
            place_order(idempotency_key).result()["isError"] != true
        });
    }
    assert_eq!(project.count_upstream_calls(), 3);
    wait_until("the read is logged", || {
        collect_strings(&project.run_cli_json("log", 0)["calls"], "name").contains(&"read".into())
    });
    assert!(!project.read_log().contains(POSTGRES_PASSWORD));
}

#[test]
fn store_move_copies_an_idle_sqlite_store_to_an_empty_postgres_database() {
    let postgres = Postgres::new();
    let (mut project, _server) = create_order_project();
    let api_key = project.create_key("shop");
    let mut gateway = project.start_gateway("");
    gateway
        .call_with_params(&api_key, build_keyed_order("once"))
        .expect_success();
    project.wait_for_server_state("ok");

    let move_command = format!("store move {}", postgres.url());
    project
        .run_cli(&move_command, 2)
        .assert_output_contains(&["a gateway has used it"]);
    gateway.shut_down();

    let read_store = |project: &Project| {
        ["keys list", "log", "receipts", "history s", "status"]
            .map(|command| project.run_cli_json(command, 0))
    };
    let sqlite_contents = read_store(&project);
    project
        .run_cli(&move_command, 0)
        .assert_output_excludes(POSTGRES_PASSWORD);
    project
        .run_cli(&move_command, 2)
        .assert_output_contains(&["already contains toolkeel data"]);

    fs::remove_dir_all(project.path(".toolkeel")).unwrap();
    project.set_env("TOOLKEEL_STORE", postgres.url());
    assert_eq!(read_store(&project), sqlite_contents);
    project
        .start_gateway("")
        .call_with_params(&api_key, build_keyed_order("once"))
        .expect_success();
    assert_eq!(project.count_upstream_calls(), 1);
}
