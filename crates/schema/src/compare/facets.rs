//! Compares the types, enum values and limits of a pair.
//!
//! Each group of keywords is copied into a node of its own. The solver can then be asked for a
//! value that is rejected by that group in particular, so each edit gets its own witness.
//!
//! A *pair* is an old and a new subschema (*node*) that describe the same part of a value. A
//! *witness* is a value that is valid for the side that produces it (the *sender*), and that the
//! side that reads it (the *receiver*) rejects. Each `intern_*` call returns a condition for the
//! solver.

use std::rc::Rc;

use super::{
    Change, Facet,
    differ::SchemaDiffer,
    pair::OldNew,
    summary::{format_types, summarize_value_change},
};
use crate::{
    node::Node,
    types::{Kind, Types},
};

/// A group of keywords whose change is reported as one [`Facet::Limit`] edit.
#[derive(Clone, Copy)]
enum LimitGroup {
    NumberBounds,
    MultipleOf,
    StringLength,
    Patterns,
    StringFormats,
    NumberFormats,
    ArraySize,
    UniqueItems,
    Contains,
    ObjectSize,
    PropertyNames,
}

impl LimitGroup {
    /// Each group with the types that it constrains, in the order in which edits are reported.
    const ALL: [(Self, Types); 11] = [
        (Self::NumberBounds, Types::NUMBER),
        (Self::MultipleOf, Types::NUMBER),
        (Self::StringLength, Types::STRING),
        (Self::Patterns, Types::STRING),
        (Self::StringFormats, Types::STRING),
        (Self::NumberFormats, Types::NUMBER),
        (Self::ArraySize, Types::ARRAY),
        (Self::UniqueItems, Types::ARRAY),
        (Self::Contains, Types::ARRAY),
        (Self::ObjectSize, Types::OBJECT),
        (Self::PropertyNames, Types::OBJECT),
    ];

    /// Returns a node that has only this group's keywords of `source`.
    fn extract_keywords(self, source: &Node) -> Node {
        let mut node = Node::default();
        match self {
            Self::NumberBounds => {
                node.number.minimum = source.number.minimum.clone();
                node.number.maximum = source.number.maximum.clone();
            }
            Self::MultipleOf => node.number.multiple_of = source.number.multiple_of.clone(),
            Self::StringLength => node.string.length = source.string.length,
            Self::Patterns => node.string.patterns = source.string.patterns.clone(),
            Self::StringFormats => node.string.formats = source.string.formats.clone(),
            Self::NumberFormats => node.number.formats = source.number.formats.clone(),
            Self::ArraySize => node.array.size = source.array.size,
            Self::UniqueItems => node.array.has_unique_items = source.array.has_unique_items,
            Self::Contains => node.array.contains = source.array.contains,
            Self::ObjectSize => Rc::make_mut(&mut node.object).size = source.object.size,
            Self::PropertyNames => {
                Rc::make_mut(&mut node.object).property_names = source.object.property_names;
            }
        }
        node
    }
}

/// Returns a node that has only the enum values of `source` whose JSON type is in `types`. Integers
/// and fractions count as one type, which `to_family` returns.
fn extract_values(source: &Node, types: Types) -> Node {
    let values = source
        .values
        .iter()
        .filter(|value| Kind::from_value(value).to_family().intersects(types));
    Node {
        values: values.cloned().collect(),
        ..Node::default()
    }
}

impl SchemaDiffer<'_> {
    /// Reports the changes to the types, enum values and limits of a pair.
    pub fn compare_facets(&mut self, pair_index: usize) {
        if !self.has_constraint_change(pair_index) {
            return;
        }
        let nodes = self.get_nodes(pair_index);
        let types = nodes.as_ref().map(|node| node.types);
        if types.is_changed() {
            let summary = format!(
                "was {}, now {}",
                format_types(types.old),
                format_types(types.new)
            );
            self.evaluate_facet(
                pair_index,
                Facet::Type,
                summary,
                types.map(Node::from_types),
                Types::ALL,
            );
        }

        // The other keywords are compared only for the types that both sides allow.
        let shared_types = types.old & types.new;
        // If the new side accepts anything, the change of type already covers the lost `enum`.
        let became_unconstrained = types.is_changed() && nodes.new.accepts_anything();
        if !became_unconstrained {
            let enums = nodes
                .as_ref()
                .map(|node| extract_values(node, shared_types));
            if let Some(summary) =
                summarize_value_change(enums.as_ref().map(|node| &node.values[..]))
            {
                self.evaluate_facet(pair_index, Facet::Values, summary, enums, shared_types);
            }
        }

        for (group, constrained_types) in LimitGroup::ALL {
            if !shared_types.intersects(constrained_types) {
                continue;
            }
            let limits = nodes.as_ref().map(|node| group.extract_keywords(node));
            if let Some(summary) = self.summarize_keyword_change(limits.as_ref()) {
                self.evaluate_facet(pair_index, Facet::Limit, summary, limits, shared_types);
            }
        }
    }

    /// Reports a change to one group of keywords, unless it makes no value of `types` valid or
    /// invalid. `keywords` are nodes that have only that group.
    pub fn evaluate_facet(
        &mut self,
        pair_index: usize,
        facet: Facet,
        summary: String,
        keywords: OldNew<Node>,
        types: Types,
    ) {
        let keyword_ids = keywords.map(|node| self.solver.graph.add(node));
        let (sender, receiver) = keyword_ids.into_sender_and_receiver(self.mode);
        let types_id = self.solver.graph.add(Node::from_types(types));
        let has_type = self.solver.intern_valid(types_id);
        let receiver_rejects = self.solver.intern_rejected(receiver);
        let sender_rejects = !self.solver.intern_valid(sender);

        // The first query searches for a witness. If there is none, the second one checks whether
        // the receiver accepts any additional value. If it does not, the change has no effect.
        let compatibility = self.prove_rejection(pair_index, vec![has_type, receiver_rejects]);
        if compatibility.is_compatible()
            && !self.accepts_new_values(pair_index, vec![has_type, sender_rejects])
        {
            return;
        }
        if facet == Facet::Other {
            // This also locates the edit at the property that makes the witness invalid, if exactly
            // one does.
            self.report_other_constraint(pair_index, summary, compatibility);
        } else {
            self.report_edit(
                pair_index,
                Change::Constraint { facet, summary },
                compatibility,
            );
        }
    }
}
