//! Sends one request, and receives the server's messages for it up to the response.
//!
//! On stdio and HTTP+SSE, all requests share one stream, which the *router* demultiplexes. On
//! Streamable HTTP, each request reads the response to its own POST. A message is *unsolicited* if
//! it belongs to no request. A *modern* server implements MCP from 2026-07-28.

use std::{rc::Rc, time::Duration};

use http::{HeaderName, HeaderValue};
use serde_json::{Map, Value, json};
use tokio::{task::spawn_local, time::timeout};
use toolkeel_protocol::{
    RESULT_TYPE_KEY, ResultKind, headers,
    message::{Message, encode_request},
};

use super::Connection;
use crate::{
    Error,
    router::{PendingRequest, ResponseQueue, parse_request_id},
    transport::{HttpResponseReader, Transport},
};

/// How long to try to deliver `notifications/cancelled`.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// A request to send to a server. The connection assigns its id.
#[derive(Clone, Copy)]
pub struct OutgoingRequest<'a> {
    /// The name of the method, such as `tools/call`.
    pub method: &'a str,
    /// The parameters, which are sent unchanged.
    pub params: &'a Value,
    /// The `Mcp-Param-*` headers. They are sent only to a modern server over HTTP.
    pub headers: &'a [(HeaderName, HeaderValue)],
    /// Whether it receives the server's log messages and requests, which identify no request.
    pub receives_unsolicited: bool,
}

impl<'a> OutgoingRequest<'a> {
    /// Creates a request that has no extra headers and receives no unsolicited messages.
    pub fn new(method: &'a str, params: &'a Value) -> Self {
        Self {
            method,
            params,
            headers: &[],
            receives_unsolicited: false,
        }
    }

    /// Returns the headers in which a modern request mirrors its body.
    fn build_mirrored_headers(self) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let target_name = headers::get_target_name(self.method, self.params);
        let standard_headers = [
            (&headers::METHOD, headers::encode_text(self.method)),
            (&headers::NAME, target_name.and_then(headers::encode_text)),
        ];
        standard_headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.clone(), value?)))
            .chain(self.headers.iter().cloned())
    }
}

/// A request that has been sent. Dropping it before the response arrives cancels the request.
pub struct InFlightRequest {
    connection: Rc<Connection>,
    id: u64,
    source: MessageSource,
    /// Whether dropping this value must send `notifications/cancelled`.
    needs_cancellation: bool,
    /// Whether the request counts toward [`Connection::has_pending_requests`].
    counts_as_pending: bool,
}

/// Where the messages for a request come from.
enum MessageSource {
    /// The router, for a transport on which all requests share one stream.
    Routed(Rc<ResponseQueue>),
    /// The response to the request's own POST.
    Http(HttpResponseReader),
}

impl Connection {
    /// Sends `request`, and returns a handle from which to receive its messages.
    pub async fn start_request(
        self: &Rc<Self>,
        request: OutgoingRequest<'_>,
    ) -> Result<InFlightRequest, Error> {
        if let Some(error) = self.close_reason() {
            return Err(error);
        }
        // The handle is created before sending, so that it cleans up if this future is dropped.
        let mut in_flight = InFlightRequest::new(self, request.method);
        let frame = encode_request(Some(&in_flight.id), request.method, request.params);

        let send_result = if let Transport::Streamable(transport) = &self.transport {
            let headers = self.is_modern().then(|| request.build_mirrored_headers());
            let opens_session = request.method == "initialize";
            let reader = transport
                .send_request(frame, headers.into_iter().flatten(), opens_session)
                .await;
            reader.map(|reader| in_flight.source = MessageSource::Http(reader))
        } else {
            in_flight.register_with_router(request);
            self.transport.send_frame(frame).await
        };

        if let Err(error) = send_result {
            in_flight.needs_cancellation = false;
            if matches!(error, Error::SessionLost) {
                self.router.close(error.clone());
            }
            return Err(error);
        }
        Ok(in_flight)
    }

    /// Sends a request on toolkeel's own behalf, and returns its result as JSON text.
    pub async fn send_request(
        self: &Rc<Self>,
        method: &'static str,
        params: Value,
    ) -> Result<String, Error> {
        let mut result = self.wait_for_result(method, params).await;
        // The HTTP client creates this error without knowing the method.
        if let Err(Error::Rpc {
            method: failed_method,
            ..
        }) = &mut result
        {
            *failed_method = method;
        }
        result
    }

    /// Sends a request, and treats every message before its response as unsolicited.
    async fn wait_for_result(
        self: &Rc<Self>,
        method: &'static str,
        params: Value,
    ) -> Result<String, Error> {
        let mut request = self
            .start_request(OutgoingRequest::new(method, &self.add_client_meta(params)))
            .await?;
        loop {
            match request.next_message().await? {
                Message::Response { result, .. } => {
                    return result.map_err(|error| Error::Rpc {
                        method,
                        error: error.into(),
                        status: None,
                    });
                }
                message => self.queue_unsolicited(message).await,
            }
        }
    }
}

impl InFlightRequest {
    /// Allocates an id on `connection`, and counts the request as pending.
    fn new(connection: &Rc<Connection>, method: &str) -> Self {
        let id = connection.last_request_id.get() + 1;
        connection.last_request_id.set(id);

        let counts_as_pending = method != "subscriptions/listen";
        if counts_as_pending {
            connection.pending_request_count.update(|count| count + 1);
        }

        // MCP forbids cancelling `initialize`, and no notification may precede the handshake.
        let is_handshake = matches!(method, "initialize" | "server/discover");
        Self {
            connection: Rc::clone(connection),
            id,
            // This is a placeholder, which `start_request` replaces.
            source: MessageSource::Http(HttpResponseReader::default()),
            // A modern server over HTTP treats the end of the response stream as a cancellation.
            needs_cancellation: !connection.is_stateless() && !is_handshake,
            counts_as_pending,
        }
    }

    fn register_with_router(&mut self, request: OutgoingRequest<'_>) {
        let queue = Rc::default();
        self.source = MessageSource::Routed(Rc::clone(&queue));
        let pending = PendingRequest {
            queue,
            progress_token: request.params["_meta"].get("progressToken").cloned(),
            receives_unsolicited: request.receives_unsolicited,
        };
        self.connection
            .router
            .pending_requests
            .borrow_mut()
            .insert(self.id, pending);
    }

    /// Waits for the next message for this request. The response is the last one.
    ///
    /// Pings, list change notifications and responses to other requests are not returned.
    pub async fn next_message(&mut self) -> Result<Message, Error> {
        loop {
            let message = match (&mut self.source, &self.connection.transport) {
                (MessageSource::Routed(queue), _) => {
                    queue.receive().await.unwrap_or(Err(Error::Exited(None)))?
                }
                (MessageSource::Http(reader), Transport::Streamable(transport)) => {
                    reader.next_message(transport).await?
                }
                (MessageSource::Http(_), _) => return Err(Error::NotJsonRpc),
            };
            match &message {
                Message::Response { id, result } => {
                    // A server that could not read the request's id responds with the id `null`.
                    let is_error_without_id = id.is_null() && result.is_err();
                    if parse_request_id(id) == Some(self.id) || is_error_without_id {
                        self.needs_cancellation = false;
                        if let MessageSource::Http(reader) = &mut self.source {
                            reader.drain_in_background();
                        }
                        return Ok(message);
                    }
                }
                Message::Request(request) if request.method == "ping" => {
                    self.connection.respond_to_ping(&request.id).await;
                }
                // A list change concerns the whole connection, whichever stream delivers it.
                _ if self.connection.router.record_list_change(&message) => {
                    self.connection.queue_unsolicited(message).await;
                }
                _ => return Ok(message),
            }
        }
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        if self.counts_as_pending {
            self.connection
                .pending_request_count
                .update(|count| count - 1);
        }
        if let MessageSource::Routed(queue) = &self.source {
            queue.close();
            self.connection
                .router
                .pending_requests
                .borrow_mut()
                .remove(&self.id);
        }
        if self.needs_cancellation && self.connection.close_reason().is_none() {
            let connection = Rc::clone(&self.connection);
            let params = json!({"requestId": self.id});
            spawn_local(async move {
                let cancellation = connection.send_notification("notifications/cancelled", &params);
                timeout(CANCEL_TIMEOUT, cancellation).await
            });
        }
    }
}

/// Parses the result of `method`, which must be an object whose `resultType` is `complete` or
/// absent.
pub(super) fn parse_complete_result(method: &str, json: &str) -> Result<Map<String, Value>, Error> {
    let result: Map<_, _> = serde_json::from_str(json).map_err(|error| {
        let cause = error.to_string();
        // `serde_json` has no error kind for its recursion limit.
        if cause.starts_with("recursion limit") {
            // The limit is 128 levels, and the message states a round number below it.
            Error::LimitExceeded("120 levels of nesting".into())
        } else {
            Error::Protocol(format!("the result of `{method}` cannot be read: {cause}"))
        }
    })?;
    if let Some(result_type) = result.get(RESULT_TYPE_KEY)
        && ResultKind::from_value(result_type) != ResultKind::Complete
    {
        return Err(Error::Protocol(format!(
            "`{method}` has the result type {result_type}"
        )));
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_complete_result_accepts_a_missing_null_or_complete_result_type() {
        for json in [
            "{}",
            r#"{"resultType":null}"#,
            r#"{"resultType":"complete"}"#,
        ] {
            assert!(parse_complete_result("tools/list", json).is_ok(), "{json}");
        }
    }

    #[test]
    fn parse_complete_result_rejects_a_result_that_requires_input() {
        let result = parse_complete_result("tools/list", r#"{"resultType":"input_required"}"#);
        assert!(matches!(result, Err(Error::Protocol(_))));
    }

    #[test]
    fn parse_complete_result_reports_deep_nesting_as_an_exceeded_limit() {
        let json = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        assert!(matches!(
            parse_complete_result("tools/list", &json),
            Err(Error::LimitExceeded(_))
        ));
    }
}
