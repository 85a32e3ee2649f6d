//! The string operations that the parts of the help parser share.

/// The limit on the help of one command, flag or positional.
const MAX_HELP_BYTES: usize = 600;

/// Splits `text` at its first *gap*, a run of two or more spaces that separates columns. Without a
/// gap, the second part is empty.
pub(super) fn split_at_gap(text: &str) -> (&str, &str) {
    text.split_once("  ")
        .map_or((text, ""), |(head, rest)| (head, rest.trim_start()))
}

/// Returns whether `word` has an upper-case letter, and no lower-case one.
pub(super) fn is_upper_case(word: &str) -> bool {
    word.contains(char::is_uppercase) && !word.contains(char::is_lowercase)
}

/// Returns whether one pair of square brackets encloses all of `word`, apart from trailing dots.
pub(super) fn is_bracketed(word: &str) -> bool {
    let mut depth = 0;
    let closing_index = word.find(|character| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        depth == 0
    });
    word.starts_with('[')
        && closing_index
            .is_some_and(|index| word[index + 1..].chars().all(|character| character == '.'))
}

/// Joins the lines of a paragraph with single spaces, and rejoins words that were broken at a
/// hyphen.
pub(super) fn join_lines(lines: &[&str]) -> String {
    let mut text = String::new();
    for line in lines {
        let mut continues_word = text
            .strip_suffix('-')
            .is_some_and(|start| start.ends_with(char::is_alphanumeric));
        for word in line.split_whitespace() {
            if !text.is_empty() && !continues_word {
                text.push(' ');
            }
            text.push_str(word);
            continues_word = false;
        }
    }
    text
}

/// Truncates `text` to `MAX_HELP_BYTES`, at the end of a sentence if possible.
pub(super) fn truncate_help(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(MAX_HELP_BYTES)];
    match start.rfind(". ") {
        Some(end) if start.len() < text.len() => start[..=end].to_owned(),
        _ => start.to_owned(),
    }
}
