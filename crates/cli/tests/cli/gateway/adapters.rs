//! Tests of adapters, which translate calls and results between two revisions of a server.
//!
//! A *revision* is an approved version of a server's catalog, and a *pinned* caller may use only
//! one revision. A *witness* is a call that demonstrates a breaking change. The *upstream* is a
//! mock server named `s`, which a JSON *script* configures. By default it echoes the arguments that
//! reach it.
//!
//! `adapt` records the live catalog in the *lock* (`toolkeel.lock`) as a new revision, and writes
//! an adapter. Its report lists as `unbridged` the breaking changes that the adapter does not
//! resolve. A *consumer* is a named client, and a *retired* revision is no longer served.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::Modern;

use crate::harness::{
    CallResponse, INVALID_PARAMS, Project, StdioClient, build_call, build_legacy_script,
    build_script, build_structured_result, build_text_result, build_tool, with_field,
};

/// The names and the enum value in which the releases of the invoice tool differ.
#[derive(Clone, Copy)]
struct InvoiceNames {
    /// An argument that is mirrored in an HTTP header.
    shop_argument: &'static str,
    /// The one value of the argument `state`.
    state_value: &'static str,
    /// A required integer field of the result.
    total_field: &'static str,
    /// An optional string field of the result.
    text_field: &'static str,
}

const SNAKE_CASE_NAMES: InvoiceNames = InvoiceNames {
    shop_argument: "shop_id",
    state_value: "paid",
    total_field: "total_due",
    text_field: "card_number",
};

const CAMEL_CASE_NAMES: InvoiceNames = InvoiceNames {
    shop_argument: "shopId",
    state_value: "PAID",
    total_field: "totalDue",
    text_field: "cardNumber",
};

fn build_invoice_tool(tool_name: &str, names: InvoiceNames) -> Value {
    let input_properties = json!({
        names.shop_argument: {"type": "string", "x-mcp-header": names.shop_argument},
        "state": {"enum": [names.state_value]},
    });
    let output_schema = json!({
        "type": "object",
        "properties": {
            names.total_field: {"type": "integer"},
            names.text_field: {"type": "string"},
        },
        "required": [names.total_field],
    });
    with_field(
        build_tool(tool_name, input_properties),
        "outputSchema",
        output_schema,
    )
}

#[test]
fn adapter_translates_names_headers_results_and_tool_policy() {
    let policy = "# Ours.\r\n\
        [servers.s.tools.list_invoices] # Reviewed.\r\n\
        scopes = ['read']\r\n\
        redact = ['/card_number']\r\n";
    let old_tool = build_invoice_tool("list_invoices", SNAKE_CASE_NAMES);
    let (project, _server) = Project::with_http_upstream(build_script(Modern, &[old_tool]), policy);
    let old_revision = project.read_newest_revision();
    project.write_config(format!(
        "[servers.s]\r\npin = '{old_revision}' # Pinned.\r\n{policy}"
    ));

    let new_tool = build_invoice_tool("listInvoices", CAMEL_CASE_NAMES);
    project.replace_upstream_script(build_script(Modern, &[new_tool]));
    project
        .run_cli("adapt s", 2)
        .assert_output_contains(&["--yes"]);
    assert_eq!(
        project.run_cli_json("adapt s --yes", 0)["unbridged"],
        json!([])
    );
    project.run_cli("check", 0);

    // The policy and the pin are updated, and comments and line endings are preserved.
    let config = project.read_file("toolkeel.toml");
    for expected_text in [
        "# Ours.\r\n[servers.s.tools.listInvoices] # Reviewed.\r\n",
        "/cardNumber",
        &format!("{}\"] # Pinned.", project.read_newest_revision()),
    ] {
        assert!(config.contains(expected_text), "{config}");
    }
    project
        .run_cli("adapt s", 0)
        .assert_output_contains(&["Nothing to record"]);

    assert_snake_case_calls_are_translated(&project, &old_revision);
}

/// Asserts that a caller that is pinned to `old_revision` sees only the old names, and the upstream
/// only the new ones.
fn assert_snake_case_calls_are_translated(project: &Project, old_revision: &str) {
    let scoped_key = project.create_key(&format!("old --pin {old_revision} --scope read"));
    let unscoped_key = project.create_key(&format!("old --pin {old_revision}"));
    let gateway = project.start_gateway("");
    assert_eq!(gateway.list_tools(&scoped_key)[0]["name"], "list_invoices");

    let result = build_structured_result(json!({"totalDue": 5, "cardNumber": "4111111111"}));
    let params = build_call(
        "list_invoices",
        json!({"shop_id": "7", "state": "paid"}),
        json!({"result": result}),
    );
    let response = gateway
        .send_with_headers(&scoped_key, &["mcp-param-shop_id: 7"], "tools/call", params)
        .parse_last_message();
    // The card number is absent because the tool policy redacts it.
    assert_eq!(response.expect_json_text(), json!({"total_due": 5}));
    assert_eq!(
        response.expect_success()["structuredContent"],
        json!({"total_due": 5})
    );

    let forwarded_call = project.read_upstream_requests("tools/call").remove(0);
    assert_eq!(
        forwarded_call["params"]["arguments"],
        json!({"shopId": "7", "state": "PAID"})
    );
    assert_eq!(forwarded_call["headers"]["mcp-name"], "listInvoices");
    assert_eq!(forwarded_call["headers"]["mcp-param-shopid"], "7");
    assert_eq!(forwarded_call["headers"]["mcp-param-shop_id"], Value::Null);

    gateway
        .call_tool(&unscoped_key, "list_invoices", json!({}))
        .assert_error_code("FORBIDDEN", "`read`");
    let response = gateway.call_tool(&scoped_key, "listInvoices", json!({}));
    assert_eq!(response.message["error"]["code"], INVALID_PARAMS);
}

/// A *task* is a call whose result the client fetches later. The upstream runs the tool `slow` as
/// the task `t1`.
#[test]
fn adapter_translates_a_task_result_and_its_text_copy() {
    let build_release = |total_field| {
        let names = InvoiceNames {
            shop_argument: "id",
            state_value: "paid",
            total_field,
            text_field: "note",
        };
        let tool = with_field(
            build_invoice_tool("slow", names),
            "execution",
            json!({"taskSupport": "required"}),
        );
        build_legacy_script(&[tool])
    };
    let project = Project::with_stdio_upstream(build_release("total_due"), "");
    let old_revision = project.read_newest_revision();
    project.replace_upstream_script(build_release("totalDue"));
    project.run_cli("adapt s --yes", 0);

    // The text block is pretty-printed, so it differs from the compact JSON of `content`.
    let content = json!({"totalDue": 5});
    let result = with_field(
        build_text_result(format!("{content:#}")),
        "structuredContent",
        content,
    );
    let params = build_call("slow", json!({}), json!({"result": result}));
    let mut client = project.start_client(&format!("--pin {old_revision}"));
    client.call_with_params(with_field(params, "task", json!({})));

    let response = CallResponse::new(client.call_method("tasks/result", json!({"taskId": "t1"})));
    assert_eq!(response.expect_json_text(), json!({"total_due": 5}));
    assert_eq!(
        response.expect_success()["_meta"]["toolkeel/revision"],
        old_revision
    );
}

/// Builds the script of a server with the tool `t`, which changes between releases, and the tool
/// `kept`, which does not.
fn build_file_release(name_argument: &str, max_size: u64) -> Value {
    let properties = json!({
        name_argument: {"type": "string"},
        "size": {"type": "integer", "maximum": max_size},
    });
    build_legacy_script(&[build_tool("t", properties), build_tool("kept", json!({}))])
}

/// Creates a project with four revisions, each of which renames the argument. The third also lowers
/// the maximum size, which no adapter can resolve. Returns their digests too, oldest first.
fn create_project_with_adapter_chain() -> (Project, Vec<String>) {
    let project = Project::with_stdio_upstream(build_file_release("file_name", 100), "");
    let mut revisions = vec![project.read_newest_revision()];
    for (name_argument, max_size, expected_witness) in [
        ("fileName", 100, Value::Null),
        ("file-name", 10, json!({"size": 11})),
        ("FILE_NAME", 10, Value::Null),
    ] {
        project.replace_upstream_script(build_file_release(name_argument, max_size));
        let report = project.run_cli_json("adapt s --yes", 0);
        assert_eq!(report["unbridged"][0]["witness"], expected_witness);
        revisions.push(project.read_newest_revision());
    }
    (project, revisions)
}

#[test]
fn adapter_chain_translates_calls_and_rejects_only_those_that_an_unresolved_break_affects() {
    let (project, revisions) = create_project_with_adapter_chain();
    // The lock stores an unchanged tool once.
    assert_eq!(
        project
            .read_file("toolkeel.lock")
            .matches(r#""name": "kept""#)
            .count(),
        1
    );
    // A digest can be abbreviated, with or without `sha256:`.
    project
        .run_cli(
            &format!("revisions s {} {}", &revisions[0][..15], revisions[3]),
            1,
        )
        .assert_output_contains(&["`file_name` is now `FILE_NAME`"]);
    // The chain from the first revision must still lead through the retired second one.
    project.run_cli(
        &format!("retire s@{} --override unused --yes", &revisions[1][7..15]),
        0,
    );
    project.run_cli("check --offline", 0);
    let build_pinned_call = |revision: &str| {
        json!({
            "name": "t",
            "arguments": {"file-name": "a"},
            "_meta": {"toolkeel/contract": revision},
        })
    };

    // A pinned session can use only its own revision.
    let mut old_client = project.start_client(&format!("--pin {}", revisions[0]));
    let response = old_client.call_tool("t", json!({"file_name": "a", "size": 9}));
    assert_eq!(
        response.expect_json_text(),
        json!({"FILE_NAME": "a", "size": 9})
    );
    old_client
        .call_tool("t", json!({"size": 50}))
        .assert_error_code("CONTRACT_DRIFT", "`size`");
    old_client
        .call_tool("t", json!({"FILE_NAME": "a"}))
        .assert_error_code("UNKNOWN_ARGUMENT", "`file_name`");
    old_client
        .call_with_params(build_pinned_call(&revisions[2]))
        .assert_error_code("CONTRACT_UNSUPPORTED", "toolkeel revisions s");

    // An unpinned session falls back to an older revision, or names one for a single call.
    let mut unpinned_client = project.start_client("");
    unpinned_client.list_tools();
    let response = unpinned_client.call_tool("t", json!({"file_name": "a"}));
    assert_eq!(response.expect_json_text(), json!({"FILE_NAME": "a"}));
    unpinned_client
        .call_tool("t", json!({"size": 50}))
        .assert_error_code("INVALID_ARGUMENTS", "`size`");
    let response = unpinned_client.call_with_params(build_pinned_call(&revisions[2]));
    assert_eq!(
        response.expect_success()["_meta"]["toolkeel/revision"],
        revisions[2]
    );

    // After a rollback of the upstream, the chain is applied in reverse.
    project.replace_upstream_script(build_file_release("file_name", 100));
    let mut new_client = project.start_client(&format!("--pin {}", revisions[3]));
    let response = new_client.call_tool("t", json!({"FILE_NAME": "a"}));
    assert_eq!(response.expect_json_text(), json!({"file_name": "a"}));
    unpinned_client
        .call_with_params(build_pinned_call(&revisions[1]))
        .assert_error_code("CONTRACT_UNSUPPORTED", "retired");
}

#[test]
fn unsound_adapter_fails_check_and_prevents_the_gateway_from_starting() {
    let build_release =
        |state: &str| build_legacy_script(&[build_tool("t", json!({"state": {"enum": [state]}}))]);
    let project = Project::with_stdio_upstream(build_release("closed"), "");
    let old_revision = project.read_newest_revision();
    project.replace_upstream_script(build_release("resolved"));
    project
        .run_cli("adapt s --yes", 0)
        .assert_output_contains(&["No step resolves these", r#"{"state":"closed"}"#]);
    let new_revision = project.read_newest_revision();
    let write_adapter = |new_value: &str| {
        project.write_config(format!(
            "[[servers.s.adapters]]\n\
             from = '{old_revision}'\n\
             to = '{new_revision}'\n\
             tools.t.arguments = [{{ map = '/state', values = {{ closed = '{new_value}' }} }}]"
        ));
    };

    // The new revision does not accept this value.
    write_adapter("solved");
    let finding = &project.run_cli_json("check --offline", 1)["findings"][0];
    assert_eq!(finding["rule"], "adapter-unsound");
    assert_eq!(finding["witness"], json!({"state": "closed"}));
    assert_eq!(finding["line"], 1);
    project
        .run_cli("run s", 2)
        .assert_output_contains(&["unsound", r#"{"state":"closed"}"#]);

    write_adapter("resolved");
    project.run_cli("check --offline", 0);
    let response = project
        .start_client("")
        .call_tool("t", json!({"state": "closed"}));
    assert_eq!(response.expect_json_text(), json!({"state": "resolved"}));
}

#[test]
fn adapter_chain_leads_back_to_a_revision_that_is_approved_again() {
    let build_release = |argument: &str| {
        build_legacy_script(&[build_tool("t", json!({argument: {"type": "string"}}))])
    };
    let project = Project::with_stdio_upstream(build_release("file_name"), "");
    let adapt_to_argument = |argument| {
        project.replace_upstream_script(build_release(argument));
        project.run_cli("adapt s --yes", 0);
        project.read_newest_revision()
    };
    let second_revision = adapt_to_argument("fileName");
    let third_revision = adapt_to_argument("FILE_NAME");
    project.run_cli(
        &format!("retire s@{second_revision} --override unused --yes"),
        0,
    );

    project.replace_upstream_script(build_release("file_name"));
    project.run_cli("approve --yes", 0);
    project.run_cli("check", 0);
    let response = project
        .start_client(&format!("--pin {third_revision}"))
        .call_tool("t", json!({"FILE_NAME": "a"}));
    assert_eq!(response.expect_json_text(), json!({"file_name": "a"}));
}

#[test]
fn old_consumer_is_listed_an_output_schema_that_accepts_its_translated_results() {
    // Of the enum values, only the one in the result changes.
    let build_release = |names: InvoiceNames| {
        let mut tool = build_invoice_tool(
            "t",
            InvoiceNames {
                state_value: "paid",
                text_field: "note",
                ..names
            },
        );
        tool["outputSchema"]["properties"]["state"] = json!({"enum": [names.state_value]});
        tool["outputSchema"]["additionalProperties"] = false.into();
        build_legacy_script(&[tool])
    };
    let project = Project::with_stdio_upstream(build_release(SNAKE_CASE_NAMES), "");
    // This listing records that the consumer `old` was first seen under the old revision.
    project.run_session("old", StdioClient::list_tools);
    project.replace_upstream_script(build_release(CAMEL_CASE_NAMES));
    project.run_cli("adapt s --yes", 0);

    let mut old_client = project.start_client("--consumer old");
    let listed_schema = old_client.list_tools()[0]["outputSchema"].take();
    let result = json!({"content": [], "structuredContent": {"totalDue": 5, "state": "PAID"}});
    let response =
        old_client.call_with_behavior("t", json!({"shop_id": "7"}), json!({"result": result}));
    let content = &response.expect_success()["structuredContent"];
    assert_eq!(*content, json!({"total_due": 5, "state": "paid"}));
    assert!(
        jsonschema::is_valid(&listed_schema, content),
        "{listed_schema}"
    );

    assert_eq!(
        project.start_client("--consumer new").list_tools()[0]["outputSchema"],
        project.read_lock()["servers"]["s"]["tools"][0]["outputSchema"]
    );
}
