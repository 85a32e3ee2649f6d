//! Assertions on the response to a tool call.
//!
//! The gateway reports its own errors as tool results, with details in `_meta`. `upstream.ts` is
//! the mock server behind it.

use serde_json::Value;

use super::{get_array, get_string};

/// A JSON-RPC response to `tools/call`, or to another request that returns a tool result.
pub struct CallResponse {
    /// The whole JSON-RPC message.
    pub message: Value,
}

impl CallResponse {
    /// Wraps a JSON-RPC response.
    pub fn new(message: Value) -> Self {
        Self { message }
    }

    /// Returns the result without asserting anything. It is `null` for a JSON-RPC error.
    pub fn result(&self) -> &Value {
        &self.message["result"]
    }

    /// Returns whether `phrase` occurs anywhere in the serialized message.
    pub fn contains(&self, phrase: &str) -> bool {
        self.message.to_string().contains(phrase)
    }

    /// Asserts that the call succeeded, and returns its result.
    #[track_caller]
    pub fn expect_success(&self) -> &Value {
        let result = self.result();
        assert!(
            result.is_object() && result["isError"] != true,
            "{}",
            self.message
        );
        result
    }

    /// Asserts that the call succeeded with exactly one content block, and parses that block's text
    /// as JSON. By default `upstream.ts` echoes the arguments that reached it there.
    #[track_caller]
    pub fn expect_json_text(&self) -> Value {
        let [block] = get_array(&self.expect_success()["content"]) else {
            panic!("expected exactly one content block: {}", self.message)
        };
        serde_json::from_str(get_string(&block["text"])).unwrap()
    }

    /// Asserts that the call succeeded, and returns the id of the upstream process that ran it.
    #[track_caller]
    pub fn expect_upstream_pid(&self) -> Value {
        self.expect_success()["_meta"]["pid"].clone()
    }

    /// Asserts that the gateway returned the successful result stored for an idempotency key.
    #[track_caller]
    pub fn assert_replayed(&self) {
        assert!(
            self.expect_success()["_meta"]["toolkeel/receipt"].is_string(),
            "{}",
            self.message
        );
    }

    /// Asserts that the result is a well-formed error of the gateway, with this `code` and a text
    /// that contains `phrase`.
    #[track_caller]
    pub fn assert_error_code(&self, code: &str, phrase: &str) -> &Self {
        let result = self.result();
        let text = result["content"][0]["text"].as_str().unwrap_or("");
        assert!(
            text.starts_with(&format!("{code}: ")) && text.contains(phrase),
            "{}",
            self.message
        );
        assert!(
            result["isError"] == true && result.get("structuredContent").is_none(),
            "{result}"
        );

        let meta = &result["_meta"];
        assert_eq!(meta["toolkeel/error"]["code"], code);
        assert!(meta["toolkeel/error"]["retryable"].is_boolean());
        assert!(meta["toolkeel/revision"].is_string());
        self
    }

    /// Returns whether the gateway has marked the error as retryable. The mark must be present.
    #[track_caller]
    pub fn is_retryable(&self) -> bool {
        self.result()["_meta"]["toolkeel/error"]["retryable"]
            .as_bool()
            .unwrap()
    }

    /// Asserts that the gateway has marked the error as retryable.
    #[track_caller]
    pub fn assert_retryable(&self) {
        assert!(self.is_retryable(), "{}", self.message);
    }

    /// Asserts that the gateway has marked the error as not retryable.
    #[track_caller]
    pub fn assert_not_retryable(&self) {
        assert!(!self.is_retryable(), "{}", self.message);
    }

    /// Asserts that `phrase` occurs nowhere in the serialized message.
    #[track_caller]
    pub fn assert_excludes(&self, phrase: &str) -> &Self {
        assert!(
            !self.contains(phrase),
            "unexpected `{phrase}` in {}",
            self.message
        );
        self
    }
}
