//! The JSON encoding of the lock, the archive and command output.
//!
//! The *lock* and the *archive* are the files that record a server's approved catalogs.
//!
//! A catalog is untrusted text, so the encoding escapes the characters that a reviewer cannot see
//! and the sequences that a CI runner would execute.

use std::fmt::Write;

use serde_json::Value;

/// CI runners execute a command that starts with one of these, anywhere in a line of a log.
///
/// They are the logging commands of GitHub Actions and Azure Pipelines.
const CI_COMMAND_PREFIXES: [&str; 2] = ["##[", "##vso["];

/// The first character that may be hidden although `serde_json` does not escape it.
const DELETE_CHARACTER: u8 = 0x7f;

/// Returns whether `character` is invisible, or changes how other characters are displayed.
pub fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{fffe}' | '\u{ffff}'
            | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Replaces the second `#` of each CI command with `hash_escape`, the format's escape for `#`.
pub fn escape_ci_commands(mut text: String, hash_escape: &str) -> String {
    for prefix in CI_COMMAND_PREFIXES {
        if text.contains(prefix) {
            text = text.replace(
                prefix,
                &format!("#{hash_escape}{}", prefix.trim_prefix("##")),
            );
        }
    }
    text
}

/// Formats `value` as indented JSON with a final newline. Hidden characters and CI commands are
/// written as JSON escapes, so the text parses to the same value.
pub fn to_pretty_json(value: &Value) -> String {
    escape_json(serde_json::to_string_pretty(value).unwrap_or_default())
}

/// Works like [`to_pretty_json`], but formats `value` as a single line.
pub fn to_json_line(value: &Value) -> String {
    escape_json(value.to_string())
}

fn escape_json(json: String) -> String {
    // U+0023 is `#`.
    let json = escape_ci_commands(json + "\n", "\\u0023");
    if json.bytes().all(|byte| byte < DELETE_CHARACTER) {
        return json;
    }

    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_hidden(character) {
            for code_unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{code_unit:04x}");
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE_TEXT: &str = "é\u{1b}[2J\n\u{9b}\u{202e}\u{e0041}";

    #[test]
    fn to_pretty_json_escapes_hidden_characters_and_preserves_the_value() {
        let json = to_pretty_json(&HOSTILE_TEXT.into());
        assert_eq!(json, "\"é\\u001b[2J\\n\\u009b\\u202e\\udb40\\udc41\"\n");
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), HOSTILE_TEXT);
    }
}
