//! Resolves `$ref` within one document, by JSON Pointer, `$id` and anchor. Nothing is fetched.
//!
//! Subschemas are identified by their addresses, so every `&Value` that is passed to an index
//! must point into the document that it was built from.

use std::{hash::Hash, ptr, rc::Rc};

use foldhash::HashMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::dialect::Dialect;
use crate::json::is_schema;

/// The base URI of a document that has no `$id`.
const DEFAULT_BASE_URI: &str = "json-schema:///";

/// A schema resource: the document's root, or a subschema with its own `$id`.
struct Resource<'a> {
    root: &'a Value,
    uri: Option<Url>,
}

impl Resource<'_> {
    /// Resolves `relative_uri` against the URI of this resource.
    fn join_uri(&self, relative_uri: &str) -> Option<Url> {
        match &self.uri {
            Some(base) => base.join(relative_uri).ok(),
            None => Url::parse(DEFAULT_BASE_URI).ok()?.join(relative_uri).ok(),
        }
    }
}

/// Schemas by name. The value is `None` if different schemas declare the same name.
type Declarations<'a, Name> = HashMap<Name, Option<&'a Value>>;

/// The `$id`s and anchors of one document.
pub(crate) struct ReferenceIndex<'a> {
    document: Rc<Resource<'a>>,
    dialect: Dialect,
    /// The enclosing resource of each subschema that has a reference, unless that is `document`.
    base_resources: HashMap<*const Value, Rc<Resource<'a>>>,
    resources: Declarations<'a, Url>,
    /// The anchors, by the root of their resource and their name.
    anchors: Declarations<'a, (*const Value, String)>,
    /// How often each `$dynamicAnchor` is declared. `$recursiveAnchor` has the empty name.
    dynamic_anchor_counts: HashMap<&'a str, usize>,
    /// Whether any subschema, used or not, has a keyword that starts with `unevaluated`. The parser
    /// must then keep `additionalProperties: true` and `items: true`, which mark values as
    /// evaluated.
    pub has_unevaluated: bool,
}

impl<'a> ReferenceIndex<'a> {
    /// Indexes every subschema of `document`.
    pub fn new(document: &'a Value) -> Self {
        let base = Rc::new(Resource {
            root: document,
            uri: None,
        });
        let mut index = Self {
            document: Rc::clone(&base),
            dialect: Dialect::from_document(document),
            base_resources: HashMap::default(),
            resources: HashMap::default(),
            anchors: HashMap::default(),
            dynamic_anchor_counts: HashMap::default(),
            has_unevaluated: false,
        };
        index.index_value(document, &base);
        index
    }

    /// Indexes a schema, or a list of schemas, within the resource `base`.
    fn index_value(&mut self, schema: &'a Value, base: &Rc<Resource<'a>>) {
        if let Value::Array(items) = schema {
            for item in items {
                self.index_value(item, base);
            }
        }
        let Value::Object(keywords) = schema else {
            return;
        };

        let mut base = Rc::clone(base);
        if let Some(Value::String(id)) = keywords.get(self.dialect.get_id_keyword())
            && !(self.dialect.ignores_siblings_of_ref() && keywords.contains_key("$ref"))
        {
            let (relative_uri, anchor) = split_fragment(id);
            if !relative_uri.is_empty()
                && let Some(uri) = base.join_uri(relative_uri)
            {
                declare_name(&mut self.resources, uri.clone(), schema);
                base = Rc::new(Resource {
                    root: schema,
                    uri: Some(uri),
                });
            }
            self.declare_anchor(&base, anchor, schema);
        }

        for (keyword, value) in keywords {
            self.index_keyword(schema, keyword, value, &base);
        }
    }

    fn index_keyword(
        &mut self,
        schema: &'a Value,
        keyword: &str,
        value: &'a Value,
        base: &Rc<Resource<'a>>,
    ) {
        match (keyword, value) {
            ("$anchor" | "$dynamicAnchor", Value::String(anchor)) => {
                self.declare_anchor(base, anchor, schema);
                if keyword == "$dynamicAnchor" {
                    *self.dynamic_anchor_counts.entry(anchor).or_default() += 1;
                }
            }
            ("$recursiveAnchor", Value::Bool(true)) => {
                *self.dynamic_anchor_counts.entry("").or_default() += 1;
            }
            ("$ref" | "$dynamicRef" | "$recursiveRef", _) if base.uri.is_some() => {
                self.base_resources
                    .insert(ptr::from_ref(schema), Rc::clone(base));
            }
            // These keywords hold data, not schemas.
            ("const" | "default" | "enum" | "examples", _) => {}
            (
                "properties" | "patternProperties" | "$defs" | "definitions" | "dependencies"
                | "dependentSchemas",
                Value::Object(named_schemas),
            ) => {
                for child in named_schemas.values() {
                    self.index_value(child, base);
                }
            }
            _ => {
                self.has_unevaluated |= keyword.starts_with("unevaluated");
                self.index_value(value, base);
            }
        }
    }

    fn declare_anchor(&mut self, base: &Resource<'a>, anchor: &str, schema: &'a Value) {
        declare_name(
            &mut self.anchors,
            (ptr::from_ref(base.root), anchor.to_owned()),
            schema,
        );
    }

    /// Returns the schema that `reference`, which occurs in the subschema `referrer`, points to.
    pub fn resolve(&self, referrer: &Value, reference: &str) -> Option<&'a Value> {
        let base = self
            .base_resources
            .get(&ptr::from_ref(referrer))
            .unwrap_or(&self.document);
        let (relative_uri, fragment) = split_fragment(reference);
        let resource_root = if relative_uri.is_empty() {
            base.root
        } else {
            self.resources
                .get(&base.join_uri(relative_uri)?)
                .copied()
                .flatten()?
        };

        let fragment = percent_decode_str(fragment).decode_utf8().ok()?;
        let target = if fragment.is_empty() || fragment.starts_with('/') {
            resource_root.pointer(&fragment)
        } else {
            let anchor = (ptr::from_ref(resource_root), fragment.into_owned());
            self.anchors.get(&anchor).copied().flatten()
        };
        target.filter(|target| is_schema(target))
    }

    /// Whether the target of the dynamic `reference` depends on the path that validation took.
    pub fn is_ambiguous(&self, reference: &str) -> bool {
        let (_, anchor) = split_fragment(reference);
        self.dynamic_anchor_counts
            .get(anchor)
            .is_some_and(|&count| count > 1)
    }
}

/// Splits a URI reference at its `#`. An absent fragment is empty.
fn split_fragment(reference: &str) -> (&str, &str) {
    reference.split_once('#').unwrap_or((reference, ""))
}

/// Records that `schema` declares `name`. A different schema with the same name makes it unusable.
fn declare_name<'a, Name: Hash + Eq>(
    declarations: &mut Declarations<'a, Name>,
    name: Name,
    schema: &'a Value,
) {
    let declared = declarations.entry(name).or_insert(Some(schema));
    if declared.is_some_and(|declared| !ptr::eq(declared, schema) && declared != schema) {
        *declared = None;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn resolve_decodes_a_percent_encoded_pointer() {
        let document = json!({"$defs": {"a b": {"type": "null"}}});
        let target = ReferenceIndex::new(&document).resolve(&document, "#/$defs/a%20b");
        assert_eq!(target, Some(&json!({"type": "null"})));
    }

    #[test]
    fn resolve_uses_the_nearest_id_as_the_base() {
        let document = json!({
            "$defs": {"leaf": false},
            "items": {"$id": "inner", "$ref": "#/$defs/leaf", "$defs": {"leaf": true}},
        });
        let target = ReferenceIndex::new(&document).resolve(&document["items"], "#/$defs/leaf");
        assert_eq!(target, Some(&json!(true)));
    }

    #[test]
    fn resolve_fails_for_an_anchor_that_different_schemas_declare() {
        let document = json!({"anyOf": [{"$anchor": "a"}, {"$anchor": "a", "type": "null"}]});
        assert_eq!(
            ReferenceIndex::new(&document).resolve(&document, "#a"),
            None
        );
    }
}
