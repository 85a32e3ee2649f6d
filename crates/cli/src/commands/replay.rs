//! `toolkeel replay`: runs the same calls on a server and on its candidate.
//!
//! A *case* is one tool call. The *baseline* is the configured server, and the *candidate* is its
//! new version.
//!
//! Replay tests a release before it is deployed: a case fails if the two servers' results differ,
//! unless the configuration *announces* the difference, by declaring it as expected.

use std::{collections::HashSet, num::NonZero};

use clap::Args;
use serde_json::Value;
use toolkeel_replay::CaseResult;
use toolkeel_report::pluralize;
use toolkeel_workflow::{
    Context, Outcome,
    comparison::{ReplayResult, run_replay},
};

use crate::{
    arguments::{Format, FormatArgs},
    comparison::{ComparisonArgs, ComparisonDocument, describe_difference},
    console::Console,
    error::Error,
    exit_status::ExitStatus,
    text::format_lines,
};

const MAX_DIFFERENCES_PER_CASE: usize = 10;

/// The arguments of `toolkeel replay`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    comparison: ComparisonArgs,
    /// Also compare the latency of reads with this many concurrent calls
    #[arg(long, value_name = "CALLS", default_value = "1")]
    concurrency: NonZero<u16>,
    #[command(flatten)]
    output: FormatArgs,
}

/// Runs the cases, and prints the differences.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let result = run_replay(
        context,
        &arguments.comparison.as_options(),
        arguments.concurrency.get().into(),
    )?;
    match arguments.output.format {
        Format::Text => console.print_text(&format_text(&result))?,
        Format::Json => {
            console.print_json(&ComparisonDocument::new(&result.summary, &result.report))?;
        }
    }
    Ok(result.summary.outcome.into())
}

fn format_text(result: &ReplayResult) -> String {
    let ReplayResult { summary, report } = result;
    let mut lines = list_differences(&report.cases);
    if !lines.is_empty() {
        lines.push(String::new());
    }
    for tool in &report.untested {
        lines.push(format!(
            "No call to `{tool}` succeeded on the baseline, \
             so only its errors were compared. Write a case for it."
        ));
    }
    lines.extend_from_slice(&summary.caveats);

    let server = &summary.server;
    let cases = pluralize(report.cases.len(), "case");
    match summary.outcome {
        Outcome::Passed => lines.push(format!("Passed: {cases} of {server}.")),
        Outcome::Failed => lines.push(format!(
            "Failed: {} of {cases}. If a difference is intended, announce it under \
             `[[servers.{server}.replay.announced]]`.",
            summary.failed_count
        )),
        Outcome::Incomplete => {}
    }
    format_lines(&lines)
}

/// Returns the lines for each case with a difference. One defect shows in many cases, so each
/// combination of tool, kind and field is listed only for the first case that has it.
fn list_differences(cases: &[CaseResult]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut reported_keys = HashSet::new();
    for case in cases {
        let new_differences: Vec<_> = case
            .differences
            .iter()
            .filter(|difference| {
                reported_keys.insert((&case.tool, &difference.kind, &difference.field))
            })
            .collect();
        if new_differences.is_empty() {
            continue;
        }
        lines.push(describe_case(case));
        for difference in new_differences.iter().take(MAX_DIFFERENCES_PER_CASE) {
            lines.push(format!("  {}", describe_difference(difference)));
        }
        if new_differences.len() > MAX_DIFFERENCES_PER_CASE {
            lines.push(format!(
                "  and {} more",
                new_differences.len() - MAX_DIFFERENCES_PER_CASE
            ));
        }
    }
    lines
}

/// Formats a case as its call, followed by its name and its consumer if it has them.
fn describe_case(case: &CaseResult) -> String {
    let call = format!("{} {}", case.tool, Value::from(case.arguments.clone()));
    let consumer = case
        .consumer
        .as_ref()
        .map(|consumer| format!("as {consumer}"));
    let label = Vec::from_iter(case.name.clone().into_iter().chain(consumer)).join(", ");
    if label.is_empty() {
        call
    } else {
        format!("{call}  ({label})")
    }
}
