//! How calls are grouped in the call log and its rollups: by their dimensions, and then by time and
//! latency.
//!
//! A *consumer* is a named client of the gateway. A *revision* is an approved version of a server's
//! catalog of tools and prompts, identified by a digest. The consumer and the upstream server can
//! be on different revisions, so a call records both.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use sqlx::{Row, any::AnyRow};
use toolkeel_policy::ErrorCode;

use crate::{
    error::Error,
    logged_status::LoggedStatus,
    sql::{decode_bool, decode_json},
    time::{from_micros, to_micros},
};

/// The columns of `shapes` that [`CallDimensions::from_row`] reads.
pub(crate) const DIMENSION_COLUMNS: &str =
    "server, consumer, key_id, method, name, revision, served, is_retry, outcome, arguments";

/// Everything that is logged about a call, except its time and latency. It is a row of `shapes`.
///
/// The row's id is a hash of this type's JSON, so renaming or reordering a serialized field would
/// split every existing series.
#[derive(Debug, Serialize)]
pub struct CallDimensions {
    /// The server that was called.
    pub server: String,
    /// The consumer that made the call.
    pub consumer: String,
    /// The id of the API key that the consumer used.
    #[serde(rename = "key")]
    pub key_id: Option<String>,
    /// The MCP method, such as `tools/call`.
    pub method: String,
    /// The name of the tool or prompt.
    pub name: String,
    /// The digest of the revision against which the call was validated.
    pub revision: String,
    /// The digest of the revision that the upstream server had.
    #[serde(rename = "served")]
    pub upstream_revision: String,
    /// Whether the call follows a failed call of the same tool.
    #[serde(rename = "retry")]
    pub is_retry: bool,
    /// How the call ended.
    #[serde(rename = "outcome")]
    pub status: LoggedStatus,
    /// Which arguments the call sent or left to their defaults, and which enum values it used.
    pub arguments: Value,
}

impl CallDimensions {
    /// Returns whether the gateway rejected the call for a reason other than an unavailable server.
    pub(crate) fn is_rejected(&self) -> bool {
        self.status
            .error_code()
            .is_some_and(|code| code != ErrorCode::UpstreamUnavailable)
    }

    /// Returns whether the call omitted an argument that has a default.
    pub(crate) fn uses_defaults(&self) -> bool {
        // Indexing yields `Null` if the array `defaulted` is missing or empty.
        !self.arguments["defaulted"][0].is_null()
    }

    /// Computes the primary key in `shapes`: the first eight bytes of the hash of the JSON.
    pub(crate) fn compute_id(&self) -> Result<i64, Error> {
        let hash: [u8; 32] = Sha256::digest(serde_json::to_vec(self)?).into();
        let (chunks, _remainder) = hash.as_chunks();
        Ok(i64::from_be_bytes(chunks[0]))
    }

    /// Decodes a row that has the [`DIMENSION_COLUMNS`].
    pub(crate) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            server: row.try_get("server")?,
            consumer: row.try_get("consumer")?,
            key_id: row.try_get("key_id")?,
            method: row.try_get("method")?,
            name: row.try_get("name")?,
            revision: row.try_get("revision")?,
            upstream_revision: row.try_get("served")?,
            is_retry: decode_bool(row, "is_retry")?,
            status: LoggedStatus::from_name(row.try_get("outcome")?),
            arguments: decode_json(row, "arguments")?,
        })
    }
}

/// Calls that have the same dimensions.
pub struct CallGroup {
    /// What the calls have in common.
    pub dimensions: CallDimensions,
    /// Their times, numbers and latencies, in order of time.
    pub buckets: Vec<LatencyBucket>,
}

/// The calls of one second that had nearly the same latency.
#[derive(Clone, Copy, Debug)]
pub struct LatencyBucket {
    /// The second of the calls.
    pub time: Timestamp,
    /// The number of calls.
    pub call_count: i64,
    /// The sum of their latencies.
    pub total_latency: Duration,
}

impl LatencyBucket {
    /// Rounds `latency` down to the three most significant bits of its microseconds, so that
    /// latencies within 25% of each other can share a bucket.
    pub fn round_latency(latency: Duration) -> Duration {
        let micros = to_micros(latency);
        // The value has `ilog2() + 1` bits, of which 3 are kept. `max(4)` prevents an underflow.
        let dropped_bit_count = micros.max(4).ilog2() - 2;
        from_micros(micros >> dropped_bit_count << dropped_bit_count)
    }

    /// Returns the mean latency of the calls, in whole microseconds.
    pub fn compute_mean_latency(&self) -> Duration {
        from_micros(to_micros(self.total_latency) / self.call_count.max(1))
    }

    /// Returns the mean latency of the calls, rounded by [`Self::round_latency`].
    pub fn compute_rounded_latency(&self) -> Duration {
        Self::round_latency(self.compute_mean_latency())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_latency_keeps_three_significant_bits() {
        // 1,280 is 0b101 << 8, so it is unchanged, and 1,279 is rounded down to 0b100 << 8.
        let latencies = [0, 3, 7, 9, 1_279, 1_280].map(Duration::from_micros);
        let expected = [0, 3, 7, 8, 1_024, 1_280].map(Duration::from_micros);
        assert_eq!(latencies.map(LatencyBucket::round_latency), expected);
    }
}
