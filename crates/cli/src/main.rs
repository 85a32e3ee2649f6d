//! The `toolkeel` binary: it parses arguments, calls `toolkeel_workflow`, and prints the result.
//!
//! [`cli`] defines the command tree, and [`commands`] has one module for each command. All output
//! goes through [`console::Console`], which masks secrets.

mod arguments;
mod cli;
mod commands;
mod comparison;
mod console;
mod error;
mod exit_status;
mod gateway;
mod help;
mod observer;
mod output;
mod text;

use std::process::ExitCode;

use toolkeel_platform::clock::validate_clock_override;
use toolkeel_store::Error as StoreError;
use toolkeel_workflow::{Context, Error as WorkflowError};

use crate::{
    cli::Cli, console::Console, error::Error, exit_status::ExitStatus, observer::TerminalObserver,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse_process_arguments();
    let console = Console::new(cli.command.get_log_format());

    let status = run_command(cli, &console).unwrap_or_else(|error| {
        console.print_error(&error);
        ExitStatus::Error
    });
    status.into()
}

fn run_command(cli: Cli, console: &Console) -> Result<ExitStatus, Error> {
    // The variable `TOOLKEEL_NOW` overrides the current time, so an invalid value stops every
    // command.
    validate_clock_override().map_err(|error| WorkflowError::from(StoreError::from(error)))?;

    let context = Context {
        config_path: cli.options.config,
        timeout: cli.options.timeout,
        secrets: console.secrets().clone(),
        observer: Box::new(TerminalObserver::new(console.clone())),
    };
    cli.command.run(&context, console)
}
