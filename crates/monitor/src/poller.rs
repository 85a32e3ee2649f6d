//! The polling loop of one server: when to poll, when to reconnect, and when to update its
//! deprecations.
//!
//! A *poll* reads the server's catalog and compares it with the approved one. A difference is
//! *drift*. Among the *replicas*, the gateways that share one store, each server has one *owner*,
//! which polls it. Another replica polls only after a change notification, while its own clients
//! see a drift, or to record polls from an outage of the store.
//!
//! A *deprecation* announces the removal of a tool, an argument or an approved catalog. Updating it
//! recomputes its *summary*, the stored list of the clients that still use it, and raises the
//! reminders that are due.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};
use toolkeel_gateway::{CatalogPoller, PollResult, ServerConfigSnapshot};

use crate::{
    context::MonitorContext,
    deprecations::{has_pending_deprecations, update_deprecations},
    recorder::{PollRecorder, RecordResult, is_summary_due},
};

/// Limits the rate of polls of a server that sends change notifications continuously.
const MIN_POLL_DELAY: Duration = Duration::from_millis(200);
/// After a first failure, the poll that confirms the outage comes within this time.
const FAILURE_CONFIRMATION_DELAY: Duration = Duration::from_secs(2);
/// The delay between polls of a failing server grows up to this many intervals.
const MAX_BACKOFF_INTERVALS: u32 = 4;
/// Each delay is shortened by a random fraction up to this one, to spread the polls.
const MAX_JITTER: f64 = 0.1;
/// A connection or process that stays open would never show new instructions or a new release, but
/// reconnecting is expensive. Each server's reconnect budget is therefore this many times the
/// duration of its connect, and a server reconnects only after the budgets of all others have
/// passed. Reconnects thus use at most a tenth of the time.
const RECONNECT_BUDGET_FACTOR: u32 = 10;
const MIN_RECONNECT_BUDGET: Duration = Duration::from_millis(300);

/// Why a poll starts.
#[derive(Clone, Copy, PartialEq)]
enum PollTrigger {
    /// The delay since the previous poll has passed.
    Schedule,
    /// The server has announced a change, or a caller's connection has encountered one.
    Notification,
}

/// The last successful update of a server's deprecations.
struct DeprecationUpdate {
    finished_at: Instant,
    /// The latest configuration that has the same deprecations as that update.
    config: ServerConfigSnapshot,
}

struct ServerPoller {
    context: Rc<MonitorContext>,
    server: String,
    catalog_poller: CatalogPoller,
    recorder: PollRecorder,
    /// When the current connection was opened.
    connected_at: Option<Instant>,
    /// This server's share of [`MonitorContext::reconnect_cycle`].
    reconnect_budget: Duration,
    consecutive_failures: u32,
    /// Whether the server shows a drift only on the connections of this replica's clients, where no
    /// other replica can observe it. It then keeps polling, even if another replica owns the
    /// server.
    sees_session_drift: bool,
    last_deprecation_update: Option<DeprecationUpdate>,
}

/// Polls `server` until the task is aborted. The first poll comes after `initial_delay`, modulo the
/// poll interval.
pub(crate) async fn run_poller(
    context: Rc<MonitorContext>,
    server: String,
    initial_delay: Duration,
) {
    let Some(catalog_poller) = context.gateway.create_poller(&server) else {
        return;
    };
    let mut poller = ServerPoller {
        recorder: PollRecorder::new(Rc::clone(&context), server.clone()),
        context,
        server,
        catalog_poller,
        connected_at: None,
        reconnect_budget: Duration::ZERO,
        consecutive_failures: 0,
        sees_session_drift: false,
        last_deprecation_update: None,
    };

    let mut delay =
        Duration::from_nanos_u128(initial_delay.as_nanos() % poller.get_interval().as_nanos());
    loop {
        let trigger = poller.wait_for_trigger(delay).await;
        let started_at = Instant::now();
        let period = Box::pin(poller.poll_once(trigger)).await;
        let min_delay = MIN_POLL_DELAY.min(poller.get_interval());
        delay = period.saturating_sub(started_at.elapsed()).max(min_delay);
    }
}

impl ServerPoller {
    /// Returns the server's poll interval in the current configuration.
    fn get_interval(&self) -> Duration {
        self.catalog_poller.get_server_config().project.servers[&self.server]
            .monitoring
            .interval
    }

    /// Waits for `delay`. A change notification ends the wait early, but not before
    /// [`MIN_POLL_DELAY`].
    async fn wait_for_trigger(&mut self, delay: Duration) -> PollTrigger {
        let min_delay = delay.min(MIN_POLL_DELAY);
        sleep(min_delay).await;
        match timeout(delay - min_delay, self.catalog_poller.wait_for_change()).await {
            Ok(_) => PollTrigger::Notification,
            Err(_) => PollTrigger::Schedule,
        }
    }

    /// Runs one iteration of the loop. Returns the time from its start to the start of the next.
    async fn poll_once(&mut self, trigger: PollTrigger) -> Duration {
        let config = self.catalog_poller.get_server_config();
        let interval = self.get_interval();
        let is_owner = self.context.owns_server(&self.server);
        let is_enabled = config.project.servers[&self.server].monitoring.is_enabled;
        let was_notified = trigger == PollTrigger::Notification;
        let has_local_reason =
            was_notified || self.sees_session_drift || self.recorder.has_unrecorded_polls();

        let mut has_write_conflict = false;
        if is_enabled && (is_owner || has_local_reason) {
            has_write_conflict = self.poll_and_record(trigger).await == RecordResult::Conflict;
        }
        // This replica does not poll the server regularly, so it keeps no connection. Another
        // replica may change the stored state before its next poll.
        if !is_owner || !is_enabled {
            self.disconnect();
            self.set_reconnect_budget(Duration::ZERO);
            self.consecutive_failures = 0;
            self.recorder.invalidate_cached_state();
        }
        if is_owner {
            self.refresh_deprecations(config).await;
        }

        // The poll that another replica recorded may predate the announced change.
        if has_write_conflict && was_notified {
            return Duration::ZERO;
        }
        compute_poll_period(interval, self.consecutive_failures)
    }

    async fn poll_and_record(&mut self, trigger: PollTrigger) -> RecordResult {
        let previous_state = self.recorder.load_state(self.get_interval()).await;
        // A change that a connection has announced may be visible only on that connection.
        if trigger == PollTrigger::Schedule && self.is_reconnect_due() {
            self.disconnect();
        }

        let poll = self.poll_catalog().await;
        self.recorder
            .record_or_buffer(previous_state, poll, self.get_interval())
            .await
    }

    /// Polls the server, and updates the failure count and the reconnect budget.
    async fn poll_catalog(&mut self) -> PollResult {
        let started_at = Instant::now();
        let poll = self.catalog_poller.poll_catalog().await;
        if poll.outcome.is_err() {
            self.connected_at = None;
            self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        } else {
            self.consecutive_failures = 0;
            if self.connected_at.is_none() {
                self.connected_at = Some(started_at);
                let budget = started_at.elapsed() * RECONNECT_BUDGET_FACTOR;
                self.set_reconnect_budget(budget.max(MIN_RECONNECT_BUDGET));
            }
        }
        self.sees_session_drift = poll.is_session_specific;
        poll
    }

    fn is_reconnect_due(&self) -> bool {
        // `reconnect_cycle` is the sum of all servers' budgets, so this tests whether the budgets
        // of the other servers have elapsed.
        self.connected_at.is_some_and(|connected_at| {
            connected_at.elapsed() + self.reconnect_budget >= self.context.reconnect_cycle.get()
        })
    }

    fn disconnect(&mut self) {
        self.catalog_poller.close_connections();
        self.connected_at = None;
    }

    fn set_reconnect_budget(&mut self, budget: Duration) {
        self.context
            .reconnect_cycle
            .update(|cycle| cycle + budget - self.reconnect_budget);
        self.reconnect_budget = budget;
    }

    /// Updates the server's deprecations if they have changed, or their summary is out of date.
    async fn refresh_deprecations(&mut self, config: ServerConfigSnapshot) {
        if !self.is_deprecation_update_due(&config) {
            if let Some(last_update) = &mut self.last_deprecation_update {
                last_update.config = config;
            }
            return;
        }

        let update = update_deprecations(&self.context, &self.server, &config);
        let result = self.context.run_store_operation(update).await;
        self.last_deprecation_update = result.map(|()| DeprecationUpdate {
            finished_at: Instant::now(),
            config,
        });
    }

    fn is_deprecation_update_due(&self, config: &ServerConfigSnapshot) -> bool {
        let Some(last_update) = &self.last_deprecation_update else {
            return true;
        };
        let old_deprecations = &last_update.config.project.servers[&self.server].deprecations;
        if *old_deprecations != config.project.servers[&self.server].deprecations {
            return true;
        }
        has_pending_deprecations(&self.server, config)
            && is_summary_due(last_update.finished_at, self.get_interval())
    }
}

impl Drop for ServerPoller {
    fn drop(&mut self) {
        self.set_reconnect_budget(Duration::ZERO);
    }
}

/// Returns the time between the starts of two polls, after `consecutive_failures` failed ones.
fn compute_poll_period(interval: Duration, consecutive_failures: u32) -> Duration {
    if consecutive_failures == 1 {
        return FAILURE_CONFIRMATION_DELAY.min(interval / 2);
    }
    // The backoff is linear: 0 or 2 failures give one interval, 3 give two, and so on.
    let interval_count = consecutive_failures
        .saturating_sub(1)
        .clamp(1, MAX_BACKOFF_INTERVALS);
    (interval * interval_count).mul_f64(1.0 - MAX_JITTER + MAX_JITTER * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(30);

    #[test]
    fn healthy_server_is_polled_after_90_to_100_percent_of_the_interval() {
        let period = compute_poll_period(INTERVAL, 0);
        assert!((27.0..=30.0).contains(&period.as_secs_f64()));
    }

    #[test]
    fn first_failure_is_confirmed_after_two_seconds() {
        assert_eq!(compute_poll_period(INTERVAL, 1), Duration::from_secs(2));
    }

    #[test]
    fn backoff_is_limited_to_four_intervals() {
        let period = compute_poll_period(INTERVAL, 100);
        // Four intervals of 30 s are 120 s, and the jitter subtracts up to 10%.
        assert!((108.0..=120.0).contains(&period.as_secs_f64()));
    }
}
