//! Tests of the text that users read. `INSTA_UPDATE=always scripts/test` rewrites the snapshots.

use serde_json::{Value, json};

use crate::harness::{Project, build_tool_requiring, collect_strings, read_repository_file};

#[test]
fn explain_prints_each_rule_with_the_report_of_its_example() {
    let project = Project::new();
    for rule in collect_strings(&project.run_cli_json("explain", 0)["rules"], "rule") {
        let explanation = project.run_cli(&format!("explain {rule}"), 0).stdout;
        insta::with_settings!({
            snapshot_path => "snapshots/rules",
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(rule, explanation);
        });
    }
}

#[test]
fn explain_suggests_the_closest_rule_for_a_misspelled_id() {
    Project::new()
        .run_cli("explain tool-renmed", 2)
        .assert_output_contains(&["`toolkeel explain tool-renamed`"]);
}

#[test]
fn rules_page_matches_the_output_of_explain() {
    let expected_page = Project::new()
        .run_cli("explain --format markdown", 0)
        .stdout;
    let is_current = read_repository_file("docs/reference/rules.md") == expected_page;
    assert!(
        is_current,
        "run `toolkeel explain --format markdown > docs/reference/rules.md`"
    );
}

/// Builds the script of a server that has this `version` of the helpdesk example's tools, after 20
/// tools that all require `argument`.
fn build_helpdesk_script(version: u8, argument: &str) -> Value {
    let example_path = format!("crates/cli/examples/helpdesk/version-{version}.json");
    let example_tools: Vec<Value> =
        serde_json::from_str(&read_repository_file(&example_path)).unwrap();
    let similar_tools =
        (1..=20).map(|number| build_tool_requiring(&format!("t{number:02}"), argument));
    json!({"tools": Value::from_iter(similar_tools.chain(example_tools))})
}

#[test]
fn check_report_sorts_by_severity_and_groups_a_repeated_edit() {
    let project = Project::with_scripted_servers([
        ("archive", json!({"tools": []})),
        ("helpdesk", build_helpdesk_script(1, "ref")),
    ]);
    project.run_cli("lock", 0);
    project.write_script(
        "archive",
        json!({"tools": [build_tool_requiring("restore", "id")]}),
    );
    project.write_script("helpdesk", build_helpdesk_script(2, "ref_id"));

    let report = project.run_cli("check", 1).stdout;
    insta::assert_snapshot!(report);
}

#[test]
fn control_characters_from_a_server_are_escaped_on_a_terminal() {
    let hostile_text = "a\u{1b}]0;x\u{7}\u{9b}2J\r\nVerdict: none.\u{202e}";
    let hostile_tool = build_tool_requiring(hostile_text, hostile_text);
    let project = Project::with_scripted_server(json!({"tools": [hostile_tool]}));
    project.write_json(
        "old.json",
        json!([build_tool_requiring(hostile_text, "id")]),
    );

    for (command, expected_status) in [
        ("diff old.json s", 1),
        ("diff old.json s --format json", 1),
        ("snapshot s --format text", 0),
    ] {
        let output = project.run_cli_on_terminal(command, "", expected_status);
        for sequence in ["\u{1b}]", "\u{7}", "\u{9b}", "\nVerdict: none", "\u{202e}"] {
            output.assert_output_excludes(sequence);
        }
    }
}
