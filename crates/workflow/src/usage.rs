//! `usage`: sums the call log by tool, consumer and revision.
//!
//! A *consumer* is a named caller of the gateway, and a *revision* is an approved version of a
//! server's catalog. A logged call has two revisions: the one that it was validated against, and
//! the one that the *upstream* (the server behind the gateway) had at that time.
//!
//! A [`Usage`] is the total of the logged calls with the same *dimensions*, such as the consumer,
//! the tool and the status. A call is *declared* if `toolkeel.toml` states that the consumer makes
//! it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use toolkeel_monitor::{LogCoverage, parse_argument_usage};
use toolkeel_project::{Archive, Lock, Project};
use toolkeel_store::Usage;

use crate::{
    context::Context,
    error::Error,
    impact::load_usage_history,
    lookup::{ServerSelection, find_tool_revision},
};

/// Which calls to sum.
pub struct UsageOptions<'a> {
    /// `SERVER` or `SERVER/TOOL`. `None` selects every server.
    pub target: Option<&'a str>,
    /// The only consumer to include.
    pub consumer: Option<&'a str>,
    /// How far back to read the call log.
    pub window: Duration,
}

/// The result of [`summarize_usage`].
#[derive(Default)]
pub struct UsageReport {
    /// The calls of each tool by each consumer under each revision.
    pub rows: BTreeMap<UsageKey, UsageRow>,
    /// Each consumer's error rate before and after each change of its server's revision.
    pub revision_changes: Vec<RevisionChange>,
    /// How much traffic the log covers, for each selected server.
    pub log_coverage: Vec<LogCoverage>,
}

/// What the calls in one row have in common. The order of the fields is the order of the rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    /// The server's name.
    pub server: String,
    /// The tool's name as it was called.
    pub tool: String,
    /// The consumer's name.
    pub consumer: String,
    /// The surface digest of the revision that the calls were validated against. It is empty for a
    /// call that `toolkeel.toml` declares and the log does not have.
    pub revision: String,
}

/// The calls that have one [`UsageKey`].
#[derive(Default)]
pub struct UsageRow {
    /// The counts of the calls.
    pub totals: CallTotals,
    /// Whether `toolkeel.toml` declares that the consumer calls the tool.
    pub is_declared: bool,
    /// The number of calls in which each argument was rejected, by JSON Pointer.
    pub rejected_arguments: BTreeMap<String, u64>,
    /// The number of calls that left each argument to its default, by JSON Pointer.
    pub defaulted_arguments: BTreeMap<String, u64>,
}

/// The counts of a set of calls.
#[derive(Clone, Copy, Default)]
pub struct CallTotals {
    /// The number of calls.
    pub call_count: u64,
    /// The number of calls that failed.
    pub error_count: u64,
    /// The number of calls that followed a failed call of the same tool.
    pub retry_count: u64,
    /// The time of the latest call, or `None` without calls.
    pub last_call_at: Option<Timestamp>,
}

/// One consumer's calls before and after its upstream server changed to another revision.
pub struct RevisionChange {
    /// The server's name.
    pub server: String,
    /// The consumer's name.
    pub consumer: String,
    /// The surface digest of the revision that the server changed to.
    pub revision: String,
    /// The calls while the server had its previous revision.
    pub before: CallTotals,
    /// The calls while the server had `revision`.
    pub after: CallTotals,
}

impl CallTotals {
    fn add_calls(&mut self, usage: &Usage) {
        self.call_count += usage.call_count;
        if usage.dimensions.status.is_failure() {
            self.error_count += usage.call_count;
        }
        if usage.dimensions.is_retry {
            self.retry_count += usage.call_count;
        }
        self.last_call_at = self.last_call_at.max(Some(usage.last_call_at));
    }

    /// Returns the fraction of the calls that failed, which is 0 if there are none.
    pub fn compute_error_rate(&self) -> f64 {
        self.error_count as f64 / self.call_count.max(1) as f64
    }
}

/// Sums the logged and the declared tool calls that `options` selects.
pub fn summarize_usage(
    context: &Context,
    options: &UsageOptions<'_>,
) -> Result<UsageReport, Error> {
    let project = context.load_project_with_servers()?;
    let server_names = project.servers.keys().map(String::as_str).collect();
    let selection = ServerSelection::resolve(options.target, server_names)?;
    let is_selected = |tool: &str, consumer: &str| {
        selection.tool.is_none_or(|selected| selected == tool)
            && options.consumer.is_none_or(|selected| selected == consumer)
    };

    let mut report = UsageReport::default();
    for &server in &selection.servers {
        let history = load_usage_history(&project, server, options.window)?;
        let tool_calls = history.all_calls().iter().filter(|usage| {
            let call = &usage.dimensions;
            call.method == "tools/call" && is_selected(&call.name, &call.consumer)
        });
        report.add_logged_calls(server, tool_calls);

        for (consumer, declaration) in &project.consumers {
            for (tool, _) in declaration.list_calls_to(server) {
                if is_selected(tool, consumer) {
                    report.add_declared_call(server, tool, consumer);
                }
            }
        }

        // A misspelled tool must not look like one that nobody calls.
        if let Some(tool) = selection.tool
            && history
                .all_calls()
                .iter()
                .all(|usage| usage.dimensions.name != tool)
        {
            ensure_tool_is_locked(&project, server, tool)?;
        }
        report
            .log_coverage
            .push(history.measure_coverage(options.window));
    }
    Ok(report)
}

fn ensure_tool_is_locked(project: &Project, server: &str, tool: &str) -> Result<(), Error> {
    let archive = Archive::read(project)?;
    let history = archive.build_revision_history(project, &Lock::read(project)?, server)?;
    find_tool_revision(&history, server, tool)?;
    Ok(())
}

impl UsageReport {
    /// Adds all selected calls to `server`, and the changes of revision that they show.
    fn add_logged_calls<'a>(&mut self, server: &str, calls: impl Iterator<Item = &'a Usage>) {
        // The totals are kept by consumer, and then by the revision that the upstream had.
        let mut totals_by_consumer: BTreeMap<&str, BTreeMap<&str, CallTotals>> = BTreeMap::new();
        for usage in calls {
            self.add_to_row(usage);
            let call = &usage.dimensions;
            let totals_by_revision = totals_by_consumer.entry(&call.consumer).or_default();
            totals_by_revision
                .entry(&call.upstream_revision)
                .or_default()
                .add_calls(usage);
        }

        for (consumer, totals_by_revision) in totals_by_consumer {
            let mut periods = Vec::from_iter(totals_by_revision);
            // The order in which the upstream had its revisions is inferred from their last calls.
            periods.sort_by_key(|(_, totals)| totals.last_call_at);
            for &[(_, before), (revision, after)] in periods.array_windows() {
                self.revision_changes.push(RevisionChange {
                    server: server.to_owned(),
                    consumer: consumer.to_owned(),
                    revision: revision.to_owned(),
                    before,
                    after,
                });
            }
        }
    }

    fn add_to_row(&mut self, usage: &Usage) {
        let call = &usage.dimensions;
        let key = UsageKey {
            server: call.server.clone(),
            tool: call.name.clone(),
            consumer: call.consumer.clone(),
            revision: call.revision.clone(),
        };
        let row = self.rows.entry(key).or_default();
        row.totals.add_calls(usage);

        let arguments = parse_argument_usage(usage);
        for pointer in arguments.rejected {
            *row.rejected_arguments.entry(pointer).or_default() += usage.call_count;
        }
        for pointer in arguments.defaulted {
            *row.defaulted_arguments.entry(pointer).or_default() += usage.call_count;
        }
    }

    /// Marks the rows of a declared call, or adds an empty row if the log has none.
    fn add_declared_call(&mut self, server: &str, tool: &str, consumer: &str) {
        // The empty revision sorts before every other.
        let first_key = UsageKey {
            server: server.to_owned(),
            tool: tool.to_owned(),
            consumer: consumer.to_owned(),
            revision: String::new(),
        };
        let mut has_row = false;
        for (key, row) in self.rows.range_mut(&first_key..) {
            if key.server != server || key.tool != tool || key.consumer != consumer {
                break;
            }
            row.is_declared = true;
            has_row = true;
        }
        if !has_row {
            self.rows.insert(
                first_key,
                UsageRow {
                    is_declared: true,
                    ..UsageRow::default()
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolkeel_policy::CallStatus;
    use toolkeel_store::CallDimensions;

    use super::*;

    /// Builds ten calls of `crm/search` by `agent`, while the upstream had `revision`.
    fn build_usage(revision: &str, status: CallStatus, last_call_second: i64) -> Usage {
        let dimensions = CallDimensions {
            server: "crm".into(),
            consumer: "agent".into(),
            key_id: None,
            method: "tools/call".into(),
            name: "search".into(),
            revision: revision.into(),
            upstream_revision: revision.into(),
            is_retry: false,
            status: status.into(),
            arguments: json!({}),
        };
        Usage {
            dimensions,
            call_count: 10,
            last_call_at: Timestamp::constant(last_call_second, 0),
        }
    }

    fn build_report(calls: &[Usage]) -> UsageReport {
        let mut report = UsageReport::default();
        report.add_logged_calls("crm", calls.iter());
        report
    }

    #[test]
    fn calls_with_one_key_are_summed_into_one_row() {
        let report = build_report(&[
            build_usage("r1", CallStatus::Ok, 1),
            build_usage("r1", CallStatus::ToolError, 2),
        ]);
        let totals = Vec::from_iter(
            report
                .rows
                .values()
                .map(|row| (row.totals.call_count, row.totals.error_count)),
        );
        // Each `build_usage` has ten calls, and those of the second one failed.
        assert_eq!(totals, [(20, 10)]);
    }

    #[test]
    fn revision_change_leads_to_the_revision_with_the_later_calls() {
        let report = build_report(&[
            build_usage("r1", CallStatus::ToolError, 9),
            build_usage("r2", CallStatus::Ok, 1),
        ]);
        // The last call under `r2` is at second 1 and that under `r1` at second 9, so the change is
        // from `r2` to `r1`, whose ten calls all failed.
        let [change] = &report.revision_changes[..] else {
            panic!("expected one change")
        };
        assert_eq!(
            (
                &*change.revision,
                change.before.error_count,
                change.after.error_count
            ),
            ("r1", 0, 10)
        );
    }

    #[test]
    fn declared_call_marks_the_logged_rows_of_every_revision() {
        let mut report = build_report(&[
            build_usage("r1", CallStatus::Ok, 1),
            build_usage("r2", CallStatus::Ok, 2),
        ]);
        report.add_declared_call("crm", "search", "agent");
        assert_eq!(
            Vec::from_iter(report.rows.values().map(|row| row.is_declared)),
            [true, true]
        );
    }

    #[test]
    fn declared_call_that_is_not_logged_gets_a_row_without_a_revision() {
        let mut report = build_report(&[build_usage("r1", CallStatus::Ok, 1)]);
        report.add_declared_call("crm", "export", "agent");
        let rows = Vec::from_iter(
            report
                .rows
                .iter()
                .map(|(key, row)| (&*key.revision, row.is_declared)),
        );
        assert_eq!(rows, [("", true), ("r1", false)]);
    }
}
