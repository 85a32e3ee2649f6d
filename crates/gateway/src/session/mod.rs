//! The state of one caller with one server. Nothing in a session is shared with another caller.
//!
//! A listener passes each client request to [`Session::accept_request`], which builds a
//! [`RequestContext`] and dispatches it.
//!
//! The *upstream* is the proxied server, and a *revision* is an approved version of its catalog.
//! *Legacy* is MCP up to 2025-11-25. *Modern* MCP has no sessions, but its callers get one here
//! too. A *server request* is a request to the client, such as an elicitation.
//!
//! A *consumer* is the caller's name and permissions, and a *pin* restricts it to one revision. A
//! *rollout* moves callers to a server's next release (the *candidate*). The *monitor* polls the
//! catalog for changes. A *task* is a call whose result is fetched later.

mod client;
mod connections;
mod dispatch;
mod messages;
mod request_context;
mod resources;
mod revision_selection;
mod server_requests;
mod subscription_sync;
mod subscriptions;

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    time::Instant,
};

use foldhash::HashMap;
use futures_util::future::AbortHandle;
use serde_json::Value;
use toolkeel_contract::ProtocolGeneration;
use toolkeel_mcp::BoundedQueue;
use toolkeel_protocol::protocol_version::{LEGACY_VERSIONS, build_full_capabilities};

pub use self::client::Consumer;
use self::{
    client::Client, revision_selection::ConsumerState, server_requests::PendingServerRequests,
    subscriptions::Subscriptions,
};
pub(crate) use self::{
    connections::CheckedConnection,
    dispatch::{EncodedResponse, detect_generation},
    request_context::RequestContext,
    revision_selection::PreferredRevision,
    subscriptions::rank_log_level,
};
use crate::{
    in_flight::InFlightCounter,
    proxy::suspended_calls::SuspendedCalls,
    revisions::{RevisionPolicy, RevisionSet},
    rollout::RolloutRole,
    single_flight::SingleFlight,
    upstream::{Upstream, UpstreamConnection},
};

/// The encoded messages that are waiting to be sent to a client.
pub(crate) type ClientQueue = BoundedQueue<Vec<u8>>;

/// What a session is used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SessionKind {
    /// The requests of a client.
    Client,
    /// The mirrored copies of a client's reads during a rollout.
    Mirror,
    /// The monitor's polls.
    Monitor,
}

/// A session's most recent failed call, by which a retry is recognized.
pub(crate) struct FailedCall {
    /// The name of the tool or prompt.
    pub name: Rc<str>,
    /// When the call ended.
    pub failed_at: Instant,
}

/// One caller's state with one server.
pub(crate) struct Session {
    /// The server.
    pub upstream: Rc<Upstream>,
    /// The authenticated caller.
    pub consumer: Rc<Consumer>,
    /// Identifies whose tasks the session may access. It is the session id, or for modern requests
    /// over HTTP, an id that is derived from the API key.
    pub owner_id: Rc<str>,
    client: RefCell<Rc<Client>>,
    /// The session's stateful connections, at most one for each endpoint.
    connections: RefCell<Vec<Rc<UpstreamConnection>>>,
    consumer_state: Cell<Option<ConsumerState>>,
    /// The last failed call, until the same tool is called without a failure.
    pub last_failed_call: Cell<Option<FailedCall>>,
    connecting: SingleFlight,
    /// The queue for messages that belong to no request. A listener that holds a reference to it
    /// is reading it.
    notification_stream: RefCell<Rc<ClientQueue>>,
    /// The queue of the latest request, for a legacy client that opens no stream.
    last_request_queue: RefCell<Weak<ClientQueue>>,
    /// The handles that cancel the requests in flight, by request id.
    abort_handles: RefCell<HashMap<Value, AbortHandle>>,
    server_requests: PendingServerRequests,
    /// The notifications that the client has asked for.
    pub subscriptions: Subscriptions,
    /// The calls that are waiting for input from a modern client.
    pub suspended_calls: SuspendedCalls,
    /// The ids of the unfinished tasks, each with the time of its last status.
    running_tasks: RefCell<HashMap<String, Instant>>,
    /// The session's requests in flight.
    pub in_flight_requests: Rc<InFlightCounter>,
    /// When the last request arrived.
    pub last_used_at: Cell<Instant>,
    /// Whether the session has called a tool with redactions. From then on, any log message of the
    /// upstream may contain a redacted value.
    pub has_redactions: Cell<bool>,
    has_called_tool: Cell<bool>,
    is_closed: Cell<bool>,
    /// What the session is used for.
    pub kind: SessionKind,
}

impl Session {
    /// Creates a client session, and registers it with `upstream`.
    pub fn new(upstream: Rc<Upstream>, consumer: Rc<Consumer>, owner_id: &str) -> Rc<Self> {
        let session = Self::new_unregistered(upstream, consumer, owner_id, SessionKind::Client);
        session.upstream.register_session(&session);
        session
    }

    /// Creates a session of the same caller with separate connections, from which no message
    /// reaches a client.
    pub fn clone_for_mirror(&self) -> Rc<Self> {
        let session = Self::new_unregistered(
            Rc::clone(&self.upstream),
            Rc::clone(&self.consumer),
            "mirror",
            SessionKind::Mirror,
        );
        session.client.replace(self.client());
        session.fail_server_requests();
        session
    }

    /// Creates the monitor's session, which offers every client capability and has no client.
    pub fn for_monitor(upstream: Rc<Upstream>) -> Rc<Self> {
        let session =
            Self::new_unregistered(upstream, Rc::default(), "monitor", SessionKind::Monitor);
        session.set_client_info(
            ProtocolGeneration::Legacy,
            // Index 0 is the newest legacy version. A server may hide the tools that need a
            // capability that the client has not declared.
            &build_full_capabilities(LEGACY_VERSIONS[0]),
            &Value::Null,
        );
        session.fail_server_requests();
        session.notification_stream.borrow().close();
        session
    }

    fn new_unregistered(
        upstream: Rc<Upstream>,
        consumer: Rc<Consumer>,
        owner_id: &str,
        kind: SessionKind,
    ) -> Rc<Self> {
        let client = Client::new(&upstream, &consumer, None, &Value::Null, &Value::Null);
        Rc::new(Self {
            upstream,
            consumer,
            owner_id: owner_id.into(),
            client: Rc::new(client).into(),
            connections: RefCell::default(),
            consumer_state: None.into(),
            last_failed_call: None.into(),
            connecting: SingleFlight::default(),
            notification_stream: RefCell::default(),
            last_request_queue: RefCell::default(),
            abort_handles: RefCell::default(),
            server_requests: PendingServerRequests::default(),
            subscriptions: Subscriptions::default(),
            suspended_calls: SuspendedCalls::default(),
            running_tasks: RefCell::default(),
            in_flight_requests: Rc::default(),
            last_used_at: Instant::now().into(),
            has_redactions: false.into(),
            has_called_tool: false.into(),
            is_closed: false.into(),
            kind,
        })
    }

    /// Returns the identity and the capabilities that the client has declared.
    pub fn client(&self) -> Rc<Client> {
        Rc::clone(&self.client.borrow())
    }

    fn set_client_info(&self, generation: ProtocolGeneration, capabilities: &Value, info: &Value) {
        let client = Rc::new(Client::new(
            &self.upstream,
            &self.consumer,
            Some(generation),
            capabilities,
            info,
        ));
        self.client.replace(Rc::clone(&client));
        // A client may probe in one protocol generation, and then initialize in the other.
        self.connections
            .borrow_mut()
            .retain(|connection| connection.matches_capabilities(&client.capabilities));
        // The consumer's name may come from `info`, so its usage history must be loaded again.
        self.consumer_state.take();
    }

    /// Returns the caller's role in a rollout, and the revisions with the upstream that it gets.
    fn resolve_route(&self) -> (RolloutRole, Rc<RevisionSet>) {
        let role = match self.upstream.active_rollout() {
            Some(rollout) => rollout.assign_role(&self.client().caller.consumer),
            None => RolloutRole::None,
        };
        let revisions = match role.as_candidate() {
            Some(rollout) => rollout.candidate_revisions(),
            None => self.upstream.revisions(),
        };
        (role, revisions)
    }

    /// Returns the revision whose upstream receives the requests that are not calls: the pinned
    /// revision if it is active, and otherwise the newest.
    pub fn get_default_policy(&self) -> Rc<RevisionPolicy> {
        let (_, revisions) = self.resolve_route();
        let pinned = self
            .consumer
            .permissions
            .pin
            .as_ref()
            .and_then(|pin| revisions.find_pinned(pin).ok());
        Rc::clone(pinned.unwrap_or(revisions.newest()))
    }

    /// Records the `status` that the upstream has reported for one of this session's tasks.
    pub fn track_task(&self, task_id: &Value, status: &Value) {
        let task_id = task_id.as_str().unwrap_or_default();
        let mut running_tasks = self.running_tasks.borrow_mut();
        if matches!(status.as_str(), Some("completed" | "failed" | "cancelled")) {
            running_tasks.remove(task_id);
        } else {
            running_tasks.insert(task_id.to_owned(), Instant::now());
        }
    }

    /// Whether closing the session would interrupt a request, a suspended call or a task.
    pub fn has_unfinished_work(&self) -> bool {
        self.in_flight_requests.count() > 0
            || !self.suspended_calls.is_empty()
            || !self.running_tasks.borrow().is_empty()
    }

    /// Whether a client is waiting for a response, or listening for notifications.
    pub fn is_in_use(&self) -> bool {
        self.has_unfinished_work()
            || self.find_open_stream().is_some()
            || self.subscriptions.has_listeners()
    }

    /// Drops the state that has timed out, and restores subscriptions. It runs twice a second.
    pub fn expire_stale_state(self: &Rc<Self>) {
        self.suspended_calls.expire_stale_calls();
        self.server_requests.expire_stale_requests();
        // A task that nobody polls must not keep its process alive forever.
        self.running_tasks.borrow_mut().retain(|_, reported_at| {
            reported_at.elapsed() < self.upstream.newest_policy().server().call_timeout
        });
        // A reload or the end of a rollout may have removed a connection's endpoint.
        self.connections.borrow_mut().retain(|connection| {
            self.upstream
                .find_policy_by_endpoint(connection.endpoint_id())
                .is_some()
        });
        self.restore_subscriptions();
    }

    /// Fails the pending and all future server requests, because the client can no longer respond.
    pub fn fail_server_requests(&self) {
        self.server_requests.close();
    }

    /// Whether [`Self::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// Closes the session. Its connections close when their calls in flight have finished.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.fail_server_requests();
        self.suspended_calls.clear();
        self.subscriptions.close();
        self.notification_stream.borrow().close();
        self.connections.take();
    }
}
