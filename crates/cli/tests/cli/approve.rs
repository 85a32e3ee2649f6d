//! Tests of `toolkeel approve`, which records the live catalogs in the lock.
//!
//! A *catalog* is everything that a server declares, such as its tools, and the *lock* is the file
//! of approved catalogs. A *script* is the JSON that configures a mock server. The number passed to
//! `run_cli` is the expected exit status.

use serde_json::json;

use crate::harness::{Project, build_tool_requiring, collect_strings, with_field};

/// Creates a project whose servers `crm` and `wiki` have each renamed a tool and an argument since
/// they were locked.
fn create_drifted_project() -> Project {
    let get_ticket = build_tool_requiring("get_ticket", "id");
    let old_script = json!({"tools": [get_ticket, build_tool_requiring("search", "query")]});
    let project =
        Project::with_scripted_servers([("crm", old_script.clone()), ("wiki", old_script)]);
    project.run_cli("lock", 0);

    let fetch_ticket = with_field(get_ticket, "name", "fetch_ticket");
    let new_tools = [fetch_ticket, build_tool_requiring("search", "query_text")];
    for server in ["crm", "wiki"] {
        project.write_script(server, json!({"tools": new_tools}));
    }
    project
}

#[test]
fn approve_changes_the_lock_only_after_confirmation() {
    let project = create_drifted_project();
    let original_lock = project.read_file("toolkeel.lock");

    project
        .run_cli("approve", 2)
        .assert_output_contains(&["tool-renamed", "--yes"]);
    project
        .run_cli_on_terminal("approve", "\n", 1)
        .assert_output_contains(&["tool-renamed", "[y/N]", "Nothing was recorded."]);
    assert_eq!(project.read_file("toolkeel.lock"), original_lock);

    project
        .run_cli_on_terminal("approve", "y\n", 0)
        .assert_output_contains(&["Approved crm, wiki."]);
    project.run_cli("check", 0);
    project
        .run_cli("approve", 0)
        .assert_output_contains(&["Nothing to approve."]);
}

#[test]
fn approve_can_select_one_server_or_one_tool() {
    let project = create_drifted_project();
    project.run_cli("approve wiki --yes", 0);
    assert_eq!(
        project.list_finding_rules("approve crm/fetch_ticket --yes", 0),
        ["tool-renamed"]
    );
    assert_eq!(
        collect_strings(&project.read_lock()["servers"]["crm"]["tools"], "name"),
        ["fetch_ticket", "search"]
    );

    let remaining_findings = &project.run_cli_json("check", 1)["findings"];
    assert_eq!(collect_strings(remaining_findings, "server"), ["crm"]);
    assert_eq!(collect_strings(remaining_findings, "tool"), ["search"]);

    project
        .run_cli("approve crm/serch --yes", 2)
        .assert_output_contains(&["did you mean `search`?"]);
}

#[test]
fn approve_locks_the_same_catalog_that_it_reported() {
    let project = Project::with_scripted_server(json!({"tools": []}));
    project.run_cli("lock", 0);
    // The instructions contain the process id, so a second fetch would return different ones.
    project.write_script("s", json!({"tools": [], "instructions": "Start $PID."}));

    let report = project.run_cli_json("approve --yes", 0);
    assert_eq!(
        project.read_lock()["servers"]["s"]["instructions"],
        report["findings"][0]["after"]
    );
}
