//! Tests that a stale wrapper counts as drift. A wrapper is stale when the installed program is not
//! the version from which it was generated.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools, here the fixture
//! `shipit`. *Drift* is a difference between a server's live catalog and the approved one in the
//! lock.

use serde_json::json;
use toolkeel_contract::ProtocolGeneration::Modern;

use crate::harness::{
    BINARY, Project, StdioClient, build_legacy_script, build_stdio_entry, build_text_result,
    build_tool, get_array,
};

#[test]
fn check_and_the_gateway_report_a_stale_wrapper_as_suspicious_drift() {
    let project = Project::with_shipit_wrapper();
    project
        .write_client_config(json!({"s": build_stdio_entry(&[BINARY, "wrap", "serve", "w.json"])}));
    project.run_cli("lock", 0);
    project.run_cli("check", 0);
    // Drift is *suspicious* if it may change what a call means. By default, the gateway then
    // forwards the call and marks its result.
    let is_result_marked = |client: &mut StdioClient| {
        let response = client.call_tool("shipit_status", json!({}));
        response.expect_success()["_meta"]["toolkeel/changed"] == true
    };
    let mut running_client = project.start_client("");
    assert!(!is_result_marked(&mut running_client));

    project.install_shipit(2);
    project.run_cli("check", 1).assert_output_contains(&[
        "wrapper-stale",
        "generated for `1.0.0`, and `2.0.0` is installed",
        "`--legacy`",
    ]);
    assert!(is_result_marked(&mut project.start_client_speaking(Modern)));

    // A running gateway learns of the upgrade from one result, and marks the next.
    assert!(!is_result_marked(&mut running_client));
    assert!(is_result_marked(&mut running_client));
    running_client.shut_down();
    project.run_cli("log", 0).assert_output_contains(&["drift"]);

    project.write_config("gateway.on_suspicious = 'refuse'");
    project
        .start_client("")
        .call_tool("shipit_status", json!({}))
        .assert_error_code("CONTRACT_DRIFT", "");
}

#[test]
fn change_of_the_tool_version_in_results_is_logged_as_drift() {
    let project =
        Project::with_stdio_upstream(build_legacy_script(&[build_tool("t", json!({}))]), "");
    let mut client = project.start_client("");
    for version in ["1.0", "1.0", "1.1"] {
        let result = build_text_result(json!({"meta": {"tool_version": version}}));
        client.call_with_result("t", result).expect_success();
    }
    client.shut_down();

    let log = project.run_cli_json("log", 0);
    let [drift] = get_array(&log["drift"]) else {
        panic!("expected exactly one drift record: {log}")
    };
    assert_eq!(drift["findings"][0]["rule"], "wrapper-stale");
    assert_eq!(drift["findings"][0]["after"], "1.1");
}
