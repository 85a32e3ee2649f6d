//! `matrix`: runs each fixture with old and new clients on the old and the new server, and reviews
//! the migration of each tool. A *fixture* is a call that tests one kind of success or failure.
//!
//! The *baseline* is the old server, and the *candidate* is the new one. A *probe* reads a server's
//! state before and after a call, to observe its side effect.
//!
//! The matrix shows whether clients written for the old release (*old clients*) keep working on the
//! new one, so that both can be served during a migration.

use std::collections::BTreeMap;

use serde_json::Value;
use toolkeel_contract::{Catalog, ChangeClass, Section, diff_catalogs, tool::get_input_schema};
use toolkeel_replay::{ComparisonRunner, MatrixReport, MatrixRow};
use toolkeel_rollout::CallOutcome;

use super::{
    ComparisonOptions,
    summary::{CaseCounts, ComparisonSummary, has_unexpected_difference},
    with_runner,
};
use crate::{context::Context, error::Error, sources::mask_catalog};

/// The result of [`run_matrix`].
pub struct MatrixResult {
    /// The outcome, and what was not checked.
    pub summary: ComparisonSummary,
    /// One row for each fixture. The rows of one tool are adjacent.
    pub report: MatrixReport,
    /// One review for each tool, in the order of the rows.
    pub reviews: Vec<ToolMigrationReview>,
}

/// How one tool has changed, and whether its two versions can be served side by side.
pub struct ToolMigrationReview {
    /// The tool's name on the baseline.
    pub tool: String,
    /// Its name on the candidate.
    pub candidate_name: String,
    /// Its changes above the class `patch`, each as `CLASS: MESSAGE`.
    pub changes: Vec<String>,
    /// The defaults of each argument that has one in either version.
    pub defaults: BTreeMap<String, ArgumentDefaults>,
    /// Whether both versions can coexist. It is `None` if no difference was observed, but no call
    /// of the tool succeeded or no probe was there to observe its effects.
    pub can_coexist: Option<bool>,
}

/// An argument's default in both versions. A version without a default has `null`.
#[derive(Debug, Default, PartialEq)]
pub struct ArgumentDefaults {
    /// The default on the baseline.
    pub old: Value,
    /// The default on the candidate.
    pub new: Value,
}

/// Runs the fixtures of each selected tool in every combination of client and server.
pub fn run_matrix(
    context: &Context,
    options: &ComparisonOptions<'_>,
) -> Result<MatrixResult, Error> {
    with_runner(context, options, async |runner, report_progress| {
        let report = runner.run_matrix(options.tools, report_progress).await?;
        let rows = &report.rows;
        let counts = CaseCounts {
            total: rows.len(),
            informative: rows
                .iter()
                .filter(|row| has_succeeded_on_baseline(row))
                .count(),
            failed: rows
                .iter()
                .filter(|row| has_unexpected_difference(&row.differences))
                .count(),
        };
        let summary = ComparisonSummary::new(runner, options, counts, &report.skipped);
        let reviews = review_tools(runner, &report);
        Ok(MatrixResult {
            summary,
            report,
            reviews,
        })
    })
}

fn has_succeeded_on_baseline(row: &MatrixRow) -> bool {
    row.old_on_old.outcome == CallOutcome::Ok
}

fn review_tools(runner: &ComparisonRunner<'_>, report: &MatrixReport) -> Vec<ToolMigrationReview> {
    let old = mask_catalog(runner.baseline.catalog.clone(), runner.config.secrets);
    let new = mask_catalog(runner.candidate.catalog.clone(), runner.config.secrets);
    let findings = diff_catalogs(&old, &new);

    let mut reviews = Vec::new();
    for rows in report.rows.chunk_by(|left, right| left.tool == right.tool) {
        let tool = &rows[0].tool;
        let candidate_name = runner.candidate_name(tool);
        let changes = findings
            .iter()
            .filter(|finding| finding.subject.entry() == Some((Section::Tools, tool)))
            .filter(|finding| finding.class() > ChangeClass::Patch)
            .map(|finding| format!("{}: {}", finding.class(), finding.message))
            .collect();
        // Equal results prove nothing about side effects without a probe, or if every call failed.
        let can_coexist = if rows
            .iter()
            .any(|row| has_unexpected_difference(&row.differences))
        {
            Some(false)
        } else if !report.probes.is_empty() && rows.iter().any(has_succeeded_on_baseline) {
            Some(true)
        } else {
            None
        };
        reviews.push(ToolMigrationReview {
            tool: tool.clone(),
            defaults: pair_defaults(get_tool(&old, tool), get_tool(&new, &candidate_name)),
            candidate_name,
            changes,
            can_coexist,
        });
    }
    reviews
}

/// Returns the definition of the tool `name`, or `null` if `catalog` does not have it.
fn get_tool<'a>(catalog: &'a Catalog, name: &str) -> &'a Value {
    catalog
        .entries(Section::Tools)
        .get(name)
        .unwrap_or_default()
}

fn pair_defaults(old_tool: &Value, new_tool: &Value) -> BTreeMap<String, ArgumentDefaults> {
    let mut defaults: BTreeMap<_, ArgumentDefaults> = BTreeMap::new();
    for (argument, default) in list_defaults(old_tool) {
        defaults.entry(argument.clone()).or_default().old = default.clone();
    }
    for (argument, default) in list_defaults(new_tool) {
        defaults.entry(argument.clone()).or_default().new = default.clone();
    }
    defaults
}

/// Returns each top-level argument of `tool` that has a default other than `null`.
fn list_defaults(tool: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let properties = get_input_schema(tool)["properties"]
        .as_object()
        .into_iter()
        .flatten();
    properties
        .map(|(name, schema)| (name, &schema["default"]))
        .filter(|(_, default)| !default.is_null())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_are_paired_for_arguments_that_have_one_in_either_version() {
        let old_tool =
            json!({"inputSchema": {"properties": {"limit": {"default": 10}, "query": {}}}});
        let new_tool =
            json!({"inputSchema": {"properties": {"limit": {}, "query": {"default": null}}}});
        let expected = ArgumentDefaults {
            old: json!(10),
            new: Value::Null,
        };
        assert_eq!(
            pair_defaults(&old_tool, &new_tool),
            [("limit".to_owned(), expected)].into()
        );
    }
}
