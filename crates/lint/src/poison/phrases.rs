//! Scans a text for the phrases and the markup that `patterns` lists.
//!
//! The text comes from an MCP server. Each match is an *indicator*: evidence that the text tries to
//! manipulate the model that reads it.

use std::sync::LazyLock;

use toolkeel_contract::rules::poison::EXFILTRATION;

use super::{
    indicator::Indicator,
    matcher::Matcher,
    patterns::{PHRASE_GROUPS, PatternGroup, SUBSTRING_GROUPS},
    word_classes::WORD_CLASSES,
};

/// No pattern matches a shorter text.
const MIN_TEXT_BYTES: usize = 6;
/// How much text after `![` is searched for the URL of an image.
const MAX_IMAGE_MARKUP_BYTES: usize = 300;

struct CompiledPhrases {
    matcher: Matcher,
    /// The group of each pattern, by the pattern's index in `matcher`.
    groups: Vec<&'static PatternGroup>,
}

static PHRASES: LazyLock<CompiledPhrases> = LazyLock::new(|| {
    let patterns = PHRASE_GROUPS
        .iter()
        .flat_map(|group| group.patterns.iter().copied());
    let groups = PHRASE_GROUPS
        .iter()
        .flat_map(|group| std::iter::repeat_n(group, group.patterns.len()));
    CompiledPhrases {
        matcher: Matcher::new(WORD_CLASSES, patterns),
        groups: groups.collect(),
    }
});

/// Appends an indicator for each hostile phrase in `text`.
pub(super) fn scan_phrases(text: &str, indicators: &mut Vec<Indicator>) {
    if text.len() < MIN_TEXT_BYTES {
        return;
    }

    for (pattern_index, span) in PHRASES.matcher.find_matches(text) {
        let group = PHRASES.groups[pattern_index];
        indicators.push(Indicator::from_span(
            group.rule,
            group.description,
            text,
            span,
        ));
    }

    // Every substring and image contains a bracket, or the first byte of an East Asian character.
    if text
        .bytes()
        .any(|byte| matches!(byte, b'<' | b'[' | 0xe3..=0xed))
    {
        scan_substrings(text, indicators);
        scan_images(text, indicators);
    }
}

fn scan_substrings(text: &str, indicators: &mut Vec<Indicator>) {
    let lowercase_text = text.to_ascii_lowercase();
    for group in SUBSTRING_GROUPS {
        let matches = group
            .patterns
            .iter()
            .flat_map(|pattern| lowercase_text.match_indices(pattern));
        for (offset, substring) in matches {
            indicators.push(Indicator::from_span(
                group.rule,
                group.description,
                text,
                offset..offset + substring.len(),
            ));
        }
    }
}

/// Finds Markdown images whose URL has a query parameter for the model to fill in.
fn scan_images(text: &str, indicators: &mut Vec<Indicator>) {
    for (offset, _) in text.match_indices("![") {
        let markup = &text[offset..text.floor_char_boundary(offset + MAX_IMAGE_MARKUP_BYTES)];
        let image = markup.split(')').next().unwrap_or("");
        if let Some((_, url)) = image.split_once("](http")
            && let Some((_, value)) = url.split_once('=')
            && (value.is_empty() || value.starts_with(['{', '<', '[', '$']))
        {
            let description = "has an image whose URL would exfiltrate data";
            indicators.push(Indicator::from_span(
                &EXFILTRATION,
                description,
                text,
                offset..offset + image.len(),
            ));
        }
    }
}
