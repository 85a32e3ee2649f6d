//! Builds a command's flags from the entries in its help, and from its usage patterns.
//!
//! An *entry* is the lines that list and describe one flag, and its *signature* is the names at its
//! start, with the *placeholders* for values: `-o, --output=FILE`. A *usage pattern* is a synopsis
//! such as `ship [-v] <crate>`. A *spelling* is one name of a flag, with its dashes, and a *switch*
//! is a flag without a value.

use std::collections::HashMap;

use super::{
    description::apply_description,
    entries::FlagEntry,
    signature::{FlagName, Signature, is_negation_of},
    usage::UsagePattern,
    value_types::apply_placeholders,
};
use crate::file::{Flag, TakesValue, ValueSpec};

/// Builds one flag for each entry. If two entries have the same spelling, the first one keeps it.
pub(super) fn build_flags(entries: &[FlagEntry<'_>]) -> Vec<Flag> {
    let mut flags = Vec::<Flag>::new();
    let mut indices_by_spelling = HashMap::<String, usize>::new();
    for entry in entries {
        let names = &entry.signature.names;
        let mut flag = build_flag(entry);
        if let Some(&index) = flag
            .long
            .as_ref()
            .and_then(|long| indices_by_spelling.get(long))
        {
            let first_flag = &mut flags[index];
            // Separate entries for `--color` and `--color=WHEN` mean that the value is optional.
            if first_flag.takes_value == TakesValue::No && names.iter().any(|name| name.has_equals)
            {
                first_flag.takes_value = TakesValue::Optional;
            }
            // In `-p, --indicator-style=slash`, `-p` is a switch that stands for a value of the
            // other flag.
            if names[0].placeholders.is_empty() {
                flag.takes_value = TakesValue::No;
                flag.values = ValueSpec::default();
            }
        }

        let new_spellings: Vec<_> = flag
            .spellings()
            .filter(|spelling| !indices_by_spelling.contains_key(*spelling))
            .map(String::from)
            .collect();
        if new_spellings.is_empty() {
            continue;
        }
        // The spellings are assigned again, without those that an earlier flag has.
        flag.long = None;
        flag.short = None;
        flag.aliases.clear();
        for spelling in new_spellings {
            flag.add_spelling(&spelling);
            indices_by_spelling.insert(spelling, flags.len());
        }
        flags.push(flag);
    }
    flags
}

fn build_flag(entry: &FlagEntry<'_>) -> Flag {
    let mut flag = Flag::default();
    apply_spellings(&mut flag, &entry.signature);
    apply_value_syntax(&mut flag, &entry.signature.names);
    flag.values.repeats |= entry.signature.is_counted;
    flag.values.required = entry.is_starred;
    apply_description(&mut flag, &entry.paragraphs);
    flag
}

fn apply_spellings(flag: &mut Flag, signature: &Signature<'_>) {
    let names = &signature.names;
    for (index, name) in names.iter().enumerate() {
        // `has_opposite` means that a slash precedes the last name, as in `--fast / --slow`. That
        // name is the flag's *negation*, which is passed for `false`.
        let is_opposite = signature.has_opposite
            && flag.long.is_some()
            && index + 1 == names.len()
            && name.placeholders.is_empty();
        if is_opposite
            || names
                .iter()
                .any(|other| is_negation_of(&name.spelling, &other.spelling))
        {
            flag.negation.get_or_insert_with(|| name.spelling.clone());
        } else if !is_template(&name.spelling) {
            flag.add_spelling(&name.spelling);
            if flag.negation.is_none() {
                flag.negation.clone_from(&name.negation);
            }
        }
    }
}

/// `-NUM` stands for flags such as `-5`, and `--assert-<feature>` for a family of flags.
fn is_template(spelling: &str) -> bool {
    matches!(spelling, "-NUM" | "-NUMBER" | "-COUNT") || spelling.ends_with('-')
}

/// Names can differ in their syntax, as in `-l[N], --lines=N`, so the one that calls use has
/// priority.
fn apply_value_syntax(flag: &mut Flag, names: &[FlagName<'_>]) {
    let names_with_value = || {
        names
            .iter()
            .filter(|name| name.takes_value != TakesValue::No)
    };
    // `[""]` is a name that ends in `=` without a placeholder, which says nothing about the value.
    let called_name =
        names_with_value().find(|name| name.spelling == flag.name() && name.placeholders != [""]);
    let Some(name) = called_name.or_else(|| names_with_value().next_back()) else {
        return;
    };

    let is_also_switch = names
        .iter()
        .any(|other| other.spelling == name.spelling && other.placeholders.is_empty());
    flag.takes_value = if is_also_switch {
        TakesValue::Optional
    } else {
        name.takes_value
    };
    apply_placeholders(flag, &name.placeholders);
    // `--flag=VALUE...` is one command-line argument, so it cannot have several values.
    if name.has_equals && name.placeholders.len() == 1 {
        flag.arity = None;
    }
}

/// Merges the flags of `patterns` into `flags`. The patterns show which flags are required, and may
/// have flags without an entry.
pub(super) fn add_usage_flags(flags: &mut Vec<Flag>, patterns: &[&UsagePattern]) {
    let has_single_dash_names = flags.iter().any(Flag::has_single_dash_name);
    for usage_flag in patterns.iter().flat_map(|pattern| &pattern.flags) {
        let name = usage_flag.name();
        let is_required = patterns.iter().all(|pattern| {
            pattern
                .flags
                .iter()
                .any(|flag| flag.values.required && flag.has_spelling(name))
        });
        // `[-abc]` is three switches, unless this program has long names with one dash.
        let is_cluster = !name.starts_with("--")
            && name.len() > 2
            && usage_flag.takes_value == TakesValue::No
            && !has_single_dash_names;

        let is_same_flag = |flag: &&mut Flag| {
            usage_flag
                .spellings()
                .any(|spelling| flag.has_spelling(spelling))
        };
        if let Some(flag) = flags.iter_mut().find(is_same_flag) {
            flag.values.required |= is_required;
            if patterns.len() == 1 && !usage_flag.values.required {
                copy_value_syntax(flag, usage_flag);
            }
        } else if is_cluster {
            add_switch_cluster(flags, &name[1..]);
        } else {
            let mut flag = usage_flag.clone();
            flag.values.required = is_required;
            flags.push(flag);
        }
    }
}

/// Takes the value's syntax from the usage pattern, if the flag's entry shows no value.
fn copy_value_syntax(flag: &mut Flag, usage_flag: &Flag) {
    if flag.takes_value == TakesValue::No && flag.negation.is_none() {
        flag.takes_value = usage_flag.takes_value;
        flag.arity = usage_flag.arity;
        flag.values = ValueSpec {
            required: flag.values.required,
            default: flag.values.default.take(),
            ..usage_flag.values.clone()
        };
    }
}

fn add_switch_cluster(flags: &mut Vec<Flag>, letters: &str) {
    for letter in letters.chars().filter(char::is_ascii_alphanumeric) {
        let short = format!("-{letter}");
        if !flags.iter().any(|flag| flag.has_spelling(&short)) {
            flags.push(Flag {
                short: Some(short),
                ..Flag::default()
            });
        }
    }
}
