//! An MCP client for the toolkeel commands that serve on stdio: `run` and `wrap serve`.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28.
//!
//! `run s` is the gateway for the server `s`, which is usually the mock server `upstream.ts`. A
//! *consumer* is the name under which the gateway logs a client's calls.

use std::{
    fmt::Display,
    io::{BufRead, BufReader, Write},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy};

use super::{
    CallResponse, ChildGuard, Project, build_call, build_initialize_params, build_keyed_call,
    build_request, collect_strings, with_field,
};

/// The maximum time to wait for the next message.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// A client with a toolkeel process of its own.
///
/// Dropping the client kills that process. [`Self::shut_down`] lets it exit cleanly instead.
pub struct StdioClient {
    process: ChildGuard,
    generation: ProtocolGeneration,
    incoming_lines: Receiver<String>,
    last_request_id: u64,
    /// The messages that arrived while the client was waiting for another one, oldest first.
    pub buffered_messages: Vec<Value>,
}

impl StdioClient {
    /// Starts toolkeel with `command_line`. A legacy client also completes the handshake.
    pub fn start(project: &Project, command_line: &str, generation: ProtocolGeneration) -> Self {
        let mut client = Self::spawn(project, command_line, generation);
        if generation == Legacy {
            client.perform_handshake(build_initialize_params());
        }
        client
    }

    /// Starts a legacy client that offers `capabilities` in place of the default ones.
    pub fn start_with_capabilities(
        project: &Project,
        command_line: &str,
        capabilities: Value,
    ) -> Self {
        let mut client = Self::spawn(project, command_line, Legacy);
        client.perform_handshake(with_field(
            build_initialize_params(),
            "capabilities",
            capabilities,
        ));
        client
    }

    fn spawn(project: &Project, command_line: &str, generation: ProtocolGeneration) -> Self {
        let mut process = project.spawn_cli(command_line);
        let stdout = BufReader::new(process.child.stdout.take().unwrap());

        // A pipe has no read timeout, so a thread forwards its lines to a channel, which has one.
        let (sender, incoming_lines) = mpsc::channel();
        thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });

        Self {
            process,
            generation,
            incoming_lines,
            last_request_id: 0,
            buffered_messages: Vec::new(),
        }
    }

    fn perform_handshake(&mut self, initialize_params: Value) {
        self.call_method("initialize", initialize_params);
        self.write_line(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    }

    /// Returns the id of the toolkeel process.
    pub fn process_id(&self) -> u32 {
        self.process.child.id()
    }

    /// Writes one line, which need not be valid JSON.
    pub fn write_line(&mut self, line: impl Display) {
        let text = line.to_string();
        writeln!(self.process.child.stdin.as_mut().unwrap(), "{text}").unwrap();
    }

    /// Returns the next line exactly as toolkeel wrote it.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        self.incoming_lines.recv_timeout(READ_TIMEOUT).unwrap()
    }

    /// Sends a request without waiting for its response, and returns its id.
    pub fn send_request(&mut self, method: &str, params: Value) -> u64 {
        self.last_request_id += 1;
        self.write_line(build_request(
            self.generation,
            self.last_request_id,
            method,
            params,
        ));
        self.last_request_id
    }

    /// Sends `notifications/cancelled` for the request `request_id`.
    pub fn cancel_request(&mut self, request_id: u64) {
        self.write_line(json!({
            "jsonrpc": "2.0",
            "method": "notifications/cancelled",
            "params": {"requestId": request_id},
        }));
    }

    /// Returns the oldest message for which `is_match` is true, and buffers all others.
    #[track_caller]
    pub fn wait_for_message(&mut self, is_match: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.buffered_messages.iter().position(&is_match) {
                return self.buffered_messages.remove(index);
            }
            let line = self.read_line();
            self.buffered_messages
                .push(serde_json::from_str(&line).unwrap());
        }
    }

    /// Returns the oldest notification with this `method`.
    #[track_caller]
    pub fn wait_for_notification(&mut self, method: &str) -> Value {
        self.wait_for_message(|message| message["method"] == method)
    }

    /// Returns the response to the request `request_id`.
    #[track_caller]
    pub fn wait_for_response(&mut self, request_id: u64) -> Value {
        self.wait_for_message(|message| message["id"] == request_id && message["method"].is_null())
    }

    /// Sends a request, and returns the whole JSON-RPC response.
    #[track_caller]
    pub fn call_method(&mut self, method: &str, params: Value) -> Value {
        let request_id = self.send_request(method, params);
        self.wait_for_response(request_id)
    }

    /// Sends `tools/call` with exactly these parameters.
    #[track_caller]
    pub fn call_with_params(&mut self, params: Value) -> CallResponse {
        CallResponse::new(self.call_method("tools/call", params))
    }

    /// Calls a tool. `upstream.ts` responds by echoing the arguments that reach it.
    #[track_caller]
    pub fn call_tool(&mut self, name: &str, arguments: Value) -> CallResponse {
        self.call_with_behavior(name, arguments, json!({}))
    }

    /// Calls a tool. `behavior` tells `upstream.ts` how to respond.
    #[track_caller]
    pub fn call_with_behavior(
        &mut self,
        name: &str,
        arguments: Value,
        behavior: Value,
    ) -> CallResponse {
        self.call_with_params(build_call(name, arguments, behavior))
    }

    /// Calls a tool without arguments, and makes `upstream.ts` respond with `result`.
    #[track_caller]
    pub fn call_with_result(&mut self, name: &str, result: Value) -> CallResponse {
        self.call_with_behavior(name, json!({}), with_field(json!({}), "result", result))
    }

    /// Calls a tool with an idempotency key in `_meta`.
    #[track_caller]
    pub fn call_with_key(
        &mut self,
        name: &str,
        idempotency_key: &str,
        arguments: Value,
        behavior: Value,
    ) -> CallResponse {
        self.call_with_params(build_keyed_call(name, idempotency_key, arguments, behavior))
    }

    /// Sends `tools/list`, and returns the array of tools.
    #[track_caller]
    pub fn list_tools(&mut self) -> Value {
        self.call_method("tools/list", json!({}))["result"]["tools"].take()
    }

    /// Sends `tools/list`, and returns the names of the tools.
    #[track_caller]
    pub fn list_tool_names(&mut self) -> Vec<String> {
        collect_strings(&self.list_tools(), "name")
    }

    /// Closes toolkeel's standard input, and asserts that it exits successfully. A gateway has then
    /// flushed its call log to the store.
    #[track_caller]
    pub fn shut_down(mut self) {
        drop(self.process.child.stdin.take());
        assert!(self.process.child.wait().unwrap().success());
    }
}

impl Project {
    /// Starts `toolkeel run s FLAGS` with a legacy client.
    pub fn start_client(&self, flags: &str) -> StdioClient {
        StdioClient::start(self, &format!("run s {flags}"), Legacy)
    }

    /// Starts `toolkeel run s` with a client that speaks `generation`.
    pub fn start_client_speaking(&self, generation: ProtocolGeneration) -> StdioClient {
        StdioClient::start(self, "run s", generation)
    }

    /// Runs `session` on a new client for `consumer`. The client is then shut down, so its calls
    /// are in the call log when this returns.
    #[track_caller]
    pub fn run_session<T>(&self, consumer: &str, session: impl FnOnce(&mut StdioClient) -> T) -> T {
        let mut client = self.start_client(&format!("--consumer {consumer}"));
        let output = session(&mut client);
        client.shut_down();
        output
    }
}
