//! Finds the differences between the candidate's run of a call and the baseline's runs.
//!
//! The *baseline* is the current server, and the *candidate* is its next release. A *case* is one
//! test call. A run's *effect* is the change of the server's state, as shown by *probes*, which are
//! reads before and after the call.
//!
//! The baseline runs each call several times, because a value that varies among its own runs, such
//! as a timestamp, is noise and not a difference.
//!
//! `VersionPair::OldOnOld` is a call of the baseline by a client that is written for it. A *dry
//! run* is a call with an argument such as `dry_run: true`. An *identity mismatch* is a result
//! field, such as the tenant, that contradicts an attribute of the calling *consumer*.

use toolkeel_rollout::{Case, CaseConsumer, Difference, ResultComparator};

use crate::{
    call::CallSpec,
    probes::CallObservation,
    runner::ComparisonRunner,
    tool::{ComparedTool, Side, VersionPair},
};

/// How often a read-only call is repeated on the baseline to confirm a difference. An unordered
/// list of two items has the same order by chance half of the time, so a few runs are not enough.
const MAX_BASELINE_RETRIES: usize = 8;

impl ComparisonRunner<'_> {
    /// Returns the comparator for the results and effects of `tool`.
    pub(crate) fn build_comparator<'a>(&'a self, tool: &'a ComparedTool) -> ResultComparator<'a> {
        ResultComparator {
            settings: self.config.settings,
            error_policy: tool.get_error_policy(),
            output_schema: &self.get_definition(tool, Side::Candidate)["outputSchema"],
            // A write is not repeated often enough to show what varies, so values that look like
            // ids or timestamps count as noise.
            ignores_generated_values: !tool.is_read_only,
        }
    }

    /// Compares `candidate_run` with `baseline_runs`, which must not be empty.
    ///
    /// While the results of a read-only tool differ, the call is repeated on the baseline, first on
    /// another connection, and the new runs are appended to `baseline_runs`.
    pub(crate) async fn find_confirmed_differences(
        &self,
        call: &CallSpec<'_>,
        case: &Case,
        baseline_runs: &mut Vec<CallObservation>,
        candidate_run: &CallObservation,
    ) -> Vec<Difference> {
        let mut differences = self.find_differences(call, case, baseline_runs, candidate_run);
        if !call.tool.is_read_only {
            return differences;
        }

        // The repeated calls measure no effect, and are kept only if their outcome equals the first
        // run's, so they cannot refute these two kinds of difference.
        let may_be_noise =
            |difference: &Difference| !matches!(difference.kind.as_str(), "effect" | "outcome");
        for retry_index in 0..MAX_BASELINE_RETRIES {
            if !differences.iter().any(may_be_noise) {
                break;
            }
            // `baseline_control` is a second connection, which shows the values that differ between
            // processes of the same release.
            let target = if retry_index == 0 {
                &self.baseline_control
            } else {
                &self.baseline
            };
            let response = self
                .observe_call_on(target, VersionPair::OldOnOld, call)
                .await;
            if response.outcome == baseline_runs[0].response.outcome {
                baseline_runs.push(CallObservation {
                    response,
                    effect: None,
                });
            }
            differences = self.find_differences(call, case, baseline_runs, candidate_run);
        }
        differences
    }

    fn find_differences(
        &self,
        call: &CallSpec<'_>,
        case: &Case,
        baseline_runs: &[CallObservation],
        candidate_run: &CallObservation,
    ) -> Vec<Difference> {
        let tool = call.tool;
        let first_run = &baseline_runs[0];
        // A repeated write may conflict with the state that the first one left, as with a duplicate
        // key. It is comparable only if it ended in the same way.
        let is_like_first = |run: &CallObservation| {
            run.response.outcome == first_run.response.outcome
                && run.has_effect() == first_run.has_effect()
        };
        let comparable_runs: Vec<_> = baseline_runs
            .iter()
            .filter(|run| tool.is_read_only || is_like_first(run))
            .collect();

        let attributes = call
            .consumer
            .map(CaseConsumer::all_attributes)
            .unwrap_or_default();
        let mut differences = self
            .config
            .settings
            .find_identity_mismatches(&candidate_run.response, &attributes);

        let comparator = self.build_comparator(tool);
        let responses: Vec<_> = comparable_runs.iter().map(|run| &run.response).collect();
        differences.extend(comparator.compare_observations(&responses, &candidate_run.response));

        if let Some(difference) = self.find_forbidden_effect(tool, case, first_run, candidate_run) {
            differences.push(difference);
        } else if !tool.is_read_only
            && let Some(candidate_effect) = &candidate_run.effect
        {
            let effects: Vec<_> = comparable_runs
                .iter()
                .filter_map(|run| run.effect.as_ref())
                .collect();
            differences.extend(comparator.compare_effects(&effects, candidate_effect));
        }
        differences
    }

    /// Reports a call that has changed the state of either server, although it is a read, is a dry
    /// run, or is expected to have no effect.
    pub(crate) fn find_forbidden_effect(
        &self,
        tool: &ComparedTool,
        case: &Case,
        baseline_run: &CallObservation,
        candidate_run: &CallObservation,
    ) -> Option<Difference> {
        let call_description = if Case::is_dry_run(&case.arguments) {
            "a dry run"
        } else if tool.is_read_only {
            "a read"
        } else if case.expect.no_effect {
            "a call that should change nothing"
        } else {
            return None;
        };

        let runs = [
            (Side::Candidate, candidate_run),
            (Side::Baseline, baseline_run),
        ];
        // `reports_effects` tests whether the result itself declares a change, at the configured
        // `side_effects` path.
        let (side, violating_run) = runs.into_iter().find(|(_, run)| {
            run.has_effect() || self.config.settings.reports_effects(&run.response)
        })?;

        // An effect is an object whose keys are the names of the probes that have changed.
        let effect = violating_run.effect.as_ref();
        let probe_name = effect.and_then(|effect| effect.as_object()?.keys().next());
        let field = probe_name.map_or("effect".to_owned(), |name| format!("/{name}"));
        let message = format!(
            "{call_description} has changed state on the {}",
            side.label()
        );
        Some(Difference {
            candidate: effect.cloned(),
            ..Difference::new("effect", &field, message)
        })
    }

    /// Keeps the first difference of each kind and field, and adds the reason to those that the
    /// settings list as expected.
    pub(crate) fn mark_expected_differences(
        &self,
        tool: &ComparedTool,
        differences: Vec<Difference>,
    ) -> Vec<Difference> {
        let tool_names = [Side::Baseline, Side::Candidate].map(|side| tool.get_name(side));
        let mut distinct: Vec<Difference> = Vec::new();
        for mut difference in differences {
            let is_duplicate = distinct.iter().any(|earlier| {
                earlier.kind == difference.kind && earlier.field == difference.field
            });
            if !is_duplicate {
                let reason = self
                    .config
                    .settings
                    .find_expected_reason(tool_names, &difference);
                difference.expected_reason = reason.map(String::from);
                distinct.push(difference);
            }
        }
        distinct
    }
}
