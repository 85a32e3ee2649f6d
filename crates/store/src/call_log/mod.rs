//! The call log, and what gateways write together with it: its gaps, observed drift, and the
//! revision that each consumer uses.
//!
//! A *gap* is a period whose calls were not logged. A *revision* is an approved version of a
//! server's catalog, *drift* is a difference between it and the live catalog, and a *consumer* is a
//! named client of a gateway.
//!
//! The log has no row for a single call. A `CallDimensions` value is stored once in `shapes`, and
//! `calls` counts the calls with those dimensions by second and by latency. `days` has the same
//! counts by day.

mod query;
mod records;
mod write;

pub use query::{CallLogRow, Usage, UsageSnapshot};
pub use records::{ConsumerRevision, CoverageStart, DriftRecord, GatewayInstance, LogGap};
pub use write::LogBatch;
