//! The wall clock for all stored times.
//!
//! The environment variable `TOOLKEEL_NOW` overrides it: the clock then starts at that date or
//! time, and advances normally. This lets a user test what happens on a deprecation date.

use std::{
    sync::LazyLock,
    time::{Instant, SystemTime},
};

use jiff::{Timestamp, civil::Date, tz::Offset};

static CLOCK_OVERRIDE: LazyLock<ClockOverride> = LazyLock::new(read_clock_override);

/// The error for a `TOOLKEEL_NOW` that is neither a date nor a time.
#[derive(Debug, thiserror::Error)]
#[error("TOOLKEEL_NOW is not a time")]
pub struct InvalidClockOverride;

/// The parsed value of `TOOLKEEL_NOW`.
enum ClockOverride {
    Unset,
    Invalid,
    /// The clock showed `start_time` at the instant `read_at`.
    Set {
        start_time: SystemTime,
        read_at: Instant,
    },
}

fn read_clock_override() -> ClockOverride {
    let text = std::env::var("TOOLKEEL_NOW").unwrap_or_default();
    if text.is_empty() {
        return ClockOverride::Unset;
    }
    match parse_date_or_time(text) {
        Some(start_time) => ClockOverride::Set {
            start_time,
            read_at: Instant::now(),
        },
        None => ClockOverride::Invalid,
    }
}

/// Parses an RFC 3339 timestamp, or a date, which means midnight in UTC.
fn parse_date_or_time(mut text: String) -> Option<SystemTime> {
    if !text.contains(':') {
        text.push_str("T00:00:00Z");
    }
    humantime::parse_rfc3339_weak(&text).ok()
}

/// Fails if `TOOLKEEL_NOW` is set to something that is neither a date nor a time.
pub fn validate_clock_override() -> Result<(), InvalidClockOverride> {
    match *CLOCK_OVERRIDE {
        ClockOverride::Invalid => Err(InvalidClockOverride),
        ClockOverride::Unset | ClockOverride::Set { .. } => Ok(()),
    }
}

/// Returns the current time to the millisecond, honoring `TOOLKEEL_NOW`.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(read_unix_millis()).unwrap_or(Timestamp::MAX)
}

/// Returns the current date in UTC, so that every machine agrees on when a date in the
/// configuration has passed.
pub fn today() -> Date {
    Offset::UTC.to_datetime(now()).date()
}

fn read_unix_millis() -> i64 {
    let now = match *CLOCK_OVERRIDE {
        ClockOverride::Set {
            start_time,
            read_at,
        } => start_time + read_at.elapsed(),
        ClockOverride::Unset | ClockOverride::Invalid => SystemTime::now(),
    };
    let since_epoch = now
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn date_without_time_is_parsed_as_midnight_utc() {
        let expected = SystemTime::UNIX_EPOCH + Duration::from_hours(24);
        assert_eq!(parse_date_or_time("1970-01-02".to_owned()), Some(expected));
    }

    #[test]
    fn text_that_is_not_a_date_is_rejected() {
        assert_eq!(parse_date_or_time("tomorrow".to_owned()), None);
    }
}
