//! Builds a string that satisfies the assumed lengths, patterns and formats.
//!
//! A few simple strings and the examples of each format are tried first. If none is valid, a search
//! over the automata of the patterns finds the shortest string that they allow, or proves that
//! there is none.
//!
//! The *assumptions* are the indivisible conditions (*atoms*) that the solver's search has decided
//! to be true or false. A *step* is the unit of the solver's work budget.
//!
//! A *seed* is a candidate string before it is padded to the minimum length. A format's
//! `necessary_pattern` matches all of its valid strings, and possibly others, so every string that
//! the automata produce is checked against the assumptions again.

use std::iter;

use jsonschema_regex::{StringSearch, pattern_example, string_matching, to_rust_regex};
use serde_json::Value;

use super::{
    Atom, SolveResult, Solver, UndecidedReason,
    result::MAX_WEIGHT,
    state::{Assumption, compute_size_range, iter_atoms},
};
use crate::{formats::find_format, node::SizeRange, write::to_portable_pattern};

/// A longer pattern is not converted to an automaton.
const MAX_PATTERN_BYTES: usize = 64 << 10;

/// The step cost of one search over automata. The library limits the search with its own budget.
const STEPS_PER_SEARCH: usize = 4000;

/// The number of padding characters that cost one step.
const CHARACTERS_PER_STEP: usize = 4;

/// The alphabets for a generated string, most readable first.
const ALPHABETS: [&str; 3] = ["^[a-z0-9]+$", "^[!-~]+$", "^[ -~]*$"];

/// Short strings that violate common patterns and formats.
const UNUSUAL_STRINGS: [&str; 5] = ["A", "1", "a b", "(", ""];

/// The regexes, in Rust syntax, that a string must and must not match.
#[derive(Default)]
struct PatternSet {
    required: Vec<String>,
    forbidden: Vec<String>,
}

impl PatternSet {
    /// Collects the patterns that `assumptions` imply, and forbids the strings `excluded_texts`.
    fn from_assumptions(assumptions: &[Assumption], excluded_texts: &[&str]) -> Self {
        let mut set = Self::default();
        for assumed in iter_atoms(assumptions) {
            match assumed {
                (Atom::Pattern(pattern), true) => set.required.extend(to_automaton_regex(pattern)),
                (Atom::Pattern(pattern), false) => {
                    set.forbidden.extend(to_automaton_regex(pattern));
                }
                (Atom::Format(name), true) => {
                    let pattern = find_format(name).map(|format| format.necessary_pattern);
                    set.required.extend(pattern.and_then(to_automaton_regex));
                }
                _ => {}
            }
        }
        if !excluded_texts.is_empty() {
            let escaped: Vec<_> = excluded_texts
                .iter()
                .copied()
                .map(regex_syntax::escape)
                .collect();
            set.forbidden.push(format!("^(?:{})$", escaped.join("|")));
        }
        set
    }

    /// Finds the shortest string that satisfies the set, and also matches `extra_regexes`.
    fn find_shortest(&self, extra_regexes: &[&str]) -> StringSearch {
        let required: Vec<_> = self
            .required
            .iter()
            .map(String::as_str)
            .chain(extra_regexes.iter().copied())
            .collect();
        let forbidden: Vec<_> = self.forbidden.iter().map(String::as_str).collect();
        string_matching(&required, &forbidden)
    }
}

/// Converts a JSON Schema pattern to Rust syntax, or returns `None` if an automaton cannot
/// represent it. Omitting a pattern only allows more strings, so a proof that none exists holds.
fn to_automaton_regex(pattern: &str) -> Option<String> {
    let pattern = to_portable_pattern(pattern);
    if pattern.len() > MAX_PATTERN_BYTES {
        return None;
    }
    let regex = to_rust_regex(&pattern).ok()?;
    regex_syntax::parse(&regex).is_ok().then(|| regex.into())
}

/// Returns the examples of the required formats, or `None` if one of those implies a format that
/// is forbidden.
fn collect_format_examples(assumptions: &[Assumption]) -> Option<Vec<String>> {
    let mut examples = Vec::new();
    for assumed in iter_atoms(assumptions) {
        if let (Atom::Format(name), true) = assumed
            && let Some(format) = find_format(name)
        {
            let is_contradicted = iter_atoms(assumptions).any(|other| match other {
                (Atom::Format(name), false) => format.implied_formats.contains(&name.as_str()),
                _ => false,
            });
            if is_contradicted {
                return None;
            }
            examples.extend(format.examples.iter().copied().map(String::from));
        }
    }
    Some(examples)
}

/// Returns `example` with enough labels in its host name to reach `min_length`. Repeating one
/// character would not work, because a label has a length limit. Each added label, `a.`, has two
/// characters.
fn lengthen_host_name(example: &str, min_length: usize) -> String {
    example.replace("example.", &("a.".repeat(min_length / 2) + "example."))
}

/// Returns the strings that negated [`Atom::InSet`]s exclude.
fn collect_excluded_texts(assumptions: &[Assumption]) -> Vec<&str> {
    let mut texts = Vec::new();
    for assumed in iter_atoms(assumptions) {
        if let (Atom::InSet(set), false) = assumed {
            texts.extend(set.values.iter().filter_map(Value::as_str));
        }
    }
    texts
}

/// Whether a format constrains the string. Patterns only approximate a format.
fn depends_on_format(assumptions: &[Assumption]) -> bool {
    iter_atoms(assumptions).any(|(atom, is_true)| {
        matches!(atom, Atom::Format(name) if !is_true || find_format(name).is_some())
    })
}

/// Returns `seed` padded to `min_length` characters, by repeating its last, its first or its middle
/// character. A seed that is long enough is returned once, unchanged.
fn pad_seed(seed: &str, min_length: usize) -> impl Iterator<Item = Value> + use<> {
    let characters: Vec<char> = seed.chars().collect();
    let padding_length = min_length.saturating_sub(characters.len());
    let mut indices = vec![characters.len().saturating_sub(1), 0, characters.len() / 2];
    indices.dedup();
    if padding_length == 0 {
        indices.truncate(1);
    }
    indices.into_iter().map(move |index| {
        let (head, tail) = characters.split_at(index);
        let padding = iter::repeat_n(tail.first().unwrap_or(&'a'), padding_length);
        Value::String(head.iter().chain(padding).chain(tail).collect())
    })
}

impl Solver {
    /// Builds a string that satisfies `assumptions`.
    pub(super) fn build_string(&mut self, assumptions: &[Assumption]) -> SolveResult {
        let Some(length) = compute_size_range(assumptions) else {
            return SolveResult::Unsat;
        };
        let Some(mut format_examples) = collect_format_examples(assumptions) else {
            return SolveResult::Unsat;
        };
        // `MAX_WEIGHT` is the limit on the approximate size of a generated value, in bytes.
        if length.min_len() > MAX_WEIGHT {
            return SolveResult::Unknown(UndecidedReason::TooLarge);
        }
        if length.min > 0
            && let Some(example) = format_examples.first()
        {
            format_examples.push(lengthen_host_name(example, length.min_len()));
        }

        // With one more simple string than there are excluded ones, at least one is not excluded.
        let excluded_texts = collect_excluded_texts(assumptions);
        let simple_strings = ('a'..='z')
            .map(String::from)
            .chain((1_usize..).map(|number| format!("a{number}")))
            .take(excluded_texts.len() + 1);
        let seeds = format_examples
            .into_iter()
            .chain(simple_strings)
            .chain(UNUSUAL_STRINGS.map(String::from));
        let result = self.find_padded_match(assumptions, seeds, length);
        if result.is_sat() || result.is_out_of_budget() {
            return result;
        }

        match self.search_automata(assumptions, &excluded_texts, length) {
            SolveResult::Unknown(UndecidedReason::Pattern) if depends_on_format(assumptions) => {
                SolveResult::Unknown(UndecidedReason::Format)
            }
            result => result,
        }
    }

    /// Searches the automata of the patterns for a valid string, or for a proof that none exists.
    fn search_automata(
        &mut self,
        assumptions: &[Assumption],
        excluded_texts: &[&str],
        length: SizeRange,
    ) -> SolveResult {
        let patterns = PatternSet::from_assumptions(assumptions, excluded_texts);

        // The first search ignores the minimum length, because counting multiplies the states. Its
        // empty regex matches every string.
        let min_length_regex = (length.min > 0).then(|| format!("^(?s:.){{{}}}", length.min));
        for length_regex in iter::once("").chain(min_length_regex.as_deref()) {
            if !self.consume_budget(STEPS_PER_SEARCH) {
                return SolveResult::Unknown(UndecidedReason::Budget);
            }
            let shortest = match patterns.find_shortest(&[length_regex]) {
                StringSearch::Found(text) => text,
                StringSearch::NoString => return SolveResult::Unsat,
                StringSearch::Undecided => continue,
            };
            if length.is_exceeded_by(shortest.chars().count() as u64) {
                return SolveResult::Unsat;
            }

            let readable_strings = ALPHABETS.iter().filter_map(|alphabet| {
                match patterns.find_shortest(&[length_regex, alphabet]) {
                    StringSearch::Found(text) => Some(text),
                    _ => None,
                }
            });
            let result =
                self.find_padded_match(assumptions, readable_strings.chain([shortest]), length);
            if result.is_sat() {
                return result;
            }
        }

        // The library can also derive an example from some patterns that have no automaton.
        let pattern_examples = iter_atoms(assumptions).filter_map(|assumed| match assumed {
            (Atom::Pattern(pattern), true) => pattern_example(pattern),
            _ => None,
        });
        match self.find_padded_match(assumptions, pattern_examples, length) {
            // That these examples fail does not prove that no string exists.
            SolveResult::Unsat => SolveResult::Unknown(UndecidedReason::Pattern),
            result => result,
        }
    }

    /// Returns the first of `seeds` that satisfies `assumptions` once it is padded to `length`.
    fn find_padded_match(
        &mut self,
        assumptions: &[Assumption],
        seeds: impl Iterator<Item = String>,
        length: SizeRange,
    ) -> SolveResult {
        let min_length = length.min_len();
        self.consume_budget(min_length / CHARACTERS_PER_STEP);
        self.find_satisfying(
            assumptions,
            seeds.flat_map(|seed| pad_seed(&seed, min_length)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pad_seed_repeats_the_last_first_and_middle_character() {
        assert_eq!(
            Vec::from_iter(pad_seed("abc", 5)),
            ["abccc", "aaabc", "abbbc"]
        );
    }

    #[test]
    fn pad_seed_returns_a_long_enough_seed_once() {
        assert_eq!(Vec::from_iter(pad_seed("abc", 2)), ["abc"]);
    }
}
