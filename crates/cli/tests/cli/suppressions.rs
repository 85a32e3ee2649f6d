//! Tests of suppressions: the `[[exceptions]]` tables of `toolkeel.toml`, each of which accepts one
//! finding.
//!
//! A *finding* is one reported change or lint result. A *script* is the JSON that configures a mock
//! server. The number passed to `run_cli` is the expected exit status.

use jiff::{Timestamp, ToSpan, tz::Offset};
use serde_json::{Value, json};

use crate::harness::Project;

/// Builds the script of a server whose tool has the arguments `depth` and `other`.
fn build_walk_script(max_depth: u32, other_schema: Value) -> Value {
    let mut properties = json!({"depth": {"type": "integer", "maximum": max_depth}});
    properties["other"] = other_schema;
    let input_schema = json!({"type": "object", "properties": properties});
    json!({"tools": [{"name": "walk", "inputSchema": input_schema}]})
}

/// Creates a project whose server has lowered the maximum of `depth` from 10 to 5.
fn create_narrowed_project() -> Project {
    let project = Project::with_scripted_server(build_walk_script(10, json!({})));
    project.run_cli("lock", 0);
    project.write_script("s", build_walk_script(5, json!({})));
    project
}

#[test]
fn suppression_covers_one_finding_and_no_later_change() {
    let project = create_narrowed_project();
    project.suppress_findings("Nobody goes deep.");
    project
        .run_cli("check", 0)
        .assert_output_contains(&["Nobody goes deep.", "the gateway would still reject"])
        .assert_output_excludes("warning");
    assert_eq!(
        project.run_cli_json("check", 0)["excepted"][0]["rule"],
        "argument-narrowed"
    );

    project.write_script("s", build_walk_script(5, json!({"description": "New."})));
    assert_eq!(
        project.list_finding_rules("check", 1),
        ["description-added"]
    );

    project.write_script("s", build_walk_script(4, json!({})));
    assert_eq!(
        project.list_finding_rules("check", 1),
        ["argument-narrowed"]
    );
}

#[test]
fn suppression_warns_before_its_expiry_date_and_fails_after_it() {
    let project = create_narrowed_project();
    let report = project.run_cli("check --exceptions", 1);
    let suppress_for_days = |day_count: i64| {
        let expiry_date = Offset::UTC.to_datetime(Timestamp::now()).date() + day_count.days();
        project.write_config("");
        project.append_suppressions(
            &report,
            &format!("reason = 'For now.'\nexpires = {expiry_date}"),
        );
    };

    suppress_for_days(30);
    project
        .run_cli("check", 0)
        .assert_output_excludes("warning");

    suppress_for_days(3);
    project
        .run_cli("check", 0)
        .assert_output_contains(&["warning", "expires in"]);

    suppress_for_days(-1);
    project
        .run_cli("check", 1)
        .assert_output_contains(&["expired on", "argument-narrowed"]);
}

#[test]
fn suppression_requires_a_finding_id_a_reason_and_a_valid_date() {
    let project = create_narrowed_project();
    let id = "0".repeat(32);
    for (fields, expected_message) in [
        (
            "finding = 'argument-narrowed'\nreason = 'x'".to_owned(),
            "not a finding's id",
        ),
        (format!("finding = 'tool-removed:{id}'"), "needs a `reason`"),
        (
            format!("finding = 'pin-mismatch:{id}'\nreason = 'x'"),
            "cannot be suppressed with an exception",
        ),
        (
            format!("finding = 'tool-removed:{id}'\nreason = 'x'\nexpires = 'soon'"),
            "must be a date",
        ),
    ] {
        project.write_config(format!("[[exceptions]]\n{fields}"));
        project
            .run_cli("check", 2)
            .assert_output_contains(&["line 1", expected_message]);
    }
}

#[test]
fn unused_suppression_causes_a_warning() {
    let project = create_narrowed_project();
    project.suppress_findings("For now.");
    project.run_cli("approve --yes", 0);
    project
        .run_cli("check", 0)
        .assert_output_contains(&["warning", "argument-narrowed:"]);
}

#[test]
fn suppression_of_one_hint_change_does_not_cover_a_further_one() {
    let build_hinted_script = |hints| {
        let tool = json!({"name": "t", "inputSchema": {"type": "object"}, "annotations": hints});
        json!({"tools": [tool]})
    };
    let project = Project::with_scripted_server(build_hinted_script(json!({"readOnlyHint": true})));
    project.run_cli("lock", 0);

    project.write_script("s", build_hinted_script(json!({"destructiveHint": false})));
    project.suppress_findings("It only adds.");
    project.run_cli("check", 0);

    project.write_script("s", build_hinted_script(json!({"destructiveHint": true})));
    project.run_cli("check", 1);
}
