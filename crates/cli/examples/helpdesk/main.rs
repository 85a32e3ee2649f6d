//! A small MCP server on stdio, in two versions, for `scripts/demo`. Usage: `helpdesk 1|2`.
//!
//! The server only lists its tools, and does not run them.

use std::{env, error::Error, io};

use serde_json::{Value, json};

/// The JSON-RPC error code for an unknown method.
const METHOD_NOT_FOUND: i32 = -32601;

fn main() -> Result<(), Box<dyn Error>> {
    let tools_json = match env::args().nth(1).as_deref() {
        Some("1") => include_str!("version-1.json"),
        Some("2") => include_str!("version-2.json"),
        _ => return Err("usage: helpdesk 1|2".into()),
    };
    let tools: Value = serde_json::from_str(tools_json)?;

    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let is_notification = request["id"].is_null();
        if !is_notification {
            println!("{}", build_response(&request, &tools));
        }
    }
    Ok(())
}

fn build_response(request: &Value, tools: &Value) -> Value {
    let id = &request["id"];
    let result = match request["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "helpdesk", "version": "1.0.0"},
        }),
        Some("tools/list") => json!({"tools": tools}),
        _ => {
            let error = json!({"code": METHOD_NOT_FOUND, "message": "Method not found"});
            return json!({"jsonrpc": "2.0", "id": id, "error": error});
        }
    };
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}
