//! Caches the installed version of the program, so that a call only has to read file metadata.
//!
//! The *wrapper*, the file that describes the program as MCP tools, *pins* the version that it was
//! written for, and is *stale* if another is installed. A *query* runs the program to print its
//! version. A *fingerprint* is the path, size and timestamps of one of the program's files.
//!
//! | Cache | When a call needs the version |
//! |---|---|
//! | Empty | It waits for the query that started with the server |
//! | The program's files have changed | It queries the version, and waits |
//! | Expired | It uses the cached version, and starts a query in the background |
//! | Fresh | It uses the cached version |
//!
//! The cache expires because a launcher script, such as a version manager's shim, stays unchanged
//! when the program that it starts is upgraded.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{sync::Mutex, task::spawn_local};
use toolkeel_contract::wrapper::{HEALTH_TOOL, RESULT_VERSION_KEY, STALE_KEY};

use crate::{Wrapper, program::FileFingerprint};

/// The cache lasts this many times the duration of its query, so that queries take about 1% of the
/// time.
const LIFETIME_FACTOR: u32 = 100;
const MIN_LIFETIME: Duration = Duration::from_secs(1);
const MAX_LIFETIME: Duration = Duration::from_secs(30);

/// The cache of the installed version.
pub(super) struct VersionTracker {
    wrapper: Rc<Wrapper>,
    query_timeout: Duration,
    cache: RefCell<Option<CachedVersion>>,
    query_lock: Mutex<()>,
}

struct CachedVersion {
    fingerprints: Vec<FileFingerprint>,
    version: Option<String>,
    queried_at: Instant,
    expires_at: Instant,
}

impl VersionTracker {
    /// Creates the tracker, and starts the first query in the background.
    pub fn start(wrapper: Rc<Wrapper>, query_timeout: Duration) -> Rc<Self> {
        let tracker = Rc::new(Self {
            wrapper,
            query_timeout,
            cache: RefCell::default(),
            query_lock: Mutex::default(),
        });
        tracker.spawn_refresh();
        tracker
    }

    fn spawn_refresh(self: &Rc<Self>) {
        let tracker = Rc::clone(self);
        spawn_local(async move { tracker.refresh_version().await });
    }

    /// Returns the version from a query that starts after this call, or `None` if the program
    /// reports none. Callers that wait at the same time share one query.
    pub async fn refresh_version(&self) -> Option<String> {
        let requested_at = Instant::now();
        let _guard = self.query_lock.lock().await;
        let needs_query = self
            .cache
            .borrow()
            .as_ref()
            .is_none_or(|cached| cached.queried_at < requested_at);
        if needs_query {
            let queried_at = Instant::now();
            let fingerprints = self.wrapper.read_fingerprints();
            let version = self
                .wrapper
                .query_installed_version(self.query_timeout)
                .await
                .ok()
                .flatten();
            let lifetime =
                (queried_at.elapsed() * LIFETIME_FACTOR).clamp(MIN_LIFETIME, MAX_LIFETIME);
            self.cache.replace(Some(CachedVersion {
                fingerprints,
                version,
                queried_at,
                expires_at: queried_at + lifetime,
            }));
        }
        self.cache.borrow().as_ref()?.version.clone()
    }

    async fn get_version(self: &Rc<Self>) -> Option<String> {
        if self.cache.borrow().is_none() {
            // The first query holds the lock, so this waits for it without starting another.
            drop(self.query_lock.lock().await);
        }

        let fingerprints = self.wrapper.read_fingerprints();
        if let Some(cached) = self.cache.borrow_mut().as_mut()
            && cached.fingerprints == fingerprints
        {
            if cached.expires_at < Instant::now() {
                // The extension keeps later calls from starting more queries.
                cached.expires_at = Instant::now() + MAX_LIFETIME;
                self.spawn_refresh();
            }
            return cached.version.clone();
        }
        self.refresh_version().await
    }

    /// Adds the wrapper's version to the `_meta` of `result`. If another version is installed, also
    /// marks the result as stale, and returns a warning for the model.
    pub async fn add_version_meta(self: &Rc<Self>, result: &mut Value) -> Option<String> {
        result["_meta"][RESULT_VERSION_KEY] = self.wrapper.cli_version.as_deref().into();
        let pinned_version = self.wrapper.cli_version.as_ref()?;
        let installed_version = self.get_version().await;
        if installed_version.as_ref() == Some(pinned_version) {
            return None;
        }

        let warning = format!(
            "{STALE_KEY}: these tools were written for {} {pinned_version}, and {} is installed. \
             `{HEALTH_TOOL}` says what has changed.",
            self.wrapper.name(),
            installed_version.as_deref().unwrap_or("an unknown version")
        );
        result["_meta"][STALE_KEY] = true.into();
        result["_meta"]["cli_actual_version"] = installed_version.into();
        Some(warning)
    }
}
