//! `toolkeel adapt`: shows a change with an adapter for it, asks, and records both.
//!
//! An *adapter* is a list of declarative steps that translate calls and results between two
//! approved versions (*revisions*) of a server's catalog, so that existing callers keep working.
//!
//! A *step* is one edit of a call's arguments or of its result, such as moving a field. The
//! adapter's *coverage* divides the breaking changes into those that its steps resolve and the
//! rest.

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use toolkeel_contract::{Adapter, AdapterCoverage, ChangeClass, Finding};
use toolkeel_project::{ConfigEditor, LOCK_FILE};
use toolkeel_report::{FailureThreshold, Report, escape::escape_line, pluralize};
use toolkeel_workflow::{
    Context,
    adapt::{AdaptOptions, AdaptationPlan, AdapterProposal, plan_adaptation},
};

use crate::{
    arguments::{Format, FormatArgs},
    console::Console,
    error::Error,
    exit_status::ExitStatus,
    text::describe_table_change,
};

/// The arguments of `toolkeel adapt`.
#[derive(Args)]
pub struct Arguments {
    /// The name of a configured server
    server: String,
    /// Read the new catalog from this SOURCE, to approve it before it is deployed
    #[arg(long, value_name = "SOURCE")]
    from: Option<String>,
    /// Route the calls of the removed tool OLD to the tool NEW, if the rename is not detected. It
    /// can be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename)]
    rename: Vec<(String, String)>,
    /// Record the revision and the adapter without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: FormatArgs,
}

fn parse_rename(text: &str) -> Result<(String, String), &'static str> {
    let (old_name, new_name) = text.split_once('=').ok_or("expected OLD=NEW")?;
    Ok((old_name.to_owned(), new_name.to_owned()))
}

#[derive(Serialize)]
struct AdaptDocument<'a> {
    #[serde(flatten)]
    report: Value,
    adapter: Value,
    #[serde(rename = "unbridged")]
    unresolved_findings: &'a [Finding],
    #[serde(rename = "bridged")]
    resolved_finding_ids: Vec<String>,
}

/// Prints the changes and the adapter, and records them if the user agrees.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let server = &arguments.server;
    let options = AdaptOptions {
        server,
        source: arguments.from.as_deref(),
        renames: &arguments.rename,
    };
    let AdaptationPlan { report, proposal } = plan_adaptation(context, &options)?;
    // There is no proposal if the server failed or cannot be approved, and `report` says why.
    let Some(AdapterProposal {
        adapter,
        coverage,
        update,
    }) = proposal
    else {
        console.print_report(&report, arguments.output.format)?;
        return Ok(ExitStatus::from_report(&report));
    };

    match arguments.output.format {
        Format::Text => console.print_text(&format!(
            "{report}{}",
            format_proposal(server, &adapter, coverage)
        ))?,
        Format::Json => console.print_json(&AdaptDocument {
            report: report.to_json(),
            adapter: adapter.to_json(),
            unresolved_findings: &coverage.unresolved,
            resolved_finding_ids: coverage.resolved.iter().map(Finding::compute_id).collect(),
        })?,
    }
    // There is no update if the revision and its adapter are already recorded.
    let Some(update) = update else {
        return Ok(ExitStatus::Passed);
    };

    // Each tool's policy is a table in toolkeel.toml, which must follow a renamed tool or argument.
    for change in &update.table_changes {
        console.print_notice(&describe_table_change(change));
    }
    if !console.confirm(
        arguments.yes,
        &format!("Record this in toolkeel.toml and {LOCK_FILE}?"),
    )? {
        return Ok(ExitStatus::Failed);
    }
    let revision = update.revision.to_short_string();
    update.apply()?;
    console.print_notice(&format!(
        "Approved revision {revision} of {server}. Commit toolkeel.toml and {LOCK_FILE}."
    ));
    Ok(ExitStatus::Passed)
}

/// Formats the adapter as TOML, followed by the breaking changes that it does not resolve.
fn format_proposal(server: &str, adapter: &Adapter, coverage: AdapterCoverage) -> String {
    let resolved_count = coverage.resolved.len();
    let mut text = String::new();
    if !adapter.tools.is_empty() {
        text += &format!(
            "\nThis adapter is proved to resolve {resolved_count} of {}. \
             Check that each new name means what the old one did:\n\n",
            pluralize(
                resolved_count + coverage.unresolved.len(),
                "breaking change"
            )
        );
        for line in ConfigEditor::format_adapter(server, adapter).lines() {
            text += format!("  {}", escape_line(line)).trim_end();
            text.push('\n');
        }
    }

    if !coverage.unresolved.is_empty() {
        text += "\nNo step resolves these. The gateway rejects only the calls that they affect.\n\
                 You can add steps in toolkeel.toml, or name a renamed tool with \
                 `--rename OLD=NEW`:\n\n";
        // This report only formats the findings, and does not decide the exit status.
        let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Breaking));
        report.findings = coverage.unresolved;
        text += &report.format_findings();
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn adapt_document_appends_the_adapter_to_the_report() {
        let document = AdaptDocument {
            report: json!({"format": 1}),
            adapter: json!({}),
            unresolved_findings: &[],
            resolved_finding_ids: vec!["id".to_owned()],
        };
        assert_eq!(
            json!(document).to_string(),
            r#"{"format":1,"adapter":{},"unbridged":[],"bridged":["id"]}"#
        );
    }
}
