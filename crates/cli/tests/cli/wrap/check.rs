//! Tests of `wrap check`, which compares a wrapper with the installed program, and of `wrap score`,
//! which rates how well a wrapper detects that it is stale.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools. It is *stale* once
//! the installed program no longer matches it. `shipit` is a fixture program with two releases, and
//! `w.json` is its wrapper file.
//!
//! The score is 0 without a pinned program version, and 1 with one. 2 also requires the version in
//! results and `SCHEMA_STALE` errors. 3 also requires a health tool, a generated schema and a
//! comparison of flags. `shipit` appends the arguments of each invocation to the file `runs`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    BINARY, Project, build_error_result, collect_strings, node_fixture_path, with_field,
};

#[test]
fn wrap_check_reports_each_changed_flag_and_a_missing_program() {
    let project = Project::with_shipit_wrapper();
    project.run_cli("wrap check w.json", 0);

    project.install_shipit(2);
    project
        .run_cli("wrap check w.json", 1)
        .assert_output_contains(&[
            "`--legacy` was removed",
            "`--replicas` is new",
            "`--dry-run` is now `--dryrun`",
            "`--zone` is deprecated",
            "the description of `--keep` changed",
            "`--env` can no longer be \"qa\"",
            "`--region` is new and required",
            "generated for shipit 1.0.0, but 2.0.0 is installed",
        ]);
    project
        .run_cli("wrap check w.json --format sarif", 1)
        .assert_output_contains(&["tool-removed", "w.json"]);

    fs::remove_file(project.path("shipit")).unwrap();
    project
        .run_cli("wrap check w.json", 2)
        .assert_output_contains(&["cannot find"]);
}

#[test]
fn wrap_check_reports_changes_that_the_input_schema_does_not_show() {
    let project = Project::new();
    project.write_file("old.txt", "Usage: x SRC DST\n\n  --dry_run  Rehearse");
    project.run_cli("wrap generate --output w.json --help-file old.txt -- x", 0);

    project.write_file("new.txt", "Usage: x DST SRC\n\n  --dry-run  Rehearse");
    project
        .run_cli("wrap check w.json --help-file new.txt", 1)
        .assert_output_contains(&["positional 2", "--dry-run"]);

    // The help file has no version to pin.
    assert_eq!(project.run_cli_json("wrap score w.json", 0)["score"], 0);
}

#[test]
fn wrap_check_compares_a_third_party_wrapper_with_its_program() {
    let project = Project::with_shipit_wrapper();
    let string_schema = json!({"type": "string", "description": "Our own words."});
    let boolean_schema = json!({"type": "boolean"});
    let properties = json!({
        "targets": {"type": "array"},
        "message": string_schema,
        "force": boolean_schema,
        "env": {"type": "string", "enum": ["qa", "live"]},
        "legacy": boolean_schema,
        "wait": boolean_schema,
        "dryRun": boolean_schema,
        "zone": string_schema,
        "keep": string_schema,
        "profile": string_schema,
        "cwd": string_schema,
    });
    let tool = json!({
        "name": "deploy_services",
        "inputSchema": {"type": "object", "properties": properties},
    });
    let entry = project.write_script("own", json!({"tools": [tool]}));
    project.write_client_config(json!({"own": entry}));
    project
        .run_cli("wrap check own", 2)
        .assert_output_contains(&["-- PROGRAM"]);
    project.run_cli("wrap check own -- ./shipit", 0);

    project.install_shipit(2);
    let report = project
        .run_cli("wrap check own --format json -- ./shipit", 1)
        .parse_json();
    let mut rules = collect_strings(&report["findings"], "rule");
    rules.sort();
    assert_eq!(
        rules,
        [
            "argument-added",
            "argument-deprecated",
            "argument-enum-narrowed",
            "argument-removed",
            "argument-type-changed"
        ]
    );
}

#[test]
fn wrap_score_of_a_generated_wrapper_lists_the_criteria_that_it_could_not_observe() {
    let project = Project::with_shipit_wrapper();
    let score_command = format!("wrap score 'stdio:{BINARY} wrap serve w.json'");
    let report = project.run_cli_json(&format!("{score_command} --min 3"), 0);
    assert_eq!(report["score"], 3);
    assert_eq!(report["unobserved"], json!(["stale-errors"]));
    // Without `--call`, the program is run only with flags such as `--help`.
    assert!(
        project
            .read_file("runs")
            .lines()
            .all(|invocation| invocation.contains("--"))
    );

    // A call of a removed subcommand makes the stale error observable.
    project.install_shipit(2);
    assert_eq!(
        project.run_cli_json("wrap score w.json --call shipit_purge", 0)["unobserved"],
        json!([])
    );
    project
        .run_cli(&format!("{score_command} --call shipit_prge"), 2)
        .assert_output_contains(&["`shipit_purge`"]);
}

#[test]
fn wrap_score_of_a_third_party_wrapper_reports_what_is_missing() {
    let project = Project::new();
    let program = node_fixture_path("upstream.ts");
    let score_command =
        format!("wrap score 'stdio:node {program} s.script stdio' --call t --min 3");
    let score_wrapper = |annotations: &Value, result: Value| {
        let tool =
            json!({"name": "t", "annotations": annotations, "inputSchema": {"type": "object"}});
        project.write_json("s.script", json!({"tools": [tool], "callResult": result}));
        project.run_cli_json(&score_command, 1)
    };
    let build_versioned_error = |text: &str| {
        with_field(
            build_error_result(text),
            "_meta",
            json!({"schema_cli_version": "1"}),
        )
    };
    let version_annotation = json!({"cli_version": "1"});

    assert_eq!(
        score_wrapper(&json!({}), json!({"content": []}))["score"],
        0
    );

    // This wrapper states its version, but passes the program's usage error through.
    let report = score_wrapper(
        &version_annotation,
        build_versioned_error("error: unknown option '--x'"),
    );
    assert_eq!(report["score"], 1, "{report}");
    assert!(
        report["next"][0].to_string().contains("SCHEMA_STALE"),
        "{report}"
    );

    let report = score_wrapper(
        &version_annotation,
        build_versioned_error(r#"{"code": "SCHEMA_STALE"}"#),
    );
    assert_eq!(report["score"], 2);
    assert_eq!(collect_strings(&report["points"], "status")[3], "missing");
}
