//! The listeners through which clients reach their sessions: HTTP and stdio.
//!
//! A *frame* is one serialized JSON-RPC message or batch. A [`ClientQueue`] has the frames that are
//! waiting to be sent to a client.

pub(crate) mod http;
pub(crate) mod stdio;

use std::rc::Rc;

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use toolkeel_mcp::stdio_server::encode_batch;
use toolkeel_protocol::message::Message;

use crate::session::{ClientQueue, EncodedResponse, Session};

/// The pending response to a request or a batch. It resolves to `None` after a cancellation.
type ResponseFuture = LocalBoxFuture<'static, Option<EncodedResponse>>;

/// Passes a client's message, or a batch, to `session`. It returns the pending response if any of
/// the messages is a request.
async fn accept_messages(
    session: &Rc<Session>,
    messages: Vec<Message>,
    is_batch: bool,
    client_queue: &Rc<ClientQueue>,
) -> Option<ResponseFuture> {
    let mut pending_responses = Vec::new();
    for message in messages {
        match message {
            Message::Request(request) => {
                let response = session.accept_request(request, Rc::clone(client_queue), None);
                pending_responses.push(response.boxed_local());
            }
            message => Box::pin(session.handle_client_message(message)).await,
        }
    }
    if !is_batch || pending_responses.is_empty() {
        return pending_responses.pop();
    }
    let batch_response = join_all(pending_responses).map(|responses| {
        let frames: Vec<_> = responses
            .into_iter()
            .flatten()
            .map(|response| response.frame)
            .collect();
        encode_batch(&frames).map(|frame| EncodedResponse {
            frame,
            error_code: None,
        })
    });
    Some(batch_response.boxed_local())
}

/// Waits for `response`, and adds it to `client_queue`.
async fn enqueue_response(response: ResponseFuture, client_queue: Rc<ClientQueue>) {
    if let Some(response) = response.await {
        client_queue.force_send_frame(response.frame);
    }
}
