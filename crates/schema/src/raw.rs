//! Queries on a schema as it is written, without parsing it into a graph. They answer questions
//! about its names and keywords, not about the values that it accepts.

use std::{iter, ptr};

use foldhash::HashSet;
use serde_json::{Value, json};

use crate::{
    escape_pointer,
    json::{as_list, iter_members, remove_member},
    parse::ReferenceIndex,
    unescape_pointer,
};

/// The keywords whose subschemas may describe the same value as their parent.
const APPLICATORS: [&str; 5] = ["allOf", "anyOf", "oneOf", "then", "else"];

/// A subschema that is a JSON object, with its location in the document.
pub struct Subschema<'a> {
    /// The subschema itself.
    pub schema: &'a Value,
    /// A JSON Pointer to it from the root of the document.
    pub pointer: String,
    /// The keyword that contains it, such as `properties`. It is empty for the root.
    pub keyword: &'a str,
    /// Its name under that keyword, such as the name of the property.
    pub name: Option<&'a str>,
    /// The number of properties and items on the path to it, from the root or its definition.
    pub depth: usize,
    /// Whether the path to it from the root consists only of `properties`.
    pub is_plain_property: bool,
}

/// A direct subschema that is a JSON object.
struct Child<'a> {
    schema: &'a Value,
    keyword: &'a str,
    position: Position<'a>,
}

/// Where a subschema is within the value of its keyword.
#[derive(Clone, Copy)]
enum Position<'a> {
    Name(&'a str),
    Index(usize),
    /// The subschema is the keyword's whole value.
    Whole,
}

fn iter_children(schema: &Value) -> impl Iterator<Item = Child<'_>> {
    iter_members(schema).flat_map(|(keyword, value)| iter_keyword_children(keyword, value))
}

fn iter_keyword_children<'a>(
    keyword: &'a str,
    value: &'a Value,
) -> impl Iterator<Item = Child<'a>> {
    let (named, unnamed) = match keyword {
        "properties" | "patternProperties" | "$defs" | "definitions" | "dependencies"
        | "dependentSchemas" => (Some(value), None),
        "items"
        | "prefixItems"
        | "allOf"
        | "anyOf"
        | "oneOf"
        | "additionalProperties"
        | "additionalItems"
        | "unevaluatedProperties"
        | "unevaluatedItems"
        | "propertyNames"
        | "contains"
        | "not"
        | "if"
        | "then"
        | "else" => (None, Some(value)),
        _ => (None, None),
    };
    let named_children = named
        .into_iter()
        .flat_map(iter_members)
        .map(|(name, schema)| (Position::Name(name), schema));
    let unnamed_children =
        unnamed
            .into_iter()
            .flat_map(as_list)
            .enumerate()
            .map(|(index, schema)| {
                let position = if value.is_array() {
                    Position::Index(index)
                } else {
                    Position::Whole
                };
                (position, schema)
            });
    named_children
        .chain(unnamed_children)
        .filter(|(_, schema)| schema.is_object())
        .map(move |(position, schema)| Child {
            schema,
            keyword,
            position,
        })
}

/// Iterates over the direct subschemas other than definitions, which apply only through `$ref`.
fn iter_applied_children(schema: &Value) -> impl Iterator<Item = &Value> {
    iter_children(schema)
        .filter(|child| !matches!(child.keyword, "$defs" | "definitions"))
        .map(|child| child.schema)
}

/// Returns `root` and all of its subschemas in breadth-first order. References are not followed.
pub fn list_subschemas(root: &Value) -> Vec<Subschema<'_>> {
    let mut subschemas = vec![Subschema {
        schema: root,
        pointer: String::new(),
        keyword: "",
        name: None,
        depth: 0,
        is_plain_property: false,
    }];
    let mut parent_index = 0;
    while parent_index < subschemas.len() {
        for child in iter_children(subschemas[parent_index].schema) {
            subschemas.push(subschemas[parent_index].locate_child(&child));
        }
        parent_index += 1;
    }
    subschemas
}

impl<'a> Subschema<'a> {
    fn locate_child(&self, child: &Child<'a>) -> Self {
        let &Child {
            schema,
            keyword,
            position,
        } = child;
        let parent_pointer = &self.pointer;
        let (pointer, name) = match position {
            Position::Name(name) => (
                format!("{parent_pointer}/{keyword}/{}", escape_pointer(name)),
                Some(name),
            ),
            Position::Index(index) => (format!("{parent_pointer}/{keyword}/{index}"), None),
            Position::Whole => (format!("{parent_pointer}/{keyword}"), None),
        };
        let is_nested_value = matches!(keyword, "properties" | "items" | "prefixItems");
        let is_root = parent_pointer.is_empty();
        Self {
            schema,
            pointer,
            keyword,
            name,
            depth: self.depth + usize::from(is_nested_value),
            is_plain_property: keyword == "properties" && (is_root || self.is_plain_property),
        }
    }
}

/// A schema document with an index of its references, so that queries can follow them.
pub struct RawSchema<'a> {
    root: &'a Value,
    references: ReferenceIndex<'a>,
}

impl<'a> RawSchema<'a> {
    /// Indexes the document `root`.
    pub fn new(root: &'a Value) -> Self {
        Self {
            root,
            references: ReferenceIndex::new(root),
        }
    }

    /// Returns the target of the `$ref` of `schema`, which must be part of this document.
    pub(crate) fn resolve_reference(&self, schema: &Value) -> Option<&'a Value> {
        self.references
            .resolve(schema, schema.get("$ref")?.as_str()?)
    }

    /// Visits the schemas on `stack`, and all that their references and `get_children` lead to,
    /// each once and in depth-first order.
    fn traverse_schemas<Children: Iterator<Item = &'a Value>>(
        &self,
        mut stack: Vec<&'a Value>,
        get_children: impl Fn(&'a Value) -> Children,
    ) -> impl Iterator<Item = &'a Value> {
        let mut visited = HashSet::default();
        iter::from_fn(move || {
            while let Some(schema) = stack.pop() {
                if visited.insert(ptr::from_ref(schema)) {
                    stack.extend(self.resolve_reference(schema));
                    stack.extend(get_children(schema));
                    return Some(schema);
                }
            }
            None
        })
    }

    /// Returns `schemas` and every schema that may apply to the same value, through `$ref`,
    /// `allOf`, `anyOf`, `oneOf`, `then` and `else`.
    pub fn expand_applicators(&self, schemas: Vec<&'a Value>) -> Vec<&'a Value> {
        let get_children = |schema: &'a Value| {
            APPLICATORS
                .iter()
                .filter_map(move |keyword| schema.get(keyword))
                .flat_map(as_list)
        };
        self.traverse_schemas(schemas, get_children).collect()
    }

    /// Returns the subschemas that may apply at `path`, a JSON Pointer into a value in which `*`
    /// is any array item or map key.
    pub fn find_at_path(&self, path: &str) -> Vec<&'a Value> {
        let mut schemas = self.expand_applicators(vec![self.root]);
        for segment in path.split('/').skip(1) {
            schemas = self.descend_segment(schemas, segment);
        }
        schemas
    }

    /// Does the same as [`find_at_path`](Self::find_at_path), but `*` also matches each declared
    /// property.
    pub fn find_matching_path(&self, path: &str) -> Vec<&'a Value> {
        let mut schemas = self.find_at_path("");
        for segment in path.split('/').skip(1) {
            let mut matches = Vec::new();
            if segment == "*" {
                let properties = schemas
                    .iter()
                    .flat_map(|schema| iter_members(&schema["properties"]));
                matches = self.expand_applicators(properties.map(|(_, schema)| schema).collect());
            }
            matches.extend(self.descend_segment(schemas, segment));
            schemas = matches;
        }
        schemas
    }

    /// Returns the subschemas that `schemas` apply to the member or item `segment` of a value.
    fn descend_segment(&self, schemas: Vec<&'a Value>, segment: &str) -> Vec<&'a Value> {
        let name = unescape_pointer(segment);
        let index = segment.parse::<usize>().ok();
        let children = schemas.into_iter().flat_map(|schema| {
            if segment == "*" {
                [schema.get("items"), schema.get("additionalProperties")]
            } else {
                let item = index.and_then(|index| schema["prefixItems"].get(index));
                [schema["properties"].get(&name), item]
            }
        });
        self.expand_applicators(children.flatten().collect())
    }

    /// Iterates over `schemas`, and every schema that applies to their values or to any part of
    /// those values.
    pub fn iter_descendants(&self, schemas: Vec<&'a Value>) -> impl Iterator<Item = &'a Value> {
        self.traverse_schemas(schemas, iter_applied_children)
    }

    /// Whether a cycle of references is reachable from the root.
    pub fn is_recursive(&self) -> bool {
        enum Visit<'a> {
            Enter(&'a Value),
            Leave(&'a Value),
        }

        let mut entered = HashSet::default();
        let mut finished = HashSet::default();
        let mut stack = vec![Visit::Enter(self.root)];
        while let Some(visit) = stack.pop() {
            match visit {
                Visit::Leave(schema) => {
                    finished.insert(ptr::from_ref(schema));
                }
                Visit::Enter(schema) if finished.contains(&ptr::from_ref(schema)) => {}
                Visit::Enter(schema) => {
                    // A schema that was entered, but is not finished, is an ancestor of itself.
                    if !entered.insert(ptr::from_ref(schema)) {
                        return true;
                    }
                    stack.push(Visit::Leave(schema));
                    let children =
                        iter_applied_children(schema).chain(self.resolve_reference(schema));
                    stack.extend(children.map(Visit::Enter));
                }
            }
        }
        false
    }
}

/// Returns the schema of an object whose required property `result` has the schema `schema`. Local
/// references are adjusted, and `$schema` moves to the new root. This is for protocols that require
/// a result to be an object.
pub fn nest_under_result(mut schema: Value) -> Value {
    let pointers: Vec<_> = list_subschemas(&schema)
        .into_iter()
        .map(|subschema| subschema.pointer)
        .collect();
    for pointer in pointers {
        if let Some(Value::String(reference)) = schema.pointer_mut(&format!("{pointer}/$ref"))
            && (reference == "#" || reference.starts_with("#/"))
        {
            reference.insert_str("#".len(), "/properties/result");
        }
    }

    let dialect = remove_member(&mut schema, "$schema");
    let mut wrapper =
        json!({"type": "object", "properties": {"result": schema}, "required": ["result"]});
    if let Some(dialect) = dialect {
        wrapper["$schema"] = dialect;
    }
    wrapper
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_subschemas_returns_pointers_and_depths_in_breadth_first_order() {
        // The branch `true` is not a JSON object, so `/anyOf/0` is not listed.
        let schema = json!({"properties": {"a/b": {"items": {}}}, "anyOf": [true, {}]});
        let locations: Vec<_> = list_subschemas(&schema)
            .into_iter()
            .map(|subschema| {
                (
                    subschema.pointer,
                    subschema.depth,
                    subschema.is_plain_property,
                )
            })
            .collect();
        assert_eq!(
            locations,
            [
                (String::new(), 0, false),
                ("/properties/a~1b".into(), 1, true),
                ("/anyOf/1".into(), 0, false),
                ("/properties/a~1b/items".into(), 2, false),
            ]
        );
    }

    #[test]
    fn find_at_path_follows_references() {
        let schema = json!({
            "properties": {"tags": {"$ref": "#/$defs/list"}},
            "$defs": {"list": {"items": {"type": "string"}}},
        });
        assert_eq!(
            RawSchema::new(&schema).find_at_path("/tags/*"),
            [&json!({"type": "string"})]
        );
    }

    #[test]
    fn wildcard_matches_declared_properties_only_in_find_matching_path() {
        let schema = json!({"properties": {"id": {"type": "integer"}}});
        let raw_schema = RawSchema::new(&schema);
        assert!(raw_schema.find_at_path("/*").is_empty());
        assert_eq!(
            raw_schema.find_matching_path("/*"),
            [&json!({"type": "integer"})]
        );
    }

    #[test]
    fn is_recursive_ignores_a_cycle_in_an_unused_definition() {
        let mut schema = json!({"$defs": {"list": {"items": {"$ref": "#/$defs/list"}}}});
        assert!(!RawSchema::new(&schema).is_recursive());
        schema["$ref"] = "#/$defs/list".into();
        assert!(RawSchema::new(&schema).is_recursive());
    }

    #[test]
    fn nest_under_result_adjusts_references_and_moves_the_dialect() {
        let schema = json!({"$schema": "urn:dialect", "items": {"$ref": "#"}});
        assert_eq!(
            nest_under_result(schema),
            json!({
                "type": "object",
                "properties": {"result": {"items": {"$ref": "#/properties/result"}}},
                "required": ["result"],
                "$schema": "urn:dialect",
            })
        );
    }
}
