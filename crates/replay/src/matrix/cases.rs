//! Runs the matrix: first the written and generated cases of each tool, and then the faults, which
//! are injected into the first case that succeeded.
//!
//! The *matrix* runs each *case* (one test call) in three combinations: an old client on the
//! *baseline* (the current server), and an old and a new client on the *candidate* (its next
//! release). A *fixture* is the kind of input that a case tests, such as a missing argument. A
//! *probe* reads a server's state before and after a call, to measure its side effect.
//!
//! The purpose is to show, before a release, whether existing clients still work on the new server,
//! and whether updated clients do. The *faults* are expired credentials and a disconnect during the
//! call. An *adapter* translates an old client's arguments for the candidate, in *steps* such as
//! moving a field. A *bound* argument is filled in from an attribute of the case's *consumer* (its
//! named caller).

use serde_json::{Map, Value};
use toolkeel_contract::tool::get_input_schema;
use toolkeel_policy::adapter_chain::apply_adapter_steps;
use toolkeel_rollout::{Case, Difference, ExampleValues, Fixture};
use toolkeel_schema::{LenientValidator, SchemaMode};

use super::{
    faults::FaultInjector,
    report::{MatrixReport, MatrixRow, RowRuns},
};
use crate::{
    call::CallSpec,
    probes::{CallObservation, ProbeSet},
    runner::ComparisonRunner,
    selection::{SkippedTool, ToolSelection},
    tool::{ComparedTool, Side, VersionPair},
};

const NO_SUCCESS_REASON: &str =
    "no call succeeded on the baseline, so only errors were compared; add a `[[cases]]` table";

/// The state of a matrix run in progress.
struct MatrixSession<'a> {
    runner: &'a ComparisonRunner<'a>,
    probes: ProbeSet,
    on_case: &'a dyn Fn(&str),
    /// Values from the baseline's successful results, from which arguments are generated.
    examples: ExampleValues,
    report: MatrixReport,
}

impl ComparisonRunner<'_> {
    /// Runs the matrix for `tool_names`, or for all tools if that is empty.
    ///
    /// `on_case` is called with the tool's name before each case. The error is a message that
    /// describes an invalid or failing probe.
    pub async fn run_matrix(
        &self,
        tool_names: &[String],
        on_case: &dyn Fn(&str),
    ) -> Result<MatrixReport, String> {
        let ToolSelection { tools, skipped } = self.select_tools(tool_names);
        let probes = self.prepare_probes().await?;
        let mut session = MatrixSession {
            runner: self,
            report: MatrixReport {
                rows: Vec::new(),
                skipped,
                probes: probes.list_names(),
            },
            probes,
            on_case,
            examples: ExampleValues::default(),
        };
        for tool in &tools {
            session.run_tool(tool).await?;
        }
        Ok(session.report)
    }
}

impl MatrixSession<'_> {
    async fn run_tool(&mut self, tool: &ComparedTool) -> Result<(), String> {
        let cases = self.list_cases(tool);
        let mut first_success = None;
        for (fixture, case) in &cases {
            (self.on_case)(&tool.name);
            let (row, runs) = self.run_case(tool, *fixture, case).await?;
            self.report.rows.push(row);

            // Only a real call that is meant to succeed is a source of example values, and a
            // suitable case for the faults.
            let is_ordinary_call = !matches!(
                fixture,
                Fixture::DryRun | Fixture::MissingRequired | Fixture::WrongType
            );
            if is_ordinary_call && runs.old_on_old.is_ok() {
                self.examples
                    .collect_values(&tool.name, &runs.old_on_old.response.value);
                first_success.get_or_insert((case, runs));
            }
        }

        let Some((case, complete_runs)) = first_success else {
            let reason = NO_SUCCESS_REASON.to_owned();
            self.report.skipped.push(SkippedTool {
                tool: tool.name.clone(),
                reason,
            });
            return Ok(());
        };
        let injector = FaultInjector {
            runner: self.runner,
            probes: &self.probes,
            tool,
            case,
            new_client_arguments: self.build_new_client_arguments(tool, Fixture::Valid, case),
        };
        self.report
            .rows
            .extend(injector.run_expired_credentials_case().await?);
        self.report
            .rows
            .push(injector.run_disconnect_case(&complete_runs).await?);
        Ok(())
    }

    /// Lists the written cases of `tool`, followed by the generated ones.
    fn list_cases(&self, tool: &ComparedTool) -> Vec<(Fixture, Case)> {
        let mut cases = Vec::new();
        // A written case is known to work, so its values are preferred for the generated ones.
        let mut written_values = ExampleValues::default();
        for case in self.runner.iter_manual_cases(tool) {
            let fixture = if Case::is_dry_run(&case.arguments) {
                Fixture::DryRun
            } else {
                Fixture::Valid
            };
            written_values.collect_values(&tool.name, &case.arguments.clone().into());
            cases.push((fixture, case.clone()));
        }
        cases.extend(
            self.runner
                .generate_cases(tool, &written_values.with_fallback(&self.examples)),
        );
        cases
    }

    /// Runs one row. Each server gets two calls, so that both stay in the same state.
    async fn run_case(
        &self,
        tool: &ComparedTool,
        fixture: Fixture,
        case: &Case,
    ) -> Result<(MatrixRow, RowRuns), String> {
        let runner = self.runner;
        let call = runner.build_call_spec(tool, case);
        // A value that differs between the two baseline runs, such as a timestamp, is noise.
        let mut baseline_runs = vec![
            runner
                .run_call(&self.probes, VersionPair::OldOnOld, &call)
                .await?,
            runner
                .run_call(&self.probes, VersionPair::OldOnOld, &call)
                .await?,
        ];
        let old_on_new = runner
            .run_call(&self.probes, VersionPair::OldOnNew, &call)
            .await?;
        let new_client_arguments = self.build_new_client_arguments(tool, fixture, case);
        let new_client_call = CallSpec {
            arguments: &new_client_arguments,
            ..call
        };
        let new_on_new = runner
            .run_call(&self.probes, VersionPair::NewOnNew, &new_client_call)
            .await?;

        let mut differences = runner
            .find_confirmed_differences(&call, case, &mut baseline_runs, &old_on_new)
            .await;
        // `expect` has the assertions of a written case.
        differences.extend(
            case.expect
                .find_violations(&old_on_new.response, tool.get_error_policy()),
        );

        // The new client's arguments may differ from the old one's, so its result is not compared.
        // Its call only has to succeed if the input is valid and the baseline has accepted it.
        let is_valid_input = matches!(
            fixture,
            Fixture::Valid | Fixture::OmittedOptionals | Fixture::DryRun
        );
        if is_valid_input && baseline_runs.iter().all(CallObservation::is_ok) && !new_on_new.is_ok()
        {
            let outcome = new_on_new.response.outcome.name();
            let message = format!("the new client's own call ends in: {outcome}");
            differences.push(Difference::new("outcome", "outcome", message));
        }

        let runs = RowRuns {
            old_on_old: baseline_runs.swap_remove(0),
            old_on_new,
            new_on_new,
        };
        Ok((
            runner.build_row(tool, fixture, case, &runs, differences),
            runs,
        ))
    }

    /// Returns what a client of the candidate would send for the same purpose as `case`: the
    /// translated arguments, or else those that `fixture` generates from the candidate's schema.
    fn build_new_client_arguments(
        &self,
        tool: &ComparedTool,
        fixture: Fixture,
        case: &Case,
    ) -> Map<String, Value> {
        let schema = get_input_schema(self.runner.get_definition(tool, Side::Candidate));
        let mut translated = Value::Object(case.arguments.clone());
        apply_adapter_steps(&tool.translation.argument_steps, &mut translated);
        let validator = LenientValidator::new(schema, SchemaMode::Request);
        let has_unknown_property = || {
            let (_usage, unknown_property) = validator.collect_usage(&translated);
            unknown_property.is_some()
        };
        let is_valid = validator.validate(&translated).is_ok() && !has_unknown_property();

        // An adapter may fill in arguments that a new client would omit.
        let may_have_added_arguments =
            fixture == Fixture::OmittedOptionals && !tool.translation.argument_steps.is_empty();
        // A case with a consumer may be invalid only because its bound arguments are still missing.
        let is_unusable = !is_valid && case.consumer.is_none();
        if may_have_added_arguments || is_unusable {
            let mut generated = self.examples.generate_fixtures(schema).into_iter();
            if let Some((_, mut arguments)) = generated.find(|(kind, _)| *kind == fixture) {
                // A generated value for a bound argument would conflict with the consumer's.
                if case.consumer.is_some() {
                    arguments.retain(|name, _| !tool.candidate_policy.is_bound(name));
                }
                return arguments;
            }
        }
        translated.as_object().cloned().unwrap_or_default()
    }
}
