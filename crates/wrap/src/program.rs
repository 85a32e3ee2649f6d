//! Locates a wrapper's program, and builds its command line and environment. A *query* is a run of
//! the program that only prints its help, its version or its manifest.
//!
//! A *wrapper* is the file that describes a program's commands as MCP tools. A *manifest* is the
//! program's own JSON description of them.

use std::{
    fs,
    future::pending,
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tempfile::TempDir;
use toolkeel_platform::LaunchConfig;

use crate::{
    Error, Wrapper,
    process::{Output, Termination, run_process},
};

/// The default timeout of one query.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_QUERY_OUTPUT_BYTES: usize = 16 << 20;
/// Disables pagers, prompts and colour, and selects English, in which usage errors are recognized.
const ENVIRONMENT: [(&str, &str); 7] = [
    ("PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("LANGUAGE", "en"),
];
/// Queries set these to `HELP_WIDTH`, so that help is the same on every terminal and no name is
/// truncated.
const WIDTH_VARIABLES: [&str; 3] = ["COLUMNS", "MANWIDTH", "TERMINAL_WIDTH"];
const HELP_WIDTH: &str = "200";

/// The metadata that changes when one of the program's files is replaced.
#[derive(PartialEq)]
pub(crate) struct FileFingerprint {
    path: PathBuf,
    size: u64,
    modified_at: Option<SystemTime>,
    created_at: Option<SystemTime>,
}

impl FileFingerprint {
    fn read(path: PathBuf) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            path,
            size: metadata.len(),
            modified_at: metadata.modified().ok(),
            created_at: metadata.created().ok(),
        })
    }
}

impl Wrapper {
    /// Resolves `path` against the wrapper's directory if a file exists there.
    fn resolve_path(&self, path: &str) -> String {
        let resolved = self.base_directory.join(path);
        if resolved.is_file() {
            resolved.display().to_string()
        } else {
            path.to_owned()
        }
    }

    fn resolve_program(&self) -> String {
        // A name without a slash is looked up on the `PATH`, as in a shell.
        if self.program.contains('/') {
            self.resolve_path(&self.program)
        } else {
            self.program.clone()
        }
    }

    /// Yields `program_args`, resolving those that may be the file name of a script.
    fn resolve_program_args(&self) -> impl Iterator<Item = String> {
        self.program_args.iter().map(|argument| {
            if argument.contains('.') {
                self.resolve_path(argument)
            } else {
                argument.clone()
            }
        })
    }

    /// Returns the path of the executable.
    pub(crate) fn locate_program(&self) -> Result<PathBuf, Error> {
        which::which(self.resolve_program()).map_err(|_| Error::NotFound(self.program.clone()))
    }

    /// Reads the metadata of the executable and of its scripts.
    pub(crate) fn read_fingerprints(&self) -> Vec<FileFingerprint> {
        let scripts = self.resolve_program_args().map(PathBuf::from);
        self.locate_program()
            .into_iter()
            .chain(scripts)
            .filter_map(FileFingerprint::read)
            .collect()
    }

    /// Formats the program with `arguments` for a message, without quoting.
    pub(crate) fn format_command_line(&self, arguments: &[String]) -> String {
        [
            std::slice::from_ref(&self.program),
            &self.program_args,
            arguments,
        ]
        .concat()
        .join(" ")
    }

    /// Builds the configuration that runs the program with `arguments`.
    pub(crate) fn build_launch_config(&self, arguments: &[String]) -> LaunchConfig {
        LaunchConfig {
            command: self.resolve_program(),
            args: self
                .resolve_program_args()
                .chain(arguments.iter().cloned())
                .collect(),
            env: ENVIRONMENT
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            directory: None,
            withheld_variables: Arc::default(),
        }
    }

    /// Runs a query. A non-zero exit status is not an error, because many programs exit so after
    /// help.
    pub(crate) async fn run_query(
        &self,
        arguments: &[String],
        timeout: Duration,
    ) -> Result<Output, Error> {
        let to_start_error = |source| Error::Start {
            command_line: self.format_command_line(arguments),
            source,
        };
        let mut launch = self.build_launch_config(arguments);
        launch
            .env
            .extend(WIDTH_VARIABLES.map(|name| (name.to_owned(), HELP_WIDTH.to_owned())));

        let repository = if self.name() == "git" {
            Some(create_empty_repository().map_err(to_start_error)?)
        } else {
            None
        };
        if let Some(repository) = &repository {
            for name in ["GIT_DIR", "GIT_WORK_TREE"] {
                launch
                    .env
                    .insert(name.to_owned(), repository.path().display().to_string());
            }
        }

        let output = run_process(&launch, timeout, MAX_QUERY_OUTPUT_BYTES, pending::<()>())
            .await
            .map_err(to_start_error)?;
        if let Termination::TimedOut = output.termination {
            return Err(Error::Timeout {
                command_line: self.format_command_line(arguments),
                timeout,
            });
        }
        Ok(output)
    }
}

/// Creates the repository in which git is queried. Its help depends on the repository, and some of
/// its internal commands treat `-h` as an operand, so they must not run in the user's.
fn create_empty_repository() -> io::Result<TempDir> {
    let directory = TempDir::new()?;
    // These directories and `HEAD` are the minimum that git recognizes as a repository.
    for name in ["objects", "refs"] {
        fs::create_dir(directory.path().join(name))?;
    }
    fs::write(directory.path().join("HEAD"), "ref: refs/heads/main\n")?;
    Ok(directory)
}
