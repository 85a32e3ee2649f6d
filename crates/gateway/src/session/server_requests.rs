//! Requests to a legacy client, such as elicitation, sampling and roots.
//!
//! They come from a legacy upstream, or from the gateway on behalf of a modern upstream. The
//! gateway assigns its own request ids, because an upstream's ids restart when it does.
//!
//! *Legacy* is MCP up to 2025-11-25. In the *modern* protocol, an *upstream* (proxied server) sends
//! no requests, and asks for input in a result instead.

use std::{
    cell::{Cell, RefCell},
    mem::DropGuard,
    rc::{Rc, Weak},
    time::Instant,
};

use foldhash::HashMap;
use serde_json::Value;
use tokio::{sync::oneshot, task::spawn_local};
use toolkeel_protocol::message::{
    INTERNAL_ERROR, Notification, Request, RpcError, RpcResult, encode_request,
};

use super::{ClientQueue, Session};
use crate::{proxy::suspended_calls::INPUT_TIMEOUT, upstream::UpstreamConnection};

const MAX_PENDING_REQUESTS: usize = 256;

/// Who is waiting for the client's response.
enum Requester {
    Upstream {
        connection: Weak<UpstreamConnection>,
        /// The id that the upstream gave the request.
        request_id: Value,
    },
    Gateway(oneshot::Sender<RpcResult>),
}

struct PendingRequest {
    requester: Requester,
    sent_at: Instant,
}

/// The requests to which a session's client has not responded yet.
#[derive(Default)]
pub(super) struct PendingServerRequests {
    /// The requests, by the id that the client sees.
    pending: RefCell<HashMap<u64, PendingRequest>>,
    last_id: Cell<u64>,
    is_closed: Cell<bool>,
    last_response_at: Cell<Option<Instant>>,
}

fn build_no_response_error() -> RpcResult {
    Err(RpcError::new(INTERNAL_ERROR, "The client did not respond."))
}

impl Requester {
    async fn send_response(self, result: RpcResult) {
        match self {
            Self::Gateway(sender) => {
                let _ = sender.send(result);
            }
            Self::Upstream {
                connection,
                request_id,
            } => {
                if let Some(connection) = connection.upgrade() {
                    connection
                        .transport
                        .send_response(&request_id, &result)
                        .await;
                }
            }
        }
    }

    fn is_disconnected(&self) -> bool {
        matches!(self, Self::Upstream { connection, .. } if connection.strong_count() == 0)
    }
}

impl PendingServerRequests {
    /// Registers a request and returns its id. If the client cannot take another request, it sends
    /// an error to `requester` and returns `None`.
    async fn register_request(&self, requester: Requester) -> Option<u64> {
        self.pending
            .borrow_mut()
            .retain(|_, request| !request.requester.is_disconnected());
        let is_full = self.pending.borrow().len() >= MAX_PENDING_REQUESTS;
        if self.is_closed.get() || is_full {
            requester.send_response(build_no_response_error()).await;
            return None;
        }
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        self.pending.borrow_mut().insert(
            id,
            PendingRequest {
                requester,
                sent_at: Instant::now(),
            },
        );
        Some(id)
    }

    fn remove_request(&self, id: u64) -> Option<PendingRequest> {
        self.pending.borrow_mut().remove(&id)
    }

    /// Fails the pending and all future requests.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.fail_matching(|_| true);
    }

    /// Fails the requests that have timed out. A client that has disconnected silently would
    /// otherwise hold its call, and its process, forever.
    pub fn expire_stale_requests(&self) {
        self.fail_matching(|request| request.sent_at.elapsed() > INPUT_TIMEOUT);
    }

    fn fail_matching(&self, predicate: impl Fn(&PendingRequest) -> bool) {
        for (_, request) in self
            .pending
            .borrow_mut()
            .extract_if(|_, request| predicate(request))
        {
            spawn_local(request.requester.send_response(build_no_response_error()));
        }
    }
}

impl Session {
    /// Returns the last instant at which an upstream was waiting for this client. While a request
    /// is pending, that is the current time.
    pub fn find_last_client_wait(&self) -> Option<Instant> {
        if self.server_requests.pending.borrow().is_empty() {
            self.server_requests.last_response_at.get()
        } else {
            Some(Instant::now())
        }
    }

    /// Forwards a legacy upstream's `request` to the client. `call_queue` is the queue of the call
    /// to which the request belongs, if any.
    pub async fn forward_server_request(
        &self,
        connection: &Rc<UpstreamConnection>,
        mut request: Request,
        call_queue: Option<&ClientQueue>,
    ) {
        self.get_default_policy()
            .endpoint
            .credentials
            .mask_json(&mut request.params);
        let requester = Requester::Upstream {
            connection: Rc::downgrade(connection),
            request_id: request.id,
        };
        let Some(id) = self.server_requests.register_request(requester).await else {
            return;
        };
        let frame = encode_request(Some(&id), &request.method, &request.params);
        match call_queue.filter(|queue| !queue.is_closed()) {
            Some(queue) => queue.send_frame_or_drop(frame).await,
            None => self.send_to_client(frame).await,
        }
    }

    /// Sends a request to the client on behalf of a modern upstream, and waits for the response.
    pub async fn send_server_request(
        &self,
        call_queue: &ClientQueue,
        method: &str,
        params: &Value,
    ) -> RpcResult {
        let (sender, receiver) = oneshot::channel();
        let Some(id) = self
            .server_requests
            .register_request(Requester::Gateway(sender))
            .await
        else {
            return build_no_response_error();
        };
        // A request that stays registered would suspend the session's `call_timeout`.
        let _registration = DropGuard::new(id, |id| {
            self.server_requests.remove_request(id);
        });
        if call_queue.is_closed() {
            return build_no_response_error();
        }

        let mut params = params.clone();
        self.get_default_policy()
            .endpoint
            .credentials
            .mask_json(&mut params);
        call_queue.force_send_frame(encode_request(Some(&id), method, &params));
        receiver.await.unwrap_or_else(|_| build_no_response_error())
    }

    /// Delivers the client's response to the requester of the request `id`.
    pub(super) async fn complete_server_request(&self, id: &Value, result: RpcResult) {
        let request = id
            .as_u64()
            .and_then(|id| self.server_requests.remove_request(id));
        if let Some(request) = request {
            self.server_requests
                .last_response_at
                .set(Some(Instant::now()));
            request.requester.send_response(result).await;
        }
    }

    /// Forwards an upstream's `cancellation` of its request, under the id that the client knows.
    pub(super) async fn cancel_server_request(
        &self,
        source: &Rc<UpstreamConnection>,
        mut cancellation: Notification,
    ) {
        let is_cancelled = |_: &u64, request: &mut PendingRequest| match &request.requester {
            Requester::Upstream {
                connection,
                request_id,
            } => {
                *request_id == cancellation.params["requestId"]
                    && connection.as_ptr() == Rc::as_ptr(source)
            }
            Requester::Gateway(_) => false,
        };
        let cancelled = self
            .server_requests
            .pending
            .borrow_mut()
            .extract_if(is_cancelled)
            .next();
        if let Some((id, _)) = cancelled {
            cancellation.params["requestId"] = id.into();
            self.forward_notification(&cancellation).await;
        }
    }
}
