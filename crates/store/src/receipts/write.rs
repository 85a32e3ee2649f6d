//! Applies a gateway's receipt updates, many in one transaction.
//!
//! A *receipt* is the idempotency record of a call. A *claim* inserts it before the call is sent,
//! unless another receipt holds the same key. That receipt may have another id, if the tool was
//! renamed, so a claim also searches by *aliases* (the ids under other names) and by
//! *lookup digests* (hashes that omit the name). An *attempt* identifies one claim, so that a late
//! update cannot change a newer receipt with the same id.
//!
//! In `receipts`, `run` is the gateway process, `alive` is the expiry of its lease, `intent` is the
//! request and `outcome` is the response. The state `parked` means that the call is waiting for
//! input.
//!
//! A *rollout* moves traffic to a server's new release, and a claim for that release is rejected
//! once the rollout is rolled back. A `ContinuityTracker` keeps a *marker*, the store's id and
//! claim count, outside the database, to detect that receipts were lost.

use std::time::Duration;

use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};
use toolkeel_platform::clock::now;

use super::{
    lookups::{LookupBatch, LookupDigest, lock_digests},
    record::{IdempotencyRecord, RECORD_COLUMNS, ReceiptAttempt},
    update::{AttemptUpdate, ReceiptClaim, ReceiptUpdate, ReceiptWriteResult},
};
use crate::{
    continuity::{ContinuityTracker, count_claims},
    error::Error,
    hex::generate_random_hex,
    store::Store,
    time::{compute_deadline, to_millis, to_seconds},
};

/// A call counts as in progress for this long after its gateway last renewed the lease.
const LEASE_DURATION: Duration = Duration::from_secs(3);
/// An insert is tried again, because the receipt that blocked it may have been released since.
const MAX_INSERT_ATTEMPTS: usize = 2;

impl Store {
    /// Records that the calls of the gateway process `instance_id` are still in progress.
    pub async fn renew_leases(&self, instance_id: &str) -> Result<(), Error> {
        // The first condition on `state` lets the database use the partial index.
        sqlx::query(
            "UPDATE receipts SET alive = $1
             WHERE run = $2 AND state <> 'done' AND state = 'pending'",
        )
        .bind(to_millis(compute_deadline(LEASE_DURATION)))
        .bind(instance_id)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Applies `updates` atomically, and returns their results in the same order.
    ///
    /// If `tracker` shows that the store has lost receipts, a batch that contains a claim is
    /// rejected, because its call may already have run. Other batches are accepted.
    pub async fn update_receipts(
        &self,
        instance_id: &str,
        updates: &[AttemptUpdate<'_>],
        tracker: &mut ContinuityTracker,
    ) -> Result<Vec<ReceiptWriteResult>, Error> {
        let claims: Vec<&ReceiptClaim> = updates
            .iter()
            .filter_map(|item| item.update.as_claim())
            .collect();
        let mut connection = self.pool.acquire().await?;
        if !claims.is_empty() {
            self.verify_continuity_on(&mut connection, tracker).await?;
        }

        // A claim reads before it writes, so it must hold its lock from the start. SQLite locks the
        // whole database, and PostgreSQL the lookup digests.
        let begin_statement = if self.is_sqlite() {
            "BEGIN IMMEDIATE"
        } else {
            "BEGIN"
        };
        let mut transaction = connection.begin_with(begin_statement).await?;
        if !self.is_sqlite() {
            let digests = claims.iter().flat_map(|claim| claim.all_lookups());
            lock_digests(&mut transaction, digests.collect()).await?;
        }

        let digests: Vec<_> = claims.iter().flat_map(|claim| &claim.lookups).collect();
        let mut writer = ReceiptWriter {
            lookup_batch: LookupBatch::load(&mut transaction, &digests).await?,
            connection: &mut transaction,
            instance_id,
            claimed_key_count: 0,
        };
        let results = writer.apply_updates(updates).await?;

        // The marker is saved only after the commit. One that is ahead of the store would look like
        // a loss of receipts.
        let claimed_key_count = writer.claimed_key_count;
        let marker = if claimed_key_count > 0 {
            Some(count_claims(&mut transaction, tracker, instance_id, claimed_key_count).await?)
        } else {
            None
        };
        transaction.commit().await?;
        if let Some(marker) = marker {
            tracker.save_marker(marker);
        }
        Ok(results)
    }
}

/// The state of one transaction of receipt updates.
struct ReceiptWriter<'a> {
    connection: &'a mut AnyConnection,
    /// The gateway process that makes the updates.
    instance_id: &'a str,
    lookup_batch: LookupBatch,
    /// The number of successful claims that have an idempotency key.
    claimed_key_count: i64,
}

impl ReceiptWriter<'_> {
    async fn apply_updates(
        &mut self,
        updates: &[AttemptUpdate<'_>],
    ) -> Result<Vec<ReceiptWriteResult>, Error> {
        let mut results: Vec<_> = updates
            .iter()
            .map(|_| ReceiptWriteResult::Applied)
            .collect();
        // Replicas that lock rows in the same order cannot deadlock.
        let mut sorted_updates: Vec<_> = updates.iter().zip(&mut results).collect();
        sorted_updates.sort_by_key(|(item, _)| &item.attempt.receipt_id);

        for (AttemptUpdate { attempt, update }, result) in sorted_updates {
            *result = self.apply_update(attempt, update).await?;
        }
        self.lookup_batch.flush(self.connection).await?;
        Ok(results)
    }

    async fn apply_update(
        &mut self,
        attempt: &ReceiptAttempt,
        update: &ReceiptUpdate,
    ) -> Result<ReceiptWriteResult, Error> {
        let bind_attempt = |statement| {
            sqlx::query(statement)
                .bind(&attempt.receipt_id)
                .bind(&attempt.id)
        };
        let query = match update {
            ReceiptUpdate::Claim(claim) => return self.claim_receipt(attempt, claim).await,
            ReceiptUpdate::Complete {
                response,
                expires_at,
                frees_key,
            } => {
                // Under a random id, no later claim of the key finds the receipt.
                let new_id = if *frees_key {
                    generate_random_hex::<16>()?
                } else {
                    attempt.receipt_id.clone()
                };
                bind_attempt(
                    "UPDATE receipts SET state = 'done', outcome = $3, expires = $4, id = $5
                     WHERE id = $1 AND attempt = $2",
                )
                .bind(serde_json::to_string(response)?)
                .bind(to_seconds(*expires_at))
                .bind(new_id)
            }
            ReceiptUpdate::Release => bind_attempt(
                "DELETE FROM receipts WHERE id = $1 AND attempt = $2 AND state <> 'done'",
            ),
            ReceiptUpdate::Suspend { lease_expires_at } => bind_attempt(
                "UPDATE receipts SET state = 'parked', alive = $3
                 WHERE id = $1 AND attempt = $2 AND state <> 'done'",
            )
            .bind(to_millis(*lease_expires_at)),
            ReceiptUpdate::Abandon => bind_attempt(
                "UPDATE receipts SET state = 'abandoned', alive = 0
                 WHERE id = $1 AND attempt = $2 AND state <> 'done'",
            ),
        };
        query.execute(&mut *self.connection).await?;
        Ok(ReceiptWriteResult::Applied)
    }

    async fn claim_receipt(
        &mut self,
        attempt: &ReceiptAttempt,
        claim: &ReceiptClaim,
    ) -> Result<ReceiptWriteResult, Error> {
        if claim.resumes_suspended_call && self.resume_receipt(attempt).await? {
            self.register_claim(attempt, claim);
            return Ok(ReceiptWriteResult::Applied);
        }
        if let Some(existing) = self.find_record_with_same_key(claim).await? {
            return Ok(ReceiptWriteResult::KeyExists(existing.into()));
        }

        for _ in 0..MAX_INSERT_ATTEMPTS {
            if self.insert_receipt(attempt, claim).await? {
                self.register_claim(attempt, claim);
                return Ok(ReceiptWriteResult::Applied);
            }
            if let Some(existing) = self.find_unexpired_record(&attempt.receipt_id).await? {
                return Ok(ReceiptWriteResult::KeyExists(existing.into()));
            }
        }
        // No receipt holds the id, so the state of the rollout has blocked the insert.
        Ok(ReceiptWriteResult::RolledBack)
    }

    /// Indexes and counts a claim that has succeeded.
    fn register_claim(&mut self, attempt: &ReceiptAttempt, claim: &ReceiptClaim) {
        for digest in claim.all_lookups() {
            self.lookup_batch
                .add_lookup(digest.clone(), attempt.clone());
        }
        if claim.request.idempotency_key.is_some() {
            self.claimed_key_count += 1;
        }
    }

    /// Takes over a receipt whose call is waiting for input at this gateway. Returns whether there
    /// was one.
    async fn resume_receipt(&mut self, attempt: &ReceiptAttempt) -> Result<bool, Error> {
        let updated = sqlx::query(
            "UPDATE receipts SET attempt = $2, state = 'pending', alive = $4
             WHERE id = $1 AND state = 'parked' AND run = $3",
        )
        .bind(&attempt.receipt_id)
        .bind(&attempt.id)
        .bind(self.instance_id)
        .bind(to_millis(compute_deadline(LEASE_DURATION)))
        .execute(&mut *self.connection)
        .await?;
        Ok(updated.rows_affected() > 0)
    }

    /// Inserts a pending receipt. Returns `false` if its id is in use, or its rollout has been
    /// rolled back.
    async fn insert_receipt(
        &mut self,
        attempt: &ReceiptAttempt,
        claim: &ReceiptClaim,
    ) -> Result<bool, Error> {
        let inserted = sqlx::query(
            "INSERT INTO receipts (id, attempt, run, server, rollout, intent, state, started, alive,
                 outcome, expires, is_reported)
             SELECT $1, $2, $3, $4, $5, $6, 'pending', $7, $8, NULL, NULL, 0
             WHERE NOT EXISTS (SELECT 1 FROM rollouts WHERE id = $5 AND state = 'rolled-back')
             ON CONFLICT DO NOTHING",
        )
        .bind(&attempt.receipt_id)
        .bind(&attempt.id)
        .bind(self.instance_id)
        .bind(&claim.server)
        .bind(claim.rollout_id.clone())
        .bind(serde_json::to_string(&claim.request)?)
        .bind(to_seconds(now()))
        .bind(to_millis(compute_deadline(LEASE_DURATION)))
        .execute(&mut *self.connection)
        .await?;
        Ok(inserted.rows_affected() > 0)
    }

    /// Finds a receipt that holds the key of `claim`, under a lookup digest or under an alias.
    ///
    /// It skips `unrelated_receipts`, which the gateway has found to belong to other operations.
    async fn find_record_with_same_key(
        &mut self,
        claim: &ReceiptClaim,
    ) -> Result<Option<IdempotencyRecord>, Error> {
        for digest in &claim.lookups {
            // Most keys are new, and need no query. Otherwise the pending index rows are written
            // first, so that the query also finds the claims of this transaction.
            if !self.lookup_batch.is_used(digest) {
                continue;
            }
            self.lookup_batch.flush(self.connection).await?;
            if let Some(record) = self
                .find_by_lookup(digest, &claim.unrelated_receipts)
                .await?
            {
                return Ok(Some(record));
            }
        }

        for alias in &claim.aliases {
            if claim.unrelated_receipts.contains(alias) {
                continue;
            }
            if let Some(record) = self.find_unexpired_record(alias).await? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Finds the oldest unexpired receipt under `digest` whose id is not in `unrelated_ids`.
    async fn find_by_lookup(
        &mut self,
        digest: &LookupDigest,
        unrelated_ids: &[String],
    ) -> Result<Option<IdempotencyRecord>, Error> {
        let statement = format!(
            "SELECT {RECORD_COLUMNS} FROM receipt_lookups
             JOIN receipts ON id = receipt AND receipts.attempt = receipt_lookups.attempt
             WHERE digest = $1 AND (expires IS NULL OR expires >= $2) ORDER BY started"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(digest.as_str())
            .bind(to_seconds(now()))
            .fetch_all(&mut *self.connection)
            .await?;
        for row in rows {
            if !unrelated_ids.contains(&row.try_get("id")?) {
                return IdempotencyRecord::from_row(&row).map(Some);
            }
        }
        Ok(None)
    }

    /// Finds the receipt with `id`. An expired one is first moved to a random id, which frees `id`
    /// and keeps the row for the list of writes to a rollout's candidate (the server's new
    /// release).
    async fn find_unexpired_record(
        &mut self,
        id: &str,
    ) -> Result<Option<IdempotencyRecord>, Error> {
        sqlx::query("UPDATE receipts SET id = $2 WHERE id = $1 AND expires < $3")
            .bind(id)
            .bind(generate_random_hex::<16>()?)
            .bind(to_seconds(now()))
            .execute(&mut *self.connection)
            .await?;

        let statement = format!("SELECT {RECORD_COLUMNS} FROM receipts WHERE id = $1");
        let row = sqlx::query(AssertSqlSafe(statement))
            .bind(id)
            .fetch_optional(&mut *self.connection)
            .await?;
        row.as_ref().map(IdempotencyRecord::from_row).transpose()
    }
}
