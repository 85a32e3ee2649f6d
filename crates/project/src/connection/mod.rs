//! The settings for connecting to a server, as a configuration file has them.
//!
//! `compare` merges the definitions of one server from several files, and `resolve` expands the
//! variables to obtain an endpoint. A *template* is a value whose variables, such as `${TOKEN}`,
//! have not been expanded. The *client* is the MCP application, such as Cursor, whose file has the
//! definition.

mod compare;
mod resolve;

use std::{collections::BTreeMap, env, path::PathBuf};

pub(crate) use self::resolve::parse_http_endpoint;
use crate::variables::Template;

/// The command or the URL of a server and its related keys, with variables unexpanded.
#[derive(Default)]
pub(crate) struct ConnectionConfig {
    /// The `type` key, such as `stdio` or `http`.
    pub transport: Option<String>,
    /// The program of a stdio server.
    pub command: Option<Template>,
    /// The arguments of `command`.
    pub args: Option<Vec<Template>>,
    /// The environment variables of a stdio server.
    pub env: BTreeMap<String, Template>,
    /// The `envFile` key: a file with further environment variables.
    pub env_file: Option<Template>,
    /// The working directory of a stdio server.
    pub cwd: Option<Template>,
    /// The URL of an HTTP server.
    pub url: Option<Template>,
    /// The headers for an HTTP server.
    pub headers: BTreeMap<String, Template>,
    /// A `.env` file whose variables the client adds to its own environment.
    pub client_env_file: Option<PathBuf>,
    /// Whether the client expands `~/` in the command line, and appends `env.PATH` to its own
    /// `PATH`.
    pub has_shell_paths: bool,
}

impl ConnectionConfig {
    /// Returns whether it has a command or a URL.
    pub fn is_defined(&self) -> bool {
        self.command.is_some() || self.url.is_some()
    }

    /// Returns the names of the environment variables that it refers to.
    pub fn list_variables(&self) -> impl Iterator<Item = String> {
        [&self.command, &self.cwd, &self.url, &self.env_file]
            .into_iter()
            .flatten()
            .chain(self.args())
            .chain(self.env.values())
            .chain(self.headers.values())
            .flat_map(Template::list_variables)
    }

    /// Returns the arguments, which are empty if the key is absent.
    pub fn args(&self) -> &[Template] {
        self.args.as_deref().unwrap_or_default()
    }

    /// Replaces the templates with the values that a client has already expanded.
    ///
    /// The client started `toolkeel run` with the server's command line or URL as `argv`, and with
    /// its variables or headers in the environment. An empty `argv` changes nothing.
    pub fn override_command(&mut self, argv: &[String]) {
        let Some((program_or_url, args)) = argv.split_first() else {
            return;
        };
        if self.url.is_some() || is_http_url(program_or_url) {
            self.command = None;
            self.url = Some(Template::from_literal(program_or_url));
        } else {
            self.command = Some(Template::from_literal(program_or_url));
        }
        self.args = Some(
            args.iter()
                .map(|argument| Template::from_literal(argument))
                .collect(),
        );
        // The client has already loaded this file into toolkeel's environment.
        self.env_file = None;

        for (name, template) in self.env.iter_mut().chain(&mut self.headers) {
            if let Ok(value) = env::var(name) {
                *template = Template::from_literal(&value);
            }
        }
    }
}

/// Returns whether `text` starts with `http://` or `https://`.
pub(crate) fn is_http_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}
