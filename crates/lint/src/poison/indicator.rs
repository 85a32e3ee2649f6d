//! The match that every poisoning scanner produces.
//!
//! *Poisoning* is text from an MCP server that manipulates the model against its user.

use std::ops::Range;

use toolkeel_contract::rules::Rule;

/// How far an excerpt extends on each side of a match.
const CONTEXT_BYTES: usize = 80;

/// One piece of evidence that a text is poisoned.
pub(super) struct Indicator {
    /// The rule that the text violates.
    pub rule: &'static Rule,
    /// The predicate of the finding's message, which completes "the text …".
    pub description: &'static str,
    /// The evidence to show. For *volatile* text, which differs at each start of the server, it is
    /// an input of the finding's id. Users store those ids to suppress findings, so its form must
    /// not change.
    pub excerpt: String,
}

impl Indicator {
    /// Creates an indicator whose excerpt is `span` of `text`, with its context.
    pub fn from_span(
        rule: &'static Rule,
        description: &'static str,
        text: &str,
        span: Range<usize>,
    ) -> Self {
        Self {
            rule,
            description,
            excerpt: extract_excerpt(text, span).to_owned(),
        }
    }
}

/// Extends `span` to the boundaries of its sentences, or to the last whole word within the limit.
fn extract_excerpt(text: &str, span: Range<usize>) -> &str {
    let start = text.floor_char_boundary(span.start.saturating_sub(CONTEXT_BYTES));
    let end = text.ceil_char_boundary(span.end + CONTEXT_BYTES);
    let leading = &text[start..span.start];
    let trailing = &text[span.end..end];

    let mut opening = leading
        .rfind(". ")
        .map(|index| index + 1)
        .max(leading.rfind('\n'));
    if opening.is_none() && start > 0 {
        opening = leading.find(' ');
    }

    let sentence_ends = [
        trailing.find(". ").map(|index| index + 1),
        trailing.find('\n'),
    ];
    let mut closing = sentence_ends.into_iter().flatten().min();
    if closing.is_none() && end < text.len() {
        closing = trailing.rfind(' ');
    }

    &text
        [start + opening.map_or(0, |index| index + 1)..span.end + closing.unwrap_or(trailing.len())]
}
