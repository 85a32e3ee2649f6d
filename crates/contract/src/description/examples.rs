//! Removes example values from a description, because changing them is only a rewording. The words
//! that follow the values may carry meaning, so they are kept.
//!
//! A *rewording* is an edit that does not change a description's meaning. The examples are the
//! values that follow a *marker* such as `e.g.`.

use std::collections::BTreeSet;

use super::tokens::{Token, tokenize};

/// Phrases that introduce a list of examples.
const EXAMPLE_MARKERS: [&str; 5] = [
    "e.g.",
    "for example",
    "for instance",
    "example:",
    "examples:",
];
/// A longer value could hide an instruction, so it does not count as an example.
const MAX_VALUE_TOKENS: usize = 8;
/// The distance within which the end of a value must be found.
const MAX_VALUE_BYTES: usize = 200;
/// An unquoted value must be shorter than this.
const UNQUOTED_VALUE_BYTE_LIMIT: usize = MAX_VALUE_BYTES / 2;

/// A description, separated from its examples.
#[derive(Default)]
pub(super) struct ExtractedExamples {
    /// The description without its example markers and values.
    pub remaining_text: String,
    /// The separators in each value that starts with a digit, such as `--` for `2024-01-31`.
    formats: BTreeSet<String>,
}

/// The kind of an example value. A list of examples ends where the kind changes.
#[derive(Clone, Copy, PartialEq)]
enum ExampleKind {
    Quoted,
    Number,
    Word,
}

/// One value at the start of a list of examples.
struct ExampleValue<'a> {
    kind: ExampleKind,
    text: &'a str,
    /// The text that follows the value.
    remainder: &'a str,
}

impl ExtractedExamples {
    /// Extracts the examples from `text`.
    pub fn from_text(text: &str) -> Self {
        let lowercase = text.to_ascii_lowercase();
        let mut markers: Vec<_> = EXAMPLE_MARKERS
            .iter()
            .flat_map(|marker| lowercase.match_indices(marker))
            .collect();
        markers.sort_unstable();

        let mut extracted = Self::default();
        let mut position = 0;
        for (marker_start, marker) in markers {
            // This marker is inside an example value that has already been consumed.
            if marker_start < position {
                continue;
            }
            extracted
                .remaining_text
                .push_str(&text[position..marker_start]);
            let remainder = extracted.consume_values(&text[marker_start + marker.len()..]);
            position = text.len() - remainder.len();
        }
        extracted.remaining_text.push_str(&text[position..]);
        extracted
    }

    /// Records the formats of the values at the start of `text`, and returns the text after them.
    fn consume_values<'a>(&mut self, mut text: &'a str) -> &'a str {
        let mut list_kind = None;
        while let Some(value) = parse_next_value(text)
            && list_kind.is_none_or(|kind| kind == value.kind)
        {
            if value
                .text
                .starts_with(|character: char| character.is_ascii_digit())
            {
                self.formats
                    .insert(value.text.replace(char::is_alphanumeric, ""));
            }
            list_kind = Some(value.kind);
            text = value.remainder;
        }
        text
    }

    /// Returns whether each description has an example in a format that the other does not use.
    ///
    /// That is a change of meaning, because callers copy the format, as from `2024-01-31` to
    /// `31/01/2024`.
    pub fn has_conflicting_formats(&self, other: &Self) -> bool {
        !self.formats.is_subset(&other.formats) && !other.formats.is_subset(&self.formats)
    }
}

/// Parses the next value of a list. Returns `None` if what follows could be more than an example:
/// if it is long, or has invisible characters, a negation or a quantifier.
fn parse_next_value(text: &str) -> Option<ExampleValue<'_>> {
    let text = text.trim_start_matches([' ', ',', ':']).trim_prefix("or ");
    let value = match text.chars().next()? {
        quote @ ('"' | '\'' | '`') => parse_quoted_value(text, quote)?,
        first if first.is_ascii_digit() => parse_unquoted_value(text, ExampleKind::Number)?,
        _ => parse_unquoted_value(text, ExampleKind::Word)?,
    };

    let tokens = tokenize(value.text);
    let is_visible = value.text.chars().all(|character| {
        character.is_ascii_graphic() || character == ' ' || character.is_alphanumeric()
    });
    let is_example = is_visible
        && tokens.len() <= MAX_VALUE_TOKENS
        && !tokens.iter().any(Token::is_logical_word);
    is_example.then_some(value)
}

fn truncate_to_value_limit(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]
}

/// Parses a value from `text`, which starts with the ASCII character `quote`.
fn parse_quoted_value(text: &str, quote: char) -> Option<ExampleValue<'_>> {
    let end = 1 + truncate_to_value_limit(text)[1..].find(quote)?;
    Some(ExampleValue {
        kind: ExampleKind::Quoted,
        text: &text[1..end],
        remainder: &text[end + 1..],
    })
}

/// Parses a single word. A word that other words follow is part of a phrase, and not a value.
fn parse_unquoted_value(text: &str, kind: ExampleKind) -> Option<ExampleValue<'_>> {
    let word = truncate_to_value_limit(text)
        .split([' ', ',', ';', ')', '\n'])
        .next()?;
    let word = word.trim_end_matches('.');
    let remainder = &text[word.len()..];

    let is_standalone = !remainder.starts_with(' ')
        || remainder.starts_with(" or ")
        || remainder.trim_start().is_empty();
    if !is_standalone || word.is_empty() || word.len() >= UNQUOTED_VALUE_BYTE_LIMIT {
        return None;
    }
    Some(ExampleValue {
        kind,
        text: word,
        remainder,
    })
}
