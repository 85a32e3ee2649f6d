//! The outcome of `replay` or `matrix`, and the statement of what it has not checked.
//!
//! Both commands run *cases* (tool calls) on the configured server (the *baseline*) and on its new
//! version (the *candidate*). A difference between their results is *announced* if the
//! configuration declares it as expected. A path in the replay settings that no result contains may
//! be misspelled, so it can make the outcome incomplete.

use serde_json::Value;
use toolkeel_replay::{ComparisonRunner, SkippedTool};
use toolkeel_rollout::Difference;

use super::ComparisonOptions;
use crate::outcome::Outcome;

/// What the results of `replay` and `matrix` have in common.
pub struct ComparisonSummary {
    /// The server's name.
    pub server: String,
    /// The overall result.
    pub outcome: Outcome,
    /// The number of cases with a difference that the configuration does not announce.
    pub failed_count: usize,
    /// The baseline's digests, in the form that a result's `_meta` has.
    pub baseline_digests: Value,
    /// The candidate's digests, in the same form.
    pub candidate_digests: Value,
    /// The result paths that the configuration declares and that no result had.
    pub unmatched_paths: Vec<String>,
    /// What was not checked, in sentences.
    pub caveats: Vec<String>,
}

/// How many cases ran, and how they ended.
#[derive(Clone, Copy)]
pub(super) struct CaseCounts {
    /// The cases that ran.
    pub total: usize,
    /// The cases whose result on the baseline shows how the server behaves.
    pub informative: usize,
    /// The cases with a difference that is not announced.
    pub failed: usize,
}

/// Returns whether any of `differences` is not announced in the configuration, which fails a case.
pub fn has_unexpected_difference(differences: &[Difference]) -> bool {
    differences
        .iter()
        .any(|difference| difference.expected_reason.is_none())
}

impl ComparisonSummary {
    /// Summarizes the cases that `runner` has run.
    pub(super) fn new(
        runner: &ComparisonRunner<'_>,
        options: &ComparisonOptions<'_>,
        counts: CaseCounts,
        skipped_tools: &[SkippedTool],
    ) -> Self {
        let unmatched_paths = runner.unmatched_paths();
        // If a tool was left out, an unmatched path may belong to that tool's results.
        let covers_every_tool = skipped_tools.is_empty() && options.tools.is_empty();
        let has_invalid_path = covers_every_tool && !unmatched_paths.is_empty();
        let [baseline_digests, candidate_digests] = runner.compute_digests();
        Self {
            server: options.server.to_owned(),
            outcome: decide_outcome(counts, has_invalid_path),
            failed_count: counts.failed,
            baseline_digests,
            candidate_digests,
            caveats: list_caveats(counts, skipped_tools, &unmatched_paths),
            unmatched_paths,
        }
    }
}

fn decide_outcome(counts: CaseCounts, has_invalid_path: bool) -> Outcome {
    if counts.failed > 0 {
        Outcome::Failed
    } else if counts.informative == 0 || has_invalid_path {
        Outcome::Incomplete
    } else {
        Outcome::Passed
    }
}

fn list_caveats(
    counts: CaseCounts,
    skipped_tools: &[SkippedTool],
    unmatched_paths: &[String],
) -> Vec<String> {
    let mut caveats = Vec::new();
    for group in skipped_tools.chunk_by(|left, right| left.reason == right.reason) {
        let names: Vec<_> = group
            .iter()
            .map(|skipped| format!("`{}`", skipped.tool))
            .collect();
        caveats.push(format!(
            "Skipped {}: {}.",
            names.join(", "),
            group[0].reason
        ));
    }

    if counts.total == 0 {
        caveats.push(
            "Nothing ran. Declare `effects = \"read\"` for the tools that only read, \
             or add `--sandbox` if both servers are sandboxes."
                .to_owned(),
        );
    } else if counts.informative == 0 {
        caveats.push(
            "No call has succeeded on the baseline. \
             Add a `[[cases]]` table with valid arguments to toolkeel.cases.toml."
                .to_owned(),
        );
    } else {
        for path in unmatched_paths {
            caveats.push(format!(
                "The declared path `{path}` occurs in no result, so it was not checked."
            ));
        }
    }
    caveats
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL_PASSED: CaseCounts = CaseCounts {
        total: 3,
        informative: 3,
        failed: 0,
    };

    #[test]
    fn comparison_without_differences_passes() {
        assert_eq!(decide_outcome(ALL_PASSED, false), Outcome::Passed);
    }

    #[test]
    fn failed_case_fails_the_comparison_even_with_an_invalid_path() {
        assert_eq!(
            decide_outcome(
                CaseCounts {
                    failed: 1,
                    ..ALL_PASSED
                },
                true
            ),
            Outcome::Failed
        );
    }

    #[test]
    fn comparison_without_an_informative_case_is_incomplete() {
        let counts = CaseCounts {
            informative: 0,
            ..ALL_PASSED
        };
        assert_eq!(decide_outcome(counts, false), Outcome::Incomplete);
    }

    #[test]
    fn comparison_with_an_invalid_path_is_incomplete() {
        assert_eq!(decide_outcome(ALL_PASSED, true), Outcome::Incomplete);
    }

    #[test]
    fn adjacent_tools_that_are_skipped_for_one_reason_share_a_caveat() {
        let skipped_tools = ["create", "delete"].map(|tool| SkippedTool {
            tool: tool.to_owned(),
            reason: "it writes".to_owned(),
        });
        assert_eq!(
            list_caveats(ALL_PASSED, &skipped_tools, &[]),
            ["Skipped `create`, `delete`: it writes."]
        );
    }
}
