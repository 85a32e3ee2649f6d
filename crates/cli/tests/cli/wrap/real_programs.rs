//! Tests of wrappers of real programs, most of them called through the TypeScript SDK's clients.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools. It is *stale* once
//! the installed program no longer matches it. *Legacy* is MCP up to 2025-11-25, which has
//! sessions, and *modern* is stateless MCP from 2026-07-28.

use serde_json::{Value, json};

use super::{assert_wrapper_error, call_wrapper, fetch_health_report, get_result_text};
use crate::harness::{BINARY, Project, get_array, node_fixture_path, repository_path};

/// Generates a wrapper for `program`, sends `calls` to it with the SDK client of `generation`, and
/// returns the results. `calls` is an array of pairs of tool name and arguments.
#[track_caller]
fn wrap_and_call(project: &Project, program: &str, generation: &str, calls: &Value) -> Value {
    // `wrap generate` does not overwrite the wrapper of another program.
    project.write_file("w.json", "");
    project.run_cli(&format!("wrap generate --output w.json -- {program}"), 0);
    project.run_cli("wrap check w.json", 0);

    let client_argv = [
        "node",
        &node_fixture_path("wrap-client.ts"),
        generation,
        &calls.to_string(),
    ];
    let server_argv = [BINARY, "wrap", "serve", "w.json"];
    let output = project.run_program(&[client_argv, server_argv].concat());
    let mut report: Value = serde_json::from_str(&output).unwrap();
    assert!(
        report["tools"][0]["_meta"]["cli_version"].is_string(),
        "{report}"
    );
    report["results"].take()
}

#[test]
fn git_wrapper_works_in_both_generations_and_never_passes_a_value_as_a_flag() {
    let calls = json!([
        ["git_init", {"quiet": true}],
        ["git_add", {"pathspec": ["--force"]}],
        ["git_commit", {"message": "--amend"}],
        ["git_log", {"revision_range": "HEAD"}],
        ["git_log", {"revision_range": "--output=stolen"}],
        ["git_switch", {"branch": "absent"}],
        ["git_pull", {"repository": "--upload-pack=touch stolen"}],
        ["git_diff", {}],
        ["git_add", {"all": true}],
    ]);
    for generation in ["legacy", "modern"] {
        let project = Project::new();
        project.write_file(
            "home/.gitconfig",
            "[user]\nname = t\nemail = t@example.com\n",
        );
        project.write_file("--force", "A file with a hostile name.");

        let results = wrap_and_call(&project, "git", generation, &calls);
        let [
            _,
            _,
            _,
            log,
            injected_log,
            failed_switch,
            injected_pull,
            diff,
            add_all,
        ] = get_array(&results)
        else {
            panic!("expected one result for each call: {results}")
        };
        assert!(get_result_text(log).contains("    --amend"), "{results}");
        assert_eq!(
            project.run_program(&["git", "ls-tree", "--name-only", "HEAD"]),
            "--force\n"
        );
        assert_wrapper_error(injected_log, "INVALID_ARGUMENTS", "`revision_range`");
        assert_wrapper_error(injected_pull, "INVALID_ARGUMENTS", "`repository`");
        assert_eq!(
            get_result_text(failed_switch),
            "git exited with status 128."
        );
        assert_eq!(diff["_meta"]["exit_code"], 0);
        assert_eq!(add_all["_meta"]["exit_code"], 0);
    }
}

#[test]
fn wrapper_of_a_program_with_gnu_style_help_works() {
    let project = Project::new();
    project.write_file("-n", "9\n10\n");

    let calls = json!([["sort", {"numeric_sort": true, "reverse": true, "file": ["-n"]}]]);
    let results = wrap_and_call(&project, "sort", "modern", &calls);
    assert_eq!(get_result_text(&results[0]), "10\n9\n");
}

#[test]
fn wrapper_of_a_program_with_argparse_help_works() {
    let program = repository_path(".cache/python-modern/bin/pre-commit");
    let calls = json!([["pre_commit_sample_config", {}]]);
    let results = wrap_and_call(&Project::new(), &program, "legacy", &calls);
    assert!(get_result_text(&results[0]).contains("repos:"), "{results}");
}

#[test]
fn wrapper_of_a_program_with_go_style_help_works() {
    let project = Project::new();
    project.write_file(
        "w.yml",
        "on: push\njobs: {a: {runs-on: ubuntu-latest, steps: [{run: ls, typo: 1}]}}\n",
    );

    let arguments = json!({
        "format": "{{json .}}",
        "ignore": ["typo", "-x"],
        "shellcheck": "",
        "files": ["w.yml"],
    });
    let results = wrap_and_call(
        &project,
        "actionlint",
        "modern",
        &json!([["actionlint", arguments]]),
    );
    // `-ignore typo` suppresses the only error, and a JSON array is wrapped in an object.
    assert_eq!(results[0]["structuredContent"], json!({"result": []}));
}

/// Installs flake8 into the project's `venv` from the wheels in `.cache/upgrade-SUFFIX`.
fn install_flake8(project: &Project, wheel_directory_suffix: &str) {
    let pip = repository_path(".cache/python-modern/bin/pip");
    let wheel_directory = repository_path(&format!(".cache/upgrade-{wheel_directory_suffix}"));
    project.run_program(&[
        &pip,
        "--python",
        "venv/bin/python",
        "install",
        "--quiet",
        "--upgrade",
        "--no-index",
        "--find-links",
        &wheel_directory,
        "flake8",
    ]);
}

#[test]
fn running_wrapper_detects_a_flake8_upgrade_that_removes_a_flag() {
    let project = Project::new();
    project.run_program(&["python3", "-m", "venv", "--without-pip", "venv"]);
    install_flake8(&project, "from");
    project.run_cli("wrap generate --output w.json -- venv/bin/flake8", 0);
    project.write_file("a.py", "a = 1\n");
    let mut client = project.start_wrapper_client();
    let result = call_wrapper(&mut client, "flake8", json!({"diff": true}));
    assert_ne!(result["isError"], true, "{result}");
    assert!(result["_meta"]["schema_stale"].is_null(), "{result}");

    // A call that does not use the removed flag still works, but is marked as stale.
    install_flake8(&project, "to");
    let result = call_wrapper(&mut client, "flake8", json!({"file": ["a.py"]}));
    assert_ne!(result["isError"], true, "{result}");
    assert_eq!(result["_meta"]["schema_stale"], true, "{result}");

    let health = fetch_health_report(&mut client);
    assert_eq!(health["wrapper_schema_version"], "5.0.4", "{health}");
    assert_eq!(health["schema_may_be_stale"], true, "{health}");
    assert!(
        get_array(&health["flags_removed"]).contains(&json!("--diff")),
        "{health}"
    );

    let result = call_wrapper(&mut client, "flake8", json!({"diff": true}));
    assert_wrapper_error(&result, "SCHEMA_STALE", "`--diff`");
}
