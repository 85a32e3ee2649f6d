//! Derives the steps for a value that means the same to both sides, but is represented differently:
//! a respelled enum value, another type, or `null` instead of an absent member.
//!
//! A *step* transforms a value of the *sender's* schema into one for the *receiver's*. The sender
//! has the old schema for a request, and the new one for a result. The *image* of a schema under a
//! step is a schema that accepts every transformed value.
//!
//! A *break* is a difference between the two schemas that is not proved compatible. Its *facet* is
//! the group of keywords that changed: `Values` is `enum` and `const`, and `Variant` is a union
//! branch.
//!
//! `extract_subschema` returns the declarations at a path as one self-contained `anyOf`.
//! `check_subset` proves that its second schema accepts every value of its first.

use std::{collections::BTreeSet, slice};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::DerivationPass;
use crate::{
    Change, Facet, Inclusion, check_subset,
    json::as_list,
    to_canonical_json,
    translate::{
        ConversionType, Path, Step, compute_image,
        document::extract_subschema,
        query::{
            find_default_at, find_description_at, find_subschemas_at, is_required_at,
            list_values_at,
        },
    },
    words::{normalize_name, split_words},
};

/// A string whose description has one of these words may already encode a list.
const ENCODED_LIST_WORDS: [&str; 5] = ["comma", "separated", "json", "list", "array"];

/// The enum values with one normalized spelling that only one side has.
#[derive(Default)]
struct UnmatchedValues<'a> {
    sender_only: Vec<&'a Value>,
    receiver_only: Vec<&'a Value>,
}

impl DerivationPass<'_> {
    /// Derives at most one step for each path whose types, enum values or branches break.
    pub(super) fn derive_value_changes(&self) -> Vec<Step> {
        let paths: BTreeSet<_> = self
            .iter_breaks()
            .filter(|(_, change)| {
                matches!(
                    change,
                    Change::Constraint {
                        facet: Facet::Type | Facet::Values | Facet::Variant,
                        ..
                    }
                )
            })
            .map(|(path, _)| path)
            .filter(|path| !path.keys().is_empty())
            .collect();
        paths
            .into_iter()
            .filter_map(|path| {
                self.derive_value_map(&path)
                    .or_else(|| self.derive_conversion(&path))
                    .or_else(|| self.derive_null_omission(path))
            })
            .collect()
    }

    /// Maps each sender's enum value to the receiver's that differs only in spelling, if that
    /// correspondence is one-to-one.
    fn derive_value_map(&self, path: &Path) -> Option<Step> {
        let sender_values = list_values_at(&self.sender, path)?;
        let receiver_values = list_values_at(self.receiver, path)?;

        let mut by_spelling = IndexMap::<String, UnmatchedValues<'_>>::new();
        for value in iter_difference(&sender_values, &receiver_values) {
            by_spelling
                .entry(normalize_spelling(value))
                .or_default()
                .sender_only
                .push(value);
        }
        for value in iter_difference(&receiver_values, &sender_values) {
            by_spelling
                .entry(normalize_spelling(value))
                .or_default()
                .receiver_only
                .push(value);
        }

        let mut values = Vec::new();
        for unmatched in by_spelling.values() {
            if let (&[original], &[replacement]) =
                (&unmatched.sender_only[..], &unmatched.receiver_only[..])
            {
                values.push((original.clone(), replacement.clone()));
            }
        }
        (!values.is_empty()).then(|| Step::Map {
            path: path.clone(),
            values,
        })
    }

    /// Returns the first conversion from a type that the receiver does not allow, after which the
    /// receiver provably accepts every value at `path`.
    fn derive_conversion(&self, path: &Path) -> Option<Step> {
        let sender_types = list_declared_types(&self.sender, path);
        let receiver_types = list_declared_types(self.receiver, path);
        // Converting text that already is a list would wrap all of it in one item.
        let is_encoded_list = split_words(find_description_at(&self.sender, path))
            .iter()
            .any(|word| ENCODED_LIST_WORDS.contains(&word.as_str()));

        for from in sender_types {
            if receiver_types.contains(&from) || (is_encoded_list && from == ConversionType::String)
            {
                continue;
            }
            for &to in receiver_types.iter().filter(|&&to| from.can_convert_to(to)) {
                let step = Step::Convert {
                    path: path.clone(),
                    from,
                    to,
                };
                if self.is_accepted_after(&step) {
                    return Some(step);
                }
            }
        }
        None
    }

    /// Whether the receiver accepts every non-null value that `step` leaves at its path.
    fn is_accepted_after(&self, step: &Step) -> bool {
        let Ok(image) = compute_image(&self.sender, slice::from_ref(step)) else {
            return false;
        };
        let mut accepted = extract_subschema(self.receiver, step.path());
        // Whether the receiver still accepts `null` is a separate edit.
        if let Some(branches) = accepted["anyOf"].as_array_mut() {
            branches.push(json!({"type": "null"}));
        }
        check_subset(&extract_subschema(&image, step.path()), &accepted) == Ok(Inclusion::Subset)
    }

    /// Omits a `null` that the receiver rejects, if `null` is the sender's default. Sending it then
    /// means the same as omitting the member.
    fn derive_null_omission(&self, path: Path) -> Option<Step> {
        let accepts_null = |schema| {
            check_subset(&json!({"type": "null"}), &extract_subschema(schema, &path))
                == Ok(Inclusion::Subset)
        };
        let is_null_the_default = find_default_at(&self.sender, &path) == Some(&Value::Null)
            && find_default_at(self.receiver, &path).is_none_or(Value::is_null);
        let can_omit =
            path.is_property() && is_null_the_default && !is_required_at(self.receiver, &path);
        if can_omit && accepts_null(&self.sender) && !accepts_null(self.receiver) {
            Some(Step::OmitNull { path })
        } else {
            None
        }
    }
}

/// Iterates over the `values` that are not in `excluded`.
fn iter_difference<'a>(values: &'a [Value], excluded: &[Value]) -> impl Iterator<Item = &'a Value> {
    let excluded_texts: BTreeSet<_> = excluded.iter().map(to_canonical_json).collect();
    values
        .iter()
        .filter(move |value| !excluded_texts.contains(&to_canonical_json(value)))
}

/// Returns the text of `value`, and for a word, without case and separators.
fn normalize_spelling(value: &Value) -> String {
    let text = value
        .as_str()
        .map_or_else(|| to_canonical_json(value), String::from);
    // A sign or a decimal point is not a separator: `-date` sorts in the opposite direction.
    let is_word = text.starts_with(char::is_alphabetic) && !text.contains('.');
    if is_word {
        normalize_name(&text).collect()
    } else {
        text
    }
}

/// Returns the types that a `type` keyword at `path` names.
fn list_declared_types(schema: &Value, path: &Path) -> Vec<ConversionType> {
    let subschemas = find_subschemas_at(schema, path);
    let is_declared = |candidate: &ConversionType| {
        let mut names = subschemas
            .iter()
            .flat_map(|subschema| as_list(&subschema["type"]));
        names.any(|name| name == candidate.as_str())
    };
    ConversionType::ALL
        .into_iter()
        .filter(is_declared)
        .collect()
}
