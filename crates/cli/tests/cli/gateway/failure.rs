//! Tests of the gateway when its upstream, its store or its client fails, and when it shuts down.
//!
//! The *upstream* is a mock server named `s`, which a JSON *script* configures. The third argument
//! of `build_call` and `call_with_behavior` makes it delay, fail or exit on that call. The *store*
//! is the gateway's database.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28. *Drift* is a difference between the live catalog and the approved one.

use std::{fs, io::Write, net::TcpStream};

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy, Modern};

use crate::harness::{
    CallResponse, HttpResponse, Project, build_call, build_legacy_script, build_script, build_tool,
    get_array, send_signal, wait_until, with_read_only_hint,
};

/// Occurs in the error of a call that an open circuit breaker has rejected.
const CIRCUIT_OPEN_PHRASE: &str = "circuit breaker is open";

/// Builds the script of a server with the tools `write`, `hinted` and `read`. Only `hinted` has the
/// server's own read-only hint.
fn build_three_tool_script(generation: ProtocolGeneration) -> Value {
    let tools = [
        build_tool("write", json!({})),
        with_read_only_hint(build_tool("hinted", json!({}))),
        build_tool("read", json!({})),
    ];
    build_script(generation, &tools)
}

/// Builds the script of a server with the one tool `t`.
fn build_single_tool_script() -> Value {
    build_legacy_script(&[build_tool("t", json!({}))])
}

#[test]
fn call_is_resent_after_an_upstream_crash_only_if_the_local_policy_declares_a_read() {
    let project = Project::with_stdio_upstream(
        build_three_tool_script(Legacy),
        "servers.s.tools.read.effects = 'read'",
    );
    let mut client = project.start_client("");
    client.call_method("resources/subscribe", json!({"uri": "a:b"}));
    let upstream_pid = client.call_tool("write", json!({})).expect_upstream_pid();

    // A write that was in flight is neither resent nor retryable.
    let request_id = client.send_request(
        "tools/call",
        build_call("write", json!({}), json!({"delay": 600_000})),
    );
    project.wait_for_upstream_calls(2);
    send_signal("KILL", upstream_pid);
    CallResponse::new(client.wait_for_response(request_id))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "may have run")
        .assert_not_retryable();

    // The next call restarts the upstream, and the subscription is restored.
    client.call_tool("write", json!({})).expect_json_text();
    assert_eq!(project.count_upstream_calls(), 3);
    wait_until("the subscription is restored", || {
        project.count_upstream_requests("resources/subscribe") == 2
    });

    // The server's own hint makes the error retryable, but the gateway does not resend the call.
    client
        .call_with_behavior("hinted", json!({}), json!({"exitOnce": true}))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "try again")
        .assert_retryable();
    assert_eq!(project.count_upstream_calls(), 4);

    // Removing the fixture's marker file makes it exit once more. The declared read is resent.
    fs::remove_file(project.path("exited")).unwrap();
    client
        .call_with_behavior("read", json!({}), json!({"exitOnce": true}))
        .expect_json_text();
    assert_eq!(project.count_upstream_calls(), 6);
}

#[test]
fn circuit_breaker_opens_and_drift_is_rechecked_on_recovery() {
    let (project, server) = Project::with_http_upstream(build_three_tool_script(Legacy), "");
    let port = server.port;
    let mut client = project.start_client("");
    client.call_tool("write", json!({})).expect_json_text();

    // The first call after the stop can race with the closing connection, so its text varies.
    drop(server);
    client
        .call_tool("read", json!({}))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "");
    wait_until("the circuit breaker opens", || {
        let response = client.call_tool("write", json!({}));
        response.assert_error_code("UPSTREAM_UNAVAILABLE", "try again");
        response.is_retryable() && response.contains(CIRCUIT_OPEN_PHRASE)
    });
    assert_eq!(get_array(&client.list_tools()).len(), 3);

    // The upstream returns with fewer tools.
    project.replace_upstream_script(build_legacy_script(&[build_tool("write", json!({}))]));
    let server = project.start_http_upstream(port);
    wait_until("the circuit breaker closes", || {
        client.call_tool("write", json!({})).result()["isError"].is_null()
    });
    client
        .call_tool("read", json!({}))
        .assert_error_code("CONTRACT_DRIFT", "no longer has");

    // A restarted upstream rejects the old session without running the call, so it is resent.
    drop(server);
    let _server = project.start_http_upstream(port);
    client.call_tool("write", json!({})).expect_json_text();
    assert_eq!(project.count_upstream_calls(), 3);
}

#[test]
fn circuit_breaker_closes_for_a_client_that_opens_a_session_for_each_call() {
    let (project, server) =
        Project::with_http_upstream(build_three_tool_script(Modern), "monitor.interval = '1h'");
    let port = server.port;
    let gateway = project.start_gateway("--no-auth");
    let call_in_new_session = || {
        gateway.call_in_session(
            &gateway.open_session(""),
            build_call("write", json!({}), json!({})),
        )
    };
    call_in_new_session();

    drop(server);
    wait_until("the circuit breaker opens", || {
        call_in_new_session().contains(CIRCUIT_OPEN_PHRASE)
    });

    let _server = project.start_http_upstream(port);
    wait_until("the circuit breaker closes", || {
        call_in_new_session().result()["isError"].is_null()
    });
}

#[test]
fn call_beyond_the_concurrency_limit_is_rejected_immediately() {
    // One session may use half of `max_calls`.
    let project =
        Project::with_stdio_upstream(build_three_tool_script(Legacy), "gateway.max_calls = 2");
    let mut client = project.start_client("");
    client.send_request(
        "tools/call",
        build_call("write", json!({}), json!({"delay": 600_000})),
    );

    client
        .call_tool("write", json!({}))
        .assert_error_code("UPSTREAM_UNAVAILABLE", "`max_calls`")
        .assert_retryable();
}

#[test]
fn sigterm_drains_in_flight_calls_and_flushes_the_call_log() {
    let project = Project::with_stdio_upstream(build_three_tool_script(Modern), "");
    let mut gateway = project.start_gateway("--no-auth");
    let slow_call = build_call("write", json!({}), json!({"delay": 1_500}));
    let connection = gateway.open_modern_request("", &[], "tools/call", slow_call);
    project.wait_for_upstream_calls(1);

    send_signal("TERM", gateway.process.child.id());
    let response = HttpResponse::read_from(connection).parse_last_message();
    assert!(gateway.process.child.wait().unwrap().success());

    // `assert_recorded_processes_exit` reads the process ids from the file `pids`.
    project.write_json("pids", response.expect_upstream_pid());
    project.assert_recorded_processes_exit();
    assert_eq!(project.run_cli_json("log", 0)["calls"][0]["outcome"], "ok");
}

#[test]
fn upstream_processes_exit_when_the_gateway_is_terminated_killed_or_closed() {
    // With `linger`, the server starts a child, writes both process ids to the file `pids`, and
    // ignores SIGTERM and the end of its input.
    let project = Project::with_scripted_server(json!({"tools": [], "linger": "pids"}));
    project.run_cli("lock", 0);

    for signal in ["TERM", "KILL"] {
        let client = project.start_client("");
        send_signal(signal, client.process_id());
        project.assert_recorded_processes_exit();
    }

    project.start_client("").shut_down();
    project.assert_recorded_processes_exit();
}

#[test]
fn output_of_a_crashed_upstream_is_masked_in_the_log_and_withheld_from_the_caller() {
    let mut project = Project::with_scripted_server(json!({"tools": [build_tool("t", json!({}))]}));
    project.run_cli("lock", 0);
    project.set_env("API_TOKEN", "a-very-secret-value");
    project.write_script(
        "s",
        json!({"tools": [], "crash": "\u{1b}[2Jbad $API_TOKEN\n"}),
    );

    let mut client = project.start_client("");
    client
        .call_tool("t", json!({}))
        .assert_excludes("bad")
        .assert_error_code("UPSTREAM_UNAVAILABLE", "toolkeel check s");
    project.wait_for_log("bad REDACTED");
    assert!(!project.read_log().contains('\u{1b}'));
}

#[test]
fn tool_error_that_mentions_a_session_is_not_mistaken_for_an_expired_session() {
    let (project, _server) = Project::with_http_upstream(build_three_tool_script(Legacy), "");
    let error = json!({"code": 1, "message": "Charged, but the checkout session is still open"});

    let response = project.start_client("").call_with_behavior(
        "write",
        json!({}),
        json!({"status": 400, "error": error}),
    );
    assert_eq!(response.message["error"], error);
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn malformed_error_response_fails_its_call() {
    let project = Project::with_stdio_upstream(build_three_tool_script(Legacy), "");
    // JSON-RPC requires an integer `code` and a `message`.
    let behavior = json!({"error": {"code": "RATE_LIMITED"}});
    project
        .start_client("")
        .call_with_behavior("write", json!({}), behavior)
        .assert_error_code("UPSTREAM_UNAVAILABLE", "may have run");
}

#[test]
fn corrupt_store_is_reported_without_blocking_calls_and_its_gitignore_is_restored() {
    let project = Project::with_stdio_upstream(build_single_tool_script(), "");
    project.write_file(".toolkeel/.gitignore", "");
    project.write_file(".toolkeel/store.db", "no database".repeat(1_000));

    project.run_cli("log", 2).assert_output_contains(&[
        "store.db",
        "not a database",
        "restore a backup",
    ]);
    assert_eq!(project.read_file(".toolkeel/.gitignore"), "*\n");
    project
        .start_client("")
        .call_tool("t", json!({}))
        .expect_success();
}

#[test]
fn stalled_request_body_times_out_with_status_408() {
    let project = Project::with_stdio_upstream(build_single_tool_script(), "");
    let gateway = project.start_gateway("--no-auth");

    let mut stream = TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();
    stream
        .write_all(b"POST /mcp/s HTTP/1.0\r\nhost: localhost\r\ncontent-length: 100\r\n\r\n{")
        .unwrap();
    assert_eq!(HttpResponse::read_from(stream).status, 408);
}

#[test]
fn credentials_in_a_url_are_sent_as_basic_authentication() {
    let (project, server) = Project::with_http_upstream(build_single_tool_script(), "");
    let url = server.url("/mcp").replace("//", "//me:p%40ssword@");
    project.run_cli(&format!("snapshot {url}"), 0);

    let request = project.read_upstream_requests("tools/list").pop().unwrap();
    assert_eq!(
        request["headers"]["authorization"],
        // This is `me:p@ssword` in Base64.
        "Basic bWU6cEBzc3dvcmQ="
    );
}

#[test]
fn trace_collector_token_is_masked_in_server_output() {
    let collector_headers = "x-org=production,authorization=Bearer%20a-made-up-token";
    let (mut project, _server) = Project::with_http_upstream(build_single_tool_script(), "");
    project.set_env("OTEL_EXPORTER_OTLP_HEADERS", collector_headers);
    // A server does not inherit the variable, but can obtain its value in another way.
    project.write_file("headers", collector_headers);

    project
        .run_cli("snapshot 'stdio:sh -c \"cat headers >&2\"'", 2)
        .assert_output_contains(&["x-org=production"])
        .assert_output_excludes("a-made-up-token");
}
