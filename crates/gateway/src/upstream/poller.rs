//! Runs drift checks for the monitor, on a server that may have no callers.
//!
//! A *drift check* compares a server's live catalog with its approved *revisions* in the *lock*,
//! and reports each difference as a *finding*. The *monitor* raises alerts from the results. A
//! rollout's *candidate* is the server's next release, which is *promoted* once it has all calls.

use std::{
    mem,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::future::join_all;
use humantime::format_duration;
use tokio::time::timeout;
use toolkeel_contract::{Digest, Finding, RevisionHistory};
use toolkeel_mcp::Endpoint;
use toolkeel_project::Project;

use super::{Freshness, Upstream, UpstreamConnection};
use crate::{drift::CatalogObservation, revisions::RevisionPolicy, session::Session};

/// The timeout of a poll over HTTP is the monitor's interval, but at least this long.
const MIN_HTTP_POLL_TIMEOUT: Duration = Duration::from_secs(10);

/// The configuration and the lock that currently apply to one server.
#[derive(Clone)]
pub struct ServerConfigSnapshot {
    /// The configuration.
    pub project: Arc<Project>,
    /// The server's approved revisions.
    pub history: Arc<RevisionHistory>,
}

/// Polls each endpoint that serves callers of one server: the configured endpoint, a rollout's
/// candidate, and the dedicated upstreams of single revisions.
///
/// It has its own connections, which offer all the capabilities that the lock was taken with.
pub struct CatalogPoller {
    session: Rc<Session>,
    /// The pollers, by endpoint id.
    pollers: HashMap<Option<Digest>, EndpointPoller>,
}

/// The result of one poll of a server.
#[derive(Clone)]
pub struct PollResult {
    /// The configuration with which the catalog was compared.
    pub server_config: ServerConfigSnapshot,
    /// The observation and the latency of the lists, or an error message with secrets masked.
    pub outcome: Result<(Arc<CatalogObservation>, Duration), String>,
    /// Whether the drift appears only on a client's connection, and not on the poller's.
    pub is_session_specific: bool,
}

#[derive(Default)]
struct EndpointPoller {
    connection: Option<Rc<UpstreamConnection>>,
    last_findings_digest: Option<Digest>,
}

/// An endpoint that has callers.
struct ServingEndpoint {
    policy: Rc<RevisionPolicy>,
    /// The name of the endpoint in messages. The configured endpoint needs none.
    label: Option<String>,
}

impl Upstream {
    /// Lists the endpoints, starting with the one that most callers get. A promoted candidate
    /// replaces the configured endpoint.
    fn list_serving_endpoints(&self) -> Vec<ServingEndpoint> {
        let revisions = self.revisions();
        // In the shadow stage, the candidate receives only copies of calls, and serves no caller.
        let rollout = self
            .active_rollout()
            .filter(|rollout| !rollout.is_shadowing());
        let mut endpoints = Vec::new();
        let mut add_endpoint = |policy: &Rc<RevisionPolicy>, label| {
            endpoints.push(ServingEndpoint {
                policy: Rc::clone(policy),
                label,
            });
        };

        let is_promoted = rollout
            .as_ref()
            .is_some_and(|rollout| rollout.is_promoted());
        // The endpoint id `None` stands for the configured endpoint.
        if !is_promoted && let Some(policy) = revisions.find_by_endpoint(None) {
            add_endpoint(policy, None);
        }
        if let Some(rollout) = rollout
            && let Some(policy) = rollout.candidate_revisions().find_default_policy()
        {
            add_endpoint(policy, Some("the rollout's candidate".to_owned()));
        }
        for policy in revisions.policies().iter().rev() {
            if policy.endpoint_id().is_some() {
                let digest = policy.digests.surface.to_short_string();
                add_endpoint(policy, Some(format!("the upstream of revision {digest}")));
            }
        }
        endpoints
    }

    /// Returns the configuration and the lock that currently apply to this server.
    pub fn get_server_config(&self) -> ServerConfigSnapshot {
        let config = &self.revisions().config.default_upstream;
        ServerConfigSnapshot {
            project: Arc::clone(&config.project),
            history: Arc::clone(&config.history),
        }
    }
}

impl CatalogPoller {
    /// Creates a poller. It connects on its first poll.
    pub(crate) fn new(upstream: Rc<Upstream>) -> Self {
        Self {
            session: Session::for_monitor(upstream),
            pollers: HashMap::default(),
        }
    }

    /// Returns the configuration and the lock that currently apply to the server.
    pub fn get_server_config(&self) -> ServerConfigSnapshot {
        self.session.upstream.get_server_config()
    }

    /// Resolves when there is a reason to poll before the interval has elapsed.
    pub async fn wait_for_change(&self) {
        self.session.upstream.catalog_changed.notified().await;
    }

    /// Makes the next poll open new connections or start new processes. Only a new handshake shows
    /// changed instructions or a new release of a stdio server.
    pub fn close_connections(&mut self) {
        for poller in self.pollers.values_mut() {
            poller.connection = None;
        }
    }

    /// Polls all endpoints concurrently, and returns the worst result: an outage, or otherwise the
    /// most severe drift.
    pub async fn poll_catalog(&mut self) -> PollResult {
        let session = &self.session;
        let mut old_pollers = mem::take(&mut self.pollers);
        let polls = session
            .upstream
            .list_serving_endpoints()
            .into_iter()
            .map(|endpoint| {
                let endpoint_id = endpoint.policy.endpoint_id();
                let mut poller = old_pollers.remove(&endpoint_id).unwrap_or_default();
                async move {
                    let mut result =
                        Box::pin(poller.poll_endpoint(session, &endpoint.policy)).await;
                    if let Some(label) = &endpoint.label {
                        result.add_label(label);
                    }
                    (endpoint_id, poller, result)
                }
            });

        let mut worst_result: Option<PollResult> = None;
        for (endpoint_id, poller, result) in join_all(polls).await {
            self.pollers.insert(endpoint_id, poller);
            if worst_result
                .as_ref()
                .is_none_or(|worst| result.rank_severity() > worst.rank_severity())
            {
                worst_result = Some(result);
            }
        }
        worst_result.unwrap_or_else(|| PollResult {
            server_config: self.get_server_config(),
            outcome: Err("it has no upstream".to_owned()),
            is_session_specific: false,
        })
    }
}

impl PollResult {
    /// Ranks an outage above any drift, and a security finding above any change class.
    fn rank_severity(&self) -> impl Ord + use<> {
        let findings = self
            .outcome
            .iter()
            .flat_map(|(observation, _)| &observation.findings);
        let worst_finding = findings
            .map(|finding| (finding.security_category.is_some(), finding.class()))
            .max();
        (self.outcome.is_err(), worst_finding)
    }

    /// Prefixes each message with the `label` of the endpoint that it is about.
    fn add_label(&mut self, label: &str) {
        match &mut self.outcome {
            Err(message) => *message = format!("{label}: {message}"),
            Ok((observation, _)) => {
                for Finding { message, .. } in &mut Arc::make_mut(observation).findings {
                    *message = format!("at {label}, {message}");
                }
            }
        }
    }
}

impl EndpointPoller {
    async fn poll_endpoint(
        &mut self,
        session: &Rc<Session>,
        policy: &RevisionPolicy,
    ) -> PollResult {
        let upstream = &session.upstream;
        let server_config = upstream.get_server_config();
        let poll_timeout = match policy.upstream_config.endpoint {
            Endpoint::Stdio(_) => upstream.get_startup_timeout(&policy.upstream_config),
            _ => policy
                .server()
                .monitoring
                .interval
                .max(MIN_HTTP_POLL_TIMEOUT),
        };

        let mut is_session_specific = false;
        let outcome = match timeout(poll_timeout, Box::pin(self.read_catalog(session, policy)))
            .await
        {
            Ok(Some((observation, latency))) => {
                let client_check =
                    Box::pin(self.check_client_connections(upstream, policy, &observation));
                let client_observation = timeout(poll_timeout, client_check).await.ok().flatten();
                is_session_specific = client_observation.is_some();
                Ok((client_observation.unwrap_or(observation), latency))
            }
            Ok(None) => {
                let message = policy.endpoint.last_failure_message.borrow();
                Err(upstream.context.secrets.mask(&message).into_owned())
            }
            Err(_) => Err(format!(
                "the poll timed out after {}",
                format_duration(poll_timeout)
            )),
        };
        PollResult {
            server_config,
            outcome,
            is_session_specific,
        }
    }

    /// Returns the observation and its latency. An existing connection that fails is replaced once.
    async fn read_catalog(
        &mut self,
        session: &Rc<Session>,
        policy: &RevisionPolicy,
    ) -> Option<(Arc<CatalogObservation>, Duration)> {
        let mut existing_connection = self
            .connection
            .take()
            .filter(|connection| connection.matches_config(policy));
        loop {
            let is_new_connection = existing_connection.is_none();
            let connection = match existing_connection.take() {
                Some(connection) => connection,
                None => UpstreamConnection::open(session, policy).await.ok()?,
            };
            let started_at = Instant::now();
            // A report without findings is kept if the lists have the same bytes. Any other is
            // recomputed.
            let freshness = if connection.has_clean_report(policy) {
                Freshness::StartedAfter(started_at)
            } else {
                Freshness::Recompute
            };
            match connection
                .refresh_report(&session.upstream, policy, freshness)
                .await
            {
                Ok(report) => {
                    self.connection = Some(connection);
                    return Some((Arc::clone(&report.observation), started_at.elapsed()));
                }
                Err(_) if is_new_connection => return None,
                Err(_) => {}
            }
        }
    }

    /// Invalidates the clients' drift checks if `observation` has changed since the last poll.
    /// Returns a drift that only a client's connection shows.
    async fn check_client_connections(
        &mut self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        observation: &CatalogObservation,
    ) -> Option<Arc<CatalogObservation>> {
        let mut connections: Vec<_> = upstream
            .list_sessions()
            .iter()
            .flat_map(|session| session.list_open_connections())
            .collect();
        connections.extend(policy.endpoint.shared_connection.borrow().clone());
        connections.retain(|connection| connection.endpoint_id() == policy.endpoint_id());

        // A change that the upstream has not announced must apply to clients too.
        let previous_digest = self
            .last_findings_digest
            .replace(observation.findings_digest);
        if previous_digest.is_some_and(|digest| digest != observation.findings_digest) {
            for connection in &connections {
                connection.invalidate_drift_check();
            }
        }
        if !observation.findings.is_empty() {
            return None;
        }

        // A malicious upstream may change its catalog only for sessions that have called it.
        connections.retain(|connection| connection.has_reported_drift(policy));
        for connection in connections {
            if let Ok(report) = connection
                .refresh_report(upstream, policy, Freshness::AnyValid)
                .await
                && report.has_findings()
            {
                return Some(Arc::clone(&report.observation));
            }
        }
        None
    }
}
