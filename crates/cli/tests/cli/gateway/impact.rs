//! Tests of `usage`, and of each finding's impact: the consumers that the call log or their
//! declarations in `toolkeel.toml` show to be affected by a change.
//!
//! A *consumer* is a named client. A *finding* is one reported difference between a server's live
//! catalog and the approved one.

use serde_json::{Value, json};

use crate::harness::{
    CallResponse, Project, StdioClient, build_legacy_script, build_tool, collect_strings,
    get_array, with_field,
};

/// Declares two consumers that never call. `reader` reads the result field `score`, and `strict`
/// rejects result fields that it does not know.
const DECLARED_CONSUMERS: &str = "[consumers]
    reader.calls.'s/t' = { sends = ['days'], reads = ['score'] }
    strict = { rejects_extra_fields = true, calls.'s/t' = { sends = ['days'], reads = ['note'] } }";

/// Builds the script of a server with the one tool `t`.
fn build_release(input_properties: Value, output_properties: &Value) -> Value {
    let output_schema = json!({"type": "object", "properties": output_properties});
    build_legacy_script(&[with_field(
        build_tool("t", input_properties),
        "outputSchema",
        output_schema,
    )])
}

/// Calls `t`, and makes the upstream return an empty structured result.
#[track_caller]
fn call_tool(client: &mut StdioClient, arguments: Value) -> CallResponse {
    client.call_with_behavior(
        "t",
        arguments,
        json!({"result": {"content": [], "structuredContent": {}}}),
    )
}

/// Creates a project whose call log has three calls by `labeller`, of which the first was rejected,
/// and one by `closer`, which relied on the default of `days`.
fn create_project_with_calls() -> Project {
    let input_properties = json!({
        "label": {},
        "state": {"enum": ["open", "closed"]},
        "days": {"default": 7},
        "unused": {},
    });
    let release = build_release(input_properties, &json!({"score": {}, "note": {}}));
    let mut project = Project::with_stdio_upstream(release, DECLARED_CONSUMERS);
    project.set_date("01-01");

    project.run_session("labeller", |client| {
        call_tool(client, json!({"lable": 1})).assert_error_code("UNKNOWN_ARGUMENT", "");
        for _ in 0..2 {
            call_tool(client, json!({"label": 1, "state": "open", "days": 1})).expect_success();
        }
    });
    project.run_session("closer", |client| {
        call_tool(client, json!({"state": "closed"})).expect_success();
    });
    project
}

/// Runs `check`, and returns the impact of the finding at the JSON Pointer `path`.
#[track_caller]
fn find_impact(project: &Project, path: &str) -> Value {
    let report = project.run_cli_json("check", 1);
    let finding = get_array(&report["findings"])
        .iter()
        .find(|finding| finding["path"] == path);
    finding.unwrap()["impact"].clone()
}

#[test]
fn usage_reports_calls_retries_defaults_and_rejected_arguments_per_consumer() {
    let project = create_project_with_calls();
    let usage = &project.run_cli_json("usage", 0)["usage"];

    assert_eq!(
        collect_strings(usage, "consumer"),
        ["closer", "labeller", "reader", "strict"]
    );
    assert_eq!(usage[0]["defaulted"], json!({"/days": 1}));
    assert_eq!(usage[1]["calls"], 3);
    // A call counts as a retry if a call to that tool has just failed in the same session.
    assert_eq!(usage[1]["retries"], 1);
    assert_eq!(usage[1]["rejected"], json!({"/lable": 1}));
}

#[test]
fn impact_and_error_rates_name_only_the_consumers_that_a_change_affects() {
    let mut project = create_project_with_calls();
    // This release removes `label`, `unused`, the state `closed` and the result field `score`. It
    // also changes the default of `days`, and adds two result fields.
    project.replace_upstream_script(build_release(
        json!({"state": {"enum": ["open"]}, "days": {"default": 30}}),
        &json!({"note": {}, "extra": {"type": "null"}, "more": {"type": "null"}}),
    ));

    let labeller = json!({"consumer": "labeller", "calls": 2});
    let closer = json!({"consumer": "closer", "calls": 1});
    let reader = json!({"consumer": "reader", "calls": 0, "declared": true});
    let strict = json!({"consumer": "strict", "calls": 0, "declared": true});
    assert_eq!(find_impact(&project, "/label"), json!([labeller]));
    assert_eq!(find_impact(&project, "/state"), json!([closer]));
    assert_eq!(find_impact(&project, "/days"), json!([closer]));
    assert_eq!(
        find_impact(&project, "/score"),
        json!([labeller, closer, reader])
    );
    assert_eq!(find_impact(&project, "/extra"), json!([strict]));

    // An empty impact is reported only once the call log covers enough days.
    assert_eq!(find_impact(&project, "/unused"), Value::Null);
    project
        .run_cli("check", 1)
        .assert_output_contains(&["4 calls", "of the required"]);
    // This is 45 days after the first call, and 30 are required.
    project.set_date("02-15");
    assert_eq!(find_impact(&project, "/unused"), json!([]));

    // After the approval, `usage` compares each consumer's errors before and after it.
    project
        .run_cli("approve --yes", 0)
        .assert_output_contains(&["labeller (2 calls)"]);
    project.run_session("closer", |client| {
        call_tool(client, json!({"state": "closed", "days": 1}))
            .assert_error_code("CONTRACT_DRIFT", "`state`");
    });
    let error_rate = &project.run_cli_json("usage s/t --since 90d", 0)["error_rates"][0];
    assert_eq!(error_rate["consumer"], "closer");
    assert_eq!(error_rate["revision"], project.read_newest_revision());
    assert_eq!(error_rate["before"]["errors"], 0);
    assert_eq!(error_rate["after"]["errors"], 1);
}
