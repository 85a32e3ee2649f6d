//! Rewrites each common spelling of a schema into one form, so that equivalent schemas hash alike.
//!
//! A *node* is one parsed subschema, and a *digest* is the hash of a normalized schema. Digests
//! depend on these steps, which docs/reference/digests.md specifies. Any change here invalidates
//! the digests that users have configured their servers to match.
//!
//! Each node is normalized once, after the nodes that apply to the same value:
//!
//! 1. A `not` of an unconstrained schema removes all of the node's types.
//! 2. A union that a single node can express becomes a member of `allOf` (`unions`).
//! 3. The members of `allOf`, which include the targets of references, are merged into the node
//!    (`intersect`).
//! 4. Constraints that are redundant or cannot apply are removed (`simplify`).

mod intersect;
mod simplify;
mod unions;

use std::rc::Rc;

use foldhash::HashSet;

pub(crate) use self::{intersect::apply_enum, simplify::simplify_node};
use self::{intersect::merge_all_of, unions::collapse_unions};
use crate::{ParseError, SchemaMode, error::MAX_NESTING, graph::Graph, node::NodeId, types::Types};

/// The state of one node in the depth-first traversal.
#[derive(Clone, Copy)]
enum VisitState {
    Unvisited,
    /// The node is on the stack, so reaching it again means a reference loop.
    InProgress,
    /// The node is normalized. `height` is the result of [`Normalizer::visit_node`].
    Done {
        height: usize,
    },
}

/// Normalizes the nodes of `graph` from `first_index` on. Earlier nodes must be normalized already.
pub(crate) fn normalize_graph(
    graph: &mut Graph,
    first_index: usize,
    mode: SchemaMode,
) -> Result<(), ParseError> {
    let end_index = graph.len();
    let states = vec![VisitState::Unvisited; end_index - first_index];
    let mut normalizer = Normalizer {
        graph,
        mode,
        first_index,
        states,
    };
    for index in first_index..end_index {
        normalizer.visit_node(NodeId(index), 0)?;
    }

    for index in first_index..graph.len() {
        normalize_closed_object(graph, NodeId(index));
    }
    Ok(())
}

/// Rewrites `additionalProperties: {"not": {}}` as `false`, since both close the object.
fn normalize_closed_object(graph: &mut Graph, id: NodeId) {
    let Some(additional_id) = graph[id].object.additional else {
        return;
    };
    let additional = &graph[additional_id];
    let means_false = additional.types == Types::NONE && additional.annotations.is_empty();
    if means_false && additional_id != NodeId::NEVER {
        let mut node = graph.take(id);
        Rc::make_mut(&mut node.object).additional = Some(NodeId::NEVER);
        graph.set(id, node);
    }
}

struct Normalizer<'a> {
    graph: &'a mut Graph,
    mode: SchemaMode,
    first_index: usize,
    /// The state of each node from `first_index` on.
    states: Vec<VisitState>,
}

impl Normalizer<'_> {
    /// Normalizes the node `id`, and returns its height: how many levels of schemas for the same
    /// value are nested below it. `depth` is the number of such levels above it.
    fn visit_node(&mut self, id: NodeId, depth: usize) -> Result<usize, ParseError> {
        let Some(index) = id.0.checked_sub(self.first_index) else {
            return Ok(0);
        };
        match self.states[index] {
            VisitState::Done { height } => return Ok(height),
            VisitState::InProgress => return Err(ParseError::ReferenceLoop),
            VisitState::Unvisited => self.states[index] = VisitState::InProgress,
        }
        if depth > MAX_NESTING {
            return Err(ParseError::TooDeep);
        }

        let mut node = self.graph.take(id);
        let mut height = 0;
        for child in node.iter_in_place_children() {
            height = height.max(1 + self.visit_node(child, depth + 1)?);
        }
        // `depth` bounds the stack, but misses a long chain whose inner nodes were visited first.
        if height > MAX_NESTING {
            return Err(ParseError::TooDeep);
        }

        if node
            .logic
            .not
            .is_some_and(|negated| self.graph[negated].accepts_anything())
        {
            node.types = Types::NONE;
        }
        collapse_unions(self.graph, &mut node);
        merge_all_of(self.graph, &mut node);
        simplify_node(&mut node, self.mode);

        self.graph.set(id, node);
        self.states[index] = VisitState::Done { height };
        Ok(height)
    }
}

/// Keeps only the first occurrence of each id.
fn remove_duplicates(ids: &mut Vec<NodeId>) {
    let mut visited = HashSet::default();
    ids.retain(|&id| visited.insert(id));
}
