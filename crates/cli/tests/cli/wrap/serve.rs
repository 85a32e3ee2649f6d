//! Tests of `wrap serve`, the MCP server that runs the wrapped program for each call.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools. It is *stale* once
//! the installed program no longer matches it. `shipit` is a fixture program with two releases, and
//! `w.json` is its wrapper file.

use serde_json::{Value, json};

use super::{
    assert_wrapper_error, call_wrapper, fetch_health_report, find_object, get_result_text,
};
use crate::harness::{INVALID_PARAMS, Project, wait_until, with_field};

#[test]
fn argument_value_is_never_interpreted_as_a_flag_or_by_a_shell() {
    let project = Project::with_shipit_wrapper();
    let mut client = project.start_wrapper_client();
    let arguments = json!({
        "message": "--force",
        "services": ["--legacy", "$(touch pwned)", "a b"],
        "profile": "-h",
        "env": "qa",
    });

    // `shipit` prints the arguments that it has parsed.
    let result = call_wrapper(&mut client, "shipit_deploy", arguments.clone());
    assert_eq!(
        result["structuredContent"],
        with_field(arguments, "command", "deploy")
    );
    assert_eq!(result["_meta"]["schema_cli_version"], "1.0.0");
    assert!(result["_meta"].get("schema_stale").is_none());
    assert!(!project.path("pwned").exists());
}

#[test]
fn invalid_call_is_rejected_without_running_the_program() {
    let project = Project::with_shipit_wrapper();
    let mut client = project.start_wrapper_client();
    // `shipit` appends the arguments of each invocation to the file `runs`.
    let count_deploy_invocations = || project.read_file("runs").matches("deploy").count();
    let invocation_count = count_deploy_invocations();

    let result = call_wrapper(&mut client, "shipit_deploy", json!({"env": "moon"}));
    assert_wrapper_error(&result, "INVALID_ARGUMENTS", "`env`");
    let result = call_wrapper(&mut client, "shipit_deploy", json!({"forse": true}));
    assert_wrapper_error(&result, "UNKNOWN_ARGUMENT", "`forse`");
    assert_eq!(count_deploy_invocations(), invocation_count);

    let response = client.call_method("tools/call", json!({"name": "other"}));
    assert_eq!(response["error"]["code"], INVALID_PARAMS);
}

#[test]
fn wrap_serve_names_an_unknown_key_in_the_wrapper_file() {
    let project = Project::with_shipit_wrapper();
    project.edit_wrapper(|wrapper| wrapper["commands"][0]["flags"][1]["hiden"] = true.into());
    project
        .run_cli("wrap serve w.json", 2)
        .assert_output_contains(&["shipit_deploy", "`hiden`"]);
}

#[test]
fn each_kind_of_program_drift_is_a_stale_error_but_an_ordinary_failure_is_not() {
    let project = Project::with_shipit_wrapper();
    project.edit_wrapper(|wrapper| {
        find_object(&mut wrapper["commands"], "tool", "shipit_status")["output_schema"] =
            json!({"type": "object", "properties": {"running": {"type": "integer"}}});
    });
    let mut client = project.start_wrapper_client();
    let result = call_wrapper(&mut client, "shipit_status", json!({}));
    assert_eq!(result["structuredContent"], json!({"running": 3}));
    assert_eq!(
        fetch_health_report(&mut client)["schema_may_be_stale"],
        false
    );

    project.install_shipit(2);
    for (tool_name, arguments, expected_phrase) in [
        (
            "shipit_deploy",
            json!({"legacy": true}),
            "does not know `--legacy`",
        ),
        (
            "shipit_deploy",
            json!({"wait": true}),
            "needs a value for `--wait`",
        ),
        ("shipit_deploy", json!({"env": "qa"}), "allows for `--env`"),
        ("shipit_rollback", json!({}), "requires `--region`"),
        ("shipit_purge", json!({}), "subcommand `purge`"),
        ("shipit_status", json!({}), "`/running`"),
    ] {
        let result = call_wrapper(&mut client, tool_name, arguments);
        assert_wrapper_error(&result, "SCHEMA_STALE", expected_phrase);
        assert_eq!(result["_meta"]["schema_stale"], true);
    }

    // This failure only quotes the words of a usage error.
    let result = call_wrapper(
        &mut client,
        "shipit_shell",
        json!({"line": "ls 'unknown option'"}),
    );
    assert_eq!(get_result_text(&result), "shipit exited with status 2.");
    assert_eq!(result["_meta"]["exit_code"], 2);

    let health = fetch_health_report(&mut client);
    assert_eq!(health["cli_actual_version"], "2.0.0");
    assert_eq!(
        health["flags_added"],
        json!(["--dryrun", "--region", "--replicas"])
    );
    assert_eq!(health["flags_removed"], json!(["--dry-run", "--legacy"]));
    assert_eq!(health["commands_removed"], json!(["purge"]));
}

#[test]
fn long_output_is_truncated_and_endless_output_is_an_error() {
    let project = Project::with_shipit_wrapper();
    project.edit_wrapper(|wrapper| wrapper["max_output_bytes"] = 100.into());
    let mut client = project.start_wrapper_client();

    // `cat` would block, or consume protocol messages, if the program inherited standard input.
    let line = "cat; head -c 5000 /dev/zero | tr '\\0' x";
    let result = call_wrapper(&mut client, "shipit_shell", json!({"line": line}));
    assert_eq!(
        get_result_text(&result),
        "x".repeat(100) + "\n[truncated: 4900 more bytes]"
    );

    let result = call_wrapper(&mut client, "shipit_shell", json!({"line": "yes"}));
    assert_wrapper_error(&result, "RESULT_TOO_LARGE", "did not end");
}

/// Builds arguments for `shipit_shell` that print `started`, and then wait for a background process
/// whose id they write to the file `pids`.
fn build_long_running_arguments() -> Value {
    json!({"line": "echo started; sleep 600 & echo $! > pids.new; mv pids.new pids; wait"})
}

#[test]
fn cancelled_call_terminates_the_background_processes_of_the_program() {
    let project = Project::with_shipit_wrapper();
    let mut client = project.start_wrapper_client();
    let params = json!({"name": "shipit_shell", "arguments": build_long_running_arguments()});
    let request_id = client.send_request("tools/call", params);
    wait_until("the program has started", || project.path("pids").exists());

    client.cancel_request(request_id);
    project.assert_recorded_processes_exit();
}

#[test]
fn cancelled_call_sends_sigterm_so_that_the_program_can_clean_up() {
    let project = Project::new();
    project.install_program(
        "tidy",
        // The script exits immediately if it has any argument, such as `--version`.
        "#!/bin/sh\n[ $# = 0 ] || exit\ntrap 'touch tidied' TERM; touch trapped; sleep 600 & wait",
    );
    project.write_json(
        "w.json",
        json!({"format": 1, "program": "./tidy", "commands": [{"tool": "t"}]}),
    );
    let mut client = project.start_wrapper_client();
    let request_id = client.send_request("tools/call", json!({"name": "t"}));
    wait_until("the program has installed its handler", || {
        project.path("trapped").exists()
    });

    client.cancel_request(request_id);
    wait_until("the program has cleaned up", || {
        project.path("tidied").exists()
    });
}

#[test]
fn timeout_returns_the_partial_output_and_terminates_the_background_processes() {
    let project = Project::with_shipit_wrapper();
    project.edit_wrapper(|wrapper| wrapper["timeout"] = "3s".into());

    let result = call_wrapper(
        &mut project.start_wrapper_client(),
        "shipit_shell",
        build_long_running_arguments(),
    );
    assert_wrapper_error(&result, "TIMEOUT", "3s");
    assert_eq!(result["content"][1]["text"], "started\n");
    project.assert_recorded_processes_exit();
}
