//! Demultiplexes the messages from a server among the pending requests of one connection.
//!
//! A message that belongs to no pending request is *unsolicited*, and goes to a shared queue.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    mem,
    rc::Rc,
};

use serde_json::Value;
use toolkeel_protocol::{
    message::{Message, Notification},
    parse_value,
    protocol_version::{SUBSCRIPTION_KEY, supports_modern_version},
};

use crate::{BoundedQueue, Error};

/// The messages for one request, of which the response or an error is the last.
pub(crate) type ResponseQueue = BoundedQueue<Result<Message, Error>>;

/// A request that is waiting for its response.
pub(crate) struct PendingRequest {
    /// The queue that receives the messages for the request.
    pub queue: Rc<ResponseQueue>,
    /// The `progressToken` of the request, by which progress notifications identify it.
    pub progress_token: Option<Value>,
    /// Whether it receives the server's log messages and requests, which identify no request.
    pub receives_unsolicited: bool,
}

/// The state that a connection shares with the task that reads from the server.
#[derive(Default)]
pub(crate) struct Router {
    /// The pending requests, by id.
    pub pending_requests: RefCell<BTreeMap<u64, PendingRequest>>,
    /// The messages that belong to no request.
    pub unsolicited: BoundedQueue<Message>,
    /// The number of times that the server's lists may have changed.
    ///
    /// A caller compares it with an earlier value to decide whether to read the lists again.
    pub list_generation: Cell<u64>,
    /// Whether a response to `server/discover` that lists the modern protocol (MCP from 2026-07-28)
    /// arrived after the request had timed out. The handshake then does not settle on an older
    /// version.
    pub saw_late_discovery: Cell<bool>,
    /// The error that closed the connection, or `None` while it accepts requests.
    pub close_reason: RefCell<Option<Error>>,
}

/// Reads the id of a request that toolkeel sent. Some servers return the number as a string.
pub(crate) fn parse_request_id(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

impl Router {
    /// Increments `list_generation` and returns `true` if `message` announces a list change.
    ///
    /// The counter is updated before the message is queued, so that no later call can see the old
    /// value.
    pub fn record_list_change(&self, message: &Message) -> bool {
        let Message::Notification(notification) = message else {
            return false;
        };
        let is_list_change = matches!(
            notification.method.as_str(),
            "notifications/tools/list_changed" | "notifications/prompts/list_changed"
        );
        if is_list_change {
            self.increment_list_generation();
        }
        is_list_change
    }

    /// Records that the server's lists may have changed.
    pub fn increment_list_generation(&self) {
        self.list_generation.update(|generation| generation + 1);
    }

    /// Delivers `message`, which counts as `byte_count` bytes, to its request or as unsolicited.
    pub async fn route_message(&self, message: Message, byte_count: usize) {
        let recipient = if self.record_list_change(&message) {
            None
        } else {
            self.find_recipient(&message)
        };
        match (recipient, message) {
            (Some(queue), response @ Message::Response { .. }) => {
                // A response is never dropped, because its request would keep waiting.
                queue.force_send(Ok(response), byte_count);
            }
            (Some(queue), message) => queue.send_or_drop(Ok(message), byte_count).await,
            // No request is waiting for this response. It matters only if it is the late result of
            // `server/discover`.
            (None, Message::Response { result, .. }) => {
                if let Ok(json) = result
                    && parse_value(&json).is_some_and(|result| supports_modern_version(&result))
                {
                    self.saw_late_discovery.set(true);
                }
            }
            (None, message) => self.unsolicited.send_or_drop(message, byte_count).await,
        }
    }

    /// Returns the queue of the request that `message` belongs to. A response ends that request.
    fn find_recipient(&self, message: &Message) -> Option<Rc<ResponseQueue>> {
        let mut pending = self.pending_requests.borrow_mut();
        // Server requests and log messages identify no request, so they go to the most recent one
        // that accepts them. Ids increase, so that is the last match.
        let find_latest_receiver = || {
            pending
                .values()
                .rfind(|request| request.receives_unsolicited)
        };
        let recipient = match message {
            // An error without an id can be attributed only if a single request is pending.
            Message::Response {
                id: Value::Null,
                result: Err(_),
            } if pending.len() == 1 => {
                return pending.pop_first().map(|(_, request)| request.queue);
            }
            Message::Response { id, .. } => {
                return pending
                    .remove(&parse_request_id(id)?)
                    .map(|request| request.queue);
            }
            Message::Request(_) => find_latest_receiver(),
            Message::Notification(Notification { method, params }) => {
                let subscription_id = parse_request_id(&params["_meta"][SUBSCRIPTION_KEY]);
                match (method.as_str(), subscription_id) {
                    (_, Some(id)) => pending.get(&id),
                    ("notifications/message", None) => find_latest_receiver(),
                    ("notifications/progress", None) => {
                        let token = params.get("progressToken");
                        pending
                            .values()
                            .find(|request| request.progress_token.as_ref() == token)
                    }
                    _ => None,
                }
            }
        };
        recipient.map(|request| Rc::clone(&request.queue))
    }

    /// Fails the pending request `id` with `error`.
    ///
    /// If there is no such request, the unreadable response may have been for any, so all fail.
    pub fn fail_requests(&self, id: Option<u64>, error: &Error) {
        let mut pending = self.pending_requests.borrow_mut();
        let failed_requests = match id.and_then(|id| pending.remove_entry(&id)) {
            Some(entry) => BTreeMap::from([entry]),
            None => mem::take(&mut *pending),
        };
        for request in failed_requests.values() {
            request.queue.force_send(Err(error.clone()), 0);
        }
    }

    /// Makes new requests fail with `error`, and leaves the pending requests waiting.
    pub fn reject_new_requests(&self, error: Error) {
        self.close_reason.replace(Some(error));
    }

    /// Fails all pending and future requests with `error`, and closes the unsolicited queue.
    pub fn close(&self, error: Error) {
        self.fail_requests(None, &error);
        self.unsolicited.close();
        self.reject_new_requests(error);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use toolkeel_protocol::message::RpcError;

    /// Registers a request whose progress token is equal to its `id`.
    fn register_request(router: &Router, id: u64) -> Rc<ResponseQueue> {
        let queue = Rc::default();
        let request = PendingRequest {
            queue: Rc::clone(&queue),
            progress_token: Some(json!(id)),
            receives_unsolicited: true,
        };
        router.pending_requests.borrow_mut().insert(id, request);
        queue
    }

    fn build_notification(method: &str, params: Value) -> Message {
        Message::Notification(Notification {
            method: method.to_owned(),
            params,
        })
    }

    #[tokio::test]
    async fn response_with_a_string_id_reaches_its_request() {
        let router = Router::default();
        let queue = register_request(&router, 1);
        router
            .route_message(
                Message::Response {
                    id: json!("1"),
                    result: Ok("{}".into()),
                },
                0,
            )
            .await;
        assert!(!queue.is_empty());
        assert!(router.pending_requests.borrow().is_empty());
    }

    #[tokio::test]
    async fn error_without_an_id_is_dropped_when_two_requests_are_pending() {
        let router = Router::default();
        let queues = [1, 2].map(|id| register_request(&router, id));
        let result = Err(RpcError::method_not_found());
        router
            .route_message(
                Message::Response {
                    id: Value::Null,
                    result,
                },
                0,
            )
            .await;
        assert!(queues.iter().all(|queue| queue.is_empty()));
    }

    #[tokio::test]
    async fn progress_notification_reaches_the_request_with_its_token() {
        let router = Router::default();
        let [first, second] = [1, 2].map(|id| register_request(&router, id));
        let progress = build_notification("notifications/progress", json!({"progressToken": 1}));
        router.route_message(progress, 0).await;
        assert!(!first.is_empty());
        assert!(second.is_empty());
    }

    #[tokio::test]
    async fn list_change_increments_the_generation_and_is_unsolicited() {
        let router = Router::default();
        let queue = register_request(&router, 1);
        router
            .route_message(
                build_notification("notifications/tools/list_changed", json!({})),
                0,
            )
            .await;
        assert_eq!(router.list_generation.get(), 1);
        assert!(queue.is_empty());
        assert!(!router.unsolicited.is_empty());
    }

    #[test]
    fn fail_requests_with_an_unknown_id_fails_every_request() {
        let router = Router::default();
        let queues = [1, 2].map(|id| register_request(&router, id));
        router.fail_requests(Some(3), &Error::NotJsonRpc);
        assert!(
            queues
                .iter()
                .all(|queue| matches!(queue.try_receive(), Some(Err(_))))
        );
    }
}
