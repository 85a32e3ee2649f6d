//! `toolkeel usage`: shows which consumers call each tool and revision.
//!
//! A *consumer* is a named caller of the gateway, and a *revision* is an approved version of a
//! server's catalog. A call is *declared* if `toolkeel.toml` states that the consumer makes it.
//!
//! [`LogCoverage`] states how much of the traffic the call log has, and so whether a caller without
//! logged calls has really made none.
//!
//! `REJECTED` and `DEFAULTED` count, for each argument, the calls in which it was rejected or was
//! left to its default. The second table compares a consumer's error rate before and after its
//! server changed revision, to show whether a release broke that consumer.

use std::{collections::BTreeMap, time::Duration};

use clap::Args;
use serde::Serialize;
use toolkeel_monitor::LogCoverage;
use toolkeel_report::format_table;
use toolkeel_store::time::format_timestamp;
use toolkeel_workflow::{
    Context,
    usage::{
        CallTotals, RevisionChange, UsageKey, UsageOptions, UsageReport, UsageRow, summarize_usage,
    },
};

use crate::{
    arguments::{Format, FormatArgs, parse_duration},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::{format_line, shorten_digest},
};

const USAGE_HEADINGS: [&str; 9] = [
    "TOOL",
    "CONSUMER",
    "REVISION",
    "CALLS",
    "ERRORS",
    "RETRIES",
    "LAST",
    "REJECTED",
    "DEFAULTED",
];
const CHANGE_HEADINGS: [&str; 5] = [
    "SERVER",
    "CONSUMER",
    "MOVED TO",
    "ERRORS BEFORE",
    "ERRORS AFTER",
];

/// The arguments of `toolkeel usage`.
#[derive(Args)]
pub struct Arguments {
    /// The server, or the one tool of it, to report on [default: everything]
    #[arg(value_name = "SERVER[/TOOL]")]
    target: Option<String>,
    /// Show only the calls of this consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// How far back to read the call log, in whole days
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = parse_duration)]
    since: Duration,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct UsageDocument<'a> {
    format: u8,
    usage: Vec<UsageRowJson<'a>>,
    error_rates: Vec<RevisionChangeJson<'a>>,
    logs: Vec<&'a LogCoverage>,
}

/// One row. `revision` and `last` are `null` for a call that is declared and not logged.
#[derive(Serialize)]
struct UsageRowJson<'a> {
    server: &'a str,
    tool: &'a str,
    consumer: &'a str,
    revision: Option<&'a str>,
    declared: bool,
    calls: u64,
    errors: u64,
    retries: u64,
    rejected: &'a BTreeMap<String, u64>,
    defaulted: &'a BTreeMap<String, u64>,
    last: Option<String>,
}

#[derive(Serialize)]
struct RevisionChangeJson<'a> {
    server: &'a str,
    consumer: &'a str,
    revision: &'a str,
    before: ErrorRateJson,
    after: ErrorRateJson,
}

#[derive(Serialize)]
struct ErrorRateJson {
    calls: u64,
    errors: u64,
    rate: f64,
}

/// Sums the calls, and prints them.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = UsageOptions {
        target: arguments.target.as_deref(),
        consumer: arguments.consumer.as_deref(),
        window: arguments.since,
    };
    let report = summarize_usage(context, &options)?;
    match arguments.output.format {
        Format::Text => console.print_text(&format_text(&report))?,
        Format::Json => console.print_json(&build_document(&report))?,
    }
    Ok(ExitStatus::Passed)
}

fn format_last_call(totals: &CallTotals) -> Option<String> {
    totals.last_call_at.map(format_timestamp)
}

fn build_document(report: &UsageReport) -> UsageDocument<'_> {
    let rows = report.rows.iter().map(|(key, row)| UsageRowJson {
        server: &key.server,
        tool: &key.tool,
        consumer: &key.consumer,
        revision: (row.totals.call_count > 0).then_some(&key.revision),
        declared: row.is_declared,
        calls: row.totals.call_count,
        errors: row.totals.error_count,
        retries: row.totals.retry_count,
        rejected: &row.rejected_arguments,
        defaulted: &row.defaulted_arguments,
        last: format_last_call(&row.totals),
    });
    let to_error_rate = |totals: CallTotals| ErrorRateJson {
        calls: totals.call_count,
        errors: totals.error_count,
        rate: totals.compute_error_rate(),
    };
    let changes = report
        .revision_changes
        .iter()
        .map(|change| RevisionChangeJson {
            server: &change.server,
            consumer: &change.consumer,
            revision: &change.revision,
            before: to_error_rate(change.before),
            after: to_error_rate(change.after),
        });
    UsageDocument {
        format: JSON_FORMAT_VERSION,
        usage: rows.collect(),
        error_rates: changes.collect(),
        logs: report.log_coverage.iter().collect(),
    }
}

fn format_text(report: &UsageReport) -> String {
    let mut text = String::new();
    if !report.rows.is_empty() {
        text += &format_table(
            USAGE_HEADINGS,
            report
                .rows
                .iter()
                .map(|(key, row)| format_usage_row(key, row)),
        );
        text.push('\n');
    }
    if !report.revision_changes.is_empty() {
        text += &format_table(
            CHANGE_HEADINGS,
            report.revision_changes.iter().map(format_change_row),
        );
        text.push('\n');
    }
    for coverage in &report.log_coverage {
        text += &format_line(&coverage.format_sentence());
    }
    text
}

fn format_usage_row(key: &UsageKey, row: &UsageRow) -> [String; 9] {
    [
        format!("{}/{}", key.server, key.tool),
        key.consumer.clone(),
        format_revision(&key.revision),
        row.totals.call_count.to_string(),
        row.totals.error_count.to_string(),
        row.totals.retry_count.to_string(),
        format_last_call(&row.totals).unwrap_or_default(),
        format_argument_counts(&row.rejected_arguments),
        format_argument_counts(&row.defaulted_arguments),
    ]
}

fn format_change_row(change: &RevisionChange) -> [String; 5] {
    let format_error_rate = |totals: CallTotals| {
        format!(
            "{:.1}% of {}",
            100.0 * totals.compute_error_rate(),
            totals.call_count
        )
    };
    [
        change.server.clone(),
        change.consumer.clone(),
        format_revision(&change.revision),
        format_error_rate(change.before),
        format_error_rate(change.after),
    ]
}

fn format_revision(revision: &str) -> String {
    // The revision is empty, and so is not a digest, for a declared call that is not in the log.
    shorten_digest(revision).unwrap_or_else(|| "(declared)".to_owned())
}

fn format_argument_counts(call_counts: &BTreeMap<String, u64>) -> String {
    let counts: Vec<_> = call_counts
        .iter()
        .map(|(pointer, call_count)| format!("{} ×{call_count}", pointer.trim_prefix('/')))
        .collect();
    counts.join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn declared_call_that_is_not_logged_has_no_revision_and_no_time() {
        let key = UsageKey {
            server: "crm".to_owned(),
            tool: "search".to_owned(),
            consumer: "agent".to_owned(),
            revision: String::new(),
        };
        let mut report = UsageReport::default();
        report.rows.insert(
            key,
            UsageRow {
                is_declared: true,
                ..UsageRow::default()
            },
        );
        assert_eq!(
            json!(build_document(&report)).to_string(),
            concat!(
                r#"{"format":1,"usage":[{"server":"crm","tool":"search","consumer":"agent","#,
                r#""revision":null,"declared":true,"calls":0,"errors":0,"retries":0,"#,
                r#""rejected":{},"defaulted":{},"last":null}],"error_rates":[],"logs":[]}"#
            )
        );
    }

    #[test]
    fn revision_change_has_the_error_rate_before_and_after() {
        let mut report = UsageReport::default();
        report.revision_changes.push(RevisionChange {
            server: "crm".to_owned(),
            consumer: "agent".to_owned(),
            revision: "r2".to_owned(),
            before: CallTotals::default(),
            after: CallTotals {
                call_count: 4,
                error_count: 1,
                ..CallTotals::default()
            },
        });
        assert_eq!(
            json!(build_document(&report).error_rates).to_string(),
            concat!(
                r#"[{"server":"crm","consumer":"agent","revision":"r2","#,
                r#""before":{"calls":0,"errors":0,"rate":0.0},"#,
                r#""after":{"calls":4,"errors":1,"rate":0.25}}]"#
            )
        );
    }
}
