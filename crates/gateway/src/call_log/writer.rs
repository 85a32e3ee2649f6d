//! The background task that flushes the call log, reloads the consumer cache and prunes the store.
//!
//! The *store* is the database, which several gateways may share. The *consumer cache* has the
//! catalog revision that each named caller last used. A *receipt* is an idempotency record.

use std::{
    mem,
    rc::Rc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::timeout;
use toolkeel_platform::clock::now;
use toolkeel_store::{
    Error, GatewayInstance, LogBatch, Store, StoreConfig, time::compute_window_start,
};

use super::CallLogBuffer;
use crate::context::GatewayContext;

const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// An idle gateway writes an empty batch this often, to show that the log has no gap.
const HEARTBEAT_INTERVAL: Duration = Duration::from_mins(1);
const CONSUMER_RELOAD_INTERVAL: Duration = Duration::from_secs(15);
/// Reloads overlap by this much, because another gateway may write a record late.
const CONSUMER_RELOAD_OVERLAP: Duration = Duration::from_mins(1);
const MAX_PRUNING_INTERVAL: Duration = Duration::from_hours(1);

/// Deletes the records that are older than their retention.
#[derive(Default)]
struct Pruner {
    last_run_at: Option<Instant>,
    /// Calls are deleted one batch for each flush, so that other writers do not wait long.
    has_expired_calls: bool,
}

impl Pruner {
    /// Prunes if the interval has elapsed. A step that fails is retried after the next interval.
    ///
    /// It also runs while the log cannot be written, because it may free disk space.
    async fn prune_if_due(&mut self, store: &Store, buffer: &CallLogBuffer) {
        let retention = buffer.retention.get();
        let interval = MAX_PRUNING_INTERVAL
            .min(retention)
            .min(buffer.receipt_retention.get());
        let cutoff = compute_window_start(retention);
        if self
            .last_run_at
            .is_none_or(|last_run_at| last_run_at.elapsed() >= interval)
        {
            self.last_run_at = Some(Instant::now());
            // `prune_records` deletes every kind of expired record except calls.
            self.has_expired_calls = store.prune_records(cutoff).await.is_ok();
        }
        if self.has_expired_calls {
            // `prune_calls` returns whether more expired calls may be left.
            self.has_expired_calls = store.prune_calls(cutoff).await.unwrap_or(false);
        }
    }
}

/// Writes the [`CallLogBuffer`] of a gateway to the store.
pub(crate) struct CallLogWriter {
    context: Rc<GatewayContext>,
    store_config: StoreConfig,
    /// The store, once it has been opened.
    store: Option<Store>,
    instance: GatewayInstance,
    next_consumer_reload_at: Instant,
    /// The time up to which consumer records have been loaded.
    consumers_loaded_until: Timestamp,
}

impl CallLogWriter {
    /// Creates a writer that attributes its records to `instance`.
    pub fn new(
        context: Rc<GatewayContext>,
        store_config: StoreConfig,
        instance: GatewayInstance,
    ) -> Self {
        Self {
            context,
            store_config,
            store: None,
            instance,
            next_consumer_reload_at: Instant::now(),
            consumers_loaded_until: Timestamp::UNIX_EPOCH,
        }
    }

    /// Flushes periodically, and once more after [`CallLogBuffer::request_shutdown`].
    pub async fn run_until_shutdown(mut self) {
        let context = Rc::clone(&self.context);
        let mut failed_batch = None;
        let mut is_failing = false;
        let mut is_shutting_down = false;
        let mut next_heartbeat_at = Instant::now();
        let mut pruner = Pruner::default();
        loop {
            self.reload_consumers_if_due().await;

            // A failed batch is retried first and alone. Newer records stay in the bounded buffer.
            let is_retry = failed_batch.is_some();
            let batch = failed_batch.take().or_else(|| {
                context
                    .call_log
                    .take_batch(&context.secrets, context.consumer_cache.take_dirty())
            });
            if batch.is_some() || is_shutting_down || Instant::now() >= next_heartbeat_at {
                let is_final = is_shutting_down && !is_retry;
                match self.write_batch(batch.as_ref(), is_final).await {
                    // The records that have accumulated since the failure are written immediately.
                    Ok(()) if is_retry => continue,
                    Ok(()) if is_shutting_down => break,
                    Ok(()) => {
                        is_failing = false;
                        next_heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
                    }
                    Err(error) if is_shutting_down => {
                        context.log_message(&format!("the last calls are not logged: {error}"));
                        break;
                    }
                    Err(error) => {
                        if !mem::replace(&mut is_failing, true) {
                            let help = error.help();
                            context.log_message(&format!(
                                "call log write failed; buffering in memory: {error}; {help}"
                            ));
                        }
                        failed_batch = batch;
                    }
                }
            }

            if let Some(store) = &self.store {
                pruner.prune_if_due(store, &context.call_log).await;
            }
            let shutdown = context.call_log.shutdown_requested.notified();
            is_shutting_down = timeout(FLUSH_INTERVAL, shutdown).await.is_ok();
        }
        if let Some(store) = &self.store {
            store.close().await;
        }
    }

    async fn reload_consumers_if_due(&mut self) {
        if Instant::now() < self.next_consumer_reload_at {
            return;
        }
        let loaded_until = now() - CONSUMER_RELOAD_OVERLAP;
        let result = match self.open_store().await {
            Ok(store) => {
                store
                    .list_consumer_revisions(self.consumers_loaded_until)
                    .await
            }
            Err(error) => Err(error),
        };
        self.next_consumer_reload_at = Instant::now() + CONSUMER_RELOAD_INTERVAL;
        if let Ok(records) = result {
            self.consumers_loaded_until = loaded_until;
            self.context.consumer_cache.merge_stored(records);
        } else {
            self.context.consumer_cache.record_load_failure();
        }
    }

    async fn open_store(&mut self) -> Result<Store, Error> {
        if let Some(store) = &self.store {
            return Ok(store.clone());
        }
        let store = Store::open(&self.store_config).await?;
        Ok(self.store.insert(store).clone())
    }

    /// Writes `batch`, or a heartbeat if it is `None`. `is_final` marks a clean shutdown.
    async fn write_batch(&mut self, batch: Option<&LogBatch>, is_final: bool) -> Result<(), Error> {
        let store = self.open_store().await?;
        store
            .append_batch(
                &self.instance,
                batch.unwrap_or(&LogBatch::default()),
                is_final,
            )
            .await
    }
}
