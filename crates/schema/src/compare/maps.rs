//! Reports the edits that change an object as a whole: between a map, whose keys are data, and an
//! object with declared properties, or to a schema that has lost all of its properties.
//!
//! A *pair* is an old and a new subschema that describe the same part of a value, and each is one
//! *side*. A side's *visible* properties are all that are declared for the value, and its *local*
//! ones are those that this pair reports. A *witness* is a whole call or result that demonstrates a
//! break.
//!
//! Each `prove_*` call asks the solver for a witness. The last argument of `prove_object_is_sent`
//! says whether the edit makes the reader of the value reject it, instead of misreading it.

use super::{
    Change, Compatibility, Facet,
    differ::SchemaDiffer,
    object_side::{Branches, ObjectSide, Property},
    pair::{OldNew, ROOT_PAIR},
};
use crate::{
    SchemaMode,
    solve::{Formula, KeySet, Literal},
    types::Kind,
};

impl SchemaDiffer<'_> {
    /// Whether this is the root pair, and the new schema lost every property at once. That happens
    /// when a schema generator fails.
    pub fn is_root_collapsed(&self, pair_index: usize) -> bool {
        if pair_index != ROOT_PAIR {
            return false;
        }
        let ids = self.pairs[pair_index].nodes;
        let new = &self.solver.graph[ids.new];
        let is_unconstrained_object = new.types.contains(Kind::Object)
            && new.object.properties.is_empty()
            && !(new.has_logic() || new.object.has_typed_extra_keys() || new.object.is_closed());
        if !is_unconstrained_object {
            return false;
        }

        // With an explicit `properties: {}`, losing a single property is an ordinary removal.
        let min_lost_count = if self.schemas.new.source.get("properties").is_some() {
            2
        } else {
            1
        };
        self.collect_declarations(&[ids.old], Branches::Include)
            .len()
            >= min_lost_count
    }

    /// Reports that the object of a pair lost all of its properties. It must have had at least one.
    pub fn report_collapse(&mut self, pair_index: usize) {
        let old_id = self.pairs[pair_index].nodes.old;
        let names: Vec<_> = self
            .collect_declarations(&[old_id], Branches::Include)
            .into_keys()
            .collect();
        let mut has_property: Vec<Formula> = names
            .iter()
            .map(|name| self.solver.intern_has_property(name).into())
            .collect();

        let is_response = self.mode == SchemaMode::Response;
        let conditions = if is_response {
            // The best witness is a result with none of the properties.
            [!Formula::any(has_property), Formula::Constant(true)]
        } else {
            // The best witness is a call with the first property, or else with any other.
            [has_property.swap_remove(0), Formula::any(has_property)]
        };
        let compatibility = self.prove_object_is_sent(pair_index, &conditions, is_response);
        self.mark_subtrees_visited(pair_index);
        self.report_edit(pair_index, Change::Collapsed { names }, compatibility);
    }

    /// Reports an object that became a map, or a map that became an object. Returns whether that
    /// describes the whole edit, so that the properties need no comparison.
    pub fn report_map_conversion(&mut self, pair_index: usize, sides: &OldNew<ObjectSide>) -> bool {
        if sides.old.is_map == sides.new.is_map {
            return false;
        }
        if sides.old.is_map {
            // A map that becomes an object affects only requests, whose callers may send any key.
            return self.mode == SchemaMode::Request
                && self.report_restricted_map(pair_index, sides);
        }

        let lost_all_properties =
            sides.new.visible_properties.is_empty() && !sides.old.local_properties.is_empty();
        if lost_all_properties && self.mode == SchemaMode::Response {
            self.report_collapse(pair_index);
        } else if lost_all_properties {
            let compatibility = self.prove_rejection(pair_index, Vec::new());
            let change =
                Change::from_constraint(Facet::Limit, "is now a map, with no declared properties");
            self.report_edit(pair_index, change, compatibility);
        } else if sides.new.node.object.has_typed_extra_keys() {
            // The object is now also a map, whose entries are reported as one property `*`.
            let entries = Property {
                name: "*",
                schema: sides.new.get_extra_key_schema(),
            };
            self.report_addition(pair_index, sides, entries);
        }
        lost_all_properties
    }

    /// Reports that an argument which was a map now understands only its declared properties.
    /// Returns whether that describes the whole edit.
    fn report_restricted_map(&mut self, pair_index: usize, sides: &OldNew<ObjectSide>) -> bool {
        let declared_names = sides
            .old
            .visible_properties
            .keys()
            .chain(sides.new.visible_properties.keys());
        let undeclared_keys = KeySet::excluding_names(declared_names);
        // No value satisfies `FALSE`, so the negated literal means that one of these keys exists.
        let has_undeclared_key = !self
            .solver
            .intern_properties(undeclared_keys, Literal::FALSE);

        // A call that is rejected is a clearer witness than one whose keys are ignored.
        let was_pure_map = sides.old.visible_properties.is_empty();
        let compatibility = if was_pure_map
            && let rejection @ Compatibility::BreakingWithWitness { .. } =
                self.prove_rejection(pair_index, Vec::new())
        {
            rejection
        } else {
            self.prove_object_is_sent(
                pair_index,
                &[has_undeclared_key.into()],
                sides.new.is_closed(),
            )
        };
        if compatibility.is_compatible() {
            return false;
        }

        self.mark_subtrees_visited(pair_index);
        self.report_edit(pair_index, Change::MapRestricted, compatibility);
        was_pure_map
    }
}
