//! Tests that a rollout's state matches what is really served, and that a rollout keeps its policy
//! and its call counts through an outage of the store.
//!
//! A *rollout* moves traffic in stages from the current server to a *candidate*, its next release.
//! A *gate* is a condition that a stage must meet. The *store* is the gateway's database.

use serde_json::{Value, json};

use crate::harness::{
    Database, FixtureServer, Postgres, Project, StdioClient, build_legacy_script, build_tool,
    node_fixture_path, wait_until, with_field,
};

const READ_POLICY: &str = "servers.s.tools.report.effects = 'read'\n";

/// Occurs in the log line of a gateway that cannot evaluate a rollout's gates.
const GATES_UNAVAILABLE_PHRASE: &str = "the rollout's gates cannot be evaluated";

/// The number of promotions after which the candidate serves the consumer `canary`.
const PROMOTIONS_TO_CANARY: usize = 1;
/// The number of promotions after which the rollout is in the state `promoted`.
const PROMOTIONS_TO_END: usize = 4;

/// Builds the script of a server that reports `version`, and has the one tool `report`.
fn build_release(version: &str, default_days: u8) -> Value {
    let tool = build_tool(
        "report",
        json!({"days": {"type": "integer", "default": default_days}}),
    );
    with_field(build_legacy_script(&[tool]), "version", version)
}

/// Creates a project whose current server is version 1.0, with a default of 7 days.
fn create_project() -> (Project, FixtureServer) {
    Project::with_http_upstream(build_release("1.0", 7), READ_POLICY)
}

/// Starts a candidate that serves `release`, starts a rollout to it, and promotes that rollout
/// `promotion_count` times.
fn start_rollout(project: &Project, release: Value, promotion_count: usize) -> FixtureServer {
    project.write_json("candidate.script", release);
    let candidate = project.start_server(&[
        "node",
        &node_fixture_path("upstream.ts"),
        "candidate.script",
        "http",
    ]);
    let url = candidate.url("/mcp");
    project.run_cli(&format!("adapt s --yes --from {url}"), 0);
    project.run_cli(
        &format!("rollout start s --candidate {url} --consumer canary --percent 50 --min-calls 20"),
        0,
    );
    for _ in 0..promotion_count {
        project.run_cli("rollout promote s --override test", 0);
    }
    candidate
}

/// Calls `report`, and makes the upstream return an error.
fn send_failing_call(client: &mut StdioClient) {
    client.call_with_result("report", json!({"content": [], "isError": true}));
}

/// `rollout finish` requires that the original server now runs the candidate's release. It compares
/// the catalogs, or the versions if the catalogs are equal.
#[test]
fn rollout_finish_verifies_the_deployment_and_then_prevents_a_rollback() {
    for (release, expected_mismatch) in [
        (build_release("2.0", 30), "the catalog from before"),
        (build_release("2.0", 7), "version 1.0"),
    ] {
        let (project, _server) = create_project();
        let _candidate = start_rollout(&project, release.clone(), PROMOTIONS_TO_END);
        project
            .run_cli("rollout finish s", 1)
            .assert_output_contains(&[expected_mismatch]);

        project.replace_upstream_script(release);
        project
            .run_cli("rollout finish s", 0)
            .assert_output_contains(&["the server has the candidate's release"]);
        project
            .run_cli("rollout rollback s", 2)
            .assert_output_contains(&["the rollout is finished"]);
    }
}

#[test]
fn rollback_restores_the_old_default() {
    let (project, _server) = create_project();
    let _candidate = start_rollout(&project, build_release("2.0", 30), PROMOTIONS_TO_CANARY);
    let mut client = project.start_client("--consumer canary");
    wait_until("the candidate's default is listed", || {
        client.list_tools().to_string().contains("30")
    });

    client.buffered_messages.clear();
    project.run_cli("rollout rollback s", 0);
    client.wait_for_notification("notifications/tools/list_changed");
    // The server echoes the arguments. With the candidate's catalog, they would have `days: 30`.
    assert_eq!(
        client.call_tool("report", json!({})).expect_json_text(),
        json!({})
    );
}

#[test]
fn monitor_polls_a_promoted_candidate() {
    let (project, _server) = create_project();
    let _receiver = project.start_alert_receiver("300ms", READ_POLICY);
    let _candidate = start_rollout(&project, build_release("2.0", 7), PROMOTIONS_TO_END);
    let _gateway = project.start_gateway("");
    project.wait_for_server_state("ok");

    project.write_json(
        "candidate.script",
        build_legacy_script(&[build_tool("report", json!({}))]),
    );
    project.wait_for_alert("drift");
}

#[test]
fn reloaded_policy_applies_to_the_candidate_during_a_store_outage_and_each_outage_is_logged() {
    let mut postgres = Postgres::new();
    let (mut project, _server) = create_project();
    project.set_env("TOOLKEEL_STORE", postgres.url());
    let _candidate = start_rollout(&project, build_release("2.0", 7), PROMOTIONS_TO_CANARY);
    let mut client = project.start_client("--consumer canary --scope reports");
    client.call_tool("report", json!({})).expect_success();

    postgres.stop_server();
    project.write_config(format!(
        "{READ_POLICY}servers.s.tools.report.scopes = ['admin']"
    ));
    project.wait_for_log("are reloaded");
    client
        .call_tool("report", json!({}))
        .assert_error_code("FORBIDDEN", "admin");
    project.wait_for_log(GATES_UNAVAILABLE_PHRASE);

    // New rollout metrics show that the gateway has reconnected.
    postgres.start_server();
    let mut store = Database::connect(&postgres.url());
    let metric_count = store.count_rows("measures");
    project.write_config(READ_POLICY);
    wait_until("the gateway writes to the store", || {
        send_failing_call(&mut client);
        store.count_rows("measures") > metric_count
    });
    drop(store);

    let count_outage_lines = || project.read_log().matches(GATES_UNAVAILABLE_PHRASE).count();
    let outage_line_count = count_outage_lines();
    postgres.stop_server();
    wait_until("the second outage is logged", || {
        count_outage_lines() > outage_line_count
    });
}

#[test]
fn failed_calls_count_against_the_gate_after_a_failed_metrics_write() {
    let (project, _server) = create_project();
    let _candidate = start_rollout(&project, build_release("2.0", 7), PROMOTIONS_TO_CANARY);
    let mut client = project.start_client("--consumer canary");
    client.call_tool("report", json!({})).expect_success();

    let mut store = project.connect_to_store();
    store.execute_sql(
        "CREATE TRIGGER reject_measures BEFORE INSERT ON measures \
         BEGIN SELECT RAISE(ABORT, 'disk full'); END",
    );
    // This exceeds `--min-calls 20`. The table `measures` holds the rollout's metrics.
    for _ in 0..30 {
        send_failing_call(&mut client);
    }
    project.wait_for_log(GATES_UNAVAILABLE_PHRASE);

    store.execute_sql("DROP TRIGGER reject_measures");
    project.wait_for_rollout_end("rolled-back");
}
