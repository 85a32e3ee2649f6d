//! The status of each server, derived from the stored monitor state, for the `status` command, the
//! dashboard and the metrics.
//!
//! The monitor periodically *polls* each server for its catalog. The *lock* is the file of approved
//! catalogs (*revisions*), and *drift* is a difference from it. A *surface digest* is a hash of
//! every served field of a catalog.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use toolkeel_platform::clock::now;
use toolkeel_project::{Project, Server};
use toolkeel_store::{
    Error, PeriodTotals, Store,
    time::{compute_window_start, format_timestamp, to_fractional_millis},
};

use crate::{command_line::format_command, drift_summary::DriftSummary, state::MonitorState};

/// A state is stale after this many poll intervals, which is more than the longest backoff.
const STALE_INTERVALS: u32 = 5;
/// Extra time before a state is stale, for a server that starts slowly.
const STALE_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// The totals are stored by hour, so the last day is the current hour and the 23 before it.
const LAST_DAY_WINDOW: Duration = Duration::from_hours(23);

/// The overall state of a server. The variants are ordered with the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ServerState {
    /// Consecutive polls have failed.
    Down,
    /// The live catalog differs from the lock.
    Drift,
    /// Monitoring is disabled, there is no recent poll, or a single poll has failed.
    Unchecked,
    /// The live catalog is as approved.
    Ok,
}

impl ServerState {
    /// All states, with the most urgent first.
    pub const ALL: [Self; 4] = [Self::Down, Self::Drift, Self::Unchecked, Self::Ok];

    /// Returns the name of the state in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Drift => "drift",
            Self::Unchecked => "unchecked",
            Self::Ok => "ok",
        }
    }
}

/// The status of one server, as it is printed in JSON.
#[derive(Serialize)]
pub struct ServerStatus {
    /// The name of the server.
    pub server: String,
    /// Its overall state.
    pub state: ServerState,
    /// A phrase that explains the state.
    pub summary: String,
    /// The timestamp at which the outage or the drift began.
    pub since: Option<String>,
    /// Whether its health or its catalog changes so often that alerts are suppressed.
    #[serde(rename = "flapping")]
    pub is_flapping: bool,
    /// The configured owner of the server.
    pub owner: Option<String>,
    /// The timestamp of the last poll.
    #[serde(rename = "checked")]
    pub last_polled_at: Option<String>,
    /// The latency of the last poll in milliseconds, if it succeeded.
    pub latency_ms: Option<f64>,
    /// The surface digest of the locked revision that is nearest to the live catalog.
    #[serde(rename = "revision")]
    pub revision_digest: Option<String>,
    /// The surface digest of the live catalog.
    #[serde(rename = "live")]
    pub live_digest: Option<String>,
    /// The drift at the last successful poll.
    pub drift: Option<DriftSummary>,
    /// The command that the operator should run.
    #[serde(rename = "next")]
    pub suggested_command: Option<String>,
    /// The calls and polls of the last 24 hours.
    pub last_day: PeriodTotals,
}

impl ServerStatus {
    /// Reads the status of `only_server` or of all servers, with the most urgent first.
    pub async fn load_all(
        store: &Store,
        project: &Project,
        only_server: Option<&str>,
    ) -> Result<Vec<Self>, Error> {
        let since = compute_window_start(LAST_DAY_WINDOW);
        let mut states;
        let mut totals;
        if let Some(name) = only_server {
            let hourly_totals = store.list_hourly_totals(only_server, since).await?;
            totals = BTreeMap::from([(name.to_owned(), hourly_totals.into_values().sum())]);
            let state = store.get_monitor_state(name).await?.state;
            states = BTreeMap::from([(name.to_owned(), state)]);
        } else {
            states = store.list_monitor_states().await?;
            totals = store.list_totals_by_server(since).await?;
        }

        let mut statuses = Vec::new();
        for (name, server) in &project.servers {
            if only_server.is_none_or(|selected| selected == name) {
                let state = states.remove(name).unwrap_or_default();
                let last_day = totals.remove(name).unwrap_or_default();
                statuses.push(Self::new(name, server, state, last_day));
            }
        }
        // Within a state, drift that needs a security review is first, and then the highest *class*
        // (severity).
        statuses.sort_by_key(|status| {
            let severity = status
                .drift
                .as_ref()
                .map(|drift| (drift.needs_security_review, drift.class()));
            (status.state, Reverse(severity))
        });
        Ok(statuses)
    }

    fn new(name: &str, server: &Server, stored: MonitorState, last_day: PeriodTotals) -> Self {
        let assessment = if server.monitoring.is_enabled {
            Assessment::from_state(name, &stored, server.monitoring.interval, now())
        } else {
            Assessment::from_unchecked_summary("monitoring is disabled for it".to_owned())
        };
        let was_polled = stored.was_polled();

        Self {
            server: name.to_owned(),
            state: assessment.state,
            summary: assessment.summary,
            since: assessment.since.map(format_timestamp),
            is_flapping: stored.is_flapping() && assessment.state != ServerState::Unchecked,
            owner: server.owner.clone(),
            last_polled_at: was_polled.then(|| format_timestamp(stored.last_polled_at)),
            latency_ms: stored.latency.map(to_fractional_millis),
            revision_digest: stored.revision_digest,
            live_digest: stored.live_digest,
            drift: stored.drift,
            suggested_command: assessment.suggested_command,
            last_day,
        }
    }
}

/// The state of a server, with the fields of its status that depend on that state.
struct Assessment {
    state: ServerState,
    summary: String,
    since: Option<Timestamp>,
    suggested_command: Option<String>,
}

impl Assessment {
    fn from_unchecked_summary(summary: String) -> Self {
        Self {
            state: ServerState::Unchecked,
            summary,
            since: None,
            suggested_command: None,
        }
    }

    fn from_state(
        server: &str,
        stored: &MonitorState,
        poll_interval: Duration,
        now: Timestamp,
    ) -> Self {
        if !stored.was_polled() {
            return Self::from_unchecked_summary(
                "not polled yet; `toolkeel serve` polls each locked server".to_owned(),
            );
        }
        let age = Duration::try_from(now.duration_since(stored.last_polled_at)).unwrap_or_default();
        if age > poll_interval * STALE_INTERVALS + STALE_GRACE_PERIOD {
            return Self::from_unchecked_summary(format!(
                "last poll was at {}, more than {STALE_INTERVALS} intervals ago; last result: {}",
                format_timestamp(stored.last_polled_at),
                stored.describe_fault().as_deref().unwrap_or("as approved")
            ));
        }

        match (&stored.last_error, &stored.drift) {
            (Some(error), _) if stored.down_since.is_some() => Self {
                state: ServerState::Down,
                summary: error.clone(),
                since: stored.down_since,
                suggested_command: Some(format_command(&["check", server])),
            },
            (_, Some(drift)) => Self {
                state: ServerState::Drift,
                summary: drift.format_description(),
                since: stored.drift_since,
                suggested_command: Some(drift.suggest_command(server)),
            },
            // One failed poll does not confirm an outage.
            (Some(error), None) => Self::from_unchecked_summary(error.clone()),
            (None, None) => Self {
                state: ServerState::Ok,
                summary: "as approved".to_owned(),
                since: None,
                suggested_command: None,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns the state at `now_millis` of a server that is polled every second.
    ///
    /// `stored_json` is a `MonitorState`: `checked` is the time of the last poll in milliseconds,
    /// `problem` is its error, and `down_since` is set after two consecutive failures.
    fn assess_state(stored_json: Value, now_millis: i64) -> ServerState {
        let now = Timestamp::from_millisecond(now_millis).unwrap();
        let stored = serde_json::from_value(stored_json).unwrap();
        Assessment::from_state("crm", &stored, Duration::from_secs(1), now).state
    }

    #[test]
    fn server_is_unchecked_after_five_intervals_and_ten_seconds() {
        // The last poll was at 1 ms, and the state is stale after 5 * 1,000 + 10,000 ms more.
        assert_eq!(assess_state(json!({"checked": 1}), 15_001), ServerState::Ok);
        assert_eq!(
            assess_state(json!({"checked": 1}), 15_002),
            ServerState::Unchecked
        );
    }

    #[test]
    fn failing_server_is_down_only_once_the_outage_is_confirmed() {
        let mut stored_json = json!({"checked": 1, "problem": "refused"});
        assert_eq!(assess_state(stored_json.clone(), 1), ServerState::Unchecked);
        stored_json["down_since"] = 1.into();
        assert_eq!(assess_state(stored_json, 1), ServerState::Down);
    }

    #[test]
    fn state_names_match_their_json() {
        let expected = ["down", "drift", "unchecked", "ok"];
        assert_eq!(ServerState::ALL.map(ServerState::name), expected);
        assert_eq!(json!(ServerState::ALL), json!(expected));
    }

    #[test]
    fn server_status_keeps_its_output_keys() {
        let status = ServerStatus {
            server: "crm".to_owned(),
            state: ServerState::Ok,
            summary: "text".to_owned(),
            since: None,
            is_flapping: false,
            owner: None,
            last_polled_at: Some("noon".to_owned()),
            latency_ms: Some(1.5),
            revision_digest: Some("d1".to_owned()),
            live_digest: Some("d2".to_owned()),
            drift: None,
            suggested_command: None,
            last_day: PeriodTotals::default(),
        };
        let expected = concat!(
            r#"{"server":"crm","state":"ok","summary":"text","since":null,"flapping":false,"#,
            r#""owner":null,"checked":"noon","latency_ms":1.5,"revision":"d1","live":"d2","#,
            r#""drift":null,"next":null,"#,
            r#""last_day":{"calls":0,"errors":0,"checks":0,"failed_checks":0,"check_micros":0}}"#,
        );
        assert_eq!(json!(status).to_string(), expected);
    }
}
