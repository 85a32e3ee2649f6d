//! Derives the steps that the edits between two schemas call for. It never guesses a meaning: a
//! break that has no certain translation gets no step.
//!
//! Derivation runs in passes. Each pass applies the steps so far to the sender's schema, compares
//! the result with the receiver's, and adds the steps of the first strategy that has any:
//!
//! 1. Renamed properties (`moves`).
//! 2. Properties that moved into or out of a nested object (`moves`).
//! 3. Values that are represented differently (`values`).
//! 4. Defaults and constants that the receiver needs (`defaults`).
//!
//! A *step* transforms a value of the *sender's* schema into one for the *receiver's*. The sender
//! has the old schema for a request, and the new one for a result. The *image* of a schema under
//! steps is a schema that accepts every transformed value.
//!
//! An *edit* is one difference between two schemas, and a *break* is an edit that is not proved
//! compatible. The derived steps form an *adapter*, which lets the callers of one version of a tool
//! use another.

mod defaults;
mod moves;
mod values;

use serde_json::Value;

use super::{
    Path, Step, changes_meaning,
    image::{compute_image, remove_inapplicable_steps},
    query::{MAX_PATH_DEPTH, find_description_at},
};
use crate::{Change, Edit, SchemaMode, diff_schemas};

/// The maximum number of passes. Each pass sees a shared definition at only one of its uses, and a
/// recursive definition has infinitely many.
const MAX_PASSES: usize = 32;

/// The input of one pass.
struct DerivationPass<'a> {
    mode: SchemaMode,
    /// The sender's schema, after the steps of the earlier passes.
    sender: Value,
    receiver: &'a Value,
    /// The edits that remain between the two schemas.
    edits: Vec<Edit>,
}

/// Returns the steps that translate requests from `old` to `new`, or, if `mode` is
/// [`SchemaMode::Response`], results from `new` to `old`.
pub fn derive_steps(old: &Value, new: &Value, mode: SchemaMode) -> Vec<Step> {
    if old == new {
        return Vec::new();
    }
    let (original_sender, receiver) = mode.order_by_direction(old, new);

    let mut steps = Vec::new();
    for _ in 0..MAX_PASSES {
        let Ok(sender) = compute_image(original_sender, &steps) else {
            break;
        };
        let (old_schema, new_schema) = mode.order_by_direction(&sender, receiver);
        let edits = diff_schemas(old_schema, new_schema, mode).unwrap_or_default();
        let pass = DerivationPass {
            mode,
            sender,
            receiver,
            edits,
        };

        let new_steps = pass.derive_new_steps(&steps);
        if new_steps.is_empty() {
            break;
        }
        steps.extend(new_steps);
    }
    steps
}

impl DerivationPass<'_> {
    /// Returns the steps of the first strategy that has any which are applicable and new.
    fn derive_new_steps(&self, existing_steps: &[Step]) -> Vec<Step> {
        let strategies: [fn(&Self) -> Vec<Step>; 4] = [
            Self::derive_renames,
            Self::derive_moves,
            Self::derive_value_changes,
            Self::derive_defaults,
        ];
        for strategy in strategies {
            let mut steps = strategy(self);
            steps.retain(|step| {
                step.path().keys().len() <= MAX_PATH_DEPTH && !existing_steps.contains(step)
            });
            // The branches of a union can repeat an edit, and its step applies only once.
            remove_inapplicable_steps(&self.sender, &mut steps);
            if !steps.is_empty() {
                return steps;
            }
        }
        Vec::new()
    }

    /// Iterates over the path and change of each edit that is breaking or undecided.
    fn iter_breaks(&self) -> impl Iterator<Item = (Path, &Change)> {
        self.edits
            .iter()
            .filter(|edit| !edit.compatibility.is_compatible())
            .map(|edit| (Path::new(&edit.path), &edit.change))
    }

    /// Whether the receiver's property `to` probably means something other than the sender's
    /// `from`.
    fn changes_meaning(&self, from: &Path, to: &Path) -> bool {
        changes_meaning(
            (from.last(), find_description_at(&self.sender, from)),
            (to.last(), find_description_at(self.receiver, to)),
        )
    }
}
