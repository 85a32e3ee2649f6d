//! Appends a gateway's buffered records to the call log, in one transaction.
//!
//! Calls are stored as counts. The table `shapes` has each distinct combination of *dimensions*
//! (server, consumer, tool, status and so on), and `calls` and `days` refer to it. A *consumer* is
//! a named client, a *revision* is an approved version of a server's catalog, and *drift* is a
//! difference between that and the live catalog.
//!
//! `runs` has one row for each gateway process, with its last heartbeat in `seen`. `readings` has
//! the revision that each consumer last used. The *rollups* are precomputed totals for the
//! dashboard and the alert rules.

use std::collections::BTreeMap;

use sqlx::AnyConnection;
use toolkeel_platform::clock::now;

use super::records::{ConsumerRevision, CoverageStart, DriftRecord, GatewayInstance, LogGap};
use crate::{
    call_dimensions::{CallDimensions, CallGroup, LatencyBucket},
    error::Error,
    recordings::{Recording, upsert_recording},
    rollups::add_calls_to_rollups,
    store::Store,
    time::{DAY, to_micros, to_millis, to_period_index, to_seconds},
};

/// Everything that a gateway has buffered since its previous write.
#[derive(Default)]
pub struct LogBatch {
    /// The calls, grouped by their dimensions.
    pub calls: Vec<CallGroup>,
    /// The period in which the gateway had to drop calls from its buffer.
    pub gap: Option<LogGap>,
    /// The drift that the gateway has observed.
    pub drift: Vec<DriftRecord>,
    /// The consumers whose revision or last-seen time has changed.
    pub consumer_revisions: Vec<ConsumerRevision>,
    /// The calls that were recorded for `replay`.
    pub recordings: Vec<Recording>,
    /// The servers that the gateway has begun to serve.
    pub new_servers: Vec<CoverageStart>,
}

impl Store {
    /// Writes `batch` atomically, and records that `instance` is alive. With `is_final`, it records
    /// that the instance has shut down cleanly.
    pub async fn append_batch(
        &self,
        instance: &GatewayInstance,
        batch: &LogBatch,
        is_final: bool,
    ) -> Result<(), Error> {
        let mut transaction = self.pool.begin().await?;
        record_heartbeat(&mut transaction, instance, is_final).await?;
        insert_calls(&mut transaction, &batch.calls).await?;
        add_calls_to_rollups(&mut transaction, &batch.calls).await?;
        record_coverage(&mut transaction, batch).await?;
        for consumer_revision in &batch.consumer_revisions {
            upsert_consumer_revision(&mut transaction, consumer_revision).await?;
        }
        for recording in &batch.recordings {
            upsert_recording(&mut transaction, recording).await?;
        }
        if let Some(gap) = &batch.gap {
            insert_gap(&mut transaction, &instance.id, gap).await?;
        }
        for drift in &batch.drift {
            insert_drift(&mut transaction, drift).await?;
        }
        Ok(transaction.commit().await?)
    }
}

async fn record_heartbeat(
    connection: &mut AnyConnection,
    instance: &GatewayInstance,
    is_final: bool,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO runs (id, server, started, seen, ended) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (id) DO UPDATE SET seen = $4, ended = $5",
    )
    .bind(&instance.id)
    .bind(instance.server.clone())
    .bind(to_seconds(instance.started_at))
    .bind(to_seconds(now()))
    .bind(is_final.then(now).map(to_seconds))
    .execute(connection)
    .await?;
    Ok(())
}

async fn insert_calls(connection: &mut AnyConnection, calls: &[CallGroup]) -> Result<(), Error> {
    let mut groups = Vec::with_capacity(calls.len());
    for CallGroup {
        dimensions,
        buckets,
    } in calls
    {
        groups.push((dimensions.compute_id()?, dimensions, buckets));
    }
    // Replicas that lock rows in the same order cannot deadlock.
    groups.sort_unstable_by_key(|(dimensions_id, ..)| *dimensions_id);

    for (dimensions_id, dimensions, buckets) in groups {
        upsert_dimensions(connection, dimensions_id, dimensions).await?;
        add_daily_counts(connection, dimensions_id, buckets).await?;
        for bucket in buckets {
            sqlx::query(
                "INSERT INTO calls (time, shape, calls, total_micros) VALUES ($1, $2, $3, $4)",
            )
            .bind(to_seconds(bucket.time))
            .bind(dimensions_id)
            .bind(bucket.call_count)
            .bind(to_micros(bucket.total_latency))
            .execute(&mut *connection)
            .await?;
        }
    }
    Ok(())
}

/// Inserts a row of `shapes`, or updates its `last_used`, so that retention does not delete it.
async fn upsert_dimensions(
    connection: &mut AnyConnection,
    dimensions_id: i64,
    dimensions: &CallDimensions,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO shapes (id, server, consumer, key_id, method, name, revision, served,
             is_retry, outcome, arguments, last_used)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
         ON CONFLICT (id) DO UPDATE SET last_used = $12",
    )
    .bind(dimensions_id)
    .bind(&dimensions.server)
    .bind(&dimensions.consumer)
    .bind(dimensions.key_id.clone())
    .bind(&dimensions.method)
    .bind(&dimensions.name)
    .bind(&dimensions.revision)
    .bind(&dimensions.upstream_revision)
    .bind(i64::from(dimensions.is_retry))
    .bind(dimensions.status.as_str())
    .bind(dimensions.arguments.to_string())
    .bind(to_seconds(now()))
    .execute(connection)
    .await?;
    Ok(())
}

/// Adds `buckets` to `days`, from which usage over months is read. Each *bucket* counts the calls
/// of one second with nearly the same latency, and they must be in order of time.
async fn add_daily_counts(
    connection: &mut AnyConnection,
    dimensions_id: i64,
    buckets: &[LatencyBucket],
) -> Result<(), Error> {
    let get_day = |bucket: &LatencyBucket| to_period_index(bucket.time, DAY);
    for day_buckets in buckets.chunk_by(|left, right| get_day(left) == get_day(right)) {
        let Some(last_bucket) = day_buckets.last() else {
            continue;
        };
        let call_count: i64 = day_buckets.iter().map(|bucket| bucket.call_count).sum();
        sqlx::query(
            "INSERT INTO days (day, shape, calls, latest) VALUES ($1, $2, $3, $4)
             ON CONFLICT (day, shape) DO UPDATE SET calls = days.calls + $3,
                 latest = CASE WHEN days.latest > $4 THEN days.latest ELSE $4 END",
        )
        .bind(get_day(last_bucket))
        .bind(dimensions_id)
        .bind(call_count)
        .bind(to_seconds(last_bucket.time))
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}

/// Records when each server was first served, which is the start of the period that the log covers.
/// A logged call counts too, because a store that replaces another while the gateway is running
/// does not receive the earlier `new_servers`.
async fn record_coverage(connection: &mut AnyConnection, batch: &LogBatch) -> Result<(), Error> {
    let first_calls = batch
        .calls
        .iter()
        .filter_map(|group| Some((&group.dimensions.server, group.buckets.first()?.time)));
    let new_servers = batch
        .new_servers
        .iter()
        .map(|start| (&start.server, start.started_at));
    let mut start_times = BTreeMap::new();
    for (server, time) in first_calls.chain(new_servers) {
        let earliest = start_times.entry(server).or_insert(time);
        *earliest = time.min(*earliest);
    }

    for (server, started_at) in start_times {
        sqlx::query(
            "INSERT INTO log_coverage (server, started) VALUES ($1, $2)
             ON CONFLICT (server) DO UPDATE SET started = $2 WHERE log_coverage.started > $2",
        )
        .bind(server)
        .bind(to_seconds(started_at))
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}

/// Stores a consumer's revision, unless another gateway has stored a more recent one.
async fn upsert_consumer_revision(
    connection: &mut AnyConnection,
    record: &ConsumerRevision,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO readings (server, consumer, revision, first_revision, first_seen, seen)
         VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (server, consumer) DO UPDATE SET revision = $3, seen = $6
         WHERE readings.seen <= $6",
    )
    .bind(&record.server)
    .bind(&record.consumer)
    .bind(&record.revision)
    .bind(&record.first_revision)
    .bind(to_millis(record.first_seen_at))
    .bind(to_millis(record.last_seen_at))
    .execute(connection)
    .await?;
    Ok(())
}

async fn insert_gap(
    connection: &mut AnyConnection,
    instance_id: &str,
    gap: &LogGap,
) -> Result<(), Error> {
    sqlx::query("INSERT INTO gaps (run, started, ended, calls) VALUES ($1, $2, $3, $4)")
        .bind(instance_id)
        .bind(to_seconds(gap.started_at))
        .bind(gap.ended_at.map(to_seconds))
        .bind(gap.call_count)
        .execute(connection)
        .await?;
    Ok(())
}

async fn insert_drift(connection: &mut AnyConnection, drift: &DriftRecord) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO drift (server, revision, live, seen, findings) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING",
    )
    .bind(&drift.server)
    .bind(&drift.revision)
    .bind(&drift.live_digest)
    .bind(to_seconds(drift.observed_at))
    .bind(drift.findings.to_string())
    .execute(connection)
    .await?;
    Ok(())
}
