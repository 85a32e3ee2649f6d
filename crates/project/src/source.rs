//! Parses a source: the command-line argument that says where to get a catalog.
//!
//! A *catalog* is a server's tools, prompts and resource templates. The *lock* (`toolkeel.lock`)
//! holds the approved catalog of each server, and the *monitor* polls servers and records the
//! catalogs that it observes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use toolkeel_mcp::Endpoint;
use toolkeel_platform::LaunchConfig;

use crate::{Error, connection::parse_http_endpoint, text::STDIN_PATH};

/// Where a command gets a catalog.
pub enum Source {
    /// A file, or standard input for the path `-`.
    File(PathBuf),
    /// A server that is given as a URL or as `stdio:COMMAND`.
    Live(Endpoint),
    /// A configured server, or else a file whose name has no dot or slash.
    Name(String),
    /// A catalog that the monitor has recorded, given as `history:NAME:DIGEST`.
    History {
        /// The name of the server.
        server: String,
        /// A prefix of the catalog's digest, without `sha256:`.
        digest_prefix: String,
    },
    /// A server's entry in the lock, given as `lock:NAME` or `git:REV:NAME`.
    Locked {
        /// The name of the server.
        server: String,
        /// The git revision of the lock, or `None` for the working tree.
        revision: Option<String>,
    },
}

impl Source {
    /// Returns the path if the source is a file.
    pub fn as_file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            _ => None,
        }
    }

    /// Parses `text`. It checks the file system to distinguish a path from a server's name.
    pub fn parse(text: &str) -> Result<Self, Error> {
        match text.split_once(':') {
            Some(("http" | "https", rest)) if rest.starts_with("//") => Self::parse_url(text),
            Some(("stdio", command_line)) => Self::parse_command_line(command_line),
            Some(("lock", server)) => Ok(Self::Locked {
                server: server.to_owned(),
                revision: None,
            }),
            Some(("history", rest)) => Self::parse_history(rest),
            Some(("git", rest)) => Self::parse_git(rest),
            _ if is_file_argument(text) => Ok(Self::File(text.into())),
            _ => Ok(Self::Name(text.to_owned())),
        }
    }

    fn parse_url(url: &str) -> Result<Self, Error> {
        let endpoint = parse_http_endpoint(url, BTreeMap::new())
            .map_err(|_| Error::InvalidSource("the URL is not valid"))?;
        Ok(Self::Live(Endpoint::Http(endpoint)))
    }

    fn parse_command_line(command_line: &str) -> Result<Self, Error> {
        let argv = shlex::split(command_line).ok_or(Error::InvalidSource(
            "the command after `stdio:` has a quote that is not closed",
        ))?;
        let mut argv = argv.into_iter();
        let command = argv
            .next()
            .ok_or(Error::InvalidSource("`stdio:` needs a command after it"))?;
        Ok(Self::Live(Endpoint::Stdio(LaunchConfig {
            command,
            args: argv.collect(),
            env: BTreeMap::new(),
            directory: None,
            withheld_variables: Arc::default(),
        })))
    }

    fn parse_history(text: &str) -> Result<Self, Error> {
        // The digest may have the prefix `sha256:`, whose colon must not be read as a separator.
        let text = text.replace("sha256:", "");
        let (server, digest_prefix) = text.rsplit_once(':').ok_or(Error::InvalidSource(
            "a `history:` source is written `history:NAME:DIGEST`",
        ))?;
        Ok(Self::History {
            server: server.to_owned(),
            digest_prefix: digest_prefix.to_owned(),
        })
    }

    fn parse_git(text: &str) -> Result<Self, Error> {
        let (revision, server) = text.split_once(':').ok_or(Error::InvalidSource(
            "a `git:` source is written `git:REV:NAME`",
        ))?;
        Ok(Self::Locked {
            server: server.to_owned(),
            revision: Some(revision.to_owned()),
        })
    }
}

/// Returns whether `text` is `-`, or looks like a path and exists as anything but a directory.
fn is_file_argument(text: &str) -> bool {
    if text == STDIN_PATH {
        return true;
    }
    let path = Path::new(text);
    text.contains(['.', '/', '\\']) && path.exists() && !path.is_dir()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stdio_source_is_split_with_shell_quoting() {
        let Ok(Source::Live(Endpoint::Stdio(launch))) = Source::parse("stdio:node 'my server.js'")
        else {
            panic!("expected a stdio endpoint");
        };
        assert_eq!(launch.command, "node");
        assert_eq!(launch.args, ["my server.js"]);
    }

    #[test]
    fn history_source_accepts_a_digest_with_its_algorithm_prefix() {
        let Ok(Source::History {
            server,
            digest_prefix,
        }) = Source::parse("history:crm:sha256:ab12")
        else {
            panic!("expected a history source");
        };
        assert_eq!(server, "crm");
        assert_eq!(digest_prefix, "ab12");
    }

    #[test]
    fn git_source_without_a_server_is_rejected() {
        assert!(matches!(
            Source::parse("git:HEAD"),
            Err(Error::InvalidSource(_))
        ));
    }

    #[test]
    fn path_that_does_not_exist_is_a_name() {
        assert!(matches!(
            Source::parse("no-such-file.json"),
            Ok(Source::Name(_))
        ));
    }
}
