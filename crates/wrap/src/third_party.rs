//! Compares a third-party MCP server with the program that it wraps.
//!
//! Such a server chooses its own names and descriptions, so only what calls depend on is compared.
//! For each tool in its *catalog* (what the server lists), this module builds the tool as it would
//! be if it matched the program, and diffs the two. Each difference is a *finding*. The program is
//! given as a `Wrapper`, which has the commands that were parsed from its help or `--schema`.

use std::cmp::Reverse;

use serde_json::{Value, json};
use toolkeel_contract::{Catalog, Finding, Section, tool::get_input_schema, wrapper::HEALTH_TOOL};
use toolkeel_schema::words::{is_same_name, split_words};

use crate::{
    compare::{FlagNames, diff_tools},
    file::{Command, TakesValue, Wrapper},
    tool::{Argument, ArgumentSource},
};

/// Arguments that configure the process, and so need no corresponding flag.
const PROCESS_ARGUMENTS: [&str; 10] = [
    "cwd",
    "working_directory",
    "working_dir",
    "workdir",
    "repo_path",
    "timeout",
    "env",
    "stdin",
    "args",
    "extra_args",
];

/// A tool of the third-party server, with the program's command that it appears to run.
struct MatchedTool<'a> {
    name: &'a str,
    definition: &'a Value,
    command: Option<&'a Command>,
}

/// Compares the tools in `catalog` with the discovered commands of `program`. A command without a
/// tool is not a finding, because most servers wrap only a few commands.
pub fn compare_third_party(catalog: &Catalog, program: &Wrapper) -> Vec<Finding> {
    let tools: Vec<_> = catalog
        .entries(Section::Tools)
        .iter()
        .filter(|(name, _)| *name != HEALTH_TOOL)
        .map(|(name, definition)| MatchedTool {
            name,
            definition,
            command: find_command(name, program),
        })
        .collect();

    let mut updated_tools = Vec::new();
    let mut flag_names = FlagNames::default();
    for tool in &tools {
        // A tool without a command is omitted, so the diff reports it as removed.
        let Some(command) = tool.command else {
            continue;
        };
        let siblings: Vec<_> = tools
            .iter()
            .filter(|other| {
                other
                    .command
                    .is_some_and(|other_command| other_command.path == command.path)
            })
            .map(|other| other.definition)
            .collect();
        updated_tools.push(build_updated_tool(tool.definition, command, &siblings));
        flag_names.record_command(tool.name, command);
    }

    let current_tools = tools.iter().map(|tool| tool.definition.clone()).collect();
    diff_tools(current_tools, updated_tools, &flag_names)
}

/// Returns the command with the longest path that occurs in `tool_name`, and of those the leftmost.
fn find_command<'a>(tool_name: &str, program: &'a Wrapper) -> Option<&'a Command> {
    // A program without subcommands has one command, which every tool must run.
    if let [command] = &program.commands[..]
        && command.path.is_empty()
    {
        return Some(command);
    }

    let name_words = split_words(tool_name);
    let rank_command = |command: &Command| {
        let path_words = split_words(&command.path.join(" "));
        let is_named = if path_words.is_empty() {
            is_same_name(tool_name, program.name())
        } else {
            name_words
                .windows(path_words.len())
                .any(|window| window == path_words)
        };
        let start = path_words
            .first()
            .and_then(|first| name_words.iter().position(|word| word == first));
        is_named.then_some((path_words.len(), Reverse(start)))
    };
    let ranked_commands = program
        .commands
        .iter()
        .filter_map(|command| Some((rank_command(command)?, command)));
    ranked_commands
        .max_by_key(|(rank, _)| *rank)
        .map(|(_, command)| command)
}

/// Builds `tool` as it would be if it matched `command`. `siblings` are all the tools of that
/// command.
fn build_updated_tool(tool: &Value, command: &Command, siblings: &[&Value]) -> Value {
    let input_schema = get_input_schema(tool);
    let mut unclaimed_arguments = command.list_visible_arguments();
    let mut properties = json!({});
    let mut required = input_schema["required"]
        .as_array()
        .cloned()
        .unwrap_or_default();

    let mut unmatched_properties = Vec::new();
    for (name, schema) in input_schema["properties"].as_object().into_iter().flatten() {
        if let Some(index) = unclaimed_arguments
            .iter()
            .position(|argument| argument.matches_name(name))
        {
            let source = unclaimed_arguments.remove(index).source;
            properties[name] = correct_schema(schema, source);
            if source.values().required
                && !required.contains(&json!(name))
                && schema.get("default").is_none()
            {
                required.push(json!(name));
            }
        } else if PROCESS_ARGUMENTS
            .iter()
            .any(|process_argument| is_same_name(process_argument, name))
        {
            properties[name] = schema.clone();
        } else {
            unmatched_properties.push((name, schema));
        }
    }

    // A positional has no name on the command line, so any property with a free-form value may
    // stand for one. Required properties are the most likely to.
    unmatched_properties.sort_by_key(|(name, _)| !required.contains(&json!(name)));
    for (name, schema) in unmatched_properties {
        let is_free_form = schema["type"] != "boolean" && schema["enum"].is_null();
        let is_positional =
            |argument: &Argument<'_>| matches!(argument.source, ArgumentSource::Positional(_));
        if is_free_form && let Some(index) = unclaimed_arguments.iter().position(is_positional) {
            unclaimed_arguments.remove(index);
            properties[name] = schema.clone();
        } else {
            // The program has no such argument. It is omitted, so the diff reports its removal.
            required.retain(|required_name| required_name != name);
        }
    }

    // The remaining arguments are those that the tool lacks. `--version` is not an input to the
    // command's work, so it is not reported.
    for argument in unclaimed_arguments
        .iter()
        .filter(|argument| argument.name != "version")
    {
        let is_required = argument.source.values().required;
        // Several tools may divide the optional flags of one command among them.
        if is_required
            || !siblings
                .iter()
                .any(|sibling| has_property_for(sibling, argument))
        {
            properties[&argument.name] = argument.source.build_schema();
        }
        if is_required {
            required.push(json!(argument.name));
        }
    }

    let mut updated_tool = tool.clone();
    updated_tool["inputSchema"] = input_schema.clone();
    updated_tool["inputSchema"]["properties"] = properties;
    updated_tool["inputSchema"]["required"] = required.into();
    updated_tool
}

fn has_property_for(tool: &Value, argument: &Argument<'_>) -> bool {
    get_input_schema(tool)["properties"]
        .as_object()
        .is_some_and(|properties| properties.keys().any(|name| argument.matches_name(name)))
}

/// Returns the server's `schema` of an argument, changed only where the program contradicts it.
fn correct_schema(schema: &Value, source: ArgumentSource<'_>) -> Value {
    let mut corrected = schema.clone();
    if let ArgumentSource::Flag(flag) = source {
        // A boolean cannot supply a flag's value, and a flag without a value takes no string.
        let corrected_type = match (flag.takes_value, schema["type"].as_str()) {
            (TakesValue::Yes, Some("boolean")) => Some("string"),
            (TakesValue::No, Some("string")) => Some("boolean"),
            _ => None,
        };
        if let Some(corrected_type) = corrected_type {
            corrected = json!({"type": corrected_type});
            if let Some(description) = schema.get("description") {
                corrected["description"] = description.clone();
            }
        }
        if flag.deprecated {
            corrected["deprecated"] = true.into();
        }
    }

    let value_schema = if corrected["items"]["enum"].is_array() {
        &mut corrected["items"]
    } else {
        &mut corrected
    };
    let has_string_enum = value_schema["enum"]
        .as_array()
        .is_some_and(|values| values.iter().all(Value::is_string));
    let choices = &source.values().choices;
    if has_string_enum && !choices.is_empty() {
        value_schema["enum"] = json!(choices);
    }
    corrected
}
