//! Totals of the call log, which are updated as it is written, so that a dashboard page or an alert
//! rule reads few rows however many calls there are.
//!
//! | Table | One row for each | Type |
//! |---|---|---|
//! | `hours` | Server and hour | [`PeriodTotals`] |
//! | `latencies` | Server, hour and rounded latency | [`LatencyCount`] |
//! | `callers` | Server, consumer and revision | [`ConsumerTotals`] |
//! | `pulses` | Server, consumer and five-minute slot | [`CallRateCounts`] |
//!
//! A *consumer* is a named client of the gateway, and a *revision* is an approved version of a
//! server's catalog.

mod query;
mod totals;
mod write;

pub(crate) use totals::SLOT_DURATION;
pub use totals::{CallRateCounts, ConsumerCallRates, ConsumerTotals, LatencyCount, PeriodTotals};
pub(crate) use write::{add_calls_to_rollups, add_hourly_totals};
