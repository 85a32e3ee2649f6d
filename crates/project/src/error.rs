//! The errors of reading and writing a project's files, and the help text for each.
//!
//! A *catalog* is a server's tools, prompts and resource templates, and a *revision* is an approved
//! catalog, except in the git errors. The *lock* (`toolkeel.lock`) holds the revisions in use, and
//! the *archive* holds the retired ones. A *source* argument names where a command gets a catalog.
//!
//! In the help texts, a `volatile` path is a part of a catalog that is left out of the lock.

use std::{error::Error as StdError, io};

use toolkeel_contract::{CatalogError, find_closest_name};
use toolkeel_mcp::oauth;

use crate::file_names::ARCHIVE_FILE;

/// The underlying error of a variant that several parsers can cause.
pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

/// A failure to read, interpret or write the files of a project.
///
/// Each message already includes the text of its underlying error. A `file` is a path for display.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {file}: {cause}")]
    Read {
        /// The file that was to be read.
        file: String,
        /// The error of the operating system.
        #[source]
        cause: io::Error,
    },
    /// A file could not be written.
    #[error("cannot write {file}: {cause}")]
    Write {
        /// The file that was to be written.
        file: String,
        /// The error of the operating system.
        #[source]
        cause: io::Error,
    },
    /// A file is not valid Unicode text.
    #[error("{file} is not text in UTF-8 or UTF-16")]
    Encoding {
        /// The file that could not be decoded.
        file: String,
    },
    /// A JSON file has a syntax error.
    #[error("{file} is not valid JSON: {cause}")]
    Json {
        /// The file that could not be parsed.
        file: String,
        /// The error of the parser.
        #[source]
        cause: BoxError,
    },
    /// A configuration file is invalid.
    ///
    /// The error of the TOML parser is not kept, because it quotes text that may be a credential.
    #[error("{file}: {message}")]
    Config {
        /// The file that is invalid.
        file: String,
        /// What is wrong with it.
        message: String,
    },
    /// Two files define a server with the same name in different ways.
    #[error(
        "server `{name}` is defined differently in {first_location} and in {second_location}: \
         its `{key}` is not the same"
    )]
    Conflict {
        /// The name of the server.
        name: String,
        /// The first key whose values differ.
        key: &'static str,
        /// The first definition, as `FILE:LINE`.
        first_location: String,
        /// The second definition, as `FILE:LINE`.
        second_location: String,
    },
    /// This login file is corrupt. The parser's error is not kept, because it could quote a token.
    #[error("the login in {0} cannot be read")]
    InvalidLoginFile(String),
    /// No OAuth token could be obtained.
    #[error("{cause}")]
    OAuth {
        /// The name of the server that needs the token.
        server: String,
        /// The error of the OAuth flow.
        #[source]
        cause: Box<oauth::Error>,
    },
    /// `install` or `uninstall` cannot rewrite a server's entry in a client's file without loss.
    #[error(
        "{file}: the entry of `{name}` cannot be rewritten so that it could be restored: {reason}"
    )]
    IrreversibleRewrite {
        /// The client's file.
        file: String,
        /// The name of the server.
        name: String,
        /// What prevents the rewrite.
        reason: &'static str,
    },
    /// The command needs a server, and the project has none.
    #[error("no servers are configured")]
    NoServers,
    /// A name is not that of a configured server.
    #[error("no server named `{name}` is configured")]
    UnknownServer {
        /// The name that the user gave.
        name: String,
        /// The names of the configured servers.
        server_names: Vec<String>,
    },
    /// A source argument is neither a file nor the name of a configured server.
    #[error("`{name}` is neither a file nor a configured server")]
    UnknownSource {
        /// The argument that the user gave.
        name: String,
        /// The names of the configured servers.
        server_names: Vec<String>,
    },
    /// A source argument is malformed or unsuitable, as the text explains.
    #[error("{0}")]
    InvalidSource(&'static str),
    /// The configuration refers to this environment variable, which is not set.
    #[error("the variable {0} is not set")]
    UnsetVariable(String),
    /// This environment variable, which supplies a VS Code `${input:ID}`, is not set.
    #[error("the variable {0} is not set")]
    UnsetInputVariable(String),
    /// The entry of a server does not describe a usable endpoint, as the text explains.
    #[error("{0}")]
    InvalidServer(String),
    /// A file does not hold a valid catalog.
    #[error("cannot use {file}: {cause}")]
    Catalog {
        /// The file that was read.
        file: String,
        /// What is wrong with the catalog.
        #[source]
        cause: CatalogError,
    },
    /// The command needs the lock, which does not exist.
    #[error("there is no lock: {file} does not exist")]
    NoLock {
        /// The expected path of the lock.
        file: String,
    },
    /// A server is missing from the lock.
    #[error("`{name}` is not in {file}")]
    NotLocked {
        /// The name of the server.
        name: String,
        /// The lock that was searched.
        file: String,
        /// The names of the locked servers.
        server_names: Vec<String>,
    },
    /// The lock has an unresolved git merge conflict.
    #[error("{file} has merge conflict markers, from line {line}")]
    MergeMarkers {
        /// The lock.
        file: String,
        /// The line of the first marker, counted from 1.
        line: usize,
    },
    /// The lock or the archive was written by a newer version of toolkeel.
    #[error("{file} has format {format}, which is newer than this toolkeel reads")]
    UnsupportedLockVersion {
        /// The lock or the archive.
        file: String,
        /// The value of its `format` key.
        format: u64,
    },
    /// The lock is corrupt.
    #[error("{file} is damaged: {cause}")]
    InvalidLock {
        /// The lock.
        file: String,
        /// What is wrong with it.
        #[source]
        cause: LockError,
    },
    /// The archive is corrupt.
    #[error("{ARCHIVE_FILE}: {0}")]
    InvalidArchive(#[source] BoxError),
    /// A catalog cannot be locked, because that would commit a credential.
    #[error(
        "the catalog contains the secret that is configured as `{name}`, at {location}, so it \
         cannot be locked"
    )]
    SecretInCatalog {
        /// The name of the variable, header or flag that holds the secret.
        name: String,
        /// Where in the catalog the secret occurs.
        location: String,
    },
    /// A catalog cannot be locked, because the lock could not be parsed again.
    #[error("the nesting of the catalog exceeds the limit of 120 levels")]
    TooDeepToLock,
    /// A running server returned an invalid catalog.
    #[error("cannot use its catalog: {0}")]
    InvalidLiveCatalog(#[source] CatalogError),
    /// A concurrent command changed the lock's entry for this server.
    #[error("the lock's entry for `{0}` changed while this command ran; nothing was written")]
    LockChanged(String),
    /// An interrupted transaction cannot be completed without overwriting a later edit.
    #[error(
        "a command was killed while it changed several files, and {file} has been edited since; \
         see {journal}"
    )]
    InterruptedChange {
        /// The journal of the transaction.
        journal: String,
        /// The file that was edited.
        file: String,
    },
    /// `git` could not be started.
    #[error("git cannot show revision `{revision}`: cannot run git: {cause}")]
    GitUnavailable {
        /// The git revision that was to be read.
        revision: String,
        /// The error of the operating system.
        #[source]
        cause: io::Error,
    },
    /// `git` exited with an error.
    #[error("git cannot show revision `{revision}`: {message}")]
    Git {
        /// The git revision that was to be read.
        revision: String,
        /// The first line of git's error output.
        message: String,
    },
}

/// The reason why a lock is corrupt.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    /// The file is not a JSON object.
    #[error("it is not valid JSON: {0}")]
    Json(#[source] serde_json::Error),
    /// The `format` key is missing, or is not a positive integer.
    #[error("it has no valid `format`")]
    MissingFormat,
    /// The `servers` key is missing, or is not an object.
    #[error("it has no `servers`")]
    MissingServers,
    /// The entry of one server is invalid.
    #[error("server `{name}`: {cause}")]
    Server {
        /// The name of the server.
        name: String,
        /// What is wrong with one of its revisions.
        #[source]
        cause: Box<RevisionError>,
    },
}

/// The reason why a revision in the lock or the archive is invalid.
#[derive(Debug, thiserror::Error)]
pub enum RevisionError {
    /// The revision cannot be parsed as JSON.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The revision is not a valid catalog.
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    /// The recorded digests are not those of the catalog.
    #[error("its catalog does not match its digests, which indicates a manual edit")]
    DigestMismatch,
}

const SOURCE_HELP: &str = "`toolkeel snapshot --help` lists the forms of a source";
const UPGRADE_HELP: &str = "upgrade toolkeel";
const DUPLICATE_NAME_HELP: &str = "have the server's authors make the names unique; until then, \
                                   `exclude_tools` can leave a tool out";

impl Error {
    /// Returns advice on how the user can resolve the error.
    pub fn help(&self) -> String {
        let help = match self {
            Self::OAuth { server, cause } => return format_oauth_help(server, cause),
            Self::UnknownServer { name, server_names } => {
                return format_name_help(
                    name,
                    server_names,
                    "add it to .mcp.json or toolkeel.toml",
                );
            }
            Self::UnknownSource { name, server_names } => {
                return format_name_help(name, server_names, SOURCE_HELP);
            }
            Self::NotLocked {
                name, server_names, ..
            } => {
                return format_name_help(name, server_names, "run `toolkeel lock`");
            }
            Self::UnsetVariable(name) => {
                return format!("set it, or give it a fallback as `${{{name}:-value}}`");
            }
            Self::InterruptedChange { journal, .. } => {
                return format!(
                    "restore the files that {journal} lists from version control, delete it, and \
                     run that command again"
                );
            }
            Self::IrreversibleRewrite { .. } => {
                "define the server in toolkeel.toml, and have its entry run `toolkeel run NAME`"
            }
            Self::Read { .. } => "check the path and its permissions",
            Self::Write { .. } => {
                "check the directory's permissions and free space; no file was changed"
            }
            Self::Encoding { .. } => "save it as UTF-8",
            Self::Json { .. } | Self::Config { .. } | Self::InvalidArchive(_) => {
                "correct the file, then run the command again"
            }
            Self::Conflict { .. } => {
                "make the two entries agree, rename one, or read only one file with `--config PATH`"
            }
            Self::InvalidLoginFile(_) => "run `toolkeel login SERVER` again",
            Self::NoServers => {
                "add them to toolkeel.toml or to a client's project file such as .mcp.json, or \
                 name a user-level file with `--config PATH`"
            }
            Self::UnsetInputVariable(_) => "set it to what VS Code would ask you for",
            Self::InvalidSource(_) => SOURCE_HELP,
            Self::InvalidServer(_) => "correct the server's entry in the configuration",
            Self::Catalog { cause, .. } => get_catalog_file_help(cause),
            Self::InvalidLiveCatalog(CatalogError::Duplicate(..)) => DUPLICATE_NAME_HELP,
            Self::InvalidLiveCatalog(_) => {
                "report this to the server's authors, or go back to a release that worked"
            }
            Self::UnsupportedLockVersion { .. } => UPGRADE_HELP,
            Self::NoLock { .. } => "run `toolkeel lock`, and commit the file",
            Self::MergeMarkers { .. } => {
                "take one side with `git checkout --ours toolkeel.lock`, then run \
                 `toolkeel approve`"
            }
            Self::InvalidLock { .. } => {
                "restore it with `git checkout -- toolkeel.lock`, or delete it and run \
                 `toolkeel lock`"
            }
            Self::TooDeepToLock => {
                "declare the deep path `volatile`, or list its tool in `exclude_tools`"
            }
            Self::SecretInCatalog { .. } => {
                "declare that path `volatile` or list the tool in `exclude_tools`, then run the \
                 command again"
            }
            Self::LockChanged(_) => "run the command again",
            Self::Git { .. } | Self::GitUnavailable { .. } => {
                "name a revision of this repository; a shallow clone needs `git fetch` first"
            }
        };
        help.to_owned()
    }
}

fn get_catalog_file_help(error: &CatalogError) -> &'static str {
    match error {
        CatalogError::Duplicate(..) => DUPLICATE_NAME_HELP,
        CatalogError::UnsupportedFormat(_) => UPGRADE_HELP,
        _ => {
            "give a snapshot, a `tools/list` result or an array of tools; \
             `toolkeel snapshot SOURCE` writes one"
        }
    }
}

fn format_oauth_help(server: &str, error: &oauth::Error) -> String {
    match error {
        oauth::Error::Expired | oauth::Error::Rejected(_) => format_login_hint(server),
        oauth::Error::NoRegistration => {
            "register one yourself, and set `oauth.client_id` in toolkeel.toml".to_owned()
        }
        oauth::Error::Listen(_) => "free the port, or change `oauth.redirect_port`".to_owned(),
        oauth::Error::Library(_) => format!(
            "check the server's `oauth` table, then {}",
            format_login_hint(server)
        ),
        oauth::Error::InsecureUrl(_)
        | oauth::Error::NoAuthorizationServer
        | oauth::Error::NoPkce => "put a token in the server's `headers` instead".to_owned(),
    }
}

/// Returns the advice to log in to `server`, with the name quoted for a shell.
pub fn format_login_hint(server: &str) -> String {
    format!(
        "run `toolkeel login {}`",
        shlex::try_quote(server).unwrap_or_default()
    )
}

/// Suggests the closest of `server_names` for `name`, or else lists them before `fallback_help`.
fn format_name_help(name: &str, server_names: &[String], fallback_help: &str) -> String {
    match find_closest_name(name, server_names.iter().map(String::as_str)) {
        Some(closest) => format!("did you mean `{closest}`?"),
        None if server_names.is_empty() => fallback_help.to_owned(),
        None => format!(
            "the servers are `{}`; otherwise, {fallback_help}",
            server_names.join("`, `")
        ),
    }
}
