//! The MCP-specific HTTP headers.
//!
//! *Legacy* is MCP up to 2025-11-25, which has sessions, and *modern* is MCP from 2026-07-28. A
//! modern request mirrors its version, its method, its target and some of its arguments in headers,
//! and a server must reject the request if they differ from the body.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::{
    message::{HEADER_MISMATCH, Request, RpcError},
    protocol_version::VERSION_KEY,
};

/// The header that holds the protocol version.
pub static VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// The header that holds the id of a legacy session.
pub static SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
/// The header that mirrors the method of a modern request.
pub static METHOD: HeaderName = HeaderName::from_static("mcp-method");
/// The header that mirrors the target of a modern request. See [`get_target_name`].
pub static NAME: HeaderName = HeaderName::from_static("mcp-name");
/// The prefix of the headers that mirror the arguments of a tool call.
pub const PARAMETER_PREFIX: &str = "mcp-param-";

/// These delimiters enclose the Base64 encoding of a value that a header cannot hold literally.
const BASE64_PREFIX: &str = "=?base64?";
const BASE64_SUFFIX: &str = "?=";

/// Returns the value of `Mcp-Name` for a request: a tool or prompt name, a URI, or a task id.
pub fn get_target_name<'a>(method: &str, params: &'a Value) -> Option<&'a str> {
    let key = match method {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        "tasks/get" | "tasks/update" | "tasks/cancel" => "taskId",
        _ => return None,
    };
    params[key].as_str()
}

/// Encodes `text` as a header value, in Base64 unless it is printable ASCII that has no leading or
/// trailing space and does not start with the Base64 delimiter.
pub fn encode_text(text: &str) -> Option<HeaderValue> {
    let is_literal = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !text.starts_with(BASE64_PREFIX);
    if is_literal {
        return HeaderValue::from_str(text).ok();
    }
    let encoded = [BASE64_PREFIX, &BASE64_STANDARD.encode(text), BASE64_SUFFIX].concat();
    HeaderValue::try_from(encoded).ok()
}

/// Reverses [`encode_text`].
fn decode_text(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    let Some(encoded) = text.strip_circumfix(BASE64_PREFIX, BASE64_SUFFIX) else {
        return Some(text.into());
    };
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    String::from_utf8(bytes).ok().map(Cow::Owned)
}

/// Encodes `argument` as a header value. Only a string, a boolean or a number has one.
pub fn encode_argument(argument: &Value) -> Option<HeaderValue> {
    match argument {
        Value::String(text) => encode_text(text),
        Value::Bool(_) | Value::Number(_) => encode_text(&argument.to_string()),
        _ => None,
    }
}

/// Checks that `headers` mirror the version, the method and the target of `request`.
pub fn check_request(headers: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    if let Some(version) = request.params["_meta"][VERSION_KEY].as_str() {
        check_header(headers, &VERSION, version)?;
    }
    check_header(headers, &METHOD, &request.method)?;
    if let Some(target_name) = get_target_name(&request.method, &request.params) {
        check_header(headers, &NAME, target_name)?;
    }
    Ok(())
}

/// Checks that the header `name` mirrors `argument`, or is absent if the argument is not a scalar.
pub fn check_argument(
    headers: &HeaderMap,
    name: &HeaderName,
    argument: &Value,
) -> Result<(), RpcError> {
    let actual = headers.get(name).and_then(decode_text);
    let is_match = match argument {
        Value::String(expected) => actual.is_some_and(|actual| actual == **expected),
        Value::Bool(expected) => actual.is_some_and(|actual| actual.parse() == Ok(*expected)),
        Value::Number(expected) => {
            actual.and_then(|actual| actual.parse().ok()) == expected.as_f64()
        }
        _ => !headers.contains_key(name),
    };
    if is_match {
        Ok(())
    } else {
        Err(build_mismatch_error(name))
    }
}

fn check_header(headers: &HeaderMap, name: &HeaderName, expected: &str) -> Result<(), RpcError> {
    match headers.get(name).and_then(decode_text) {
        Some(actual) if actual == expected => Ok(()),
        _ => Err(build_mismatch_error(name)),
    }
}

fn build_mismatch_error(name: &HeaderName) -> RpcError {
    RpcError::new(
        HEADER_MISMATCH,
        format!("The header `{name}` is missing, or differs from the body."),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_headers(name: &HeaderName, value: &'static str) -> HeaderMap {
        HeaderMap::from_iter([(name.clone(), HeaderValue::from_static(value))])
    }

    #[test]
    fn encode_text_keeps_printable_ascii() {
        assert_eq!(encode_text("get user").unwrap(), "get user");
    }

    #[test]
    fn encode_text_uses_base64_for_ambiguous_text_and_decode_text_reverses_it() {
        for (text, expected) in [
            ("ä", "=?base64?w6Q=?="),
            (" a", "=?base64?IGE=?="),
            ("=?base64?", "=?base64?PT9iYXNlNjQ/?="),
        ] {
            let encoded = encode_text(text).unwrap();
            assert_eq!(encoded, expected);
            assert_eq!(decode_text(&encoded).unwrap(), text);
        }
    }

    #[test]
    fn check_argument_compares_numbers_by_value() {
        let headers = build_headers(&NAME, "1.0");
        assert!(check_argument(&headers, &NAME, &json!(1)).is_ok());
        assert!(check_argument(&headers, &NAME, &json!(2)).is_err());
    }

    #[test]
    fn check_argument_rejects_a_header_for_a_null_argument() {
        assert!(check_argument(&build_headers(&NAME, "a"), &NAME, &Value::Null).is_err());
    }

    #[test]
    fn check_request_rejects_a_call_without_the_name_header() {
        let request = Request {
            id: json!(1),
            method: "tools/call".to_owned(),
            params: json!({"name": "search"}),
        };
        let error = check_request(&build_headers(&METHOD, "tools/call"), &request).unwrap_err();
        assert_eq!(error.code, HEADER_MISMATCH);
        assert!(error.message.contains("`mcp-name`"));
    }
}
