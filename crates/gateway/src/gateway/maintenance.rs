//! The background loops that reload the project's files and check the store for data loss.
//!
//! The *store* is the gateway's database. A *keyed write* is a tool call with side effects and an
//! idempotency key. If the store has lost idempotency records (*receipts*), a duplicate could run
//! again, so keyed writes are rejected.
//!
//! The *lock* is `toolkeel.lock`, which has the approved catalogs. A *fingerprint* detects changes
//! to the project's files.

use std::{rc::Rc, time::Duration};

use tokio::{task::spawn_blocking, time::sleep};
use toolkeel_store::{ContinuityTracker, Error};

use super::Gateway;
use crate::config::load_config;

const RELOAD_POLL_INTERVAL: Duration = Duration::from_millis(500);
const STORE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Gateway {
    /// Expires stale session state, and reloads the configuration when its files have changed.
    pub(super) async fn run_reload_loop(self: Rc<Self>) {
        let mut last_fingerprint = self.loaded_fingerprint.borrow().clone();
        loop {
            sleep(RELOAD_POLL_INTERVAL).await;
            for upstream in self.list_upstreams() {
                for session in upstream.list_sessions() {
                    session.expire_stale_state();
                }
            }

            // A file that has changed since the last poll may still be being written.
            let fingerprint = last_fingerprint.refresh();
            if fingerprint != last_fingerprint {
                last_fingerprint = fingerprint;
                continue;
            }
            let previously_loaded = self.loaded_fingerprint.replace(fingerprint);
            if previously_loaded != last_fingerprint {
                self.reload_config().await;
            }
        }
    }

    async fn reload_config(&self) {
        let options = self.options.clone();
        match spawn_blocking(move || load_config(&options)).await {
            Ok(Ok(config)) => {
                self.apply_config(config);
                self.log_message("the lock and the configuration are reloaded");
            }
            Ok(Err(error)) => {
                let help = error.help();
                self.log_message(&format!(
                    "the old lock and configuration stay: {error}; {help}"
                ));
            }
            Err(_) => {}
        }
    }

    /// Logs when the store is removed or loses idempotency records.
    ///
    /// The check also marks such a loss in the store, so that replicas that never saw the lost
    /// records stop their keyed writes too.
    pub(super) async fn run_store_check_loop(self: Rc<Self>) {
        let mut continuity = ContinuityTracker::new(&self.store_config);
        let mut logged_message = None;
        loop {
            match self.check_store(&mut continuity).await {
                Ok(()) => {
                    if logged_message.take().is_some() {
                        self.log_message("the store accepts keyed writes again");
                    }
                }
                Err(error @ (Error::ReceiptsLost | Error::Removed)) => {
                    let message = format!("keyed writes are rejected: {error}; {}", error.help());
                    if logged_message.as_ref() != Some(&message) {
                        self.log_message(logged_message.insert(message));
                    }
                }
                // The call-log writer and the idempotency writer report an outage.
                Err(_) => {}
            }
            sleep(STORE_CHECK_INTERVAL).await;
        }
    }

    /// Checks that the store has lost no receipts. A missing store is an error only if this process
    /// has opened it before, because it is created on first use.
    async fn check_store(&self, continuity: &mut ContinuityTracker) -> Result<(), Error> {
        if self.store_config.exists() {
            self.open_store().await?.verify_continuity(continuity).await
        } else if self.store.initialized() {
            Err(Error::Removed)
        } else {
            Ok(())
        }
    }
}
