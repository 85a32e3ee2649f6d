//! Suppressions: the `[[exceptions]]` in `toolkeel.toml`, each of which accepts one finding.
//!
//! A *finding* is one reported change or problem in a server's catalog. Its id is `RULE:DIGEST`, so
//! a suppression does not cover other findings of the same rule.

use jiff::civil::Date;

use crate::{
    Finding,
    rules::{
        Rule,
        adapter::ADAPTER_UNSOUND,
        all_rules,
        catalog::{PIN_MISMATCH, SERVER_ADDED},
    },
};

/// Reports warn about a suppression that expires within this many days.
const EXPIRY_WARNING_DAYS: i64 = 14;
const HOURS_PER_DAY: i64 = 24;

/// A user's acceptance of one finding, with a reason and an optional expiry date.
#[derive(Clone, Debug)]
pub struct Suppression {
    /// The id of the finding.
    pub finding_id: String,
    /// The rule of the finding.
    pub rule: &'static Rule,
    /// Why the user accepts the finding.
    pub reason: String,
    /// The last day, in UTC, on which the suppression applies.
    pub expires: Option<Date>,
}

/// Whether a suppression applies on a given day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryStatus {
    /// It applies, and does not expire soon.
    Valid,
    /// It applies, but expires soon.
    Expiring {
        /// The number of days until the last day on which it applies. It is 0 on that day.
        days_left: i64,
    },
    /// It no longer applies.
    Expired,
}

impl Suppression {
    /// Validates and creates a suppression.
    ///
    /// # Errors
    ///
    /// Returns a message for the user if `finding_id` is malformed, if its rule is unknown or
    /// cannot be suppressed, or if `reason` is blank.
    pub fn new(finding_id: String, reason: String, expires: Option<Date>) -> Result<Self, String> {
        let rule_id = Finding::parse_rule_id(&finding_id)
            .ok_or("`finding` is not a finding's id; `toolkeel check --exceptions` prints them")?;
        let rule = all_rules()
            .find(|rule| rule.id == rule_id)
            .ok_or_else(|| format!("there is no rule `{rule_id}`"))?;
        if !Self::can_suppress(rule) {
            return Err(format!(
                "findings of `{rule_id}` cannot be suppressed with an exception"
            ));
        }
        if reason.trim().is_empty() {
            return Err("it needs a `reason`".to_owned());
        }
        Ok(Self {
            finding_id,
            rule,
            reason,
            expires,
        })
    }

    /// Returns whether the findings of `rule` may be suppressed. Suppressing a pin mismatch or an
    /// unlocked server would let the server list anything, and an unsound adapter corrupts calls.
    ///
    /// A *pin* is a digest that the catalog must have, and an *unlocked* server has no approved
    /// catalog. An *unsound adapter* translates calls between two catalogs incorrectly.
    pub fn can_suppress(rule: &Rule) -> bool {
        !rule.is_one_of(&[&PIN_MISMATCH, &SERVER_ADDED, &ADAPTER_UNSOUND])
    }

    /// Returns whether the suppression applies on the day `today`.
    pub fn expiry_status(&self, today: Date) -> ExpiryStatus {
        let Some(last_day) = self.expires else {
            return ExpiryStatus::Valid;
        };
        match today.duration_until(last_day).as_hours() / HOURS_PER_DAY {
            ..0 => ExpiryStatus::Expired,
            days_left @ 0..=EXPIRY_WARNING_DAYS => ExpiryStatus::Expiring { days_left },
            _ => ExpiryStatus::Valid,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn build_suppression(rule_id: &str, reason: &str) -> Result<Suppression, String> {
        // The digest in a finding id has 32 hexadecimal digits.
        let finding_id = format!("{rule_id}:{}", "0".repeat(32));
        Suppression::new(finding_id, reason.to_owned(), Some(date(2027, 1, 20)))
    }

    #[test]
    fn suppression_applies_through_its_expiry_date() {
        let suppression = build_suppression("tool-removed", "unused").unwrap();
        // The last valid day is the 20th, so the 14 days of warning start on the 6th.
        let statuses = [5, 6, 20, 21].map(|day| suppression.expiry_status(date(2027, 1, day)));
        let expected = [
            ExpiryStatus::Valid,
            ExpiryStatus::Expiring { days_left: 14 },
            ExpiryStatus::Expiring { days_left: 0 },
            ExpiryStatus::Expired,
        ];
        assert_eq!(statuses, expected);
    }

    #[test]
    fn pin_mismatch_cannot_be_suppressed() {
        assert!(build_suppression("pin-mismatch", "reviewed").is_err());
    }

    #[test]
    fn suppression_requires_a_reason() {
        assert_eq!(
            build_suppression("tool-removed", " ").unwrap_err(),
            "it needs a `reason`"
        );
    }
}
