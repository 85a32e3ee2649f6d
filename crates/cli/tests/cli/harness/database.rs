//! Direct SQL access to a store, for tests that inspect, lock or corrupt one.
//!
//! The *store* is the gateway's SQLite or PostgreSQL database.

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tokio::runtime::{Builder, Runtime};

use super::Project;

/// A blocking connection. A transaction that it has begun lasts until it is dropped.
pub struct Database {
    /// The connection. It is `None` only during drop, because closing consumes it.
    connection: Option<AnyConnection>,
    runtime: Runtime,
}

impl Database {
    /// Connects to a SQLite or PostgreSQL `url`.
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        sqlx::any::install_default_drivers();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let connection = runtime.block_on(AnyConnection::connect(url)).unwrap();
        Self {
            connection: Some(connection),
            runtime,
        }
    }

    /// Executes `statements`, which are separated by semicolons.
    #[track_caller]
    pub fn execute_sql(&mut self, statements: &str) {
        let query = sqlx::raw_sql(AssertSqlSafe(statements.to_owned()));
        self.runtime
            .block_on(query.execute(self.connection.as_mut().unwrap()))
            .unwrap();
    }

    /// Returns the number of rows in `table`.
    #[track_caller]
    pub fn count_rows(&mut self, table: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}")));
        self.runtime
            .block_on(query.fetch_one(self.connection.as_mut().unwrap()))
            .unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            let _ = self.runtime.block_on(connection.close());
        }
    }
}

impl Project {
    /// Returns the store URL of the SQLite file at `relative_path`.
    pub fn sqlite_url(&self, relative_path: &str) -> String {
        format!("sqlite:{}", self.path(relative_path).display())
    }

    /// Connects to the project's default SQLite store.
    #[track_caller]
    pub fn connect_to_store(&self) -> Database {
        Database::connect(&self.sqlite_url(".toolkeel/store.db"))
    }
}
