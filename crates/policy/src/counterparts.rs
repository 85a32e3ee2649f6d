//! The distinct forms that one tool has across the revisions of the lock.
//!
//! A *revision* is an approved version of a server's catalog, and the *lock* records them. A *form*
//! is the tool's name and input schema in a revision, with the steps that translate arguments to
//! it.
//!
//! Idempotency checks translate a call into each form, to recognize it under any revision.
//!
//! An *entry* is the tool in one revision, and a *step* is one edit of its arguments, such as
//! moving one to a new name.

use serde_json::Value;
use toolkeel_contract::{Section, tool::get_input_schema};
use toolkeel_schema::translate::Step;

use crate::entry::CompiledEntry;

/// The same tool in one revision.
pub struct Counterpart {
    /// The index of the revision.
    pub revision: usize,
    /// The name of the tool in that revision.
    pub tool_name: String,
    /// The steps that translate arguments to that revision.
    pub argument_steps: Vec<Step>,
}

/// Returns the forms of `entry`: first that of its own revision, and then from newest to oldest.
/// Revisions that agree on the tool share one form.
pub fn get_counterparts(entry: &CompiledEntry) -> &[Counterpart] {
    entry
        .counterparts
        .get_or_init(|| compute_counterparts(entry))
}

fn compute_counterparts(entry: &CompiledEntry) -> Vec<Counterpart> {
    let history = &entry.contract.history;
    let newest_first = (0..history.revisions().len()).rev();
    let mut counterparts: Vec<(Counterpart, &Value)> = Vec::new();
    for revision in [entry.revision].into_iter().chain(newest_first) {
        let translation = history.compose_translation(entry.revision, revision, &entry.name);
        let tool_name = translation.target_name(&entry.name).to_owned();
        let Some(tool) = history
            .catalog(revision)
            .entries(Section::Tools)
            .get(&tool_name)
        else {
            continue;
        };

        let input_schema = get_input_schema(tool);
        let is_duplicate = counterparts.iter().any(|(existing, existing_schema)| {
            existing.tool_name == tool_name
                && existing.argument_steps == translation.argument_steps
                && *existing_schema == input_schema
        });
        if !is_duplicate {
            let counterpart = Counterpart {
                revision,
                tool_name,
                argument_steps: translation.argument_steps,
            };
            counterparts.push((counterpart, input_schema));
        }
    }
    counterparts
        .into_iter()
        .map(|(counterpart, _)| counterpart)
        .collect()
}
