//! Builds HTTP responses: plain JSON if the JSON-RPC response is the only message, and otherwise a
//! stream of server-sent events.
//!
//! A *frame* is one serialized JSON-RPC message. *Legacy* is MCP up to 2025-11-25, and *modern* is
//! MCP from 2026-07-28.

use std::{convert::Infallible, mem::DropGuard, rc::Rc, time::Duration};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, LocalBoxStream},
};
use http::{HeaderName, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use tokio::{
    task::spawn_local,
    time::{sleep, timeout},
};
use toolkeel_contract::ProtocolGeneration;
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_protocol::message::{
    HEADER_MISMATCH, INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY, RpcError,
    UNSUPPORTED_VERSION, encode_response, strip_newlines,
};

use super::connections::ClientConnection;
use crate::{
    listener::{ResponseFuture, enqueue_response},
    session::{ClientQueue, EncodedResponse},
};

/// An empty comment, which keeps proxies and clients from timing out on a silent stream.
pub(super) const KEEP_ALIVE_EVENT: &str = ":\n\n";
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
const EVENT_STREAM_HEADERS: [(&str, &str); 3] = [
    ("content-type", "text/event-stream"),
    ("cache-control", "no-store"),
    // This header keeps nginx from buffering the stream.
    ("x-accel-buffering", "no"),
];

type EventStreamBody = StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

/// A response with a complete body or an event stream.
pub(super) type HttpResponse = Response<Either<Full<Bytes>, EventStreamBody>>;

/// The error of a handler is the response to send. It is boxed, because success is the common case.
pub(super) type HandlerResult<T = HttpResponse> = Result<T, Box<HttpResponse>>;

/// What happened first while a request was being handled.
enum FirstEvent {
    /// The request finished. It has no response if it was cancelled.
    Finished(Option<EncodedResponse>),
    /// Another message or a keep-alive must be sent, which requires a stream.
    StreamRequired,
}

/// Builds a response without a body.
pub(super) fn build_empty_response(status: StatusCode) -> HttpResponse {
    let mut response = HttpResponse::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

/// Builds a response whose body is the JSON `frame`.
pub(super) fn build_json_response(status: StatusCode, frame: Vec<u8>) -> HttpResponse {
    let mut response = build_empty_response(status).map(|_| Either::Left(frame.into()));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Builds a response whose body is a JSON-RPC error with `message` and without an id.
pub(super) fn build_error_response(status: StatusCode, message: &str) -> HttpResponse {
    let error = RpcError::new(INVALID_REQUEST, message);
    build_json_response(status, encode_response(&Value::Null, Err(&error)))
}

/// Adds a header to `response`, unless `value` is not a valid header value.
pub(super) fn with_header(
    mut response: HttpResponse,
    name: HeaderName,
    value: impl TryInto<HeaderValue>,
) -> HttpResponse {
    if let Ok(value) = value.try_into() {
        response.headers_mut().insert(name, value);
    }
    response
}

/// Builds an event stream that starts with the raw text `first_event`, and continues with the
/// frames of `queue`. `guard` is dropped with the stream.
pub(super) fn build_event_stream(
    connection: &Rc<ClientConnection>,
    first_event: String,
    queue: Rc<ClientQueue>,
    guard: impl Sized + 'static,
) -> HttpResponse {
    let guards = (guard, connection.in_flight_requests.acquire_guard());
    let later_events = stream::unfold(
        (Rc::clone(connection), queue, guards),
        async |(connection, queue, guards)| {
            connection.record_activity();
            let event = match timeout(KEEP_ALIVE_INTERVAL, queue.receive()).await {
                Ok(None) => return None,
                Ok(Some(mut frame)) => {
                    strip_newlines(&mut frame);
                    [b"event: message\ndata: ", &*frame, b"\n\n"].concat()
                }
                Err(_) => KEEP_ALIVE_EVENT.as_bytes().to_vec(),
            };
            Some((event, (connection, queue, guards)))
        },
    );
    let frames = stream::iter([first_event.into_bytes()])
        .chain(later_events)
        .map(|event| Ok(Frame::data(event.into())));

    let mut response = HttpResponse::new(Either::Right(StreamBody::new(frames.boxed_local())));
    for (name, value) in EVENT_STREAM_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Returns the HTTP status for `response`. Only the modern protocol maps errors to statuses.
fn select_status(response: &EncodedResponse, generation: ProtocolGeneration) -> StatusCode {
    if generation == ProtocolGeneration::Legacy {
        return StatusCode::OK;
    }
    match response.error_code {
        Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// Runs `response_future` until it finishes or needs a stream, and returns the HTTP response.
///
/// `queue` has the messages that precede the response, and is closed if the client accepts no
/// stream. A modern client cancels its request by disconnecting. A legacy client's request
/// continues.
pub(super) async fn respond_to_request(
    connection: &Rc<ClientConnection>,
    response_future: ResponseFuture,
    queue: Rc<ClientQueue>,
    generation: ProtocolGeneration,
) -> HttpResponse {
    let mut response_future = DropGuard::new(response_future, |response_future| {
        if generation == ProtocolGeneration::Legacy {
            spawn_local(response_future);
        }
    });
    let first_event = loop {
        tokio::select! {
            biased;
            response = &mut *response_future => break FirstEvent::Finished(response),
            () = queue.wait_until_readable(), if !queue.is_closed() => {
                break FirstEvent::StreamRequired;
            }
            () = sleep(KEEP_ALIVE_INTERVAL) => {
                if !queue.is_closed() {
                    break FirstEvent::StreamRequired;
                }
                connection.record_activity();
            }
        }
    };
    let response_future = DropGuard::dismiss(response_future);

    let mut cancellable_task = None;
    match first_event {
        FirstEvent::Finished(Some(response)) if queue.is_empty() => {
            return build_json_response(select_status(&response, generation), response.frame);
        }
        FirstEvent::Finished(response) => {
            if let Some(response) = response {
                queue.force_send_frame(response.frame);
            }
            queue.close();
        }
        // The request gets its own task, so that a client that stops reading blocks nothing.
        FirstEvent::StreamRequired => {
            let queue = Rc::clone(&queue);
            let completion = async move {
                enqueue_response(response_future, Rc::clone(&queue)).await;
                queue.close();
            };
            match generation {
                ProtocolGeneration::Modern => {
                    cancellable_task = Some(AbortOnDropHandle::spawn(completion));
                }
                ProtocolGeneration::Legacy => drop(spawn_local(completion)),
            }
        }
    }
    let queue_closer = DropGuard::new(Rc::clone(&queue), |queue| queue.close());
    build_event_stream(
        connection,
        String::new(),
        queue,
        (cancellable_task, queue_closer),
    )
}
