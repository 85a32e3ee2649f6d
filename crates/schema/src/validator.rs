//! Wraps the `jsonschema` crate, which no other module uses. It validates calls and results, and
//! confirms each witness independently of this crate's solver.
//!
//! A *witness* is a value that the solver has generated to show a difference between two schemas.
//! The parser tolerates mistakes and mixed dialects, which the library would read differently. Such
//! a schema is not `is_standard`, and is compiled from a *standard document*: its parsed form,
//! written back as JSON Schema 2020-12.

use jsonschema::{
    error::ValidationErrorKind as LibraryErrorKind,
    json::{Json, JsonText},
};
use serde_json::{Value, json};

use crate::{
    SchemaMode,
    graph::Graph,
    parse::{ParsedSchema, parse_schema},
    write::{to_portable_pattern, write_standard_document},
};

/// A compiled schema, or `None` if the schema does not compile.
pub(crate) struct Validator(Option<jsonschema::Validator>);

/// Validates JSON text without building a value.
///
/// This is a fast path: text that it rejects may still be valid for a
/// [`LenientValidator`](crate::LenientValidator).
pub struct RawJsonValidator(Option<jsonschema::Validator<JsonText>>);

impl RawJsonValidator {
    /// Compiles `schema`. No `format` is asserted, and a pattern that does not compile is ignored.
    pub fn new(schema: &Value, mode: SchemaMode) -> Self {
        Self(compile_leniently(schema, mode))
    }

    /// Whether `text` is valid. It is not if it is not JSON, or if the schema did not compile.
    pub fn is_valid(&self, text: &str) -> bool {
        let Some(validator) = &self.0 else {
            return false;
        };
        JsonText::parse(text.as_bytes()).is_ok_and(|document| validator.is_valid(document.root()))
    }
}

/// One reason for which a value is invalid.
pub(crate) struct ValidationError {
    /// A JSON Pointer to the invalid part of the value.
    pub pointer: String,
    /// What is wrong with that part.
    pub kind: ValidationErrorKind,
}

/// The failures that lenient validation distinguishes.
pub(crate) enum ValidationErrorKind {
    /// The required property with this name is missing.
    MissingProperty(String),
    /// The object has these properties, which its schema does not allow.
    UndeclaredProperties(Vec<String>),
    /// No branch of a union matches. These are the errors of each branch.
    NoMatchingBranch(Vec<Vec<ValidationError>>),
    /// A pattern exceeded the backtracking limit, so the value may or may not be valid.
    Undecided,
    /// Any other failure, as a clause whose subject is "it". It quotes the schema, never the value.
    Other(String),
}

impl ValidationError {
    fn from_library_error(error: &jsonschema::ValidationError<'_>) -> Self {
        let kind = match error.kind() {
            LibraryErrorKind::Required { property } => {
                ValidationErrorKind::MissingProperty(property.as_str().unwrap_or("").to_owned())
            }
            LibraryErrorKind::AdditionalProperties { unexpected }
            | LibraryErrorKind::UnevaluatedProperties { unexpected } => {
                ValidationErrorKind::UndeclaredProperties(unexpected.clone())
            }
            LibraryErrorKind::AnyOf { context } | LibraryErrorKind::OneOfNotValid { context } => {
                let branch_errors = context
                    .iter()
                    .map(|errors| errors.iter().map(Self::from_library_error).collect());
                ValidationErrorKind::NoMatchingBranch(branch_errors.collect())
            }
            LibraryErrorKind::BacktrackLimitExceeded { .. } => ValidationErrorKind::Undecided,
            LibraryErrorKind::Enum { options } => {
                ValidationErrorKind::Other(format!("it must be one of {options}"))
            }
            LibraryErrorKind::PropertyNames { .. } => {
                ValidationErrorKind::Other("it has a key that is not allowed".to_owned())
            }
            _ => ValidationErrorKind::Other(error.masked_with("it").to_string()),
        };
        Self {
            pointer: error.instance_path().to_string(),
            kind,
        }
    }
}

/// Whether a validator asserts `format`.
#[derive(Clone, Copy, PartialEq)]
enum FormatCheck {
    Assert,
    Ignore,
}

impl Validator {
    /// Compiles a validator that confirms witnesses. It uses the document as written wherever
    /// possible, so that a bug in this crate's parser cannot confirm a wrong witness.
    pub fn new(graph: &Graph, schema: ParsedSchema<'_>) -> Self {
        let format_check = if schema.mode == SchemaMode::Standard {
            FormatCheck::Ignore
        } else {
            FormatCheck::Assert
        };
        if schema.is_standard
            && let Some(validator) = compile_schema(schema.source, format_check)
        {
            return Self(Some(validator));
        }
        Self(compile_schema(
            &write_standard_document(graph, schema.root),
            format_check,
        ))
    }

    /// Compiles a validator that asserts no `format` and ignores a pattern that does not compile.
    pub fn new_lenient(source: &Value, mode: SchemaMode) -> Self {
        Self(compile_leniently(source, mode))
    }

    /// Compiles `source` exactly as it is written, and asserts `format`.
    pub fn from_source(source: &Value) -> Self {
        Self(compile_schema(source, FormatCheck::Assert))
    }

    /// Compiles the schema `{keyword: argument}`, where `keyword` is `pattern` or `format`.
    pub fn for_keyword(keyword: &str, argument: &str) -> Self {
        // `to_portable_pattern` escapes a dash that only JavaScript reads as a literal, as in
        // `[\w-.]`.
        Self::from_source(&json!({keyword: to_portable_pattern(argument)}))
    }

    /// Returns why `value` is invalid. The list is empty if the schema did not compile.
    pub fn list_errors(&self, value: &Value) -> Vec<ValidationError> {
        match &self.0 {
            // Most values are valid, and `is_valid` is faster than collecting errors.
            Some(validator) if !validator.is_valid(value) => validator
                .iter_errors(value)
                .map(|error| ValidationError::from_library_error(&error))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Returns whether `value` is valid, or `None` if the schema did not compile.
    pub fn is_valid(&self, value: &Value) -> Option<bool> {
        Some(self.0.as_ref()?.is_valid(value))
    }
}

/// Compiles `source` as written if that has the intended meaning, or else its standard document
/// without the patterns that do not compile. No `format` is asserted.
fn compile_leniently<F: Json>(
    source: &Value,
    mode: SchemaMode,
) -> Option<jsonschema::Validator<F>> {
    let mut graph = Graph::new();
    let schema = parse_schema(&mut graph, source, mode).ok();
    if schema.is_none_or(|schema| schema.is_standard)
        && let Some(validator) = compile_schema(source, FormatCheck::Ignore)
    {
        return Some(validator);
    }

    // In the standard document, each pattern is a separate member of its definition's `allOf`.
    let mut document = write_standard_document(&graph, schema?.root);
    let parts = document["$defs"]
        .as_object_mut()?
        .values_mut()
        .filter_map(|definition| definition.get_mut("allOf")?.as_array_mut())
        .flatten();
    for part in parts {
        if part.get("pattern").is_some() && compile_schema::<F>(part, FormatCheck::Ignore).is_none()
        {
            *part = true.into();
        }
    }
    compile_schema(&document, FormatCheck::Ignore)
}

fn compile_schema<F: Json>(
    schema: &Value,
    format_check: FormatCheck,
) -> Option<jsonschema::Validator<F>> {
    jsonschema::options_for::<F>()
        .offline()
        .should_validate_formats(format_check == FormatCheck::Assert)
        .build(schema)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_validator_checks_text_against_the_schema() {
        let validator = RawJsonValidator::new(&json!({"required": ["id"]}), SchemaMode::Response);
        assert!(validator.is_valid(r#"{"id": 1}"#));
        assert!(!validator.is_valid("{}"));
    }

    #[test]
    fn raw_validator_rejects_text_that_is_not_json() {
        assert!(!RawJsonValidator::new(&json!({}), SchemaMode::Response).is_valid("{"));
    }

    #[test]
    fn lenient_validator_ignores_only_the_pattern_that_does_not_compile() {
        let schema = json!({"type": "string", "pattern": "("});
        let validator = Validator::new_lenient(&schema, SchemaMode::Response);
        assert_eq!(validator.is_valid(&json!("a")), Some(true));
        assert_eq!(validator.is_valid(&json!(1)), Some(false));
    }
}
