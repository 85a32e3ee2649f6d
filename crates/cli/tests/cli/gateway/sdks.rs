//! Tests of the gateway with the official conformance suite and the official SDKs' clients and
//! servers.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28. The *upstream* is the server behind the gateway.

use std::fs;

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{Legacy, Modern};

use crate::harness::{
    BINARY, FixtureServer, LEGACY_VERSION, MODERN_VERSION, Project, build_stdio_entry,
    node_fixture_path, python_path, repository_path,
};

/// Creates a project whose locked server is `conformance-server.ts`. `transport` is `http`, `stdio`
/// or `legacy-stdio`; only the last is a legacy server. An HTTP server is returned too.
fn create_conformance_project(transport: &str) -> (Project, Option<FixtureServer>) {
    let project = Project::new();
    let argv = [
        "node",
        &node_fixture_path("conformance-server.ts"),
        transport,
    ];
    let http_server = (transport == "http").then(|| project.start_server(&argv));
    let entry = match &http_server {
        Some(server) => json!({"url": server.url("/mcp")}),
        None => build_stdio_entry(&argv),
    };
    project.write_client_config(json!({"s": entry}));
    project.run_cli("lock", 0);

    let is_legacy = project.read_lock()["servers"]["s"]["era"] == "legacy";
    assert_eq!(is_legacy, transport == "legacy-stdio");
    (project, http_server)
}

/// Runs the conformance suite for `protocol_version` against the gateway, and asserts that it has
/// `expected_scenario_count` required scenarios, all of which pass.
#[track_caller]
fn assert_conformance(
    upstream_transport: &str,
    protocol_version: &str,
    expected_scenario_count: usize,
) {
    let (project, _server) = create_conformance_project(upstream_transport);
    let gateway = project.start_gateway("--no-auth");
    let suite_directory = node_fixture_path("node_modules/@modelcontextprotocol/conformance");
    let program = format!("{suite_directory}/dist/index.js");
    project.run_program(&[
        "node",
        &program,
        "server",
        "--url",
        &gateway.url(),
        "--requirements",
        protocol_version,
        "-o",
        "results",
    ]);

    let requirements = fs::read_to_string(format!(
        "{suite_directory}/requirements/{protocol_version}.yaml"
    ))
    .unwrap();
    let scenarios: Vec<_> = requirements
        .lines()
        .skip_while(|&line| line != "server:")
        .skip(1)
        .map_while(|line| line.strip_prefix("  - "))
        .collect();
    assert_eq!(scenarios.len(), expected_scenario_count);

    // The suite's exit status passes a scenario that it could not check, or that has only warnings.
    // So each scenario's results, in a directory named for it and the date, are read too.
    let result_directories: Vec<_> = fs::read_dir(project.path("results"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    for scenario in scenarios {
        let name_prefix = format!("/server-{scenario}-20");
        let directory = result_directories
            .iter()
            .find(|path| path.to_string_lossy().contains(&name_prefix))
            .expect(scenario);
        let checks: Vec<Value> =
            serde_json::from_slice(&fs::read(directory.join("checks.json")).unwrap()).unwrap();
        let has_status = |status: &str| checks.iter().any(|check| check["status"] == status);
        let has_defect = ["FAILURE", "WARNING", "SKIPPED"]
            .into_iter()
            .any(has_status);
        assert!(
            has_status("SUCCESS") && !has_defect,
            "{scenario}: {checks:#?}"
        );
    }
}

#[test]
fn modern_conformance_scenarios_pass_with_a_modern_upstream() {
    assert_conformance("http", MODERN_VERSION, 37);
}

#[test]
fn legacy_conformance_scenarios_pass_with_a_legacy_upstream() {
    assert_conformance("legacy-stdio", LEGACY_VERSION, 30);
}

#[test]
fn legacy_conformance_scenarios_pass_with_a_modern_upstream() {
    assert_conformance("http", LEGACY_VERSION, 30);
}

/// Runs the SDK client that `argv` starts, and asserts its report of what it has observed.
#[track_caller]
fn assert_sdk_client_works(project: &Project, argv: &[&str]) {
    let report: Value = serde_json::from_str(&project.run_program(argv)).unwrap();
    let context = format!("{argv:?}: {report}");
    assert!(report["tools"].as_u64() > Some(20), "{context}");
    assert_eq!(report["progress"], 3, "{context}");

    // `asked` is the result of a tool that uses elicitation, sampling and roots.
    for (field, expected_phrase) in [
        ("asked", "Ann"),
        ("asked", "Paris"),
        ("asked", "file:///project"),
        ("asked", "toolkeel/contract"),
        ("refused", "Did you mean `prompt`?"),
        ("prompt", "a and b"),
        ("resource", "static-text"),
    ] {
        assert!(
            report[field].to_string().contains(expected_phrase),
            "{context}"
        );
    }

    // Only the TypeScript client reports log messages and resource updates.
    if argv[0] == "node" {
        assert_eq!(report["logs"], 3, "{context}");
        assert_eq!(report["updates"], 1, "{context}");
    }
}

/// Runs the legacy and the modern client of each SDK over both HTTP and stdio, and one client over
/// HTTP+SSE.
#[track_caller]
fn assert_all_sdk_clients_work(upstream_transport: &str) {
    let (mut project, _server) = create_conformance_project(upstream_transport);
    project.set_env("KEY", project.create_key("agent"));
    let gateway = project.start_gateway("");
    let url = gateway.url();
    let typescript_client = node_fixture_path("sdk-client.ts");
    let python_client = repository_path("tests/fixtures/python/sdk_client.py");

    let clients: [&[&str]; _] = [
        &["node", &typescript_client, "legacy"],
        &["node", &typescript_client, "modern"],
        &[&python_path("legacy"), &python_client],
        &[&python_path("modern"), &python_client],
    ];
    let endpoints: [&[&str]; _] = [&[&url], &[BINARY, "run", "s"]];
    for client in clients {
        for endpoint in endpoints {
            assert_sdk_client_works(&project, &[client, endpoint].concat());
        }
    }
    assert_sdk_client_works(&project, &["node", &typescript_client, "sse", &url]);
}

#[test]
fn sdk_clients_work_with_a_legacy_stdio_upstream() {
    assert_all_sdk_clients_work("legacy-stdio");
}

#[test]
fn sdk_clients_work_with_a_modern_stdio_upstream() {
    assert_all_sdk_clients_work("stdio");
}

#[test]
fn sdk_clients_work_with_a_modern_http_upstream() {
    assert_all_sdk_clients_work("http");
}

#[test]
fn gateway_calls_python_and_typescript_upstreams_on_each_http_transport() {
    let python_server = repository_path("tests/fixtures/python/sdk_server.py");
    let typescript_server = node_fixture_path("sdk-legacy.ts");
    for (argv, url_path) in [
        (
            [python_path("legacy").as_str(), &python_server, "http"],
            "/mcp",
        ),
        ([&python_path("modern"), &python_server, "http"], "/mcp"),
        (["node", &typescript_server, "json"], "/mcp"),
        (["node", &typescript_server, "sse"], "/sse"),
    ] {
        let project = Project::new();
        let server = project.start_server(&argv);
        project.write_client_config(json!({"s": {"url": server.url(url_path)}}));
        project.run_cli("lock", 0);

        for generation in [Legacy, Modern] {
            project
                .start_client_speaking(generation)
                .call_tool("get_note", json!({"note_id": "a"}))
                .expect_success();
        }
        assert_eq!(project.read_log(), "", "{argv:?}");
    }
}
