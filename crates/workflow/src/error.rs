//! The errors that stop a command. Each has a message, and a help line that says how to resolve it.
//!
//! The *lock* is the file `toolkeel.lock`, which holds each server's approved *catalog*: its tools,
//! prompts and resource templates. Each approved catalog is a *revision*. A *source* is an argument
//! that names a catalog, such as a file or a URL. The *store* is the database of the *gateway*,
//! which is the proxy that enforces the lock.

use std::io;

use toolkeel_contract::find_closest_name;
use toolkeel_mcp::ErrorWithOutput;
use toolkeel_project::format_login_hint;

use toolkeel_rollout::TransitionError;

/// An error that stops a command, or the check of one server.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration, the lock or another file of the project cannot be used.
    #[error(transparent)]
    Project(#[from] toolkeel_project::Error),
    /// A server could not be started or reached, or sent an invalid response.
    #[error(transparent)]
    Server(#[from] ErrorWithOutput),
    /// A server requires an OAuth login.
    #[error("{cause}")]
    LoginRequired {
        /// The server's name or URL.
        server: String,
        /// The server's rejection.
        #[source]
        cause: ErrorWithOutput,
    },
    /// An operation on the store failed.
    #[error(transparent)]
    Store(#[from] toolkeel_store::Error),
    /// A `rollout` command is not allowed in the rollout's current state.
    #[error(transparent)]
    Transition(#[from] TransitionError),
    /// A wrapped program could not be run, or its help could not be parsed.
    #[error(transparent)]
    Wrap(#[from] toolkeel_wrap::Error),
    /// A wrapper file is JSON, but is not a valid wrapper.
    #[error("{file} is not a valid wrapper file: {message}")]
    InvalidWrapper {
        /// The file's path.
        file: String,
        /// What is wrong with its content.
        message: String,
    },
    /// The arguments ask for something that is not possible in the current state.
    #[error("{message}")]
    Usage {
        /// What is wrong.
        message: String,
        /// How to resolve it.
        help: &'static str,
    },
    /// No unrevoked API key has this id or belongs to this consumer.
    #[error("no valid key has the id or the name `{0}`")]
    UnknownKey(String),
    /// A client entry that `install` was about to write does not work.
    #[error("the server does not start behind the gateway, though it starts alone")]
    SmokeTestFailed,
    /// No client configuration has this server, or any server if it is `None`.
    #[error("no client configuration here has {}", describe_server(.0.as_deref()))]
    NotInClientConfig(Option<String>),
    /// A login is not possible, for this reason.
    #[error("{0}")]
    CannotLogIn(&'static str),
    /// One of several sources or servers failed.
    #[error("{name}: {cause}")]
    Source {
        /// The source or server that failed.
        name: String,
        /// Its error.
        #[source]
        cause: Box<Error>,
    },
    /// A server has no tool with the given name.
    #[error("`{server}` has no tool `{tool}`")]
    UnknownTool {
        /// The server's name or source.
        server: String,
        /// The name that was given.
        tool: String,
        /// The most similar name that the server has, if any is close.
        closest_name: Option<String>,
    },
    /// A digest prefix does not identify exactly one revision.
    #[error(
        "digest prefix `{prefix}` matches no revision{}, or more than one",
        server.as_ref().map(|name| format!(" of `{name}`")).unwrap_or_default()
    )]
    UnknownRevision {
        /// The server that was searched, or `None` if all were.
        server: Option<String>,
        /// The prefix that was given.
        prefix: String,
    },
    /// Both inputs of a comparison are `-`.
    #[error("only one of the two inputs can be standard input")]
    StdinTwice,
    /// A call to the operating system failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was attempted, as an infinitive phrase.
        action: &'static str,
        /// The operating system's error.
        #[source]
        cause: io::Error,
    },
}

fn describe_server(name: Option<&str>) -> String {
    name.map_or("a server".to_owned(), |name| format!("`{name}`"))
}

impl Error {
    /// Creates an [`Error::Usage`].
    pub fn usage(message: impl Into<String>, help: &'static str) -> Self {
        Self::Usage {
            message: message.into(),
            help,
        }
    }

    /// Creates an [`Error::UnknownTool`] that suggests the closest of `tool_names`.
    pub(crate) fn unknown_tool<'a>(
        server: &str,
        tool: &str,
        tool_names: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let closest_name = find_closest_name(tool, tool_names.into_iter().map(String::as_str));
        Self::UnknownTool {
            server: server.to_owned(),
            tool: tool.to_owned(),
            closest_name: closest_name.map(String::from),
        }
    }

    /// Prefixes this error with the name of the source or server that caused it.
    pub(crate) fn with_source_name(self, name: &str) -> Self {
        Self::Source {
            name: name.to_owned(),
            cause: Box::new(self),
        }
    }

    /// Returns the help line, which tells the user how to resolve the error.
    pub fn help(&self) -> String {
        match self {
            Self::Project(error) => error.help(),
            Self::Server(failure) => failure.error.help().to_owned(),
            Self::LoginRequired { server, .. } => format!(
                "{}; for CI, set `oauth.client_credentials` or `headers`",
                format_login_hint(server)
            ),
            Self::Store(error) => error.help().to_owned(),
            Self::Transition(error) => error.help().to_owned(),
            Self::Wrap(error) => error.help().to_owned(),
            Self::InvalidWrapper { .. } => {
                "correct it, or write a new one with `toolkeel wrap generate`".to_owned()
            }
            Self::Usage { help, .. } => (*help).to_owned(),
            Self::UnknownKey(_) => "`toolkeel keys list` shows them".to_owned(),
            Self::SmokeTestFailed => {
                "try it with `toolkeel run NAME`; nothing was written".to_owned()
            }
            Self::NotInClientConfig(_) => "name the client's file with `--config PATH`; \
                for a server of toolkeel.toml, write or delete the entry \
                `toolkeel run NAME --config PATH` yourself"
                .to_owned(),
            Self::CannotLogIn(_) => "`toolkeel login --help` says what it needs".to_owned(),
            Self::Source { cause, .. } => cause.help(),
            Self::UnknownTool {
                closest_name: Some(name),
                ..
            } => format!("did you mean `{name}`?"),
            Self::UnknownTool { .. } => {
                "`toolkeel snapshot SERVER --format text` lists the tool names".to_owned()
            }
            Self::UnknownRevision { .. } => {
                "`toolkeel revisions` lists them; give at least six hex characters".to_owned()
            }
            Self::StdinTwice => "save one of them to a file".to_owned(),
            Self::System { .. } => {
                "check this machine's limits and free space, then run the command again".to_owned()
            }
        }
    }

    /// Returns the end of what a server or a program printed before it failed, or an empty string.
    pub fn server_output(&self) -> &str {
        match self {
            Self::Server(failure) => &failure.output,
            Self::Wrap(error) => error.output(),
            Self::Source { cause, .. } => cause.server_output(),
            _ => "",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_error_names_its_cause_once_and_keeps_its_help() {
        let error = Error::usage("it is broken", "repair it").with_source_name("crm");
        assert_eq!(error.to_string(), "crm: it is broken");
        assert_eq!(error.help(), "repair it");
    }

    #[test]
    fn unknown_tool_error_suggests_the_closest_name() {
        let tool_names = ["search_tickets".to_owned(), "delete".to_owned()];
        let error = Error::unknown_tool("crm", "search_ticket", &tool_names);
        assert_eq!(error.help(), "did you mean `search_tickets`?");
    }
}
