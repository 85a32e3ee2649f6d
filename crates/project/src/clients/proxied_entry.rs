//! Parses a *proxied entry*: a server's definition in the configuration file of an MCP client,
//! which `toolkeel install` has changed to run `toolkeel run NAME -- COMMAND...` in place of the
//! server.
//!
//! A proxied entry keeps everything that the original had. A URL becomes the argument after `--`,
//! and its headers become environment variables, so that the client still expands them. Each
//! `--was` option records something that was replaced, so that the text can be restored byte for
//! byte:
//!
//! | Value of `--was` | Meaning |
//! |---|---|
//! | A URL key, such as `url` | That key was renamed to `command` |
//! | A header key, such as `headers` | That key was renamed to `env` |
//! | `header=NAME` | The variable `NAME` was a header |
//! | `type=VALUE` | `type` was changed from `VALUE` to `stdio` |
//! | `bearer_token_env_var` | That key became the first item of `env_vars` |
//! | `args` | The original had an empty `args` array |

use std::{env, path::Path};

use serde_json::{Map, Value};

use super::entry::{BEARER_KEY, COMMAND_KEYS, HEADER_KEYS, URL_KEYS, find_present_key};
use crate::connection::is_http_url;

/// The name of the program in an entry that finds toolkeel on `PATH`.
pub(crate) const PROGRAM_NAME: &str = "toolkeel";
/// The option of `toolkeel run` that records a replaced key.
pub(crate) const REPLACED_KEY_OPTION: &str = "--was";
/// The prefix of the `--was` value that records the original `type`.
pub(crate) const TYPE_PREFIX: &str = "type=";
/// The prefix of the `--was` values that record the names of the original headers.
pub(crate) const HEADER_PREFIX: &str = "header=";

/// A server's entry in a client's file that runs `toolkeel run`.
pub(crate) struct ProxiedEntry<'a> {
    entry: &'a Value,
    /// The key that holds the path of toolkeel.
    pub command_key: &'static str,
    /// The values of the `--was` options.
    replaced_keys: Vec<&'a str>,
    /// The other options of `toolkeel run`, which a user has added.
    pub added_flags: Vec<&'a str>,
    /// The index in `args` of the original command or URL, or `None` if nothing follows `--`.
    pub original_start: Option<usize>,
}

impl<'a> ProxiedEntry<'a> {
    /// Parses `entry`. Returns `None` if it does not run `toolkeel run`.
    pub fn parse(entry: &'a Value) -> Option<Self> {
        let command_key = find_present_key(entry, &COMMAND_KEYS)?;
        let args = entry["args"].as_array()?;
        let program = Path::new(entry[command_key].as_str()?);
        let is_toolkeel = program.file_stem()? == PROGRAM_NAME
            || env::current_exe().is_ok_and(|executable| executable == program);

        let separator_index = args.iter().position(|argument| argument == "--");
        let toolkeel_args = &args[..separator_index.unwrap_or(args.len())];
        if !is_toolkeel || !toolkeel_args.iter().any(|argument| argument == "run") {
            return None;
        }

        let mut proxied = Self {
            entry,
            command_key,
            replaced_keys: Vec::new(),
            added_flags: Vec::new(),
            original_start: separator_index
                .map(|index| index + 1)
                .filter(|&start| start < args.len()),
        };
        proxied.parse_toolkeel_args(toolkeel_args);
        Some(proxied)
    }

    fn parse_toolkeel_args(&mut self, args: &'a [Value]) {
        let mut args = args.iter().filter_map(Value::as_str);
        while let Some(argument) = args.next() {
            match argument {
                REPLACED_KEY_OPTION => self.replaced_keys.extend(args.next()),
                // `install` writes these itself, each followed by one value.
                "run" | "--config" => {
                    args.next();
                }
                _ => {
                    self.added_flags.push(argument);
                    // An option without `=` is assumed to take the next argument as its value.
                    if argument.starts_with('-') && !argument.contains('=') {
                        self.added_flags.extend(args.next());
                    }
                }
            }
        }
    }

    /// Returns whether the entry finds toolkeel on `PATH`, and so works on any machine.
    pub fn is_portable(&self) -> bool {
        self.entry[self.command_key] == PROGRAM_NAME
    }

    /// Returns whether a `--was` option records `key`.
    pub fn has_replaced_key(&self, key: &str) -> bool {
        self.replaced_keys.contains(&key)
    }

    /// Returns the first of `keys` that a `--was` option records.
    pub fn find_replaced_key(&self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter().copied().find(|key| self.has_replaced_key(key))
    }

    /// Returns the value that `type` had in the original entry.
    pub fn find_original_type(&self) -> Option<&'a str> {
        self.replaced_keys
            .iter()
            .find_map(|key| key.strip_prefix(TYPE_PREFIX))
    }

    /// Returns the entry as it was before it was proxied.
    pub fn to_original(&self) -> Option<Value> {
        let mut members = self.entry.as_object()?.clone();
        members.retain(|key, _| key != self.command_key && key != "args");
        // Nothing follows `--`, so `toolkeel.toml` defines the command or the URL.
        let Some(start) = self.original_start else {
            return Some(members.into());
        };
        let (program_or_url, args) = self.entry["args"].as_array()?[start..].split_first()?;

        // An entry that the user wrote may have a URL without a `--was` option.
        let is_url = program_or_url.as_str().is_some_and(is_http_url);
        if let Some(url_key) = self
            .find_replaced_key(&URL_KEYS)
            .or(is_url.then_some("url"))
        {
            members.insert(url_key.into(), program_or_url.clone());
            self.restore_type(&mut members);
            self.restore_headers(&mut members);
            self.restore_bearer_variable(&mut members);
        } else {
            members.insert(self.command_key.into(), program_or_url.clone());
            if !args.is_empty() || self.has_replaced_key("args") {
                members.insert("args".into(), args.into());
            }
        }
        Some(members.into())
    }

    fn restore_type(&self, members: &mut Map<String, Value>) {
        members.remove("type");
        if let Some(original_type) = self.find_original_type() {
            members.insert("type".into(), original_type.into());
        }
    }

    /// A variable that a user added later is not a header, and must not be sent to the server.
    fn restore_headers(&self, members: &mut Map<String, Value>) {
        let Some(header_key) = self.find_replaced_key(&HEADER_KEYS) else {
            return;
        };
        let Some(Value::Object(variables)) = members.remove("env") else {
            return;
        };
        let is_header = |name: &str| {
            self.replaced_keys
                .iter()
                .any(|key| key.strip_prefix(HEADER_PREFIX) == Some(name))
        };
        let (headers, added_variables): (Map<_, _>, Map<_, _>) =
            variables.into_iter().partition(|(name, _)| is_header(name));

        members.insert(header_key.into(), headers.into());
        if !added_variables.is_empty() {
            members.insert("env".into(), added_variables.into());
        }
    }

    fn restore_bearer_variable(&self, members: &mut Map<String, Value>) {
        if self.has_replaced_key(BEARER_KEY)
            && let Some(Value::Array(names)) = members.remove("env_vars")
            && let Some((bearer_variable, added_names)) = names.split_first()
        {
            members.insert(BEARER_KEY.into(), bearer_variable.clone());
            if !added_names.is_empty() {
                members.insert("env_vars".into(), added_names.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn entry_that_runs_another_program_or_subcommand_is_not_proxied() {
        assert!(ProxiedEntry::parse(&json!({"command": "npm", "args": ["run", "a"]})).is_none());
        assert!(
            ProxiedEntry::parse(&json!({"command": "toolkeel", "args": ["wrap", "--", "run"]}))
                .is_none()
        );
    }

    #[test]
    fn added_flags_exclude_the_options_that_install_writes() {
        let entry = json!({
            "command": "/bin/toolkeel",
            "args": ["run", "a", "--config", "x", "--consumer", "c", "--was", "args", "--", "s"],
        });
        assert_eq!(
            ProxiedEntry::parse(&entry).unwrap().added_flags,
            ["--consumer", "c"]
        );
    }

    #[test]
    fn to_original_does_not_turn_an_added_variable_into_a_header() {
        let entry = json!({
            "command": "toolkeel",
            "args": [
                "run", "a", "--was", "url", "--was", "headers", "--was", "header=A", "--", "u",
            ],
            "env": {"A": "1", "ADDED": "2"},
        });
        assert_eq!(
            ProxiedEntry::parse(&entry).unwrap().to_original(),
            Some(json!({"url": "u", "headers": {"A": "1"}, "env": {"ADDED": "2"}}))
        );
    }
}
