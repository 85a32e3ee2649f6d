//! Questions about what a schema says at a [`Path`].
//!
//! A *path* is a JSON Pointer into a value, in which `*` is every array item or map value. The
//! answers are used to derive and check *steps*: the transformations, such as moving a member, that
//! translate values between two versions of a schema.

use std::{cell::LazyCell, collections::BTreeSet};

use serde_json::{Value, json};

use super::{
    document::{Document, extract_subschema},
    path::{Path, WILDCARD},
};
use crate::{
    LenientValidator, SchemaMode, generate_sample,
    json::{as_items, as_list, iter_members},
    raw::RawSchema,
};

/// The maximum number of keys in a path for which a translation step is derived. A recursive schema
/// has paths of any length.
pub(super) const MAX_PATH_DEPTH: usize = 8;

/// [`collect_property_paths`] stops descending once it has this many paths.
const MAX_PROPERTY_PATHS: usize = 5_000;

/// The maximum number of subschemas that are visited to list a schema's values. References may
/// form a cycle.
const MAX_ENUMERATION_VISITS: usize = 10_000;

/// Returns the subschemas that may apply at `path`.
pub(super) fn find_subschemas_at<'a>(schema: &'a Value, path: &Path) -> Vec<&'a Value> {
    RawSchema::new(schema).find_at_path(&path.to_string())
}

/// Whether `schema` has a subschema for the values at `path`.
pub fn declares_path(schema: &Value, path: &Path) -> bool {
    !find_subschemas_at(schema, path).is_empty()
}

/// Returns the first `default` that `schema` has at `path`.
pub fn find_default_at<'a>(schema: &'a Value, path: &Path) -> Option<&'a Value> {
    find_subschemas_at(schema, path)
        .into_iter()
        .find_map(|subschema| subschema.get("default"))
}

/// Returns the first `description` that `schema` has at `path`, or an empty string.
pub(super) fn find_description_at<'a>(schema: &'a Value, path: &Path) -> &'a str {
    let subschemas = find_subschemas_at(schema, path);
    subschemas
        .into_iter()
        .find_map(|subschema| subschema["description"].as_str())
        .unwrap_or("")
}

/// Whether any schema of the enclosing object requires the property at `path`.
pub(super) fn is_required_at(schema: &Value, path: &Path) -> bool {
    find_subschemas_at(schema, &path.parent())
        .into_iter()
        .any(|parent| {
            as_list(&parent["required"])
                .iter()
                .any(|name| name == path.last())
        })
}

/// Whether the value at `path` is an object, or `null`, with no keys beyond its declared
/// properties.
pub(super) fn has_only_declared_members(schema: &Value, path: &Path) -> bool {
    find_subschemas_at(schema, path)
        .into_iter()
        .all(|subschema| {
            let types = subschema.get("type").map(as_list).unwrap_or_default();
            types.iter().all(|name| name == "object" || name == "null")
                && subschema
                    .get("additionalProperties")
                    .is_none_or(|extra| extra == false)
                && subschema.get("patternProperties").is_none()
        })
}

/// Returns the path of the root, and of every property and array item that `schema` declares, up
/// to the limits on their depth and number.
pub(super) fn collect_property_paths(schema: &Value) -> BTreeSet<Path> {
    let raw_schema = RawSchema::new(schema);
    let mut paths = vec![Path::default()];
    let mut next_index = 0;
    while let Some(parent) = paths.get(next_index).cloned() {
        if parent.keys().len() >= MAX_PATH_DEPTH || paths.len() >= MAX_PROPERTY_PATHS {
            break;
        }
        let mut keys = BTreeSet::new();
        for subschema in raw_schema.find_at_path(&parent.to_string()) {
            keys.extend(iter_members(&subschema["properties"]).map(|(name, _)| name.as_str()));
            if subschema["items"].is_object() {
                keys.insert(WILDCARD);
            }
        }
        paths.extend(keys.into_iter().map(|key| parent.child(key)));
        next_index += 1;
    }
    paths.into_iter().collect()
}

/// Returns the values that `schema` lists at `path`, or `None` if it allows others too.
pub fn list_values_at(schema: &Value, path: &Path) -> Option<Vec<Value>> {
    enumerate_values(&extract_subschema(schema, path))
}

/// Returns a finite list that includes every value which `schema` accepts, if it can find one.
/// The list may include invalid values too.
pub(super) fn enumerate_values(schema: &Value) -> Option<Vec<Value>> {
    let mut enumerator = ValueEnumerator {
        raw_schema: RawSchema::new(schema),
        remaining_visits: MAX_ENUMERATION_VISITS,
    };
    enumerator.visit_schema(schema)
}

struct ValueEnumerator<'a> {
    raw_schema: RawSchema<'a>,
    remaining_visits: usize,
}

impl ValueEnumerator<'_> {
    fn visit_schema(&mut self, schema: &Value) -> Option<Vec<Value>> {
        self.remaining_visits = self.remaining_visits.checked_sub(1)?;
        if let Some(values) = schema["enum"].as_array() {
            return Some(values.clone());
        }
        if let Some(only_value) = schema.get("const") {
            return Some(vec![only_value.clone()]);
        }

        let mut values = Vec::new();
        if let Some(branches) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            for branch in branches {
                values.extend(self.visit_schema(branch)?);
            }
            return Some(values);
        }

        // A valid value satisfies every part, so the list of any one part is enough.
        let target = self.raw_schema.resolve_reference(schema);
        let mut parts = target.into_iter().chain(as_items(&schema["allOf"]));
        if let Some(part_values) = parts.find_map(|part| self.visit_schema(part)) {
            return Some(part_values);
        }

        for type_name in as_list(schema.get("type")?) {
            match type_name.as_str()? {
                "null" => values.push(Value::Null),
                "boolean" => values.extend([Value::Bool(true), Value::Bool(false)]),
                _ => return None,
            }
        }
        Some(values)
    }
}

/// Returns a function that says whether a value is valid at `path` of `schema`, or is the default
/// there. The validator is compiled on the first call.
pub fn build_validator_at(schema: &Value, path: &Path) -> impl Fn(&Value) -> bool {
    let compiled = LazyCell::new(|| {
        let validator =
            LenientValidator::new(&extract_subschema(schema, path), SchemaMode::Standard);
        (find_default_at(schema, path), validator)
    });
    move |value| {
        let (default, validator) = &*compiled;
        *default == Some(value) || validator.validate(value).is_ok()
    }
}

/// Generates a small whole value for `schema`, whose part at `path` matches `part_schema`. If
/// `part_schema` is `false`, the value has the enclosing object, but not the part itself.
pub fn generate_example(
    schema: &Value,
    mode: SchemaMode,
    path: &Path,
    part_schema: Value,
) -> Option<Value> {
    // The loop wraps `part_schema` from the innermost key outward, into a schema for the whole
    // value that requires the path to exist.
    let mut constraint = part_schema;
    for key in path.keys().iter().rev() {
        constraint = if key == WILDCARD {
            json!({"anyOf": [
                {"type": "array", "minItems": 1, "items": constraint},
                {"type": "object", "minProperties": 1, "additionalProperties": constraint},
            ]})
        } else if constraint == false {
            json!({"type": "object", "not": {"required": [key]}})
        } else {
            json!({"type": "object", "properties": {key: constraint}, "required": [key]})
        };
    }
    // A `Document` has only references to its own definitions, so its root can be nested in `allOf`
    // without breaking them.
    let document = Document::new(schema);
    generate_sample(
        &document.attach_definitions(json!({"allOf": [document.root, constraint]})),
        mode,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_schema() -> Value {
        json!({
            "properties": {
                "state": {"anyOf": [{"$ref": "#/$defs/state"}, {"type": "null"}]},
                "page": {"properties": {"size": {"type": "integer", "default": "all"}}},
            },
            "$defs": {"state": {"enum": ["open", "done"]}},
        })
    }

    #[test]
    fn list_values_at_follows_references_and_unions() {
        assert_eq!(
            list_values_at(&build_schema(), &Path::new("/state")),
            Some(vec![json!("open"), json!("done"), Value::Null])
        );
    }

    #[test]
    fn list_values_at_returns_none_for_an_infinite_type() {
        assert_eq!(
            list_values_at(&build_schema(), &Path::new("/page/size")),
            None
        );
    }

    #[test]
    fn validator_at_a_path_accepts_valid_values_and_the_default() {
        let schema = build_schema();
        let path = Path::new("/page/size");
        let is_valid = build_validator_at(&schema, &path);
        assert!(is_valid(&json!(1)));
        assert!(is_valid(&json!("all")));
        assert!(!is_valid(&json!("none")));
    }

    #[test]
    fn generate_example_with_false_has_the_parent_but_not_the_member() {
        let path = Path::new("/page/size");
        assert_eq!(
            generate_example(&build_schema(), SchemaMode::Request, &path, json!(false)),
            Some(json!({"page": {}}))
        );
    }
}
