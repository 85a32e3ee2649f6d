//! Tests of tool policies, which the lock calls `facts`. A policy is declared in `toolkeel.toml`,
//! or published by the server in a tool's `_meta`.
//!
//! A *tool policy* declares what JSON Schema cannot, such as effects, scopes and limits. A catalog
//! has two digests: the *contract* covers what a call means, and the *surface* covers every served
//! field.

use serde_json::{Value, json};

use crate::harness::{Project, build_tool_requiring};

/// Builds the script of a server that publishes `policy` for its tool `health`.
fn build_publishing_script(policy: Value) -> Value {
    let mut tool = build_tool_requiring("health", "id");
    tool["_meta"]["toolkeel/facts"] = policy;
    json!({"tools": [tool]})
}

#[test]
fn local_tool_policy_is_digested_locked_and_compared() {
    let project =
        Project::with_scripted_server(json!({"tools": [build_tool_requiring("health", "id")]}));
    let write_policy =
        |policy: &str| project.write_config(format!("[servers.s.tools.health]\n{policy}"));
    let without_policy = project.run_cli_json("snapshot s", 0);

    // The owner is part of the surface, but not of the contract.
    write_policy("owner = 'crm'");
    let with_owner = project.run_cli_json("snapshot s", 0);
    assert_eq!(with_owner["contract"], without_policy["contract"]);
    assert_ne!(with_owner["surface"], without_policy["surface"]);

    // Scopes and limits are part of the contract, and are locked in a normal form.
    write_policy("scopes = ['b', 'a']\nmax_rows = 50\ntimeout = '1m'");
    project.run_cli("lock", 0);
    assert_ne!(
        project.run_cli_json("snapshot s", 0)["contract"],
        without_policy["contract"]
    );
    assert_eq!(
        project.read_lock()["servers"]["s"]["facts"]["health"],
        json!({"max_rows": 50, "scopes": ["a", "b"], "timeout": "60s"})
    );
    write_policy("scopes = ['a', 'b']\nmax_rows = 50\ntimeout = '60000ms'");
    project.run_cli("check", 0);

    // A changed policy is drift, and is still reported against the Git base after its approval.
    project.commit_all();
    write_policy("scopes = ['a', 'b', 'c']\nmax_rows = 50000\ntimeout = '1m'");
    for command in ["check", "check --offline", "diff lock:s s"] {
        assert_eq!(
            project.list_finding_rules(command, 1),
            ["scope-added", "limit-raised"]
        );
    }
    project.run_cli("approve s/health --yes", 0);
    project.run_cli("check", 0);
    assert_eq!(
        project.list_finding_rules("check --offline --base HEAD", 1),
        ["scope-added", "limit-raised"]
    );
}

#[test]
fn local_tool_policy_overrides_the_published_one_key_by_key() {
    let project = Project::with_scripted_server(build_publishing_script(
        json!({"max_rows": 10, "data_sources": ["a"]}),
    ));
    project.write_config("[servers.s.tools.health]\nmax_rows = 5");
    project.run_cli("lock", 0);

    project.write_script(
        "s",
        build_publishing_script(json!({"max_rows": 10, "data_sources": ["b"]})),
    );
    assert_eq!(
        project.list_finding_rules("check", 1),
        ["data-source-changed"]
    );

    project.write_script(
        "s",
        build_publishing_script(json!({"max_rows": 99, "data_sources": ["a"]})),
    );
    // The local `max_rows` overrides the published one, so only the `_meta` change is reported.
    assert_eq!(project.list_finding_rules("check", 1), ["metadata-changed"]);
}

#[test]
fn invalid_tool_policy_is_an_error_with_its_line_number() {
    let project = Project::with_scripted_server(json!({"tools": []}));
    for (setting, expected_message) in [
        ("effects = 'readonly'", "read, write or destructive"),
        ("max_row = 1", "did you mean `max_rows`?"),
        ("max_rows = 0", "positive integer"),
        ("timeout = 10", "duration with a unit"),
        ("redact = ['email']", "JSON Pointers"),
    ] {
        project.write_config(format!("[servers.s.tools.a]\nowner = 'x'\n{setting}"));
        project
            .run_cli("lock", 2)
            .assert_output_contains(&["line 3", expected_message]);
    }
}
