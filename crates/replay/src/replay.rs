//! The `replay` command: runs each case twice on the baseline and once on the candidate, as an
//! existing client would, and reports the differences.
//!
//! The *baseline* is the current server, and the *candidate* is its next release. A *case* is one
//! test call, which is written by hand, recorded by a gateway, or generated from the tool's schema
//! for a *fixture* (a kind of test input). A *probe* reads a server's state, to measure side
//! effects.
//!
//! The client is always one that is written for the baseline: `OldOnOld` calls the baseline, and
//! `OldOnNew` the candidate. Writes are executed and repeated, so `select_tools` returns a tool
//! that may write only if the user has declared both servers to be sandboxes.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::{Map, Value};
use toolkeel_rollout::{
    CallOutcome, Case, CaseSource, Difference, ExampleValues, Fixture, Observation,
};

use crate::{
    call::CallSpec,
    latency::find_slowdown,
    probes::ProbeSet,
    runner::ComparisonRunner,
    selection::{SkippedTool, ToolSelection},
    tool::{ComparedTool, VersionPair},
};

/// The result of one case. It is part of the JSON output.
#[derive(Debug, Serialize)]
pub struct CaseResult {
    /// The tool's name on the baseline.
    pub tool: String,
    /// The name of a written case, or the fixture of a generated one.
    pub name: Option<String>,
    /// Where the case came from.
    #[serde(rename = "origin")]
    pub source: CaseSource,
    /// The consumer as which the call was made.
    pub consumer: Option<String>,
    /// The arguments of the case.
    pub arguments: Map<String, Value>,
    /// How the call ended on the baseline.
    #[serde(rename = "current")]
    pub baseline: CallOutcome,
    /// How the call ended on the candidate.
    pub candidate: CallOutcome,
    /// How the candidate differs, including the differences that are expected.
    pub differences: Vec<Difference>,
}

/// The result of a replay. It is part of the JSON output.
#[derive(Debug, Default, Serialize)]
pub struct ReplayReport {
    /// The cases, in the order in which they ran.
    pub cases: Vec<CaseResult>,
    /// The tools that were not called.
    pub skipped: Vec<SkippedTool>,
    /// The tools of which no call succeeded on the baseline, so that only errors were compared.
    pub untested: Vec<String>,
    /// The names of the probes that measured side effects.
    pub probes: Vec<String>,
}

/// A group of a tool's cases. Each round is generated after the previous one has run, so that it
/// can use values from those results.
#[derive(Clone, Copy)]
enum Round {
    /// The written and the recorded cases.
    CaseFile,
    /// The generated call with only the required arguments.
    Minimal,
    /// The other generated calls.
    Remaining,
}

/// The key by which the cases of one tool are deduplicated.
#[derive(PartialEq, Eq, Hash)]
struct CaseKey {
    consumer: Option<String>,
    arguments: Value,
    is_cancelled: bool,
}

impl CaseKey {
    fn from_case(case: &Case) -> Self {
        Self {
            consumer: case.consumer.clone(),
            arguments: case.arguments.clone().into(),
            is_cancelled: case.cancel_after.is_some(),
        }
    }
}

/// The result of running one case on both servers.
struct CaseComparison {
    baseline_response: Observation,
    candidate_outcome: CallOutcome,
    differences: Vec<Difference>,
}

/// The state of a replay in progress.
struct ReplaySession<'a> {
    runner: &'a ComparisonRunner<'a>,
    probes: ProbeSet,
    concurrency: usize,
    on_case: &'a dyn Fn(&str),
    /// Values from the baseline's successful results, from which arguments are generated.
    examples: ExampleValues,
}

impl ComparisonRunner<'_> {
    /// Replays the cases of `tool_names`, or of all tools if that is empty.
    ///
    /// A `concurrency` above 1 adds a load test of read-only calls. `on_case` is called with the
    /// tool's name before each case. The error is a message that describes an invalid or failing
    /// probe.
    pub async fn run_replay(
        &self,
        tool_names: &[String],
        concurrency: usize,
        on_case: &dyn Fn(&str),
    ) -> Result<ReplayReport, String> {
        let ToolSelection { tools, skipped } = self.select_tools(tool_names);
        let probes = self.prepare_probes().await?;
        let mut report = ReplayReport {
            skipped,
            probes: probes.list_names(),
            ..ReplayReport::default()
        };
        let mut session = ReplaySession {
            runner: self,
            probes,
            concurrency,
            on_case,
            examples: ExampleValues::default(),
        };

        for tool in &tools {
            let results = session.replay_tool(tool).await?;
            if results.is_empty() {
                let reason = "no generated arguments match its schema; write a case".to_owned();
                report.skipped.push(SkippedTool {
                    tool: tool.name.clone(),
                    reason,
                });
            } else if results
                .iter()
                .all(|result| result.baseline != CallOutcome::Ok)
            {
                report.untested.push(tool.name.clone());
            }
            report.cases.extend(results);
        }
        Ok(report)
    }
}

impl ReplaySession<'_> {
    async fn replay_tool(&mut self, tool: &ComparedTool) -> Result<Vec<CaseResult>, String> {
        let mut results = Vec::new();
        let mut executed_calls = HashSet::new();
        for round in [Round::CaseFile, Round::Minimal, Round::Remaining] {
            for case in self.list_cases(tool, round) {
                let is_new_call = executed_calls.insert(CaseKey::from_case(&case));
                // A written case always runs, because it may have its own expectations.
                if is_new_call || case.source == CaseSource::Manual {
                    results.push(self.replay_case(tool, case, &results).await?);
                }
            }
        }
        Ok(results)
    }

    fn list_cases(&self, tool: &ComparedTool, round: Round) -> Vec<Case> {
        // `Remaining` generates the minimal call again, which `replay_tool` skips if it is a
        // duplicate. Only the `matrix` command sends an undeclared argument.
        let includes_fixture: fn(Fixture) -> bool = match round {
            Round::CaseFile => return self.runner.iter_cases(tool).cloned().collect(),
            Round::Minimal => |fixture| fixture == Fixture::OmittedOptionals,
            Round::Remaining => |fixture| fixture != Fixture::UnexpectedProperty,
        };
        let cases = self.runner.generate_cases(tool, &self.examples).into_iter();
        cases
            .filter(|(fixture, _)| includes_fixture(*fixture))
            .map(|(_, case)| case)
            .collect()
    }

    async fn replay_case(
        &mut self,
        tool: &ComparedTool,
        case: Case,
        earlier_results: &[CaseResult],
    ) -> Result<CaseResult, String> {
        (self.on_case)(&tool.name);
        let call = CallSpec {
            cancel_after: case.cancel_after.map(|delay| delay.0),
            ..self.runner.build_call_spec(tool, &case)
        };
        let CaseComparison {
            baseline_response,
            candidate_outcome,
            mut differences,
        } = self.compare_case(&call, &case).await?;

        let can_run_under_load =
            self.concurrency > 1 && tool.is_read_only && candidate_outcome == CallOutcome::Ok;
        // A generated case is run under load only if it is the tool's first that succeeds.
        let is_first_success = || {
            earlier_results
                .iter()
                .all(|result| result.candidate != CallOutcome::Ok)
        };
        if can_run_under_load && (case.source != CaseSource::Generated || is_first_success()) {
            differences.extend(
                self.runner
                    .compare_under_load(&call, self.concurrency)
                    .await,
            );
        }
        if baseline_response.outcome == CallOutcome::Ok {
            self.examples
                .collect_values(&tool.name, &baseline_response.value);
        }

        Ok(CaseResult {
            tool: tool.name.clone(),
            name: case.name,
            source: case.source,
            consumer: case.consumer,
            arguments: case.arguments,
            baseline: baseline_response.outcome,
            candidate: candidate_outcome,
            differences: self.runner.mark_expected_differences(tool, differences),
        })
    }

    async fn compare_case(
        &self,
        call: &CallSpec<'_>,
        case: &Case,
    ) -> Result<CaseComparison, String> {
        let runner = self.runner;
        // The candidate runs between the two baseline runs, so that a clock or a counter that has
        // advanced in the meantime shows as noise.
        let first_run = runner
            .run_call(&self.probes, VersionPair::OldOnOld, call)
            .await?;
        let mut candidate_run = runner
            .run_call(&self.probes, VersionPair::OldOnNew, call)
            .await?;
        let second_run = runner
            .run_call(&self.probes, VersionPair::OldOnOld, call)
            .await?;

        // The baseline's slower run is compared with the candidate's faster one, so that one slow
        // call is not reported as a regression.
        let baseline_latency = first_run.response.latency.max(second_run.response.latency);
        let max_slowdown = runner.config.settings.max_slowdown;
        let check_latency =
            |latency| find_slowdown("a call's time", baseline_latency, latency, max_slowdown);
        // A write is repeated on the candidate too, so that both servers stay in the same state. A
        // slow read is repeated because a first call may be slow.
        if !call.tool.is_read_only || check_latency(candidate_run.response.latency).is_some() {
            let repeat = runner
                .run_call(&self.probes, VersionPair::OldOnNew, call)
                .await?;
            candidate_run.response.latency =
                candidate_run.response.latency.min(repeat.response.latency);
        }

        let mut baseline_runs = vec![first_run, second_run];
        let mut differences = runner
            .find_confirmed_differences(call, case, &mut baseline_runs, &candidate_run)
            .await;
        differences.extend(check_latency(candidate_run.response.latency));
        differences.extend(
            case.expect
                .find_violations(&candidate_run.response, call.tool.get_error_policy()),
        );
        Ok(CaseComparison {
            baseline_response: baseline_runs.swap_remove(0).response,
            candidate_outcome: candidate_run.response.outcome,
            differences,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn replay_report_keeps_its_output_keys() {
        let result = CaseResult {
            tool: "search".to_owned(),
            name: None,
            source: CaseSource::Manual,
            consumer: None,
            arguments: Map::new(),
            baseline: CallOutcome::Ok,
            candidate: CallOutcome::Error,
            differences: Vec::new(),
        };
        let report = ReplayReport {
            cases: vec![result],
            skipped: vec![SkippedTool {
                tool: "send".to_owned(),
                reason: "text".to_owned(),
            }],
            ..ReplayReport::default()
        };
        let expected = concat!(
            r#"{"cases":[{"tool":"search","name":null,"origin":"written","consumer":null,"#,
            r#""arguments":{},"current":"ok","candidate":"error","differences":[]}],"#,
            r#""skipped":[{"tool":"send","reason":"text"}],"untested":[],"probes":[]}"#,
        );
        assert_eq!(json!(report).to_string(), expected);
    }
}
