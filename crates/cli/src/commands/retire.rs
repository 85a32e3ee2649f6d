//! `toolkeel retire`: shows what blocks a removal, and records the removal if nothing does.
//!
//! To *retire* a tool, an argument or a *revision* (an approved version of a server's catalog) is
//! to stop serving it. A *blocker* is a reason not to, such as a caller that still uses it.
//!
//! [`LogCoverage`] states how much of the traffic the call log has, and so whether a caller without
//! logged calls has really made none.

use clap::{Args, builder::NonEmptyStringValueParser};
use serde::Serialize;
use serde_json::Value;
use toolkeel_contract::DeprecationTarget;
use toolkeel_monitor::{Dependent, LogCoverage};
use toolkeel_project::{ARCHIVE_FILE, LOCK_FILE};
use toolkeel_workflow::{
    Context,
    retire::{RetirementPlan, plan_retirement},
};

use crate::{
    arguments::{Format, FormatArgs, TargetArgs},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::format_line,
};

/// The arguments of `toolkeel retire`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: TargetArgs,
    /// Retire it even if something blocks that, and record this reason
    #[arg(
        long = "override",
        value_name = "REASON",
        value_parser = NonEmptyStringValueParser::new()
    )]
    override_reason: Option<String>,
    /// Record the retirement without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct RetireDocument<'a> {
    format: u8,
    passed: bool,
    #[serde(rename = "obstacles")]
    blockers: &'a [String],
    consumers: Vec<Value>,
    logs: [&'a LogCoverage; 1],
}

/// Prints the blockers, and records the retirement if it is allowed and the user agrees.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let plan = plan_retirement(
        context,
        arguments.target.as_spec(),
        arguments.override_reason.as_deref(),
    )?;
    match arguments.output.format {
        Format::Text => console.print_text(&format_text(&plan))?,
        Format::Json => console.print_json(&RetireDocument {
            format: JSON_FORMAT_VERSION,
            passed: plan.is_allowed(),
            blockers: &plan.blockers,
            consumers: plan.dependents.iter().map(Dependent::to_json).collect(),
            logs: [&plan.log_coverage],
        })?,
    }
    if !plan.is_allowed() || !console.confirm(arguments.yes, "Retire it?")? {
        return Ok(ExitStatus::Failed);
    }

    let changed_files = match plan.target() {
        DeprecationTarget::Revision(_) => format!("{LOCK_FILE}, {ARCHIVE_FILE} and toolkeel.toml"),
        _ => "toolkeel.toml".to_owned(),
    };
    plan.apply()?;
    console.print_notice(&format!("Retired. Commit {changed_files}."));
    Ok(ExitStatus::Passed)
}

fn format_text(plan: &RetirementPlan) -> String {
    let subject = format!("{} of {}", plan.target(), plan.server());
    let verdict = if plan.blockers.is_empty() {
        format!(
            "Nothing blocks retiring {subject}. {}.",
            plan.log_coverage.format_sentence()
        )
    } else if plan.is_allowed() {
        format!("The override retires {subject}, although:")
    } else {
        format!("It is too early to retire {subject}:")
    };

    let mut text = format_line(&verdict);
    for blocker in &plan.blockers {
        text += &format_line(&format!("  {blocker}"));
    }
    if !plan.dependents.is_empty() {
        text += "Its callers:\n";
        text.extend(plan.dependents.iter().map(Dependent::to_line));
    }
    if !plan.is_allowed() {
        text += "Run this again when that has changed, or add `--override REASON`.\n";
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn retire_document_lists_the_blockers_as_obstacles() {
        let document = RetireDocument {
            format: JSON_FORMAT_VERSION,
            passed: false,
            blockers: &["reason".to_owned()],
            consumers: Vec::new(),
            logs: [&LogCoverage::default()],
        };
        assert_eq!(
            json!(document).to_string(),
            concat!(
                r#"{"format":1,"passed":false,"obstacles":["reason"],"consumers":[],"#,
                r#""logs":[{"server":"","calls":0,"since":null,"gaps":0,"conclusive":false,"#,
                r#""doubts":[]}]}"#
            )
        );
    }
}
