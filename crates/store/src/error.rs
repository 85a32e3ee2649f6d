//! The errors of the store, and the help text that tells an operator how to resolve each.

use std::{io, path::PathBuf, time::Duration};

use toolkeel_platform::clock::InvalidClockOverride;

/// The length of a PostgreSQL error code (SQLSTATE). SQLite's numeric codes are shorter.
const SQLSTATE_LENGTH: usize = 5;
/// The SQLSTATE classes for lost connections, invalid transaction states, deadlocks and shutdowns.
const POSTGRES_UNAVAILABLE_CLASSES: [&str; 4] = ["08", "25", "40", "57"];
/// The bits of an extended SQLite result code that hold the primary code.
const SQLITE_PRIMARY_CODE_MASK: u32 = 0xff;
const SQLITE_BUSY: u32 = 5;
const SQLITE_LOCKED: u32 = 6;

/// A failure to open, read or write the store. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The SQLite file or its directory cannot be created.
    #[error("cannot create the store at {}: {source}", path.display())]
    Create {
        /// The database file.
        path: PathBuf,
        /// The error of the file system.
        source: io::Error,
    },
    /// The SQLite file exists, but cannot be opened or migrated.
    #[error("cannot open the store at {}: {source}", path.display())]
    Open {
        /// The database file.
        path: PathBuf,
        /// The error of SQLite.
        source: sqlx::Error,
    },
    /// A query failed.
    #[error("the store failed: {0}")]
    Database(#[from] sqlx::Error),
    /// A column does not contain the expected JSON.
    #[error("the store contains invalid data: {0}")]
    CorruptData(#[from] serde_json::Error),
    /// A newer release has migrated the store to this schema version.
    #[error("the store has version {0}, which is newer than this toolkeel reads")]
    UnsupportedVersion(i64),
    /// The configured URL has an unknown scheme.
    #[error("the store's URL must start with `sqlite:` or `postgres://`")]
    UnsupportedUrl,
    /// The first connection to PostgreSQL failed.
    #[error("cannot reach PostgreSQL: {0}")]
    Unreachable(#[source] sqlx::Error),
    /// A connection attempt or a query exceeded its caller's timeout.
    #[error("the store timed out")]
    Timeout,
    /// A precondition of copying the store does not hold. The text says which.
    #[error("the store cannot be moved: {0}")]
    CannotCopy(&'static str),
    /// Another process has held the lock on the SQLite store's directory for too long.
    #[error(
        "another process has locked the store's directory {} for more than {timeout:?}",
        path.display()
    )]
    DirectoryLocked {
        /// The directory.
        path: PathBuf,
        /// How long this process waited.
        timeout: Duration,
    },
    /// The store is missing receipts (idempotency records) that it contained earlier, so a write
    /// could run twice.
    #[error("the store was removed, replaced or truncated, and has lost receipts of keyed writes")]
    ReceiptsLost,
    /// The SQLite file of a running gateway no longer exists.
    #[error("the store's file was removed while the gateway was running")]
    Removed,
    /// The backup file cannot be written.
    #[error("cannot write the backup {}: {source}", path.display())]
    Backup {
        /// The backup file.
        path: PathBuf,
        /// The error of the file system.
        source: io::Error,
    },
    /// The task that writes to the store panicked.
    #[error("a write to the store has panicked, which is a bug in toolkeel")]
    Panicked,
    /// A backup was requested of a store that does not exist.
    #[error("there is no store to back up")]
    Missing,
    /// The clock override in `TOOLKEEL_NOW` cannot be parsed.
    #[error(transparent)]
    InvalidClockOverride(#[from] InvalidClockOverride),
    /// The operating system's random number generator failed.
    #[error("cannot get random numbers from the operating system: {0}")]
    Random(getrandom::Error),
}

impl Error {
    /// Returns whether the database is reachable and has rejected a read or a write, as it does
    /// when its disk is full.
    ///
    /// Unlike an outage, such an error may be caused by one record, so a gateway can retry with
    /// less data.
    pub fn is_rejection(&self) -> bool {
        match self {
            Self::Database(sqlx::Error::Database(source)) => {
                !source.code().is_some_and(|code| is_unavailable_code(&code))
            }
            Self::CorruptData(_) => true,
            _ => false,
        }
    }

    /// Returns what an operator can do to resolve the error.
    pub fn help(&self) -> &'static str {
        match self {
            Self::InvalidClockOverride(_) => {
                "unset it, or write it as 2027-03-31 or 2027-03-31T12:00:00Z"
            }
            Self::Unreachable(_)
            | Self::Timeout
            | Self::Database(sqlx::Error::PoolTimedOut | sqlx::Error::Io(_)) => {
                "check that the database is running, and its URL under `[store]` or in \
                 TOOLKEEL_STORE"
            }
            Self::CannotCopy(_) => {
                "stop the gateways, and move a SQLite store into an empty PostgreSQL database"
            }
            Self::Open { source, .. } | Self::Database(source)
                if source.to_string().contains("locked") =>
            {
                "end the other program that is writing to it"
            }
            Self::Open { .. } => {
                "check its permissions and the free space; if it is damaged, restore a backup, or \
                 move it away and run `toolkeel store accept` to start without its keys and \
                 receipts"
            }
            Self::DirectoryLocked { .. } => {
                "end the process that holds the lock, such as a suspended toolkeel"
            }
            Self::ReceiptsLost | Self::Removed => {
                "stop the gateways and put the latest store back, or run `toolkeel store accept`"
            }
            Self::Backup { .. } => "name a new file in a writable directory with enough free space",
            Self::Missing => {
                "check `url` under `[store]`, or TOOLKEEL_STORE; a gateway or `keys create` \
                 creates the store"
            }
            Self::UnsupportedVersion(_) => "upgrade toolkeel",
            Self::UnsupportedUrl => "correct `url` under `[store]`, or TOOLKEEL_STORE",
            _ => {
                "check the store's permissions and free space, or name another with \
                 TOOLKEEL_STORE=sqlite:PATH"
            }
        }
    }
}

/// Returns whether a SQLite or PostgreSQL error code means that the database is temporarily
/// unavailable.
fn is_unavailable_code(code: &str) -> bool {
    match code.parse::<u32>() {
        Ok(sqlite_code) if code.len() < SQLSTATE_LENGTH => {
            matches!(
                sqlite_code & SQLITE_PRIMARY_CODE_MASK,
                SQLITE_BUSY | SQLITE_LOCKED
            )
        }
        _ => POSTGRES_UNAVAILABLE_CLASSES
            .iter()
            .any(|class| code.starts_with(class)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_deadlock_and_shutdown_codes_mean_unavailable() {
        // SQLite: busy, locked and busy snapshot (5 + 2 * 256). PostgreSQL: connection failure,
        // deadlock and administrator shutdown.
        for code in ["5", "6", "517", "08006", "40P01", "57P01"] {
            assert!(is_unavailable_code(code), "{code}");
        }
    }

    #[test]
    fn full_disk_and_constraint_codes_do_not_mean_unavailable() {
        // A full disk and a unique violation, first in SQLite and then in PostgreSQL.
        for code in ["13", "2067", "53100", "23505"] {
            assert!(!is_unavailable_code(code), "{code}");
        }
    }
}
