//! Turns an upstream's result into the caller's: a final result, a request for input, or a task.
//!
//! An MCP *task* is a call whose result is fetched later. A *modern* client (MCP from 2026-07-28)
//! recognizes a task or a request for input by the result's kind. A *legacy* client asks for a task
//! explicitly, and gets its state in the member `task`.
//!
//! The *upstream* is the proxied server. A *task handle* is a result that has only a task's id and
//! state. *Redaction* removes configured fields from a final result. An intermediate result is not
//! redacted, so content that could hold such fields is removed from it.

use serde_json::Value;
use toolkeel_policy::{
    CallError, CallStatus, ErrorCode,
    results::{
        ResponseContext, ResultValidator, nest_for_legacy_client, parse_result, remove_content,
    },
};
use toolkeel_protocol::{RawObject, ResultKind, parse_value};

use super::Call;
use crate::proxy::tasks::sanitize_task;

/// The key in `_meta` that has the id of the idempotency record from which a result was replayed.
pub(super) const RECEIPT_KEY: &str = "toolkeel/receipt";

impl Call<'_> {
    /// Validates and encodes the result `text`, and sets the call's status.
    pub(super) fn process_result(
        &mut self,
        context: ResponseContext,
        text: &str,
    ) -> Result<String, CallError> {
        let request = self.request;
        let mut result = parse_result(text)?;
        if request.is_modern() {
            match ResultKind::from_result(&result) {
                ResultKind::InputRequired => {
                    self.status = CallStatus::InputRequired;
                    remove_content(&mut result);
                    return Ok(request.encode_result(result, None));
                }
                // The empty JSON Pointer means that the whole result is the task's state.
                ResultKind::Task => return self.register_task(context, text, ""),
                // An unknown kind is validated like a final result, so that it cannot bypass
                // redaction.
                ResultKind::Complete | ResultKind::Unknown => {}
            }
        }
        if self.is_legacy_task && result.contains_key("task") {
            return self.register_task(context, text, "/task");
        }

        let secrets = &request.gateway_context().secrets;
        let mask_secrets = |parts: &mut Value| secrets.mask_json_if_needed(parts);
        let validator = ResultValidator::new(&context);
        let mut validated = validator.validate_result(&mut result, text.len(), mask_secrets)?;
        self.status = if validated.is_error {
            CallStatus::ToolError
        } else {
            CallStatus::Ok
        };
        if let Some(receipt_id) = &self.replayed_receipt_id {
            validated.extra_meta.get_or_insert_default()[RECEIPT_KEY] = receipt_id.as_str().into();
        }
        if !request.is_modern() {
            // Legacy MCP allows only an object as structured content, so other values are nested.
            nest_for_legacy_client(&context.entry, &mut result);
        }
        Ok(request.encode_result(result, validated.extra_meta.as_ref()))
    }

    /// Registers the task whose state is at `state_pointer` in the result `text`, and returns the
    /// sanitized task handle.
    fn register_task(
        &mut self,
        context: ResponseContext,
        text: &str,
        state_pointer: &str,
    ) -> Result<String, CallError> {
        let session = &self.request.session;
        let build_missing_id_error = || {
            ErrorCode::InvalidResult
                .with_message("The server has started a task, and given it no id.")
        };
        let mut handle = parse_value(text).unwrap_or_default();
        let task = handle
            .pointer_mut(state_pointer)
            .ok_or_else(build_missing_id_error)?;
        let task_id = task["taskId"].as_str().ok_or_else(build_missing_id_error)?;
        // The registry keeps `context`, so that the task's final result is checked like a direct
        // one.
        let has_redactions = context.has_redactions();
        session
            .upstream
            .tasks
            .register_task(session, task_id, context);
        sanitize_task(session, task);
        self.status = CallStatus::Task;

        let handle_text = handle.to_string();
        let mut result = RawObject::parse(&handle_text).unwrap_or_default();
        if has_redactions {
            remove_content(&mut result);
        }
        Ok(self.request.encode_result(result, None))
    }
}
