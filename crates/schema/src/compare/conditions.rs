//! Compares `allOf`, conditionals, dependencies and `not`.
//!
//! The subschemas that have a counterpart on the other side are queued as pairs. Whatever has none
//! is collected in a *residual* node for each side, and evaluated as a single edit.
//!
//! A *pair* is an old and a new subschema (*node*) that describe the same part of a value. A node's
//! *logic* is the keywords that apply further schemas to the same value. `Edge::Part` leads to such
//! a schema, and holds its *guard*: the solver's condition for the values to which it applies.

use std::rc::Rc;

use super::{
    Facet,
    differ::SchemaDiffer,
    pair::{BranchMatch, Edge, OldNew, Scope},
};
use crate::{
    node::{Conditional, Node, NodeId},
    solve::Literal,
    types::Types,
};

/// Returns a node that has only the logic and the dependencies of `source`.
fn extract_conditions(source: &Node) -> Node {
    let mut node = Node {
        logic: source.logic.clone(),
        ..Node::default()
    };
    let object = Rc::make_mut(&mut node.object);
    object.dependent_required = source.object.dependent_required.clone();
    object.dependent_schemas = source.object.dependent_schemas.clone();
    node
}

impl SchemaDiffer<'_> {
    /// Queues the conditions that both sides of a pair have, and reports the others as one edit.
    pub fn compare_conditions(&mut self, pair_index: usize) {
        let nodes = self.get_nodes(pair_index);
        let mut residual = nodes.as_ref().map(|node| extract_conditions(node));
        if self.are_both_unions(pair_index) {
            // `compare_unions` has compared the branches.
            for node in [&mut residual.old, &mut residual.new] {
                node.logic.any_of.clear();
                node.logic.one_of.clear();
            }
        }

        // The order of `allOf` is not significant, so its members are matched by their content.
        let mut matching = self.match_exactly(nodes.as_ref().map(|node| node.logic.all_of.clone()));
        self.match_by_similarity(&mut matching);
        for parts in matching.matched {
            self.enqueue_child(pair_index, Edge::Part(Literal::TRUE), parts);
        }
        residual.old.logic.all_of = matching.unmatched.old;
        residual.new.logic.all_of = matching.unmatched.new;

        if let (Some(old), Some(new)) = (nodes.old.logic.conditional, nodes.new.logic.conditional)
            && self.enqueue_conditional(pair_index, OldNew { old, new }) == Scope::Full
        {
            residual.old.logic.conditional = None;
            residual.new.logic.conditional = None;
        }
        self.enqueue_dependent_schemas(pair_index, &mut residual);

        // A changed constraint below these keywords has no meaning by itself. `not` stays in the
        // residual, and `compare_facets` evaluates `propertyNames` and `contains`.
        for schemas in [
            nodes.as_ref().map(|node| node.logic.not),
            nodes.as_ref().map(|node| node.object.property_names),
            nodes.as_ref().map(|node| node.array.get_contains_schema()),
        ] {
            if let (Some(old), Some(new)) = (schemas.old, schemas.new) {
                self.enqueue_annotations(pair_index, OldNew { old, new });
            }
        }

        if self.has_constraint_change(pair_index)
            && let Some(summary) = self.summarize_keyword_change(residual.as_ref())
        {
            let shared_types = nodes.old.types & nodes.new.types;
            // This asks the solver whether the residual rejects a value that was valid, and reports
            // the edit. A type that only one side allows is a separate edit.
            self.evaluate_facet(pair_index, Facet::Other, summary, residual, shared_types);
        }
    }

    /// Queues a pair of subschemas whose constraints are evaluated with their parent's keyword.
    /// Only their annotations, such as descriptions, are compared in the pair itself.
    fn enqueue_annotations(&mut self, pair_index: usize, nodes: OldNew<NodeId>) {
        let edge = Edge::Branch(BranchMatch::Direct);
        self.enqueue_with_scope(pair_index, edge, nodes, Scope::AnnotationsOnly);
    }

    /// Queues the pairs for `if`, `then` and `else`, and returns the scope of the last two. Their
    /// constraints can be compared only if both conditions are equivalent.
    fn enqueue_conditional(
        &mut self,
        pair_index: usize,
        conditionals: OldNew<Conditional>,
    ) -> Scope {
        let conditions = conditionals.map(|conditional| conditional.condition);
        let scope = if self.are_equivalent(conditions) {
            self.pairs[pair_index].scope
        } else {
            Scope::AnnotationsOnly
        };
        let condition_holds = self.solver.intern_valid(conditions.old);

        self.enqueue_annotations(pair_index, conditions);
        let then = conditionals.map(|conditional| conditional.then);
        self.enqueue_with_scope(pair_index, Edge::Part(condition_holds), then, scope);
        let otherwise = conditionals.map(|conditional| conditional.otherwise);
        self.enqueue_with_scope(pair_index, Edge::Part(!condition_holds), otherwise, scope);
        scope
    }

    /// Queues the dependent schemas whose key both sides have, and removes them from `residual`.
    fn enqueue_dependent_schemas(&mut self, pair_index: usize, residual: &mut OldNew<Node>) {
        let old_node = self.get_nodes(pair_index).old;
        for (key, &old) in &old_node.object.dependent_schemas {
            let Some(new) = Rc::make_mut(&mut residual.new.object)
                .dependent_schemas
                .remove(key)
            else {
                continue;
            };
            Rc::make_mut(&mut residual.old.object)
                .dependent_schemas
                .remove(key);
            let has_key = self.solver.intern_has_property(key);
            let guard = self.solver.intern_custom(Types::OBJECT, has_key);
            self.enqueue_child(pair_index, Edge::Part(guard), OldNew { old, new });
        }
    }
}
