//! Copies the user's edits from a wrapper to the regenerated wrapper that replaces it.
//!
//! A *wrapper* is the file that describes a program's commands as MCP tools. The user can edit an
//! item's description, mark it as *hidden* so that the model cannot use it, or mark it as *manual*
//! (hand-written) so that it is copied unchanged. A command whose help could not be read is also
//! copied unchanged.
//!
//! A command's `path` is its subcommand names, and `tool` is its MCP name. Its `args` (fixed
//! arguments), `effects` (read, write or destructive) and `output_schema` are set only by the user.
//! The *manifest* is the program's own JSON description of its commands, and can also hide one.

use std::collections::HashSet;

use crate::{
    Discovery,
    file::{Command, Documentation, Flag, Wrapper},
    tool::claim_unique_name,
};

/// Returns the wrapper of `discovery` with the edits of `old`, and a description of each edited
/// item that the program no longer has.
pub fn preserve_edits(discovery: Discovery, old: &Wrapper) -> (Wrapper, Vec<String>) {
    let Discovery {
        wrapper: mut new,
        failed_commands,
        ..
    } = discovery;
    new.timeout.clone_from(&old.timeout);
    new.max_output_bytes = old.max_output_bytes;

    let generated = new.commands.clone();
    let mut lost_edits = Vec::new();
    let mut matched_indices = HashSet::new();
    for old_command in &old.commands {
        let mut index = find_successor(old_command, &generated);
        // The user may have copied a command, to serve it with other `args`.
        if let Some(generated_index) = index
            && !matched_indices.insert(generated_index)
        {
            index = Some(new.commands.len());
            new.commands.push(generated[generated_index].clone());
        }

        let has_failed = failed_commands
            .iter()
            .any(|(path, _)| old_command.path.starts_with(path));
        if old_command.docs.manual || has_failed {
            replace_or_append(&mut new.commands, index, old_command);
        } else if let Some(index) = index {
            copy_command_edits(&mut new.commands[index], old_command, &mut lost_edits);
        } else if is_command_edited(old_command) {
            lost_edits.push(old_command.tool.clone());
        }
    }

    hide_flags_everywhere(&mut new, old);

    // A new command must not take the tool name of an old one.
    let mut used_names: HashSet<_> = old
        .commands
        .iter()
        .map(|command| command.tool.clone())
        .collect();
    for (index, command) in new.commands[..generated.len()].iter_mut().enumerate() {
        if matched_indices.contains(&index)
            || old
                .commands
                .iter()
                .any(|old_command| old_command.path == command.path)
        {
            continue;
        }
        command.tool = claim_unique_name(&command.tool, &mut used_names);
        // A hidden command that has gained subcommands is as dangerous as it was.
        command.docs.hidden |= old.commands.iter().any(|parent| {
            parent.docs.hidden && !parent.path.is_empty() && command.path.starts_with(&parent.path)
        });
    }
    (new, lost_edits)
}

/// Returns the index of the command that has the path of `old`, or that has its name as an alias.
fn find_successor(old: &Command, generated: &[Command]) -> Option<usize> {
    if let Some(index) = generated
        .iter()
        .position(|command| command.path == old.path)
    {
        return Some(index);
    }
    let (old_name, old_parent) = old.path.split_last()?;
    generated.iter().position(|command| {
        command
            .path
            .split_last()
            .is_some_and(|(_, parent)| parent == old_parent)
            && command.aliases.contains(old_name)
    })
}

/// Hides every occurrence of each flag that `old` hides in all the commands that have it.
fn hide_flags_everywhere(new: &mut Wrapper, old: &Wrapper) {
    let old_flags = || old.commands.iter().flat_map(|command| &command.flags);
    let visible_names: HashSet<_> = old_flags()
        .filter(|flag| !flag.docs.hidden)
        .map(Flag::name)
        .collect();
    let hidden_names: HashSet<_> = old_flags()
        .map(Flag::name)
        .filter(|name| !visible_names.contains(name))
        .collect();
    for flag in new
        .commands
        .iter_mut()
        .flat_map(|command| &mut command.flags)
    {
        flag.docs.hidden |= hidden_names.contains(flag.name());
    }
}

fn copy_command_edits(new: &mut Command, old: &Command, lost_edits: &mut Vec<String>) {
    copy_edits(&mut new.docs, &old.docs);
    // `copy_edits` has overwritten `hidden`. A command that the manifest newly excludes is hidden
    // again, but one that the user has made visible despite the manifest stays visible.
    new.docs.hidden |= new.is_hidden_by_manifest() && !old.is_hidden_by_manifest();
    new.tool.clone_from(&old.tool);
    new.effects = old.effects;
    new.args.clone_from(&old.args);
    new.output_schema.clone_from(&old.output_schema);

    for old_flag in &old.flags {
        let index = old_flag.find_index_in(&new.flags);
        if old_flag.docs.manual {
            replace_or_append(&mut new.flags, index, old_flag);
        } else if let Some(index) = index {
            // If the old name is now an alias, it is kept, so that the argument is not renamed.
            new.flags[index].restore_name(old_flag);
            copy_edits(&mut new.flags[index].docs, &old_flag.docs);
        } else if is_edited(&old_flag.docs) {
            match new
                .flags
                .iter_mut()
                .find(|flag| is_renamed_flag(flag, old_flag, &old.flags))
            {
                Some(flag) => copy_edits(&mut flag.docs, &old_flag.docs),
                None => lost_edits.push(format!("`{}` of {}", old_flag.name(), old.tool)),
            }
        }
    }

    for old_positional in &old.positionals {
        let index = new
            .positionals
            .iter()
            .position(|positional| positional.name == old_positional.name);
        if old_positional.docs.manual {
            replace_or_append(&mut new.positionals, index, old_positional);
        } else if let Some(index) = index {
            copy_edits(&mut new.positionals[index].docs, &old_positional.docs);
        } else if is_edited(&old_positional.docs) {
            lost_edits.push(format!("`{}` of {}", old_positional.name, old.tool));
        }
    }
}

/// Returns whether `flag` has `old_flag` as its negation, or is a new flag with the same letter. A
/// hidden flag must stay hidden in both cases.
fn is_renamed_flag(flag: &Flag, old_flag: &Flag, old_flags: &[Flag]) -> bool {
    let has_same_letter = flag.short.is_some() && flag.short == old_flag.short;
    flag.has_spelling(old_flag.name())
        || (has_same_letter && flag.find_index_in(old_flags).is_none())
}

/// Copies everything but the program's own help.
fn copy_edits(new: &mut Documentation, old: &Documentation) {
    *new = Documentation {
        help: std::mem::take(&mut new.help),
        ..old.clone()
    };
}

fn is_edited(docs: &Documentation) -> bool {
    docs.hidden || docs.description.is_some()
}

fn is_command_edited(command: &Command) -> bool {
    is_edited(&command.docs)
        || command.effects.is_some()
        || command.output_schema.is_some()
        || !command.args.is_empty()
        || command.flags.iter().any(|flag| is_edited(&flag.docs))
}

fn replace_or_append<T: Clone>(items: &mut Vec<T>, index: Option<usize>, item: &T) {
    match index {
        Some(index) => items[index] = item.clone(),
        None => items.push(item.clone()),
    }
}
