//! Validates calls and results at run time, as leniently as real servers require.
//!
//! The standard validator runs first. If it reports errors, each one is looked up in an `index`
//! of the schema, and those that real servers tolerate are discarded. The same index shows which
//! parts of the schema a value uses (`usage`).
//!
//! A *path* here is a JSON Pointer with `*` for each array index and undeclared key. It contains
//! only names from the schema, so it can be logged without disclosing anything from the value.
//!
//! An object is *closed* if its schema forbids undeclared keys.

mod index;
mod usage;

use serde_json::Value;

use self::index::{IndexIds, SchemaIndex};
pub use self::usage::{AppliedDefault, ArgumentUsage, UnknownProperty};
use crate::{
    SchemaMode, escape_pointer, is_same_value,
    json::remove_member,
    unescape_pointer,
    validator::{ValidationError, ValidationErrorKind, Validator},
};

/// Validates values against one schema.
///
/// A property that has a default may be omitted or equal that default, whatever else its schema
/// says. No `format` is asserted, and a pattern that does not compile is ignored. A schema that
/// does not compile at all accepts every value.
pub struct LenientValidator {
    validator: Validator,
    index: SchemaIndex,
}

/// Why a value is invalid. It quotes the schema, and never the value.
#[derive(Debug)]
pub struct Violation {
    /// A JSON Pointer to the invalid part, with `*` for each array index and undeclared key.
    pub path: String,
    /// What is wrong with that part, as a clause whose subject is "it".
    pub message: String,
}

/// A property that a closed object does not declare.
struct UndeclaredProperty {
    object_pointer: String,
    name: String,
}

/// What to do about a property that a closed object does not declare.
#[derive(Clone, Copy, PartialEq)]
enum UndeclaredPolicy {
    Reject,
    Strip,
}

/// What the schema says about the location of a validation error.
struct ErrorLocation {
    path: String,
    ids: IndexIds,
    /// Whether the invalid value, or a value that contains it, equals its default.
    is_within_default: bool,
}

impl LenientValidator {
    /// Compiles and indexes `schema`.
    pub fn new(schema: &Value, mode: SchemaMode) -> Self {
        Self {
            validator: Validator::new_lenient(schema, mode),
            index: SchemaIndex::new(schema),
        }
    }

    /// Validates `value`, and returns the first violation.
    pub fn validate(&self, value: &Value) -> Result<(), Violation> {
        self.filter_errors(
            value,
            self.validator.list_errors(value),
            UndeclaredPolicy::Reject,
        )?;
        Ok(())
    }

    /// Validates `value`, but removes the properties that closed objects do not declare instead
    /// of rejecting them. Returns whether it removed any.
    pub fn strip_undeclared(&self, value: &mut Value) -> Result<bool, Violation> {
        let errors = self.validator.list_errors(value);
        let undeclared = self.filter_errors(value, errors, UndeclaredPolicy::Strip)?;
        for property in &undeclared {
            if let Some(object) = value.pointer_mut(&property.object_pointer) {
                remove_member(object, &property.name);
            }
        }
        Ok(!undeclared.is_empty())
    }

    /// Returns the first of `errors` that is not tolerated, or else the properties to strip.
    fn filter_errors(
        &self,
        root: &Value,
        errors: Vec<ValidationError>,
        policy: UndeclaredPolicy,
    ) -> Result<Vec<UndeclaredProperty>, Violation> {
        let mut undeclared = Vec::new();
        for ValidationError { pointer, kind } in errors {
            let ErrorLocation {
                mut path,
                ids,
                is_within_default,
            } = self.locate_error(root, &pointer);
            if is_within_default {
                continue;
            }

            let message = match kind {
                // A pattern exceeded the regex backtracking limit, so the value may be valid.
                ValidationErrorKind::Undecided => continue,
                ValidationErrorKind::MissingProperty(name) => {
                    // The property has no value. `null` is a placeholder that excludes no branch of
                    // a union.
                    let property_ids = self.index.find_for_member(&ids, &name, &Value::Null);
                    if self.index.find_default(&property_ids).is_some() {
                        continue;
                    }
                    path.extend(["/", &escape_pointer(&name)]);
                    "it is required, and missing".to_owned()
                }
                ValidationErrorKind::UndeclaredProperties(names)
                    if policy == UndeclaredPolicy::Strip =>
                {
                    for name in names {
                        undeclared.push(UndeclaredProperty {
                            object_pointer: pointer.clone(),
                            name,
                        });
                    }
                    continue;
                }
                ValidationErrorKind::UndeclaredProperties(_) => {
                    "it has a key that is not allowed there".to_owned()
                }
                ValidationErrorKind::NoMatchingBranch(branch_errors) => {
                    undeclared.extend(self.select_best_branch(
                        root,
                        branch_errors,
                        policy,
                        path,
                    )?);
                    continue;
                }
                ValidationErrorKind::Other(message) => message,
            };
            return Err(Violation { path, message });
        }
        Ok(undeclared)
    }

    /// Follows `pointer` through the value `root` and the index together.
    fn locate_error(&self, root: &Value, pointer: &str) -> ErrorLocation {
        let mut value = root;
        let mut ids = self.index.find_for_root(root);
        let mut path = String::new();
        let mut is_within_default = false;

        for segment in pointer.split('/').skip(1).map(unescape_pointer) {
            if value.is_array()
                && let Ok(item_index) = segment.parse::<usize>()
            {
                value = &value[item_index];
                path.push_str("/*");
                ids = self.index.find_for_item(&ids, item_index, value);
            } else {
                value = &value[&segment];
                if self.index.declares_property(&ids, &segment) {
                    path.extend(["/", &escape_pointer(&segment)]);
                } else {
                    path.push_str("/*");
                }
                ids = self.index.find_for_member(&ids, &segment, value);
            }
            let default = self.index.find_default(&ids);
            is_within_default |= default.is_some_and(|default| is_same_value(default, value));
        }
        ErrorLocation {
            path,
            ids,
            is_within_default,
        }
    }

    /// Among the branches of the union at `path` whose errors are all tolerated, selects the one
    /// that strips the fewest properties. If there is none, the error describes the closest branch.
    fn select_best_branch(
        &self,
        root: &Value,
        mut branch_errors: Vec<Vec<ValidationError>>,
        policy: UndeclaredPolicy,
        path: String,
    ) -> Result<Vec<UndeclaredProperty>, Violation> {
        // The branch with the fewest errors is the closest, so its violation is preferred.
        branch_errors.sort_by_key(Vec::len);
        let mut tolerated_branches = Vec::new();
        let mut violations = Vec::new();
        for errors in branch_errors {
            match self.filter_errors(root, errors, policy) {
                Ok(undeclared) => tolerated_branches.push(undeclared),
                Err(violation) => violations.push(violation),
            }
        }
        if let Some(undeclared) = tolerated_branches.into_iter().min_by_key(Vec::len) {
            return Ok(undeclared);
        }

        // A branch that fails only inside the value is probably the one that the sender intended.
        if let Some(index) = violations
            .iter()
            .position(|violation| violation.path != path)
        {
            return Err(violations.swap_remove(index));
        }
        let messages: Vec<_> = violations
            .into_iter()
            .map(|violation| violation.message)
            .collect();
        Err(Violation {
            path,
            message: messages.join(", and "),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_validator(schema: &Value) -> LenientValidator {
        LenientValidator::new(schema, SchemaMode::Request)
    }

    #[test]
    fn validate_allows_omitting_a_required_property_that_has_a_default() {
        let schema = json!({"properties": {"a": {"default": 1}, "b": {}}, "required": ["a", "b"]});
        let validator = build_validator(&schema);
        assert!(validator.validate(&json!({"b": 1})).is_ok());
        assert_eq!(validator.validate(&json!({"a": 1})).unwrap_err().path, "/b");
    }

    #[test]
    fn validate_allows_an_invalid_value_that_equals_the_default() {
        let schema = json!({"properties": {"limit": {"type": "integer", "default": null}}});
        let validator = build_validator(&schema);
        assert!(validator.validate(&json!({"limit": null})).is_ok());
        assert!(validator.validate(&json!({"limit": "all"})).is_err());
    }

    #[test]
    fn violation_contains_no_key_or_value_from_the_input() {
        let schema = json!({"additionalProperties": {"items": {"type": "integer"}}});
        let violation = build_validator(&schema)
            .validate(&json!({"key": ["secret"]}))
            .unwrap_err();
        assert_eq!(violation.path, "/*/*");
        assert_eq!(violation.message, r#"it is not of type "integer""#);
    }

    #[test]
    fn strip_undeclared_uses_the_branch_that_removes_the_fewest_properties() {
        let schema = json!({"anyOf": [
            {"properties": {"a": {}}, "additionalProperties": false},
            {"properties": {"a": {}, "b": {}}, "additionalProperties": false},
        ]});
        let mut value = json!({"a": 1, "b": 2, "c": 3});
        assert!(
            build_validator(&schema)
                .strip_undeclared(&mut value)
                .unwrap()
        );
        assert_eq!(value, json!({"a": 1, "b": 2}));
    }
}
