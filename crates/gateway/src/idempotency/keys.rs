//! Extracts the idempotency key of a call, from its arguments or from its `_meta`.
//!
//! The ids of stored records are derived from the text of a key, so its format must never change.
//!
//! An *idempotency key* identifies the duplicates of a call, so that it runs at most once. The
//! setting `idempotency_arguments` names the arguments whose values form the key.
//! `original_names().key_arguments` lists them by their current names, but sorted by their paths
//! before any rename, so that a rename does not change the key.

use serde_json::Value;
use toolkeel_contract::{ToolPolicy, tool::get_input_schema};
use toolkeel_policy::{CallError, CompiledEntry, ErrorCode};
use toolkeel_protocol::CallParams;
use toolkeel_schema::{raw::RawSchema, to_canonical_json};

/// The key in a call's `_meta` that carries its idempotency key.
pub(crate) const IDEMPOTENCY_KEY: &str = "toolkeel/idempotencyKey";
const MAX_KEY_BYTES: usize = 512;

/// The idempotency keys that a call carries.
pub(super) struct CallKeys {
    /// The key that `idempotency_arguments` form. It takes precedence, because a client library may
    /// generate a new `_meta` key for each attempt.
    pub from_arguments: Option<String>,
    /// The key in `_meta`, or in the `Idempotency-Key` header.
    pub from_meta: Option<String>,
}

impl CallKeys {
    /// Reads the keys in `params`. It fails if a key is malformed, or is required and missing.
    pub fn from_params(entry: &CompiledEntry, params: &CallParams) -> Result<Self, CallError> {
        let from_meta = params
            .meta()
            .get(IDEMPOTENCY_KEY)
            .filter(|key| !key.is_null())
            .map(format_key_part);
        if from_meta
            .as_ref()
            .is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES)
        {
            return Err(ErrorCode::InvalidArguments.with_message(format!(
                "An idempotency key has from 1 to {MAX_KEY_BYTES} bytes."
            )));
        }

        let keys = Self {
            from_arguments: extract_key(entry, params.arguments()),
            from_meta,
        };
        if keys.is_empty() && entry.policy.requires_idempotency_key {
            let key_arguments = &entry.original_names().key_arguments;
            let source = if key_arguments.is_empty() {
                format!("`_meta[\"{IDEMPOTENCY_KEY}\"]` or the `Idempotency-Key` header")
            } else {
                format!("`{}`", key_arguments.join("` and `"))
            };
            return Err(ErrorCode::InvalidArguments.with_message(format!(
                "This tool needs an idempotency key, in {source}. \
                 Use the same one when you repeat the call."
            )));
        }
        Ok(keys)
    }

    /// Whether the call has no key.
    pub fn is_empty(&self) -> bool {
        self.from_arguments.is_none() && self.from_meta.is_none()
    }
}

/// Returns the key that the tool's `idempotency_arguments` form. It returns `None` if the tool has
/// no such arguments, or if one of them is absent or empty.
pub(super) fn extract_key(entry: &CompiledEntry, arguments: &Value) -> Option<String> {
    extract_key_parts(entry, arguments).and_then(join_key_parts)
}

/// Returns a key of several parts with `*` for each enum value, which a later release may rename.
/// It returns `None` if the key has no such part.
pub(super) fn extract_key_without_enums(
    entry: &CompiledEntry,
    arguments: &Value,
) -> Option<String> {
    let key_arguments = &entry.original_names().key_arguments;
    if key_arguments.len() < 2 {
        return None;
    }
    let input_schema = RawSchema::new(get_input_schema(entry.definition()));
    let mut parts = extract_key_parts(entry, arguments)?;
    let mut has_enum = false;
    for (argument, part) in key_arguments.iter().zip(&mut parts) {
        let schemas =
            input_schema.find_at_path(&ToolPolicy::parse_key_argument(argument).to_string());
        if schemas
            .iter()
            .any(|schema| schema.get("enum").or(schema.get("const")).is_some())
        {
            "*".clone_into(part);
            has_enum = true;
        }
    }
    if has_enum {
        join_key_parts(parts)
    } else {
        None
    }
}

fn format_key_part(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| to_canonical_json(value), String::from)
}

fn extract_key_parts(entry: &CompiledEntry, arguments: &Value) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    for argument in &entry.original_names().key_arguments {
        let value = ToolPolicy::parse_key_argument(argument)
            .find_values(arguments)
            .pop()?;
        if value.is_null() || value == "" {
            return None;
        }
        parts.push(format_key_part(value));
    }
    Some(parts)
}

fn join_key_parts(mut parts: Vec<String>) -> Option<String> {
    if parts.len() > 1 {
        Some(Value::from(parts).to_string())
    } else {
        parts.pop()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use toolkeel_policy::test_support::compile_tool;

    #[test]
    fn key_of_one_argument_is_its_text() {
        let entry = compile_tool(&json!({"idempotency_arguments": ["query"]}));
        assert_eq!(
            extract_key(&entry, &json!({"query": "tea"})).unwrap(),
            "tea"
        );
        assert_eq!(extract_key(&entry, &json!({"query": ""})), None);
    }

    #[test]
    fn key_of_several_arguments_is_a_json_array_in_path_order() {
        let entry = compile_tool(&json!({"idempotency_arguments": ["query", "max_depth"]}));
        let key = extract_key(&entry, &json!({"query": "tea", "max_depth": 3}));
        assert_eq!(key.unwrap(), r#"["3","tea"]"#);
    }

    #[test]
    fn empty_or_oversized_meta_key_is_rejected() {
        // 513 is one more than `MAX_KEY_BYTES`.
        for key in [String::new(), "k".repeat(513)] {
            let params = CallParams::from(json!({"_meta": {IDEMPOTENCY_KEY: key}}));
            assert!(CallKeys::from_params(&compile_tool(&json!({})), &params).is_err());
        }
    }
}
