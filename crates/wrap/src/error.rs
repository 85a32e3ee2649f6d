//! The errors that occur while querying a program for its help, version or manifest.
//!
//! A *manifest* is the JSON description of a program's commands that `PROGRAM --schema` prints.

use std::{io, time::Duration};

/// A reason why a program's commands could not be discovered.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program is not on the `PATH`, nor at the given path.
    #[error("cannot find the program `{0}`")]
    NotFound(String),
    /// The program could not be started.
    #[error("cannot run `{command_line}`: {source}")]
    Start {
        /// The program and its arguments.
        command_line: String,
        /// The operating system's error.
        source: io::Error,
    },
    /// The program did not exit in time.
    #[error("`{command_line}` timed out after {}", humantime::format_duration(*timeout))]
    Timeout {
        /// The program and its arguments.
        command_line: String,
        /// The timeout that expired.
        timeout: Duration,
    },
    /// A text is not recognizable as help.
    #[error("{origin} shows no usage, flag or subcommand")]
    NoHelp {
        /// A description of the file or the command that gave the text.
        origin: String,
        /// The program's output. It is empty for a file.
        output: String,
    },
    /// This command line did not print a manifest.
    #[error("`{0}` prints no manifest")]
    NoManifest(String),
    /// The manifest describes an invalid command, for this reason.
    #[error("the manifest cannot be used: {0}")]
    InvalidManifest(String),
    /// The program does not have this subcommand.
    #[error("the program has no command `{0}`")]
    NoCommand(String),
    /// The number of commands exceeds this limit.
    #[error("the program has more than {0} commands")]
    TooManyCommands(usize),
    /// This subcommand was not run with `--help`, because it might ignore the flag and do its work.
    #[error(
        "`{0}` was not run with `--help`: nothing shows that the subcommand handles that flag, \
         so it might execute"
    )]
    Unprobed(String),
}

impl Error {
    /// Returns what the user can do about the error.
    pub fn help(&self) -> &'static str {
        match self {
            Self::NotFound(_) | Self::Start { .. } => "install it, or give its full path",
            Self::Timeout { .. } => {
                "increase `--timeout`, or save its help and use `wrap generate --help-file`"
            }
            Self::NoHelp { .. } => {
                "save its help or its manual page, and use `wrap generate --help-file FILE`"
            }
            Self::NoManifest(_) | Self::InvalidManifest(_) => "use `wrap generate --from help`",
            Self::Unprobed(_) => {
                "if it does, add `--probe-subcommands`; otherwise use `--help-file FILE`"
            }
            Self::NoCommand(_) => "the program's own help lists its commands",
            Self::TooManyCommands(_) => "name a subcommand, or lower `--depth`",
        }
    }

    /// Returns the program's output, or an empty string if the error has none.
    pub fn output(&self) -> &str {
        match self {
            Self::NoHelp { output, .. } => output,
            _ => "",
        }
    }
}
