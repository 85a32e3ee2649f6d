//! `toolkeel log`: shows the calls that gateways have served, with gaps in the log and drift.
//!
//! A *gateway* is `toolkeel run` or `toolkeel serve`. A *gap* is a period whose calls were not all
//! logged. *Drift* is a difference between a server's catalog and its approved *revision* in the
//! lock.
//!
//! A row aggregates the calls within one second that have a similar latency (a *bucket*) and the
//! same *dimensions*, such as the caller, the tool and the status.

use std::time::Duration;

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use toolkeel_report::{escape::escape_line, pluralize};
use toolkeel_store::{
    CallDimensions, CallLogRow, DriftRecord, LogGap,
    time::{format_timestamp, to_fractional_millis},
};
use toolkeel_workflow::{
    Context,
    monitoring::{CallLogReport, load_call_log},
};

use crate::{
    arguments::{Format, FormatArgs, parse_duration},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
};

/// The arguments of `toolkeel log`.
#[derive(Args)]
pub struct Arguments {
    /// The server whose log to show [default: all]
    server: Option<String>,
    /// How far back to read the log
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    since: Duration,
    /// The maximum number of rows of calls to show. The latest are kept
    #[arg(long, default_value_t = 200)]
    limit: u32,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct LogDocument<'a> {
    format: u8,
    calls: Vec<CallsJson<'a>>,
    gaps: Vec<GapJson>,
    drift: Vec<DriftJson<'a>>,
}

#[derive(Serialize)]
struct CallsJson<'a> {
    #[serde(flatten)]
    dimensions: &'a CallDimensions,
    time: String,
    calls: i64,
    latency_ms: f64,
}

/// A period with unlogged calls. `to` and `calls` are `null` if the gateway was killed.
#[derive(Serialize)]
struct GapJson {
    from: String,
    to: Option<String>,
    calls: Option<i64>,
}

#[derive(Serialize)]
struct DriftJson<'a> {
    server: &'a str,
    time: String,
    revision: &'a str,
    live: &'a str,
    findings: &'a Value,
}

/// Reads the log, and prints it.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let report = load_call_log(
        context,
        arguments.server.as_deref(),
        arguments.since,
        arguments.limit,
    )?;
    match arguments.output.format {
        Format::Text => console.print_text(&format_text(&report))?,
        Format::Json => console.print_json(&build_document(&report))?,
    }
    Ok(ExitStatus::Passed)
}

fn compute_mean_latency_ms(row: &CallLogRow) -> f64 {
    to_fractional_millis(row.bucket.compute_mean_latency())
}

fn build_document(report: &CallLogReport) -> LogDocument<'_> {
    let calls = report.calls.iter().map(|row| CallsJson {
        dimensions: &row.dimensions,
        time: format_timestamp(row.bucket.time),
        calls: row.bucket.call_count,
        latency_ms: compute_mean_latency_ms(row),
    });
    let gaps = report.gaps.iter().map(|gap| GapJson {
        from: format_timestamp(gap.started_at),
        to: gap.ended_at.map(format_timestamp),
        calls: gap.call_count,
    });
    let drift = report.drift.iter().map(|drift| DriftJson {
        server: &drift.server,
        time: format_timestamp(drift.observed_at),
        revision: &drift.revision,
        live: &drift.live_digest,
        findings: &drift.findings,
    });
    LogDocument {
        format: JSON_FORMAT_VERSION,
        calls: calls.collect(),
        gaps: gaps.collect(),
        drift: drift.collect(),
    }
}

/// Merges gaps, drift and calls by time. Within one second, they are printed in that order.
fn format_text(report: &CallLogReport) -> String {
    let gaps = report
        .gaps
        .iter()
        .map(|gap| (gap.started_at, describe_gap(gap)));
    let drift = report
        .drift
        .iter()
        .map(|drift| (drift.observed_at, describe_drift(drift)));
    let calls = report
        .calls
        .iter()
        .map(|row| (row.bucket.time, describe_calls(row)));
    let mut entries: Vec<_> = gaps.chain(drift).chain(calls).collect();
    if entries.is_empty() {
        return "The log has no entries in this period. \
                `toolkeel run` and `toolkeel serve` write the log.\n"
            .to_owned();
    }
    entries.sort_by_key(|(time, _)| *time);
    entries
        .iter()
        .map(|(time, text)| format!("{}  {}\n", format_timestamp(*time), escape_line(text)))
        .collect()
}

fn describe_calls(row: &CallLogRow) -> String {
    let CallDimensions {
        consumer,
        server,
        method,
        name,
        status,
        ..
    } = &row.dimensions;
    // A resource's URI may hold personal data, so the log has only the method.
    let name = if method.starts_with("resources/") {
        method
    } else {
        name
    };
    let latency_ms = compute_mean_latency_ms(row);
    let mut text = format!("{consumer}  {server}/{name}  {status}  {latency_ms:.1} ms");
    if row.bucket.call_count != 1 {
        text += &format!("  × {}", row.bucket.call_count);
    }
    text
}

fn describe_gap(gap: &LogGap) -> String {
    match (gap.ended_at, gap.call_count) {
        (Some(ended_at), Some(call_count)) => {
            format!(
                "gap: {call_count} calls until {} are not logged",
                format_timestamp(ended_at)
            )
        }
        _ => "gap: a gateway stopped writing here, and its last calls may be missing".to_owned(),
    }
}

fn describe_drift(drift: &DriftRecord) -> String {
    let finding_count = drift.findings.as_array().map_or(0, Vec::len);
    format!(
        "drift: {} differs from the lock in {}",
        drift.server,
        pluralize(finding_count, "finding")
    )
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    /// Builds a log with drift at second 1 and an open gap at second 2.
    fn build_report() -> CallLogReport {
        let drift = DriftRecord {
            server: "crm".to_owned(),
            revision: "r1".to_owned(),
            live_digest: "r2".to_owned(),
            observed_at: Timestamp::constant(1, 0),
            findings: json!([{}]),
        };
        let gap = LogGap {
            started_at: Timestamp::constant(2, 0),
            ended_at: None,
            call_count: None,
        };
        CallLogReport {
            calls: Vec::new(),
            gaps: vec![gap],
            drift: vec![drift],
        }
    }

    #[test]
    fn log_document_has_its_public_keys() {
        assert_eq!(
            json!(build_document(&build_report())).to_string(),
            concat!(
                r#"{"format":1,"calls":[],"#,
                r#""gaps":[{"from":"1970-01-01T00:00:02Z","to":null,"calls":null}],"#,
                r#""drift":[{"server":"crm","time":"1970-01-01T00:00:01Z","revision":"r1","#,
                r#""live":"r2","findings":[{}]}]}"#
            )
        );
    }

    #[test]
    fn text_is_ordered_by_time_across_kinds_of_entries() {
        let text = format_text(&build_report());
        assert_eq!(
            text.lines().next(),
            Some("1970-01-01T00:00:01Z  drift: crm differs from the lock in 1 finding")
        );
    }
}
