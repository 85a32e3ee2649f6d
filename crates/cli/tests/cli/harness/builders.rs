//! Builders for tool definitions, tool results, scripts and client configuration entries.
//!
//! A *script* is the JSON that configures a mock server. *Legacy* is MCP up to 2025-11-25, which
//! has sessions, and *modern* is stateless MCP from 2026-07-28.

use std::fmt::Display;

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Legacy, Modern};

use super::{LEGACY_VERSION, MODERN_VERSION, with_field};

/// Builds the entry in a client's configuration for a stdio server that `argv` starts.
pub fn build_stdio_entry(argv: &[impl AsRef<str>]) -> Value {
    let argv: Vec<_> = argv.iter().map(AsRef::as_ref).collect();
    json!({"command": argv[0], "args": argv[1..]})
}

/// Builds a tool whose arguments are `properties`, all of them optional.
pub fn build_tool(name: &str, properties: Value) -> Value {
    let input_schema = with_field(json!({"type": "object"}), "properties", properties);
    json!({"name": name, "description": "Lists open tickets.", "inputSchema": input_schema})
}

/// Builds a tool with one required string argument, and the description "Runs NAME.".
pub fn build_tool_requiring(name: &str, argument: &str) -> Value {
    let input_schema = json!({
        "type": "object",
        "properties": {argument: {"type": "string"}},
        "required": [argument],
    });
    json!({"name": name, "description": format!("Runs {name}."), "inputSchema": input_schema})
}

/// Builds a tool with this description, and the required string argument `id`.
pub fn build_described_tool(name: &str, description: &str) -> Value {
    with_field(build_tool_requiring(name, "id"), "description", description)
}

/// Returns `tool` with the server's own hint that it is read-only.
pub fn with_read_only_hint(tool: Value) -> Value {
    with_field(tool, "annotations", json!({"readOnlyHint": true}))
}

/// Builds the script of a server that speaks `generation` and lists `tools`.
pub fn build_script(generation: ProtocolGeneration, tools: &[Value]) -> Value {
    let protocol_version = match generation {
        Legacy => LEGACY_VERSION,
        Modern => MODERN_VERSION,
    };
    json!({"tools": tools, "revision": protocol_version})
}

/// Builds the script of a legacy server that lists `tools`.
pub fn build_legacy_script(tools: &[Value]) -> Value {
    build_script(Legacy, tools)
}

/// Builds a tool result with one text block.
pub fn build_text_result(text: impl Display) -> Value {
    json!({"content": [{"type": "text", "text": text.to_string()}]})
}

/// Builds a tool result with one text block and `isError` set.
pub fn build_error_result(text: &str) -> Value {
    with_field(build_text_result(text), "isError", true)
}

/// Builds a tool result that has `content` both as structured content and as JSON text.
pub fn build_structured_result(content: Value) -> Value {
    with_field(build_text_result(&content), "structuredContent", content)
}
