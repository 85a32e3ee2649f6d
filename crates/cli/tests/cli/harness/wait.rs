//! Polls for a condition that another process makes true.

use std::{thread::sleep, time::Duration};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// Polls `is_done`, and returns whether it became true within `timeout`.
///
/// Only the delays between polls count towards `timeout`. A condition that runs a command
/// therefore gets the same number of polls on a busy machine as on an idle one.
pub fn poll_until(timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let mut total_delay = Duration::ZERO;
    while !is_done() {
        if total_delay >= timeout {
            return false;
        }
        sleep(POLL_INTERVAL);
        total_delay += POLL_INTERVAL;
    }
    true
}

/// Polls `is_done` until it is true, and panics after [`WAIT_TIMEOUT`]. `description` states the
/// condition for the panic message, as in "the call is logged".
#[track_caller]
pub fn wait_until(description: &str, is_done: impl FnMut() -> bool) {
    assert!(
        poll_until(WAIT_TIMEOUT, is_done),
        "timed out waiting until {description}"
    );
}
