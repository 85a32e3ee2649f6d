//! Converts a command of a *wrapper*, the file that describes a command-line program, to the
//! definition of an MCP tool. Users record these definitions in `toolkeel.lock`, which detects any
//! later change, so their text and the order of their keys must not change.
//!
//! A command's `path` is its subcommand names, and its *effects* say whether it reads, writes or
//! destroys data. An `effective_` value is the user's edit if there is one, and otherwise what the
//! program declares. A flag's *arity* is set if one occurrence takes several values.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use toolkeel_contract::{Effects, wrapper::VERSION_KEY};
use toolkeel_schema::{Digest, raw::nest_under_result, words::is_same_name};

use crate::file::{
    Arity, Command, Documentation, Flag, Positional, TakesValue, ValueSpec, ValueType, Wrapper,
};

/// The maximum number of times that a switch such as `-v` can be repeated.
const MAX_REPEAT_COUNT: usize = 16;

/// The flag or positional that an argument of a tool stands for.
#[derive(Clone, Copy)]
pub(crate) enum ArgumentSource<'a> {
    Flag(&'a Flag),
    Positional(&'a Positional),
}

/// An argument of a tool.
pub(crate) struct Argument<'a> {
    /// The property's name in the input schema.
    pub name: String,
    /// The flag or positional that receives the value.
    pub source: ArgumentSource<'a>,
}

impl<'a> ArgumentSource<'a> {
    /// Returns the help and the user's edits.
    pub fn docs(self) -> &'a Documentation {
        match self {
            Self::Flag(flag) => &flag.docs,
            Self::Positional(positional) => &positional.docs,
        }
    }

    /// Returns the constraints on the value.
    pub fn values(self) -> &'a ValueSpec {
        match self {
            Self::Flag(flag) => &flag.values,
            Self::Positional(positional) => &positional.values,
        }
    }

    /// Builds the argument's JSON Schema.
    pub fn build_schema(self) -> Value {
        let values = self.values();
        let mut schema = match self {
            Self::Flag(flag) => build_flag_schema(flag),
            Self::Positional(_) => repeat_if_allowed(build_value_schema(values), values),
        };
        // An empty array would satisfy `required`, but add nothing to the command line.
        if values.required && schema["type"] == "array" && schema["minItems"].is_null() {
            schema["minItems"] = 1.into();
        }

        let description = self.docs().effective_text();
        if !description.is_empty() {
            schema["description"] = description.into();
        }
        if let Some(default) = &values.default
            && !values.required
        {
            schema["default"] = default.clone();
        }
        if matches!(self, Self::Flag(flag) if flag.deprecated) {
            schema["deprecated"] = true.into();
        }
        schema
    }
}

impl Argument<'_> {
    /// Returns whether `name` refers to this argument, ignoring case, separators and a plural `s`.
    /// A single letter must match exactly.
    pub fn matches_name(&self, name: &str) -> bool {
        let is_match = |candidate: &str| {
            candidate == name
                || (candidate.len() > 1
                    && is_same_name(candidate.trim_suffix('s'), name.trim_suffix('s')))
        };
        match self.source {
            ArgumentSource::Flag(flag) => flag
                .spellings()
                .chain(flag.negation.as_deref())
                .any(|spelling| is_match(spelling.trim_start_matches('-'))),
            ArgumentSource::Positional(positional) => is_match(&positional.name),
        }
    }
}

fn build_flag_schema(flag: &Flag) -> Value {
    let values = &flag.values;
    match (flag.takes_value, flag.arity) {
        // An integer is the number of occurrences: 2 gives `-v -v`.
        (TakesValue::No, _) if values.repeats => {
            json!({"type": ["boolean", "integer"], "minimum": 0, "maximum": MAX_REPEAT_COUNT})
        }
        (TakesValue::No, _) => json!({"type": "boolean"}),
        // `true` passes the flag without a value.
        (TakesValue::Optional, None) => {
            json!({"anyOf": [{"type": "boolean"}, build_value_schema(values)]})
        }
        (TakesValue::Yes, None) => repeat_if_allowed(build_value_schema(values), values),
        (_, Some(Arity::Variadic)) => json!({"type": "array", "items": build_value_schema(values)}),
        (_, Some(Arity::Exactly(count))) => {
            let group = json!({
                "type": "array", "items": {"type": "string"}, "minItems": count, "maxItems": count,
            });
            repeat_if_allowed(group, values)
        }
    }
}

fn repeat_if_allowed(schema: Value, values: &ValueSpec) -> Value {
    if values.repeats {
        json!({"type": "array", "items": schema})
    } else {
        schema
    }
}

fn build_value_schema(values: &ValueSpec) -> Value {
    if values.choices.is_empty() {
        return match values.value_type {
            ValueType::String => json!({"type": "string"}),
            ValueType::Integer => json!({"type": "integer"}),
            ValueType::Number => json!({"type": "number"}),
            ValueType::NumberOrString => json!({"type": ["number", "string"]}),
        };
    }

    if matches!(values.value_type, ValueType::Integer | ValueType::Number) {
        let numbers: Result<Vec<_>, _> = values
            .choices
            .iter()
            .map(|choice| choice.parse().map(Value::Number))
            .collect();
        if let Ok(numbers) = numbers {
            return json!({"type": "number", "enum": numbers});
        }
    }
    json!({"type": "string", "enum": values.choices})
}

/// Replaces each character that is not an ASCII letter or digit by `_`.
pub(crate) fn to_identifier(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// Returns `name`, or `name` with the lowest free numeric suffix, and adds it to `used_names`.
pub(crate) fn claim_unique_name(name: &str, used_names: &mut HashSet<String>) -> String {
    let mut unique_name = name.to_owned();
    let mut suffix = 1;
    while !used_names.insert(unique_name.clone()) {
        suffix += 1;
        unique_name = format!("{name}_{suffix}");
    }
    unique_name
}

impl Command {
    /// Lists the arguments that the model can use.
    pub(crate) fn list_visible_arguments(&self) -> Vec<Argument<'_>> {
        let mut arguments = self.list_all_arguments();
        arguments.retain(|argument| !argument.source.docs().hidden);
        arguments
    }

    /// Lists the arguments, including hidden ones. They are named too, so that hiding one does not
    /// rename another. Help flags are not arguments.
    pub(crate) fn list_all_arguments(&self) -> Vec<Argument<'_>> {
        let mut arguments = Vec::new();
        let mut used_names = HashSet::new();
        for flag in &self.flags {
            if flag.has_spelling("--help") || flag.has_spelling("-help") || flag.name() == "-?" {
                continue;
            }
            let name = claim_unique_name(
                &to_identifier(flag.name().trim_start_matches('-')),
                &mut used_names,
            );
            arguments.push(Argument {
                name,
                source: ArgumentSource::Flag(flag),
            });
        }

        for positional in &self.positionals {
            let mut name = to_identifier(positional.name.trim_start_matches('-'));
            if used_names.contains(&name) {
                name.push_str("_arg");
            }
            let name = claim_unique_name(&name, &mut used_names);
            arguments.push(Argument {
                name,
                source: ArgumentSource::Positional(positional),
            });
        }
        arguments
    }

    /// Builds the tool's `inputSchema`.
    pub(crate) fn build_input_schema(&self) -> Value {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for Argument { name, source } in self.list_visible_arguments() {
            if source.values().required {
                required.push(name.clone());
            }
            properties.insert(name, source.build_schema());
        }

        let mut schema =
            json!({"type": "object", "properties": properties, "additionalProperties": false});
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        schema
    }

    /// Builds the tool's `outputSchema`. Clients of MCP 2025-11-25 and earlier accept only objects,
    /// so any other output is nested under `result`.
    pub(crate) fn build_output_schema(&self) -> Option<Value> {
        let schema = self.effective_output_schema()?.clone();
        Some(if schema["type"] == "object" {
            schema
        } else {
            nest_under_result(schema)
        })
    }

    /// Builds the tool's definition, without the version metadata.
    pub(crate) fn to_tool(&self) -> Value {
        let mut tool = json!({
            "name": self.tool,
            "description": self.docs.effective_text(),
            "inputSchema": self.build_input_schema(),
        });
        if let Some(schema) = self.build_output_schema() {
            tool["outputSchema"] = schema;
        }
        if let Some(effects) = self.effective_effects() {
            tool["annotations"] = json!({
                "readOnlyHint": effects == Effects::Read,
                "destructiveHint": effects == Effects::Destructive,
            });
        }
        tool
    }
}

impl Wrapper {
    /// Adds the program's version and a digest of the schemas to the annotations of `tool`. SDKs
    /// drop unknown annotations, so `_meta` gets them too.
    pub(crate) fn add_version_metadata(&self, mut tool: Value) -> Value {
        let schemas = json!([tool["inputSchema"], tool.get("outputSchema")]);
        let schema_digest = Digest::from_json(&schemas).to_short_string();
        for key in ["annotations", "_meta"] {
            if let Some(version) = &self.cli_version {
                tool[key][VERSION_KEY] = version.as_str().into();
            }
            tool[key]["toolSchemaVersion"] = schema_digest.trim_prefix("sha256:").into();
        }
        tool
    }

    /// Builds the definition of `command` that `tools/list` returns.
    pub(crate) fn build_tool(&self, command: &Command) -> Value {
        let mut tool = command.to_tool();
        if command.docs.effective_text().is_empty() {
            tool["description"] =
                format!("Runs `{}`.", self.join_command_path(&command.path, " ")).into();
        }
        self.add_version_metadata(tool)
    }

    /// Joins the program's name and the subcommands in `path`.
    pub(crate) fn join_command_path(&self, path: &[String], separator: &str) -> String {
        let mut joined = self.name().to_owned();
        for subcommand in path {
            joined.extend([separator, subcommand]);
        }
        joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_keeps_its_tool_definition() {
        let wrapper = Wrapper::parse(&json!({"format": 1, "program": "ship", "commands": [{
            "path": ["send"],
            "tool": "ship_send",
            "flags": [{"long": "--help"}, {"long": "--dry-run", "help": "Rehearse."}],
            "positionals": [{"name": "dry-run", "required": true, "repeats": true}],
        }]}))
        .unwrap();
        let tool = wrapper.build_tool(&wrapper.commands[0]);
        assert_eq!(tool["description"], "Runs `ship send`.");
        assert_eq!(
            tool["inputSchema"].to_string(),
            concat!(
                r#"{"type":"object","properties":{"#,
                r#""dry_run":{"type":"boolean","description":"Rehearse."},"#,
                r#""dry_run_arg":{"type":"array","items":{"type":"string"},"minItems":1}},"#,
                r#""additionalProperties":false,"required":["dry_run_arg"]}"#
            )
        );
    }

    #[test]
    fn duplicate_name_gets_the_lowest_free_suffix() {
        let mut used_names = HashSet::new();
        let names = ["all"; 3].map(|name| claim_unique_name(name, &mut used_names));
        assert_eq!(names, ["all", "all_2", "all_3"]);
    }
}
