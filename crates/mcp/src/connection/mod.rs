//! A client connection to one server, on which any number of requests can be in flight.
//!
//! This module holds the state of a connection. Its submodules add the operations:
//!
//! - `handshake` opens a connection in the protocol generation that the server supports.
//! - `request` sends requests and receives their messages.
//! - `catalog` reads the server's lists.
//! - `list_changes` listens for notifications that those lists have changed.
//!
//! The *generation* of the protocol is either *legacy* (MCP up to 2025-11-25, with sessions) or
//! *modern* (MCP from 2026-07-28, stateless). The *catalog* is the server's tools, prompts and
//! resource templates.

mod catalog;
mod handshake;
mod list_changes;
mod request;

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;
use toolkeel_protocol::{
    message::{Message, RpcResult, encode_notification, encode_response},
    protocol_version::{MODERN_VERSION, build_client_meta},
};

use self::catalog::PageRecord;
pub use self::{
    catalog::OptionalCallResult,
    handshake::HandshakeMode,
    request::{InFlightRequest, OutgoingRequest},
};
use crate::{ClientOptions, Endpoint, Error, router::Router, transport::Transport};

/// A connection to a server, which [`Connection::open`] creates.
pub struct Connection {
    transport: Transport,
    router: Rc<Router>,
    /// The time just before the server was started or first contacted.
    started_at: Instant,
    /// See [`Self::server_info`]. The handshake sets it.
    server_info: OnceCell<Value>,
    last_request_id: Cell<u64>,
    /// The number of requests in flight, excluding subscriptions.
    pending_request_count: Cell<usize>,
    /// The list requests of the last catalog read.
    catalog_pages: RefCell<Vec<PageRecord>>,
    /// The minimum `ttlMs` among the `tools/list` pages of the last catalog read.
    tools_ttl: Cell<Option<Duration>>,
    /// The protocol version that is in use, or that the handshake is trying.
    protocol_version: Cell<Option<&'static str>>,
}

impl Connection {
    /// Sets up the transport, without a handshake.
    async fn connect(endpoint: &Endpoint, options: &ClientOptions) -> Result<Rc<Self>, Error> {
        let started_at = Instant::now();
        let router = Rc::default();
        let transport = Transport::connect(endpoint, &router, options).await?;
        Ok(Rc::new(Self {
            transport,
            router,
            started_at,
            server_info: OnceCell::new(),
            last_request_id: Cell::new(0),
            pending_request_count: Cell::new(0),
            catalog_pages: RefCell::default(),
            tools_ttl: Cell::new(None),
            protocol_version: Cell::new(None),
        }))
    }

    fn set_protocol_version(&self, version: Option<&'static str>) {
        self.protocol_version.set(version);
        if let Transport::Streamable(transport) = &self.transport {
            transport.set_protocol_version(version);
        }
    }

    /// Uses `token` as the bearer token of later HTTP requests. A stdio connection ignores it.
    pub fn set_token(&self, token: &str) {
        match &self.transport {
            Transport::Streamable(transport) => transport.client.set_token(token),
            Transport::Sse(transport) => transport.client.set_token(token),
            Transport::Stdio(_) => {}
        }
    }

    /// Returns the time just before the server was started or first contacted.
    pub(crate) fn started_at(&self) -> Instant {
        self.started_at
    }

    /// Returns the result of the handshake: an object with `era` (`legacy` or `modern`) and
    /// `protocolVersion`, and with `serverInfo`, `capabilities` and `instructions` if the server
    /// sent them.
    pub fn server_info(&self) -> &Value {
        self.server_info.get().unwrap_or_default()
    }

    /// Returns whether the connection uses the modern protocol generation.
    pub fn is_modern(&self) -> bool {
        self.protocol_version.get() == Some(MODERN_VERSION)
    }

    /// Returns whether the connection has neither a process nor a session, so that clients can
    /// share it without sharing state.
    pub fn is_stateless(&self) -> bool {
        self.is_modern() && matches!(self.transport, Transport::Streamable(_))
    }

    /// Returns the error that closed the connection, or `None` while it accepts requests.
    pub fn close_reason(&self) -> Option<Error> {
        self.router.close_reason.borrow().clone()
    }

    /// Returns whether any request other than a subscription is in flight.
    pub fn has_pending_requests(&self) -> bool {
        self.pending_request_count.get() > 0
    }

    /// Returns how long the server allows its last list of tools to be cached.
    pub fn tools_ttl(&self) -> Duration {
        self.tools_ttl.get().unwrap_or_default()
    }

    /// Returns a counter that increases whenever the server's lists may have changed.
    pub fn list_generation(&self) -> u64 {
        self.router.list_generation.get()
    }

    /// Waits for the next message that belongs to no request, and responds to pings meanwhile.
    ///
    /// Returns `None` once the connection has closed.
    pub async fn receive_unsolicited(&self) -> Option<Message> {
        loop {
            match self.router.unsolicited.receive().await? {
                Message::Request(request) if request.method == "ping" => {
                    self.respond_to_ping(&request.id).await;
                }
                message => return Some(message),
            }
        }
    }

    /// Passes a message that arrived with a request on to [`Self::receive_unsolicited`].
    async fn queue_unsolicited(&self, message: Message) {
        self.router
            .unsolicited
            .send_or_drop(message, size_of::<Message>())
            .await;
    }

    /// Sends a notification to the server.
    pub async fn send_notification(&self, method: &str, params: &Value) -> Result<(), Error> {
        self.transport
            .send_frame(encode_notification(method, params))
            .await
    }

    /// Responds to the server's request `id`.
    ///
    /// A send error is ignored, because the request that depends on the response fails too.
    pub async fn send_response(&self, id: &Value, result: &RpcResult) {
        let _ = self
            .transport
            .send_frame(encode_response(id, result.as_deref()))
            .await;
    }

    async fn respond_to_ping(&self, id: &Value) {
        self.send_response(id, &Ok("{}".into())).await;
    }

    /// Adds the `_meta` that a modern server requires to the `params` of toolkeel's own request.
    pub fn add_client_meta(&self, mut params: Value) -> Value {
        if self.is_modern() {
            params["_meta"] = build_client_meta();
        }
        params
    }

    /// Ends the session or stops the process, and returns the last lines that the server printed.
    pub async fn close(&self) -> String {
        let output = self.transport.close().await;
        self.router.close(Error::Exited(None));
        output
    }
}
