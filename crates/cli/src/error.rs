//! The errors that end the process with exit status 2: those of the workflow, and those that only
//! the command line has.

use std::{io, path::Path};

use toolkeel_project::Error as ProjectError;
use toolkeel_schema::ParseError;
use toolkeel_workflow::Error as WorkflowError;

/// An error that stops a command.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command's logic failed.
    #[error(transparent)]
    Workflow(#[from] WorkflowError),
    /// The gateway could not start or keep running.
    #[error(transparent)]
    Gateway(#[from] toolkeel_gateway::Error),
    /// A file is JSON, but is not a valid JSON Schema.
    #[error("cannot read the schema in {file}: {cause}")]
    InvalidSchema {
        /// The file's path.
        file: String,
        /// What is wrong with the schema.
        #[source]
        cause: ParseError,
    },
    /// No rule has the given id.
    #[error("there is no rule `{id}`")]
    UnknownRule {
        /// The id that was given.
        id: String,
        /// The most similar id, if any is close.
        closest_id: Option<&'static str>,
    },
    /// A command must ask before it writes, but standard input is not a terminal.
    #[error("nothing was written: confirmation requires a terminal")]
    ConfirmationRequired,
}

impl From<ProjectError> for Error {
    fn from(error: ProjectError) -> Self {
        Self::Workflow(error.into())
    }
}

impl Error {
    /// Creates the error for a call to the operating system. `action` is an infinitive phrase.
    pub fn from_system_error(action: &'static str, cause: io::Error) -> Self {
        WorkflowError::System { action, cause }.into()
    }

    /// Creates the error for a file or directory that could not be written.
    pub fn from_failed_write(path: &Path, cause: io::Error) -> Self {
        ProjectError::Write {
            file: path.display().to_string(),
            cause,
        }
        .into()
    }

    /// Returns the help line, which tells the user how to resolve the error.
    pub fn help(&self) -> String {
        match self {
            Self::Workflow(error) => error.help(),
            Self::Gateway(error) => error.help(),
            Self::InvalidSchema { .. } => {
                "correct the schema, then run the command again".to_owned()
            }
            Self::UnknownRule {
                closest_id: Some(id),
                ..
            } => format!("did you mean `toolkeel explain {id}`?"),
            Self::UnknownRule { .. } => "`toolkeel explain` lists the rules".to_owned(),
            Self::ConfirmationRequired => {
                "run the command again with `--yes` to accept the above".to_owned()
            }
        }
    }

    /// Returns the end of what a server or a program printed before it failed, or an empty string.
    pub fn server_output(&self) -> &str {
        match self {
            Self::Workflow(error) => error.server_output(),
            _ => "",
        }
    }
}
