//! Opens a store: creates the database if necessary, migrates it, and builds the connection pool.
//!
//! The *store* is the SQLite or PostgreSQL database that *gateways* (toolkeel's proxy processes)
//! share.

use std::{
    fs, io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use sqlx::{AnyConnection, Connection, Executor, any::AnyPoolOptions};
use tokio::time::{sleep, timeout};
use toolkeel_platform::{
    StoreConfig,
    files::{FileAccess, create_private_directory},
};
use url::Url;

use crate::{error::Error, migrations::run_migrations, sqlite_file::SqliteFile, store::Store};

const MAX_CONNECTIONS: u32 = 4;
/// How long to wait for another process that is opening or migrating the same SQLite store.
const DIRECTORY_LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const DIRECTORY_LOCK_RETRY_DELAY: Duration = Duration::from_millis(2);
/// How long to wait for a connection. A call with an idempotency key is rejected after this time.
const POSTGRES_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Keeps a gateway that freezes in a transaction from blocking the others.
const POSTGRES_SETUP: &str = "SET idle_in_transaction_session_timeout = '15s'";
/// Lets one process at a time migrate, through an advisory lock whose id is 7411. The lock is held
/// until the session ends or times out.
///
/// The id is arbitrary, but must be the same in every release.
const POSTGRES_MIGRATION_LOCK: &str =
    "SET idle_session_timeout = '15s'; SELECT 1 FROM pg_advisory_lock(7411)";
const SQLITE_SETUP: &str = "PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON";
/// Flushes every commit. On macOS, only `fullfsync` flushes the disk's cache.
const SQLITE_DURABLE_SETUP: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";

impl Store {
    /// Opens the store, creating it if necessary, and applies the pending migrations.
    pub async fn open(config: &StoreConfig) -> Result<Self, Error> {
        open_store(config, SQLITE_SETUP).await
    }

    /// Opens the store like [`Self::open`], so that its commits also survive a power failure.
    pub async fn open_durable(config: &StoreConfig) -> Result<Self, Error> {
        open_store(config, SQLITE_DURABLE_SETUP).await
    }
}

async fn open_store(config: &StoreConfig, sqlite_setup: &'static str) -> Result<Store, Error> {
    sqlx::any::install_default_drivers();
    match config.postgres_url() {
        Some(url) => open_postgres(url).await,
        None => open_sqlite(config, sqlite_setup).await,
    }
}

/// Returns the options of a pool that runs `setup_sql` on each new connection.
fn build_pool_options(setup_sql: &'static str) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .max_connections(MAX_CONNECTIONS)
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(setup_sql).await.map(drop) })
        })
}

async fn open_postgres(url: &str) -> Result<Store, Error> {
    // The first connection is not pooled, because a pool would report its own timeout in place of
    // the cause of a failure.
    let mut connection = timeout(POSTGRES_CONNECT_TIMEOUT, AnyConnection::connect(url))
        .await
        .map_err(|_| Error::Timeout)?
        .map_err(Error::Unreachable)?;
    connection.execute(POSTGRES_MIGRATION_LOCK).await?;
    run_migrations(&mut connection).await?;
    connection.close().await?;

    let pool = build_pool_options(POSTGRES_SETUP)
        .acquire_timeout(POSTGRES_CONNECT_TIMEOUT)
        .connect_lazy(url)?;
    Ok(Store {
        pool,
        sqlite_file: None,
    })
}

async fn open_sqlite(config: &StoreConfig, setup_sql: &'static str) -> Result<Store, Error> {
    let path = config.resolve_sqlite_path().ok_or(Error::UnsupportedUrl)?;
    let to_create_error = |source| Error::Create {
        path: path.clone(),
        source,
    };
    let is_default_directory = config.url.is_none();
    create_database_file(&path, is_default_directory).map_err(to_create_error)?;
    let file_url = Url::from_file_path(&path)
        .map_err(|()| to_create_error(io::ErrorKind::InvalidFilename.into()))?;
    let url = format!("sqlite://{}", file_url.path());

    // SQLite does not wait for other processes when it changes the journal mode, so processes that
    // open a new store are serialized here.
    let _directory_lock = lock_directory(path.parent().unwrap_or(&path)).await?;
    let first_connection = migrate_sqlite(&url).await.map_err(|error| match error {
        Error::Database(source) => Error::Open {
            path: path.clone(),
            source,
        },
        other => other,
    })?;

    let file = Arc::new(SqliteFile::new(path));
    let options = discard_stale_connections(build_pool_options(setup_sql), Arc::clone(&file));
    let pool = options.connect(&url).await?;
    first_connection.close().await?;
    Ok(Store {
        pool,
        sqlite_file: Some(file),
    })
}

/// Enables the write-ahead log and migrates the database. It uses a connection of its own, because
/// a pool would retry a corrupt file until its timeout, and then hide the cause.
async fn migrate_sqlite(url: &str) -> Result<AnyConnection, Error> {
    let mut connection = AnyConnection::connect(url).await?;
    connection.execute("PRAGMA journal_mode = WAL").await?;
    run_migrations(&mut connection).await?;
    Ok(connection)
}

/// Locks a directory until the returned file is dropped. Returns `None` on a file system that
/// cannot lock a directory.
async fn lock_directory(path: &Path) -> Result<Option<fs::File>, Error> {
    let Ok(directory) = fs::File::open(path) else {
        return Ok(None);
    };

    let deadline = Instant::now() + DIRECTORY_LOCK_TIMEOUT;
    while matches!(directory.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        if Instant::now() >= deadline {
            return Err(Error::DirectoryLocked {
                path: path.to_owned(),
                timeout: DIRECTORY_LOCK_TIMEOUT,
            });
        }
        sleep(DIRECTORY_LOCK_RETRY_DELAY).await;
    }
    Ok(Some(directory))
}

/// Makes the pool use the file that is currently at the path: it reconnects when the file is
/// replaced, and fails while the file is missing.
fn discard_stale_connections(options: AnyPoolOptions, file: Arc<SqliteFile>) -> AnyPoolOptions {
    options
        .test_before_acquire(false)
        .before_acquire(move |connection, metadata| {
            let is_current = file.is_current(metadata.age);
            Box::pin(async move {
                if !is_current {
                    // The new file has the same name, so SQLite would apply the old write-ahead log
                    // to it.
                    connection
                        .execute("PRAGMA wal_checkpoint(TRUNCATE)")
                        .await?;
                }
                Ok(is_current)
            })
        })
}

/// Creates an empty file that only its owner can access, unless `path` exists. The default
/// directory belongs to toolkeel, so it also gets a `.gitignore`.
fn create_database_file(path: &Path, is_default_directory: bool) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    create_private_directory(directory)?;

    let gitignore = directory.join(".gitignore");
    // A full disk may have left the file empty.
    if is_default_directory
        && gitignore
            .metadata()
            .map_or(true, |metadata| metadata.len() == 0)
    {
        fs::write(gitignore, "*\n")?;
    }

    // An existing file is not opened: closing a file that this process also has open as a database
    // would drop SQLite's locks on it.
    match FileAccess::OwnerOnly
        .to_open_options()
        .create_new(true)
        .open(path)
    {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
