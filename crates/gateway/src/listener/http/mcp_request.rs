//! Passes an authenticated HTTP request to its session.
//!
//! Three transports share one path: modern streamable HTTP, legacy streamable HTTP with
//! `Mcp-Session-Id`, and the older HTTP+SSE, which names its session in the query string.
//!
//! *Legacy* is MCP up to 2025-11-25, and *modern* is the stateless MCP from 2026-07-28. A request's
//! *queue* has the messages that precede its response, such as progress notifications.

use std::{mem::DropGuard, rc::Rc};

use futures_util::FutureExt;
use http::{
    HeaderMap, StatusCode,
    header::{ACCEPT, RETRY_AFTER},
    request::Parts,
};
use serde_json::Value;
use tokio::task::spawn_local;
use toolkeel_contract::ProtocolGeneration;
use toolkeel_protocol::{
    headers::{self, SESSION, VERSION},
    message::{self, Message, Request, RpcError, encode_response},
    protocol_version::{self, LEGACY_VERSIONS, VERSION_KEY},
};
use toolkeel_telemetry::TRACE_PARENT;

use super::{
    HttpServer,
    connections::ClientConnection,
    response::{
        HandlerResult, HttpResponse, KEEP_ALIVE_EVENT, build_empty_response, build_error_response,
        build_event_stream, build_json_response, respond_to_request, with_header,
    },
};
use crate::{
    Consumer,
    idempotency::IDEMPOTENCY_KEY,
    listener::{accept_messages, enqueue_response},
    session::{ClientQueue, Session, detect_generation},
    upstream::Upstream,
};

/// An authenticated request to `/mcp/SERVER`.
pub(super) struct McpRequest<'a> {
    /// The HTTP server.
    pub server: &'a HttpServer,
    /// The connection on which the request arrived.
    pub connection: &'a Rc<ClientConnection>,
    /// The server that the path names.
    pub upstream: Rc<Upstream>,
    /// The owner of the API key.
    pub consumer: Rc<Consumer>,
    /// The method, URI and headers.
    pub head: Parts,
}

fn build_sessions_busy_response() -> Box<HttpResponse> {
    let message = "There are as many busy sessions as `max_sessions` allows.";
    build_error_response(StatusCode::SERVICE_UNAVAILABLE, message).into()
}

/// Creates the queue of one request. It is closed if the client accepts no event stream.
fn create_client_queue(headers: &HeaderMap) -> Rc<ClientQueue> {
    let queue = Rc::new(ClientQueue::default());
    let accepted_types = headers.get(ACCEPT).and_then(|types| types.to_str().ok());
    if accepted_types.is_some_and(|types| !types.contains("text/") && !types.contains("*/*")) {
        queue.close();
    }
    queue
}

/// Copies the header `header_name` to `meta_key` in the `_meta` of `params`, unless that is set.
fn copy_header_to_meta(headers: &HeaderMap, header_name: &str, meta_key: &str, params: &mut Value) {
    let Some(value) = headers.get(header_name) else {
        return;
    };
    let meta = &params["_meta"];
    let is_key_unset = meta.is_null() || (meta.is_object() && meta[meta_key].is_null());
    if params.is_object() && is_key_unset {
        let text = String::from_utf8_lossy(value.as_bytes());
        // The value of `Idempotency-Key` may be a quoted string.
        params["_meta"][meta_key] = text.trim_matches('"').into();
    }
}

/// Checks that a modern request has valid `_meta`, and headers that agree with its body.
fn validate_modern_request(headers: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    let meta = &request.params["_meta"];
    // Without a version in `_meta`, the error of `check_meta` is reported instead.
    if meta.get(VERSION_KEY).is_some() {
        headers::check_request(headers, request)?;
    }
    protocol_version::check_meta(meta)
}

impl McpRequest<'_> {
    /// Whether `MCP-Protocol-Version` is present and names no legacy version.
    pub fn has_modern_version_header(&self) -> bool {
        self.head
            .headers
            .get(&VERSION)
            .is_some_and(|version| !LEGACY_VERSIONS.iter().any(|legacy| version == legacy))
    }

    /// Returns the session id of an HTTP+SSE client.
    fn find_sse_session_id(&self) -> Option<&str> {
        self.head.uri.query()?.strip_prefix("session=")
    }

    fn get_legacy_session(&self) -> HandlerResult<Rc<Session>> {
        let header_id = self
            .head
            .headers
            .get(&SESSION)
            .and_then(|id| id.to_str().ok());
        let Some(id) = header_id.or_else(|| self.find_sse_session_id()) else {
            let message = "`Mcp-Session-Id` is missing: send `initialize` first.";
            return Err(build_error_response(StatusCode::BAD_REQUEST, message).into());
        };
        self.server
            .sessions
            .find_session(id, &self.upstream, &self.consumer)
            .ok_or_else(|| {
                let message = "The session has ended: send `initialize` again.";
                build_error_response(StatusCode::NOT_FOUND, message).into()
            })
    }

    fn create_legacy_session(&self) -> HandlerResult<Rc<Session>> {
        self.server
            .sessions
            .create_legacy_session(Rc::clone(&self.upstream), Rc::clone(&self.consumer))
            .ok_or_else(build_sessions_busy_response)
    }

    /// Opens the notification stream of a legacy session, or starts an HTTP+SSE session.
    pub fn handle_get(&self) -> HandlerResult {
        if self.head.headers.contains_key(&SESSION) {
            let stream = self.get_legacy_session()?.open_stream();
            return Ok(build_event_stream(
                self.connection,
                KEEP_ALIVE_EVENT.to_owned(),
                stream,
                (),
            ));
        }

        // An HTTP+SSE session lasts as long as its stream.
        let session = self.create_legacy_session()?;
        let endpoint_event = format!(
            "event: endpoint\ndata: {}?session={}\n\n",
            self.head.uri.path(),
            session.owner_id
        );
        let stream = session.open_stream();
        let session_closer = DropGuard::new(session, |session| session.close());
        Ok(build_event_stream(
            self.connection,
            endpoint_event,
            stream,
            session_closer,
        ))
    }

    /// Closes a legacy session.
    pub fn handle_delete(&self) -> HandlerResult {
        self.get_legacy_session()?.close();
        Ok(build_empty_response(StatusCode::OK))
    }

    /// Handles the JSON-RPC message or batch in `body`.
    pub async fn handle_post(self, body: &[u8]) -> HandlerResult {
        let mut messages = Message::parse(body);
        let is_batch = message::is_batch(body);
        self.enforce_rate_limit(&messages)?;
        if messages.is_empty() {
            return Ok(build_json_response(
                StatusCode::BAD_REQUEST,
                Message::encode_rejection(body),
            ));
        }
        if let [Message::Request(request)] = &mut messages[..]
            && request.method == "tools/call"
        {
            let headers = &self.head.headers;
            copy_header_to_meta(
                headers,
                "idempotency-key",
                IDEMPOTENCY_KEY,
                &mut request.params,
            );
            if self.upstream.context.is_tracing() {
                // W3C Trace Context uses the same name for the header and the `_meta` key.
                copy_header_to_meta(headers, TRACE_PARENT, TRACE_PARENT, &mut request.params);
            }
        }

        let is_modern_request = |message: &Message| match message {
            Message::Request(request) => detect_generation(request) == ProtocolGeneration::Modern,
            _ => false,
        };
        if !self.has_modern_version_header() && !messages.iter().any(is_modern_request) {
            return self.handle_legacy_post(messages, is_batch).await;
        }
        if is_batch {
            return Ok(build_error_response(
                StatusCode::BAD_REQUEST,
                "This protocol version has no batches.",
            ));
        }
        match messages.pop() {
            Some(Message::Request(request)) => self.handle_modern_post(request).await,
            _ => Ok(build_empty_response(StatusCode::ACCEPTED)),
        }
    }

    /// Charges the tool calls in `messages` to the API key's `calls_per_minute`.
    fn enforce_rate_limit(&self, messages: &[Message]) -> HandlerResult<()> {
        let Some(api_keys) = &self.server.api_keys else {
            return Ok(());
        };
        let Some(calls_per_minute) = self.upstream.newest_policy().settings().calls_per_minute
        else {
            return Ok(());
        };
        let is_tool_call = |message: &&Message| match message {
            Message::Request(request) => request.method == "tools/call",
            _ => false,
        };
        let call_count = messages.iter().filter(is_tool_call).count();
        api_keys
            .acquire_tokens(&self.consumer, call_count, calls_per_minute)
            .map_err(|delay| {
                let seconds = delay.as_secs();
                let message = format!(
                    "This key may make {calls_per_minute} calls a minute. Try again in {seconds} s."
                );
                let response = build_error_response(StatusCode::TOO_MANY_REQUESTS, &message);
                with_header(response, RETRY_AFTER, seconds).into()
            })
    }

    async fn handle_modern_post(self, request: Request) -> HandlerResult {
        let headers = self.head.headers;
        if let Err(error) = validate_modern_request(&headers, &request) {
            return Ok(build_json_response(
                StatusCode::BAD_REQUEST,
                encode_response(&request.id, Err(&error)),
            ));
        }
        let session = self
            .server
            .sessions
            .get_modern_session(self.upstream, self.consumer, &request.params["_meta"])
            .ok_or_else(build_sessions_busy_response)?;
        let queue = create_client_queue(&headers);
        let pending = session
            .accept_request(request, Rc::clone(&queue), Some(headers))
            .boxed_local();
        Ok(respond_to_request(self.connection, pending, queue, ProtocolGeneration::Modern).await)
    }

    async fn handle_legacy_post(self, messages: Vec<Message>, is_batch: bool) -> HandlerResult {
        // An HTTP+SSE session already exists at `initialize`, because its GET request created it.
        let is_sse = self.find_sse_session_id().is_some();
        let is_initialize =
            matches!(&messages[..], [Message::Request(request)] if request.method == "initialize");
        let creates_session = is_initialize && !is_sse;
        let session = if creates_session {
            self.create_legacy_session()?
        } else {
            self.get_legacy_session()?
        };

        // An HTTP+SSE client receives its responses on the session's stream.
        let queue = match session.find_open_stream() {
            Some(stream) if is_sse => stream,
            _ => create_client_queue(&self.head.headers),
        };
        queue.wait_for_capacity().await;
        let response = match accept_messages(&session, messages, is_batch, &queue).await {
            Some(pending) if is_sse => {
                spawn_local(enqueue_response(pending, queue));
                build_empty_response(StatusCode::ACCEPTED)
            }
            Some(pending) => {
                respond_to_request(self.connection, pending, queue, ProtocolGeneration::Legacy)
                    .await
            }
            None => build_empty_response(StatusCode::ACCEPTED),
        };
        if creates_session {
            return Ok(with_header(response, SESSION.clone(), &*session.owner_id));
        }
        Ok(response)
    }
}
