//! The records that gateways write together with their calls.
//!
//! A server's *catalog* is its instructions, tools, prompts and resource templates. A *revision* is
//! an approved catalog in the lock file, identified by its *surface digest*, a hash of every served
//! field. A *consumer* is a named client of the gateway.

use jiff::Timestamp;
use serde_json::Value;
use sqlx::{Row, any::AnyRow};

use crate::{
    error::Error,
    sql::decode_json,
    time::{decode_millis, decode_optional_seconds, decode_seconds},
};

/// A gateway process. It is a row of `runs`.
pub struct GatewayInstance {
    /// The random id of the process.
    pub id: String,
    /// The one server that the process proxies, or `None` if it serves all of them.
    pub server: Option<String>,
    /// When the process started.
    pub started_at: Timestamp,
}

/// The moment from which the call log covers a server.
pub struct CoverageStart {
    /// The name of the server.
    pub server: String,
    /// When the gateway began to serve it.
    pub started_at: Timestamp,
}

/// A period in which calls were served but not logged.
#[derive(Clone, Debug)]
pub struct LogGap {
    /// When the gap started.
    pub started_at: Timestamp,
    /// When the gap ended, or `None` if the gateway was killed.
    pub ended_at: Option<Timestamp>,
    /// The number of calls that were not logged, or `None` if the gateway was killed.
    pub call_count: Option<i64>,
}

impl LogGap {
    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            started_at: decode_seconds(row, "started")?,
            ended_at: decode_optional_seconds(row, "ended")?,
            call_count: row.try_get("calls")?,
        })
    }
}

/// A difference between a server's live catalog and the lock, as a gateway observed it.
#[derive(Debug)]
pub struct DriftRecord {
    /// The server that has drifted.
    pub server: String,
    /// The surface digest of the locked revision.
    pub revision: String,
    /// The surface digest of the live catalog.
    pub live_digest: String,
    /// When this drift was first observed.
    pub observed_at: Timestamp,
    /// The findings of the comparison, as a JSON array.
    pub findings: Value,
}

impl DriftRecord {
    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            server: row.try_get("server")?,
            revision: row.try_get("revision")?,
            live_digest: row.try_get("live")?,
            observed_at: decode_seconds(row, "seen")?,
            findings: decode_json(row, "findings")?,
        })
    }
}

/// The revision of a server that a consumer last listed or called. It is a row of `readings`.
#[derive(Clone, Debug)]
pub struct ConsumerRevision {
    /// The name of the server.
    pub server: String,
    /// The name of the consumer.
    pub consumer: String,
    /// The digest of the revision that the consumer last listed or called.
    pub revision: String,
    /// The digest of the revision that the consumer listed or called first.
    pub first_revision: String,
    /// When the consumer was first seen.
    pub first_seen_at: Timestamp,
    /// When the consumer was last seen.
    pub last_seen_at: Timestamp,
}

impl ConsumerRevision {
    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            server: row.try_get("server")?,
            consumer: row.try_get("consumer")?,
            revision: row.try_get("revision")?,
            first_revision: row.try_get("first_revision")?,
            first_seen_at: decode_millis(row, "first_seen")?,
            last_seen_at: decode_millis(row, "seen")?,
        })
    }
}
