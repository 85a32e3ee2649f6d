//! `toolkeel status`: shows the state of each server at the monitor's last poll.
//!
//! The *monitor* polls each server for *drift*: a difference between its catalog and the approved
//! one. A server is *flapping* if its health or its catalog changes so often that alerts are
//! suppressed.
//!
//! *Pending* drift is not yet approved. Its *findings* are the individual changes, and its *impact*
//! lists the callers that they affect.

use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};
use toolkeel_contract::{ChangeClass, Finding, impact::Impact};
use toolkeel_monitor::{PendingDrift, ServerState, ServerStatus};
use toolkeel_report::{FailureThreshold, Report, escape::escape_line, format_table};
use toolkeel_workflow::{
    Context,
    monitoring::{ServerReport, load_server_reports},
};

use crate::{
    arguments::{Format, FormatArgs},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
};

const MAX_SUMMARY_BYTES: usize = 100;
const TABLE_HEADINGS: [&str; 6] = ["SERVER", "STATE", "CHECKED", "LATENCY", "CALLS IN 24 H", ""];

/// The arguments of `toolkeel status`.
#[derive(Args)]
#[command(
    after_help = "This command reads what `toolkeel serve` has recorded, and contacts no \
    server. To fail a build on drift, use `toolkeel check`."
)]
pub struct Arguments {
    /// Show only this server, with its findings
    server: Option<String>,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct StatusDocument<'a> {
    format: u8,
    servers: Vec<ServerJson<'a>>,
}

#[derive(Serialize)]
struct ServerJson<'a> {
    #[serde(flatten)]
    status: &'a ServerStatus,
    findings: &'a [Value],
    impact: &'a [Impact],
}

/// Prints the state of the servers. The exit status is 0 regardless of that state.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let is_json = arguments.output.format == Format::Json;
    // The text for all servers is only a table, so their findings are not loaded for it.
    let includes_findings = arguments.server.is_some() || is_json;
    let reports = load_server_reports(context, arguments.server.as_deref(), includes_findings)?;
    if is_json {
        let servers = reports.iter().map(|report| ServerJson {
            status: &report.status,
            findings: &report.pending_drift.findings,
            impact: &report.pending_drift.impact,
        });
        console.print_json(&StatusDocument {
            format: JSON_FORMAT_VERSION,
            servers: servers.collect(),
        })?;
        return Ok(ExitStatus::Passed);
    }

    console.print_text(&format_text(&reports))?;
    if reports
        .iter()
        .all(|report| report.status.state == ServerState::Unchecked)
    {
        console.print_notice(&format!(
            "The monitor runs inside {}.",
            context.format_command(&["serve"])
        ));
    }
    Ok(ExitStatus::Passed)
}

fn format_text(reports: &[ServerReport]) -> String {
    let mut text = format_table(
        TABLE_HEADINGS,
        reports.iter().map(|report| format_row(&report.status)),
    );
    for report in reports {
        if !report.pending_drift.findings.is_empty() {
            text += &format!("\n{}", build_drift_report(&report.pending_drift));
        }
    }
    if let Some(command) = reports
        .iter()
        .find_map(|report| report.status.suggested_command.as_ref())
    {
        text += &format!("\nNext, run `{}`.\n", escape_line(command));
    }
    text
}

fn format_row(status: &ServerStatus) -> [String; 6] {
    let flapping_suffix = if status.is_flapping { ", flapping" } else { "" };
    [
        status.server.clone(),
        format!("{}{flapping_suffix}", status.state.name()),
        status.last_polled_at.clone().unwrap_or_default(),
        status
            .latency_ms
            .map(|millis| format!("{millis:.1} ms"))
            .unwrap_or_default(),
        status.last_day.call_count.to_string(),
        truncate_summary(&status.summary),
    ]
}

fn truncate_summary(summary: &str) -> String {
    if summary.len() <= MAX_SUMMARY_BYTES {
        return summary.to_owned();
    }
    format!(
        "{}…",
        &summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)]
    )
}

/// Converts the stored findings into a report, so that they are printed as `check` prints them.
fn build_drift_report(drift: &PendingDrift) -> Report {
    // `Patch` is the lowest class of change, which is the default threshold of `check`.
    let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Patch));
    report.findings = drift
        .findings
        .iter()
        .filter_map(Finding::from_json)
        .collect();
    if let Some(summary) = &drift.log_coverage {
        // The text of a report has only the sentence, and not the figures.
        report.log_coverage.push((summary.clone(), json!({})));
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_at_the_limit_is_not_truncated() {
        let summary = "a".repeat(MAX_SUMMARY_BYTES);
        assert_eq!(truncate_summary(&summary), summary);
    }

    #[test]
    fn long_summary_is_truncated_at_a_character_boundary() {
        // `€` is 3 bytes, so 33 of them are the most that fit in `MAX_SUMMARY_BYTES`.
        assert_eq!(truncate_summary(&"€".repeat(40)), "€".repeat(33) + "…");
    }
}
