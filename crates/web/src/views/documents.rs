//! The structs of the *views*. Each is the data of one dashboard page, and a document of the JSON
//! API.
//!
//! A *revision* is an approved version of a server's catalog. *Drift* is a difference between it
//! and the live catalog, and each change in it is a *finding*. A *consumer* is a named client of
//! the gateway, and a *rollout* moves a server's traffic to a new release.

use std::collections::BTreeMap;

use serde::Serialize;
use toolkeel_monitor::{DeprecationStatus, HistoryEvent, PendingDrift, ServerState, ServerStatus};
use toolkeel_rollout::RolloutDocument;

use super::time_series::TimeBucket;

/// The status of the fleet, which is all servers of the project.
#[derive(Serialize)]
pub(crate) struct FleetView {
    /// Whether the monitor cannot write to the store, so that the view may be out of date.
    #[serde(rename = "store_failing")]
    pub is_store_failing: bool,
    /// The number of servers in each state, whatever the request's filters.
    #[serde(rename = "counts")]
    pub state_counts: BTreeMap<ServerState, usize>,
    /// The servers that match the filters, with the most urgent first.
    pub servers: Vec<ServerStatus>,
    /// The calls and polls of all servers in the last day.
    #[serde(rename = "steps")]
    pub buckets: Vec<TimeBucket>,
}

/// Everything that is known about one server.
#[derive(Serialize)]
pub(crate) struct ServerView {
    /// Its status.
    #[serde(flatten)]
    pub status: ServerStatus,
    /// The findings of its drift, which are empty if it has none.
    #[serde(flatten)]
    pub pending_drift: PendingDrift,
    /// Its revisions that are not retired, newest first.
    pub revisions: Vec<RevisionRow>,
    /// Its calls and polls in the selected time range.
    #[serde(rename = "steps")]
    pub buckets: Vec<TimeBucket>,
    /// Its latest events, newest first.
    pub events: Vec<HistoryEvent>,
    /// Its recent consumers.
    #[serde(flatten)]
    pub consumers: ConsumersView,
    /// Its deprecations.
    #[serde(flatten)]
    pub deprecations: DeprecationsView,
    /// Its latest rollout.
    #[serde(flatten)]
    pub rollouts: RolloutsView,
    /// Its receipts with an unknown outcome.
    #[serde(flatten)]
    pub receipts: ReceiptsView,
}

/// An approved catalog of a server.
#[derive(Serialize)]
pub(crate) struct RevisionRow {
    /// The hash of every served field, which identifies the revision.
    #[serde(rename = "revision")]
    pub surface_digest: String,
    /// The hash of only the fields that determine what a call means.
    #[serde(rename = "contract")]
    pub contract_digest: String,
    /// The number of its tools.
    #[serde(rename = "tools")]
    pub tool_count: usize,
}

/// The consumers that have called recently.
#[derive(Serialize)]
pub(crate) struct ConsumersView {
    /// One row for each consumer, server and revision, with the most calls first.
    pub consumers: Vec<ConsumerRow>,
}

/// The calls of one consumer to one revision of a server.
#[derive(Serialize)]
pub(crate) struct ConsumerRow {
    /// The name of the consumer.
    pub consumer: String,
    /// The name of the server.
    pub server: String,
    /// The digest of the revision.
    pub revision: String,
    /// Whether that is the server's newest revision.
    pub is_newest: bool,
    /// The number of calls.
    pub calls: i64,
    /// The number of calls that failed.
    pub errors: i64,
    /// The timestamp of the last call.
    #[serde(rename = "last")]
    pub last_call_at: String,
}

/// The deprecations whose target has not been retired yet.
#[derive(Serialize)]
pub(crate) struct DeprecationsView {
    /// The deprecations, with the nearest removal first.
    pub deprecations: Vec<DeprecationStatus>,
}

/// The latest rollout of each server.
#[derive(Serialize)]
pub(crate) struct RolloutsView {
    /// The rollouts, with the active ones first.
    pub rollouts: Vec<RolloutRow>,
}

/// One rollout, with the action that it needs.
#[derive(Serialize)]
pub(crate) struct RolloutRow {
    /// The fields that `rollout status` prints too.
    #[serde(flatten)]
    pub rollout: RolloutDocument,
    /// What an operator should do next.
    #[serde(rename = "next")]
    pub next_step: String,
}

/// The receipts (idempotency records) whose outcome is unknown.
#[derive(Serialize)]
pub(crate) struct ReceiptsView {
    /// The receipts, oldest first.
    pub receipts: Vec<ReceiptRow>,
}

/// A receipt without its arguments and its idempotency key, because those are stored unredacted.
#[derive(Serialize)]
pub(crate) struct ReceiptRow {
    /// The id of the receipt.
    pub id: String,
    /// The timestamp of the call.
    pub time: String,
    /// The server that was called.
    pub server: String,
    /// The tool that was called.
    pub tool: String,
    /// The consumer that made the call.
    pub consumer: String,
}

/// The latest alerts of all servers.
#[derive(Serialize)]
pub(crate) struct AlertsView {
    /// The alerts, newest first.
    pub alerts: Vec<HistoryEvent>,
    /// The number of `[[alerts]]` tables in the configuration.
    #[serde(rename = "webhooks")]
    pub webhook_count: usize,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fleet_view_keeps_its_api_keys() {
        let view = FleetView {
            is_store_failing: false,
            state_counts: BTreeMap::from([(ServerState::Ok, 2), (ServerState::Down, 1)]),
            servers: Vec::new(),
            buckets: Vec::new(),
        };
        assert_eq!(
            json!(view).to_string(),
            r#"{"store_failing":false,"counts":{"down":1,"ok":2},"servers":[],"steps":[]}"#
        );
    }

    #[test]
    fn revision_row_keeps_its_api_keys() {
        let row = RevisionRow {
            surface_digest: "d1".into(),
            contract_digest: "d2".into(),
            tool_count: 3,
        };
        assert_eq!(
            json!(row).to_string(),
            r#"{"revision":"d1","contract":"d2","tools":3}"#
        );
    }

    #[test]
    fn consumer_row_keeps_its_api_keys() {
        let row = ConsumerRow {
            consumer: "agent".into(),
            server: "crm".into(),
            revision: "d1".into(),
            is_newest: true,
            calls: 2,
            errors: 1,
            last_call_at: "noon".into(),
        };
        let expected = concat!(
            r#"{"consumer":"agent","server":"crm","revision":"d1","is_newest":true,"calls":2,"#,
            r#""errors":1,"last":"noon"}"#,
        );
        assert_eq!(json!(row).to_string(), expected);
    }

    #[test]
    fn receipt_row_keeps_its_api_keys() {
        let row = ReceiptRow {
            id: "1".into(),
            time: "noon".into(),
            server: "crm".into(),
            tool: "refund".into(),
            consumer: "agent".into(),
        };
        assert_eq!(
            json!(row).to_string(),
            r#"{"id":"1","time":"noon","server":"crm","tool":"refund","consumer":"agent"}"#
        );
    }

    #[test]
    fn alerts_view_keeps_its_api_keys() {
        let view = AlertsView {
            alerts: Vec::new(),
            webhook_count: 1,
        };
        assert_eq!(json!(view).to_string(), r#"{"alerts":[],"webhooks":1}"#);
    }
}
