//! Parses and serializes JSON-RPC messages.
//!
//! A result stays the JSON text that the server sent until a caller needs to inspect it. A *frame*
//! is one serialized message.

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value, value::RawValue};

use crate::{RawObject, json::replace_lone_surrogates};

/// The error code for a message that is not valid JSON.
const PARSE_ERROR: i64 = -32700;
/// The error code for JSON that is not a valid request.
pub const INVALID_REQUEST: i64 = -32600;
/// The error code for a method that the peer does not implement.
pub const METHOD_NOT_FOUND: i64 = -32601;
/// The error code for invalid `params`.
pub const INVALID_PARAMS: i64 = -32602;
/// The error code for a failure inside the peer.
pub const INTERNAL_ERROR: i64 = -32603;
/// The error code for an unknown resource in the legacy protocol versions, up to 2025-11-25.
pub const LEGACY_RESOURCE_NOT_FOUND: i64 = -32002;
/// The error code for an HTTP header that is missing or differs from the body.
pub const HEADER_MISMATCH: i64 = -32020;
/// The error code for a request that needs a capability that the client did not declare.
pub const MISSING_CAPABILITY: i64 = -32021;
/// The error code for a protocol version that the server does not support.
pub const UNSUPPORTED_VERSION: i64 = -32022;

/// The maximum size of one message from a server.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The initial buffer size for a request frame.
const REQUEST_CAPACITY: usize = 512;
/// The bytes that are reserved in a response frame for everything but the result.
const RESPONSE_ENVELOPE_CAPACITY: usize = 96;

/// The `error` member of a response.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RpcError {
    /// The error code, or 0 if the peer omitted it.
    #[serde(default)]
    pub code: i64,
    /// The description of the error.
    #[serde(default)]
    pub message: String,
    /// Additional details, or `null` if there are none.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl RpcError {
    /// Creates an error without `data`.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            data: Value::Null,
        }
    }

    /// Creates the standard error for an unknown method.
    pub fn method_not_found() -> Self {
        Self::new(METHOD_NOT_FOUND, "Method not found")
    }
}

/// The payload of a response: its `result` as JSON text, or its `error`.
pub type RpcResult = Result<String, RpcError>;

/// A message that expects a response.
#[derive(Debug)]
pub struct Request {
    /// The id that the response must repeat.
    pub id: Value,
    /// The name of the method, such as `tools/call`.
    pub method: String,
    /// The parameters. They are always an object, and so is their `_meta` if present.
    pub params: Value,
}

/// A message that expects no response.
#[derive(Clone, Debug)]
pub struct Notification {
    /// The name of the method, such as `notifications/progress`.
    pub method: String,
    /// The parameters. They are always an object, and so is their `_meta` if present.
    pub params: Value,
}

/// A JSON-RPC message in either direction.
#[derive(Debug)]
pub enum Message {
    /// A message with a method and an id.
    Request(Request),
    /// A message with a method and no id.
    Notification(Notification),
    /// A message without a method.
    Response {
        /// The id of the request, or `null` if the peer could not read it.
        id: Value,
        /// The result or the error.
        result: RpcResult,
    },
}

/// The members that any kind of message can have.
#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<IgnoredAny>,
    id: Option<Value>,
    method: Option<String>,
    params: Option<Value>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<RpcError>,
}

impl Message {
    /// Parses one message or a batch. Other input, such as a log line, yields no messages.
    ///
    /// Invalid UTF-8 and unpaired surrogates are replaced with U+FFFD.
    pub fn parse(bytes: &[u8]) -> Vec<Self> {
        let is_batch = is_batch(bytes);
        if let Ok(text) = str::from_utf8(bytes)
            && let Some(messages) = Self::parse_text(text, is_batch)
        {
            return messages;
        }
        let repaired = replace_lone_surrogates(&String::from_utf8_lossy(bytes));
        Self::parse_text(&repaired, is_batch).unwrap_or_default()
    }

    /// Returns `None` if `text` cannot be deserialized. Invalid envelopes are skipped.
    fn parse_text(text: &str, is_batch: bool) -> Option<Vec<Self>> {
        if is_batch {
            let envelopes: Vec<_> = serde_json::from_str(text).ok()?;
            Some(
                envelopes
                    .into_iter()
                    .filter_map(Self::from_envelope)
                    .collect(),
            )
        } else {
            let envelope = serde_json::from_str(text).ok()?;
            Some(Vec::from_iter(Self::from_envelope(envelope)))
        }
    }

    /// Returns `None` if `envelope` has no `jsonrpc` member, or has `params` that are not an
    /// object.
    fn from_envelope(envelope: Envelope<'_>) -> Option<Self> {
        let Envelope {
            jsonrpc: Some(_),
            id,
            method,
            params,
            result,
            error,
        } = envelope
        else {
            return None;
        };
        let Some(method) = method else {
            let result = match error {
                Some(error) => Err(error),
                None => Ok(result.map_or("null", RawValue::get).to_owned()),
            };
            return Some(Self::Response {
                id: id.unwrap_or_default(),
                result,
            });
        };

        let mut params = match params {
            None => Map::new(),
            Some(Value::Object(members)) => members,
            Some(_) => return None,
        };
        // Callers assign to members of `_meta`, which would panic if it were an array or a string.
        params.retain(|key, value| key != "_meta" || value.is_object());
        let params = Value::Object(params);
        Some(match id {
            Some(id) => Self::Request(Request { id, method, params }),
            None => Self::Notification(Notification { method, params }),
        })
    }

    /// Serializes the error response to `bytes` from a client, in which [`Self::parse`] found no
    /// message.
    pub fn encode_rejection(bytes: &[u8]) -> Vec<u8> {
        let error = match serde_json::from_slice::<Value>(bytes) {
            Ok(_) => RpcError::new(
                INVALID_REQUEST,
                "This is not a JSON-RPC 2.0 message with named parameters.",
            ),
            Err(cause) => {
                RpcError::new(PARSE_ERROR, format!("The message cannot be read: {cause}."))
            }
        };
        let object = str::from_utf8(bytes).ok().and_then(RawObject::parse);
        let id = object
            .map(|object| object.parse_member("id"))
            .unwrap_or_default();
        encode_response(&id, Err(&error))
    }
}

/// Returns whether `bytes` start like a batch, which is a JSON array of messages.
pub fn is_batch(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"[")
}

/// Returns the number after the first `"id":` in a message that cannot be parsed.
pub fn scan_request_id(bytes: &[u8]) -> Option<u64> {
    const ID_KEY: &[u8] = br#""id":"#;

    let value_start = memchr::memmem::find(bytes, ID_KEY)? + ID_KEY.len();
    let mut values = serde_json::Deserializer::from_slice(&bytes[value_start..]).into_iter();
    values.next()?.ok()
}

/// Returns the parse error if `bytes` look like a response but cannot be parsed, as when a Python
/// server writes `NaN`.
pub fn detect_malformed_response(bytes: &[u8]) -> Option<serde_json::Error> {
    let text = String::from_utf8_lossy(bytes);
    let looks_like_response = text.starts_with('{')
        && text.contains("\"jsonrpc\"")
        && (text.contains("\"result\"") || text.contains("\"error\""));
    if !looks_like_response {
        return None;
    }
    serde_json::from_slice::<Envelope<'_>>(bytes).err()
}

/// Serializes a request, or a notification if `id` is `None`.
pub fn encode_request(id: Option<&impl Serialize>, method: &str, params: &Value) -> Vec<u8> {
    let mut frame = Vec::with_capacity(REQUEST_CAPACITY);
    frame.extend(br#"{"jsonrpc":"2.0""#);
    if let Some(id) = id {
        write_member(&mut frame, r#","id":"#, id);
    }
    write_member(&mut frame, r#","method":"#, method);
    write_member(&mut frame, r#","params":"#, params);
    frame.push(b'}');
    frame
}

/// Serializes a notification.
pub fn encode_notification(method: &str, params: &Value) -> Vec<u8> {
    encode_request(None::<&()>, method, params)
}

/// Serializes a response. A successful `result` is JSON text, and is copied unchanged.
pub fn encode_response(id: &Value, result: Result<&str, &RpcError>) -> Vec<u8> {
    let mut frame = Vec::with_capacity(result.map_or(0, str::len) + RESPONSE_ENVELOPE_CAPACITY);
    write_member(&mut frame, r#"{"jsonrpc":"2.0","id":"#, id);
    match result {
        Ok(json) => {
            frame.extend(br#","result":"#);
            frame.extend(json.as_bytes());
        }
        Err(error) => write_member(&mut frame, r#","error":"#, error),
    }
    frame.push(b'}');
    frame
}

/// Appends `prefix`, which ends with a key and a colon, and then `value` as JSON.
fn write_member(frame: &mut Vec<u8>, prefix: &str, value: &(impl Serialize + ?Sized)) {
    frame.extend(prefix.as_bytes());
    // Writing to a vector cannot fail, and neither can serializing JSON whose keys are strings.
    let _ = serde_json::to_writer(frame, value);
}

/// Replaces each line break in `frame` with a space. In JSON, a line break can only be whitespace.
pub fn strip_newlines(mut frame: &mut [u8]) {
    while let Some(index) = memchr::memchr2(b'\n', b'\r', frame) {
        frame[index] = b' ';
        frame = &mut frame[index..];
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn parse_keeps_the_text_of_a_result() {
        let messages = Message::parse(br#"{"jsonrpc":"2.0","id":1,"result":{ "n": 1.0 }}"#);
        let [Message::Response { result, .. }] = &messages[..] else {
            panic!("expected one response");
        };
        assert_eq!(result.as_deref().unwrap(), r#"{ "n": 1.0 }"#);
    }

    #[test]
    fn parse_ignores_json_without_a_jsonrpc_member() {
        assert!(Message::parse(br#"{"id":1,"result":{}}"#).is_empty());
    }

    #[test]
    fn parse_skips_a_batch_item_with_positional_params() {
        let messages = Message::parse(
            br#"[{"jsonrpc":"2.0","method":"a","params":[]}, {"jsonrpc":"2.0","method":"b"}]"#,
        );
        assert!(matches!(&messages[..], [Message::Notification(only)] if only.method == "b"));
    }

    #[test]
    fn parse_removes_a_meta_member_that_is_not_an_object() {
        let messages =
            Message::parse(br#"{"jsonrpc":"2.0","id":1,"method":"a","params":{"_meta":1}}"#);
        assert!(
            matches!(&messages[..], [Message::Request(request)] if request.params == json!({}))
        );
    }

    #[test]
    fn encode_request_writes_members_in_a_fixed_order() {
        assert_eq!(
            encode_request(Some(&7), "ping", &json!({})),
            br#"{"jsonrpc":"2.0","id":7,"method":"ping","params":{}}"#
        );
    }

    #[test]
    fn encode_response_omits_null_error_data() {
        assert_eq!(
            encode_response(&json!("a"), Err(&RpcError::method_not_found())),
            br#"{"jsonrpc":"2.0","id":"a","error":{"code":-32601,"message":"Method not found"}}"#
        );
    }

    #[test]
    fn encode_rejection_repeats_the_id_of_an_invalid_request() {
        let response: Value =
            serde_json::from_slice(&Message::encode_rejection(br#"{"id":7}"#)).unwrap();
        assert_eq!(response["id"], 7);
        assert_eq!(response["error"]["code"], INVALID_REQUEST);
    }

    #[test]
    fn response_with_nan_is_detected_and_its_id_is_recovered() {
        let bytes = br#"{"jsonrpc":"2.0","id": 7,"result":{"n":NaN}}"#;
        assert!(detect_malformed_response(bytes).is_some());
        assert_eq!(scan_request_id(bytes), Some(7));
    }

    #[test]
    fn log_line_is_not_a_malformed_response() {
        assert!(detect_malformed_response(b"listening on stdio").is_none());
    }
}
