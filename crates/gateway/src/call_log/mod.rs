//! Aggregates the call log in memory, so that no call waits for the store.
//!
//! [`CallLogWriter`] drains the buffer in batches. Calls with the same [`CallKey`], second and
//! rounded latency share one row.
//!
//! The *store* is the gateway's database. A *revision* is an approved version of a server's
//! catalog, which its *surface digest* identifies, and *drift* is an unapproved difference in the
//! live catalog. A *gap* marks a period in which calls are missing from the log.
//!
//! The log shows which consumers (named callers) use which tools and arguments. A *recording* is a
//! sanitized sample call, which *replay* later sends to two releases to compare their results.

mod writer;

use std::{
    cell::{Cell, RefCell},
    hash::{BuildHasher, Hash},
    rc::Rc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use serde_json::json;
use tokio::sync::Notify;
use toolkeel_contract::Digest;
use toolkeel_platform::Secrets;
use toolkeel_policy::CallStatus;
use toolkeel_protocol::parse_value;
use toolkeel_schema::ArgumentUsage;
use toolkeel_store::{
    CallDimensions, CallGroup, ConsumerRevision, CoverageStart, DriftRecord, LatencyBucket,
    LogBatch, LogGap, Recording,
    time::{get_current_second, truncate_to_micros},
};

pub(crate) use self::writer::CallLogWriter;
use crate::drift::DriftEvent;

/// The capacity of the buffer, in rows and argument paths. Further calls are only counted.
const MAX_BUFFER_SIZE: usize = 50_000;
/// The maximum number of calls that one process records for replay.
const MAX_RECORDINGS: usize = 5_000;
const MAX_BUFFERED_DRIFT_RECORDS: usize = 100;

/// Everything that the log records about a call, except for its time and latency.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct CallKey {
    /// Who made the call.
    pub caller: Rc<CallerId>,
    /// The JSON-RPC method.
    pub method: &'static str,
    /// The name of the tool or prompt, or `None` if the name is unknown.
    pub name: Option<Rc<str>>,
    /// The surface digest of the revision against which the call was validated.
    pub revision: Digest,
    /// The surface digest of the revision that the upstream had.
    pub upstream_revision: Digest,
    /// Whether the call came shortly after a failed call of the same tool.
    pub is_retry: bool,
    /// How the call ended.
    pub status: CallStatus,
    /// The argument paths that the call used or left to their defaults.
    pub argument_usage: ArgumentUsage,
    /// The path of the argument that failed validation.
    pub rejected_path: Option<String>,
}

/// The identity of a caller in the log.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct CallerId {
    /// The name of the called server.
    pub server: String,
    /// The consumer's name. Secrets in it are not masked yet.
    pub consumer: String,
    /// The id of the API key.
    pub key_id: Option<String>,
}

#[derive(Default)]
struct PendingRecords {
    calls: HashMap<CallKey, Vec<LatencyBucket>>,
    /// The number of rows and argument paths in `calls`.
    size: usize,
    gap: Option<LogGap>,
    drift: Vec<DriftRecord>,
    recordings: Vec<Recording>,
    new_servers: Vec<CoverageStart>,
}

/// The records that are waiting to be written to the store.
#[derive(Default)]
pub(crate) struct CallLogBuffer {
    pending: RefCell<PendingRecords>,
    /// How long the store keeps calls.
    pub retention: Cell<Duration>,
    /// How long the store keeps idempotency records.
    pub receipt_retention: Cell<Duration>,
    /// The hashes of the keys for which a call has been recorded for replay.
    recording_hashes: RefCell<HashSet<u64>>,
    shutdown_requested: Notify,
}

impl CallLogBuffer {
    /// Adds one call. If the buffer is full, it records a gap instead.
    pub fn record_call(&self, key: CallKey, latency: Duration) {
        let time = get_current_second();
        let latency = truncate_to_micros(latency);
        if self.pending.borrow().size >= MAX_BUFFER_SIZE {
            self.record_gap(1);
            return;
        }

        let PendingRecords { calls, size, .. } = &mut *self.pending.borrow_mut();
        let usage = &key.argument_usage;
        let path_count = usage.used.len() + usage.defaulted.len() + usage.enum_values.len();
        let buckets = calls.entry(key).or_insert_with(|| {
            *size += path_count;
            Vec::new()
        });
        let rounded_latency = LatencyBucket::round_latency(latency);
        // Buckets are appended in time order, so those of the current second are at the end.
        let matching_bucket = buckets
            .iter_mut()
            .rev()
            .take_while(|bucket| bucket.time == time)
            .find(|bucket| bucket.compute_rounded_latency() == rounded_latency);
        if let Some(bucket) = matching_bucket {
            bucket.call_count += 1;
            bucket.total_latency += latency;
        } else {
            buckets.push(LatencyBucket {
                time,
                call_count: 1,
                total_latency: latency,
            });
            *size += 1;
        }
    }

    /// Records that `call_count` calls are missing from the log.
    pub fn record_gap(&self, call_count: usize) {
        let now = get_current_second();
        let mut pending = self.pending.borrow_mut();
        let gap = pending.gap.get_or_insert(LogGap {
            started_at: now,
            ended_at: None,
            call_count: Some(0),
        });
        gap.ended_at = Some(now);
        gap.call_count = gap.call_count.map(|total| total + call_count as i64);
    }

    /// Adds a drift of `server`, unless the buffer already holds the maximum number.
    pub fn record_drift(&self, server: &str, event: DriftEvent) {
        let records = &mut self.pending.borrow_mut().drift;
        if records.len() < MAX_BUFFERED_DRIFT_RECORDS {
            records.push(DriftRecord {
                server: server.to_owned(),
                revision: event.revision_digest.to_string(),
                live_digest: event.live_digest.to_string(),
                observed_at: get_current_second(),
                findings: event.findings,
            });
        }
    }

    /// Returns whether a call with `key` should be recorded for replay. Each key is granted once.
    pub fn try_reserve_recording(&self, key: impl Hash) -> bool {
        let mut hashes = self.recording_hashes.borrow_mut();
        let hash = hashes.hasher().hash_one(key);
        hashes.len() < MAX_RECORDINGS && hashes.insert(hash)
    }

    /// Adds a sanitized call for replay.
    pub fn add_recording(&self, recording: Recording) {
        self.pending.borrow_mut().recordings.push(recording);
    }

    /// Records that the log covers `server` from this moment.
    /// This distinguishes a server without calls from one that was not being logged.
    pub fn start_coverage(&self, server: &str) {
        self.pending.borrow_mut().new_servers.push(CoverageStart {
            server: server.to_owned(),
            started_at: get_current_second(),
        });
    }

    /// Makes the writer flush the buffer and return.
    pub fn request_shutdown(&self) {
        self.shutdown_requested.notify_one();
    }

    /// Empties the buffer into a batch, or returns `None` if there is nothing to write.
    fn take_batch(
        &self,
        secrets: &Secrets,
        consumer_revisions: Vec<ConsumerRevision>,
    ) -> Option<LogBatch> {
        let PendingRecords {
            calls,
            gap,
            drift,
            recordings,
            new_servers,
            ..
        } = self.pending.take();
        let is_empty = calls.is_empty()
            && gap.is_none()
            && drift.is_empty()
            && consumer_revisions.is_empty()
            && recordings.is_empty()
            && new_servers.is_empty();
        if is_empty {
            return None;
        }
        let calls = calls
            .into_iter()
            .map(|(key, buckets)| CallGroup {
                dimensions: key.into_dimensions(secrets),
                buckets,
            })
            .collect();
        Some(LogBatch {
            recordings,
            calls,
            gap,
            drift,
            consumer_revisions,
            new_servers,
        })
    }
}

/// Replaces each NUL in `text`, because PostgreSQL does not accept it in a text column.
pub(crate) fn replace_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

impl CallKey {
    fn into_dimensions(self, secrets: &Secrets) -> CallDimensions {
        let ArgumentUsage {
            used,
            defaulted,
            enum_values,
        } = self.argument_usage;
        let rejected_paths =
            Vec::from_iter(self.rejected_path.iter().map(|path| secrets.mask(path)));
        let enum_values: Vec<_> = enum_values
            .iter()
            .map(|(path, value)| json!([path, parse_value(value)]))
            .collect();
        CallDimensions {
            server: self.caller.server.clone(),
            consumer: secrets.mask(&self.caller.consumer).into_owned(),
            key_id: self.caller.key_id.clone(),
            method: self.method.to_owned(),
            // `*` stands for a request without a known tool or prompt name.
            name: replace_nul(self.name.as_deref().unwrap_or("*")),
            revision: self.revision.to_string(),
            upstream_revision: self.upstream_revision.to_string(),
            is_retry: self.is_retry,
            status: self.status.into(),
            arguments: json!({
                "used": used,
                "defaulted": defaulted,
                "rejected": rejected_paths,
                "enums": enum_values,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_key_has_its_stored_form() {
        let digest = Digest::from_json(&json!(null));
        let key = CallKey {
            caller: Rc::new(CallerId {
                server: "crm".to_owned(),
                consumer: "bot".to_owned(),
                key_id: None,
            }),
            method: "tools/call",
            name: None,
            revision: digest,
            upstream_revision: digest,
            is_retry: false,
            status: CallStatus::ToolError,
            argument_usage: ArgumentUsage::default(),
            rejected_path: Some("/depth".to_owned()),
        };

        let dimensions = key.into_dimensions(&Secrets::default());
        assert_eq!(dimensions.name, "*");
        assert_eq!(dimensions.status.as_str(), "error");
        assert_eq!(
            dimensions.arguments.to_string(),
            r#"{"used":[],"defaulted":[],"rejected":["/depth"],"enums":[]}"#
        );
    }
}
