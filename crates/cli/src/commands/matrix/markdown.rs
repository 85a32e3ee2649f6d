//! Formats the result of `matrix` as a migration review in Markdown, with a section for each tool.
//!
//! Each row is a *fixture*: a call that tests one kind of success or failure. A *probe* reads a
//! server's state before and after a call, to observe its side *effect*. A difference is
//! *announced* if the configuration declares it as expected.
//!
//! The matrix shows whether clients written for the old release (*old clients*) keep working on the
//! new one, so that both can be served during a migration.

use serde_json::Value;
use toolkeel_replay::{MatrixCell, MatrixRow};
use toolkeel_report::markdown::{format_code, format_message};
use toolkeel_workflow::comparison::{MatrixResult, ToolMigrationReview, has_unexpected_difference};

use super::rows::{
    describe_cell, describe_fixture, format_arguments, get_observed_effect, list_cells,
};
use crate::comparison::describe_difference;

const MAX_EFFECT_BYTES: usize = 300;

/// Formats the review. `conclusions` end with the verdict, and are printed in reverse so that it
/// comes first. A release's *contract* digest covers what a call means, and its *policy* digest
/// covers the tool policies that the gateway enforces.
pub fn format_review(result: &MatrixResult, conclusions: &[String]) -> String {
    let summary = &result.summary;
    let mut page = format!("# Migration review: {}\n\n", format_code(&summary.server));
    for conclusion in conclusions.iter().rev() {
        page += &format!("{}\n\n", format_message(conclusion));
    }

    page += "| | Contract | Policy |\n|---|---|---|\n";
    for (label, digests) in [
        ("Old", &summary.baseline_digests),
        ("New", &summary.candidate_digests),
    ] {
        let format_digest = |key: &str| format_code(digests[key].as_str().unwrap_or(""));
        page += &format!(
            "| {label} | {} | {} |\n",
            format_digest("contract"),
            format_digest("policy")
        );
    }

    let rows_by_tool = result
        .report
        .rows
        .chunk_by(|left, right| left.tool == right.tool);
    for (review, rows) in result.reviews.iter().zip(rows_by_tool) {
        page += &format_tool_changes(review);
        page += &format_fixtures(rows);
    }
    page
}

/// Formats a tool's heading, its verdict, its changes and its defaults.
fn format_tool_changes(review: &ToolMigrationReview) -> String {
    let mut heading = format_code(&review.tool);
    if review.candidate_name != review.tool {
        heading += &format!(", now {}", format_code(&review.candidate_name));
    }
    let verdict = match review.can_coexist {
        Some(true) => {
            "Both versions can coexist: old clients got the same results and effects, \
             except for the announced differences."
        }
        Some(false) => {
            "**The versions cannot coexist** until the differences below are fixed, \
             adapted or announced."
        }
        None => {
            "**Whether both can coexist is not known.** No difference was found, but a \
             conclusion requires a successful call and a probe."
        }
    };
    let mut text = format!("\n## {heading}\n\n{verdict}\n\n");
    for change in &review.changes {
        text += &format!("- {}\n", format_message(change));
    }

    if !review.defaults.is_empty() {
        text += "\n| Argument | Old default | New default |\n|---|---|---|\n";
    }
    for (argument, defaults) in &review.defaults {
        text += &format!(
            "| {} | {} | {} |\n",
            format_code(argument),
            format_default(&defaults.old),
            format_default(&defaults.new)
        );
    }
    text
}

fn format_default(default: &Value) -> String {
    if default.is_null() {
        "none".to_owned()
    } else {
        format_code(&default.to_string())
    }
}

/// Formats the table of one tool's rows, followed by their differences.
fn format_fixtures(rows: &[MatrixRow]) -> String {
    let mut text = "\n| Fixture | Old client, old server | Old client, new server \
                    | New client, new server |\n|---|---|---|---|\n"
        .to_owned();
    for row in rows {
        let verdict = if has_unexpected_difference(&row.differences) {
            "**Failed:** "
        } else {
            ""
        };
        text += &format!(
            "| {verdict}{} {} | {} |\n",
            format_message(&describe_fixture(row)),
            format_code(&format_arguments(row)),
            list_cells(row).map(format_cell).join(" | ")
        );
    }

    text.push('\n');
    for row in rows {
        for difference in &row.differences {
            text += &format!(
                "- {}: {}\n",
                format_message(&describe_fixture(row)),
                format_message(&describe_difference(difference))
            );
        }
    }
    text
}

fn format_cell(cell: &MatrixCell) -> String {
    let outcome = format_message(&describe_cell(cell));
    let Some(effect) = get_observed_effect(cell).map(Value::to_string) else {
        return outcome;
    };
    let end = effect.floor_char_boundary(MAX_EFFECT_BYTES);
    format!("{outcome}: {}", format_code(&effect[..end]))
}
