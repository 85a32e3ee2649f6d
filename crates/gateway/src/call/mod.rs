//! The pipeline of `tools/call` and `prompts/get`.
//!
//! A *revision* is an approved version of the catalog of the *upstream* (the proxied server), and
//! an *entry* is one tool or prompt in it. *Drift* is an unapproved difference in the live catalog.
//! A *rollout* moves callers from a *baseline* release to a *candidate*, to which it may first
//! *mirror* (copy) read-only calls.
//!
//! | Step | Module |
//! |---|---|
//! | Choose the revision; authorize and validate the call | `resolution` |
//! | Record a sample for replay | `recording` |
//! | Claim the idempotency key, or replay a stored response | `crate::idempotency`, `duplicate` |
//! | Translate the call, check it against drift, and send it | `forwarding` |
//! | Translate, validate and redact the result | `response` |
//! | Mirror the call during a rollout | `crate::rollout::mirror` |
//! | Log the call, however it ended | `telemetry` |
//!
//! A *consumer* is a named caller, and a *pin* restricts a caller or a request to one revision. To
//! *claim* an idempotency key is to store a record for it, called a *receipt*, before the call is
//! sent. A *redaction* removes a configured field from a result.

mod duplicate;
mod forwarding;
mod recording;
mod resolution;
mod response;
mod telemetry;

use std::{rc::Rc, time::Instant};

use toolkeel_contract::Section;
use toolkeel_policy::{
    CallError, CallStatus, CompiledEntry, ErrorCode, RequestError, SendState, deprecation,
    results::sanitize_rpc_error,
};
use toolkeel_protocol::{CallParams, message::RpcResult};
use toolkeel_rollout::Arm;
use toolkeel_schema::ArgumentUsage;
use toolkeel_telemetry::{Idempotency, SpanContext};

use self::resolution::ResolvedCall;
use crate::{
    idempotency::{ClaimResult, IDEMPOTENCY_KEY, claim_key},
    proxy::UpstreamRequest,
    revisions::CONTRACT_PIN_KEY,
    rollout::{RolloutRole, mirror},
    session::RequestContext,
};

/// The state of one call. Dropping it logs the call, so that a cancelled call is logged too.
struct Call<'a> {
    request: &'a RequestContext,
    section: Section,
    started_at: Instant,
    /// The name of the tool or prompt, once it is known to be safe to log.
    name: Option<Rc<str>>,
    status: CallStatus,
    argument_usage: ArgumentUsage,
    /// The path of the argument that failed validation.
    rejected_path: Option<String>,
    /// The index of the revision that the upstream had.
    upstream_revision: Option<usize>,
    /// Whether a legacy client (MCP up to 2025-11-25) has asked for a task, whose result it will
    /// fetch later.
    is_legacy_task: bool,
    /// Whether the consumer or the request is pinned to a revision.
    is_pinned: bool,
    /// The tool, once the call has passed validation. It stays `None` for a prompt.
    validated_tool: Option<&'a Rc<CompiledEntry>>,
    /// The id of the idempotency record from which the call is answered.
    replayed_receipt_id: Option<String>,
    idempotency: Idempotency,
    has_valid_arguments: bool,
    span: Option<SpanContext>,
}

/// A call that has ended.
pub(crate) struct FinishedCall {
    /// The response for the client.
    pub result: RpcResult,
    /// The status for the call log.
    pub status: CallStatus,
}

/// Whether the tool call in `params` may have an idempotency key, under any revision.
pub(crate) fn may_have_idempotency_key(request: &RequestContext, params: &CallParams) -> bool {
    if params.meta().get(IDEMPOTENCY_KEY).is_some() {
        return true;
    }
    let Some(name) = params.name() else {
        return false;
    };
    request
        .revisions
        .policies()
        .iter()
        .filter_map(|policy| policy.entries(Section::Tools).get(name))
        .any(|tool| tool.policy.has_key_arguments)
}

/// Handles `tools/call` if `section` is `Tools`, and otherwise `prompts/get`.
pub(crate) async fn handle_call(
    request: &RequestContext,
    section: Section,
    mut params: CallParams,
) -> FinishedCall {
    let original_params = is_inspected_by_rollout(request).then(|| params.clone());
    let mut call = Call::new(request, section, &mut params);
    let result = match call.run_pipeline(params).await {
        Ok(result) => Ok(result),
        Err(RequestError::Rejected(error)) => {
            call.status = CallStatus::Rejected(error.code);
            // The results of prompts and task requests have no `isError` field.
            if section == Section::Tools && !call.is_legacy_task {
                Ok(request.encode_gateway_result(&error.to_result()))
            } else {
                Err(error.into())
            }
        }
        Err(RequestError::Protocol(error)) => {
            call.status = CallStatus::ProtocolError;
            Err(error)
        }
    };
    if let Some(original_params) = original_params {
        call.report_to_rollout(original_params, &result);
    }
    FinishedCall {
        result,
        status: call.status,
    }
}

/// Whether a rollout needs the parameters as the caller sent them, after the call has ended.
fn is_inspected_by_rollout(request: &RequestContext) -> bool {
    request.rollout_role.as_arm().is_some_and(|(rollout, _)| {
        // A shadowing rollout mirrors calls. `replay.paths` locates the result fields that name an
        // identity or report a side effect, which are compared with the call.
        rollout.is_shadowing() || !request.policy().server().release.replay.paths.is_empty()
    })
}

impl<'a> Call<'a> {
    /// Starts a call. If tracing is enabled, it writes the call's span into `params`.
    fn new(request: &'a RequestContext, section: Section, params: &mut CallParams) -> Self {
        Self {
            request,
            section,
            span: request
                .gateway_context()
                .is_tracing()
                .then(|| SpanContext::start_for_request(params.as_value_mut())),
            started_at: Instant::now(),
            name: None,
            // This status is logged if the call is dropped before it has another one.
            status: CallStatus::Cancelled,
            argument_usage: ArgumentUsage::default(),
            rejected_path: None,
            upstream_revision: None,
            is_legacy_task: !request.is_modern() && params.requests_task(),
            is_pinned: false,
            validated_tool: None,
            replayed_receipt_id: None,
            idempotency: Idempotency::NoKey,
            has_valid_arguments: false,
        }
    }

    fn method(&self) -> &'static str {
        if self.section == Section::Tools {
            "tools/call"
        } else {
            "prompts/get"
        }
    }

    /// Runs every step up to the encoded result.
    async fn run_pipeline(&mut self, mut params: CallParams) -> Result<String, RequestError> {
        let request = self.request;
        let is_tool = self.section == Section::Tools;
        let has_request_pin = params.meta().get(CONTRACT_PIN_KEY).is_some();
        // The consumer's history decides which revision is tried first, and whether it may still
        // use deprecated tools and arguments.
        request.load_consumer_state().await;

        let ResolvedCall {
            entry,
            listed_revision_error,
        } = self.resolve_revision(&mut params).await?;
        deprecation::check_used_arguments(entry, &self.argument_usage, |deprecation| {
            request.is_new_consumer_for(deprecation)
        })?;
        self.has_valid_arguments = true;
        if is_tool {
            self.validated_tool = Some(entry);
            if !request.rollout_role.is_mirror() && request.policy().server().release.replay.record
            {
                recording::record_for_replay(request, entry, &params, &self.argument_usage);
            }
        }

        let mut upstream_request = UpstreamRequest::try_new(request, self.method(), params)?;
        let mut claim = None;
        if is_tool && may_need_claim(request, entry, &upstream_request.params) {
            match Box::pin(self.claim_idempotency_key(entry, &upstream_request.params)).await? {
                ClaimResult::NotRequired => {}
                ClaimResult::Acquired(guard) => claim = Some(guard),
                ClaimResult::Duplicate {
                    receipt_id,
                    response,
                } => return self.replay_stored_response(entry, receipt_id, &response),
            }
        }
        if entry.policy.has_redactions() {
            self.mark_redacted(&mut upstream_request);
        }

        let result = self
            .forward_with_retry(entry, &mut upstream_request, claim.as_mut())
            .await;
        let is_sent = upstream_request.send_state > SendState::Unsent;
        if let Some(mut claim) = claim {
            // Unless a response has completed the claim, this frees the key of a call that was not
            // sent, and marks the outcome of a sent call as unknown.
            claim.is_sent = is_sent;
            Box::pin(claim.release()).await;
        }
        // A request that pins its own revision must not change the one that later calls try first.
        if is_tool && is_sent && !has_request_pin {
            // `false` means that the revision was called, and not listed.
            request.record_revision(false);
        }
        result
            .map_err(|error| finalize_error(error, entry, &upstream_request, listed_revision_error))
    }

    async fn claim_idempotency_key(
        &mut self,
        entry: &CompiledEntry,
        params: &CallParams,
    ) -> Result<ClaimResult, CallError> {
        let result = claim_key(self.request, entry, params).await;
        self.idempotency = match &result {
            Ok(ClaimResult::Acquired(guard)) if guard.has_key => Idempotency::First,
            Ok(ClaimResult::Acquired(_) | ClaimResult::NotRequired) => Idempotency::NoKey,
            Ok(ClaimResult::Duplicate { .. }) => Idempotency::Repeated,
            Err(_) => Idempotency::Rejected,
        };
        result
    }

    /// Withholds the upstream's free text for this call, and its logs for the whole session.
    fn mark_redacted(&self, upstream_request: &mut UpstreamRequest<'_>) {
        upstream_request.has_redactions = true;
        self.request.session.has_redactions.set(true);
    }

    /// Lets the rollout inspect the `result` of a completed tool call, and mirror the call.
    fn report_to_rollout(&self, original_params: CallParams, result: &RpcResult) {
        let is_comparable = self.status.has_final_response()
            && self.replayed_receipt_id.is_none()
            && !self.is_legacy_task;
        let tool = match self.validated_tool {
            Some(tool) if is_comparable => tool,
            _ => return,
        };
        let request = self.request;
        // The arm is the release that served the call. `is_retry_safe` means that the tool is
        // configured as read-only, so the baseline's results are inspected only for writes.
        if let Some((rollout, arm)) = request.rollout_role.as_arm()
            && let Ok(text) = result
            && (arm == Arm::Candidate || !tool.policy.is_retry_safe)
        {
            rollout.inspect_result(arm, request, tool, original_params.arguments(), text);
        }
        // A call with `requestState` continues an exchange that only the baseline knows.
        if let RolloutRole::Baseline(rollout) = &request.rollout_role
            && rollout.is_shadowing()
            && tool.policy.is_retry_safe
            && original_params.request_state().is_none()
        {
            mirror::start_mirroring(
                rollout,
                request,
                Rc::clone(tool),
                original_params.into_value(),
                result,
                self.collect_metrics(false),
            );
        }
    }
}

/// Whether the call may need an idempotency record: it is not safe to repeat, and it has or
/// requires a key, or goes to a rollout's candidate.
fn may_need_claim(request: &RequestContext, tool: &CompiledEntry, params: &CallParams) -> bool {
    if tool.policy.is_retry_safe {
        return false;
    }
    tool.policy.requires_idempotency_key
        || request.rollout_role.as_candidate().is_some()
        || may_have_idempotency_key(request, params)
}

/// Prepares an `error` of the forwarding step for the caller.
fn finalize_error(
    error: RequestError,
    entry: &CompiledEntry,
    upstream_request: &UpstreamRequest<'_>,
    listed_revision_error: Option<CallError>,
) -> RequestError {
    let send_state = upstream_request.send_state;
    match error {
        RequestError::Protocol(error) => {
            sanitize_rpc_error(entry, error, upstream_request.has_redactions).into()
        }
        RequestError::Rejected(error) => {
            // The validation error under the revision that the caller has listed is more useful to
            // it than a drift error under a fallback revision.
            let is_unsent_drift =
                error.code == ErrorCode::ContractDrift && send_state == SendState::Unsent;
            match listed_revision_error {
                Some(listed_revision_error) if is_unsent_drift => listed_revision_error.into(),
                _ => error
                    .with_execution_state(entry.to_execution_state(send_state))
                    .into(),
            }
        }
    }
}
