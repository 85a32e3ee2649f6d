//! One configured server, with the state that all of its callers share.
//!
//! A server can have several *endpoints*: the configured one, a rollout's candidate, and the
//! dedicated upstreams of old revisions. Each has its own [`EndpointState`] and connections.
//!
//! A *revision* is an approved version of the server's catalog, and a *drift report* compares the
//! live catalog with the nearest one. A *rollout* moves callers from the configured endpoint (the
//! *baseline*) to the server's next release (the *candidate*).
//!
//! The *lock* is the file that lists the revisions, and a *surface digest* identifies one. The
//! *monitor* polls the catalog and raises alerts. A *wrapper* is a server that exposes a
//! command-line program.

mod connection;
mod drift_checker;
mod freshness;
pub(crate) mod poller;
mod wrapper_health;

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use tokio::sync::Notify;
use toolkeel_contract::{Digest, Section};
use toolkeel_platform::Secrets;
use toolkeel_project::DEFAULT_STARTUP_TIMEOUT;

use self::wrapper_health::ReportedVersions;
pub(crate) use self::{
    connection::{UpstreamConnection, is_token_rejected},
    drift_checker::Freshness,
};
use crate::{
    circuit_breaker::CircuitBreaker,
    config::{ServerConfig, UpstreamConfig},
    context::GatewayContext,
    drift::DriftReport,
    in_flight::InFlightCounter,
    proxy::tasks::TaskRegistry,
    revisions::{RevisionPolicy, RevisionSet},
    rollout::{ActiveRollout, Rollback, routing},
    session::{Session, SessionKind},
};

/// A drift report, with the configuration for which it is valid.
#[derive(Clone)]
struct SharedReport {
    config: Arc<UpstreamConfig>,
    report: Rc<DriftReport>,
}

/// The runtime state of one endpoint. It survives configuration reloads.
#[derive(Default)]
pub(crate) struct EndpointState {
    /// Stops requests while the endpoint is down.
    pub circuit_breaker: CircuitBreaker,
    /// The credentials that the endpoint was given. They are masked in its successful results too.
    pub credentials: Secrets,
    /// A stateless connection, which serves every caller.
    pub shared_connection: RefCell<Option<Rc<UpstreamConnection>>>,
    /// The surface digest of the revision that the endpoint had at its last drift check.
    pub last_revision_digest: Cell<Option<Digest>>,
    /// The last report for clients with all capabilities. Sharing it lets the connections of many
    /// callers use one diff.
    full_capability_report: RefCell<Option<SharedReport>>,
    /// The last report for clients with fewer capabilities than the lock was taken with.
    reduced_capability_report: RefCell<Option<SharedReport>>,
    /// The message of the last failure to connect or to read the catalog.
    last_failure_message: RefCell<String>,
    /// For a wrapper, the versions that the results of each tool last reported.
    reported_versions: RefCell<HashMap<Rc<str>, ReportedVersions>>,
}

impl EndpointState {
    /// Releases the shared connection, which closes when its calls in flight have finished.
    pub fn release_shared_connection(&self) {
        self.shared_connection.take();
    }
}

/// The runtime state of one proxied server.
pub(crate) struct Upstream {
    /// The process-wide state.
    pub context: Rc<GatewayContext>,
    revisions: RefCell<Rc<RevisionSet>>,
    /// The client requests in flight to this server.
    pub in_flight_requests: Rc<InFlightCounter>,
    /// The tasks that callers have started.
    pub tasks: TaskRegistry,
    /// Wakes the monitor when the catalog, the lock or the routing may have changed.
    pub catalog_changed: Notify,
    /// The rollout that currently routes or mirrors calls.
    pub active_rollout: RefCell<Option<Rc<ActiveRollout>>>,
    /// Set while the server's latest rollout is one that was rolled back.
    pub last_rollback: Cell<Option<Rollback>>,
    sessions: RefCell<Vec<Weak<Session>>>,
}

impl Upstream {
    /// Creates the state of a server. It opens no connection.
    pub fn new(context: Rc<GatewayContext>, config: ServerConfig) -> Rc<Self> {
        Rc::new(Self {
            context,
            revisions: RefCell::new(Rc::new(RevisionSet::new(config, &[]))),
            in_flight_requests: Rc::default(),
            tasks: TaskRegistry::default(),
            catalog_changed: Notify::new(),
            active_rollout: RefCell::default(),
            last_rollback: Cell::default(),
            sessions: RefCell::default(),
        })
    }

    /// Returns the current revisions with their configured endpoints.
    pub fn revisions(&self) -> Rc<RevisionSet> {
        Rc::clone(&self.revisions.borrow())
    }

    /// Returns the rollout that currently routes or mirrors calls.
    pub fn active_rollout(&self) -> Option<Rc<ActiveRollout>> {
        self.active_rollout.borrow().clone()
    }

    /// Returns the revision set of the baseline, and that of the candidate during a rollout.
    pub fn iter_revision_sets(&self) -> impl Iterator<Item = Rc<RevisionSet>> {
        let candidate = self
            .active_rollout()
            .map(|rollout| rollout.candidate_revisions());
        [self.revisions()].into_iter().chain(candidate)
    }

    /// Returns the newest revision that the endpoint `endpoint_id` serves, if it is still in use.
    pub fn find_policy_by_endpoint(
        &self,
        endpoint_id: Option<Digest>,
    ) -> Option<Rc<RevisionPolicy>> {
        self.iter_revision_sets()
            .find_map(|revisions| revisions.find_by_endpoint(endpoint_id).cloned())
    }

    /// Returns the policy of the newest revision.
    pub fn newest_policy(&self) -> Rc<RevisionPolicy> {
        Rc::clone(self.revisions.borrow().newest())
    }

    /// Switches to `config`, and notifies clients whose lists change. Calls in flight keep the old
    /// configuration.
    pub fn apply_config(&self, config: ServerConfig) {
        let old = self.revisions();
        let new = Rc::new(RevisionSet::new(config, &[&old]));
        self.revisions.replace(Rc::clone(&new));
        routing::reload_candidate(self);

        for old_policy in old.policies() {
            match new.find_by_endpoint(old_policy.endpoint_id()) {
                None => old_policy.endpoint.release_shared_connection(),
                // The failures of the old command or URL must not block the new one.
                Some(new_policy)
                    if new_policy.upstream_config.endpoint
                        != old_policy.upstream_config.endpoint =>
                {
                    new_policy.endpoint.circuit_breaker.record_success();
                }
                Some(_) => {}
            }
        }

        let has_new_deprecations =
            old.config.contract.deprecations != new.config.contract.deprecations;
        if has_new_deprecations || list_surface_digests(&old) != list_surface_digests(&new) {
            self.catalog_changed.notify_one();
        }
        // Comparing the lists compiles the entries, which a server without sessions must avoid.
        let sessions = self.list_sessions();
        if sessions.is_empty() {
            return;
        }
        if has_new_deprecations || summarize_tool_lists(&old) != summarize_tool_lists(&new) {
            for section in Section::ALL {
                let mut policies = old.policies().iter().chain(new.policies());
                if section == Section::Tools
                    || policies.any(|policy| !policy.entries(section).is_empty())
                {
                    for session in &sessions {
                        session.notify_list_changed(section);
                    }
                }
            }
        }
    }

    /// Adds `session` to those that [`Self::list_sessions`] returns, for as long as it is alive.
    pub fn register_session(&self, session: &Rc<Session>) {
        self.sessions.borrow_mut().push(Rc::downgrade(session));
    }

    /// Returns the client sessions that are alive.
    pub fn list_sessions(&self) -> Vec<Rc<Session>> {
        let mut sessions = self.sessions.borrow_mut();
        sessions.retain(|session| session.strong_count() > 0);
        sessions.iter().filter_map(Weak::upgrade).collect()
    }

    /// Writes `message` to the operator's log, after the server's name.
    pub fn log_message(&self, message: &str) {
        self.context.log_message(&format!(
            "{}: {message}",
            self.newest_policy().server_name()
        ));
    }

    /// Stores and logs a failure of `endpoint`. The monitor's repeated failures are logged once.
    fn record_failure(&self, endpoint: &EndpointState, session_kind: SessionKind, message: &str) {
        let is_repeated = endpoint.last_failure_message.replace(message.to_owned()) == message;
        if !is_repeated || session_kind != SessionKind::Monitor {
            self.log_message(message);
        }
    }

    fn get_startup_timeout(&self, config: &UpstreamConfig) -> Duration {
        self.context
            .startup_timeout
            .or(config.server().startup_timeout)
            .unwrap_or(DEFAULT_STARTUP_TIMEOUT)
    }

    /// Closes all sessions. The connections close when their calls in flight have finished.
    pub fn drain(&self) {
        routing::replace_rollout(self, None);
        for session in self.list_sessions() {
            session.close();
        }
        for policy in self.revisions().policies() {
            policy.endpoint.release_shared_connection();
        }
    }

    /// Closes all sessions and connections, which interrupts the calls in flight.
    pub fn shut_down(&self) {
        for session in self.list_sessions() {
            for connection in session.list_open_connections() {
                connection.close();
            }
        }
        self.drain();
    }
}

fn list_surface_digests(revisions: &RevisionSet) -> Vec<Digest> {
    revisions
        .policies()
        .iter()
        .map(|policy| policy.digests.surface)
        .collect()
}

/// Returns the digests and the listed tool names of each revision, as clients see them.
fn summarize_tool_lists(revisions: &RevisionSet) -> Vec<(&str, Vec<&str>)> {
    let mut summaries = Vec::new();
    for policy in revisions.policies() {
        let listed_tools = policy
            .entries(Section::Tools)
            .values()
            .filter(|tool| !tool.is_excluded);
        summaries.push((
            policy.contract_meta(),
            listed_tools.map(|tool| &*tool.name).collect(),
        ));
    }
    summaries
}
