//! A connection to one endpoint of an upstream, with its OAuth token and its drift checker.
//!
//! An *upstream* is a proxied MCP server. The *drift checker* compares its live catalog with the
//! approved one in the *lock*. The lock also records its *protocol generation*: *legacy* (MCP up to
//! 2025-11-25) or *modern*.
//!
//! A `policy` is one approved revision of the catalog, with the endpoint that serves it. A
//! *wrapper* is a server that exposes a command-line program, and is *stale* once that program has
//! changed.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::{sync::Notify, task::spawn_local, time::timeout};
use toolkeel_contract::Digest;
use toolkeel_mcp::{ClientOptions, Connection, Endpoint, Error, ErrorWithOutput, HandshakeMode};
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_policy::CallError;
use toolkeel_project::Authorizer;
use toolkeel_protocol::message::Message;

use super::{
    Upstream,
    drift_checker::{DriftChecker, run_drift_check_loop},
    freshness::RefreshAhead,
};
use crate::{
    config::UpstreamConfig,
    revisions::RevisionPolicy,
    session::{Session, SessionKind},
    single_flight::SingleFlight,
};

/// How long opening waits for the notification stream. Some servers send a stream's headers only
/// with its first event.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a stdio server has to answer a probe, after a request to it has timed out.
const HANG_PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STDERR_LINES_PER_SECOND: usize = 200;

/// An open connection to an upstream. Dropping it closes the connection.
pub(crate) struct UpstreamConnection {
    /// The MCP connection.
    pub transport: Rc<Connection>,
    /// When the upstream last reported progress on any request.
    pub last_progress_at: Cell<Option<Instant>>,
    pub(super) upstream: Weak<Upstream>,
    pub(super) drift_checker: DriftChecker,
    pub(super) refresh_ahead: RefreshAhead,
    /// Whether the upstream is a wrapper that has reported that it is not stale.
    pub(super) is_healthy_wrapper: Cell<bool>,
    /// The latest configuration that is known to name this connection's endpoint.
    config: RefCell<Arc<UpstreamConfig>>,
    /// The client capabilities that were sent in the handshake.
    client_capabilities: Value,
    access_token: RefCell<Option<String>>,
    token_renewal: SingleFlight,
    is_closed: Cell<bool>,
    _background_tasks: [AbortOnDropHandle; 3],
}

/// Whether `error` is an HTTP 401 response.
pub(crate) fn is_token_rejected(error: &Error) -> bool {
    error.status().is_some_and(|status| status == 401)
}

/// Returns an OAuth access token other than `rejected_token`. It returns `None` if the endpoint
/// needs no token, or if none can be obtained.
async fn fetch_access_token(
    upstream: &Upstream,
    config: &UpstreamConfig,
    rejected_token: Option<&str>,
) -> Option<String> {
    let authorizer = Authorizer {
        server_name: &config.server_name,
        url: config.endpoint.url_to_authorize()?,
        server: Some(config.server()),
        secrets: &upstream.context.secrets,
    };
    let token_request = Box::pin(authorizer.get_token(rejected_token));
    let token = match timeout(upstream.get_startup_timeout(config), token_request)
        .await
        .ok()?
    {
        Ok(token) => token?,
        Err(error) => {
            upstream.log_message(&format!("{error}; {}", error.help()));
            return None;
        }
    };
    // The token is registered so that it is masked if the upstream repeats it in a result.
    if let Some(policy) = upstream.find_policy_by_endpoint(config.endpoint_id) {
        policy
            .endpoint
            .credentials
            .add_rotating_token("an OAuth token", &token, "access");
    }
    Some(token)
}

/// Returns a callback that logs a server's stderr. It is rate-limited, so that other lines of the
/// log are not lost.
fn build_stderr_logger(upstream: &Upstream, server_name: &str) -> Rc<dyn Fn(&str)> {
    let logger = Rc::clone(&upstream.context.logger);
    let server_name = server_name.to_owned();
    let window_started_at = Cell::new(Instant::now());
    let line_count = Cell::new(0);
    Rc::new(move |line| {
        if window_started_at.get().elapsed() >= Duration::from_secs(1) {
            window_started_at.set(Instant::now());
            line_count.set(0);
        }
        line_count.update(|count| count + 1);
        if line_count.get() <= MAX_STDERR_LINES_PER_SECOND {
            logger(&format!("{server_name} | {line}"));
        } else if line_count.get() == MAX_STDERR_LINES_PER_SECOND + 1 {
            logger(&format!(
                "{server_name}: stderr exceeds {MAX_STDERR_LINES_PER_SECOND} lines per second; \
                 the excess is dropped"
            ));
        }
    })
}

/// Performs the handshake in the lock's protocol generation, and returns the transport with its
/// token. If the token is rejected, it tries once more with a new one.
async fn open_transport(
    upstream: &Upstream,
    config: &UpstreamConfig,
    options: &ClientOptions,
) -> Result<(Rc<Connection>, Option<String>), ErrorWithOutput> {
    let mode = if config.is_legacy() {
        HandshakeMode::Legacy
    } else {
        HandshakeMode::Modern
    };
    let open_with_token = async |token: Option<&str>| {
        let mut endpoint = config.endpoint.clone();
        if let Some(token) = token {
            endpoint = endpoint.with_token(token);
        }
        Connection::open(
            &endpoint,
            mode,
            upstream.get_startup_timeout(config),
            options,
        )
        .await
    };

    let mut token = fetch_access_token(upstream, config, None).await;
    let mut result = open_with_token(token.as_deref()).await;
    if token.is_some()
        && result
            .as_ref()
            .is_err_and(|failure| is_token_rejected(&failure.error))
    {
        token = fetch_access_token(upstream, config, token.as_deref()).await;
        result = open_with_token(token.as_deref()).await;
    }
    Ok((result?, token))
}

/// Logs a failed handshake for the operator, and returns the error for the caller.
fn report_open_failure(
    session: &Session,
    policy: &RevisionPolicy,
    failure: &ErrorWithOutput,
) -> CallError {
    let (help, predicate) = match failure.error {
        Error::Unauthorized {
            challenge: Some(_), ..
        } => (
            format!("run {}", policy.format_command("login")),
            "does not accept the gateway's credentials",
        ),
        _ => (failure.error.help().to_owned(), "cannot be reached"),
    };
    session.upstream.record_failure(
        &policy.endpoint,
        session.kind,
        &format!("{failure}; {help}"),
    );
    policy.build_unavailable_error(predicate)
}

impl UpstreamConnection {
    /// Connects to the upstream of `policy`, with the capabilities of the client of `session`.
    pub async fn open(
        session: &Rc<Session>,
        policy: &RevisionPolicy,
    ) -> Result<Rc<Self>, CallError> {
        let upstream = &session.upstream;
        let config = &policy.upstream_config;
        let started_at = Instant::now();
        policy.collect_credentials();
        let client = session.client();
        let logs_stderr = session.kind != SessionKind::Monitor;
        let options = ClientOptions {
            capabilities: Some(client.capabilities.clone()),
            client_info: client.info.clone(),
            on_output: logs_stderr.then(|| build_stderr_logger(upstream, &config.server_name)),
        };

        let circuit_breaker = &policy.endpoint.circuit_breaker;
        let (transport, access_token) =
            open_transport(upstream, config, &options)
                .await
                .map_err(|failure| {
                    circuit_breaker.record_failure(started_at, Instant::now());
                    report_open_failure(session, policy, &failure)
                })?;
        circuit_breaker.record_success();

        // A change between the first list and the opening of this stream would go unnoticed.
        let stream_opened = Rc::new(Notify::new());
        let notifier = Rc::clone(&stream_opened);
        let stream_task = AbortOnDropHandle::spawn(
            Rc::clone(&transport).listen_for_list_changes(move || notifier.notify_one()),
        );
        let _ = timeout(STREAM_OPEN_TIMEOUT, stream_opened.notified()).await;

        // A stateless connection is shared, so its unsolicited messages belong to no session.
        let owner = if transport.is_stateless() {
            Weak::new()
        } else {
            Rc::downgrade(session)
        };
        let list_changed = Rc::new(Notify::new());
        Ok(Rc::new_cyclic(|connection| Self {
            _background_tasks: [
                stream_task,
                AbortOnDropHandle::spawn(dispatch_unsolicited_messages(
                    connection.clone(),
                    Rc::clone(&transport),
                    owner,
                )),
                AbortOnDropHandle::spawn(run_drift_check_loop(
                    connection.clone(),
                    Rc::clone(&list_changed),
                )),
            ],
            transport,
            upstream: Rc::downgrade(upstream),
            config: Arc::clone(config).into(),
            client_capabilities: client.capabilities.clone(),
            access_token: access_token.into(),
            token_renewal: SingleFlight::default(),
            drift_checker: DriftChecker::new(list_changed, session.kind),
            is_healthy_wrapper: false.into(),
            is_closed: false.into(),
            refresh_ahead: RefreshAhead::default(),
            last_progress_at: None.into(),
        }))
    }

    /// Whether neither side has closed the connection.
    pub fn is_open(&self) -> bool {
        !self.is_closed.get() && self.transport.close_reason().is_none()
    }

    /// Returns [`UpstreamConfig::endpoint_id`] of the connected endpoint.
    pub fn endpoint_id(&self) -> Option<Digest> {
        self.config.borrow().endpoint_id
    }

    /// Whether the upstream is a child process on stdio.
    pub fn is_process(&self) -> bool {
        matches!(self.config.borrow().endpoint, Endpoint::Stdio(_))
    }

    /// Whether the connection is open, and leads to the endpoint that `policy` names.
    ///
    /// If a reload has kept the endpoint, the connection switches to the new configuration.
    pub fn matches_config(&self, policy: &RevisionPolicy) -> bool {
        let mut config = self.config.borrow_mut();
        if !Arc::ptr_eq(&config, &policy.upstream_config) {
            if config.endpoint != policy.upstream_config.endpoint {
                return false;
            }
            *config = Arc::clone(&policy.upstream_config);
        }
        self.is_open()
    }

    /// Whether the connection can serve a client with `capabilities`. A modern upstream receives
    /// them with each request, and a legacy upstream only in the handshake.
    pub fn matches_capabilities(&self, capabilities: &Value) -> bool {
        self.transport.is_modern() || self.client_capabilities == *capabilities
    }

    /// Returns the upstream's settings for the capability `name`, or `null` if it is not offered.
    pub fn server_capability(&self, name: &str) -> &Value {
        &self.transport.server_info()["capabilities"][name]
    }

    /// Returns whether a request that failed with `error` executed nothing and may succeed if it is
    /// sent again. It renews the access token if that was rejected.
    pub async fn try_recover(&self, error: &Error) -> bool {
        let upstream = match self.upstream.upgrade() {
            Some(upstream) if is_token_rejected(error) => upstream,
            // The server has forgotten the MCP session, so it has not executed the request.
            _ => return matches!(error, Error::SessionLost),
        };
        let rejected_token = self.access_token.borrow().clone();
        let config = Arc::clone(&self.config.borrow());
        let renewal = async {
            // Another request may have renewed the token while this one was queued.
            let is_current = *self.access_token.borrow() == rejected_token;
            if is_current {
                let token = fetch_access_token(&upstream, &config, rejected_token.as_deref())
                    .await
                    .ok_or(())?;
                self.transport.set_token(&token);
                self.access_token.replace(Some(token));
            }
            Ok(())
        };
        self.token_renewal.run_exclusive(renewal, ()).await.is_ok()
    }

    /// Probes a stdio server in the background, and terminates it unless it responds. The next call
    /// then starts a new process.
    ///
    /// A server that still responds has only lost one request, and keeps its state.
    pub fn close_if_hung(self: &Rc<Self>, policy: &RevisionPolicy) {
        if !self.is_process() {
            return;
        }
        // The next call must wait for a drift check, so that it is not sent to a process that is
        // about to be terminated.
        self.invalidate_drift_check();
        let call_timeout = policy.server().call_timeout;
        let connection = Rc::clone(self);
        spawn_local(async move {
            let method = if connection.transport.is_modern() {
                "server/discover"
            } else {
                "ping"
            };
            let probe = connection.transport.send_request(method, json!({}));
            let has_responded = timeout(HANG_PROBE_TIMEOUT.min(call_timeout), probe)
                .await
                .is_ok();
            // A single-threaded server cannot respond while it works on another request.
            let is_working = connection
                .last_progress_at
                .get()
                .is_some_and(|progress_at| progress_at.elapsed() < call_timeout);
            if !has_responded && !is_working && connection.is_open() {
                if let Some(upstream) = connection.upstream.upgrade() {
                    upstream.log_message("its process is hung, and is restarted");
                }
                connection.close();
            }
        });
    }

    /// Closes the connection in the background. A shutdown waits until that has finished.
    pub fn close(&self) {
        if self.is_closed.replace(true) {
            return;
        }
        let transport = Rc::clone(&self.transport);
        let closing_guard = self
            .upstream
            .upgrade()
            .map(|upstream| upstream.context.closing_connections.acquire_guard());
        spawn_local(async move {
            transport.close().await;
            drop(closing_guard);
        });
    }
}

impl Drop for UpstreamConnection {
    fn drop(&mut self) {
        self.close();
    }
}

/// Handles the messages that belong to no request. Only the session `owner` receives them.
async fn dispatch_unsolicited_messages(
    connection: Weak<UpstreamConnection>,
    transport: Rc<Connection>,
    owner: Weak<Session>,
) {
    while let Some(message) = transport.receive_unsolicited().await {
        let Some(connection) = connection.upgrade() else {
            return;
        };
        if let Message::Notification(notification) = &message
            && connection
                .drift_checker
                .handle_notification(&notification.method)
        {
            continue;
        }
        if let Some(session) = owner.upgrade() {
            session.handle_upstream_message(&connection, message).await;
        }
    }
}
