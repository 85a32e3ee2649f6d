//! The rows of the *rollup* tables, which hold precomputed totals of the call log.
//!
//! A *poll* is the monitor's periodic request for a server's catalog. A *revision* is an approved
//! version of that catalog, and a *consumer* is a named client of the gateway.

use std::{iter::Sum, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use sqlx::{Row, any::AnyRow};

use crate::{
    error::Error,
    time::{decode_micros, decode_seconds},
};

/// The length of the time slots by which `pulses` counts calls.
pub(crate) const SLOT_DURATION: Duration = Duration::from_mins(5);

/// The number of calls and of the monitor's polls in a period. It is part of the JSON output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct PeriodTotals {
    /// The number of calls.
    #[serde(rename = "calls")]
    pub call_count: i64,
    /// The number of calls that failed.
    #[serde(rename = "errors")]
    pub error_count: i64,
    /// The number of polls.
    #[serde(rename = "checks")]
    pub poll_count: i64,
    /// The number of polls that failed.
    #[serde(rename = "failed_checks")]
    pub failed_poll_count: i64,
    /// The sum of the latencies of the successful polls.
    #[serde(rename = "check_micros", with = "crate::time::as_integer")]
    pub total_poll_latency: Duration,
}

impl PeriodTotals {
    pub(super) const COLUMNS: [&str; 5] =
        ["calls", "errors", "checks", "failed_checks", "check_micros"];

    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            call_count: row.try_get("calls")?,
            error_count: row.try_get("errors")?,
            poll_count: row.try_get("checks")?,
            failed_poll_count: row.try_get("failed_checks")?,
            total_poll_latency: decode_micros(row, "check_micros")?,
        })
    }
}

impl Sum for PeriodTotals {
    fn sum<I: Iterator<Item = Self>>(periods: I) -> Self {
        periods.fold(Self::default(), |total, period| Self {
            call_count: total.call_count + period.call_count,
            error_count: total.error_count + period.error_count,
            poll_count: total.poll_count + period.poll_count,
            failed_poll_count: total.failed_poll_count + period.failed_poll_count,
            total_poll_latency: total.total_poll_latency + period.total_poll_latency,
        })
    }
}

/// The total of one consumer's calls to one revision of a server.
#[derive(Debug, PartialEq)]
pub struct ConsumerTotals {
    /// The name of the server.
    pub server: String,
    /// The name of the consumer.
    pub consumer: String,
    /// The digest of the revision against which the calls were validated.
    pub revision: String,
    /// The number of calls.
    pub call_count: i64,
    /// The number of calls that failed.
    pub error_count: i64,
    /// The time of the most recent call.
    pub last_call_at: Timestamp,
}

impl ConsumerTotals {
    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            server: row.try_get("server")?,
            consumer: row.try_get("consumer")?,
            revision: row.try_get("revision")?,
            call_count: row.try_get("calls")?,
            error_count: row.try_get("errors")?,
            last_call_at: decode_seconds(row, "latest")?,
        })
    }
}

/// The number of calls in one period that had the same rounded latency.
#[derive(Debug, PartialEq)]
pub struct LatencyCount {
    /// The start of the period.
    pub period_start: Timestamp,
    /// The rounded latency.
    pub latency: Duration,
    /// The number of calls.
    pub call_count: i64,
}

/// The recent calls of one consumer to one server.
#[derive(Debug, PartialEq)]
pub struct ConsumerCallRates {
    /// The name of the server.
    pub server: String,
    /// The name of the consumer.
    pub consumer: String,
    /// The counts of the calls.
    pub counts: CallRateCounts,
}

/// The counts of one consumer's calls to a server, from which the monitor detects rate anomalies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallRateCounts {
    /// The number of calls.
    pub calls: i64,
    /// The number of calls that followed a failure of the same tool.
    pub retries: i64,
    /// The number of calls that the gateway rejected.
    pub refusals: i64,
    /// The number of calls that relied on the default of an argument.
    pub defaults: i64,
}

impl CallRateCounts {
    pub(super) const COLUMNS: [&str; 4] = ["calls", "retries", "refusals", "defaults"];

    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            calls: row.try_get("calls")?,
            retries: row.try_get("retries")?,
            refusals: row.try_get("refusals")?,
            defaults: row.try_get("defaults")?,
        })
    }
}
