//! A heuristic for whether an apparent rename changes what a property means, as from `timeout_ms`
//! to `timeout_seconds`. No automatic translation (*step*) is derived for such a rename, since the
//! value may need to change too.

use std::collections::BTreeSet;

use crate::words::split_words;

/// Units of measurement, in the format of `WORD_CATEGORIES`.
const UNITS: &str = "ns nanosecond | microsecond | ms milli millisecond | sec second | minute \
    | hour | day | week | month | year | byte | kb kilobyte | mb megabyte | gb gigabyte | cent \
    | dollar usd | euro eur | gbp | percent pct | fraction ratio | kg kilogram | gram | lb pound \
    | km kilometer | meter | cm | mile | feet ft | inch inche | celsiu | fahrenheit";

/// Each category is a list of groups that `|` separates. The words of one group are synonyms, and
/// words of different groups in one category mean different things. Words are written as
/// `extract_stems` returns them, which is why `celsius` has no final `s`.
const WORD_CATEGORIES: [&str; 10] = [
    UNITS,
    "user member username | group team | org organization tenant company \
     | customer client account | project | workspace | ticket case issue | order | invoice \
     | product | assignee | author creator reporter | parent | child",
    "create created creation add new insert | update updated edit modify modified \
     | delete deleted remove | archive | close closed \
     | get read fetch retrieve list search find query lookup | cancel | send | approve | reject \
     | restore",
    "min minimum | max maximum limit",
    "start begin from since after first source src | end to until before last destination dest dst",
    "gross | net",
    "include allow enable show | exclude deny disable hide skip ignore",
    "id identifier key | name | email | url uri | slug",
    "folder directory dir | file",
    "page | offset | cursor",
];

const NEGATIONS: [&str; 7] = ["no", "not", "non", "without", "skip", "disable", "exclude"];

/// The word stems of a name and of its description.
struct Stems {
    name: BTreeSet<String>,
    description: BTreeSet<String>,
}

impl Stems {
    fn new((name, description): (&str, &str)) -> Self {
        Self {
            name: extract_stems(name),
            description: extract_stems(description),
        }
    }

    /// Returns the words of the name for which the name of `other` has no synonym.
    fn list_distinct_name_words(&self, other: &Self) -> Vec<&String> {
        let has_synonym = |word: &str| {
            other
                .name
                .iter()
                .any(|other_word| are_synonyms(word, other_word))
        };
        self.name.iter().filter(|word| !has_synonym(word)).collect()
    }

    /// Whether one of `words` is in this description, and not in that of `other`.
    fn has_exclusive_description_word(&self, other: &Self, words: &[&String]) -> bool {
        words
            .iter()
            .any(|&word| self.description.contains(word) && !other.description.contains(word))
    }

    fn is_negated(&self) -> bool {
        NEGATIONS
            .iter()
            .any(|&negation| self.name.contains(negation))
    }

    /// Returns the group indices of the units in the name, or else of those in the description.
    fn find_units(&self) -> BTreeSet<usize> {
        let find_in = |stems: &BTreeSet<String>| -> BTreeSet<_> {
            stems
                .iter()
                .filter_map(|word| find_group(UNITS, word))
                .collect()
        };
        let name_units = find_in(&self.name);
        if name_units.is_empty() {
            find_in(&self.description)
        } else {
            name_units
        }
    }
}

/// Returns the words of `text` without a plural `s`.
fn extract_stems(text: &str) -> BTreeSet<String> {
    split_words(text)
        .into_iter()
        .map(|mut word| {
            if word.len() > 2 && word.ends_with('s') && !word.ends_with("ss") {
                word.pop();
            }
            word
        })
        .collect()
}

/// Returns the index of the group of `category` that contains `word`.
fn find_group(category: &str, word: &str) -> Option<usize> {
    category
        .split('|')
        .position(|group| group.split(' ').any(|member| member == word))
}

/// Iterates over the group indices of both words, for each category that contains both.
fn iter_group_pairs(left: &str, right: &str) -> impl Iterator<Item = (usize, usize)> {
    WORD_CATEGORIES
        .into_iter()
        .filter_map(|category| Some((find_group(category, left)?, find_group(category, right)?)))
}

/// Whether one word is a prefix of the other, or both are in one group.
fn are_synonyms(left: &str, right: &str) -> bool {
    left.starts_with(right)
        || right.starts_with(left)
        || iter_group_pairs(left, right).any(|(left_group, right_group)| left_group == right_group)
}

/// Whether `new` probably means something other than `old`. Each is a name and its description.
pub fn changes_meaning(old: (&str, &str), new: (&str, &str)) -> bool {
    let old = Stems::new(old);
    let new = Stems::new(new);
    let removed_words = old.list_distinct_name_words(&new);
    let added_words = new.list_distinct_name_words(&old);

    // Synonyms are already excluded, so two words of one category are in different groups.
    let has_contrasting_words = removed_words.iter().any(|removed| {
        added_words
            .iter()
            .any(|added| iter_group_pairs(removed, added).next().is_some())
    });
    // If the description replaces the same words as the name does, it is about something else.
    let has_changed_subject = old.has_exclusive_description_word(&new, &removed_words)
        && new.has_exclusive_description_word(&old, &added_words);

    let old_units = old.find_units();
    let new_units = new.find_units();
    let has_changed_unit =
        !old_units.is_empty() && !new_units.is_empty() && old_units.is_disjoint(&new_units);

    has_contrasting_words
        || old.is_negated() != new.is_negated()
        || has_changed_subject
        || has_changed_unit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn synonym_or_abbreviation_keeps_the_meaning() {
        assert!(!changes_meaning(("max_results", ""), ("resultLimit", "")));
        assert!(!changes_meaning(("repo", ""), ("repository", "")));
    }

    #[test]
    fn contrasting_word_changes_the_meaning() {
        assert!(changes_meaning(("user_id", ""), ("team_id", "")));
    }

    #[test]
    fn added_negation_changes_the_meaning() {
        assert!(changes_meaning(("cache", ""), ("no_cache", "")));
    }

    #[test]
    fn different_unit_in_the_description_changes_the_meaning() {
        assert!(changes_meaning(
            ("timeout", "In seconds"),
            ("timeout", "In milliseconds")
        ));
    }

    #[test]
    fn description_that_replaces_the_same_word_changes_the_meaning() {
        assert!(changes_meaning(
            ("city", "The city"),
            ("region", "The region")
        ));
        assert!(!changes_meaning(
            ("city", "The city"),
            ("region", "The city")
        ));
    }
}
