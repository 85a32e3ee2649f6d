//! The contract and surface digests of a catalog entry.
//!
//! An *entry* is a tool, prompt or resource template. A tool's *policy* holds what JSON Schema
//! cannot express, such as scopes. In the hashed JSON, its key is `facts`.
//!
//! Users record digests in their configuration, so the formula must never change.
//! `docs/reference/digest-vectors.json` has its test vectors. The `catalog` module combines the
//! digests of all entries.

use serde_json::{Map, Value, json};
use toolkeel_schema::{Digest, SchemaMode, compute_schema_digest, to_canonical_json};

use crate::{
    PolicyKey, Section, ToolPolicy,
    tool::{
        Hints, build_prompt_schema, collect_headers, get_field, get_input_schema,
        normalize_execution,
    },
};

/// The two digests of a catalog, or of one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digests {
    /// Covers what determines the meaning of a call. Descriptions do not affect it.
    pub contract: Digest,
    /// Covers every field that the server lists, and the declared tool policy.
    pub surface: Digest,
}

impl Digests {
    /// Computes the digests of one entry. `declared` is the project's policy for a tool.
    pub fn from_entry(section: Section, entry: &Value, declared: Option<&ToolPolicy>) -> Self {
        Self {
            contract: digest_entry_contract(section, entry, declared),
            surface: digest_entry_surface(entry, declared),
        }
    }

    /// Returns whether `digest` is one of the two. A `pin` in `toolkeel.toml` may name either.
    pub fn contains(self, digest: Digest) -> bool {
        digest == self.contract || digest == self.surface
    }

    /// Returns the members `contract` and `surface`, as snapshots and the lock have them.
    pub(crate) fn to_members(self) -> Map<String, Value> {
        Map::from_iter([
            ("contract".to_owned(), self.contract.into()),
            ("surface".to_owned(), self.surface.into()),
        ])
    }
}

/// Computes the surface digest of one entry.
pub(crate) fn digest_entry_surface(entry: &Value, declared: Option<&ToolPolicy>) -> Digest {
    let definition_digest = Digest::from_json(&canonicalize_entry(entry));
    match declared {
        Some(policy) => {
            // `served` is the definition as the server lists it.
            Digest::from_json(&json!({"served": Value::from(definition_digest), "facts": policy}))
        }
        None => definition_digest,
    }
}

/// Computes the contract digest of one entry.
pub(crate) fn digest_entry_contract(
    section: Section,
    entry: &Value,
    declared: Option<&ToolPolicy>,
) -> Digest {
    let copy_field = |key| (key, get_field(entry, key).cloned());
    let parts = match section {
        Section::Tools => list_tool_contract_parts(entry, declared),
        Section::Prompts => {
            let input = compute_schema_digest(&build_prompt_schema(entry), SchemaMode::Request);
            vec![copy_field("name"), ("input", Some(input.into()))]
        }
        Section::ResourceTemplates => vec![copy_field("uriTemplate"), copy_field("mimeType")],
    };

    // An absent part and an empty object are both omitted, so they give the same digest.
    let present_parts = parts
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .filter(|(_, value)| !value.as_object().is_some_and(Map::is_empty));
    Digest::from_json(&present_parts.collect())
}

/// Lists the members of the object that a tool's contract digest is computed from.
fn list_tool_contract_parts(
    tool: &Value,
    declared: Option<&ToolPolicy>,
) -> Vec<(&'static str, Option<Value>)> {
    // A schema's digest covers its constraints and defaults, independent of their notation.
    let input = compute_schema_digest(get_input_schema(tool), SchemaMode::Request);
    let output = get_field(tool, "outputSchema")
        .map(|schema| compute_schema_digest(schema, SchemaMode::Response));
    // The effective policy is the one that the server publishes, overridden by `declared`.
    let mut policy = ToolPolicy::compute_effective(tool, declared)
        .as_map()
        .clone();
    // The owner does not affect the meaning of a call.
    policy.remove(PolicyKey::Owner.name());
    // These are the `x-mcp-header` keywords, which name the HTTP headers that carry arguments.
    let headers = collect_headers(tool)
        .into_iter()
        .map(|(path, header)| (path, header.clone()));

    vec![
        ("name", get_field(tool, "name").cloned()),
        ("input", Some(input.into())),
        ("output", output.map(Value::from)),
        ("hints", Some(Hints::from_tool(tool).to_json())),
        ("facts", Some(policy.into())),
        ("execution", Some(normalize_execution(tool).into())),
        ("headers", Some(headers.collect())),
    ]
}

/// Returns a copy of `entry` in which the `required` and `enum` lists of its schemas are sorted.
pub(crate) fn canonicalize_entry(entry: &Value) -> Value {
    let mut entry = entry.clone();
    for key in ["inputSchema", "outputSchema"] {
        if let Some(schema) = entry.get_mut(key) {
            sort_schema_sets(schema);
        }
    }
    entry
}

/// Sorts every `required` and `enum` list in `schema`, including those below unknown keywords.
pub(crate) fn sort_schema_sets(schema: &mut Value) {
    match schema {
        Value::Array(subschemas) => {
            for subschema in subschemas {
                sort_schema_sets(subschema);
            }
        }
        Value::Object(keywords) => {
            for (keyword, value) in keywords {
                sort_keyword_sets(keyword, value);
            }
        }
        _ => {}
    }
}

fn sort_keyword_sets(keyword: &str, value: &mut Value) {
    match (keyword, value) {
        ("required" | "enum", Value::Array(items)) => items.sort_by_cached_key(to_canonical_json),
        // These hold instance data, in which the order of a list is significant.
        ("const" | "default" | "example" | "examples", _) => {}
        // The keys of these objects are names, and must not be interpreted as keywords.
        (
            "properties" | "patternProperties" | "$defs" | "definitions" | "dependencies"
            | "dependentSchemas",
            Value::Object(subschemas),
        ) => {
            for subschema in subschemas.values_mut() {
                sort_schema_sets(subschema);
            }
        }
        (_, value) => sort_schema_sets(value),
    }
}
