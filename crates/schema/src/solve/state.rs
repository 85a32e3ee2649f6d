//! The state of one search: what it has assumed so far, and which clauses remain open.
//!
//! The search looks for a JSON value that satisfies a set of *literals*: conditions on the value,
//! or their negations. An *atom* is an indivisible condition, such as "it has at least three
//! items".

use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::{Atom, Formula, Literal, UndecidedReason, predicate::Predicate};
use crate::node::SizeRange;

/// An atom that the search assumes to be true, or assumes to be false.
pub(super) struct Assumption {
    /// The atom's literal, with the assumed polarity.
    pub literal: Literal,
    /// The predicate of `literal`, which is an atom.
    pub predicate: Rc<Predicate>,
}

/// Iterates over the atom of each assumption, and whether it is assumed to be true.
pub(super) fn iter_atoms(assumptions: &[Assumption]) -> impl Iterator<Item = (&Atom, bool)> {
    assumptions
        .iter()
        .filter_map(|assumption| match &*assumption.predicate {
            Predicate::Atom(atom) => Some((atom, assumption.literal.is_positive())),
            _ => None,
        })
}

/// Returns the sizes that `assumptions` allow, or `None` if they allow none.
pub(super) fn compute_size_range(assumptions: &[Assumption]) -> Option<SizeRange> {
    let mut range = SizeRange::default();
    for (atom, is_true) in iter_atoms(assumptions) {
        match *atom {
            Atom::SizeAtLeast(size) if is_true => range.intersect(SizeRange::at_least(size)),
            // `SizeAtLeast(0)` is never interned, so the subtraction cannot overflow.
            Atom::SizeAtLeast(size) => range.intersect(SizeRange {
                min: 0,
                max: Some(size - 1),
            }),
            _ => {}
        }
    }
    (!range.is_empty()).then_some(range)
}

/// A disjunction, of which the value must satisfy at least one option.
pub(super) type Clause = Rc<[Formula]>;

/// Everything that the search has assumed on its current branch. Each collection only grows along
/// a branch, so backtracking truncates them.
#[derive(Default)]
pub(super) struct SearchState {
    /// Every assumed literal.
    pub literals: IndexSet<Literal, RandomState>,
    /// The *canonical* form of each of `literals`, in which equivalent schemas have the same id. It
    /// reveals contradictions between literals about different copies of a schema.
    pub canonical_literals: IndexSet<Literal, RandomState>,
    /// The assumed literals that are atoms.
    pub assumptions: Vec<Assumption>,
    /// Every assumed disjunction.
    pub clauses: Vec<Clause>,
    /// The indices of the clauses that have an assumed option.
    pub decided_clauses: IndexSet<usize, RandomState>,
    /// The reason for each assumed condition that cannot be checked.
    pub undecided_reasons: Vec<UndecidedReason>,
}

/// The length of each collection of a [`SearchState`] at one point of the search.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Checkpoint {
    literals: usize,
    canonical_literals: usize,
    assumptions: usize,
    clauses: usize,
    decided_clauses: usize,
    undecided_reasons: usize,
}

impl SearchState {
    /// Returns a checkpoint that [`restore_checkpoint`](Self::restore_checkpoint) can return to.
    pub fn save_checkpoint(&self) -> Checkpoint {
        Checkpoint {
            literals: self.literals.len(),
            canonical_literals: self.canonical_literals.len(),
            assumptions: self.assumptions.len(),
            clauses: self.clauses.len(),
            decided_clauses: self.decided_clauses.len(),
            undecided_reasons: self.undecided_reasons.len(),
        }
    }

    /// Discards everything that was assumed after `checkpoint`.
    pub fn restore_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.literals.truncate(checkpoint.literals);
        self.canonical_literals
            .truncate(checkpoint.canonical_literals);
        self.assumptions.truncate(checkpoint.assumptions);
        self.clauses.truncate(checkpoint.clauses);
        self.decided_clauses.truncate(checkpoint.decided_clauses);
        self.undecided_reasons
            .truncate(checkpoint.undecided_reasons);
    }

    /// Iterates over the indices of the clauses that are not decided.
    pub fn iter_open_clauses(&self) -> impl Iterator<Item = usize> {
        (0..self.clauses.len()).filter(|index| !self.decided_clauses.contains(index))
    }
}
