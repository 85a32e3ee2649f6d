//! Finds which parts of a schema a value uses, and which defaults it relies on.
//!
//! The value is usually the arguments of a tool call. Callers use the result to detect unknown
//! arguments, and to decide whether a change to the schema affects that call.
//!
//! The *index* holds the property names, defaults and enum values of each subschema, as one *node*.
//! `IndexIds` are the nodes that apply to one value.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    LenientValidator,
    index::{IndexIds, SchemaIndex},
};
use crate::{escape_pointer, is_same_value};

/// The parts of a schema that one value uses.
///
/// Each path is a JSON Pointer with `*` for each array index and undeclared key. Everything here
/// therefore comes from the schema, and no data of the value is disclosed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ArgumentUsage {
    /// The paths of the properties that the value has.
    pub used: BTreeSet<String>,
    /// The paths of the properties that the value omits, and that have a default.
    pub defaulted: BTreeSet<String>,
    /// Each path at which the value has one of the schema's enum values, with that value as JSON.
    pub enum_values: BTreeSet<(String, String)>,
}

/// A key that its object's schema neither declares nor explicitly allows.
#[derive(Debug)]
pub struct UnknownProperty {
    /// The path of the object, with `*` for each array index and undeclared key.
    pub path: String,
    /// The key.
    pub name: String,
    /// The names that the object's schema does declare.
    pub declared: Vec<String>,
}

/// A default that a value relies on, because it omits the property.
#[derive(Debug)]
pub struct AppliedDefault<'a> {
    /// The exact JSON Pointer at which the default would be inserted into the value.
    pub pointer: String,
    /// The same location, with `*` for each array index and undeclared key.
    pub path: String,
    /// The default value.
    pub default: &'a Value,
}

/// Traverses a value and the schema index together.
struct UsageCollector<'a> {
    index: &'a SchemaIndex,
    /// The path of the current value.
    path: String,
    usage: ArgumentUsage,
    first_unknown: Option<UnknownProperty>,
    /// Present only if the caller asked for the applied defaults, which cost extra allocations.
    defaults: Option<DefaultCollector<'a>>,
    /// Whether the current value is part of a default.
    is_within_default: bool,
}

#[derive(Default)]
struct DefaultCollector<'a> {
    /// The exact JSON Pointer of the current value.
    pointer: String,
    applied: Vec<AppliedDefault<'a>>,
}

impl LenientValidator {
    /// Returns the parts of the schema that `value` uses, and its first unknown property.
    pub fn collect_usage(&self, value: &Value) -> (ArgumentUsage, Option<UnknownProperty>) {
        let collector = self.traverse_value(value, None);
        (collector.usage, collector.first_unknown)
    }

    /// Returns the defaults that `value` relies on. A default precedes those nested within it.
    pub fn list_applied_defaults(&self, value: &Value) -> Vec<AppliedDefault<'_>> {
        let collector = self.traverse_value(value, Some(DefaultCollector::default()));
        collector.defaults.unwrap_or_default().applied
    }

    fn traverse_value<'a>(
        &'a self,
        value: &Value,
        defaults: Option<DefaultCollector<'a>>,
    ) -> UsageCollector<'a> {
        let mut collector = UsageCollector {
            index: &self.index,
            path: String::new(),
            usage: ArgumentUsage::default(),
            first_unknown: None,
            defaults,
            is_within_default: false,
        };
        collector.visit_value(&self.index.find_for_root(value), value);
        collector
    }
}

/// Inserts `path`, and allocates only if it is new.
fn insert_path(paths: &mut BTreeSet<String>, path: &str) {
    if !paths.contains(path) {
        paths.insert(path.to_owned());
    }
}

impl UsageCollector<'_> {
    /// Runs `visit` with `path_key` appended to the path, and with the segment that
    /// `format_pointer_segment` returns appended to the exact pointer, if that is tracked.
    fn with_segment(
        &mut self,
        path_key: &str,
        format_pointer_segment: impl FnOnce() -> String,
        visit: impl FnOnce(&mut Self),
    ) {
        let path_length = self.path.len();
        self.path.push('/');
        // Most keys need no escaping, and so no allocation.
        if path_key.contains(['/', '~']) {
            self.path.push_str(&escape_pointer(path_key));
        } else {
            self.path.push_str(path_key);
        }
        let mut pointer_length = 0;
        if let Some(defaults) = &mut self.defaults {
            pointer_length = defaults.pointer.len();
            defaults.pointer.extend(["/", &format_pointer_segment()]);
        }

        visit(self);

        self.path.truncate(path_length);
        if let Some(defaults) = &mut self.defaults {
            defaults.pointer.truncate(pointer_length);
        }
    }

    /// Visits `value`, to which the index nodes `ids` apply.
    fn visit_value(&mut self, ids: &IndexIds, value: &Value) {
        if ids.is_empty() {
            return;
        }
        let index = self.index;
        let mut enum_values = index.iter_nodes(ids).flat_map(|node| &node.values);
        if let Some(enum_value) = enum_values.find(|enum_value| is_same_value(enum_value, value)) {
            self.usage
                .enum_values
                .insert((self.path.clone(), enum_value.to_string()));
        }

        match value {
            Value::Array(items) => {
                for (item_index, item) in items.iter().enumerate() {
                    let item_ids = index.find_for_item(ids, item_index, item);
                    self.with_segment(
                        "*",
                        || item_index.to_string(),
                        |collector| collector.visit_value(&item_ids, item),
                    );
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    self.visit_member(ids, name, member);
                }
                for name in index
                    .iter_nodes(ids)
                    .flat_map(|node| node.properties.keys())
                {
                    if !members.contains_key(name) {
                        self.visit_omitted_property(ids, name);
                    }
                }
            }
            _ => {}
        }
    }

    /// Visits the property `name` of an object to which `object_ids` apply.
    fn visit_member(&mut self, object_ids: &IndexIds, name: &str, member: &Value) {
        let index = self.index;
        let iter_nodes = || index.iter_nodes(object_ids);
        let is_declared = index.declares_property(object_ids, name);
        // An object without `properties` is a free-form map, in which no key is unknown.
        let is_unknown = !is_declared
            && iter_nodes().any(|node| node.has_properties_keyword)
            && !iter_nodes().any(|node| node.allows_extra_keys);
        if is_unknown {
            self.first_unknown.get_or_insert_with(|| UnknownProperty {
                path: self.path.clone(),
                name: name.to_owned(),
                declared: iter_nodes()
                    .flat_map(|node| node.properties.keys().cloned())
                    .collect(),
            });
            return;
        }

        let path_key = if is_declared { name } else { "*" };
        self.with_segment(
            path_key,
            || escape_pointer(name),
            |collector| {
                insert_path(&mut collector.usage.used, &collector.path);
                collector.visit_value(&index.find_for_member(object_ids, name, member), member);
            },
        );
    }

    /// Records the default, if any, of the declared property `name` that an object omits.
    fn visit_omitted_property(&mut self, object_ids: &IndexIds, name: &str) {
        // The property has no value. `null` is a placeholder that excludes no branch of a union.
        let ids = self.index.find_for_member(object_ids, name, &Value::Null);
        let Some(default) = self.index.find_default(&ids) else {
            return;
        };
        self.with_segment(
            name,
            || escape_pointer(name),
            |collector| {
                insert_path(&mut collector.usage.defaulted, &collector.path);
                let Some(defaults) = &mut collector.defaults else {
                    return;
                };
                let pointer = defaults.pointer.clone();
                defaults.applied.push(AppliedDefault {
                    pointer,
                    path: collector.path.clone(),
                    default,
                });

                // Only the outermost default is entered, because a recursive schema can nest
                // defaults without end.
                if !collector.is_within_default {
                    collector.is_within_default = true;
                    collector.visit_value(&ids, default);
                    collector.is_within_default = false;
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::SchemaMode;

    fn build_validator() -> LenientValidator {
        let schema = json!({"properties": {
            "sort": {"enum": ["asc", "desc"]},
            "labels": {"additionalProperties": {"type": "string"}},
            "rows": {"items": {"properties": {"limit": {"default": 10}}}},
        }});
        LenientValidator::new(&schema, SchemaMode::Request)
    }

    #[test]
    fn collect_usage_replaces_map_keys_and_indices_with_wildcards() {
        let value = json!({"sort": "asc", "labels": {"secret": "a"}, "rows": [{}]});
        let (usage, unknown) = build_validator().collect_usage(&value);
        assert_eq!(
            Vec::from_iter(usage.used),
            ["/labels", "/labels/*", "/rows", "/sort"]
        );
        assert_eq!(Vec::from_iter(usage.defaulted), ["/rows/*/limit"]);
        assert_eq!(
            Vec::from_iter(usage.enum_values),
            [("/sort".into(), r#""asc""#.into())]
        );
        assert!(unknown.is_none());
    }

    #[test]
    fn collect_usage_returns_the_first_unknown_property() {
        let (_, unknown) = build_validator().collect_usage(&json!({"rows": [{"max": 1}], "z": 1}));
        let unknown = unknown.unwrap();
        assert_eq!(unknown.path, "/rows/*");
        assert_eq!(unknown.name, "max");
        assert_eq!(unknown.declared, ["limit"]);
    }

    #[test]
    fn list_applied_defaults_returns_exact_pointers() {
        let validator = build_validator();
        let defaults = validator.list_applied_defaults(&json!({"rows": [{"limit": 1}, {}]}));
        let pointers: Vec<_> = defaults.iter().map(|default| &default.pointer).collect();
        assert_eq!(pointers, ["/rows/1/limit"]);
    }

    #[test]
    fn list_applied_defaults_terminates_on_a_recursive_schema() {
        let schema = json!({"properties": {"next": {"$ref": "#", "default": {}}}});
        let validator = LenientValidator::new(&schema, SchemaMode::Request);
        let defaults = validator.list_applied_defaults(&json!({}));
        let pointers: Vec<_> = defaults.iter().map(|default| &default.pointer).collect();
        assert_eq!(pointers, ["/next", "/next/next"]);
    }
}
