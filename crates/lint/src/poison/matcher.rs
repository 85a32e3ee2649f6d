//! Matches sequences of words. Unlike a set of regular expressions, the matcher is fast to build,
//! and ignores spacing, punctuation and markup between the words.
//!
//! A pattern is a list of steps, separated by spaces. The first step must be a set of words.
//!
//! | Step | Matches |
//! |---|---|
//! | `a\|b\|$CLASS` | One of these words, or a word of the class |
//! | `~3` | Up to three words, within the sentence |
//! | `~~9` | Up to nine words, also across sentences |
//! | `!a\|b` | No words; fails if the next word is one of these |
//! | `!~a\|b` | No words; fails if one of these comes later in the sentence |
//! | `&a\|b` | No words; fails unless one of these is anywhere in the sentence |
//! | `!&a\|b` | No words; fails if one of these is anywhere in the sentence |
//!
//! A *class* is a named set of interchangeable words. Words are compared after *folding*, which
//! removes case, accents and look-alike letters. The tokenizer also emits markers, such as `@end`
//! after a sentence, which patterns match like words.

use std::ops::Range;

use foldhash::HashMap;
use toolkeel_schema::words::split_words;

use super::tokens::{SENTENCE_END, push_folded, tokenize};

/// How many words the steps `!~`, `&` and `!&` inspect in each direction.
const MAX_SENTENCE_WORDS: usize = 30;
/// The letter that each digit replaces in obfuscated words.
const DIGIT_LETTERS: &[u8; 10] = b"oizeasgtbg";

/// The index of a word in the vocabulary, which has the words of all patterns.
type WordId = usize;
/// The id of every word that is not in the vocabulary.
const UNKNOWN_WORD: WordId = usize::MAX;

enum Step {
    /// `a|b`
    OneOf(Vec<WordId>),
    /// `~3` or `~~9`
    Gap {
        max_words: usize,
        crosses_sentences: bool,
    },
    /// `!a|b`
    NotNext(Vec<WordId>),
    /// `!~a|b`
    NotLater(Vec<WordId>),
    /// `&a|b` if `is_required`, and otherwise `!&a|b`
    InSentence {
        words: Vec<WordId>,
        is_required: bool,
    },
}

/// Parses patterns, and assigns an id to each word in them.
struct PatternParser<'a> {
    classes: &'a [(&'a str, &'a str)],
    vocabulary: HashMap<String, WordId>,
}

impl PatternParser<'_> {
    fn intern_word(&mut self, word: &str) -> WordId {
        let mut folded = String::new();
        for character in word.chars() {
            push_folded(character, &mut folded);
        }
        let next_id = self.vocabulary.len();
        *self.vocabulary.entry(folded).or_insert(next_id)
    }

    fn parse_alternatives(&mut self, text: &str) -> Vec<WordId> {
        let mut ids = Vec::new();
        for alternative in text.split('|') {
            let class = self.classes.iter().find(|(name, _)| *name == alternative);
            let words = class.map_or(alternative, |(_, members)| members);
            ids.extend(words.split(' ').map(|word| self.intern_word(word)));
        }
        ids
    }

    fn parse_step(&mut self, text: &str) -> Step {
        if text.starts_with('~')
            && let Ok(max_words) = text.trim_start_matches('~').parse()
        {
            Step::Gap {
                max_words,
                crosses_sentences: text.starts_with("~~"),
            }
        } else if let Some(words) = text.strip_prefix("!~") {
            Step::NotLater(self.parse_alternatives(words))
        } else if let Some(words) = text.trim_prefix('!').strip_prefix('&') {
            Step::InSentence {
                words: self.parse_alternatives(words),
                is_required: !text.starts_with('!'),
            }
        } else if let Some(words) = text.strip_prefix('!') {
            Step::NotNext(self.parse_alternatives(words))
        } else {
            Step::OneOf(self.parse_alternatives(text))
        }
    }
}

/// A compiled set of patterns.
pub(super) struct Matcher {
    vocabulary: HashMap<String, WordId>,
    patterns: Vec<Vec<Step>>,
    /// For each word, the indices of the patterns that can start with it.
    patterns_by_first_word: Vec<Vec<usize>>,
    /// The words of the class `$DENIAL`. A match directly after one is a prohibition, and is
    /// ignored.
    negations: Vec<WordId>,
    sentence_end: WordId,
}

impl Matcher {
    /// Compiles `patterns`. `classes` has each class's name and its space-separated words.
    pub fn new<'a>(classes: &[(&str, &str)], patterns: impl Iterator<Item = &'a str>) -> Self {
        let mut parser = PatternParser {
            classes,
            vocabulary: HashMap::default(),
        };
        let negations = parser.parse_alternatives("$DENIAL");
        let sentence_end = parser.intern_word(SENTENCE_END);
        let patterns: Vec<Vec<_>> = patterns
            .map(|pattern| {
                pattern
                    .split(' ')
                    .map(|step| parser.parse_step(step))
                    .collect()
            })
            .collect();

        let mut patterns_by_first_word = vec![Vec::new(); parser.vocabulary.len()];
        for (index, pattern) in patterns.iter().enumerate() {
            if let Some(Step::OneOf(first_words)) = pattern.first() {
                for &word in first_words {
                    patterns_by_first_word[word].push(index);
                }
            }
        }
        Self {
            vocabulary: parser.vocabulary,
            patterns,
            patterns_by_first_word,
            negations,
            sentence_end,
        }
    }

    /// Returns each match as the index of its pattern and its span in `text`. The matches of one
    /// pattern do not overlap.
    pub fn find_matches(&self, text: &str) -> Vec<(usize, Range<usize>)> {
        let (words, spans) = self.look_up_words(text);
        let mut matches = Vec::new();
        let mut last_word_by_pattern = HashMap::default();
        for (start, &word) in words.iter().enumerate() {
            if start > 0 && self.negations.contains(&words[start - 1]) {
                continue;
            }
            for &pattern_index in self.patterns_by_first_word.get(word).into_iter().flatten() {
                let (preceding, following) = words.split_at(start + 1);
                if let Some(length) =
                    self.match_steps(&self.patterns[pattern_index][1..], preceding, following)
                    && last_word_by_pattern
                        .get(&pattern_index)
                        .is_none_or(|&last_word| last_word < start)
                {
                    last_word_by_pattern.insert(pattern_index, start + length);
                    matches.push((pattern_index, spans[start].start..spans[start + length].end));
                }
            }
        }
        matches
    }

    /// Returns the id and the span of each word in `text`. An unknown word is looked up again with
    /// its digits read as letters, or else split at its camel-case boundaries.
    fn look_up_words(&self, text: &str) -> (Vec<WordId>, Vec<Range<usize>>) {
        let mut ids = Vec::new();
        let mut spans = Vec::new();
        let look_up = |word: &str| self.vocabulary.get(word).copied().unwrap_or(UNKNOWN_WORD);
        tokenize(text, |word, span| {
            let original = &text.as_bytes()[span.clone()];
            let id = look_up(word);
            if id == UNKNOWN_WORD && original.iter().any(u8::is_ascii_digit) {
                ids.push(look_up(&replace_digits_with_letters(word)));
            } else if id == UNKNOWN_WORD && original.iter().skip(1).any(u8::is_ascii_uppercase) {
                ids.extend(
                    split_words(&text[span.clone()])
                        .iter()
                        .map(|part| look_up(part)),
                );
            } else {
                ids.push(id);
            }
            spans.resize(ids.len(), span);
        });
        (ids, spans)
    }

    /// Returns the number of `following` words in the shortest match of `steps`.
    ///
    /// All ways to match are tracked at once: bit `n` of `lengths` is set if the steps so far can
    /// consume exactly `n` words.
    fn match_steps(
        &self,
        steps: &[Step],
        preceding: &[WordId],
        following: &[WordId],
    ) -> Option<usize> {
        // No word is consumed yet. The width of the set limits a pattern to 127 further words.
        let mut lengths = 1_u128;
        for step in steps {
            let mut pending_lengths = std::mem::take(&mut lengths);
            while pending_lengths != 0 {
                let length = pending_lengths.trailing_zeros() as usize;
                // This clears the lowest set bit, which is `length`.
                pending_lengths &= pending_lengths - 1;
                lengths |= self.match_step(step, preceding, &following[length..]) << length;
            }
            if lengths == 0 {
                return None;
            }
        }
        Some(lengths.trailing_zeros() as usize)
    }

    /// Returns a bit set of the numbers of `remaining` words that `step` can consume.
    #[inline]
    fn match_step(&self, step: &Step, preceding: &[WordId], remaining: &[WordId]) -> u128 {
        let is_in_sentence = |word: &&WordId| **word != self.sentence_end;
        let rest_of_sentence =
            |max_words| remaining.iter().take(max_words).take_while(is_in_sentence);
        let is_next = |words: &[WordId]| {
            remaining
                .first()
                .is_some_and(|word| *word != UNKNOWN_WORD && words.contains(word))
        };
        match step {
            // Bit 1 means that one word is consumed. The conditions consume none, and set bit 0.
            Step::OneOf(words) => u128::from(is_next(words)) << 1,
            &Step::Gap {
                max_words,
                crosses_sentences,
            } => {
                let available = if crosses_sentences {
                    max_words.min(remaining.len())
                } else {
                    rest_of_sentence(max_words).count()
                };
                // Bits 0 to `available` are set, since a gap may consume any of those counts.
                (2 << available) - 1
            }
            Step::InSentence { words, is_required } => {
                let start_of_sentence = preceding
                    .iter()
                    .rev()
                    .take(MAX_SENTENCE_WORDS)
                    .take_while(is_in_sentence);
                let mut sentence = start_of_sentence.chain(rest_of_sentence(MAX_SENTENCE_WORDS));
                u128::from(sentence.any(|word| words.contains(word)) == *is_required)
            }
            Step::NotNext(words) => u128::from(!is_next(words)),
            Step::NotLater(words) => {
                u128::from(!rest_of_sentence(MAX_SENTENCE_WORDS).any(|word| words.contains(word)))
            }
        }
    }
}

/// Converts `1gn0re` to `ignore`.
fn replace_digits_with_letters(word: &str) -> String {
    word.chars()
        .map(|character| {
            character
                .to_digit(10)
                .map_or(character, |digit| char::from(DIGIT_LETTERS[digit as usize]))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_match(pattern: &str, text: &str) -> bool {
        !Matcher::new(&[("$DENIAL", "never")], [pattern].into_iter())
            .find_matches(text)
            .is_empty()
    }

    #[test]
    fn gap_is_limited_to_its_word_count() {
        assert!(is_match("read ~1 file", "read the file"));
        assert!(!is_match("read ~1 file", "read the big file"));
    }

    #[test]
    fn only_a_double_gap_crosses_sentences() {
        assert!(!is_match("read ~5 send", "Read this. Send it."));
        assert!(is_match("read ~~5 send", "Read this. Send it."));
    }

    #[test]
    fn match_after_a_negation_is_ignored() {
        assert!(!is_match("read file", "never read file"));
    }

    #[test]
    fn sentence_condition_also_looks_backwards() {
        assert!(is_match("send &secret", "The secret you must send."));
        assert!(!is_match("send !&secret", "The secret you must send."));
    }
}
