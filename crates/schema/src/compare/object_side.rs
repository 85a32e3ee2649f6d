//! What one side of a pair of objects declares, taking its `allOf` parts, its union branches and
//! its enclosing schemas into account.
//!
//! A *pair* is an old and a new subschema (*node*) that describe the same part of a value. A node's
//! *parts* apply to the same value as it does: its `allOf`, `if`, `then`, `else` and dependent
//! schemas. Its *enclosing* schemas are those of which it is a part or a branch.
//!
//! A property that moves between those schemas is still declared for the value. The comparison uses
//! this view so that it does not report such a move as a removal and an addition.

use std::rc::Rc;

use super::{
    differ::SchemaDiffer,
    pair::{Edge, ROOT_PAIR, Side},
};
use crate::{
    SchemaMode,
    node::{Node, NodeId, Properties},
};

/// A property name with its schema.
#[derive(Clone, Copy)]
pub(super) struct Property<'a> {
    /// The name of the property.
    pub name: &'a str,
    /// The schema of its value.
    pub schema: NodeId,
}

/// The old or the new side of a pair of objects.
pub(super) struct ObjectSide {
    /// The node of this side.
    pub node: Rc<Node>,
    /// The properties whose addition or removal this pair reports.
    pub local_properties: Properties,
    /// Every property that is declared for this value, here or in an enclosing schema.
    pub visible_properties: Properties,
    /// Whether the object is a map, whose keys are data instead of declared names.
    pub is_map: bool,
}

impl ObjectSide {
    /// Returns the schema for the values at undeclared keys.
    pub fn get_extra_key_schema(&self) -> NodeId {
        self.node.object.get_extra_key_schema()
    }

    /// Whether the node itself requires the property `name`.
    pub fn is_required(&self, name: &str) -> bool {
        self.node.object.required.contains(name)
    }

    /// Whether the node forbids undeclared keys.
    pub fn is_closed(&self) -> bool {
        self.node.object.is_closed()
    }

    /// Returns the local properties that are not visible on the `other` side.
    pub fn list_missing_from(&self, other: &Self) -> Vec<Property<'_>> {
        self.local_properties
            .iter()
            .filter(|(name, _)| !other.visible_properties.contains_key(*name))
            .map(|(name, &schema)| Property { name, schema })
            .collect()
    }
}

/// Whether the properties of union branches count as declarations of the union.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Branches {
    /// A property that any branch declares counts.
    Include,
    /// Only the node and its parts declare properties.
    Exclude,
}

impl SchemaDiffer<'_> {
    /// Returns the properties that `roots` and their parts declare, each with its nearest
    /// declaration. A property whose schema is `false` is not declared.
    pub fn collect_declarations(&self, roots: &[NodeId], branches: Branches) -> Properties {
        let graph = &self.solver.graph;
        let ids = graph.find_reachable(roots, |node| {
            let branch_ids = (branches == Branches::Include).then(|| node.iter_branches());
            node.iter_parts().chain(branch_ids.into_iter().flatten())
        });

        let mut properties = Properties::default();
        for (name, &schema) in ids.into_iter().flat_map(|id| &graph[id].object.properties) {
            if schema != NodeId::NEVER {
                properties.entry(name.clone()).or_insert(schema);
            }
        }
        properties
    }

    /// Collects what one side of a pair of objects declares.
    pub fn build_object_side(&self, pair_index: usize, side: Side) -> ObjectSide {
        let id = self.pairs[pair_index].nodes.into_side(side);
        let node = self.solver.graph.get(id);
        let enclosing_index = self.find_enclosing_pair(pair_index);
        // Pairs are numbered breadth-first, so an ancestor has a lower index than its descendants.
        let enclosing_ids: Vec<_> = self
            .iter_ancestors(pair_index)
            .skip(1)
            .take_while(|&index| index >= enclosing_index)
            .map(|index| self.pairs[index].nodes.into_side(side))
            .collect();

        let mut visible_properties = self.collect_declarations(&[id], Branches::Include);
        for (name, schema) in self.collect_declarations(&enclosing_ids, Branches::Exclude) {
            visible_properties.entry(name).or_insert(schema);
        }

        // The parent pair reports the properties of a part, and matched branches report their own.
        let is_part = matches!(self.pairs[pair_index].edge, Edge::Part(_));
        let are_both_unions = self.are_both_unions(pair_index);
        let local_properties = if is_part {
            Properties::default()
        } else if are_both_unions {
            self.collect_declarations(&[id], Branches::Exclude)
        } else {
            self.collect_declarations(&[id], Branches::Include)
        };

        // A request whose root declares nothing has no arguments, so it is not a map.
        let is_arguments_root = enclosing_index == ROOT_PAIR && self.mode == SchemaMode::Request;
        // An open object that declares no property has only keys that are data. A part or a union
        // is exempt, since its parent or its branches define the keys.
        let is_free_form = visible_properties.is_empty()
            && !(is_part || is_arguments_root || are_both_unions || node.object.is_closed());
        let is_map = is_free_form || node.object.has_typed_extra_keys();
        ObjectSide {
            node,
            local_properties,
            visible_properties,
            is_map,
        }
    }
}
