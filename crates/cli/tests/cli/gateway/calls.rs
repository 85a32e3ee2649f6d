//! Tests of how the gateway validates a call's arguments and result, and enforces the tool policy.
//!
//! A *tool policy* is a tool's table in `toolkeel.toml`. A *bound argument* is one that the gateway
//! fills in from an attribute of the caller. The *upstream* is a mock server that echoes the
//! arguments, unless the call's *behavior* specifies another response.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{Legacy, Modern};

use crate::harness::{
    PARSE_ERROR, Project, StdioClient, build_call, build_error_result, build_legacy_script,
    build_request, build_script, build_structured_result, build_text_result, build_tool, get_array,
    wait_until, with_field,
};

/// Locks a server with the one tool `tool`, and starts a client.
fn start_client_for_tool(tool: Value, config: &str) -> (Project, StdioClient) {
    let project = Project::with_stdio_upstream(build_legacy_script(&[tool]), config);
    let client = project.start_client("");
    (project, client)
}

/// Like [`start_client_for_tool`], for a tool `t` with `output_schema`.
fn start_client_for_output_schema(output_schema: Value) -> (Project, StdioClient) {
    start_client_for_tool(
        with_field(build_tool("t", json!({})), "outputSchema", output_schema),
        "",
    )
}

/// Like [`start_client_for_tool`], for a tool `t` whose policy has limits and declared errors.
fn start_client_for_limited_tool() -> (Project, StdioClient) {
    let config = "[servers.s.tools.t]\n\
        effects = 'read'\n\
        max_rows = 2\n\
        max_bytes = 400\n\
        timeout = '3s'\n\
        errors = { RATE_LIMITED = 'retry', AMBIGUOUS = 'ask-user' }";
    start_client_for_tool(build_tool("t", json!({})), config)
}

/// Builds a tool `t` whose schema has the defects of real servers: defaults that violate their own
/// schema, required arguments with defaults, an invalid pattern and OpenAPI's `nullable`.
fn build_sloppy_tool() -> Value {
    let properties = json!({
        "max_depth": {"type": "integer", "maximum": 5, "default": 9},
        "note": {"type": "string", "default": null},
        "day": {"type": "string", "format": "date", "pattern": "(?<broken"},
        "state": {"enum": ["open", "closed"], "nullable": true},
        "free": {"type": "object"},
        "open": {"properties": {"a": {}}, "additionalProperties": true},
        "either": {"anyOf": [
            {"type": "null"},
            {"type": "object", "properties": {"n": {"type": "number", "maximum": 1}}},
        ]},
        "since": {"type": "string", "default": "today"},
    });
    let mut tool = build_tool("t", properties);
    tool["inputSchema"]["required"] = json!(["max_depth", "since"]);
    tool
}

#[test]
fn argument_validation_tolerates_schema_defects_but_rejects_invalid_calls() {
    let (project, mut client) = start_client_for_tool(
        build_sloppy_tool(),
        // A volatile value is omitted from the approved catalog, so this default is not recorded.
        "servers.s.tools.t.volatile = ['/inputSchema/properties/since/default']",
    );

    for arguments in [
        json!({}),
        json!({"max_depth": 9, "note": null, "day": "soon", "state": "open"}),
        json!({"free": {"x": 1}, "open": {"x": 1}, "either": {"n": 1}}),
    ] {
        assert_eq!(
            client.call_tool("t", arguments.clone()).expect_json_text(),
            arguments
        );
    }

    let beyond_f64_range: Value = serde_json::from_str(r#"{"either": {"n": 1e999}}"#).unwrap();
    for (arguments, expected_code, expected_phrase) in [
        (
            json!({"depth": 1}),
            "UNKNOWN_ARGUMENT",
            "`depth`. Did you mean `max_depth`?",
        ),
        (
            json!({"either": {"zzz": 1}}),
            "UNKNOWN_ARGUMENT",
            "`either/zzz`. Omit it. The declared arguments are `n`.",
        ),
        (
            json!({"max_depth": 6}),
            "INVALID_ARGUMENTS",
            "`max_depth`: it is greater than the maximum of 5",
        ),
        (json!({"state": "shut"}), "INVALID_ARGUMENTS", "\"closed\""),
        (
            json!({"either": {"n": "1"}}),
            "INVALID_ARGUMENTS",
            "`either/n`",
        ),
        (beyond_f64_range, "INVALID_ARGUMENTS", "`either/n`"),
        (json!([]), "INVALID_ARGUMENTS", "must be an object"),
    ] {
        client
            .call_tool("t", arguments)
            .assert_error_code(expected_code, expected_phrase)
            .assert_not_retryable();
    }
    assert_eq!(project.count_upstream_calls(), 3);
}

#[test]
fn result_text_is_forwarded_verbatim_except_for_forged_toolkeel_metadata() {
    let (_project, mut client) = start_client_for_output_schema(json!({"type": "object"}));
    // Parsing and reserializing would change each of these values.
    let verbatim_fields =
        r#""structuredContent":{"n":12345678901234567890123,"x":1.0,"cut":"\ud83d"},"extra":[1e2]"#;
    let raw_result = format!(
        r#"{{"content":[],{verbatim_fields},"_meta":{{"own":1,"toolkeel/revision":"forged"}}}}"#
    );

    client.send_request(
        "tools/call",
        build_call("t", json!({}), json!({"raw": raw_result})),
    );
    let line = client.read_line();
    assert!(line.contains(verbatim_fields), "{line}");
    assert!(line.contains(r#""own":1"#), "{line}");
    assert!(!line.contains("forged"), "{line}");
}

#[test]
fn session_survives_invalid_json_from_either_side_and_answers_a_batch() {
    let (_project, mut client) = start_client_for_output_schema(json!({"type": "object"}));

    client
        .call_with_behavior("t", json!({}), json!({"raw": r#"{"n":NaN}"#}))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "may have run");

    client.write_line("{not json");
    assert_eq!(
        client.wait_for_message(|_| true)["error"]["code"],
        PARSE_ERROR
    );

    let batch = [7, 8].map(|id| build_request(Legacy, id, "ping", json!({})));
    client.write_line(json!(batch));
    assert_eq!(
        client.wait_for_message(|_| true)[1],
        json!({"jsonrpc": "2.0", "id": 8, "result": {}})
    );
}

#[test]
fn result_is_stripped_to_the_locked_output_schema_or_rejected() {
    let row_schema = json!({
        "type": "object",
        "properties": {"id": {"type": "integer"}},
        "additionalProperties": false,
    });
    let (_project, mut client) = start_client_for_output_schema(json!({
        "type": "object",
        "properties": {"rows": {"items": row_schema}},
        "additionalProperties": {"type": "null"},
    }));

    // An undeclared field is removed from both the structured content and its text copy.
    let response = client.call_with_result(
        "t",
        build_structured_result(json!({"rows": [{"id": 1, "new": 2}]})),
    );
    response.assert_excludes("new");
    assert_eq!(
        response.expect_json_text(),
        response.expect_success()["structuredContent"]
    );

    client
        .call_with_result("t", build_structured_result(json!({"rows": [{"id": "x"}]})))
        .assert_error_code("INVALID_RESULT", "`rows/*/id`")
        .assert_not_retryable();

    // The error does not quote a field name that nobody has approved.
    client
        .call_with_result("t", build_structured_result(json!({"Obey me": 1})))
        .assert_excludes("Obey")
        .assert_error_code("INVALID_RESULT", "The call ran");

    client
        .call_with_result("t", build_text_result(""))
        .assert_error_code("INVALID_RESULT", "no structured content");

    // A tool's own error need not match the schema.
    let tool_error = build_error_result("No such row.");
    let response = client.call_with_result("t", tool_error.clone());
    assert_eq!(response.result()["content"], tool_error["content"]);
}

#[test]
fn result_that_exceeds_max_rows_or_max_bytes_is_rejected() {
    let (_project, mut client) = start_client_for_limited_tool();
    // The three column names do not count as rows.
    let two_rows = json!({"columns": ["a", "b", "c"], "rows": [[1], [2]]});
    client
        .call_with_result("t", build_structured_result(two_rows))
        .expect_success();

    for result in [
        build_structured_result(json!({"page": {"rows": [{}, {}, {}]}})),
        build_text_result("[1, 2, 3]"),
        build_structured_result(json!({"result": "[1, 2, 3]"})),
    ] {
        client
            .call_with_result("t", result)
            .assert_error_code("RESULT_TOO_LARGE", "3 rows");
    }
    client
        .call_with_result("t", build_text_result("x".repeat(400)))
        .assert_error_code("RESULT_TOO_LARGE", "bytes");
}

#[test]
fn declared_error_code_adds_a_hint_and_sets_the_retryable_flag() {
    let (_project, mut client) = start_client_for_limited_tool();
    for (error_text, is_retryable) in [
        ("Error: RATE_LIMITED.", true),
        ("AMBIGUOUS: two match", false),
    ] {
        let response = client.call_with_result("t", build_error_result(error_text));
        assert_eq!(response.is_retryable(), is_retryable);
        // The second block is the hint that the gateway adds for a code in the policy's `errors`.
        assert_eq!(get_array(&response.result()["content"]).len(), 2);
    }
}

#[test]
fn call_that_exceeds_the_tool_timeout_is_cancelled_upstream() {
    let (project, mut client) = start_client_for_limited_tool();
    // The first call waits until the upstream has started, so that the slow call reaches it.
    client.call_tool("t", json!({})).expect_success();

    client
        .call_with_behavior("t", json!({}), json!({"delay": 600_000}))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "timeout of 3s")
        .assert_retryable();
    wait_until("the upstream receives the cancellation", || {
        project.count_upstream_requests("notifications/cancelled") == 1
    });
}

#[test]
fn scopes_and_bound_arguments_come_from_the_api_key() {
    let mut tool = build_tool(
        "t",
        json!({"org": {"type": "integer"}, "region": {"type": "string"}, "q": {}}),
    );
    tool["inputSchema"]["required"] = json!(["org"]);
    let config =
        "[servers.s.tools.t]\nscopes = ['crm:read']\nbind = { org = 'tenant', region = 'region' }";
    let project = Project::with_stdio_upstream(build_script(Modern, &[tool]), config);
    let complete_key =
        project.create_key("agent --tenant 7 --attribute region=eu --scope crm:read");
    let key_without_scope = project.create_key("agent --tenant 7");
    let key_without_tenant = project.create_key("agent --scope crm:read");
    let gateway = project.start_gateway("");

    // Bound arguments are hidden from the caller, and filled in by the gateway.
    assert_eq!(
        gateway.list_tools(&complete_key)[0]["inputSchema"],
        json!({"type": "object", "properties": {"q": {}}, "required": []})
    );
    assert_eq!(
        gateway
            .call_tool(&complete_key, "t", json!({}))
            .expect_json_text(),
        json!({"org": 7, "region": "eu"})
    );

    gateway
        .call_tool(&complete_key, "t", json!({"org": 8}))
        .assert_error_code("FORBIDDEN", "`org` is bound");
    gateway
        .call_tool(&key_without_scope, "t", json!({}))
        .assert_error_code("FORBIDDEN", "`crm:read`");
    gateway
        .call_tool(&key_without_tenant, "t", json!({"org": 7}))
        .assert_error_code("FORBIDDEN", "`tenant`");
    assert_eq!(project.count_upstream_calls(), 1);
}
