//! Compares unions, by following the values of each sender's branch to the receiver's branches
//! that accept them.
//!
//! 1. Branches that are versions of each other are matched (`matching`).
//! 2. A branch that was *split* into several by a tag, or merged from several, is paired with each.
//! 3. An unmatched branch is reported as removed or added, if that changes the valid values.
//! 4. Values that moved to a different branch are compared with that branch, since it may not
//!    declare the same properties. That is a *cross-branch* match.
//!
//! A *union* is an `anyOf` or `oneOf`, and a *pair* is an old and a new subschema for the same part
//! of a value. The *sender* produces values and the *receiver* reads them: the sender has the old
//! schema for a request, and the new one for a response. A *tag* is a property that has one allowed
//! value in a branch. A *guard* is a solver condition (a *literal*) that limits a pair to some
//! values.

use foldhash::HashSet;
use serde_json::Value;

use super::{
    Change, Compatibility, Facet,
    differ::SchemaDiffer,
    matching::{MAX_COMPARISONS, Matching},
    pair::{BranchMatch, Edge, OldNew, ROOT_PAIR, Side},
};
use crate::{
    SchemaMode,
    node::{Node, NodeId},
    solve::{Formula, Literal, SolveResult},
    types::Types,
};

/// The maximum number of other branches that the values of one branch are followed into.
const MAX_CROSS_BRANCH_MATCHES: usize = 16;

/// What remains to be compared in a pair after its unions.
#[derive(PartialEq)]
pub(super) enum RemainingWork {
    /// One side was compared as a branch of the other side's union, which covers its keywords.
    Nothing,
    /// The keywords of the two nodes themselves must still be compared.
    LocalKeywords,
}

/// A sender's branch, some of whose values may match another branch than its counterpart.
struct DisplacedBranch {
    branch: NodeId,
    /// The receiver's matching branch, or [`NodeId::NEVER`] if there is none.
    counterpart: NodeId,
}

/// Whether `node` is a union with no other constraints, except for its types.
fn is_bare_union(node: &Node) -> bool {
    node.is_union()
        && !node.has_typed_rules()
        && node.values.is_empty()
        && node.iter_in_place_children().count() == node.iter_branches().count()
}

impl SchemaDiffer<'_> {
    /// Whether both nodes of a pair have `anyOf` or `oneOf`.
    pub fn are_both_unions(&self, pair_index: usize) -> bool {
        let nodes = self.get_nodes(pair_index);
        nodes.old.is_union() && nodes.new.is_union()
    }

    /// Compares the branches of a pair if both nodes are unions. If only one is, and it has no
    /// other constraints, the other node is treated as a union with one branch.
    pub fn compare_unions(&mut self, pair_index: usize) -> RemainingWork {
        if self.are_both_unions(pair_index) {
            self.compare_branches(pair_index);
            return RemainingWork::LocalKeywords;
        }

        let nodes = self.get_nodes(pair_index);
        let has_bare_union = is_bare_union(&nodes.old) || is_bare_union(&nodes.new);
        if !has_bare_union || nodes.old.accepts_anything() || nodes.new.accepts_anything() {
            return RemainingWork::LocalKeywords;
        }
        self.compare_branches(pair_index);
        RemainingWork::Nothing
    }

    /// Returns the branches of the node `id`, with nested bare unions flattened. A node that is not
    /// a union is its own only branch.
    pub fn list_branches(&self, id: NodeId) -> Vec<NodeId> {
        let graph = &self.solver.graph;
        let direct_branches: Vec<_> = graph[id].iter_branches().collect();
        let mut branches = graph.find_reachable(&direct_branches, |node| {
            is_bare_union(node)
                .then(|| node.iter_branches())
                .into_iter()
                .flatten()
        });
        branches.retain(|&branch| !is_bare_union(&graph[branch]));
        if branches.is_empty() {
            vec![id]
        } else {
            branches
        }
    }

    fn compare_branches(&mut self, pair_index: usize) {
        let branches = self.pairs[pair_index]
            .nodes
            .map(|id| self.list_branches(id));
        let mut matching = self.match_exactly(branches.clone());
        let OldNew { old, new } = &mut matching.unmatched;
        self.match_split_branches(pair_index, Side::Old, old, new);
        self.match_split_branches(pair_index, Side::New, new, old);
        self.match_by_similarity(&mut matching);

        for &nodes in &matching.matched {
            self.enqueue_child(pair_index, Edge::Branch(BranchMatch::Direct), nodes);
        }
        // An unmatched branch is removed or added as a whole, so its text gets no separate report.
        self.visited.old.subtrees.extend(&matching.unmatched.old);
        self.visited.new.subtrees.extend(&matching.unmatched.new);
        if self.has_constraint_change(pair_index) {
            self.report_branch_changes(pair_index, matching, &branches.into_receiver(self.mode));
        }
    }

    /// Reports the unmatched branches, and follows the values that moved to another branch.
    fn report_branch_changes(
        &mut self,
        pair_index: usize,
        matching: Matching,
        receiver_branches: &[NodeId],
    ) {
        let (sender_only, receiver_only) = matching.unmatched.into_sender_and_receiver(self.mode);
        let verbs = OldNew {
            old: "can no longer be",
            new: "can now be",
        };

        let mut displaced_branches = Vec::new();
        // In a *tagged* union, a required tag selects the only branch that can match. In any other
        // union, a value that a changed branch rejects may match a different branch.
        let may_overlap =
            receiver_branches.len() > 1 && !self.solver.graph.is_tagged_union(receiver_branches);
        if may_overlap {
            for &nodes in matching
                .matched
                .iter()
                .filter(|&&nodes| !self.are_equivalent(nodes))
            {
                let (branch, counterpart) = nodes.into_sender_and_receiver(self.mode);
                displaced_branches.push(DisplacedBranch {
                    branch,
                    counterpart,
                });
            }
        }

        let mut has_break = false;
        // `prove_rejection` searches for a value of the branch that the whole receiver rejects. If
        // there is none, other branches accept all of its values.
        for branch in sender_only {
            let matches_branch = self.solver.intern_valid(branch);
            let compatibility = self.prove_rejection(pair_index, vec![matches_branch]);
            if compatibility.is_compatible() {
                displaced_branches.push(DisplacedBranch {
                    branch,
                    counterpart: NodeId::NEVER,
                });
            } else {
                has_break = true;
                let change = self.build_branch_change(verbs.into_sender(self.mode), branch);
                self.report_edit(pair_index, change, compatibility);
            }
        }

        let matched_new_branches = matching.matched.iter().map(|nodes| nodes.new).collect();
        for displaced in displaced_branches {
            self.match_across_branches(
                pair_index,
                &displaced,
                receiver_branches,
                &matched_new_branches,
            );
        }

        if has_break {
            return;
        }
        for branch in receiver_only {
            let matches_branch = self.solver.intern_valid(branch);
            if self.accepts_new_values(pair_index, vec![matches_branch]) {
                let change = self.build_branch_change(verbs.into_receiver(self.mode), branch);
                self.report_edit(pair_index, change, Compatibility::Compatible);
            }
        }
    }

    fn build_branch_change(&self, verb: &str, branch: NodeId) -> Change {
        let facet = if self.solver.graph[branch].has_only_types() {
            Facet::Type
        } else {
            Facet::Variant
        };
        Change::from_constraint(facet, format!("{verb} {}", self.describe_branch(branch)))
    }

    /// Pairs each of `wholes`, which are on `whole_side`, with the `pieces` of the other side that
    /// split it by a tag. The matched branches are removed from both lists.
    fn match_split_branches(
        &mut self,
        pair_index: usize,
        whole_side: Side,
        wholes: &mut Vec<NodeId>,
        pieces: &mut Vec<NodeId>,
    ) {
        if wholes.len() * pieces.len() > MAX_COMPARISONS {
            return;
        }
        wholes.retain(|&whole| {
            let matches: Vec<_> = pieces
                .iter()
                .filter_map(|&piece| Some((piece, self.match_by_tags(whole, piece)?)))
                .collect();
            // A split has at least two pieces. A single piece is left to `match_by_similarity`.
            if matches.len() < 2 {
                return true;
            }

            let matches_no_piece =
                Formula::all(matches.iter().map(|(_, tagged)| !tagged.get_guard()));
            self.report_uncovered_tags(pair_index, whole_side, whole, matches_no_piece);
            for (piece, tagged) in matches {
                pieces.retain(|&other| other != piece);
                let nodes = OldNew::from_side(whole_side, whole, piece);
                self.enqueue_child(pair_index, Edge::Branch(tagged), nodes);
            }
            false
        });
    }

    /// Reports the values of the branch `whole` whose tags none of its pieces has, if there are
    /// any.
    fn report_uncovered_tags(
        &mut self,
        pair_index: usize,
        whole_side: Side,
        whole: NodeId,
        matches_no_piece: Formula,
    ) {
        let uncovered = vec![
            self.solver.intern_valid(whole),
            self.solver.intern_custom(Types::OBJECT, matches_no_piece),
        ];
        let compatibility = self.prove_rejection(pair_index, uncovered.clone());

        let is_new = whole_side == Side::New;
        let is_receiver = is_new == (self.mode == SchemaMode::Request);
        if !compatibility.is_compatible()
            || (is_receiver && self.accepts_new_values(pair_index, uncovered))
        {
            let summary = if is_new {
                "has a new variant"
            } else {
                "has lost a variant"
            };
            self.report_edit(
                pair_index,
                Change::from_constraint(Facet::Variant, summary),
                compatibility,
            );
        }
    }

    /// Returns a [`BranchMatch::Tagged`] if `whole` allows every tag value of `piece`, and also
    /// other values for at least one of those properties.
    fn match_by_tags(&mut self, whole: NodeId, piece: NodeId) -> Option<BranchMatch> {
        let whole = self.solver.graph.get(whole);
        let piece = self.solver.graph.get(piece);
        let mut tags = Vec::new();
        let mut guards = Vec::new();
        for (name, &tag_schema) in &piece.object.properties {
            let tag_node = self.solver.graph.get(tag_schema);
            let ([tag_value], Some(&whole_schema)) =
                (&tag_node.values[..], whole.object.properties.get(name))
            else {
                continue;
            };
            let is_allowed = self.solver.intern_valid(whole_schema);
            if !self.solver.is_satisfied(is_allowed, tag_value) {
                return None;
            }
            if self.solver.graph[whole_schema].values.len() != 1 {
                let is_tag_value = self.solver.intern_valid(tag_schema);
                guards.push(self.solver.intern_property(name, is_tag_value));
                tags.push(name.clone());
            }
        }

        if tags.is_empty() {
            return None;
        }
        let guard = self
            .solver
            .intern_custom(Types::OBJECT, Formula::all(guards));
        Some(BranchMatch::Tagged { guard, tags })
    }

    /// Pairs a sender's branch with each receiver's branch that accepts values which its
    /// counterpart rejects. Each round finds one such value, and then excludes its branch.
    fn match_across_branches(
        &mut self,
        pair_index: usize,
        displaced: &DisplacedBranch,
        receiver_branches: &[NodeId],
        matched_new_branches: &HashSet<NodeId>,
    ) {
        let &DisplacedBranch {
            branch,
            counterpart,
        } = displaced;
        // Only objects and arrays can contain properties that another branch does not declare.
        if !self.solver.graph[branch]
            .types
            .intersects(Types::OBJECT | Types::ARRAY)
        {
            return;
        }
        let mut exclusions = vec![self.solver.intern_rejected(counterpart)];
        let is_root = self.find_enclosing_pair(pair_index) == ROOT_PAIR;
        let mut query = self.solver.intern_sendable(branch, is_root).to_vec();
        query.push(self.solver.intern_valid(self.get_receiver(pair_index)));

        for _ in 0..MAX_CROSS_BRANCH_MATCHES {
            let SolveResult::Sat(sample) = self.solver.solve([&query[..], &exclusions].concat())
            else {
                return;
            };
            let Some((target, matches_target)) =
                self.find_accepting_branch(branch, receiver_branches, &sample.value)
            else {
                return;
            };

            let condition = Formula::all(exclusions.iter().copied().chain([matches_target]));
            let nodes = OldNew::from_sender_and_receiver(branch, target, self.mode);
            let cross_branch = BranchMatch::CrossBranch {
                guard: self.solver.intern_custom(Types::ALL, condition),
                has_direct_match: matched_new_branches.contains(&nodes.new),
            };
            self.enqueue_child(pair_index, Edge::Branch(cross_branch), nodes);
            exclusions.push(!matches_target);
        }
    }

    /// Among the `candidates` that accept `value`, returns the one that is most similar to
    /// `branch`, with its literal.
    fn find_accepting_branch(
        &mut self,
        branch: NodeId,
        candidates: &[NodeId],
        value: &Value,
    ) -> Option<(NodeId, Literal)> {
        let mut accepting: Vec<_> = candidates
            .iter()
            .map(|&id| (id, self.solver.intern_valid(id)))
            .collect();
        accepting.retain(|&(_, literal)| self.solver.is_satisfied(literal, value));

        let rank = |new| {
            self.compute_similarity(OldNew { old: branch, new })
                .unwrap_or(0.0)
        };
        accepting
            .into_iter()
            .max_by(|&(left, _), &(right, _)| rank(left).total_cmp(&rank(right)))
    }
}
