//! Reads the history of a server, for the `history` command and the dashboard.
//!
//! The *history* is what the monitor has recorded from polling the server: changes of its *catalog*
//! (its tools and prompts), outages and alerts. A *delivery* sends one alert to one webhook.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolkeel_store::{Error, Store, StoredEvent};

/// An event in a server's history: its stored JSON, with the state of its deliveries.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct HistoryEvent {
    /// `catalog`, `down`, `up`, or the kind of an alert.
    pub kind: String,
    /// The timestamp of the event.
    pub time: String,
    /// The server that the event is about.
    pub server: String,
    /// A summary in one line.
    pub title: String,
    /// The further lines of text of an alert.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// The command that an alert suggests.
    #[serde(rename = "next", skip_serializing_if = "Option::is_none")]
    pub suggested_command: Option<String>,
    /// The hash of every served field of the live catalog, for an event about the catalog.
    #[serde(rename = "live", skip_serializing_if = "Option::is_none")]
    pub live_digest: Option<String>,
    /// The highest severity among that catalog's differences from the approved one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// Whether the event is an alert.
    #[serde(rename = "alert")]
    pub is_alert: bool,
    /// The number of webhooks that have not received the alert yet.
    #[serde(rename = "pending")]
    pub pending_deliveries: i64,
    /// The number of webhooks for which delivery was abandoned.
    #[serde(rename = "failed")]
    pub failed_deliveries: i64,
    /// The remaining fields of the stored JSON, which are passed on to the output.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

impl HistoryEvent {
    /// Reads up to `limit` events of `server`, newest first. Without a server, it reads the alerts
    /// of all servers.
    pub async fn load_recent(
        store: &Store,
        server: Option<&str>,
        limit: i64,
    ) -> Result<Vec<Self>, Error> {
        let stored_events = store.list_events(server, limit).await?;
        stored_events.into_iter().map(Self::from_stored).collect()
    }

    fn from_stored(stored: StoredEvent) -> Result<Self, Error> {
        Ok(Self {
            is_alert: stored.is_alert,
            pending_deliveries: stored.pending_deliveries,
            failed_deliveries: stored.failed_deliveries,
            ..serde_json::from_value(stored.payload)?
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn history_event_keeps_its_output_keys_and_passes_on_other_fields() {
        let payload = json!({
            "id": "1", "kind": "drift", "time": "noon", "server": "crm", "title": "text",
            "details": ["line"], "next": "command", "class": "patch", "live": "d1",
        });
        let stored = StoredEvent {
            payload,
            is_alert: true,
            pending_deliveries: 1,
            failed_deliveries: 2,
        };
        let expected = concat!(
            r#"{"kind":"drift","time":"noon","server":"crm","title":"text","details":["line"],"#,
            r#""next":"command","live":"d1","class":"patch","alert":true,"pending":1,"failed":2,"#,
            r#""id":"1"}"#,
        );
        assert_eq!(
            json!(HistoryEvent::from_stored(stored).unwrap()).to_string(),
            expected
        );
    }
}
