//! Tests of the HTTP listener of `toolkeel serve`: API keys, headers, sessions, limits and TLS.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28. The *upstream* is a mock server named `s`, which a JSON *script* configures.

use std::{collections::HashSet, fs, io::Read, net::TcpStream, thread::sleep, time::Duration};

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy, Modern};

use crate::harness::{
    HttpResponse, LegacySession, Project, build_call, build_legacy_script, build_script,
    build_tool, format_bearer_header, read_until, sum_calls, wait_until, with_field,
};

/// Builds the script of a server whose tool `t` mirrors its argument `region` in an HTTP header.
fn build_region_script(generation: ProtocolGeneration) -> Value {
    let properties = json!({"region": {"type": "string", "x-mcp-header": "Region"}});
    build_script(generation, &[build_tool("t", properties)])
}

#[test]
fn api_key_is_required_never_stored_or_forwarded_and_revocable() {
    let (project, _server) = Project::with_http_upstream(build_region_script(Modern), "");
    let gateway = project.start_gateway("");
    for invalid_key in ["", "tk_wrong"] {
        let response = gateway.send_modern_request(invalid_key, "tools/list", json!({}));
        assert_eq!(response.status, 401);
        assert!(response.head.contains("www-authenticate: Bearer"));
    }

    let api_key = project.create_key("agent --contact ann@example.com");
    gateway
        .call_tool(&api_key, "t", json!({}))
        .expect_json_text();
    let mut subscription = gateway.open_modern_request(
        &api_key,
        &[],
        "subscriptions/listen",
        json!({"notifications": {}}),
    );
    read_until(&subscription, "acknowledged");
    let key_list = project.run_cli("keys list", 0);
    key_list
        .assert_output_contains(&["agent", "ann@example.com"])
        .assert_output_excludes(&api_key);

    // Revocation rejects new requests, and closes the open stream.
    // Each line of the list starts with the key's 12-character id.
    let key_id = &key_list.stdout[..12];
    project.run_cli(&format!("keys revoke {key_id}"), 0);
    wait_until("the revoked key is rejected", || {
        gateway
            .send_modern_request(&api_key, "tools/list", json!({}))
            .status
            == 401
    });
    assert!(subscription.read_to_end(&mut Vec::new()).is_ok());
    project
        .run_cli("keys revoke agent", 2)
        .assert_output_contains(&["keys list"]);

    // The upstream gets its own credential, and the API key is in no file.
    let forwarded_calls = project.read_upstream_requests("tools/call");
    assert_eq!(
        forwarded_calls[0]["headers"]["x-api-key"],
        "upstream-secret"
    );
    // `received` has the upstream's requests, and `stderr` is the gateway's log.
    for path in [
        "received",
        "stderr",
        ".toolkeel/store.db",
        ".toolkeel/store.db-wal",
    ] {
        assert!(!project.read_file_lossy(path).contains(&api_key), "{path}");
    }
}

#[test]
fn host_origin_body_size_and_call_rate_are_checked() {
    let config = "[gateway]\n\
        allowed_hosts = ['mcp.example.com']\n\
        max_body_bytes = 2000\n\
        calls_per_minute = 2";
    let (project, _server) = Project::with_http_upstream(build_region_script(Modern), config);
    let api_key = project.create_key("agent");
    let gateway = project.start_gateway("");

    for (header, expected_status) in [
        ("host: evil.example.com", 403),
        ("origin: https://evil.example.com", 403),
        ("origin: null", 403),
        ("host: MCP.example.com:443", 200),
        ("origin: http://[::1]:3000", 200),
        ("mcp-method: tools/call", 400),
    ] {
        let response = gateway.send_with_headers(&api_key, &[header], "tools/list", json!({}));
        assert_eq!(response.status, expected_status, "{header}");
    }

    let oversized_params = json!({"padding": "x".repeat(2_000)});
    assert_eq!(
        gateway
            .send_modern_request(&api_key, "tools/list", oversized_params)
            .status,
        413
    );

    for expected_status in [200, 200, 429] {
        let response = gateway.send_modern_request(&api_key, "tools/call", json!({"name": "t"}));
        assert_eq!(response.status, expected_status);
    }
}

#[test]
fn parameter_headers_must_match_the_arguments_and_are_rebuilt_for_the_upstream() {
    let (project, _server) = Project::with_http_upstream(build_region_script(Modern), "");
    let gateway = project.start_gateway("--no-auth");
    let params = build_call("t", json!({"region": "é"}), json!({}));
    let get_status = |headers: &[&str]| {
        gateway
            .send_with_headers("", headers, "tools/call", params.clone())
            .status
    };

    // The header must be present and equal the argument. `w6k=` is `é` in Base64.
    assert_eq!(get_status(&[]), 400);
    assert_eq!(get_status(&["mcp-param-region: us"]), 400);
    assert_eq!(
        get_status(&[
            "mcp-param-region: =?base64?w6k=?=",
            "mcp-param-other: 1",
            "cookie: a=b"
        ]),
        200
    );
    // A legacy client sends no such header, so the gateway must build it.
    gateway
        .call_in_session(&gateway.open_session(""), params.clone())
        .expect_json_text();

    let forwarded_calls = project.read_upstream_requests("tools/call");
    assert_eq!(forwarded_calls.len(), 2);
    for call in &forwarded_calls {
        assert_eq!(call["headers"]["mcp-param-region"], "=?base64?w6k=?=");
        assert!(call["headers"]["cookie"].is_null());
    }
    assert_eq!(forwarded_calls[0]["headers"]["mcp-param-other"], "1");
}

#[test]
fn upstream_credential_is_masked_in_an_error_response() {
    let (project, _server) = Project::with_http_upstream(build_region_script(Modern), "");
    let gateway = project.start_gateway("--no-auth");

    // `with_http_upstream` configures `upstream-secret` as the upstream's `X-Api-Key`.
    let behavior = json!({"error": {"code": 1, "message": "upstream-secret is wrong"}});
    gateway
        .call_with_params("", build_call("t", json!({}), behavior))
        .assert_excludes("upstream-secret");
}

#[test]
fn callers_share_no_upstream_process_session_or_notification() {
    let project = Project::with_stdio_upstream(build_region_script(Legacy), "");
    let ann_key = project.create_key("ann");
    let bob_key = project.create_key("bob");
    let gateway = project.start_gateway("");
    let ann_session = gateway.open_session(&ann_key);
    let bob_session = gateway.open_session(&bob_key);

    // Each event stream starts with an empty comment, which shows that it is open.
    let ann_stream = gateway.open_request("GET", "/mcp/s", &ann_session.to_headers(), "");
    let bob_stream = gateway.open_request("GET", "/mcp/s", &bob_session.to_headers(), "");
    read_until(&ann_stream, ":\n\n");
    read_until(&bob_stream, ":\n\n");

    // Each caller's call triggers a notification that has the caller's name.
    let mut upstream_pids = Vec::new();
    for (session, name) in [(&ann_session, "ann"), (&bob_session, "bob")] {
        let notification =
            json!({"method": "notifications/resources/updated", "params": {"uri": name}});
        let params = build_call("t", json!({}), json!({"before": [notification]}));
        upstream_pids.push(
            gateway
                .call_in_session(session, params)
                .expect_upstream_pid(),
        );
    }
    assert!(!read_until(&bob_stream, "bob").contains("ann"));

    // Modern calls get processes of their own too.
    for api_key in [&ann_key, &bob_key] {
        upstream_pids.push(
            gateway
                .call_tool(api_key, "t", json!({}))
                .expect_upstream_pid(),
        );
    }
    assert_eq!(upstream_pids.iter().collect::<HashSet<_>>().len(), 4);

    let foreign_session_headers = [
        format_bearer_header(&bob_key),
        ann_session.id_header.clone(),
    ];
    assert_eq!(
        gateway
            .send_legacy_request(&foreign_session_headers, "ping", json!({}))
            .status,
        404
    );
    let headers_without_session = [format_bearer_header(&bob_key)];
    assert_eq!(
        gateway
            .send_legacy_request(&headers_without_session, "ping", json!({}))
            .status,
        400
    );

    // Deleting a session terminates its upstream process.
    let response = gateway.send_request("DELETE", "/mcp/s", &ann_session.to_headers(), "");
    assert_eq!(response.status, 200);
    project.write_file("pids", upstream_pids[0].to_string());
    project.assert_recorded_processes_exit();
}

#[test]
fn least_recently_used_session_is_evicted_at_the_session_or_process_limit() {
    for config in ["gateway.max_sessions = 2", "gateway.max_processes = 2"] {
        let project = Project::with_stdio_upstream(build_region_script(Legacy), config);
        let gateway = project.start_gateway("--no-auth");
        let send_ping =
            |session: &LegacySession| gateway.send_in_session(session, "ping", json!({})).status;

        let first_session = gateway.open_session("");
        let second_session = gateway.open_session("");
        send_ping(&first_session);
        let third_session = gateway.open_session("");

        assert_eq!(
            [&first_session, &second_session, &third_session].map(send_ping),
            [200, 404, 200]
        );
    }
}

#[test]
fn idle_connection_is_closed_at_the_connection_limit() {
    let project =
        Project::with_stdio_upstream(build_region_script(Legacy), "gateway.max_connections = 1");
    let gateway = project.start_gateway("--no-auth");
    let mut idle_connection = TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();

    gateway.call_tool("", "t", json!({})).expect_json_text();
    assert_eq!(idle_connection.read(&mut [0]).unwrap(), 0);
}

/// A *task* is a call whose result the client fetches later. The upstream runs the tool `slow` as
/// the task `t1`, and keeps its result only in memory, so an eviction would lose it.
#[test]
fn process_with_a_running_task_is_not_evicted_for_another_session() {
    let task_tool = with_field(
        build_tool("slow", json!({})),
        "execution",
        json!({"taskSupport": "optional"}),
    );
    let project = Project::with_stdio_upstream(
        build_legacy_script(&[task_tool]),
        "gateway.max_processes = 1",
    );
    let gateway = project.start_gateway("--no-auth");
    let owning_session = gateway.open_session("");
    let params = with_field(build_call("slow", json!({}), json!({})), "task", json!({}));
    let response = gateway.call_in_session(&owning_session, params.clone());
    assert_eq!(response.expect_success()["task"]["status"], "working");

    gateway.send_in_session(&gateway.open_session(""), "tools/call", params);

    let response =
        gateway.send_in_session(&owning_session, "tasks/result", json!({"taskId": "t1"}));
    assert_eq!(response.parse_last_message().expect_json_text(), json!({}));
}

#[test]
#[cfg(target_os = "linux")]
fn non_loopback_address_requires_authentication_and_tls_or_a_proxy() {
    let project = Project::with_stdio_upstream(build_region_script(Legacy), "");
    // 192.0.2.1 is reserved for documentation, so no machine can bind to it.
    project
        .run_cli("serve --listen 192.0.2.1:1", 2)
        .assert_output_contains(&["--tls-cert", "--behind-proxy"]);
    project
        .run_cli("serve --listen 192.0.2.1:1 --behind-proxy", 2)
        .assert_output_contains(&["cannot listen"]);
    project
        .run_cli("serve --listen 192.0.2.1:1 --no-auth", 2)
        .assert_output_contains(&["only for a loopback"]);
}

#[test]
#[cfg(target_os = "linux")]
fn serve_accepts_https_with_a_certificate_and_its_private_key() {
    let mut project = Project::with_stdio_upstream(build_region_script(Legacy), "");
    let certified_key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    project.write_file("cert.pem", certified_key.cert.pem());
    project.write_file("key.pem", certified_key.signing_key.serialize_pem());
    project
        .run_cli("serve --tls-cert cert.pem --tls-key cert.pem", 2)
        .assert_output_contains(&["no private key"]);

    let gateway = project.start_gateway("--no-auth --tls-cert cert.pem --tls-key key.pem");
    project.set_env("SSL_CERT_FILE", "cert.pem");
    let url = gateway.url().replace("http", "https");
    project
        .run_cli(&format!("snapshot {url} --format text"), 0)
        .assert_output_contains(&["  t\n"]);
}

#[test]
#[cfg(target_os = "linux")]
fn client_that_stops_reading_neither_grows_memory_nor_blocks_other_calls() {
    const MAX_GROWTH_KILOBYTES: u64 = 20_000;
    let (project, _server) = Project::with_http_upstream(build_region_script(Modern), "");
    let gateway = project.start_gateway("--no-auth");
    let read_peak_kilobytes = || -> u64 {
        let status_path = format!("/proc/{}/status", gateway.process.child.id());
        let status = fs::read_to_string(status_path).unwrap();
        let (_, after_label) = status.split_once("VmHWM:").unwrap();
        after_label
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    gateway.call_tool("", "t", json!({})).expect_json_text();
    let initial_kilobytes = read_peak_kilobytes();

    // The upstream sends 60 MB of progress notifications, which the client does not read.
    let mut params = build_call("t", json!({}), json!({"progress": 60_000}));
    params["_meta"]["progressToken"] = 1.into();
    let stalled_connection = gateway.open_modern_request("", &[], "tools/call", params);
    gateway.call_tool("", "t", json!({})).expect_json_text();
    wait_until("all three calls are logged", || {
        sleep(Duration::from_millis(100));
        sum_calls(&project.run_cli_json("log", 0)["calls"]) == 3
    });

    let final_kilobytes = read_peak_kilobytes();
    assert!(
        final_kilobytes < initial_kilobytes + MAX_GROWTH_KILOBYTES,
        "peak memory grew from {initial_kilobytes} kB to {final_kilobytes} kB"
    );
    let response = HttpResponse::read_from(stalled_connection);
    assert!(response.body.contains(r#""progressToken":1,"#));
    response.parse_last_message().expect_json_text();
}
