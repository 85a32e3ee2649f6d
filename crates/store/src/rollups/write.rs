//! Adds a batch of calls to the *rollup* tables, which hold precomputed totals of the call log.
//!
//! `hours` and `latencies` count by server and hour, `callers` by *consumer* (named client) and
//! *revision* (approved catalog), and `pulses` by consumer and five-minute slot. The batch is
//! summed in memory first, so that each row is written once.
//!
//! A call's *dimensions* are all its logged fields except time and latency, and a *bucket* counts
//! the calls of one second with nearly the same latency. The columns named `checks` count the
//! monitor's catalog polls. `refusals` counts the calls that the gateway rejected, and `defaults`
//! those that omitted an argument with a default.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use sqlx::AnyConnection;

use super::totals::{CallRateCounts, PeriodTotals, SLOT_DURATION};
use crate::{
    call_dimensions::{CallDimensions, CallGroup, LatencyBucket},
    error::Error,
    time::{HOUR, to_micros, to_period_index, to_seconds},
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HourKey<'a> {
    server: &'a str,
    /// The number of hours since the Unix epoch.
    hour: i64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LatencyKey<'a> {
    server: &'a str,
    /// The number of hours since the Unix epoch.
    hour: i64,
    latency: Duration,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ConsumerKey<'a> {
    server: &'a str,
    consumer: &'a str,
    revision: &'a str,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotKey<'a> {
    server: &'a str,
    consumer: &'a str,
    /// The number of five-minute slots since the Unix epoch.
    slot: i64,
}

struct ConsumerCounts {
    calls: i64,
    errors: i64,
    last_call_at: Timestamp,
}

/// What one batch adds to each table. The maps are sorted, so replicas lock rows in the same order.
#[derive(Default)]
struct Increments<'a> {
    hours: BTreeMap<HourKey<'a>, PeriodTotals>,
    latencies: BTreeMap<LatencyKey<'a>, i64>,
    consumers: BTreeMap<ConsumerKey<'a>, ConsumerCounts>,
    call_rates: BTreeMap<SlotKey<'a>, CallRateCounts>,
}

impl<'a> Increments<'a> {
    fn add_bucket(&mut self, dimensions: &'a CallDimensions, bucket: &LatencyBucket) {
        let CallDimensions {
            server,
            consumer,
            revision,
            ..
        } = dimensions;
        let LatencyBucket {
            time, call_count, ..
        } = *bucket;
        let count_if = |condition: bool| if condition { call_count } else { 0 };
        let error_count = count_if(dimensions.status.is_failure());

        let hour = to_period_index(time, HOUR);
        let hour_totals = self.hours.entry(HourKey { server, hour }).or_default();
        hour_totals.call_count += call_count;
        hour_totals.error_count += error_count;

        let latency = bucket.compute_rounded_latency();
        *self
            .latencies
            .entry(LatencyKey {
                server,
                hour,
                latency,
            })
            .or_default() += call_count;

        let counts = self
            .consumers
            .entry(ConsumerKey {
                server,
                consumer,
                revision,
            })
            .or_insert(ConsumerCounts {
                calls: 0,
                errors: 0,
                last_call_at: time,
            });
        counts.calls += call_count;
        counts.errors += error_count;
        counts.last_call_at = counts.last_call_at.max(time);

        let slot = to_period_index(time, SLOT_DURATION);
        let rates = self
            .call_rates
            .entry(SlotKey {
                server,
                consumer,
                slot,
            })
            .or_default();
        rates.calls += call_count;
        rates.retries += count_if(dimensions.is_retry);
        rates.refusals += count_if(dimensions.is_rejected());
        rates.defaults += count_if(dimensions.uses_defaults());
    }
}

/// Adds `calls` to all rollup tables.
pub(crate) async fn add_calls_to_rollups(
    connection: &mut AnyConnection,
    calls: &[CallGroup],
) -> Result<(), Error> {
    let mut increments = Increments::default();
    for CallGroup {
        dimensions,
        buckets,
    } in calls
    {
        for bucket in buckets {
            increments.add_bucket(dimensions, bucket);
        }
    }

    for (key, totals) in increments.hours {
        add_hourly_totals(connection, key.server, key.hour, totals).await?;
    }
    for (key, call_count) in increments.latencies {
        add_latency_count(connection, key, call_count).await?;
    }
    for (key, counts) in increments.consumers {
        add_consumer_counts(connection, key, counts).await?;
    }
    for (key, counts) in increments.call_rates {
        add_call_rate_counts(connection, key, counts).await?;
    }
    Ok(())
}

/// Adds `totals` to the row of `server` for `hour`, which counts hours since the Unix epoch.
pub(crate) async fn add_hourly_totals(
    connection: &mut AnyConnection,
    server: &str,
    hour: i64,
    totals: PeriodTotals,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO hours (server, hour, calls, errors, checks, failed_checks, check_micros)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (server, hour) DO UPDATE SET
             calls = hours.calls + $3,
             errors = hours.errors + $4,
             checks = hours.checks + $5,
             failed_checks = hours.failed_checks + $6,
             check_micros = hours.check_micros + $7",
    )
    .bind(server)
    .bind(hour)
    .bind(totals.call_count)
    .bind(totals.error_count)
    .bind(totals.poll_count)
    .bind(totals.failed_poll_count)
    .bind(to_micros(totals.total_poll_latency))
    .execute(connection)
    .await?;
    Ok(())
}

async fn add_latency_count(
    connection: &mut AnyConnection,
    key: LatencyKey<'_>,
    call_count: i64,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO latencies (server, hour, micros, calls) VALUES ($1, $2, $3, $4)
         ON CONFLICT (server, hour, micros) DO UPDATE SET calls = latencies.calls + $4",
    )
    .bind(key.server)
    .bind(key.hour)
    .bind(to_micros(key.latency))
    .bind(call_count)
    .execute(connection)
    .await?;
    Ok(())
}

async fn add_consumer_counts(
    connection: &mut AnyConnection,
    key: ConsumerKey<'_>,
    counts: ConsumerCounts,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO callers (server, consumer, revision, calls, errors, latest)
         VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (server, consumer, revision) DO UPDATE SET
             calls = callers.calls + $4,
             errors = callers.errors + $5,
             latest = CASE WHEN callers.latest > $6 THEN callers.latest ELSE $6 END",
    )
    .bind(key.server)
    .bind(key.consumer)
    .bind(key.revision)
    .bind(counts.calls)
    .bind(counts.errors)
    .bind(to_seconds(counts.last_call_at))
    .execute(connection)
    .await?;
    Ok(())
}

async fn add_call_rate_counts(
    connection: &mut AnyConnection,
    key: SlotKey<'_>,
    counts: CallRateCounts,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO pulses (server, consumer, slot, calls, retries, refusals, defaults)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (server, consumer, slot) DO UPDATE SET
             calls = pulses.calls + $4,
             retries = pulses.retries + $5,
             refusals = pulses.refusals + $6,
             defaults = pulses.defaults + $7",
    )
    .bind(key.server)
    .bind(key.consumer)
    .bind(key.slot)
    .bind(counts.calls)
    .bind(counts.retries)
    .bind(counts.refusals)
    .bind(counts.defaults)
    .execute(connection)
    .await?;
    Ok(())
}
