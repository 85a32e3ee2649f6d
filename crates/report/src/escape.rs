//! Escapes the characters that could control a terminal or a CI runner, or be invisible to a
//! reviewer.

pub(crate) use toolkeel_contract::escape::escape_ci_commands;
use toolkeel_contract::escape::is_hidden;
pub use toolkeel_contract::escape::{to_json_line, to_pretty_json};

/// The escape of `#` in plain text. CI runners execute `##[` and `##vso[` anywhere in a line, so
/// `escape_ci_commands` replaces their second `#`.
pub(crate) const TEXT_HASH_ESCAPE: &str = "\\u{23}";

/// Escapes line breaks, tabs and hidden characters, so that `text` is one visible line.
pub fn escape_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => line.push_str("\\n"),
            '\r' => line.push_str("\\r"),
            '\t' => line.push_str("\\t"),
            _ if is_hidden(character) => line.extend(character.escape_unicode()),
            _ => line.push(character),
        }
    }
    line
}

/// Escapes complete lines of output, so that no CI runner interprets one as a command.
pub fn escape_log(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let visible_text = skip_invisible_prefix(line);
        // GitHub Actions executes a line that starts with `::`.
        match visible_text.strip_prefix("::") {
            Some(command) => {
                let prefix = &line[..line.len() - visible_text.len()];
                escaped.extend([prefix, "\\u{3a}:", command]);
            }
            None => escaped.push_str(line),
        }
    }
    escape_ci_commands(escaped, TEXT_HASH_ESCAPE)
}

/// Skips leading white space, which a runner ignores, and color codes, which may be stripped before
/// the runner reads the line.
fn skip_invisible_prefix(line: &str) -> &str {
    let mut remainder = line.trim_start();
    while let Some(sequence) = remainder.strip_prefix("\u{1b}[")
        && let Some((_, after_sequence)) = sequence.split_once('m')
    {
        remainder = after_sequence.trim_start();
    }
    remainder
}

/// Applies each pair of a character and its replacement to `text`, in order.
pub(crate) fn replace_characters(text: &str, replacements: &[(char, &str)]) -> String {
    let mut replaced = text.to_owned();
    for &(character, replacement) in replacements {
        replaced = replaced.replace(character, replacement);
    }
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE_TEXT: &str = "é\u{1b}[2J\n\u{9b}\u{202e}\u{e0041}";

    #[test]
    fn escape_line_makes_hidden_characters_visible() {
        assert_eq!(
            escape_line(HOSTILE_TEXT),
            r"é\u{1b}[2J\n\u{9b}\u{202e}\u{e0041}"
        );
    }

    #[test]
    fn escape_log_escapes_a_command_after_a_color_code() {
        assert_eq!(
            escape_log(" \u{1b}[1m::error::x\na::b\n"),
            " \u{1b}[1m\\u{3a}:error::x\na::b\n"
        );
    }

    #[test]
    fn escape_log_escapes_a_command_in_the_middle_of_a_line() {
        assert_eq!(
            escape_log("a ##[error] ##vso[x]"),
            r"a #\u{23}[error] #\u{23}vso[x]"
        );
    }
}
