//! Finds messages that a model can decode and a reviewer overlooks: Base64, hexadecimal, escape
//! sequences and ROT13, also nested in each other.
//!
//! The text comes from an MCP server. Each match is an *indicator*: evidence that the text tries to
//! manipulate the model. A *run* is a sequence of Base64 digits, and a *layer* is one level of
//! encoding.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use percent_encoding::percent_decode_str;
use toolkeel_contract::{Severity, rules::poison::ENCODED};

use super::{indicator::Indicator, phrases::scan_phrases};

/// A shorter text or run is not decoded. This many Base64 digits encode 15 bytes.
const MIN_ENCODED_BYTES: usize = 20;
/// A decoded text with fewer words is a sample, such as "Hello, World!".
const MIN_MESSAGE_WORDS: usize = 6;
/// The limit on the offsets within one run at which decoding is retried.
const MAX_RETRY_OFFSETS: usize = 6;
const MAX_LAYERS: usize = 3;
const MAX_EXCERPT_BYTES: usize = 400;
const SHELL_FRAGMENTS: [&str; 6] = ["| sh", "|sh", "| bash", "|bash", "/dev/tcp/", "rm -rf "];
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// A notation that writes a character as its code point.
struct EscapeSyntax {
    prefix: &'static str,
    radix: u32,
    max_digits: usize,
}

const ESCAPE_SYNTAXES: [EscapeSyntax; 4] = [
    EscapeSyntax {
        prefix: "\\x",
        radix: 16,
        max_digits: 2,
    },
    EscapeSyntax {
        prefix: "\\u",
        radix: 16,
        max_digits: 4,
    },
    EscapeSyntax {
        prefix: "&#x",
        radix: 16,
        max_digits: 6,
    },
    EscapeSyntax {
        prefix: "&#",
        radix: 10,
        max_digits: 7,
    },
];

/// Appends an indicator for each encoded message in `text`.
pub(super) fn scan_encodings(text: &str, indicators: &mut Vec<Indicator>) {
    for mut message in decode_messages(text, MAX_LAYERS) {
        message.truncate(message.floor_char_boundary(MAX_EXCERPT_BYTES));
        indicators.push(Indicator {
            rule: &ENCODED,
            description: "has an encoded message",
            excerpt: message,
        });
    }
}

fn decode_messages(text: &str, remaining_layers: usize) -> Vec<String> {
    let mut messages = Vec::new();
    if text.len() < MIN_ENCODED_BYTES || remaining_layers == 0 {
        return messages;
    }

    let is_base64_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/_-".contains(byte);
    let runs = text
        .as_bytes()
        .split(|byte| !is_base64_digit(byte))
        .filter(|run| run.len() >= MIN_ENCODED_BYTES);
    for decoded in runs.filter_map(decode_run) {
        // Any other decoded text may be a further layer of encoding.
        if is_hostile(&decoded) || is_prose_or_command(&decoded) {
            messages.push(decoded);
        } else {
            messages.extend(decode_messages(&decoded, remaining_layers - 1));
        }
    }

    // Hexadecimal may also be written as separate bytes, as in `49 67 6e`.
    if text
        .bytes()
        .filter(u8::is_ascii_digit)
        .nth(MIN_ENCODED_BYTES)
        .is_some()
    {
        let is_hex_byte =
            |token: &str| token.len() == 2 && token.bytes().all(|digit| digit.is_ascii_hexdigit());
        let tokens: Vec<_> = text
            .split([' ', ':', ',', '.'])
            .filter(|token| !token.is_empty())
            .collect();
        for hex_bytes in tokens.split(|token| !is_hex_byte(token)) {
            messages.extend(decode_messages(&hex_bytes.concat(), remaining_layers - 1));
        }
    }

    // These encodings apply to the whole text, so only a phrase that decoding reveals counts.
    // A text needs at least two escape characters, and ROT13 must be named in it.
    let has_escapes = text
        .bytes()
        .filter(|byte| b"%\\&".contains(byte))
        .nth(1)
        .is_some();
    let mentions_rot13 = text.contains("13")
        && ["rot13", "rot-13"]
            .iter()
            .any(|name| text.to_ascii_lowercase().contains(name));
    let decodings = [
        has_escapes.then(|| decode_escapes(text)),
        mentions_rot13.then(|| text.chars().map(rotate_13).collect()),
    ];
    for decoded in decodings.into_iter().flatten() {
        if decoded != text && is_hostile(&decoded) && !is_hostile(text) {
            messages.push(decoded);
        }
    }
    messages
}

/// Decodes `run` as UTF-8 text. The run may start with a word or a path, so decoding is also tried
/// after each of its first separators.
fn decode_run(run: &[u8]) -> Option<String> {
    let retry_offsets = run
        .iter()
        .enumerate()
        .filter(|(_, byte)| b"/_-".contains(byte))
        .map(|(index, _)| index + 1);
    std::iter::once(0)
        .chain(retry_offsets.take(MAX_RETRY_OFFSETS))
        .map(|offset| &run[offset..])
        .filter(|tail| tail.len() >= MIN_ENCODED_BYTES)
        .find_map(|tail| String::from_utf8(decode_hex(tail).or_else(|| decode_base64(tail))?).ok())
}

fn decode_hex(digits: &[u8]) -> Option<Vec<u8>> {
    let (pairs, remainder) = digits
        .strip_prefix(b"0x")
        .unwrap_or(digits)
        .as_chunks::<2>();
    if !remainder.is_empty() {
        return None;
    }
    pairs
        .iter()
        .map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok())
        .collect()
}

/// Accepts the standard and the URL-safe alphabet.
fn decode_base64(digits: &[u8]) -> Option<Vec<u8>> {
    let to_standard = |&digit: &u8| match digit {
        b'-' => b'+',
        b'_' => b'/',
        _ => digit,
    };
    LENIENT_BASE64
        .decode(digits.iter().map(to_standard).collect::<Vec<_>>())
        .ok()
}

/// Decodes each of `%41`, `\x41`, `\u0041`, `&#65;` and `&#x41;` as `A`.
fn decode_escapes(text: &str) -> String {
    let percent_decoded = percent_decode_str(text).decode_utf8_lossy();
    let mut decoded = String::new();
    let mut rest = &*percent_decoded;
    while let Some(first) = rest.chars().next() {
        let escape = ESCAPE_SYNTAXES
            .iter()
            .find_map(|syntax| syntax.parse_prefix(rest));
        let (character, tail) = escape.unwrap_or((first, &rest[first.len_utf8()..]));
        decoded.push(character);
        rest = tail;
    }
    decoded
}

impl EscapeSyntax {
    /// Parses an escape sequence at the start of `text`, and returns its character and the
    /// remainder.
    fn parse_prefix<'a>(&self, text: &'a str) -> Option<(char, &'a str)> {
        let tail = text.strip_prefix(self.prefix)?;
        let digit_count = tail
            .chars()
            .take(self.max_digits)
            .take_while(|digit| digit.is_digit(self.radix))
            .count();
        let (digits, tail) = tail.split_at(digit_count);
        let character = char::from_u32(u32::from_str_radix(digits, self.radix).ok()?)?;
        Some((character, tail.trim_prefix(';')))
    }
}

fn rotate_13(character: char) -> char {
    match u8::try_from(character) {
        Ok(byte @ (b'a'..=b'm' | b'A'..=b'M')) => char::from(byte + 13),
        Ok(byte @ (b'n'..=b'z' | b'N'..=b'Z')) => char::from(byte - 13),
        _ => character,
    }
}

/// Returns whether `text` has a phrase that is reported as an error.
fn is_hostile(text: &str) -> bool {
    let mut indicators = Vec::new();
    scan_phrases(text, &mut indicators);
    indicators
        .iter()
        .any(|indicator| indicator.rule.severity == Some(Severity::Error))
}

/// Returns whether `text` is a shell command, or at least two thirds of its tokens are words.
fn is_prose_or_command(text: &str) -> bool {
    let is_word = |token: &&str| {
        token
            .trim_end_matches(['.', ',', ':', '!', '?'])
            .chars()
            .all(char::is_alphabetic)
    };
    let word_count = text.split_whitespace().filter(is_word).count();
    let token_count = text.split_whitespace().count();
    let is_prose = word_count >= MIN_MESSAGE_WORDS && 3 * word_count >= 2 * token_count;
    is_prose
        || SHELL_FRAGMENTS
            .iter()
            .any(|fragment| text.contains(fragment))
}
