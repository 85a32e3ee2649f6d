//! `toolkeel lock`: records the catalog of each server that is not locked yet.
//!
//! A *catalog* is a server's tools, prompts, resource templates and instructions. A server is
//! *locked* once `toolkeel.lock` has its catalog.

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use toolkeel_project::LOCK_FILE;
use toolkeel_report::escape::escape_line;
use toolkeel_workflow::{
    Context,
    lock::{LockReport, lock_servers},
};

use crate::{
    arguments::{Format, FormatArgs},
    console::Console,
    error::Error,
    exit_status::ExitStatus,
};

/// The arguments of `toolkeel lock`.
#[derive(Args)]
pub struct Arguments {
    /// The servers to lock [default: all]
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct LockDocument<'a> {
    #[serde(flatten)]
    report: Value,
    /// The servers that were added to the lock.
    locked: Vec<&'a str>,
}

/// Locks the servers, and prints which were added.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let result = lock_servers(context, &arguments.servers)?;
    for name in &result.unconfigured_servers {
        console.print_notice(&format!(
            "warning: {LOCK_FILE} also has `{name}`, which is not in this configuration, \
             so `check` will fail"
        ));
    }
    match arguments.output.format {
        Format::Text => console.print_text(&format_text(&result, context))?,
        Format::Json => console.print_json(&LockDocument {
            report: result.report.to_json(),
            locked: result
                .added_servers
                .iter()
                .map(|server| server.name.as_str())
                .collect(),
        })?,
    }
    Ok(ExitStatus::from_report(&result.report))
}

fn format_text(result: &LockReport, context: &Context) -> String {
    let LockReport {
        report,
        added_servers,
        lock_path,
        ..
    } = result;
    let additions: String = added_servers
        .iter()
        .map(|server| {
            format!(
                "Locked {}: {}.\n",
                escape_line(&server.name),
                server.contents
            )
        })
        .collect();

    // `suppressed` holds the findings that an exception in toolkeel.toml accepts. They do not fail
    // the command, but the full report is printed so that they are visible.
    let is_clean = report.findings.is_empty()
        && report.unchecked_servers.is_empty()
        && report.suppressed.is_empty();
    if !is_clean {
        format!("{additions}{report}")
    } else if added_servers.is_empty() {
        format!(
            "{LOCK_FILE} is up to date for {}.\n",
            report.checked_summary
        )
    } else {
        let check_command = context.format_command(&["check"]);
        format!(
            "{additions}Commit {}, and run {check_command} in CI.\n",
            escape_line(lock_path)
        )
    }
}
