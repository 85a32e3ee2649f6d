//! Tests of the `redact` policy, which removes a result field and its value from everything that
//! the model can read.

use serde_json::{Value, json};

use crate::harness::{
    Project, StdioClient, build_error_result, build_legacy_script, build_structured_result,
    build_text_result, build_tool, with_field,
};

const EMAIL: &str = "ann@example.com";

/// Builds a tool that has no arguments, and has `output_schema`.
fn build_tool_returning(name: &str, output_schema: Value) -> Value {
    with_field(build_tool(name, json!({})), "outputSchema", output_schema)
}

/// Starts a client for three tools. `typed` and `plain` redact `/rows/*/email`, and only `typed`
/// has an output schema. `open` redacts nothing.
fn start_redacting_client() -> (Project, StdioClient) {
    let row_schema =
        json!({"properties": {"name": {}, "email": {}}, "required": ["name", "email"]});
    let output_schema = json!({"type": "object", "properties": {"rows": {"items": row_schema}}});
    let tools = [
        build_tool_returning("typed", output_schema),
        build_tool("plain", json!({})),
        build_tool("open", json!({})),
    ];
    let config =
        "[servers.s.tools]\ntyped.redact = ['/rows/*/email']\nplain.redact = ['/rows/*/email']";
    let project = Project::with_stdio_upstream(build_legacy_script(&tools), config);
    let client = project.start_client("");
    (project, client)
}

#[test]
fn redacted_field_and_every_copy_of_its_value_are_removed_from_a_result() {
    let (_project, mut client) = start_redacting_client();
    // Tools are listed by name, so `typed` is last. Its schema must not require the removed field.
    let typed_tool = &client.list_tools()[2];
    assert_eq!(
        typed_tool["outputSchema"]["properties"]["rows"]["items"]["required"],
        json!(["name"])
    );

    // The value is copied into another field, into prose in another case, and into `_meta`.
    let rows = json!({"rows": [{"name": format!("Ann <{EMAIL}>"), "email": EMAIL}]});
    let result_with_prose = json!({
        "content": build_text_result("Write to ANN@example.com")["content"],
        "structuredContent": rows,
        "_meta": {"a": EMAIL},
    });
    for (name, result) in [
        ("typed", result_with_prose),
        ("plain", build_text_result(&rows)),
    ] {
        let response = client.call_with_result(name, result);
        response.assert_excludes("example.com");
        assert_eq!(
            response.expect_json_text(),
            json!({"rows": [{"name": "Ann <REDACTED>"}]})
        );
    }

    // The rows are JSON text inside a string.
    let nested_rows = build_structured_result(json!({"result": rows.to_string()}));
    client
        .call_with_result("plain", nested_rows)
        .assert_excludes(EMAIL)
        .expect_success();

    // A value is copied into an object key, and a number is copied into strings.
    let copies = json!({
        "rows": [{"email": EMAIL}, {"email": 15_551_234_567_u64}],
        "by": {EMAIL: "call 15551234567"},
        "to": "15551234567",
    });
    client
        .call_with_result("plain", build_structured_result(copies))
        .assert_excludes(EMAIL)
        .assert_excludes("555")
        .expect_success();
    // No notification, which could contain the value, has reached the client.
    assert!(
        client.buffered_messages.is_empty(),
        "{:?}",
        client.buffered_messages
    );
}

#[test]
fn result_in_which_the_redacted_field_cannot_be_located_is_withheld() {
    let (_project, mut client) = start_redacting_client();
    for result in [
        build_text_result(EMAIL),
        json!({"content": [{"type": "image", "data": EMAIL}]}),
        build_text_result(json!({"rows": EMAIL})),
    ] {
        client
            .call_with_result("plain", result)
            .assert_excludes(EMAIL)
            .assert_error_code("INVALID_RESULT", "withheld");
    }
    assert!(
        client.buffered_messages.is_empty(),
        "{:?}",
        client.buffered_messages
    );
}

#[test]
fn error_texts_and_log_messages_of_a_redacting_server_are_withheld() {
    let (_project, mut client) = start_redacting_client();
    client
        .call_with_result("plain", build_error_result(EMAIL))
        .assert_excludes(EMAIL);

    let log_message =
        json!({"method": "notifications/message", "params": {"level": "info", "data": EMAIL}});
    let behavior = json!({"before": [log_message], "error": {"code": 1, "message": EMAIL}});
    client
        .call_with_behavior("plain", json!({}), behavior)
        .assert_excludes(EMAIL);

    // A log message can be late, and arrive during the call of a tool that redacts nothing.
    client
        .call_with_behavior("open", json!({}), json!({"before": [log_message]}))
        .expect_success();
    assert!(
        client.buffered_messages.is_empty(),
        "{:?}",
        client.buffered_messages
    );
}

#[test]
fn tool_is_blocked_when_the_upstream_renames_its_redacted_field() {
    let build_field_script = |field: &str| {
        let output_schema = json!({"type": "object", "properties": {field: {"type": "string"}}});
        build_legacy_script(&[build_tool_returning("t", output_schema)])
    };
    let project = Project::with_stdio_upstream(
        build_field_script("email"),
        "servers.s.tools.t.redact = ['/email']",
    );
    let mut client = project.start_client("");
    client
        .call_with_result("t", build_structured_result(json!({})))
        .expect_success();

    project.replace_upstream_script(build_field_script("email_address"));
    project
        .start_client("")
        .call_tool("t", json!({}))
        .assert_error_code("CONTRACT_DRIFT", "redacted");
}

#[test]
fn tool_is_blocked_when_its_redaction_pointer_matches_no_field() {
    let closed_schema =
        json!({"type": "object", "properties": {"email": {}}, "additionalProperties": false});
    let project = Project::with_stdio_upstream(
        build_legacy_script(&[build_tool_returning("t", closed_schema)]),
        "servers.s.tools.t.redact = ['/emial']\nservers.s.tools.purge.scopes = ['a']",
    );
    let mut client = project.start_client("");

    client
        .call_tool("t", json!({}))
        .assert_error_code("FORBIDDEN", "`/emial`");
    project.wait_for_log("the lock has no `purge`");
}
