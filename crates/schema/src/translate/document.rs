//! A schema that is split into its root and its definitions, so that one part can be modified or
//! validated against without breaking any reference.
//!
//! Translation between two versions of a tool uses it to rewrite or query the subschema at a
//! [`Path`]: a JSON Pointer into a value, in which `*` is every array item or map value.

use std::{mem, ptr};

use foldhash::HashMap;
use serde_json::{Map, Value, json};

use super::path::{Path, WILDCARD};
use crate::raw::{RawSchema, list_subschemas};

/// The start of every resolved reference in a [`Document`].
const DEFINITION_PREFIX: &str = "#/$defs/";

/// The keywords that affect how references resolve, which a [`Document`] removes.
const REFERENCE_KEYWORDS: [&str; 5] = ["$defs", "definitions", "$id", "$anchor", "$schema"];

/// The keywords beside which a reference or a union still is the schema's only constraint.
/// `x-mcp-header` names the HTTP header for an argument, and constrains nothing.
const ANNOTATION_KEYWORDS: [&str; 9] = [
    "description",
    "title",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$comment",
    "x-mcp-header",
];

/// A schema in which each reference points to a numbered definition. Even a reference to the root
/// points to a copy, so modifying the root affects no reference.
pub(super) struct Document {
    /// The root schema, without its definitions.
    pub root: Value,
    /// A copy of the target of each reference, by its number.
    pub definitions: Map<String, Value>,
    /// The value of `$schema`.
    dialect: Option<Value>,
}

/// Whether `schema` is an object whose keywords other than `keyword` are all annotations.
pub(super) fn has_only_annotations_beside(schema: &Value, keyword: &str) -> bool {
    schema.as_object().is_some_and(|keywords| {
        keywords
            .keys()
            .all(|key| key == keyword || ANNOTATION_KEYWORDS.contains(&key.as_str()))
    })
}

impl Document {
    /// Splits `source`. Unused definitions are discarded.
    pub fn new(source: &Value) -> Self {
        let raw_schema = RawSchema::new(source);
        // The schemas to copy: the root, and then each target in order of discovery.
        let mut originals = vec![source];
        let mut definition_numbers = HashMap::default();
        let mut copies = Vec::new();

        while let Some(&original) = originals.get(copies.len()) {
            let mut copy = original.clone();
            // Inner subschemas come first, because the outer ones lose their definitions.
            for subschema in list_subschemas(original).into_iter().rev() {
                let Some(Value::Object(keywords)) = copy.pointer_mut(&subschema.pointer) else {
                    continue;
                };
                keywords.retain(|key, _| !REFERENCE_KEYWORDS.contains(&key.as_str()));
                if let Some(target) = raw_schema.resolve_reference(subschema.schema) {
                    let number = *definition_numbers
                        .entry(ptr::from_ref(target))
                        .or_insert_with(|| {
                            originals.push(target);
                            originals.len() - 1
                        });
                    keywords.insert("$ref".into(), format!("{DEFINITION_PREFIX}{number}").into());
                }
            }
            copies.push(copy);
        }

        let root = copies[0].take();
        let definitions = copies
            .into_iter()
            .enumerate()
            .skip(1)
            .map(|(number, copy)| (number.to_string(), copy));
        Self {
            root,
            definitions: definitions.collect(),
            dialect: source.get("$schema").cloned(),
        }
    }

    /// Returns the document as a self-contained schema.
    pub fn to_schema(&self) -> Value {
        self.attach_definitions(self.root.clone())
    }

    /// Returns a self-contained schema with the given `root`, which may refer to the definitions.
    pub fn attach_definitions(&self, mut root: Value) -> Value {
        if let Value::Object(keywords) = &mut root {
            if let Some(dialect) = &self.dialect {
                keywords.insert("$schema".to_owned(), dialect.clone());
            }
            if !self.definitions.is_empty() {
                keywords.insert("$defs".to_owned(), self.definitions.clone().into());
            }
        }
        root
    }
}

/// Returns a self-contained schema for the values at `path` of `source`: an `anyOf` of the
/// subschemas that are declared there, or an unconstrained schema if there are none.
pub(super) fn extract_subschema(source: &Value, path: &Path) -> Value {
    let document = Document::new(source);
    let schema = document.to_schema();

    let mut subschemas = Vec::new();
    for parent in RawSchema::new(&schema).find_at_path(&path.parent().to_string()) {
        if path.last() == WILDCARD {
            subschemas.extend(parent.get("items"));
            subschemas.extend(
                parent
                    .get("additionalProperties")
                    .filter(|extra| extra.is_object()),
            );
        } else {
            subschemas.extend(parent["properties"].get(path.last()));
        }
    }
    let root = if subschemas.is_empty() {
        json!({})
    } else {
        json!({"anyOf": subschemas})
    };
    document.attach_definitions(root)
}

/// Replaces the `$ref` of `schema` with a copy of its definition. Returns whether it had one.
pub(super) fn inline_reference(schema: &mut Value, definitions: &Map<String, Value>) -> bool {
    let number = schema["$ref"]
        .as_str()
        .and_then(|reference| reference.strip_prefix(DEFINITION_PREFIX));
    let Some(target) = number.and_then(|number| definitions.get(number)) else {
        return false;
    };
    let is_bare_reference = has_only_annotations_beside(schema, "$ref");
    let Value::Object(keywords) = schema else {
        return false;
    };

    keywords.shift_remove("$ref");
    // Other constraints could conflict with the target's keywords, so the target then goes into
    // `allOf` instead of being merged.
    if is_bare_reference && let Value::Object(target_keywords) = target {
        let annotations = mem::replace(keywords, target_keywords.clone());
        keywords.extend(annotations);
    } else if let Value::Array(parts) = keywords.entry("allOf").or_insert(json!([])) {
        parts.push(target.clone());
    }
    true
}
