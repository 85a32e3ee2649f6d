//! Defines `pattern`. Leading lookaheads are split off into patterns of their own, because the
//! automata that generate strings cannot represent them.
//!
//! To *define* a keyword is to translate it into a formula for the solver. The formula's operands
//! are *atoms*: indivisible conditions, such as "the string matches this regex".

use super::{Atom, Formula, Solver};

const POSITIVE_LOOKAHEAD: &str = "(?=";
const NEGATIVE_LOOKAHEAD: &str = "(?!";

/// A pattern that a string must match, or must not match.
#[derive(Debug, PartialEq)]
struct PatternTest {
    pattern: String,
    must_match: bool,
}

impl Solver {
    /// Returns the formula "the string matches `pattern`".
    pub(super) fn define_pattern(&mut self, pattern: &str) -> Formula {
        let Some(tests) = split_lookaheads(pattern) else {
            return self.intern_atom(Atom::Pattern(pattern.to_owned())).into();
        };
        Formula::all(tests.into_iter().map(|test| {
            self.intern_atom(Atom::Pattern(test.pattern))
                .with_polarity(test.must_match)
        }))
    }
}

/// Splits `^(?=a)(?!b)c` into the tests "matches `^a`", "does not match `^b`" and "matches `^c`".
/// Returns `None` if the pattern has no leading lookahead, or if splitting would change its
/// meaning.
fn split_lookaheads(pattern: &str) -> Option<Vec<PatternTest>> {
    let mut remainder = pattern.strip_prefix('^')?;
    let mut tests = Vec::new();
    while let Some(body) = remainder
        .strip_prefix(POSITIVE_LOOKAHEAD)
        .or_else(|| remainder.strip_prefix(NEGATIVE_LOOKAHEAD))
    {
        let end_index = find_at_top_level(body, ')')?;
        tests.push(PatternTest {
            pattern: format!("^(?:{})", &body[..end_index]),
            must_match: remainder.starts_with(POSITIVE_LOOKAHEAD),
        });
        remainder = &body[end_index + 1..];
    }

    // A quantifier can make the last lookahead optional, a backreference can refer to a group of
    // another piece, and a top-level `|` has an alternative to which no lookahead applies.
    let is_quantified = remainder.starts_with(['*', '+', '?', '{']);
    if tests.is_empty()
        || is_quantified
        || has_backreference(pattern)
        || find_at_top_level(remainder, '|').is_some()
    {
        return None;
    }
    tests.push(PatternTest {
        pattern: format!("^{remainder}"),
        must_match: true,
    });
    Some(tests)
}

/// Whether `pattern` may contain `\1` or `\k<name>`.
fn has_backreference(pattern: &str) -> bool {
    pattern.split('\\').skip(1).any(|escaped| {
        escaped.starts_with(|character: char| character == 'k' || character.is_ascii_digit())
    })
}

/// Returns the byte index of the first `target` that is outside every group, class and escape.
fn find_at_top_level(pattern: &str, target: char) -> Option<usize> {
    let mut group_depth = 0_usize;
    let mut is_in_class = false;
    let mut characters = pattern.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => {
                characters.next();
            }
            _ if is_in_class => is_in_class = character != ']',
            '[' => is_in_class = true,
            _ if character == target && group_depth == 0 => return Some(index),
            '(' => group_depth += 1,
            ')' => group_depth = group_depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_lookaheads_returns_one_test_for_each_lookahead_and_the_remainder() {
        let expected =
            [("^(?:a[)])", true), ("^(?:b)", false), ("^c", true)].map(|(pattern, must_match)| {
                PatternTest {
                    pattern: pattern.to_owned(),
                    must_match,
                }
            });
        assert_eq!(split_lookaheads("^(?=a[)])(?!b)c").unwrap(), expected);
    }

    #[test]
    fn split_lookaheads_returns_none_if_splitting_changes_the_meaning() {
        for pattern in ["(?=a)b", "^(?=a)b|c", "^(?=a)?b", r"^(?=(a))\1"] {
            assert_eq!(split_lookaheads(pattern), None, "{pattern}");
        }
    }
}
