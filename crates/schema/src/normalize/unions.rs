//! Replaces a union with a single node where one can express it. For example,
//! `anyOf: [{"type": "string"}, {"type": "null"}]` becomes `type: ["null", "string"]`.
//!
//! A *node* is one parsed subschema. A *family* is a JSON type, with integers and fractions counted
//! as one, and its *typed rules* are its keywords, such as `minLength` for strings. A node's
//! *logic* is the keywords that apply further schemas to the same value, such as `anyOf` and `not`.

use std::{mem, rc::Rc};

use foldhash::HashSet;

use super::remove_duplicates;
use crate::{
    graph::Graph,
    node::{Logic, Node, NodeId},
    to_canonical_json,
    types::{Kind, Types},
};

#[derive(Clone, Copy, PartialEq)]
enum UnionKeyword {
    AnyOf,
    OneOf,
}

impl UnionKeyword {
    fn get_branches_mut(self, node: &mut Node) -> &mut Vec<NodeId> {
        match self {
            Self::AnyOf => &mut node.logic.any_of,
            Self::OneOf => &mut node.logic.one_of,
        }
    }
}

/// Turns each union of `node` that a single node can express into a member of its `allOf`. The next
/// step of normalization merges those members into the node, so that both spellings of the union
/// get the same hash.
pub(super) fn collapse_unions(graph: &mut Graph, node: &mut Node) {
    for keyword in [UnionKeyword::AnyOf, UnionKeyword::OneOf] {
        let written_branches = mem::take(keyword.get_branches_mut(node));
        if written_branches.is_empty() {
            continue;
        }

        let branches = flatten_branches(graph, node, written_branches, keyword);
        if let [only_branch] = branches[..] {
            node.logic.all_of.push(only_branch);
        } else if let Some(mut merged) = merge_branches(graph, &branches, keyword) {
            // A node's `origin` is where its constraints were written. `ANY` means that it is
            // unset.
            if merged.origin == NodeId::ANY {
                merged.origin = node.origin;
            }
            node.logic.all_of.push(graph.add(merged));
        } else {
            *keyword.get_branches_mut(node) = branches;
        }
    }
}

/// Removes the branches that accept nothing. For `anyOf`, it also removes duplicates and inlines
/// nested `anyOf`s, whose annotations move to `node`.
fn flatten_branches(
    graph: &Graph,
    node: &mut Node,
    written_branches: Vec<NodeId>,
    keyword: UnionKeyword,
) -> Vec<NodeId> {
    let mut branches = Vec::new();
    for id in written_branches {
        let branch = &graph[id];
        if keyword == UnionKeyword::AnyOf && has_only_any_of(branch) {
            node.annotations.extend(branch.annotations.iter().cloned());
            branches.extend(&branch.logic.any_of);
        } else if branch.types != Types::NONE {
            branches.push(id);
        }
    }
    if keyword == UnionKeyword::AnyOf {
        remove_duplicates(&mut branches);
    }
    branches
}

fn has_only_any_of(node: &Node) -> bool {
    let only_any_of = Logic {
        any_of: node.logic.any_of.clone(),
        ..Logic::default()
    };
    node.has_logic() && node.logic == only_any_of && !node.has_local_rules()
}

/// Returns one node that accepts exactly what the union does, or `None` if there is none.
///
/// A node has one set of rules for each family, so two branches may share a family only if both
/// just enumerate values of it.
fn merge_branches(graph: &Graph, branches: &[NodeId], keyword: UnionKeyword) -> Option<Node> {
    let non_null_branches: Vec<_> = branches
        .iter()
        .copied()
        .filter(|&id| graph[id].types != Types::NULL)
        .collect();
    let mut merged = Node::from_types(Types::NONE);
    let mut enum_only_families = Types::NONE;
    let mut value_texts = HashSet::default();

    for &id in branches {
        let branch = &graph[id];
        let branch_enum_only_families = if branch.has_typed_rules() {
            Types::NONE
        } else {
            branch.get_enumerated_families()
        };
        let shared_families = merged.types.to_families() & branch.types.to_families();
        let conflicts = shared_families - (enum_only_families & branch_enum_only_families);
        if branch.has_logic() || branch.has_unevaluated() || conflicts != Types::NONE {
            return None;
        }

        for value in &branch.values {
            if value_texts.insert(to_canonical_json(value)) {
                merged.values.push(value.clone());
            } else if keyword == UnionKeyword::OneOf {
                // `oneOf` rejects a value that two branches allow.
                return None;
            }
        }
        enum_only_families = enum_only_families | branch_enum_only_families;
        merged.types = merged.types | branch.types;
        copy_typed_rules(branch, &mut merged);

        for mut annotation in branch.annotations.iter().cloned() {
            // The annotations of a nullable schema's only other branch describe the whole union.
            if non_null_branches.len() > 1 && annotation.subject.is_none() {
                annotation.subject = Some(format_annotation_subject(branch));
            }
            merged.annotations.push(annotation);
        }
    }

    // A nullable use of a definition keeps its origin, so that an edit to the definition is
    // reported once for all uses.
    if let [only_branch] = non_null_branches[..] {
        merged.origin = graph[only_branch].origin;
    }
    Some(merged)
}

/// Copies the rules of each family that `branch` allows.
fn copy_typed_rules(branch: &Node, merged: &mut Node) {
    if branch.types.intersects(Types::NUMBER) {
        merged.number = branch.number.clone();
    }
    if branch.types.contains(Kind::String) {
        merged.string = branch.string.clone();
    }
    if branch.types.contains(Kind::Array) {
        merged.array = branch.array.clone();
    }
    if branch.types.contains(Kind::Object) {
        merged.object = Rc::clone(&branch.object);
    }
}

/// Identifies a branch by its only value, or else by its types. This *subject* records which branch
/// an annotation describes after the branches are merged.
fn format_annotation_subject(branch: &Node) -> String {
    match &branch.values[..] {
        [only_value] => to_canonical_json(only_value),
        _ => branch.types.to_names().join(" or "),
    }
}
