//! The state of a comparison, the queue of node pairs, and the order in which the keyword groups
//! of one pair are compared. The sibling modules add the methods for each group.
//!
//! A *node* is one parsed subschema, and a *pair* is an old and a new node that describe the same
//! part of a value. The *sender* produces values and the *receiver* reads them: the sender has the
//! old schema for a request, and the new one for a response. A *break* is an edit that is not
//! proved compatible.

use std::{iter, mem, rc::Rc};

use foldhash::{HashMap, HashSet};

use super::{
    Edit,
    pair::{Edge, NodePair, OldNew, ROOT_PAIR, Scope},
    report::ReportKey,
    unions::RemainingWork,
};
use crate::{
    ParseError, SchemaMode, escape_pointer,
    graph::Graph,
    node::{Node, NodeId},
    parse::ParsedSchema,
    solve::Solver,
    types::Kind,
    validator::Validator,
};

/// The nodes of one schema whose text is covered by the comparison. Changed text outside these
/// nodes is reported separately at the end, because a model reads the whole schema.
#[derive(Default)]
pub(super) struct VisitedNodes {
    /// The nodes whose annotations have been compared.
    pub nodes: Vec<NodeId>,
    /// The roots of the subtrees that an edit added or removed as a whole.
    pub subtrees: Vec<NodeId>,
}

/// Compares two schemas, and collects their edits.
pub(super) struct SchemaDiffer<'a> {
    /// The solver, which owns the graph of both schemas.
    pub solver: Solver,
    /// The mode, which decides which schema is the sender's.
    pub mode: SchemaMode,
    /// The two schemas.
    pub schemas: OldNew<ParsedSchema<'a>>,
    /// The validators that confirm *witnesses*, the values that demonstrate a break. They are
    /// compiled on first use.
    pub validators: Option<OldNew<Validator>>,
    /// All pairs in breadth-first order, which is also the work queue.
    pub pairs: Vec<NodePair>,
    pair_indices: HashMap<(OldNew<NodeId>, Scope), usize>,
    /// The keys of the reported edits, so that an edit to a shared definition is reported once.
    pub reported: HashSet<ReportKey>,
    /// The node that was created for each list of declarations of one property.
    pub merged_declarations: HashMap<Vec<NodeId>, NodeId>,
    /// The nodes of each schema whose text needs no further report.
    pub visited: OldNew<VisitedNodes>,
    /// The edits so far.
    pub edits: Vec<Edit>,
}

impl<'a> SchemaDiffer<'a> {
    /// Creates a differ whose queue has the pair of the two roots.
    pub fn new(
        graph: Graph,
        schemas: OldNew<ParsedSchema<'a>>,
        mode: SchemaMode,
    ) -> Result<Self, ParseError> {
        let roots = schemas.map(|schema| schema.root);
        let root_pair = NodePair {
            nodes: roots,
            edge: Edge::Root,
            parents: Vec::new(),
            has_reported_break: false,
            scope: Scope::Full,
        };
        Ok(Self {
            solver: Solver::new(graph, &[roots.old, roots.new], mode)?,
            mode,
            schemas,
            validators: None,
            pairs: vec![root_pair],
            pair_indices: HashMap::from_iter([((roots, Scope::Full), ROOT_PAIR)]),
            reported: HashSet::default(),
            merged_declarations: HashMap::default(),
            visited: OldNew::default(),
            edits: Vec::new(),
        })
    }

    /// Returns the two nodes of a pair.
    pub fn get_nodes(&self, pair_index: usize) -> OldNew<Rc<Node>> {
        self.pairs[pair_index]
            .nodes
            .map(|id| self.solver.graph.get(id))
    }

    /// Returns the sender's node of a pair.
    pub fn get_sender(&self, pair_index: usize) -> NodeId {
        self.pairs[pair_index].nodes.into_sender(self.mode)
    }

    /// Returns the receiver's node of a pair.
    pub fn get_receiver(&self, pair_index: usize) -> NodeId {
        self.pairs[pair_index].nodes.into_receiver(self.mode)
    }

    /// Whether two nodes have the same constraints and defaults at every level.
    pub fn are_equivalent(&self, nodes: OldNew<NodeId>) -> bool {
        !nodes
            .map(|id| self.solver.get_representative(id))
            .is_changed()
    }

    /// Whether the constraints of a pair are in scope, and may differ.
    pub fn has_constraint_change(&self, pair_index: usize) -> bool {
        let pair = &self.pairs[pair_index];
        pair.scope == Scope::Full && !self.are_equivalent(pair.nodes)
    }

    /// Queues a child pair with the scope of its parent.
    pub fn enqueue_child(&mut self, parent_index: usize, edge: Edge, nodes: OldNew<NodeId>) {
        self.enqueue_with_scope(parent_index, edge, nodes, self.pairs[parent_index].scope);
    }

    /// Queues a child pair. If the pair exists already, it only gains another parent.
    pub fn enqueue_with_scope(
        &mut self,
        parent_index: usize,
        edge: Edge,
        nodes: OldNew<NodeId>,
        scope: Scope,
    ) {
        if !nodes.is_changed() {
            return;
        }
        let index = *self
            .pair_indices
            .entry((nodes, scope))
            .or_insert(self.pairs.len());
        if index == self.pairs.len() {
            self.pairs.push(NodePair {
                nodes,
                edge,
                parents: Vec::new(),
                has_reported_break: false,
                scope,
            });
        }
        self.pairs[index].parents.push(parent_index);
        if self.pairs[index].has_reported_break {
            self.mark_reported(parent_index);
        }
    }

    /// Records that a break was reported at a pair, and so below every pair that leads to it. The
    /// final check for missed breaks skips the marked pairs.
    pub fn mark_reported(&mut self, pair_index: usize) {
        let mut stack = vec![pair_index];
        while let Some(index) = stack.pop() {
            let was_marked = mem::replace(&mut self.pairs[index].has_reported_break, true);
            if !was_marked {
                stack.extend(&self.pairs[index].parents);
            }
        }
    }

    /// Records that an edit covers all text in the subtrees of a pair.
    pub fn mark_subtrees_visited(&mut self, pair_index: usize) {
        let nodes = self.pairs[pair_index].nodes;
        self.visited.old.subtrees.push(nodes.old);
        self.visited.new.subtrees.push(nodes.new);
    }

    /// Iterates over a pair and its ancestors, along the shortest path to the root.
    pub fn iter_ancestors(&self, pair_index: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(pair_index), |&index| {
            (index != ROOT_PAIR).then(|| self.pairs[index].parents[0])
        })
    }

    /// Returns the outermost pair that describes the same value as this one, which may be itself.
    pub fn find_enclosing_pair(&self, pair_index: usize) -> usize {
        self.iter_ancestors(pair_index)
            .find(|&index| !self.pairs[index].edge.is_in_place())
            .unwrap_or(ROOT_PAIR)
    }

    /// Returns the [`Edit::path`] of a pair.
    pub fn format_path(&self, pair_index: usize) -> String {
        let ancestors: Vec<_> = self.iter_ancestors(pair_index).collect();
        let mut path = String::new();
        for index in ancestors.into_iter().rev() {
            match &self.pairs[index].edge {
                Edge::Property(names) => path.extend(["/", &escape_pointer(&names.old)]),
                Edge::Item(item_index) => path.extend(["/", &item_index.to_string()]),
                Edge::OtherProperties(_) | Edge::ItemsFrom(_) => path.push_str("/*"),
                Edge::Root | Edge::Branch(_) | Edge::Part(_) => {}
            }
        }
        path
    }

    /// Reports the edits in the keywords of one pair, and queues the pairs of its subschemas.
    pub fn compare_pair(&mut self, pair_index: usize) {
        self.compare_annotations(pair_index);
        // A root that lost all of its properties at once is one edit, not one for each property.
        if self.is_root_collapsed(pair_index) {
            self.report_collapse(pair_index);
            return;
        }
        if self.compare_unions(pair_index) == RemainingWork::Nothing {
            return;
        }
        self.compare_facets(pair_index);

        // If one side is unconstrained, the change of type describes the whole edit.
        let nodes = self.get_nodes(pair_index);
        let types = nodes.as_ref().map(|node| node.types);
        if types.is_changed() && (nodes.old.accepts_anything() || nodes.new.accepts_anything()) {
            self.visited
                .new
                .subtrees
                .push(self.pairs[pair_index].nodes.new);
            return;
        }

        for kind in [Kind::Object, Kind::Array] {
            let is_allowed = types.map(|types| types.contains(kind));
            // If only one side allows this kind, the change of type covers its properties or items.
            if is_allowed.is_changed() {
                self.mark_subtrees_visited(pair_index);
            } else if is_allowed.old && kind == Kind::Object {
                self.compare_objects(pair_index);
            } else if is_allowed.old {
                self.enqueue_items(pair_index);
            }
        }
        self.compare_conditions(pair_index);
    }

    /// Queues a pair for each tuple position, and one for all later items.
    fn enqueue_items(&mut self, pair_index: usize) {
        let nodes = self.get_nodes(pair_index);
        let prefix_length = nodes
            .old
            .array
            .prefix
            .len()
            .max(nodes.new.array.prefix.len());
        for index in 0..=prefix_length {
            let items = nodes.as_ref().map(|node| {
                node.array
                    .get_item_schema(index)
                    .or(node.array.unevaluated)
                    .unwrap_or(NodeId::ANY)
            });
            let edge = if index < prefix_length {
                Edge::Item(index)
            } else {
                Edge::ItemsFrom(index)
            };
            self.enqueue_child(pair_index, edge, items);
        }
    }
}
