//! Parses a JSON Schema document of any dialect into normalized nodes of a [`Graph`].
//!
//! A *node* is the parsed form of one subschema. Each subschema gets its node id when it is first
//! referred to, and is parsed later from a work queue. Cyclic references therefore need no special
//! handling, and long chains use no stack.
//!
//! Real schemas are often slightly wrong, so only [`SchemaMode::Standard`] fails on a malformed
//! keyword. The other modes keep it as an annotation, and record a [`Diagnostic`].

mod constraints;
mod dialect;
mod keywords;
mod references;
mod titles;

use std::ptr;

use foldhash::HashMap;
use serde_json::{Map, Value};

use self::dialect::Dialect;
pub(crate) use self::references::ReferenceIndex;
use crate::{
    ParseError, SchemaMode,
    error::{MAX_NESTING, MAX_NODES},
    graph::Graph,
    json::is_schema,
    node::{Node, NodeId},
    normalize::{normalize_graph, simplify_node},
    types::Types,
};

/// The members of a schema object.
type Keywords = Map<String, Value>;

/// A document that has been parsed into a graph.
#[derive(Clone, Copy)]
pub(crate) struct ParsedSchema<'a> {
    /// The node of the whole document.
    pub root: NodeId,
    /// The document as it is written.
    pub source: &'a Value,
    /// The mode in which it was parsed.
    pub mode: SchemaMode,
    /// Whether a standard validator gives `source` the same meaning as the graph has.
    pub is_standard: bool,
}

/// An observation about one subschema, for [`find_defects`](crate::find_defects).
pub(crate) struct Diagnostic<'a> {
    /// The subschema as it is written.
    pub subschema: &'a Value,
    /// What was observed.
    pub kind: DiagnosticKind<'a>,
}

/// What a [`Diagnostic`] says about its subschema.
pub(crate) enum DiagnosticKind<'a> {
    /// This keyword has an invalid value.
    MalformedKeyword(&'a str),
    /// This reference is external or does not resolve.
    UnresolvedReference(&'a str),
    /// The subschema, which became this node, has a non-null `default` that can be checked.
    HasDefault(NodeId),
}

/// How the parser used a well-formed keyword.
#[derive(Clone, Copy, PartialEq)]
enum KeywordRole {
    /// The keyword is now part of the node's constraints, or has no effect.
    Consumed,
    /// The keyword constrains nothing, and is kept as an annotation.
    Annotation,
}

/// A subschema that has an id, but has not been parsed yet.
struct PendingSubschema<'a> {
    id: NodeId,
    schema: &'a Value,
    /// The name of its property or definition, which a generated `title` repeats.
    name: Option<&'a str>,
}

struct Parser<'a, 'graph> {
    graph: &'graph mut Graph,
    mode: SchemaMode,
    dialect: Dialect,
    references: ReferenceIndex<'a>,
    /// The node id of each subschema, by its address in the document.
    ids: HashMap<*const Value, NodeId>,
    queue: Vec<PendingSubschema<'a>>,
    /// See [`ParsedSchema::is_standard`].
    is_standard: bool,
    diagnostics: Vec<Diagnostic<'a>>,
}

/// Parses `source`, and adds its normalized nodes to `graph`.
pub(crate) fn parse_schema<'a>(
    graph: &mut Graph,
    source: &'a Value,
    mode: SchemaMode,
) -> Result<ParsedSchema<'a>, ParseError> {
    parse_with_diagnostics(graph, source, mode).map(|(schema, _)| schema)
}

/// Does the same as [`parse_schema`], and also returns the diagnostics.
pub(crate) fn parse_with_diagnostics<'a>(
    graph: &mut Graph,
    source: &'a Value,
    mode: SchemaMode,
) -> Result<(ParsedSchema<'a>, Vec<Diagnostic<'a>>), ParseError> {
    if !is_schema(source) {
        return Err(ParseError::NotASchema);
    }
    let unknown_dialect = source
        .get("$schema")
        .filter(|uri| Dialect::from_uri(uri).is_none());
    if mode == SchemaMode::Standard
        && let Some(uri) = unknown_dialect
    {
        return Err(ParseError::UnknownDialect(uri.to_string()));
    }

    let first_index = graph.len();
    let mut parser = Parser {
        graph,
        mode,
        dialect: Dialect::from_document(source),
        references: ReferenceIndex::new(source),
        ids: HashMap::default(),
        queue: Vec::new(),
        is_standard: unknown_dialect.is_none(),
        diagnostics: Vec::new(),
    };
    let mut root = parser.intern_subschema(source, None);
    parser.drain_queue()?;
    let Parser {
        is_standard,
        diagnostics,
        ..
    } = parser;

    normalize_graph(graph, first_index, mode)?;
    if mode == SchemaMode::Request && graph[root].types != Types::OBJECT {
        // Arguments are an object, whether or not the schema says so. The restriction is applied
        // to a copy, because references to the root must keep their meaning.
        let mut arguments = Node::clone(&graph[root]);
        arguments.types = arguments.types & Types::OBJECT;
        simplify_node(&mut arguments, mode);
        root = graph.add(arguments);
    }
    Ok((
        ParsedSchema {
            root,
            source,
            mode,
            is_standard,
        },
        diagnostics,
    ))
}

/// Returns the last segment of a reference, which is usually the name of a definition.
fn get_definition_name(reference: &str) -> Option<&str> {
    reference.rsplit('/').next()
}

/// Returns the value of `$ref`, if that is the schema's only keyword.
fn as_bare_reference(schema: &Value) -> Option<&str> {
    let keywords = schema.as_object().filter(|keywords| keywords.len() == 1)?;
    keywords.get("$ref")?.as_str()
}

impl<'a> Parser<'a, '_> {
    /// Parses the pending subschemas, and those that they refer to.
    fn drain_queue(&mut self) -> Result<(), ParseError> {
        while let Some(PendingSubschema { id, schema, name }) = self.queue.pop() {
            if self.ids.len() > MAX_NODES {
                return Err(ParseError::TooLarge);
            }
            let node = self.parse_node(id, schema, name)?;
            self.graph.set(id, node);
        }
        Ok(())
    }

    /// Returns the node id of `schema`, and queues the schema if it is new.
    fn intern_subschema(&mut self, mut schema: &'a Value, mut name: Option<&'a str>) -> NodeId {
        // A bare `$ref` shares the node of its target. A chain that is longer than the limit may
        // be a loop, which the normalizer detects.
        for _ in 0..MAX_NESTING {
            let Some(reference) = as_bare_reference(schema) else {
                break;
            };
            let Some(target) = self.references.resolve(schema, reference) else {
                break;
            };
            schema = target;
            name = get_definition_name(reference);
        }

        match schema {
            Value::Bool(false) => NodeId::NEVER,
            Value::Object(keywords) if !keywords.is_empty() => {
                *self.ids.entry(ptr::from_ref(schema)).or_insert_with(|| {
                    let id = self.graph.reserve();
                    self.queue.push(PendingSubschema { id, schema, name });
                    id
                })
            }
            _ => NodeId::ANY,
        }
    }
}
