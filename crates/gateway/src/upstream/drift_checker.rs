//! Decides when a connection's catalog is read and compared with the lock, and caches the report.
//!
//! A cached report is invalid after a configuration reload, a list-changed notification or a call
//! of `invalidate_drift_check`. The next call then waits for a new check. Periodic checks run in
//! the background, and calls do not wait for them.
//!
//! The *lock* has the approved *revisions* of the server's catalog, and *drift* is any difference
//! between the live catalog and the nearest revision. A *section* is one list of the catalog:
//! tools, prompts or resource templates. The *monitor* polls servers on connections of its own.
//!
//! A `policy` is one revision with the *endpoint* (command or URL) that serves it. A *finding* is
//! one reported difference, and a *suppression* is a configured exception for it.

mod schedule;

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use serde_json::Value;
use tokio::{sync::Notify, task::spawn_blocking, time::timeout};
use toolkeel_contract::Section;
use toolkeel_mcp::Error;
use toolkeel_policy::CallError;
use toolkeel_protocol::protocol_version::{LEGACY_VERSIONS, build_full_capabilities};

pub(super) use self::schedule::run_drift_check_loop;
use super::{SharedReport, Upstream, UpstreamConnection};
use crate::{
    config::UpstreamConfig,
    drift::{DriftEvent, DriftReport, HEALTH_KEY, digest_report_inputs},
    revisions::RevisionPolicy,
    session::SessionKind,
    single_flight::SingleFlight,
};

/// The drift-check state of one connection.
pub(super) struct DriftChecker {
    cached_check: RefCell<Option<CachedDriftCheck>>,
    single_flight: SingleFlight,
    /// How many times the cached check has been invalidated, for example by a failed request.
    invalidation_count: Cell<u64>,
    /// Whether the upstream has returned different bytes for the same catalog, so that comparing
    /// bytes is useless.
    has_unstable_response: Cell<bool>,
    /// The number of check intervals since the last client request. Periodic checks stop at a
    /// limit.
    idle_interval_count: Cell<u32>,
    /// For each section, whether clients have yet to be notified of a change.
    pending_list_changes: Cell<[bool; Section::ALL.len()]>,
    list_changed: Rc<Notify>,
    session_kind: SessionKind,
}

/// A report, with the state of the connection for which it is valid.
struct CachedDriftCheck {
    config: Arc<UpstreamConfig>,
    /// The transport's counter that increases whenever the server's lists may have changed.
    list_generation: u64,
    /// The count at the start of the check, so that an invalidation during the check also applies
    /// to its report.
    invalidation_count: u64,
    started_at: Instant,
    report: Rc<DriftReport>,
}

/// Which cached report a caller accepts instead of a new check.
#[derive(Clone, Copy)]
pub(crate) enum Freshness {
    /// Any report that has not been invalidated.
    AnyValid,
    /// A valid report whose check started at this instant or later.
    StartedAfter(Instant),
    /// No report. The whole catalog is compared again, which also detects an expired suppression.
    Recompute,
}

impl DriftChecker {
    /// Creates a checker that wakes [`run_drift_check_loop`] through `list_changed`.
    pub fn new(list_changed: Rc<Notify>, session_kind: SessionKind) -> Self {
        Self {
            cached_check: RefCell::default(),
            single_flight: SingleFlight::default(),
            invalidation_count: 0.into(),
            has_unstable_response: false.into(),
            idle_interval_count: 0.into(),
            pending_list_changes: Cell::default(),
            list_changed,
            session_kind,
        }
    }

    /// Handles the notification `method` if it is about the catalog, and returns whether it was.
    pub fn handle_notification(&self, method: &str) -> bool {
        let section = match method {
            "notifications/tools/list_changed" => Section::Tools,
            "notifications/prompts/list_changed" => Section::Prompts,
            _ => return false,
        };
        self.queue_list_changed(section);
        true
    }

    fn queue_list_changed(&self, section: Section) {
        let mut pending_changes = self.pending_list_changes.get();
        pending_changes[section as usize] = true;
        self.pending_list_changes.set(pending_changes);
        self.list_changed.notify_one();
    }

    /// Caches `check`, and queues a notification for each list that it changes for clients.
    fn store_check(&self, check: CachedDriftCheck, policy: &RevisionPolicy) {
        let report = Rc::clone(&check.report);
        let Some(previous) = self.cached_check.replace(Some(check)) else {
            return;
        };
        // A reload sends its own notifications, so only a change under one configuration counts.
        let has_other_revision = Arc::ptr_eq(&previous.config, &policy.upstream_config)
            && previous.report.revision != report.revision;
        for section in Section::ALL {
            let is_listed = || section == Section::Tools || !policy.entries(section).is_empty();
            let has_other_omissions =
                previous.report.list_unlisted_names(section) != report.list_unlisted_names(section);
            if has_other_omissions || (has_other_revision && is_listed()) {
                self.queue_list_changed(section);
            }
        }
    }
}

impl UpstreamConnection {
    /// Whether the connection serves `policy`, and its last check had findings.
    pub(super) fn has_reported_drift(&self, policy: &RevisionPolicy) -> bool {
        self.matches_config(policy)
            && self
                .drift_checker
                .cached_check
                .borrow()
                .as_ref()
                .is_some_and(|check| check.report.has_findings())
    }

    /// Whether the last check is still valid, and had no findings.
    pub(super) fn has_clean_report(&self, policy: &RevisionPolicy) -> bool {
        self.find_cached_report(policy, Freshness::AnyValid)
            .is_some_and(|report| !report.has_findings())
    }

    /// Returns the instant at which the last check started.
    pub(super) fn get_last_check_start(&self) -> Option<Instant> {
        self.drift_checker
            .cached_check
            .borrow()
            .as_ref()
            .map(|check| check.started_at)
    }

    fn find_cached_report(
        &self,
        policy: &RevisionPolicy,
        freshness: Freshness,
    ) -> Option<Rc<DriftReport>> {
        let cached_check = self.drift_checker.cached_check.borrow();
        let check = cached_check.as_ref()?;
        let is_valid = Arc::ptr_eq(&check.config, &policy.upstream_config)
            && check.list_generation == self.transport.list_generation()
            && check.invalidation_count == self.drift_checker.invalidation_count.get();
        let is_recent = match freshness {
            Freshness::AnyValid => true,
            Freshness::StartedAfter(instant) => check.started_at >= instant,
            Freshness::Recompute => false,
        };
        (is_valid && is_recent).then(|| Rc::clone(&check.report))
    }

    /// Returns the report for a client's request. It runs a check unless the cached report
    /// satisfies `freshness`.
    pub async fn get_drift_report(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        freshness: Freshness,
    ) -> Result<Rc<DriftReport>, CallError> {
        self.drift_checker.idle_interval_count.set(0);
        match self.find_cached_report(policy, freshness) {
            Some(report) => Ok(report),
            None => Box::pin(self.refresh_report(upstream, policy, freshness)).await,
        }
    }

    /// Makes the next call wait for a new check.
    pub fn invalidate_drift_check(&self) {
        self.drift_checker
            .invalidation_count
            .update(|count| count + 1);
    }

    /// Whether a check is running.
    pub fn is_checking_drift(&self) -> bool {
        self.drift_checker.single_flight.is_running()
    }

    /// Runs a check, unless a concurrent one produces a report that satisfies `freshness`.
    pub(super) async fn refresh_report(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        freshness: Freshness,
    ) -> Result<Rc<DriftReport>, CallError> {
        let call_error = policy.build_unavailable_error(
            "does not list its tools, so they cannot be compared with the lock",
        );
        let check = async {
            if let Some(report) = self.find_cached_report(policy, freshness) {
                return Ok(report);
            }
            let started_at = Instant::now();
            let result = match freshness {
                Freshness::StartedAfter(_) => self.revalidate_report(upstream, policy).await,
                Freshness::AnyValid | Freshness::Recompute => {
                    self.run_drift_check(upstream, policy).await
                }
            };
            result.map_err(|error| {
                self.handle_check_failure(upstream, policy, &error, started_at);
                call_error.clone()
            })
        };
        self.drift_checker
            .single_flight
            .run_exclusive(check, call_error.clone())
            .await
    }

    fn handle_check_failure(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        error: &Error,
        started_at: Instant,
    ) {
        self.invalidate_drift_check();
        // An upstream that is only busy must not lose its calls in flight.
        if matches!(error, Error::Timeout(_)) && !self.transport.has_pending_requests() {
            self.close();
        }
        // A server that has only forgotten the MCP session is not down.
        if !matches!(error, Error::SessionLost) {
            policy
                .endpoint
                .circuit_breaker
                .record_failure(started_at, Instant::now());
            let message = format!("{error}; {}", error.help());
            upstream.record_failure(&policy.endpoint, self.drift_checker.session_kind, &message);
        }
    }

    /// Keeps the cached report if the upstream's lists have the same bytes, which avoids parsing.
    async fn revalidate_report(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
    ) -> Result<Rc<DriftReport>, Error> {
        let checker = &self.drift_checker;
        let previous_report = match self.find_cached_report(policy, Freshness::AnyValid) {
            Some(report) if !checker.has_unstable_response.get() => report,
            _ => return self.run_drift_check(upstream, policy).await,
        };
        let started_at = Instant::now();
        let read_timeout = upstream.get_startup_timeout(&policy.upstream_config);
        let is_unchanged = timeout(read_timeout, self.transport.is_catalog_unchanged())
            .await
            .map_err(|_| Error::Timeout(read_timeout))?;
        if is_unchanged {
            if let Some(check) = checker.cached_check.borrow_mut().as_mut() {
                check.started_at = started_at;
            }
            // The report may have been invalidated while the lists were being read.
            if let Some(report) = self.find_cached_report(policy, Freshness::AnyValid) {
                return Ok(report);
            }
        }

        let report = self.run_drift_check(upstream, policy).await?;
        // Different bytes with the same digest mean that the server's serialization varies.
        if !is_unchanged {
            checker
                .has_unstable_response
                .set(report.input_digest == previous_report.input_digest);
        }
        Ok(report)
    }

    /// Reads the whole catalog, compares it with the lock, and caches the report.
    async fn run_drift_check(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
    ) -> Result<Rc<DriftReport>, Error> {
        let started_at = Instant::now();
        let invalidation_count = self.drift_checker.invalidation_count.get();
        let read_timeout = upstream.get_startup_timeout(&policy.upstream_config);
        let read_catalog = async || {
            timeout(read_timeout, self.transport.read_catalog())
                .await
                .unwrap_or(Err(Error::Timeout(read_timeout)))
        };
        let mut document = match read_catalog().await {
            Err(error) if self.try_recover(&error).await => read_catalog().await?,
            result => result?,
        };
        let list_generation = self.transport.list_generation();
        policy.endpoint.circuit_breaker.record_success();

        // A server that wraps a command-line program has also drifted if that program has changed.
        document[HEALTH_KEY] = self.fetch_wrapper_health(upstream, policy, &document).await;
        let report = self.compute_report(upstream, policy, document).await?;
        policy
            .endpoint
            .last_revision_digest
            .set(Some(report.observation.revision_digest));
        let check = CachedDriftCheck {
            config: Arc::clone(&policy.upstream_config),
            list_generation,
            invalidation_count,
            started_at,
            report: Rc::clone(&report),
        };
        self.drift_checker.store_check(check, policy);
        Ok(report)
    }

    /// Diffs the catalog `document` on a blocking thread, unless the endpoint's shared report has
    /// the same inputs.
    async fn compute_report(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        document: Value,
    ) -> Result<Rc<DriftReport>, Error> {
        // A server may hide tools from a client that lacks a capability, so such clients share a
        // separate report. Index 0 is the newest legacy protocol version.
        let has_reduced_capabilities =
            !self.matches_capabilities(&build_full_capabilities(LEGACY_VERSIONS[0]));
        let report_cache = if has_reduced_capabilities {
            &policy.endpoint.reduced_capability_report
        } else {
            &policy.endpoint.full_capability_report
        };
        let shared_report = report_cache
            .borrow()
            .clone()
            .filter(|shared| Arc::ptr_eq(&shared.config, &policy.upstream_config));
        let shared_input_digest = shared_report
            .as_ref()
            .map(|shared| shared.report.input_digest);

        let config = Arc::clone(&policy.upstream_config);
        let secrets = Arc::clone(&upstream.context.secrets);
        let diff_task = spawn_blocking(move || {
            let input_digest = digest_report_inputs(&document, has_reduced_capabilities);
            if Some(input_digest) == shared_input_digest {
                return None;
            }
            Some(DriftReport::compute_for_catalog(
                &config,
                document,
                input_digest,
                has_reduced_capabilities,
                &secrets,
            ))
        });
        let Some(result) = diff_task.await.map_err(build_catalog_error)? else {
            return shared_report
                .map(|shared| shared.report)
                .ok_or(Error::CatalogUnstable);
        };
        let (report, event) = result.map_err(build_catalog_error)?;

        self.log_new_report(upstream, policy, &report, event);
        if self.drift_checker.session_kind != SessionKind::Monitor {
            // This wakes the monitor, so that it does not wait for its next poll.
            upstream.catalog_changed.notify_one();
        }
        let report = Rc::new(report);
        report_cache.replace(Some(SharedReport {
            config: Arc::clone(&policy.upstream_config),
            report: Rc::clone(&report),
        }));
        Ok(report)
    }

    fn log_new_report(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        report: &DriftReport,
        event: Option<DriftEvent>,
    ) {
        if let Some(event) = event {
            let viewer = if self.drift_checker.session_kind == SessionKind::Monitor {
                "the monitor"
            } else {
                "this client"
            };
            upstream.log_message(&format!(
                "the catalog served to {viewer} differs from the lock ({}); run {}",
                event.class,
                policy.format_command("check")
            ));
            upstream
                .context
                .call_log
                .record_drift(policy.server_name(), event);
        }
        if report.revision != policy.upstream_config.newest_revision() {
            let digest = report.observation.revision_digest.to_short_string();
            upstream.log_message(&format!(
                "the server runs revision {digest}, which is not the newest in the lock"
            ));
        }
    }
}

fn build_catalog_error(cause: impl Display) -> Error {
    Error::Protocol(format!("its catalog cannot be used: {cause}"))
}
