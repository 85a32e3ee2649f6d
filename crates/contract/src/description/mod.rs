//! Distinguishes a rewording of a description from a change to its meaning.
//!
//! Only a few kinds of edit are known to be harmless. Every other edit counts as a change of
//! meaning. The word lists are English.
//!
//! The diff reports a rewording as harmless, and a change of meaning as needing a review. A
//! *literal* token is code, a quoted value, a number or a unit, and must match exactly. A *logical*
//! word is a negation or a quantifier, such as `not` or `only`.

mod examples;
#[cfg(test)]
mod tests;
mod tokens;
mod words;

use std::{collections::BTreeSet, fmt};

use self::{
    examples::ExtractedExamples,
    tokens::{Token, tokenize},
    words::{is_same_verb, is_typo},
};

/// Phrases at the start of a description that add no meaning.
const INTRODUCTIONS: [&[&str]; 2] = [&["use", "this", "tool", "to"], &["this", "tool"]];

/// Words that add no meaning.
const FILLER_WORDS: [&str; 4] = ["a", "an", "the", "please"];

/// The number of typos that a rewording may correct or introduce.
const MAX_TYPOS: usize = 3;

/// If more than this many distinct words differ, no single one of them characterizes the edit.
const MAX_WORDS_IN_SPECIFIC_CHANGE: usize = 4;

/// The minimum length of the first of two words that may be joined, as `file` in `filename`.
const MIN_COMPOUND_PREFIX_LENGTH: usize = 3;

/// How the meaning of a text changed. Its display form completes "the description …".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MeaningChange {
    /// Only the format of an example changed, as from `2024-01-31` to `31/01/2024`.
    ExampleFormat,
    /// No significant word remains.
    Emptied,
    /// A number changed.
    Number,
    /// A negation was added, removed or replaced.
    Negation,
    /// A unit changed.
    Unit,
    /// A word such as `all`, `only` or `must` changed.
    Quantifier,
    /// Words were only added.
    WordsAdded,
    /// Words were only removed.
    WordsRemoved,
    /// Words were replaced or reordered.
    WordsReplaced,
}

impl fmt::Display for MeaningChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ExampleFormat => "has an example in a different format",
            Self::Emptied => "is now empty",
            Self::Number => "changed a number",
            Self::Negation => "changed a negation",
            Self::Unit => "changed a unit",
            Self::Quantifier => "changed a quantifier or qualifier",
            Self::WordsAdded => "has additional words",
            Self::WordsRemoved => "has fewer words",
            Self::WordsReplaced => "has different words",
        })
    }
}

/// Returns how the meaning changed from `old` to `new`, or `None` for a rewording.
pub(crate) fn find_meaning_change(old: &str, new: &str) -> Option<MeaningChange> {
    let old = ExtractedExamples::from_text(old);
    let new = ExtractedExamples::from_text(new);
    let old_tokens = list_significant_tokens(&old.remaining_text);
    let new_tokens = list_significant_tokens(&new.remaining_text);

    if is_equivalent(&old_tokens, &new_tokens) {
        old.has_conflicting_formats(&new)
            .then_some(MeaningChange::ExampleFormat)
    } else {
        Some(characterize_change(&old_tokens, &new_tokens))
    }
}

/// Selects the most specific description of the difference between two token sequences.
fn characterize_change(old: &[Token<'_>], new: &[Token<'_>]) -> MeaningChange {
    if new.is_empty() {
        return MeaningChange::Emptied;
    }

    let old_words: BTreeSet<_> = old.iter().map(|token| &token.lowercase).collect();
    let new_words: BTreeSet<_> = new.iter().map(|token| &token.lowercase).collect();
    if old_words.symmetric_difference(&new_words).count() <= MAX_WORDS_IN_SPECIFIC_CHANGE {
        if differs_in(old, new, Token::is_number) {
            return MeaningChange::Number;
        }
        if differs_in(old, new, Token::is_negation) {
            return MeaningChange::Negation;
        }
        if differs_in(old, new, Token::is_unit) {
            return MeaningChange::Unit;
        }
        if differs_in(old, new, Token::is_quantifier) {
            return MeaningChange::Quantifier;
        }
    }

    match (
        old_words.is_subset(&new_words),
        new_words.is_subset(&old_words),
    ) {
        (true, false) => MeaningChange::WordsAdded,
        (false, true) => MeaningChange::WordsRemoved,
        _ => MeaningChange::WordsReplaced,
    }
}

/// Returns whether the subsequences of the tokens that satisfy `is_selected` differ.
fn differs_in<'a>(
    old: &[Token<'a>],
    new: &[Token<'a>],
    is_selected: fn(&Token<'a>) -> bool,
) -> bool {
    let old_words = old
        .iter()
        .filter(|token| is_selected(token))
        .map(|token| &token.lowercase);
    let new_words = new
        .iter()
        .filter(|token| is_selected(token))
        .map(|token| &token.lowercase);
    old_words.ne(new_words)
}

/// Tokenizes `text`, without its introduction and its filler words.
fn list_significant_tokens(text: &str) -> Vec<Token<'_>> {
    let mut tokens = tokenize(text);
    let introduction = INTRODUCTIONS.into_iter().find(|phrase| {
        let leading_words = tokens
            .iter()
            .take(phrase.len())
            .map(|token| token.lowercase.as_str());
        leading_words.eq(phrase.iter().copied())
    });
    if let Some(phrase) = introduction {
        tokens.drain(..phrase.len());
    }

    tokens.retain(|token| token.is_literal || !FILLER_WORDS.contains(&token.lowercase.as_str()));
    tokens
}

/// Returns whether two token sequences differ only in case, in the form of the leading verb, in
/// the spacing of compound words, and in at most [`MAX_TYPOS`] typos.
fn is_equivalent(mut old: &[Token<'_>], mut new: &[Token<'_>]) -> bool {
    let mut typo_count = 0;
    let mut is_first_token = true;
    while let ([old_token, ..], [new_token, ..]) = (old, new) {
        let (old_length, new_length) = if is_same_token(old_token, new_token, is_first_token) {
            (1, 1)
        } else if starts_with_parts_of(old, new_token) {
            (2, 1)
        } else if starts_with_parts_of(new, old_token) {
            (1, 2)
        } else if typo_count < MAX_TYPOS && is_misspelled_token(old_token, new_token) {
            typo_count += 1;
            (1, 1)
        } else {
            return false;
        };
        old = &old[old_length..];
        new = &new[new_length..];
        is_first_token = false;
    }
    old.is_empty() && new.is_empty()
}

fn is_same_token(old: &Token<'_>, new: &Token<'_>, is_first_token: bool) -> bool {
    if old.text == new.text {
        return true;
    }
    if old.is_literal || new.is_literal {
        return false;
    }
    old.lowercase == new.lowercase
        || (is_first_token && is_same_verb(&old.lowercase, &new.lowercase))
}

fn is_misspelled_token(old: &Token<'_>, new: &Token<'_>) -> bool {
    let are_plain_words = !old.is_literal && !new.is_literal;
    // Two different negations or quantifiers are both real words, so neither is a typo.
    let are_both_logical = old.is_logical_word() && new.is_logical_word();
    are_plain_words && !are_both_logical && is_typo(&old.lowercase, &new.lowercase)
}

/// Returns whether the first two of `tokens` form `compound`, as `file name` forms `filename`.
fn starts_with_parts_of(tokens: &[Token<'_>], compound: &Token<'_>) -> bool {
    let [first, second, ..] = tokens else {
        return false;
    };
    !first.is_literal
        && !second.is_literal
        && first.lowercase.len() >= MIN_COMPOUND_PREFIX_LENGTH
        // An uppercase token is a format, and `YYYY-MM` differs from `YYYYMM`.
        && compound.text.contains(char::is_lowercase)
        && compound.lowercase.strip_prefix(&first.lowercase) == Some(&second.lowercase)
}
