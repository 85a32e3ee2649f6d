//! Expands the variables of a server's definition, and selects its transport.
//!
//! The definition comes from `toolkeel.toml` or from the file of an MCP *client* such as Cursor,
//! whose expansion rules it follows. `secrets` is the set of values that are masked in all output.
//!
//! The resulting *endpoint* is the command to start or the URL to contact.

use std::{collections::BTreeMap, env, path::Path, sync::Arc};

use toolkeel_mcp::{Endpoint, HttpEndpoint};
use toolkeel_platform::{LaunchConfig, Secrets};
use url::Url;

use super::ConnectionConfig;
use crate::{
    Error,
    secrets::{
        collect_argument_secrets, collect_endpoint_secrets, collect_value_secrets, is_secret_name,
    },
    variables::{Expander, Template, env_file, resolve_path},
};

/// The values of a [`ConnectionConfig`] after expansion.
struct ExpandedConnection {
    command: Option<String>,
    args: Vec<String>,
    /// The variables from all sources: the entry, its `envFile`, and the client's `.env` file.
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
}

impl ConnectionConfig {
    /// Returns the endpoint of the server. Relative paths are resolved against `root`.
    ///
    /// The credentials of the definition are added to `secrets`, even if this method fails.
    pub fn resolve_endpoint(&self, root: &Path, secrets: &Secrets) -> Result<Endpoint, Error> {
        // A lint prints the command line as it is written, including fallbacks that are not in use.
        let literal_args: Vec<_> = self.args().iter().map(Template::to_literal_text).collect();
        collect_argument_secrets(&literal_args, secrets);

        let mut expander = Expander::new(secrets);
        let expanded = self.expand_variables(root, &mut expander);
        for (name, value) in expanded.env.iter().chain(&expanded.headers) {
            collect_value_secrets(name, value, secrets);
        }

        let endpoint = expanded.into_endpoint(self.transport.as_deref(), root);
        if let Ok(endpoint) = &endpoint {
            collect_endpoint_secrets(endpoint, secrets);
        }
        // The expander defers its errors, such as an unset variable, until this call.
        expander.finish()?;
        endpoint
    }

    fn expand_variables(&self, root: &Path, expander: &mut Expander<'_>) -> ExpandedConnection {
        if let Some(path) = &self.client_env_file {
            expander.default_values = expander.defer_error(env_file::read_variables(path));
        }
        let expand_home = |argument: String| {
            if self.has_shell_paths && argument.starts_with("~/") {
                resolve_path(root, &argument).to_string_lossy().into_owned()
            } else {
                argument
            }
        };

        let entry_env = expander.expand_values(&self.env);
        let headers = expander.expand_values(&self.headers);
        let command = expander
            .expand_optional(self.command.as_ref())
            .map(expand_home);
        let cwd = expander.expand_optional(self.cwd.as_ref());
        let url = expander.expand_optional(self.url.as_ref());
        let env_file_path = expander.expand_optional(self.env_file.as_ref());
        let args = self
            .args()
            .iter()
            .map(|argument| expand_home(expander.expand(argument)))
            .collect();

        // The client does not pass the credentials in its own `.env` file to its servers.
        let mut env = expander.default_values.clone();
        env.retain(|name, _| !is_secret_name(name) && env::var_os(name).is_none());
        if let Some(path) = env_file_path {
            env.extend(expander.defer_error(env_file::read_variables(&resolve_path(root, &path))));
        }
        env.extend(entry_env);
        if self.has_shell_paths
            && let Some(search_path) = env.get_mut("PATH")
        {
            prepend_inherited_path(search_path);
        }
        ExpandedConnection {
            command,
            args,
            env,
            cwd,
            url,
            headers,
        }
    }
}

/// Puts the directories of toolkeel's own `PATH` before those of `search_path`.
fn prepend_inherited_path(search_path: &mut String) {
    let Some(inherited) = env::var_os("PATH") else {
        return;
    };
    if let Ok(joined) =
        env::join_paths(env::split_paths(&inherited).chain(env::split_paths(search_path)))
    {
        *search_path = joined.to_string_lossy().into_owned();
    }
}

impl ExpandedConnection {
    /// Selects the transport by the `type` key, or else by whether there is a command or a URL.
    fn into_endpoint(self, transport: Option<&str>, root: &Path) -> Result<Endpoint, Error> {
        let transport = match transport {
            Some("streamable-http" | "streamableHttp" | "streamable_http") => Some("http"),
            other => other,
        };
        let message = match (self.command, self.url, transport) {
            (Some(command), None, None) | (Some(command), _, Some("stdio")) => {
                let directory = self
                    .cwd
                    .map_or_else(|| root.to_owned(), |cwd| resolve_path(root, &cwd));
                return Ok(Endpoint::Stdio(LaunchConfig {
                    command,
                    args: self.args,
                    env: self.env,
                    directory: Some(directory),
                    // The caller sets the variables that the process must not inherit.
                    withheld_variables: Arc::default(),
                }));
            }
            (_, Some(url), Some("sse")) => {
                return parse_http_endpoint(&url, self.headers).map(Endpoint::Sse);
            }
            (None, Some(url), None) | (_, Some(url), Some("http")) => {
                return parse_http_endpoint(&url, self.headers).map(Endpoint::Http);
            }
            (Some(_), Some(_), None) => "it has both a `command` and a `url`".to_owned(),
            (None, None, _) => "it has neither a `command` nor a `url`".to_owned(),
            (.., Some("stdio")) => "its `type` is stdio, which needs a `command`".to_owned(),
            (.., Some(transport @ ("sse" | "http"))) => {
                format!("its `type` is {transport}, which needs a `url`")
            }
            (.., Some(transport)) => {
                format!("its `type` is `{transport}`; the supported ones are stdio, http and sse")
            }
        };
        Err(Error::InvalidServer(message))
    }
}

/// Parses `url`, which must have the scheme `http` or `https`.
///
/// The error never quotes `url`, because an invalid URL cannot be searched for secrets to mask.
pub(crate) fn parse_http_endpoint(
    url: &str,
    headers: BTreeMap<String, String>,
) -> Result<HttpEndpoint, Error> {
    let message = match Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            return Ok(HttpEndpoint { url, headers });
        }
        Ok(_) => "its `url` starts with neither http:// nor https://".to_owned(),
        Err(cause) => format!("its `url` is not valid: {cause}"),
    };
    Err(Error::InvalidServer(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolves a definition that has both a command and a URL.
    fn resolve_ambiguous(transport: Option<&str>) -> Result<Endpoint, Error> {
        let connection = ConnectionConfig {
            transport: transport.map(String::from),
            command: Some(Template::from_literal("server")),
            url: Some(Template::from_literal("https://example.com/mcp")),
            ..ConnectionConfig::default()
        };
        connection.resolve_endpoint(Path::new("/project"), &Secrets::default())
    }

    #[test]
    fn type_key_selects_between_a_command_and_a_url() {
        assert!(matches!(
            resolve_ambiguous(Some("stdio")),
            Ok(Endpoint::Stdio(_))
        ));
        assert!(matches!(
            resolve_ambiguous(Some("sse")),
            Ok(Endpoint::Sse(_))
        ));
        assert!(matches!(
            resolve_ambiguous(Some("streamableHttp")),
            Ok(Endpoint::Http(_))
        ));
    }

    #[test]
    fn command_and_url_without_a_type_key_are_rejected() {
        assert!(matches!(
            resolve_ambiguous(None),
            Err(Error::InvalidServer(_))
        ));
    }

    #[test]
    fn error_for_an_invalid_url_does_not_quote_it() {
        let error = parse_http_endpoint("https://app:s3cr3t/value@host", BTreeMap::new())
            .err()
            .unwrap();
        assert_eq!(
            error.to_string(),
            "its `url` is not valid: invalid port number"
        );
    }
}
