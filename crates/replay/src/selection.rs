//! Selects the tools that may be called, and generates cases for them.
//!
//! A *case* is one test call, which runs on the *baseline* (the current server) and on the
//! *candidate* (its next release). Tools that may write are called only if both are *sandboxes*. A
//! *consumer* is an identity in the case file, whose attributes supply a tool's *bound* arguments.

use std::rc::Rc;

use serde::Serialize;
use toolkeel_contract::{
    Effects, Section,
    tool::{get_input_schema, get_task_support, remove_argument},
};
use toolkeel_rollout::{Case, CaseSource, ExampleValues, Fixture};

use crate::{
    policy::ConsumerGrants,
    runner::ComparisonRunner,
    tool::{ComparedTool, Side},
};

/// Cases for a tool with bound arguments are generated for at most this many consumers.
const MAX_CONSUMERS_PER_TOOL: usize = 2;

/// A tool that was not compared, or only in part.
#[derive(Debug, Serialize)]
pub struct SkippedTool {
    /// The tool's name on the baseline.
    pub tool: String,
    /// Why it was skipped.
    pub reason: String,
}

/// The tools of the baseline, divided by whether they may be called.
#[derive(Default)]
pub(crate) struct ToolSelection {
    /// The tools to call, in order.
    pub tools: Vec<Rc<ComparedTool>>,
    /// The tools that must not be called.
    pub skipped: Vec<SkippedTool>,
}

impl ComparisonRunner<'_> {
    /// Selects among `tool_names`, or among all tools if that is empty.
    pub(crate) fn select_tools(&self, tool_names: &[String]) -> ToolSelection {
        let mut selection = ToolSelection::default();
        for name in self.baseline.catalog.entries(Section::Tools).keys() {
            if !tool_names.is_empty() && !tool_names.contains(name) {
                continue;
            }
            let Some(tool) = self.find_tool(name) else {
                continue;
            };
            let Some(reason) = self.find_skip_reason(&tool) else {
                selection.tools.push(tool);
                continue;
            };

            let mut reason = reason.to_owned();
            if self.iter_manual_cases(&tool).next().is_some() {
                reason.push_str(", so its written cases did not run");
            }
            selection.skipped.push(SkippedTool {
                tool: name.clone(),
                reason,
            });
        }

        // Read-only tools go first, starting with those without required arguments, because their
        // results provide ids for the arguments of the others.
        selection
            .tools
            .sort_by_key(|tool| (!tool.is_read_only, self.has_required_arguments(tool)));
        selection
    }

    /// Returns the cases of `tool` in the case file, whether written or recorded.
    pub(crate) fn iter_cases(&self, tool: &ComparedTool) -> impl Iterator<Item = &Case> {
        self.config
            .case_file
            .cases
            .iter()
            .filter(|case| case.tool == tool.name)
    }

    /// Returns the cases of `tool` that were written by hand.
    pub(crate) fn iter_manual_cases(&self, tool: &ComparedTool) -> impl Iterator<Item = &Case> {
        self.iter_cases(tool)
            .filter(|case| case.source == CaseSource::Manual)
    }

    /// Generates one case of `tool` for each fixture (a kind of test input) that its schema allows.
    ///
    /// Bound arguments come from consumers that have their attributes. Without such a consumer,
    /// they are generated like any other argument.
    pub(crate) fn generate_cases(
        &self,
        tool: &ComparedTool,
        examples: &ExampleValues,
    ) -> Vec<(Fixture, Case)> {
        let mut definition = self.get_definition(tool, Side::Baseline).clone();
        let mut consumers: Vec<_> = self
            .select_binding_consumers(tool)
            .into_iter()
            .map(Some)
            .collect();
        if consumers.is_empty() {
            consumers.push(None);
        } else {
            // The bound arguments are removed from the schema, so that no generated value conflicts
            // with the consumer's attribute.
            for binding in &tool.baseline_policy.bindings {
                remove_argument(&mut definition, &binding.argument);
            }
        }

        let fixtures = examples.generate_fixtures(get_input_schema(&definition));
        let mut cases = Vec::new();
        for consumer in consumers {
            for (fixture, arguments) in &fixtures {
                let case = Case {
                    name: Some(fixture.name().to_owned()),
                    tool: tool.name.clone(),
                    arguments: arguments.clone(),
                    consumer: consumer.cloned(),
                    source: CaseSource::Generated,
                    ..Case::default()
                };
                cases.push((*fixture, case));
            }
        }
        cases
    }

    /// Returns the first consumers that may call `tool`, or none if it has no bound arguments.
    fn select_binding_consumers(&self, tool: &ComparedTool) -> Vec<&String> {
        if tool.baseline_policy.bindings.is_empty() {
            return Vec::new();
        }
        let consumers = self.config.case_file.consumers.iter();
        consumers
            .filter(|(_, consumer)| {
                ConsumerGrants::new(consumer)
                    .as_permissions()
                    .find_missing_permission(&tool.baseline_policy)
                    .is_none()
            })
            .map(|(name, _)| name)
            .take(MAX_CONSUMERS_PER_TOOL)
            .collect()
    }

    fn find_skip_reason(&self, tool: &ComparedTool) -> Option<&'static str> {
        let baseline_definition = self.get_definition(tool, Side::Baseline);
        if !self.config.is_sandbox {
            if !tool.is_read_only {
                return Some("toolkeel.toml does not declare `effects = \"read\"`");
            }
            // The configuration's `read` may predate the candidate, which could then really write.
            let candidate_definition = self.get_definition(tool, Side::Candidate);
            if Effects::is_write_newly_declared(baseline_definition, candidate_definition) {
                return Some("the candidate declares it as a write");
            }
        }
        // An MCP *task* is an asynchronous call whose result is fetched later. The runner makes
        // only ordinary calls.
        (get_task_support(baseline_definition) == "required").then_some("it runs only as a task")
    }

    fn has_required_arguments(&self, tool: &ComparedTool) -> bool {
        let schema = get_input_schema(self.get_definition(tool, Side::Baseline));
        schema["required"]
            .as_array()
            .is_some_and(|names| !names.is_empty())
    }
}
