//! Computes the context digest of a finding in a schema, which is part of the finding's id.
//!
//! A *finding* is one reported change. An *exception* in `toolkeel.toml` suppresses the finding
//! with a given id.
//!
//! The digest covers the old and the new version of the top-level property that contains the edit.
//! So an exception survives edits to other properties, but not a further edit to the same one. If
//! other parts of a schema can affect the property, the digest covers the whole schema.

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use toolkeel_schema::{Digest, unescape_pointer};

use crate::digests::sort_schema_sets;

/// With one of these keywords at the root, `properties` alone does not describe a property.
const APPLICATOR_KEYWORDS: [&str; 8] = [
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "not",
    "dependentSchemas",
    "dependencies",
];

/// With one of these keywords at the root, a property may refer to a shared definition.
const DEFINITION_KEYWORDS: [&str; 2] = ["$defs", "definitions"];

/// The two versions of a schema, with the digests that their findings share.
pub(super) struct FindingContext<'a> {
    old: SchemaContext<'a>,
    new: SchemaContext<'a>,
}

impl<'a> FindingContext<'a> {
    /// Creates the context for the findings between two schemas.
    pub fn new(old_schema: &'a Value, new_schema: &'a Value) -> Self {
        Self {
            old: SchemaContext::new(old_schema),
            new: SchemaContext::new(new_schema),
        }
    }

    /// Computes the digest for an edit that is at `old_path` and `new_path` in the two schemas.
    pub fn compute_digest(&mut self, old_path: &str, new_path: &str) -> Digest {
        let inputs = [
            self.old.build_digest_input(old_path),
            self.new.build_digest_input(new_path),
        ];
        Digest::from_json(&inputs.into())
    }
}

/// One version of the schema.
struct SchemaContext<'a> {
    schema: &'a Value,
    required_names: HashSet<&'a str>,
    /// The digest of each top-level property by name, and of the whole schema under `None`.
    digest_cache: HashMap<Option<String>, Value>,
}

impl<'a> SchemaContext<'a> {
    fn new(schema: &'a Value) -> Self {
        let required = schema["required"].as_array().into_iter().flatten();
        Self {
            schema,
            required_names: required.filter_map(Value::as_str).collect(),
            digest_cache: HashMap::default(),
        }
    }

    fn has_any_keyword(&self, keywords: &[&str]) -> bool {
        keywords
            .iter()
            .any(|keyword| self.schema.get(keyword).is_some())
    }

    /// Returns this version's part of the digest's input, for an edit at `path`.
    fn build_digest_input(&mut self, path: &str) -> Value {
        // `path` is a JSON Pointer into the value, not into the schema, so its first segment names
        // a top-level property. `*` stands for any array item or map key.
        let name = match path.split('/').nth(1) {
            Some(segment) if segment != "*" && !self.has_any_keyword(&APPLICATOR_KEYWORDS) => {
                unescape_pointer(segment)
            }
            _ => return self.get_digest(None),
        };

        let schema_digest = self
            .has_any_keyword(&DEFINITION_KEYWORDS)
            .then(|| self.get_digest(None));
        let property_digest = self.get_digest(Some(name.clone()));
        let is_required = self.required_names.contains(name.as_str());
        json!([name, property_digest, is_required, schema_digest])
    }

    /// Returns the digest of a top-level property, or of the whole schema for `None`.
    fn get_digest(&mut self, property: Option<String>) -> Value {
        let digest = self
            .digest_cache
            .entry(property)
            .or_insert_with_key(|property| {
                let mut subschema = match property {
                    Some(name) => self.schema["properties"][name].clone(),
                    None => self.schema.clone(),
                };
                // Reordering a `required` or `enum` list must not change the id.
                sort_schema_sets(&mut subschema);
                Digest::from_json(&subschema).into()
            });
        digest.clone()
    }
}
