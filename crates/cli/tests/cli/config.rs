//! Tests of how `toolkeel.toml` and `.mcp.json` are found, merged and validated.
//!
//! A *pin* is a digest that a server's catalog must match. A catalog has two digests: the
//! *contract* covers what a call means, and the *surface* covers every served field. A *volatile*
//! value varies between runs, and is therefore excluded from the lock.

use serde_json::{Value, json};

use crate::harness::{
    CommandOutput, Project, build_tool_requiring, collect_strings, node_fixture_path,
};

#[test]
fn server_table_is_merged_into_the_client_entry_and_variables_expand() {
    let mut project = Project::new();
    let mut entry = project.write_script(
        "s",
        json!({"tools": [], "instructions": "$FIRST $SECOND $THIRD"}),
    );
    entry["env"] = json!({"FIRST": "${GIVEN}", "SECOND": "${MISSING:-fallback}"});
    project.write_client_config(json!({
        "s": entry,
        "off": {"command": "no-such-program", "disabled": true},
    }));
    project.write_config("[servers.s]\nenv = { THIRD = \"${GIVEN:-unused}!\" }\n");
    project.set_env("GIVEN", "given");

    project.run_cli("lock", 0);
    assert_eq!(
        project.read_lock()["servers"]["s"]["instructions"],
        "given fallback given!"
    );
}

#[test]
fn project_is_found_from_a_subdirectory_or_by_the_config_flag() {
    let project = Project::new();
    project.write_json("app/s.script", json!({"tools": []}));
    project.write_file("app/src/empty", "");
    let program = node_fixture_path("scripted-stdio.ts");
    project.write_file(
        "app/toolkeel.toml",
        format!("[servers.s]\ncommand = 'node'\nargs = ['{program}', 's.script']"),
    );

    project
        .run_cli("lock", 2)
        .assert_output_contains(&["no servers are configured"]);
    project
        .run_cli("lock --config app/toolkeel.toml", 0)
        .assert_output_contains(&["`toolkeel check --config app/toolkeel.toml`"]);

    let mut command = project.build_cli_command("check");
    CommandOutput::run_command(command.current_dir(project.path("app/src")), 0);
}

#[test]
fn invalid_config_is_an_error_with_a_suggestion() {
    let project = Project::with_scripted_servers([("crm", json!({"tools": []}))]);
    for (config, expected_message) in [
        (
            "[servers.crm]\nexclude_tool = []",
            "line 2: unknown key `exclude_tool`; did you mean `exclude_tools`?",
        ),
        ("[servers.crn]\nexclude_tools = []", "did you mean `crm`?"),
        ("[servers.crm]\nargs = 'x'", "line 2: expected a list"),
        ("[servers.crm]\npin = 'v1'", "`pin` is not valid"),
        (
            "[servers.crm.tools.a]\nvolatile = ['default']",
            "give a JSON Pointer",
        ),
    ] {
        project.write_config(config);
        project
            .run_cli("lock", 2)
            .assert_output_contains(&["toolkeel.toml", expected_message]);
    }
}

#[test]
fn filtered_out_tools_are_neither_locked_nor_checked() {
    let kept_tool = build_tool_requiring("kept", "id");
    let build_sql_tool = |argument| build_tool_requiring("sql", argument);

    for filter in ["include_tools = ['kept']", "exclude_tools = ['sql']"] {
        let project =
            Project::with_scripted_server(json!({"tools": [kept_tool, build_sql_tool("query")]}));
        project.write_config(format!("[servers.s]\n{filter}"));
        project.run_cli("lock", 0);
        assert_eq!(
            collect_strings(&project.read_lock()["servers"]["s"]["tools"], "name"),
            ["kept"]
        );

        project.write_script(
            "s",
            json!({"tools": [kept_tool, build_sql_tool("text"), build_sql_tool("twice")]}),
        );
        project.run_cli("check", 0);
    }
}

#[test]
fn pin_is_enforced_regardless_of_the_lock() {
    let pinned_tool = build_tool_requiring("a", "id");
    let project = Project::with_scripted_server(json!({"tools": [pinned_tool]}));
    let snapshot = project.run_cli_json("snapshot s", 0);
    let write_pin = |pin: &Value| project.write_config(format!("[servers.s]\npin = {pin}"));

    let unrelated_digest = json!(format!("sha256:{}", "0".repeat(64)));
    write_pin(&unrelated_digest);
    assert_eq!(project.list_finding_rules("lock", 1), ["pin-mismatch"]);
    assert!(!project.path("toolkeel.lock").exists());

    // A pin is a surface digest, a contract digest, or a list of digests.
    write_pin(&snapshot["surface"]);
    project.run_cli("lock", 0);
    write_pin(&json!([unrelated_digest, snapshot["contract"]]));
    project.run_cli("check", 0);

    // Approving a compatible change does not satisfy the pin.
    project.write_script(
        "s",
        json!({"tools": [pinned_tool, build_tool_requiring("b", "id")]}),
    );
    project
        .run_cli("approve --yes", 0)
        .assert_output_contains(&["matches no `pin`"]);
    for command in ["check --fail-on breaking", "check --offline"] {
        assert_eq!(project.list_finding_rules(command, 1), ["pin-mismatch"]);
    }
}

#[test]
fn check_suggests_a_working_volatile_setting_for_a_value_that_differs_at_each_start() {
    let input_schema = json!({
        "type": "object",
        // The mock server replaces `$PID` with its process id.
        "properties": {"run": {"type": "string", "default": "run-$PID"}},
    });
    let project = Project::with_scripted_server(
        json!({"tools": [{"name": "a.b", "inputSchema": input_schema}]}),
    );
    project.run_cli("lock", 0);

    let report = project.run_cli("check", 1).stdout;
    let suggestion: Vec<_> = report
        .lines()
        .skip_while(|line| !line.contains("[servers."))
        .take(2)
        .collect();
    assert_eq!(
        suggestion,
        [
            "  [servers.s.tools.\"a.b\"]",
            "  volatile = [\"/inputSchema/properties/run/default\"]"
        ]
    );

    project.write_config(suggestion.join("\n"));
    project.run_cli("check", 0);
    assert_eq!(
        project.run_cli_json("snapshot s", 0)["surface"],
        project.run_cli_json("snapshot lock:s", 0)["surface"]
    );
}
