//! Builds the error messages for TOML files: with a line number, with a suggestion for a misspelled
//! key, and without values, which may be credentials.

use toolkeel_contract::find_closest_name;

use crate::document::{Document, find_error_line};

/// An invalid setting, with the key path from which its line can be found.
pub(super) struct ConfigError {
    keys: Vec<String>,
    message: String,
}

impl ConfigError {
    /// Creates an error for the value at the path `keys`.
    pub fn new(keys: &[&str], message: impl Into<String>) -> Self {
        Self {
            keys: keys.iter().map(|&key| key.to_owned()).collect(),
            message: message.into(),
        }
    }

    /// Converts an error whose keys are relative to the table of the server `name`.
    pub fn within_server(self, name: &str) -> Self {
        let mut error = Self::new(
            &["servers", name],
            format!("server `{name}`: {}", self.message),
        );
        error.keys.extend(self.keys);
        error
    }

    /// Returns the message, preceded by the line of the value in `document`.
    pub fn to_message(&self, document: &Document) -> String {
        format!(
            "line {}: {}",
            document.locate(&self.keys).line,
            self.message
        )
    }
}

/// Describes an error from deserializing the TOML `text`, starting with its line number.
pub(crate) fn describe_toml_error(error: &toml::de::Error, text: &str) -> String {
    format!(
        "line {}: {}",
        find_error_line(error, text),
        rewrite_serde_message(error.message())
    )
}

/// Rewrites the message of `serde`, which has no error types, in the terms of TOML.
///
/// Its message for a wrong type quotes the value, which may be a credential.
fn rewrite_serde_message(message: &str) -> String {
    // The form is: unknown field `a`, expected one of `b`, `c`
    if let Some(rest) = message.strip_prefix("unknown field `") {
        let mut quoted_names = rest.split('`').step_by(2);
        let key = quoted_names.next().unwrap_or("");
        let valid_keys: Vec<_> = quoted_names.filter(|name| !name.is_empty()).collect();
        return describe_unknown_key(key, &valid_keys);
    }

    if message.starts_with("invalid type")
        && let Some((_, expected)) = message.rsplit_once(", expected ")
    {
        let expected_type = match expected {
            "a sequence" => "a list",
            _ if expected == "a map" || expected.starts_with("struct ") => "a table",
            _ => expected,
        };
        return format!("expected {expected_type}");
    }
    message.to_owned()
}

/// Reports `key` as unknown, with the closest of `valid_keys`, or else with all of them.
pub(super) fn describe_unknown_key(key: &str, valid_keys: &[&str]) -> String {
    match find_closest_name(key, valid_keys.iter().copied()) {
        Some(closest) => format!("unknown key `{key}`; did you mean `{closest}`?"),
        None => format!(
            "unknown key `{key}`; the keys here are `{}`",
            valid_keys.join("`, `")
        ),
    }
}
