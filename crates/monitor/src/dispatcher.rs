//! Sends the messages in the store's outbox. Each webhook has its own task, so it receives its
//! alerts in order and never waits for another webhook.
//!
//! The *outbox* is a queue in the database, with one message for each alert and webhook. Several
//! *replicas* (gateways) can share it, so a message is leased before it is sent. A *rejection* is
//! an HTTP status that refuses the message itself, unlike an outage of the webhook.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    time::Duration,
};

use tokio::time::{sleep, timeout};
use toolkeel_platform::{AbortOnDropHandle, clock::now};
use toolkeel_project::WebhookDestination;
use toolkeel_store::{Delivery, DeliveryResult, time::compute_deadline};

use crate::{
    context::MonitorContext,
    webhook_request::{DeliveryError, send_delivery},
};

/// How often an empty outbox is checked.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often the outbox is checked while it has pending messages.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(200);
const STORE_RETRY_DELAY: Duration = Duration::from_millis(200);
/// The lease outlasts the request timeout, so that two replicas never send one message at once.
///
/// That timeout is the 10 s of `webhook_request::REQUEST_TIMEOUT`.
const LEASE_DURATION: Duration = Duration::from_secs(15);
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
/// Keeps the exponential backoff from overflowing.
const MAX_BACKOFF_DOUBLINGS: i64 = 16;
/// A message that has not been delivered for this long is abandoned.
const MAX_MESSAGE_AGE: Duration = Duration::from_hours(3 * 24);
/// A message is abandoned after this many rejections, so that later ones do not wait for days.
const MAX_REJECTIONS: i64 = 5;

/// Drains the outbox. A *target* is the name of a webhook in the outbox.
pub(crate) struct WebhookDispatcher {
    context: Rc<MonitorContext>,
    /// The delivery task of each target.
    tasks: RefCell<HashMap<String, AbortOnDropHandle>>,
    /// How often each target has rejected its oldest message.
    rejection_counts: RefCell<HashMap<String, i64>>,
    is_shutting_down: Cell<bool>,
}

impl WebhookDispatcher {
    /// Creates a dispatcher, which sends nothing until [`Self::run`] is called.
    pub fn new(context: Rc<MonitorContext>) -> Self {
        Self {
            context,
            tasks: RefCell::default(),
            rejection_counts: RefCell::default(),
            is_shutting_down: Cell::new(false),
        }
    }

    /// Starts a delivery task for each target with pending messages, until this task is aborted.
    pub async fn run(self: Rc<Self>) {
        let context = &self.context;
        loop {
            let count_pending = async {
                context
                    .gateway
                    .open_store()
                    .await?
                    .count_pending_deliveries()
                    .await
            };
            let pending_counts = context
                .run_store_operation(count_pending)
                .await
                .unwrap_or_default();
            let poll_interval = if pending_counts.is_empty() {
                IDLE_POLL_INTERVAL
            } else {
                BUSY_POLL_INTERVAL
            };

            self.spawn_missing_tasks(pending_counts.into_iter().map(|pending| pending.target));
            let _ = timeout(poll_interval, context.message_enqueued.notified()).await;
        }
    }

    /// Waits for the requests in flight, and starts no further ones.
    pub async fn shut_down(&self) {
        self.is_shutting_down.set(true);
        for mut task in self.tasks.take().into_values() {
            task.join().await;
        }
    }

    fn spawn_missing_tasks(self: &Rc<Self>, targets: impl Iterator<Item = String>) {
        let mut tasks = self.tasks.borrow_mut();
        tasks.retain(|_, task| !task.is_finished());
        for target in targets {
            tasks.entry(target.clone()).or_insert_with(|| {
                AbortOnDropHandle::spawn(Rc::clone(self).deliver_pending(target))
            });
        }
    }

    /// Sends the messages of `target` until none is due.
    async fn deliver_pending(self: Rc<Self>, target: String) {
        let context = &self.context;
        let webhooks = context.get_webhooks();
        let Some(store) = context
            .run_store_operation(context.gateway.open_store())
            .await
        else {
            return;
        };
        let Some(destination) = webhooks.find_destination(&target) else {
            // Another replica may still have this webhook, so only expired messages are abandoned.
            let cutoff = now() - MAX_MESSAGE_AGE;
            context
                .run_store_operation(store.abandon_deliveries(&target, cutoff))
                .await;
            return;
        };

        while !self.is_shutting_down.get() {
            let claim = store.claim_delivery(&target, compute_deadline(LEASE_DURATION));
            let Some(delivery) = context.run_store_operation(claim).await.flatten() else {
                return;
            };
            let result = match send_delivery(destination, &delivery).await {
                Ok(()) => DeliveryResult::Delivered,
                Err(error) => self.schedule_retry(destination, &delivery, &error),
            };

            // The write is retried, because the message would be sent again when its lease expires.
            while context
                .run_store_operation(store.update_delivery(&delivery, result))
                .await
                .is_none()
            {
                sleep(STORE_RETRY_DELAY).await;
            }
        }
    }

    /// Decides whether and when to retry `delivery`. It logs the first and the last failure of a
    /// message.
    fn schedule_retry(
        &self,
        destination: &WebhookDestination,
        delivery: &Delivery,
        error: &DeliveryError,
    ) -> DeliveryResult {
        let is_first_attempt = delivery.attempt_count == 1;
        let mut rejection_counts = self.rejection_counts.borrow_mut();
        let rejection_count = rejection_counts
            .entry(delivery.message.target.clone())
            .or_default();
        // The count is kept by target, so it is reset when the target's next message starts.
        if is_first_attempt {
            *rejection_count = 0;
        }
        *rejection_count += i64::from(error.is_rejection());

        let is_expired = delivery.created_at < now() - MAX_MESSAGE_AGE;
        let is_exhausted = is_expired || *rejection_count >= MAX_REJECTIONS;
        if is_exhausted || is_first_attempt {
            let host = destination.url.host_str().unwrap_or("");
            let consequence = if is_exhausted {
                "is abandoned"
            } else {
                "will be sent again"
            };
            self.context.gateway.log_message(&format!(
                "the alert {} for the webhook at {host} {consequence}: {error}",
                delivery.event_id
            ));
        }

        if is_exhausted {
            return DeliveryResult::Failed;
        }
        DeliveryResult::RetryAt(compute_deadline(compute_backoff(delivery.attempt_count)))
    }
}

/// Returns the delay after `attempt_count` failed attempts.
fn compute_backoff(attempt_count: i64) -> Duration {
    let doublings = (attempt_count - 1).min(MAX_BACKOFF_DOUBLINGS);
    MAX_BACKOFF.min(INITIAL_BACKOFF * (1_u32 << doublings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_from_half_a_second_up_to_a_minute() {
        // The delay is 500 ms * 2^(attempts - 1): 32 s after 7 attempts, and 64 s after 8, which
        // exceeds the maximum.
        let delays = [1, 2, 7, 8, 1_000].map(compute_backoff);
        assert_eq!(
            delays,
            [500, 1_000, 32_000, 60_000, 60_000].map(Duration::from_millis)
        );
    }
}
