//! A handle that ties the lifetime of a background task to its owner.

use tokio::task::{JoinHandle, spawn_local};

/// The handle of a task on the current thread. Dropping the handle aborts the task.
pub struct AbortOnDropHandle<T = ()>(JoinHandle<T>);

impl<T: 'static> AbortOnDropHandle<T> {
    /// Spawns `future` on the current thread, which needs a local runtime or a `LocalSet`.
    pub fn spawn(future: impl Future<Output = T> + 'static) -> Self {
        Self(spawn_local(future))
    }

    /// Returns whether the task has finished.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Waits for the output of the task. Returns `None` if the task panicked or was cancelled.
    ///
    /// A cancelled call can be repeated, but this method must not be called after it has returned.
    pub async fn join(&mut self) -> Option<T> {
        (&mut self.0).await.ok()
    }
}

impl<T> Drop for AbortOnDropHandle<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
