//! The token bucket that enforces `calls_per_minute` for one API key.

use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

const SECONDS_PER_MINUTE: f64 = 60.0;

/// A bucket that holds one minute's worth of calls, and that refills continuously. It starts full.
///
/// The rate is a parameter of each acquisition, because a reload can change it.
#[derive(Default)]
pub(super) struct TokenBucket {
    token_count: f64,
    /// When `token_count` was computed, or `None` before the first acquisition.
    updated_at: Option<Instant>,
}

impl TokenBucket {
    /// Takes `call_count` tokens at `now`. If there are too few, it takes none, and returns the
    /// time until there are enough, rounded up to seconds.
    pub fn acquire_tokens(
        &mut self,
        call_count: usize,
        calls_per_minute: NonZeroU32,
        now: Instant,
    ) -> Result<(), Duration> {
        let capacity = f64::from(calls_per_minute.get());
        self.token_count = match self.updated_at.replace(now) {
            Some(updated_at) => {
                let refill = (now - updated_at).as_secs_f64() * capacity / SECONDS_PER_MINUTE;
                capacity.min(self.token_count + refill)
            }
            None => capacity,
        };

        let deficit = call_count as f64 - self.token_count;
        if deficit > 0.0 {
            let seconds = (deficit * SECONDS_PER_MINUTE / capacity).ceil();
            return Err(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        }
        self.token_count -= call_count as f64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One token every 10 seconds.
    const RATE: NonZeroU32 = NonZeroU32::new(6).unwrap();

    fn build_empty_bucket(now: Instant) -> TokenBucket {
        let mut bucket = TokenBucket::default();
        assert_eq!(bucket.acquire_tokens(6, RATE, now), Ok(()));
        bucket
    }

    #[test]
    fn empty_bucket_reports_the_wait_rounded_up() {
        let start = Instant::now();
        let result =
            build_empty_bucket(start).acquire_tokens(1, RATE, start + Duration::from_millis(2_500));
        // The next token is due after 10 s - 2.5 s = 7.5 s.
        assert_eq!(result, Err(Duration::from_secs(8)));
    }

    #[test]
    fn bucket_refills_at_the_configured_rate() {
        let start = Instant::now();
        let later = start + Duration::from_secs(20);
        let mut bucket = build_empty_bucket(start);
        assert_eq!(bucket.acquire_tokens(2, RATE, later), Ok(()));
        assert!(bucket.acquire_tokens(1, RATE, later).is_err());
    }

    #[test]
    fn bucket_never_holds_more_than_one_minute_of_calls() {
        let start = Instant::now();
        let later = start + Duration::from_hours(1);
        assert!(
            build_empty_bucket(start)
                .acquire_tokens(7, RATE, later)
                .is_err()
        );
    }

    #[test]
    fn rejected_batch_consumes_no_tokens() {
        let now = Instant::now();
        let mut bucket = TokenBucket::default();
        assert!(bucket.acquire_tokens(7, RATE, now).is_err());
        assert_eq!(bucket.acquire_tokens(6, RATE, now), Ok(()));
    }
}
