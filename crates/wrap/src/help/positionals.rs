//! Builds a command's positional arguments from its usage patterns and from its list of arguments.
//!
//! A *usage pattern* is one synopsis in the help, such as `ship [-v] <crate>`. A command may have
//! several, but its tool has only one list of positionals, so the patterns are merged.
//!
//! An *item* is one line of the help's list of arguments with its continuation lines, and its
//! `head` is its first column. It `is_starred` if the help marks it as required with `*`. A
//! positional is `skippable` if a flag can replace it. `file_s` is the argument name for `file(s)`.

use super::{
    description::apply_description,
    entries::FlagEntry,
    lines::{Line, Section},
    lists::{ListItem, ListLevel, find_items},
    text::{is_upper_case, split_at_gap},
    usage::{UsagePattern, to_argument_name},
    value_types::apply_type,
};
use crate::file::{Flag, Positional, TakesValue, ValueSpec};

/// A last positional whose name ends in one of these takes several values, even without an
/// ellipsis.
const PLURAL_SUFFIXES: [&str; 6] = ["files", "file_s", "paths", "args", "arguments", "names"];

/// Builds one list of positionals for all `patterns`. A help without any usage gets a catch-all
/// `args`.
pub(super) fn build_positionals(
    lines: &[Line],
    patterns: &[&UsagePattern],
    has_usage: bool,
) -> Vec<Positional> {
    let mut positionals = merge_patterns(patterns);
    let mut items = find_items(lines, Section::Arguments, ListLevel::Top);
    items.retain(|item| !item.head.starts_with('-'));
    // If the usage shows no positional, an optional item such as `[FILE]` defines one.
    if positionals.is_empty() {
        for item in items
            .iter()
            .filter(|item| item.head.starts_with('[') && !item.head.contains("COMMAND"))
        {
            let name = to_argument_name(item.head);
            if !name.is_empty() {
                positionals.push(Positional {
                    name,
                    ..Positional::default()
                });
            }
        }
    }

    // An item describes the positional with its name, or else the one at its position.
    for (item_index, item) in items.iter().enumerate() {
        let name = to_argument_name(item.head);
        let named_index = positionals
            .iter()
            .position(|positional| positional.name == name);
        if let Some(index) =
            named_index.or((items.len() == positionals.len()).then_some(item_index))
        {
            describe_positional(&mut positionals[index], item);
        }
    }

    if !has_usage {
        let values = ValueSpec {
            repeats: true,
            ..ValueSpec::default()
        };
        positionals.push(Positional {
            name: "args".to_owned(),
            values,
            ..Positional::default()
        });
    }
    positionals
}

/// Takes the first of the longest patterns, and relaxes its positionals so that they serve the
/// others.
fn merge_patterns(patterns: &[&UsagePattern]) -> Vec<Positional> {
    fn get_required_last_name(pattern: &UsagePattern) -> Option<&str> {
        let last = pattern.positionals.last()?;
        last.values.required.then_some(last.name.as_str())
    }

    let Some(longest) = patterns
        .iter()
        .rev()
        .max_by_key(|pattern| pattern.positionals.len())
    else {
        return Vec::new();
    };
    // A pattern such as `ship --help` has no positionals, and would make all of them optional.
    let working_patterns = || patterns.iter().filter(|pattern| !is_informational(pattern));
    let required_counts = || {
        working_patterns().map(|pattern| {
            pattern
                .positionals
                .iter()
                .filter(|positional| positional.values.required)
                .count()
        })
    };
    let have_same_required_count = required_counts().min() == required_counts().max();
    // `LAST` stays required if `[FIRST] LAST` is written as two patterns.
    let always_last_name = get_required_last_name(patterns[0]).filter(|name| {
        working_patterns().all(|pattern| get_required_last_name(pattern) == Some(name))
    });

    let mut positionals = longest.positionals.clone();
    for positional in &mut positionals {
        positional.values.required &=
            have_same_required_count || always_last_name == Some(&positional.name);
    }

    // The last positional repeats if it does in any pattern. At most one is made to repeat, because
    // the program could not divide the values between two.
    if positionals
        .iter()
        .all(|positional| !positional.values.repeats)
        && let Some(last) = positionals.last_mut()
    {
        let mut last_positionals = patterns
            .iter()
            .filter_map(|pattern| pattern.positionals.last());
        last.values.repeats = last_positionals.any(|positional| positional.values.repeats)
            || PLURAL_SUFFIXES
                .iter()
                .any(|suffix| last.name.ends_with(suffix));
    }
    positionals
}

/// Returns whether `pattern` only prints the help or the version.
fn is_informational(pattern: &UsagePattern) -> bool {
    pattern.flags.iter().any(|flag| {
        flag.values.required && (flag.has_spelling("--help") || flag.has_spelling("--version"))
    })
}

/// Applies the description in `item` to `positional`. It is parsed as that of a flag with a value,
/// because both have the same notes, such as `[required]` and `(default: 3)`.
fn describe_positional(positional: &mut Positional, item: &ListItem<'_>) {
    let mut flag = Flag {
        takes_value: TakesValue::Yes,
        values: positional.values.clone(),
        ..Flag::default()
    };
    let mut lines = item.description_lines.clone();
    // typer prints the type, such as `TEXT`, in a column before the description.
    let (type_cell, description) = split_at_gap(lines[0]);
    if type_cell.starts_with('<') || is_upper_case(type_cell) {
        apply_type(&mut flag.values, type_cell);
        lines[0] = description;
    }
    apply_description(&mut flag, &[lines]);

    positional.values = flag.values;
    positional.values.required |= item.is_starred;
    positional.docs = flag.docs;
}

/// Corrects a hand-written usage, which tends to show more positionals as required than are.
pub(super) fn mark_optional_positionals(
    positionals: &mut [Positional],
    entries: &[FlagEntry<'_>],
    lines: &[Line],
    usage_texts: &[String],
) {
    // In grep and similar programs, a flag such as `-e PATTERN` replaces the first positional.
    if let [first, _, ..] = positionals
        && first.name.starts_with("pattern")
    {
        let mut placeholders = entries
            .iter()
            .flat_map(|entry| &entry.signature.names)
            .flat_map(|name| &name.placeholders);
        first.skippable |= placeholders
            .any(|placeholder| to_argument_name(placeholder) == first.name)
            || usage_texts.iter().any(|text| text.contains("[-e]"));
    }

    let is_npm = lines.iter().any(Line::is_npm_flag_list);
    let uses_angle_brackets = usage_texts.iter().any(|text| text.contains('<'));
    for positional in positionals {
        if positional.skippable || is_npm || (positional.values.repeats && uses_angle_brackets) {
            positional.values.required = false;
        }
    }
}
