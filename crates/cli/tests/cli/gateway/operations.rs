//! Tests of what operators use: the admin endpoints and their access control, Prometheus metrics,
//! traces and JSON logs.
//!
//! An *operator* runs the gateway, and a *consumer* is a named client that calls tools through it.
//! Each has its own kind of API key.

use std::{net::TcpStream, process::Stdio};

use serde_json::{Value, json};

use crate::harness::{
    ChildGuard, GatewayProcess, HttpResponse, Project, build_call, build_ticket_script,
    collect_strings, find_free_port, format_bearer_header, get_string, open_http_request,
    python_path, repository_path, wait_until,
};

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT_SPAN_ID: &str = "b7ad6b7169203331";

#[test]
fn admin_pages_require_an_operator_key_and_health_probes_require_none() {
    let project = Project::with_stdio_upstream(build_ticket_script("id"), "");
    let consumer_key = project.create_key("agent");
    let operator_key = project.create_key("ops --operator");
    let gateway = project.start_gateway("");

    for path in [
        "/",
        "/servers/s",
        "/api/servers",
        "/api/servers/s",
        "/api/receipts",
        "/metrics",
    ] {
        let statuses = ["", &consumer_key, &operator_key]
            .map(|api_key| gateway.get_page(path, api_key).status);
        assert_eq!(statuses, [401, 403, 200], "{path}");
    }
    for (method, path, host, expected_status) in [
        ("GET", "/", "example.com", 403),
        ("POST", "/", "localhost", 405),
        ("GET", "/servers/typo", "localhost", 404),
        ("GET", "/healthz", "example.com", 200),
    ] {
        let headers = [format_bearer_header(&operator_key), format!("host: {host}")];
        let response = gateway.send_request(method, path, &headers, "");
        assert_eq!(response.status, expected_status, "{method} {host}{path}");
    }
    assert_eq!(gateway.get_page("/readyz", "").status, 200);

    // An operator key gives no access to the servers.
    assert_eq!(
        gateway
            .send_modern_request(&operator_key, "tools/list", json!({}))
            .status,
        403
    );

    project.run_cli("keys revoke ops", 0);
    wait_until("the revoked key is rejected", || {
        gateway.get_page("/", &operator_key).status == 401
    });

    assert_eq!(
        project
            .start_gateway("--no-auth")
            .get_page("/api/servers", "")
            .status,
        200
    );
}

/// Starts a Prometheus server on loopback that scrapes `gateway` every second.
fn start_prometheus(
    project: &Project,
    gateway: &GatewayProcess,
    operator_key: &str,
) -> (ChildGuard, u16) {
    let scrape_config = json!({
        "job_name": "t",
        "scrape_interval": "1s",
        "authorization": {"credentials": operator_key},
        "static_configs": [{"targets": [format!("127.0.0.1:{}", gateway.port)]}],
    });
    project.write_json("prometheus.yml", json!({"scrape_configs": [scrape_config]}));

    let port = find_free_port();
    let mut command = project.build_command("prometheus");
    command
        .arg(format!("--web.listen-address=127.0.0.1:{port}"))
        .stderr(Stdio::null());
    let process = ChildGuard::spawn(&mut command);
    wait_until("Prometheus listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    (process, port)
}

/// Returns the sorted values of every series of `metric`, or none while Prometheus is starting.
fn query_prometheus(port: u16, metric: &str) -> Vec<String> {
    let connection = open_http_request(
        port,
        "GET",
        &format!("/api/v1/query?query={metric}"),
        &[],
        "",
    );
    let response: Value =
        serde_json::from_str(&HttpResponse::read_from(connection).body).unwrap_or_default();
    let Some(all_series) = response["data"]["result"].as_array() else {
        return Vec::new();
    };
    let mut values: Vec<_> = all_series
        .iter()
        .map(|series| get_string(&series["value"][1]).to_owned())
        .collect();
    values.sort();
    values
}

#[test]
fn prometheus_scrapes_the_metrics_and_unknown_tool_names_share_one_series() {
    let project = Project::with_stdio_upstream(build_ticket_script("id"), "");
    let consumer_key = project.create_key("agent");
    let operator_key = project.create_key("ops --operator");
    let gateway = project.start_gateway("");
    gateway
        .call_tool(&consumer_key, "get_ticket", json!({"id": "1"}))
        .expect_success();
    for index in 0..3 {
        gateway.call_tool(&consumer_key, &format!("made-up-{index}"), json!({}));
    }
    project.wait_for_server_state("ok");

    let (_prometheus, port) = start_prometheus(&project, &gateway, &operator_key);
    wait_until("the gateway is scraped", || {
        query_prometheus(port, "up") == ["1"]
    });
    // One series has the call of `get_ticket`, and the other has all three unknown names.
    assert_eq!(query_prometheus(port, "toolkeel_calls_total"), ["1", "3"]);
    assert_eq!(
        query_prometheus(port, "toolkeel_call_duration_seconds_count"),
        ["4"]
    );
    assert_eq!(query_prometheus(port, "toolkeel_server_up"), ["1"]);
}

#[test]
fn traces_and_json_logs_record_each_decision_but_no_argument_value() {
    let (mut project, _server) = Project::with_http_upstream(
        build_ticket_script("id"),
        "servers.s.tools.get_ticket.scopes = ['read']",
    );
    let collector = project.start_server(&[
        python_path("modern"),
        repository_path("tests/fixtures/python/collector.py"),
    ]);
    project.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url(""));
    project.set_env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b");
    let scoped_key = project.create_key("agent --scope read");
    let unscoped_key = project.create_key("stranger");
    let mut gateway = project.start_gateway("--log-format json");

    // The trace flags `01` mean sampled. The last call is not sampled, so it has no span.
    for (api_key, arguments, trace_flags) in [
        (&scoped_key, json!({"id": "private"}), "01"),
        (&scoped_key, json!({"id": "private"}), "01"),
        (&scoped_key, json!({"id": "other"}), "01"),
        (&scoped_key, json!({"id": ["private"]}), "01"),
        (&unscoped_key, json!({}), "01"),
        (&scoped_key, json!({}), "00"),
    ] {
        let traceparent = format!("traceparent: 00-{TRACE_ID}-{PARENT_SPAN_ID}-{trace_flags}");
        let params = build_call("get_ticket", arguments, json!({}));
        gateway.send_with_headers(
            api_key,
            &[&traceparent, "idempotency-key: k"],
            "tools/call",
            params,
        );
    }
    gateway.shut_down();
    assert_exported_spans(&project);

    // Every line of the log is JSON, and each call has a line with its trace id.
    let mut log_lines = project.read_json_lines("stderr");
    assert_eq!(log_lines.len(), project.read_log().lines().count());
    log_lines.retain(|line| line["message"] == "call");
    assert_eq!(
        collect_strings(&log_lines.into(), "trace_id"),
        [TRACE_ID; 6]
    );

    assert!(!project.read_log().contains("private"));
    assert!(!project.read_file("spans").contains("private"));
}

/// Asserts the spans that the collector has received for the five sampled calls.
fn assert_exported_spans(project: &Project) {
    let spans = project.read_json_lines("spans");
    let describe_decisions = |span: &Value| {
        ["authorization", "validation", "idempotency"]
            .map(|stage| get_string(&span[format!("toolkeel.{stage}")]))
            .join(" ")
    };
    assert_eq!(
        spans.iter().map(describe_decisions).collect::<Vec<_>>(),
        [
            "allowed valid first",
            "allowed valid repeat",
            "allowed valid conflict",
            "allowed invalid-arguments none",
            "denied not-reached none"
        ]
    );

    let first_span = &spans[0];
    assert_eq!(first_span["name"], "tools/call get_ticket");
    assert_eq!(first_span["trace_id"], TRACE_ID);
    assert_eq!(first_span["parent_span_id"], PARENT_SPAN_ID);
    assert_eq!(first_span["service.name"], "toolkeel");
    assert_eq!(first_span["gen_ai.tool.name"], "get_ticket");
    assert_eq!(
        first_span["toolkeel.contract"],
        project.read_lock()["servers"]["s"]["contract"]
    );
    // The collector stores the value of the export's `x-key` header here.
    assert_eq!(first_span["key"], "a b");

    // In OTLP, status 0 is unset and status 2 is an error.
    assert_eq!(first_span["status"], 0);
    assert_eq!(spans[4]["status"], 2);

    // The upstream's parent is the gateway's span.
    let forwarded_call = &project.read_upstream_requests("tools/call")[0];
    assert_eq!(
        forwarded_call["params"]["_meta"]["traceparent"],
        format!("00-{TRACE_ID}-{}-01", get_string(&first_span["span_id"]))
    );
}
