//! Parses the connection keys of one server's entry, under the names that any client gives them.
//!
//! An *entry* is the object that defines one server in the configuration file of a *client*, which
//! is an MCP application such as Cursor or Claude Code. Its values are parsed into *templates*,
//! whose variables are expanded later.

use std::{collections::BTreeMap, env};

use serde_json::Value;

use crate::{
    client_profiles::ClientFeature,
    connection::ConnectionConfig,
    variables::{Template, VariableSyntax},
};

/// The keys that can hold the program of a stdio server, in order of precedence.
pub(crate) const COMMAND_KEYS: [&str; 2] = ["command", "path"];
/// The keys that can hold the URL of an HTTP server, in order of precedence.
pub(crate) const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
/// The keys that can hold the headers for an HTTP server, in order of precedence.
pub(crate) const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
/// The key under which Codex names the variable that holds a bearer token.
pub(crate) const BEARER_KEY: &str = "bearer_token_env_var";

/// The error for a key whose value has the wrong type.
pub(super) struct KeyTypeError {
    pub key: &'static str,
    /// A description such as "a list of strings".
    pub expected_type: &'static str,
}

/// Returns the first of `keys` that `entry` has with a value other than `null`.
pub(crate) fn find_present_key(entry: &Value, keys: &[&'static str]) -> Option<&'static str> {
    keys.iter().copied().find(|key| !entry[key].is_null())
}

/// Parses the connection keys of `entry`, whose variables have the given `syntax`.
pub(super) fn parse_connection(
    entry: &Value,
    syntax: VariableSyntax<'_>,
) -> Result<ConnectionConfig, KeyTypeError> {
    let headers = parse_headers(entry, syntax)?;
    let env = parse_env(entry, syntax)?;
    Ok(ConnectionConfig {
        transport: read_string(entry, &["type"])?.map(String::from),
        command: read_template(entry, &COMMAND_KEYS, syntax)?,
        args: read_key(entry, &["args"], "a list of strings", |value| {
            let items = value.as_array()?.iter();
            items
                .map(|item| Some(syntax.parse(&to_scalar_text(item)?)))
                .collect()
        })?,
        env,
        env_file: read_template(entry, &["envFile"], syntax)?,
        cwd: read_template(entry, &["cwd"], syntax)?,
        url: read_template(entry, &URL_KEYS, syntax)?,
        headers,
        // The caller sets this, because it depends on the workspace and not on the entry.
        client_env_file: None,
        has_shell_paths: syntax.client.has_feature(ClientFeature::ShellPaths),
    })
}

fn parse_headers(
    entry: &Value,
    syntax: VariableSyntax<'_>,
) -> Result<BTreeMap<String, Template>, KeyTypeError> {
    let mut headers = BTreeMap::new();
    for (name, text) in read_string_map(entry, &HEADER_KEYS)? {
        headers.insert(name, syntax.parse(&text));
    }
    // Codex names its variables under separate keys, and omits a header whose variable is not set.
    for (name, variable) in read_string_map(entry, &["env_http_headers"])? {
        if env::var_os(&variable).is_some() {
            headers.insert(name, Template::from_variable(&variable));
        }
    }
    if let Some(variable) = read_string(entry, &[BEARER_KEY])? {
        headers.insert(
            "Authorization".to_owned(),
            Template::from_bearer_variable(variable),
        );
    }
    Ok(headers)
}

fn parse_env(
    entry: &Value,
    syntax: VariableSyntax<'_>,
) -> Result<BTreeMap<String, Template>, KeyTypeError> {
    let mut variables = BTreeMap::new();
    for (name, text) in read_string_map(entry, &["env"])? {
        variables.insert(name, syntax.parse_env_value(&text));
    }
    // Codex passes on those variables of its own environment that `env_vars` names.
    for item in entry["env_vars"].as_array().into_iter().flatten() {
        if let Some(name) = item.as_str().or(item["name"].as_str())
            && env::var_os(name).is_some()
        {
            variables
                .entry(name.to_owned())
                .or_insert_with(|| Template::from_variable(name));
        }
    }
    Ok(variables)
}

/// Converts the value of the first of `keys` that `entry` has. `convert` returns `None` for a value
/// that is not of `expected_type`.
fn read_key<'a, T>(
    entry: &'a Value,
    keys: &[&'static str],
    expected_type: &'static str,
    convert: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>, KeyTypeError> {
    let Some(key) = find_present_key(entry, keys) else {
        return Ok(None);
    };
    convert(&entry[key])
        .map(Some)
        .ok_or(KeyTypeError { key, expected_type })
}

fn read_string<'a>(
    entry: &'a Value,
    keys: &[&'static str],
) -> Result<Option<&'a str>, KeyTypeError> {
    read_key(entry, keys, "a string", Value::as_str)
}

fn read_template(
    entry: &Value,
    keys: &[&'static str],
    syntax: VariableSyntax<'_>,
) -> Result<Option<Template>, KeyTypeError> {
    Ok(read_string(entry, keys)?.map(|text| syntax.parse(text)))
}

/// Returns the members of an object of scalars, except those that are `null`.
fn read_string_map(
    entry: &Value,
    keys: &[&'static str],
) -> Result<Vec<(String, String)>, KeyTypeError> {
    let members = read_key(entry, keys, "an object of strings", |value| {
        let members = value
            .as_object()?
            .iter()
            .filter(|(_, member)| !member.is_null());
        members
            .map(|(name, member)| Some((name.clone(), to_scalar_text(member)?)))
            .collect()
    })?;
    Ok(members.unwrap_or_default())
}

/// Numbers and booleans are accepted as strings, because users write `"PORT": 8080`.
fn to_scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
