//! Turns the transitions of a poll into history events and alerts.
//!
//! A *poll* reads a server's live catalog, and a *transition* is a change that the monitor's state
//! machine derives from it. *Drift* is a difference between that catalog and the nearest *revision*
//! (approved catalog). A server is *flapping* when it changes state so often that one alert
//! replaces the individual ones.

use serde::Serialize;
use serde_json::json;
use toolkeel_contract::Digest;
use toolkeel_gateway::{CatalogObservation, ServerConfigSnapshot};
use toolkeel_project::AlertKind;
use toolkeel_store::{Error, Event, generate_random_hex, time::format_timestamp};

use crate::{
    alert::Alert,
    command_line::format_command,
    context::MonitorContext,
    drift_alert::build_drift_alert,
    drift_summary::DriftSummary,
    pending_drift::PendingDrift,
    state::{MonitorState, Transition},
};

/// The stored subject of every alert that a poll raises.
///
/// A subject marks an event as an alert, and is the key of its cooldown. These alerts have no
/// cooldown, because the state machine already limits them.
const POLL_ALERT_SUBJECT: &str = "watch";

/// The stored JSON of a history event that is not an alert.
#[derive(Serialize)]
struct HistoryPayload<'a> {
    id: &'a str,
    kind: &'a str,
    time: String,
    server: &'a str,
    title: &'a str,
    #[serde(flatten)]
    catalog: Option<CatalogFields<'a>>,
}

/// The additional fields of a `catalog` event.
#[derive(Serialize)]
struct CatalogFields<'a> {
    #[serde(rename = "live")]
    live_digest: Option<&'a str>,
    #[serde(rename = "revision")]
    revision_digest: Option<&'a str>,
    class: Option<&'a str>,
}

/// Everything that is known about a server immediately after a poll.
pub(crate) struct EventBuilder<'a> {
    /// The monitor's shared state, which has the webhooks.
    pub context: &'a MonitorContext,
    /// The name of the server.
    pub server: &'a str,
    /// The configuration under which the server was polled.
    pub config: &'a ServerConfigSnapshot,
    /// The monitor state after the poll.
    pub state: &'a MonitorState,
    /// The drifted catalog and its impact on clients, if the impact was computed for this poll.
    pub drift: Option<(&'a CatalogObservation, PendingDrift)>,
}

impl EventBuilder<'_> {
    /// Builds one event for each of `transitions`.
    pub fn build_events(&self, transitions: &[Transition]) -> Result<Vec<Event>, Error> {
        transitions
            .iter()
            .map(|transition| self.build_event(transition))
            .collect()
    }

    fn build_event(&self, transition: &Transition) -> Result<Event, Error> {
        // A random id of 16 bytes is sufficient, because only one replica's poll is recorded.
        let id = generate_random_hex::<16>()?;
        Ok(match transition {
            Transition::Alert(kind) => {
                self.build_alert(*kind)
                    .into_event(self.context, id, POLL_ALERT_SUBJECT)
            }
            Transition::Flapping(suppressed_kinds) => {
                let alert = Alert {
                    suppressed_kinds,
                    ..self.build_alert(AlertKind::Flapping)
                };
                alert.into_event(self.context, id, POLL_ALERT_SUBJECT)
            }
            Transition::Down => {
                let title = format!("down: {}", self.state.last_error.as_deref().unwrap_or(""));
                self.build_history_event(id, "down", &title, None)
            }
            Transition::Recovered => self.build_history_event(id, "up", "up again", None),
            Transition::CatalogChanged => self.build_catalog_event(id),
        })
    }

    fn build_catalog_event(&self, id: String) -> Event {
        let fields = CatalogFields {
            live_digest: self.state.live_digest.as_deref(),
            revision_digest: self.state.revision_digest.as_deref(),
            class: self
                .state
                .drift
                .as_ref()
                .map(|drift| drift.class_name.as_str()),
        };
        let title = if let Some(drift) = &self.state.drift {
            drift.format_description()
        } else {
            let revision = fields
                .revision_digest
                .and_then(|digest| digest.parse().ok());
            let short_digest = revision.map(Digest::to_short_string).unwrap_or_default();
            format!("as approved in revision {short_digest}")
        };
        self.build_history_event(id, "catalog", &title, Some(fields))
    }

    fn build_history_event(
        &self,
        id: String,
        kind: &str,
        title: &str,
        catalog: Option<CatalogFields<'_>>,
    ) -> Event {
        let time = format_timestamp(self.state.last_polled_at);
        let payload = HistoryPayload {
            id: &id,
            kind,
            time,
            server: self.server,
            title,
            catalog,
        };
        Event {
            payload: json!(payload),
            id,
            server: self.server.to_owned(),
            subject: None,
            messages: Vec::new(),
        }
    }

    fn build_alert(&self, kind: AlertKind) -> Alert {
        // The last arm handles the kinds of alert about the catalog, such as `Drift`.
        match (kind, &self.drift, &self.state.drift) {
            (AlertKind::Down, ..) => Alert {
                details: Vec::from_iter(self.state.last_error.clone()),
                ..self.build_status_alert(kind, "is down", "check")
            },
            (AlertKind::Recovered, ..) => self.build_status_alert(kind, "is up again", "history"),
            // An alert about drift always has both values, so the patterns with `None` only make
            // the match exhaustive.
            (AlertKind::Flapping, ..) | (_, None, _) | (.., None) => {
                self.build_flapping_alert(kind)
            }
            (_, Some((observation, pending)), Some(summary)) => {
                build_drift_alert(self.server, self.config, observation, pending, summary)
            }
        }
    }

    fn build_flapping_alert(&self, kind: AlertKind) -> Alert {
        let mut details = Vec::new();
        if let Some(fault) = self.state.describe_fault() {
            details.push(format!("Now: {fault}"));
        }
        details.push(
            "Until the server is stable, only new breaking changes and more severe drift raise an \
             alert."
                .to_owned(),
        );

        // A webhook whose class filter excludes the drift does not receive this alert either.
        let class = if self.state.last_error.is_none() {
            self.state
                .drift
                .as_ref()
                .and_then(DriftSummary::filterable_class)
        } else {
            None
        };
        Alert {
            class,
            details,
            ..self.build_status_alert(kind, "is flapping", "history")
        }
    }

    /// Builds an alert whose title is the server's name and `status`, and which suggests running
    /// `subcommand` for the server.
    fn build_status_alert(&self, kind: AlertKind, status: &str, subcommand: &str) -> Alert {
        let server = self.server;
        Alert {
            suggested_command: Some(format_command(&[subcommand, server])),
            ..Alert::new(kind, server, self.config, format!("{server} {status}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serialize_payload(kind: &str, catalog: Option<CatalogFields<'_>>) -> String {
        let time = "noon".to_owned();
        json!(HistoryPayload {
            id: "1",
            kind,
            time,
            server: "crm",
            title: "text",
            catalog
        })
        .to_string()
    }

    #[test]
    fn health_event_keeps_its_stored_keys() {
        assert_eq!(
            serialize_payload("up", None),
            r#"{"id":"1","kind":"up","time":"noon","server":"crm","title":"text"}"#
        );
    }

    #[test]
    fn catalog_event_keeps_its_stored_keys() {
        let fields = CatalogFields {
            live_digest: Some("d1"),
            revision_digest: Some("d2"),
            class: None,
        };
        let expected = concat!(
            r#"{"id":"1","kind":"catalog","time":"noon","server":"crm","title":"text","#,
            r#""live":"d1","revision":"d2","class":null}"#,
        );
        assert_eq!(serialize_payload("catalog", Some(fields)), expected);
    }
}
