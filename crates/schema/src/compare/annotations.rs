//! Compares the annotations of a pair: its default, and the text that a model reads.
//!
//! A *pair* is an old and a new subschema (*node*) that describe the same part of a value. If the
//! parser merged a union into one node, each annotation of a branch has a *subject*: the branch's
//! only value, or its type names. A *witness* is a whole call or result that demonstrates a break.
//!
//! An annotation's *origin* is the node where it was written, so that a change to a shared
//! definition is reported once. `visited` lists the compared nodes, so that their text is not
//! reported again by the final search for changed text.

use std::ptr;

use foldhash::HashSet;
use serde_json::{Map, Value};

use super::{
    Change, Compatibility, Edit, Facet,
    differ::SchemaDiffer,
    pair::{Edge, OldNew, Scope},
    report::ReportKey,
};
use crate::{
    SchemaMode, is_same_value,
    node::{Annotation, Node, NodeId},
    to_canonical_json,
};

impl SchemaDiffer<'_> {
    /// Reports each annotation of a pair that was added, removed or changed.
    pub fn compare_annotations(&mut self, pair_index: usize) {
        if self.shares_node_with_union(pair_index) {
            return;
        }
        let ids = self.pairs[pair_index].nodes;
        self.visited.old.nodes.push(ids.old);
        self.visited.new.nodes.push(ids.new);

        let nodes = self.get_nodes(pair_index);
        let mut removed = list_comparable_annotations(&nodes.old, &nodes.new);
        let mut added = list_comparable_annotations(&nodes.new, &nodes.old);
        // Unchanged annotations are removed from both lists. Of the others, two with the same
        // keyword and subject form one change.
        removed.retain(|old| take_first(&mut added, |new| is_unchanged(old, new)).is_none());

        for old in removed {
            let new = take_first(&mut added, |new| {
                old.keyword == new.keyword && old.subject == new.subject
            });
            self.report_annotation(
                pair_index,
                OldNew {
                    old: Some(old),
                    new,
                },
            );
        }
        for new in added {
            self.report_annotation(
                pair_index,
                OldNew {
                    old: None,
                    new: Some(new),
                },
            );
        }
    }

    /// Whether this pair matches a node with one branch of a union. That node's annotations were
    /// compared in the parent pair, with those of the union itself.
    fn shares_node_with_union(&self, pair_index: usize) -> bool {
        let pair = &self.pairs[pair_index];
        if !matches!(pair.edge, Edge::Branch(_)) {
            return false;
        }
        let parent_nodes = self.pairs[pair.parents[0]].nodes;
        parent_nodes.old == pair.nodes.old || parent_nodes.new == pair.nodes.new
    }

    fn report_annotation(&mut self, pair_index: usize, annotations: OldNew<Option<&Annotation>>) {
        let Some(Annotation {
            keyword, subject, ..
        }) = annotations.old.or(annotations.new)
        else {
            return;
        };
        let key = ReportKey {
            origins: annotations
                .map(|annotation| annotation.map_or(NodeId::ANY, |present| present.origin)),
            discriminator: format!("{keyword}{subject:?}"),
            is_compatible: true,
        };
        if !self.reported.insert(key) {
            return;
        }

        let values = annotations.map(|annotation| annotation.map(|present| present.value.clone()));
        if keyword == "default" && subject.is_none() {
            self.report_default(pair_index, values);
            return;
        }

        // The parser keeps an `enum` with no value of its type as an annotation. It still breaks if
        // the side that reads the value (the receiver) has added it, and enforces it.
        if keyword == "enum"
            && annotations.into_sender(self.mode).is_none()
            && let Some(compatibility) = self.prove_rejection_as_written(pair_index)
        {
            let change =
                Change::from_constraint(Facet::Values, "has an `enum` with no value of its type");
            self.report_edit(pair_index, change, compatibility);
            return;
        }

        self.edits.push(Edit {
            path: self.format_path(pair_index),
            change: Change::Annotation {
                keyword: keyword.clone(),
                old: values.old,
                new: values.new,
            },
            compatibility: Compatibility::Compatible,
        });
    }

    fn report_default(&mut self, pair_index: usize, defaults: OldNew<Option<Value>>) {
        let mut compatibility = Compatibility::Compatible;
        if let (Some(old), Some(new)) = (&defaults.old, &defaults.new) {
            let ids = self.pairs[pair_index].nodes;
            let old_overrides = self.remove_redundant_members(old, ids.old);
            let new_overrides = self.remove_redundant_members(new, ids.new);
            if is_same_value(&old_overrides, &new_overrides) {
                return;
            }
            compatibility = self.prove_default_is_used(pair_index);
        }
        self.edits.push(Edit {
            path: self.format_path(pair_index),
            change: Change::Default {
                old: defaults.old,
                new: defaults.new,
            },
            compatibility,
        });
    }

    /// Returns the `default` of the node `id`, without the members that only repeat the defaults of
    /// their own properties. Schema generators write those members out.
    fn remove_redundant_members(&self, default: &Value, id: NodeId) -> Value {
        let Some(members) = default.as_object() else {
            return default.clone();
        };
        let graph = &self.solver.graph;
        let mut overrides = Map::new();
        for (key, member) in members {
            let Some(&property) = graph[id].object.properties.get(key) else {
                overrides.insert(key.clone(), member.clone());
                continue;
            };
            let property_default = graph[property].find_default().unwrap_or(&Value::Null);
            if !is_same_value(member, property_default) {
                overrides.insert(key.clone(), self.remove_redundant_members(member, property));
            }
        }
        overrides.into()
    }

    /// Searches for a call that omits the argument of this pair, and so gets its changed default.
    /// The `false` passed to `prove_object_is_sent` means that such a call is misread, not
    /// rejected.
    fn prove_default_is_used(&mut self, pair_index: usize) -> Compatibility {
        // Only a server applies a default, and only to an argument. Below a keyword such as `not`,
        // the scope is `AnnotationsOnly`, and no default is applied.
        if self.mode != SchemaMode::Request
            || self.pairs[pair_index].scope == Scope::AnnotationsOnly
        {
            return Compatibility::Compatible;
        }
        let property_pair = &self.pairs[self.find_enclosing_pair(pair_index)];
        let Edge::Property(names) = &property_pair.edge else {
            return Compatibility::Compatible;
        };

        let object_index = property_pair.parents[0];
        let is_absent = !self.solver.intern_has_property(&names.old);
        match self.prove_object_is_sent(object_index, &[is_absent.into()], false) {
            // Some generators list the argument as required, although their servers fill it in.
            Compatibility::Compatible => {
                Compatibility::BreakingWithoutWitness { is_rejected: false }
            }
            compatibility => compatibility,
        }
    }
}

/// Removes and returns the first of `annotations` that satisfies `predicate`.
fn take_first<'a>(
    annotations: &mut Vec<&'a Annotation>,
    predicate: impl Fn(&Annotation) -> bool,
) -> Option<&'a Annotation> {
    let index = annotations
        .iter()
        .position(|annotation| predicate(annotation))?;
    Some(annotations.remove(index))
}

/// Whether two annotations are equal, or differ only in that one of them has a subject.
fn is_unchanged(old: &Annotation, new: &Annotation) -> bool {
    let have_same_subject =
        old.subject == new.subject || old.subject.is_none() || new.subject.is_none();
    old.keyword == new.keyword && have_same_subject && is_same_value(&old.value, &new.value)
}

/// Returns the annotations of `node`, except for an overridden default, and for those whose subject
/// `other` does not have. The latter were added or removed with their enum value or type.
fn list_comparable_annotations<'a>(node: &'a Node, other: &Node) -> Vec<&'a Annotation> {
    let mut other_subjects = HashSet::default();
    if node
        .annotations
        .iter()
        .any(|annotation| annotation.subject.is_some())
    {
        other_subjects.extend(other.values.iter().map(to_canonical_json));
        other_subjects.extend(other.types.to_names().into_iter().map(String::from));
    }

    let is_overridden_default = |annotation: &Annotation| {
        annotation.keyword == "default"
            && node
                .find_default()
                .is_some_and(|default| !ptr::eq(default, &annotation.value))
    };
    node.annotations
        .iter()
        .filter(|annotation| match &annotation.subject {
            Some(subject) => other_subjects.contains(subject),
            None => !is_overridden_default(annotation),
        })
        .collect()
}
