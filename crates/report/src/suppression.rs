//! Describes suppressed findings: those that an `[[exceptions]]` table in `toolkeel.toml` accepts.
//!
//! A *finding* is one change or lint result. The *lock* is `toolkeel.lock`, the reviewed record of
//! a server's tools, and the *gateway* is the proxy that enforces it on calls and results at run
//! time.

use jiff::civil::Date;
use toolkeel_contract::{
    ChangeClass, ExpiryStatus, Finding, RuleCategory, Suppression, rules::request::DEFAULT_CHANGED,
};

use crate::details::{format_subject, pluralize};

/// A finding, with the suppression that accepts it.
#[derive(Clone, Debug)]
pub struct SuppressedFinding {
    /// The finding.
    pub finding: Finding,
    /// The suppression, which has not expired.
    pub suppression: Suppression,
}

impl SuppressedFinding {
    /// Describes what the gateway still rejects, if anything. A suppression makes a check pass, but
    /// it cannot make a broken call work.
    pub(crate) fn describe_gateway_behavior(&self) -> Option<&'static str> {
        const REJECTS_CALLS: &str = "the gateway would still reject the calls that this breaks";

        let rule = self.finding.rule;
        if rule.id == DEFAULT_CHANGED.id {
            return Some(
                "the gateway would still reject a call that relies on the old default, unless the \
                 tool is read-only",
            );
        }

        let is_breaking_change = rule.class == ChangeClass::Breaking && !rule.is_lint();
        // `Request` and `Response` are changes to a tool's arguments and results, and `Catalog`
        // includes a removed tool. `failure` is set if the change makes an existing call fail.
        match rule.category {
            RuleCategory::Request | RuleCategory::Catalog if is_breaking_change => {
                Some(REJECTS_CALLS)
            }
            RuleCategory::Effects if self.finding.failure.is_some() => Some(REJECTS_CALLS),
            RuleCategory::Response if is_breaking_change => Some(
                "the gateway would still reject a result that fails validation against the lock",
            ),
            _ => None,
        }
    }

    /// Returns unescaped lines with the expiry date, the reason and the gateway's behavior.
    pub(crate) fn list_details(&self) -> Vec<String> {
        let Suppression {
            reason, expires, ..
        } = &self.suppression;
        let mut details = vec![match expires {
            Some(date) => format!("suppressed until {date}: {reason}"),
            None => format!("suppressed: {reason}"),
        }];
        details.extend(self.describe_gateway_behavior().map(String::from));
        details
    }
}

/// Returns a warning if the suppression of `finding` has expired or expires soon.
pub(crate) fn format_expiry_warning(
    suppression: &Suppression,
    finding: &Finding,
    today: Date,
) -> Option<String> {
    let date = suppression.expires?;
    let predicate = match suppression.expiry_status(today) {
        ExpiryStatus::Valid => return None,
        ExpiryStatus::Expiring { days_left: 0 } => format!("expires today, {date}"),
        ExpiryStatus::Expiring { days_left } => {
            let day_count = usize::try_from(days_left).unwrap_or_default();
            format!("expires in {}, on {date}", pluralize(day_count, "day"))
        }
        ExpiryStatus::Expired => format!("expired on {date}"),
    };
    Some(format!(
        "the exception for {} of {} {predicate}",
        finding.rule.id,
        format_subject(finding)
    ))
}
