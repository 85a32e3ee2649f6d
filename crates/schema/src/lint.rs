//! Finds the defects of a single schema, without comparing it to another. The lint crate reports
//! them as findings.
//!
//! The *solver* is this crate's own evaluator of schemas, and the *validator* is an independent
//! library. A *node* is one parsed subschema.

use std::ptr;

use foldhash::HashMap;
use serde_json::Value;

use crate::{
    ParseError, SchemaMode,
    graph::Graph,
    node::NodeId,
    parse::{DiagnosticKind, ParsedSchema, parse_with_diagnostics},
    raw::list_subschemas,
    solve::Solver,
    validator::Validator,
};

/// A mistake in a schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SchemaDefect<'a> {
    /// The schema as a whole cannot be parsed.
    Unparsable(ParseError),
    /// This keyword has a value that no dialect allows.
    MalformedKeyword(&'a str),
    /// This reference is external or does not resolve.
    UnresolvedReference(&'a str),
    /// The subschema rejects its own `default`. A `null` default means "none", and is not checked.
    InvalidDefault,
}

/// Returns each defect of `source` with a JSON Pointer to its subschema, sorted by pointer.
pub fn find_defects(source: &Value, mode: SchemaMode) -> Vec<(String, SchemaDefect<'_>)> {
    let defects = match collect_defects(source, mode) {
        Ok(defects) => defects,
        Err(error) => return vec![(String::new(), SchemaDefect::Unparsable(error))],
    };
    if defects.is_empty() {
        return Vec::new();
    }

    // The parser identifies a subschema only by its address, which this maps to a JSON Pointer.
    let pointers: HashMap<_, _> = list_subschemas(source)
        .into_iter()
        .map(|subschema| (ptr::from_ref(subschema.schema), subschema.pointer))
        .collect();
    let mut located_defects: Vec<_> = defects
        .into_iter()
        .map(|(subschema, defect)| {
            let pointer = pointers
                .get(&ptr::from_ref(subschema))
                .cloned()
                .unwrap_or_default();
            (pointer, defect)
        })
        .collect();
    located_defects.sort_by(|(left, _), (right, _)| left.cmp(right));
    located_defects
}

/// Returns each defect with the subschema that has it.
fn collect_defects(
    source: &Value,
    mode: SchemaMode,
) -> Result<Vec<(&Value, SchemaDefect<'_>)>, ParseError> {
    let mut graph = Graph::new();
    let (schema, diagnostics) = parse_with_diagnostics(&mut graph, source, mode)?;
    // The empty list names no roots to search for equivalent nodes, which only a comparison needs.
    let mut solver = Solver::new(graph, &[], mode)?;

    let mut defects = Vec::new();
    for diagnostic in diagnostics {
        let defect = match diagnostic.kind {
            DiagnosticKind::MalformedKeyword(keyword) => SchemaDefect::MalformedKeyword(keyword),
            DiagnosticKind::UnresolvedReference(reference) => {
                SchemaDefect::UnresolvedReference(reference)
            }
            DiagnosticKind::HasDefault(id) => {
                if !is_rejected(&mut solver, schema, id, &diagnostic.subschema["default"]) {
                    continue;
                }
                SchemaDefect::InvalidDefault
            }
        };
        defects.push((diagnostic.subschema, defect));
    }
    Ok(defects)
}

/// Whether both the solver and the validator find that the node `id` of `schema` rejects `value`.
fn is_rejected(solver: &mut Solver, schema: ParsedSchema<'_>, id: NodeId, value: &Value) -> bool {
    let rejected = solver.intern_rejected(id);
    if !solver.is_satisfied(rejected, value) {
        return false;
    }
    // Compiling a validator is slow, so it only confirms the solver's result. With `is_standard`
    // unset, it is compiled from the node `id`, instead of from the whole source document.
    let subschema = ParsedSchema {
        root: id,
        is_standard: false,
        ..schema
    };
    Validator::new(&solver.graph, subschema).is_valid(value) == Some(false)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn find_defects_locates_each_defect_and_sorts_by_pointer() {
        let schema = json!({"properties": {
            "c": {"type": "integer", "default": "none"},
            "b": {"$ref": "#/nowhere"},
            "a": {"minimum": "5"},
        }});
        assert_eq!(
            find_defects(&schema, SchemaMode::Request),
            [
                (
                    "/properties/a".into(),
                    SchemaDefect::MalformedKeyword("minimum")
                ),
                (
                    "/properties/b".into(),
                    SchemaDefect::UnresolvedReference("#/nowhere")
                ),
                ("/properties/c".into(), SchemaDefect::InvalidDefault),
            ]
        );
    }

    #[test]
    fn find_defects_accepts_a_null_default() {
        let schema = json!({"properties": {"a": {"type": "integer", "default": null}}});
        assert_eq!(find_defects(&schema, SchemaMode::Request), []);
    }

    #[test]
    fn find_defects_reports_an_unparsable_schema_at_the_root() {
        assert_eq!(
            find_defects(&json!([]), SchemaMode::Request),
            [(
                String::new(),
                SchemaDefect::Unparsable(ParseError::NotASchema)
            )]
        );
    }
}
