//! The monitor's state for one server, and how each poll changes it. The module does no I/O. The
//! state is kept in the store, so that a change raises one alert across restarts and replicas.
//!
//! A *poll* reads the server's live catalog. The *lock* is the file of approved catalogs
//! (*revisions*), each identified by its *surface digest*, a hash of every served field. A
//! difference from the lock is *drift*, and each change in it is a *finding*. A finding is
//! *critical* if it is breaking or concerns security. *Replicas* are gateways that share the store,
//! and their locks can differ.
//!
//! Health and catalog are two independent state machines. Each alert in the tables first goes
//! through that machine's [`FlapDetector`], which may replace or suppress it if the state changes
//! too often (*flapping*). Its *window* is the last 120 poll intervals. A suppressed alert stays
//! pending, and is sent once the server is stable if it still applies.
//!
//! | Health | Poll | Next state | History event | Alert |
//! |---|---|---|---|---|
//! | Up | Fails | Failing | | |
//! | Failing | Succeeds | Up | | |
//! | Failing | Fails | Down | `down` | `down` |
//! | Down | Succeeds | Up | `up` | `recovered` |
//!
//! A failed poll leaves the catalog state unchanged. Each change of the live catalog's digest also
//! adds a `catalog` event to the history.
//!
//! | Catalog | Successful poll | Next state | Alert |
//! |---|---|---|---|
//! | Approved | Has findings, and a new catalog or unreported findings | Drift | The drift's kind |
//! | Approved | Has reported findings for the same catalog (another lock) | Drift | |
//! | Drift | Has other findings, and a new catalog | Drift | The drift's kind |
//! | Drift | Has unreported findings, at least as many as before | Drift | The drift's kind |
//! | Drift | Has the same findings, or fewer for the same catalog | Drift | |
//! | Drift | Has no findings | Approved | |
//! | Drift | Has no findings, but another replica's callers see the drift | Drift | |

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolkeel_contract::{ChangeClass, Digest, Finding};
use toolkeel_project::AlertKind;
use toolkeel_store::time::as_integer;

use crate::{
    drift_summary::DriftSummary,
    flap_detector::{AlertDecision, FlapDetector, PollTime},
};

/// A server is down after this many consecutive failed polls.
const DOWN_FAILURE_COUNT: u32 = 2;
/// The number of earlier drift alerts that are kept when another is sent.
const MAX_SENT_ALERTS: usize = 16;
const MAX_CRITICAL_FINDINGS: usize = 200;
/// Limits the alerts for new critical findings, because a server may break something new at every
/// poll.
const MAX_CRITICAL_ALERTS_IN_WINDOW: usize = 10;
/// A report of session-specific drift overrides other replicas' polls for this many intervals.
const REPLICA_REPORT_INTERVALS: u32 = 3;

const HEALTH_ALERT_KINDS: [AlertKind; 2] = [AlertKind::Down, AlertKind::Recovered];
const CATALOG_ALERT_KINDS: [AlertKind; 4] = [
    AlertKind::Drift,
    AlertKind::Poisoning,
    AlertKind::PinBroken,
    AlertKind::WrapperStale,
];

/// What the state machine needs to know about a successful poll.
pub(crate) struct PollSuccess {
    /// The surface digest of the live catalog.
    pub live_digest: String,
    /// The surface digest of the locked revision that is nearest to the live catalog.
    pub revision_digest: String,
    /// A digest that changes whenever the findings do.
    pub findings_digest: String,
    /// The summary of the findings, or `None` if there are none.
    pub drift: Option<DriftSummary>,
    /// The result of [`digest_critical_findings`].
    pub critical_findings: BTreeSet<String>,
    /// How long the poll took.
    pub latency: Duration,
    /// The replica that made the poll.
    pub replica_id: String,
    /// Whether the server shows this catalog only to the sessions of that replica's callers.
    pub is_session_specific: bool,
}

/// A consequence of a poll, which becomes an event in the server's history.
#[derive(Debug, PartialEq)]
pub(crate) enum Transition {
    /// The live catalog has another digest. This is not an alert.
    CatalogChanged,
    /// The server has gone down. This is not an alert.
    Down,
    /// The server is up again. This is not an alert.
    Recovered,
    /// An alert of this kind is to be sent.
    Alert(AlertKind),
    /// A `flapping` alert is to be sent, in place of alerts of these kinds.
    Flapping(&'static [AlertKind]),
}

/// A drift for which an alert was sent, or is about to be.
#[derive(Deserialize, Serialize)]
struct SentAlert {
    #[serde(rename = "key")]
    findings_digest: String,
    #[serde(rename = "difference")]
    drift: DriftSummary,
    #[serde(rename = "grave")]
    critical_findings: BTreeSet<String>,
    #[serde(rename = "time", with = "as_integer")]
    sent_at: Timestamp,
}

/// The replica whose callers alone are shown a drift. It is stored as an array of two items.
#[derive(Clone, Deserialize, Serialize)]
#[serde(from = "StoredReplica", into = "StoredReplica")]
struct ReportingReplica {
    replica_id: String,
    reported_at: Timestamp,
}

/// The stored array of a [`ReportingReplica`].
#[derive(Deserialize, Serialize)]
struct StoredReplica(String, #[serde(with = "as_integer")] Timestamp);

impl From<StoredReplica> for ReportingReplica {
    fn from(StoredReplica(replica_id, reported_at): StoredReplica) -> Self {
        Self {
            replica_id,
            reported_at,
        }
    }
}

impl From<ReportingReplica> for StoredReplica {
    fn from(replica: ReportingReplica) -> Self {
        Self(replica.replica_id, replica.reported_at)
    }
}

/// Everything that the monitor knows about one server, stored as JSON in `watches.watch`.
///
/// A missing key reads as its default, so changing a serialized name would send alerts again.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct MonitorState {
    /// The time of the last poll, or the Unix epoch before the first.
    #[serde(rename = "checked", with = "as_integer")]
    pub last_polled_at: Timestamp,
    #[serde(rename = "failures")]
    consecutive_failures: u32,
    /// The error message of the last poll, if it failed.
    #[serde(rename = "problem")]
    pub last_error: Option<String>,
    /// When the current outage was confirmed.
    #[serde(rename = "down_since", with = "as_integer")]
    pub down_since: Option<Timestamp>,
    /// The latency of the last poll, if it succeeded.
    #[serde(rename = "micros", with = "as_integer")]
    pub latency: Option<Duration>,
    /// The surface digest of the catalog at the last successful poll.
    #[serde(rename = "live")]
    pub live_digest: Option<String>,
    /// The surface digest of the locked revision that is nearest to that catalog.
    #[serde(rename = "revision")]
    pub revision_digest: Option<String>,
    /// The digest of the findings for that catalog.
    #[serde(rename = "key")]
    pub findings_digest: String,
    /// The summary of those findings, or `None` if the catalog is as approved.
    #[serde(rename = "difference")]
    pub drift: Option<DriftSummary>,
    /// Since when the catalog has continuously differed from the lock.
    #[serde(rename = "drift_since", with = "as_integer")]
    pub drift_since: Option<Timestamp>,
    #[serde(rename = "witness")]
    reporting_replica: Option<ReportingReplica>,
    /// Whether the last health alert was `down`, and not `recovered`.
    #[serde(rename = "is_said_down")]
    down_alert_sent: bool,
    /// Whether the current drift still needs an alert.
    #[serde(rename = "is_drift_untold")]
    drift_alert_pending: bool,
    /// The recent drift alerts, newest first.
    #[serde(rename = "told")]
    sent_alerts: Vec<SentAlert>,
    #[serde(rename = "health")]
    health_flap_detector: FlapDetector,
    #[serde(rename = "catalog")]
    catalog_flap_detector: FlapDetector,
}

/// Returns a short digest of the rule and the location of each breaking or security finding.
pub(crate) fn digest_critical_findings(findings: &[Finding]) -> BTreeSet<String> {
    let is_critical = |finding: &&Finding| {
        finding.class() == ChangeClass::Breaking || finding.security_category.is_some()
    };
    let digest_finding = |finding: &Finding| {
        let entry_id = finding.subject.entry().map(|(_section, id)| id);
        Digest::from_json(&json!([finding.rule.id, entry_id, finding.path])).to_short_string()
    };
    findings
        .iter()
        .filter(is_critical)
        .take(MAX_CRITICAL_FINDINGS)
        .map(digest_finding)
        .collect()
}

impl MonitorState {
    /// Returns whether the server has ever been polled.
    pub fn was_polled(&self) -> bool {
        self.last_polled_at > Timestamp::UNIX_EPOCH
    }

    /// Returns whether the server's health or its catalog is flapping.
    pub fn is_flapping(&self) -> bool {
        self.health_flap_detector.is_flapping() || self.catalog_flap_detector.is_flapping()
    }

    /// Describes the error of the last poll, or else the drift. Returns `None` if there is neither.
    pub fn describe_fault(&self) -> Option<String> {
        let describe_drift = || self.drift.as_ref().map(DriftSummary::format_description);
        self.last_error.clone().or_else(describe_drift)
    }

    /// Applies the `result` of a poll, whose error is a message. Returns the transitions in order.
    pub fn apply_poll(
        &mut self,
        result: Result<PollSuccess, String>,
        time: PollTime,
    ) -> Vec<Transition> {
        self.last_polled_at = time.now;
        self.last_error = result.as_ref().err().cloned();
        self.latency = result.as_ref().ok().map(|poll| poll.latency);

        let mut transitions = self.update_health(time);
        if let Ok(poll) = result {
            transitions.extend(self.update_catalog(poll, time));
        }
        transitions
    }

    fn update_health(&mut self, time: PollTime) -> Vec<Transition> {
        self.consecutive_failures = if self.last_error.is_some() {
            self.consecutive_failures.saturating_add(1)
        } else {
            0
        };
        let is_down = self.consecutive_failures >= DOWN_FAILURE_COUNT;
        let has_changed = is_down != self.down_since.is_some();
        self.down_since = is_down.then(|| self.down_since.unwrap_or(time.now));
        self.health_flap_detector.record_poll(time, has_changed);

        let mut transitions = Vec::new();
        if has_changed {
            transitions.push(if is_down {
                Transition::Down
            } else {
                Transition::Recovered
            });
        }
        // This is not `has_changed`, so that a suppressed alert is tried again at each poll.
        if is_down != self.down_alert_sent {
            transitions.extend(self.decide_health_alert(is_down, time));
        }
        transitions
    }

    fn decide_health_alert(&mut self, is_down: bool, time: PollTime) -> Option<Transition> {
        match self.health_flap_detector.decide_alert(time, false) {
            AlertDecision::Send => {
                self.down_alert_sent = is_down;
                let kind = if is_down {
                    AlertKind::Down
                } else {
                    AlertKind::Recovered
                };
                Some(Transition::Alert(kind))
            }
            AlertDecision::SendFlapping => Some(Transition::Flapping(&HEALTH_ALERT_KINDS)),
            AlertDecision::Suppress => None,
        }
    }

    fn update_catalog(&mut self, poll: PollSuccess, time: PollTime) -> Vec<Transition> {
        // This replica cannot see that drift. Applying its poll would make the state alternate.
        if poll.drift.is_none() && self.is_reported_by_another_replica(&poll.replica_id, time) {
            return Vec::new();
        }
        // While the catalog is flapping, alerts are kept beyond the window, because
        // `bypasses_flap_detection` compares each new drift with them.
        let is_flapping = self.catalog_flap_detector.is_flapping();
        self.sent_alerts
            .retain(|alert| is_flapping || time.is_in_window(alert.sent_at));

        let is_new_catalog = self.live_digest.as_ref() != Some(&poll.live_digest);
        let was_alerted = self
            .sent_alerts
            .iter()
            .any(|alert| alert.findings_digest == poll.findings_digest);
        let is_new_drift = self.is_new_drift(&poll, is_new_catalog, was_alerted);
        self.catalog_flap_detector
            .record_poll(time, is_new_catalog || is_new_drift);

        let has_drift = poll.drift.is_some();
        self.drift_since = has_drift.then(|| self.drift_since.unwrap_or(time.now));
        self.drift_alert_pending = has_drift && (self.drift_alert_pending || is_new_drift);
        self.reporting_replica = poll.is_session_specific.then_some(ReportingReplica {
            replica_id: poll.replica_id,
            reported_at: time.now,
        });
        self.live_digest = Some(poll.live_digest);
        self.revision_digest = Some(poll.revision_digest);
        self.findings_digest = poll.findings_digest;
        self.drift = poll.drift;

        let mut transitions = Vec::new();
        if is_new_catalog {
            transitions.push(Transition::CatalogChanged);
        }
        if self.drift_alert_pending
            && let Some(drift) = self.drift.clone()
        {
            let alert = SentAlert {
                findings_digest: self.findings_digest.clone(),
                drift,
                critical_findings: poll.critical_findings,
                sent_at: time.now,
            };
            // A suppressed repeat is no longer a new drift at later polls, so it is sent once the
            // server is stable.
            let is_repeat = is_new_drift && was_alerted;
            transitions.extend(self.decide_drift_alert(alert, is_repeat, time));
        }
        transitions
    }

    /// Returns whether another replica has recently reported a drift that only its callers see.
    fn is_reported_by_another_replica(&self, replica_id: &str, time: PollTime) -> bool {
        self.reporting_replica.as_ref().is_some_and(|reporter| {
            reporter.replica_id != replica_id
                && time.is_within(REPLICA_REPORT_INTERVALS, reporter.reported_at)
        })
    }

    /// Returns whether the findings of `poll` come from a change of the server. They also change
    /// when a part of the drift is approved, or a replica with another lock polls.
    fn is_new_drift(&self, poll: &PollSuccess, is_new_catalog: bool, was_alerted: bool) -> bool {
        let Some(new_drift) = &poll.drift else {
            return false;
        };
        let has_shrunk = self
            .drift
            .as_ref()
            .is_some_and(|old_drift| new_drift.finding_count < old_drift.finding_count);
        let has_unreported_findings = !was_alerted && !has_shrunk;
        self.findings_digest != poll.findings_digest && (is_new_catalog || has_unreported_findings)
    }

    fn decide_drift_alert(
        &mut self,
        alert: SentAlert,
        is_repeat: bool,
        time: PollTime,
    ) -> Option<Transition> {
        let decision = if self.bypasses_flap_detection(&alert, time) {
            AlertDecision::Send
        } else {
            self.catalog_flap_detector.decide_alert(time, is_repeat)
        };

        match decision {
            AlertDecision::Suppress => None,
            AlertDecision::SendFlapping => {
                // The receivers already have the alert for a repeated drift, so only a new one
                // stays pending.
                self.drift_alert_pending = !is_repeat;
                Some(Transition::Flapping(&CATALOG_ALERT_KINDS))
            }
            AlertDecision::Send => {
                let kind = alert.drift.kind;
                self.drift_alert_pending = false;
                self.sent_alerts.truncate(MAX_SENT_ALERTS);
                self.sent_alerts.insert(0, alert);
                Some(Transition::Alert(kind))
            }
        }
    }

    /// Returns whether `alert` is sent even if the catalog is flapping: it is more severe than each
    /// recent alert, or has a critical finding that none of them had.
    fn bypasses_flap_detection(&self, alert: &SentAlert, time: PollTime) -> bool {
        let sent_alerts = &self.sent_alerts;
        // Without a recent alert to compare with, the flap detector decides.
        if sent_alerts.is_empty() {
            return false;
        }
        if !sent_alerts
            .iter()
            .any(|sent| sent.drift.is_at_least_as_severe(&alert.drift))
        {
            return true;
        }

        let has_new_critical_finding = alert.critical_findings.iter().any(|digest| {
            sent_alerts
                .iter()
                .all(|sent| !sent.critical_findings.contains(digest))
        });
        let count_in_window = sent_alerts
            .iter()
            .filter(|sent| time.is_in_window(sent.sent_at))
            .count();
        has_new_critical_finding && count_in_window < MAX_CRITICAL_ALERTS_IN_WINDOW
    }
}

#[cfg(test)]
mod tests;
