//! Answers a duplicate of a keyed call with the stored response of the first call.
//!
//! A *keyed call* has an idempotency key, and a *receipt* is the stored record of its first
//! execution. The stored result may be from another *revision* (approved version of the server's
//! catalog) than the one that defines the called tool, `entry`.
//!
//! An *adapter chain* translates a result between two revisions. A *task handle* is a result that
//! has only the id and state of an MCP task, whose final result is fetched later.
//!
//! A *redaction* removes a configured field from a result. The *surface digest* identifies a
//! revision.

use std::rc::Rc;

use serde_json::json;
use toolkeel_contract::ToolPolicy;
use toolkeel_policy::{
    CallError, CallStatus, CompiledEntry, DriftFlags, ErrorCode, RequestError, SendState,
    adapter_chain::AdapterChain,
    results::{ResponseContext, sanitize_rpc_error},
};
use toolkeel_protocol::{RawObject, ResultKind};
use toolkeel_store::StoredResponse;

use super::{Call, response::RECEIPT_KEY};
use crate::session::RequestContext;

const RESULT_LOST_MESSAGE: &str =
    "The first call with this key ran. Its result is not available. Do not repeat it.";

impl Call<'_> {
    /// Returns `stored`, translated to this caller's revision and checked with the current policy.
    pub(super) fn replay_stored_response(
        &mut self,
        entry: &Rc<CompiledEntry>,
        receipt_id: String,
        stored: &StoredResponse,
    ) -> Result<String, RequestError> {
        let request = self.request;
        self.replayed_receipt_id = Some(receipt_id);
        if let Some(error) = stored
            .error
            .as_deref()
            .and_then(|text| serde_json::from_str(text).ok())
        {
            let has_redactions =
                entry.policy.has_redactions() || !stored.redacted_pointers.is_empty();
            return Err(sanitize_rpc_error(entry, error, has_redactions).into());
        }

        // A receipt has no result if that could not be masked or stored.
        let text = stored.result.as_deref().unwrap_or_default();
        let Some(result) = RawObject::parse(text) else {
            self.status = CallStatus::Ok;
            return Ok(request.encode_gateway_result(&json!({
                "content": [{"type": "text", "text": RESULT_LOST_MESSAGE}],
                // A client would reject a success that lacks the declared structured content.
                "isError": entry.output_schema().is_some(),
                "_meta": {RECEIPT_KEY: self.replayed_receipt_id},
            })));
        };

        // A task handle is usable only by a call that expects a task in the same protocol
        // generation.
        //
        // A legacy handle (MCP up to 2025-11-25) is in the member `task`, and `is_legacy_task`
        // means that this call asks for one. A modern handle is a kind of result.
        let is_unusable_task_handle = if result.contains_key("task") {
            !self.is_legacy_task
        } else {
            ResultKind::from_result(&result) == ResultKind::Task && !request.is_modern()
        };
        if is_unusable_task_handle {
            let message =
                "The first call with this key has started a task. Repeat it in the same way.";
            return Err(ErrorCode::IdempotencyConflict.with_message(message).into());
        }
        // `Answered` adds a warning to any error that the call has run and must not be repeated.
        build_response_context(request, entry, stored)
            .and_then(|context| self.process_result(context, text))
            .map_err(|error| error.with_execution_state(SendState::Answered).into())
    }
}

/// Determines how to translate and redact the `stored` result for a caller of `entry`.
fn build_response_context(
    request: &RequestContext,
    entry: &Rc<CompiledEntry>,
    stored: &StoredResponse,
) -> Result<ResponseContext, CallError> {
    let contract = &request.revisions.contract;
    let stored_revision = stored
        .upstream_revision
        .parse()
        .ok()
        .and_then(|digest| contract.history().find_by_digest(digest));
    let adapter_chain = stored_revision
        .filter(|&revision| revision != entry.revision)
        .and_then(|revision| AdapterChain::find_chain(entry, contract, revision));
    // A redaction is a JSON Pointer, which could miss its field in a result with an unknown layout.
    let is_layout_known = stored_revision == Some(entry.revision)
        || adapter_chain.is_some()
        || stored.output_schema_digest == Some(entry.output_schema_digest().to_string());
    if !is_layout_known && entry.policy.has_redactions() {
        return Err(ErrorCode::InvalidResult.with_message(
            "The first call's result is withheld: it is from a revision that this gateway does \
             not have, so it cannot be redacted.",
        ));
    }

    // A field that was redacted for the first caller stays redacted, whatever it is called now.
    let result_steps = adapter_chain.map_or(&[][..], |chain| &chain.result_steps);
    let mut extra_redactions =
        ToolPolicy::translate_pointers(&stored.redacted_pointers, result_steps);
    if let Some(chain) = adapter_chain {
        extra_redactions.extend_from_slice(&chain.upstream_redactions);
    }
    Ok(ResponseContext {
        entry: Rc::clone(entry),
        revision_digest: request.policy().digests.surface,
        drift_flags: DriftFlags::default(),
        adapter_chain: adapter_chain.cloned(),
        extra_redactions,
    })
}
