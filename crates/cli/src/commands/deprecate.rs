//! `toolkeel deprecate`: shows a removal notice with the affected consumers, asks, and records it.
//!
//! A *consumer* is a named caller of the gateway. A *revision* is an approved version of a server's
//! catalog, and an *adapter* translates calls from one revision to another.
//!
//! [`LogCoverage`] states how much of the traffic the call log has, and so whether a caller without
//! logged calls has really made none.

use std::time::Duration;

use clap::Args;
use jiff::civil::Date;
use serde::Serialize;
use serde_json::Value;
use toolkeel_contract::Finding;
use toolkeel_monitor::{Dependent, LogCoverage};
use toolkeel_workflow::{
    Context,
    deprecate::{DeprecateOptions, DeprecationPlan, plan_deprecation},
};

use crate::{
    arguments::{Format, FormatArgs, TargetArgs, parse_duration},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::format_line,
};

/// The arguments of `toolkeel deprecate`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: TargetArgs,
    /// The tool, argument or revision that replaces it [default: the one that the adapters
    /// translate it to]
    #[arg(long = "use", value_name = "NEW")]
    replacement: Option<String>,
    /// The earliest removal date, as YYYY-MM-DD, such as 2027-03-31
    #[arg(long, value_name = "DATE")]
    until: Date,
    /// How far back `retire` searches the call log [default: 30d]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    window: Option<Duration>,
    /// The maximum number of calls in that window that `retire` accepts [default: 0]
    #[arg(long, value_name = "CALLS")]
    threshold: Option<u64>,
    /// Record the deprecation without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct DeprecateDocument<'a> {
    format: u8,
    server: &'a str,
    notice: String,
    #[serde(rename = "use")]
    replacement: Option<&'a str>,
    until: String,
    findings: Vec<&'a Finding>,
    calls: Vec<ExampleCallJson<'a>>,
    consumers: Vec<Value>,
    logs: [&'a LogCoverage; 1],
}

/// A call of the deprecated target, and its equivalent for the replacement if one is known.
#[derive(Serialize)]
struct ExampleCallJson<'a> {
    before: &'a Value,
    after: Option<&'a Value>,
}

/// Prints the notice, and records the deprecation if the user agrees.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = DeprecateOptions {
        target: arguments.target.as_spec(),
        replacement: arguments.replacement.as_deref(),
        removal_date: arguments.until,
        usage_window: arguments.window,
        max_calls: arguments.threshold,
    };
    let plan = plan_deprecation(context, &options)?;
    match arguments.output.format {
        Format::Text => console.print_text(&format_text(&plan))?,
        Format::Json => console.print_json(&build_document(&plan, arguments.until))?,
    }

    if let Some(tool) = &plan.unadapted_tool {
        let rename = format!(
            "{tool}={}",
            plan.deprecation.replacement.as_deref().unwrap_or("NEW")
        );
        console.print_notice(&format!(
            "warning: the newest revision is missing `{tool}`, and no adapter \
             translates its calls; \
             run {}",
            context.format_command(&["adapt", &plan.server, "--rename", &rename])
        ));
    }
    if !console.confirm(arguments.yes, "Record this in toolkeel.toml?")? {
        return Ok(ExitStatus::Failed);
    }
    plan.apply()?;
    console.print_notice(
        "Announced. Commit toolkeel.toml, and track the remaining callers with `toolkeel usage`.",
    );
    Ok(ExitStatus::Passed)
}

/// Returns the differences from the replacement that can affect a caller. Each of `migrations` is
/// the migration guide for one tool.
fn list_incompatibilities(plan: &DeprecationPlan) -> impl Iterator<Item = &Finding> {
    plan.migrations
        .iter()
        .flat_map(|migration| &migration.incompatibilities)
}

fn list_example_calls(plan: &DeprecationPlan) -> impl Iterator<Item = ExampleCallJson<'_>> {
    let calls = plan
        .migrations
        .iter()
        .flat_map(|migration| &migration.example_calls);
    calls.map(|(before, after)| ExampleCallJson {
        before,
        after: after.as_ref(),
    })
}

fn build_document(plan: &DeprecationPlan, removal_date: Date) -> DeprecateDocument<'_> {
    DeprecateDocument {
        format: JSON_FORMAT_VERSION,
        server: &plan.server,
        notice: plan.deprecation.format_notice(),
        replacement: plan.deprecation.replacement.as_deref(),
        until: removal_date.to_string(),
        findings: list_incompatibilities(plan).collect(),
        calls: list_example_calls(plan).collect(),
        consumers: plan.dependents.iter().map(Dependent::to_json).collect(),
        logs: [&plan.log_coverage],
    }
}

fn format_text(plan: &DeprecationPlan) -> String {
    let mut differences = String::new();
    for finding in list_incompatibilities(plan) {
        let tool = finding.subject.entry().map_or("", |(_, name)| name);
        differences += &format_line(&format!(
            "  {tool}: {}  [{}]",
            finding.message, finding.rule.id
        ));
    }
    let mut calls = String::new();
    for ExampleCallJson { before, after } in list_example_calls(plan) {
        let after = after.map_or("no equivalent call is known".to_owned(), Value::to_string);
        calls += &format_line(&format!("  before  {before}"));
        calls += &format_line(&format!("  after   {after}"));
    }
    let consumers: String = plan.dependents.iter().map(Dependent::to_line).collect();

    let mut text = format_line(&format!(
        "{}: {}",
        plan.server,
        plan.deprecation.format_notice()
    ));
    for (heading, lines) in [
        ("What differs:", differences),
        ("Calls:", calls),
        ("Consumers to notify:", consumers),
    ] {
        if !lines.is_empty() {
            text += &format!("\n{heading}\n{lines}");
        }
    }
    format!(
        "{text}\n{}",
        format_line(&plan.log_coverage.format_sentence())
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn deprecate_document_has_its_public_keys() {
        let document = DeprecateDocument {
            format: JSON_FORMAT_VERSION,
            server: "crm",
            notice: "text".to_owned(),
            replacement: None,
            until: "2027-03-31".to_owned(),
            findings: Vec::new(),
            calls: vec![ExampleCallJson {
                before: &Value::Bool(true),
                after: None,
            }],
            consumers: Vec::new(),
            logs: [&LogCoverage::default()],
        };
        assert_eq!(
            json!(document).to_string(),
            concat!(
                r#"{"format":1,"server":"crm","notice":"text","use":null,"until":"2027-03-31","#,
                r#""findings":[],"calls":[{"before":true,"after":null}],"consumers":[],"#,
                r#""logs":[{"server":"","calls":0,"since":null,"gaps":0,"conclusive":false,"#,
                r#""doubts":[]}]}"#
            )
        );
    }
}
