//! What the call log shows about the consumers of a server, and how complete that is.
//!
//! A *consumer* is a named client of the gateway, and a *revision* is an approved version of a
//! server's catalog. A *finding* is one change to the catalog, and its *impact* lists the consumers
//! that it affects. The log is *conclusive* if it has calls, covers the required period, and has no
//! *gap* (a period whose calls were not logged). One `Usage` is the total of all calls with the
//! same `dimensions`, such as the consumer, the tool and the status.
//!
//! This data shows whom a change would break. A report may state that nobody is affected only if
//! the log is conclusive for `Deprecation::DEFAULT_USAGE_WINDOW`, which is 30 days.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use toolkeel_contract::{
    Catalog, Deprecation, Finding, RevisionHistory, Section,
    impact::{LoggedArguments, UsageIndex},
};
use toolkeel_policy::ErrorCode;
use toolkeel_project::Project;
use toolkeel_report::pluralize;
use toolkeel_store::{
    ApiKey, ConsumerRevision, Error, Store, Usage, UsageSnapshot,
    time::{compute_window_start, format_timestamp, get_current_second},
};

use crate::counts::to_count;

/// The period of the call log from which the impact of findings is computed. It is long enough to
/// include a quarterly job.
pub const IMPACT_WINDOW: Duration = Duration::from_hours(92 * 24);
const HOURS_PER_DAY: i64 = 24;

/// The codes of calls that were rejected for the tool or the revision that they requested.
///
/// `ContractUnsupported` means that the caller is pinned to a revision that cannot be served.
const UNAVAILABLE_TARGET_CODES: [ErrorCode; 4] = [
    ErrorCode::ToolDeprecated,
    ErrorCode::ToolRetired,
    ErrorCode::ContractUnsupported,
    ErrorCode::ToolNotApproved,
];
/// The codes of calls that were already invalid, which no change can break.
const INVALID_ARGUMENT_CODES: [ErrorCode; 2] =
    [ErrorCode::UnknownArgument, ErrorCode::InvalidArguments];

/// The logged calls to one server in a period, with the keys and the revisions of its consumers.
pub struct UsageHistory {
    server: String,
    snapshot: UsageSnapshot,
    /// The unrevoked API keys that may use the server.
    pub(crate) api_keys: Vec<ApiKey>,
    /// The revision of the server that each consumer last used.
    pub(crate) consumer_revisions: Vec<ConsumerRevision>,
    /// The start of the part of the requested period that the log covers.
    covered_since: Timestamp,
}

/// How much of a server's traffic the call log covers, which determines whether a consumer without
/// logged calls has really made none. Reports list its JSON under `logs`.
#[derive(Default, Serialize)]
pub struct LogCoverage {
    server: String,
    #[serde(rename = "calls")]
    call_count: usize,
    /// The start of the covered period, or `None` if it has no calls.
    since: Option<String>,
    #[serde(rename = "gaps")]
    gap_count: usize,
    #[serde(rename = "conclusive")]
    is_conclusive: bool,
    #[serde(rename = "doubts")]
    warnings: Vec<String>,
}

impl LogCoverage {
    /// Describes the coverage in one sentence, which starts with the server's name.
    pub fn format_sentence(&self) -> String {
        let mut clauses = Vec::new();
        if let Some(since) = &self.since {
            clauses.push(format!(
                "the log has {} since {since}",
                pluralize(self.call_count, "call")
            ));
        }
        if !self.warnings.is_empty() {
            let warnings = self.warnings.join(", and ");
            clauses.push(format!(
                "{warnings}, so the list of callers may be incomplete"
            ));
        }
        format!("{}: {}", self.server, clauses.join("; "))
    }
}

/// Parses which arguments the calls of `usage` sent. Unreadable data counts as no arguments.
pub fn parse_argument_usage(usage: &Usage) -> LoggedArguments {
    LoggedArguments::deserialize(&usage.dimensions.arguments).unwrap_or_default()
}

/// Finds the index of the revision against which the calls of `usage` were validated.
pub(crate) fn find_usage_revision(usage: &Usage, history: &RevisionHistory) -> Option<usize> {
    history.find_by_digest(usage.dimensions.revision.parse().ok()?)
}

/// Returns whether `usage` counts calls of a tool, and not requests for a prompt.
pub(crate) fn is_tool_call(usage: &Usage) -> bool {
    usage.dimensions.method == "tools/call"
}

/// Returns whether the gateway rejected the calls of `usage` with one of `codes`.
fn is_rejected_with(usage: &Usage, codes: &[ErrorCode]) -> bool {
    usage
        .dimensions
        .status
        .error_code()
        .is_some_and(|code| codes.contains(&code))
}

impl UsageHistory {
    /// Reads the usage of `server` in the last `window`, or in the retention period if that is
    /// shorter. Without a `store`, the history is empty.
    pub async fn load(
        store: Option<&Store>,
        project: &Project,
        server: &str,
        window: Duration,
    ) -> Result<Self, Error> {
        let window = window.min(project.gateway.retention);
        let since = compute_window_start(window);

        let mut snapshot = UsageSnapshot::default();
        let mut api_keys = Vec::new();
        let mut consumer_revisions = Vec::new();
        if let Some(store) = store {
            snapshot = store.get_usage_snapshot(server, since).await?;
            api_keys = store.list_keys().await?;
            consumer_revisions = store.list_consumer_revisions(Timestamp::UNIX_EPOCH).await?;
        }
        api_keys.retain(|key| key.revoked_at.is_none() && key.permissions.allows_server(server));
        consumer_revisions.retain(|record| record.server == server);

        // If no gateway has served the server, the covered period is empty.
        let log_started_at = snapshot
            .coverage_started_at
            .unwrap_or_else(get_current_second);
        Ok(Self {
            server: server.to_owned(),
            snapshot,
            api_keys,
            consumer_revisions,
            covered_since: log_started_at.max(since),
        })
    }

    /// Returns all logged calls, including the rejected ones.
    pub fn all_calls(&self) -> &[Usage] {
        &self.snapshot.usage
    }

    /// Returns the calls, except those that were rejected for the tool or revision they requested.
    pub(crate) fn accepted_calls(&self) -> impl Iterator<Item = &Usage> {
        self.all_calls()
            .iter()
            .filter(|usage| !is_rejected_with(usage, &UNAVAILABLE_TARGET_CODES))
    }

    fn count_calls(&self) -> usize {
        self.all_calls()
            .iter()
            .map(|usage| to_count(usage.call_count))
            .sum()
    }

    /// Returns the reasons why a consumer that is absent from the log may still have called within
    /// the last `required_period`. Without any, the log is conclusive.
    pub fn coverage_warnings(&self, required_period: Duration) -> Vec<String> {
        // The covered period is negative if the clock has been set back.
        let covered_period = get_current_second().duration_since(self.covered_since);
        let required_period =
            SignedDuration::from_secs(required_period.as_secs().try_into().unwrap_or(i64::MAX));

        let mut warnings = Vec::new();
        if self.count_calls() == 0 {
            warnings.push("the log has no calls in this period".to_owned());
        } else if covered_period < required_period {
            warnings.push(format!(
                "the log covers only {} of the required {}",
                format_period(covered_period),
                format_period(required_period)
            ));
        }

        let gaps = &self.snapshot.gaps;
        if let Some(last_gap) = gaps.last() {
            warnings.push(format!(
                "the log has {}, the last at {}",
                pluralize(gaps.len(), "gap"),
                format_timestamp(last_gap.started_at)
            ));
        }
        warnings
    }

    /// Describes in one sentence how well the log covers `required_period`.
    pub(crate) fn format_coverage(&self, required_period: Duration) -> String {
        self.measure_coverage(required_period).format_sentence()
    }

    /// Measures how well the log covers the last `required_period`.
    pub fn measure_coverage(&self, required_period: Duration) -> LogCoverage {
        let warnings = self.coverage_warnings(required_period);
        let call_count = self.count_calls();
        LogCoverage {
            server: self.server.clone(),
            call_count,
            since: (call_count > 0).then(|| format_timestamp(self.covered_since)),
            gap_count: self.snapshot.gaps.len(),
            is_conclusive: warnings.is_empty(),
            warnings,
        }
    }

    /// Sets the `impact` of each finding to the consumers that it affects. The `findings` must lead
    /// from the newest revision in `history` to `new_catalog`.
    ///
    /// Returns whether any finding is of a kind that can affect a consumer.
    pub fn add_impact(
        &self,
        project: &Project,
        history: &RevisionHistory,
        new_catalog: Option<&Catalog>,
        findings: &mut [Finding],
    ) -> bool {
        // `UsageIndex` collects the logged calls and those that `toolkeel.toml` declares, under the
        // names of the newest revision, so that they can be matched with findings.
        let mut index = UsageIndex::new(&self.server, history, &project.consumers);
        for usage in self.accepted_calls() {
            if is_rejected_with(usage, &INVALID_ARGUMENT_CODES) {
                continue;
            }
            let section = if is_tool_call(usage) {
                Section::Tools
            } else {
                Section::Prompts
            };
            index.record_calls(
                &usage.dimensions.consumer,
                (section, &usage.dimensions.name),
                find_usage_revision(usage, history),
                &parse_argument_usage(usage),
                usage.call_count,
            );
        }

        let is_conclusive = self
            .coverage_warnings(Deprecation::DEFAULT_USAGE_WINDOW)
            .is_empty();
        let mut can_affect_consumers = false;
        for finding in findings {
            let impact = index.compute_impact(finding, new_catalog);
            can_affect_consumers |= impact.is_some();

            // An empty list states that nobody is affected, which only a conclusive log can show.
            // Reads of resources are not logged.
            let is_logged = finding
                .subject
                .entry()
                .is_none_or(|(section, _id)| section != Section::ResourceTemplates);
            let proves_absence = is_conclusive && is_logged;
            finding.impact = impact.filter(|consumers| !consumers.is_empty() || proves_absence);
        }
        can_affect_consumers
    }
}

/// Formats a period in whole days, or exactly if it is shorter than a day.
fn format_period(period: SignedDuration) -> String {
    let day_count = period.as_hours() / HOURS_PER_DAY;
    if day_count < 1 {
        humantime::format_duration(period.unsigned_abs()).to_string()
    } else {
        pluralize(to_count(day_count), "day")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_coverage() -> LogCoverage {
        LogCoverage {
            server: "crm".to_owned(),
            call_count: 2,
            since: Some("noon".to_owned()),
            gap_count: 1,
            is_conclusive: false,
            warnings: vec!["it has a gap".to_owned()],
        }
    }

    #[test]
    fn log_coverage_keeps_its_output_keys() {
        let expected = concat!(
            r#"{"server":"crm","calls":2,"since":"noon","gaps":1,"conclusive":false,"#,
            r#""doubts":["it has a gap"]}"#,
        );
        assert_eq!(json!(build_coverage()).to_string(), expected);
    }

    #[test]
    fn coverage_sentence_has_the_call_count_and_the_warnings() {
        assert_eq!(
            build_coverage().format_sentence(),
            "crm: the log has 2 calls since noon; it has a gap, so the list of \
             callers may be incomplete"
        );
    }

    #[test]
    fn format_period_uses_whole_days_from_one_day_on() {
        assert_eq!(format_period(SignedDuration::from_secs(90)), "1m 30s");
        assert_eq!(format_period(SignedDuration::from_hours(49)), "2 days");
    }
}
