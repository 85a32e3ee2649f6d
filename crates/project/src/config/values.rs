//! Parses the scalar values of `toolkeel.toml`: durations, dates and digests.
//!
//! An error is a message for the user, which names the `key` where the function takes one.

use std::{str::FromStr, time::Duration};

use jiff::{Timestamp, civil::Date, tz::Offset};
use serde::Deserialize;
use toolkeel_contract::Digest;

/// How long a server may take to start and list its catalog, unless it is configured otherwise.
pub const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_mins(1);
/// The maximum startup timeout.
pub(crate) const MAX_STARTUP_TIMEOUT: Duration = Duration::from_hours(24);

/// The minimum of a [`ConfigDuration`].
const MIN_DURATION: Duration = Duration::from_millis(10);
/// The exclusive maximum of a [`ConfigDuration`], which is about 120 years.
const MAX_DURATION: Duration = Duration::from_hours(1 << 20);

/// A duration that is written with its unit, such as `30s`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ConfigDuration(Duration);

impl TryFrom<String> for ConfigDuration {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match humantime::parse_duration(&text) {
            Ok(duration) if (MIN_DURATION..MAX_DURATION).contains(&duration) => Ok(Self(duration)),
            _ => Err("this must be a duration with its unit, such as `30s` or `90d`"),
        }
    }
}

impl From<ConfigDuration> for Duration {
    fn from(duration: ConfigDuration) -> Self {
        duration.0
    }
}

/// Parses a startup timeout, such as `90s`. It must be positive and at most one day.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() && duration <= MAX_STARTUP_TIMEOUT => Ok(duration),
        _ => Err(
            "expected a duration of up to a day with its unit, such as `90s` or `2m`".to_owned(),
        ),
    }
}

/// Parses the optional date under `key`.
pub(super) fn parse_date(value: Option<toml::Value>, key: &str) -> Result<Option<Date>, String> {
    let Some(value) = value else {
        return Ok(None);
    };
    parse_datetime_value(&value)
        .map(Some)
        .ok_or_else(|| format!("`{key}` must be a date, such as 2027-03-31"))
}

/// Parses the optional timestamp under `key`. A date means the start of that day in UTC.
pub(super) fn parse_timestamp(
    value: Option<toml::Value>,
    key: &str,
) -> Result<Option<Timestamp>, String> {
    let Some(value) = value else {
        return Ok(None);
    };
    let timestamp = parse_datetime_value(&value).or_else(|| {
        let date: Date = parse_datetime_value(&value)?;
        Offset::UTC.to_timestamp(date.into()).ok()
    });
    timestamp
        .map(Some)
        .ok_or_else(|| format!("`{key}` must be a date, or a time such as 2027-01-31T09:00:00Z"))
}

/// Parses a value that is written either as a TOML date-time or as a string.
fn parse_datetime_value<T: FromStr>(value: &toml::Value) -> Option<T> {
    match value {
        toml::Value::String(text) => text.parse().ok(),
        toml::Value::Datetime(datetime) => datetime.to_string().parse().ok(),
        _ => None,
    }
}

/// Parses the optional digest under `key`.
pub(super) fn parse_digest(text: Option<String>, key: &str) -> Result<Option<Digest>, String> {
    let Some(text) = text else {
        return Ok(None);
    };
    text.parse()
        .map(Some)
        .map_err(|cause| format!("`{key}` is not valid: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_timeout_accepts_up_to_one_day() {
        assert_eq!(parse_timeout("24h"), Ok(Duration::from_hours(24)));
    }

    #[test]
    fn parse_timeout_rejects_zero_a_missing_unit_and_more_than_a_day() {
        for text in ["0s", "90", "25h"] {
            assert!(parse_timeout(text).is_err(), "{text}");
        }
    }

    #[test]
    fn parse_timestamp_reads_a_date_as_midnight_utc() {
        let timestamp = parse_timestamp(Some("2027-01-31".into()), "announced")
            .unwrap()
            .unwrap();
        assert_eq!(timestamp.to_string(), "2027-01-31T00:00:00Z");
    }
}
