//! Ends a request to which the upstream does not respond in time.
//!
//! The *upstream* is the proxied server. It *waits for the client* while one of its own requests,
//! such as an elicitation, is unanswered.

use std::{
    future::pending,
    rc::Rc,
    time::{Duration, Instant},
};

use humantime::format_duration;
use tokio::time::sleep_until;
use toolkeel_policy::{CallError, ErrorCode};

use super::UpstreamRequest;
use crate::{session::RequestContext, upstream::UpstreamConnection};

/// The timeout that has expired, with its duration.
pub(super) enum ExpiredTimeout {
    /// The `timeout` of the tool's own settings, which limits the total time of one attempt.
    Tool(Duration),
    /// The server's `call_timeout`, which each progress message restarts.
    Idle(Duration),
}

impl<'a> UpstreamRequest<'a> {
    /// Restarts `call_timeout`.
    pub(super) fn record_activity(&self, connection: &UpstreamConnection) {
        let now = Instant::now();
        self.last_activity_at.set(now);
        connection.last_progress_at.set(Some(now));
    }

    /// Returns a future that resolves when the request has timed out.
    ///
    /// The tool's `timeout` replaces `call_timeout` if it is longer. Time in which the upstream
    /// waits for the client does not count towards `call_timeout`.
    pub(super) fn start_timeouts(
        &self,
        started_at: Instant,
    ) -> impl Future<Output = ExpiredTimeout> + use<'a> {
        self.last_activity_at.set(started_at);
        let last_activity_at = Rc::clone(&self.last_activity_at);
        let session = &self.client_request.session;
        let tool_timeout = self.tool_timeout;
        let call_timeout = self
            .client_request
            .policy()
            .server()
            .call_timeout
            .max(tool_timeout.unwrap_or_default());
        async move {
            let tool_deadline = tool_timeout.and_then(|duration| started_at.checked_add(duration));
            loop {
                let now = Instant::now();
                if let Some(duration) = tool_timeout
                    && tool_deadline.is_some_and(|deadline| now >= deadline)
                {
                    return ExpiredTimeout::Tool(duration);
                }
                let last_client_wait = session.find_last_client_wait().unwrap_or(started_at);
                let idle_since = last_activity_at.get().max(last_client_wait);
                let Some(idle_deadline) = idle_since.checked_add(call_timeout) else {
                    // The deadline overflows `Instant`, so the timeout is treated as infinite.
                    return pending().await;
                };
                if now >= idle_deadline {
                    return ExpiredTimeout::Idle(call_timeout);
                }
                let next_deadline =
                    tool_deadline.map_or(idle_deadline, |deadline| deadline.min(idle_deadline));
                sleep_until(next_deadline.into()).await;
            }
        }
    }
}

impl ExpiredTimeout {
    /// Returns the error for the caller. After `call_timeout`, it also logs the timeout and probes
    /// a stdio server for a hang.
    pub fn report_timeout(
        self,
        request: &RequestContext,
        connection: &Rc<UpstreamConnection>,
    ) -> CallError {
        let message = match self {
            Self::Tool(duration) => format!(
                "The tool did not respond within its timeout of {}.",
                format_duration(duration)
            ),
            Self::Idle(duration) => {
                let duration = format_duration(duration);
                request.session.upstream.log_message(&format!(
                    "a request has had no response or progress for {duration}"
                ));
                connection.close_if_hung(request.policy());
                format!(
                    "The server sent no response and no progress within its `call_timeout` of \
                     {duration}."
                )
            }
        };
        ErrorCode::UpstreamUnavailable.with_message(message)
    }
}
