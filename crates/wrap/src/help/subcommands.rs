//! Finds a command's subcommands in its lists and in its usage patterns.
//!
//! A *usage pattern* is a synopsis such as `ship [-v] <crate>`, in which `<crate>` is a
//! *placeholder*. The *head* of a list item is its first column, which ends at a dash or at a *gap*
//! of two or more spaces.

use super::{
    lines::{Line, Section},
    lists::{ListItem, ListLevel, find_items},
    text::{is_upper_case, join_lines, truncate_help},
    usage::UsagePattern,
};

/// A subcommand, as its parent's help lists it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Subcommand {
    /// The primary name.
    pub name: String,
    /// Any other names.
    pub aliases: Vec<String>,
    /// The description in the list.
    pub help: String,
    /// The usage patterns that the parent shows for it, without its name.
    pub usages: Vec<String>,
}

impl Subcommand {
    fn from_name(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// Yields the name, and then the aliases.
    pub(super) fn iter_names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }
}

/// Finds the subcommands of the command at `path`, except `help`. `usage_texts` has the text of
/// each of `patterns`.
pub(super) fn find_subcommands(
    lines: &[Line],
    patterns: &[UsagePattern],
    usage_texts: &[String],
    program: &str,
    path: &[String],
) -> Vec<Subcommand> {
    // argparse has no list of commands, and nests them under a placeholder in its list of
    // arguments.
    let mut items = find_items(lines, Section::Commands, ListLevel::Top);
    if items.is_empty()
        && patterns
            .iter()
            .any(|pattern| pattern.has_command_placeholder)
    {
        items = find_items(lines, Section::Arguments, ListLevel::Nested);
    }
    let invocation: Vec<_> = std::iter::once(program)
        .chain(path.iter().map(String::as_str))
        .collect();
    let mut subcommands: Vec<_> = items
        .iter()
        .flat_map(|item| parse_item(item, &invocation))
        .collect();

    // argparse's `{send,s,list}` also lists the aliases, which are not further subcommands.
    for name in patterns.iter().flat_map(|pattern| &pattern.listed_commands) {
        if !subcommands
            .iter()
            .any(|subcommand| subcommand.aliases.contains(name))
        {
            subcommands.push(Subcommand::from_name(name));
        }
    }

    // Where placeholders have angle brackets, a word without them is typed literally.
    let literal_count = patterns
        .iter()
        .filter(|pattern| pattern.first_word.is_some())
        .count();
    if literal_count > 1 && patterns.iter().any(|pattern| pattern.has_angle_brackets) {
        for (pattern, text) in patterns.iter().zip(usage_texts) {
            if let Some(name) = &pattern.first_word {
                subcommands.push(Subcommand {
                    usages: vec![text.replacen(name, "", 1)],
                    ..Subcommand::from_name(name)
                });
            }
        }
    }

    subcommands.retain(|subcommand| subcommand.name != "help" && subcommand.name != program);
    merge_duplicates(subcommands)
}

fn merge_duplicates(subcommands: Vec<Subcommand>) -> Vec<Subcommand> {
    let mut merged = Vec::<Subcommand>::new();
    for subcommand in subcommands {
        match merged
            .iter_mut()
            .find(|existing| existing.name == subcommand.name)
        {
            Some(existing) => existing.usages.extend(subcommand.usages),
            None => merged.push(subcommand),
        }
    }
    merged
}

fn is_command_name(word: &str) -> bool {
    word.starts_with(|character: char| character.is_ascii_lowercase())
        && word
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "-_:.".contains(character))
        && !word.ends_with('.')
}

/// Parses the subcommands in one item. `invocation` has the program and the parent's path.
fn parse_item(item: &ListItem<'_>, invocation: &[&str]) -> Vec<Subcommand> {
    let description = join_lines(&item.description_lines);
    // npm lists only names, separated by commas.
    let names = || {
        item.head
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
    };
    if description.is_empty() && item.head.contains(',') && names().all(is_command_name) {
        return names().map(Subcommand::from_name).collect();
    }

    // openssl prints a grid of names.
    let cells = || {
        item.description_lines[0]
            .split("  ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty())
            .chain([item.head])
    };
    if cells().count() > 2 && cells().all(is_command_name) {
        return cells().map(Subcommand::from_name).collect();
    }

    Vec::from_iter(parse_described_subcommand(
        item.head,
        description,
        invocation,
    ))
}

/// Parses a head such as `ship send, s <crate>`: the optional invocation, the names and a usage
/// pattern.
fn parse_described_subcommand(
    head: &str,
    description: String,
    invocation: &[&str],
) -> Option<Subcommand> {
    // argparse writes aliases as `run (r, go)`.
    let normalized_head = head
        .strip_suffix(')')
        .map_or_else(|| head.to_owned(), |head| head.replacen(" (", ", ", 1));
    let mut words: Vec<_> = normalized_head.split(' ').collect();
    if words.len() > invocation.len() && words.starts_with(invocation) {
        words.drain(..invocation.len());
    }

    let name_word_count = words
        .iter()
        .position(|word| !word.ends_with(','))
        .map_or(words.len(), |index| index + 1);
    let (name_words, rest) = words.split_at(name_word_count);
    let names: Vec<_> = name_words
        .iter()
        .flat_map(|word| word.split(['|', ',']))
        .filter(|name| !name.is_empty())
        .map(|name| name.trim_end_matches([':', '*']))
        .collect();
    let (name, aliases) = names.split_first()?;

    // A long name leaves no gap before its description, which is then part of the head.
    let is_usage_word = |word: &&&str| {
        word.starts_with(['[', '<', '{', '-']) || (is_upper_case(word) && word.len() > 1)
    };
    let (usage_words, prose_words) = rest.split_at(rest.iter().take_while(is_usage_word).count());
    // A line such as "see the manual" is prose, although its first word is a valid name.
    let is_sentence = description.is_empty()
        && usage_words.is_empty()
        && !head.contains(':')
        && prose_words
            .first()
            .is_some_and(|word| word.starts_with(char::is_lowercase));
    if is_sentence || !names.iter().all(|name| is_command_name(name)) {
        return None;
    }

    let description = if description.is_empty() {
        prose_words.join(" ")
    } else {
        description
    };
    Some(Subcommand {
        name: (*name).to_owned(),
        aliases: aliases.iter().map(|&alias| alias.to_owned()).collect(),
        help: truncate_help(&description),
        usages: if usage_words.is_empty() {
            Vec::new()
        } else {
            vec![rest.join(" ")]
        },
    })
}
