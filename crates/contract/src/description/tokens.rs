//! Splits a description into the tokens that carry its meaning, discarding punctuation and markup.
//!
//! The diff compares the tokens of two versions of a tool's description. Whatever is discarded here
//! can therefore change without being reported as a change of meaning.

/// Characters that only structure a sentence.
const PUNCTUATION: &[char] = &[
    '.', ',', ';', ':', '!', '?', '(', ')', '*', '…', '•', '–', '—', '。', '、', '，',
];
const QUOTES: &[char] = &['"', '\'', '`', '“', '”', '‘', '’'];
/// Characters that separate plain words within one chunk, as in `read-only`.
const WORD_SEPARATORS: [char; 5] = ['-', ',', ';', '(', ')'];
/// A token of up to this many bytes that follows a number is treated as its unit.
const MAX_UNIT_LENGTH: usize = 3;

#[rustfmt::skip]
const NEGATIONS: &[&str] = &[
    "no", "not", "never", "none", "nor", "neither", "without", "cannot", "unless", "except",
    "excluding",
];
/// Words that quantify or qualify a statement.
const QUANTIFIERS: &[&str] = &[
    "all", "any", "each", "every", "only", "some", "most", "least", "first", "last", "always",
    "both", "and", "or", "more", "less", "must", "should", "may", "optional", "required", "before",
    "after", "also", "instead", "ignore",
];
#[rustfmt::skip]
const UNITS: &[&str] = &[
    "ms", "millisecond", "second", "minute", "hour", "day", "week", "month", "year", "byte", "kb",
    "mb", "gb", "cent", "dollar", "percent", "character", "token", "line", "pixel",
];

/// A word, number or piece of code.
#[derive(Debug)]
pub(super) struct Token<'a> {
    /// The token as it is written.
    pub text: &'a str,
    /// The token in lowercase, with typographic apostrophes replaced.
    pub lowercase: String,
    /// Whether it is code, a quoted value, a number or a unit. In these, every character and its
    /// case are significant.
    pub is_literal: bool,
}

impl Token<'_> {
    /// Returns whether it starts with a digit, after an optional sign or decimal point.
    pub fn is_number(&self) -> bool {
        let unsigned = self.text.trim_start_matches(['-', '.']);
        unsigned.starts_with(|character: char| character.is_ascii_digit())
    }

    /// Returns whether it is a word such as `not` or `doesn't`.
    pub fn is_negation(&self) -> bool {
        NEGATIONS.contains(&self.lowercase.as_str()) || self.lowercase.ends_with("n't")
    }

    /// Returns whether it is a unit such as `days` or `MB`.
    pub fn is_unit(&self) -> bool {
        UNITS.contains(&self.lowercase.trim_suffix('s'))
    }

    /// Returns whether it is a word such as `all`, `only` or `must`.
    pub fn is_quantifier(&self) -> bool {
        QUANTIFIERS.contains(&self.lowercase.as_str())
    }

    /// Returns whether it is a negation or a quantifier, which changes what a sentence asserts.
    pub fn is_logical_word(&self) -> bool {
        self.is_negation() || self.is_quantifier()
    }
}

/// Splits `text` into tokens.
pub(super) fn tokenize(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut follows_sentence_end = true;
    for line in text.split(['\n', '\r']) {
        // Other white space stays within its chunk, because it can be used to hide text.
        let chunks = line
            .split([' ', '\t', '\u{a0}'])
            .filter(|chunk| !chunk.is_empty());
        for (index, chunk) in chunks.enumerate() {
            let starts_line = index == 0;
            let is_markdown_marker = starts_line
                && chunk
                    .chars()
                    .all(|character| matches!(character, '#' | '*'));
            if !is_markdown_marker {
                tokenize_chunk(&mut tokens, chunk, starts_line || follows_sentence_end);
            }
            follows_sentence_end = chunk.ends_with(['.', ':', '!', '?', '-', '*']);
        }
    }
    tokens
}

/// Appends the tokens of `chunk`, which is a run of characters between spaces.
fn tokenize_chunk<'a>(tokens: &mut Vec<Token<'a>>, chunk: &'a str, starts_sentence: bool) {
    // A punctuation character or a letter on its own is a value, as in "split on ;" or
    // "an A record".
    if matches!(chunk, "," | ";" | "*" | "?") {
        push_token(tokens, chunk, true);
        return;
    }
    let trimmed = trim_punctuation(chunk);
    let is_article = starts_sentence && trimmed == "A";
    if is_case_sensitive_symbol(trimmed) && !is_article {
        push_token(tokens, trimmed, true);
        return;
    }
    if let Some(quoted) = trimmed.strip_circumfix(QUOTES, QUOTES) {
        push_token(tokens, quoted, true);
        return;
    }

    let word = trim_punctuation(trimmed.trim_matches(QUOTES));
    if word == "-" {
        return;
    }
    if !is_code(word) {
        for part in word.split(WORD_SEPARATORS) {
            push_token(tokens, part, false);
        }
        return;
    }

    // A number is split from its unit, so that "5MB" equals "5 MB".
    let digit_count = word
        .find(|character: char| !character.is_ascii_digit())
        .unwrap_or(0);
    let (number, unit) = word.split_at(digit_count);
    if unit.chars().all(char::is_alphabetic) {
        push_token(tokens, number, true);
        push_token(tokens, unit, true);
    } else {
        push_token(tokens, word, true);
    }
}

/// Returns whether `word` has a digit or symbol, is a command-line flag, or is in camel case.
fn is_code(word: &str) -> bool {
    let has_symbol = word.contains(|character: char| {
        !character.is_alphabetic()
            && !WORD_SEPARATORS.contains(&character)
            && !matches!(character, '\'' | '’')
    });
    let is_camel_case = word.starts_with(char::is_lowercase) && word.contains(char::is_uppercase);
    has_symbol || word.starts_with('-') || is_camel_case
}

/// Returns whether `word` is a single letter other than `a`, or a unit such as `MB` or `Mb`.
fn is_case_sensitive_symbol(word: &str) -> bool {
    match word.as_bytes() {
        [letter] => letter.is_ascii_alphabetic() && *letter != b'a',
        [prefix, b'b' | b'B'] => b"kmgt".contains(&prefix.to_ascii_lowercase()),
        _ => false,
    }
}

/// Removes punctuation from both ends, but keeps the first character of `.5`, `.env` and `!=`.
fn trim_punctuation(chunk: &str) -> &str {
    chunk
        .trim_end_matches(PUNCTUATION)
        .trim_start_matches(|character| {
            PUNCTUATION.contains(&character) && !matches!(character, '.' | '!')
        })
}

/// Appends a token, unless `text` is empty.
fn push_token<'a>(tokens: &mut Vec<Token<'a>>, text: &'a str, is_literal: bool) {
    if text.is_empty() {
        return;
    }
    let is_unit = text.len() <= MAX_UNIT_LENGTH && tokens.last().is_some_and(Token::is_number);
    tokens.push(Token {
        text,
        lowercase: text.to_lowercase().replace('’', "'"),
        is_literal: is_literal || is_unit,
    });
}
