//! Tests of `toolkeel lint` on whole projects and on published servers.
//!
//! A *target* is a model provider whose limits on tools are checked. *Poisoning* is catalog text
//! that tries to instruct the model.

use serde_json::{Value, json};

use crate::harness::{
    Project, build_stdio_entry, build_tool_requiring, collect_strings, node_fixture_path,
};

/// A Node.js program that acts as an npm registry with three versions of the package `pkg`.
const NPM_REGISTRY_SCRIPT: &str = r#"
    const versions = Object.fromEntries(
        ["1.2.3", "1.10.0", "2.0.0"].map(version => [version, {name: "pkg", version}]));
    const body = JSON.stringify({name: "pkg", "dist-tags": {latest: "2.0.0"}, versions});
    const server = require("http").createServer(
        (_, response) => response.setHeader("content-type", "application/json").end(body));
    server.listen(0, "127.0.0.1", () => console.log(server.address().port));"#;

#[test]
fn lint_finds_no_poisoning_in_published_servers_but_rejects_them_for_a_strict_target() {
    let project = Project::new();
    for server in [
        "playwright-after/cli.js",
        "everything-modern/dist/index.js stdio",
        "filesystem-modern/dist/index.js .",
    ] {
        let source = format!(
            "'stdio:node {}/{server}'",
            node_fixture_path("node_modules")
        );
        project
            .run_cli(&format!("lint {source}"), 0)
            .assert_output_excludes("poison-");

        let rules = project.list_finding_rules(&format!("lint {source} --target openai-strict"), 1);
        assert!(rules.contains(&"target-schema-rejected".into()));
    }
}

#[test]
fn lint_checks_prefixed_name_lengths_tool_counts_and_collisions_across_servers() {
    let build_tools = |prefix: &str| -> Value {
        (0..70)
            .map(|index| build_tool_requiring(&format!("{prefix}{index}"), "id"))
            .collect()
    };
    let long_prefix = "a".repeat(50);
    let project = Project::with_scripted_servers([
        ("first-of-two", json!({"tools": build_tools(&long_prefix)})),
        ("b", json!({"tools": build_tools("b")})),
    ]);
    project.run_cli("lock", 0);

    // The long names exceed 64 characters only once the client has added the server's prefix.
    project
        .run_cli("lint --target gemini,anthropic", 0)
        .assert_output_contains(&["only 64 are safe"]);
    project.run_cli("lint --target anthropic --fail-on warning", 1);
    project.run_cli("lint b --target openai", 0);
    project
        .run_cli("lint --offline --target openai", 1)
        .assert_output_contains(&[
            &format!("mcp__first-of-two__{long_prefix}0"),
            "there are 140 tools",
        ]);

    // This name differs from one on the other server only by an underscore.
    let similar_tool = build_tool_requiring(&format!("{long_prefix}_0"), "id");
    project.write_script("b", json!({"tools": [similar_tool]}));
    let findings = &project.run_cli_json("lint", 0)["findings"];
    assert_eq!(collect_strings(findings, "rule"), ["name-collision"]);
    assert_eq!(collect_strings(findings, "severity"), ["warning"]);
}

#[test]
fn lint_suggests_pinning_a_launch_command_to_the_version_that_would_run() {
    let mut project = Project::new();
    project.commit_all();
    let commit = project.run_program(&["git", "rev-parse", "HEAD"]);
    let git_url = format!("git+file://{}", project.path("").display());
    let registry = project.start_server(&["node", "-e", NPM_REGISTRY_SCRIPT]);
    project.set_env("npm_config_registry", registry.url("/"));

    // Each server runs the script. The launch command is only appended to its arguments.
    project.write_script("s", json!({"tools": []}));
    let build_entry = |launch_command: &str| {
        let mut argv = vec![
            "node".to_owned(),
            node_fixture_path("scripted-stdio.ts"),
            "s.script".to_owned(),
        ];
        argv.extend(shlex::split(launch_command).unwrap());
        build_stdio_entry(&argv)
    };
    project.write_client_config(json!({
        "a": build_entry("npx -y pkg --token s3cr3t-value"),
        "b": build_entry("npx -y pkg@^1"),
        "c": build_entry(&format!("uvx --from {git_url} tool")),
    }));

    let findings = &project.run_cli_json("lint", 0)["findings"];
    let suggestions = collect_strings(findings, "evidence");
    let expected_suffixes = [
        "npx -y pkg@2.0.0 --token REDACTED",
        "npx -y pkg@1.10.0",
        &format!("{git_url}@{} tool", commit.trim()),
    ];
    assert_eq!(suggestions.len(), 3, "{suggestions:?}");
    for (suggestion, expected_suffix) in suggestions.iter().zip(expected_suffixes) {
        assert!(suggestion.ends_with(expected_suffix), "{suggestions:?}");
    }
    assert_eq!(findings[0]["file"], ".mcp.json");
    assert_eq!(findings[0]["line"], 3);
}
