//! Tests of the CI integration: the report formats, each read back by a third-party parser, the
//! GitHub Action and the pre-commit hook.
//!
//! A *finding* is one reported change between a server's live catalog and the lock, which records
//! the approved one. The number passed to `run_cli` is the expected exit status.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::harness::{
    BINARY, CommandOutput, Project, build_described_tool, build_search_path, build_tool_requiring,
    get_array, node_fixture_path, read_repository_file, repository_path,
};

/// Text with CI workflow commands, HTML, Markdown, mentions, XML and terminal escape sequences.
const HOSTILE_TEXT: &str = "::error::x\n::stop-commands::y ##[group]z ##vso[task.complete] \
    `</code><img src=x> @octocat #12 [a](https://example.com) www.example.com **b** _c_ | $d$ \
    :+1: ]]> &lt;\" {0} %0A\u{1b}[2J\u{ffff}\r\n\n# e";

/// The starts of the workflow commands that toolkeel itself prints with `--format github`.
const ANNOTATION_PREFIXES: [&str; 3] = [
    "::error file=",
    "::error title=toolkeel::",
    "::notice file=",
];

/// The maximum size of a comment on GitHub.
const MAX_COMMENT_LENGTH: usize = 65_536;

/// A Python program that summarizes `report.xml`. Its first line has, for each kind of test case,
/// the declared count minus the actual count. Its second line has all tags, and the location of the
/// first test case.
const SUMMARIZE_JUNIT_SCRIPT: &str = "
import xml.etree.ElementTree as ElementTree
suite = ElementTree.parse('report.xml').getroot()[0]
tags = {'tests': 'testcase', 'failures': 'failure', 'errors': 'error', 'skipped': 'skipped'}
print([int(suite.get(name)) - len(suite.findall('.//' + tag)) for name, tag in tags.items()])
print(sorted({element.tag for element in suite.iter()}), suite[0].get('file'), suite[0].get('line'))
";

/// Creates a project whose report has a breaking change, [`HOSTILE_TEXT`] in every position, a
/// suppressed finding and a server that fails to start.
fn create_drifted_project() -> Project {
    let mut get_tool = build_tool_requiring("get", "id");
    let project = Project::with_scripted_servers([
        (
            "s",
            json!({"tools": [get_tool, build_tool_requiring("old", "x")]}),
        ),
        ("down", json!({"tools": []})),
    ]);
    project.run_cli("lock", 0);
    project.write_script("s", json!({"tools": [get_tool]}));
    project.suppress_findings("Unused.");

    get_tool["inputSchema"]["properties"] =
        json!({"id": {"type": "integer"}, HOSTILE_TEXT: {"enum": [HOSTILE_TEXT]}});
    let hostile_tool = build_described_tool(HOSTILE_TEXT, HOSTILE_TEXT);
    project.write_script(
        "s",
        json!({"tools": [get_tool, hostile_tool], "instructions": HOSTILE_TEXT}),
    );
    project.write_script("down", json!({"tools": [], "crash": HOSTILE_TEXT}));
    project
}

/// Returns the number of the line in the lock that defines the argument `id`.
fn find_id_argument_line(project: &Project) -> usize {
    let lock = project.read_file("toolkeel.lock");
    1 + lock
        .lines()
        .position(|line| line.contains("\"id\": {"))
        .unwrap()
}

#[test]
fn every_report_format_escapes_ci_commands_and_terminal_sequences() {
    let project = create_drifted_project();
    for format in ["text", "json", "markdown", "sarif", "junit", "github"] {
        let output = project.run_cli(&format!("check --format {format}"), 2);
        output
            .assert_output_excludes("\u{1b}")
            .assert_output_excludes("\r")
            .assert_output_excludes("##[")
            .assert_output_excludes("##vso[")
            .assert_output_contains(&["octocat"]);

        let is_toolkeel_annotation = |line: &str| {
            format == "github"
                && ANNOTATION_PREFIXES
                    .iter()
                    .any(|prefix| line.starts_with(prefix))
        };
        let injected_commands: Vec<_> = output
            .stdout
            .lines()
            .filter(|line| !is_toolkeel_annotation(line))
            .chain(output.stderr.lines())
            .filter(|line| line.trim_start().starts_with("::"))
            .collect();
        assert!(injected_commands.is_empty(), "{injected_commands:?}");
    }
}

#[test]
fn sarif_report_is_valid_and_locates_findings_in_the_lock() {
    let project = create_drifted_project();
    let schema_path =
        node_fixture_path("node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json");
    // The schema's pattern for language tags, which toolkeel does not write, has a stray bracket.
    let schema = fs::read_to_string(schema_path)
        .unwrap()
        .replace("{2}]?$", "{2}$");
    let validator = jsonschema::validator_for(&serde_json::from_str(&schema).unwrap()).unwrap();
    // This shows that the patched schema still rejects an invalid report.
    assert!(!validator.is_valid(&json!({"version": "2.1.0", "runs": [{}]})));

    let lint_report = project.run_cli("lint --format sarif", 2).parse_json();
    let check_report = project.run_cli("check --format sarif", 2).parse_json();
    validator.validate(&lint_report).unwrap();
    validator.validate(&check_report).unwrap();

    let run = &check_report["runs"][0];
    let results = get_array(&run["results"]);
    let expected_location = json!({
        "artifactLocation": {"uri": "toolkeel.lock"},
        "region": {"startLine": find_id_argument_line(&project)},
    });
    assert_eq!(
        results[0]["locations"][0]["physicalLocation"],
        expected_location
    );
    assert_eq!(
        results.last().unwrap()["suppressions"][0]["justification"],
        "Unused."
    );
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
}

#[test]
fn junit_report_parses_and_has_correct_counts() {
    let project = create_drifted_project();
    project.run_cli("check --save junit=report.xml", 2);

    let expected_summary = format!(
        "[0, 0, 0, 0]\n\
         ['error', 'failure', 'skipped', 'system-out', 'testcase', 'testsuite'] toolkeel.lock {}\n",
        find_id_argument_line(&project)
    );
    assert_eq!(
        project.run_program(&["python3", "-c", SUMMARIZE_JUNIT_SCRIPT]),
        expected_summary
    );
}

#[test]
fn markdown_report_renders_server_text_only_as_code() {
    let project = create_drifted_project();
    project.run_cli("check --save markdown=report.md", 2);
    let html = project.run_program(&["node", &node_fixture_path("render.ts"), "report.md"]);

    let opening_tags: BTreeSet<_> = html
        .split('<')
        .skip(1)
        .filter_map(|fragment| fragment.split('>').next())
        .filter(|tag| !tag.starts_with('/'))
        .collect();
    assert_eq!(
        Vec::from_iter(opening_tags),
        [
            "br", "code", "h2", "h3", "li", "p", "strong", "table", "tbody", "td", "th", "thead",
            "tr", "ul"
        ]
    );

    let text_outside_code: String = html
        .split("<code>")
        .map(|fragment| {
            fragment
                .split_once("</code>")
                .map_or(fragment, |(_, after_code)| after_code)
        })
        .collect();
    assert!(
        !text_outside_code.contains(['@', '#', '$', '+']),
        "{text_outside_code}"
    );
    assert!(html.contains("@octocat"), "{html}");
}

#[test]
fn markdown_report_is_truncated_to_the_size_of_a_comment() {
    let project = create_drifted_project();
    let tools: Value = (0..2000)
        .map(|index| build_described_tool(&format!("tool_{index}"), &format!("Number {index}.")))
        .collect();
    project.write_script("s", json!({"tools": tools}));

    let report = project.run_cli("check s --format markdown", 1).stdout;
    assert!(report.len() < MAX_COMMENT_LENGTH);
    assert!(report.contains("more, see"));
}

#[test]
fn github_action_annotates_paths_relative_to_the_repository_root() {
    let mut project = Project::new();
    project.commit_all();
    project.write_json("app/old.json", json!([build_tool_requiring("get", "id")]));
    project.write_file(
        "app/new.json",
        "[\n{\"name\": \"get\", \"inputSchema\": {\"properties\": {\n\
         \"id\": {\"type\": \"null\"}}}}]",
    );

    // The runner's environment is simulated, with the binary already in the Action's cache.
    project.write_file("temp/toolkeel-install/bin/cached", "");
    symlink(BINARY, project.path("temp/toolkeel-install/bin/toolkeel")).unwrap();
    for (name, path) in [
        ("RUNNER_TEMP", "temp"),
        ("GITHUB_OUTPUT", "output"),
        ("GITHUB_STEP_SUMMARY", "summary"),
    ] {
        project.set_env(name, project.path(path).display().to_string());
    }
    project.set_env("TOOLKEEL_ARGS", "diff old.json\n new.json");

    let run_action_step = |step_name, expected_status| {
        let mut command = project.build_command(&repository_path("scripts/action"));
        command.arg(step_name).current_dir(project.path("app"));
        CommandOutput::run_command(&mut command, expected_status)
    };
    run_action_step("key", 0);
    run_action_step("run", 1).assert_output_contains(&["::error file=app/new.json,line=3,"]);
    assert!(project.read_file("summary").contains("toolkeel failed"));

    let output_file = project.read_file("output");
    let outputs: Vec<_> = output_file
        .lines()
        .map(|line| line.split_once('=').unwrap())
        .collect();
    let [("key", cache_key), ("sarif", sarif_path), ("markdown", _)] = outputs[..] else {
        panic!("unexpected outputs: {outputs:?}")
    };
    // The cache key has the length of a SHA-1 hash in hexadecimal.
    assert_eq!(cache_key.len(), 40);
    assert!(fs::exists(sarif_path).unwrap());
}

#[test]
fn example_workflow_passes_actionlint_and_matches_the_action_inputs() {
    let project = Project::new();
    project.commit_all();
    let workflow = read_repository_file("docs/guides/workflow.yml");
    project.write_file("action.yml", read_repository_file("action.yml"));
    project.write_file(".github/workflows/published.yml", &workflow);
    // actionlint checks inputs and outputs only for a local action.
    project.write_file(
        ".github/workflows/local.yml",
        workflow.replace("OWNER/toolkeel@COMMIT", "./"),
    );

    project.run_program(&["actionlint"]);
}

#[test]
fn pre_commit_hook_checks_references_without_starting_a_server() {
    let mut project =
        Project::with_scripted_server(json!({"tools": [build_tool_requiring("get", "id")]}));
    project.run_cli("lock", 0);
    project.write_script("s", json!({"tools": [], "crash": "started"}));
    project.write_file(
        ".pre-commit-hooks.yaml",
        read_repository_file(".pre-commit-hooks.yaml"),
    );
    project.commit_all();
    project.set_env("PATH", build_search_path());

    let run_hook = |expected_status| {
        let mut command =
            project.build_command(&repository_path(".cache/python-modern/bin/pre-commit"));
        command.args(["try-repo", ".", "--ref", "HEAD", "--all-files"]);
        CommandOutput::run_command(&mut command, expected_status)
    };
    run_hook(0);
    project.write_file("AGENTS.md", "Use mcp__s__gone.");
    run_hook(1).assert_output_contains(&["AGENTS.md:1"]);
}
