//! Verifies that an adapter is sound: that its steps introduce no break of their own.
//!
//! An *adapter* has steps that translate calls from an old *revision* (an approved catalog) to a
//! new one, and results back. A *break* is a breaking finding, and a *witness* is a call or result
//! that demonstrates it. An adapter that merely leaves an existing break unresolved is sound.

use serde_json::Value;
use toolkeel_schema::{SchemaMode, generate_sample};

use super::{
    Adapter, ResidualBreaks, Translation,
    step_check::{AdapterError, Direction, StepChecker},
};
use crate::{
    Catalog, Finding, RuleCategory, Section, Subject,
    rules::adapter::ADAPTER_UNSOUND,
    tool::{get_field, get_input_schema},
};

impl Adapter {
    /// Returns a finding for each tool whose translation from `old` to `new` is unsound.
    pub fn validate_steps(&self, old: &Catalog, new: &Catalog) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, translation) in &self.tools {
            if let Err(error) = verify_translation(old, new, name, translation) {
                findings.push(self.report_unsound_tool(name, error));
            }
        }
        findings
    }

    /// Builds a finding that is located at the adapter's definition in the project's files.
    pub(crate) fn report_unsound(&self, reason: &str) -> Finding {
        Finding {
            location: self.location.clone(),
            ..Finding::new(
                &ADAPTER_UNSOUND,
                format!("the adapter is unsound: {reason}"),
            )
        }
    }

    fn report_unsound_tool(&self, name: &str, error: AdapterError) -> Finding {
        let AdapterError {
            step,
            message,
            witness,
        } = error;
        let reason = match step {
            Some(step) => format!("{step} {message}"),
            None => message,
        };
        let is_result_step = step.is_some_and(|step| step.direction == Direction::Results);
        let witness_kind = if is_result_step {
            "new result"
        } else {
            "old call"
        };

        Finding {
            subject: Subject::Tool(name.to_owned()),
            evidence: witness
                .as_ref()
                .map(|witness| format!("counterexample: the {witness_kind} {witness}")),
            witness,
            ..self.report_unsound(&reason)
        }
    }
}

/// Verifies the translation of the tool `name`, and returns the breaks that it does not resolve,
/// with the paths of the old revision.
pub(super) fn verify_translation(
    old: &Catalog,
    new: &Catalog,
    name: &str,
    translation: &Translation,
) -> Result<Vec<Finding>, AdapterError> {
    let Some(old_tool) = old.tools().get(name) else {
        let message = "the old revision has no such tool".to_owned();
        return Err(AdapterError {
            step: None,
            message,
            witness: None,
        });
    };
    let new_name = translation.target_name(name);
    let build_missing_tool_error = || AdapterError {
        step: None,
        message: format!("the new revision has no `{new_name}`"),
        witness: generate_sample(get_input_schema(old_tool), SchemaMode::Request),
    };
    let new_tool = new
        .tools()
        .get(new_name)
        .ok_or_else(build_missing_tool_error)?;
    let compute_residual = |translation: &Translation| {
        ResidualBreaks::compute(Section::Tools, old, new, name, translation)
            .ok_or_else(build_missing_tool_error)
    };

    let argument_checker = StepChecker {
        direction: Direction::Arguments,
        source_schema: get_input_schema(old_tool),
        target_schema: get_input_schema(new_tool),
        steps: &translation.argument_steps,
    };
    let result_checker = StepChecker {
        direction: Direction::Results,
        source_schema: get_output_schema(new_tool),
        target_schema: get_output_schema(old_tool),
        steps: &translation.result_steps,
    };

    // The residual breaks are those that remain after the steps. The outer error is a missing tool,
    // and the inner one is a step that cannot be applied to its schema.
    let residual = compute_residual(translation)?.map_err(|failure| {
        let checker = if failure.mode == SchemaMode::Response {
            &result_checker
        } else {
            &argument_checker
        };
        checker.explain_step_error(failure.index, failure.error)
    })?;
    argument_checker.check_steps()?;
    result_checker.check_steps()?;
    if residual.breaks.is_empty() {
        return Ok(Vec::new());
    }

    // A break that also exists without the steps is not attributed to a step.
    let rename_only = Translation {
        rename: translation.rename.clone(),
        ..Translation::default()
    };
    let existing_breaks = compute_residual(&rename_only)?
        .map(|residual| residual.breaks)
        .unwrap_or_default();
    let checked_breaks = residual
        .breaks
        .into_iter()
        .map(|finding| match finding.rule.category {
            RuleCategory::Request => {
                argument_checker.check_residual_break(finding, &existing_breaks)
            }
            RuleCategory::Response => {
                result_checker.check_residual_break(finding, &existing_breaks)
            }
            _ => Ok(finding),
        });
    checked_breaks.collect()
}

/// Returns the tool's output schema, or the schema `true` if it has none.
fn get_output_schema(tool: &Value) -> &Value {
    get_field(tool, "outputSchema").unwrap_or(&Value::Bool(true))
}
