//! The model's upstream, an in-process MCP server on HTTP. It logs what it executes, so that the
//! invariants do not depend on what the gateway reports.
//!
//! A *release* is one version of its catalog, and an *aspect* is a name or default that differs
//! between releases. *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is
//! stateless MCP from 2026-07-28.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::{Arc, Mutex},
    thread::sleep,
    time::Duration,
};

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy, Modern};

use super::{
    listener::ThreadedListener,
    release::{Aspect, Release},
};
use crate::harness::{
    INVALID_PARAMS, LEGACY_VERSION, METHOD_NOT_FOUND, MODERN_VERSION, build_structured_result,
    build_text_result,
};

/// The value of the redacted field in every result.
pub const CARD_NUMBER: &str = "4111-2222-3333-4444";
/// The token with which the gateway authenticates. The upstream echoes it in its results.
pub const CREDENTIAL: &str = "credential-of-the-upstream";
/// The start of every API key that toolkeel creates.
const API_KEY_PREFIX: &str = "tk_";
/// How long a response is delayed, so that the test can kill the gateway first.
const STALL_DURATION: Duration = Duration::from_millis(500);

/// A failure that occurs after the upstream has executed an order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The response is the error -32602, as released TypeScript SDKs send it for a bad result.
    InvalidParamsError,
    /// The upstream closes the connection without responding.
    DroppedConnection,
    /// The gateway is killed before the upstream responds.
    KilledGateway,
}

/// A tool call that the upstream has executed.
#[derive(Clone, Debug)]
pub struct Execution {
    /// The aspect that names the tool.
    pub tool: Aspect,
    /// The caller's true identity.
    pub caller: String,
    /// The value of the bound argument, if the tool has one.
    pub tenant: Option<String>,
    /// The value of the idempotency key argument, if the tool has one.
    pub order_key: Option<String>,
}

/// What the upstream has observed. The current server and the candidate share one log.
#[derive(Default)]
pub struct UpstreamLog {
    /// Every execution, oldest first.
    pub executions: Vec<Execution>,
    /// Whether the headers of any request have contained a caller's API key.
    pub has_received_api_key: bool,
    /// The fault to inject into the next order. The upstream clears it when it executes that order.
    pub next_fault: Option<Fault>,
}

/// The state that the connections of one upstream share.
#[derive(Clone)]
struct Handler {
    release: Arc<Mutex<Release>>,
    upstream_log: Arc<Mutex<UpstreamLog>>,
    generation: ProtocolGeneration,
}

/// A running upstream, which stops accepting connections on drop.
pub struct Upstream {
    listener: ThreadedListener,
    release: Arc<Mutex<Release>>,
}

impl Upstream {
    /// Starts an upstream that speaks `generation`, with the default release.
    pub fn start(upstream_log: &Arc<Mutex<UpstreamLog>>, generation: ProtocolGeneration) -> Self {
        let release = Arc::default();
        let handler = Handler {
            release: Arc::clone(&release),
            upstream_log: Arc::clone(upstream_log),
            generation,
        };
        let listener = ThreadedListener::start(move |stream| {
            let mut reader = BufReader::new(stream);
            while handler.serve_request(&mut reader).is_some() {}
        });
        Self { listener, release }
    }

    /// Returns the URL of the MCP endpoint.
    pub fn get_url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.listener.port)
    }

    /// Returns the release that is currently deployed.
    pub fn get_release(&self) -> Release {
        *self.release.lock().unwrap()
    }

    /// Switches to `release`, without sending a notification.
    pub fn deploy(&self, release: Release) {
        *self.release.lock().unwrap() = release;
    }
}

fn build_error(code: i32) -> Value {
    json!({"error": {"code": code, "message": "rejected"}})
}

/// Reads one HTTP request, and returns its head and its body. Returns `None` at the end of the
/// connection.
fn read_request(reader: &mut BufReader<TcpStream>) -> Option<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head).ok()? == 0 {
            return None;
        }
    }
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some((head, body))
}

impl Handler {
    /// Serves one HTTP request. Returns `None` if the connection must be closed.
    fn serve_request(&self, reader: &mut BufReader<TcpStream>) -> Option<()> {
        let (head, body) = read_request(reader)?;
        self.upstream_log.lock().unwrap().has_received_api_key |= head.contains(API_KEY_PREFIX);
        let request: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (status, text) = if !head.starts_with("POST") {
            (405, String::new())
        } else if request["id"].is_null() {
            (202, String::new())
        } else {
            let mut response = self.build_response(&request)?;
            response["jsonrpc"] = "2.0".into();
            response["id"] = request["id"].clone();
            (200, response.to_string())
        };
        let headers = format!(
            "content-type: application/json\r\ncontent-length: {}",
            text.len()
        );
        reader
            .get_mut()
            .write_all(format!("HTTP/1.1 {status} \r\n{headers}\r\n\r\n{text}").as_bytes())
            .ok()
    }

    /// Returns an object with the `result` or `error` for `request`, or `None` to drop the
    /// connection.
    fn build_response(&self, request: &Value) -> Option<Value> {
        let release = *self.release.lock().unwrap();
        let server_info = json!({"name": "shop", "version": release.get_version()});
        let result = match (request["method"].as_str()?, self.generation) {
            ("server/discover", Modern) => json!({
                "supportedVersions": [MODERN_VERSION],
                "capabilities": {"tools": {}},
                "_meta": {"io.modelcontextprotocol/serverInfo": server_info},
            }),
            ("initialize", Legacy) => json!({
                "protocolVersion": LEGACY_VERSION,
                "capabilities": {"tools": {}},
                "serverInfo": server_info,
            }),
            ("tools/list", _) => json!({"tools": release.list_tools()}),
            ("tools/call", _) => return self.call_tool(release, &request["params"]),
            _ => return Some(build_error(METHOD_NOT_FOUND)),
        };
        Some(json!({"result": result}))
    }

    /// Like [`Self::build_response`], for `tools/call`.
    fn call_tool(&self, release: Release, params: &Value) -> Option<Value> {
        let read_argument = |aspect| {
            params["arguments"][release.get_name(aspect)]
                .as_str()
                .map(String::from)
        };
        let tools = [
            Aspect::ReadTool,
            Aspect::WriteTool,
            Aspect::ScopedTool,
            Aspect::ExcludedTool,
        ];
        let Some(tool) = tools
            .into_iter()
            .find(|&tool| params["name"] == release.get_name(tool))
        else {
            return Some(build_error(INVALID_PARAMS));
        };
        let execution = Execution {
            tool,
            caller: params["arguments"]["caller"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            tenant: read_argument(Aspect::BoundArgument),
            order_key: read_argument(Aspect::KeyArgument),
        };
        let has_required_arguments = match tool {
            Aspect::ReadTool => execution.tenant.is_some(),
            Aspect::WriteTool => execution.tenant.is_some() && execution.order_key.is_some(),
            _ => true,
        };
        if !has_required_arguments {
            return Some(build_error(INVALID_PARAMS));
        }

        // Every record has the two values that no caller may see.
        let content = json!({
            "owner": format!("owner:{}", execution.tenant.as_deref().unwrap_or_default()),
            "debug": format!("authorized by {CREDENTIAL}"),
            release.get_name(Aspect::RedactedField): CARD_NUMBER,
        });

        match self.log_execution(execution) {
            Some(Fault::InvalidParamsError) => return Some(build_error(INVALID_PARAMS)),
            Some(Fault::DroppedConnection) => return None,
            Some(Fault::KilledGateway) => sleep(STALL_DURATION),
            None => {}
        }
        let result = match tool {
            Aspect::ReadTool | Aspect::WriteTool => build_structured_result(content),
            _ => build_text_result("done"),
        };
        Some(json!({"result": result}))
    }

    /// Appends `execution` to the log. For an order, takes and returns the pending fault.
    fn log_execution(&self, execution: Execution) -> Option<Fault> {
        let is_order = execution.tool == Aspect::WriteTool;
        let mut upstream_log = self.upstream_log.lock().unwrap();
        upstream_log.executions.push(execution);
        if is_order {
            upstream_log.next_fault.take()
        } else {
            None
        }
    }
}
