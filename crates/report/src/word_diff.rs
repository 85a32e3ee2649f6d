//! Shows an edit to a text as `[-removed-]{+added+}`, with a few words of context.
//!
//! The texts are the old and the new value of a *finding*: one reported change, such as to a tool's
//! description.

use std::{fmt::Write, time::Duration};

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use toolkeel_contract::Finding;

use crate::escape::escape_line;

/// The number of unchanged words that are shown on each side of a change.
const CONTEXT_WORD_COUNT: usize = 6;
/// Fewer words than this are not worth replacing with an ellipsis.
const MIN_ELIDED_WORD_COUNT: usize = 3;
/// Punctuation of up to this many bytes between two changes is merged into them.
const MAX_MERGED_GAP_BYTES: usize = 2;
/// A diff with up to this many segments is shown as it is, however little the texts share.
const MAX_SIMPLE_SEGMENT_COUNT: usize = 3;
/// After this time, the remaining text is shown as replaced entirely. That affects only the
/// display, and never whether a command fails.
const DIFF_TIMEOUT: Duration = Duration::from_millis(100);

const REMOVED_STYLE: Style = AnsiColor::Red.on_default();
const ADDED_STYLE: Style = AnsiColor::Green.on_default();

/// A maximal run of unchanged or of changed text.
#[derive(Debug)]
enum Segment {
    Unchanged(String),
    Changed { removed: String, added: String },
}

/// The role of a piece of text in a [`WordDiff`].
#[derive(Clone, Copy, PartialEq)]
pub enum SegmentKind {
    /// The text is in both versions.
    Unchanged,
    /// The text is only in the old version.
    Removed,
    /// The text is only in the new version.
    Added,
}

/// The word-by-word difference between the old and the new value of a finding.
#[derive(Debug)]
pub struct WordDiff {
    segments: Vec<Segment>,
}

impl WordDiff {
    /// Computes the diff, or returns `None` if the finding has no values, or if its message already
    /// quotes them in full.
    pub fn from_finding(finding: &Finding) -> Option<Self> {
        let is_quoted = |value: &Value| {
            finding.message.contains(&value.to_string())
                || value
                    .as_str()
                    .is_some_and(|text| finding.message.contains(&format!("`{text}`")))
        };
        let old = finding.old_value.as_ref();
        let new = finding.new_value.as_ref();
        if old.is_none_or(is_quoted) && new.is_none_or(is_quoted) {
            return None;
        }
        Some(Self::from_texts(&format_value(old), &format_value(new)))
    }

    fn from_texts(old: &str, new: &str) -> Self {
        let old_tokens = split_tokens(old);
        let new_tokens = split_tokens(new);
        let token_diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_slices(&old_tokens, &new_tokens);
        let mut diff = Self {
            segments: Vec::new(),
        };
        for change in token_diff.iter_all_changes() {
            match change.tag() {
                ChangeTag::Equal => diff.push_unchanged(change.value()),
                ChangeTag::Delete => diff.push_change(change.value(), ""),
                ChangeTag::Insert => diff.push_change("", change.value()),
            }
        }

        // If less than half of the text is unchanged, the shared fragments only make both versions
        // harder to read.
        let is_rewritten = 2 * diff.count_unchanged_bytes() < old.len().min(new.len());
        if is_rewritten && diff.segments.len() > MAX_SIMPLE_SEGMENT_COUNT {
            diff.segments = vec![Segment::Changed {
                removed: old.to_owned(),
                added: new.to_owned(),
            }];
        }
        diff
    }

    fn push_unchanged(&mut self, token: &str) {
        match self.segments.last_mut() {
            Some(Segment::Unchanged(text)) => text.push_str(token),
            _ => self.segments.push(Segment::Unchanged(token.to_owned())),
        }
    }

    fn push_change(&mut self, removed_token: &str, added_token: &str) {
        // A separator between two changes is easier to read as a part of them.
        if let [
            ..,
            Segment::Changed { removed, added },
            Segment::Unchanged(gap),
        ] = &mut self.segments[..]
            && gap.len() <= MAX_MERGED_GAP_BYTES
            && !gap.contains(char::is_alphanumeric)
        {
            removed.push_str(gap);
            added.push_str(gap);
            self.segments.pop();
        }

        if let Some(Segment::Changed { removed, added }) = self.segments.last_mut() {
            removed.push_str(removed_token);
            added.push_str(added_token);
        } else {
            self.segments.push(Segment::Changed {
                removed: removed_token.to_owned(),
                added: added_token.to_owned(),
            });
        }
    }

    fn count_unchanged_bytes(&self) -> usize {
        let lengths = self.segments.iter().map(|segment| match segment {
            Segment::Unchanged(text) => text.len(),
            Segment::Changed { .. } => 0,
        });
        lengths.sum()
    }

    /// Returns the removed and the added text of each change. Without its context, the same edit
    /// can be recognized in different texts. Reports use that to show a repeated edit only once.
    pub(crate) fn list_changes(&self) -> Vec<(&str, &str)> {
        let changes = self.segments.iter().filter_map(|segment| match segment {
            Segment::Changed { removed, added } => Some((removed.as_str(), added.as_str())),
            Segment::Unchanged(_) => None,
        });
        changes.collect()
    }

    /// Returns the diff as escaped lines with color codes.
    pub(crate) fn to_terminal_lines(&self) -> Vec<String> {
        let mut output = String::new();
        self.visit_marked_segments(|text, style| {
            // A line break is shown as `\n`, and also starts a new line.
            for line in text.split_inclusive('\n') {
                let _ = write!(output, "{style}{}{style:#}", escape_line(line));
                if line.ends_with('\n') {
                    output.push('\n');
                }
            }
        });
        output.lines().map(String::from).collect()
    }

    /// Returns the diff without escaping or color codes.
    pub(crate) fn to_plain_text(&self) -> String {
        let mut output = String::new();
        self.visit_marked_segments(|text, _| output.push_str(text));
        output
    }

    /// Calls `visit` with each piece of text, inside its markers, and with its style.
    fn visit_marked_segments(&self, mut visit: impl FnMut(&str, Style)) {
        self.visit_segments(|text, kind| match kind {
            SegmentKind::Unchanged => visit(text, Style::new()),
            SegmentKind::Removed => visit(&format!("[-{text}-]"), REMOVED_STYLE),
            SegmentKind::Added => visit(&format!("{{+{text}+}}"), ADDED_STYLE),
        });
    }

    /// Calls `visit` with each unescaped piece of text, in order. Long unchanged text is shortened.
    /// Changed text never is, because it is what the user approves.
    pub fn visit_segments(&self, mut visit: impl FnMut(&str, SegmentKind)) {
        for (index, segment) in self.segments.iter().enumerate() {
            match segment {
                Segment::Unchanged(text) => {
                    let is_last = index + 1 == self.segments.len();
                    let leading_count = if index == 0 { 0 } else { CONTEXT_WORD_COUNT };
                    let trailing_count = if is_last { 0 } else { CONTEXT_WORD_COUNT };
                    let shortened = elide_middle(text, leading_count, trailing_count);
                    visit(shortened.as_deref().unwrap_or(text), SegmentKind::Unchanged);
                }
                Segment::Changed { removed, added } => {
                    if !removed.is_empty() {
                        visit(removed, SegmentKind::Removed);
                    }
                    if !added.is_empty() {
                        visit(added, SegmentKind::Added);
                    }
                }
            }
        }
    }
}

/// Replaces all but the leading and the trailing words of `text` with an ellipsis. Returns `None`
/// if that would save too little.
fn elide_middle(text: &str, leading_count: usize, trailing_count: usize) -> Option<String> {
    let words: Vec<_> = text.split_inclusive([' ', '\n', ',']).collect();
    if words.len() < leading_count + MIN_ELIDED_WORD_COUNT + trailing_count {
        return None;
    }
    let leading_text = words[..leading_count].concat();
    let trailing_text = words[words.len() - trailing_count..].concat();
    Some(format!("{leading_text}…{trailing_text}"))
}

/// Returns a string as it is, and any other value as one line of JSON with spaces between tokens.
fn format_value(value: Option<&Value>) -> String {
    match value {
        Some(Value::String(text)) => text.clone(),
        Some(other) => format!("{other:#}")
            .lines()
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(" "),
        None => String::new(),
    }
}

/// Splits `text` into words and single separator characters.
fn split_tokens(text: &str) -> Vec<&str> {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    let mut tokens = Vec::new();
    for chunk in text.split_inclusive(is_separator) {
        let (word, separator) = chunk.split_at(chunk.trim_end_matches(is_separator).len());
        tokens.extend(
            [word, separator]
                .into_iter()
                .filter(|token| !token.is_empty()),
        );
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_diff(old: &str, new: &str) -> String {
        WordDiff::from_texts(old, new).to_plain_text()
    }

    #[test]
    fn adjacent_changed_words_form_one_change() {
        assert_eq!(
            format_diff(
                "Lists the last 7 days of orders",
                "Lists the last 4 weeks of orders"
            ),
            "Lists the last [-7 days-]{+4 weeks+} of orders"
        );
    }

    #[test]
    fn long_context_is_elided() {
        // The nine unchanged words are `CONTEXT_WORD_COUNT` plus `MIN_ELIDED_WORD_COUNT`.
        assert_eq!(
            format_diff("a b c d e f g h i old", "a b c d e f g h i new"),
            "…d e f g h i [-old-]{+new+}"
        );
    }

    #[test]
    fn mostly_different_texts_are_shown_whole() {
        assert_eq!(
            format_diff("Creates a ticket in Jira", "Deletes a comment in GitHub"),
            "[-Creates a ticket in Jira-]{+Deletes a comment in GitHub+}"
        );
    }
}
