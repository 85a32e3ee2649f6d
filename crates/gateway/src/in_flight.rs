//! A counter of operations in flight, for concurrency limits and for draining at shutdown.

use std::{cell::Cell, rc::Rc};

use tokio::sync::Notify;

/// Counts the [`InFlightGuard`]s that are alive.
#[derive(Default)]
pub(crate) struct InFlightCounter {
    count: Cell<usize>,
    decremented: Notify,
}

/// Counts as one operation until it is dropped.
pub(crate) struct InFlightGuard(Rc<InFlightCounter>);

impl InFlightCounter {
    /// Returns the number of operations in flight.
    pub fn count(&self) -> usize {
        self.count.get()
    }

    /// Counts one more operation, until the returned guard is dropped.
    pub fn acquire_guard(self: &Rc<Self>) -> InFlightGuard {
        self.count.update(|count| count + 1);
        InFlightGuard(Rc::clone(self))
    }

    /// Waits until fewer than `limit` operations are in flight.
    pub async fn wait_until_below(&self, limit: usize) {
        while self.count() >= limit {
            self.decremented.notified().await;
        }
    }

    /// Waits until no operation is in flight.
    pub async fn wait_until_idle(&self) {
        self.wait_until_below(1).await;
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.count.update(|count| count - 1);
        self.0.decremented.notify_waiters();
    }
}
