//! Extracts the text of each usage pattern from the lines of help.
//!
//! A *usage pattern* is one synopsis, such as `ship [-v] <crate>`, and may be wrapped over several
//! lines. A *gap* is a run of two or more spaces, which separates a pattern from a description.

use super::{
    lines::{Line, Section},
    text::{is_upper_case, split_at_gap},
};

const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 32 << 10;
/// Without a usage section, this many lines at the start are searched for a pattern.
const MAX_UNLABELED_USAGE_LINES: usize = 4;
/// The number of words among which the program's name is searched, as in `python -m pip`.
const MAX_INVOCATION_WORDS: usize = 3;
/// A line with more words continues a pattern only if it starts with usage syntax.
const MAX_PLAIN_CONTINUATION_WORDS: usize = 3;

/// Returns each pattern on one line, without the program's name and the subcommands in `path`. If
/// some patterns mention `path`, the others are for different commands, and are omitted.
pub(super) fn extract_usage_texts(lines: &[Line], program: &str, path: &[String]) -> Vec<String> {
    let mut texts_with_path = Vec::new();
    let mut other_texts = Vec::new();
    for pattern in join_patterns(&select_usage_lines(lines, program), program)
        .iter()
        .take(MAX_PATTERNS)
    {
        let words: Vec<_> = pattern[..pattern.floor_char_boundary(MAX_PATTERN_BYTES)]
            .split(' ')
            .collect();
        let program_index = words
            .iter()
            .take(MAX_INVOCATION_WORDS)
            .position(|&word| word == program);
        let path_start = program_index.map_or(0, |index| index + 1);
        let mut path_end = path_start;
        for subcommand in path {
            // A pattern may show a subcommand with its aliases, as in `install|i`.
            let is_subcommand = |word: &&str| word.split('|').any(|name| name == subcommand);
            if let Some(offset) = words[path_end..].iter().position(is_subcommand) {
                path_end += offset + 1;
            }
        }

        let texts = if path_end > path_start {
            &mut texts_with_path
        } else {
            &mut other_texts
        };
        texts.push(words[path_end..].join(" "));
    }
    if texts_with_path.is_empty() {
        other_texts
    } else {
        texts_with_path
    }
}

fn split_first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

fn is_program(word: &str, program: &str) -> bool {
    word.rsplit('/').next() == Some(program)
}

fn select_usage_lines<'a>(lines: &'a [Line], program: &str) -> Vec<&'a Line> {
    let text_lines = || lines.iter().filter(|line| !line.text.is_empty());
    let usage_lines: Vec<_> = text_lines()
        .filter(|line| line.section == Section::Usage && !line.is_heading)
        .collect();
    if !usage_lines.is_empty() {
        return usage_lines;
    }

    let looks_like_pattern = |line: &&Line| {
        is_program(split_first_word(&line.text).0, program)
            && line.text.contains(['[', '<'])
            // `NAME - summary` is a description, even if it has brackets.
            && !line.text.contains(" - ")
    };
    Vec::from_iter(
        text_lines()
            .take(MAX_UNLABELED_USAGE_LINES)
            .find(looks_like_pattern),
    )
}

/// Joins wrapped patterns, and removes the first word and any trailing description of each.
fn join_patterns(usage_lines: &[&Line], program: &str) -> Vec<String> {
    let Some(first_line) = usage_lines.first() else {
        return Vec::new();
    };
    let (invoked_name, _) = split_first_word(&first_line.text);

    let mut patterns = Vec::<String>::new();
    for line in usage_lines {
        let (first_word, rest) = split_first_word(&line.text);
        if first_word == invoked_name || is_program(first_word, program) {
            patterns.push(split_at_gap(rest.trim_start()).0.to_owned());
        } else if let Some(pattern) = patterns.last_mut()
            && continues_pattern(line, first_line.indent)
        {
            pattern.extend([" ", &line.text]);
        }
    }
    patterns
}

fn continues_pattern(line: &Line, pattern_indent: usize) -> bool {
    let text = &line.text;
    let is_entry_or_heading = line.has_gap()
        || text.ends_with(':')
        || (text.starts_with('-') && line.indent < pattern_indent);
    let has_usage_syntax = text.starts_with(['[', '<', '{', '(', '-', '|', '.'])
        || is_upper_case(split_first_word(text).0);
    let is_short = text.split(' ').count() <= MAX_PLAIN_CONTINUATION_WORDS && !text.contains('|');
    !is_entry_or_heading && (has_usage_syntax || is_short)
}
