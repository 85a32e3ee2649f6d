//! Adapters, which translate calls from one revision of a catalog to another, and results back.
//!
//! A *catalog* is what a server lists, and a *revision* is an approved version of it. A *step* is
//! one edit of a JSON value, such as moving a member or converting its type.
//!
//! A *break* is a breaking finding. An adapter *resolves* a break if no translated call is affected
//! by it. An adapter is *sound* if its steps introduce no break of their own.

mod coverage;
mod derive;
mod residual;
mod soundness;
mod step_check;
mod table;

use std::collections::BTreeMap;

use toolkeel_schema::{
    Digest,
    translate::{Step, reverse_steps},
};

pub(crate) use self::step_check::is_fully_declared;
pub use self::{
    coverage::AdapterCoverage,
    residual::{ResidualBreaks, StepFailure},
};
use crate::{Catalog, Location, tool::get_input_schema};

/// The translations of all tools from one revision to another.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// A digest of the revision that callers use.
    pub from: Digest,
    /// A digest of the revision that calls are translated to.
    pub to: Digest,
    /// The translation of each tool that needs one, by its old name.
    pub tools: BTreeMap<String, Translation>,
    /// Where the project's files define the adapter.
    pub location: Option<Location>,
}

/// What an adapter does for one tool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Translation {
    /// The tool's new name, if it was renamed.
    pub rename: Option<String>,
    /// The steps that turn the old arguments into the new ones.
    pub argument_steps: Vec<Step>,
    /// The steps that turn the new result into the old one.
    pub result_steps: Vec<Step>,
}

impl Translation {
    /// The translation that changes nothing.
    pub const IDENTITY: &Self = &Self {
        rename: None,
        argument_steps: Vec::new(),
        result_steps: Vec::new(),
    };

    /// Returns the new name of the tool that was called `old_name`.
    pub fn target_name<'a>(&'a self, old_name: &'a str) -> &'a str {
        self.rename.as_deref().unwrap_or(old_name)
    }

    /// Appends `next`, which starts at the revision at which this translation ends.
    pub(crate) fn compose(self, next: &Self) -> Self {
        Self {
            rename: next.rename.clone().or(self.rename),
            argument_steps: [self.argument_steps, next.argument_steps.clone()].concat(),
            // A result passes through the revisions in the opposite direction.
            result_steps: [next.result_steps.clone(), self.result_steps].concat(),
        }
    }
}

impl Adapter {
    /// Returns the translation for the tool with this old name, which may be the identity.
    pub fn get_translation(&self, tool: &str) -> &Translation {
        self.tools.get(tool).unwrap_or(Translation::IDENTITY)
    }

    /// Builds the adapter for the opposite direction: for callers of the revision `new`, while the
    /// server runs the revision `old`.
    pub fn to_reversed(&self, old: &Catalog, new: &Catalog) -> Self {
        let mut tools = BTreeMap::new();
        for (old_name, translation) in &self.tools {
            let new_name = translation.target_name(old_name);
            let (Some(old_tool), Some(new_tool)) =
                (old.tools().get(old_name), new.tools().get(new_name))
            else {
                continue;
            };

            // A rename has no unique inverse if several tools have the same new name, or if the
            // old revision already has a tool with that name.
            let is_shared_target = self.tools.iter().any(|(other_name, other)| {
                other_name != old_name && other.target_name(other_name) == new_name
            });
            let is_existing_target = new_name != old_name && old.tools().contains_key(new_name);
            if is_shared_target || is_existing_target {
                continue;
            }

            let reversed = Translation {
                rename: translation.rename.is_some().then(|| old_name.clone()),
                // `reverse_steps` omits each step that cannot be undone with certainty.
                argument_steps: reverse_steps(
                    &translation.argument_steps,
                    get_input_schema(old_tool),
                    get_input_schema(new_tool),
                ),
                result_steps: reverse_steps(
                    &translation.result_steps,
                    &new_tool["outputSchema"],
                    &old_tool["outputSchema"],
                ),
            };
            tools.insert(new_name.to_owned(), reversed);
        }
        Self {
            from: self.to,
            to: self.from,
            tools,
            location: None,
        }
    }
}
