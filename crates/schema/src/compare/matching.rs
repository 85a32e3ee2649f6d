//! Decides which members of an old and a new list of schemas, such as the branches of a union, are
//! versions of each other. Their order is not significant.
//!
//! A schema's *representative* is one id that it shares with all schemas that have the same
//! constraints and defaults, so equal representatives mean equivalent schemas.
//!
//! The caller compares each matched pair in detail, and treats the other schemas as removed or
//! added. `compute_overlap` rates two sets from 0 (disjoint) to 1 (equal). It returns `None` for
//! two empty sets, which count as equal here.

use std::{collections::BTreeSet, hash::Hash};

use foldhash::HashMap;

use super::{differ::SchemaDiffer, pair::OldNew};
use crate::{node::NodeId, rename_detection::compute_overlap, to_canonical_json};

/// If two lists of unmatched schemas form more pairs than this, they are not compared pairwise.
pub(super) const MAX_COMPARISONS: usize = 250_000;

/// The schemas of two lists that correspond to each other, and those that remain.
pub(super) struct Matching {
    /// The corresponding schemas.
    pub matched: Vec<OldNew<NodeId>>,
    /// The schemas of each list that have no counterpart.
    pub unmatched: OldNew<Vec<NodeId>>,
}

impl SchemaDiffer<'_> {
    /// Matches the schemas that are equivalent, then those with the same `if`, and then those with
    /// the same tags (see `collect_tags`). It takes linear time.
    pub fn match_exactly(&self, lists: OldNew<Vec<NodeId>>) -> Matching {
        let mut matching = Matching {
            matched: Vec::new(),
            unmatched: lists,
        };
        matching.match_by_key(|id| Some(self.solver.get_representative(id)));
        matching.match_by_key(|id| self.get_condition_representative(id));
        matching.match_by_key(|id| Some(self.collect_tags(id)).filter(|tags| !tags.is_empty()));
        matching
    }

    /// Greedily matches the remaining schemas, the most similar first.
    pub fn match_by_similarity(&self, matching: &mut Matching) {
        let OldNew {
            old: old_ids,
            new: new_ids,
        } = &mut matching.unmatched;
        if old_ids.len() * new_ids.len() > MAX_COMPARISONS {
            return;
        }

        let mut candidates: Vec<_> = old_ids
            .iter()
            .flat_map(|&old| new_ids.iter().map(move |&new| OldNew { old, new }))
            .filter_map(|pair| Some((self.compute_similarity(pair)?, pair)))
            .collect();
        candidates.sort_by(|(left, _), (right, _)| right.total_cmp(left));
        for (_, pair) in candidates {
            if old_ids.contains(&pair.old) && new_ids.contains(&pair.new) {
                old_ids.retain(|&id| id != pair.old);
                new_ids.retain(|&id| id != pair.new);
                matching.matched.push(pair);
            }
        }
    }

    /// Returns the *tags* of a schema: the properties that allow only one value, each with that
    /// value as canonical JSON. Tags distinguish the branches of a union.
    pub fn collect_tags(&self, id: NodeId) -> BTreeSet<(String, String)> {
        let graph = &self.solver.graph;
        let properties = graph[id].object.properties.iter();
        properties
            .filter_map(|(name, &property)| match &graph[property].values[..] {
                [only_value] => Some((name.clone(), to_canonical_json(only_value))),
                _ => None,
            })
            .collect()
    }

    fn get_condition_representative(&self, id: NodeId) -> Option<NodeId> {
        let conditional = self.solver.graph[id].logic.conditional?;
        Some(self.solver.get_representative(conditional.condition))
    }

    /// Rates two schemas from 0 to 3, by their property names, enum values, and types and string
    /// rules. Returns `None` if they cannot be versions of each other.
    pub fn compute_similarity(&self, ids: OldNew<NodeId>) -> Option<f64> {
        let nodes = ids.map(|id| &self.solver.graph[id]);
        if !nodes.old.types.intersects(nodes.new.types)
            || self.have_conflicting_tags(ids)
            || ids
                .map(|id| self.get_condition_representative(id))
                .is_changed()
        {
            return None;
        }

        let names: OldNew<BTreeSet<_>> = nodes.map(|node| {
            node.object
                .properties
                .keys()
                .chain(&node.object.required)
                .collect()
        });
        let name_overlap = compute_overlap(&names.old, &names.new).unwrap_or(1.0);
        if name_overlap == 0.0 && !names.old.is_empty() && !names.new.is_empty() {
            return None;
        }

        let values: OldNew<BTreeSet<_>> =
            nodes.map(|node| node.values.iter().map(to_canonical_json).collect());
        let value_overlap = compute_overlap(&values.old, &values.new).unwrap_or(1.0);
        let have_same_rules =
            nodes.old.string == nodes.new.string && nodes.old.types == nodes.new.types;
        Some(name_overlap + value_overlap + f64::from(have_same_rules))
    }

    /// Whether both schemas have a tag with the same name but a different value.
    fn have_conflicting_tags(&self, ids: OldNew<NodeId>) -> bool {
        let tags = ids.map(|id| self.collect_tags(id));
        tags.old.iter().any(|(old_name, old_value)| {
            tags.new
                .iter()
                .any(|(new_name, new_value)| new_name == old_name && new_value != old_value)
        })
    }
}

impl Matching {
    /// Matches the unmatched schemas for which `get_key` returns equal keys, in list order.
    fn match_by_key<K: Hash + Eq>(&mut self, get_key: impl Fn(NodeId) -> Option<K>) {
        // Each list is reversed, so that `pop` returns the earliest schema.
        let mut new_by_key: HashMap<K, Vec<NodeId>> = HashMap::default();
        for &new in self.unmatched.new.iter().rev() {
            if let Some(key) = get_key(new) {
                new_by_key.entry(key).or_default().push(new);
            }
        }

        let mut matched_new_ids = BTreeSet::new();
        self.unmatched.old.retain(|&old| {
            let Some(new) = get_key(old).and_then(|key| new_by_key.get_mut(&key)?.pop()) else {
                return true;
            };
            matched_new_ids.insert(new);
            self.matched.push(OldNew { old, new });
            false
        });
        self.unmatched
            .new
            .retain(|new| !matched_new_ids.contains(new));
    }
}
