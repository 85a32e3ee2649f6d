//! The HTTP+SSE transport of protocol version 2024-11-05.
//!
//! The server sends all of its messages on one event stream, whose `endpoint` event names the URL
//! to which the client posts its own.
//!
//! The *router* delivers each message on that stream to the request that is waiting for it.

use std::rc::Rc;

use toolkeel_platform::AbortOnDropHandle;

use super::{
    events::{EventStream, ResumeState},
    http::HttpClient,
};
use crate::{Error, HttpEndpoint, router::Router};

/// An open HTTP+SSE connection.
pub(crate) struct SseTransport {
    /// The client for the URL of the `endpoint` event.
    pub client: HttpClient,
    _reader: AbortOnDropHandle,
}

impl SseTransport {
    /// Opens the event stream, and starts a task that passes its messages to `router`.
    pub async fn connect(endpoint: &HttpEndpoint, router: Rc<Router>) -> Result<Self, Error> {
        let mut client = HttpClient::new(endpoint)?;
        let mut events = EventStream::new(client.get_event_stream(None).await?);

        let post_url = read_endpoint_event(&mut events).await?;
        // The configured headers are sent to this URL, so it must have the configured origin.
        client.url = match client.url.join(post_url.trim()) {
            Ok(url) if url.origin() == client.url.origin() => url,
            _ => {
                return Err(Error::Protocol(
                    "its `endpoint` event names another origin".into(),
                ));
            }
        };

        let reader = AbortOnDropHandle::spawn(async move {
            let result = events
                .route_messages(&router, &mut ResumeState::default())
                .await;
            router.close(result.err().unwrap_or(Error::StreamClosed));
        });
        Ok(Self {
            client,
            _reader: reader,
        })
    }
}

/// Skips events up to the first `endpoint` event, and returns its data.
async fn read_endpoint_event(events: &mut EventStream) -> Result<String, Error> {
    while let Some(event) = events.next_event().await? {
        if event.event.as_deref() == Some("endpoint") {
            return Ok(event.data.unwrap_or_default());
        }
    }
    Err(Error::Protocol("its stream has no `endpoint` event".into()))
}
