//! Converts between the time types of the store's interface and the integers of its columns.
//!
//! A stored time counts seconds or milliseconds from the Unix epoch, depending on its column, and a
//! stored latency counts microseconds. Encoding truncates to that unit. Decoding saturates at the
//! range of [`Timestamp`].
//!
//! The public functions let callers keep the same precision in memory, so that a value compares
//! equally before and after it is stored.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};
use toolkeel_platform::clock::now;

use crate::error::Error;

/// The period of the rows of `hours` and `latencies`.
pub(crate) const HOUR: Duration = Duration::from_hours(1);
/// The period of the rows of `days`.
pub(crate) const DAY: Duration = Duration::from_hours(24);
/// The latest time that is printed, in the year 9892.
const MAX_FORMATTED_SECONDS: i64 = 250_000_000_000;
const MICROS_PER_MILLI: f64 = 1_000.0;

/// Returns the current time, truncated to a whole second.
pub fn get_current_second() -> Timestamp {
    from_seconds(to_seconds(now()))
}

/// Returns the current second minus the whole seconds of `window`. It saturates.
pub fn compute_window_start(window: Duration) -> Timestamp {
    from_seconds(to_seconds(now()).saturating_sub_unsigned(window.as_secs()))
}

/// Returns the current second plus the whole seconds of `retention`. It saturates.
pub fn compute_expiry(retention: Duration) -> Timestamp {
    from_seconds(to_seconds(now()).saturating_add_unsigned(retention.as_secs()))
}

/// Returns the current time plus `timeout`. It saturates.
pub fn compute_deadline(timeout: Duration) -> Timestamp {
    now().checked_add(timeout).unwrap_or(Timestamp::MAX)
}

/// Returns the number of whole periods between the Unix epoch and `time`. A `period` is counted in
/// whole seconds, and is at least one.
pub fn to_period_index(time: Timestamp, period: Duration) -> i64 {
    to_seconds(time) / to_period_seconds(period)
}

/// Returns the start of the `period` that contains `time`. Periods start at the Unix epoch.
pub fn floor_to_period(time: Timestamp, period: Duration) -> Timestamp {
    from_seconds(to_period_index(time, period) * to_period_seconds(period))
}

/// Truncates `latency` to whole microseconds.
pub fn truncate_to_micros(latency: Duration) -> Duration {
    from_micros(to_micros(latency))
}

/// Converts the whole microseconds of `latency` to milliseconds, for output.
pub fn to_fractional_millis(latency: Duration) -> f64 {
    to_micros(latency) as f64 / MICROS_PER_MILLI
}

/// Formats `time` as an RFC 3339 timestamp in UTC, in whole seconds.
pub fn format_timestamp(time: Timestamp) -> String {
    from_seconds(to_seconds(time).clamp(0, MAX_FORMATTED_SECONDS)).to_string()
}

/// Encodes the length of a period in seconds. The result is at least 1, so it can be a divisor.
pub(crate) fn to_period_seconds(period: Duration) -> i64 {
    i64::try_from(period.as_secs()).unwrap_or(i64::MAX).max(1)
}

/// Encodes `time` for a column of seconds.
pub(crate) fn to_seconds(time: Timestamp) -> i64 {
    time.as_second()
}

/// Encodes `time` for a column of milliseconds.
pub(crate) fn to_millis(time: Timestamp) -> i64 {
    time.as_millisecond()
}

/// Encodes `latency` for a column of microseconds.
pub(crate) fn to_micros(latency: Duration) -> i64 {
    i64::try_from(latency.as_micros()).unwrap_or(i64::MAX)
}

/// Decodes a value of a column of seconds.
pub(crate) fn from_seconds(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_else(|_| get_nearest_limit(seconds))
}

fn from_millis(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_else(|_| get_nearest_limit(millis))
}

/// Decodes a value of a column of microseconds. A negative value becomes zero.
pub(crate) fn from_micros(micros: i64) -> Duration {
    Duration::from_micros(u64::try_from(micros).unwrap_or(0))
}

fn get_nearest_limit(out_of_range_value: i64) -> Timestamp {
    if out_of_range_value < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    }
}

/// Reads a time from a `column` of seconds.
pub(crate) fn decode_seconds(row: &AnyRow, column: &str) -> Result<Timestamp, Error> {
    Ok(from_seconds(row.try_get(column)?))
}

/// Reads a time from a nullable `column` of seconds.
pub(crate) fn decode_optional_seconds(
    row: &AnyRow,
    column: &str,
) -> Result<Option<Timestamp>, Error> {
    Ok(row.try_get::<Option<i64>, _>(column)?.map(from_seconds))
}

/// Reads a time from a `column` of milliseconds.
pub(crate) fn decode_millis(row: &AnyRow, column: &str) -> Result<Timestamp, Error> {
    Ok(from_millis(row.try_get(column)?))
}

/// Reads a latency from a `column` of microseconds.
pub(crate) fn decode_micros(row: &AnyRow, column: &str) -> Result<Duration, Error> {
    Ok(from_micros(row.try_get(column)?))
}

/// A module for `#[serde(with)]` that writes a [`Timestamp`] as milliseconds since the Unix epoch,
/// and a [`Duration`] as microseconds. It also handles an `Option` or a `Vec` of either.
pub mod as_integer {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

    /// A value whose JSON consists of integers.
    pub trait IntegerEncoding {
        /// The serialized form.
        type Encoded: Serialize + DeserializeOwned;

        /// Converts the value to its serialized form.
        fn encode(&self) -> Self::Encoded;

        /// Converts the serialized form to a value.
        fn decode(encoded: Self::Encoded) -> Self;
    }

    impl IntegerEncoding for jiff::Timestamp {
        type Encoded = i64;

        fn encode(&self) -> i64 {
            super::to_millis(*self)
        }

        fn decode(millis: i64) -> Self {
            super::from_millis(millis)
        }
    }

    impl IntegerEncoding for std::time::Duration {
        type Encoded = i64;

        fn encode(&self) -> i64 {
            super::to_micros(*self)
        }

        fn decode(micros: i64) -> Self {
            super::from_micros(micros)
        }
    }

    impl<T: IntegerEncoding> IntegerEncoding for Option<T> {
        type Encoded = Option<T::Encoded>;

        fn encode(&self) -> Self::Encoded {
            self.as_ref().map(T::encode)
        }

        fn decode(encoded: Self::Encoded) -> Self {
            encoded.map(T::decode)
        }
    }

    impl<T: IntegerEncoding> IntegerEncoding for Vec<T> {
        type Encoded = Vec<T::Encoded>;

        fn encode(&self) -> Self::Encoded {
            self.iter().map(T::encode).collect()
        }

        fn decode(encoded: Self::Encoded) -> Self {
            encoded.into_iter().map(T::decode).collect()
        }
    }

    /// Serializes `value` as integers.
    pub fn serialize<S: Serializer>(
        value: &impl IntegerEncoding,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        value.encode().serialize(serializer)
    }

    /// Deserializes a value from integers.
    pub fn deserialize<'de, T: IntegerEncoding, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        T::Encoded::deserialize(deserializer).map(T::decode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_timestamp_drops_the_fraction_of_a_second() {
        assert_eq!(format_timestamp(from_millis(1_999)), "1970-01-01T00:00:01Z");
    }

    #[test]
    fn format_timestamp_clamps_out_of_range_times() {
        assert_eq!(format_timestamp(from_seconds(-1)), "1970-01-01T00:00:00Z");
        assert_eq!(format_timestamp(Timestamp::MAX), "9892-03-08T12:26:40Z");
    }

    #[test]
    fn out_of_range_column_values_saturate() {
        assert_eq!(from_seconds(i64::MAX), Timestamp::MAX);
        assert_eq!(from_millis(i64::MIN), Timestamp::MIN);
        assert_eq!(from_micros(-1), Duration::ZERO);
    }

    #[test]
    fn unbounded_durations_saturate() {
        assert_eq!(compute_window_start(Duration::MAX), Timestamp::MIN);
        assert_eq!(compute_expiry(Duration::MAX), Timestamp::MAX);
        assert_eq!(compute_deadline(Duration::MAX), Timestamp::MAX);
    }

    #[test]
    fn window_start_and_expiry_are_whole_seconds() {
        let duration = Duration::from_millis(1_500);
        assert_eq!(compute_window_start(duration).subsec_nanosecond(), 0);
        assert_eq!(compute_expiry(duration).subsec_nanosecond(), 0);
    }

    #[test]
    fn floor_to_period_returns_the_start_of_the_hour() {
        assert_eq!(
            floor_to_period(from_seconds(7_300), HOUR),
            from_seconds(7_200)
        );
    }
}
