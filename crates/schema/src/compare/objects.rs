//! Compares a pair of objects. It assumes that the *sender* of a value sends only the properties
//! that its schema declares, and that the *receiver* understands only those that its own declares.
//!
//! This module queues the properties that both sides declare, and classifies the others as renamed,
//! removed or added. `properties` proves what each of those edits does to callers.
//!
//! A *pair* is an old and a new subschema that describe the same part of a value, and each is one
//! *side*. A *map* is an object whose keys are data. A *tag* is a property with one allowed value,
//! which distinguishes a branch of a union.
//!
//! A side's *visible* properties are all that are declared for the value, including those of its
//! union branches and enclosing schemas. A *part* is a schema that applies to the same value as its
//! parent, such as a member of `allOf`.

use std::{collections::BTreeSet, rc::Rc};

use super::{
    differ::SchemaDiffer,
    object_side::ObjectSide,
    pair::{BranchMatch, Edge, OldNew, Scope, Side},
};
use crate::{
    SchemaMode,
    node::{Node, NodeId},
    normalize::normalize_graph,
    solve::KeySet,
};

/// Returns the edge to the property `name`, which has that name on both sides.
fn build_property_edge(name: &str) -> Edge {
    Edge::Property(OldNew {
        old: name.to_owned(),
        new: name.to_owned(),
    })
}

impl SchemaDiffer<'_> {
    /// Reports the edits to the properties of a pair, and queues the pairs of their schemas.
    pub fn compare_objects(&mut self, pair_index: usize) {
        let sides = OldNew {
            old: self.build_object_side(pair_index, Side::Old),
            new: self.build_object_side(pair_index, Side::New),
        };
        let has_constraint_change = self.has_constraint_change(pair_index);
        if has_constraint_change && self.report_map_conversion(pair_index, &sides) {
            return;
        }
        self.enqueue_shared_properties(pair_index, &sides);
        self.enqueue_other_properties(pair_index, &sides);
        if has_constraint_change {
            self.compare_property_names(pair_index, &sides);
        }
    }

    /// Reports the properties that were renamed, removed or added, or became required or optional.
    fn compare_property_names(&mut self, pair_index: usize, sides: &OldNew<ObjectSide>) {
        let mut removed = sides.old.list_missing_from(&sides.new);
        let added = sides.new.list_missing_from(&sides.old);

        // If the receiver is a map, a property that it does not declare is one of its entries.
        if sides.new.is_map && self.mode == SchemaMode::Request {
            for property in removed.drain(..) {
                let nodes = OldNew {
                    old: property.schema,
                    new: sides.new.get_extra_key_schema(),
                };
                self.enqueue_child(pair_index, build_property_edge(property.name), nodes);
            }
        }

        let mut handled_names = BTreeSet::new();
        // A rename that affects no value is not reported, and its two names stay unhandled.
        for rename in self.detect_property_renames(sides, &removed, &added) {
            if self.report_rename(pair_index, sides, rename) {
                handled_names.extend([rename.old.name, rename.new.name]);
            }
        }
        for property in removed {
            if handled_names.insert(property.name) {
                self.report_removal(pair_index, sides, property);
            }
        }
        for property in added {
            if handled_names.insert(property.name) {
                self.report_addition(pair_index, sides, property);
            }
        }

        let required = sides.as_ref().map(|side| &side.node.object.required);
        for name in required.old.symmetric_difference(required.new) {
            if !handled_names.contains(name.as_str()) {
                self.report_requirement_change(pair_index, sides, name);
            }
        }
    }

    /// Queues a pair for each property that one node declares, and that is visible on both sides.
    fn enqueue_shared_properties(&mut self, pair_index: usize, sides: &OldNew<ObjectSide>) {
        let is_part = matches!(self.pairs[pair_index].edge, Edge::Part(_));
        let parts = self.pairs[pair_index].nodes.map(|id| {
            self.solver
                .graph
                .find_reachable(&[id], |node| node.logic.all_of.iter().copied())
        });
        // If both sides have the same number of `allOf` parts, the parts are compared one by one.
        let are_parts_regrouped = parts.old.len() != parts.new.len();

        let properties = sides.as_ref().map(|side| &side.node.object.properties);
        let new_only_names = properties
            .new
            .keys()
            .filter(|name| !properties.old.contains_key(*name));
        for name in properties.old.keys().chain(new_only_names) {
            let mut schemas = sides
                .as_ref()
                .map(|side| find_property_schema(side, name, is_part));
            // The parts do not correspond, so all declarations of the property on each side are
            // compared as one schema.
            if are_parts_regrouped {
                schemas.old = self.merge_declarations(&parts.old, name).or(schemas.old);
                schemas.new = self.merge_declarations(&parts.new, name).or(schemas.new);
            }
            let (Some(old), Some(new)) = (schemas.old, schemas.new) else {
                continue;
            };

            // The tag of a branch that was split off differs by construction, which is no edit.
            let pair = &self.pairs[pair_index];
            let is_tag = match &pair.edge {
                Edge::Branch(BranchMatch::Tagged { tags, .. }) => tags.contains(name),
                _ => false,
            };
            let scope = if is_tag {
                Scope::AnnotationsOnly
            } else {
                pair.scope
            };
            self.enqueue_with_scope(
                pair_index,
                build_property_edge(name),
                OldNew { old, new },
                scope,
            );
        }
    }

    /// Queues the pairs for `patternProperties` and for undeclared keys.
    fn enqueue_other_properties(&mut self, pair_index: usize, sides: &OldNew<ObjectSide>) {
        let patterns = sides.as_ref().map(|side| &side.node.object.patterns);
        for (pattern, &old) in patterns.old {
            if let Some(&new) = patterns.new.get(pattern) {
                let edge = Edge::OtherProperties(Rc::new(KeySet::from_pattern(pattern)));
                self.enqueue_child(pair_index, edge, OldNew { old, new });
            }
        }

        // Equivalent schemas for undeclared keys can still have different annotations.
        let extra_key_schemas = sides.as_ref().map(ObjectSide::get_extra_key_schema);
        let are_both_maps = sides.old.is_map && sides.new.is_map;
        if are_both_maps || self.are_equivalent(extra_key_schemas) {
            let declared_names = sides
                .old
                .visible_properties
                .keys()
                .chain(sides.new.visible_properties.keys());
            let keys = KeySet::excluding_names(declared_names)
                .without_patterns(patterns.old.keys().chain(patterns.new.keys()));
            self.enqueue_child(
                pair_index,
                Edge::OtherProperties(Rc::new(keys)),
                extra_key_schemas,
            );
        }
    }

    /// Returns one node for all declarations of the property `name` in `parts`, the members of an
    /// `allOf`. Returns `None` unless there are several.
    fn merge_declarations(&mut self, parts: &[NodeId], name: &str) -> Option<NodeId> {
        let graph = &mut self.solver.graph;
        let declarations: Vec<_> = parts
            .iter()
            .filter_map(|&id| graph[id].object.properties.get(name).copied())
            .collect();
        if declarations.len() < 2 {
            return None;
        }
        if let Some(&cached) = self.merged_declarations.get(&declarations) {
            return Some(cached);
        }

        let id = graph.add(Node::from_all_of(declarations.clone(), declarations[0]));
        // Normalization merges the members of the new `allOf` into one node, where it can.
        normalize_graph(graph, id.0, self.mode).ok()?;
        self.merged_declarations.insert(declarations, id);
        Some(id)
    }
}

/// Returns the schema to compare for the property `name`, or `None` if it is not visible on `side`.
fn find_property_schema(side: &ObjectSide, name: &str, is_part: bool) -> Option<NodeId> {
    if let Some(&schema) = side.node.object.properties.get(name) {
        return Some(schema);
    }
    // The property may have moved between an object and its branches. A part that does not
    // declare it leaves it unconstrained.
    let &visible_schema = side.visible_properties.get(name)?;
    Some(if is_part { NodeId::ANY } else { visible_schema })
}
