//! `toolkeel wrap check`: compares a wrapper with the program that is installed.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools. A *wrapper file*
//! describes one that toolkeel serves.

use std::path::PathBuf;

use clap::Args;
use toolkeel_contract::ChangeClass;
use toolkeel_workflow::{
    Context,
    wrap::{WrapperCheckOptions, check_wrapper},
};

use crate::{
    arguments::SOURCE_HELP, console::Console, error::Error, exit_status::ExitStatus,
    output::OutputArgs,
};

/// The arguments of `toolkeel wrap check`.
#[derive(Args)]
#[command(after_help = SOURCE_HELP)]
pub struct Arguments {
    /// A wrapper file, or the SOURCE of a third-party wrapper
    #[arg(value_name = "FILE | SOURCE")]
    wrapper: String,
    /// The lowest class of change that fails: patch, compatible, suspicious or breaking
    #[arg(long, value_name = "CLASS", default_value_t = ChangeClass::Compatible)]
    fail_on: ChangeClass,
    /// Compare the wrapper with the help text in this file, and run nothing
    #[arg(long, value_name = "FILE")]
    help_file: Option<PathBuf>,
    /// Run each subcommand with `--help`, even if nothing shows that the program handles that
    #[arg(long, conflicts_with = "help_file")]
    probe_subcommands: bool,
    #[command(flatten)]
    output: OutputArgs,
    /// The wrapped program [default: the one that the wrapper file names]
    #[arg(last = true, value_name = "PROGRAM [SUBCOMMAND]")]
    command: Vec<String>,
}

/// Checks the wrapper, and prints the findings.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = WrapperCheckOptions {
        wrapper: &arguments.wrapper,
        argv: &arguments.command,
        fail_on: arguments.fail_on,
        help_file: arguments.help_file.as_deref(),
        probes_subcommands: arguments.probe_subcommands,
    };
    arguments
        .output
        .write_report(check_wrapper(context, &options)?, console)
}
