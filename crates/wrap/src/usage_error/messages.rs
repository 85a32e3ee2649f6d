//! Extracts the lines of a program's output that may be error messages, as the first step in
//! recognizing a *usage error*: the program's rejection of its command line.

use anstream::adapter::strip_str;
use serde_json::Value;

use crate::help::is_box_border;

/// Only this many lines at the start and at the end of stderr are searched.
const MAX_LINES_AT_EACH_END: usize = 40;
const MAX_MESSAGE_BYTES: usize = 600;
/// The beginnings of the usage errors that npm and others print on stdout.
const STDOUT_ERROR_PREFIXES: [&str; 3] = ["unknown ", "error: un", "unrecognized "];

/// Returns the messages, each on one line. Indented lines are skipped, because they belong to the
/// usage that is often printed with an error.
pub(super) fn extract_messages(stdout: &str, stderr: &str) -> Vec<String> {
    let stderr = strip_str(stderr).to_string();
    let lines: Vec<_> = stderr
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let mut messages =
        Vec::from_iter(parse_json_error(stdout).or_else(|| parse_json_error(&stderr)));
    for (index, line) in lines.iter().enumerate() {
        let text = line
            .trim_matches(|character: char| is_box_border(character) || character.is_whitespace());
        if let Some(previous) = messages.last_mut() {
            // typer and rich draw a box around an error, and wrap the message within it.
            let is_wrapped_in_box =
                line.starts_with('│') && index > 0 && lines[index - 1].starts_with('│');
            // After a sentence that ends in a colon, an indented line names the flag.
            let completes_sentence =
                line.starts_with(' ') && previous.ends_with(':') && previous.contains(' ');
            if is_wrapped_in_box || completes_sentence {
                previous.extend([" ", text]);
                continue;
            }
        }

        let is_near_either_end =
            index < MAX_LINES_AT_EACH_END || index + MAX_LINES_AT_EACH_END >= lines.len();
        if is_near_either_end
            && (!line.starts_with([' ', '\t']) || text.to_lowercase().starts_with("error"))
        {
            messages.push(text.to_owned());
        }
    }

    if messages.is_empty()
        && let Some(line) = stdout.lines().next()
        && STDOUT_ERROR_PREFIXES
            .iter()
            .any(|prefix| line.to_lowercase().starts_with(prefix))
    {
        messages.push(line.to_owned());
    }

    for message in &mut messages {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    }
    messages
}

fn parse_json_error(output: &str) -> Option<String> {
    let document: Value = serde_json::from_str(output).ok()?;
    document["error"]["message"].as_str().map(String::from)
}

/// Returns `message` in lower case with each quoted text replaced by one `"`, and the quoted texts.
pub(super) fn replace_quoted_text(message: &str) -> (String, Vec<&str>) {
    let mut normalized = String::new();
    let mut quoted_texts = Vec::new();
    let mut rest = message;
    while let Some((start, opening)) = find_opening_quote(rest) {
        let inner = &rest[start + opening.len_utf8()..];
        let is_closing = |character: char| {
            character == opening
                || matches!((opening, character), ('`', '\'') | ('‘', '’') | ('“', '”'))
        };
        let Some((quoted_text, remainder)) = inner.split_once(is_closing) else {
            break;
        };
        normalized.extend([&rest[..start], "\""]);
        quoted_texts.push(quoted_text);
        rest = remainder;
    }
    ((normalized + rest).to_lowercase(), quoted_texts)
}

/// A quote directly after a letter or digit is an apostrophe.
fn find_opening_quote(text: &str) -> Option<(usize, char)> {
    text.char_indices().find(|&(index, character)| {
        "'\"`‘“".contains(character) && !text[..index].ends_with(char::is_alphanumeric)
    })
}
