//! `replay`: runs manual, recorded and generated cases on the baseline and on the candidate.
//!
//! A *case* is one tool call: written by the user (*manual*), recorded by a gateway, or generated
//! from the tool's schema. The *baseline* is the configured server, and the *candidate* is its new
//! version. A case fails if their results differ in a way that the configuration does not declare
//! as expected.

use toolkeel_replay::{CaseResult, ReplayReport};
use toolkeel_rollout::{CallOutcome, CaseSource};

use super::{
    ComparisonOptions,
    summary::{CaseCounts, ComparisonSummary, has_unexpected_difference},
    with_runner,
};
use crate::{context::Context, error::Error};

/// The result of [`run_replay`].
pub struct ReplayResult {
    /// The outcome, and what was not checked.
    pub summary: ComparisonSummary,
    /// The result of each case.
    pub report: ReplayReport,
}

/// Runs the cases on both servers. A `concurrency` above 1 also compares the latency of reads with
/// that many calls in flight.
pub fn run_replay(
    context: &Context,
    options: &ComparisonOptions<'_>,
    concurrency: usize,
) -> Result<ReplayResult, Error> {
    with_runner(context, options, async |runner, report_progress| {
        let report = runner
            .run_replay(options.tools, concurrency, report_progress)
            .await?;
        let cases = &report.cases;
        let counts = CaseCounts {
            total: cases.len(),
            informative: cases.iter().filter(|case| is_informative(case)).count(),
            failed: cases
                .iter()
                .filter(|case| has_unexpected_difference(&case.differences))
                .count(),
        };
        let summary = ComparisonSummary::new(runner, options, counts, &report.skipped);
        Ok(ReplayResult { summary, report })
    })
}

/// Returns whether `case` shows how the baseline behaves. An error response counts only in a manual
/// case, which may be written to provoke it.
fn is_informative(case: &CaseResult) -> bool {
    // `Failed` means that no response arrived, unlike `Error`.
    let is_answered_manual_case =
        case.source == CaseSource::Manual && case.baseline != CallOutcome::Failed;
    case.baseline == CallOutcome::Ok || is_answered_manual_case
}
