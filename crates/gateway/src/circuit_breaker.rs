//! A circuit breaker with exponential backoff, which stops requests to an endpoint that is down.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | Closed | A failure, the first or second in a row | Closed |
//! | Closed | The third consecutive failure | Open, for 500 ms |
//! | Open | A request before the backoff has elapsed | Open; the request is rejected |
//! | Open | A request after the backoff has elapsed | Open, for the same backoff; the request is allowed as a probe |
//! | Open | A failure | Open, for twice the backoff, up to 15 s |
//! | Any | A success | Closed |

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

const FAILURE_THRESHOLD: u32 = 3;
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// Bounds the exponent of the backoff, so that the shift cannot overflow.
const MAX_DOUBLINGS: u32 = 8;

/// The circuit breaker of one endpoint.
#[derive(Default)]
pub(crate) struct CircuitBreaker {
    consecutive_failures: Cell<u32>,
    last_failed_at: Cell<Option<Instant>>,
    /// The end of the backoff, or `None` while the breaker is closed.
    open_until: Cell<Option<Instant>>,
}

impl CircuitBreaker {
    /// Allows a request at `now`, or returns the remaining backoff as the error.
    pub fn try_acquire(&self, now: Instant) -> Result<(), Duration> {
        let Some(open_until) = self.open_until.get() else {
            return Ok(());
        };
        if now < open_until {
            return Err(open_until - now);
        }
        // This request is the only probe until another backoff has elapsed.
        self.restart_backoff(now);
        Ok(())
    }

    /// Closes the breaker.
    pub fn record_success(&self) {
        self.consecutive_failures.set(0);
        self.open_until.set(None);
    }

    /// Records a failed request. Requests that were in flight concurrently count as one failure.
    pub fn record_failure(&self, started_at: Instant, now: Instant) {
        if self
            .last_failed_at
            .get()
            .is_none_or(|last_failed_at| started_at >= last_failed_at)
        {
            self.last_failed_at.set(Some(now));
            self.consecutive_failures
                .update(|count| count.saturating_add(1));
            self.restart_backoff(now);
        }
    }

    fn restart_backoff(&self, now: Instant) {
        let doublings = self
            .consecutive_failures
            .get()
            .checked_sub(FAILURE_THRESHOLD);
        let backoff = doublings
            .map(|count| MAX_BACKOFF.min(INITIAL_BACKOFF * (1 << count.min(MAX_DOUBLINGS))));
        self.open_until.set(backoff.map(|backoff| now + backoff));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a breaker that has recorded `failure_count` consecutive failures at `now`.
    fn build_failed_breaker(failure_count: u32, now: Instant) -> CircuitBreaker {
        let breaker = CircuitBreaker::default();
        for _ in 0..failure_count {
            breaker.record_failure(now, now);
        }
        breaker
    }

    #[test]
    fn breaker_counts_concurrent_failures_once() {
        let start = Instant::now();
        let to_instant = |millis| start + Duration::from_millis(millis);
        let breaker = CircuitBreaker::default();
        for end_millis in 1..=32 {
            breaker.record_failure(start, to_instant(end_millis));
        }
        breaker.record_failure(to_instant(40), to_instant(41));
        // The 32 overlapping failures count as one, so the total of 2 is below the threshold.
        assert_eq!(breaker.try_acquire(to_instant(42)), Ok(()));
    }

    #[test]
    fn breaker_opens_after_three_consecutive_failures() {
        let now = Instant::now();
        let result = build_failed_breaker(3, now).try_acquire(now + Duration::from_millis(100));
        // Of the initial backoff of 500 ms, 100 ms have elapsed.
        assert_eq!(result, Err(Duration::from_millis(400)));
    }

    #[test]
    fn breaker_allows_one_probe_after_the_backoff() {
        let now = Instant::now();
        let breaker = build_failed_breaker(3, now);
        assert_eq!(
            breaker.try_acquire(now + Duration::from_millis(500)),
            Ok(())
        );
        assert!(
            breaker
                .try_acquire(now + Duration::from_millis(501))
                .is_err()
        );
    }

    #[test]
    fn backoff_doubles_with_each_failure_up_to_the_maximum() {
        let now = Instant::now();
        assert_eq!(
            build_failed_breaker(4, now).try_acquire(now),
            Err(Duration::from_secs(1))
        );
        assert_eq!(
            build_failed_breaker(100, now).try_acquire(now),
            Err(Duration::from_secs(15))
        );
    }

    #[test]
    fn breaker_closes_after_a_success() {
        let now = Instant::now();
        let breaker = build_failed_breaker(4, now);
        breaker.record_success();
        assert_eq!(breaker.try_acquire(now), Ok(()));
    }
}
