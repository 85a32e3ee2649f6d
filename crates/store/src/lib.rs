//! The database in which gateways (the proxies between MCP clients and servers) record and share
//! what they observe: API keys, the call log, receipts (idempotency records), rollouts and the
//! monitor's state.
//!
//! [`Store`] is the handle, and each module adds the queries of one topic to it. The queries use
//! only the SQL that SQLite and PostgreSQL have in common. The schema is in `migrations/`.
//!
//! The interface takes and returns `Timestamp` and `Duration`. [`time`] converts them to the unit
//! of each column, so a value that is read back has only that precision.

mod api_keys;
mod call_dimensions;
mod call_log;
mod config;
mod connect;
mod continuity;
mod copy;
mod error;
mod events;
mod hex;
mod logged_status;
mod migrations;
mod monitor_state;
mod outbox;
mod receipts;
mod recordings;
mod retention;
mod rollout_metrics;
mod rollout_status;
mod rollouts;
mod rollups;
mod sql;
mod sqlite_file;
mod store;
#[cfg(test)]
mod tests;
pub mod time;

pub use api_keys::{ApiKey, KeyHash, KeyPermissions, NewApiKey, hash_key};
pub use call_dimensions::{CallDimensions, CallGroup, LatencyBucket};
pub use call_log::{
    CallLogRow, ConsumerRevision, CoverageStart, DriftRecord, GatewayInstance, LogBatch, LogGap,
    Usage, UsageSnapshot,
};
pub use continuity::ContinuityTracker;
pub use copy::TableRowCount;
pub use error::Error;
pub use events::{Event, StoredEvent};
pub use hex::generate_random_hex;
pub use logged_status::LoggedStatus;
pub use monitor_state::{EncodedCatalog, PollRecord, StoredCatalog, VersionedState};
pub use outbox::{Delivery, DeliveryResult, OutboxMessage, PendingDeliveries};
pub use receipts::{
    AttemptUpdate, IdempotencyRecord, IdempotentRequest, LookupDigest, ReceiptAttempt,
    ReceiptClaim, ReceiptCompletion, ReceiptState, ReceiptUpdate, ReceiptWriteResult, StoredCall,
    StoredResponse,
};
pub use recordings::Recording;
pub use rollout_metrics::RolloutMetricKey;
pub use rollups::{CallRateCounts, ConsumerCallRates, ConsumerTotals, LatencyCount, PeriodTotals};
pub use store::Store;
pub use toolkeel_platform::StoreConfig;
