//! Checks one list of steps against the schemas that it translates between.
//!
//! A *step* is one edit of a JSON value, with which an adapter translates between an old and a new
//! *revision* (an approved catalog). A *break* is a breaking finding, and a list of steps is
//! *unsound* if it introduces one.
//!
//! The *source* schema describes the values before the steps, and the *target* schema those after
//! them. For arguments, the source is the old input schema. For results, it is the new output
//! schema. A *witness* is a valid source value that demonstrates an error.
//!
//! `Map` replaces listed values, `Convert` changes a type, `Default` inserts an absent member, and
//! `Set` always writes one. `compute_image` returns the schema of the values that steps produce. As
//! a constraint for a witness, `{}` requires any value at the path, and `ABSENT` requires none.

use std::{borrow::Cow, cell::LazyCell, fmt};

use serde_json::{Value, json};
use toolkeel_schema::{
    LenientValidator, SchemaMode, generate_sample, is_same_value,
    translate::{
        Path, Step, StepError, build_validator_at, compute_image, declares_path, find_default_at,
        generate_example,
    },
};

use crate::{
    Finding,
    message::truncate_value,
    rules::{
        request::{ARGUMENT_TYPE_CHANGED, REQUIRED_ARGUMENT_ADDED},
        response::{RESULT_FIELD_REMOVED, RESULT_TYPE_CHANGED},
    },
};

/// The constraint that makes [`generate_example`] omit the value at a path.
const ABSENT: Value = Value::Bool(false);

/// One of the two lists of steps in a translation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    /// From the old arguments to the new ones.
    Arguments,
    /// From the new result to the old one.
    Results,
}

/// Identifies a step of a translation.
#[derive(Clone, Copy)]
pub(super) struct StepPosition {
    pub direction: Direction,
    pub index: usize,
}

impl fmt::Display for StepPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = match self.direction {
            Direction::Arguments => "arguments",
            Direction::Results => "results",
        };
        write!(formatter, "step {} of `{key}`", self.index + 1)
    }
}

/// The reason why the translation of a tool is unsound.
pub(super) struct AdapterError {
    /// The step that is at fault, or `None` if the tool itself is missing.
    pub step: Option<StepPosition>,
    /// The reason. If there is a step, it completes a sentence whose subject is the step.
    pub message: String,
    /// A call or result that demonstrates the error.
    pub witness: Option<Value>,
}

/// A list of steps, with the schemas that it translates between.
pub(super) struct StepChecker<'a> {
    pub direction: Direction,
    pub source_schema: &'a Value,
    pub target_schema: &'a Value,
    pub steps: &'a [Step],
}

/// The checks.
impl StepChecker<'_> {
    /// Converts the error of a step that cannot be applied to the source schema.
    pub fn explain_step_error(&self, index: usize, error: StepError) -> AdapterError {
        match error {
            StepError::Undeclared(path) => {
                let message = format!("reads {path}, which the source schema does not declare");
                self.build_error(index, message, None)
            }
            StepError::Overwrites(path) => {
                let witness = self.find_witness(index, &path, json!({}));
                self.build_error(index, format!("overwrites the value at {path}"), witness)
            }
            StepError::TooLarge => {
                let message = "applies to too large a part of the schema to be verified";
                self.build_error(index, message.to_owned(), None)
            }
        }
    }

    /// Checks that every step writes only what the target schema declares and accepts.
    pub fn check_steps(&self) -> Result<(), AdapterError> {
        for (index, step) in self.steps.iter().enumerate() {
            let Some(final_path) = self.find_final_destination(index) else {
                continue;
            };
            self.check_destination_is_declared(index, &final_path)?;
            self.check_written_values(index, &final_path)?;
            match step {
                Step::Map { path, values } => self.check_mapped_values(index, path, values)?,
                Step::Default { path, value } => {
                    self.check_default(index, path, value, &final_path)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the path at which the value that a step writes is after all later steps, or `None`
    /// if the step writes nothing or the value is dropped.
    fn find_final_destination(&self, index: usize) -> Option<Path> {
        Step::map_path_forward(&self.steps[index + 1..], self.steps[index].destination()?)
    }

    fn check_destination_is_declared(
        &self,
        index: usize,
        final_path: &Path,
    ) -> Result<(), AdapterError> {
        if declares_path(self.target_schema, final_path) {
            return Ok(());
        }
        // An undeclared object is harmless if a later step moves its members out.
        let is_unpacked_later = self.steps[index + 1..]
            .iter()
            .any(|later| matches!(later, Step::Move { from, .. } if from.is_within(final_path)));
        if is_unpacked_later {
            return Ok(());
        }

        let step = &self.steps[index];
        let writes_constant = matches!(step, Step::Default { .. } | Step::Set { .. });
        let constraint = if writes_constant { ABSENT } else { json!({}) };
        let witness = self.find_witness(index, step.path(), constraint);
        let message = format!("writes {final_path}, which the target schema does not declare");
        Err(self.build_error(index, message, witness))
    }

    /// Checks that the target schema accepts each constant that the step writes.
    fn check_written_values(&self, index: usize, final_path: &Path) -> Result<(), AdapterError> {
        let step = &self.steps[index];
        // Each constant is paired with a constraint for the inputs that make the step write it.
        let constants = match step {
            Step::Map { values, .. } => values
                .iter()
                .map(|(input, output)| (json!({"enum": [input]}), output))
                .collect(),
            Step::Default { value, .. } | Step::Set { value, .. } => vec![(ABSENT, value)],
            _ => Vec::new(),
        };
        // If a later step may rewrite the constant, a witness is translated through all steps, and
        // its final value is checked instead.
        let is_modified_later = affects_path(&self.steps[index + 1..], step.path());
        let is_accepted = build_validator_at(self.target_schema, final_path);

        for (constraint, constant) in constants {
            // Finding a witness is expensive, so it is done only if one is needed.
            let witness = LazyCell::new(|| self.find_witness(index, step.path(), constraint));
            let translated_witness = if is_modified_later {
                witness
                    .as_ref()
                    .map(|witness| self.translate_value(witness))
            } else {
                None
            };
            let final_values = match &translated_witness {
                Some(translated) => final_path.find_values(translated),
                None => vec![constant],
            };

            if let Some(rejected) = final_values.into_iter().find(|value| !is_accepted(value)) {
                let rejected = truncate_value(rejected);
                let message = format!("writes {rejected}, which {final_path} does not accept");
                return Err(self.build_error(index, message, witness.clone()));
            }
        }
        Ok(())
    }

    /// Checks that each input value of a `map` step can occur at `path`.
    fn check_mapped_values(
        &self,
        index: usize,
        path: &Path,
        values: &[(Value, Value)],
    ) -> Result<(), AdapterError> {
        let schema = self.compute_schema_before(index);
        let is_possible = build_validator_at(&schema, path);
        if let Some((input, _)) = values.iter().find(|(input, _)| !is_possible(input)) {
            let message = format!(
                "maps {}, which is not a valid value of {path}",
                truncate_value(input)
            );
            return Err(self.build_error(index, message, None));
        }
        Ok(())
    }

    /// Checks that a `default` step preserves the default that the source schema has for `path`.
    fn check_default(
        &self,
        index: usize,
        path: &Path,
        value: &Value,
        final_path: &Path,
    ) -> Result<(), AdapterError> {
        let schema = self.compute_schema_before(index);
        let Some(source_default) =
            find_default_at(&schema, path).filter(|default| !default.is_null())
        else {
            return Ok(());
        };
        if !is_same_value(source_default, value) {
            let message = format!(
                "sets the default {}, but the source schema's default for {path} is {}",
                truncate_value(value),
                truncate_value(source_default)
            );
            return Err(self.build_error(index, message, self.find_witness(index, path, ABSENT)));
        }

        // If an earlier step moved the value into an object, that object may not exist when the
        // value is omitted, and then the default is not applied.
        let source_path = Step::map_path_backward(&self.steps[..index], path);
        if source_path.keys().len() < path.keys().len()
            && let Some(witness) =
                generate_example(self.source_schema, self.mode(), &source_path, ABSENT)
            && final_path
                .find_values(&self.translate_value(&witness))
                .is_empty()
        {
            let message = format!(
                "sets no default when {} is absent; put it before the `move` step",
                path.parent()
            );
            return Err(self.build_error(index, message, Some(witness)));
        }
        Ok(())
    }

    /// Returns a schema that describes the step's path just before the step is applied. That is
    /// the source schema, unless an earlier step affects the path.
    fn compute_schema_before(&self, index: usize) -> Cow<'_, Value> {
        let earlier_steps = &self.steps[..index];
        let path = self.steps[index].path();
        let source_path = Step::map_path_backward(earlier_steps, path);
        if source_path != *path || affects_path(earlier_steps, &source_path) {
            Cow::Owned(compute_image(self.source_schema, earlier_steps).unwrap_or_default())
        } else {
            Cow::Borrowed(self.source_schema)
        }
    }

    /// Checks a break that remains after translation. It is an error if a step causes the break,
    /// or fails in its purpose of resolving it. Otherwise the finding is returned, with the path
    /// and the witness of the old revision.
    ///
    /// `existing_breaks` are the breaks that the two schemas have if no step is applied.
    pub fn check_residual_break(
        &self,
        finding: Finding,
        existing_breaks: &[Finding],
    ) -> Result<Finding, AdapterError> {
        let path = Path::new(&finding.path);
        // A translated result already has the old revision's paths, and a translated call does not.
        let old_path = match self.direction {
            Direction::Arguments => Step::map_path_backward(self.steps, &path).to_string(),
            Direction::Results => path.to_string(),
        };
        let is_existing = existing_breaks.iter().any(|existing| {
            existing.rule.id == finding.rule.id
                && (existing.path == old_path || existing.path == finding.path)
        });
        let find_source_witness = || self.find_source_value(self.steps, finding.witness.as_ref()?);

        if let Some(index) = self.find_responsible_step(&finding, &path, is_existing) {
            let message = format!("leaves a breaking change: {}", finding.message);
            return Err(self.build_error(index, message, find_source_witness()));
        }
        let witness = match self.direction {
            Direction::Arguments => find_source_witness(),
            Direction::Results => finding.witness.clone(),
        };
        Ok(Finding {
            path: old_path,
            witness,
            ..finding
        })
    }

    /// Returns the index of the last step that is responsible for the break `finding` at `path`.
    fn find_responsible_step(
        &self,
        finding: &Finding,
        path: &Path,
        is_existing: bool,
    ) -> Option<usize> {
        // A step is not responsible for a mismatch that only `null` demonstrates.
        let has_non_null_value = |witness: &Value| {
            path.find_values(witness)
                .iter()
                .any(|value| !value.is_null())
        };
        let has_wrong_type = finding
            .rule
            .is_one_of(&[&ARGUMENT_TYPE_CHANGED, &RESULT_TYPE_CHANGED])
            && finding.witness.as_ref().is_some_and(has_non_null_value);
        let is_missing = finding
            .rule
            .is_one_of(&[&REQUIRED_ARGUMENT_ADDED, &RESULT_FIELD_REMOVED]);

        (0..self.steps.len()).rfind(|&index| {
            let writes_wrong_type =
                has_wrong_type && self.find_final_destination(index).as_ref() == Some(path);
            match &self.steps[index] {
                // Resolving a type mismatch is the purpose of a conversion.
                Step::Convert { .. } => writes_wrong_type,
                // The step removes a value that the target schema needs.
                Step::Move {
                    from: removed_path, ..
                }
                | Step::Drop { path: removed_path }
                    if is_missing =>
                {
                    !is_existing && removed_path == path
                }
                // Any other step is responsible only for a mismatch that it introduces.
                _ => writes_wrong_type && !is_existing,
            }
        })
    }
}

/// The construction of witnesses.
impl StepChecker<'_> {
    fn mode(&self) -> SchemaMode {
        match self.direction {
            Direction::Arguments => SchemaMode::Request,
            Direction::Results => SchemaMode::Response,
        }
    }

    /// Builds the error for a step. If `witness` is `None`, any valid source value is used.
    fn build_error(&self, index: usize, message: String, witness: Option<Value>) -> AdapterError {
        AdapterError {
            step: Some(StepPosition {
                direction: self.direction,
                index,
            }),
            message,
            witness: witness.or_else(|| generate_sample(self.source_schema, self.mode())),
        }
    }

    fn translate_value(&self, value: &Value) -> Value {
        let mut translated = value.clone();
        for step in self.steps {
            step.apply(&mut translated);
        }
        translated
    }

    /// Finds a source value whose part at `path` satisfies the schema `constraint` when the value
    /// reaches the step `index`.
    fn find_witness(&self, index: usize, path: &Path, constraint: Value) -> Option<Value> {
        let earlier_steps = &self.steps[..index];
        let schema = compute_image(self.source_schema, earlier_steps).ok()?;
        let example = generate_example(&schema, self.mode(), path, constraint)?;
        self.find_source_value(earlier_steps, &example)
    }

    /// Finds a valid source value that `steps` turn into `translated`.
    ///
    /// A value that equals a default may have been sent or filled in, so both cases are tried.
    fn find_source_value(&self, steps: &[Step], translated: &Value) -> Option<Value> {
        let validator = LenientValidator::new(self.source_schema, self.mode());
        [true, false]
            .into_iter()
            .map(|keeps_defaults| self.undo_steps(steps, translated, keeps_defaults))
            .find(|value| is_fully_declared(&validator, value))
    }

    /// Applies the inverse of each step, in reverse order.
    fn undo_steps(&self, steps: &[Step], translated: &Value, keeps_defaults: bool) -> Value {
        let mut value = translated.clone();
        for step in steps.iter().rev() {
            if keeps_defaults && matches!(step, Step::Default { .. }) {
                continue;
            }
            if let Some(inverse) = step.inverse() {
                inverse.apply(&mut value);
            }

            // If the step created the object around its destination, that object is now empty.
            if let Some(parent) = step.destination().map(Path::parent)
                && !declares_path(self.source_schema, &Step::map_path_backward(steps, &parent))
                && parent
                    .find_values(&value)
                    .iter()
                    .all(|object| **object == json!({}))
            {
                Step::Drop { path: parent }.apply(&mut value);
            }
        }
        value
    }
}

/// Returns whether `value` is valid, and has no property that the schema does not declare.
pub(crate) fn is_fully_declared(validator: &LenientValidator, value: &Value) -> bool {
    if validator.validate(value).is_err() {
        return false;
    }
    let (_, unknown_property) = validator.collect_usage(value);
    unknown_property.is_none()
}

/// Returns whether any of `steps` operates on `path`, on an ancestor of it or on a descendant.
fn affects_path(steps: &[Step], path: &Path) -> bool {
    steps
        .iter()
        .any(|step| step.path().is_within(path) || path.is_within(step.path()))
}
