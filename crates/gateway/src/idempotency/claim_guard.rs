//! Ownership of an idempotency record, from its claim until the call's outcome is stored.
//!
//! The parent module has the table of the record's states.
//!
//! A claimed record has a *lease*, which expires if this gateway stops renewing it. A call is
//! *suspended* while the upstream waits for the client's input, and *resumed* when the client
//! returns with it. A rollout's *candidate* is the server's next release.
//!
//! `Release` deletes the record, so that the key can be used again. `Abandon` keeps it with an
//! unknown outcome. The `errors` policy is a tool's table of error codes, in which `retry` marks a
//! failure after which the call may be sent again.
//!
//! To *claim* an idempotency key is to store its record before the call is sent. A *legacy*
//! upstream (a proxied server with MCP up to 2025-11-25) keeps a call open while it waits for
//! input. A *modern* one ends the call, so its key is released for the request that brings the
//! input.

use std::rc::Rc;

use serde_json::json;
use toolkeel_policy::{
    CompiledEntry, is_retryable_failure,
    results::{collect_failure_parts, is_error_result},
};
use toolkeel_protocol::{
    RawObject, ResultKind,
    message::{INVALID_PARAMS, RpcResult},
};
use toolkeel_store::{
    ReceiptAttempt, ReceiptUpdate, StoredResponse,
    time::{compute_deadline, compute_expiry},
};

use super::prepared_claim::PreparedClaim;
use crate::{
    context::GatewayContext, in_flight::InFlightGuard, proxy::suspended_calls::INPUT_TIMEOUT,
    session::RequestContext,
};

/// A claimed record. If the guard is dropped before [`Self::complete`], it records either that
/// nothing ran or that the outcome is unknown.
pub(crate) struct ClaimGuard {
    context: Rc<GatewayContext>,
    /// It is `None` once the record needs no further update.
    attempt: Option<ReceiptAttempt>,
    /// Whether the call has a key. A write to a rollout's candidate has a record without one.
    pub has_key: bool,
    /// Whether the upstream may have executed the call.
    pub is_sent: bool,
    /// Whether the upstream was already working on the call before this attempt.
    is_resumed: bool,
    _active_claim: InFlightGuard,
}

fn build_suspend_update() -> ReceiptUpdate {
    ReceiptUpdate::Suspend {
        lease_expires_at: compute_deadline(INPUT_TIMEOUT),
    }
}

impl ClaimGuard {
    /// Creates the guard of `prepared`. The writer renews the record's lease while it is alive.
    pub(super) fn new(context: &Rc<GatewayContext>, prepared: &PreparedClaim<'_>) -> Self {
        Self {
            context: Rc::clone(context),
            attempt: Some(prepared.attempt.clone()),
            has_key: prepared.claim.request.idempotency_key.is_some(),
            is_sent: false,
            is_resumed: prepared.claim.resumes_suspended_call,
            _active_claim: context.idempotency_writer.active_claims.acquire_guard(),
        }
    }

    /// Drops the guard without an update, because its claim was not written.
    pub(super) fn dismiss(mut self) {
        self.attempt = None;
    }

    /// Records the upstream's `response`. `upstream_entry` is the tool in the upstream's revision.
    ///
    /// With `is_legacy_upstream`, an `input_required` result comes from the gateway, and the
    /// upstream is still working on the call.
    pub async fn complete(
        &mut self,
        request: &RequestContext,
        upstream_entry: &CompiledEntry,
        response: &RpcResult,
        is_legacy_upstream: bool,
    ) {
        let result = response
            .as_deref()
            .ok()
            .and_then(RawObject::parse_validated);
        let failure = match response {
            Err(error) => Some(json!(error)),
            Ok(_) => result
                .as_ref()
                .filter(|result| is_error_result(result))
                .map(collect_failure_parts),
        };
        // Only the `errors` policy can free the key. No JSON-RPC code proves that nothing ran:
        // released SDKs send -32602 after the handler, if its result fails the output schema.
        let frees_key =
            failure.is_some_and(|failure| is_retryable_failure(upstream_entry, &failure));
        let needs_input = result
            .is_some_and(|result| ResultKind::from_result(&result) == ResultKind::InputRequired);

        let is_suspended = needs_input && is_legacy_upstream;
        // `INVALID_PARAMS` is the response to a rejected `requestState`. The first call may then
        // still be waiting, so its record must stay suspended.
        let is_failed_resumption = self.is_resumed
            && response
                .as_ref()
                .is_err_and(|error| error.code == INVALID_PARAMS);
        // A candidate's record is kept for the rollout's list of writes, even if its key is freed.
        let is_discarded_failure = frees_key && request.rollout_role.as_candidate().is_none();
        let update = if is_suspended || is_failed_resumption {
            build_suspend_update()
        } else if needs_input || is_discarded_failure {
            ReceiptUpdate::Release
        } else {
            let retention = request.policy().settings().receipt_retention;
            ReceiptUpdate::Complete {
                response: self.build_stored_response(request, upstream_entry, response),
                expires_at: compute_expiry(retention),
                frees_key,
            }
        };
        self.write_final_update(update).await;
    }

    fn build_stored_response(
        &self,
        request: &RequestContext,
        upstream_entry: &CompiledEntry,
        response: &RpcResult,
    ) -> StoredResponse {
        // A result that cannot be masked is not stored.
        let mask_result = |text| Some(self.context.secrets.mask_json_text(text).ok()?.into_owned());
        StoredResponse {
            upstream_revision: request
                .revisions
                .get(upstream_entry.revision)
                .digests
                .surface
                .to_string(),
            result: response.as_deref().ok().and_then(mask_result),
            error: response
                .as_ref()
                .err()
                .map(|error| json!(error).to_string()),
            note: None,
            // These let a gateway with another catalog revision redact the result for a duplicate.
            output_schema_digest: Some(upstream_entry.output_schema_digest().to_string()),
            redacted_pointers: upstream_entry.policy.redactions.clone(),
        }
    }

    /// Like dropping the guard, but waits for the write, so that a duplicate sees the update.
    pub async fn release(mut self) {
        self.write_final_update(self.build_update_without_response())
            .await;
    }

    async fn write_final_update(&mut self, update: ReceiptUpdate) {
        if let Some(attempt) = self.attempt.take() {
            // The writer retries a failed update in the background.
            let _ = self
                .context
                .idempotency_writer
                .write_and_wait(attempt, update)
                .await;
        }
    }

    fn build_update_without_response(&self) -> ReceiptUpdate {
        if self.is_sent {
            ReceiptUpdate::Abandon
        } else if self.is_resumed {
            build_suspend_update()
        } else {
            ReceiptUpdate::Release
        }
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            self.context
                .idempotency_writer
                .enqueue_update(attempt, self.build_update_without_response());
        }
    }
}
