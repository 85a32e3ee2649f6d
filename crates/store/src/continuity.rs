//! Detects a store that has lost receipts (idempotency records), because it was removed, replaced,
//! truncated or restored from a backup.
//!
//! A gateway *claims* an idempotency key by inserting its receipt before it sends the call. Without
//! that receipt, a retry would run the call again, so claims are rejected after a loss.
//!
//! The store has a random id and a counter of claimed idempotency keys. After each claim, a gateway
//! copies both into a [`Marker`], which it keeps in memory and in files outside the database. A
//! store *continues* a marker if it has the same id and at least the same count, or an operator has
//! since accepted the loss. Otherwise it has lost receipts.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | Intact | A gateway has a marker with another id or a higher count | Lost |
//! | Intact | A gateway sees the SQLite file shrink | Lost |
//! | Lost | The original database is put back | Intact |
//! | Lost | `toolkeel store accept` | Intact |
//!
//! The lost state is written into the store, so that replicas without a marker stop too.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::{AnyConnection, Row};
use toolkeel_platform::{
    StoreConfig,
    clock::now,
    files::{FileAccess, create_private_directory},
};

use crate::{
    config::list_marker_paths, error::Error, hex::generate_random_hex, sql::decode_bool,
    store::Store, time::to_millis,
};

/// The claim counter is split into this many rows, so that gateways do not wait for each other.
const COUNTER_SHARD_COUNT: u8 = 64;
/// A marker file is padded to this size, so that one write replaces all of it.
const MARKER_FILE_BYTES: usize = 128;

/// A summary of what a store contained at one moment. A marker file holds it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Marker {
    store_id: String,
    /// The time of the last `store accept`, or 0.
    #[serde(rename = "accepted")]
    accepted_at_millis: i64,
    claim_count: i64,
}

impl Marker {
    /// Returns whether a store in this state has every receipt that it had in the `earlier` state,
    /// or an operator has accepted the loss.
    fn is_continuation_of(&self, earlier: &Self) -> bool {
        let has_every_claim =
            self.store_id == earlier.store_id && self.claim_count >= earlier.claim_count;
        let is_loss_accepted = self.accepted_at_millis > earlier.accepted_at_millis;
        // A store without claims had no receipts to lose.
        earlier.claim_count == 0 || is_loss_accepted || has_every_claim
    }
}

/// The markers with which one process compares a store, to detect that it has lost receipts.
#[derive(Default)]
pub struct ContinuityTracker {
    marker_paths: Vec<PathBuf>,
    last_marker: Marker,
}

impl ContinuityTracker {
    /// Creates a tracker for the store that `config` names. It reads no file yet.
    pub fn new(config: &StoreConfig) -> Self {
        Self {
            marker_paths: list_marker_paths(config),
            last_marker: Marker::default(),
        }
    }

    /// Returns the markers in the files and the one in memory. A file that is missing or partly
    /// written is skipped.
    fn read_markers(&self) -> Vec<Marker> {
        let read_marker = |path: &PathBuf| serde_json::from_slice(&fs::read(path).ok()?).ok();
        let stored = self.marker_paths.iter().filter_map(read_marker);
        stored.chain([self.last_marker.clone()]).collect()
    }

    /// Saves `marker`, which must describe a committed state. A marker that lags behind the store
    /// is harmless, so the files are not flushed.
    pub(crate) fn save_marker(&mut self, marker: Marker) {
        for path in &self.marker_paths {
            // A container may have no writable home directory. The other file and the memory still
            // hold the marker.
            let _ = write_marker(path, &marker);
        }
        self.last_marker = marker;
    }
}

fn write_marker(path: &Path, marker: &Marker) -> io::Result<()> {
    let open_file = || {
        FileAccess::OwnerOnly
            .to_open_options()
            .create(true)
            .truncate(false)
            .open(path)
    };
    let mut file = open_file().or_else(|_| {
        create_private_directory(path.parent().unwrap_or(path))?;
        open_file()
    })?;
    let padded = format!("{:MARKER_FILE_BYTES$}", serde_json::to_string(marker)?);
    file.write_all(padded.as_bytes())
}

/// What the store records about its own continuity.
#[derive(Default)]
struct StoreIdentity {
    marker: Marker,
    /// Whether a gateway has detected a loss that no operator has accepted yet.
    has_lost_receipts: bool,
}

async fn read_identity(connection: &mut AnyConnection) -> Result<StoreIdentity, Error> {
    let row = sqlx::query(
        "SELECT id, accepted, has_lost_receipts,
             (SELECT CAST(COALESCE(SUM(total), 0) AS BIGINT) FROM claim_counters) AS claim_count
         FROM store_identity",
    )
    .fetch_optional(connection)
    .await?;
    let Some(row) = row else {
        return Ok(StoreIdentity::default());
    };

    Ok(StoreIdentity {
        marker: Marker {
            store_id: row.try_get("id")?,
            accepted_at_millis: row.try_get("accepted")?,
            claim_count: row.try_get("claim_count")?,
        },
        has_lost_receipts: decode_bool(&row, "has_lost_receipts")?,
    })
}

/// Gives the store a random id, unless it has one.
///
/// `slot` is the primary key and is always 1, so the table has at most one row.
async fn create_identity(connection: &mut AnyConnection) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO store_identity (slot, id, accepted, has_lost_receipts) VALUES (1, $1, 0, 0)
         ON CONFLICT DO NOTHING",
    )
    .bind(generate_random_hex::<16>()?)
    .execute(connection)
    .await?;
    Ok(())
}

/// Records a loss in the store, unless an operator has accepted one since `current` was read.
async fn record_loss(connection: &mut AnyConnection, current: &Marker) -> Result<(), Error> {
    create_identity(connection).await?;
    sqlx::query("UPDATE store_identity SET has_lost_receipts = 1 WHERE accepted = $1")
        .bind(current.accepted_at_millis)
        .execute(connection)
        .await?;
    Ok(())
}

/// Counts the receipts that were written before the counters existed, so that their loss is
/// detected too.
pub(crate) async fn count_existing_receipts(connection: &mut AnyConnection) -> Result<(), Error> {
    let receipt_count: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM receipts")
        .fetch_one(&mut *connection)
        .await?;
    if receipt_count > 0 {
        // `"migration"` takes the position of a gateway's id, which only selects a counter shard.
        count_claims(
            connection,
            &ContinuityTracker::default(),
            "migration",
            receipt_count,
        )
        .await?;
    }
    Ok(())
}

/// Adds `claim_count` to the counter, in the transaction that makes the claims. Returns the marker
/// to save after the commit.
pub(crate) async fn count_claims(
    connection: &mut AnyConnection,
    tracker: &ContinuityTracker,
    instance_id: &str,
    claim_count: i64,
) -> Result<Marker, Error> {
    // An empty id means that this process has not seen the store's identity, which may not exist.
    if tracker.last_marker.store_id.is_empty() {
        create_identity(connection).await?;
    }

    let shard = Sha256::digest(instance_id)[0] % COUNTER_SHARD_COUNT;
    sqlx::query(
        "INSERT INTO claim_counters (shard, total) VALUES ($1, $2)
         ON CONFLICT (shard) DO UPDATE SET total = claim_counters.total + $2",
    )
    .bind(i64::from(shard))
    .bind(claim_count)
    .execute(&mut *connection)
    .await?;
    Ok(read_identity(connection).await?.marker)
}

/// Returns whether a store that does not continue all `markers` may still be intact.
///
/// One address can lead to several intact stores in turn, as a forwarded port does. A marker file
/// of one of them makes this process reject claims. It must not be recorded as a loss in the
/// current store, where it would affect every replica.
fn may_be_another_store(current: &Marker, last_marker: &Marker, markers: &[Marker]) -> bool {
    let is_consistent =
        |marker: &Marker| current.is_continuation_of(marker) || marker.store_id != current.store_id;
    current.claim_count > 0
        && current.is_continuation_of(last_marker)
        && markers.iter().all(is_consistent)
}

/// Returns whether the marker files must be updated to `current`, which continues all `markers`.
fn is_ahead_of_markers(current: &Marker, markers: &[Marker]) -> bool {
    // An acceptance is saved immediately, so that it does not also cover a later loss.
    let is_newly_accepted = markers.iter().any(|marker| {
        marker.claim_count > 0 && marker.accepted_at_millis < current.accepted_at_millis
    });
    // Receipts that another release or machine has written need a marker too.
    is_newly_accepted
        || markers
            .iter()
            .all(|marker| marker.claim_count < current.claim_count)
}

impl Store {
    /// Fails with [`Error::ReceiptsLost`] unless the store continues every marker of `tracker`.
    pub async fn verify_continuity(&self, tracker: &mut ContinuityTracker) -> Result<(), Error> {
        let mut connection = self.pool.acquire().await?;
        self.verify_continuity_on(&mut connection, tracker).await
    }

    /// Runs [`Self::verify_continuity`] on a connection that the caller has acquired.
    pub(crate) async fn verify_continuity_on(
        &self,
        connection: &mut AnyConnection,
        tracker: &mut ContinuityTracker,
    ) -> Result<(), Error> {
        // The markers are read first, because another process may commit a claim between the reads.
        let markers = tracker.read_markers();
        let StoreIdentity {
            marker: current,
            has_lost_receipts,
        } = read_identity(connection).await?;

        let has_claims = markers.iter().any(|marker| marker.claim_count > 0);
        let has_shrunk = self
            .sqlite_file
            .as_ref()
            .is_some_and(|file| file.take_truncation());
        // An idle connection may notice the truncation only after it has been accepted.
        let is_accepted = current.accepted_at_millis > tracker.last_marker.accepted_at_millis;
        let was_truncated = has_shrunk && has_claims && !is_accepted;

        if has_lost_receipts {
            return Err(Error::ReceiptsLost);
        }
        if was_truncated
            || !markers
                .iter()
                .all(|marker| current.is_continuation_of(marker))
        {
            if was_truncated || !may_be_another_store(&current, &tracker.last_marker, &markers) {
                record_loss(connection, &current).await?;
            }
            return Err(Error::ReceiptsLost);
        }

        if is_ahead_of_markers(&current, &markers) {
            tracker.save_marker(current);
        } else {
            tracker.last_marker = current;
        }
        Ok(())
    }

    /// Lets writes with an idempotency key continue on a store that has lost receipts, at every
    /// gateway that uses it.
    pub async fn accept_lost_receipts(&self, tracker: &mut ContinuityTracker) -> Result<(), Error> {
        let last_accepted_at_millis = tracker
            .read_markers()
            .iter()
            .map(|marker| marker.accepted_at_millis)
            .max();
        // The time must exceed that of every marker, even if the clock has been set back.
        let accepted_at_millis = to_millis(now()).max(last_accepted_at_millis.unwrap_or(0) + 1);

        let mut connection = self.pool.acquire().await?;
        create_identity(&mut connection).await?;
        sqlx::query("UPDATE store_identity SET accepted = $1, has_lost_receipts = 0")
            .bind(accepted_at_millis)
            .execute(&mut *connection)
            .await?;
        tracker.save_marker(read_identity(&mut connection).await?.marker);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a marker. In the tests, the receiver of `is_continuation_of` is the store's current
    /// state, and the argument is the earlier one.
    fn build_marker(store_id: &str, accepted_at_millis: i64, claim_count: i64) -> Marker {
        Marker {
            store_id: store_id.to_owned(),
            accepted_at_millis,
            claim_count,
        }
    }

    #[test]
    fn marker_json_keeps_its_stored_keys() {
        assert_eq!(
            serde_json::to_string(&build_marker("a", 10, 7)).unwrap(),
            r#"{"store_id":"a","accepted":10,"claim_count":7}"#
        );
    }

    #[test]
    fn store_continues_its_own_earlier_marker() {
        assert!(build_marker("a", 0, 7).is_continuation_of(&build_marker("a", 0, 7)));
        assert!(build_marker("a", 0, 9).is_continuation_of(&build_marker("a", 0, 7)));
    }

    #[test]
    fn older_copy_or_another_store_does_not_continue_a_marker() {
        assert!(!build_marker("a", 0, 6).is_continuation_of(&build_marker("a", 0, 7)));
        assert!(!build_marker("b", 0, 9).is_continuation_of(&build_marker("a", 0, 7)));
    }

    #[test]
    fn store_with_a_loss_continues_only_after_a_later_acceptance() {
        assert!(build_marker("b", 20, 0).is_continuation_of(&build_marker("a", 10, 7)));
        assert!(!build_marker("b", 10, 0).is_continuation_of(&build_marker("a", 10, 7)));
    }

    #[test]
    fn any_store_continues_a_marker_without_claims() {
        assert!(build_marker("b", 0, 0).is_continuation_of(&build_marker("a", 10, 0)));
    }
}
