//! Rewrites a schema for a step that replaces the value itself: [`Step::Map`] or [`Step::Convert`].
//!
//! A *step* is one transformation of a JSON value. The result is the schema's *image*: a schema
//! that accepts every value that the step can produce, and possibly more.
//!
//! `Map` replaces the listed values, and `Convert` changes the type of a value where that loses no
//! information. Both leave every other value unchanged.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::rewriter::SchemaRewriter;
use crate::{
    Inclusion, check_subset,
    json::{as_list, remove_member},
    to_canonical_json,
    translate::{
        ConversionType, Path, Step,
        document::has_only_annotations_beside,
        query::{enumerate_values, find_default_at},
    },
};

/// The canonical text of a non-negative integer.
const UNSIGNED_INTEGER_PATTERN: &str = "^(0|[1-9][0-9]*)$";

/// The canonical text of any integer.
const SIGNED_INTEGER_PATTERN: &str = "^(0|-?[1-9][0-9]*)$";

/// Returns the only one of `schemas`, or else their `anyOf`.
pub(super) fn build_any_of(mut schemas: Vec<Value>) -> Value {
    if schemas.len() == 1 {
        schemas.remove(0)
    } else {
        json!({"anyOf": schemas})
    }
}

/// Returns a function that applies `step` to one affected value.
fn build_translator(step: &Step) -> impl Fn(Value) -> Value {
    // A linear search for each value would be too slow for a long list. The order is reversed, so
    // that the first pair for a value wins.
    let mut replacements = HashMap::new();
    if let Step::Map { values, .. } = step {
        replacements.extend(
            values
                .iter()
                .rev()
                .map(|(original, replacement)| (to_canonical_json(original), replacement)),
        );
    }
    move |mut value| {
        if replacements.is_empty() {
            // The empty list of keys applies the step to `value` itself.
            step.apply_below(&[], &mut value);
            return value;
        }
        replacements
            .get(&to_canonical_json(&value))
            .map_or(value, |&replacement| replacement.clone())
    }
}

impl SchemaRewriter<'_> {
    /// Replaces `schema` with the schema of the translated values. It keeps the description, and
    /// translates the default.
    pub(super) fn replace_values(&mut self, schema: &mut Value) {
        let translate = build_translator(self.step);
        let standalone = self.to_standalone_schema(schema);
        let description = schema.get("description").cloned();
        let default = find_default_at(&standalone, &Path::default())
            .cloned()
            .map(&translate);

        let mut original = schema.take();
        remove_member(&mut original, "default");
        // A finite set of values is translated one by one. Otherwise the image of a `Map` keeps the
        // original schema, for the values that it does not list.
        *schema = match (enumerate_values(&standalone), self.step) {
            (Some(values), _) => {
                let mut translated: Vec<_> = values.into_iter().map(&translate).collect();
                let mut distinct_texts = HashSet::new();
                translated.retain(|value| distinct_texts.insert(to_canonical_json(value)));
                json!({"enum": translated})
            }
            (None, Step::Convert { from, to, .. }) => {
                build_any_of(self.convert_schema(original, *from, *to))
            }
            (None, Step::Map { values, .. }) => {
                let replacements: Vec<_> =
                    values.iter().map(|(_, replacement)| replacement).collect();
                json!({"anyOf": [original, {"enum": replacements}]})
            }
            (None, _) => original,
        };

        if let Some(default) = default {
            schema["default"] = default;
        }
        if let Some(description) = description {
            schema["description"] = description;
        }
    }

    /// Returns the branches of the image of `schema` under a conversion. A schema without a `type`
    /// gives one unconstrained branch.
    fn convert_schema(
        &mut self,
        mut schema: Value,
        from: ConversionType,
        to: ConversionType,
    ) -> Vec<Value> {
        let branches: Vec<_> = self.with_inlined(&mut schema, |rewriter, schema| {
            let union_keyword = ["anyOf", "oneOf"].into_iter().find(|keyword| {
                schema[keyword].is_array() && has_only_annotations_beside(schema, keyword)
            });
            if let Some(keyword) = union_keyword {
                let union_branches = as_list(&schema[keyword]).iter();
                return union_branches
                    .flat_map(|branch| rewriter.convert_schema(branch.clone(), from, to))
                    .collect();
            }

            let type_names = schema.get("type").map(as_list).unwrap_or_default();
            type_names
                .iter()
                .flat_map(|type_name| convert_one_type(schema, type_name, from, to))
                .collect()
        });
        if branches.is_empty() {
            vec![json!({})]
        } else {
            branches
        }
    }
}

/// Returns the branches of the image of those values of `schema` that have the type `type_name`.
fn convert_one_type(
    schema: &Value,
    type_name: &Value,
    from: ConversionType,
    to: ConversionType,
) -> Vec<Value> {
    let mut restricted = schema.clone();
    restricted["type"] = type_name.clone();
    match (type_name.as_str(), from) {
        (Some("integer"), ConversionType::Number) => convert_matching_type(restricted, from, to),
        // The fractions stay unconverted.
        (Some("number"), ConversionType::Integer) => [
            vec![restricted.clone()],
            convert_matching_type(restricted, from, to),
        ]
        .concat(),
        _ if type_name == from.as_str() => convert_matching_type(restricted, from, to),
        _ => vec![restricted],
    }
}

/// Returns the branches of the image of `schema`, whose values have the type `from`. If some of
/// them cannot be converted, and so stay unchanged, `schema` itself is one of the branches.
fn convert_matching_type(schema: Value, from: ConversionType, to: ConversionType) -> Vec<Value> {
    let always_matches = |pattern: &str| {
        check_subset(&schema, &json!({"pattern": pattern})) == Ok(Inclusion::Subset)
    };
    let is_numeric_target = matches!(to, ConversionType::Integer | ConversionType::Number);
    let is_singleton_of_target = schema["minItems"] == 1
        && schema["maxItems"] == 1
        && schema["items"]["type"] == to.as_str();

    let converted = match from {
        _ if to == ConversionType::Array => {
            json!({"type": "array", "items": schema, "minItems": 1, "maxItems": 1})
        }
        ConversionType::Array if is_singleton_of_target => schema["items"].clone(),
        ConversionType::String if is_numeric_target && always_matches(UNSIGNED_INTEGER_PATTERN) => {
            json!({"type": "integer", "minimum": 0})
        }
        ConversionType::String if is_numeric_target && always_matches(SIGNED_INTEGER_PATTERN) => {
            json!({"type": "integer"})
        }
        ConversionType::Array | ConversionType::String => {
            return vec![json!({"type": to.as_str()}), schema];
        }
        ConversionType::Boolean => json!({"enum": ["true", "false"]}),
        ConversionType::Integer => {
            let may_be_negative = schema["minimum"]
                .as_f64()
                .is_none_or(|minimum| minimum < 0.0);
            let pattern = if may_be_negative {
                SIGNED_INTEGER_PATTERN
            } else {
                UNSIGNED_INTEGER_PATTERN
            };
            json!({"type": "string", "minLength": 1, "pattern": pattern})
        }
        // `Object` cannot reach this arm, since an object converts only to an array.
        ConversionType::Number | ConversionType::Object => {
            json!({"type": "string", "minLength": 1})
        }
    };
    vec![converted]
}
