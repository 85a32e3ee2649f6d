//! Finds what is needed to test the next version of a server, which is called its *candidate*: the
//! candidate's endpoint, and the cases to replay against it.
//!
//! A *case* is one tool call with its expectations. The *baseline* is the current version, with
//! which the candidate is compared.
//!
//! A *probe* is a tool call or a command that reads a server's state before and after a case, to
//! observe its side effects. `Source::Live` is a URL or a command, and `Source::Name` is another
//! configured server.

use std::{
    mem,
    path::{Path, PathBuf},
};

use serde_json::Value;
use toolkeel_mcp::Endpoint;
use toolkeel_platform::Secrets;
use toolkeel_rollout::CaseFile;

use super::Project;
use crate::{
    Error, Server, Source,
    config::diagnostics::describe_toml_error,
    document::DocumentFormat,
    file_names::CASES_FILE,
    text::{display_path, read_text},
};

/// The `toml` crate represents a date-time in a `serde_json::Value` as an object with this key.
const TOML_DATETIME_KEY: &str = "$__toml_private_datetime";

impl Project {
    /// Returns the endpoint of the candidate for the server `name`: that of `source`, or else that
    /// of the server's `candidate` table.
    ///
    /// A command inherits the server's variables and directory. A URL with the server's origin and
    /// no headers of its own inherits the server's headers.
    pub fn resolve_candidate(&self, name: &str, source: Option<&str>) -> Result<Endpoint, Error> {
        let server = self.get_server(name)?;
        let configured = &server.release.candidate;
        let mut candidate = match source.map(Source::parse).transpose()? {
            Some(Source::Live(endpoint)) => endpoint,
            Some(Source::Name(other_name)) => {
                return self.get_server(&other_name)?.resolve_endpoint();
            }
            Some(_) => {
                return Err(Error::InvalidSource(
                    "a candidate must be a live server: give a URL, `stdio:COMMAND` or a \
                     configured server",
                ));
            }
            None if configured.is_defined() => {
                configured.resolve_endpoint(&self.root, &Secrets::default())?
            }
            None => {
                return Err(Error::InvalidServer(format!(
                    "`{name}` has no candidate: give `--candidate SOURCE`, or write \
                     `[servers.{name}.candidate]`"
                )));
            }
        };
        inherit_settings(&mut candidate, server.resolve_endpoint()?, &self.root);
        // The candidate does not inherit the environment variables that are withheld from the
        // server.
        Ok(server.restrict_environment(candidate))
    }

    /// Reads the replay cases of the server `name`: from `path`, or else from the file in its
    /// `replay.cases`, or else from `toolkeel.cases.toml`. Only the last of these may be missing.
    pub fn load_cases(&self, name: &str, path: Option<&Path>) -> Result<CaseFile, Error> {
        let server = self.get_server(name)?;
        let Some(path) = path
            .map(Path::to_owned)
            .or_else(|| self.find_cases_file(server))
        else {
            return Ok(CaseFile::default());
        };
        parse_cases(&read_text(&path)?, DocumentFormat::from_path(&path)).map_err(|message| {
            Error::Config {
                file: display_path(&path),
                message,
            }
        })
    }

    fn find_cases_file(&self, server: &Server) -> Option<PathBuf> {
        if let Some(configured) = &server.release.replay.cases {
            return Some(self.root.join(configured));
        }
        let default = self.root.join(CASES_FILE);
        default.exists().then_some(default)
    }
}

/// Completes `candidate` with the settings of `baseline`, the current version of the server.
///
/// Headers may hold credentials, so they are never copied to another origin.
fn inherit_settings(candidate: &mut Endpoint, baseline: Endpoint, root: &Path) {
    match (candidate, baseline) {
        (Endpoint::Stdio(candidate), Endpoint::Stdio(baseline)) => {
            let overrides = mem::replace(&mut candidate.env, baseline.env);
            candidate.env.extend(overrides);
            candidate.directory = candidate.directory.take().or(baseline.directory);
        }
        (Endpoint::Stdio(candidate), _) => {
            candidate.directory.get_or_insert_with(|| root.to_owned());
        }
        (
            Endpoint::Http(candidate) | Endpoint::Sse(candidate),
            Endpoint::Http(baseline) | Endpoint::Sse(baseline),
        ) if candidate.url.origin() == baseline.url.origin() && candidate.headers.is_empty() => {
            candidate.headers = baseline.headers;
        }
        _ => {}
    }
}

/// Parses and validates a case file. The error is a message for the user.
fn parse_cases(text: &str, format: DocumentFormat) -> Result<CaseFile, String> {
    let mut file: CaseFile = match format {
        DocumentFormat::Toml => {
            toml::from_str(text).map_err(|error| describe_toml_error(&error, text))?
        }
        DocumentFormat::Json => serde_json::from_str(text).map_err(|error| error.to_string())?,
    };
    file.validate()?;

    for case in &mut file.cases {
        for value in case
            .arguments
            .values_mut()
            .chain(case.expect.equals.values_mut())
        {
            convert_dates_to_strings(value);
        }
    }
    for value in file
        .probes
        .values_mut()
        .flat_map(|probe| probe.arguments.values_mut())
    {
        convert_dates_to_strings(value);
    }
    Ok(file)
}

/// Replaces each TOML date-time in `value` with a string, which is how JSON represents one.
fn convert_dates_to_strings(value: &mut Value) {
    if let Some(text) = value.get(TOML_DATETIME_KEY) {
        *value = text.clone();
        return;
    }
    match value {
        Value::Object(members) => {
            for member in members.values_mut() {
                convert_dates_to_strings(member);
            }
        }
        Value::Array(items) => {
            for item in items {
                convert_dates_to_strings(item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;
    use crate::connection::parse_http_endpoint;

    fn build_endpoint(url: &str) -> Endpoint {
        Endpoint::Http(parse_http_endpoint(url, BTreeMap::new()).unwrap())
    }

    #[test]
    fn candidate_inherits_headers_only_from_the_same_origin() {
        for (url, inherits_headers) in [
            ("https://example.com/v2", true),
            ("https://example.org/v2", false),
        ] {
            let mut candidate = build_endpoint(url);
            let baseline = build_endpoint("https://example.com/v1").with_token("token");
            inherit_settings(&mut candidate, baseline, Path::new(""));
            assert_eq!(
                candidate == build_endpoint(url).with_token("token"),
                inherits_headers,
                "{url}"
            );
        }
    }

    #[test]
    fn nested_toml_date_becomes_a_string() {
        let mut value: Value = toml::from_str("range = {days = [2027-01-31]}").unwrap();
        convert_dates_to_strings(&mut value);
        assert_eq!(value, json!({"range": {"days": ["2027-01-31"]}}));
    }
}
