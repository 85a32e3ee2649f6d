//! Tests of which changes make `lock`, `check` and `diff` pass or fail.
//!
//! The *lock* records each server's approved catalog, and a *finding* is one difference from it.
//! `--fail-on` is the lowest severity that fails: `patch`, `compatible`, `suspicious` or
//! `breaking`, in ascending order. The number passed to `run_cli` is the expected exit status.

use serde_json::json;

use crate::harness::{Project, build_stdio_entry, build_tool_requiring, with_read_only_hint};

#[test]
fn check_ignores_tool_order_but_not_a_description_change() {
    let tool_a = build_tool_requiring("a", "id");
    let mut tool_b = build_tool_requiring("b", "id");
    let project = Project::with_scripted_server(json!({"tools": [tool_a, tool_b]}));
    project.run_cli("lock", 0);
    let original_lock = project.read_file("toolkeel.lock");

    project.write_script("s", json!({"tools": [tool_b, tool_a]}));
    project.run_cli("check", 0);
    project
        .run_cli("lock", 0)
        .assert_output_contains(&["up to date"]);

    for (description, expected_rule) in [
        ("Runs b quietly.", "description-changed"),
        ("Runs the b.", "description-reworded"),
    ] {
        tool_b["description"] = description.into();
        project.write_script("s", json!({"tools": [tool_b, tool_a]}));
        assert_eq!(project.list_finding_rules("check", 1), [expected_rule]);
        project
            .run_cli("lock", 1)
            .assert_output_contains(&["`toolkeel approve s`"]);
        assert_eq!(project.read_file("toolkeel.lock"), original_lock);
    }
}

#[test]
fn fail_on_sets_the_threshold_of_check_and_diff() {
    let locked_tool = build_tool_requiring("a", "id");
    let project = Project::with_scripted_server(json!({"tools": [locked_tool]}));
    project.run_cli("lock", 0);
    project.write_script(
        "s",
        json!({"tools": [locked_tool, build_tool_requiring("b", "id")]}),
    );

    // A new tool is `compatible`. `--fail-on` defaults to `patch` for `check`, and to `suspicious`
    // for `diff`. `lock:s` is the locked catalog of `s`, and `s` is the live one.
    for (command, expected_status) in [
        ("check", 1),
        ("check --fail-on suspicious", 0),
        ("diff lock:s s", 0),
        ("diff lock:s s --fail-on compatible", 1),
    ] {
        assert_eq!(
            project.list_finding_rules(command, expected_status),
            ["tool-added"]
        );
    }
}

#[test]
fn security_finding_fails_check_below_the_fail_on_threshold() {
    let tool = build_tool_requiring("a", "id");
    let project = Project::with_scripted_server(json!({"tools": [tool]}));
    project.run_cli("lock", 0);
    project.write_script("s", json!({"tools": [with_read_only_hint(tool)]}));

    let report = project.run_cli_json("check --fail-on breaking", 1);
    assert_eq!(report["verdict"], "compatible");
    assert_eq!(report["security"], true);
}

#[test]
fn lock_adds_a_new_server_but_a_removed_one_needs_approval() {
    let project = Project::with_scripted_servers([("old", json!({"tools": []}))]);
    project.run_cli("lock", 0);
    project.write_client_config(json!({"new": project.write_script("new", json!({"tools": []}))}));
    assert_eq!(
        project.list_finding_rules("check", 1),
        ["server-removed", "server-added"]
    );

    project.run_cli("lock", 0);
    assert_eq!(project.list_finding_rules("check", 1), ["server-removed"]);

    project.run_cli("approve old --yes", 0);
    project.run_cli("check", 0);
}

#[test]
fn offline_check_starts_no_server_and_expands_no_variable() {
    let project =
        Project::with_scripted_servers([("s", json!({"tools": []})), ("t", json!({"tools": []}))]);
    project.run_cli("lock", 0);
    project.write_client_config(json!({
        "s": build_stdio_entry(&["touch", "started"]),
        "t": build_stdio_entry(&["x", "${NOT_SET}"]),
    }));

    project
        .run_cli("check --offline", 0)
        .assert_output_contains(&["none was started"]);
    assert!(!project.path("started").exists());
}

/// `--base REF` compares with the lock at that Git commit, so an approval cannot hide a change.
#[test]
fn check_against_a_base_reports_breaks_that_the_branch_approved_or_excluded() {
    let build_user_script = |argument| {
        let tools = [
            build_tool_requiring("a", argument),
            build_tool_requiring("b", "id"),
        ];
        json!({"tools": tools})
    };
    let project = Project::with_scripted_server(build_user_script("user_name"));
    project.run_cli("lock", 0);
    project.commit_all();
    project.run_cli("check --base HEAD", 0);

    project.write_script("s", build_user_script("userName"));
    project.write_config("[servers.s]\nexclude_tools = ['b']");
    project.run_cli("approve --yes", 0);
    project.run_cli("check", 0);
    for command in ["check --base HEAD", "check --base HEAD --offline"] {
        assert_eq!(
            project.list_finding_rules(command, 1),
            ["argument-renamed", "tool-removed"]
        );
    }

    project
        .run_cli("check --base no-such-branch", 2)
        .assert_output_contains(&["no-such-branch"]);
}

#[test]
fn diff_between_two_locks_reports_a_tool_that_a_new_filter_removed() {
    let tools = ["a", "b"].map(|name| build_tool_requiring(name, "id"));
    let project = Project::with_scripted_server(json!({"tools": tools}));
    project.run_cli("lock", 0);
    project.commit_all();

    project.write_config("[servers.s]\ninclude_tools = ['a', 'B']");
    project
        .run_cli("approve --yes", 0)
        .assert_output_contains(&["`b` is removed from the lock", "`B` matches no tool"]);
    assert_eq!(
        project.list_finding_rules("diff git:HEAD:s lock:s", 1),
        ["tool-removed"]
    );
}
