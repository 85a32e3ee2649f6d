//! Builders for the JSON-RPC requests that test clients send.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is stateless MCP from
//! 2026-07-28.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{self, Modern};

use super::with_field;

/// The protocol version that legacy test clients and servers speak.
pub const LEGACY_VERSION: &str = "2025-11-25";
/// The protocol version that modern test clients and servers speak.
pub const MODERN_VERSION: &str = "2026-07-28";

/// The JSON-RPC error code for a message that is not valid JSON.
pub const PARSE_ERROR: i32 = -32700;
/// The JSON-RPC error code for an unknown method.
pub const METHOD_NOT_FOUND: i32 = -32601;
/// The JSON-RPC error code for invalid parameters, which MCP also uses for an unknown tool.
pub const INVALID_PARAMS: i32 = -32602;

/// Returns the default capabilities of a test client. They do not include sampling.
fn build_client_capabilities() -> Value {
    json!({"elicitation": {}, "roots": {}})
}

/// Builds the parameters of `initialize` for a legacy client named `tester`.
pub fn build_initialize_params() -> Value {
    json!({
        "protocolVersion": LEGACY_VERSION,
        "capabilities": build_client_capabilities(),
        "clientInfo": {"name": "tester", "version": "1"},
    })
}

/// Builds a JSON-RPC request. A modern request gets the protocol version in `_meta`, and the
/// default client capabilities unless `params` already has some.
pub fn build_request(
    generation: ProtocolGeneration,
    id: u64,
    method: &str,
    mut params: Value,
) -> Value {
    if generation == Modern {
        let meta = &mut params["_meta"];
        meta["io.modelcontextprotocol/protocolVersion"] = MODERN_VERSION.into();
        let capabilities = &mut meta["io.modelcontextprotocol/clientCapabilities"];
        if capabilities.is_null() {
            *capabilities = build_client_capabilities();
        }
    }
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

/// Builds the parameters of `tools/call`. `behavior` tells `upstream.ts` how to respond; if it is
/// `{}`, the server echoes the arguments.
pub fn build_call(name: &str, arguments: Value, behavior: Value) -> Value {
    let mut params = with_field(json!({"name": name}), "arguments", arguments);
    params["_meta"]["test"] = behavior;
    params
}

/// Builds the parameters of `tools/call`, with `idempotency_key` in `_meta`.
pub fn build_keyed_call(
    name: &str,
    idempotency_key: &str,
    arguments: Value,
    behavior: Value,
) -> Value {
    let mut params = build_call(name, arguments, behavior);
    params["_meta"]["toolkeel/idempotencyKey"] = idempotency_key.into();
    params
}
