//! Raises an `unknown-outcome` alert for receipts (idempotency records) whose call may or may not
//! have run, which an operator must resolve.
//!
//! A gateway holds a lease on a receipt while its call runs. The outcome is *unknown* if the lease
//! ends without a stored response, as it does when the gateway crashes.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use serde::Serialize;
use serde_json::json;
use toolkeel_gateway::ServerConfigSnapshot;
use toolkeel_project::AlertKind;
use toolkeel_report::pluralize;
use toolkeel_store::{Error, IdempotencyRecord, Store, time::format_timestamp};

use crate::{
    alert::{Alert, Deduplication},
    command_line::format_command,
    context::MonitorContext,
};

const MAX_RECEIPTS_IN_ALERT: usize = 20;
/// The text of an alert shows this many characters of a receipt's id.
const SHORT_ID_LENGTH: usize = 12;

/// The payload fields that only an `unknown-outcome` alert has.
#[derive(Serialize)]
struct UnknownOutcomeFields<'a> {
    total_receipts: usize,
    receipts: Vec<ReceiptSummary<'a>>,
}

#[derive(Serialize)]
struct ReceiptSummary<'a> {
    id: &'a str,
    consumer: &'a str,
    tool: &'a str,
    time: String,
}

impl<'a> ReceiptSummary<'a> {
    fn from_record(record: &'a IdempotencyRecord) -> Self {
        Self {
            id: &record.id,
            consumer: &record.request.consumer,
            tool: &record.request.original_call.tool,
            time: format_timestamp(record.started_at),
        }
    }

    fn format_line(&self) -> String {
        let Self {
            id,
            consumer,
            tool,
            time,
        } = self;
        format!("{id:.SHORT_ID_LENGTH$}: {consumer} called `{tool}` at {time}")
    }
}

/// Raises one alert for all unreported receipts of each server. Those that appear within
/// `cooldown` after an alert wait for the next one.
///
/// `unknown_ids` holds the receipts that were unknown at the previous evaluation, and is updated.
pub(super) async fn alert_on_unknown_outcomes(
    context: &MonitorContext,
    store: &Store,
    unknown_ids: &mut HashSet<String>,
    cooldown: Duration,
) -> Result<(), Error> {
    // `true` omits the receipts that an earlier alert has reported.
    let records = store.list_unknown_receipts(true).await?;
    let current_ids = records.iter().map(|record| record.id.clone()).collect();
    let previous_ids = std::mem::replace(unknown_ids, current_ids);

    // After an outage of the store, the lease of a call in flight is expired for a moment. A
    // receipt therefore counts only if it is unknown in two consecutive evaluations.
    let mut by_server = BTreeMap::<_, Vec<_>>::new();
    for record in records
        .iter()
        .filter(|record| previous_ids.contains(&record.id))
    {
        by_server.entry(&record.server).or_default().push(record);
    }

    for (server, records) in by_server {
        let Some(config) = context.gateway.get_server_config(server) else {
            continue;
        };
        let receipt_ids: Vec<_> = records.iter().map(|record| record.id.clone()).collect();
        // The alert's id is a hash of `cause`, so gateways that share the store raise it once. A
        // receipt id can be reused, so `cause` includes the start time. The `receipt_ids` are
        // marked as reported in the same transaction.
        let deduplication = Deduplication {
            cause: records
                .iter()
                .map(|record| json!([record.id, record.started_at.as_second()]))
                .collect(),
            subject: "unknown-outcome",
            cooldown,
            receipt_ids: &receipt_ids,
        };
        build_unknown_outcome_alert(server, &config, &records)
            .enqueue(context, deduplication)
            .await?;
    }
    Ok(())
}

fn build_unknown_outcome_alert(
    server: &str,
    config: &ServerConfigSnapshot,
    records: &[&IdempotencyRecord],
) -> Alert {
    let listed_records = records.iter().copied().take(MAX_RECEIPTS_IN_ALERT);
    let fields = UnknownOutcomeFields {
        total_receipts: records.len(),
        receipts: listed_records.map(ReceiptSummary::from_record).collect(),
    };

    let writes = pluralize(records.len(), "write");
    let verb = if records.len() == 1 { "has" } else { "have" };
    let title = format!("{server}: {writes} {verb} an unknown outcome");
    Alert {
        details: fields
            .receipts
            .iter()
            .map(ReceiptSummary::format_line)
            .collect(),
        suggested_command: Some(format_command(&["receipts", "list", server, "--unknown"])),
        extra_fields: json!(fields),
        ..Alert::new(AlertKind::UnknownOutcome, server, config, title)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_summary() -> ReceiptSummary<'static> {
        ReceiptSummary {
            id: "0123456789abcdef",
            consumer: "agent",
            tool: "refund",
            time: "noon".into(),
        }
    }

    #[test]
    fn unknown_outcome_fields_keep_their_keys_and_order() {
        let fields = UnknownOutcomeFields {
            total_receipts: 1,
            receipts: vec![build_summary()],
        };
        let expected = concat!(
            r#"{"total_receipts":1,"receipts":["#,
            r#"{"id":"0123456789abcdef","consumer":"agent","tool":"refund","time":"noon"}]}"#,
        );
        assert_eq!(json!(fields).to_string(), expected);
    }

    #[test]
    fn receipt_line_shortens_the_id() {
        assert_eq!(
            build_summary().format_line(),
            "0123456789ab: agent called `refund` at noon"
        );
    }
}
