//! Parses the keywords that constrain a value.
//!
//! Every `parse_*` function here returns `None` if the keyword's value is malformed. The functions
//! for groups of keywords form a chain: each passes a keyword that it does not know to the next,
//! and the last one classifies it as an annotation.
//!
//! Every mode except `Standard` is *lenient*: it reads a schema as its author probably intended.
//! The parser clears `is_standard` where a standard validator would read the document differently,
//! so that values are then validated against the parsed form instead.

use std::{collections::BTreeSet, rc::Rc, slice};

use num_traits::{Signed, ToPrimitive};
use serde_json::Value;

use super::{Dialect, KeywordRole, Keywords, Parser};
use crate::{
    SchemaMode,
    formats::is_standard_format,
    json::{as_list, is_schema},
    node::{Annotation, Bound, Conditional, Contains, Node, NodeId, ObjectRules, SizeRange},
    normalize::apply_enum,
    number,
    types::{Kind, Types},
};

/// The largest size. It is one below the largest integer, so that "more than this" has a count.
const MAX_COUNT: u64 = u64::MAX - 1;

impl<'a> Parser<'a, '_> {
    /// Adds the constraint `keyword` to `node`. `siblings` is the schema that has the keyword.
    pub(super) fn parse_constraint(
        &mut self,
        node: &mut Node,
        keyword: &str,
        value: &'a Value,
        siblings: &'a Keywords,
    ) -> Option<KeywordRole> {
        let is_lenient = self.mode != SchemaMode::Standard;
        let is_nullable = || is_lenient && siblings.get("nullable") == Some(&Value::Bool(true));
        match keyword {
            "type" => {
                let null_type = if is_nullable() {
                    Types::NULL
                } else {
                    Types::NONE
                };
                node.types = node.types & (parse_types(value)? | null_type);
            }
            // `type` handles a sibling `nullable`. Without `type`, OpenAPI gives it no meaning.
            "nullable"
                if value.is_boolean() && (siblings.contains_key("type") || !is_nullable()) => {}
            // The author of `{"type": "array", "enum": ["a"]}` did not intend to reject everything.
            "enum" if is_lenient && has_no_value_of_sibling_type(value, siblings) => return None,
            "enum" => apply_enum(node, value.as_array()?),
            "const" => apply_enum(node, slice::from_ref(value)),
            "format" if is_lenient => {
                let format = value.as_str()?;
                // A format that JSON Schema does not define, such as `int32`, may also describe
                // numbers.
                if !is_standard_format(format) {
                    node.number.formats.insert(format.to_owned());
                }
                node.string.formats.insert(format.to_owned());
                // The validator knows fewer formats in older dialects.
                self.is_standard &= self.dialect == Dialect::Draft2020;
            }
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                self.parse_bound(node, keyword, value, siblings)?;
            }
            "multipleOf" => {
                let divisor = number::from_json(value).filter(Signed::is_positive)?;
                node.number.require_multiple(&divisor);
            }
            "minLength" => node.string.length.min = parse_count(value)?,
            "maxLength" => node.string.length.max = Some(parse_count(value)?),
            "pattern" => {
                node.string.patterns.insert(value.as_str()?.to_owned());
            }
            _ => return self.parse_logic_keyword(node, keyword, value, siblings),
        }
        Some(KeywordRole::Consumed)
    }

    fn parse_bound(
        &mut self,
        node: &mut Node,
        keyword: &str,
        value: &Value,
        siblings: &Keywords,
    ) -> Option<()> {
        let is_lower = matches!(keyword, "minimum" | "exclusiveMinimum");
        let exclusive_keyword = if is_lower {
            "exclusiveMinimum"
        } else {
            "exclusiveMaximum"
        };

        // In draft 4, the exclusive keyword is a flag that modifies its sibling.
        if keyword == exclusive_keyword && value.is_boolean() {
            self.is_standard &= self.dialect == Dialect::Draft4;
            return Some(());
        }
        let is_exclusive = keyword == exclusive_keyword
            || siblings.get(exclusive_keyword) == Some(&Value::Bool(true));

        let bound = Bound {
            limit: number::from_json(value)?,
            is_exclusive,
        };
        if is_lower {
            node.number.raise_minimum(bound);
        } else {
            node.number.lower_maximum(bound);
        }
        Some(())
    }

    fn parse_logic_keyword(
        &mut self,
        node: &mut Node,
        keyword: &str,
        value: &'a Value,
        siblings: &'a Keywords,
    ) -> Option<KeywordRole> {
        let logic = &mut node.logic;
        match keyword {
            "allOf" => logic.all_of.extend(self.parse_subschema_list(value)?),
            "anyOf" => logic.any_of = self.parse_branches(value)?,
            "oneOf" => logic.one_of = self.parse_branches(value)?,
            "not" => logic.not = Some(self.parse_subschema(value)?),
            "if" => {
                let mut parse_outcome = |keyword| {
                    let outcome = siblings.get(keyword);
                    outcome
                        .and_then(|schema| self.parse_subschema(schema))
                        .unwrap_or(NodeId::ANY)
                };
                let then = parse_outcome("then");
                let otherwise = parse_outcome("else");
                let condition = self.parse_subschema(value)?;
                logic.conditional = Some(Conditional {
                    condition,
                    then,
                    otherwise,
                });
            }
            // `if` handles these keywords.
            "then" | "else" if is_schema(value) => {}
            "then" | "else" => return None,
            _ => return self.parse_array_keyword(node, keyword, value, siblings),
        }
        Some(KeywordRole::Consumed)
    }

    fn parse_array_keyword(
        &mut self,
        node: &mut Node,
        keyword: &str,
        value: &'a Value,
        siblings: &'a Keywords,
    ) -> Option<KeywordRole> {
        let array = &mut node.array;
        match keyword {
            "minItems" => array.size.min = parse_count(value)?,
            "maxItems" => array.size.max = Some(parse_count(value)?),
            "uniqueItems" => array.has_unique_items = value.as_bool()?,
            "prefixItems" => array.prefix = self.parse_subschema_list(value)?,
            // Before 2020-12, a tuple is `items` as a list, followed by `additionalItems`.
            "items" if value.is_array() => {
                self.is_standard &= self.dialect < Dialect::Draft2020;
                let prefix = self.parse_subschema_list(value)?;
                // If the schema has `prefixItems` too, that takes precedence.
                if array.prefix.is_empty() {
                    array.prefix = prefix;
                }
                let additional_items = siblings.get("additionalItems");
                array.items = additional_items
                    .and_then(|schema| self.parse_catch_all(schema))
                    .flatten();
            }
            "items" => array.items = self.parse_catch_all(value)?,
            // `items` handles this keyword, if it is a list.
            "additionalItems" if is_schema(value) => {}
            "additionalItems" => return None,
            "contains" => {
                let count = self.parse_contains_count(siblings);
                array.contains = Some(Contains {
                    schema: self.parse_subschema(value)?,
                    count,
                });
            }
            // `contains` handles these keywords.
            "minContains" | "maxContains" => {
                parse_count(value)?;
            }
            "unevaluatedItems" => array.unevaluated = Some(self.parse_subschema(value)?),
            _ => return self.parse_object_keyword(node, keyword, value),
        }
        Some(KeywordRole::Consumed)
    }

    /// Reads `minContains` and `maxContains`, with defaults for those that are absent or malformed.
    fn parse_contains_count(&self, siblings: &Keywords) -> SizeRange {
        if self.mode == SchemaMode::Standard && !self.dialect.supports_keyword("minContains") {
            return SizeRange::at_least(1);
        }
        SizeRange {
            min: siblings
                .get("minContains")
                .and_then(parse_count)
                .unwrap_or(1),
            max: siblings.get("maxContains").and_then(parse_count),
        }
    }

    fn parse_object_keyword(
        &mut self,
        node: &mut Node,
        keyword: &str,
        value: &'a Value,
    ) -> Option<KeywordRole> {
        let object = Rc::make_mut(&mut node.object);
        match keyword {
            "minProperties" => object.size.min = parse_count(value)?,
            "maxProperties" => object.size.max = Some(parse_count(value)?),
            "required" => object.required = parse_names(value)?,
            "properties" => object.properties = self.parse_named(value)?.into_iter().collect(),
            "patternProperties" => object.patterns = self.parse_named(value)?.into_iter().collect(),
            "additionalProperties" => object.additional = self.parse_catch_all(value)?,
            "unevaluatedProperties" => object.unevaluated = Some(self.parse_subschema(value)?),
            // Every key is a string.
            "propertyNames" if is_plain_string_schema(value) => {}
            "propertyNames" => {
                let id = self.parse_subschema(value)?;
                object.property_names = (id != NodeId::ANY).then_some(id);
            }
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                self.parse_dependencies(object, keyword, value)?;
            }
            _ => return Some(KeywordRole::Annotation),
        }
        Some(KeywordRole::Consumed)
    }

    /// Parses any of the three dependency keywords. Each entry is a list of names or a schema.
    fn parse_dependencies(
        &mut self,
        object: &mut ObjectRules,
        keyword: &str,
        value: &'a Value,
    ) -> Option<()> {
        let entries = value.as_object()?;
        if !entries
            .values()
            .all(|entry| is_schema(entry) || parse_names(entry).is_some())
        {
            return None;
        }

        for (key, entry) in entries {
            if let Some(names) = parse_names(entry) {
                if !names.is_empty() {
                    object
                        .dependent_required
                        .entry(key.clone())
                        .or_default()
                        .extend(names);
                }
                continue;
            }

            let mut id = self.parse_subschema(entry)?;
            if let Some(&existing) = object.dependent_schemas.get(key) {
                // The schema from `dependencies` comes first, whatever the order of the keywords.
                let all_of = if keyword == "dependencies" {
                    vec![id, existing]
                } else {
                    vec![existing, id]
                };
                id = self.graph.add(Node::from_all_of(all_of, id));
            }
            object.dependent_schemas.insert(key.clone(), id);
        }
        Some(())
    }

    fn parse_subschema(&mut self, value: &'a Value) -> Option<NodeId> {
        is_schema(value).then(|| self.intern_subschema(value, None))
    }

    /// Parses the schema for the remaining keys or items. The inner option is `None` for `true`,
    /// which has no effect unless the document has an `unevaluated*` keyword.
    fn parse_catch_all(&mut self, value: &'a Value) -> Option<Option<NodeId>> {
        let id = self.parse_subschema(value)?;
        let has_effect = id != NodeId::ANY || self.references.has_unevaluated;
        Some(has_effect.then_some(id))
    }

    fn parse_subschema_list(&mut self, value: &'a Value) -> Option<Vec<NodeId>> {
        value
            .as_array()?
            .iter()
            .map(|item| self.parse_subschema(item))
            .collect()
    }

    fn parse_branches(&mut self, value: &'a Value) -> Option<Vec<NodeId>> {
        self.parse_subschema_list(value)
            .filter(|branches| !branches.is_empty())
    }

    /// Parses an object whose values are schemas, such as `properties`.
    fn parse_named(&mut self, value: &'a Value) -> Option<Vec<(String, NodeId)>> {
        let members = value.as_object()?;
        let mut named_schemas = Vec::with_capacity(members.len());
        for (name, schema) in members {
            let id = if is_schema(schema) {
                self.intern_subschema(schema, Some(name))
            } else if self.mode == SchemaMode::Standard {
                return None;
            } else {
                // One malformed property must not hide the others.
                self.add_placeholder_node(schema)
            };
            named_schemas.push((name.clone(), id));
        }
        Some(named_schemas)
    }

    /// Adds an unconstrained node that keeps `value`, which is not a schema, as an annotation.
    fn add_placeholder_node(&mut self, value: &Value) -> NodeId {
        self.is_standard = false;
        let id = self.graph.reserve();
        let annotations = vec![Annotation::new("schema", value, id)];
        self.graph.set(
            id,
            Node {
                annotations,
                origin: id,
                ..Node::default()
            },
        );
        id
    }
}

/// Whether `schema` is exactly `{"type": "string"}`.
fn is_plain_string_schema(schema: &Value) -> bool {
    schema
        .as_object()
        .is_some_and(|keywords| keywords.len() == 1)
        && schema["type"] == "string"
}

/// Whether an `enum` has values, but none of a type that its sibling `type` names.
fn has_no_value_of_sibling_type(values: &Value, siblings: &Keywords) -> bool {
    let (Some(values), Some(types)) = (
        values.as_array(),
        siblings.get("type").and_then(parse_types),
    ) else {
        return false;
    };
    !values.is_empty()
        && !values
            .iter()
            .any(|value| types.contains(Kind::from_value(value)))
}

/// Parses a type name, or a list of them.
fn parse_types(value: &Value) -> Option<Types> {
    let mut types = Types::NONE;
    for name in as_list(value) {
        types = types | Types::from_name(name.as_str()?)?;
    }
    Some(types)
}

/// Parses a non-negative integer, and clamps it to `MAX_COUNT`.
fn parse_count(value: &Value) -> Option<u64> {
    let count =
        number::from_json(value).filter(|count| count.is_integer() && !count.is_negative())?;
    Some(count.to_u64().unwrap_or(u64::MAX).min(MAX_COUNT))
}

/// Parses a list of property names.
fn parse_names(value: &Value) -> Option<BTreeSet<String>> {
    value
        .as_array()?
        .iter()
        .map(|name| name.as_str().map(str::to_owned))
        .collect()
}
