//! `toolkeel wrap score`: grades any wrapper on how reliably it would detect that it is stale.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools. It is *stale* if the
//! installed program no longer matches them.
//!
//! At grade 1, a wrapper states the program version that it was written for. At grade 2, its
//! results and errors expose staleness. At grade 3, it has a tool that compares it with the
//! installed program. A criterion is *unobserved* if no call was made that could show whether it is
//! met.

use clap::{Args, value_parser};
use serde::Serialize;
use serde_json::Value;
use toolkeel_report::format_table;
use toolkeel_workflow::{
    Context,
    wrap::{ScoreReport, score_wrapper},
};
use toolkeel_wrap::{Criterion, Score};

use crate::{
    arguments::{Format, FormatArgs, SOURCE_HELP},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::format_variant,
};

/// The arguments of `toolkeel wrap score`.
#[derive(Args)]
#[command(after_help = SOURCE_HELP)]
pub struct Arguments {
    /// The SOURCE of the wrapper, or a wrapper file
    source: String,
    /// Also call this tool with these arguments, to inspect its result. It can be repeated
    #[arg(long, value_name = "TOOL[=JSON]", value_parser = parse_call)]
    call: Vec<(String, Value)>,
    /// Exit with status 1 if the grade is below this one
    #[arg(
        long,
        value_name = "GRADE",
        default_value_t = 0,
        value_parser = value_parser!(u8).range(..=3)
    )]
    min: u8,
    #[command(flatten)]
    output: FormatArgs,
}

fn parse_call(text: &str) -> Result<(String, Value), &'static str> {
    let (tool, arguments_json) = text.split_once('=').unwrap_or((text, "{}"));
    match serde_json::from_str(arguments_json) {
        Ok(arguments @ Value::Object(_)) => Ok((tool.to_owned(), arguments)),
        _ => Err("expected a tool's name, and after `=` its arguments as a JSON object"),
    }
}

#[derive(Serialize)]
struct ScoreDocument<'a> {
    format: u8,
    #[serde(rename = "score")]
    grade: usize,
    #[serde(rename = "points")]
    criteria: &'a [Criterion],
    #[serde(rename = "next")]
    next_requirements: &'a [&'a str],
    #[serde(rename = "unobserved")]
    unobserved_criteria: &'a [&'a str],
}

impl<'a> From<&'a ScoreReport> for ScoreDocument<'a> {
    fn from(report: &'a ScoreReport) -> Self {
        Self {
            format: JSON_FORMAT_VERSION,
            grade: report.grade,
            criteria: &report.criteria,
            next_requirements: &report.next_requirements,
            unobserved_criteria: &report.unobserved_criteria,
        }
    }
}

/// Scores the wrapper, and prints each criterion.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let report = score_wrapper(context, &arguments.source, &arguments.call)?;
    match arguments.output.format {
        Format::Text => console.print_text(&format_text(&report))?,
        Format::Json => console.print_json(&ScoreDocument::from(&report))?,
    }
    Ok(if report.grade < usize::from(arguments.min) {
        ExitStatus::Failed
    } else {
        ExitStatus::Passed
    })
}

fn format_text(report: &ScoreReport) -> String {
    let grade = report.grade;
    let rows = report.criteria.iter().map(|criterion| {
        [
            criterion.grade.to_string(),
            criterion.id.to_owned(),
            format_variant(&criterion.status),
        ]
    });
    let table = format_table(["GRADE", "CRITERION", "STATUS"], rows);
    let mut text = format!("{table}\nScore: {grade} of {}.\n", Score::MAX_GRADE);

    if !report.next_requirements.is_empty() {
        text += &format!(
            "Grade {} needs {}.\n",
            grade + 1,
            report.next_requirements.join(", and ")
        );
    }
    // A wrapper returns the error code `SCHEMA_STALE` if the program rejects an unknown option.
    if !report.unobserved_criteria.is_empty() {
        text += &format!(
            "Could not observe: {}. `--call TOOL=JSON` shows a result; to see `SCHEMA_STALE`, \
             name a call that the program rejects.\n",
            report.unobserved_criteria.join(", ")
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn call_without_arguments_gets_an_empty_object() {
        assert_eq!(parse_call("status"), Ok(("status".to_owned(), json!({}))));
    }

    #[test]
    fn call_whose_arguments_are_not_an_object_is_rejected() {
        assert!(parse_call("status=[1]").is_err());
    }

    #[test]
    fn score_document_has_its_public_keys() {
        let report = ScoreReport {
            grade: 1,
            criteria: Vec::new(),
            next_requirements: vec!["a health tool"],
            unobserved_criteria: Vec::new(),
        };
        assert_eq!(
            json!(ScoreDocument::from(&report)).to_string(),
            r#"{"format":1,"score":1,"points":[],"next":["a health tool"],"unobserved":[]}"#
        );
    }
}
