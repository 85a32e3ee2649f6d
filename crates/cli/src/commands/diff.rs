//! `toolkeel diff`: classifies the changes between two catalogs.
//!
//! A *catalog* is a server's tools, prompts, resource templates and instructions. [`SOURCE_HELP`]
//! lists the ways to name one.
//!
//! A change's *class* is its severity for existing callers. A *volatile path* names a value that
//! varies by day, machine or process, and is therefore not compared.

use clap::Args;
use toolkeel_contract::ChangeClass;
use toolkeel_workflow::{
    Context,
    diff::{DiffOptions, diff_sources},
};

use crate::{
    arguments::SOURCE_HELP, console::Console, error::Error, exit_status::ExitStatus,
    output::OutputArgs,
};

/// The arguments of `toolkeel diff`.
#[derive(Args)]
#[command(after_help = SOURCE_HELP)]
pub struct Arguments {
    /// The SOURCE of the old catalog, which callers were written for
    old: String,
    /// The SOURCE of the new catalog
    new: String,
    /// The lowest class of change that fails: patch, compatible, suspicious or breaking
    #[arg(long, value_name = "CLASS", default_value_t = ChangeClass::Suspicious)]
    fail_on: ChangeClass,
    /// Apply this configured server's tool filters, volatile paths and tool policies to both
    /// catalogs
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

/// Compares the two sources, and prints the findings.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = DiffOptions {
        old_source: &arguments.old,
        new_source: &arguments.new,
        fail_on: arguments.fail_on,
        server: arguments.server.as_deref(),
    };
    arguments
        .output
        .write_report(diff_sources(context, &options)?, console)
}
