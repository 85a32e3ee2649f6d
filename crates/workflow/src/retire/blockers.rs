//! Finds the reasons why a tool, an argument or a revision cannot be retired yet.
//!
//! To *retire* something is to stop serving it. A *revision* is an approved version of a server's
//! catalog. A *dependent* is a named caller (a *consumer*) that has called the target, is declared
//! to use it, or has an API key that is *pinned* (restricted) to that revision.
//!
//! A revision's `rollback`, in `toolkeel.toml`, names the revision to roll back to, which must
//! therefore remain served.

use jiff::civil::Date;
use toolkeel_contract::{Deprecation, DeprecationTarget};
use toolkeel_monitor::Dependent;
use toolkeel_platform::clock::today;
use toolkeel_report::pluralize;

use crate::deprecation_target::ResolvedTarget;

/// Returns a clause for each reason that blocks the retirement of `resolved`.
pub(super) fn find_blockers(
    resolved: &ResolvedTarget,
    deprecation: &Deprecation,
    dependents: &[Dependent],
) -> Vec<String> {
    let mut blockers = find_schedule_blockers(deprecation, today());
    blockers.extend(find_usage_blockers(deprecation, dependents));
    if matches!(resolved.target, DeprecationTarget::Revision(_)) {
        blockers.extend(find_revision_blockers(resolved));
    }
    blockers
}

/// Returns the blockers that come from the announcement and its removal date.
fn find_schedule_blockers(deprecation: &Deprecation, current_date: Date) -> Vec<String> {
    let mut blockers = Vec::new();
    // A revision needs no announcement, because every approval supersedes one, and most have no
    // caller to notify.
    let needs_announcement = !matches!(deprecation.target, DeprecationTarget::Revision(_));
    if needs_announcement && deprecation.announced_at.is_none() {
        blockers.push("it has not been announced with `toolkeel deprecate`".to_owned());
    }
    if let Some(removal_date) = deprecation.removal_date
        && current_date < removal_date
    {
        blockers.push(format!("its announced removal date is {removal_date}"));
    }
    blockers
}

/// Returns the blockers that come from logged calls, declared consumers and pinned API keys.
fn find_usage_blockers(deprecation: &Deprecation, dependents: &[Dependent]) -> Vec<String> {
    let join_consumers = |is_match: fn(&Dependent) -> bool| {
        let matches = dependents.iter().filter(|dependent| is_match(dependent));
        matches
            .map(|dependent| dependent.impact.consumer.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    };

    let mut blockers = Vec::new();
    let call_count: u64 = dependents
        .iter()
        .map(|dependent| dependent.impact.call_count)
        .sum();
    if call_count > deprecation.max_calls {
        blockers.push(format!(
            "it received {} in the window, from {}, and the threshold is {}",
            pluralize(usize::try_from(call_count).unwrap_or(usize::MAX), "call"),
            join_consumers(|dependent| dependent.impact.call_count > 0),
            deprecation.max_calls
        ));
    }
    let declared_consumers = join_consumers(|dependent| dependent.impact.is_declared);
    if !declared_consumers.is_empty() {
        blockers.push(format!(
            "toolkeel.toml declares that it is used by {declared_consumers}"
        ));
    }
    let pinned_consumers = join_consumers(|dependent| dependent.is_pinned);
    if !pinned_consumers.is_empty() {
        blockers.push(format!("an API key of {pinned_consumers} is pinned to it"));
    }
    blockers
}

/// Returns the blockers that apply only to a revision: it is a rollback target, or it is the last
/// to have a tool whose removal date has not come.
fn find_revision_blockers(resolved: &ResolvedTarget) -> Vec<String> {
    let history = &resolved.history;
    let server = resolved.server_config();
    let mut blockers = Vec::new();

    let is_rollback_target = history
        .active_indices()
        .filter_map(|index| server.find_revision_metadata(history, index)?.rollback)
        .any(|digest| history.find_by_digest(digest) == Some(resolved.revision_index));
    if is_rollback_target {
        blockers.push("it is the `rollback` of another revision".to_owned());
    }

    for deprecation in &server.deprecations {
        if let DeprecationTarget::Tool(tool) = &deprecation.target
            && let Some(removal_date) = deprecation.removal_date
            && history.find_latest_with_tool(tool) == Some(resolved.revision_index)
            && deprecation.retired_on.is_none()
            && today() < removal_date
        {
            blockers.push(format!(
                "no later revision has `{tool}`, whose announced removal date is {removal_date}"
            ));
        }
    }
    blockers
}

#[cfg(test)]
mod tests {
    use jiff::{Timestamp, civil::date};
    use serde_json::json;
    use toolkeel_contract::Digest;

    use super::*;

    const REMOVAL_DATE: Date = date(2027, 3, 31);

    fn build_announced_deprecation() -> Deprecation {
        Deprecation {
            announced_at: Some(Timestamp::UNIX_EPOCH),
            removal_date: Some(REMOVAL_DATE),
            ..Deprecation::new(DeprecationTarget::Tool("search".to_owned()))
        }
    }

    #[test]
    fn unannounced_tool_is_blocked() {
        let deprecation = Deprecation::new(DeprecationTarget::Tool("search".to_owned()));
        assert_eq!(
            find_schedule_blockers(&deprecation, REMOVAL_DATE),
            ["it has not been announced with `toolkeel deprecate`"]
        );
    }

    #[test]
    fn unannounced_revision_is_not_blocked() {
        let deprecation =
            Deprecation::new(DeprecationTarget::Revision(Digest::from_json(&json!(1))));
        assert_eq!(find_schedule_blockers(&deprecation, REMOVAL_DATE), [""; 0]);
    }

    #[test]
    fn tool_is_blocked_on_the_day_before_its_removal_date() {
        assert_eq!(
            find_schedule_blockers(&build_announced_deprecation(), date(2027, 3, 30)),
            ["its announced removal date is 2027-03-31"]
        );
    }

    #[test]
    fn tool_is_not_blocked_on_its_removal_date() {
        assert_eq!(
            find_schedule_blockers(&build_announced_deprecation(), REMOVAL_DATE),
            [""; 0]
        );
    }
}
