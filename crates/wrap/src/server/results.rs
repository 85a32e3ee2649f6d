//! Builds the parts of the MCP tool results that the server of a wrapped command-line program
//! returns.

use serde_json::{Value, json};

use crate::process::Output;

/// Builds a content block of type `text`.
pub(super) fn build_text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Builds an error result with one text block.
pub(super) fn build_error_result(text: &str) -> Value {
    json!({"isError": true, "content": [build_text_block(text)]})
}

/// Builds the result for an error that this server raises, as opposed to the program. Its text is
/// JSON with `code` and `hint`.
pub(super) fn build_wrapper_error(code: &str, hint: &str) -> Value {
    build_error_result(&json!({"code": code, "hint": hint}).to_string())
}

/// Appends a text block for each of `texts`, if `result` has content.
pub(super) fn append_text(result: &mut Value, texts: impl IntoIterator<Item = String>) {
    if let Some(Value::Array(content)) = result.get_mut("content") {
        content.extend(texts.into_iter().map(|text| build_text_block(&text)));
    }
}

/// Appends the program's stdout and stderr. A result without any text gets one empty block.
pub(super) fn append_output(result: &mut Value, output: &Output) {
    for (label, stream) in [("", &output.stdout), ("stderr:\n", &output.stderr)] {
        let text = stream.to_text();
        if stream.dropped_bytes > 0 {
            append_text(
                result,
                [format!(
                    "{label}{text}\n[truncated: {} more bytes]",
                    stream.dropped_bytes
                )],
            );
        } else if !text.is_empty() {
            append_text(result, [[label, &text].concat()]);
        }
    }

    if result["content"] == json!([]) {
        append_text(result, [String::new()]);
    }
}
