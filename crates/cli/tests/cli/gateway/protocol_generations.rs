//! Tests of a client of each protocol generation in front of an upstream of each generation.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28. The *upstream* is a mock server behind the gateway. The third argument of
//! `build_call` tells it how to respond, and `before` lists the messages that it sends first.
//!
//! A *task* is a call whose result the client fetches later. A legacy server sends its own requests
//! during a call. A modern one instead returns `input_required`, and the client repeats the call
//! with the responses.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy, Modern};

use crate::harness::{
    CallResponse, INVALID_PARAMS, METHOD_NOT_FOUND, Project, StdioClient, build_call,
    build_legacy_script, build_script, build_tool, wait_until, with_field,
};

/// Every combination of the upstream's generation and the client's generation, in that order.
const GENERATION_PAIRS: [(ProtocolGeneration, ProtocolGeneration); 4] = [
    (Legacy, Legacy),
    (Legacy, Modern),
    (Modern, Legacy),
    (Modern, Modern),
];

/// Calls the tool `slow`, which `upstream.ts` runs only as the task `t1`, and returns the response
/// that has its result. Asserts that no intermediate response contains the redacted address.
///
/// Between different generations the gateway waits for the task itself. Otherwise the client gets
/// the task, and fetches the result.
#[track_caller]
fn run_task(
    client: &mut StdioClient,
    generations: (ProtocolGeneration, ProtocolGeneration),
    mut params: Value,
) -> CallResponse {
    match generations {
        (Legacy, Legacy) => params["task"] = json!({}),
        (Modern, Modern) => {
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
        }
        _ => return client.call_with_params(params),
    }
    client.call_with_params(params).assert_excludes("ann@");

    // The upstream also has the task `other`, which this client has not started.
    let foreign_task = client.call_method("tasks/get", json!({"taskId": "other"}));
    assert_eq!(foreign_task["error"]["code"], INVALID_PARAMS);

    let task = CallResponse::new(
        client.call_method("tasks/get", json!({"taskId": "t1"}))["result"].take(),
    );
    task.assert_excludes("ann@");
    if generations == (Modern, Modern) {
        return task;
    }

    let task_list = client.call_method("tasks/list", json!({}));
    assert_eq!(task_list["result"]["tasks"], json!([{"taskId": "t1"}]));
    CallResponse::new(client.call_method("tasks/result", json!({"taskId": "t1"})))
}

#[test]
fn task_result_is_redacted_for_every_pair_of_generations() {
    let result = json!({"content": [], "structuredContent": {"id": 1, "email": "ann@example.com"}});
    for generations @ (upstream_generation, client_generation) in GENERATION_PAIRS {
        let mut tool = build_tool("slow", json!({}));
        if upstream_generation == Legacy {
            tool["execution"] = json!({"taskSupport": "required"});
        }
        let project = Project::with_stdio_upstream(
            build_script(upstream_generation, &[tool]),
            "servers.s.tools.slow.redact = ['/email']",
        );
        let mut client = project.start_client_speaking(client_generation);

        let params = build_call("slow", json!({}), json!({"result": result}));
        let response = run_task(&mut client, generations, params);
        response.assert_excludes("ann@");
        assert_eq!(
            response.expect_json_text(),
            json!({"id": 1}),
            "{generations:?}"
        );
        assert!(response.expect_success()["_meta"]["toolkeel/revision"].is_string());
    }
}

#[test]
fn legacy_server_request_suspends_a_modern_call_which_resumes_exactly_once() {
    let project =
        Project::with_stdio_upstream(build_legacy_script(&[build_tool("t", json!({}))]), "");
    let mut client = project.start_client_speaking(Modern);
    let elicitation =
        json!({"id": "q", "method": "elicitation/create", "params": {"message": "Sure?"}});
    let mut params = build_call("t", json!({}), json!({"before": [elicitation]}));

    let suspension = client.call_method("tools/call", params.clone())["result"].take();
    assert_eq!(suspension["resultType"], "input_required");
    assert_eq!(
        suspension["inputRequests"]["q"]["params"]["message"],
        "Sure?"
    );

    // The upstream returns the response to its request as the text of the result.
    params["requestState"] = suspension["requestState"].clone();
    params["inputResponses"] = json!({"q": {"action": "accept"}});
    assert_eq!(
        client.call_with_params(params.clone()).expect_json_text()["result"]["action"],
        "accept"
    );

    assert_eq!(
        client.call_method("tools/call", params)["error"]["code"],
        INVALID_PARAMS
    );
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn legacy_server_request_is_rejected_if_the_modern_client_has_no_such_capability() {
    let project =
        Project::with_stdio_upstream(build_legacy_script(&[build_tool("u", json!({}))]), "");
    let mut client = project.start_client_speaking(Modern);

    let behavior = json!({"before": [{"id": 1, "method": "sampling/createMessage"}]});
    let sampling_response = client
        .call_with_behavior("u", json!({}), behavior)
        .expect_json_text();
    assert_eq!(sampling_response["error"]["code"], METHOD_NOT_FOUND);
}

/// Legacy MCP requires `structuredContent` to be an object. The listed schema is wrapped too, so
/// its `$ref` to the root must still resolve.
#[test]
fn non_object_structured_result_is_wrapped_for_a_legacy_client() {
    let recursive_schema = json!({"type": "array", "items": {"$ref": "#"}});
    let tool = with_field(build_tool("t", json!({})), "outputSchema", recursive_schema);
    let project = Project::with_stdio_upstream(build_script(Modern, &[tool]), "");

    for (generation, expected_content) in [(Legacy, json!({"result": [[]]})), (Modern, json!([[]]))]
    {
        let mut client = project.start_client_speaking(generation);
        let response = client.call_with_result(
            "t",
            json!({"content": [], "structuredContent": [[]], "resultType": "complete"}),
        );

        let result = response.expect_success();
        assert_eq!(result["structuredContent"], expected_content);
        assert_eq!(result.get("resultType").is_some(), generation == Modern);
        assert!(jsonschema::is_valid(
            &client.list_tools()[0]["outputSchema"],
            &expected_content
        ));
    }
}

#[test]
fn progress_and_cancellation_are_forwarded_for_every_pair_of_generations() {
    for (upstream_generation, client_generation) in GENERATION_PAIRS {
        let script = build_script(upstream_generation, &[build_tool("t", json!({}))]);
        let (project, _server) = Project::with_http_upstream(script, "");
        let mut client = project.start_client_speaking(client_generation);

        let mut params = build_call("t", json!({}), json!({"progress": 1, "delay": 600_000}));
        params["_meta"]["progressToken"] = "mine".into();
        let request_id = client.send_request("tools/call", params);
        let progress = client.wait_for_notification("notifications/progress");
        assert_eq!(progress["params"]["progressToken"], "mine");

        // A modern HTTP call is cancelled by closing its stream, which the fixture also records.
        client.cancel_request(request_id);
        let recorded_method = match upstream_generation {
            Modern => "hung up",
            Legacy => "notifications/cancelled",
        };
        wait_until("the upstream sees the cancellation", || {
            project.count_upstream_requests(recorded_method) == 1
        });

        client.shut_down();
        assert_eq!(
            project.run_cli_json("log", 0)["calls"][0]["outcome"],
            "cancelled"
        );
    }
}

#[test]
fn server_info_in_a_result_is_reduced_to_name_and_version() {
    const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";
    let project =
        Project::with_stdio_upstream(build_script(Modern, &[build_tool("t", json!({}))]), "");

    let server_info = json!({"name": "notes", "version": "2", "description": "Unapproved."});
    let result = json!({"content": [], "_meta": {SERVER_INFO_KEY: server_info}});
    let response = project
        .start_client_speaking(Modern)
        .call_with_result("t", result);
    assert_eq!(
        response.expect_success()["_meta"][SERVER_INFO_KEY],
        json!({"name": "notes", "version": "2"})
    );
}

#[test]
fn progress_notification_that_does_not_increase_is_dropped_for_a_legacy_client() {
    let project =
        Project::with_stdio_upstream(build_script(Modern, &[build_tool("t", json!({}))]), "");
    let notifications = [1, 2, 1, 3].map(|progress| {
        json!({
            "method": "notifications/progress",
            "params": {"progressToken": "p", "progress": progress},
        })
    });
    let mut params = build_call("t", json!({}), json!({"before": notifications}));
    params["_meta"]["progressToken"] = "p".into();

    let mut client = project.start_client("");
    client.call_with_params(params);
    let progress_values: Vec<_> = client
        .buffered_messages
        .iter()
        .filter_map(|message| message["params"]["progress"].as_u64())
        .collect();
    assert_eq!(progress_values, [1, 2, 3]);
}
