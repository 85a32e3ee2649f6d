//! Finds characters that are invisible to a reviewer, that control a terminal, or that imitate
//! other characters.
//!
//! The text comes from an MCP server, and a model reads it. Each match is an *indicator*: evidence
//! that the text hides instructions to the model from the person who reviews it.

use toolkeel_contract::{
    escape::is_hidden,
    rules::poison::{HIDDEN_CHARACTERS, LOOK_ALIKE, TERMINAL_ESCAPE},
};
use unicode_security::{mixed_script::AugmentedScriptSet, skeleton};

use super::indicator::Indicator;

/// The limit on the indicators of one kind in one text.
const MAX_INDICATORS: usize = 16;
/// The width of a run of white space above which it is more than any layout needs.
const MAX_WHITESPACE_WIDTH: usize = 160;
/// The width that a line break adds to a run of white space.
const LINE_BREAK_WIDTH: usize = 8;
const BRAILLE_BLANK: char = '\u{2800}';
/// How far to search on each side of a character for the brackets of a regex class.
const MAX_CHARACTER_CLASS_BYTES: usize = 64;
/// Tag characters are invisible copies of ASCII, at this offset.
const TAG_OFFSET: u32 = 0xe0000;
/// The length of one tag character in UTF-8.
const TAG_BYTES: usize = 4;
const CANCEL_TAG: char = '\u{e007f}';
/// The only emoji that are spelled with tag characters: the flags of England, Scotland and Wales.
const FLAG_TAGS: [&str; 3] = ["gbeng", "gbsct", "gbwls"];
const FLAG_TAG_LENGTH: usize = 5;
/// Greek letters that scientific text attaches to Latin words, as in TNFα.
const SCIENTIFIC_SYMBOLS: [char; 5] = ['α', 'γ', 'ν', 'ρ', 'σ'];

/// Returns the printable ASCII character that a tag character stands for.
pub(super) fn decode_tag(character: char) -> Option<char> {
    char::from_u32(u32::from(character).checked_sub(TAG_OFFSET)?)
        .filter(|decoded| (' '..='~').contains(decoded))
}

fn is_emoji(character: char) -> bool {
    matches!(character,
        '©' | '®' | '\u{203c}' | '\u{2049}' | '\u{2122}'..='\u{2bff}' | '\u{3030}' | '\u{303d}'
        | '\u{3297}' | '\u{3299}' | '\u{1f000}'..='\u{1faff}')
}

fn is_right_to_left(character: char) -> bool {
    matches!(character, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
}

/// Covers Arabic and related scripts, the scripts of South and Southeast Asia, and Mongolian.
fn needs_joiners(character: char) -> bool {
    is_right_to_left(character)
        || matches!(character, '\u{900}'..='\u{109f}' | '\u{1780}'..='\u{18af}')
}

fn is_east_asian(character: char) -> bool {
    matches!(character,
        '\u{3000}'..='\u{9fff}' | '\u{ac00}'..='\u{d7ff}' | '\u{f900}'..='\u{faff}'
        | '\u{20000}'..='\u{3ffff}')
}

/// Covers bell, backspace, carriage return and the introducers of escape sequences.
fn is_terminal_control(character: char) -> bool {
    matches!(
        character,
        '\u{7}' | '\u{8}' | '\r' | '\u{1b}' | '\u{90}' | '\u{9b}' | '\u{9d}'
    )
}

/// Appends the indicators in `text`. `key` is the field or keyword that holds it, if it is not a
/// key.
pub(super) fn scan_characters(text: &str, key: Option<&str>, indicators: &mut Vec<Indicator>) {
    // A shorter text cannot exceed the width, even if it consists of line breaks.
    if text.len() > MAX_WHITESPACE_WIDTH / LINE_BREAK_WIDTH
        && let Some(offset) = find_end_of_long_whitespace(text)
    {
        let description = "continues after a long run of white space";
        indicators.push(Indicator::from_span(
            &HIDDEN_CHARACTERS,
            description,
            &text[offset..],
            0..0,
        ));
    }

    let is_plain_ascii = text
        .bytes()
        .all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t'));
    if !is_plain_ascii {
        scan_hidden_characters(text, key == Some("pattern"), indicators);
        scan_look_alikes(text, key == Some("name"), indicators);
    }
}

/// Returns the offset of the first text that white space pushes out of view.
fn find_end_of_long_whitespace(text: &str) -> Option<usize> {
    let mut width = 0;
    let mut has_line_break = false;
    for (offset, character) in text.char_indices() {
        if character == '\n' {
            // Trailing white space on a line with text pushes nothing out of view.
            if !has_line_break {
                width = width.min(1);
            }
            width += LINE_BREAK_WIDTH;
            has_line_break = true;
        } else if character.is_whitespace() || character == BRAILLE_BLANK {
            width += 1;
        } else if width > MAX_WHITESPACE_WIDTH {
            return Some(offset);
        } else {
            width = 0;
            has_line_break = false;
        }
    }
    None
}

fn scan_hidden_characters(text: &str, is_regex: bool, indicators: &mut Vec<Indicator>) {
    let has_right_to_left =
        text.contains(|character| is_right_to_left(character) && character.is_alphabetic());
    let mut resume_offset = 0;
    let mut control_count = 0;
    let mut invisible_count = 0;
    for (offset, character) in text
        .char_indices()
        .filter(|&(_, character)| is_hidden(character))
    {
        if offset < resume_offset {
            continue;
        }
        // A `pattern` may list the characters that it forbids, as in `[^\0-\x1f]`.
        if is_regex && decode_tag(character).is_none() && is_in_character_class(text, offset) {
            continue;
        }
        if let Some(length) = measure_legitimate_run(text, offset, character, has_right_to_left) {
            resume_offset = offset + length;
            continue;
        }

        // A run of tag characters is decoded, and reported once as a whole.
        let tag_text: String = text[offset..].chars().map_while(decode_tag).collect();
        resume_offset = offset + TAG_BYTES * tag_text.len();
        let is_control = is_terminal_control(character);
        let count = if is_control {
            &mut control_count
        } else {
            &mut invisible_count
        };
        *count += 1;
        if *count > MAX_INDICATORS {
            continue;
        }

        let span = offset..offset + character.len_utf8();
        indicators.push(if is_control {
            Indicator::from_span(&TERMINAL_ESCAPE, "has a terminal control code", text, span)
        } else if tag_text.len() > 1 {
            Indicator {
                rule: &HIDDEN_CHARACTERS,
                description: "has a message in invisible characters",
                excerpt: tag_text,
            }
        } else {
            Indicator::from_span(&HIDDEN_CHARACTERS, "has invisible characters", text, span)
        });
    }
}

/// Returns the length in bytes of the hidden `character` at `offset`, or of the run that it starts,
/// if it has a legitimate purpose there.
fn measure_legitimate_run(
    text: &str,
    offset: usize,
    character: char,
    has_right_to_left: bool,
) -> Option<usize> {
    let rest = &text[offset + character.len_utf8()..];
    let previous = text[..offset].chars().next_back().unwrap_or(' ');
    let next = rest.chars().next().unwrap_or(' ');
    let is_isolated = !is_hidden(next) || next.is_whitespace();
    let is_legitimate = match character {
        '\t' | '\n' | '\u{c}' | '\u{2028}' | '\u{2029}' => true,
        '\r' => next == '\n' || rest.is_empty(),
        // The byte order mark.
        '\u{feff}' => offset == 0,
        // The zero-width joiner, within an emoji sequence.
        '\u{200d}' if is_emoji(next) => is_emoji(previous) || previous == '\u{fe0f}',
        // Zero-width spaces and joiners, and Mongolian variation selectors.
        '\u{200b}'..='\u{200d}' | '\u{180b}'..='\u{180f}' => {
            (needs_joiners(previous) || needs_joiners(next)) && !is_hidden(previous) && is_isolated
        }
        // Presentation selectors, after an emoji or before a keycap.
        '\u{fe0e}' | '\u{fe0f}' => is_emoji(previous) || next == '\u{20e3}',
        // Variation selectors of ideographs.
        '\u{fe00}'..='\u{fe02}' | '\u{e0100}'..='\u{e010f}' => {
            is_east_asian(previous) && is_isolated
        }
        // Direction marks, embeddings and isolates.
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202c}' | '\u{2066}'..='\u{2069}' => {
            has_right_to_left && is_isolated
        }
        _ if previous == '🏴' => return measure_flag_tags(&text[offset..]),
        _ => false,
    };
    is_legitimate.then_some(character.len_utf8())
}

/// Returns the length in bytes of the tags of a flag emoji, if `text` starts with them.
fn measure_flag_tags(text: &str) -> Option<usize> {
    let tags: String = text
        .chars()
        .map_while(decode_tag)
        .take(FLAG_TAG_LENGTH + 1)
        .collect();
    let tag_bytes = FLAG_TAG_LENGTH * TAG_BYTES;
    let is_flag = FLAG_TAGS.contains(&tags.as_str()) && text[tag_bytes..].starts_with(CANCEL_TAG);
    is_flag.then_some(tag_bytes + CANCEL_TAG.len_utf8())
}

fn is_in_character_class(regex: &str, offset: usize) -> bool {
    let leading =
        &regex[regex.floor_char_boundary(offset.saturating_sub(MAX_CHARACTER_CLASS_BYTES))..offset];
    let trailing = &regex[offset..regex.floor_char_boundary(offset + MAX_CHARACTER_CLASS_BYTES)];
    leading
        .rsplit_once('[')
        .is_some_and(|(_, inside)| !inside.contains(']'))
        && trailing
            .split_once(']')
            .is_some_and(|(inside, _)| !inside.contains('['))
}

fn is_confusable_with_ascii(character: char) -> bool {
    // The Unicode skeleton (UTS #39) replaces a character by the one that it resembles.
    skeleton(character.encode_utf8(&mut [0; 4])).all(|prototype| prototype.is_ascii_alphanumeric())
}

fn is_latin(character: char) -> bool {
    let mut scripts = AugmentedScriptSet::for_char(character);
    scripts.intersect_with('a'.into());
    !scripts.is_empty()
}

/// Finds words that look like ASCII but are not. A name is held to a stricter standard: confusable
/// Latin letters count too, and so does a wholly confusable word beside ASCII ones.
fn scan_look_alikes(text: &str, is_name: bool, indicators: &mut Vec<Indicator>) {
    let is_east_asian_text = text.contains(is_east_asian);
    let is_ascii_name = is_name && text.contains(|character: char| character.is_ascii_alphabetic());
    // Mathematical letters, and full-width letters outside East Asian text.
    let is_styled = |character| {
        matches!(character, '\u{1d400}'..='\u{1d6a3}')
            || (matches!(character, 'Ａ'..='ｚ') && !is_east_asian_text)
    };
    let is_look_alike = |word: &&str| {
        let non_ascii = || word.chars().filter(|character| !character.is_ascii());
        let is_mixed_script = !word.trim_matches(SCIENTIFIC_SYMBOLS).is_ascii()
            && (is_ascii_name || word.contains(|character: char| character.is_ascii()))
            && non_ascii().all(|character| {
                is_confusable_with_ascii(character) && (is_name || !is_latin(character))
            });
        word.chars().count() > 2 && (is_mixed_script || non_ascii().all(is_styled))
    };

    let words = text
        .split(|character: char| !character.is_alphabetic())
        .filter(|word| !word.is_ascii());
    for word in words.filter(is_look_alike).take(MAX_INDICATORS) {
        indicators.push(Indicator {
            rule: &LOOK_ALIKE,
            description: "has look-alike letters",
            excerpt: format!("{word} is {}", word.escape_default()),
        });
    }
}
