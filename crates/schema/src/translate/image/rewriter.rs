//! Descends through a schema along the path of one step, and adjusts every subschema on the way.
//!
//! A *step* is one transformation of a JSON value, such as moving a member. The rewritten schema
//! must accept every value that the step can produce, and may accept more. References are inlined
//! on the way, so that other uses of a definition are unaffected.
//!
//! The *affected keys* of a step lead to the values that it replaces (`Map` and `Convert`), or to
//! the objects whose members it changes. `replace_values` and `change_members` rewrite the schema
//! there. The key `*` (`WILDCARD`) is every array item or map value.

use serde_json::{Map, Value, json};

use crate::{
    json::{iter_members_mut, remove_member},
    translate::{Step, document::inline_reference, path::WILDCARD},
};

/// The maximum number of subschemas that one list of steps may visit. Inlining references can
/// double their number at each level.
pub(super) const MAX_VISITS: usize = 200_000;

/// The maximum depth of nested subschemas, which bounds the stack.
const MAX_DEPTH: usize = 64;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// Keywords that apply a schema to the same value, and that only a rename can be applied to.
const CONDITIONS: [&str; 4] = ["if", "then", "else", "not"];

const DEPENDENCIES: [&str; 3] = ["dependentRequired", "dependentSchemas", "dependencies"];

/// Keywords that constrain the members or items of a value taken together.
const AGGREGATES: [&str; 6] = [
    "minProperties",
    "maxProperties",
    "propertyNames",
    "uniqueItems",
    "contains",
    "unevaluatedProperties",
];

/// Applies one step to a schema.
pub(super) struct SchemaRewriter<'a> {
    /// The step to apply.
    pub step: &'a Step,
    /// The targets of the schema's references.
    definitions: &'a Map<String, Value>,
    visit_count: &'a mut usize,
    depth: usize,
    /// Whether the step has written to a member that already has a schema.
    pub has_overwritten: bool,
}

/// A move within one object.
#[derive(Clone, Copy)]
struct Rename<'a> {
    from: &'a str,
    to: &'a str,
}

impl<'a> Rename<'a> {
    fn from_step(step: &'a Step) -> Option<Self> {
        let Step::Move { from, to } = step else {
            return None;
        };
        let depth = step.get_affected_keys().len();
        match (&from.keys()[depth..], &to.keys()[depth..]) {
            ([from], [to]) => Some(Self { from, to }),
            _ => None,
        }
    }

    /// Renames the property in a list of names, such as `required`.
    fn apply_to_names(self, names: &mut Value) {
        for name in names.as_array_mut().into_iter().flatten() {
            if name == self.from {
                *name = self.to.into();
            }
        }
    }

    /// Renames the key in `properties` or a dependency keyword, and keeps its position.
    fn apply_to_keys(self, members: &mut Map<String, Value>) {
        if let Some(index) = members.keys().position(|key| key == self.from)
            && let Some(member) = members.shift_remove(self.from)
        {
            members.shift_remove(self.to);
            members.shift_insert(index.min(members.len()), self.to.to_owned(), member);
        }
    }
}

impl<'a> SchemaRewriter<'a> {
    /// Creates a rewriter that adds the subschemas which it visits to `visit_count`.
    pub fn new(
        step: &'a Step,
        definitions: &'a Map<String, Value>,
        visit_count: &'a mut usize,
    ) -> Self {
        Self {
            step,
            definitions,
            visit_count,
            depth: 0,
            has_overwritten: false,
        }
    }

    /// Returns a self-contained schema with the meaning of `subschema`.
    pub fn to_standalone_schema(&self, subschema: &Value) -> Value {
        json!({"allOf": [subschema], "$defs": self.definitions})
    }

    /// Inlines the references of `schema`, and runs `visit` on it as a JSON object. It returns the
    /// default result instead if the schema is `false` or malformed, or if a limit is exceeded.
    pub fn with_inlined<T: Default>(
        &mut self,
        schema: &mut Value,
        visit: impl FnOnce(&mut Self, &mut Value) -> T,
    ) -> T {
        // Exceeding the depth limit exhausts the visit limit, so that the step fails.
        *self.visit_count += if self.depth < MAX_DEPTH {
            1
        } else {
            MAX_VISITS
        };
        while *self.visit_count <= MAX_VISITS && inline_reference(schema, self.definitions) {
            *self.visit_count += 1;
        }
        if *schema == true {
            *schema = json!({});
        }
        if *self.visit_count > MAX_VISITS || !schema.is_object() {
            return T::default();
        }

        self.depth += 1;
        let result = visit(self, schema);
        self.depth -= 1;
        result
    }

    /// Rewrites `schema`, from which `keys` lead to the values that the step affects.
    pub fn rewrite_below(&mut self, schema: &mut Value, keys: &[String]) {
        self.with_inlined(schema, |rewriter, schema| {
            rewriter.rewrite_inlined(schema, keys);
        });
    }

    fn rewrite_inlined(&mut self, schema: &mut Value, keys: &[String]) {
        if keys.is_empty() && matches!(self.step, Step::Map { .. } | Step::Convert { .. }) {
            self.replace_values(schema);
            return;
        }
        self.translate_literal_values(schema, keys);

        // A rename loses no information, so every constraint can be kept and renamed too.
        let rename = Rename::from_step(self.step);
        if rename.is_none() {
            remove_unsafe_constraints(schema);
        }
        for branch in iter_combined_schemas(schema) {
            self.rewrite_below(branch, keys);
        }
        self.rewrite_conditions(schema, keys);

        if let Some((key, remaining_keys)) = keys.split_first() {
            for child in list_child_schemas(schema, key) {
                self.rewrite_below(child, remaining_keys);
            }
        } else if let Some(rename) = rename {
            self.rename_property(schema, rename);
        } else {
            self.change_members(schema);
        }
    }

    /// Applies the step to the values of `enum`, `const` and `default`.
    fn translate_literal_values(&self, schema: &mut Value, keys: &[String]) {
        for (keyword, value) in iter_members_mut(schema) {
            match (keyword.as_str(), value) {
                ("enum", Value::Array(values)) => {
                    for value in values {
                        self.step.apply_below(keys, value);
                    }
                }
                ("const" | "default", value) => self.step.apply_below(keys, value),
                _ => {}
            }
        }
    }

    /// Rewrites the subschemas of conditions, dependencies and `contains`.
    fn rewrite_conditions(&mut self, schema: &mut Value, keys: &[String]) {
        for (keyword, value) in iter_members_mut(schema) {
            if CONDITIONS.contains(&keyword.as_str()) {
                self.rewrite_below(value, keys);
            } else if DEPENDENCIES.contains(&keyword.as_str()) {
                for (_, dependent) in iter_members_mut(value) {
                    self.rewrite_below(dependent, keys);
                }
            } else if keyword == "contains"
                && let Some((key, item_keys)) = keys.split_first()
                && key == WILDCARD
            {
                self.rewrite_below(value, item_keys);
            }
        }
    }

    /// Renames a property in the keywords of `schema` itself.
    fn rename_property(&mut self, schema: &mut Value, rename: Rename<'_>) {
        let properties = &schema["properties"];
        self.has_overwritten |=
            properties.get(rename.from).is_some() && properties.get(rename.to).is_some();

        for (keyword, value) in iter_members_mut(schema) {
            let has_name_keys = keyword == "properties" || DEPENDENCIES.contains(&keyword.as_str());
            if keyword == "required" {
                rename.apply_to_names(value);
            } else if has_name_keys && let Value::Object(members) = value {
                rename.apply_to_keys(members);
                for dependencies in members.values_mut() {
                    rename.apply_to_names(dependencies);
                }
            }
        }
        // The new name may not satisfy this keyword.
        remove_member(schema, "propertyNames");
    }
}

/// Iterates over the members of `allOf`, `anyOf` and `oneOf`.
pub(super) fn iter_combined_schemas(schema: &mut Value) -> impl Iterator<Item = &mut Value> {
    iter_members_mut(schema)
        .filter(|(keyword, _)| COMBINATORS.contains(&keyword.as_str()))
        .filter_map(|(_, schemas)| schemas.as_array_mut())
        .flatten()
}

/// Removes the constraints that a value may violate once its members have changed, and weakens
/// `oneOf` to `anyOf`.
pub(super) fn remove_unsafe_constraints(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    keywords.retain(|keyword, _| {
        let keyword = &keyword.as_str();
        !(CONDITIONS.contains(keyword)
            || DEPENDENCIES.contains(keyword)
            || AGGREGATES.contains(keyword))
    });
    if let Some(branches) = keywords.shift_remove("oneOf") {
        keywords.entry("anyOf").or_insert(branches);
    }
}

/// Returns the subschemas that `schema` itself has for the member `key`, which may be a wildcard.
pub(super) fn list_child_schemas<'a>(schema: &'a mut Value, key: &str) -> Vec<&'a mut Value> {
    let mut children = Vec::new();
    for (keyword, value) in iter_members_mut(schema) {
        match (keyword.as_str(), key) {
            ("properties" | "patternProperties", WILDCARD) => {
                children.extend(iter_members_mut(value).map(|(_, child)| child));
            }
            ("properties", _) => children.extend(value.get_mut(key)),
            ("items" | "prefixItems" | "additionalItems" | "additionalProperties", WILDCARD) => {
                match value {
                    Value::Array(items) => children.extend(items),
                    Value::Bool(_) => {}
                    child => children.push(child),
                }
            }
            _ => {}
        }
    }
    children
}
