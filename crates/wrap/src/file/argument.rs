//! The flags and positional arguments of a command in the wrapper file.
//!
//! The *wrapper file* describes a program's commands, so that they can be served to a model as MCP
//! tools. It is generated from the program's help or from its *manifest* (the JSON that `--schema`
//! prints), and the user can then edit it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Returns whether `value` is omitted from the file.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The help of a command, flag or positional, and the edits that the user has made to it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Documentation {
    /// The text from the program's help or manifest.
    #[serde(skip_serializing_if = "is_default")]
    pub help: String,
    /// The user's text, which the model reads instead of `help`.
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// Whether the item is withheld from the model.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// Whether the item is hand-written, so that it is neither regenerated nor compared.
    #[serde(skip_serializing_if = "is_default")]
    pub manual: bool,
}

/// Whether a flag is followed by a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TakesValue {
    /// The flag requires a value.
    Yes,
    /// The flag is a switch.
    #[default]
    No,
    /// The flag works with or without a value.
    Optional,
}

/// The JSON type of one value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ValueType {
    /// Any text.
    #[default]
    String,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// The help suggests a number, but does not rule out `10K` or `auto`.
    NumberOrString,
}

/// The number of values that follow a flag that takes several.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Arity {
    /// Any number of values follows.
    #[serde(rename = "many")]
    Variadic,
    /// Exactly this number of values follows.
    #[serde(untagged)]
    Exactly(usize),
}

/// The constraints on the value of a flag or a positional.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ValueSpec {
    /// The allowed values. An empty list allows any.
    pub choices: Vec<String>,
    /// The type of one value.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub value_type: ValueType,
    /// The value that the program uses if the argument is omitted.
    #[serde(skip_serializing_if = "is_default")]
    pub default: Option<Value>,
    /// Whether the argument can be given more than once.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: bool,
    /// Whether every call must have the argument.
    #[serde(skip_serializing_if = "is_default")]
    pub required: bool,
}

/// A command-line option. Each of its *spellings* includes the leading dashes.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Flag {
    /// The long spelling, such as `--output`.
    pub long: Option<String>,
    /// The one-letter spelling, such as `-o`.
    pub short: Option<String>,
    /// Any further spellings.
    pub aliases: Vec<String>,
    /// Whether a value follows the flag.
    pub takes_value: TakesValue,
    /// The constraints on the value.
    #[serde(flatten)]
    pub values: ValueSpec,
    /// The argument that is passed for `false`, such as `--no-color`.
    #[serde(skip_serializing_if = "is_default")]
    pub negation: Option<String>,
    /// The number of values, if the flag takes more than one.
    #[serde(rename = "words", skip_serializing_if = "is_default")]
    pub arity: Option<Arity>,
    /// Whether the program is not known to accept the flag and its value in one argument.
    #[serde(skip_serializing_if = "is_default")]
    pub separate: bool,
    /// For a flag of a parent command, the number of path elements that precede it.
    #[serde(skip_serializing_if = "is_default")]
    pub level: Option<usize>,
    /// Whether the program describes the flag as deprecated.
    #[serde(skip_serializing_if = "is_default")]
    pub deprecated: bool,
    /// The flag's help, and the user's edits.
    #[serde(flatten)]
    pub docs: Documentation,
}

/// An argument that is identified by its position.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Positional {
    /// The name, which is derived from the placeholder in the usage.
    pub name: String,
    /// The constraints on the value.
    #[serde(flatten)]
    pub values: ValueSpec,
    /// Whether `--` always precedes it, because there `--` means more than the end of the flags.
    #[serde(skip_serializing_if = "is_default")]
    pub after_double_dash: bool,
    /// Whether a flag can replace it, in which case the next positional takes its position.
    #[serde(skip_serializing_if = "is_default")]
    pub skippable: bool,
    /// The positional's help, and the user's edits.
    #[serde(flatten)]
    pub docs: Documentation,
}

impl Documentation {
    /// Creates documentation without edits.
    pub(crate) fn from_help(help: impl Into<String>) -> Self {
        Self {
            help: help.into(),
            ..Self::default()
        }
    }

    /// Returns the text that the model reads.
    pub(crate) fn effective_text(&self) -> &str {
        self.description.as_deref().unwrap_or(&self.help)
    }

    /// Returns whether the item is excluded from comparisons with the installed program.
    pub(crate) fn is_hidden_or_manual(&self) -> bool {
        self.hidden || self.manual
    }
}

impl Flag {
    /// Yields the long spelling, the short one and the aliases, but not the negation.
    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        self.long
            .iter()
            .chain(&self.short)
            .chain(&self.aliases)
            .map(String::as_str)
    }

    /// Returns the spelling that calls use.
    pub fn name(&self) -> &str {
        self.spellings().next().unwrap_or("")
    }

    /// Returns whether `spelling` is one of the flag's spellings, or its negation.
    pub(crate) fn has_spelling(&self, spelling: &str) -> bool {
        self.spellings()
            .chain(self.negation.as_deref())
            .any(|existing| existing == spelling)
    }

    /// Returns whether the long spelling has only one dash, as in `-name`.
    pub(crate) fn has_single_dash_name(&self) -> bool {
        self.long
            .as_ref()
            .is_some_and(|long| !long.starts_with("--"))
    }

    /// Adds `spelling` as the short or the long spelling if that is free, and otherwise as an
    /// alias.
    pub(crate) fn add_spelling(&mut self, spelling: &str) {
        if self.has_spelling(spelling) {
            return;
        }

        // A descriptive spelling, such as `--no-verbose`, displaces a terse one, such as `-nv`.
        let is_terse = |long: &mut String| {
            !long.starts_with("--") || (long.len() <= "--xy".len() && spelling.len() > long.len())
        };
        if spelling.starts_with("--") {
            self.aliases.extend(self.long.take_if(is_terse));
        }

        // A short spelling has 2 characters: the dash and a letter.
        let slot = if spelling.chars().count() == 2 {
            &mut self.short
        } else {
            &mut self.long
        };
        if slot.is_none() {
            *slot = Some(spelling.to_owned());
        } else {
            self.aliases.push(spelling.to_owned());
        }
    }

    /// Returns the index of the flag in `others` that has this flag's name, or else still accepts
    /// it.
    pub(crate) fn find_index_in(&self, others: &[Self]) -> Option<usize> {
        let name = self.name();
        others
            .iter()
            .position(|other| other.name() == name)
            .or_else(|| {
                others
                    .iter()
                    .position(|other| other.spellings().any(|spelling| spelling == name))
            })
    }

    /// Makes the long spelling of `old` this flag's long spelling if it is now an alias, so that
    /// the tool's argument is not renamed.
    pub(crate) fn restore_name(&mut self, old: &Self) {
        if let Some(index) = self
            .aliases
            .iter()
            .position(|alias| Some(alias) == old.long.as_ref())
        {
            let old_name = self.aliases.remove(index);
            self.aliases.extend(self.long.replace(old_name));
        }
    }
}
