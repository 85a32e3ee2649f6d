//! Creates and upgrades the store's tables. A released migration never changes: add another one.
//!
//! Migration 2 also counts the existing receipts, so that a later loss of them is detected.

use sqlx::{AnyConnection, Connection, Executor};

use crate::{continuity::count_existing_receipts, error::Error, receipts::index_existing_receipts};

/// The SQL of each migration. The first one has version 1.
const MIGRATIONS: [&str; 2] = [
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
];
/// The migration that creates `receipt_lookups`. It is completed in Rust, because the SQL that both
/// databases share cannot compute the SHA-256 digests by which that table indexes receipts
/// (idempotency records).
const LOOKUPS_VERSION: i64 = 2;
/// The part of that migration for which SQLite has no counterpart: a trigger that records a
/// `TRUNCATE` of `receipts` as a loss, after which a retried write could run twice.
const POSTGRES_TRIGGERS: &str = include_str!("../migrations/2.postgres.sql");

/// Applies the migrations that the database does not have yet, each in its own transaction.
pub(crate) async fn run_migrations(connection: &mut AnyConnection) -> Result<(), Error> {
    connection
        .execute("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")
        .await?;
    // Versions are consecutive from 1, so the row count is the latest version.
    let stored_version: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM migrations")
        .fetch_one(&mut *connection)
        .await?;
    if stored_version > MIGRATIONS.len() as i64 {
        return Err(Error::UnsupportedVersion(stored_version));
    }

    for (version, sql) in (1_i64..).zip(MIGRATIONS) {
        if version > stored_version {
            apply_migration(connection, version, sql).await?;
        }
    }
    Ok(())
}

async fn apply_migration(
    connection: &mut AnyConnection,
    version: i64,
    sql: &'static str,
) -> Result<(), Error> {
    let mut transaction = connection.begin().await?;
    // The insert has no effect if another process has applied the migration in the meantime.
    let inserted =
        sqlx::query("INSERT INTO migrations (version) VALUES ($1) ON CONFLICT DO NOTHING")
            .bind(version)
            .execute(&mut *transaction)
            .await?;
    if inserted.rows_affected() > 0 {
        transaction.execute(sql).await?;
        if version == LOOKUPS_VERSION {
            complete_lookups_migration(&mut transaction).await?;
        }
    }
    Ok(transaction.commit().await?)
}

async fn complete_lookups_migration(connection: &mut AnyConnection) -> Result<(), Error> {
    index_existing_receipts(connection).await?;
    count_existing_receipts(connection).await?;
    if connection.backend_name() == "PostgreSQL" {
        sqlx::raw_sql(POSTGRES_TRIGGERS).execute(connection).await?;
    }
    Ok(())
}
