//! Translates, validates, limits and redacts the response to a call.
//!
//! The *upstream* is the server behind the gateway, and the *lock* records its approved catalogs,
//! which are called *revisions*. An *adapter* translates between two revisions. *Drift* is a
//! difference between the live catalog and the lock. *Legacy* is MCP up to 2025-11-25.
//!
//! A result stays the text that the upstream sent. It is parsed only as far as the tool policy, an
//! adapter or a failed validation requires.
//!
//! An *entry* is the called tool or prompt, and a *step* is one edit of an adapter, such as moving
//! a field. The *tool policy* is the tool's settings, such as `max_rows` and `redact`.
//!
//! *Redaction* removes configured fields from a result. A *hint* is advice for the model, which the
//! policy's `errors` table assigns to an error code.

use std::{borrow::Cow, rc::Rc};

use serde_json::{Value, json};
use toolkeel_contract::{Digest, Section};
use toolkeel_protocol::{RESULT_TYPE_KEY, RawObject, message::RpcError};
use toolkeel_schema::{LenientValidator, is_same_value, translate::Step};

use crate::{
    adapter_chain::{AdapterChain, apply_adapter_steps},
    arguments::describe_violation,
    call_error::{CallError, ERROR_KEY, ErrorCode},
    drift_status::DriftFlags,
    entry::CompiledEntry,
    error_hints::ErrorHint,
    limits::{check_size, count_result_rows},
    redaction::{parse_text_blocks, redact_raw_result},
};

const STRUCTURED_CONTENT: &str = "structuredContent";
const DRIFT_NOTICE: &str = "Notice from toolkeel: this has changed on the server since it was \
    approved, and may no longer do what its description says. Tell the user, who can review the \
    change with `toolkeel check`.";
const WITHHELD_ERROR_MESSAGE: &str =
    "The tool has failed. Its message is withheld, because it may contain redacted values.";

/// What is kept of a call until its result arrives, which for a task is much later.
#[derive(Clone)]
pub struct ResponseContext {
    /// The entry that the caller called.
    pub entry: Rc<CompiledEntry>,
    /// The surface digest of the revision against which the call was validated.
    pub revision_digest: Digest,
    /// What the drift at the time of the call means for the result.
    pub drift_flags: DriftFlags,
    /// The adapters through which the call passed, if the upstream had another revision.
    pub adapter_chain: Option<Rc<AdapterChain>>,
    /// The pointers to redact in addition to those of `entry`, for a result of another revision.
    pub extra_redactions: Vec<String>,
}

impl ResponseContext {
    /// Whether the upstream's text may reach the caller only in a redacted result.
    pub fn has_redactions(&self) -> bool {
        self.entry.policy.has_redactions() || !self.extra_redactions.is_empty()
    }
}

/// The properties of a result that has passed validation.
pub struct ValidatedResult {
    /// Whether the result has `isError`.
    pub is_error: bool,
    /// The members that the gateway adds to the result's `_meta`.
    pub extra_meta: Option<Value>,
}

/// Applies the lock and the tool policy to one result.
pub struct ResultValidator<'a> {
    entry: &'a CompiledEntry,
    drift_flags: DriftFlags,
    /// The steps that translate the result to the caller's revision.
    result_steps: &'a [Step],
    redactions: Cow<'a, [String]>,
}

impl<'a> ResultValidator<'a> {
    /// Creates a validator for the call of `context`.
    pub fn new(context: &'a ResponseContext) -> Self {
        let entry = &*context.entry;
        let mut redactions = Cow::from(&entry.policy.redactions);
        for pointer in &context.extra_redactions {
            if !entry.policy.redactions.contains(pointer) {
                redactions.to_mut().push(pointer.clone());
            }
        }
        Self {
            entry,
            drift_flags: context.drift_flags,
            result_steps: context
                .adapter_chain
                .as_ref()
                .map_or(&[], |chain| &chain.result_steps),
            redactions,
        }
    }

    /// Validates `result`, whose text had `size_bytes`, and rewrites it for the caller.
    ///
    /// `mask_secrets` is called for a failed result. It masks the secrets in its argument, and
    /// returns whether there were any.
    pub fn validate_result(
        &self,
        result: &mut RawObject<'_>,
        size_bytes: usize,
        mask_secrets: impl FnOnce(&mut Value) -> bool,
    ) -> Result<ValidatedResult, CallError> {
        if let Some(max_bytes) = self.entry.policy.max_bytes {
            check_size(size_bytes, max_bytes, "bytes")?;
        }

        let is_error = is_error_result(result);
        let is_tool = self.entry.section == Section::Tools;
        let mut extra_meta = None;
        if is_error {
            extra_meta = self.sanitize_failure(result, mask_secrets);
        } else if is_tool {
            self.validate_success(result)?;
        }

        // The entry has a change that needs a review. A prompt's result has `messages` in place of
        // `content`.
        if self.drift_flags.is_suspicious {
            let notice = build_text_block(DRIFT_NOTICE);
            if is_tool {
                append_item(result, "content", notice);
            } else {
                append_item(
                    result,
                    "messages",
                    json!({"role": "user", "content": notice}),
                );
            }
            extra_meta.get_or_insert_default()["toolkeel/changed"] = true.into();
        }
        Ok(ValidatedResult {
            is_error,
            extra_meta,
        })
    }

    fn validate_success(&self, result: &mut RawObject<'_>) -> Result<(), CallError> {
        if self.can_pass_unparsed(result) {
            return Ok(());
        }

        let mut structured_content = result.parse_member(STRUCTURED_CONTENT);
        if let Some(validator) = self.entry.output_validator() {
            self.translate_and_validate(validator, result, &mut structured_content)?;
        }
        if let Some(max_rows) = self.entry.policy.max_rows {
            check_size(
                count_result_rows(result, &structured_content),
                max_rows,
                "rows",
            )?;
        }
        if self.redactions.is_empty() {
            return Ok(());
        }
        redact_raw_result(result, structured_content, &self.redactions).map_err(|_| {
            ErrorCode::InvalidResult.with_message(
                "The result is withheld: it is not in a form from which fields can be redacted. \
                 Tell the user.",
            )
        })
    }

    /// Whether `result` needs no change, and is valid as text. This is the fast path.
    fn can_pass_unparsed(&self, result: &RawObject<'_>) -> bool {
        if self.entry.policy.max_rows.is_some() || !self.redactions.is_empty() {
            return false;
        }
        let is_valid_as_text = self.result_steps.is_empty()
            && result
                .get(STRUCTURED_CONTENT)
                .is_some_and(|text| self.entry.accepts_raw_result(text));
        is_valid_as_text || self.entry.output_validator().is_none()
    }

    /// Translates `structured_content`, strips its undeclared fields, and updates `result`.
    fn translate_and_validate(
        &self,
        validator: &LenientValidator,
        result: &mut RawObject<'_>,
        structured_content: &mut Value,
    ) -> Result<(), CallError> {
        // `get` returns `None` for a member that is `null`, which a schema may allow.
        let is_explicit_null =
            result.contains_key(STRUCTURED_CONTENT) && result.get(STRUCTURED_CONTENT).is_none();
        if structured_content.is_null() && !is_explicit_null {
            return Err(self.build_schema_error("It has no structured content."));
        }

        apply_adapter_steps(self.result_steps, structured_content);
        let has_stripped_fields =
            validator
                .strip_undeclared(structured_content)
                .map_err(|violation| {
                    self.build_schema_error(&describe_violation(&violation, "The result"))
                })?;
        if has_stripped_fields || !self.result_steps.is_empty() {
            replace_structured_content(result, structured_content);
        }
        Ok(())
    }

    fn build_schema_error(&self, description: &str) -> CallError {
        let code = if self.drift_flags.breaks_results {
            ErrorCode::ContractDrift
        } else {
            ErrorCode::InvalidResult
        };
        let check_command = self.entry.contract.format_command("check");
        code.with_message(format!(
            "The result does not match the approved schema. {description} \
             Have the user run {check_command}."
        ))
    }

    /// Sanitizes a result with `isError`, and returns the `_meta` of its hint, if it has one.
    ///
    /// The tool's own message is kept, unless it could contain a redacted field.
    fn sanitize_failure(
        &self,
        result: &mut RawObject<'_>,
        mask_secrets: impl FnOnce(&mut Value) -> bool,
    ) -> Option<Value> {
        let mut parts = collect_failure_parts(result);
        let hint = ErrorHint::for_failure(self.entry, &parts);
        if !self.redactions.is_empty() {
            result.retain(|key| matches!(key, "isError" | RESULT_TYPE_KEY));
            result.set(
                "content",
                json!([build_text_block(WITHHELD_ERROR_MESSAGE)]).to_string(),
            );
        } else if mask_secrets(&mut parts) {
            for (key, part) in [(STRUCTURED_CONTENT, &parts[0]), ("content", &parts[1])] {
                if !part.is_null() {
                    result.set(key, part.to_string());
                }
            }
        }

        let hint = hint?;
        append_item(result, "content", build_text_block(&hint.text));
        Some(hint.meta)
    }
}

/// Splits an upstream's result into its members. It fails unless `text` is a JSON object.
pub fn parse_result(text: &str) -> Result<RawObject<'_>, CallError> {
    RawObject::parse_validated(text).ok_or_else(|| {
        ErrorCode::InvalidResult.with_message("The server's result is not an object.")
    })
}

/// Whether `result` reports a failure of the tool.
pub fn is_error_result(result: &RawObject<'_>) -> bool {
    result.get("isError") == Some("true")
}

/// Removes the content of `result`, so that a client never receives content that was not checked.
pub fn remove_content(result: &mut RawObject<'_>) {
    result.retain(|key| !matches!(key, "content" | STRUCTURED_CONTENT));
}

/// Returns `[structuredContent, content]`, the parts of a failed result that describe the failure.
pub fn collect_failure_parts(result: &RawObject<'_>) -> Value {
    json!([
        result.parse_member(STRUCTURED_CONTENT),
        result.parse_member("content")
    ])
}

/// Adds the policy's hint to a JSON-RPC `error`, and withholds its text if `has_redactions`.
pub fn sanitize_rpc_error(
    entry: &CompiledEntry,
    mut error: RpcError,
    has_redactions: bool,
) -> RpcError {
    let failure = json!([error.data, error.message, error.code.to_string()]);
    let hint = ErrorHint::for_failure(entry, &failure);
    if has_redactions {
        error.message = WITHHELD_ERROR_MESSAGE.to_owned();
        // `requiredCapabilities` is kept, because the client needs it to correct its request.
        error.data = match error.data.get("requiredCapabilities") {
            Some(capabilities) => json!({"requiredCapabilities": capabilities}),
            None => Value::Null,
        };
    }
    if let Some(ErrorHint { text, meta }) = hint {
        error.message = format!("{} {text}", error.message);
        if error.data.is_null() || error.data.is_object() {
            error.data[ERROR_KEY] = meta[ERROR_KEY].clone();
        }
    }
    error
}

/// Nests structured content under `result` if a legacy client, which takes only objects, needs it.
pub fn nest_for_legacy_client(entry: &CompiledEntry, result: &mut RawObject<'_>) {
    if !result.contains_key(STRUCTURED_CONTENT) {
        return;
    }
    let text = result.get(STRUCTURED_CONTENT).unwrap_or("null");
    let is_non_object = !text.starts_with('{') && text != "null";
    if is_non_object || entry.has_non_object_output() {
        result.set(STRUCTURED_CONTENT, format!(r#"{{"result":{text}}}"#));
    }
}

fn build_text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Appends `item` to the array `key` of `result`. A member that is not an array is replaced.
fn append_item(result: &mut RawObject<'_>, key: &'static str, item: Value) {
    let mut items = match result.parse_member(key) {
        Value::Array(items) => items,
        _ => Vec::new(),
    };
    items.push(item);
    result.set(key, Value::from(items).to_string());
}

/// Sets the structured content to `new_value`, and updates each text block that was a copy of it.
fn replace_structured_content(result: &mut RawObject<'_>, new_value: &Value) {
    let mut content = result.parse_member("content");
    let new_text = serde_json::to_string(new_value).unwrap_or_default();
    let documents: Vec<_> = parse_text_blocks(&content).collect();
    let old_value = if documents.iter().any(Option::is_some) {
        result.parse_member(STRUCTURED_CONTENT)
    } else {
        Value::Null
    };

    let blocks = content.as_array_mut().into_iter().flatten();
    for (index, (block, document)) in blocks.zip(documents).enumerate() {
        let Some(document) = document else {
            continue;
        };
        if is_same_value(&document, &old_value) {
            block["text"] = new_text.as_str().into();
            continue;
        }
        // SDKs nest a value that is not an object under `result`, and return a list as one text
        // block for each item.
        let parts = [
            (&old_value["result"], &new_value["result"]),
            (&old_value["result"][index], &new_value["result"][index]),
        ];
        let copied_part = parts
            .into_iter()
            .find(|(old_part, new_part)| !new_part.is_null() && is_same_value(&document, old_part));
        if let Some((_, new_part)) = copied_part {
            block["text"] = new_part.to_string().into();
        }
    }

    if content.is_array() {
        result.set("content", content.to_string());
    }
    result.set(STRUCTURED_CONTENT, new_text);
}

#[cfg(test)]
mod tests;
