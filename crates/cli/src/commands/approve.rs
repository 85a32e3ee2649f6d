//! `toolkeel approve`: shows what changed, asks, and records it in the lock.
//!
//! The *lock* (`toolkeel.lock`) holds each server's approved catalog. A *pin* is a digest in
//! `toolkeel.toml` that the catalog must match, and an approval does not update it.
//!
//! A *catalog* is a server's tools, prompts and resource templates. A *table change* edits a tool's
//! policy table in `toolkeel.toml`, so that it follows a renamed tool, argument or result field.

use clap::Args;
use toolkeel_project::LOCK_FILE;
use toolkeel_workflow::{
    Context,
    approve::{ApproveOptions, plan_approval},
};

use crate::{
    arguments::{Format, FormatArgs},
    console::Console,
    error::Error,
    exit_status::ExitStatus,
    text::{describe_table_change, format_line},
};

/// The arguments of `toolkeel approve`.
#[derive(Args)]
pub struct Arguments {
    /// The server, or the one tool of it, to approve [default: everything]
    #[arg(value_name = "SERVER[/TOOL]")]
    target: Option<String>,
    /// Read the catalog from this SOURCE, to approve it before it is deployed
    #[arg(long, value_name = "SOURCE", requires = "target")]
    from: Option<String>,
    /// Record the changes without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: FormatArgs,
}

/// Prints the changes, and records them if the user agrees.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = ApproveOptions {
        target: arguments.target.as_deref(),
        source: arguments.from.as_deref(),
    };
    let plan = plan_approval(context, &options)?;
    let outcome = plan.get_outcome();
    // The findings are printed first, so that everything that is recorded has been shown.
    console.print_report(&plan.report, arguments.output.format)?;

    if let Some(update) = plan.update {
        for change in update.list_table_changes() {
            console.print_notice(&describe_table_change(&change));
        }
        let subject = arguments
            .target
            .clone()
            .unwrap_or_else(|| update.list_servers().join(", "));
        if !console.confirm(arguments.yes, &format!("Record {subject} in {LOCK_FILE}?"))? {
            return Ok(ExitStatus::Failed);
        }

        let config_file = if update.edits_config() {
            "toolkeel.toml and "
        } else {
            ""
        };
        update.apply()?;
        let message = format!("Approved {subject}. Commit {config_file}{LOCK_FILE}.");
        match arguments.output.format {
            Format::Text => console.print_text(&format_line(&message))?,
            Format::Json => console.print_notice(&message),
        }
    }

    for finding in plan.broken_pins {
        console.print_notice(&format!(
            "warning: {}: {}; `check` fails until toolkeel.toml has it",
            finding.server.unwrap_or_default(),
            finding.message
        ));
    }
    Ok(outcome.into())
}
