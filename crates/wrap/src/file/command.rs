//! A command in the wrapper file. Each command that is not hidden is served as one tool.
//!
//! The *wrapper file* describes a program's commands as MCP tools. It is generated from the
//! program's help or from its *manifest* (the JSON that `--schema` prints), and the user can then
//! edit it. A command's *effects* say whether it reads, writes or destroys data.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolkeel_contract::Effects;

use super::argument::{Documentation, Flag, Positional, is_default};

/// The program itself, or one of its subcommands.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Command {
    /// The names of the subcommands that lead to this one. It is empty for the program itself.
    pub path: Vec<String>,
    /// Other names for the last element of `path`.
    #[serde(skip_serializing_if = "is_default")]
    pub aliases: Vec<String>,
    /// The name of the tool.
    pub tool: String,
    /// The command's help, and the user's edits.
    #[serde(flatten)]
    pub docs: Documentation,
    /// The effects that the user declares, which override the manifest's.
    #[serde(skip_serializing_if = "is_default")]
    pub effects: Option<Effects>,
    /// Fixed arguments that every call has, before its flags.
    #[serde(skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// Whether the program is not known to accept `--` as the end of its flags.
    #[serde(skip_serializing_if = "is_default")]
    pub no_double_dash: bool,
    /// Whether the command printed no help of its own. It may have done its work instead, so it is
    /// not queried again.
    #[serde(skip_serializing_if = "is_default")]
    pub no_help: bool,
    /// Whether the help came from `PROGRAM help COMMAND`, so that `--help` is not known to be safe.
    #[serde(skip_serializing_if = "is_default")]
    pub via_help_command: bool,
    /// The values that the first positional must not have, because they would select another
    /// command.
    #[serde(skip_serializing_if = "is_default")]
    pub subcommands: Vec<String>,
    /// The flags, including those that are inherited from parent commands.
    pub flags: Vec<Flag>,
    /// The positional arguments, in order.
    pub positionals: Vec<Positional>,
    /// The output schema that the user declares, which overrides the manifest's.
    #[serde(skip_serializing_if = "is_default")]
    pub output_schema: Option<Value>,
    /// What the manifest declares. It is stored separately so that the user's edits can be
    /// recognized.
    #[serde(skip_serializing_if = "is_default")]
    pub manifest: Option<ManifestMetadata>,
}

/// The properties of a command that come from the program's manifest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ManifestMetadata {
    /// Whether the manifest excludes the command from MCP.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// The effects that follow from the manifest's danger level.
    #[serde(skip_serializing_if = "is_default")]
    pub effects: Option<Effects>,
    /// The schema of the command's standard output.
    #[serde(skip_serializing_if = "is_default")]
    pub output_schema: Option<Value>,
}

impl Command {
    /// Returns whether the program's manifest excludes the command from MCP.
    pub(crate) fn is_hidden_by_manifest(&self) -> bool {
        self.manifest
            .as_ref()
            .is_some_and(|manifest| manifest.hidden)
    }

    /// Returns the effects that the user declares, or else those of the manifest.
    pub(crate) fn effective_effects(&self) -> Option<Effects> {
        self.effects.or_else(|| self.manifest.as_ref()?.effects)
    }

    /// Returns the output schema that the user declares, or else that of the manifest.
    pub(crate) fn effective_output_schema(&self) -> Option<&Value> {
        self.output_schema
            .as_ref()
            .or_else(|| self.manifest.as_ref()?.output_schema.as_ref())
    }

    /// Checks the constraints that deserialization does not, and describes the first violation.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let is_valid_spelling = |spelling: &str| {
            spelling.len() > 1
                && spelling.starts_with('-')
                && spelling != "--"
                && !spelling.contains([' ', '='])
        };
        for flag in &self.flags {
            if flag.name().is_empty() || !flag.spellings().all(is_valid_spelling) {
                return Err(format!(
                    "the flag `{}` needs a `long` or a `short`, with its dashes",
                    flag.name()
                ));
            }
        }

        let path_length = self.path.len();
        if let Some(flag) = self
            .flags
            .iter()
            .find(|flag| flag.level > Some(path_length))
        {
            return Err(format!(
                "the `level` of `{}` exceeds the length of `path` ({path_length})",
                flag.name()
            ));
        }
        if self
            .positionals
            .iter()
            .any(|positional| positional.name.is_empty())
        {
            return Err("a positional has no `name`".to_owned());
        }
        if self
            .output_schema
            .as_ref()
            .is_some_and(|schema| !schema.is_object())
        {
            return Err("`output_schema` must be an object".to_owned());
        }
        Ok(())
    }
}
