//! `toolkeel matrix`: tests old and new clients against the old and the new server.
//!
//! Each row is a *fixture*: a call that tests one kind of success or failure. Each column is a
//! client on a server, so `OLD ON NEW` is the old client on the new server (the *candidate*). A
//! *probe* reads a server's state before and after a call, to observe its side effect.
//!
//! The matrix shows whether clients written for the old release (*old clients*) keep working on the
//! new one, so that both can be served during a migration.

mod markdown;
mod rows;

use std::collections::BTreeMap;

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use toolkeel_replay::{MatrixReport, MatrixRow};
use toolkeel_report::{escape::escape_line, format_table, pluralize};
use toolkeel_workflow::{
    Context, Outcome,
    comparison::{MatrixResult, ToolMigrationReview, has_unexpected_difference, run_matrix},
};

use self::{
    markdown::format_review,
    rows::{describe_cell, describe_fixture, format_arguments, list_cells},
};
use crate::{
    arguments::PageFormat,
    comparison::{ComparisonArgs, ComparisonDocument, describe_difference},
    console::Console,
    error::Error,
    exit_status::ExitStatus,
    text::{format_line, format_lines},
};

const TABLE_HEADINGS: [&str; 6] = [
    "TOOL",
    "FIXTURE",
    "OLD ON OLD",
    "OLD ON NEW",
    "NEW ON NEW",
    "",
];

/// The arguments of `toolkeel matrix`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    comparison: ComparisonArgs,
    /// The output format. `markdown` gives a migration review
    #[arg(long, value_enum, default_value_t)]
    format: PageFormat,
}

/// The keys that follow the summary in the JSON document.
#[derive(Serialize)]
struct MatrixJson<'a> {
    #[serde(flatten)]
    report: &'a MatrixReport,
    tools: Vec<ReviewJson<'a>>,
}

#[derive(Serialize)]
struct ReviewJson<'a> {
    tool: &'a str,
    #[serde(rename = "heir")]
    candidate_name: &'a str,
    changes: &'a [String],
    /// The old and the new default of each argument.
    defaults: BTreeMap<&'a str, [&'a Value; 2]>,
    can_coexist: Option<bool>,
}

impl<'a> From<&'a ToolMigrationReview> for ReviewJson<'a> {
    fn from(review: &'a ToolMigrationReview) -> Self {
        let defaults = review
            .defaults
            .iter()
            .map(|(name, defaults)| (name.as_str(), [&defaults.old, &defaults.new]));
        Self {
            tool: &review.tool,
            candidate_name: &review.candidate_name,
            changes: &review.changes,
            defaults: defaults.collect(),
            can_coexist: review.can_coexist,
        }
    }
}

/// Runs the fixtures, and prints the matrix.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let result = run_matrix(context, &arguments.comparison.as_options())?;
    let conclusions = list_conclusions(&result);
    match arguments.format {
        PageFormat::Text => {
            console
                .print_text(&(format_rows(&result.report.rows) + &format_lines(&conclusions)))?;
        }
        PageFormat::Markdown => console.print_raw(&format_review(&result, &conclusions))?,
        PageFormat::Json => {
            let tools = result.reviews.iter().map(ReviewJson::from).collect();
            let details = MatrixJson {
                report: &result.report,
                tools,
            };
            console.print_json(&ComparisonDocument::new(&result.summary, details))?;
        }
    }
    Ok(result.summary.outcome.into())
}

/// Returns the sentences about what was not checked, and then the verdict if there is one.
fn list_conclusions(result: &MatrixResult) -> Vec<String> {
    let MatrixResult {
        summary, report, ..
    } = result;
    let mut conclusions = summary.caveats.clone();
    if report.probes.is_empty() && !report.rows.is_empty() {
        conclusions.push("Side effects were not checked: no probe is configured.".to_owned());
    }
    let fixtures = pluralize(report.rows.len(), "fixture");
    match summary.outcome {
        Outcome::Passed => conclusions.push(format!("Passed: {fixtures} of {}.", summary.server)),
        Outcome::Failed => {
            conclusions.push(format!("Failed: {} of {fixtures}.", summary.failed_count));
        }
        Outcome::Incomplete => {}
    }
    conclusions
}

/// Formats the table of outcomes, followed by the differences of each row.
fn format_rows(rows: &[MatrixRow]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let table_rows = rows.iter().map(|row| {
        let [old_on_old, old_on_new, new_on_new] = list_cells(row).map(describe_cell);
        let verdict = if has_unexpected_difference(&row.differences) {
            "FAILED"
        } else {
            ""
        };
        [
            row.tool.clone(),
            describe_fixture(row),
            old_on_old,
            old_on_new,
            new_on_new,
            verdict.to_owned(),
        ]
    });
    let mut text = format_table(TABLE_HEADINGS, table_rows) + "\n";

    for row in rows.iter().filter(|row| !row.differences.is_empty()) {
        text += &format_line(&format!(
            "{} {}  ({})",
            row.tool,
            format_arguments(row),
            describe_fixture(row)
        ));
        for difference in &row.differences {
            text += &format!("  {}\n", escape_line(&describe_difference(difference)));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolkeel_workflow::comparison::ArgumentDefaults;

    use super::*;

    #[test]
    fn review_json_has_the_candidate_name_as_heir_and_each_default_as_a_pair() {
        let review = ToolMigrationReview {
            tool: "search".to_owned(),
            candidate_name: "find".to_owned(),
            changes: Vec::new(),
            defaults: [(
                "limit".to_owned(),
                ArgumentDefaults {
                    old: json!(10),
                    new: Value::Null,
                },
            )]
            .into(),
            can_coexist: None,
        };
        assert_eq!(
            json!(ReviewJson::from(&review)).to_string(),
            concat!(
                r#"{"tool":"search","heir":"find","changes":[],"defaults":{"limit":[10,null]},"#,
                r#""can_coexist":null}"#
            )
        );
    }
}
