//! An index of a schema's property names, defaults and enum values, with references resolved.
//!
//! A caller traverses a value and the index together. Several subschemas can apply to one value,
//! so each lookup takes and returns a set of index nodes.
//!
//! An index *node* is the indexed keywords of one subschema. A *tag* is a property for which a
//! branch of a union enumerates values, so that the value of the property selects the branch.
//!
//! Run-time validation uses the index to decide which errors to tolerate, such as a missing
//! argument that has a default, and to find the unknown arguments of a call.

use std::{ptr, slice};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use serde_json::Value;
use smallvec::SmallVec;

use crate::{
    is_same_value,
    json::{as_items, as_list, iter_members},
    raw::RawSchema,
};

/// The id of the root schema's node.
const ROOT_ID: usize = 0;

/// A schema that has any of these keywords may reject some objects.
const NARROWING_KEYWORDS: [&str; 9] = [
    "properties",
    "required",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "enum",
    "const",
    "not",
];

/// The ids of the index nodes that apply to one value.
pub(super) type IndexIds = SmallVec<usize, 4>;

/// The indexed keywords of one subschema. Each `usize` is the id of another node.
pub(super) struct IndexNode {
    /// The declared properties, including the names that occur only in `required`.
    pub properties: IndexMap<String, usize, RandomState>,
    /// Whether the subschema has the `properties` keyword.
    pub has_properties_keyword: bool,
    /// Whether the subschema explicitly allows keys other than the declared ones, or may do so.
    pub allows_extra_keys: bool,
    /// The value of `default`, even if it is `null`.
    pub default: Option<Value>,
    /// The values of `enum` and `const`.
    pub values: Vec<Value>,
    /// The schemas for undeclared keys.
    extra_keys: Vec<usize>,
    /// The schemas for the first items, by position.
    prefix: Vec<usize>,
    /// The schemas for the items after `prefix`.
    items: Vec<usize>,
    /// The other schemas that may apply to the same value, except for the branches of a union.
    /// The target of `$ref` is the last.
    parts: Vec<usize>,
    /// The branches of `anyOf` and `oneOf`.
    branches: Vec<usize>,
}

/// The index nodes of one schema, by id.
pub(super) struct SchemaIndex(Vec<IndexNode>);

/// Assigns ids to subschemas, and builds their nodes.
struct IndexBuilder<'a> {
    raw_schema: RawSchema<'a>,
    /// The subschema for each id that has been assigned.
    schemas: Vec<&'a Value>,
    ids: HashMap<*const Value, usize>,
}

/// Iterates over the values of `keywords` in `schema`, with lists flattened.
fn iter_subschemas<'a>(schema: &'a Value, keywords: &[&str]) -> impl Iterator<Item = &'a Value> {
    keywords
        .iter()
        .filter_map(|keyword| schema.get(keyword))
        .flat_map(as_list)
}

/// Iterates over the values of the object `keyword` in `schema`.
fn iter_named_subschemas<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a Value> {
    iter_members(&schema[keyword]).map(|(_, subschema)| subschema)
}

fn accepts_any_object(schema: &Value) -> bool {
    schema != false
        && NARROWING_KEYWORDS
            .iter()
            .all(|keyword| schema.get(keyword).is_none())
        && schema
            .get("type")
            .is_none_or(|types| as_list(types).iter().any(|name| name == "object"))
}

impl<'a> IndexBuilder<'a> {
    fn intern_schema(&mut self, schema: &'a Value) -> usize {
        *self.ids.entry(ptr::from_ref(schema)).or_insert_with(|| {
            self.schemas.push(schema);
            self.schemas.len() - 1
        })
    }

    fn intern_schemas(&mut self, schemas: impl Iterator<Item = &'a Value>) -> Vec<usize> {
        schemas.map(|schema| self.intern_schema(schema)).collect()
    }

    fn build_node(&mut self, schema: &'a Value) -> IndexNode {
        let target = self.raw_schema.resolve_reference(schema);
        let has_unresolved_reference = schema.get("$ref").is_some() && target.is_none();
        let has_properties_keyword = schema["properties"].is_object();

        let extra_key_schemas =
            iter_subschemas(schema, &["additionalProperties", "unevaluatedProperties"])
                .filter(|&subschema| subschema != false)
                .chain(iter_named_subschemas(schema, "patternProperties"));
        let extra_keys = self.intern_schemas(extra_key_schemas);
        let allows_extra_keys = !extra_keys.is_empty()
            || has_unresolved_reference
            || (!has_properties_keyword && self.has_unconstrained_branch(schema));

        // Before 2020-12, a tuple is `items` as a list, followed by `additionalItems`.
        let (prefix_keyword, items_keyword) = if schema["items"].is_array() {
            ("items", "additionalItems")
        } else {
            ("prefixItems", "items")
        };
        let parts = iter_subschemas(schema, &["allOf", "if", "then", "else"])
            .chain(iter_named_subschemas(schema, "dependentSchemas"))
            .chain(iter_named_subschemas(schema, "dependencies"))
            .chain(target);

        IndexNode {
            properties: self.intern_properties(schema),
            has_properties_keyword,
            allows_extra_keys,
            default: schema.get("default").cloned(),
            values: as_items(&schema["enum"])
                .iter()
                .chain(schema.get("const"))
                .cloned()
                .collect(),
            extra_keys,
            prefix: self.intern_schemas(iter_subschemas(schema, &[prefix_keyword])),
            items: self.intern_schemas(iter_subschemas(schema, &[items_keyword])),
            parts: self.intern_schemas(parts),
            branches: self.intern_schemas(iter_subschemas(schema, &["anyOf", "oneOf"])),
        }
    }

    fn intern_properties(&mut self, schema: &'a Value) -> IndexMap<String, usize, RandomState> {
        let mut properties: IndexMap<_, _, _> = iter_members(&schema["properties"])
            .map(|(name, property)| (name.clone(), self.intern_schema(property)))
            .collect();
        for name in as_items(&schema["required"])
            .iter()
            .filter_map(Value::as_str)
        {
            properties
                .entry(name.to_owned())
                .or_insert_with(|| self.intern_schema(&Value::Bool(true)));
        }
        properties
    }

    /// Whether a branch of the union `schema` accepts any object.
    fn has_unconstrained_branch(&self, schema: &'a Value) -> bool {
        iter_subschemas(schema, &["anyOf", "oneOf"]).any(|branch| {
            accepts_any_object(self.raw_schema.resolve_reference(branch).unwrap_or(branch))
        })
    }
}

impl SchemaIndex {
    /// Indexes every subschema that is reachable from `root`.
    pub fn new(root: &Value) -> Self {
        let mut builder = IndexBuilder {
            raw_schema: RawSchema::new(root),
            schemas: Vec::new(),
            ids: HashMap::default(),
        };
        builder.intern_schema(root);

        let mut nodes = Vec::new();
        while let Some(&schema) = builder.schemas.get(nodes.len()) {
            nodes.push(builder.build_node(schema));
        }
        Self(nodes)
    }

    /// Iterates over the nodes with the given ids.
    pub fn iter_nodes<'a>(&'a self, ids: &IndexIds) -> impl Iterator<Item = &'a IndexNode> {
        ids.iter().map(|&id| &self.0[id])
    }

    /// Returns the nodes that apply to the whole `value`.
    pub fn find_for_root(&self, value: &Value) -> IndexIds {
        self.expand_applicators(IndexIds::from_iter([ROOT_ID]), value)
    }

    /// Returns the nodes that apply to `member`, the value at key `name` of an object with `ids`.
    pub fn find_for_member(&self, ids: &IndexIds, name: &str, member: &Value) -> IndexIds {
        let direct_ids = self.iter_nodes(ids).flat_map(|node| {
            node.properties
                .get(name)
                .map_or(node.extra_keys.as_slice(), slice::from_ref)
        });
        self.expand_applicators(collect_unique(direct_ids), member)
    }

    /// Returns the nodes that apply to `item`, the value at `index` of an array with `ids`.
    pub fn find_for_item(&self, ids: &IndexIds, index: usize, item: &Value) -> IndexIds {
        let direct_ids = self.iter_nodes(ids).flat_map(|node| {
            node.prefix
                .get(index)
                .map_or(node.items.as_slice(), slice::from_ref)
        });
        self.expand_applicators(collect_unique(direct_ids), item)
    }

    /// Whether any of the nodes declares the property `name`.
    pub fn declares_property(&self, ids: &IndexIds, name: &str) -> bool {
        self.iter_nodes(ids)
            .any(|node| node.properties.contains_key(name))
    }

    /// Returns the first default that any of the nodes has.
    pub fn find_default<'a>(&'a self, ids: &IndexIds) -> Option<&'a Value> {
        self.iter_nodes(ids).find_map(|node| node.default.as_ref())
    }

    /// Adds every node that applies to the same value as `ids`. A branch of a union is skipped if
    /// the tags of `value` exclude it, unless they exclude every branch.
    fn expand_applicators(&self, mut ids: IndexIds, value: &Value) -> IndexIds {
        let mut next_index = 0;
        while let Some(node) = ids.get(next_index).map(|&id| &self.0[id]) {
            let matching_branches: IndexIds = node
                .branches
                .iter()
                .copied()
                .filter(|&id| self.matches_tags(id, value))
                .collect();
            let branches: &[usize] = if matching_branches.is_empty() {
                &node.branches
            } else {
                &matching_branches
            };
            for &id in node.parts.iter().chain(branches) {
                if !ids.contains(&id) {
                    ids.push(id);
                }
            }
            next_index += 1;
        }
        ids
    }

    /// Whether each property of `value` for which the branch enumerates values has one of them.
    fn matches_tags(&self, branch_id: usize, value: &Value) -> bool {
        let mut branch = &self.0[branch_id];
        // A branch is often only a reference to the definition that has the properties.
        if !branch.has_properties_keyword
            && let Some(&target_id) = branch.parts.last()
        {
            branch = &self.0[target_id];
        }
        branch.properties.iter().all(|(name, &id)| {
            let tags = &self.0[id].values;
            tags.is_empty()
                || value
                    .get(name)
                    .is_none_or(|actual| tags.iter().any(|tag| is_same_value(tag, actual)))
        })
    }
}

fn collect_unique<'a>(ids: impl Iterator<Item = &'a usize>) -> IndexIds {
    let mut ids = IndexIds::from_iter(ids.copied());
    ids.sort_unstable();
    ids.dedup();
    ids
}
