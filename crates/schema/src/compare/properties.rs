//! Reports a single property that was renamed, removed or added, or became required or optional,
//! with a proof of what that does to callers.
//!
//! A *pair* is an old and a new subschema that describe the same object. The *sender* produces
//! values and the *receiver* reads them: the sender has the old schema for a request, and the new
//! one for a response. Each `prove_*` method asks the solver for a value that the edit affects, and
//! each `intern_*` call returns a condition for that search.
//!
//! `prove_object_is_sent` tries its conditions in order, from the clearest example to the most
//! general. An object is *closed* if it forbids undeclared keys, and is a *map* if its keys are
//! data. `visited` records the schemas whose text an edit covers, so that it is not reported again.

use serde_json::Value;

use super::{
    Change, Compatibility, Facet,
    differ::SchemaDiffer,
    object_side::{Branches, ObjectSide, Property},
    pair::{BranchMatch, Edge, OldNew},
};
use crate::{
    SchemaMode, UndecidedReason,
    node::{Node, NodeId},
    solve::{Formula, Literal},
    types::Types,
};

impl SchemaDiffer<'_> {
    /// Reports a rename and queues the two schemas, unless no value is affected. Returns whether
    /// it did.
    pub fn report_rename(
        &mut self,
        pair_index: usize,
        sides: &OldNew<ObjectSide>,
        rename: OldNew<Property<'_>>,
    ) -> bool {
        let compatibility =
            self.prove_property_loss(pair_index, sides, rename.old, Some(rename.new));
        if compatibility.is_compatible() {
            return false;
        }
        let change = Change::PropertyRenamed {
            to: rename.new.name.to_owned(),
        };
        self.report_edit_at(pair_index, Some(rename.old.name), change, compatibility);

        let edge = Edge::Property(rename.map(|property| property.name.to_owned()));
        self.enqueue_child(pair_index, edge, rename.map(|property| property.schema));
        true
    }

    /// Reports a removed property, unless no value is affected.
    pub fn report_removal(
        &mut self,
        pair_index: usize,
        sides: &OldNew<ObjectSide>,
        property: Property<'_>,
    ) {
        self.visited.old.subtrees.push(property.schema);
        let change = if self.remains_in_other_branch(pair_index, property.name) {
            // A reader of an optional field must already handle results that do not have it.
            if self.mode == SchemaMode::Response && !sides.old.is_required(property.name) {
                return;
            }
            Change::PropertyLeftVariant
        } else {
            Change::PropertyRemoved
        };

        let compatibility = self.prove_property_loss(pair_index, sides, property, None);
        if !compatibility.is_compatible() {
            self.report_edit_at(pair_index, Some(property.name), change, compatibility);
        }
    }

    /// Whether this pair covers only some of a branch's values, and another branch of the new
    /// union still declares the property `name`.
    fn remains_in_other_branch(&self, pair_index: usize, name: &str) -> bool {
        let edge = &self.pairs[pair_index].edge;
        if !matches!(
            edge,
            Edge::Branch(BranchMatch::Tagged { .. } | BranchMatch::CrossBranch { .. })
        ) {
            return false;
        }
        let new_union = self.pairs[self.find_enclosing_pair(pair_index)].nodes.new;
        self.collect_declarations(&[new_union], Branches::Include)
            .contains_key(name)
    }

    /// Searches for a call that sends the `removed` property, or for a result that omits it.
    /// `successor` is the property that it was renamed to, if any.
    fn prove_property_loss(
        &mut self,
        pair_index: usize,
        sides: &OldNew<ObjectSide>,
        removed: Property<'_>,
        successor: Option<Property<'_>>,
    ) -> Compatibility {
        let is_present = self.solver.intern_has_property(removed.name);
        if self.mode == SchemaMode::Response {
            let has_successor = successor.map_or(Literal::TRUE, |successor| {
                self.solver.intern_has_property(successor.name)
            });
            let conditions = [
                Formula::all([!is_present, has_successor]),
                (!is_present).into(),
            ];
            return self.prove_object_is_sent(
                pair_index,
                &conditions,
                sides.old.is_required(removed.name),
            );
        }

        let graph = &self.solver.graph;
        let is_successor_required = successor.is_some_and(|successor| {
            sides.new.is_required(successor.name)
                && graph[successor.schema].find_default().is_none()
        });
        let is_rejected = is_successor_required || sides.new.is_closed();

        // Ignoring a value that is `null` or repeats the default would make no visible difference.
        let neutral_values = graph[removed.schema]
            .find_default()
            .cloned()
            .into_iter()
            .chain([Value::Null]);
        let is_neutral = self.solver.intern_in_set(neutral_values.collect());
        let has_significant_value = self.solver.intern_property(removed.name, !is_neutral);

        let branches = self.find_branches_declaring(pair_index, removed.name);
        let matches_no_branch = branches.into_iter().map(|id| !self.solver.intern_valid(id));
        let is_lost = Formula::all(matches_no_branch.chain([is_present]));
        let conditions = [
            Formula::all([is_lost.clone(), has_significant_value.into()]),
            is_lost,
        ];
        self.prove_object_is_sent(pair_index, &conditions, is_rejected)
    }

    /// Returns the branches of the enclosing new union that declare the property `name`, and so
    /// keep it for the calls that match them. In a *tagged* union, the value of one required
    /// property selects the branch, so no other branch can match.
    fn find_branches_declaring(&self, pair_index: usize, name: &str) -> Vec<NodeId> {
        if !matches!(self.pairs[pair_index].edge, Edge::Branch(_)) {
            return Vec::new();
        }
        let mut branches =
            self.list_branches(self.pairs[self.find_enclosing_pair(pair_index)].nodes.new);
        if self.solver.graph.is_tagged_union(&branches) {
            return Vec::new();
        }
        branches.retain(|&id| {
            self.collect_declarations(&[id], Branches::Exclude)
                .contains_key(name)
        });
        branches
    }

    /// Reports an added property. It breaks callers if it is a required argument without a default.
    pub fn report_addition(
        &mut self,
        pair_index: usize,
        sides: &OldNew<ObjectSide>,
        property: Property<'_>,
    ) {
        self.visited.new.subtrees.push(property.schema);
        let node = self.solver.graph.get(property.schema);
        let is_required = sides.new.is_required(property.name);
        let has_default = node.find_default().is_some();
        let compatibility = if is_required && !has_default && self.mode == SchemaMode::Request {
            self.prove_omission_is_rejected(pair_index, property.name)
        } else {
            Compatibility::Compatible
        };

        let change = Change::PropertyAdded {
            is_required,
            has_default,
            was_closed: sides.old.is_closed(),
            description: node.find_description().map(String::from),
        };
        self.report_edit_at(pair_index, Some(property.name), change, compatibility);
        if sides.old.is_map {
            self.report_map_entry_conflict(pair_index, &sides.old, property);
        }
    }

    /// Reports an added property whose schema conflicts with the entries of the old map, since
    /// callers may have used its name as a key of that map.
    fn report_map_entry_conflict(
        &mut self,
        pair_index: usize,
        old_map: &ObjectSide,
        property: Property<'_>,
    ) {
        let schemas = OldNew {
            old: old_map.get_extra_key_schema(),
            new: property.schema,
        };
        let is_rejected = self
            .solver
            .intern_rejected(schemas.into_receiver(self.mode));
        let has_rejected_entry = !self.solver.intern_property(property.name, !is_rejected);
        let conflict = self.solver.intern_custom(Types::OBJECT, has_rejected_entry);

        let compatibility = self.prove_rejection(pair_index, vec![conflict]);
        if !compatibility.is_compatible() {
            let summary = "no longer matches the schema of the other entries of its map";
            let change = Change::from_constraint(Facet::Type, summary);
            self.report_edit_at(pair_index, Some(property.name), change, compatibility);
        }
    }

    /// Searches for a value that the receiver rejects because it omits the property `name`.
    fn prove_omission_is_rejected(&mut self, pair_index: usize, name: &str) -> Compatibility {
        let is_absent = !self.solver.intern_has_property(name);
        let object_without_property = self.solver.intern_custom(Types::OBJECT, is_absent);
        let sender = self.solver.graph.get(self.get_sender(pair_index));
        match self.prove_rejection(pair_index, vec![object_without_property]) {
            // The break is certain, and only the value of another property cannot be generated.
            Compatibility::Undecided(
                UndecidedReason::UnresolvedReference | UndecidedReason::Pattern,
            ) if is_certainly_optional(&sender, name) && self.has_no_logic_above(pair_index) => {
                Compatibility::BreakingWithoutWitness { is_rejected: true }
            }
            compatibility => compatibility,
        }
    }

    /// Reports that the property `name` became required or optional, unless no value is affected.
    pub fn report_requirement_change(
        &mut self,
        pair_index: usize,
        sides: &OldNew<ObjectSide>,
        name: &str,
    ) {
        let new_schema = sides.new.visible_properties.get(name);
        let has_default = self.mode == SchemaMode::Request
            && new_schema.is_some_and(|&id| self.solver.graph[id].find_default().is_some());
        let is_absent = !self.solver.intern_has_property(name);

        let mut compatibility = Compatibility::Compatible;
        // If the receiver does not require the property, nothing breaks, and the edit matters only
        // if an additional value is now accepted.
        let has_effect = if !sides.as_ref().into_receiver(self.mode).is_required(name) {
            let object_without_property = self.solver.intern_custom(Types::OBJECT, is_absent);
            self.accepts_new_values(pair_index, vec![object_without_property])
        } else if has_default {
            // The server fills in the default, so a call that omits the argument still works.
            !self
                .prove_object_is_sent(pair_index, &[is_absent.into()], true)
                .is_compatible()
        } else {
            compatibility = self.prove_omission_is_rejected(pair_index, name);
            !compatibility.is_compatible()
        };
        if !has_effect {
            return;
        }

        let change = if sides.new.is_required(name) {
            Change::BecameRequired { has_default }
        } else {
            Change::BecameOptional
        };
        self.report_edit_at(pair_index, Some(name), change, compatibility);
    }
}

/// Whether `node` has no keyword that could require the property `name`, even indirectly.
fn is_certainly_optional(node: &Node, name: &str) -> bool {
    let object = &node.object;
    !node.has_logic()
        && !object.required.contains(name)
        && object.dependent_required.is_empty()
        && object.dependent_schemas.is_empty()
        && object.size.min == 0
}
