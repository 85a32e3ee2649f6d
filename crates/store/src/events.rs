//! The history of each server: its catalog changes, outages and alerts.
//!
//! An *alert* is an event with a *subject*, the key by which alerts are rate-limited. It is written
//! in one transaction with its messages in the *outbox*, the queue of webhook deliveries.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow};
use toolkeel_platform::clock::now;

use crate::{
    error::Error,
    outbox::{OutboxMessage, enqueue_message},
    sql::{decode_json, encode_server_filter},
    store::Store,
    time::{compute_deadline, to_millis},
};

/// Older events of a server are deleted, except for its alerts.
const MAX_EVENTS_PER_SERVER: i64 = 2_000;

/// An event to add to a server's history.
pub struct Event {
    /// The unique id. An event whose id is already stored is dropped.
    pub id: String,
    /// The server that the event is about.
    pub server: String,
    /// The key by which alerts are rate-limited, or `None` for an event that is not an alert.
    pub subject: Option<String>,
    /// The event's JSON document.
    pub payload: Value,
    /// The webhook messages to enqueue with the event.
    pub messages: Vec<OutboxMessage>,
}

/// An event that was read from the history, with the state of its deliveries.
pub struct StoredEvent {
    /// The event's JSON document.
    pub payload: Value,
    /// Whether the event is an alert.
    pub is_alert: bool,
    /// The number of webhooks that have not received the event yet.
    pub pending_deliveries: i64,
    /// The number of webhooks for which delivery was abandoned.
    pub failed_deliveries: i64,
}

impl StoredEvent {
    fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            payload: decode_json(row, "event")?,
            is_alert: row.try_get::<Option<String>, _>("subject")?.is_some(),
            pending_deliveries: row.try_get("pending_deliveries")?,
            failed_deliveries: row.try_get("failed_deliveries")?,
        })
    }
}

/// Inserts `event` and its messages, and returns whether it did.
///
/// The event is dropped if its id is stored, or if its server has an alert with the same subject
/// after `cooldown_start`. `offset` is added to its time, to keep events of the same moment in
/// order.
pub(crate) async fn insert_event(
    connection: &mut AnyConnection,
    event: &Event,
    offset: Duration,
    cooldown_start: Option<Timestamp>,
) -> Result<bool, Error> {
    let time = compute_deadline(offset);
    // No event is later than `i64::MAX`, so binding it as `$6` disables the cooldown.
    let inserted = sqlx::query(
        "INSERT INTO events (id, server, time, subject, event) SELECT $1, $2, $3, $4, $5
         WHERE NOT EXISTS (SELECT 1 FROM events WHERE server = $2 AND time > $6 AND subject = $4)
         ON CONFLICT DO NOTHING",
    )
    .bind(&event.id)
    .bind(&event.server)
    .bind(to_millis(time))
    .bind(event.subject.clone())
    .bind(event.payload.to_string())
    .bind(cooldown_start.map_or(i64::MAX, to_millis))
    .execute(&mut *connection)
    .await?;
    if inserted.rows_affected() == 0 {
        return Ok(false);
    }

    for message in &event.messages {
        enqueue_message(connection, &event.id, message, time).await?;
    }
    trim_history(connection, &event.server).await?;
    Ok(true)
}

async fn trim_history(connection: &mut AnyConnection, server: &str) -> Result<(), Error> {
    sqlx::query(
        "DELETE FROM events WHERE server = $1 AND subject IS NULL AND time <
             (SELECT time FROM events WHERE server = $1 ORDER BY time DESC LIMIT 1 OFFSET $2)",
    )
    .bind(server)
    .bind(MAX_EVENTS_PER_SERVER)
    .execute(connection)
    .await?;
    Ok(())
}

impl Store {
    /// Records an alert, unless its id is stored or its subject has had an alert within the last
    /// `cooldown`. Returns whether it was recorded.
    ///
    /// The same transaction marks the receipts (idempotency records) with `reported_receipt_ids` as
    /// reported, so that each appears in only one alert.
    pub async fn insert_alert(
        &self,
        event: &Event,
        cooldown: Duration,
        reported_receipt_ids: &[String],
    ) -> Result<bool, Error> {
        let mut transaction = self.pool.begin().await?;
        let cooldown_start = now().checked_sub(cooldown).unwrap_or(Timestamp::MIN);
        let is_new = insert_event(
            &mut transaction,
            event,
            Duration::ZERO,
            Some(cooldown_start),
        )
        .await?;
        if is_new {
            for receipt_id in reported_receipt_ids {
                sqlx::query("UPDATE receipts SET is_reported = 1 WHERE id = $1")
                    .bind(receipt_id)
                    .execute(&mut *transaction)
                    .await?;
            }
        }
        transaction.commit().await?;
        Ok(is_new)
    }

    /// Lists up to `limit` events of `server`, newest first. Without a server, it lists the alerts
    /// of all servers.
    pub async fn list_events(
        &self,
        server: Option<&str>,
        limit: i64,
    ) -> Result<Vec<StoredEvent>, Error> {
        // Both filters use `$1`, so that the statement always has the same parameters.
        let filter = if server.is_some() {
            "server = $1"
        } else {
            "subject IS NOT NULL AND $1 = ''"
        };
        let statement = format!(
            "SELECT event, subject,
                 (SELECT COUNT(*) FROM outbox WHERE outbox.event = id AND state = 'pending')
                     AS pending_deliveries,
                 (SELECT COUNT(*) FROM outbox WHERE outbox.event = id AND state = 'failed')
                     AS failed_deliveries
             FROM events WHERE {filter} ORDER BY time DESC LIMIT $2"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(encode_server_filter(server))
            .bind(limit)
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(StoredEvent::from_row).collect()
    }
}
