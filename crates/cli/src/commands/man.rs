//! `toolkeel man`: writes a manual page for each command.

use std::{fs, path::PathBuf};

use clap::{Args, Command};

use crate::{error::Error, exit_status::ExitStatus};

/// The arguments of `toolkeel man`.
#[derive(Args)]
pub struct Arguments {
    /// The directory to write the pages to, such as ~/.local/share/man/man1
    #[arg(value_name = "DIRECTORY")]
    output_directory: PathBuf,
}

/// Writes the pages of `root` and of all its subcommands.
pub fn run(arguments: &Arguments, root: Command) -> Result<ExitStatus, Error> {
    let directory = &arguments.output_directory;
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(root, directory))
        .map_err(|cause| Error::from_failed_write(directory, cause))?;
    Ok(ExitStatus::Passed)
}
