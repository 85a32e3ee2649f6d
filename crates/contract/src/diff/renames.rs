//! Detects which removed entries were renamed to added ones.
//!
//! The schema crate selects the pairs from scores. This module defines the score for catalog
//! entries, and discards pairs that are more likely two different operations.
//!
//! An *entry* is a tool, prompt or resource template of a server's catalog. Its *id* is its name or
//! its URI template.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use toolkeel_schema::{
    rename_detection::{Features, Score, Similarity, detect_renames},
    words::split_words,
};

use crate::{
    Section,
    tool::{get_description, get_input_schema, list_argument_names},
};

/// Groups of synonymous verbs. Names with verbs from different groups denote different operations,
/// however similar the rest is.
const VERB_GROUPS: [&[&str]; 6] = [
    &[
        "get", "read", "fetch", "retrieve", "list", "search", "find", "query", "show", "view",
    ],
    &["create", "add", "new", "insert"],
    &["update", "edit", "modify", "patch"],
    &["delete", "remove", "drop"],
    &["start", "enable", "open", "lock"],
    &["stop", "disable", "close", "unlock"],
];

// Similarities range from 0 to 1, and a pair needs a total score of 1.
/// The score of names that differ only in case and separators.
const SAME_NAME_SCORE: f64 = 1.5;
const NAME_WEIGHT: f64 = 0.6;
const DESCRIPTION_WEIGHT: f64 = 0.8;
const ARGUMENTS_WEIGHT: f64 = 0.5;
/// The similarity to assume if there are no descriptions to compare.
const NEUTRAL_DESCRIPTION_SIMILARITY: f64 = 0.4;
/// The similarity to assume if there are no argument names to compare.
const NEUTRAL_ARGUMENTS_SIMILARITY: f64 = 0.5;
/// The bonus if exactly one entry was removed and one was added.
const ONLY_CANDIDATE_BONUS: f64 = 0.15;

/// An entry of a catalog, with its id.
#[derive(Clone, Copy)]
pub(super) struct NamedEntry<'a> {
    pub id: &'a str,
    pub definition: &'a Value,
}

/// The words that a rename would replace, as `ticket` with `case` from `get_ticket` to `get_case`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Substitution {
    old_words: Vec<String>,
    new_words: Vec<String>,
}

/// Returns each rename as an index into `removed` and an index into `added`.
pub(super) fn find_renames(
    section: Section,
    removed: &[NamedEntry<'_>],
    added: &[NamedEntry<'_>],
) -> Vec<(usize, usize)> {
    if removed.is_empty() || added.is_empty() {
        return Vec::new();
    }
    let is_only_candidate = removed.len() == 1 && added.len() == 1;

    let old_features: Vec<_> = removed
        .iter()
        .map(|&entry| extract_features(section, entry))
        .collect();
    let new_features: Vec<_> = added
        .iter()
        .map(|&entry| extract_features(section, entry))
        .collect();
    let old_verbs: Vec<_> = removed
        .iter()
        .map(|entry| find_verb_group(entry.id))
        .collect();
    let new_verbs: Vec<_> = added
        .iter()
        .map(|entry| find_verb_group(entry.id))
        .collect();

    let pairs = detect_renames(
        &old_features,
        &new_features,
        |old_index, new_index, similarity| {
            // A similarity of 1 is the maximum. `is_opposite` means that the names have antonyms.
            let has_same_description = similarity.description == Some(1.0);
            let verbs = old_verbs[old_index].zip(new_verbs[new_index]);
            let is_other_operation =
                similarity.is_opposite || verbs.is_some_and(|(old, new)| old != new);
            if is_other_operation && !has_same_description {
                return None;
            }

            let may_have_renamed_arguments = section == Section::Tools
                && has_same_description
                && count_arguments(removed[old_index]) == count_arguments(added[new_index]);
            // `evidence` ranks the candidates. `support` only helps the best one reach the
            // threshold, and never breaks a tie.
            Some(Score {
                evidence: compute_weighted_score(&similarity, may_have_renamed_arguments),
                support: if is_only_candidate {
                    ONLY_CANDIDATE_BONUS
                } else {
                    0.0
                },
            })
        },
    );

    if is_only_candidate {
        pairs
    } else {
        discard_unique_substitutions(pairs, removed, added)
    }
}

/// Computes the weighted sum of the similarities of the names, descriptions and arguments. If the
/// arguments may have been renamed too, different argument names do not count against the pair.
fn compute_weighted_score(similarity: &Similarity, may_have_renamed_arguments: bool) -> f64 {
    let name_score = if similarity.is_same_name {
        SAME_NAME_SCORE
    } else {
        NAME_WEIGHT * similarity.name
    };
    let description = similarity
        .description
        .unwrap_or(NEUTRAL_DESCRIPTION_SIMILARITY);
    let mut arguments = similarity
        .attributes
        .unwrap_or(NEUTRAL_ARGUMENTS_SIMILARITY);
    if may_have_renamed_arguments {
        arguments = arguments.max(NEUTRAL_ARGUMENTS_SIMILARITY);
    }
    name_score + DESCRIPTION_WEIGHT * description + ARGUMENTS_WEIGHT * arguments
}

fn count_arguments(tool: NamedEntry<'_>) -> Option<usize> {
    get_input_schema(tool.definition)["properties"]
        .as_object()
        .map(Map::len)
}

/// Discards each pair that depends on a substitution that no other pair makes.
///
/// `get_ancestors` and `get_labels` are as similar as `get_ticket` and `get_case`. Among several
/// candidates, only a repeated substitution indicates a rename.
fn discard_unique_substitutions(
    pairs: Vec<(usize, usize)>,
    removed: &[NamedEntry<'_>],
    added: &[NamedEntry<'_>],
) -> Vec<(usize, usize)> {
    let substitutions: Vec<_> = pairs
        .iter()
        .map(|&(old_index, new_index)| find_substitution(removed[old_index], added[new_index]))
        .collect();
    let mut counts = BTreeMap::new();
    for substitution in substitutions.iter().flatten() {
        *counts.entry(substitution).or_insert(0) += 1;
    }

    pairs
        .into_iter()
        .zip(&substitutions)
        .filter(|(_, substitution)| substitution.as_ref().is_none_or(|words| counts[words] > 1))
        .map(|(pair, _)| pair)
        .collect()
}

/// Returns the words of each name that the other entry never uses. Returns `None` if either name
/// has none, or if other evidence confirms the pair: equal descriptions, or the same substitution
/// in the names of the arguments.
fn find_substitution(old: NamedEntry<'_>, new: NamedEntry<'_>) -> Option<Substitution> {
    let old_words = list_distinct_words(old.id, new);
    let new_words = list_distinct_words(new.id, old);
    if old_words.is_empty() || new_words.is_empty() {
        return None;
    }

    let has_same_description = old.definition["description"] == new.definition["description"];
    let is_repeated_in_arguments = has_argument_word(old.definition, &old_words)
        && has_argument_word(new.definition, &new_words);
    if has_same_description || is_repeated_in_arguments {
        return None;
    }
    Some(Substitution {
        old_words,
        new_words,
    })
}

/// Returns the words of `name`, except verbs, that occur in neither the id nor the description of
/// `other`.
fn list_distinct_words(name: &str, other: NamedEntry<'_>) -> Vec<String> {
    let other_words: BTreeSet<_> = split_stems(other.id)
        .chain(split_stems(get_description(other.definition)))
        .collect();
    split_stems(name)
        .filter(|word| !other_words.contains(word) && find_verb_group(word).is_none())
        .collect()
}

fn has_argument_word(tool: &Value, words: &[String]) -> bool {
    list_argument_names(tool)
        .flat_map(|name| split_stems(name))
        .any(|word| words.contains(&word))
}

/// Splits `text` into words without a plural `s`.
fn split_stems(text: &str) -> impl Iterator<Item = String> {
    split_words(text)
        .into_iter()
        .map(|word| word.trim_suffix('s').to_owned())
}

/// Returns the index in [`VERB_GROUPS`] of the first listed verb in `name`.
fn find_verb_group(name: &str) -> Option<usize> {
    let words = split_words(name);
    words.iter().find_map(|word| {
        VERB_GROUPS
            .iter()
            .position(|verbs| verbs.contains(&word.as_str()))
    })
}

/// Extracts the name, the description and the attributes by which entries are compared. The
/// attributes are the argument names, or the words of a resource template's URI.
fn extract_features(section: Section, entry: NamedEntry<'_>) -> Features<'_> {
    let NamedEntry { id, definition } = entry;
    let normalize_name = |name: &str| split_words(name).concat();
    let description = get_description(definition);
    match section {
        Section::Tools => {
            let names = list_argument_names(definition).map(|name| normalize_name(name));
            Features::new(id, description, names.collect())
        }
        Section::Prompts => {
            let arguments = definition["arguments"].as_array().into_iter().flatten();
            let names =
                arguments.map(|argument| normalize_name(argument["name"].as_str().unwrap_or("")));
            Features::new(id, description, names.collect())
        }
        Section::ResourceTemplates => {
            let name = definition["name"].as_str().unwrap_or("");
            Features::new(name, description, BTreeSet::from_iter(split_words(id)))
        }
    }
}
