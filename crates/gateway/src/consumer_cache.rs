//! Caches, for each consumer of each server, its last revision and when it first called.
//!
//! The call-log writer loads the cache from the store, and writes the changed records back.
//!
//! A *consumer* is a named caller, and a *revision* is an approved version of a server's catalog,
//! given here as its digest. The last revision is tried first for the consumer's calls. The time of
//! the first call decides whether the consumer may still use something deprecated.

use std::{
    cell::{Cell, RefCell},
    mem,
    time::Duration,
};

use foldhash::HashMap;
use tokio::{sync::Notify, time::timeout};
use toolkeel_platform::clock::now;
use toolkeel_store::ConsumerRevision;

const MAX_CONSUMERS: usize = 100_000;
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

/// Identifies a consumer as the store does.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ConsumerKey {
    /// The server's name.
    pub server: String,
    /// The consumer's name, with secrets masked.
    pub consumer: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LoadState {
    /// The store has not been tried yet.
    #[default]
    Pending,
    /// Every attempt so far has failed.
    Failed,
    /// At least one attempt has succeeded.
    Loaded,
}

struct CachedRecord {
    record: ConsumerRevision,
    /// Whether the record has changed since it was last written to the store.
    is_dirty: bool,
}

/// The in-memory copy of the store's consumer records.
#[derive(Default)]
pub(crate) struct ConsumerCache {
    records: RefCell<HashMap<ConsumerKey, CachedRecord>>,
    has_dirty_records: Cell<bool>,
    load_state: Cell<LoadState>,
    load_attempted: Notify,
}

impl ConsumerCache {
    /// Waits for the first attempt to read the store, and returns whether any has succeeded.
    pub async fn wait_until_loaded(&self) -> bool {
        if self.load_state.get() == LoadState::Pending
            && timeout(LOAD_TIMEOUT, self.load_attempted.notified())
                .await
                .is_err()
        {
            self.record_load_failure();
        }
        self.load_state.get() == LoadState::Loaded
    }

    /// Releases the requests that wait for the store, after an attempt to read it has failed.
    pub fn record_load_failure(&self) {
        if self.load_state.get() == LoadState::Pending {
            self.load_state.set(LoadState::Failed);
        }
        self.load_attempted.notify_waiters();
    }

    /// Merges `stored_records`, which other gateways may have written. For each consumer, it keeps
    /// the earliest first call and the latest revision.
    pub fn merge_stored(&self, stored_records: Vec<ConsumerRevision>) {
        self.load_state.set(LoadState::Loaded);
        for stored in stored_records {
            let key = ConsumerKey {
                server: stored.server.clone(),
                consumer: stored.consumer.clone(),
            };
            let mut records = self.records.borrow_mut();
            let cached = &mut records
                .entry(key)
                .or_insert_with(|| CachedRecord {
                    record: stored.clone(),
                    is_dirty: false,
                })
                .record;
            if stored.first_seen_at < cached.first_seen_at {
                cached.first_seen_at = stored.first_seen_at;
                cached.first_revision = stored.first_revision;
            }
            if stored.last_seen_at > cached.last_seen_at {
                cached.last_seen_at = stored.last_seen_at;
                cached.revision = stored.revision;
            }
        }
        self.load_attempted.notify_waiters();
    }

    /// Returns the record of the consumer `key`.
    pub fn get_record(&self, key: &ConsumerKey) -> Option<ConsumerRevision> {
        self.records
            .borrow()
            .get(key)
            .map(|cached| cached.record.clone())
    }

    /// Records that the consumer `key` has just listed or called `revision`. A new consumer is
    /// ignored if the cache is full.
    pub fn record_revision(&self, key: ConsumerKey, revision: String) {
        let now = now();
        let mut records = self.records.borrow_mut();
        if let Some(cached) = records.get_mut(&key) {
            cached.record.revision = revision;
            cached.record.last_seen_at = now;
            cached.is_dirty = true;
        } else if records.len() < MAX_CONSUMERS {
            let record = ConsumerRevision {
                server: key.server.clone(),
                consumer: key.consumer.clone(),
                first_revision: revision.clone(),
                revision,
                first_seen_at: now,
                last_seen_at: now,
            };
            records.insert(
                key,
                CachedRecord {
                    record,
                    is_dirty: true,
                },
            );
        } else {
            return;
        }
        self.has_dirty_records.set(true);
    }

    /// Returns the records that must be written to the store, and marks them as written.
    pub fn take_dirty(&self) -> Vec<ConsumerRevision> {
        let mut dirty_records = Vec::new();
        if self.has_dirty_records.take() {
            for cached in self.records.borrow_mut().values_mut() {
                if mem::take(&mut cached.is_dirty) {
                    dirty_records.push(cached.record.clone());
                }
            }
        }
        dirty_records
    }
}

#[cfg(test)]
mod tests {

    use jiff::Timestamp;

    use super::*;

    fn build_key() -> ConsumerKey {
        ConsumerKey {
            server: "crm".to_owned(),
            consumer: "bot".to_owned(),
        }
    }

    #[test]
    fn merge_keeps_the_earliest_first_call_and_the_latest_revision() {
        let cache = ConsumerCache::default();
        cache.record_revision(build_key(), "new".to_owned());
        cache.merge_stored(vec![ConsumerRevision {
            revision: "old".to_owned(),
            first_revision: "oldest".to_owned(),
            first_seen_at: Timestamp::constant(1, 0),
            last_seen_at: Timestamp::constant(2, 0),
            ..cache.get_record(&build_key()).unwrap()
        }]);

        let record = cache.get_record(&build_key()).unwrap();
        assert_eq!(record.revision, "new");
        assert_eq!(record.first_revision, "oldest");
        assert_eq!(record.first_seen_at, Timestamp::constant(1, 0));
    }

    #[test]
    fn dirty_record_is_taken_once() {
        let cache = ConsumerCache::default();
        cache.record_revision(build_key(), "new".to_owned());
        assert_eq!(cache.take_dirty().len(), 1);
        assert!(cache.take_dirty().is_empty());
    }
}
