//! The contents of a *receipt*, the idempotency record of a call. The request and the response are
//! stored as JSON, so their serialized field names must not change.
//!
//! A gateway *claims* (inserts) a receipt before it sends the call, and holds a lease on it while
//! the call runs. A *revision* is an approved version of a server's catalog in the lock file. Tool
//! and argument names can differ between revisions, so each stored call names its revision. A
//! rollout's *candidate* is the new release of a server.
//!
//! A later call with the same idempotency key gets the stored response only if it is the same
//! request, which is why the request is also stored in a *normalized* form.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{Row, any::AnyRow};
use toolkeel_platform::clock::now;

use crate::{
    error::Error,
    sql::decode_json,
    time::{decode_millis, decode_seconds},
};

/// The columns of `receipts` that [`IdempotencyRecord::from_row`] reads.
pub(super) const RECORD_COLUMNS: &str =
    "id, server, rollout, intent, state, started, alive, outcome";

/// The request for which a receipt was claimed, stored in `receipts.intent`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct IdempotentRequest {
    /// The namespace of the key: the tool's configured `operation`, or else its name.
    pub operation: String,
    /// The tenant of the consumer.
    pub tenant: Option<String>,
    /// The consumer (named client) that made the call.
    pub consumer: String,
    /// The idempotency key, or `None` if the receipt only records a write to a rollout's candidate.
    #[serde(rename = "key")]
    pub idempotency_key: Option<String>,
    /// The call as the consumer made it.
    #[serde(rename = "call")]
    pub original_call: StoredCall,
    /// The call translated to the revision that was the newest, with every default filled in.
    #[serde(rename = "action")]
    pub normalized_call: StoredCall,
    /// The digest of the normalized call in each revision that its gateway knew. A gateway with
    /// another `toolkeel.lock` compares calls by these.
    #[serde(
        rename = "action_digests",
        default,
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub normalized_call_digests: BTreeSet<String>,
    /// The tool's name in each of those revisions.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tool_names: BTreeSet<String>,
}

/// A tool call, with the revision that defines its name and arguments.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct StoredCall {
    /// The digest of the revision.
    pub revision: String,
    /// The name of the tool.
    pub tool: String,
    /// The arguments of the call.
    pub arguments: Value,
}

/// The response with which a call ended, stored in `receipts.outcome`. If it has neither `result`
/// nor `error`, the call ran and its result is lost.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct StoredResponse {
    /// The digest of the revision that the upstream server had.
    #[serde(rename = "served")]
    pub upstream_revision: String,
    /// The JSON text of the result, as the server sent it.
    pub result: Option<String>,
    /// The JSON text of the JSON-RPC error, as the server sent it.
    pub error: Option<String>,
    /// A remark on the response, such as that of the operator who resolved the receipt.
    pub note: Option<String>,
    /// The digest of the output schema of `result`, for a gateway that does not know
    /// `upstream_revision`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema_digest: Option<String>,
    /// The JSON pointers into `result` that were redacted for the first caller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redacted_pointers: Vec<String>,
}

/// What a reader knows about the call of a receipt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReceiptState {
    /// A gateway holds the lease, and the call has no response yet.
    InProgress,
    /// The lease has expired without a response, so the call may or may not have run.
    Unknown,
    /// The call has ended, and its response is stored.
    Done,
}

/// A stored receipt.
#[derive(Clone, Debug)]
pub struct IdempotencyRecord {
    /// A digest of the tenant, the operation and the key, or a random id if it holds no key.
    pub id: String,
    /// The server that was called.
    pub server: String,
    /// The rollout whose candidate received the call.
    pub rollout_id: Option<String>,
    /// What was requested.
    pub request: IdempotentRequest,
    /// The state at the time when the receipt was read.
    pub state: ReceiptState,
    /// When the receipt was claimed.
    pub started_at: Timestamp,
    /// The response, once the call is done.
    pub response: Option<StoredResponse>,
}

impl IdempotencyRecord {
    /// Decodes a row that has the [`RECORD_COLUMNS`].
    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        let response_json: Option<String> = row.try_get("outcome")?;
        let lease_expires_at = decode_millis(row, "alive")?;
        let state = if response_json.is_some() {
            ReceiptState::Done
        } else if lease_expires_at < now() {
            ReceiptState::Unknown
        } else {
            ReceiptState::InProgress
        };

        Ok(Self {
            id: row.try_get("id")?,
            server: row.try_get("server")?,
            rollout_id: row.try_get("rollout")?,
            request: decode_json(row, "intent")?,
            state,
            started_at: decode_seconds(row, "started")?,
            response: response_json
                .as_deref()
                .map(serde_json::from_str)
                .transpose()?,
        })
    }
}

/// Identifies one claim of one receipt. An update applies only while its attempt owns the receipt.
#[derive(Clone)]
pub struct ReceiptAttempt {
    /// The id of the receipt.
    pub receipt_id: String,
    /// The id of the attempt, which distinguishes it from other claims of the same receipt id.
    pub id: String,
}
