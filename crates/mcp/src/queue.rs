//! A single-threaded queue with one receiver, bounded by the total size of its items.
//!
//! | State | Meaning | Transition |
//! |---|---|---|
//! | Open | The queue holds less than 256 KiB | To full, when an item brings it to 256 KiB or more |
//! | Full | Senders wait, or drop their item | To open, when the receiver frees capacity; to stalled, when a sender times out |
//! | Stalled | Senders drop their item without waiting | To open, when the receiver frees capacity |
//! | Closed | New items are dropped, and queued items can still be received | None; `close` enters it from any state |

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    task::{Poll, Waker},
    time::Duration,
};

use tokio::{sync::Notify, time::timeout};

/// The total size of the queued items at which the queue is full.
const MAX_BYTES: usize = 256 << 10;
/// How long a slow receiver may block a sender, which may have other receivers to serve.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// A queue with any number of senders and one receiver, all on one thread.
pub struct BoundedQueue<T> {
    state: RefCell<State<T>>,
    capacity_available: Notify,
}

struct State<T> {
    items: VecDeque<SizedItem<T>>,
    total_bytes: usize,
    is_closed: bool,
    /// Whether a sender has timed out, and the receiver has freed no capacity since.
    is_stalled: bool,
    receiver_waker: Option<Waker>,
}

struct SizedItem<T> {
    item: T,
    byte_count: usize,
}

impl<T> State<T> {
    fn wake_receiver(&mut self) {
        if let Some(waker) = self.receiver_waker.take() {
            waker.wake();
        }
    }
}

impl<T> Default for BoundedQueue<T> {
    fn default() -> Self {
        let state = State {
            items: VecDeque::new(),
            total_bytes: 0,
            is_closed: false,
            is_stalled: false,
            receiver_waker: None,
        };
        Self {
            state: state.into(),
            capacity_available: Notify::new(),
        }
    }
}

impl<T> BoundedQueue<T> {
    /// Enqueues `item`, which counts as `byte_count` bytes, even if the queue is full.
    ///
    /// The caller must bound the number of such items itself.
    pub fn force_send(&self, item: T, byte_count: usize) {
        let mut state = self.state.borrow_mut();
        if !state.is_closed {
            state.items.push_back(SizedItem { item, byte_count });
            state.total_bytes += byte_count;
            state.wake_receiver();
        }
    }

    /// Waits up to 2 s for capacity and enqueues `item`, or drops it if the receiver is stalled.
    pub async fn send_or_drop(&self, item: T, byte_count: usize) {
        if !self.has_capacity() && !self.state.borrow().is_stalled {
            let has_timed_out = timeout(SEND_TIMEOUT, self.wait_for_capacity())
                .await
                .is_err();
            self.state.borrow_mut().is_stalled = has_timed_out;
        }
        if self.has_capacity() {
            self.force_send(item, byte_count);
        }
    }

    /// A closed queue counts as having capacity, so that no sender waits for it.
    fn has_capacity(&self) -> bool {
        let state = self.state.borrow();
        state.total_bytes < MAX_BYTES || state.is_closed
    }

    /// Waits, without a timeout, until the queue is closed or not full.
    pub async fn wait_for_capacity(&self) {
        while !self.has_capacity() {
            self.capacity_available.notified().await;
        }
    }

    /// Dequeues the oldest item, or returns `None` if the queue is empty.
    pub fn try_receive(&self) -> Option<T> {
        let mut state = self.state.borrow_mut();
        let SizedItem { item, byte_count } = state.items.pop_front()?;
        let was_full = state.total_bytes >= MAX_BYTES;
        state.total_bytes -= byte_count;
        if was_full && state.total_bytes < MAX_BYTES {
            state.is_stalled = false;
            self.capacity_available.notify_waiters();
        }
        Some(item)
    }

    /// Waits until the queue has an item or is closed.
    pub async fn wait_until_readable(&self) {
        poll_fn(|context| {
            let mut state = self.state.borrow_mut();
            if state.is_closed || !state.items.is_empty() {
                return Poll::Ready(());
            }
            state.receiver_waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Waits for the next item. Returns `None` once the queue is closed and empty.
    pub async fn receive(&self) -> Option<T> {
        self.wait_until_readable().await;
        self.try_receive()
    }

    /// Returns whether the queue holds no items.
    pub fn is_empty(&self) -> bool {
        self.state.borrow().items.is_empty()
    }

    /// Returns whether [`Self::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.state.borrow().is_closed
    }

    /// Closes the queue and wakes all waiters. The queued items can still be received.
    pub fn close(&self) {
        let mut state = self.state.borrow_mut();
        state.is_closed = true;
        state.wake_receiver();
        self.capacity_available.notify_waiters();
    }
}

/// A frame is one serialized JSON-RPC message. Its size is the memory that it occupies.
impl BoundedQueue<Vec<u8>> {
    /// Enqueues `frame` even if the queue is full. See [`Self::force_send`].
    pub fn force_send_frame(&self, frame: Vec<u8>) {
        let byte_count = frame.capacity();
        self.force_send(frame, byte_count);
    }

    /// Enqueues `frame` without waiting, or drops it if the queue is full.
    pub fn try_send_frame(&self, frame: Vec<u8>) {
        if self.has_capacity() {
            self.force_send_frame(frame);
        }
    }

    /// Enqueues `frame`, or drops it if the receiver is stalled. See [`Self::send_or_drop`].
    pub async fn send_frame_or_drop(&self, frame: Vec<u8>) {
        let byte_count = frame.capacity();
        self.send_or_drop(frame, byte_count).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn try_send_frame_drops_the_frame_when_the_queue_is_full() {
        let queue = BoundedQueue::default();
        queue.force_send(b"first".to_vec(), MAX_BYTES);
        queue.try_send_frame(b"second".to_vec());
        assert_eq!(queue.try_receive().unwrap(), b"first");
        assert!(queue.is_empty());
    }

    #[test]
    fn closed_queue_returns_queued_items_and_drops_new_ones() {
        let queue = BoundedQueue::default();
        queue.force_send("queued", 1);
        queue.close();
        queue.force_send("late", 1);
        assert_eq!(queue.try_receive(), Some("queued"));
        assert_eq!(queue.try_receive(), None);
    }

    #[tokio::test]
    async fn send_or_drop_enqueues_once_the_receiver_frees_capacity() {
        let queue = BoundedQueue::default();
        queue.force_send("first", MAX_BYTES);
        let ((), first) = tokio::join!(queue.send_or_drop("second", 1), queue.receive());
        assert_eq!(first, Some("first"));
        assert_eq!(queue.try_receive(), Some("second"));
    }
}
