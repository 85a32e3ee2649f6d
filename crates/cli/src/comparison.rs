//! The arguments and the output that `replay` and `matrix` share.
//!
//! Both commands run *cases* (tool calls) on the configured server (the *baseline*) and on its new
//! version (the *candidate*). A difference is *announced* if the configuration declares it as
//! expected.
//!
//! `unmatched_paths` are the result paths that the configuration declares and no result had, so
//! they were not checked. `baseline` and `candidate` hold the digests that identify each release.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use toolkeel_rollout::Difference;
use toolkeel_workflow::{
    Outcome,
    comparison::{ComparisonOptions, ComparisonSummary},
};

use crate::console::JSON_FORMAT_VERSION;

/// The two servers to compare, and the cases to run on them.
#[derive(Args)]
pub struct ComparisonArgs {
    /// The name of a configured server
    server: String,
    /// The new version: a URL, stdio:COMMAND or a configured server [default: the server's
    /// `candidate` table]
    #[arg(long, value_name = "SOURCE")]
    candidate: Option<String>,
    /// The file of manually written cases [default: toolkeel.cases.toml]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Call only this tool. It can be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// Declare that both servers are sandboxes, so that tools which write are called too
    #[arg(long)]
    sandbox: bool,
}

impl ComparisonArgs {
    /// Returns the arguments in the form that the workflow takes.
    pub fn as_options(&self) -> ComparisonOptions<'_> {
        ComparisonOptions {
            server: &self.server,
            candidate: self.candidate.as_deref(),
            cases_file: self.cases.as_deref(),
            tools: &self.tools,
            is_sandbox: self.sandbox,
        }
    }
}

/// The JSON of a comparison: its summary, followed by the keys of `Details`.
#[derive(Serialize)]
pub struct ComparisonDocument<'a, Details> {
    format: u8,
    server: &'a str,
    passed: bool,
    #[serde(rename = "current")]
    baseline: &'a Value,
    candidate: &'a Value,
    unmatched_paths: &'a [String],
    #[serde(flatten)]
    details: Details,
}

impl<'a, Details> ComparisonDocument<'a, Details> {
    /// Creates the document. `details` must serialize as an object.
    pub fn new(summary: &'a ComparisonSummary, details: Details) -> Self {
        Self {
            format: JSON_FORMAT_VERSION,
            server: &summary.server,
            passed: summary.outcome == Outcome::Passed,
            baseline: &summary.baseline_digests,
            candidate: &summary.candidate_digests,
            unmatched_paths: &summary.unmatched_paths,
            details,
        }
    }
}

/// Describes one difference between two results. The text is not yet escaped.
pub fn describe_difference(difference: &Difference) -> String {
    let Difference {
        kind,
        field,
        message,
        expected_reason,
        ..
    } = difference;
    let mut text = format!("`{field}`: {message}");
    if let Some(reason) = expected_reason {
        text += &format!(" (announced: {reason})");
    }
    // Some differences, such as `latency`, have the same kind and field, which is then printed
    // once.
    if kind != field {
        text += &format!("  [{kind}]");
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn comparison_document_has_the_summary_before_the_details() {
        let summary = ComparisonSummary {
            server: "crm".to_owned(),
            outcome: Outcome::Incomplete,
            failed_count: 0,
            baseline_digests: json!({"contract": "c1"}),
            candidate_digests: json!({"contract": "c2"}),
            unmatched_paths: vec!["/total".to_owned()],
            caveats: Vec::new(),
        };
        assert_eq!(
            json!(ComparisonDocument::new(&summary, json!({"cases": []}))).to_string(),
            concat!(
                r#"{"format":1,"server":"crm","passed":false,"current":{"contract":"c1"},"#,
                r#""candidate":{"contract":"c2"},"unmatched_paths":["/total"],"cases":[]}"#
            )
        );
    }
}
