//! Reports a call to its rollout, the observer and the call log when the call is dropped.
//!
//! A *rollout* compares a server's current and next release, and counts each call under the *arm*
//! (the group of calls) of the release that served it. The *observer* produces metrics and traces.
//! A *mirrored* call is a copy that the rollout has made, and is not reported here.
//!
//! A *consumer* is a named caller. A *revision* is an approved version of the catalog of the
//! *upstream* (the proxied server), and its *surface digest* identifies it.

use std::{
    mem,
    rc::Rc,
    time::{Duration, Instant},
};

use toolkeel_contract::Section;
use toolkeel_telemetry::CallRecord;

use super::Call;
use crate::{
    call_log::CallKey,
    rollout::{CallMetrics, MetricSubject},
    session::FailedCall,
};

/// A call counts as a retry if it starts within this time after a failed call of the same tool.
const RETRY_WINDOW: Duration = Duration::from_mins(1);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.request.rollout_role.is_mirror() {
            return;
        }
        let is_retry = self.update_retry_state();
        self.count_in_rollout(is_retry);
        self.notify_observer();
        self.write_to_log(is_retry);
    }
}

impl Call<'_> {
    /// Returns what a rollout measures of this call.
    pub(super) fn collect_metrics(&self, is_retry: bool) -> CallMetrics {
        CallMetrics {
            status: self.status,
            latency: self.started_at.elapsed(),
            is_retry,
            uses_defaults: !self.argument_usage.defaulted.is_empty(),
        }
    }

    /// Updates the session's last failed call, and returns whether this call is a retry of it.
    fn update_retry_state(&self) -> bool {
        let last_failed_call = &self.request.session.last_failed_call;
        let previous_failure = last_failed_call.take();
        let has_same_name = |failure: &FailedCall| Some(&failure.name) == self.name.as_ref();
        let is_retry = previous_failure.as_ref().is_some_and(|failure| {
            let delay = self.started_at.checked_duration_since(failure.failed_at);
            has_same_name(failure) && delay.is_some_and(|delay| delay < RETRY_WINDOW)
        });
        last_failed_call.set(if self.status.is_failure() {
            self.name.clone().map(|name| FailedCall {
                name,
                failed_at: Instant::now(),
            })
        } else {
            previous_failure.filter(|failure| !has_same_name(failure))
        });
        is_retry
    }

    fn count_in_rollout(&self, is_retry: bool) {
        let Some((rollout, arm)) = self.request.rollout_role.as_arm() else {
            return;
        };
        // A duplicate that was answered from an idempotency record has reached neither release.
        if self.section != Section::Tools || self.replayed_receipt_id.is_some() {
            return;
        }
        let tool = self.validated_tool.or_else(|| {
            self.request
                .policy()
                .entries(Section::Tools)
                .get(self.name.as_ref()?)
        });
        // `*` stands for an unknown tool. The original name is the one before any rename, so that
        // both releases count a tool under one name.
        let subject = MetricSubject {
            consumer: &self.request.session.client().caller.consumer,
            tool: tool.map_or("*", |tool| &tool.original_names().original_tool_name),
        };
        rollout.count_call(arm, subject, self.collect_metrics(is_retry));
    }

    fn notify_observer(&self) {
        let request = self.request;
        let Some(observer) = request.gateway_context().observer.get() else {
            return;
        };
        // The name becomes a metric label, so only a name from an approved catalog is passed on.
        let is_locked = |name: &&str| {
            request
                .revisions
                .policies()
                .iter()
                .rev()
                .any(|policy| policy.entries(self.section).contains_key(*name))
        };
        let caller = &request.session.client().caller;
        observer.record_call(&CallRecord {
            server: &caller.server,
            consumer: &caller.consumer,
            method: self.method(),
            name: self.name.as_deref().filter(is_locked),
            digests: request.policy().digests,
            status: self.status,
            has_valid_arguments: self.has_valid_arguments,
            idempotency: self.idempotency,
            latency: self.started_at.elapsed(),
            span: self.span,
        });
    }

    fn write_to_log(&mut self, is_retry: bool) {
        let request = self.request;
        let policy = request.policy();
        // A call that was never routed is logged with the upstream's last known revision.
        let upstream_revision = self
            .upstream_revision
            .unwrap_or_else(|| request.revisions.get_last_upstream_revision(policy));
        let key = CallKey {
            caller: Rc::clone(&request.session.client().caller),
            method: self.method(),
            name: self.name.take(),
            revision: policy.digests.surface,
            upstream_revision: request.revisions.get(upstream_revision).digests.surface,
            is_retry,
            status: self.status,
            argument_usage: mem::take(&mut self.argument_usage),
            rejected_path: self.rejected_path.take(),
        };
        request
            .gateway_context()
            .call_log
            .record_call(key, self.started_at.elapsed());
    }
}
