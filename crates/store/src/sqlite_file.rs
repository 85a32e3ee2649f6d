//! Detects that the file of an open SQLite store was removed, replaced or truncated.
//!
//! An open connection keeps writing to a deleted file without an error, so the pool checks the file
//! before each use of a connection.
//!
//! A truncation may have removed idempotency records, so it is also reported to `continuity`, which
//! then rejects calls that could run twice.

use std::{
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use toolkeel_platform::files::{FileId, get_file_id};

/// The path of a database file, with what was last observed at that path.
pub(crate) struct SqliteFile {
    path: PathBuf,
    state: Mutex<FileState>,
}

#[derive(Default)]
struct FileState {
    /// The identity of the file, or `None` while it is missing.
    id: Option<FileId>,
    size_bytes: u64,
    /// Connections that were opened before this instant are stale.
    changed_at: Option<Instant>,
    was_truncated: bool,
}

impl SqliteFile {
    /// Records the current identity and size of the file at `path`.
    pub fn new(path: PathBuf) -> Self {
        let metadata = path.metadata().ok();
        let state = FileState {
            id: metadata.as_ref().map(get_file_id),
            size_bytes: metadata.map_or(0, |metadata| metadata.len()),
            ..FileState::default()
        };
        Self {
            path,
            state: Mutex::new(state),
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, FileState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether a connection that was opened `connection_age` ago refers to the file that is
    /// currently at the path.
    pub fn is_current(&self, connection_age: Duration) -> bool {
        let mut state = self.lock_state();
        let metadata = self.path.metadata().ok();
        let id = metadata.as_ref().map(get_file_id);
        let size_bytes = metadata.map_or(0, |metadata| metadata.len());

        // SQLite reuses free pages and does not shrink its file.
        let has_shrunk = id == state.id && size_bytes < state.size_bytes;
        if id != state.id || has_shrunk {
            state.changed_at = Some(Instant::now());
        }
        state.id = id;
        state.size_bytes = size_bytes;
        state.was_truncated |= has_shrunk;

        state
            .changed_at
            .is_none_or(|changed_at| connection_age < changed_at.elapsed())
    }

    /// Returns whether the file has shrunk since the previous call of this function.
    pub fn take_truncation(&self) -> bool {
        std::mem::take(&mut self.lock_state().was_truncated)
    }
}
