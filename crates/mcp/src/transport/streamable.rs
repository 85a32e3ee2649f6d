//! The Streamable HTTP transport: each message is one POST, and the response to a request is either
//! JSON or a stream of events.

use std::{collections::VecDeque, time::Duration};

use futures_util::FutureExt;
use http::{HeaderName, HeaderValue, Method};
use serde_json::Value;
use tokio::{
    task::spawn_local,
    time::{sleep, timeout},
};
use toolkeel_protocol::{
    headers::{SESSION, VERSION},
    message::{Message, detect_malformed_response},
};

use super::{
    events::{EventStream, ResumeState, parse_messages},
    http::{HttpClient, is_event_stream, read_body},
};
use crate::{Error, HttpEndpoint};

/// The delay before a stream is resumed, unless the server sends a `retry` field.
const DEFAULT_RETRY_DELAY: Duration = Duration::from_millis(200);
/// The timeout for optional cleanup: deleting a session, or draining a finished stream.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);

/// A Streamable HTTP connection.
pub(crate) struct StreamableTransport {
    /// The client, whose default headers hold the session id and the protocol version.
    pub client: HttpClient,
}

impl StreamableTransport {
    /// Creates the transport for `endpoint`, without sending a request.
    pub fn new(endpoint: &HttpEndpoint) -> Result<Self, Error> {
        Ok(Self {
            client: HttpClient::new(endpoint)?,
        })
    }

    /// Sets or removes the `Mcp-Protocol-Version` header of later requests.
    pub fn set_protocol_version(&self, version: Option<&'static str>) {
        let mut headers = self.client.default_headers.borrow_mut();
        headers.remove(&VERSION);
        if let Some(version) = version {
            headers.insert(&VERSION, HeaderValue::from_static(version));
        }
    }

    /// Posts `frame`, which is one serialized request, and returns a reader for the messages in the
    /// response.
    ///
    /// If `opens_session` is set, the session id of the response replaces the current one.
    pub async fn send_request(
        &self,
        frame: Vec<u8>,
        headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
        opens_session: bool,
    ) -> Result<HttpResponseReader, Error> {
        if opens_session {
            self.client.default_headers.borrow_mut().remove(&SESSION);
        }
        let response = self.client.post_frame(frame, headers).await?;
        if opens_session && let Some(session_id) = response.headers().get(&SESSION) {
            self.client
                .default_headers
                .borrow_mut()
                .insert(&SESSION, session_id.clone());
        }

        if is_event_stream(&response) {
            Ok(HttpResponseReader::from_events(EventStream::new(response)))
        } else {
            HttpResponseReader::from_json(&read_body(response).await?)
        }
    }

    /// Opens an event stream with GET, resuming after `last_event_id` if there is one.
    pub async fn open_event_stream(
        &self,
        last_event_id: Option<&str>,
    ) -> Result<EventStream, Error> {
        self.client
            .get_event_stream(last_event_id)
            .await
            .map(EventStream::new)
    }

    /// Asks the server to delete the session, if there is one.
    pub async fn close(&self) {
        if self.client.has_session() {
            // A failure is harmless, because the server expires the session eventually.
            let _ = timeout(
                CLEANUP_TIMEOUT,
                self.client.send_request(Method::DELETE, None, []),
            )
            .await;
        }
    }
}

/// Reads the messages in the response to one POST.
#[derive(Default)]
pub(crate) struct HttpResponseReader {
    /// The messages that have been parsed and not yet returned.
    buffered_messages: VecDeque<Message>,
    /// The source of further messages, or `None` if the response was JSON.
    stream: Option<ResumableStream>,
}

struct ResumableStream {
    events: EventStream,
    resume_state: ResumeState,
}

impl HttpResponseReader {
    fn from_events(events: EventStream) -> Self {
        let resume_state = ResumeState {
            last_event_id: None,
            retry_delay: DEFAULT_RETRY_DELAY,
        };
        Self {
            buffered_messages: VecDeque::new(),
            stream: Some(ResumableStream {
                events,
                resume_state,
            }),
        }
    }

    fn from_json(body: &[u8]) -> Result<Self, Error> {
        let mut messages = Message::parse(body);
        match messages.as_mut_slice() {
            [] => {
                let parse_error = detect_malformed_response(body);
                return Err(parse_error.map_or(Error::NotJsonRpc, Error::from_malformed_response));
            }
            // A single error is the response to this request, whichever id it has.
            // The caller accepts an error with the id `null` as its response.
            [Message::Response { id, result: Err(_) }] => *id = Value::Null,
            _ => {}
        }
        Ok(Self {
            buffered_messages: messages.into(),
            stream: None,
        })
    }

    /// Waits for the next message. If the stream closes early, it is resumed through `transport`.
    pub async fn next_message(
        &mut self,
        transport: &StreamableTransport,
    ) -> Result<Message, Error> {
        loop {
            if let Some(message) = self.buffered_messages.pop_front() {
                return Ok(message);
            }
            let stream = self.stream.as_mut().ok_or(Error::NotJsonRpc)?;
            if let Some(mut event) = stream.events.next_event().await? {
                self.buffered_messages = parse_messages(&event).into();
                stream.resume_state.record_event(&mut event);
                continue;
            }

            // A legacy server (MCP up to 2025-11-25) may close a stream early and expect the client
            // to resume it.
            let build_error = || Error::Protocol("its stream ended before the response".into());
            let last_event_id = stream
                .resume_state
                .last_event_id
                .as_deref()
                .ok_or_else(build_error)?;
            sleep(stream.resume_state.retry_delay).await;
            // The error is replaced because it could suggest that the request was not delivered.
            stream.events = Box::pin(transport.open_event_stream(Some(last_event_id)))
                .await
                .map_err(|_| build_error())?;
        }
    }

    /// Reads the rest of the stream in a background task, so that its HTTP connection can be
    /// reused.
    pub fn drain_in_background(&mut self) {
        let Some(ResumableStream { mut events, .. }) = self.stream.take() else {
            return;
        };
        let has_ended = matches!(events.next_event().now_or_never(), Some(Ok(None)));
        if !has_ended {
            spawn_local(timeout(CLEANUP_TIMEOUT, async move {
                while let Ok(Some(_)) = events.next_event().await {}
            }));
        }
    }
}
