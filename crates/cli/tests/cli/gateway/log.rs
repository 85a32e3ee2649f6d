//! Tests of the call log, and of the SQLite store that holds it.
//!
//! The *call log* records which *consumer* (named client) called which tool, and with what outcome.
//! A *gap* is a period for which it is incomplete.

use std::{fs, thread};

use serde_json::json;
use toolkeel_contract::ProtocolGeneration::Modern;

use crate::harness::{
    CallResponse, Project, StdioClient, build_legacy_script, build_tool, get_array, sum_calls,
    wait_until,
};

/// Creates a project whose tool `t` has a free-form, an enum, a defaulted and an object argument.
fn create_project(config: &str) -> Project {
    let properties = json!({
        "q": {},
        "state": {"enum": ["open", "shut"]},
        "days": {"default": 7},
        "tags": {"type": "object"},
    });
    Project::with_stdio_upstream(build_legacy_script(&[build_tool("t", properties)]), config)
}

#[test]
fn call_log_is_private_and_has_argument_paths_and_enum_values_but_no_other_value() {
    let project = create_project("");
    let mut client = project.start_client("");
    client
        .call_tool(
            "t",
            json!({"q": "private", "state": "open", "tags": {"private": 1}}),
        )
        .expect_json_text();
    for invalid_arguments in [
        json!({"state": "private"}),
        json!({"depth": "private"}),
        json!({"private@example.com": 1}),
    ] {
        client.call_tool("t", invalid_arguments);
    }
    client.call_tool("private", json!({}));
    client.shut_down();

    let log = project.run_cli_json("log", 0);
    let rows = get_array(&log["calls"]);
    assert_eq!(sum_calls(&log["calls"]), 5);
    let successful_row = rows.iter().find(|row| row["outcome"] == "ok").unwrap();
    // Without `--consumer`, the name comes from the client's `initialize` request.
    assert_eq!(successful_row["consumer"], "tester");
    assert_eq!(successful_row["revision"], project.read_newest_revision());
    assert_eq!(
        successful_row["arguments"],
        json!({
            "used": ["/q", "/state", "/tags", "/tags/*"],
            "defaulted": ["/days"],
            "rejected": [],
            "enums": [["/state", "open"]],
        })
    );

    let mut rejected_paths: Vec<_> = rows
        .iter()
        .filter_map(|row| row["arguments"]["rejected"][0].as_str())
        .collect();
    rejected_paths.sort_unstable();
    // An unknown name that could be data, such as the email address, is logged as `*`.
    assert_eq!(rejected_paths, ["/*", "/depth", "/state"]);
    project
        .run_cli("log", 0)
        .assert_output_contains(&["tester  s/t  UNKNOWN_ARGUMENT"]);

    assert!(
        !project
            .read_file_lossy(".toolkeel/store.db")
            .contains("private")
    );
    assert_eq!(project.read_permissions(".toolkeel"), 0o700);
    assert_eq!(project.read_permissions(".toolkeel/store.db"), 0o600);
    assert_eq!(project.read_file(".toolkeel/.gitignore"), "*\n");
}

#[test]
fn concurrent_gateways_create_one_store_and_log_every_call() {
    let project = create_project("");
    let send_calls = |consumer_index: usize| {
        let mut client = StdioClient::start(
            &project,
            &format!("run s --consumer c{consumer_index}"),
            Modern,
        );
        let request_ids: Vec<_> = (0..50)
            .map(|_| client.send_request("tools/call", json!({"name": "t"})))
            .collect();
        for request_id in request_ids {
            CallResponse::new(client.wait_for_response(request_id)).expect_json_text();
        }
        client.shut_down();
    };
    thread::scope(|scope| {
        for consumer_index in 0..6 {
            scope.spawn(move || send_calls(consumer_index));
        }
    });

    assert_eq!(
        sum_calls(&project.run_cli_json("log --limit 1000", 0)["calls"]),
        300
    );
    assert_eq!(project.read_log(), "");
}

#[test]
fn calls_continue_without_a_store_and_buffer_overflow_is_logged_as_a_gap() {
    // Each call is logged with a different set of 1,000 paths, which soon fills the buffer.
    let argument_names: Vec<_> = (0..1_000).map(|index| format!("a{index}")).collect();
    let properties = argument_names
        .iter()
        .map(|name| (name, json!({"default": 0})))
        .collect();
    let project =
        Project::with_stdio_upstream(build_legacy_script(&[build_tool("t", properties)]), "");

    // A file at the path of the store's directory prevents the store from opening.
    project.write_file(".toolkeel", "in the way");
    let mut client = project.start_client("");
    project.wait_for_log("call log write failed; buffering in memory");
    // The buffer holds 50,000 rows and paths, so about a third of these calls fit.
    for name in &argument_names[..150] {
        client.call_tool("t", json!({name: 1})).expect_json_text();
    }
    fs::remove_file(project.path(".toolkeel")).unwrap();
    client.shut_down();

    let log = project.run_cli_json("log", 0);
    let dropped_count = sum_calls(&log["gaps"]);
    let logged_count = sum_calls(&log["calls"]);
    assert!(dropped_count > 0 && logged_count > 0);
    assert_eq!(dropped_count + logged_count, 150);
    project
        .run_cli("log", 0)
        .assert_output_contains(&["are not logged"]);
}

#[test]
fn calls_are_pruned_after_the_retention_period_in_a_configured_store() {
    let project = create_project("[store]\nurl = 'sqlite:elsewhere/calls.db'\nretention = '3s'");
    let mut client = project.start_client("");
    client.call_tool("t", json!({})).expect_json_text();

    let count_logged_calls = || sum_calls(&project.run_cli_json("log", 0)["calls"]);
    wait_until("the call is logged", || count_logged_calls() == 1);
    wait_until("the call is pruned", || count_logged_calls() == 0);
    assert!(project.path("elsewhere/calls.db").exists());
    assert!(!project.path(".toolkeel").exists());
}
