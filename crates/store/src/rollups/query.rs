//! Reads the rollup tables, for the dashboard and for alert rules.
//!
//! A *rollup* is a table of precomputed totals of the call log. `hours` and `latencies` count by
//! server and hour, `callers` by *consumer* (named client) and *revision* (approved catalog), and
//! `pulses` by consumer and five-minute *slot*.
//!
//! The *baseline* of a consumer is its counts before the recent slots, against which an alert rule
//! detects a rising rate. `hour` counts hours since the Unix epoch, so `hour * 3600` is a time in
//! seconds.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use sqlx::{AssertSqlSafe, Row, any::AnyRow};
use toolkeel_platform::clock::now;

use super::totals::{
    CallRateCounts, ConsumerCallRates, ConsumerTotals, LatencyCount, PeriodTotals, SLOT_DURATION,
};
use crate::{
    error::Error,
    sql::encode_server_filter,
    store::Store,
    time::{HOUR, decode_micros, decode_seconds, to_period_index, to_period_seconds, to_seconds},
};

/// Formats a select list that sums each column under its own name. The cast is for PostgreSQL,
/// where a sum of integers is a decimal.
fn format_sums(columns: &[&str]) -> String {
    let sums: Vec<_> = columns
        .iter()
        .map(|column| format!("CAST(COALESCE(SUM({column}), 0) AS BIGINT) AS {column}"))
        .collect();
    sums.join(", ")
}

/// Returns the condition for an optional server filter that is bound as `$2`. It has no `OR`, so
/// that the database can use an index.
fn format_server_condition(server: Option<&str>) -> &'static str {
    if server.is_some() {
        "server = $2"
    } else {
        "$2 = ''"
    }
}

/// Returns the slot before the current one. Together, they cover the last five to ten minutes.
fn get_first_recent_slot() -> i64 {
    to_period_index(now(), SLOT_DURATION) - 1
}

impl Store {
    /// Returns the totals of one server or of all for each hour from `since` on. The key is
    /// the start of the hour.
    pub async fn list_hourly_totals(
        &self,
        server: Option<&str>,
        since: Timestamp,
    ) -> Result<BTreeMap<Timestamp, PeriodTotals>, Error> {
        let sums = format_sums(&PeriodTotals::COLUMNS);
        let server_condition = format_server_condition(server);
        let statement = format!(
            "SELECT hour * 3600 AS start_seconds, {sums} FROM hours
             WHERE hour >= $1 AND {server_condition} GROUP BY hour"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(to_period_index(since, HOUR))
            .bind(encode_server_filter(server))
            .fetch_all(&self.pool)
            .await?;
        rows.iter()
            .map(|row| {
                Ok((
                    decode_seconds(row, "start_seconds")?,
                    PeriodTotals::from_row(row)?,
                ))
            })
            .collect()
    }

    /// Returns each server's totals since the start of the hour of `since`.
    pub async fn list_totals_by_server(
        &self,
        since: Timestamp,
    ) -> Result<BTreeMap<String, PeriodTotals>, Error> {
        let sums = format_sums(&PeriodTotals::COLUMNS);
        // Grouped by the plain `server` column, SQLite would scan the rows of all hours.
        let statement = format!(
            "SELECT server || '' AS server_name, {sums} FROM hours WHERE hour >= $1 GROUP BY 1"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(to_period_index(since, HOUR))
            .fetch_all(&self.pool)
            .await?;
        rows.iter()
            .map(|row| Ok((row.try_get("server_name")?, PeriodTotals::from_row(row)?)))
            .collect()
    }

    /// Returns a latency histogram of `server` for each `period` from `since` on. The items are
    /// sorted by period, and then by latency.
    ///
    /// The integer division by `$3` rounds each hour down to the start of its `period`.
    pub async fn list_latencies(
        &self,
        server: &str,
        since: Timestamp,
        period: Duration,
    ) -> Result<Vec<LatencyCount>, Error> {
        let rows = sqlx::query(
            "SELECT hour * 3600 / $3 * $3 AS start_seconds, micros,
                 CAST(SUM(calls) AS BIGINT) AS call_count
             FROM latencies WHERE server = $1 AND hour >= $2 GROUP BY 1, 2 ORDER BY 1, 2",
        )
        .bind(server)
        .bind(to_period_index(since, HOUR))
        .bind(to_period_seconds(period))
        .fetch_all(&self.pool)
        .await?;
        let decode_row = |row: &AnyRow| {
            Ok(LatencyCount {
                period_start: decode_seconds(row, "start_seconds")?,
                latency: decode_micros(row, "micros")?,
                call_count: row.try_get("call_count")?,
            })
        };
        rows.iter().map(decode_row).collect()
    }

    /// Lists the consumers that have called a revision from `since` on, with the most calls
    /// first. The totals include their earlier calls to that revision.
    pub async fn list_consumer_totals(
        &self,
        server: Option<&str>,
        since: Timestamp,
        limit: i64,
    ) -> Result<Vec<ConsumerTotals>, Error> {
        let server_condition = format_server_condition(server);
        let statement = format!(
            "SELECT server, consumer, revision, calls, errors, latest FROM callers
             WHERE latest >= $1 AND {server_condition} ORDER BY calls DESC LIMIT $3"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(to_seconds(since))
            .bind(encode_server_filter(server))
            .bind(limit)
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(ConsumerTotals::from_row).collect()
    }

    /// Returns the counts of the last five to ten minutes for each server and consumer.
    ///
    /// As in [`Self::list_totals_by_server`], `server || ''` keeps SQLite from scanning all rows.
    pub async fn list_recent_call_rates(&self) -> Result<Vec<ConsumerCallRates>, Error> {
        let sums = format_sums(&CallRateCounts::COLUMNS);
        let statement = format!(
            "SELECT server || '' AS server_name, consumer, {sums} FROM pulses
             WHERE slot >= $1 GROUP BY 1, 2"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(get_first_recent_slot())
            .fetch_all(&self.pool)
            .await?;
        let decode_row = |row: &AnyRow| {
            Ok(ConsumerCallRates {
                server: row.try_get("server_name")?,
                consumer: row.try_get("consumer")?,
                counts: CallRateCounts::from_row(row)?,
            })
        };
        rows.iter().map(decode_row).collect()
    }

    /// Returns a consumer's counts in the day before those of [`Self::list_recent_call_rates`]. The
    /// query has no lower bound, because retention deletes the slots that are older than a day.
    pub async fn get_baseline_call_rates(
        &self,
        server: &str,
        consumer: &str,
    ) -> Result<CallRateCounts, Error> {
        let sums = format_sums(&CallRateCounts::COLUMNS);
        let statement =
            format!("SELECT {sums} FROM pulses WHERE server = $1 AND consumer = $2 AND slot < $3");
        let row = sqlx::query(AssertSqlSafe(statement))
            .bind(server)
            .bind(consumer)
            .bind(get_first_recent_slot())
            .fetch_one(&self.pool)
            .await?;
        CallRateCounts::from_row(&row)
    }
}
