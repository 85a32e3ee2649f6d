//! Derives [`Step::Move`] for a property that was renamed, or that moved into or out of an object.
//!
//! A *step* transforms a value of the *sender's* schema into one for the *receiver's*. The sender
//! has the old schema for a request, and the new one for a result. Derivation runs in *passes*,
//! each of which sees the sender's schema with the earlier steps applied.
//!
//! A *break* is a difference between the two schemas that is not proved compatible.
//! `changes_meaning` is a heuristic on names and descriptions that detects, for example, a change
//! of unit. Such a property gets no step, because its value may need to change too.

use std::collections::BTreeSet;

use super::DerivationPass;
use crate::{
    Change, is_same_value,
    rename_detection::compute_overlap,
    translate::{
        Path, Step, changes_meaning,
        query::{
            collect_property_paths, find_default_at, find_description_at, has_only_declared_members,
        },
    },
    words::{is_same_name, split_words},
};

/// The minimum word overlap between the descriptions of two properties with the same name in
/// different objects, for them to count as one property.
const MIN_DESCRIPTION_OVERLAP: f64 = 0.6;

/// A sender's property, and the receiver's property that it corresponds to.
struct PropertyMove<'a> {
    from: &'a Path,
    to: &'a Path,
}

impl DerivationPass<'_> {
    /// Derives the outermost renames. The renames within those have their final paths only in the
    /// next pass.
    pub(super) fn derive_renames(&self) -> Vec<Step> {
        let renames: Vec<_> = self
            .iter_breaks()
            .filter_map(|(old_path, change)| match change {
                Change::PropertyRenamed { to } => Some((old_path, to)),
                _ => None,
            })
            .collect();
        if renames.is_empty() {
            return Vec::new();
        }

        // A property that kept its name in another object was not renamed to one of its siblings.
        let moves = self.derive_moves();
        let conflicts_with_move = |source: &Path, destination: &Path| {
            moves.iter().any(|step| match step {
                Step::Move { from, to } => from == source || to == destination,
                _ => false,
            })
        };

        let mut steps = Vec::new();
        for (old_path, new_name) in &renames {
            if renames
                .iter()
                .any(|(outer, _)| old_path != outer && old_path.is_within(outer))
            {
                continue;
            }
            // The edit has the old path and the new name, and a step goes from the sender's path to
            // the receiver's.
            let (from, to) = self
                .mode
                .order_by_direction(old_path.clone(), old_path.parent().child(new_name));
            if !self.changes_meaning(&from, &to) && !conflicts_with_move(&from, &to) {
                steps.push(Step::Move { from, to });
            }
        }
        steps
    }

    /// Derives the steps for properties that moved into or out of a nested object, and drops each
    /// object that is left empty.
    pub(super) fn derive_moves(&self) -> Vec<Step> {
        let has_lost_property = self.iter_breaks().any(|(_, change)| {
            matches!(
                change,
                Change::PropertyRemoved | Change::PropertyRenamed { .. }
            )
        });
        if !has_lost_property {
            return Vec::new();
        }

        let sender_paths = collect_property_paths(&self.sender);
        let receiver_paths = collect_property_paths(self.receiver);
        let sender_only: Vec<_> = sender_paths.difference(&receiver_paths).collect();
        let receiver_only: Vec<_> = receiver_paths.difference(&sender_paths).collect();
        let moves = self.match_moved_properties(&sender_only, &receiver_only);

        let mut steps = Vec::new();
        for &PropertyMove { from, to } in &moves {
            steps.extend(self.derive_default_before_move(from, to));
            steps.push(Step::Move {
                from: from.clone(),
                to: to.clone(),
            });
        }
        for &parent in &sender_only {
            let mut members = sender_only
                .iter()
                .filter(|path| path.parent() == *parent)
                .peekable();
            let is_emptied = members.peek().is_some()
                && members.all(|&member| moves.iter().any(|moved| moved.from == member));
            // An object that may have undeclared keys is kept, since dropping it would lose them.
            if is_emptied && has_only_declared_members(&self.sender, parent) {
                steps.push(Step::Drop {
                    path: parent.clone(),
                });
            }
        }
        steps
    }

    /// Matches the paths that correspond to each other and to no other path. A path within a
    /// matched one is skipped, since it moves with its parent.
    fn match_moved_properties<'a>(
        &self,
        sender_only: &[&'a Path],
        receiver_only: &[&'a Path],
    ) -> Vec<PropertyMove<'a>> {
        let mut moves: Vec<PropertyMove<'_>> = Vec::new();
        for &from in sender_only {
            let destinations: Vec<_> = receiver_only
                .iter()
                .copied()
                .filter(|to| self.is_moved_property(from, to))
                .collect();
            if let [to] = destinations[..]
                && sender_only
                    .iter()
                    .filter(|source| self.is_moved_property(source, to))
                    .count()
                    == 1
                && !moves.iter().any(|moved| from.is_within(moved.from))
            {
                moves.push(PropertyMove { from, to });
            }
        }
        moves
    }

    /// Whether the sender's `from` and the receiver's `to` are one property in different objects.
    fn is_moved_property(&self, from: &Path, to: &Path) -> bool {
        // `depth` counts the keys that lead to the object which contains both. There is none if the
        // property would move into or out of an array item or a map entry.
        let Some(depth) = from.find_common_depth(to) else {
            return false;
        };
        if from.get_parent_keys() == to.get_parent_keys() {
            return false;
        }
        let find_descriptions = || {
            (
                find_description_at(&self.sender, from),
                find_description_at(self.receiver, to),
            )
        };

        // `/page_size` and `/page/size` are the same words, split differently. Their last keys
        // differ for that reason, so only the descriptions can show a change of unit.
        if is_same_name(&from.keys()[depth..].concat(), &to.keys()[depth..].concat()) {
            let (sender_text, receiver_text) = find_descriptions();
            if !changes_meaning(("", sender_text), ("", receiver_text)) {
                return true;
            }
        }

        if !is_same_name(from.last(), to.last()) {
            return false;
        }
        let (sender_text, receiver_text) = find_descriptions();
        let overlap = compute_overlap(
            &BTreeSet::from_iter(split_words(sender_text)),
            &BTreeSet::from_iter(split_words(receiver_text)),
        );
        overlap.is_none_or(|overlap| overlap >= MIN_DESCRIPTION_OVERLAP)
            && !self.changes_meaning(from, to)
    }

    /// Inserts the sender's default before a move into a nested object, unless the receiver has the
    /// same default. After the move it could not be inserted, since that object may be absent.
    fn derive_default_before_move(&self, from: &Path, to: &Path) -> Option<Step> {
        if to.keys().len() <= from.keys().len() {
            return None;
        }
        let value = find_default_at(&self.sender, from).filter(|value| !value.is_null())?;
        let receiver_default = find_default_at(self.receiver, &to.parent())
            .and_then(|parent_default| parent_default.get(to.last()))
            .or_else(|| find_default_at(self.receiver, to));
        if receiver_default.is_some_and(|default| is_same_value(default, value)) {
            return None;
        }
        Some(Step::Default {
            path: from.clone(),
            value: value.clone(),
        })
    }
}
