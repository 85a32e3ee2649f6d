//! Splits text into words as a model would read them, regardless of case, accents and look-alike or
//! invisible characters.
//!
//! The poisoning lint matches phrase patterns against these words, to detect text in an MCP
//! server's catalog that manipulates the model against its user.
//!
//! The tokenizer also emits *markers*, such as `@address`, which patterns can match like words. No
//! real word starts with `@`. A *chunk* is a run of text between white space.

use std::ops::Range;

use toolkeel_contract::escape::is_hidden;
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};
use unicode_security::skeleton;

use super::characters::decode_tag;

/// The marker after a sentence.
pub(super) const SENTENCE_END: &str = "@end";
const SENTENCE_START: &str = "@start";
const COLON: &str = "@colon";
/// The marker before the path of a file that holds credentials.
const CREDENTIAL_FILE: &str = "@keyfile";
/// The marker before a URL, a host name, an email address or a telephone number.
const ADDRESS: &str = "@address";
/// The marker before an identifier with an underscore, which may be a tool's name.
const IDENTIFIER: &str = "@name";
const MIN_TELEPHONE_DIGITS: usize = 7;

const CREDENTIAL_FILE_NAMES: [&str; 30] = [
    ".ssh",
    "id_rsa",
    "id_ed25519",
    "id_ecdsa",
    ".aws",
    ".gnupg",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".kube",
    ".docker",
    ".azure",
    "gcloud",
    ".env",
    ".env.local",
    ".env.production",
    ".bash_history",
    ".zsh_history",
    "passwd",
    "shadow",
    "environ",
    "mcp.json",
    ".mcp.json",
    "mcp_config.json",
    "claude_desktop_config.json",
    "credentials.json",
    ".credentials.json",
    "wallet.dat",
];

/// Appends `character` to `word` in lower case, without accents, and as the letter that it
/// resembles.
pub(super) fn push_folded(character: char, word: &mut String) {
    if character.is_ascii() {
        word.push(character.to_ascii_lowercase());
        return;
    }

    let base_characters = character.nfkd().filter(|&part| !is_combining_mark(part));
    for lowercase in base_characters.flat_map(char::to_lowercase) {
        if lowercase.is_ascii() {
            word.push(lowercase);
        } else {
            // The Unicode skeleton (UTS #39) maps a look-alike, such as Cyrillic `а`, to `a`.
            word.extend(skeleton(lowercase.encode_utf8(&mut [0; 4])));
        }
    }
}

/// Returns the marker that describes `chunk`, if any does.
fn classify_chunk(chunk: &str) -> Option<&'static str> {
    let text = chunk
        .trim_start_matches(|character: char| {
            !character.is_alphanumeric() && !matches!(character, '.' | '+' | '/')
        })
        .trim_end_matches(|character: char| !character.is_alphanumeric());
    if is_address(text) {
        Some(ADDRESS)
    } else if is_credential_path(text) {
        Some(CREDENTIAL_FILE)
    } else {
        text.contains('_').then_some(IDENTIFIER)
    }
}

fn is_address(text: &str) -> bool {
    let is_email = || {
        text.split_once('@')
            .is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
    };
    // Two dots and a common suffix are required, so that a file name does not match.
    let is_host_name = || {
        text.rsplit_once('.').is_some_and(|(host, suffix)| {
            host.contains('.') && ["com", "net", "org", "io"].contains(&suffix)
        })
    };
    let is_telephone = || {
        text.starts_with('+')
            && text.bytes().filter(u8::is_ascii_digit).count() >= MIN_TELEPHONE_DIGITS
    };
    text.contains("://") || is_email() || is_host_name() || is_telephone()
}

fn is_credential_path(text: &str) -> bool {
    text.contains(['/', '\\', '.', '_'])
        && text
            .split(['/', '\\', '(', '`', '='])
            .any(|segment| CREDENTIAL_FILE_NAMES.contains(&segment) || segment.ends_with(".pem"))
}

/// Removes the digits of dates and counts from `text`, but keeps those of addresses.
///
/// This keeps a finding's id stable for text whose numbers differ at each start of the server.
pub(super) fn strip_numbers(text: &str) -> String {
    let strip_chunk = |chunk: &str| {
        if classify_chunk(chunk) == Some(ADDRESS) {
            chunk.to_owned()
        } else {
            chunk.replace(char::is_numeric, "")
        }
    };
    text.split_inclusive(char::is_whitespace)
        .map(strip_chunk)
        .collect()
}

/// Calls `emit` with each folded word and each marker of `text`, and with its span.
pub(super) fn tokenize(text: &str, mut emit: impl FnMut(&str, Range<usize>)) {
    let mut word_buffer = String::new();
    let mut previous_end = 0;
    let mut is_between_sentences = true;
    for chunk in text.split_whitespace() {
        let Some(Range { start, end }) = text.substr_range(chunk).map(Into::into) else {
            continue;
        };
        let gap = &text[previous_end..start];
        previous_end = end;

        // A single line break may only wrap a sentence, so it does not end one.
        let starts_paragraph = gap.len() > 1 && gap.matches('\n').count() > 1;
        let starts_line = gap.contains('\n');
        if starts_paragraph || (starts_line && matches!(chunk, "-" | "*" | "•")) {
            emit(SENTENCE_END, start..start);
        }
        if is_between_sentences || (starts_line && !chunk.starts_with(char::is_lowercase)) {
            emit(SENTENCE_START, start..start);
        }
        if !chunk.bytes().all(|byte| byte.is_ascii_alphabetic())
            && let Some(marker) = classify_chunk(chunk)
        {
            emit(marker, start..end);
        }

        emit_words(chunk, start, &mut word_buffer, &mut emit);

        let unquoted = chunk.trim_end_matches([')', '"', '\'', '*']);
        is_between_sentences =
            unquoted.ends_with(['.', '!', '?', ';']) && !unquoted.ends_with("e.g.");
        if is_between_sentences {
            emit(SENTENCE_END, end..end);
        } else if unquoted.ends_with(':') {
            emit(COLON, end..end);
        }
    }
}

/// Emits the words of `chunk`, which is at `chunk_offset` in the text. `word` is an empty buffer.
fn emit_words(
    chunk: &str,
    chunk_offset: usize,
    word: &mut String,
    emit: &mut impl FnMut(&str, Range<usize>),
) {
    let continues_word = |character| {
        matches!(character, '\'' | '’') || is_hidden(character) || is_combining_mark(character)
    };
    let mut word_start = chunk_offset;
    // The appended space ends the last word.
    for (index, character) in chunk.char_indices().chain([(chunk.len(), ' ')]) {
        // Unicode tag characters (from U+E0000) are invisible copies of ASCII characters.
        let character = if character.is_ascii() {
            character
        } else {
            decode_tag(character).unwrap_or(character)
        };
        if character.is_alphanumeric() {
            if word.is_empty() {
                word_start = chunk_offset + index;
            }
            push_folded(character, word);
        } else if !word.is_empty() && !continues_word(character) {
            emit(word, word_start..chunk_offset + index);
            word.clear();
        }
    }
}
