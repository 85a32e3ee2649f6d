//! An async mutex for slow operations, whose waiters share a failure.

use std::cell::Cell;

use tokio::sync::Mutex;

/// Runs one operation at a time. When it fails, queued callers fail too, so that they do not each
/// wait for a timeout.
#[derive(Default)]
pub(crate) struct SingleFlight {
    mutex: Mutex<()>,
    failure_count: Cell<u64>,
}

impl SingleFlight {
    /// Runs `operation`, or returns `shared_error` if another operation failed while this caller
    /// was queued.
    pub async fn run_exclusive<T, E>(
        &self,
        operation: impl Future<Output = Result<T, E>>,
        shared_error: E,
    ) -> Result<T, E> {
        let initial_failure_count = self.failure_count.get();
        let _guard = self.mutex.lock().await;
        if self.failure_count.get() != initial_failure_count {
            return Err(shared_error);
        }
        let result = operation.await;
        if result.is_err() {
            self.failure_count.set(initial_failure_count + 1);
        }
        result
    }

    /// Whether an operation is running.
    pub fn is_running(&self) -> bool {
        self.mutex.try_lock().is_err()
    }
}
