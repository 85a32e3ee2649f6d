//! Keeps open the stream on which a server announces that its lists have changed.
//!
//! For a *modern* server (MCP from 2026-07-28), this is a `subscriptions/listen` request. For a
//! *legacy* server (any earlier version) on Streamable HTTP, it is a GET event stream. The other
//! transports deliver the notifications without either.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use serde_json::json;
use tokio::time::sleep;
use toolkeel_protocol::message::Message;

use super::{Connection, OutgoingRequest};
use crate::{
    Error,
    transport::{ResumeState, StreamableTransport, Transport},
};

const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
/// The maximum delay before a reconnection. A stream that lasts longer resets the backoff.
const MAX_BACKOFF: Duration = Duration::from_secs(30);

impl Connection {
    /// Listens for list changes until the connection closes, and reconnects with exponential
    /// backoff.
    ///
    /// It calls `on_open` each time that the stream opens, and once more before it returns. If the
    /// server has no such stream, it returns early, after that last call.
    ///
    /// The *list generation* is a counter whose increase tells callers to read the lists again.
    pub async fn listen_for_list_changes(self: Rc<Self>, on_open: impl Fn()) {
        let mut backoff = INITIAL_BACKOFF;
        let mut resume_state = ResumeState::default();
        while self.close_reason().is_none() {
            let attempt_started_at = Instant::now();
            match self.listen_once(&on_open, &mut resume_state).await {
                Ok(()) => break,
                // The server has ended the session. Closing the router closes the connection, which
                // ends this loop.
                Err(Error::SessionLost) => self.router.close(Error::SessionLost),
                Err(error) if is_permanent_rejection(&error) => break,
                // The server may have been replaced by one with different lists.
                Err(_) => self.router.increment_list_generation(),
            }

            backoff = if attempt_started_at.elapsed() > MAX_BACKOFF {
                INITIAL_BACKOFF
            } else {
                MAX_BACKOFF.min(backoff * 2)
            };
            sleep(backoff.max(resume_state.retry_delay)).await;
        }
        on_open();
    }

    /// Opens the stream and reads it until it ends. The end is an error, so that the caller
    /// reconnects.
    ///
    /// Returns `Ok` if the server has no stream to listen to.
    async fn listen_once(
        self: &Rc<Self>,
        on_open: &impl Fn(),
        resume_state: &mut ResumeState,
    ) -> Result<(), Error> {
        if self.is_modern() {
            self.listen_to_subscription(on_open).await
        } else if let Transport::Streamable(transport) = &self.transport {
            self.listen_to_event_stream(transport, on_open, resume_state)
                .await
        } else {
            Ok(())
        }
    }

    async fn listen_to_subscription(self: &Rc<Self>, on_open: &impl Fn()) -> Result<(), Error> {
        let announces_changes =
            |list: &str| self.server_info()["capabilities"][list]["listChanged"] == true;
        let announces_tools = announces_changes("tools");
        let announces_prompts = announces_changes("prompts");
        if !announces_tools && !announces_prompts {
            return Ok(());
        }

        let params = self.add_client_meta(json!({
            "notifications": {
                "toolsListChanged": announces_tools,
                "promptsListChanged": announces_prompts,
            },
        }));
        let mut subscription = self
            .start_request(OutgoingRequest::new("subscriptions/listen", &params))
            .await?;
        // `next_message` handles the list change notifications without returning them.
        loop {
            match subscription.next_message().await? {
                // The server has rejected the subscription, so there is no stream to reopen.
                Message::Response { result: Err(_), .. } => return Ok(()),
                Message::Notification(notification)
                    if notification.method.ends_with("/acknowledged") =>
                {
                    on_open();
                }
                _ => return Err(Error::StreamClosed),
            }
        }
    }

    async fn listen_to_event_stream(
        &self,
        transport: &StreamableTransport,
        on_open: &impl Fn(),
        resume_state: &mut ResumeState,
    ) -> Result<(), Error> {
        let mut events = match transport
            .open_event_stream(resume_state.last_event_id.as_deref())
            .await
        {
            // The server may no longer have the event from which to resume.
            Err(error) if error.is_rejection() && resume_state.last_event_id.is_some() => {
                resume_state.last_event_id = None;
                transport.open_event_stream(None).await?
            }
            result => result?,
        };
        on_open();
        events.route_messages(&self.router, resume_state).await?;
        Err(Error::StreamClosed)
    }
}

/// Returns whether the server rejected the stream with anything but a 5xx status.
fn is_permanent_rejection(error: &Error) -> bool {
    error.is_rejection()
        && !error
            .status()
            .is_some_and(|status| status.is_server_error())
}
