//! Typed access to the `params` of `tools/call` and `prompts/get`.
//!
//! A server can respond to a call with an `input_required` result. The client then sends a
//! *continuation*: the same call, with the server's `requestState` and its own `inputResponses`.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

const NAME_KEY: &str = "name";
const ARGUMENTS_KEY: &str = "arguments";
const META_KEY: &str = "_meta";
const TASK_KEY: &str = "task";
const REQUEST_STATE_KEY: &str = "requestState";
const INPUT_RESPONSES_KEY: &str = "inputResponses";

/// The `params` of a call.
///
/// It owns the object that [`Message::parse`](crate::message::Message::parse) has built, so
/// creating it copies nothing, and unknown members are forwarded in their original order. Every
/// member is optional: the type also holds the `params` of other forwarded requests, such as
/// `resources/read`, which share the members for metadata and continuation.
#[derive(Clone, Debug, PartialEq)]
pub struct CallParams(Value);

impl CallParams {
    /// Creates the parameters of a call of the tool or prompt `name`.
    pub fn new(name: &str, arguments: Value) -> Self {
        let members = [
            (NAME_KEY.to_owned(), name.into()),
            (ARGUMENTS_KEY.to_owned(), arguments),
        ];
        Self(Map::from_iter(members).into())
    }

    /// Returns the name of the tool or prompt, or `None` unless it is a string.
    pub fn name(&self) -> Option<&str> {
        self.0[NAME_KEY].as_str()
    }

    /// Replaces the name of the tool or prompt.
    pub fn set_name(&mut self, name: &str) {
        self.0[NAME_KEY] = name.into();
    }

    /// Returns whether a member differs from `name` or `arguments` only in case. See
    /// [`is_case_variant`] for why such a member is unsafe.
    pub fn has_ambiguous_key(&self) -> bool {
        let mut keys = self.0.as_object().into_iter().flat_map(Map::keys);
        keys.any(|key| is_case_variant(key, NAME_KEY) || is_case_variant(key, ARGUMENTS_KEY))
    }

    /// Returns the arguments, or an empty object if they are absent or `null`. They are not
    /// validated, and may be of any type.
    pub fn arguments(&self) -> &Value {
        static EMPTY_OBJECT: LazyLock<Value> = LazyLock::new(|| json!({}));
        self.0
            .get(ARGUMENTS_KEY)
            .filter(|arguments| !arguments.is_null())
            .unwrap_or(&EMPTY_OBJECT)
    }

    /// Returns the arguments, after setting them to an empty object if they are absent or `null`.
    pub fn arguments_mut(&mut self) -> &mut Value {
        let arguments = &mut self.0[ARGUMENTS_KEY];
        if arguments.is_null() {
            *arguments = json!({});
        }
        arguments
    }

    /// Returns `_meta`, or `null` if it is absent.
    pub fn meta(&self) -> &Value {
        &self.0[META_KEY]
    }

    /// Returns `_meta`, after inserting it as `null` if it is absent.
    pub fn meta_mut(&mut self) -> &mut Value {
        &mut self.0[META_KEY]
    }

    /// Returns the progress token in `_meta`, if there is one.
    pub fn progress_token_mut(&mut self) -> Option<&mut Value> {
        self.0.get_mut(META_KEY)?.get_mut("progressToken")
    }

    /// Returns whether the call has a `task` member, with which a legacy client (MCP up to
    /// 2025-11-25) requests a long-running task instead of an immediate result.
    pub fn requests_task(&self) -> bool {
        self.0[TASK_KEY].is_object()
    }

    /// Removes the `task` member. If `is_requested`, it appends one without options.
    pub fn set_task_request(&mut self, is_requested: bool) {
        let Value::Object(members) = &mut self.0 else {
            return;
        };
        members.shift_remove(TASK_KEY);
        if is_requested {
            members.insert(TASK_KEY.to_owned(), json!({}));
        }
    }

    /// Returns the state with which the call continues an earlier one that required input.
    pub fn request_state(&self) -> Option<&Value> {
        self.0.get(REQUEST_STATE_KEY)
    }

    /// Returns the client's response to the input request `key`.
    pub fn find_input_response(&self, key: &str) -> Option<&Value> {
        self.0[INPUT_RESPONSES_KEY].get(key)
    }

    /// Replaces the members that continue a call after an `input_required` result. An absent
    /// `request_state` and empty `input_responses` are omitted.
    pub fn set_continuation(
        &mut self,
        request_state: Option<Value>,
        input_responses: Map<String, Value>,
    ) {
        let Value::Object(members) = &mut self.0 else {
            return;
        };
        members.retain(|key, _| key != REQUEST_STATE_KEY && key != INPUT_RESPONSES_KEY);
        if let Some(request_state) = request_state {
            members.insert(REQUEST_STATE_KEY.to_owned(), request_state);
        }
        if !input_responses.is_empty() {
            members.insert(INPUT_RESPONSES_KEY.to_owned(), input_responses.into());
        }
    }

    /// Returns all members, for serialization.
    pub fn as_value(&self) -> &Value {
        &self.0
    }

    /// Returns all members, for code that edits the `params` of any method.
    pub fn as_value_mut(&mut self) -> &mut Value {
        &mut self.0
    }

    /// Converts the parameters back to their JSON object.
    pub fn into_value(self) -> Value {
        self.0
    }
}

/// Wraps the `params` of a [`Request`](crate::message::Request), which are always an object.
impl From<Value> for CallParams {
    fn from(params: Value) -> Self {
        Self(params)
    }
}

/// Returns whether `key` differs from `expected` only in case.
///
/// Some servers match keys case-insensitively, and would read a value that was never checked.
pub fn is_case_variant(key: &str, expected: &str) -> bool {
    if key == expected {
        return false;
    }
    if key.is_ascii() {
        return key.eq_ignore_ascii_case(expected);
    }
    // Converting to uppercase first also maps characters such as `ſ` (U+017F) to ASCII letters.
    let fold_case = |text| {
        str::chars(text)
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase)
    };
    fold_case(key).eq(fold_case(expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_keep_unknown_members_and_their_order() {
        let mut params =
            CallParams::from(json!({"z": 1, "task": {}, "arguments": null, "name": "a", "b": 2}));
        params.set_name("renamed");
        params.arguments_mut()["query"] = json!("tea");
        params.set_task_request(false);
        assert_eq!(
            params.as_value().to_string(),
            r#"{"z":1,"arguments":{"query":"tea"},"name":"renamed","b":2}"#
        );
    }

    #[test]
    fn reading_absent_members_inserts_nothing() {
        let mut params = CallParams::from(json!({}));
        assert_eq!(params.name(), None);
        assert_eq!(params.arguments(), &json!({}));
        assert_eq!(params.progress_token_mut(), None);
        assert_eq!(params.into_value(), json!({}));
    }

    #[test]
    fn arguments_of_another_type_are_kept_for_validation() {
        let mut params = CallParams::new("a", json!([1]));
        assert_eq!(params.arguments_mut(), &json!([1]));
    }

    #[test]
    fn set_continuation_replaces_the_previous_continuation() {
        let mut params = CallParams::from(json!({"requestState": "1", "inputResponses": {"a": 1}}));
        params.set_continuation(Some(json!("2")), Map::new());
        assert_eq!(params.into_value(), json!({"requestState": "2"}));
    }
}
