//! Calls that gateways have recorded for the `replay` command, which uses them to test a server's
//! next release.
//!
//! One is kept for each *consumer* (named client), tool and *pattern of arguments*: which arguments
//! the call sent, and which enum values it used.

use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use toolkeel_platform::clock::now;

use crate::{
    api_keys::KeyPermissions, error::Error, receipts::StoredCall, sql::decode_json, store::Store,
    time::to_seconds,
};

/// A recorded call with the identity of its consumer, stored as JSON in `recordings.recording`.
#[derive(Default, Debug, Deserialize, Serialize)]
pub struct Recording {
    /// A digest of the consumer and of the call's pattern of arguments.
    pub id: String,
    /// The server that was called.
    pub server: String,
    /// The consumer that made the call.
    pub consumer: String,
    /// The permissions of the consumer's API key.
    #[serde(rename = "grant")]
    pub permissions: KeyPermissions,
    /// Whether the consumer had every scope, whatever `permissions` lists.
    pub has_every_scope: bool,
    /// The call, with sanitized arguments.
    pub call: StoredCall,
}

/// Stores `recording`, replacing the one with the same id.
pub(crate) async fn upsert_recording(
    connection: &mut AnyConnection,
    recording: &Recording,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO recordings (id, server, seen, recording) VALUES ($1, $2, $3, $4)
         ON CONFLICT (id) DO UPDATE SET seen = $3, recording = $4",
    )
    .bind(&recording.id)
    .bind(&recording.server)
    .bind(to_seconds(now()))
    .bind(serde_json::to_string(recording)?)
    .execute(connection)
    .await?;
    Ok(())
}

impl Store {
    /// Lists the recordings of `server`, oldest first.
    pub async fn list_recordings(&self, server: &str) -> Result<Vec<Recording>, Error> {
        let rows =
            sqlx::query("SELECT recording FROM recordings WHERE server = $1 ORDER BY seen, id")
                .bind(server)
                .fetch_all(&self.pool)
                .await?;
        rows.iter()
            .map(|row| decode_json(row, "recording"))
            .collect()
    }
}
