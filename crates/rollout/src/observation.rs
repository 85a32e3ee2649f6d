//! The response to one call, normalized so that the responses of two servers can be compared.
//!
//! An MCP tool result has `content`, a list of text or binary blocks, and may also have
//! `structuredContent`, a JSON value that the text often repeats. Normalization removes such
//! differences in encoding. *Replay* is the command that sends test calls to both servers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkeel_schema::{Digest, is_same_value, translate::Path};

/// Replaces text content that only repeats the structured content.
const COPY_PLACEHOLDER: &str = "(a copy of the structured content)";
/// The pointer under which SDKs put structured content that is not an object.
pub(crate) const RESULT_POINTER: &str = "/result";
const ERROR_CODE_POINTERS: [&str; 4] = ["/error/code", "/code", "/error_code", "/errorCode"];
const RETRYABLE_POINTERS: [&str; 3] = ["/error/retryable", "/retryable", "/data/retryable"];
/// Phrases that advise against a retry. `t retry` is the end of "don't retry" without punctuation.
const NO_RETRY_PHRASES: [&str; 5] = [
    "not retry",
    "t retry",
    "not retryable",
    "never retry",
    "retryable false",
];
/// A shorter word in upper case is more likely an acronym than an error code.
const MIN_ERROR_CODE_BYTES: usize = 5;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CallOutcome {
    /// The server returned a successful result.
    Ok,
    /// The server returned a tool error or a protocol error.
    Error,
    /// The server requested more input.
    #[serde(rename = "question")]
    InputRequired,
    /// The caller cancelled the call.
    Cancelled,
    /// No response arrived.
    Failed,
}

impl CallOutcome {
    /// Returns the name that case files and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::InputRequired => "question",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        }
    }
}

/// The normalized response to one call.
#[derive(Clone, Debug)]
pub struct Observation {
    /// How the call ended.
    pub outcome: CallOutcome,
    /// The structured content, or else the text content. JSON within strings is parsed.
    pub value: Value,
    /// The text content that accompanies structured content, or `null`.
    pub text: Value,
    /// The values that redaction removed from the result.
    ///
    /// *Redaction* hides the result fields that the tool's policy lists. The comparison checks that
    /// the other server does not return these values in another field.
    pub redacted_values: Vec<String>,
    /// The size of the result.
    pub size_bytes: usize,
    /// The number of rows in a successful result, as the gateway counts them for `max_rows`. Only
    /// replay sets it.
    pub row_count: usize,
    /// The duration of the call.
    pub latency: Duration,
}

impl Observation {
    /// Creates an observation that has only an outcome and a value.
    pub fn new(outcome: CallOutcome, value: Value) -> Self {
        Self {
            outcome,
            value,
            text: Value::Null,
            redacted_values: Vec::new(),
            size_bytes: 0,
            row_count: 0,
            latency: Duration::ZERO,
        }
    }

    /// Normalizes the `result` of a `tools/call` response.
    pub fn from_result(result: &Value) -> Self {
        if result["resultType"] == "input_required" {
            return Self::new(CallOutcome::InputRequired, Value::Null);
        }
        let outcome = if result["isError"] == true {
            CallOutcome::Error
        } else {
            CallOutcome::Ok
        };

        let content = result["content"].as_array().into_iter().flatten();
        let blocks: Vec<_> = content.map(parse_content_block).collect();
        let structured_content = &result["structuredContent"];
        if structured_content.is_null() {
            return Self::new(outcome, unwrap_single_item(blocks));
        }

        let structured_content = parse_embedded_json(structured_content.clone());
        let value = unwrap_result_key(&structured_content);
        let text = extract_additional_text(blocks, &structured_content, value);
        Self {
            text,
            ..Self::new(outcome, value.clone())
        }
    }

    /// Normalizes a JSON-RPC error.
    pub fn from_error(code: i64, message: &str, data: &Value) -> Self {
        Self::new(
            CallOutcome::Error,
            json!({"code": code, "message": message, "data": data}),
        )
    }

    /// Returns the values at `pointer`, in which `*` matches any item. The pointer may start with
    /// the `/result` that normalization removes.
    pub fn find_values(&self, pointer: &str) -> Vec<&Value> {
        let values = Path::new(pointer).find_values(&self.value);
        match pointer.strip_prefix(RESULT_POINTER) {
            Some(inner_pointer) if values.is_empty() => {
                Path::new(inner_pointer).find_values(&self.value)
            }
            _ => values,
        }
    }

    /// Returns an error's code. It is taken from a conventional field, or else it is the first word
    /// that is a key of `error_policy`, or else the first word that is spelled like `NOT_FOUND`.
    /// `error_policy` is the tool's `errors` table, whose keys are its declared error codes.
    pub fn find_error_code(&self, error_policy: &Value) -> Option<String> {
        let field_code = ERROR_CODE_POINTERS
            .iter()
            .find_map(|pointer| self.value.pointer(pointer))
            .map(|code| code.as_str().map_or_else(|| code.to_string(), String::from));

        let tokens = self.split_into_tokens();
        let text_code = tokens
            .iter()
            .find(|token| error_policy.get(token).is_some())
            .or_else(|| tokens.iter().find(|token| looks_like_error_code(token)))
            .cloned();

        // JSON-RPC's negative codes are less specific than a code in the message.
        if field_code
            .as_ref()
            .is_some_and(|code| code.starts_with('-'))
        {
            text_code.or(field_code)
        } else {
            field_code.or(text_code)
        }
    }

    /// Returns whether an error advises the caller to retry, by a `retryable` field or in its text.
    pub fn advises_retry(&self) -> bool {
        let retryable_field = RETRYABLE_POINTERS
            .iter()
            .find_map(|pointer| self.value.pointer(pointer)?.as_bool());
        if let Some(is_retryable) = retryable_field {
            return is_retryable;
        }

        let text = self.split_into_tokens().join(" ").to_lowercase();
        let is_negated = NO_RETRY_PHRASES.iter().any(|phrase| text.contains(phrase));
        !is_negated && (text.contains("retry") || text.contains("try again"))
    }

    /// Splits the JSON of the whole response into runs of letters, digits and underscores.
    fn split_into_tokens(&self) -> Vec<String> {
        // An escaped newline would otherwise add its `n` to the next token.
        let text = format!("{} {}", self.value, self.text).replace("\\n", " ");
        text.split(|character: char| !character.is_alphanumeric() && character != '_')
            .map(String::from)
            .collect()
    }
}

/// Returns the only item of `items`, or else all of them as an array.
pub(crate) fn unwrap_single_item<T: Into<Value>>(mut items: Vec<T>) -> Value {
    if items.len() == 1 {
        items.remove(0).into()
    } else {
        items.into()
    }
}

/// Replaces each string that holds a JSON object or array by the parsed value, recursively.
fn parse_embedded_json(mut value: Value) -> Value {
    match &mut value {
        Value::String(text) if text.trim_start().starts_with(['{', '[']) => {
            return serde_json::from_str(text).map_or(value, parse_embedded_json);
        }
        Value::Array(items) => {
            for item in items {
                *item = parse_embedded_json(item.take());
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                *member = parse_embedded_json(member.take());
            }
        }
        _ => {}
    }
    value
}

/// Removes the `{"result": ...}` wrapper that SDKs put around a value that is not an object.
fn unwrap_result_key(value: &Value) -> &Value {
    match value.as_object() {
        Some(members) if members.len() == 1 => members.get("result").unwrap_or(value),
        _ => value,
    }
}

/// Returns the text of a text block. Any other block is kept, with a digest in place of its `data`.
fn parse_content_block(block: &Value) -> Value {
    if let Some(text) = block["text"].as_str() {
        return parse_embedded_json(text.into());
    }

    let mut block = block.clone();
    if let Some(data) = block.get_mut("data") {
        *data = Digest::from_json(data).into();
    }
    parse_embedded_json(block)
}

/// Returns the content blocks that do not repeat the structured content. `value` is
/// `structured_content` without its `result` wrapper.
fn extract_additional_text(
    mut blocks: Vec<Value>,
    structured_content: &Value,
    value: &Value,
) -> Value {
    if blocks.is_empty() {
        return Value::Null;
    }

    // A server may send an array as one block for each item.
    let has_block_per_item = value.as_array().is_some_and(|items| {
        items.len() == blocks.len()
            && blocks
                .iter()
                .zip(items)
                .all(|(block, item)| is_copy(block, item))
    });
    if has_block_per_item {
        return COPY_PLACEHOLDER.into();
    }

    blocks.retain(|block| !is_copy(block, structured_content) && !is_copy(block, value));
    if blocks.is_empty() {
        COPY_PLACEHOLDER.into()
    } else {
        unwrap_single_item(blocks)
    }
}

/// Returns whether `block` equals `value`, or is its JSON text.
fn is_copy(block: &Value, value: &Value) -> bool {
    match block {
        Value::String(text) if !value.is_string() => {
            serde_json::from_str(text).is_ok_and(|parsed| is_same_value(&parsed, value))
        }
        _ => is_same_value(block, value),
    }
}

fn looks_like_error_code(token: &str) -> bool {
    token.len() >= MIN_ERROR_CODE_BYTES
        && token.starts_with(char::is_uppercase)
        && !token.contains(char::is_lowercase)
        && token != "ERROR"
}

#[cfg(test)]
mod tests;
