//! Limits the alerts about a server that changes state continuously, which is called flapping. Each
//! server has one detector for its health and one for its catalog.
//!
//! Times are counted in poll intervals. The window is the last 120 intervals.
//!
//! | State | Event | Next state | Decision |
//! |---|---|---|---|
//! | Stable | A new alert, with fewer than 4 in the window | Stable | `Send` |
//! | Stable | A new alert, with 4 in the window | Flapping | `SendFlapping` |
//! | Stable | An alert that repeats one in the window | Flapping | `SendFlapping` |
//! | Flapping | An alert within 2,880 intervals of `SendFlapping` | Flapping | `Suppress` |
//! | Flapping | An alert after that time | Flapping | `SendFlapping` |
//! | Flapping | 20 intervals without a change | Stable | |
//!
//! A *poll* is the monitor's periodic read of a server's catalog (its tools and prompts). *Health*
//! is whether the server responds to it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolkeel_store::time::as_integer;

/// The period in which alerts are counted: an hour at the default interval of 30 s.
const WINDOW_INTERVALS: u32 = 120;
/// Flapping ends after this many intervals without a change: ten minutes by default.
pub(crate) const STABLE_INTERVALS: u32 = 20;
/// The time between reminders that a server is still flapping: a day by default.
const REMINDER_INTERVALS: u32 = 2_880;
const MAX_ALERTS_IN_WINDOW: usize = 4;

/// The time of a poll, with the server's poll interval.
#[derive(Clone, Copy)]
pub(crate) struct PollTime {
    /// The current time, in whole milliseconds like the stored times.
    pub now: Timestamp,
    /// The configured time between polls.
    pub interval: Duration,
}

impl PollTime {
    /// Returns whether `time` is less than `interval_count` poll intervals ago.
    pub fn is_within(self, interval_count: u32, time: Timestamp) -> bool {
        let age_millis = self.now.duration_since(time).as_millis();
        age_millis < i128::from(interval_count) * self.interval.as_millis().cast_signed()
    }

    /// Returns whether `time` is in the window in which alerts are counted.
    pub fn is_in_window(self, time: Timestamp) -> bool {
        self.is_within(WINDOW_INTERVALS, time)
    }
}

/// What to do with an alert.
#[derive(Debug, PartialEq)]
pub(crate) enum AlertDecision {
    /// Send the alert.
    Send,
    /// Send a `flapping` alert in its place.
    SendFlapping,
    /// Send nothing.
    Suppress,
}

/// The flap detection for the health or the catalog of a server. It is stored as part of the
/// monitor state.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct FlapDetector {
    /// The times of the alerts in the window, newest first.
    #[serde(rename = "alerts", with = "as_integer")]
    alert_times: Vec<Timestamp>,
    #[serde(rename = "last_change", with = "as_integer")]
    last_changed_at: Timestamp,
    /// When the last `flapping` alert was sent, or `None` while the server is stable.
    #[serde(rename = "warned", with = "as_integer")]
    flapping_alert_at: Option<Timestamp>,
}

impl FlapDetector {
    /// Returns whether the server is flapping.
    pub fn is_flapping(&self) -> bool {
        self.flapping_alert_at.is_some()
    }

    /// Updates the detector after a poll. It must be called for every poll.
    pub fn record_poll(&mut self, time: PollTime, has_changed: bool) {
        if has_changed {
            self.last_changed_at = time.now;
        } else if self.is_flapping() && !time.is_within(STABLE_INTERVALS, self.last_changed_at) {
            self.flapping_alert_at = None;
            // This allows one alert for the final state. A further change is flapping again.
            self.alert_times.truncate(MAX_ALERTS_IN_WINDOW - 1);
        }
        self.alert_times
            .retain(|&sent_at| time.is_in_window(sent_at));
    }

    /// Decides on an alert that has not been sent yet. `is_repeat` means that the same alert was
    /// sent within the window.
    pub fn decide_alert(&mut self, time: PollTime, is_repeat: bool) -> AlertDecision {
        match self.flapping_alert_at {
            Some(sent_at) if time.is_within(REMINDER_INTERVALS, sent_at) => AlertDecision::Suppress,
            None if !is_repeat && self.alert_times.len() < MAX_ALERTS_IN_WINDOW => {
                self.alert_times.insert(0, time.now);
                AlertDecision::Send
            }
            _ => {
                self.flapping_alert_at = Some(time.now);
                AlertDecision::SendFlapping
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_time(interval_number: i64) -> PollTime {
        PollTime {
            now: Timestamp::constant(interval_number, 0),
            interval: Duration::from_secs(1),
        }
    }

    /// Returns a detector that has started flapping at interval 0.
    fn build_flapping_detector() -> FlapDetector {
        FlapDetector {
            flapping_alert_at: Some(Timestamp::UNIX_EPOCH),
            ..FlapDetector::default()
        }
    }

    #[test]
    fn fifth_alert_in_the_window_is_replaced_by_a_flapping_alert() {
        let mut detector = FlapDetector::default();
        for interval_number in 0..4 {
            assert_eq!(
                detector.decide_alert(build_time(interval_number), false),
                AlertDecision::Send
            );
        }
        assert_eq!(
            detector.decide_alert(build_time(4), false),
            AlertDecision::SendFlapping
        );
    }

    #[test]
    fn repeated_alert_starts_flapping_immediately() {
        // `true` is `is_repeat`.
        let decision = FlapDetector::default().decide_alert(build_time(0), true);
        assert_eq!(decision, AlertDecision::SendFlapping);
    }

    #[test]
    fn alerts_are_suppressed_until_the_reminder_is_due() {
        let mut detector = build_flapping_detector();
        assert_eq!(
            detector.decide_alert(build_time(2_879), false),
            AlertDecision::Suppress
        );
        assert_eq!(
            detector.decide_alert(build_time(2_880), false),
            AlertDecision::SendFlapping
        );
    }

    #[test]
    fn flapping_ends_after_20_intervals_without_a_change() {
        let mut detector = build_flapping_detector();
        detector.record_poll(build_time(19), false);
        assert!(detector.is_flapping());
        detector.record_poll(build_time(20), false);
        assert!(!detector.is_flapping());
    }
}
