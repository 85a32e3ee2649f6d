//! The *wrapper file*: a JSON description of a command-line program, from which its commands are
//! served as MCP tools. Users review, edit and commit it, so the names, the order and the omission
//! of its keys are a public format.
//!
//! *Discovery* generates the file from the program's help, its manual pages, or its *manifest*,
//! which is the program's own JSON description of its commands.

mod argument;
mod command;

use std::{collections::HashSet, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolkeel_contract::wrapper::HEALTH_TOOL;

use self::argument::is_default;
pub use self::{
    argument::{Arity, Documentation, Flag, Positional, TakesValue, ValueSpec, ValueType},
    command::{Command, ManifestMetadata},
};

const FORMAT_VERSION: u64 = 1;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);
const DEFAULT_MAX_OUTPUT_BYTES: usize = 1 << 20;
const EXECUTABLE_EXTENSIONS: [&str; 11] = [
    "py", "js", "mjs", "cjs", "ts", "sh", "rb", "pl", "php", "jar", "exe",
];

/// The description of a program and of the commands that are served as tools.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wrapper {
    /// The version of the file format.
    pub format: u64,
    /// The name or path of the executable.
    pub program: String,
    /// The directory of the file, in which a relative `program` is looked up first.
    #[serde(skip)]
    pub base_directory: PathBuf,
    /// The arguments that make an interpreter run the program, as in `python -m pip`.
    #[serde(skip_serializing_if = "is_default")]
    pub program_args: Vec<String>,
    /// The version of the program for which the wrapper was written.
    pub cli_version: Option<String>,
    /// The arguments that print the version, unless they are `--version`.
    #[serde(skip_serializing_if = "is_default")]
    pub version_args: Vec<String>,
    /// How the wrapper was generated. It is `None` in a hand-written file.
    #[serde(skip_serializing_if = "is_default")]
    pub generated: Option<GenerationOptions>,
    /// The timeout of each call, as a duration with a unit.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// The number of bytes that are kept from each output stream of a call.
    #[serde(skip_serializing_if = "is_default")]
    pub max_output_bytes: Option<usize>,
    /// The commands, including hidden ones.
    pub commands: Vec<Command>,
}

/// The options with which discovery finds the same commands again.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct GenerationOptions {
    /// The kind of text that was parsed.
    #[serde(rename = "from")]
    pub source: DiscoverySource,
    /// The subcommand at which discovery started.
    pub path: Vec<String>,
    /// The number of levels of subcommands that were read below `path`.
    pub depth: usize,
    /// At depth 0, whether the user allowed running the command with `--help`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probed: bool,
}

/// The kind of text from which commands are discovered.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiscoverySource {
    /// The manifest that `--schema` prints.
    Schema,
    /// The program's help.
    Help,
    /// The program's manual pages.
    Man,
}

impl Wrapper {
    /// Creates a wrapper without commands.
    pub(crate) fn new(program: String, program_args: Vec<String>) -> Self {
        Self {
            format: FORMAT_VERSION,
            program,
            program_args,
            ..Self::default()
        }
    }

    /// Parses and validates a wrapper file. The error describes the first defect.
    pub fn parse(document: &Value) -> Result<Self, String> {
        let (Some(format), Some(commands)) =
            (document["format"].as_u64(), document["commands"].as_array())
        else {
            return Err("it has no `format` and `commands`".to_owned());
        };
        if format != FORMAT_VERSION {
            return Err(format!(
                "it has format {format}, and this toolkeel reads format {FORMAT_VERSION}"
            ));
        }

        // The serde error has no location, so the invalid command is found by parsing each one.
        let wrapper = Self::deserialize(document).map_err(|error| {
            match commands
                .iter()
                .find(|command| Command::deserialize(*command).is_err())
            {
                Some(command) => format!("in the command {}: {error}", command["tool"]),
                None => error.to_string(),
            }
        })?;
        wrapper.validate()?;
        Ok(wrapper)
    }

    fn validate(&self) -> Result<(), String> {
        if self.program.is_empty() {
            return Err("it has no `program`".to_owned());
        }
        if let Some(timeout) = &self.timeout
            && !humantime::parse_duration(timeout).is_ok_and(|duration| !duration.is_zero())
        {
            return Err(format!(
                "`timeout` must be a positive duration with a unit, such as `90s`, not `{timeout}`"
            ));
        }

        // The empty name is invalid, and the server's built-in health tool has the other one.
        let mut tool_names = HashSet::from(["", HEALTH_TOOL]);
        for command in &self.commands {
            let tool = &command.tool;
            if !tool_names.insert(tool) {
                return Err(format!(
                    "each command needs a unique `tool` name, and `{tool}` is \
                     empty, reserved or taken"
                ));
            }
            command
                .validate()
                .map_err(|message| format!("in the command \"{tool}\": {message}"))?;
        }
        Ok(())
    }

    /// Returns the timeout of each call.
    pub fn call_timeout(&self) -> Duration {
        self.timeout
            .as_ref()
            .and_then(|text| humantime::parse_duration(text).ok())
            .unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Returns the number of bytes that are kept from each output stream of a call.
    pub(crate) fn output_limit(&self) -> usize {
        self.max_output_bytes.unwrap_or(DEFAULT_MAX_OUTPUT_BYTES)
    }

    /// Returns the program's common name: `pip` for `/usr/bin/python3 -m pip`.
    pub fn name(&self) -> &str {
        let path = self.program_args.last().unwrap_or(&self.program);
        let file_name = path.rsplit(['/', '\\']).next().unwrap_or(path);
        // A launcher's argument may have a version, as in `pkg@1.2` and `pkg==1.2`.
        let unversioned_name = file_name.split(['@', '=']).next().unwrap_or(file_name);
        match unversioned_name.rsplit_once('.') {
            Some((stem, extension)) if EXECUTABLE_EXTENSIONS.contains(&extension) => stem,
            _ => unversioned_name,
        }
    }

    /// Yields the commands that are served as tools.
    pub fn visible_commands(&self) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(|command| !command.docs.hidden)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn wrapper_with_every_key_is_written_back_unchanged() {
        let flags = json!([{
            "long": "--to", "short": "-t", "aliases": ["--dest"], "takes_value": "optional",
            "choices": ["a"], "type": "number-or-string", "default": "a", "repeats": true,
            "required": true, "negation": "--no-to", "words": "many", "separate": true,
            "level": 0, "deprecated": true, "help": "Where.",
        }, {
            "long": null, "short": "-p", "aliases": [], "takes_value": "yes", "choices": [],
            "words": 2,
        }]);
        let command = json!({
            "path": ["send"], "aliases": ["s"], "tool": "ship_send", "help": "Sends.",
            "description": "Ships.", "hidden": true, "manual": true, "effects": "write",
            "args": ["--json"], "no_double_dash": true, "no_help": true,
            "via_help_command": true, "subcommands": ["all"], "flags": flags,
            "positionals": [{
                "name": "crate", "choices": [], "after_double_dash": true, "skippable": true,
            }],
            "output_schema": {},
            "manifest": {"hidden": true, "effects": "read", "output_schema": {}},
        });
        let document = json!({
            "format": 1, "program": "python", "program_args": ["ship.py"], "cli_version": "1.2",
            "version_args": ["-V"],
            "generated": {"from": "man", "path": ["send"], "depth": 0, "probed": true},
            "timeout": "90s", "max_output_bytes": 10, "commands": [command],
        });
        let wrapper = Wrapper::parse(&document).unwrap();
        assert_eq!(
            serde_json::to_string(&wrapper).unwrap(),
            document.to_string()
        );
    }

    #[test]
    fn duplicate_tool_name_is_rejected() {
        let commands = json!([{"tool": "ship"}, {"tool": "ship"}]);
        assert!(
            Wrapper::parse(&json!({"format": 1, "program": "ship", "commands": commands})).is_err()
        );
    }

    #[test]
    fn name_excludes_the_interpreter_extension_and_version() {
        for argument in ["/opt/ship.py", "ship@1.2.3"] {
            assert_eq!(
                Wrapper::new("python".to_owned(), vec![argument.to_owned()]).name(),
                "ship"
            );
        }
    }
}
