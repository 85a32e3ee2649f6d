//! Reads wrapper files, and finds a program's commands in its help or its manifest.
//!
//! A *wrapper file* describes a command-line program's commands as MCP tools. A *manifest* is the
//! description of its commands that a program prints for `--schema`.

use std::{path::Path, time::Duration};

use toolkeel_project::{read_json, read_text};
use toolkeel_wrap::{Discovery, DiscoveryOptions, REQUEST_TIMEOUT, Wrapper};

use crate::{context::Context, error::Error, runtime::run_interruptibly};

/// Reads the wrapper file at `path`. Relative paths in it are resolved against its directory.
pub(super) fn read_wrapper(path: &Path) -> Result<Wrapper, Error> {
    let mut wrapper =
        Wrapper::parse(&read_json(path)?).map_err(|message| Error::InvalidWrapper {
            file: path.display().to_string(),
            message,
        })?;
    wrapper.base_directory = path.parent().unwrap_or(path).to_owned();
    Ok(wrapper)
}

/// Returns how long a program has to print its help, its version or its manifest.
pub(super) fn get_program_timeout(context: &Context) -> Duration {
    context.timeout.unwrap_or(REQUEST_TIMEOUT)
}

/// Returns the options for `argv`, which is a program and its subcommand, or `None` if it is empty.
pub(super) fn parse_program(argv: &[String]) -> Option<DiscoveryOptions> {
    let (program, subcommand) = argv.split_first()?;
    Some(DiscoveryOptions::new(program, subcommand))
}

/// Finds the program's commands in `help_file`, or by running the program if there is none.
pub(super) fn discover_commands(
    context: &Context,
    mut options: DiscoveryOptions,
    help_file: Option<&Path>,
) -> Result<Discovery, Error> {
    if let Some(path) = help_file {
        let help_text = context.mask_text(&read_text(path)?);
        return Ok(options
            .parse_saved_help(&help_text, &path.display().to_string())?
            .into());
    }

    options.timeout = get_program_timeout(context);
    run_interruptibly(async {
        let progress = context.observer.start_progress("");
        let report_progress = |command_line: &str| {
            if let Some(progress) = &progress {
                progress.set_label(command_line);
            }
        };
        Ok(options
            .discover_commands(&context.secrets, &report_progress)
            .await?)
    })?
}
