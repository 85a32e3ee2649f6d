//! Finds the paragraph of a help that says what the command does. It becomes the tool's
//! description.

use super::{
    lines::{Line, Section},
    text::{join_lines, truncate_help},
};
use crate::version_number::find_dotted_version;

/// The beginnings of paragraphs that do not describe the command.
const BOILERPLATE_PREFIXES: [&str; 6] = [
    "Copyright",
    "Mandatory arguments",
    "Run '",
    "Home:",
    "unknown option",
    "illegal option",
];
/// The number of words at the start of a banner among which its version is searched.
const MAX_BANNER_WORDS: usize = 4;

/// Returns the first descriptive paragraph of the introduction, or an empty string.
pub(super) fn extract_summary(lines: &[Line], program: &str) -> String {
    let is_same_paragraph = |line: &Line, next: &Line| {
        !line.text.is_empty() && !next.text.is_empty() && line.section == next.section
    };
    let summary = lines
        .chunk_by(is_same_paragraph)
        .filter(|paragraph| paragraph[0].section == Section::Intro)
        .map(join_prose)
        .find(|text| is_descriptive(text, program))
        .unwrap_or_default();

    // A manual page writes `NAME - summary`.
    match summary.split_once(" - ") {
        Some((name, description)) if !name.contains(' ') => truncate_help(description),
        _ => truncate_help(&summary),
    }
}

/// Joins the lines of `paragraph` up to its first flag.
fn join_prose(paragraph: &[Line]) -> String {
    let texts = paragraph
        .iter()
        .filter(|line| !line.is_heading)
        .map(|line| line.text.as_str());
    let prose_lines: Vec<_> = texts.take_while(|text| !text.starts_with('-')).collect();
    join_lines(&prose_lines)
}

fn is_descriptive(text: &str, program: &str) -> bool {
    let is_boilerplate = BOILERPLATE_PREFIXES
        .iter()
        .any(|prefix| text.starts_with(prefix));
    // A manual page's header has its section number, which is 1 for commands, as in `LS(1)`.
    let is_manual_header = text.contains("(1)");
    let is_usage = text.starts_with(program) && text.contains(['[', '<']);
    text.contains(' ')
        && !is_boilerplate
        && !is_manual_header
        && !is_usage
        && !is_version_banner(text)
}

/// Returns whether `text` is a *banner*, a paragraph that states the program's version. It would
/// change the tool's description with every release.
fn is_version_banner(text: &str) -> bool {
    // The search omits the first letter, to match both `Version ` and `version `.
    let words_after_label = text
        .split("ersion ")
        .skip(1)
        .filter_map(|rest| rest.split(' ').next());
    find_dotted_version(
        text.split(' ')
            .take(MAX_BANNER_WORDS)
            .chain(words_after_label),
    )
    .is_some()
}
