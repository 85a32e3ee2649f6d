//! Tests of `toolkeel wrap`, which exposes a command-line program as MCP tools. The programs are
//! `tests/fixtures/python/shipit.py`, small shell scripts, and real ones.

mod check;
mod generate;
mod real_programs;
mod serve;

use serde_json::{Value, json};

use crate::harness::{StdioClient, get_string, with_field};

/// Returns the first object in the array `objects` whose field `key` is `value`.
#[track_caller]
fn find_object<'a>(objects: &'a mut Value, key: &str, value: &str) -> &'a mut Value {
    objects
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|object| object[key] == value)
        .expect(value)
}

/// Calls a tool of a wrapper, and returns its result.
#[track_caller]
fn call_wrapper(client: &mut StdioClient, tool_name: &str, arguments: Value) -> Value {
    let params = with_field(json!({"name": tool_name}), "arguments", arguments);
    client.call_method("tools/call", params)["result"].take()
}

/// Returns the text of the first content block of `result`.
#[track_caller]
fn get_result_text(result: &Value) -> &str {
    get_string(&result["content"][0]["text"])
}

/// Asserts that `result` is an error of the wrapper itself, with this `code` and a hint that
/// contains `phrase`.
#[track_caller]
fn assert_wrapper_error(result: &Value, code: &str, phrase: &str) {
    let error: Value = serde_json::from_str(get_result_text(result)).unwrap_or_default();
    assert_eq!(result["isError"], true, "{result}");
    assert_eq!(error["code"], code, "{result}");
    assert!(error["hint"].to_string().contains(phrase), "{result}");
}

/// Calls the built-in tool `_wrapper_health`, and parses its report.
#[track_caller]
fn fetch_health_report(client: &mut StdioClient) -> Value {
    let result = call_wrapper(client, "_wrapper_health", json!({}));
    serde_json::from_str(get_result_text(&result)).unwrap()
}
