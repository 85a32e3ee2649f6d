//! Infers the type, the choices and the number of a flag's values from its placeholders, and
//! converts the text of a default to that type.
//!
//! A *placeholder* is a word in the help that stands for a value, such as `FILE` or `<port>`.
//!
//! The literal type names come from argument parsers, such as cobra's `stringArray` and `int64`. A
//! name such as `size` only suggests a number, because a program may also accept `10K`. A flag's
//! *arity* is the number of values in one occurrence, and its *negation* is what is passed for
//! `false`.

use serde_json::Value;

use super::text::{is_bracketed, is_upper_case};
use crate::file::{Arity, Flag, TakesValue, ValueSpec, ValueType};

/// In a placeholder such as `<file|glob>`, these words are kinds of value, and not literal choices.
const VALUE_KINDS: [&str; 25] = [
    "file",
    "filename",
    "files",
    "path",
    "dir",
    "directory",
    "glob",
    "url",
    "uri",
    "name",
    "data",
    "string",
    "number",
    "num",
    "n",
    "pkg",
    "package",
    "id",
    "pattern",
    "value",
    "host",
    "int",
    "date",
    "time",
    "duration",
];

fn strip_quotes(text: &str) -> &str {
    text.trim().trim_matches(['"', '\'', '`', '‘', '’'])
}

/// Returns `None` unless `list` has only literal words, separated by `|` or `,`.
pub(super) fn parse_choice_list(list: &str) -> Option<Vec<String>> {
    let is_literal = |choice: &str| {
        choice.starts_with(char::is_alphanumeric)
            && choice
                .chars()
                .all(|character| character.is_alphanumeric() || "-_.+/:".contains(character))
            && !choice.contains("..")
    };
    list.split(['|', ','])
        .map(strip_quotes)
        .map(|choice| is_literal(choice).then(|| choice.to_owned()))
        .collect()
}

/// Returns the choices in a placeholder such as `{air,sea}` or `[air|sea]`.
pub(super) fn parse_placeholder_choices(placeholder: &str) -> Option<Vec<String>> {
    if placeholder.matches(['<', '[', '{', '(']).count()
        != placeholder.matches(['>', ']', '}', ')']).count()
    {
        return None;
    }
    let inner = placeholder
        .trim_start_matches(['[', '(', '{'])
        .trim_end_matches([']', ')', '}']);
    if placeholder.trim_prefix('[').starts_with('{') {
        return parse_choice_list(inner);
    }
    if !inner.contains('|') {
        return None;
    }

    let choices = parse_choice_list(inner.trim_prefix('<').trim_suffix('>'))?;
    // click writes choices in square brackets, and never writes kinds of value there.
    let is_click_style =
        placeholder.starts_with('[') && !choices.iter().any(|choice| is_upper_case(choice));
    let is_value_kind = |choice: &String| {
        choice.starts_with(char::is_uppercase) || VALUE_KINDS.contains(&choice.as_str())
    };
    (is_click_style || !choices.iter().any(is_value_kind)).then_some(choices)
}

/// Sets the type that the name of `placeholder` implies, and whether that type is a list.
pub(super) fn apply_type(values: &mut ValueSpec, placeholder: &str) {
    let name = placeholder.trim_matches(['<', '>', '[', ']', '.']);
    let item_type = name
        .strip_prefix("list[")
        .or(name.strip_suffix("Array"))
        .or(name.strip_suffix("Slice"));
    values.repeats |= item_type.is_some()
        || matches!(
            placeholder,
            "list" | "strings" | "ints" | "uints" | "map" | "stringToString" | "[String]"
        );

    let first_word = item_type
        .unwrap_or(name)
        .split([' ', '['])
        .next()
        .unwrap_or(name);
    let type_name = first_word
        .trim_end_matches(|character: char| character.is_ascii_digit())
        .to_lowercase();
    values.value_type = match type_name.as_str() {
        "int" | "ints" | "uint" | "uints" | "integer" => ValueType::Integer,
        "float" | "double" => ValueType::Number,
        "n" | "num" | "number" | "count" | "seconds" | "secs" | "ms" | "port" | "depth"
        | "jobs" | "size" | "lines" | "bytes" => ValueType::NumberOrString,
        _ => ValueType::String,
    };
}

/// Sets the type, the choices and the arity of `flag`.
pub(super) fn apply_placeholders(flag: &mut Flag, placeholders: &[&str]) {
    let Some(&first) = placeholders.first() else {
        return;
    };
    // kubectl shows the default instead of a placeholder, as in `--limit=10:`.
    if let Some(default) = first.strip_suffix(':') {
        match default {
            "true" | "false" => flag.takes_value = TakesValue::No,
            "[]" => flag.values.repeats = true,
            _ if default.parse::<i64>().is_ok() => flag.values.value_type = ValueType::Integer,
            _ => {}
        }
        apply_default(flag, default);
        return;
    }

    // cobra shows an optional value as `string[="default"]`.
    if first.contains("[=\"") {
        flag.takes_value = TakesValue::Optional;
    }
    apply_type(&mut flag.values, first);
    flag.values.choices = parse_placeholder_choices(first.trim_suffix("...")).unwrap_or_default();

    // click writes a tuple as `<TEXT TEXT>...`.
    if placeholders.len() == 1
        && let Some(tuple) = first.strip_circumfix('<', ">...")
        && tuple.contains([' ', ','])
    {
        flag.values.value_type = ValueType::String;
        flag.values.choices.clear();
        flag.arity = Some(Arity::Exactly(tuple.split([' ', ',']).count()));
    } else {
        flag.arity = infer_arity(placeholders);
    }
}

fn infer_arity(placeholders: &[&str]) -> Option<Arity> {
    let is_variadic = |placeholder: &&str| {
        placeholder.trim_end_matches([']', '>']).ends_with("..")
            && !placeholder.contains([',', '|'])
            && (placeholders.len() > 1 || placeholder.contains(char::is_alphabetic))
    };
    if placeholders.iter().any(is_variadic) {
        return Some(Arity::Variadic);
    }

    // click's `INTEGER RANGE` is one value.
    let count = placeholders
        .iter()
        .filter(|&&placeholder| !is_bracketed(placeholder) && placeholder != "RANGE")
        .count();
    (count > 1).then_some(Arity::Exactly(count))
}

/// Sets the default of `flag` from its text in the help. A flag without a value that defaults to
/// `true` and has no negation gets `FLAG=false` as one.
pub(super) fn apply_default(flag: &mut Flag, text: &str) {
    if flag.takes_value != TakesValue::No {
        flag.values.default = if flag.arity.is_none() {
            parse_default(&flag.values, text)
        } else {
            None
        };
    } else if let Some(negation) = &flag.negation {
        // click gives the name of the flag that is in effect.
        let is_named = |spelling: &str| spelling.trim_start_matches('-') == text;
        let is_enabled = text.eq_ignore_ascii_case("true") || is_named(flag.name());
        flag.values.default = (is_enabled || is_named(negation)).then_some(is_enabled.into());
    } else if text == "true" && flag.long.is_some() {
        flag.negation = Some(format!("{}=false", flag.name()));
        flag.values.default = Some(true.into());
    }
}

/// Only a literal of the value's type is a default. Any other text stays in the description.
fn parse_default(values: &ValueSpec, text: &str) -> Option<Value> {
    let literal = strip_quotes(text);
    if values.repeats {
        return None;
    }
    if !values.choices.is_empty() {
        return values
            .choices
            .iter()
            .any(|choice| choice == literal)
            .then(|| literal.into());
    }

    match values.value_type {
        ValueType::Integer => literal.parse::<i64>().ok().map(Value::from),
        ValueType::Number => literal.parse().ok().map(Value::Number),
        ValueType::NumberOrString if literal.parse::<i64>().is_ok() => {
            literal.parse().ok().map(Value::Number)
        }
        ValueType::NumberOrString | ValueType::String => {
            let is_plain_word = !literal.contains([' ', '(', '[', '<', '$', '{'])
                && !matches!(literal, "None" | "null" | "none" | "unset" | "undefined");
            let is_quoted_string = text.starts_with(['"', '\'']) && !literal.contains(['"', '\'']);
            (!literal.is_empty() && (is_plain_word || is_quoted_string)).then(|| literal.into())
        }
    }
}
