//! A running `toolkeel serve`, and the MCP requests that tests send to it.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28.
//!
//! Requests go to the server `s`, which is usually the mock server `upstream.ts`.

use std::{net::TcpStream, process::ExitStatus};

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{Legacy, Modern};

use super::{
    CallResponse, ChildGuard, HttpResponse, MODERN_VERSION, Project, build_call,
    build_initialize_params, build_request, format_bearer_header, get_string, open_http_request,
    send_signal, wait_until,
};

impl Project {
    /// Creates an API key with `toolkeel keys create ARGUMENTS`, and returns its secret.
    #[track_caller]
    pub fn create_key(&self, arguments: &str) -> String {
        get_string(&self.run_cli_json(&format!("keys create {arguments}"), 0)["key"]).to_owned()
    }

    /// Empties the log, starts `toolkeel serve FLAGS` on a free loopback port, and waits until it
    /// listens.
    #[track_caller]
    pub fn start_gateway(&self, flags: &str) -> GatewayProcess {
        self.write_file("stderr", "");
        let process = self.spawn_cli(&format!("serve --listen 127.0.0.1:0 {flags}"));

        let mut port = None;
        wait_until("the gateway logs its port", || {
            port = parse_listening_port(&self.read_log());
            port.is_some()
        });
        GatewayProcess {
            process,
            port: port.unwrap(),
        }
    }
}

/// Finds the gateway's port in its log. The URL ends a line in a text log, and a string in a JSON
/// log.
fn parse_listening_port(log: &str) -> Option<u16> {
    let (_, after_host) = log.split_once("://127.0.0.1:")?;
    let (port, _) = after_host.split_once(['\n', '"'])?;
    port.parse().ok()
}

/// A `toolkeel serve` process, which is killed on drop.
///
/// With `--no-auth`, pass an empty string for each `api_key`.
pub struct GatewayProcess {
    /// The process, for tests that signal it or wait for it.
    pub process: ChildGuard,
    /// The loopback port on which the gateway listens.
    pub port: u16,
}

/// A legacy HTTP session, as the header lines that each of its requests must carry.
pub struct LegacySession {
    /// The `authorization` header line.
    pub authorization_header: String,
    /// The `mcp-session-id` header line.
    pub id_header: String,
}

impl LegacySession {
    /// Returns both header lines.
    pub fn to_headers(&self) -> [String; 2] {
        [self.authorization_header.clone(), self.id_header.clone()]
    }
}

impl GatewayProcess {
    /// Returns the MCP endpoint of the server `s`.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp/s", self.port)
    }

    /// Sends SIGTERM, and waits until the gateway has exited.
    #[track_caller]
    pub fn shut_down(&mut self) -> ExitStatus {
        send_signal("TERM", self.process.child.id());
        self.process.child.wait().unwrap()
    }

    /// Sends a request, and returns the connection without reading the response. `headers` are
    /// whole lines.
    pub fn open_request(
        &self,
        method: &str,
        path: &str,
        headers: &[String],
        body: &str,
    ) -> TcpStream {
        open_http_request(self.port, method, path, headers, body)
    }

    /// Like [`Self::open_request`], but reads the response.
    pub fn send_request(
        &self,
        method: &str,
        path: &str,
        headers: &[String],
        body: &str,
    ) -> HttpResponse {
        HttpResponse::read_from(self.open_request(method, path, headers, body))
    }

    /// Sends `GET path`.
    pub fn get_page(&self, path: &str, api_key: &str) -> HttpResponse {
        self.send_request("GET", path, &[format_bearer_header(api_key)], "")
    }

    /// Sends a modern MCP request to `s`, and returns the connection without reading the response.
    /// `extra_headers` take precedence over the headers that the protocol requires.
    pub fn open_modern_request(
        &self,
        api_key: &str,
        extra_headers: &[&str],
        method: &str,
        params: Value,
    ) -> TcpStream {
        let mut headers: Vec<_> = extra_headers.iter().map(ToString::to_string).collect();
        headers.extend([
            format_bearer_header(api_key),
            format!("mcp-protocol-version: {MODERN_VERSION}"),
            format!("mcp-method: {method}"),
        ]);
        // Modern MCP repeats the name of the tool, or the id of the task, in a header.
        for name_field in ["name", "taskId"] {
            if let Some(name) = params[name_field].as_str() {
                headers.push(format!("mcp-name: {name}"));
            }
        }
        let body = build_request(Modern, 1, method, params).to_string();
        self.open_request("POST", "/mcp/s", &headers, &body)
    }

    /// Like [`Self::open_modern_request`], but reads the response.
    pub fn send_with_headers(
        &self,
        api_key: &str,
        extra_headers: &[&str],
        method: &str,
        params: Value,
    ) -> HttpResponse {
        HttpResponse::read_from(self.open_modern_request(api_key, extra_headers, method, params))
    }

    /// Sends a modern MCP request to `s`.
    pub fn send_modern_request(&self, api_key: &str, method: &str, params: Value) -> HttpResponse {
        self.send_with_headers(api_key, &[], method, params)
    }

    /// Sends a modern `tools/list`, asserts that it succeeds, and returns the array of tools.
    #[track_caller]
    pub fn list_tools(&self, api_key: &str) -> Value {
        let response = self.send_modern_request(api_key, "tools/list", json!({}));
        response.parse_last_message().expect_success()["tools"].clone()
    }

    /// Sends a modern `tools/call` with exactly these parameters.
    #[track_caller]
    pub fn call_with_params(&self, api_key: &str, params: Value) -> CallResponse {
        self.send_modern_request(api_key, "tools/call", params)
            .parse_last_message()
    }

    /// Calls a tool as a modern client. `upstream.ts` responds by echoing the arguments.
    #[track_caller]
    pub fn call_tool(&self, api_key: &str, name: &str, arguments: Value) -> CallResponse {
        self.call_with_params(api_key, build_call(name, arguments, json!({})))
    }

    /// Sends a legacy MCP request to `s`, with `headers` as its only MCP headers.
    pub fn send_legacy_request(
        &self,
        headers: &[String],
        method: &str,
        params: Value,
    ) -> HttpResponse {
        let body = build_request(Legacy, 1, method, params).to_string();
        self.send_request("POST", "/mcp/s", headers, &body)
    }

    /// Opens a legacy session by sending `initialize`.
    #[track_caller]
    pub fn open_session(&self, api_key: &str) -> LegacySession {
        let headers = [format_bearer_header(api_key)];
        let response = self.send_legacy_request(&headers, "initialize", build_initialize_params());
        let id_header = response
            .head
            .lines()
            .find(|line| line.starts_with("mcp-session-id"));
        LegacySession {
            authorization_header: format_bearer_header(api_key),
            id_header: id_header.unwrap().to_owned(),
        }
    }

    /// Sends a legacy MCP request in `session`.
    pub fn send_in_session(
        &self,
        session: &LegacySession,
        method: &str,
        params: Value,
    ) -> HttpResponse {
        self.send_legacy_request(&session.to_headers(), method, params)
    }

    /// Sends a legacy `tools/call` in `session`.
    #[track_caller]
    pub fn call_in_session(&self, session: &LegacySession, params: Value) -> CallResponse {
        self.send_in_session(session, "tools/call", params)
            .parse_last_message()
    }
}
