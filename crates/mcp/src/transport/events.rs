//! Reads server-sent events from an HTTP response, with a limit on the size of each event.
//!
//! The *router* delivers each JSON-RPC message in those events to the request that is waiting for
//! it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use reqwest::Response;
use sse_stream::{Sse, SseByteStream};
use toolkeel_protocol::message::{MAX_MESSAGE_BYTES, Message};

use crate::{Error, router::Router};

/// The state that is needed to resume an event stream after it closes.
#[derive(Default)]
pub(crate) struct ResumeState {
    /// The id of the last event that had one, for the `Last-Event-ID` header.
    pub last_event_id: Option<String>,
    /// How long to wait before reconnecting, from the last `retry` field.
    pub retry_delay: Duration,
}

impl ResumeState {
    /// Takes the `id` and `retry` fields of `event`, where it has them.
    pub(super) fn record_event(&mut self, event: &mut Sse) {
        if let Some(id) = event.id.take() {
            self.last_event_id = Some(id);
        }
        if let Some(milliseconds) = event.retry {
            self.retry_delay = Duration::from_millis(milliseconds);
        }
    }
}

/// The events in the body of one HTTP response.
pub(crate) struct EventStream {
    events: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// The number of bytes that have arrived since the last complete event.
    pending_bytes: Arc<AtomicUsize>,
}

impl EventStream {
    /// Reads the body of `response` as events.
    pub fn new(response: Response) -> Self {
        let pending_bytes = Arc::new(AtomicUsize::new(0));
        // The parser buffers an event until it is complete, so the limit is enforced on its input.
        let byte_counter = Arc::clone(&pending_bytes);
        let chunks = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
            if byte_counter.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_MESSAGE_BYTES {
                return Err(io::Error::from(io::ErrorKind::FileTooLarge));
            }
            Ok(chunk)
        });
        Self {
            events: SseByteStream::new(chunks).boxed(),
            pending_bytes,
        }
    }

    /// Waits for the next event. Returns `None` once the stream has ended or was interrupted.
    pub async fn next_event(&mut self) -> Result<Option<Sse>, Error> {
        let event = self.events.next().await;
        let event_bytes = self.pending_bytes.swap(0, Ordering::Relaxed);
        match event {
            Some(Ok(event)) => Ok(Some(event)),
            _ if event_bytes > MAX_MESSAGE_BYTES => Err(Error::message_too_large()),
            _ => Ok(None),
        }
    }

    /// Passes each message to `router` and updates `resume_state`, until the stream ends.
    pub async fn route_messages(
        &mut self,
        router: &Router,
        resume_state: &mut ResumeState,
    ) -> Result<(), Error> {
        while let Some(mut event) = self.next_event().await? {
            resume_state.record_event(&mut event);
            let byte_count = event.data.as_ref().map_or(0, String::len);
            for message in parse_messages(&event) {
                router.route_message(message, byte_count).await;
            }
        }
        Ok(())
    }
}

/// Returns the JSON-RPC messages in `event`. An event of a type other than `message` has none.
pub(super) fn parse_messages(event: &Sse) -> Vec<Message> {
    match (event.event.as_deref(), &event.data) {
        (None | Some("" | "message"), Some(data)) => Message::parse(data.as_bytes()),
        _ => Vec::new(),
    }
}
