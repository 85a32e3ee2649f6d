//! Builds the revision history of each server at most once in a command.
//!
//! A *revision* is an approved version of a server's catalog. Its *history* combines the revisions
//! in the lock, the adapters that translate between them, and the retired revisions in the archive
//! that are still needed.

use std::collections::{BTreeMap, btree_map::Entry};

use toolkeel_contract::RevisionHistory;
use toolkeel_project::{Archive, Lock, Project};

use crate::error::Error;

/// The revision histories of the servers in one lock. Each is built on first use, because building
/// one copies and digests the server's catalogs, and most servers need none.
pub(crate) struct HistoryCache<'a> {
    project: &'a Project,
    lock: &'a Lock,
    archive: &'a Archive,
    histories: BTreeMap<&'a str, RevisionHistory>,
}

impl<'a> HistoryCache<'a> {
    /// Creates an empty cache.
    pub fn new(project: &'a Project, lock: &'a Lock, archive: &'a Archive) -> Self {
        Self {
            project,
            lock,
            archive,
            histories: BTreeMap::new(),
        }
    }

    /// Returns the history of `server`, and fails if the server is not locked.
    pub fn get_history(&mut self, server: &'a str) -> Result<&RevisionHistory, Error> {
        Ok(match self.histories.entry(server) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.archive.build_revision_history(
                self.project,
                self.lock,
                server,
            )?),
        })
    }
}
