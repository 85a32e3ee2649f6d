//! The gateway replicas of a sequence, and the store that they share.
//!
//! A *sequence* is one generated run of the model-based test, and the *store* is the gateways'
//! database. The *lock* (`toolkeel.lock`) holds each server's approved catalogs, and the *archive*
//! holds those that have been retired from it.

use std::{
    fs,
    io::Read,
    net::TcpStream,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use serde_json::Value;

use super::listener::Proxy;
use crate::harness::{Database, GatewayProcess, Postgres, Project, poll_until};

const RELOAD_TIMEOUT: Duration = Duration::from_secs(10);
const ARCHIVE_FILE: &str = "toolkeel.archive";

/// The store of a sequence, with the means to make it unavailable.
pub enum SharedStore {
    /// A SQLite file. During an outage, `lock_holder` holds its write lock.
    Sqlite {
        url: String,
        lock_holder: Option<Database>,
    },
    /// A PostgreSQL database behind `proxy`. During an outage, the proxy is disconnected.
    Postgres { url: String, proxy: Proxy },
}

impl SharedStore {
    /// Creates a SQLite store in `project`.
    pub fn create_sqlite(project: &Project) -> Self {
        Self::Sqlite {
            url: project.sqlite_url("store.db"),
            lock_holder: None,
        }
    }

    /// Creates a new database on `postgres`, which all sequences share.
    pub fn create_postgres(postgres: &Postgres) -> Self {
        static DATABASE_COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!(
            "sequence_{}",
            DATABASE_COUNT.fetch_add(1, Ordering::Relaxed)
        );
        Database::connect(&postgres.url()).execute_sql(&format!("CREATE DATABASE {name}"));
        let proxy = Proxy::start(postgres.port);
        let url = postgres.url().replace(
            &format!("{}/postgres", postgres.port),
            &format!("{}/{name}", proxy.listener.port),
        );
        Self::Postgres { url, proxy }
    }

    /// Returns the URL with which toolkeel connects to the store.
    pub fn get_url(&self) -> &str {
        let (Self::Sqlite { url, .. } | Self::Postgres { url, .. }) = self;
        url
    }

    /// Makes the store unavailable.
    pub fn begin_outage(&mut self) {
        match self {
            Self::Sqlite { url, lock_holder } => {
                lock_holder
                    .insert(Database::connect(url))
                    .execute_sql("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE");
            }
            Self::Postgres { proxy, .. } => proxy.disconnect(),
        }
    }

    /// Makes the store available again. It has no effect outside an outage.
    pub fn end_outage(&mut self) {
        match self {
            Self::Sqlite { lock_holder, .. } => *lock_holder = None,
            Self::Postgres { proxy, .. } => proxy.reconnect(),
        }
    }
}

/// A gateway with its own copy of the project's files.
pub struct Replica {
    /// The process. It is `None` only during a restart.
    gateway: Option<GatewayProcess>,
    directory: Project,
}

impl Replica {
    /// Starts a gateway with the environment, the configuration and the lock of `source`.
    pub fn start(source: &Project) -> Self {
        let mut directory = Project::new();
        directory.env.clone_from(&source.env);
        directory.binary.clone_from(&source.binary);
        let mut replica = Self {
            gateway: None,
            directory,
        };
        replica.copy_files(source, false);
        replica.restart();
        replica
    }

    /// Copies the configuration and the lock from `source`. The archive is copied if `has_archive`
    /// is set, and removed otherwise. Returns whether any file has changed.
    fn copy_files(&self, source: &Project, has_archive: bool) -> bool {
        let mut has_changed = false;
        for name in ["toolkeel.toml", "toolkeel.lock", ARCHIVE_FILE] {
            let target = self.directory.path(name);
            let is_deployed = name != ARCHIVE_FILE || has_archive;
            let contents = if is_deployed {
                fs::read(source.path(name)).ok()
            } else {
                None
            };
            if contents == fs::read(&target).ok() {
                continue;
            }
            has_changed = true;
            match contents {
                Some(bytes) => self.directory.replace_file(name, bytes),
                None => fs::remove_file(target).unwrap(),
            }
        }
        has_changed
    }

    /// Copies the files of `source`, and waits until the gateway has reloaded them.
    pub fn reload(&self, source: &Project, has_archive: bool) {
        let count_reloads = || {
            self.directory
                .read_log()
                .matches("configuration are reloaded")
                .count()
        };
        let reload_count = count_reloads();
        if self.copy_files(source, has_archive) {
            let is_reloaded = poll_until(RELOAD_TIMEOUT, || count_reloads() > reload_count);
            assert!(
                is_reloaded,
                "the files were not reloaded:\n{}",
                self.directory.read_log()
            );
        }
    }

    /// Kills the gateway, and starts another on the same files.
    pub fn restart(&mut self) {
        // Dropping the old `GatewayProcess` kills it before the new one starts.
        self.gateway = None;
        self.gateway = Some(self.directory.start_gateway(""));
    }

    /// Sends a request in MCP 2026-07-28 (*modern*, without a handshake), and returns the
    /// connection without reading the response.
    pub fn send_request(&self, api_key: &str, method: &str, params: Value) -> TcpStream {
        self.gateway
            .as_ref()
            .unwrap()
            .open_modern_request(api_key, &[], method, params)
    }
}

/// Returns the part of the body that has arrived when `stream` ends or `timeout` passes, and closes
/// the connection.
pub fn read_response(mut stream: TcpStream, timeout: Duration) -> String {
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(timeout)).unwrap();
    let _ = stream.read_to_end(&mut bytes);
    let response = String::from_utf8_lossy(&bytes);
    response
        .split_once("\r\n\r\n")
        .map_or("", |(_, body)| body)
        .to_owned()
}
