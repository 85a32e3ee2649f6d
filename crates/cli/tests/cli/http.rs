//! Tests of toolkeel as an HTTP client: TLS, proxies, redirects and credentials.

use serde_json::{Value, json};

use crate::harness::{FixtureServer, Project, build_tool_requiring, node_fixture_path, with_field};

/// Builds the script of a server whose one tool is `tool_name`.
fn build_single_tool_script(tool_name: &str) -> Value {
    json!({"tools": [build_tool_requiring(tool_name, "id")]})
}

/// Starts an HTTPS server. Its self-signed certificate is for `mcp.test` and `127.0.0.1`, and is
/// written to `cert.pem`.
fn start_tls_server(project: &Project) -> FixtureServer {
    let host_names = ["mcp.test".to_owned(), "127.0.0.1".to_owned()];
    let certified_key = rcgen::generate_simple_self_signed(host_names).unwrap();
    project.write_file("cert.pem", certified_key.cert.pem());
    project.write_file("key.pem", certified_key.signing_key.serialize_pem());
    project.start_scripted_http_server(build_single_tool_script("a"), &["cert.pem", "key.pem"])
}

/// Starts an HTTP proxy that forwards every request to `target`.
fn start_proxy(project: &Project, target: &FixtureServer) -> FixtureServer {
    project.start_server(&[
        "node",
        &node_fixture_path("proxy.ts"),
        &target.port.to_string(),
    ])
}

/// Takes a snapshot of the server at `url`, and returns the name of its first tool.
#[track_caller]
fn fetch_first_tool_name(project: &Project, url: &str) -> Value {
    project.run_cli_json(&format!("snapshot {url}"), 0)["tools"][0]["name"].take()
}

#[test]
#[cfg(target_os = "linux")]
fn https_requires_a_trusted_certificate_and_works_through_a_proxy() {
    let mut project = Project::new();
    let server = start_tls_server(&project);
    let direct_url = format!("https://127.0.0.1:{}/mcp", server.port);
    project
        .run_cli(&format!("snapshot {direct_url}"), 2)
        .assert_output_contains(&["certificate"]);

    project.set_env("SSL_CERT_FILE", "cert.pem");
    assert_eq!(fetch_first_tool_name(&project, &direct_url), "a");

    let proxy = start_proxy(&project, &server);
    project.set_env("HTTPS_PROXY", proxy.url(""));
    assert_eq!(fetch_first_tool_name(&project, "https://mcp.test/mcp"), "a");
}

#[test]
fn http_proxy_and_no_proxy_variables_select_the_route() {
    let mut project = Project::new();
    let direct_server = project.start_scripted_http_server(build_single_tool_script("direct"), &[]);
    let proxied_server =
        project.start_scripted_http_server(build_single_tool_script("proxied"), &[]);
    let proxy = start_proxy(&project, &proxied_server);
    let url = direct_server.url("/mcp");

    project.set_env("http_proxy", proxy.url(""));
    assert_eq!(fetch_first_tool_name(&project, &url), "proxied");

    project.set_env("NO_PROXY", "127.0.0.1");
    assert_eq!(fetch_first_tool_name(&project, &url), "direct");
}

#[test]
fn snapshot_reads_resumed_streams_and_batched_responses() {
    let project = Project::new();
    // With `resume`, the server closes each event stream before its response. With `chatter`, it
    // sends a notification and a request in one JSON array with the response.
    for script_option in ["resume", "chatter"] {
        let script = with_field(build_single_tool_script("a"), script_option, true);
        let server = project.start_scripted_http_server(script, &[]);
        assert_eq!(fetch_first_tool_name(&project, &server.url("/mcp")), "a");
    }
}

#[test]
fn credentials_follow_only_same_origin_redirects_and_are_masked_in_errors() {
    let project = Project::new();
    let authorization = "Bearer s3cr3t-value";
    let start_redirecting_server = |location: &str| {
        let script = json!({"tools": [], "authorization": authorization, "redirect": location});
        project.start_scripted_http_server(script, &[])
    };
    let same_origin_server = start_redirecting_server("/moved");
    let cross_origin_server = start_redirecting_server(&same_origin_server.url("/moved"));
    let build_entry = |server: &FixtureServer, header_value| {
        let headers = json!({"Authorization": header_value});
        json!({"url": server.url("/mcp"), "headers": headers})
    };
    project.write_client_config(json!({
        "near": build_entry(&same_origin_server, authorization),
        "far": build_entry(&cross_origin_server, authorization),
        "stale": build_entry(&same_origin_server, "Bearer expired-value"),
    }));

    project.run_cli("snapshot near", 0);
    project
        .run_cli("snapshot far", 2)
        .assert_output_contains(&["it has moved to"]);
    project
        .run_cli("snapshot stale", 2)
        .assert_output_contains(&["401", "REDACTED is not valid"])
        .assert_output_excludes("expired-value");
}

#[test]
fn plain_http_works_without_a_certificate_store() {
    let mut project = Project::new();
    let server = project.start_scripted_http_server(build_single_tool_script("a"), &[]);
    project.set_env("SSL_CERT_FILE", "missing.pem");
    project.run_cli(&format!("snapshot {}", server.url("/mcp")), 0);
}
