//! Compares a *wrapper*, the file that describes a program's commands as MCP tools, with the
//! installed program. Both are converted to tool definitions, so that the general diff of two
//! *catalogs* (lists of tools) can classify the changes. Each change is one *finding*.
//!
//! The user can mark a command or an argument as *hidden* (not served) or *manual* (hand-written).
//! Such an item is not compared, unless a hidden flag has become required.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use toolkeel_contract::{
    Catalog, CatalogFilter, Finding, Subject, diff_catalogs,
    rules::{description::KEYWORD_CHANGED, request::ARGUMENT_RENAMED},
};

use crate::{
    file::{Command, Documentation, Flag, Wrapper},
    tool::{Argument, ArgumentSource},
};

/// The schema keyword under which the diff sees an argument's command-line syntax. It and its
/// values appear in findings and enter their ids.
const SYNTAX_KEYWORD: &str = "form";

/// The command-line spelling of each argument, formatted for messages, by tool and argument name.
#[derive(Default)]
pub(crate) struct FlagNames(HashMap<String, HashMap<String, String>>);

impl FlagNames {
    /// Records the flags of `command` as the arguments of `tool`.
    pub fn record_command(&mut self, tool: &str, command: &Command) {
        for argument in command.list_visible_arguments() {
            let ArgumentSource::Flag(flag) = argument.source else {
                continue;
            };
            let mut label = format!("`{}`", flag.name());
            if !flag.aliases.is_empty() {
                label = format!("{label} (or `{}`)", flag.aliases.join("`, `"));
            }
            self.0
                .entry(tool.to_owned())
                .or_default()
                .insert(argument.name, label);
        }
    }

    /// Replaces each argument that the message of `finding` names in backticks by its flag.
    fn rewrite_message(&self, finding: &mut Finding) {
        let Subject::Tool(tool) = &finding.subject else {
            return;
        };
        let Some(labels) = self.0.get(tool) else {
            return;
        };

        let mut message = String::new();
        for (index, part) in finding.message.split('`').enumerate() {
            let is_quoted = index % 2 == 1;
            // A finding writes the items of an array argument as `name[*]`. Its `path` is empty if
            // it is about the whole tool, and not about an argument.
            match labels.get(part.trim_suffix("[*]")) {
                _ if !is_quoted => message.push_str(part),
                Some(label) if !finding.path.is_empty() => message.push_str(label),
                _ => message.extend(["`", part, "`"]),
            }
        }
        finding.message = message;
    }
}

/// Diffs two lists of tools. The messages name flags instead of arguments.
pub(crate) fn diff_tools(
    old_tools: Vec<Value>,
    new_tools: Vec<Value>,
    flag_names: &FlagNames,
) -> Vec<Finding> {
    let to_catalog = |tools: Vec<Value>| {
        Catalog::parse(tools.into(), &CatalogFilter::default()).unwrap_or_default()
    };
    let mut findings = diff_catalogs(&to_catalog(old_tools), &to_catalog(new_tools));

    // A renamed flag also changes `SYNTAX_KEYWORD`, which would report it twice.
    let get_location = |finding: &Finding| (finding.subject.clone(), finding.path.clone());
    let renamed_arguments: HashSet<_> = findings
        .iter()
        .filter(|finding| finding.rule.id == ARGUMENT_RENAMED.id)
        .map(get_location)
        .collect();
    findings.retain(|finding| {
        finding.rule.id != KEYWORD_CHANGED.id || !renamed_arguments.contains(&get_location(finding))
    });

    for finding in &mut findings {
        flag_names.rewrite_message(finding);
    }
    findings
}

/// Compares `wrapper` with the newly discovered commands of `installed`. The commands under
/// `failed_paths`, whose help could not be read, are skipped.
pub fn compare_wrapper(
    wrapper: &Wrapper,
    installed: &Wrapper,
    failed_paths: &[&[String]],
) -> Vec<Finding> {
    let mut old_commands: Vec<_> = iter_comparable_commands(wrapper, failed_paths)
        .cloned()
        .collect();
    let has_path =
        |commands: &[Command], path: &[String]| commands.iter().any(|command| command.path == path);

    let mut new_commands = Vec::new();
    for old in &mut old_commands {
        // A *manifest* is the program's own JSON description of its commands. A command that it now
        // excludes from MCP counts as removed.
        let is_newly_hidden = |new: &Command| new.docs.hidden && !old.is_hidden_by_manifest();
        if let Some(new) = installed
            .commands
            .iter()
            .find(|new| new.path == old.path && !is_newly_hidden(new))
        {
            let mut new = new.clone();
            cancel_user_edits(old, &mut new);
            new_commands.push(new);
        }
    }

    // A hand-written wrapper covers only the commands that it chooses, so it has no missing ones.
    if wrapper.generated.is_some() {
        let added_commands = installed.visible_commands().filter(|new| {
            !has_path(&wrapper.commands, &new.path)
                && old_commands.iter().all(|old| old.tool != new.tool)
        });
        new_commands.extend(added_commands.cloned());
    }

    let mut flag_names = FlagNames::default();
    for command in old_commands.iter().chain(&new_commands) {
        flag_names.record_command(&command.tool, command);
    }
    let to_tools = |commands: &[Command]| commands.iter().map(build_comparable_tool).collect();
    diff_tools(
        to_tools(&old_commands),
        to_tools(&new_commands),
        &flag_names,
    )
}

fn iter_comparable_commands<'a>(
    wrapper: &'a Wrapper,
    failed_paths: &[&[String]],
) -> impl Iterator<Item = &'a Command> {
    wrapper.commands.iter().filter(|command| {
        !command.docs.is_hidden_or_manual()
            && !failed_paths
                .iter()
                .any(|path| command.path.starts_with(path))
    })
}

/// Makes `old` and `new` agree on what the user has hidden, renamed or written by hand, because
/// none of that is a change in the program.
fn cancel_user_edits(old: &mut Command, new: &mut Command) {
    new.tool.clone_from(&old.tool);
    for old_flag in &mut old.flags {
        old_flag.docs.hidden = old_flag.docs.is_hidden_or_manual();
        let Some(index) = old_flag.find_index_in(&new.flags) else {
            continue;
        };
        let new_flag = &mut new.flags[index];
        // If the old name is now an alias, calls still work, so no rename is reported.
        new_flag.restore_name(old_flag);
        // A hidden flag that has become required breaks every call, so it must be reported.
        let is_newly_required =
            new_flag.values.required && !old_flag.values.required && !old_flag.docs.manual;
        new_flag.docs.hidden = old_flag.docs.hidden && !is_newly_required;
        ignore_omitted_help(&old_flag.docs, &mut new_flag.docs);
    }

    for old_positional in &mut old.positionals {
        old_positional.docs.hidden = old_positional.docs.is_hidden_or_manual();
        for new_positional in &mut new.positionals {
            if new_positional.name == old_positional.name {
                new_positional.docs.hidden = old_positional.docs.hidden;
            }
        }
    }
    ignore_omitted_help(&old.docs, &mut new.docs);
}

/// A hand-written wrapper need not repeat the program's help.
fn ignore_omitted_help(old: &Documentation, new: &mut Documentation) {
    if old.help.is_empty() {
        new.help.clear();
    }
}

/// Builds the tool as the program describes it, without the user's descriptions, effects and output
/// schema, and with each argument's syntax under `SYNTAX_KEYWORD`.
fn build_comparable_tool(command: &Command) -> Value {
    let mut command = Command {
        effects: None,
        output_schema: None,
        ..command.clone()
    };
    command.docs.description = None;
    for flag in &mut command.flags {
        flag.docs.description = None;
    }
    for positional in &mut command.positionals {
        positional.docs.description = None;
    }

    let mut tool = command.to_tool();
    let mut position = 0;
    for Argument { name, source } in command.list_all_arguments() {
        let syntax = match source {
            ArgumentSource::Flag(flag) => describe_flag_syntax(flag, &command.path),
            ArgumentSource::Positional(positional) => {
                position += 1;
                let suffix = if positional.after_double_dash {
                    ", after --"
                } else {
                    ""
                };
                format!("positional {position}{suffix}")
            }
        };
        if let Some(schema) = tool["inputSchema"]["properties"].get_mut(name) {
            schema[SYNTAX_KEYWORD] = syntax.into();
        }
    }
    tool
}

fn describe_flag_syntax(flag: &Flag, path: &[String]) -> String {
    let mut syntax = flag.name().to_owned();
    if let Some(negation) = &flag.negation {
        syntax.extend([", ", negation]);
    }
    // `level` is set for a parent command's flag, and indexes the subcommand that follows the flag.
    if let Some(level) = flag.level {
        syntax.extend([
            ", before `",
            path.get(level).map_or("", String::as_str),
            "`",
        ]);
    }
    syntax
}

/// The flags and commands that one wrapper has and another does not.
#[derive(Default)]
pub(crate) struct ExclusiveNames<'a> {
    /// The flags of shared commands, sorted and without duplicates.
    pub flags: Vec<&'a str>,
    /// The paths of the commands, joined by spaces.
    pub commands: Vec<String>,
}

/// Lists what `wrapper` has and `other` does not, for the result of the wrapper's health tool.
pub(crate) fn find_exclusive_names<'a>(
    wrapper: &'a Wrapper,
    other: &Wrapper,
    failed_paths: &[&[String]],
) -> ExclusiveNames<'a> {
    let mut names = ExclusiveNames::default();
    for command in iter_comparable_commands(wrapper, failed_paths) {
        let Some(counterpart) = other
            .commands
            .iter()
            .find(|candidate| candidate.path == command.path)
        else {
            names.commands.push(command.path.join(" "));
            continue;
        };
        if counterpart.docs.is_hidden_or_manual() {
            continue;
        }

        // The second test also matches a flag whose negation is the name of `other_flag`.
        let is_shared = |flag: &Flag| {
            flag.find_index_in(&counterpart.flags).is_some()
                || counterpart
                    .flags
                    .iter()
                    .any(|other_flag| flag.has_spelling(other_flag.name()))
        };
        for flag in &command.flags {
            if !flag.docs.is_hidden_or_manual() && !flag.has_spelling("--help") && !is_shared(flag)
            {
                names.flags.push(flag.name());
            }
        }
    }
    names.flags.sort_unstable();
    names.flags.dedup();
    names
}
