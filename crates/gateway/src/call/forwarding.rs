//! Sends a validated call: connects, translates the call to the upstream's revision, checks it
//! against drift, and repeats all of that if the first attempt may be retried.
//!
//! The *upstream* is the proxied server, and a *revision* is an approved version of its catalog.
//! *Adapters* translate a call between revisions. *Drift* is an unapproved difference in the live
//! catalog. A *claim* holds the call's idempotency key, so that no duplicate runs.
//!
//! An *entry* is the called tool or prompt in one revision, and a *guard* is a setting that
//! restricts it, such as a scope. A *legacy* peer uses MCP up to 2025-11-25.
//! A *modern* peer uses a later version. A *task* is a call whose result is fetched later.
//!
//! A *redaction* removes a configured field from a result. A *pinned* caller is restricted to one
//! revision, which is distinct from the server's `pin` setting.

use std::rc::Rc;

use toolkeel_policy::{
    CallError, CompiledEntry, DriftFlags, RequestError, adapter_chain::AdapterChain,
    authorization::check_guards_enforceable, drift_check::DriftCheck,
    headers::build_upstream_headers, results::ResponseContext,
};
use toolkeel_protocol::{
    CallParams,
    message::{HEADER_MISMATCH, INVALID_PARAMS, RpcResult},
};

use super::Call;
use crate::{
    idempotency::ClaimGuard,
    proxy::{SendResult, UpstreamRequest},
    session::CheckedConnection,
    upstream::UpstreamConnection,
};

/// The translation of one attempt to the revision that the upstream serves.
struct CallRoute<'a> {
    /// The called entry in the upstream's revision.
    upstream_entry: &'a CompiledEntry,
    /// The adapters to that revision, or `None` if it is the caller's.
    adapter_chain: Option<&'a Rc<AdapterChain>>,
    drift_flags: DriftFlags,
}

impl<'a> Call<'a> {
    /// Sends the call, completes `claim` with the response, and returns the encoded result.
    pub(super) async fn forward_with_retry(
        &mut self,
        entry: &'a Rc<CompiledEntry>,
        upstream_request: &mut UpstreamRequest<'_>,
        mut claim: Option<&mut ClaimGuard>,
    ) -> Result<String, RequestError> {
        let request = self.request;
        let policy = request.policy();
        let mut untranslated_params = None;
        loop {
            // The argument `!entry.is_read_only` makes a write wait for a recent drift check.
            let checked = request
                .session
                .get_connection_for_call(policy, !entry.is_read_only)
                .await?;
            let route =
                self.prepare_attempt(entry, &checked, upstream_request, &mut untranslated_params)?;
            let connection = &checked.connection;
            // If the call is dropped during the attempt, its outcome is unknown.
            if let Some(claim) = &mut claim {
                claim.is_sent = true;
            }
            let SendResult::Response(response) = upstream_request.send_attempt(connection).await?
            else {
                continue;
            };

            if let Some(claim) = &mut claim {
                let is_legacy_upstream = !connection.transport.is_modern();
                Box::pin(claim.complete(
                    request,
                    route.upstream_entry,
                    &response,
                    is_legacy_upstream,
                ))
                .await;
            }
            self.detect_upstream_change(entry, connection, &response);
            let context = ResponseContext {
                entry: Rc::clone(entry),
                revision_digest: policy.digests.surface,
                drift_flags: route.drift_flags,
                adapter_chain: route.adapter_chain.cloned(),
                extra_redactions: route
                    .adapter_chain
                    .map(|chain| chain.upstream_redactions.clone())
                    .unwrap_or_default(),
            };
            return Ok(self.process_result(context, &response?)?);
        }
    }

    /// Rewrites `upstream_request` for the upstream of `checked`, or rejects the call.
    ///
    /// `untranslated_params` keeps the caller's parameters between attempts, because the upstream
    /// may have another revision on the next one.
    fn prepare_attempt(
        &mut self,
        entry: &'a CompiledEntry,
        checked: &CheckedConnection,
        upstream_request: &mut UpstreamRequest<'_>,
        untranslated_params: &mut Option<CallParams>,
    ) -> Result<CallRoute<'a>, CallError> {
        let request = self.request;
        let report = &checked.report;
        let is_task = self.is_legacy_task || (request.is_modern() && entry.requires_task);
        let check = DriftCheck {
            entry,
            is_task,
            is_approved_change: false,
            keeps_defaults: true,
        };
        // The server's `pin` setting lists the digests that its live catalog may have.
        if report.violates_pin {
            return Err(check.build_drift_error("The server no longer matches its pin."));
        }
        self.upstream_revision = Some(report.revision);

        if let Some(params) = untranslated_params.take() {
            upstream_request.params = params;
        }
        let mut route = if report.revision == entry.revision {
            CallRoute {
                upstream_entry: entry,
                adapter_chain: None,
                drift_flags: DriftFlags::default(),
            }
        } else {
            *untranslated_params = Some(upstream_request.params.clone());
            self.translate_call(check, report.revision, upstream_request)?
        };

        let upstream_entry = route.upstream_entry;
        // If the upstream has an older revision, the call is rejected unless the current guards can
        // be translated to that revision.
        check_guards_enforceable(upstream_entry, || {
            request
                .policy()
                .upstream_config
                .find_unreachable_guards(upstream_entry.revision, &upstream_entry.name)
        })?;
        let mut header_arguments = &upstream_entry.header_arguments;
        if let Some(status) = report.find_status(upstream_entry) {
            let live_check = DriftCheck {
                entry: upstream_entry,
                ..check
            };
            let drift = live_check.check_call(
                status,
                upstream_entry.input_validator(),
                &mut upstream_request.params,
            )?;
            route.drift_flags.merge(drift.flags);
            header_arguments = &drift.header_arguments;
        }

        // Only modern MCP over HTTP, which is stateless, also sends arguments as headers.
        if checked.connection.transport.is_stateless() {
            upstream_request.headers = build_upstream_headers(
                request.headers.as_ref(),
                entry,
                header_arguments,
                &upstream_request.params,
            );
        }
        upstream_request.requires_task = upstream_entry.requires_task;
        // A call is resent only if the tool is configured as read-only in both revisions. Resending
        // a task request could start a second task.
        upstream_request.is_retry_safe = entry.policy.is_retry_safe
            && upstream_entry.policy.is_retry_safe
            && !self.is_legacy_task;
        upstream_request.tool_timeout = entry.policy.timeout;
        Ok(route)
    }

    /// Translates the call from `check.entry` to `upstream_revision`.
    fn translate_call(
        &self,
        check: DriftCheck<'a>,
        upstream_revision: usize,
        upstream_request: &mut UpstreamRequest<'_>,
    ) -> Result<CallRoute<'a>, CallError> {
        let request = self.request;
        let contract = &request.revisions.contract;
        let Some(chain) = AdapterChain::find_chain(check.entry, contract, upstream_revision) else {
            let reason = format!("The server does not have this {}.", self.section.noun());
            return Err(DriftCheck {
                is_approved_change: true,
                ..check
            }
            .build_drift_error(&reason));
        };

        // An omitted argument keeps the default of the caller's revision. The exception is a
        // revision whose release was rolled back, unless the caller is pinned to it.
        let keeps_defaults =
            self.is_pinned || !request.is_rolled_back(check.entry.revision, upstream_revision);
        let mut drift_flags = DriftFlags::default();
        let upstream_entry = chain.translate_request(
            contract,
            &request.session.consumer.as_permissions(),
            DriftCheck {
                keeps_defaults,
                ..check
            },
            &mut upstream_request.params,
            &mut drift_flags,
        )?;
        // The upstream's free text and logs could contain a redacted value, so they are withheld.
        if !chain.upstream_redactions.is_empty() {
            self.mark_redacted(upstream_request);
        }
        Ok(CallRoute {
            upstream_entry,
            adapter_chain: Some(chain),
            drift_flags,
        })
    }

    /// Invalidates the drift check if `response` suggests that the upstream has changed.
    fn detect_upstream_change(
        &self,
        entry: &CompiledEntry,
        connection: &UpstreamConnection,
        response: &RpcResult,
    ) {
        let policy = self.request.policy();
        match response {
            Ok(result) => {
                // A result may report its tool's version. A change triggers a new health check.
                connection.record_versions(&self.request.session.upstream, policy, entry, result);
            }
            Err(error) => {
                // Behind one address, a replica with another revision may have responded.
                let may_be_other_revision = error.code == INVALID_PARAMS
                    && policy.upstream_config.allowed_revisions.len() > 1;
                // `HEADER_MISMATCH` suggests that the tool now declares other header arguments.
                if may_be_other_revision || error.code == HEADER_MISMATCH {
                    connection.invalidate_drift_check();
                }
            }
        }
    }
}
