//! Writes idempotency records durably, with group commit: all updates that are queued at one moment
//! share a transaction, and therefore one disk flush.
//!
//! A *claim* is the update that reserves a key before its call is sent, and a *receipt* is the
//! record that it creates. This task renews the *lease* of each claimed record, because an expired
//! lease tells other gateways that the call was interrupted.
//!
//! The *store* is the gateway's database. An *attempt* is one request's ownership of a receipt. A
//! failed claim is not retried, because its call is rejected without being sent.

use std::{
    cell::{Cell, RefCell},
    panic::AssertUnwindSafe,
    rc::Rc,
    slice,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::{
    sync::{Notify, OnceCell, oneshot},
    time::timeout,
};
use toolkeel_store::{
    AttemptUpdate, ContinuityTracker, Error, ReceiptAttempt, ReceiptUpdate, ReceiptWriteResult,
    Store, StoreConfig,
};

use crate::{
    context::GatewayContext,
    in_flight::{InFlightCounter, InFlightGuard},
};

const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// If a write with a larger response times out, the response is assumed to be the cause.
const LARGE_RESPONSE_BYTES: usize = 1 << 20;

/// Why an update has not been written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteFailure {
    /// The store cannot be opened or written.
    StoreUnavailable,
    /// The store has lost records, and accepts no claim until an operator acts.
    ReceiptsLost,
}

type WriteReply = Result<ReceiptWriteResult, WriteFailure>;

struct QueuedUpdate {
    attempt: ReceiptAttempt,
    update: ReceiptUpdate,
    /// Receives the result of the first attempt to write the update.
    reply_sender: Option<oneshot::Sender<WriteReply>>,
    _pending_write: InFlightGuard,
}

/// The queue of updates to idempotency records, which [`run_writer`] drains.
#[derive(Default)]
pub(crate) struct IdempotencyWriter {
    queue: RefCell<Vec<QueuedUpdate>>,
    update_queued: Notify,
    /// The claims that this gateway holds, whose leases must be renewed.
    pub(super) active_claims: Rc<InFlightCounter>,
    /// The updates that are not written yet.
    pub pending_writes: Rc<InFlightCounter>,
    last_attempt_number: Cell<u64>,
    store: OnceCell<Store>,
}

impl IdempotencyWriter {
    /// Returns a number that is unique within this process.
    pub(super) fn next_attempt_number(&self) -> u64 {
        self.last_attempt_number.update(|number| number + 1);
        self.last_attempt_number.get()
    }

    /// Queues `update` without waiting for it.
    pub(super) fn enqueue_update(&self, attempt: ReceiptAttempt, update: ReceiptUpdate) {
        self.push_update(attempt, update, None);
    }

    /// Queues `update`, and waits for the first attempt to write it. If that fails, any update
    /// except a claim is retried in the background.
    pub(super) async fn write_and_wait(
        &self,
        attempt: ReceiptAttempt,
        update: ReceiptUpdate,
    ) -> WriteReply {
        let (sender, receiver) = oneshot::channel();
        self.push_update(attempt, update, Some(sender));
        receiver
            .await
            .unwrap_or(Err(WriteFailure::StoreUnavailable))
    }

    fn push_update(
        &self,
        attempt: ReceiptAttempt,
        update: ReceiptUpdate,
        reply_sender: Option<oneshot::Sender<WriteReply>>,
    ) {
        let queued = QueuedUpdate {
            attempt,
            update,
            reply_sender,
            _pending_write: self.pending_writes.acquire_guard(),
        };
        self.queue.borrow_mut().push(queued);
        self.update_queued.notify_one();
    }

    /// Closes the writer's connections to the store.
    pub async fn close_store(&self) {
        if let Some(store) = self.store.get() {
            store.close().await;
        }
    }
}

impl QueuedUpdate {
    fn send_reply(&mut self, reply: WriteReply) {
        if let Some(sender) = self.reply_sender.take() {
            let _ = sender.send(reply);
        }
    }

    /// Returns the size in bytes of the result or the error that the update stores.
    fn measure_response(&self) -> usize {
        match &self.update {
            ReceiptUpdate::Complete { response, .. } => response
                .result
                .iter()
                .chain(&response.error)
                .map(String::len)
                .sum(),
            _ => 0,
        }
    }

    /// Whether `error` is a timeout that the size of this update's response may have caused.
    fn may_explain_timeout(&self, error: &Error) -> bool {
        matches!(error, Error::Timeout) && self.measure_response() > LARGE_RESPONSE_BYTES
    }

    /// Removes the response, but keeps the fact that the call ran. Returns whether there was one.
    fn discard_response(&mut self) -> bool {
        let ReceiptUpdate::Complete { response, .. } = &mut self.update else {
            return false;
        };
        response.note = Some("The result could not be stored.".to_owned());
        let result = response.result.take();
        let error = response.error.take();
        result.is_some() || error.is_some()
    }
}

/// Whether `error` may concern only some updates of a transaction, and not the store as a whole.
fn is_update_specific(error: &Error) -> bool {
    error.is_rejection() || matches!(error, Error::ReceiptsLost | Error::Panicked)
}

/// The state of the task that [`run_writer`] runs.
struct WriterTask {
    context: Rc<GatewayContext>,
    store_config: StoreConfig,
    /// Detects that the store has lost receipts, after which a duplicate could run again.
    continuity: ContinuityTracker,
    last_renewal_at: Instant,
    /// The failure that has been logged, until a claim succeeds.
    logged_failure: Option<WriteFailure>,
}

/// Writes the queue of the gateway's [`IdempotencyWriter`] until the task is aborted.
pub(crate) async fn run_writer(context: Rc<GatewayContext>, store_config: StoreConfig) {
    let mut task = WriterTask {
        context: Rc::clone(&context),
        continuity: ContinuityTracker::new(&store_config),
        store_config,
        last_renewal_at: Instant::now(),
        logged_failure: None,
    };
    let writer = &context.idempotency_writer;
    loop {
        let is_idle = writer.active_claims.count() == 0 && writer.pending_writes.count() == 0;
        if is_idle {
            writer.update_queued.notified().await;
        } else {
            let _ = timeout(LEASE_RENEWAL_INTERVAL, writer.update_queued.notified()).await;
        }
        let updates_to_retry = task.write_batch(writer.queue.take()).await;
        // Retried updates stay ahead of those that were queued during the write.
        writer.queue.borrow_mut().splice(..0, updates_to_retry);
    }
}

impl WriterTask {
    /// Writes `batch`, and returns the updates to retry.
    async fn write_batch(&mut self, mut batch: Vec<QueuedUpdate>) -> Vec<QueuedUpdate> {
        let Err(error) = self.write_transaction(&mut batch).await else {
            return Vec::new();
        };
        let may_concern_one_update = is_update_specific(&error)
            || batch
                .iter()
                .any(|queued| queued.may_explain_timeout(&error));
        if !may_concern_one_update || batch.is_empty() {
            return self.fail_updates(batch, &error);
        }

        // Each update gets its own transaction, smallest first, so that one cannot block the rest.
        batch.sort_by_key(QueuedUpdate::measure_response);
        let mut updates_to_retry = Vec::new();
        let mut remaining = batch.into_iter();
        while let Some(mut queued) = remaining.next() {
            let Err(error) = self.write_single_update(&mut queued).await else {
                continue;
            };
            let mut failed_updates = vec![queued];
            if !is_update_specific(&error) {
                failed_updates.extend(remaining.by_ref());
            }
            updates_to_retry.extend(self.fail_updates(failed_updates, &error));
        }
        updates_to_retry
    }

    /// Writes one update. If the store does not accept its response, it is written without it.
    async fn write_single_update(&mut self, queued: &mut QueuedUpdate) -> Result<(), Error> {
        let Err(error) = self.write_transaction(slice::from_mut(queued)).await else {
            return Ok(());
        };
        let response_bytes = queued.measure_response();
        let is_caused_by_response = error.is_rejection() || queued.may_explain_timeout(&error);
        if !is_caused_by_response || !queued.discard_response() {
            return Err(error);
        }
        self.context.log_message(&format!(
            "receipt {} is kept without its result of {response_bytes} bytes: {error}",
            queued.attempt.receipt_id
        ));
        self.write_transaction(slice::from_mut(queued)).await
    }

    /// Renews the leases if that is due, writes `batch` atomically, and sends the replies.
    async fn write_transaction(&mut self, batch: &mut [QueuedUpdate]) -> Result<(), Error> {
        let writer = &self.context.idempotency_writer;
        let instance_id = &self.context.instance_id;
        let is_renewal_due = writer.active_claims.count() > 0
            && self.last_renewal_at.elapsed() >= LEASE_RENEWAL_INTERVAL;
        if batch.is_empty() && !is_renewal_due {
            return Ok(());
        }

        let updates: Vec<_> = batch
            .iter()
            .map(|queued| AttemptUpdate {
                attempt: &queued.attempt,
                update: &queued.update,
            })
            .collect();
        let write = async {
            let store = writer
                .store
                .get_or_try_init(|| Store::open_durable(&self.store_config))
                .await?;
            if is_renewal_due {
                self.last_renewal_at = Instant::now();
                store.renew_leases(instance_id).await?;
            }
            if updates.is_empty() {
                return Ok(Vec::new());
            }
            let result = store
                .update_receipts(instance_id, &updates, &mut self.continuity)
                .await;
            if result.as_ref().is_err_and(Error::is_rejection) {
                // The disk may be full, and the failed transaction still occupies SQLite's
                // write-ahead log.
                store.release_disk_space().await;
            }
            result
        };
        // If a panic ended this task, every keyed call would wait for it forever.
        let write = AssertUnwindSafe(write)
            .catch_unwind()
            .map(|result| result.unwrap_or(Err(Error::Panicked)));
        let results = timeout(WRITE_TIMEOUT, write)
            .await
            .unwrap_or(Err(Error::Timeout))?;

        for (queued, result) in batch.iter_mut().zip(results) {
            if queued.update.as_claim().is_some() {
                self.logged_failure = None;
            }
            queued.send_reply(Ok(result));
        }
        Ok(())
    }

    /// Reports `error` to the waiting calls and the operator. Returns the updates to retry, which
    /// are all except the claims.
    fn fail_updates(&mut self, mut batch: Vec<QueuedUpdate>, error: &Error) -> Vec<QueuedUpdate> {
        let failure = match error {
            Error::ReceiptsLost | Error::Removed => WriteFailure::ReceiptsLost,
            _ => WriteFailure::StoreUnavailable,
        };
        if self.logged_failure.replace(failure) != Some(failure) {
            let help = error.help();
            self.context.log_message(&format!(
                "calls that need a receipt are rejected: {error}; {help}"
            ));
        }
        for queued in &mut batch {
            queued.send_reply(Err(failure));
        }
        batch.retain(|queued| queued.update.as_claim().is_none());
        batch
    }
}
