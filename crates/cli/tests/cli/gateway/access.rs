//! Tests that secrets reach only their own server, and that callers get only the access that their
//! keys grant.
//!
//! The *upstream* is a mock server named `s`, which a JSON *script* configures. A *scope* is a
//! permission that a tool requires and an API key grants. A *guard* is a setting that restricts a
//! tool, such as a scope or a redaction.
//!
//! `start_gateway` runs `toolkeel serve` (HTTP, all servers), and `start_client` runs `toolkeel run
//! s` (stdio, one server). A *redaction* removes a field from a tool's results.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::Legacy;

use crate::harness::{
    Project, build_described_tool, build_initialize_params, build_legacy_script, build_request,
    build_text_result, build_tool, build_upstream_entry, collect_strings, format_bearer_header,
    node_fixture_path, with_field,
};

/// Builds the script of a server with the tools `open` and `restricted`.
fn build_two_tool_script() -> Value {
    build_legacy_script(&[
        build_tool("open", json!({})),
        build_tool("restricted", json!({})),
    ])
}

/// Builds the entry of the stdio upstream, with the environment variables `variables`.
fn build_entry_with_env(variables: Value) -> Value {
    with_field(build_upstream_entry("s.script"), "env", variables)
}

#[test]
fn stdio_server_inherits_neither_toolkeel_secrets_nor_those_of_other_servers() {
    let mut project = Project::new();
    // The fixture replaces each name with the value of that variable in its own process.
    let template = "store[$TOOLKEEL_STORE] hook[$HOOK_PATH] other[$OTHER_SETTING] \
        own[$OWN_SETTING] plain[$PLAIN_SETTING]";
    project.replace_upstream_script(with_field(
        build_two_tool_script(),
        "callResult",
        build_text_result(template),
    ));
    project.write_client_config(json!({
        "s": build_entry_with_env(json!({"OWN_SETTING": "${OWN_SETTING}"})),
        "other": build_entry_with_env(json!({"SETTING": "${OTHER_SETTING}"})),
    }));
    let receiver = project.start_server(&["node", &node_fixture_path("webhook.ts"), "unused"]);
    project.write_config(format!(
        "[[alerts]]\nwebhook = '{}${{HOOK_PATH}}'",
        receiver.url("/")
    ));
    project.set_env("TOOLKEEL_STORE", "sqlite:private.db");
    for name in ["HOOK_PATH", "OTHER_SETTING", "OWN_SETTING", "PLAIN_SETTING"] {
        project.set_env(name, "x");
    }
    project.run_cli("lock", 0);

    let params = json!({"name": "open"});
    let serve_response = project
        .start_gateway("--no-auth")
        .call_with_params("", params.clone());
    assert_eq!(
        serve_response.expect_success()["content"][0]["text"],
        // The store URL and the variables that a webhook or another server uses are withheld.
        "store[] hook[] other[] own[x] plain[x]"
    );

    // `run` serves one server, so it does not withhold the variables of the others.
    let run_response = project.start_client("").call_with_params(params);
    assert_eq!(
        run_response.expect_success()["content"][0]["text"],
        "store[] hook[] other[x] own[x] plain[x]"
    );
}

#[test]
fn credential_is_masked_in_a_result_and_in_its_replay_without_breaking_the_json() {
    let project = Project::with_stdio_upstream(build_two_tool_script(), "");
    let variables = json!({"A_PROJECT_KEY": "12345678", "API_TOKEN": "12345678"});
    project.write_client_config(json!({"s": build_entry_with_env(variables)}));
    let mut client = project.start_client("");

    let result = with_field(
        build_text_result("token 12345678"),
        "structuredContent",
        json!({"id": 4_412_345_678_u64, "count": 7}),
    );
    // The second call repeats the idempotency key `k`, so it gets the stored result. The number
    // `id` contains the credential, so it must become a string to remain valid JSON.
    for _ in 0..2 {
        let response = client.call_with_key("open", "k", json!({}), json!({"result": result}));
        response.assert_excludes("12345678");
        assert_eq!(
            response.expect_success()["structuredContent"],
            json!({"id": "44REDACTED", "count": 7})
        );
    }
}

#[test]
fn password_that_is_a_common_word_is_masked_only_where_it_is_used_as_a_credential() {
    let project = Project::new();
    let tool = build_described_tool("query", "Queries a postgres database.");
    project.replace_upstream_script(build_legacy_script(&[tool]));
    project.write_client_config(
        json!({"s": build_entry_with_env(json!({"DB_PASSWORD": "postgres"}))}),
    );
    project.run_cli("lock", 0);

    let result = build_text_result("postgres says: postgres://app:postgres@db/shop");
    let response = project.start_client("").call_with_behavior(
        "query",
        json!({"id": "1"}),
        json!({"result": result}),
    );
    assert_eq!(
        response.expect_success()["content"][0]["text"],
        "postgres says: postgres://app:REDACTED@db/shop"
    );
}

#[test]
fn api_key_grants_access_only_to_its_servers() {
    let project = Project::with_stdio_upstream(build_two_tool_script(), "");
    // A key that is created while the project has one server is for that server only.
    let early_key = project.create_key("early");
    let entry = build_entry_with_env(json!({}));
    project.write_client_config(json!({"s": entry, "other": entry}));
    project.run_cli("lock", 0);

    project
        .run_cli("keys create agent", 2)
        .assert_output_contains(&["--server NAME", "--all-servers"]);
    project
        .run_cli("keys create agent --server othr", 2)
        .assert_output_contains(&["othr"]);
    // Each case has an API key, and its expected HTTP statuses at `s` and at `other`.
    let cases = [
        (early_key, [200, 403]),
        (project.create_key("one --server other"), [403, 200]),
        (
            project.create_key("both --server s --server other"),
            [200, 200],
        ),
        (project.create_key("all --all-servers"), [200, 200]),
    ];
    project
        .run_cli("keys list", 0)
        .assert_output_contains(&["server other", "all servers"]);

    let gateway = project.start_gateway("");
    let body = build_request(Legacy, 1, "initialize", build_initialize_params()).to_string();
    for (api_key, expected_statuses) in cases {
        let headers = [format_bearer_header(&api_key)];
        let statuses = ["/mcp/s", "/mcp/other"]
            .map(|path| gateway.send_request("POST", path, &headers, &body).status);
        assert_eq!(statuses, expected_statuses);
    }
}

#[test]
fn tool_list_has_only_the_tools_that_the_caller_scopes_allow() {
    let project = Project::with_stdio_upstream(
        build_two_tool_script(),
        "servers.s.tools.restricted.scopes = ['admin']",
    );
    let user_key = project.create_key("user");
    let admin_key = project.create_key("admin --scope admin");
    let gateway = project.start_gateway("");

    assert_eq!(
        collect_strings(&gateway.list_tools(&user_key), "name"),
        ["open"]
    );
    assert_eq!(
        collect_strings(&gateway.list_tools(&admin_key), "name"),
        ["open", "restricted"]
    );
}

#[test]
fn resources_of_a_guarded_server_require_resource_scopes_and_reads_are_logged() {
    let project = Project::with_stdio_upstream(build_two_tool_script(), "");
    let read_resource = |flags: &str| {
        let mut client = project.start_client(flags);
        let response = client.call_method("resources/read", json!({"uri": "record://private-id"}));
        client.shut_down();
        response.to_string()
    };
    assert!(read_resource("").contains("a record"));

    // A resource could expose what a tool's guard protects, so any guard blocks all resources.
    for guard in ["scopes = ['admin']", "redact = ['/email']"] {
        project.write_config(format!("servers.s.tools.restricted.{guard}"));
        assert!(read_resource("").contains("resource_scopes"), "{guard}");
    }
    let list_response = project
        .start_client("")
        .call_method("resources/list", json!({}));
    assert_eq!(list_response["result"]["resources"], json!([]));

    project.write_config(
        project.read_file("toolkeel.toml") + "\nservers.s.resource_scopes = ['files']",
    );
    assert!(read_resource("--scope admin").contains("needs the scope `files`"));
    assert!(read_resource("--scope files").contains("a record"));

    assert_eq!(project.count_upstream_requests("resources/read"), 2);
    project
        .run_cli("log", 0)
        .assert_output_contains(&["s/resources/read  ok", "s/resources/read  FORBIDDEN"])
        .assert_output_excludes("private-id");
}
