//! Reads the call log: recent calls, usage over months, and how complete the log is.
//!
//! The table `shapes` has each distinct combination of *dimensions* (server, consumer, tool, status
//! and so on). `calls` counts its calls by second, and `days` by day. `runs` has one row for each
//! gateway process, whose last heartbeat is in `seen`. A *gap* is a period whose calls were not
//! logged.
//!
//! `log_coverage` has the time at which each server was first served. `readings` has the approved
//! catalog that each *consumer* (named client) last used.
//!
//! This data shows who would be affected by a change. A consumer's absence from the log proves
//! nothing for a gap, or for the time before the coverage starts.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use super::records::{ConsumerRevision, DriftRecord, LogGap};
use crate::{
    call_dimensions::{CallDimensions, DIMENSION_COLUMNS, LatencyBucket},
    error::Error,
    sql::encode_server_filter,
    store::Store,
    time::{
        DAY, compute_window_start, decode_micros, decode_seconds, from_seconds, to_millis,
        to_period_index, to_seconds,
    },
};

/// A gateway without a heartbeat for this long counts as killed. It allows a few missed heartbeats.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_mins(3);

/// A row of the call log: calls with the same dimensions, second and rounded latency.
#[derive(Debug)]
pub struct CallLogRow {
    /// What the calls have in common.
    pub dimensions: CallDimensions,
    /// Their time, number and latency.
    pub bucket: LatencyBucket,
}

impl CallLogRow {
    fn from_row(row: &AnyRow) -> Result<Self, Error> {
        let bucket = LatencyBucket {
            time: decode_seconds(row, "time")?,
            call_count: row.try_get("calls")?,
            total_latency: decode_micros(row, "total_micros")?,
        };
        Ok(Self {
            dimensions: CallDimensions::from_row(row)?,
            bucket,
        })
    }
}

/// The total of all calls with the same dimensions in a period.
#[derive(Debug)]
pub struct Usage {
    /// What the calls have in common.
    pub dimensions: CallDimensions,
    /// The number of calls.
    pub call_count: u64,
    /// The time of the most recent call.
    pub last_call_at: Timestamp,
}

impl Usage {
    fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            call_count: row.try_get::<i64, _>("calls")?.unsigned_abs(),
            dimensions: CallDimensions::from_row(row)?,
            last_call_at: decode_seconds(row, "latest")?,
        })
    }
}

/// The logged usage of one server in a period, with the data that shows how complete it is.
#[derive(Debug, Default)]
pub struct UsageSnapshot {
    /// The calls, grouped by their dimensions.
    pub usage: Vec<Usage>,
    /// When a gateway first served the server, or `None` if none has.
    pub coverage_started_at: Option<Timestamp>,
    /// The periods in which calls were not logged, oldest first.
    pub gaps: Vec<LogGap>,
}

impl Store {
    /// Lists the last `limit` rows from `since` on, of one server or of all, oldest first.
    pub async fn list_calls(
        &self,
        server: Option<&str>,
        since: Timestamp,
        limit: i64,
    ) -> Result<Vec<CallLogRow>, Error> {
        let statement = format!(
            "SELECT {DIMENSION_COLUMNS}, time, calls, total_micros
             FROM calls JOIN shapes ON shapes.id = shape
             WHERE time >= $1 AND ($2 = '' OR server = $2) ORDER BY time DESC LIMIT $3"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(to_seconds(since))
            .bind(encode_server_filter(server))
            .bind(limit)
            .fetch_all(&self.pool)
            .await?;
        rows.iter().rev().map(CallLogRow::from_row).collect()
    }

    /// Lists the gaps from `since` on, of one server or of all, oldest first. A gateway whose
    /// heartbeats stopped without a clean shutdown counts as a gap of unknown length. A gateway
    /// whose `server` is `NULL` serves all servers, so its gaps match every filter.
    pub async fn list_gaps(
        &self,
        server: Option<&str>,
        since: Timestamp,
    ) -> Result<Vec<LogGap>, Error> {
        let rows = sqlx::query(
            "SELECT started, ended, calls FROM (
                 SELECT gaps.started, gaps.ended, calls, server FROM gaps JOIN runs ON runs.id = run
                 UNION ALL
                 SELECT seen, NULL, NULL, server FROM runs WHERE ended IS NULL AND seen < $3
             ) AS all_gaps
             WHERE COALESCE(ended, started) >= $1 AND ($2 = '' OR COALESCE(server, $2) = $2)
             ORDER BY started",
        )
        .bind(to_seconds(since))
        .bind(encode_server_filter(server))
        .bind(to_seconds(compute_window_start(HEARTBEAT_TIMEOUT)))
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(LogGap::from_row).collect()
    }

    /// Lists the drift (differences between a live catalog and the approved one) observed from
    /// `since` on, of one server or of all, oldest first.
    pub async fn list_drift(
        &self,
        server: Option<&str>,
        since: Timestamp,
    ) -> Result<Vec<DriftRecord>, Error> {
        let rows = sqlx::query(
            "SELECT server, revision, live, seen, findings FROM drift
             WHERE seen >= $1 AND ($2 = '' OR server = $2) ORDER BY seen",
        )
        .bind(to_seconds(since))
        .bind(encode_server_filter(server))
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(DriftRecord::from_row).collect()
    }

    /// Returns the usage of `server` from `since` on. Calls are counted by whole days in UTC,
    /// so some may be from earlier on the first day.
    pub async fn get_usage_snapshot(
        &self,
        server: &str,
        since: Timestamp,
    ) -> Result<UsageSnapshot, Error> {
        let statement = format!(
            "SELECT {DIMENSION_COLUMNS}, CAST(SUM(calls) AS BIGINT) AS calls, MAX(latest) AS latest
             FROM shapes JOIN days ON id = shape
             WHERE day >= $1 AND latest >= $2 AND server = $3 GROUP BY id"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(to_period_index(since, DAY))
            .bind(to_seconds(since))
            .bind(server)
            .fetch_all(&self.pool)
            .await?;
        let usage = rows.iter().map(Usage::from_row).collect::<Result<_, _>>()?;

        let coverage_start_seconds: Option<i64> =
            sqlx::query_scalar("SELECT MIN(started) FROM log_coverage WHERE server = $1")
                .bind(server)
                .fetch_one(&self.pool)
                .await?;
        let gaps = self.list_gaps(Some(server), since).await?;
        Ok(UsageSnapshot {
            usage,
            coverage_started_at: coverage_start_seconds.map(from_seconds),
            gaps,
        })
    }

    /// Lists which revision (approved catalog) of each server each consumer last used, for the
    /// consumers that were seen from `since` on.
    pub async fn list_consumer_revisions(
        &self,
        since: Timestamp,
    ) -> Result<Vec<ConsumerRevision>, Error> {
        let rows = sqlx::query(
            "SELECT server, consumer, revision, first_revision, first_seen, seen FROM readings
             WHERE seen >= $1",
        )
        .bind(to_millis(since))
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(ConsumerRevision::from_row).collect()
    }
}
