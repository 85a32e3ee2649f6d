//! The handle of an open store. The `connect` module opens it, and other modules add the queries.
//!
//! The *store* is the database in which toolkeel's gateways keep API keys, the call log and their
//! shared state.

use std::sync::Arc;

use sqlx::{AnyPool, Executor};

use crate::sqlite_file::SqliteFile;

/// A pool of connections to a SQLite or PostgreSQL store. Clones share the pool.
#[derive(Clone)]
pub struct Store {
    /// The connections on which all queries run.
    pub(crate) pool: AnyPool,
    /// The database file of a SQLite store, or `None` for PostgreSQL.
    pub(crate) sqlite_file: Option<Arc<SqliteFile>>,
}

impl Store {
    /// Returns whether the database is SQLite, and not PostgreSQL.
    pub(crate) fn is_sqlite(&self) -> bool {
        self.sqlite_file.is_some()
    }

    /// Frees the disk space that a failed transaction has left in SQLite's write-ahead log.
    pub async fn release_disk_space(&self) {
        if self.is_sqlite() {
            // A checkpoint that fails changes nothing.
            let _ = self.pool.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        }
    }

    /// Closes the pool. For SQLite, it first copies the write-ahead log into the database file, so
    /// that the file alone is a complete store.
    pub async fn close(&self) {
        if self.is_sqlite() {
            // SQLite would checkpoint by itself only when the last connection of all processes
            // closes. The write-ahead log stays valid if the checkpoint fails.
            let _ = self.pool.execute("PRAGMA wal_checkpoint(PASSIVE)").await;
        }
        self.pool.close().await;
    }
}
