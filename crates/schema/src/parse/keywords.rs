//! Parses one subschema into a node: classifies each keyword as ignorable, an annotation, a
//! reference or a constraint. `constraints` parses the last kind.
//!
//! An *annotation* is a keyword that constrains nothing, such as `description`. Every mode except
//! `Standard` applies the keywords of all dialects. The parser clears `is_standard` where a
//! standard validator would read the document differently, so that values are then validated
//! against the parsed form instead.

use serde_json::Value;

use super::{
    Diagnostic, DiagnosticKind, Dialect, KeywordRole, Keywords, Parser, get_definition_name,
    titles::is_generated_title,
};
use crate::{
    ParseError, SchemaMode,
    node::{Annotation, Node, NodeId},
};

/// The maximum number of characters of a malformed value that an error quotes.
const MAX_QUOTED_CHARACTERS: usize = 80;

impl<'a> Parser<'a, '_> {
    /// Parses `schema` into the node for `id`. `name` is the name of its property or definition.
    pub(super) fn parse_node(
        &mut self,
        id: NodeId,
        schema: &'a Value,
        name: Option<&str>,
    ) -> Result<Node, ParseError> {
        let mut node = Node {
            origin: id,
            ..Node::default()
        };
        let Some(keywords) = schema.as_object() else {
            return Ok(node);
        };
        let dialect_ignores_siblings =
            self.dialect.ignores_siblings_of_ref() && keywords.contains_key("$ref");

        let mut references = Vec::new();
        for (keyword, value) in keywords {
            let is_supported = self.dialect.supports_keyword(keyword);
            self.is_standard &= is_supported;
            let is_ignored_by_dialect =
                !is_supported || (dialect_ignores_siblings && keyword != "$ref");

            let role = if self.is_ignorable(keyword, value, keywords, name) {
                Some(KeywordRole::Consumed)
            } else if matches!(keyword.as_str(), "contentEncoding" | "contentMediaType") {
                // The validator would assert these keywords in older dialects.
                self.is_standard &= self.dialect >= Dialect::Draft2019;
                Some(KeywordRole::Annotation)
            } else if self.mode == SchemaMode::Standard && is_ignored_by_dialect {
                Some(KeywordRole::Annotation)
            } else if let ("$ref" | "$dynamicRef" | "$recursiveRef", Value::String(reference)) =
                (keyword.as_str(), value)
            {
                if keyword != "$ref" && self.references.is_ambiguous(reference) {
                    return Err(ParseError::DynamicScope);
                }
                references.push((keyword, reference));
                Some(KeywordRole::Consumed)
            } else {
                self.parse_constraint(&mut node, keyword, value, keywords)
            };

            // No role means that the value is malformed. A `HasDefault` diagnostic is not an error:
            // it lets the linter check the default against its own schema later.
            if role.is_none() {
                self.handle_malformed_keyword(schema, keyword, value)?;
            } else if keyword == "default" && !value.is_null() {
                self.add_diagnostic(schema, DiagnosticKind::HasDefault(id));
            }
            if role != Some(KeywordRole::Consumed) {
                node.annotations.push(Annotation::new(keyword, value, id));
            }
        }

        // The first member of `allOf` provides the default, which must not depend on key order.
        references.sort_unstable();
        for (_, reference) in references {
            self.add_reference(&mut node, schema, reference);
        }
        // Generators intend the siblings of `$ref` to apply, whichever dialect they name.
        self.is_standard &= !(dialect_ignores_siblings && node.has_local_rules());
        Ok(node)
    }

    /// Whether a keyword neither constrains a value nor documents it. A `null` default counts as no
    /// default, and `false` is the default of the three flags. A generated title only repeats an
    /// identifier.
    fn is_ignorable(
        &self,
        keyword: &str,
        value: &Value,
        siblings: &Keywords,
        name: Option<&str>,
    ) -> bool {
        match (keyword, value) {
            ("$defs" | "definitions" | "$anchor" | "$dynamicAnchor" | "$recursiveAnchor", _)
            | ("default", Value::Null)
            | ("deprecated" | "readOnly" | "writeOnly", Value::Bool(false)) => true,
            // OpenAPI's `discriminator` only repeats the constant property that distinguishes the
            // branches, with their class names.
            ("discriminator", Value::Object(_)) => siblings.contains_key("oneOf"),
            ("$schema", _) => Dialect::from_uri(value).is_some(),
            ("title", Value::String(title)) => is_generated_title(title, name, siblings),
            (_, Value::String(_)) => keyword == self.dialect.get_id_keyword(),
            _ => false,
        }
    }

    /// Fails in standard mode. In the other modes, it records a diagnostic.
    fn handle_malformed_keyword(
        &mut self,
        schema: &'a Value,
        keyword: &'a str,
        value: &Value,
    ) -> Result<(), ParseError> {
        if self.mode == SchemaMode::Standard {
            return Err(ParseError::Malformed {
                keyword: keyword.to_owned(),
                value: value
                    .to_string()
                    .chars()
                    .take(MAX_QUOTED_CHARACTERS)
                    .collect(),
            });
        }
        self.is_standard = false;
        self.add_diagnostic(schema, DiagnosticKind::MalformedKeyword(keyword));
        Ok(())
    }

    /// Makes the target of `reference` the first member of the node's `allOf`.
    fn add_reference(&mut self, node: &mut Node, referrer: &'a Value, reference: &'a str) {
        if let Some(target) = self.references.resolve(referrer, reference) {
            let target_id = self.intern_subschema(target, get_definition_name(reference));
            node.logic.all_of.insert(0, target_id);
        } else {
            self.is_standard = false;
            self.add_diagnostic(referrer, DiagnosticKind::UnresolvedReference(reference));
            node.logic.unresolved.insert(reference.to_owned());
        }
    }

    fn add_diagnostic(&mut self, subschema: &'a Value, kind: DiagnosticKind<'a>) {
        self.diagnostics.push(Diagnostic { subschema, kind });
    }
}
