//! Lists receipts for operators and alerts, and applies an operator's decision on a receipt.
//!
//! A *receipt* is the idempotency record of a call. Its gateway holds a lease on it, until the time
//! in the column `alive`. If the lease expires before the state is `done`, the outcome is
//! *unknown*: the call may or may not have run. Writes to a rollout's *candidate*, the new release
//! of a server, have receipts too.
//!
//! The column `outcome` has the stored response, and `expires` is the time from which the receipt's
//! idempotency key can be used again.

use sqlx::AssertSqlSafe;
use toolkeel_platform::clock::now;

use super::{
    record::{IdempotencyRecord, RECORD_COLUMNS},
    update::ReceiptCompletion,
};
use crate::{
    error::Error,
    sql::encode_server_filter,
    store::Store,
    time::{to_millis, to_seconds},
};

impl Store {
    /// Lists the receipts that are not done, and the last `done_limit` of those that are, oldest
    /// first. Without a `server`, it lists those of all servers.
    pub async fn list_receipts(
        &self,
        server: Option<&str>,
        id_prefix: &str,
        done_limit: i64,
    ) -> Result<Vec<IdempotencyRecord>, Error> {
        let filter = "($1 = '' OR server = $1) AND substr(id, 1, length($2)) = $2";
        let statement = format!(
            "SELECT {RECORD_COLUMNS} FROM receipts WHERE {filter} AND state <> 'done'
             UNION ALL
             SELECT * FROM (
                 SELECT {RECORD_COLUMNS} FROM receipts WHERE {filter} AND state = 'done'
                 ORDER BY started DESC LIMIT $3
             ) AS done_receipts
             ORDER BY started"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(encode_server_filter(server))
            .bind(id_prefix)
            .bind(done_limit)
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(IdempotencyRecord::from_row).collect()
    }

    /// Lists the receipts whose outcome is unknown, oldest first. With `only_unreported`, it omits
    /// those that an alert has reported.
    pub async fn list_unknown_receipts(
        &self,
        only_unreported: bool,
    ) -> Result<Vec<IdempotencyRecord>, Error> {
        let statement = format!(
            "SELECT {RECORD_COLUMNS} FROM receipts
             WHERE state <> 'done' AND alive < $1 AND is_reported <= $2 ORDER BY started"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(to_millis(now()))
            // `is_reported` is 0 or 1, so a limit of 1 matches every row.
            .bind(i64::from(!only_unreported))
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(IdempotencyRecord::from_row).collect()
    }

    /// Lists the writes that were sent to the candidate of a rollout, oldest first.
    pub async fn list_candidate_writes(
        &self,
        rollout_id: &str,
    ) -> Result<Vec<IdempotencyRecord>, Error> {
        let statement =
            format!("SELECT {RECORD_COLUMNS} FROM receipts WHERE rollout = $1 ORDER BY started");
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(rollout_id)
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(IdempotencyRecord::from_row).collect()
    }

    /// Expires a receipt that is done, so that its key can be used again. Returns whether there is
    /// such a receipt with `id`.
    pub async fn release_receipt(&self, id: &str) -> Result<bool, Error> {
        let updated =
            sqlx::query("UPDATE receipts SET expires = 0 WHERE id = $1 AND state = 'done'")
                .bind(id)
                .execute(&self.pool)
                .await?;
        Ok(updated.rows_affected() > 0)
    }

    /// Resolves a receipt whose outcome is unknown. Returns whether there is such a receipt with
    /// `id`.
    ///
    /// A `completion` of `None` means that the call did not run, and deletes the receipt.
    pub async fn resolve_receipt(
        &self,
        id: &str,
        completion: Option<ReceiptCompletion<'_>>,
    ) -> Result<bool, Error> {
        let query = match completion {
            None => {
                sqlx::query("DELETE FROM receipts WHERE id = $1 AND state <> 'done' AND alive < $2")
                    .bind(id)
                    .bind(to_millis(now()))
            }
            Some(ReceiptCompletion {
                response,
                expires_at,
            }) => sqlx::query(
                "UPDATE receipts SET state = 'done', outcome = $3, expires = $4
                 WHERE id = $1 AND state <> 'done' AND alive < $2",
            )
            .bind(id)
            .bind(to_millis(now()))
            .bind(serde_json::to_string(response)?)
            .bind(to_seconds(expires_at)),
        };
        Ok(query.execute(&self.pool).await?.rows_affected() > 0)
    }
}
