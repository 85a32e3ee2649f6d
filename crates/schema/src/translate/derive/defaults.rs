//! Derives the steps that fill in a member which the sender omits: the sender's own default, or the
//! only value that the receiver allows.
//!
//! A *step* transforms a value of the *sender's* schema into one for the *receiver's*. The sender
//! has the old schema for a request, and the new one for a result.
//!
//! An *edit* is one difference between the two schemas, and a *break* is an edit that is not proved
//! compatible. `Step::Default` inserts a member only if it is absent, and `Step::Set` overwrites
//! it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::DerivationPass;
use crate::{
    Change, Edit, SchemaMode,
    translate::{
        Path, Step,
        query::{build_validator_at, find_default_at, is_required_at, list_values_at},
    },
    words::split_words,
};

/// A constant argument whose name has one of these words expresses consent, which only the caller
/// may give.
const CONSENT_WORDS: [&str; 6] = [
    "confirm",
    "confirmation",
    "force",
    "accept",
    "agree",
    "acknowledge",
];

impl DerivationPass<'_> {
    /// Derives a step for each omitted member whose meaning the receiver would not know.
    pub(super) fn derive_defaults(&self) -> Vec<Step> {
        let mut steps: Vec<_> = self
            .edits
            .iter()
            .filter_map(|edit| self.derive_for_edit(edit))
            .collect();
        steps.sort_by(|left, right| left.path().cmp(right.path()));
        steps.dedup();
        steps
    }

    fn derive_for_edit(&self, edit: &Edit) -> Option<Step> {
        let path = Path::new(&edit.path);
        let is_break = !edit.compatibility.is_compatible();
        match (&edit.change, self.mode) {
            (Change::Default { old, new }, _) if !is_reordered_list(old.as_ref(), new.as_ref()) => {
                self.derive_sender_default(path)
            }
            (Change::BecameRequired { .. } | Change::BecameOptional, _) if is_break => {
                self.derive_sender_default(path)
            }
            // In both cases, only the receiver declares the property.
            (Change::PropertyAdded { .. }, SchemaMode::Request)
            | (Change::PropertyRemoved, SchemaMode::Response)
                if is_break =>
            {
                self.derive_constant(path)
            }
            _ => None,
        }
    }

    /// Inserts the sender's default, if the receiver accepts it and gives it the same meaning. A
    /// sender that omits the member relies on that default, which the receiver does not share.
    /// `changes_meaning` detects a change such as one of unit in the description.
    fn derive_sender_default(&self, path: Path) -> Option<Step> {
        let value = find_default_at(&self.sender, &path).filter(|value| !value.is_null())?;
        let is_safe = path.is_property()
            && build_validator_at(self.receiver, &path)(value)
            && !self.changes_meaning(&path, &path);
        is_safe.then(|| Step::Default {
            path,
            value: value.clone(),
        })
    }

    /// Sets a required property that allows only one value, unless that value expresses consent.
    fn derive_constant(&self, path: Path) -> Option<Step> {
        let [value] = <[Value; 1]>::try_from(list_values_at(self.receiver, &path)?).ok()?;
        let has_consent_name = split_words(path.last())
            .iter()
            .any(|word| CONSENT_WORDS.contains(&word.as_str()));
        // A required constant boolean, such as `true`, is treated as a confirmation under any name.
        let is_consent =
            self.mode == SchemaMode::Request && (value.is_boolean() || has_consent_name);
        if is_consent || !is_required_at(self.receiver, &path) {
            return None;
        }
        Some(Step::Set { path, value })
    }
}

/// Whether both defaults are comma-separated lists of the same items. Only the user can say whether
/// their order matters.
fn is_reordered_list(old: Option<&Value>, new: Option<&Value>) -> bool {
    let (Some(Value::String(old)), Some(Value::String(new))) = (old, new) else {
        return false;
    };
    let [old_items, new_items] =
        [old, new].map(|text| BTreeSet::from_iter(text.split(',').map(str::trim)));
    old_items == new_items
}
