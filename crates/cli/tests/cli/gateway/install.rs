//! Tests of `install` and `uninstall`, which route a client's server entries through the gateway.
//! The tests in `clients.rs` also run both commands on each client's configuration.
//!
//! `install` rewrites each entry to start `toolkeel run NAME`. A server must first be *locked*,
//! which records its approved catalog. The number passed to `run_cli` is the expected exit status.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::Legacy;

use crate::harness::{
    BINARY, Project, StdioClient, build_legacy_script, build_stdio_entry, build_tool, get_array,
    get_string, node_fixture_path,
};

fn build_single_tool_script() -> Value {
    build_legacy_script(&[build_tool("t", json!({}))])
}

#[test]
fn installed_entry_works_from_any_directory_and_uninstall_restores_the_original() {
    let project = Project::with_stdio_upstream(build_single_tool_script(), "");
    let original_config = project.read_file(".mcp.json");
    project
        .run_cli("install", 2)
        .assert_output_contains(&["--yes"]);
    project
        .run_cli("install typo --yes", 2)
        .assert_output_contains(&["`typo`"]);
    assert_eq!(project.read_file(".mcp.json"), original_config);

    project.run_cli("install --yes", 0);
    project
        .run_cli("install --yes", 0)
        .assert_output_contains(&["Nothing needs changing"]);

    let entry = &project.read_json(".mcp.json")["mcpServers"]["s"];
    assert_eq!(entry["command"], BINARY);
    let command_line = shlex::try_join(get_array(&entry["args"]).iter().map(get_string)).unwrap();
    let other_directory = Project::new();
    StdioClient::start(&other_directory, &command_line, Legacy)
        .call_tool("t", json!({}))
        .expect_json_text();

    project.run_cli("uninstall --yes", 0);
    assert_eq!(project.read_file(".mcp.json"), original_config);
}

#[test]
fn install_requires_a_locked_server_and_keeps_its_token_in_the_environment() {
    let mut project = Project::with_stdio_upstream(build_single_tool_script(), "");
    let server = project.start_scripted_http_server(
        json!({"tools": [], "authorization": "Bearer t0ken-value"}),
        &[],
    );
    let codex_config = format!(
        "mcp_servers.r.url = '{}' # ours\nmcp_servers.r.bearer_token_env_var = 'TOKEN'\n",
        server.url("/mcp")
    );
    project.write_file(".codex/config.toml", &codex_config);
    project.set_env("TOKEN", "t0ken-value");
    project
        .run_cli("install r --yes", 2)
        .assert_output_contains(&["toolkeel lock"]);

    project.run_cli("lock", 0);
    project.run_cli("install r --yes", 0);
    assert!(
        project
            .read_file(".codex/config.toml")
            .contains("mcp_servers.r.env_vars = ['TOKEN']")
    );

    project.run_cli("uninstall --yes", 0);
    assert_eq!(project.read_file(".codex/config.toml"), codex_config);
}

#[test]
fn install_writes_nothing_if_the_server_does_not_start() {
    let project = Project::with_scripted_server(json!({"tools": []}));
    project.run_cli("lock", 0);
    project.write_script("s", json!({"tools": [], "crash": "no database"}));
    let original_config = project.read_file(".mcp.json");

    project
        .run_cli("install --yes", 2)
        .assert_output_contains(&["no database"]);
    assert_eq!(project.read_file(".mcp.json"), original_config);
}

#[test]
fn client_entry_can_proxy_a_server_that_toolkeel_toml_defines() {
    let project = Project::new();
    project.replace_upstream_script(build_legacy_script(&[]));
    let program = node_fixture_path("upstream.ts");
    project.write_config(format!(
        "[servers.s]\ncommand = 'node'\nargs = ['{program}', 's.script', 'stdio']"
    ));
    project.write_client_config(json!({"s": build_stdio_entry(&["toolkeel", "run", "s"])}));

    project.run_cli("lock", 0);
    project.run_cli("check", 0);
}

#[test]
fn edited_installed_entry_sends_no_new_variable_as_a_header_and_is_repaired() {
    let (project, _server) = Project::with_http_upstream(build_single_tool_script(), "");
    project
        .run_cli("install --yes", 0)
        .assert_output_contains(&["headers of `s` become `env`"]);
    let installed_config = project.read_file(".mcp.json");

    // The user adds a variable beside the one that holds a header's value.
    project.write_file(
        ".mcp.json",
        installed_config.replace(r#""X-Api-Key":"#, r#""MY_PROXY": "private", "X-Api-Key":"#),
    );
    project
        .start_client("")
        .call_tool("t", json!({}))
        .expect_json_text();
    let headers = project.read_upstream_requests("tools/call")[0]["headers"].to_string();
    assert!(headers.contains("upstream-secret"), "{headers}");
    assert!(!headers.contains("private"), "{headers}");
    project
        .run_cli("uninstall --yes", 2)
        .assert_output_contains(&["gained variables"]);

    // The entry names another server and has an extra flag. `install` corrects only the name.
    project.write_file(
        ".mcp.json",
        installed_config.replace(r#""run", "s""#, r#""run", "old", "--scope", "read""#),
    );
    project.run_cli("install --yes", 0);
    let repaired_config = project.read_file(".mcp.json");
    assert!(
        repaired_config.contains(r#""run", "s""#),
        "{repaired_config}"
    );
    assert!(
        repaired_config.contains(r#""--scope", "read""#),
        "{repaired_config}"
    );
    project
        .run_cli("uninstall --yes", 0)
        .assert_output_contains(&["`--scope read` is removed from the entry"]);
}
