//! Serializes nodes as JSON: in normal form for hashing, or as a standard schema for validation.
//!
//! A *node* is one parsed subschema. Its *normal form* is its constraints as JSON, in a spelling
//! that equivalent schemas share.
//!
//! A *digest* is the hash of a normal form. The standard schema lets an external validator apply a
//! schema as this crate's lenient parser has read it.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::{
    graph::Graph,
    node::{
        ArrayRules, Bound, Logic, Node, NodeId, NumberRules, ObjectRules, SizeRange, StringRules,
    },
    number, to_canonical_json,
    types::Types,
};

/// Returns the node's constraints under their 2020-12 keywords, with each subschema written as
/// `write_child` returns it.
///
/// Sets are sorted, and `enum`, `pattern`, `format` and `$ref` differ from their JSON Schema
/// forms. Digests are computed from this form, which docs/reference/digests.md specifies.
pub(crate) fn write_normal_form(
    node: &Node,
    write_child: &dyn Fn(NodeId) -> Value,
) -> Map<String, Value> {
    let mut writer = KeywordWriter {
        keywords: Map::new(),
        write_child,
    };
    if node.types != Types::ALL {
        writer.write_value("type", Some(node.types.to_names().into()));
    }
    writer.write_list("enum", sort_values(node.values.clone()));
    writer.write_number_rules(&node.number);
    writer.write_string_rules(&node.string);
    writer.write_array_rules(&node.array);
    writer.write_object_rules(&node.object);
    writer.write_logic(&node.logic);
    writer.keywords
}

/// Returns a 2020-12 document with the same meaning as the node `root`, except that unresolved
/// references are omitted. Each node becomes one entry of `$defs`.
pub(crate) fn write_standard_document(graph: &Graph, root: NodeId) -> Value {
    let definitions: Map<_, _> = graph
        .find_reachable(&[root], Node::iter_children)
        .into_iter()
        .map(|id| (id.0.to_string(), write_standard_schema(&graph[id])))
        .collect();
    json!({"$ref": format_reference(root), "$defs": definitions})
}

fn format_reference(id: NodeId) -> String {
    format!("#/$defs/{}", id.0)
}

/// Writes the normal form, with its non-standard keywords rewritten as members of `allOf`.
fn write_standard_schema(node: &Node) -> Value {
    if node.types == Types::NONE {
        return false.into();
    }

    let mut keywords = write_normal_form(node, &|id| json!({"$ref": format_reference(id)}));
    let mut parts = Vec::new();
    if let Some(values) = keywords.remove("enum") {
        // A node's values restrict only the JSON types that occur among them, unlike `enum`.
        let enumerated_types = node.get_enumerated_families().to_names();
        parts.push(json!({"if": {"type": enumerated_types}, "then": {"enum": values}}));
    }
    // A node can have several patterns and formats, but a schema object only one of each.
    for pattern in &node.string.patterns {
        parts.push(json!({"pattern": to_portable_pattern(pattern)}));
    }
    for format in &node.string.formats {
        parts.push(json!({"format": format}));
    }

    keywords.retain(|keyword, _| {
        !matches!(
            keyword.as_str(),
            "pattern" | "format" | "numberFormat" | "$ref"
        )
    });
    if !parts.is_empty() {
        parts.extend(
            keywords
                .remove("allOf")
                .map(|all_of| json!({"allOf": all_of})),
        );
        keywords.insert("allOf".into(), parts.into());
    }
    keywords.into()
}

/// Escapes the dash in a class such as `[\w-.]`. JavaScript reads that dash as a literal, and
/// other regex engines as an invalid range.
pub(crate) fn to_portable_pattern(pattern: &str) -> String {
    let mut portable = pattern.to_owned();
    // After an escaped backslash, `\w` may not be a class.
    if !pattern.contains(r"\\") {
        for class in ['w', 'd', 's'] {
            portable = portable.replace(&format!(r"\{class}-"), &format!(r"\{class}\x2d"));
        }
    }
    portable
}

fn sort_values(mut values: Vec<Value>) -> Vec<Value> {
    values.sort_by_cached_key(to_canonical_json);
    values
}

fn to_string_values(set: &BTreeSet<String>) -> Vec<Value> {
    set.iter().map(|text| text.as_str().into()).collect()
}

/// Collects the keywords of one node, and omits those that are absent or empty.
struct KeywordWriter<'a> {
    keywords: Map<String, Value>,
    write_child: &'a dyn Fn(NodeId) -> Value,
}

impl KeywordWriter<'_> {
    fn write_number_rules(&mut self, rules: &NumberRules) {
        self.write_bound("minimum", "exclusiveMinimum", rules.minimum.as_ref());
        self.write_bound("maximum", "exclusiveMaximum", rules.maximum.as_ref());
        self.write_value(
            "multipleOf",
            rules.multiple_of.as_ref().map(number::to_json),
        );
        self.write_list("numberFormat", to_string_values(&rules.formats));
    }

    fn write_string_rules(&mut self, rules: &StringRules) {
        self.write_size("minLength", "maxLength", rules.length);
        self.write_list("pattern", to_string_values(&rules.patterns));
        self.write_list("format", to_string_values(&rules.formats));
    }

    fn write_array_rules(&mut self, rules: &ArrayRules) {
        self.write_size("minItems", "maxItems", rules.size);
        if rules.has_unique_items {
            self.write_value("uniqueItems", Some(true.into()));
        }
        self.write_list("prefixItems", self.to_child_values(&rules.prefix));
        self.write_subschema("items", rules.items);
        if let Some(contains) = rules.contains {
            self.write_subschema("contains", Some(contains.schema));
            self.write_value("minContains", Some(contains.count.min.into()));
            self.write_value("maxContains", contains.count.max.map(Value::from));
        }
        self.write_subschema("unevaluatedItems", rules.unevaluated);
    }

    fn write_object_rules(&mut self, rules: &ObjectRules) {
        self.write_size("minProperties", "maxProperties", rules.size);
        self.write_named_subschemas("properties", rules.properties.iter());
        self.write_named_subschemas("patternProperties", rules.patterns.iter());
        self.write_subschema("additionalProperties", rules.additional);
        self.write_list("required", to_string_values(&rules.required));
        self.write_subschema("propertyNames", rules.property_names);

        let dependent_required = rules
            .dependent_required
            .iter()
            .map(|(name, dependencies)| (name.clone(), to_string_values(dependencies).into()));
        self.write_map("dependentRequired", dependent_required.collect());
        self.write_named_subschemas("dependentSchemas", rules.dependent_schemas.iter());
        self.write_subschema("unevaluatedProperties", rules.unevaluated);
    }

    fn write_logic(&mut self, logic: &Logic) {
        self.write_subschema_set("allOf", &logic.all_of);
        self.write_subschema_set("anyOf", &logic.any_of);
        // A duplicate changes the meaning of `oneOf`, so duplicates are kept.
        self.write_list("oneOf", sort_values(self.to_child_values(&logic.one_of)));
        self.write_subschema("not", logic.not);
        if let Some(conditional) = logic.conditional {
            self.write_subschema("if", Some(conditional.condition));
            self.write_subschema("then", Some(conditional.then));
            self.write_subschema("else", Some(conditional.otherwise));
        }
        self.write_list("$ref", to_string_values(&logic.unresolved));
    }

    fn to_child_values(&self, ids: &[NodeId]) -> Vec<Value> {
        ids.iter().copied().map(self.write_child).collect()
    }

    fn write_subschema(&mut self, keyword: &str, id: Option<NodeId>) {
        self.write_value(keyword, id.map(self.write_child));
    }

    fn write_subschema_set(&mut self, keyword: &str, ids: &[NodeId]) {
        let mut children = sort_values(self.to_child_values(ids));
        children.dedup();
        self.write_list(keyword, children);
    }

    fn write_named_subschemas<'entry>(
        &mut self,
        keyword: &str,
        entries: impl Iterator<Item = (&'entry String, &'entry NodeId)>,
    ) {
        let members = entries
            .map(|(name, &id)| (name.clone(), (self.write_child)(id)))
            .collect();
        self.write_map(keyword, members);
    }

    fn write_value(&mut self, keyword: &str, value: Option<Value>) {
        if let Some(value) = value {
            self.keywords.insert(keyword.to_owned(), value);
        }
    }

    fn write_list(&mut self, keyword: &str, items: Vec<Value>) {
        if !items.is_empty() {
            self.write_value(keyword, Some(items.into()));
        }
    }

    fn write_map(&mut self, keyword: &str, members: Map<String, Value>) {
        if !members.is_empty() {
            self.write_value(keyword, Some(members.into()));
        }
    }

    fn write_size(&mut self, min_keyword: &str, max_keyword: &str, size: SizeRange) {
        if size.min > 0 {
            self.write_value(min_keyword, Some(size.min.into()));
        }
        self.write_value(max_keyword, size.max.map(Value::from));
    }

    fn write_bound(
        &mut self,
        inclusive_keyword: &str,
        exclusive_keyword: &str,
        bound: Option<&Bound>,
    ) {
        if let Some(bound) = bound {
            let keyword = if bound.is_exclusive {
                exclusive_keyword
            } else {
                inclusive_keyword
            };
            self.write_value(keyword, Some(number::to_json(&bound.limit)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn portable_pattern_escapes_a_dash_after_a_class() {
        assert_eq!(to_portable_pattern(r"^[\w-.]+$"), r"^[\w\x2d.]+$");
    }

    #[test]
    fn portable_pattern_is_unchanged_if_it_has_an_escaped_backslash() {
        assert_eq!(to_portable_pattern(r"[\\w-z]"), r"[\\w-z]");
    }
}
