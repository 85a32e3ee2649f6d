//! `toolkeel wrap`: exposes a command-line program as MCP tools, and detects drift between them.
//!
//! The MCP server that does so is a *wrapper*. It has *drifted*, or is *stale*, if the installed
//! program no longer matches its tools.

mod check;
mod generate;
mod score;

use std::path::PathBuf;

use clap::Subcommand;
use toolkeel_workflow::{Context, wrap::serve_wrapper};

use crate::{console::Console, error::Error, exit_status::ExitStatus};

/// The subcommands of `toolkeel wrap`.
#[derive(Subcommand)]
pub enum Command {
    /// Generate a wrapper from a program's manifest or help
    Generate(generate::Arguments),
    /// Serve a wrapper's commands as tools, on stdio
    Serve {
        /// The wrapper file
        file: PathBuf,
    },
    /// Compare a wrapper with the program that is installed
    Check(check::Arguments),
    /// Grade any wrapper on how reliably it would detect that it is stale
    Score(score::Arguments),
}

/// Runs the subcommand.
pub fn run(command: &Command, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
    match command {
        Command::Generate(arguments) => generate::run(arguments, context, console),
        Command::Check(arguments) => check::run(arguments, context, console),
        Command::Score(arguments) => score::run(arguments, context, console),
        Command::Serve { file } => {
            serve_wrapper(context, file)?;
            Ok(ExitStatus::Passed)
        }
    }
}
