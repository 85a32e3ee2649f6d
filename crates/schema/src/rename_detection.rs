//! Detects which removed tools or properties were renamed to added ones, in near-linear time.
//!
//! An inverted index from features (words of the name, words of the description, and attributes)
//! to added entries gives each removed entry a bounded set of candidates. The caller scores each
//! candidate pair. A pair is a rename only if each side is clearly the other's best candidate,
//! so an ambiguous rename is never guessed.
//!
//! An *entry* is one such tool or property. A *stem* is a lowercase word without a plural `s`.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::words::{is_same_name, split_words};

/// A feature that more added entries share than this does not identify any of them. Up to this
/// many added entries are all candidates.
const MAX_ENTRIES_PER_FEATURE: usize = 24;

/// The maximum number of index entries that are read for one removed entry.
const MAX_CANDIDATES: usize = 4 * MAX_ENTRIES_PER_FEATURE;

/// The minimum sum of evidence and support for a rename.
const MIN_SCORE: f64 = 1.0;

/// The minimum lead in evidence of the best candidate over the second best, on both sides.
const MIN_MARGIN: f64 = 0.05;

/// The name similarity of two names that share no word, if a word of one abbreviates the other's.
const ABBREVIATION_SIMILARITY: f64 = 0.5;

/// The minimum length in bytes of an abbreviation, unless it is a whole name.
const MIN_ABBREVIATION_LENGTH: usize = 3;

const STOP_WORDS: &[&str] = &[
    "a", "an", "and", "by", "for", "from", "in", "is", "it", "of", "on", "or", "the", "this", "to",
    "with",
];

/// Names that differ by one of these pairs denote different things, so they are not a rename.
const ANTONYMS: [[&str; 2]; 10] = [
    ["start", "end"],
    ["min", "max"],
    ["before", "after"],
    ["since", "until"],
    ["first", "last"],
    ["old", "new"],
    ["source", "target"],
    ["source", "destination"],
    ["include", "exclude"],
    ["input", "output"],
];

/// The features by which a tool or a property is recognized.
pub struct Features<'a> {
    name: &'a str,
    description: &'a str,
    name_stems: BTreeSet<String>,
    description_stems: BTreeSet<String>,
    attributes: BTreeSet<String>,
}

/// One key of the inverted index.
#[derive(PartialEq, Eq, Hash)]
enum IndexKey<'a> {
    NameStem(&'a str),
    DescriptionStem(&'a str),
    Attribute(&'a str),
    Description(&'a str),
}

/// How similar two entries are. Each number is between 0 and 1.
pub struct Similarity {
    /// Whether the names differ at most in case and separators.
    pub is_same_name: bool,
    /// The similarity of the names.
    pub name: f64,
    /// Whether the names contain antonyms, such as `start` and `end`.
    pub is_opposite: bool,
    /// Whether the name of one entry occurs in the description of the other.
    pub is_mentioned: bool,
    /// The similarity of the descriptions, or `None` if neither has a significant word.
    pub description: Option<f64>,
    /// The similarity of the attributes, or `None` if neither entry has any.
    pub attributes: Option<f64>,
}

/// The caller's rating of a candidate pair. A rename needs a total of at least 1.
pub struct Score {
    /// The part of the score that ranks the candidates.
    pub evidence: f64,
    /// The part that only helps the best candidate reach the threshold. It never breaks a tie.
    pub support: f64,
}

impl<'a> Features<'a> {
    /// Extracts the features of an entry. `attributes` are any further identifying strings, such
    /// as its property names or enum values.
    pub fn new(name: &'a str, description: &'a str, attributes: BTreeSet<String>) -> Self {
        Self {
            name,
            description,
            name_stems: extract_stems(name),
            description_stems: extract_stems(description),
            attributes,
        }
    }

    fn iter_index_keys(&self) -> impl Iterator<Item = IndexKey<'_>> {
        let name_keys = self.name_stems.iter().map(|stem| IndexKey::NameStem(stem));
        let description_keys = self
            .description_stems
            .iter()
            .map(|stem| IndexKey::DescriptionStem(stem));
        let attribute_keys = self
            .attributes
            .iter()
            .map(|attribute| IndexKey::Attribute(attribute));
        name_keys
            .chain(description_keys)
            .chain(attribute_keys)
            .chain([IndexKey::Description(self.description)])
    }

    fn compute_similarity(&self, other: &Self) -> Similarity {
        let is_same_name = is_same_name(self.name, other.name);
        Similarity {
            is_same_name,
            name: if is_same_name {
                1.0
            } else {
                self.compute_name_similarity(other)
            },
            is_opposite: self.has_antonym_of(other),
            is_mentioned: self.mentions_name_of(other) || other.mentions_name_of(self),
            description: compute_overlap(&self.description_stems, &other.description_stems),
            attributes: compute_overlap(&self.attributes, &other.attributes),
        }
    }

    fn compute_name_similarity(&self, other: &Self) -> f64 {
        let overlap = compute_overlap(&self.name_stems, &other.name_stems).unwrap_or(0.0);
        if overlap > 0.0 {
            return overlap;
        }

        // A prefix counts as an abbreviation, as in `repo` and `repository`. A shorter one must be
        // a whole name, such as `q` for `query`.
        let abbreviates = |short: &str, long: &str| {
            long.starts_with(short)
                && (short.len() >= MIN_ABBREVIATION_LENGTH
                    || short == self.name
                    || short == other.name)
        };
        let has_abbreviation = self.name_stems.iter().any(|stem| {
            let mut other_stems = other.name_stems.iter();
            other_stems
                .any(|other_stem| abbreviates(stem, other_stem) || abbreviates(other_stem, stem))
        });
        if has_abbreviation {
            ABBREVIATION_SIMILARITY
        } else {
            0.0
        }
    }

    fn mentions_name_of(&self, other: &Self) -> bool {
        !other.name_stems.is_empty() && other.name_stems.is_subset(&self.description_stems)
    }

    fn has_antonym_of(&self, other: &Self) -> bool {
        let is_only_in = |word: &str, with: &Self, without: &Self| {
            with.name_stems.contains(word) && !without.name_stems.contains(word)
        };
        let are_opposed =
            |word, antonym| is_only_in(word, self, other) && is_only_in(antonym, other, self);
        ANTONYMS
            .into_iter()
            .any(|[first, second]| are_opposed(first, second) || are_opposed(second, first))
    }
}

/// Returns the words of `text` other than stop words, without a plural `s`.
fn extract_stems(text: &str) -> BTreeSet<String> {
    split_words(text)
        .into_iter()
        .filter(|word| !STOP_WORDS.contains(&word.as_str()))
        .map(|mut word| {
            // A two-letter word, such as `ms`, is not a plural.
            if word.len() > 2 && word.ends_with('s') {
                word.pop();
            }
            word
        })
        .collect()
}

/// Returns the Sørensen–Dice coefficient of two sets, or `None` if both are empty.
pub(crate) fn compute_overlap<T: Ord>(left: &BTreeSet<T>, right: &BTreeSet<T>) -> Option<f64> {
    let total_size = left.len() + right.len();
    (total_size > 0).then(|| 2.0 * left.intersection(right).count() as f64 / total_size as f64)
}

/// Returns the renames as pairs of an index into `removed` and an index into `added`.
///
/// `score_pair` gets those two indices and the similarity of the entries. It returns `None` if
/// they cannot be a rename.
pub fn detect_renames(
    removed: &[Features<'_>],
    added: &[Features<'_>],
    score_pair: impl Fn(usize, usize, Similarity) -> Option<Score>,
) -> Vec<(usize, usize)> {
    let index = CandidateIndex::new(added);
    let mut best_for_removed = vec![BestCandidate::default(); removed.len()];
    let mut best_for_added = vec![BestCandidate::default(); added.len()];
    for (old_index, features) in removed.iter().enumerate() {
        for new_index in index.find_candidates(features) {
            let similarity = features.compute_similarity(&added[new_index]);
            if let Some(score) = score_pair(old_index, new_index, similarity) {
                best_for_removed[old_index].record_score(new_index, &score);
                best_for_added[new_index].record_score(old_index, &score);
            }
        }
    }

    best_for_removed
        .iter()
        .enumerate()
        .filter_map(|(old_index, best)| Some((old_index, best.get_clear_winner()?)))
        .filter(|&(old_index, new_index)| {
            best_for_added[new_index].get_clear_winner() == Some(old_index)
        })
        .collect()
}

/// The inverted index of the added entries.
struct CandidateIndex<'a> {
    entry_count: usize,
    by_feature: HashMap<IndexKey<'a>, Vec<usize>>,
    /// The entries by the concatenated words of their names.
    by_normalized_name: HashMap<String, Vec<usize>>,
}

impl<'a> CandidateIndex<'a> {
    fn new(added: &'a [Features<'_>]) -> Self {
        let mut by_feature: HashMap<_, Vec<_>> = HashMap::default();
        let mut by_normalized_name: HashMap<_, Vec<_>> = HashMap::default();
        for (index, features) in added.iter().enumerate() {
            for key in features.iter_index_keys() {
                by_feature.entry(key).or_default().push(index);
            }
            by_normalized_name
                .entry(split_words(features.name).concat())
                .or_default()
                .push(index);
        }
        Self {
            entry_count: added.len(),
            by_feature,
            by_normalized_name,
        }
    }

    /// Returns the added entries that share the rarest features with `removed`.
    fn find_candidates(&self, removed: &'a Features<'_>) -> BTreeSet<usize> {
        if self.entry_count <= MAX_ENTRIES_PER_FEATURE {
            return (0..self.entry_count).collect();
        }

        let mut entry_lists: Vec<_> = removed
            .iter_index_keys()
            .filter_map(|key| self.by_feature.get(&key))
            .chain(
                self.by_normalized_name
                    .get(&split_words(removed.name).concat()),
            )
            .filter(|entries| entries.len() <= MAX_ENTRIES_PER_FEATURE)
            .collect();
        entry_lists.sort_by_key(|entries| entries.len());
        entry_lists
            .into_iter()
            .flatten()
            .copied()
            .take(MAX_CANDIDATES)
            .collect()
    }
}

/// The best candidate so far for one entry.
#[derive(Clone, Default)]
struct BestCandidate {
    index: Option<usize>,
    evidence: f64,
    support: f64,
    runner_up_evidence: f64,
}

impl BestCandidate {
    fn record_score(&mut self, index: usize, score: &Score) {
        let &Score { evidence, support } = score;
        if evidence > self.evidence {
            *self = Self {
                index: Some(index),
                evidence,
                support,
                runner_up_evidence: self.evidence,
            };
        } else {
            self.runner_up_evidence = self.runner_up_evidence.max(evidence);
        }
    }

    /// Returns the best candidate if it reaches `MIN_SCORE` and leads by `MIN_MARGIN`.
    fn get_clear_winner(&self) -> Option<usize> {
        let reaches_threshold = self.evidence + self.support >= MIN_SCORE;
        let has_margin = self.evidence - self.runner_up_evidence >= MIN_MARGIN;
        if reaches_threshold && has_margin {
            self.index
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_features(name: &str) -> Features<'_> {
        Features::new(name, "", BTreeSet::new())
    }

    fn detect_by_name(removed: &[&str], added: &[&str]) -> Vec<(usize, usize)> {
        let removed: Vec<_> = removed.iter().copied().map(build_features).collect();
        let added: Vec<_> = added.iter().copied().map(build_features).collect();
        detect_renames(&removed, &added, |_, _, similarity| {
            Some(Score {
                evidence: similarity.name,
                // With this support, a name similarity of 0.5 reaches `MIN_SCORE`.
                support: 0.5,
            })
        })
    }

    #[test]
    fn detect_renames_pairs_mutual_best_candidates() {
        assert_eq!(
            detect_by_name(&["page", "user_id"], &["userId", "sort"]),
            [(1, 0)]
        );
    }

    #[test]
    fn detect_renames_returns_nothing_for_tied_candidates() {
        assert_eq!(detect_by_name(&["user"], &["user_id", "user_name"]), []);
    }

    #[test]
    fn detect_renames_finds_a_candidate_through_the_index_in_a_long_list() {
        // The index is used only for more than `MAX_ENTRIES_PER_FEATURE` added entries.
        let names: Vec<_> = (0..100).map(|index| format!("field_{index}")).collect();
        let added: Vec<_> = names.iter().map(String::as_str).collect();
        assert_eq!(detect_by_name(&["FIELD-70"], &added), [(0, 70)]);
    }

    #[test]
    fn similarity_flags_names_with_antonyms() {
        let similarity =
            build_features("start_date").compute_similarity(&build_features("end_date"));
        assert!(similarity.is_opposite);
    }
}
