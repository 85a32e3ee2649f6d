//! Finds or opens the upstream connection for a session's request.
//!
//! A stateless connection is shared by all sessions. A stateful one, such as a stdio process,
//! belongs to one session.
//!
//! The *upstream* is the proxied server, which may have several endpoints. A `policy` is one
//! approved revision of its catalog, with the endpoint that serves it. A *drift report* is the
//! comparison of a connection's live catalog with the approved one.

use std::{rc::Rc, time::Instant};

use toolkeel_mcp::Endpoint;
use toolkeel_policy::CallError;

use super::{Session, SessionKind};
use crate::{
    drift::DriftReport,
    revisions::RevisionPolicy,
    upstream::{Freshness, UpstreamConnection},
};

/// An open connection, with the comparison of its catalog with the lock.
pub(crate) struct CheckedConnection {
    /// The connection.
    pub connection: Rc<UpstreamConnection>,
    /// The drift of its catalog, which determines the calls that are rejected.
    pub report: Rc<DriftReport>,
}

impl Session {
    /// Returns the session's or the shared open connection to the endpoint of `policy`.
    fn find_open_connection(&self, policy: &RevisionPolicy) -> Option<Rc<UpstreamConnection>> {
        let exclusive_connection = self
            .connections
            .borrow()
            .iter()
            .find(|connection| {
                connection.endpoint_id() == policy.endpoint_id() && connection.is_open()
            })
            .cloned();
        exclusive_connection.or_else(|| {
            policy
                .endpoint
                .shared_connection
                .borrow()
                .clone()
                .filter(|connection| connection.is_open())
        })
    }

    /// Like [`Self::find_open_connection`], but only if no reload has changed the command or URL.
    pub(super) fn find_usable_connection(
        &self,
        policy: &RevisionPolicy,
    ) -> Option<Rc<UpstreamConnection>> {
        self.find_open_connection(policy)
            .filter(|connection| connection.matches_config(policy))
    }

    /// Returns the open connection that receives the requests that are not calls.
    pub(super) fn find_default_connection(&self) -> Option<Rc<UpstreamConnection>> {
        self.find_open_connection(&self.get_default_policy())
    }

    /// Returns the open connection for each revision. A connection may appear several times.
    pub fn list_open_connections(&self) -> Vec<Rc<UpstreamConnection>> {
        let mut connections = Vec::new();
        for revisions in self.upstream.iter_revision_sets() {
            connections.extend(
                revisions
                    .policies()
                    .iter()
                    .filter_map(|policy| self.find_open_connection(policy)),
            );
        }
        connections
    }

    /// Returns the connections that no other session uses.
    pub fn list_exclusive_connections(&self) -> Vec<Rc<UpstreamConnection>> {
        self.connections.borrow().clone()
    }

    /// Whether the session's requests may be sent on `connection`.
    pub fn uses_connection(&self, connection: &Rc<UpstreamConnection>) -> bool {
        self.list_open_connections()
            .iter()
            .any(|open| Rc::ptr_eq(open, connection))
    }

    /// Returns a connection to the upstream of `policy`, and opens one if necessary.
    pub async fn get_connection(
        self: &Rc<Self>,
        policy: &RevisionPolicy,
    ) -> Result<Rc<UpstreamConnection>, CallError> {
        let connection = self.find_usable_connection(policy);
        // The circuit breaker is shared, but the failure of another caller's process must not block
        // this caller's running process.
        let has_running_process = connection
            .as_ref()
            .is_some_and(|connection| connection.is_process());
        if !has_running_process
            && let Err(backoff) = policy.endpoint.circuit_breaker.try_acquire(Instant::now())
        {
            // `as_secs` truncates, and the message must not understate the wait.
            let seconds = backoff.as_secs() + 1;
            return Err(policy.build_unavailable_error(&format!(
                "keeps failing, so its circuit breaker is open for {seconds} s"
            )));
        }
        if let Some(connection) = connection {
            return Ok(connection);
        }
        // Concurrent requests open one connection, and all get this error if that attempt fails.
        let shared_error = policy.build_unavailable_error("cannot be reached");
        Box::pin(
            self.connecting
                .run_exclusive(self.open_connection(policy), shared_error),
        )
        .await
    }

    async fn open_connection(
        self: &Rc<Self>,
        policy: &RevisionPolicy,
    ) -> Result<Rc<UpstreamConnection>, CallError> {
        loop {
            // Another request may have connected while this one was queued.
            if let Some(connection) = self.find_usable_connection(policy) {
                return Ok(connection);
            }
            self.connections
                .borrow_mut()
                .retain(|connection| connection.endpoint_id() != policy.endpoint_id());
            self.evict_idle_process(policy)?;

            let connection = UpstreamConnection::open(self, policy).await?;
            // The client may have declared other capabilities during the handshake.
            if !connection.matches_capabilities(&self.client().capabilities) {
                continue;
            }
            if connection.transport.is_stateless() {
                policy
                    .endpoint
                    .shared_connection
                    .replace(Some(Rc::clone(&connection)));
            } else {
                self.connections.borrow_mut().push(Rc::clone(&connection));
            }
            return Ok(connection);
        }
    }

    /// Returns a connection with a valid drift report.
    pub async fn get_checked_connection(
        self: &Rc<Self>,
        policy: &RevisionPolicy,
    ) -> Result<CheckedConnection, CallError> {
        self.get_connection_for_call(policy, false).await
    }

    /// Returns a connection with a valid drift report, which must also be recent if `is_write`.
    ///
    /// If the connection turns out to have closed during the check, it is reopened once.
    pub async fn get_connection_for_call(
        self: &Rc<Self>,
        policy: &RevisionPolicy,
        is_write: bool,
    ) -> Result<CheckedConnection, CallError> {
        let mut has_reconnected = false;
        loop {
            let connection = self.get_connection(policy).await?;
            let report = if is_write {
                connection
                    .get_drift_report_for_write(&self.upstream, policy)
                    .await
            } else {
                connection
                    .get_drift_report(&self.upstream, policy, Freshness::AnyValid)
                    .await
            };
            if connection.is_open() || has_reconnected {
                return Ok(CheckedConnection {
                    connection,
                    report: report?,
                });
            }
            has_reconnected = true;
        }
    }

    /// Enforces `max_processes` before a client session starts its own stdio process, by closing
    /// the session that has been idle longest.
    fn evict_idle_process(self: &Rc<Self>, policy: &RevisionPolicy) -> Result<(), CallError> {
        let mut process_owners = self.upstream.list_sessions();
        process_owners.retain(|session| {
            let has_process =
                !session.connections.borrow().is_empty() || session.connecting.is_running();
            has_process && !Rc::ptr_eq(session, self)
        });
        let max_processes = policy.settings().max_processes;
        let is_limited = self.kind == SessionKind::Client
            && matches!(policy.upstream_config.endpoint, Endpoint::Stdio(_));
        if !is_limited || process_owners.len() < max_processes {
            return Ok(());
        }

        let idle_sessions = process_owners
            .iter()
            .filter(|session| !session.has_unfinished_work());
        let Some(oldest_session) = idle_sessions.min_by_key(|session| session.last_used_at.get())
        else {
            return Err(policy.build_unavailable_error(&format!(
                "has as many busy processes as `max_processes` allows ({max_processes})"
            )));
        };
        oldest_session.close();
        Ok(())
    }
}
