//! Deletes records that are older than the configured retention period.
//!
//! *Receipts* are idempotency records, which have their own expiry time. *Rollups* are precomputed
//! totals of the call log, for charts and alert rules. `migrations/` describes each table.
//!
//! `shapes` has the distinct field values of logged calls, which `calls` counts by second and
//! `days` by day. `runs` lists gateway processes, `gaps` their periods without logging, `readings`
//! the catalog that each client last used, and `monitors` the heartbeats of replicas. The rollups
//! are `hours`, `latencies`, `callers` and `pulses`, whose *slot* is a five-minute period.

use std::time::Duration;

use jiff::Timestamp;
use toolkeel_platform::clock::now;

use crate::{
    error::Error,
    rollups::SLOT_DURATION,
    store::Store,
    time::{
        DAY, HOUR, compute_window_start, to_millis, to_period_index, to_period_seconds, to_seconds,
    },
};

/// One deletion covers this span of the call log, because other writers wait while it runs.
const PRUNE_BATCH_SPAN: Duration = Duration::from_mins(10);
/// Charts go back no further than this.
const MAX_ROLLUP_AGE: Duration = Duration::from_hours(92 * 24);
/// Stored alerts suppress their duplicates, so a short retention must not delete them early.
const MIN_EVENT_RETENTION: Duration = Duration::from_hours(31 * 24);

impl Store {
    /// Deletes one batch of the calls from before `cutoff`. Returns whether more of them
    /// may be left.
    pub async fn prune_calls(&self, cutoff: Timestamp) -> Result<bool, Error> {
        let oldest_seconds: Option<i64> = sqlx::query_scalar("SELECT MIN(time) FROM calls")
            .fetch_one(&self.pool)
            .await?;
        let cutoff_seconds = to_seconds(cutoff);
        let Some(oldest_seconds) = oldest_seconds.filter(|&seconds| seconds < cutoff_seconds)
        else {
            return Ok(false);
        };

        let batch_end_seconds =
            cutoff_seconds.min(oldest_seconds + to_period_seconds(PRUNE_BATCH_SPAN));
        self.delete_before("DELETE FROM calls WHERE time < $1", batch_end_seconds)
            .await?;
        Ok(batch_end_seconds < cutoff_seconds)
    }

    /// Deletes the expired receipts, and the other records from before `cutoff`, except the
    /// calls.
    pub async fn prune_records(&self, cutoff: Timestamp) -> Result<(), Error> {
        self.prune_receipts(cutoff).await?;
        for statement in [
            "DELETE FROM gaps WHERE ended < $1",
            "DELETE FROM runs WHERE seen < $1",
            "DELETE FROM drift WHERE seen < $1",
            "DELETE FROM days WHERE latest < $1",
            // This column is in milliseconds, and the others are in seconds.
            "DELETE FROM readings WHERE seen / 1000 < $1",
            "DELETE FROM recordings WHERE seen < $1",
            "DELETE FROM shapes WHERE last_used < $1",
        ] {
            self.delete_before(statement, to_seconds(cutoff)).await?;
        }
        self.prune_rollups(cutoff).await?;
        self.prune_events(cutoff).await
    }

    /// Deletes the expired receipts and their index rows. Those that record a write to a rollout's
    /// candidate (the server's new release) are kept as long as the call log.
    async fn prune_receipts(&self, cutoff: Timestamp) -> Result<(), Error> {
        sqlx::query(
            "DELETE FROM receipts WHERE expires < $1 AND (rollout IS NULL OR started < $2)",
        )
        .bind(to_seconds(now()))
        .bind(to_seconds(cutoff))
        .execute(&self.pool)
        .await?;
        sqlx::query(
            "DELETE FROM receipt_lookups WHERE NOT EXISTS (
                 SELECT 1 FROM receipts
                 WHERE id = receipt AND receipts.attempt = receipt_lookups.attempt
             )",
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    async fn prune_rollups(&self, cutoff: Timestamp) -> Result<(), Error> {
        let cutoff = cutoff.max(compute_window_start(MAX_ROLLUP_AGE));
        let cutoff_hour = to_period_index(cutoff, HOUR);
        // `pulses` keeps one day, because the rate alerts use all its older rows as their baseline.
        let cutoff_slot = to_period_index(compute_window_start(DAY), SLOT_DURATION);

        self.delete_before("DELETE FROM hours WHERE hour < $1", cutoff_hour)
            .await?;
        self.delete_before("DELETE FROM latencies WHERE hour < $1", cutoff_hour)
            .await?;
        self.delete_before("DELETE FROM callers WHERE latest < $1", to_seconds(cutoff))
            .await?;
        self.delete_before("DELETE FROM pulses WHERE slot < $1", cutoff_slot)
            .await
    }

    async fn prune_events(&self, cutoff: Timestamp) -> Result<(), Error> {
        let cutoff_millis = to_millis(cutoff.min(compute_window_start(MIN_EVENT_RETENTION)));
        for statement in [
            "DELETE FROM events WHERE time < $1",
            "DELETE FROM outbox WHERE created < $1",
            "DELETE FROM monitors WHERE alive < $1",
        ] {
            self.delete_before(statement, cutoff_millis).await?;
        }
        Ok(())
    }

    /// Runs a deletion whose one parameter is `cutoff`, in the unit of the compared column.
    async fn delete_before(&self, statement: &'static str, cutoff: i64) -> Result<(), Error> {
        sqlx::query(statement)
            .bind(cutoff)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
