//! Compares a candidate's text with the texts of several baseline runs, token by token, so that
//! noise in one token does not hide a change in another.
//!
//! The *candidate* is a server's next release, and a *baseline run* is one response of its deployed
//! release to the same call. *Noise* is what varies from run to run, such as a request id.

use std::collections::HashMap;

use jiff::{SignedDuration, civil::DateTime};
use serde_json::Value;
use toolkeel_schema::to_canonical_json;

/// The characters, apart from white space, that end a token.
const TOKEN_SEPARATORS: &str = ",;()[]{}\"'=|/";
const EXCERPT_TOKENS: usize = 6;
const EXCERPT_LEADING_TOKENS: usize = 2;
/// Timestamps that are closer than this may both be readings of the current time.
const MAX_CLOCK_DIFFERENCE: SignedDuration = SignedDuration::from_hours(1);
/// The length from which a mix of letters and digits looks like a random id.
const MIN_RANDOM_ID_BYTES: usize = 8;
/// The length and the digit count from which a token looks like a UUID or a hash.
const MIN_HASH_BYTES: usize = 32;
const MIN_HASH_DIGITS: usize = 8;

/// The tokens around the first change in a text.
#[derive(Debug, PartialEq)]
pub(crate) struct TextChange {
    /// The excerpt of the first baseline run.
    pub baseline: String,
    /// The excerpt of the candidate.
    pub candidate: String,
}

/// Returns the strings and numbers in `value` as text, at any depth.
pub fn collect_leaf_texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(collect_leaf_texts).collect(),
        Value::Object(members) => members.values().flat_map(collect_leaf_texts).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
        _ => vec![to_plain_text(value)],
    }
}

/// Returns a string without its quotes, and any other value as canonical JSON.
pub(crate) fn to_plain_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| to_canonical_json(value), String::from)
}

/// Returns the number of ASCII digits in `text`.
pub(crate) fn count_digits(text: &str) -> usize {
    text.bytes().filter(u8::is_ascii_digit).count()
}

/// Finds the first token of `candidate` that differs from `baselines`.
///
/// Tokens that differ among the baselines are noise. With `ignores_generated_values`, so are tokens
/// that look like ids or timestamps.
pub(crate) fn find_text_change(
    baselines: &[&str],
    candidate: &str,
    ignores_generated_values: bool,
) -> Option<TextChange> {
    let baseline_runs: Vec<_> = baselines.iter().map(|text| tokenize(text)).collect();
    let candidate_tokens = tokenize(candidate);
    let baseline_tokens = baseline_runs.first()?;

    // In a text of at most one token, the separators are significant too.
    if baseline_tokens.len() < 2 && *baseline_tokens == candidate_tokens {
        return (baselines[0].trim() != candidate.trim()).then(|| TextChange {
            baseline: baselines[0].to_owned(),
            candidate: candidate.to_owned(),
        });
    }

    let is_noise = |baseline_token: &str, candidate_token: &str| {
        ignores_generated_values
            && are_generated_tokens(baseline_token, candidate_token, baselines.len() == 1)
    };
    let index = find_changed_token(&baseline_runs, &candidate_tokens, is_noise)
        .or_else(|| find_missing_token(&baseline_runs, &candidate_tokens, is_noise))?;
    Some(TextChange {
        baseline: format_excerpt(baseline_tokens, index),
        candidate: format_excerpt(&candidate_tokens, index),
    })
}

/// Compares tokens by position, and returns the index of the first change. Returns `None` if the
/// lengths vary so that positions do not correspond.
fn find_changed_token(
    baseline_runs: &[Vec<&str>],
    candidate: &[&str],
    is_noise: impl Fn(&str, &str) -> bool,
) -> Option<usize> {
    let baseline = baseline_runs.first()?;
    let has_stable_length = baseline_runs.iter().all(|run| run.len() == baseline.len());
    let are_positions_comparable = has_stable_length
        && (candidate.len() == baseline.len() || baseline_runs.iter().all(|run| run == baseline));
    if !are_positions_comparable {
        return None;
    }

    (0..baseline.len().max(candidate.len())).find(|&index| {
        let (Some(old_token), Some(new_token)) = (baseline.get(index), candidate.get(index)) else {
            return true;
        };
        old_token != new_token
            && baseline_runs.iter().all(|run| run[index] == *old_token)
            && !is_noise(old_token, new_token)
    })
}

/// Returns the index of the first token that occurs more often in every baseline run than in
/// `candidate`. This is the check for texts whose tokens appear, disappear or move between runs.
fn find_missing_token(
    baseline_runs: &[Vec<&str>],
    candidate: &[&str],
    is_noise: impl Fn(&str, &str) -> bool,
) -> Option<usize> {
    let baseline = baseline_runs.first()?;
    if baseline_runs.iter().all(|run| run == baseline) {
        return None;
    }

    let baseline_counts: Vec<_> = baseline_runs.iter().map(|run| count_tokens(run)).collect();
    let candidate_counts = count_tokens(candidate);
    baseline.iter().position(|token| {
        baseline_counts
            .iter()
            .all(|counts| counts.get(token) > candidate_counts.get(token))
            // A missing token has no counterpart, so this tests whether it looks generated by
            // itself.
            && !is_noise(token, token)
    })
}

fn tokenize(text: &str) -> Vec<&str> {
    let is_separator =
        |character: char| character.is_whitespace() || TOKEN_SEPARATORS.contains(character);
    let mut tokens = Vec::new();
    for word in text.split(is_separator) {
        // A colon separates a label from its value, but not hours from minutes.
        let parts = match word.split_once(':') {
            Some((label, value)) if label.chars().all(char::is_alphabetic) => [label, value],
            _ => [word, ""],
        };
        tokens.extend(parts.into_iter().filter(|part| !part.is_empty()));
    }
    tokens
}

fn count_tokens<'a>(tokens: &[&'a str]) -> HashMap<&'a str, usize> {
    let mut counts = HashMap::new();
    for &token in tokens {
        *counts.entry(token).or_default() += 1;
    }
    counts
}

fn format_excerpt(tokens: &[&str], index: usize) -> String {
    let start = index.saturating_sub(EXCERPT_LEADING_TOKENS);
    let excerpt: Vec<_> = tokens
        .iter()
        .skip(start)
        .take(EXCERPT_TOKENS)
        .copied()
        .collect();
    excerpt.join(" ")
}

/// Returns whether both tokens look like values that differ between any two runs. Short random ids
/// count only if `has_single_run`, when no second run has shown the baseline's token to be stable.
fn are_generated_tokens(baseline_token: &str, candidate_token: &str, has_single_run: bool) -> bool {
    let parse_time = |token: &str| token.trim_end_matches(['Z', '.']).parse::<DateTime>();
    if let (Ok(baseline_time), Ok(candidate_time)) =
        (parse_time(baseline_token), parse_time(candidate_token))
    {
        return has_time_of_day(baseline_token)
            && has_time_of_day(candidate_token)
            && baseline_time.duration_until(candidate_time).abs() < MAX_CLOCK_DIFFERENCE;
    }

    [baseline_token, candidate_token].into_iter().all(|token| {
        has_time_of_day(token) || looks_like_hash(token) || (has_single_run && has_random_id(token))
    })
}

/// Returns whether `token` has the colons and digits of `HH:MM:SS`.
fn has_time_of_day(token: &str) -> bool {
    token.split(':').count() >= 3 && count_digits(token) >= 6
}

fn looks_like_hash(token: &str) -> bool {
    token.len() >= MIN_HASH_BYTES && count_digits(token) >= MIN_HASH_DIGITS
}

fn has_random_id(token: &str) -> bool {
    token.split(['_', '-', ':']).any(|part| {
        part.len() >= MIN_RANDOM_ID_BYTES
            && count_digits(part) > 0
            && part.contains(char::is_alphabetic)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn colon_splits_a_label_but_not_a_time() {
        assert_eq!(
            tokenize("total:5 at 10:30:00"),
            ["total", "5", "at", "10:30:00"]
        );
    }

    #[test]
    fn change_is_reported_with_surrounding_tokens() {
        let change = find_text_change(&["a b c d e f g h"], "a b c X e f g h", false).unwrap();
        assert_eq!(change.baseline, "b c d e f g");
        assert_eq!(change.candidate, "b c X e f g");
    }

    #[test]
    fn token_that_varies_among_baselines_is_noise() {
        assert_eq!(
            find_text_change(&["took 1 ms", "took 2 ms"], "took 3 ms", false),
            None
        );
    }

    #[test]
    fn random_id_is_noise_only_with_a_single_baseline_run() {
        let baseline = "request a1b2c3d4";
        assert_eq!(
            find_text_change(&[baseline], "request e5f6a7b8", true),
            None
        );
        assert!(find_text_change(&[baseline, baseline], "request e5f6a7b8", true).is_some());
    }

    #[test]
    fn separators_are_significant_in_a_single_token() {
        assert!(find_text_change(&["/tmp"], "tmp/", false).is_some());
    }

    #[test]
    fn leaf_texts_exclude_booleans_and_nulls() {
        let value = json!({"name": "ada", "rows": [1, true, null]});
        assert_eq!(collect_leaf_texts(&value), ["ada", "1"]);
    }
}
