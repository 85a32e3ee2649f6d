//! The messages of a session that are neither client requests nor their responses.
//!
//! A *frame* is one serialized JSON-RPC message. A *legacy* client (MCP up to 2025-11-25) can
//! receive requests from the *upstream* (the proxied server) at any time. A *modern* client cannot,
//! so such a request is assigned to one of its calls.
//!
//! `has_redactions` means that some fields of a tool's results must be hidden from the client. The
//! upstream's free text could repeat their values, so it is withheld.

use std::rc::Rc;

use serde_json::Value;
use toolkeel_contract::ProtocolGeneration;
use toolkeel_protocol::message::{Message, Notification, RpcError, encode_notification};

use super::{ClientQueue, Session};
use crate::upstream::UpstreamConnection;

impl Session {
    /// Opens a stream for the messages that belong to no request. It replaces the previous stream,
    /// and starts with the messages that were still queued there.
    pub fn open_stream(&self) -> Rc<ClientQueue> {
        let stream = Rc::new(ClientQueue::default());
        let previous_stream = self.notification_stream.replace(Rc::clone(&stream));
        while let Some(frame) = previous_stream.try_receive() {
            stream.force_send_frame(frame);
        }
        previous_stream.close();
        stream
    }

    /// Returns the notification stream if a listener is reading it.
    pub fn find_open_stream(&self) -> Option<Rc<ClientQueue>> {
        let stream = self.notification_stream.borrow();
        // The session holds one reference, so any other belongs to a reader.
        (Rc::strong_count(&stream) > 1).then(|| Rc::clone(&stream))
    }

    /// Uses the queue of a legacy client's request in place of a stream, if the client has none.
    pub(super) fn attach_request_queue(&self, request_queue: &Rc<ClientQueue>) {
        if self.find_open_stream().is_some() {
            return;
        }
        self.last_request_queue
            .replace(Rc::downgrade(request_queue));
        let stream = self.notification_stream.borrow();
        while let Some(frame) = stream.try_receive() {
            request_queue.force_send_frame(frame);
        }
    }

    /// Sends `frame` to a legacy client: on its stream, or else with its latest request. If it has
    /// neither, the frame is queued.
    pub(super) async fn send_to_client(&self, frame: Vec<u8>) {
        let queue = self.find_open_stream().or_else(|| {
            self.last_request_queue
                .borrow()
                .upgrade()
                .filter(|queue| !queue.is_closed())
        });
        match queue {
            Some(queue) => queue.send_frame_or_drop(frame).await,
            None => self.notification_stream.borrow().try_send_frame(frame),
        }
    }

    /// Sends an upstream's `notification` to a legacy client.
    pub(super) async fn forward_notification(&self, notification: &Notification) {
        self.send_to_client(encode_notification(
            &notification.method,
            &notification.params,
        ))
        .await;
    }

    /// Handles a message from the upstream that belongs to no request.
    pub async fn handle_upstream_message(
        &self,
        connection: &Rc<UpstreamConnection>,
        message: Message,
    ) {
        let is_modern = self.client().generation == Some(ProtocolGeneration::Modern);
        match message {
            Message::Request(request) if is_modern => {
                self.suspended_calls
                    .assign_server_request(connection, request)
                    .await;
            }
            Message::Request(request) => {
                self.forward_server_request(connection, request, None).await;
            }
            Message::Notification(notification) => match &*notification.method {
                "notifications/cancelled" => {
                    self.cancel_server_request(connection, notification).await;
                }
                "notifications/message" if is_modern => {
                    self.suspended_calls.assign_log_message(notification).await;
                }
                _ => self.publish_notification(notification).await,
            },
            Message::Response { .. } => {}
        }
    }

    /// Handles a response or a notification from the client.
    pub async fn handle_client_message(&self, message: Message) {
        match message {
            Message::Response { id, result } => self.complete_server_request(&id, result).await,
            Message::Notification(notification) => {
                self.handle_client_notification(notification).await;
            }
            Message::Request(_) => {}
        }
    }

    async fn handle_client_notification(&self, notification: Notification) {
        let Notification { method, params } = notification;
        match &*method {
            "notifications/cancelled" => {
                if let Some(abort_handle) = self.abort_handles.borrow().get(&params["requestId"]) {
                    abort_handle.abort();
                }
            }
            // The gateway performs its own handshake with the upstream.
            "notifications/initialized" => {}
            // A lenient server would execute a call that comes without an id, unchecked.
            _ if !method.starts_with("notifications/") => {}
            _ => {
                if let Some(connection) = self.find_default_connection()
                    && !connection.transport.is_modern()
                {
                    let _ = connection
                        .transport
                        .send_notification(&method, &params)
                        .await;
                }
            }
        }
    }

    /// Removes what the client must not read from the `params` of a log or progress notification.
    /// Returns whether the notification may be sent at all.
    pub fn sanitize_notification(
        &self,
        method: &str,
        params: &mut Value,
        has_redactions: bool,
    ) -> bool {
        let secrets = &self.upstream.context.secrets;
        match method {
            "notifications/message" if has_redactions => return false,
            "notifications/message" => secrets.mask_json(params),
            "notifications/progress" => {
                if let Value::Object(members) = params {
                    if has_redactions {
                        members.shift_remove("message");
                    } else if let Some(message) = members.get_mut("message") {
                        secrets.mask_json(message);
                    }
                }
            }
            _ => {}
        }
        true
    }

    /// Masks secrets in an upstream's `error`, where servers often repeat their credentials.
    pub fn mask_error(&self, mut error: RpcError) -> RpcError {
        let secrets = &self.upstream.context.secrets;
        secrets.mask_json(&mut error.data);
        RpcError {
            message: secrets.mask(&error.message).into_owned(),
            ..error
        }
    }
}
