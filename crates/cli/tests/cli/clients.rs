//! Tests of each MCP client's configuration file, in the form in which its users save it.
//!
//! Each template defines the servers `local` and `remote`, and may use these placeholders:
//!
//! | Placeholder | Replaced with |
//! |---|---|
//! | `NODE` | The arguments of a stdio server whose instructions are its variable `GREETING` |
//! | `URL` | The URL of an HTTP server that requires the bearer token `t0ken-value` |
//! | `HERE` | The project directory |

use serde_json::json;

use crate::harness::{
    CommandOutput, FixtureServer, Project, build_tool_requiring, node_fixture_path,
};

/// Creates a project whose only client configuration is `template`, expanded and written to
/// `config_path` with a byte order mark and CRLF line endings. Also returns the HTTP server.
fn create_client_project(config_path: &str, template: &str) -> (Project, FixtureServer) {
    let mut project = Project::new();
    project.write_json(
        "s.script",
        json!({"tools": [build_tool_requiring("a", "id")], "instructions": "$GREETING"}),
    );
    project.write_file("token.txt", "t0ken-value\n");
    project.write_file(
        ".env",
        "# local\r\nexport GREETING=\"from a file\"\r\nNAME=file\r\n",
    );
    let http_server = project.start_scripted_http_server(
        json!({"tools": [], "authorization": "Bearer t0ken-value"}),
        &[],
    );
    project.set_env("WHO", "world");
    project.set_env("TOKEN", "t0ken-value");
    project.set_env("TOOLKEEL_INPUT_API_KEY", "t0ken-value");

    let project_directory = project.path("").canonicalize().unwrap();
    let node_arguments = format!(
        "{}, {}",
        json!(node_fixture_path("scripted-stdio.ts")),
        json!(project_directory.join("s.script"))
    );
    let config = template
        .replace("NODE", &node_arguments)
        .replace("URL", &http_server.url("/mcp"))
        .replace("HERE", project_directory.to_str().unwrap());
    project.write_file(
        config_path,
        format!("\u{feff}{}", config.replace('\n', "\r\n")),
    );
    (project, http_server)
}

/// Asserts that `lock`, `check`, `install` and `uninstall` work on a client configuration, and that
/// the server `local` gets `expected_greeting` as its variable `GREETING`.
#[track_caller]
fn assert_config_is_supported(config_path: &str, template: &str, expected_greeting: &str) {
    let (project, _http_server) = create_client_project(config_path, template);

    // A user-level file must be named explicitly, and has its lock beside it.
    let mut config_flag = String::new();
    let mut lock_path = "toolkeel.lock".to_owned();
    if config_path.starts_with("home/") {
        let (config_directory, _) = config_path.rsplit_once('/').unwrap();
        config_flag = format!("--config '{config_path}'");
        lock_path = format!("{config_directory}/toolkeel.lock");
    }

    let report = project.run_cli_json(&format!("lock {config_flag}"), 0);
    assert_eq!(report["locked"], json!(["local", "remote"]));
    let lock = project.read_file(&lock_path);
    assert!(
        lock.contains(&format!("\"instructions\": \"{expected_greeting}\"")),
        "{lock}"
    );
    project.run_cli(&format!("check {config_flag}"), 0);

    // `install` cannot proxy an entry whose headers the client computes from variables.
    let original_config = project.read_file(config_path);
    let install_command = format!("install --yes {config_flag}");
    if original_config.contains("env_http_headers") {
        project
            .run_cli(&install_command, 2)
            .assert_output_contains(&["only the client can compute its headers"]);
        assert_eq!(project.read_file(config_path), original_config);
        return;
    }

    // The gateway starts both servers from the rewritten entries.
    project
        .run_cli(&install_command, 0)
        .assert_output_contains(&["local, remote"]);
    let installed_config = project.read_file(config_path);
    assert_eq!(
        installed_config.matches("\"--config\"").count(),
        2,
        "{installed_config}"
    );
    project.run_cli(&format!("check {config_flag}"), 0);

    project.run_cli(&format!("uninstall --yes {config_flag}"), 0);
    assert_eq!(project.read_file(config_path), original_config);
}

#[test]
fn claude_code_config_is_locked_and_installed() {
    let local = concat!(
        r#""local": {"command": "node", "args": [NODE], "#,
        r#""env": {"GREETING": "${WHO} ${UNSET:-again}"}}"#,
    );
    let remote = concat!(
        r#""remote": {"type": "http", "url": "URL", "#,
        r#""headers": {"Authorization": "Bearer ${TOKEN}"}}"#,
    );
    let project_template = format!("{{\"mcpServers\": {{{local},\n{remote}}}}}");
    assert_config_is_supported(".mcp.json", &project_template, "world again");

    let user_template = format!(
        r#"{{"numStartups": 3,
        "mcpServers": {{{remote}, "local": {{"command": "replaced"}}, "off": {{"command": "x"}}}},
        "projects": {{"/other": {{"mcpServers": {{"theirs": {{"command": "x"}}}}}},
            "HERE": {{"mcpServers": {{{local}}}, "disabledMcpServers": ["off"]}}}}}}"#
    );
    assert_config_is_supported("home/.claude.json", &user_template, "world again");
}

#[test]
fn claude_desktop_config_is_locked_and_installed() {
    let template = r#"{"globalShortcut": "", "mcpServers": {
        "local": {"command": "node", "args": [NODE], "env": {"GREETING": "${WHO}"}},
        "remote": {"url": "URL", "headers": {"Authorization": "Bearer t0ken-value"}}}}"#;
    assert_config_is_supported(
        "home/Library/Application Support/Claude/claude_desktop_config.json",
        template,
        "${WHO}",
    );
}

#[test]
fn cursor_config_is_locked_and_installed() {
    let template = concat!(
        r#"{"mcpServers": {
        "local": {"command": "node", "args": [NODE], "#,
        r#""env": {"GREETING": "${env:WHO}${env:UNSET}${pathSeparator}"}},
        "remote": {"url": "URL", "headers": {"Authorization": "Bearer ${env:TOKEN}"}}}}"#,
    );
    assert_config_is_supported(".cursor/mcp.json", template, "world/");
    assert_config_is_supported("home/.cursor/mcp.json", template, "world/");
}

#[test]
fn vs_code_config_is_locked_and_installed() {
    let template = concat!(
        r#"{
        // Asked for at the first start.
        "inputs": [{"type": "promptString", "id": "api-key", "password": true},],
        "servers": {
            "local": {"type": "stdio", "command": "node", "args": [NODE], "#,
        r#""envFile": "${workspaceFolder}/.env",},
            /* "old": {}, */
            "remote": {"type": "http", "url": "URL", "#,
        r#""headers": {"Authorization": "Bearer ${input:api-key}"}},
        },
    }"#,
    );
    assert_config_is_supported(".vscode/mcp.json", template, "from a file");
    assert_config_is_supported("home/.config/Code/User/mcp.json", template, "from a file");
}

#[test]
fn windsurf_config_is_locked_and_installed() {
    let template = concat!(
        r#"{"mcpServers": {
        "local": {"command": "node", "args": [NODE], "env": {"GREETING": "${env:WHO}"}, "#,
        r#""disabledTools": ["a"]},
        "off": {"command": "no-such-program", "disabled": true},
        "remote": {"serverUrl": "URL", "#,
        r#""headers": {"Authorization": "Bearer ${file:HERE/token.txt}"}}}}"#,
    );
    assert_config_is_supported("home/.codeium/windsurf/mcp_config.json", template, "world");
    assert_config_is_supported(".devin/mcp_config.json", template, "world");
}

#[test]
fn gemini_cli_config_is_locked_and_installed() {
    let template = concat!(
        r#"{"theme": "Default", "mcp": {"excluded": ["off"]}, "mcpServers": {
        "local": {"command": "node", "args": [NODE], "env": {"GREETING": "$WHO-${NAME}$UNSET"}, "#,
        r#""timeout": 30000, "trust": false},
        "off": {"command": "no-such-program"},
        "remote": {"httpUrl": "URL", "headers": {"Authorization": "Bearer $TOKEN"}}}}"#,
    );
    assert_config_is_supported(".gemini/settings.json", template, "world-file");
    assert_config_is_supported("home/.gemini/settings.json", template, "world-file");
}

#[test]
fn codex_config_with_header_variables_is_locked_but_not_installed() {
    let template = r#"model = "some-model" # a comment
        [mcp_servers.local]
        command = "node"
        args = [NODE]
        env_vars = ["WHO"]
        startup_timeout_sec = 20.0
        [mcp_servers.local.env]
        GREETING = "${WHO}"
        [mcp_servers.off]
        command = "no-such-program"
        enabled = false
        [mcp_servers.remote]
        url = "URL"
        bearer_token_env_var = "TOKEN"
        env_http_headers = { X-Team = "UNSET" }"#;
    assert_config_is_supported(".codex/config.toml", template, "${WHO}");
    assert_config_is_supported("home/.codex/config.toml", template, "${WHO}");
}

#[test]
fn zed_config_is_locked_and_installed_with_flat_or_nested_commands() {
    let build_template = |local_entry: &str| {
        format!(
            r#"// Zed settings
            {{"vim_mode": true, "context_servers": {{
                "local": {local_entry},
                "extension": {{"source": "extension", "settings": {{}}}},
                "off": {{"command": "no-such-program", "enabled": false}},
                "remote": {{"url": "URL", "headers": {{"Authorization": "Bearer t0ken-value"}}}},
            }}}}"#
        )
    };
    let flat_entry = r#"{"command": "node", "args": [NODE], "env": {"GREETING": "new"}}"#;
    assert_config_is_supported(".zed/settings.json", &build_template(flat_entry), "new");

    let nested_entry = concat!(
        r#"{"command": {"path": "node", "args": [NODE], "env": {"GREETING": "old"}}, "#,
        r#""settings": {}}"#,
    );
    assert_config_is_supported(
        "home/.config/zed/settings.json",
        &build_template(nested_entry),
        "old",
    );
}

#[test]
fn cline_config_is_locked_and_installed() {
    let template = concat!(
        r#"{"mcpServers": {
        "local": {"command": "node", "args": [NODE], "env": {"GREETING": "${env:WHO}"}, "#,
        r#""autoApprove": ["a"], "disabled": false},
        "off": {"command": "no-such-program", "disabled": true, "timeout": 60},
        "remote": {"type": "streamableHttp", "url": "URL", "#,
        r#""headers": {"Authorization": "Bearer ${env:TOKEN}"}}}}"#,
    );
    assert_config_is_supported(
        "home/.cline/data/settings/cline_mcp_settings.json",
        template,
        "world",
    );
}

#[test]
fn definitions_of_one_server_in_two_files_must_agree() {
    let mut project = Project::new();
    project.set_env("WHO", "world");

    // Two entries that differ only in their clients' variable syntax agree.
    let mut entry = project.write_script("s", json!({"tools": []}));
    entry["env"] = json!({"GREETING": "${WHO}"});
    project.write_client_config(json!({"s": entry, "only": entry}));
    entry["env"] = json!({"GREETING": "${env:WHO}"});
    project.write_json(".vscode/mcp.json", json!({"servers": {"s": entry}}));
    project.write_file(".zed/settings.json", "{\"tab_size\": 2}");
    project.run_cli("lock", 0);
    project
        .run_cli("approve --yes --config .vscode/mcp.json", 0)
        .assert_output_contains(&["Nothing to approve"]);

    // `toolkeel.toml` has a conflicting command.
    project.write_config("\n[servers.s]\ncommand = 'other'");
    project.run_cli("check", 2).assert_output_contains(&[
        ".mcp.json:3",
        "toolkeel.toml:2",
        "`command`",
    ]);
    project.write_config("");

    // Another client's file has conflicting arguments.
    entry["args"][1] = "other.script".into();
    project.write_json(".vscode/mcp.json", json!({"servers": {"s": entry}}));
    project.run_cli("check", 2).assert_output_contains(&[
        ".mcp.json:3",
        ".vscode/mcp.json:1",
        "`args`",
    ]);
    project.run_cli("check --config .mcp.json", 0);
}

#[test]
fn user_level_config_is_not_discovered_from_a_subdirectory_of_home() {
    let project = Project::new();
    project.write_json(
        "home/.cursor/mcp.json",
        json!({"mcpServers": {"s": {"command": "x"}}}),
    );
    project.write_file("home/code/empty", "");

    let mut command = project.build_cli_command("lock");
    command.current_dir(project.path("home/code"));
    CommandOutput::run_command(&mut command, 2)
        .assert_output_contains(&["no servers are configured"]);
}

#[test]
fn server_disabled_in_local_settings_is_not_started_and_stays_locked() {
    let project = Project::with_scripted_servers([
        ("kept", json!({"tools": []})),
        ("declined", json!({"tools": []})),
    ]);
    project.run_cli("lock", 0);
    project.write_file("declined.script", "broken");
    project.write_file(
        ".claude/settings.local.json",
        r#"{"disabledMcpjsonServers": ["declined"]}"#,
    );

    assert_eq!(
        project.run_cli_json("check", 0)["unchecked"][0]["server"],
        "declined"
    );
    project.run_cli("approve --yes", 0);
    assert!(project.read_lock()["servers"]["declined"].is_object());
}
