//! An index of receipts by idempotency key.
//!
//! A *receipt* is the idempotency record of a call, which a gateway *claims* (inserts) before it
//! sends the call. Its id depends on the name of its *operation*: the tool, or a name configured
//! for it. Gateways with different versions of `toolkeel.lock` may disagree on that name. A
//! *lookup digest* depends on no name from that file, so every gateway computes the same one.
//!
//! An *attempt* identifies one claim, which distinguishes a receipt from a later one with the same
//! id. The column `receipts.intent` holds the request as JSON.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::record::ReceiptAttempt;
use crate::{
    error::Error,
    hex::encode_hex,
    sql::{decode_json, format_placeholder_rows},
};

const DIGEST_BYTES: usize = 16;
const ROWS_PER_STATEMENT: usize = 64;
/// The columns of `receipt_lookups`: `digest`, `receipt` and `attempt`.
const LOOKUP_COLUMN_COUNT: usize = 3;
const BACKFILL_PAGE_SIZE: i64 = 1_000;

/// Identifies an idempotency key of one tenant on one server. Digests are stored, so the formula
/// must not change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LookupDigest(String);

impl LookupDigest {
    /// Computes the digest of `idempotency_key`. A key of several arguments is a JSON array, whose
    /// items are sorted first, because renaming an argument can reorder them.
    pub fn new(server: &str, tenant: Option<&str>, idempotency_key: &str) -> Self {
        let mut key_parts: Vec<String> = serde_json::from_str(idempotency_key)
            .unwrap_or_else(|_| vec![idempotency_key.to_owned()]);
        key_parts.sort();
        let hash = Sha256::digest(json!([server, tenant, key_parts]).to_string());
        Self(encode_hex(&hash[..DIGEST_BYTES]))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

/// Makes other PostgreSQL transactions that claim one of `digests` wait until this one ends.
pub(super) async fn lock_digests(
    connection: &mut AnyConnection,
    mut digests: Vec<&LookupDigest>,
) -> Result<(), Error> {
    if digests.is_empty() {
        return Ok(());
    }

    // Transactions that lock in the same order cannot deadlock.
    digests.sort_unstable();
    digests.dedup();
    // The rows may not exist yet, so the statement takes an advisory lock on each digest's hash.
    let digest_texts: Vec<_> = digests.iter().map(|digest| digest.as_str()).collect();
    sqlx::query(
        "SELECT 1 FROM unnest(string_to_array($1, ',')) AS digest,
         LATERAL pg_advisory_xact_lock(hashtextextended(digest, 0))",
    )
    .bind(digest_texts.join(","))
    .execute(connection)
    .await?;
    Ok(())
}

/// Repeats the last item until the length is a power of two, so that few distinct statements are
/// prepared.
fn pad_chunk<T>(chunk: &[T]) -> Vec<&T> {
    let padding = chunk.last().into_iter().cycle();
    chunk
        .iter()
        .chain(padding)
        .take(chunk.len().next_power_of_two())
        .collect()
}

/// The lookups of one transaction. Most keys are new, so it reads and writes their digests in
/// batches, and not claim by claim.
#[derive(Default)]
pub(super) struct LookupBatch {
    /// Those of the transaction's digests that are stored or pending.
    used_digests: HashSet<String>,
    pending_rows: Vec<(LookupDigest, ReceiptAttempt)>,
}

impl LookupBatch {
    /// Creates a batch that knows which of `digests` are stored.
    pub async fn load(
        connection: &mut AnyConnection,
        digests: &[&LookupDigest],
    ) -> Result<Self, Error> {
        let mut batch = Self::default();
        for chunk in digests.chunks(ROWS_PER_STATEMENT).map(pad_chunk) {
            let placeholders = format_placeholder_rows(1, chunk.len());
            let statement =
                format!("SELECT digest FROM receipt_lookups WHERE digest IN {placeholders}");
            let mut select = sqlx::query_scalar::<_, String>(AssertSqlSafe(statement));
            for digest in chunk {
                select = select.bind(digest.as_str());
            }
            batch
                .used_digests
                .extend(select.fetch_all(&mut *connection).await?);
        }
        Ok(batch)
    }

    /// Returns whether a stored or pending row has `digest`.
    pub fn is_used(&self, digest: &LookupDigest) -> bool {
        self.used_digests.contains(digest.as_str())
    }

    /// Queues a row that indexes the receipt of `attempt` under `digest`.
    pub fn add_lookup(&mut self, digest: LookupDigest, attempt: ReceiptAttempt) {
        self.used_digests.insert(digest.0.clone());
        self.pending_rows.push((digest, attempt));
    }

    /// Writes the pending rows. It must be called before the table is read, and before the commit.
    pub async fn flush(&mut self, connection: &mut AnyConnection) -> Result<(), Error> {
        let pending_rows = std::mem::take(&mut self.pending_rows);
        for chunk in pending_rows.chunks(ROWS_PER_STATEMENT).map(pad_chunk) {
            let placeholders = format_placeholder_rows(chunk.len(), LOOKUP_COLUMN_COUNT);
            let statement = format!(
                "INSERT INTO receipt_lookups (digest, receipt, attempt) VALUES {placeholders}
                 ON CONFLICT DO NOTHING"
            );
            let mut insert = sqlx::query(AssertSqlSafe(statement));
            for (digest, attempt) in chunk {
                insert = insert
                    .bind(digest.as_str())
                    .bind(&attempt.receipt_id)
                    .bind(&attempt.id);
            }
            insert.execute(&mut *connection).await?;
        }
        Ok(())
    }
}

/// The fields of a stored request from which its lookup digest is computed.
#[derive(Deserialize)]
struct StoredKey {
    tenant: Option<String>,
    key: Option<String>,
}

/// Indexes the receipts that were written before the index existed.
pub(crate) async fn index_existing_receipts(connection: &mut AnyConnection) -> Result<(), Error> {
    let mut last_receipt_id = String::new();
    loop {
        let rows = sqlx::query(
            "SELECT id, attempt, server, intent FROM receipts WHERE id > $1 ORDER BY id LIMIT $2",
        )
        .bind(&last_receipt_id)
        .bind(BACKFILL_PAGE_SIZE)
        .fetch_all(&mut *connection)
        .await?;
        if rows.is_empty() {
            return Ok(());
        }

        let mut batch = LookupBatch::default();
        for row in rows {
            let attempt = ReceiptAttempt {
                receipt_id: row.try_get("id")?,
                id: row.try_get("attempt")?,
            };
            last_receipt_id.clone_from(&attempt.receipt_id);

            let server: String = row.try_get("server")?;
            let StoredKey { tenant, key } = decode_json(&row, "intent")?;
            if let Some(key) = key {
                batch.add_lookup(LookupDigest::new(&server, tenant.as_deref(), &key), attempt);
            }
        }
        batch.flush(connection).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookup_digest_ignores_the_order_of_key_arguments() {
        let compute_digest = |key| LookupDigest::new("billing", Some("acme"), key);
        assert_eq!(
            compute_digest(r#"["R1","eu"]"#),
            compute_digest(r#"["eu","R1"]"#)
        );
        assert_ne!(compute_digest(r#"["R1","eu"]"#), compute_digest("R1"));
    }

    #[test]
    fn lookup_digest_keeps_its_stored_formula() {
        assert_eq!(
            LookupDigest::new("billing", Some("acme"), "R1").as_str(),
            "448aabbf1c4e3fe5c3724b05738ac697"
        );
    }

    #[test]
    fn pad_chunk_repeats_the_last_item_up_to_a_power_of_two() {
        assert_eq!(pad_chunk(&[1, 2, 3]), [&1, &2, &3, &3]);
    }
}
