//! Copies a whole store: into PostgreSQL for `store move`, and into a SQLite file for
//! `store backup`.
//!
//! The *store* is the database that *gateways* (toolkeel's proxy processes) share.

use std::{fs, io, path::Path, time::Duration};

use futures_util::TryStreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, Executor, Row, any::AnyRow};
use toolkeel_platform::{
    StoreConfig,
    files::{get_staging_path, sync_parent_directory},
};

use crate::{
    error::Error,
    sql::format_placeholder_rows,
    store::Store,
    time::{compute_window_start, to_seconds},
};

/// A gateway without a heartbeat for this long counts as stopped. A running one writes at least
/// once a minute.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(70);
const ROWS_PER_INSERT: usize = 250;

/// The number of rows that were copied from one table.
#[derive(Debug, PartialEq)]
pub struct TableRowCount {
    /// The name of the table.
    pub table: String,
    /// The number of its rows.
    pub row_count: usize,
}

struct Table {
    name: String,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    /// Whether the column holds text. Every other column holds integers.
    is_text: bool,
}

impl Table {
    fn format_column_list(&self) -> String {
        let names: Vec<_> = self
            .columns
            .iter()
            .map(|column| column.name.as_str())
            .collect();
        names.join(", ")
    }
}

impl Column {
    fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            name: row.try_get("name")?,
            is_text: row.try_get::<String, _>("type")? == "TEXT",
        })
    }
}

/// Reads the schema from the SQLite side, because a PostgreSQL database may have other tables too.
async fn list_tables(sqlite: &mut AnyConnection) -> Result<Vec<Table>, Error> {
    // `migrations` is skipped, because opening the target has already filled it.
    let names: Vec<String> = sqlx::query_scalar(
        "SELECT name FROM sqlite_master
         WHERE type = 'table' AND name <> 'migrations' AND name NOT LIKE 'sqlite%'",
    )
    .fetch_all(&mut *sqlite)
    .await?;

    let mut tables = Vec::new();
    for name in names {
        let rows = sqlx::query("SELECT name, type FROM pragma_table_info($1)")
            .bind(&name)
            .fetch_all(&mut *sqlite)
            .await?;
        let columns = rows
            .iter()
            .map(Column::from_row)
            .collect::<Result<_, _>>()?;
        tables.push(Table { name, columns });
    }
    Ok(tables)
}

async fn insert_rows(
    target: &mut AnyConnection,
    table: &Table,
    rows: &[AnyRow],
) -> Result<(), Error> {
    let columns = table.format_column_list();
    let placeholders = format_placeholder_rows(rows.len(), table.columns.len());
    let statement = format!(
        "INSERT INTO {} ({columns}) VALUES {placeholders}",
        table.name
    );

    let mut insert = sqlx::query(AssertSqlSafe(statement));
    for row in rows {
        for (index, column) in table.columns.iter().enumerate() {
            insert = if column.is_text {
                insert.bind(row.try_get::<Option<String>, _>(index)?)
            } else {
                insert.bind(row.try_get::<Option<i64>, _>(index)?)
            };
        }
    }
    insert.execute(target).await?;
    Ok(())
}

/// Copies `table` into `target`, where it must be empty. Returns the number of rows.
async fn copy_table(
    source: &mut AnyConnection,
    target: &mut AnyConnection,
    table: &Table,
) -> Result<usize, Error> {
    let select_first_row = format!("SELECT 1 FROM {} LIMIT 1", table.name);
    if target
        .fetch_optional(AssertSqlSafe(select_first_row))
        .await?
        .is_some()
    {
        return Err(Error::CannotCopy(
            "the database already contains toolkeel data",
        ));
    }

    let select = format!("SELECT {} FROM {}", table.format_column_list(), table.name);
    let mut batches = sqlx::query(AssertSqlSafe(select))
        .fetch(source)
        .try_chunks(ROWS_PER_INSERT);
    let mut row_count = 0;
    while let Some(rows) = batches
        .try_next()
        .await
        .map_err(|chunk_error| chunk_error.1)?
    {
        insert_rows(target, table, &rows).await?;
        row_count += rows.len();
    }
    Ok(row_count)
}

impl Store {
    /// Copies a SQLite store into an empty PostgreSQL database, and leaves the source unchanged.
    pub async fn copy_to_postgres(
        source_config: &StoreConfig,
        target_config: &StoreConfig,
    ) -> Result<Vec<TableRowCount>, Error> {
        if source_config.is_postgres() || !source_config.exists() {
            return Err(Error::CannotCopy("this project has no SQLite store"));
        }
        if !target_config.is_postgres() {
            return Err(Error::CannotCopy(
                "the URL does not start with `postgres://`",
            ));
        }

        let source = Self::open(source_config).await?;
        let target = Self::open(target_config).await?;
        // `runs` has a row for each gateway process, with its last heartbeat in `seen`. The writes
        // of a running gateway would be missing from the copy.
        let running_gateway = sqlx::query("SELECT 1 FROM runs WHERE ended IS NULL AND seen > $1")
            .bind(to_seconds(compute_window_start(HEARTBEAT_TIMEOUT)))
            .fetch_optional(&source.pool)
            .await?;
        if running_gateway.is_some() {
            return Err(Error::CannotCopy(
                "a gateway has used it within the last minute",
            ));
        }
        source.copy_into(&target).await
    }

    /// Writes a snapshot of the store to a new SQLite file at `path`. Gateways can keep using the
    /// store meanwhile.
    pub async fn back_up(config: &StoreConfig, path: &Path) -> Result<Vec<TableRowCount>, Error> {
        let to_backup_error = |source| Error::Backup {
            path: path.to_owned(),
            source,
        };
        if !config.exists() {
            return Err(Error::Missing);
        }
        if path.symlink_metadata().is_ok() {
            return Err(to_backup_error(io::ErrorKind::AlreadyExists.into()));
        }
        // The backup is written under a temporary name and then renamed, so that `path` never has
        // an incomplete one.
        let staging_path = get_staging_path(&std::path::absolute(path).map_err(to_backup_error)?);
        remove_database(&staging_path);

        let source = Self::open(config).await?;
        let copy_result = source.copy_into_file(&staging_path).await;
        source.close().await;

        let publish_result = copy_result.and_then(|row_counts| {
            fs::rename(&staging_path, path)
                .and_then(|()| sync_parent_directory(path))
                .map_err(to_backup_error)?;
            Ok(row_counts)
        });
        remove_database(&staging_path);
        publish_result
    }

    /// Copies one consistent snapshot in one transaction. At least one of the stores is SQLite.
    async fn copy_into(&self, target: &Self) -> Result<Vec<TableRowCount>, Error> {
        let mut source_transaction = self.pool.begin().await?;
        let mut target_transaction = target.pool.begin().await?;
        // PostgreSQL needs `REPEATABLE READ` so that all tables are read from one snapshot.
        let tables = if self.is_sqlite() {
            list_tables(&mut source_transaction).await?
        } else {
            source_transaction
                .execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                .await?;
            list_tables(&mut target_transaction).await?
        };

        let mut row_counts = Vec::new();
        for table in tables {
            let row_count =
                copy_table(&mut source_transaction, &mut target_transaction, &table).await?;
            row_counts.push(TableRowCount {
                table: table.name,
                row_count,
            });
        }
        target_transaction.commit().await?;
        Ok(row_counts)
    }

    async fn copy_into_file(&self, path: &Path) -> Result<Vec<TableRowCount>, Error> {
        let config = StoreConfig {
            project_root: path.to_owned(),
            url: Some(format!("sqlite:{}", path.display())),
        };
        let target = Self::open_durable(&config).await?;
        let copy_result = self.copy_into(&target).await;
        // Unlike the checkpoint of `close`, this one reports a full disk.
        let checkpoint_result = target.pool.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        target.close().await;

        let row_counts = copy_result?;
        checkpoint_result?;
        Ok(row_counts)
    }
}

/// Removes the files that a failed or interrupted backup has left at `path`.
fn remove_database(path: &Path) {
    for suffix in ["", "-wal", "-shm"] {
        let mut file_path = path.as_os_str().to_owned();
        file_path.push(suffix);
        let _ = fs::remove_file(file_path);
    }
}
