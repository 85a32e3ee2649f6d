//! The result of the matrix, which is part of the JSON output.
//!
//! The *matrix* runs each *case* (one test call) on the *baseline*, which is the current server,
//! and on the *candidate*, which is its next release. The *old* client is written for the baseline,
//! and the *new* one for the candidate. A *probe* reads a server's state, to measure side effects.
//!
//! The purpose is to show, before a release, whether existing clients still work on the new server,
//! and whether updated clients do. A side effect is *forbidden* if the call is a read or a dry run,
//! or if its case expects no effect. A *consumer* is a named caller.

use serde::Serialize;
use serde_json::{Map, Value};
use toolkeel_rollout::{CallOutcome, Case, CaseSource, Difference, Fixture};

use crate::{
    probes::CallObservation, runner::ComparisonRunner, selection::SkippedTool, tool::ComparedTool,
};

/// The result of the matrix.
#[derive(Debug, Default, Serialize)]
pub struct MatrixReport {
    /// One row for each case, in the order in which they ran.
    pub rows: Vec<MatrixRow>,
    /// The tools that were not called, or of which no call succeeded on the baseline.
    pub skipped: Vec<SkippedTool>,
    /// The names of the probes that measured side effects.
    pub probes: Vec<String>,
}

/// The results of one case in the three combinations of client and server.
#[derive(Debug, Serialize)]
pub struct MatrixRow {
    /// The tool's name on the baseline.
    pub tool: String,
    /// The kind of input or fault that the row tests.
    pub fixture: Fixture,
    /// The name of the case, if it was written by hand.
    pub name: Option<String>,
    /// The consumer as which the calls were made.
    pub consumer: Option<String>,
    /// The arguments that the old client sent.
    pub arguments: Map<String, Value>,
    /// The old client's call of the baseline.
    pub old_on_old: MatrixCell,
    /// The old client's call of the candidate.
    pub old_on_new: MatrixCell,
    /// The new client's call of the candidate.
    pub new_on_new: MatrixCell,
    /// How the candidate differs, including the differences that are expected.
    pub differences: Vec<Difference>,
}

/// The result of one call.
#[derive(Debug, Serialize)]
pub struct MatrixCell {
    /// How the call ended.
    pub outcome: CallOutcome,
    /// The error code, if the call ended in an error that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The change of the state: `{}` if nothing has changed, and `None` without a probe.
    pub effect: Option<Value>,
}

impl MatrixCell {
    fn from_run(run: &CallObservation, tool: &ComparedTool) -> Self {
        let outcome = run.response.outcome;
        let code = if outcome == CallOutcome::Error {
            run.response.find_error_code(tool.get_error_policy())
        } else {
            None
        };
        Self {
            outcome,
            code,
            effect: run.effect.clone(),
        }
    }
}

/// The calls from which a row is built.
pub(super) struct RowRuns {
    /// The old client's call of the baseline.
    pub old_on_old: CallObservation,
    /// The old client's call of the candidate.
    pub old_on_new: CallObservation,
    /// The new client's call of the candidate.
    pub new_on_new: CallObservation,
}

impl ComparisonRunner<'_> {
    /// Builds the row of `case`, and adds any forbidden side effects to its `differences`.
    pub(super) fn build_row(
        &self,
        tool: &ComparedTool,
        fixture: Fixture,
        case: &Case,
        runs: &RowRuns,
        mut differences: Vec<Difference>,
    ) -> MatrixRow {
        for candidate_run in [&runs.old_on_new, &runs.new_on_new] {
            differences.extend(self.find_forbidden_effect(
                tool,
                case,
                &runs.old_on_old,
                candidate_run,
            ));
        }
        MatrixRow {
            tool: tool.name.clone(),
            fixture,
            name: if case.source == CaseSource::Manual {
                case.name.clone()
            } else {
                None
            },
            consumer: case.consumer.clone(),
            arguments: case.arguments.clone(),
            old_on_old: MatrixCell::from_run(&runs.old_on_old, tool),
            old_on_new: MatrixCell::from_run(&runs.old_on_new, tool),
            new_on_new: MatrixCell::from_run(&runs.new_on_new, tool),
            differences: self.mark_expected_differences(tool, differences),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn matrix_row_keeps_its_output_keys() {
        let row = MatrixRow {
            tool: "search".to_owned(),
            fixture: Fixture::Disconnect,
            name: None,
            consumer: None,
            arguments: Map::new(),
            old_on_old: MatrixCell {
                outcome: CallOutcome::Ok,
                code: None,
                effect: Some(json!({})),
            },
            old_on_new: MatrixCell {
                outcome: CallOutcome::Error,
                code: Some("E1".into()),
                effect: None,
            },
            new_on_new: MatrixCell {
                outcome: CallOutcome::Ok,
                code: None,
                effect: None,
            },
            differences: Vec::new(),
        };
        let expected = concat!(
            r#"{"tool":"search","fixture":"connection-cut","name":null,"consumer":null,"#,
            r#""arguments":{},"old_on_old":{"outcome":"ok","effect":{}},"#,
            r#""old_on_new":{"outcome":"error","code":"E1","effect":null},"#,
            r#""new_on_new":{"outcome":"ok","effect":null},"differences":[]}"#,
        );
        assert_eq!(json!(row).to_string(), expected);
    }
}
