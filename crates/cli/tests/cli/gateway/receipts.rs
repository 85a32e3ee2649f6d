//! Tests of idempotency keys and their receipts. A receipt is the stored record of a key, its call
//! and its result, from which the gateway answers a duplicate call.
//!
//! A *consumer* is a named client, and several consumers can share a *tenant*. The *upstream* is a
//! mock server that echoes the arguments, unless the call's *behavior* (the last argument of
//! `call_with_key` and `build_keyed_call`) specifies another response.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy, Modern};

use crate::harness::{
    CallResponse, Project, StdioClient, build_call, build_error_result, build_keyed_call,
    build_script, build_text_result, build_tool, get_array, get_string,
};

/// Builds the script of a server with the one tool `order`.
fn build_order_script(generation: ProtocolGeneration, item_argument: &str) -> Value {
    let properties = json!({
        item_argument: {"type": "string"},
        "count": {"type": "integer", "default": 1},
        "reference": {"type": "string"},
    });
    build_script(generation, &[build_tool("order", properties)])
}

fn create_order_project(config: &str) -> Project {
    Project::with_stdio_upstream(build_order_script(Legacy, "item"), config)
}

/// Returns the arguments of the order that most tests place.
fn build_default_order() -> Value {
    json!({"item": "tea"})
}

#[track_caller]
fn place_order(client: &mut StdioClient, idempotency_key: &str, arguments: Value) -> CallResponse {
    client.call_with_key("order", idempotency_key, arguments, json!({}))
}

#[track_caller]
fn place_default_order(client: &mut StdioClient, idempotency_key: &str) -> CallResponse {
    place_order(client, idempotency_key, build_default_order())
}

#[test]
fn duplicate_gets_the_stored_result_in_any_gateway_and_a_different_call_gets_a_conflict() {
    let project = create_order_project("");
    let mut first_client = project.start_client("");
    let mut second_client = project.start_client("");
    let original = place_default_order(&mut first_client, "k");

    // An explicit default and another order of the keys do not make a call different.
    let duplicate = place_order(&mut second_client, "k", json!({"count": 1, "item": "tea"}));
    let original_content = &original.expect_success()["content"];
    assert_eq!(&duplicate.expect_success()["content"], original_content);
    assert_eq!(
        duplicate.expect_upstream_pid(),
        original.expect_upstream_pid()
    );

    place_order(&mut second_client, "k", json!({"item": "rum"}))
        .assert_error_code("IDEMPOTENCY_CONFLICT", "another action")
        .assert_not_retryable();
    assert_eq!(project.count_upstream_calls(), 1);

    let receipt_id = get_string(&duplicate.result()["_meta"]["toolkeel/receipt"]);
    let receipt = project.run_cli_json(&format!("receipts show {receipt_id}"), 0);
    assert_eq!(&receipt["result"]["content"], original_content);
}

#[test]
fn idempotency_key_belongs_to_its_tenant_or_else_to_its_consumer() {
    let project = create_order_project("");
    for flags in [
        "--consumer a --tenant x",
        "--consumer b --tenant x",
        "--consumer a --tenant y",
        "--consumer a",
    ] {
        place_default_order(&mut project.start_client(flags), "k").expect_success();
    }
    // The second call is a duplicate within the tenant `x`. The other three are executed.
    assert_eq!(project.count_upstream_calls(), 3);

    // Callers without a tenant share one key namespace, but must not get each other's results.
    place_default_order(&mut project.start_client("--consumer b"), "k")
        .assert_excludes("tea")
        .assert_error_code("IDEMPOTENCY_CONFLICT", "");
}

#[test]
fn required_idempotency_key_comes_from_an_argument_or_from_the_header() {
    let project = create_order_project(
        "[servers.s.tools.order]\n\
         idempotency_arguments = ['reference']\n\
         idempotency_key = 'required'",
    );
    let api_key = project.create_key("a");
    let gateway = project.start_gateway("");
    gateway
        .call_tool(&api_key, "order", build_default_order())
        .assert_error_code("INVALID_ARGUMENTS", "`reference`");

    for _ in 0..2 {
        gateway
            .call_tool(&api_key, "order", json!({"item": "tea", "reference": "r1"}))
            .expect_success();

        let params = build_call("order", json!({"item": "rum"}), json!({}));
        gateway
            .send_with_headers(&api_key, &["idempotency-key: \"h1\""], "tools/call", params)
            .parse_last_message()
            .expect_success();
    }
    assert_eq!(project.count_upstream_calls(), 2);
}

#[test]
fn duplicate_is_authorized_and_redacted_under_the_current_policy() {
    let project = create_order_project("");
    let result = json!({"content": [], "structuredContent": {"id": 7, "card": "4111-1111"}});
    project
        .start_client("")
        .call_with_key("order", "k", json!({}), json!({"result": result}))
        .expect_success();
    project.write_config("[servers.s.tools.order]\nredact = ['/card']\nscopes = ['shop']");

    place_order(&mut project.start_client("--scope other"), "k", json!({}))
        .assert_error_code("FORBIDDEN", "`shop`");

    // Without `--scope`, the caller has every scope.
    let duplicate = place_order(&mut project.start_client(""), "k", json!({}));
    duplicate.assert_excludes("4111");
    assert_eq!(
        duplicate.expect_success()["structuredContent"],
        json!({"id": 7})
    );
}

#[test]
fn unexecuted_call_releases_its_idempotency_key() {
    let project = Project::with_stdio_upstream(
        build_order_script(Modern, "item"),
        "servers.s.tools.order.errors.BUSY = 'retry'",
    );
    let mut client = project.start_client_speaking(Modern);

    // Neither invalid arguments, a request for input nor a retryable error is final.
    place_order(&mut client, "k", json!({"item": 1})).assert_error_code("INVALID_ARGUMENTS", "");
    for result in [
        json!({"resultType": "input_required", "requestState": "s"}),
        build_error_result("BUSY"),
    ] {
        client.call_with_key(
            "order",
            "k",
            build_default_order(),
            json!({"result": result}),
        );
    }

    for _ in 0..2 {
        assert_eq!(
            place_default_order(&mut client, "k").expect_json_text(),
            build_default_order()
        );
    }
    // The invalid call was not forwarded, and the last call was answered from its receipt.
    assert_eq!(project.count_upstream_calls(), 3);
}

#[test]
fn concurrent_duplicate_waits_for_the_original_call_even_if_that_was_cancelled() {
    let project = create_order_project("");
    let mut first_client = project.start_client("");
    let mut second_client = project.start_client("");
    let slow_order = build_keyed_call("order", "k", build_default_order(), json!({"delay": 4000}));
    let request_id = first_client.send_request("tools/call", slow_order);
    project.wait_for_upstream_calls(1);
    first_client.cancel_request(request_id);

    assert_eq!(
        place_default_order(&mut second_client, "k").expect_json_text(),
        build_default_order()
    );
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn outcome_after_a_timeout_or_a_crash_is_unknown_until_an_operator_resolves_it() {
    let project = create_order_project("servers.s.tools.order.timeout = '2s'");
    let mut client = project.start_client("");
    let mut killed_client = project.start_client("");
    let build_slow_order = |idempotency_key| {
        build_keyed_call(
            "order",
            idempotency_key,
            build_default_order(),
            json!({"delay": 60_000}),
        )
    };

    // One gateway is killed during its call, and the call of the other times out.
    killed_client.send_request("tools/call", build_slow_order("crash"));
    project.wait_for_upstream_calls(1);
    drop(killed_client);
    client
        .call_with_params(build_slow_order("late"))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "may have")
        .assert_not_retryable();
    for idempotency_key in ["late", "crash"] {
        place_default_order(&mut client, idempotency_key)
            .assert_error_code("OUTCOME_UNKNOWN", "toolkeel receipts resolve")
            .assert_not_retryable();
    }

    // The operator supplies the result of one call, and declares that the other did not run.
    let receipts = &project.run_cli_json("receipts list --unknown", 0)["receipts"];
    let resolve_receipt = |idempotency_key: &str, flags: &str, expected_status| {
        let receipt = get_array(receipts)
            .iter()
            .find(|receipt| receipt["key"] == idempotency_key)
            .unwrap();
        let receipt_id = get_string(&receipt["id"]);
        project.run_cli(
            &format!("receipts resolve {receipt_id} {flags}"),
            expected_status,
        )
    };
    project.write_json("found.json", build_text_result("7"));
    resolve_receipt("crash", "--result found.json", 0);
    resolve_receipt("crash", "--not-run", 2).assert_output_contains(&["not unknown"]);
    resolve_receipt("late", "--not-run", 0);

    assert_eq!(
        place_default_order(&mut client, "crash").expect_json_text(),
        json!(7)
    );
    assert_eq!(
        place_default_order(&mut client, "late").expect_json_text(),
        build_default_order()
    );
    assert_eq!(project.count_upstream_calls(), 3);
}

#[test]
fn idempotency_key_survives_a_rename_of_its_tool_and_arguments() {
    let project = create_order_project("");
    place_default_order(&mut project.start_client(""), "k").expect_success();
    let mut renamed_script = build_order_script(Legacy, "item_name");
    renamed_script["tools"][0]["name"] = "create_order".into();
    project.replace_upstream_script(renamed_script);
    project.run_cli("adapt s --yes --rename order=create_order", 0);

    let mut client = project.start_client("");
    let mut create_order =
        |item| client.call_with_key("create_order", "k", json!({"item_name": item}), json!({}));
    create_order("tea").expect_success();
    create_order("rum").assert_error_code("IDEMPOTENCY_CONFLICT", "");
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn keyed_write_is_not_forwarded_without_a_store() {
    let mut project = create_order_project("");
    // The parent of this path is a file, so the store cannot be created.
    project.set_env("TOOLKEEL_STORE", "sqlite:toolkeel.lock/store.db");
    let mut client = project.start_client("");

    place_default_order(&mut client, "k")
        .assert_error_code("UPSTREAM_UNAVAILABLE", "not sent")
        .assert_retryable();
    assert_eq!(project.count_upstream_calls(), 0);
}

/// A call is *suspended* while the upstream waits for input from the client, which resumes it by
/// repeating the call with `requestState` and its responses.
#[test]
fn invalid_resumption_of_a_suspended_call_does_not_release_its_idempotency_key() {
    let project = create_order_project("");
    let mut client = project.start_client_speaking(Modern);
    let elicitation = json!({
        "id": "q",
        "method": "elicitation/create",
        "params": {"message": "Sure?", "requestedSchema": {"type": "object"}},
    });
    let params = build_keyed_call(
        "order",
        "k",
        build_default_order(),
        json!({"before": [elicitation]}),
    );
    let suspension = client.call_method("tools/call", params.clone())["result"].take();

    let request_state = &suspension["requestState"];
    let input_responses: Value = suspension["inputRequests"]
        .as_object()
        .unwrap()
        .keys()
        .map(|id| (id, json!({"action": "accept"})))
        .collect();
    let mut resume_call = |mut params: Value, request_state: &Value| {
        params["requestState"] = request_state.clone();
        params["inputResponses"] = input_responses.clone();
        client.call_with_params(params)
    };

    assert!(resume_call(params.clone(), &json!("stale")).message["error"].is_object());
    let different_order = build_keyed_call("order", "k", json!({"item": "rum"}), json!({}));
    resume_call(different_order, request_state).assert_error_code("IDEMPOTENCY_CONFLICT", "");

    resume_call(params, request_state).expect_success();
    place_default_order(&mut client, "k").expect_success();
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn failed_write_is_not_rerun_by_a_new_meta_key_a_new_operation_or_a_number_in_its_error() {
    let policy = "[servers.s.tools.order]\n\
        idempotency_arguments = ['reference']\n\
        errors = { 503 = 'retry' }\n";
    let project = create_order_project(policy);
    // The amount in this text must not be mistaken for the retryable error code.
    let behavior = json!({"result": build_error_result("Charged 503 EUR, and then failed")});

    // `idempotency_arguments` takes precedence over the key in `_meta`, so each call's key is `r`.
    // `operation` is a stable name for the tool, and adding it must not hide the earlier receipt.
    for (idempotency_key, operation) in [("a", ""), ("b", ""), ("c", "operation = 'orders.place'")]
    {
        project.write_config(format!("{policy}{operation}"));
        project.start_client("").call_with_key(
            "order",
            idempotency_key,
            json!({"reference": "r"}),
            behavior.clone(),
        );
    }
    assert_eq!(project.count_upstream_calls(), 1);
}
