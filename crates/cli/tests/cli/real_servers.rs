//! Tests of `lock` and `check` against published servers, and against servers on the official SDKs
//! of both protocol generations.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28. The lock stores that generation as `era`. A finding's *witness* is a call that
//! demonstrates the breaking change.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    FixtureServer, Project, build_stdio_entry, collect_strings, get_array, node_fixture_path,
    python_path, repository_path,
};

/// Builds the entry that runs the installed npm package file `script_path` with `arguments`.
fn build_package_entry(script_path: &str, arguments: &[&str]) -> Value {
    let program = node_fixture_path(&format!("node_modules/{script_path}"));
    build_stdio_entry(&[&["node", &program], arguments].concat())
}

#[test]
fn published_servers_lock_reproducibly_and_pass_check() {
    let project = Project::new();
    project.commit_all();
    let git_server = repository_path(".cache/python-modern/bin/mcp-server-git");
    project.write_client_config(json!({
        "everything-legacy": build_package_entry("everything-legacy/dist/index.js", &["stdio"]),
        "everything-modern": build_package_entry("everything-modern/dist/index.js", &["stdio"]),
        "filesystem-legacy": build_package_entry("filesystem-legacy/dist/index.js", &["."]),
        "filesystem-modern": build_package_entry("filesystem-modern/dist/index.js", &["."]),
        "git-modern": build_stdio_entry(&[&git_server, "--repository", "."]),
    }));
    project.run_cli("lock --timeout 3m", 0);
    let lock_text = project.read_file("toolkeel.lock");
    let lock = project.read_lock();

    for (name, server) in lock["servers"].as_object().unwrap() {
        let (package, generation) = name.split_once('-').unwrap();
        let expected_tool = match package {
            "everything" => "echo",
            "filesystem" => "read_text_file",
            _ => "git_status",
        };
        assert_eq!(server["era"], generation, "{name}");
        assert!(
            collect_strings(&server["tools"], "name").contains(&expected_tool.to_owned()),
            "{name}"
        );
    }

    let everything_server = &lock["servers"]["everything-legacy"];
    assert!(everything_server["instructions"].is_string());
    assert!(everything_server["prompts"][0].is_object());
    assert!(everything_server["resourceTemplates"][0].is_object());
    // The server lists this tool only to a client that offers sampling.
    let tool_names = collect_strings(&everything_server["tools"], "name");
    assert!(tool_names.contains(&"trigger-sampling-request".to_owned()));

    // The lock contains neither launch commands nor local paths.
    let project_directory = project.path("").display().to_string();
    for local_detail in [
        "tests/fixtures",
        "--repository",
        project_directory.trim_end_matches('/'),
    ] {
        assert!(!lock_text.contains(local_detail), "{local_detail}");
    }

    project
        .run_cli("check --timeout 3m", 0)
        .assert_output_contains(&["Verdict: none. No change in 5 servers."]);

    fs::remove_file(project.path("toolkeel.lock")).unwrap();
    project.run_cli("lock --timeout 3m", 0);
    assert_eq!(project.read_file("toolkeel.lock"), lock_text);
}

#[test]
fn check_reports_the_renamed_argument_of_a_playwright_upgrade() {
    let project = Project::new();
    project.write_client_config(
        json!({"playwright": build_package_entry("playwright-before/cli.js", &[])}),
    );
    project.run_cli("lock", 0);
    project.write_client_config(
        json!({"playwright": build_package_entry("playwright-after/cli.js", &[])}),
    );

    let report = project.run_cli_json("check", 1);
    let rename = get_array(&report["findings"])
        .iter()
        .find(|finding| finding["tool"] == "browser_click" && finding["rule"] == "argument-renamed")
        .unwrap();
    assert_eq!(rename["message"], "`ref` is now `target`");
    assert_eq!(rename["witness"], json!({"ref": "a"}));
    assert_eq!(rename["failure"], "rejected");

    project.run_cli("approve --yes", 0);
    project.run_cli("check", 0);
}

/// Configures the SDK server that `program` starts as `notes`. `transport` is its last argument.
/// Unless that is `stdio`, the server is also started and returned.
fn deploy_sdk_server(
    project: &Project,
    program: &[&str],
    transport: &str,
) -> Option<FixtureServer> {
    let argv = [program, &[transport]].concat();
    if transport == "stdio" {
        project.write_client_config(json!({"notes": build_stdio_entry(&argv)}));
        return None;
    }

    let server = project.start_server(&argv);
    let url_path = if transport == "sse" { "/sse" } else { "/mcp" };
    project.write_client_config(json!({"notes": {"url": server.url(url_path)}}));
    Some(server)
}

/// On each of `transports`, locks an SDK server, renames its argument, and asserts that `check`
/// reports the rename.
#[track_caller]
fn assert_rename_is_detected(program: &[&str], generation: &str, transports: &[&str]) {
    for &transport in transports {
        let mut project = Project::new();
        let _old_server = deploy_sdk_server(&project, program, transport);
        project
            .run_cli("lock", 0)
            .assert_output_contains(&["Locked notes: 1 tool, 1 prompt, instructions."]);
        let expected_generation = if transport == "sse" {
            "legacy"
        } else {
            generation
        };
        assert_eq!(
            project.read_lock()["servers"]["notes"]["era"],
            expected_generation,
            "{transport}"
        );
        project.run_cli("check", 0);

        // The fixture takes the name of its argument from this variable.
        project.set_env("ARGUMENT", "id");
        let _new_server = deploy_sdk_server(&project, program, transport);
        let findings = &project.run_cli_json("check", 1)["findings"];
        assert_eq!(
            collect_strings(findings, "message"),
            ["`note_id` is now `id`"],
            "{transport}"
        );
        assert_eq!(findings[0]["witness"], json!({"note_id": "a"}));
    }
}

#[test]
fn check_detects_a_rename_on_the_legacy_typescript_sdk() {
    let program = ["node", &node_fixture_path("sdk-legacy.ts")];
    assert_rename_is_detected(&program, "legacy", &["stdio", "http", "json", "sse"]);
}

#[test]
fn check_detects_a_rename_on_the_modern_typescript_sdk() {
    let program = ["node", &node_fixture_path("sdk-modern.ts")];
    assert_rename_is_detected(&program, "modern", &["stdio", "http"]);
}

#[test]
fn check_detects_a_rename_on_the_legacy_python_sdk() {
    let script = repository_path("tests/fixtures/python/sdk_server.py");
    assert_rename_is_detected(
        &[&python_path("legacy"), &script],
        "legacy",
        &["stdio", "http", "sse"],
    );
}

#[test]
fn check_detects_a_rename_on_the_modern_python_sdk() {
    let script = repository_path("tests/fixtures/python/sdk_server.py");
    assert_rename_is_detected(
        &[&python_path("modern"), &script],
        "modern",
        &["stdio", "http"],
    );
}

#[test]
fn modern_server_that_starts_slowly_is_not_mistaken_for_a_legacy_one() {
    let project = Project::new();
    // The delay exceeds the timeout of the probe for the modern generation.
    let delayed_start = "sleep 6; exec node \"$0\" stdio";
    let entry = build_stdio_entry(&[
        "sh",
        "-c",
        delayed_start,
        &node_fixture_path("sdk-modern.ts"),
    ]);
    project.write_client_config(json!({"slow": entry}));

    assert_eq!(project.run_cli_json("snapshot slow", 0)["era"], "modern");
}
