//! Parses a flag's *signature*: the names and placeholders at the start of its entry, such as
//! `-o, --output=FILE`.
//!
//! An *entry* is the lines of help that list and describe one flag. A *placeholder* is a word that
//! stands for a value, such as `FILE`. A *gap* is a run of two or more spaces, which separates
//! *cells*. A *panel* is a box that typer or rich draws around a list, with a cell for each part of
//! a flag.

use super::text::{is_bracketed, is_upper_case, split_at_gap};
use crate::file::TakesValue;

const MAX_PLACEHOLDERS: usize = 3;
const NAME_SEPARATORS: [&str; 4] = [",", "|", "/", "or "];

/// The parsed start of an entry.
#[derive(Debug, Default)]
pub(super) struct Signature<'a> {
    /// The names, in order. There is at least one.
    pub names: Vec<FlagName<'a>>,
    /// Whether the flag can be repeated, as in `--verbose...`.
    pub is_counted: bool,
    /// Whether a slash separates the last name as the opposite of the others, as in
    /// `--fast / --slow`.
    pub has_opposite: bool,
    /// Whether the signature ends in a comma, so that the next entry has more of its names.
    pub is_unfinished: bool,
    /// The rest of the line, which starts the description.
    pub description: &'a str,
}

/// One name in a signature or in a usage pattern, with its placeholders.
#[derive(Debug, Default)]
pub(super) struct FlagName<'a> {
    /// The name with its dashes.
    pub spelling: String,
    /// The negation that a name such as `--[no-]color` implies.
    pub negation: Option<String>,
    /// Whether the placeholders indicate a value.
    pub takes_value: TakesValue,
    /// The placeholders that follow the name.
    pub placeholders: Vec<&'a str>,
    /// Whether `=` joins the first placeholder to the name.
    pub has_equals: bool,
}

/// What the surrounding lines imply about a line's signature.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    /// The length of the line from the column at which the neighboring descriptions start.
    pub description_length: Option<usize>,
    /// Whether this help puts placeholders in angle brackets, so that a word in upper case is not
    /// one.
    pub uses_angle_brackets: bool,
    /// Whether the line is in a panel.
    pub is_in_panel: bool,
}

impl<'a> Signature<'a> {
    /// Returns `None` if `line` does not start with a signature.
    pub fn parse(line: &'a str, layout: Layout) -> Option<Self> {
        // `-<number>` is not a name, but names may follow it.
        let after_number = line
            .strip_prefix("-<")
            .and_then(|rest| rest.split_once(">, "));
        let mut signature = Self::default();
        let rest = signature.parse_names(after_number.map_or(line, |(_, rest)| rest), layout);
        let last_name = signature.names.last_mut()?;
        if !rest.is_empty() && !rest.starts_with([' ', ':']) && !signature.is_unfinished {
            return None;
        }

        let mut description = rest.trim_start();
        let (cell, after_cell) = split_at_gap(description);
        if last_name.placeholders.is_empty() && is_type_cell(cell, layout) {
            description = after_cell;
            // In a panel, the type `<bool>` marks a flag that takes no value.
            if cell != "<bool>" || !layout.is_in_panel {
                last_name.push_placeholder(split_first_word(cell).0);
            }
        }
        signature.description = description
            .trim_prefix(':')
            .trim_start()
            .trim_prefix("- ")
            .trim_prefix("-- ");
        Some(signature)
    }

    /// Parses the names at the start of `text`, and returns the rest.
    fn parse_names(&mut self, mut text: &'a str, layout: Layout) -> &'a str {
        while let Some((mut name, rest)) = FlagName::parse(text) {
            self.is_counted |= rest.starts_with("...");
            let rest = name.parse_attached_placeholder(rest.trim_prefix("..."));
            let rest = name.parse_following_placeholders(rest, layout);
            self.names.push(name);

            let separator = NAME_SEPARATORS
                .into_iter()
                .find(|separator| rest.trim_start().starts_with(separator));
            let mut next = rest
                .trim_start()
                .trim_prefix(separator.unwrap_or(""))
                .trim_start();
            // A row of dots may lead from one column to the next.
            if next.starts_with("....") {
                next = next.trim_start_matches(['.', ' ']);
            }

            let after_next_name = FlagName::parse(next).map(|(_, rest)| rest);
            self.is_unfinished = separator == Some(",")
                && (next.is_empty() || (rest.starts_with(",  ") && after_next_name.is_none()));
            // Without a separator, a flag may also be the first word of the description.
            let has_another_name = after_next_name.is_some_and(|after_name| {
                let is_in_description_column = layout.description_length == Some(next.len());
                // The text after the name starts with a space, so more than 2 parts are at least 2
                // words.
                let starts_sentence = split_at_gap(after_name).0.split(' ').count() > 2;
                separator.is_some() || (!is_in_description_column && !starts_sentence)
            });
            if !has_another_name {
                return if self.is_unfinished { next } else { rest };
            }
            self.has_opposite |= separator == Some("/");
            text = next;
        }
        text
    }
}

/// Returns whether `cell`, the column after the names, has a placeholder and not the description.
fn is_type_cell(cell: &str, layout: Layout) -> bool {
    if !layout.is_in_panel {
        return cell.starts_with('<') && cell.ends_with(['>', ']']);
    }
    // A panel wraps a long placeholder, so its closing bracket may be on a later line.
    cell.starts_with('<')
        || is_upper_case(cell.split(" [").next().unwrap_or(cell))
        || (cell.starts_with('[') && cell.contains('|'))
}

impl<'a> FlagName<'a> {
    /// Parses the name at the start of `text`, and also returns the text after it.
    pub fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let mut body = text.strip_prefix("--").or(text.strip_prefix('-'))?;
        let dashes = &text[..text.len() - body.len()];
        let mut optional_prefix = "";
        if let Some((prefix, rest)) = body.strip_prefix('[').and_then(|rest| rest.split_once(']'))
            && (prefix.starts_with("no") || prefix.ends_with('-'))
        {
            optional_prefix = prefix;
            body = rest;
        }

        // A name is a word, or one punctuation character after a single dash, as in `-?` and `-#`.
        let first = body.chars().next()?;
        let mut length = if first.is_ascii_alphanumeric() {
            let ends_name =
                |character: char| !character.is_ascii_alphanumeric() && !"-_.".contains(character);
            body.split(ends_name)
                .next()?
                .split("..")
                .next()?
                .trim_end_matches('.')
                .len()
        } else if dashes == "-" && "?#@:.".contains(first) {
            1
        } else {
            return None;
        };
        // This covers names such as `--c++`.
        if body[length..].starts_with("++") {
            length += 2;
        }

        let (word, rest) = body.split_at(length);
        let name = Self {
            spelling: format!("{dashes}{word}"),
            negation: optional_prefix
                .starts_with("no")
                .then(|| format!("{dashes}{optional_prefix}{word}")),
            ..Self::default()
        };
        Some((name, rest))
    }

    /// Returns whether the name has two dashes.
    pub fn is_long(&self) -> bool {
        self.spelling.starts_with("--")
    }

    /// Parses a placeholder that is attached to the name, such as `=FILE`, `[=WHEN]` or `<n>`, and
    /// returns the rest of `text`.
    pub fn parse_attached_placeholder(&mut self, text: &'a str) -> &'a str {
        // CLI11 writes the value that a switch sets in braces.
        let text = text.trim_prefix("{false}").trim_prefix("{true}");
        if !text.starts_with(['=', '[', '<', '{']) {
            return text;
        }

        let (word, rest) = split_first_word(text);
        let has_outer_brackets = word.starts_with('[');
        let placeholder = word.trim_prefix('[').trim_prefix('=');
        // Brackets make a value optional, except in the choices `=[a|b]` and the default `=[]`.
        let is_choice_or_empty_list =
            placeholder.contains('|') || placeholder == "[]" || placeholder == "[]:";
        let is_optional =
            has_outer_brackets || (is_bracketed(placeholder) && !is_choice_or_empty_list);
        self.has_equals = word.trim_prefix('[').starts_with('=');
        self.takes_value = if is_optional {
            TakesValue::Optional
        } else {
            TakesValue::Yes
        };
        self.placeholders.push(if has_outer_brackets {
            placeholder.trim_suffix(']')
        } else {
            placeholder
        });
        rest
    }

    /// Parses the placeholders that follow after single spaces, and returns the rest of `text`.
    fn parse_following_placeholders(&mut self, mut text: &'a str, layout: Layout) -> &'a str {
        while self.placeholders.len() < MAX_PLACEHOLDERS
            && let Some(rest) = text.strip_prefix(' ')
            && self.starts_with_placeholder(rest, layout)
        {
            let (word, after_word) = split_first_word(rest);
            text = after_word;
            let is_comment = word.starts_with('(') && !word.contains('|');
            // A comment, as in `-1 ("one")`, is skipped.
            if !is_comment {
                self.push_placeholder(word);
            }
        }
        text
    }

    /// Returns whether the first word of `text` is a placeholder, and not part of the description.
    fn starts_with_placeholder(&self, text: &str, layout: Layout) -> bool {
        let (word, rest) = split_first_word(text);
        let is_separator = text.starts_with([' ', '-', ':', '/', '|'])
            || word.is_empty()
            || word == "or"
            || (word == "..." && rest.starts_with(" -"));
        let is_in_description_column = layout.description_length == Some(text.len())
            && !is_upper_case(text)
            && !text.starts_with('<');
        if is_separator || is_in_description_column {
            return false;
        }

        // No single sign is reliable, so any of these suffices: another name follows the word, the
        // description column starts after it, or its case, column or brackets mark it.
        let precedes_name = rest == ","
            || [", -", ",-", " / -", " | -"]
                .iter()
                .any(|separator| rest.starts_with(separator));
        let precedes_description_column = layout.description_length == rest.len().checked_sub(1);
        let is_first_in_upper_case = is_upper_case(word)
            && word.len() > 1
            && !layout.uses_angle_brackets
            && self.placeholders.is_empty();
        precedes_name
            || precedes_description_column
            || is_first_in_upper_case
            || is_in_first_column(text, word, rest)
            || has_placeholder_syntax(word, rest)
    }

    /// Adds a placeholder. The first one determines whether the value is optional.
    pub fn push_placeholder(&mut self, placeholder: &'a str) {
        if self.placeholders.is_empty() {
            // click's choices, `[a|b]`, and optionator's lists, `[String]`, are in brackets too.
            let is_list_type = placeholder.trim_prefix('[').starts_with(char::is_uppercase)
                && !is_upper_case(placeholder);
            let is_optional =
                is_bracketed(placeholder) && !placeholder.contains('|') && !is_list_type;
            self.takes_value = if is_optional {
                TakesValue::Optional
            } else {
                TakesValue::Yes
            };
        }
        self.placeholders.push(placeholder);
    }
}

/// Returns whether the layout of `text`, which is `word` and then `rest`, puts `word` in the
/// signature.
fn is_in_first_column(text: &str, word: &str, rest: &str) -> bool {
    let (first_column, description) = split_at_gap(text);
    if description.is_empty() {
        let may_start_sentence = word.starts_with(char::is_uppercase) && !rest.starts_with("  ");
        let precedes_placeholder = rest.trim_start().starts_with(['[', '<']) && !may_start_sentence;
        rest.is_empty() || rest.starts_with(" : ") || precedes_placeholder
    } else {
        let is_short_phrase =
            first_column.split(' ').count() <= MAX_PLACEHOLDERS && !first_column.ends_with('.');
        is_short_phrase || first_column.ends_with("..")
    }
}

fn has_placeholder_syntax(word: &str, rest: &str) -> bool {
    let is_cli11_type = word
        .split_once(':')
        .is_some_and(|(name, _)| matches!(name, "ENUM" | "TEXT" | "INT"));
    word.starts_with(['<', '{'])
        || is_cli11_type
        || (word.starts_with('[') && !is_bracketed(word))
        || (word.starts_with(['[', '(']) && (rest.is_empty() || word.contains('|')))
}

/// Splits `text` after its first word. Single spaces and commas within brackets do not end the
/// word.
fn split_first_word(text: &str) -> (&str, &str) {
    let mut depth = 0_usize;
    for (index, character) in text.char_indices() {
        let rest = &text[index..];
        let ends_word = match character {
            ' ' => depth == 0 || rest.starts_with("  "),
            ',' => depth == 0 && (rest == "," || rest.starts_with(", ") || rest.starts_with(",-")),
            _ => false,
        };
        match character {
            _ if ends_word => return text.split_at(index),
            '[' | '{' | '(' | '<' => depth += 1,
            ']' | '}' | ')' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    (text, "")
}

/// Returns whether `spelling` is `name` with a `no` prefix.
pub(super) fn is_negation_of(spelling: &str, name: &str) -> bool {
    let name = name.trim_start_matches('-');
    let negated_name = spelling.trim_start_matches('-').strip_prefix("no");
    name.len() > 1 && negated_name.is_some_and(|negated_name| negated_name.trim_prefix('-') == name)
}
