//! Parses a *manifest*: the JSON description of a program's commands that `PROGRAM --schema`
//! prints, in the format of the CLI Agent Spec. A program may wrap all its output, including the
//! manifest, in an *envelope*, which is an object with the payload under `data`.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use toolkeel_contract::Effects;

use crate::file::{
    Command, Documentation, Flag, ManifestMetadata, Positional, TakesValue, ValueSpec, ValueType,
};

/// A parsed manifest.
pub(crate) struct Manifest {
    /// The program's version, if the manifest states it.
    pub version: Option<String>,
    /// The commands, without tool names.
    pub commands: Vec<Command>,
}

impl Manifest {
    /// Returns `None` unless `text` is a manifest, or the schema of the single command at `path`.
    pub fn parse(text: &str, path: &[String]) -> Option<Self> {
        let document: Value = serde_json::from_str(text).ok()?;
        let has_envelope = document["data"].is_object();
        let root = if has_envelope {
            &document["data"]
        } else {
            &document
        };
        let commands = if let Some(entries) = root["commands"].as_object() {
            parse_commands(entries, root, has_envelope)
        } else if root["flags"].is_object() || root["parameters"].is_object() {
            vec![parse_command(
                path.to_vec(),
                root,
                &Value::Null,
                has_envelope,
            )]
        } else {
            return None;
        };

        let version_fields = [
            &document["meta"]["tool_version"],
            &root["tool_version"],
            &root["version"],
            &root["framework_version"],
        ];
        let version = version_fields
            .into_iter()
            .find_map(Value::as_str)
            .map(String::from);
        Some(Self { version, commands })
    }
}

fn split_command_path(name: &str) -> Vec<String> {
    name.split(['.', ' '])
        .filter(|segment| !segment.is_empty())
        .map(String::from)
        .collect()
}

/// Parses every command but those that only group subcommands.
fn parse_commands(entries: &Map<String, Value>, root: &Value, has_envelope: bool) -> Vec<Command> {
    let mut subcommands_by_parent: HashMap<_, Vec<_>> = HashMap::new();
    for name in entries.keys() {
        let mut path = split_command_path(name);
        if let Some(subcommand) = path.pop() {
            subcommands_by_parent
                .entry(path)
                .or_default()
                .push(subcommand);
        }
    }

    let mut commands = Vec::new();
    for (name, entry) in entries.iter().filter(|(_, entry)| entry.is_object()) {
        let path = split_command_path(name);
        let subcommands = subcommands_by_parent.remove(&path).unwrap_or_default();
        let is_group = !subcommands.is_empty()
            && parse_flags(entry).next().is_none()
            && entry["positionals"].is_null();
        if !is_group {
            commands.push(Command {
                subcommands,
                ..parse_command(path, entry, root, has_envelope)
            });
        }
    }
    commands
}

/// `root` has the flags that all commands share.
fn parse_command(path: Vec<String>, entry: &Value, root: &Value, has_envelope: bool) -> Command {
    let positional_entries = entry["positionals"].as_array().into_iter().flatten();
    let positionals: Vec<_> = positional_entries.filter_map(parse_positional).collect();
    // A parameter that is listed both as a flag and as a positional becomes one argument.
    let duplicates_positional = |flag: &Flag| {
        positionals
            .iter()
            // `parse_flags` starts every name with `--`, which the slice removes.
            .any(|positional| positional.name == flag.name()[2..].replace('-', "_"))
    };
    let mut flags: Vec<_> = parse_flags(entry)
        .filter(|flag| !duplicates_positional(flag))
        .collect();

    // The flags that all commands share come from the program's CLI framework, and change the
    // output format or disable its safeguards. They are hidden from the model, unless required.
    let shared_flags: Vec<_> = parse_flags(root)
        .filter(|flag| flag.find_index_in(&flags).is_none())
        .collect();
    for mut flag in shared_flags {
        flag.docs.hidden = !flag.values.required;
        flags.push(flag);
    }

    let metadata = parse_metadata(entry, has_envelope);
    Command {
        path,
        docs: Documentation {
            hidden: metadata.hidden,
            ..parse_docs(entry)
        },
        flags,
        positionals,
        manifest: Some(metadata),
        ..Command::default()
    }
}

fn parse_metadata(entry: &Value, has_envelope: bool) -> ManifestMetadata {
    let effects = match entry["danger_level"].as_str() {
        Some("safe") => Some(Effects::Read),
        Some("mutating") => Some(Effects::Write),
        Some("destructive") => Some(Effects::Destructive),
        _ => None,
    };

    // A command that streams by default does not print one JSON document, so it gets no schema.
    let schema = &entry["output_schema"];
    let output_schema = if !schema.is_object() || entry["streaming_default"] == true {
        None
    } else if has_envelope {
        Some(build_envelope_schema(schema.clone()))
    } else {
        Some(schema.clone())
    };
    ManifestMetadata {
        hidden: entry["mcp"] == false,
        effects,
        output_schema,
    }
}

/// Builds the schema of the whole output from that of its `data`. Definitions move to the new root,
/// so that references still resolve.
fn build_envelope_schema(mut data_schema: Value) -> Value {
    let mut envelope = json!({"type": "object"});
    for key in ["$schema", "$defs", "definitions"] {
        if let Some(value) = data_schema
            .as_object_mut()
            .and_then(|members| members.shift_remove(key))
        {
            envelope[key] = value;
        }
    }
    envelope["properties"] = json!({"data": {"anyOf": [data_schema, {"type": "null"}]}});
    envelope
}

fn parse_positional(entry: &Value) -> Option<Positional> {
    Some(Positional {
        name: entry["name"].as_str()?.replace('-', "_"),
        values: parse_value_spec(entry),
        docs: parse_docs(entry),
        ..Positional::default()
    })
}

fn parse_flags(command_entry: &Value) -> impl Iterator<Item = Flag> {
    let entries = command_entry
        .get("flags")
        .or(command_entry.get("parameters"))
        .and_then(Value::as_object);
    entries.into_iter().flatten().map(|(name, entry)| {
        let name = name.trim_start_matches('-');
        let is_switch = entry["type"] == "boolean";
        Flag {
            long: Some(format!("--{name}")),
            short: entry["short"]
                .as_str()
                .map(|letter| format!("-{}", letter.trim_prefix('-'))),
            negation: (is_switch && entry["default"] == true).then(|| format!("--no-{name}")),
            takes_value: if is_switch {
                TakesValue::No
            } else {
                TakesValue::Yes
            },
            values: parse_value_spec(entry),
            deprecated: is_set(&entry["deprecated"]),
            docs: parse_docs(entry),
            ..Flag::default()
        }
    })
}

fn parse_value_spec(entry: &Value) -> ValueSpec {
    let choices = entry
        .get("enum_values")
        .or(entry.get("enum"))
        .and_then(Value::as_array);
    let to_text = |choice: &Value| {
        choice
            .as_str()
            .map_or_else(|| choice.to_string(), String::from)
    };
    ValueSpec {
        choices: choices.into_iter().flatten().map(to_text).collect(),
        value_type: match entry["type"].as_str() {
            Some("integer") => ValueType::Integer,
            Some("number") => ValueType::Number,
            _ => ValueType::String,
        },
        default: entry
            .get("default")
            .filter(|default| is_set(default))
            .cloned(),
        repeats: entry["type"] == "array" || entry["variadic"] == true,
        required: entry["required"] == true,
    }
}

fn parse_docs(entry: &Value) -> Documentation {
    Documentation::from_help(entry["description"].as_str().unwrap_or(""))
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false
}
