//! Claims a call's idempotency key, or resolves the call against the record that holds the key.
//!
//! To *claim* a key is to store a record for it, called a *receipt*, before the call is sent. Two
//! calls are the same *action* if they do the same thing, even if they are written for different
//! versions of the tool.
//!
//! The *upstream* is the proxied server, and a *consumer* is a named caller. A lookup also returns
//! records that only may be for the same call, so each one is compared with the call first.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use toolkeel_policy::{CallError, CompiledEntry, ErrorCode, results::is_error_result};
use toolkeel_protocol::{CallParams, RawObject};
use toolkeel_store::{
    IdempotencyRecord, ReceiptState, ReceiptUpdate, ReceiptWriteResult, StoredResponse,
};

use super::{
    action::Relation, claim_guard::ClaimGuard, prepared_claim::PreparedClaim, writer::WriteFailure,
};
use crate::{context::GatewayContext, session::RequestContext};

/// How long a duplicate waits for a first call that is still running.
const IN_PROGRESS_TIMEOUT: Duration = Duration::from_secs(10);
const INITIAL_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(250);

/// The result of a successful [`claim_key`].
pub(crate) enum ClaimResult {
    /// The call needs no idempotency record.
    NotRequired,
    /// The call holds the record, and may be sent.
    Acquired(ClaimGuard),
    /// The call repeats an earlier call, and must not be sent.
    Duplicate {
        /// The id of the first call's record.
        receipt_id: String,
        /// The first call's response.
        response: StoredResponse,
    },
}

/// The result of writing a claim once.
enum ClaimAttempt {
    Acquired(ClaimGuard),
    HeldBy(Box<IdempotencyRecord>),
}

/// Claims the idempotency key of the call in `params`, or finds the first call that had the key. It
/// waits for a first call that is still running.
pub(crate) async fn claim_key(
    request: &RequestContext,
    entry: &CompiledEntry,
    params: &CallParams,
) -> Result<ClaimResult, CallError> {
    let Some(mut prepared) = PreparedClaim::for_call(request, entry, params)? else {
        return Ok(ClaimResult::NotRequired);
    };
    // Connecting first shortens the time in which a crash leaves the outcome unknown. A failure is
    // ignored, because a duplicate can be answered without the upstream.
    let _ = request
        .session
        .get_checked_connection(request.policy())
        .await;

    let deadline = Instant::now() + IN_PROGRESS_TIMEOUT;
    let mut backoff = INITIAL_BACKOFF;
    loop {
        let existing = match write_claim(&prepared, request.gateway_context()).await? {
            ClaimAttempt::Acquired(guard) => return Ok(ClaimResult::Acquired(guard)),
            ClaimAttempt::HeldBy(existing) => existing,
        };
        let claim = &mut prepared.claim;
        match prepared.action.relate_to_stored(
            &claim.request,
            &existing.request,
            prepared.operation_names,
        ) {
            Relation::SameAction => {}
            // An unrelated record can be skipped, unless it has the id that this claim needs.
            Relation::Unrelated if existing.id != prepared.attempt.receipt_id => {
                // The next write of the claim ignores the records in this list.
                claim.unrelated_receipts.push(existing.id);
                continue;
            }
            Relation::Unrelated | Relation::Incomparable => {
                return Err(build_incomparable_error(&existing));
            }
            Relation::OtherCaller => return Err(build_other_caller_error()),
            Relation::Conflict => return Err(build_conflict_error(&existing)),
        }

        if let Some(response) = existing.response {
            return Ok(ClaimResult::Duplicate {
                receipt_id: existing.id,
                response,
            });
        }
        // The first call was abandoned, or its gateway stopped renewing the record.
        if existing.state == ReceiptState::Unknown {
            return Err(build_interrupted_error(&existing));
        }
        if Instant::now() >= deadline {
            return Err(ErrorCode::InProgress
                .with_message("The first call with this key has not ended yet."));
        }
        // A call with `requestState` continues the first call, which is waiting for its input. It
        // therefore takes over that record instead of waiting for it.
        if !claim.resumes_suspended_call && params.request_state().is_some() {
            claim.resumes_suspended_call = true;
            prepared.attempt.receipt_id = existing.id;
        } else {
            sleep(backoff).await;
        }
        backoff = (backoff * 2).min(MAX_BACKOFF);
    }
}

async fn write_claim(
    prepared: &PreparedClaim<'_>,
    context: &Rc<GatewayContext>,
) -> Result<ClaimAttempt, CallError> {
    // The guard exists before the write: if the write fails after its commit, dropping the guard
    // releases the record.
    let guard = ClaimGuard::new(context, prepared);
    let update = ReceiptUpdate::Claim(prepared.claim.clone().into());
    let message = match context
        .idempotency_writer
        .write_and_wait(prepared.attempt.clone(), update)
        .await
    {
        Ok(ReceiptWriteResult::Applied) => return Ok(ClaimAttempt::Acquired(guard)),
        Ok(ReceiptWriteResult::KeyExists(existing)) => {
            guard.dismiss();
            return Ok(ClaimAttempt::HeldBy(existing));
        }
        Ok(ReceiptWriteResult::RolledBack) => {
            "The server is being rolled back. The call was not sent."
        }
        Err(WriteFailure::StoreUnavailable) => {
            "Its receipt cannot be stored, so the call was not sent."
        }
        Err(WriteFailure::ReceiptsLost) => {
            "The gateway's store has lost receipts, so the call was not sent. An operator must \
             restore the store, or run `toolkeel store accept`. Keep the same key."
        }
    };
    Err(ErrorCode::UpstreamUnavailable.with_message(message))
}

fn build_conflict_error(existing: &IdempotencyRecord) -> CallError {
    let has_failed = existing.response.as_ref().is_some_and(|response| {
        let result = response.result.as_deref().and_then(RawObject::parse);
        response.error.is_some() || result.as_ref().is_some_and(is_error_result)
    });
    if has_failed || existing.state == ReceiptState::Unknown {
        return ErrorCode::IdempotencyConflict.with_message(format!(
            "This key has been used for another action, which did not succeed but may have run. \
             Nothing was sent. Before you send a corrected call, an operator must check \
             `toolkeel receipts show {}`.",
            existing.id
        ));
    }
    ErrorCode::IdempotencyConflict.with_message(
        "This key has been used for another action. Nothing was sent. \
         Use a new key for a new action.",
    )
}

fn build_other_caller_error() -> CallError {
    ErrorCode::IdempotencyConflict.with_message(
        "Another consumer has used this key for the same action, so its result is withheld. \
         Nothing was sent. Do not repeat it under another key, unless it is meant to run again.",
    )
}

fn build_incomparable_error(existing: &IdempotencyRecord) -> CallError {
    ErrorCode::OutcomeUnknown.with_message(format!(
        "This key was first used under another tool or revision, and the two calls cannot be \
         compared. Nothing was sent. The action may already have run, so do not repeat it under \
         another key. An operator must check `toolkeel receipts show {}`.",
        existing.id
    ))
}

fn build_interrupted_error(existing: &IdempotencyRecord) -> CallError {
    ErrorCode::OutcomeUnknown.with_message(format!(
        "The first call with this key was interrupted, and may have run. Do not repeat it under \
         another key. An operator must find out, and run `toolkeel receipts resolve {}`.",
        existing.id
    ))
}
