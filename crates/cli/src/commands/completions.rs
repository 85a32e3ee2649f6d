//! `toolkeel completions`: prints the completion script for a shell.

use clap::{Args, Command};
use clap_complete::Shell;

use crate::{console::Console, error::Error, exit_status::ExitStatus};

/// The arguments of `toolkeel completions`.
#[derive(Args)]
pub struct Arguments {
    /// The shell to print the script for
    shell: Shell,
}

/// Prints the script that completes the commands of `root`.
pub fn run(
    arguments: &Arguments,
    mut root: Command,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut root, "toolkeel", &mut script);
    console.print_raw(&String::from_utf8_lossy(&script))?;
    Ok(ExitStatus::Passed)
}
