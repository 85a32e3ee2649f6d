//! The outbox: a queue of webhook messages that is written in the same transaction as their alert.
//!
//! Each target (a webhook) receives its messages in order. A gateway leases the oldest pending
//! message by moving its `due` time forward, so that no other replica sends it at the same time.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | (none) | An alert is inserted | `pending`, due immediately |
//! | `pending` | [`Store::claim_delivery`] | `pending`, due when the lease expires |
//! | `pending` | [`DeliveryResult::Delivered`] | `delivered` |
//! | `pending` | [`DeliveryResult::RetryAt`] | `pending`, due at that time |
//! | `pending` | [`DeliveryResult::Failed`] | `failed` |
//! | `pending` | [`Store::abandon_deliveries`] | `failed` |

use jiff::Timestamp;
use sqlx::{AnyConnection, Row, any::AnyRow};
use toolkeel_platform::clock::now;

use crate::{
    error::Error,
    store::Store,
    time::{decode_millis, to_millis},
};

/// The payload of an alert for one webhook.
pub struct OutboxMessage {
    /// Identifies the webhook without its URL, which is a secret.
    pub target: String,
    /// The alert as JSON text.
    pub body: String,
}

/// A message that this process has leased, and is to send.
pub struct Delivery {
    /// The id of the alert.
    pub event_id: String,
    /// The message to send.
    pub message: OutboxMessage,
    /// When the message was enqueued.
    pub created_at: Timestamp,
    /// The number of attempts to send the message, including the current one.
    pub attempt_count: i64,
}

/// How an attempt to send a [`Delivery`] ended.
#[derive(Clone, Copy)]
pub enum DeliveryResult {
    /// The webhook has accepted the message.
    Delivered,
    /// The attempt failed, and the next one is due at this time.
    RetryAt(Timestamp),
    /// The attempt failed, and the message is abandoned.
    Failed,
}

/// The number of messages that one webhook has not received yet.
#[derive(Debug, PartialEq)]
pub struct PendingDeliveries {
    /// Identifies the webhook.
    pub target: String,
    /// The number of its pending messages.
    pub message_count: i64,
}

/// Adds a pending message for the event with `event_id`.
pub(crate) async fn enqueue_message(
    connection: &mut AnyConnection,
    event_id: &str,
    message: &OutboxMessage,
    created_at: Timestamp,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO outbox (event, target, created, body, state, attempts, due)
         VALUES ($1, $2, $3, $4, 'pending', 0, 0) ON CONFLICT DO NOTHING",
    )
    .bind(event_id)
    .bind(&message.target)
    .bind(to_millis(created_at))
    .bind(&message.body)
    .execute(connection)
    .await?;
    Ok(())
}

impl Store {
    /// Returns each target that has pending messages, with their number.
    pub async fn count_pending_deliveries(&self) -> Result<Vec<PendingDeliveries>, Error> {
        let rows = sqlx::query(
            "SELECT target, COUNT(*) AS message_count FROM outbox
             WHERE state = 'pending' GROUP BY target",
        )
        .fetch_all(&self.pool)
        .await?;
        let decode_row = |row: &AnyRow| {
            Ok(PendingDeliveries {
                target: row.try_get("target")?,
                message_count: row.try_get("message_count")?,
            })
        };
        rows.iter().map(decode_row).collect()
    }

    /// Leases the oldest pending message of `target` until `lease_expires_at`. Returns
    /// `None` if there is no such message, it is not due, or another process has leased it first.
    pub async fn claim_delivery(
        &self,
        target: &str,
        lease_expires_at: Timestamp,
    ) -> Result<Option<Delivery>, Error> {
        let oldest = sqlx::query(
            "SELECT event, created, body, attempts, due FROM outbox
             WHERE target = $1 AND state = 'pending' ORDER BY created, event LIMIT 1",
        )
        .bind(target)
        .fetch_optional(&self.pool)
        .await?;
        let Some(row) = oldest else {
            return Ok(None);
        };
        let next_attempt_at = decode_millis(&row, "due")?;
        if next_attempt_at > now() {
            return Ok(None);
        }

        let previous_attempt_count: i64 = row.try_get("attempts")?;
        let delivery = Delivery {
            event_id: row.try_get("event")?,
            message: OutboxMessage {
                target: target.to_owned(),
                body: row.try_get("body")?,
            },
            created_at: decode_millis(&row, "created")?,
            attempt_count: previous_attempt_count + 1,
        };
        // The attempt count acts as a version: of two concurrent updates, only one matches.
        let updated = sqlx::query(
            "UPDATE outbox SET attempts = attempts + 1, due = $4
             WHERE event = $1 AND target = $2 AND attempts = $3 AND state = 'pending'",
        )
        .bind(&delivery.event_id)
        .bind(target)
        .bind(previous_attempt_count)
        .bind(to_millis(lease_expires_at))
        .execute(&self.pool)
        .await?;
        Ok((updated.rows_affected() > 0).then_some(delivery))
    }

    /// Records the `result` of an attempt to send `delivery`.
    pub async fn update_delivery(
        &self,
        delivery: &Delivery,
        result: DeliveryResult,
    ) -> Result<(), Error> {
        let (state, next_attempt_at) = match result {
            DeliveryResult::Delivered => ("delivered", Timestamp::UNIX_EPOCH),
            DeliveryResult::RetryAt(retry_at) => ("pending", retry_at),
            DeliveryResult::Failed => ("failed", Timestamp::UNIX_EPOCH),
        };
        sqlx::query(
            "UPDATE outbox SET state = $3, due = $4
             WHERE event = $1 AND target = $2 AND state = 'pending'",
        )
        .bind(&delivery.event_id)
        .bind(&delivery.message.target)
        .bind(state)
        .bind(to_millis(next_attempt_at))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Marks the pending messages of `target` from before `cutoff` as failed. It is
    /// meant for a webhook that is no longer configured at any gateway.
    pub async fn abandon_deliveries(&self, target: &str, cutoff: Timestamp) -> Result<(), Error> {
        sqlx::query(
            "UPDATE outbox SET state = 'failed'
             WHERE target = $1 AND state = 'pending' AND created < $2",
        )
        .bind(target)
        .bind(to_millis(cutoff))
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
