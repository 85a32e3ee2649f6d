//! Derives the steps for the opposite direction, which a rollback needs.
//!
//! A *step* is one transformation of a JSON value, such as moving a member. The forward steps turn
//! a value of the *sender's* schema into one for the *receiver's*, and these two names keep that
//! meaning here. `compute_image` returns the schema of the values after some steps.
//!
//! A *rollback* returns a server to its previous version. `Step::Default` inserts a member if it is
//! absent, `Step::Set` always writes it, and `Step::Map` replaces particular values.
//! `map_path_forward` and `map_path_backward` follow a path through the moves of some steps.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Path, Step,
    image::{compute_image, remove_inapplicable_steps},
    query::{
        build_validator_at, collect_property_paths, declares_path, find_default_at,
        has_only_declared_members, list_values_at,
    },
};

/// Given `steps` from the schema `sender` to `receiver`, returns the steps from `receiver` to
/// `sender` that undo them. A step that cannot be undone with certainty is omitted.
pub fn reverse_steps(steps: &[Step], sender: &Value, receiver: &Value) -> Vec<Step> {
    let reverser = StepReverser {
        steps,
        sender,
        receiver,
    };
    // The defaults come first, because they use the receiver's paths, which the inverses change.
    // The inverses then undo the steps from the last to the first.
    let defaults = (0..steps.len()).filter_map(|index| reverser.reverse_default(index));
    let inverses = (0..steps.len())
        .rev()
        .filter_map(|index| reverser.invert_step(index));
    let mut reversed: Vec<_> = defaults.chain(inverses).collect();
    remove_inapplicable_steps(receiver, &mut reversed);

    let emptied_objects = reverser.find_emptied_objects(&reversed);
    reversed.extend(emptied_objects.into_iter().map(|path| Step::Drop { path }));
    reversed
}

/// The forward steps, and the schemas that they translate between.
struct StepReverser<'a> {
    steps: &'a [Step],
    sender: &'a Value,
    receiver: &'a Value,
}

impl StepReverser<'_> {
    /// If the step at `index` inserts the sender's default, the two schemas disagree on that
    /// default. The reverse direction must then insert the receiver's.
    fn reverse_default(&self, index: usize) -> Option<Step> {
        let Step::Default { path, .. } = &self.steps[index] else {
            return None;
        };
        let receiver_path = Step::map_path_forward(&self.steps[index + 1..], path)?;
        if !declares_path(
            self.sender,
            &Step::map_path_backward(&self.steps[..index], path),
        ) {
            return None;
        }
        let value =
            find_default_at(self.receiver, &receiver_path).filter(|value| !value.is_null())?;
        Some(Step::Default {
            path: receiver_path,
            value: value.clone(),
        })
    }

    /// Returns the inverse of the step at `index`, if it is certain to restore the original value.
    fn invert_step(&self, index: usize) -> Option<Step> {
        let step = &self.steps[index];
        match step {
            Step::Move { .. } | Step::Convert { .. } => step.inverse(),
            Step::Map { path, values } => self.invert_map(index, path, values),
            // A constant that only the receiver declares carries no information.
            Step::Set { path, .. }
                if list_values_at(self.receiver, path).is_some_and(|values| values.len() == 1)
                    && !declares_path(self.sender, path) =>
            {
                step.inverse()
            }
            _ => None,
        }
    }

    /// Inverts those `pairs` of the step at `index` whose replacement has only one possible origin.
    /// An *origin* is a value that the step turns into the replacement. A valid input that the step
    /// does not map is its own origin.
    fn invert_map(&self, index: usize, path: &Path, pairs: &[(Value, Value)]) -> Option<Step> {
        let input_schema = compute_image(self.sender, &self.steps[..index]).ok()?;
        let is_valid_input = build_validator_at(&input_schema, path);
        let has_unique_origin = |replacement: &Value| {
            let origin_count = pairs
                .iter()
                .filter(|(_, other)| other == replacement)
                .count();
            let is_itself_mapped = pairs.iter().any(|(original, _)| original == replacement);
            origin_count == 1 && (is_itself_mapped || !is_valid_input(replacement))
        };
        let values = pairs
            .iter()
            .filter(|(_, replacement)| has_unique_origin(replacement))
            .cloned()
            .collect();
        Step::Map {
            path: path.clone(),
            values,
        }
        .inverse()
    }

    /// Returns the objects that exist only in the receiver's schema, and that `reversed` moves
    /// every member out of.
    fn find_emptied_objects(&self, reversed: &[Step]) -> BTreeSet<Path> {
        let remaining_paths =
            collect_property_paths(&compute_image(self.receiver, reversed).unwrap_or_default());
        let mut parents: BTreeSet<_> = reversed
            .iter()
            .filter(|step| matches!(step, Step::Move { .. }))
            .map(|step| step.path().parent())
            .collect();
        parents.retain(|parent| {
            remaining_paths.contains(parent)
                && has_only_declared_members(self.receiver, parent)
                && !declares_path(self.sender, parent)
                && remaining_paths.iter().all(|path| path.parent() != *parent)
        });
        parents
    }
}
