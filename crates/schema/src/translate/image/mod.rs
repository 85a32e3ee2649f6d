//! Computes the *image* of a schema under steps: a schema that accepts every translated value.
//!
//! Where the effect of a step cannot be expressed exactly, the image accepts more values, never
//! fewer. A proof that another schema accepts every value of the image therefore holds for the real
//! values. A *step* is one transformation of a JSON value, such as moving a member.
//!
//! For each step, the rewriter descends along the step's path, and inlines references as it goes,
//! so that other uses of a definition are unaffected. At the end of the path it changes either the
//! members of an object (`members`) or the value itself (`values`).

mod members;
mod rewriter;
mod values;

use serde_json::Value;

use self::rewriter::{MAX_VISITS, SchemaRewriter};
use super::{Path, Step, declares_path, document::Document};

/// Why a step cannot be applied to a schema.
#[derive(Debug, PartialEq)]
pub enum StepError {
    /// The step reads this path, or writes into it, but the schema does not declare it.
    Undeclared(Path),
    /// The step would overwrite an existing value at this path.
    Overwrites(Path),
    /// Inlining the references on the step's path would make the schema too large.
    TooLarge,
}

/// Returns a schema that accepts every value which `steps` can produce from a value of `schema`.
///
/// # Errors
/// Returns the index of the first step that cannot be applied, and the reason.
pub fn compute_image(schema: &Value, steps: &[Step]) -> Result<Value, (usize, StepError)> {
    if steps.is_empty() {
        return Ok(schema.clone());
    }
    let mut document = Document::new(schema);
    let mut visit_count = 0;
    for (index, step) in steps.iter().enumerate() {
        apply_step(&mut document, step, &mut visit_count).map_err(|error| (index, error))?;
    }
    Ok(document.to_schema())
}

/// Removes each of `steps` that cannot be applied to `schema` after the steps before it.
pub(super) fn remove_inapplicable_steps(schema: &Value, steps: &mut Vec<Step>) {
    while let Err((index, _)) = compute_image(schema, steps) {
        steps.remove(index);
    }
}

/// Rewrites the root of `document`. `visit_count` accumulates over all steps of a list.
fn apply_step(
    document: &mut Document,
    step: &Step,
    visit_count: &mut usize,
) -> Result<(), StepError> {
    // `Default` and `Set` may create their member, so only its object must be declared.
    let required_path = match step {
        Step::Default { path, .. } | Step::Set { path, .. } => path.parent(),
        _ => step.path().clone(),
    };
    let is_declared = if document.definitions.is_empty() {
        declares_path(&document.root, &required_path)
    } else {
        declares_path(&document.to_schema(), &required_path)
    };
    if !is_declared {
        return Err(StepError::Undeclared(required_path));
    }

    let mut rewriter = SchemaRewriter::new(step, &document.definitions, visit_count);
    // The *affected keys* lead to the values that the step replaces, or to the objects whose
    // members it changes.
    rewriter.rewrite_below(&mut document.root, step.get_affected_keys());
    if rewriter.has_overwritten {
        return Err(StepError::Overwrites(
            step.destination().cloned().unwrap_or_default(),
        ));
    }
    if *visit_count > MAX_VISITS {
        return Err(StepError::TooLarge);
    }
    Ok(())
}
