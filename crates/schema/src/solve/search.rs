//! The backtracking search for a value that satisfies one query.
//!
//! Each iteration assumes a formula, propagates unit clauses, and builds a candidate value from the
//! assumed atoms. If the candidate violates an open clause, the search branches on the options of
//! that clause. A contradiction, or a candidate that cannot be built, makes it backtrack.
//!
//! A *query* is a set of *literals*: conditions on one value, or their negations. An *atom* is an
//! indivisible condition, and any other expands to a formula. A *clause* is a disjunction of
//! *options*, and is *open* until one of them is assumed. Each *kind* of value is searched
//! separately: each JSON type, with numbers split into integers and fractions.
//!
//! A *unit clause* has only one option that is not refuted. The *canonical* form of a literal is
//! shared by equivalent schemas, so it reveals contradictions between their copies. An
//! `UndecidedTracker` records whether any attempt was undecided, in which case finding no value
//! does not prove that none exists. The *budget* limits the number of steps.

use std::{cmp::Reverse, rc::Rc};

use foldhash::HashMap;
use serde_json::Value;

use super::{
    Atom, Formula, Literal, SolveResult, Solver, UndecidedReason,
    evaluate::Evaluator,
    predicate::Predicate,
    result::UndecidedTracker,
    state::{Assumption, Checkpoint, Clause, SearchState, iter_atoms},
};
use crate::{
    formats::is_standard_format,
    json::{as_items, iter_members},
    types::Kind,
};

/// The maximum number of a schema's `examples` that are tried before searching.
const MAX_EXAMPLES: usize = 8;

/// The value that is tried for `contentEncoding: base64`. It is the encoding of `a`.
const BASE64_EXAMPLE: &str = "YQ==";

/// A clause that the search is branching on.
struct ChoicePoint {
    /// The state before any option of the clause was assumed.
    checkpoint: Checkpoint,
    clause: Clause,
    next_option_index: usize,
}

/// The stack of choice points, and the history that guides which clause to branch on.
#[derive(Default)]
struct Backtracker {
    choice_points: Vec<ChoicePoint>,
    /// How often all options of each clause have failed, by the clause's address.
    failure_counts: HashMap<*const Formula, usize>,
    /// Keeps the failed clauses alive, so that their addresses are not reused.
    failed_clauses: Vec<Clause>,
}

impl Backtracker {
    /// Restores the state of the latest choice point, and returns its next option. If it has no
    /// more options, the choice point is removed.
    fn take_next_option(&mut self, state: &mut SearchState) -> Option<Formula> {
        let choice_point = self.choice_points.last_mut()?;
        state.restore_checkpoint(choice_point.checkpoint);
        if let Some(option) = choice_point.clause.get(choice_point.next_option_index) {
            choice_point.next_option_index += 1;
            return Some(option.clone());
        }

        let clause = self.choice_points.pop()?.clause;
        *self.failure_counts.entry(clause.as_ptr()).or_default() += 1;
        self.failed_clauses.push(clause);
        None
    }

    fn branch_on_clause(&mut self, state: &mut SearchState, clause_index: usize) {
        state.decided_clauses.insert(clause_index);
        self.choice_points.push(ChoicePoint {
            checkpoint: state.save_checkpoint(),
            clause: Rc::clone(&state.clauses[clause_index]),
            next_option_index: 0,
        });
    }
}

/// What to do after a candidate value has been checked.
enum SearchAction {
    /// The current branch has this result.
    Finish(SolveResult),
    /// The search must branch on the clause with this index.
    Branch(usize),
}

impl Solver {
    /// Searches for a value of any kind that satisfies `query`, without using the memo table for
    /// the query itself.
    pub(super) fn search_value(&mut self, query: &[Literal]) -> SolveResult {
        if self.is_contradictory(query) {
            return SolveResult::Unsat;
        }
        for example in self.collect_examples(query) {
            if self.evaluate_all(query, &example) == Ok(true) {
                return SolveResult::from_value(example);
            }
        }

        let mut tracker = UndecidedTracker::default();
        for kind in Kind::ALL {
            if let Some(sample) = tracker.extract_sample(self.search_kind(query, kind)) {
                return SolveResult::Sat(sample);
            }
        }
        if self.has_budget() {
            tracker.to_failure()
        } else {
            SolveResult::Unknown(UndecidedReason::Budget)
        }
    }

    /// Whether `query` contains `FALSE`, or both accepts and rejects equal schemas.
    fn is_contradictory(&self, query: &[Literal]) -> bool {
        let literals: Vec<_> = query
            .iter()
            .map(|&literal| self.predicates.get_canonical_literal(literal))
            .collect();
        literals
            .iter()
            .any(|&literal| literal == Literal::FALSE || literals.contains(&!literal))
    }

    /// Returns the scalar examples and defaults of the schemas that must accept the value. They are
    /// more realistic than generated values.
    fn collect_examples(&self, query: &[Literal]) -> Vec<Value> {
        let mut examples = Vec::new();
        for &literal in query.iter().filter(|literal| literal.is_positive()) {
            let Predicate::Valid(id) = *self.predicates.get(literal) else {
                continue;
            };
            let node = &self.graph[id];
            let listed_examples = node
                .find_annotation("examples")
                .map(as_items)
                .unwrap_or_default();
            let scalars = listed_examples
                .iter()
                .take(MAX_EXAMPLES)
                .chain(node.find_annotation("example"))
                .chain(node.find_default())
                .filter(|value| !value.is_object() && !value.is_array());
            examples.extend(scalars.cloned());
            if node
                .find_annotation("contentEncoding")
                .is_some_and(|encoding| encoding == "base64")
            {
                examples.push(BASE64_EXAMPLE.into());
            }
        }
        examples
    }

    /// Searches for a value of `kind` that satisfies `query`.
    fn search_kind(&mut self, query: &[Literal], kind: Kind) -> SolveResult {
        let mut state = SearchState::default();
        let mut tracker = UndecidedTracker::default();
        let mut backtracker = Backtracker::default();
        let mut next_formula = Formula::all(query.iter().copied());
        loop {
            if self.assume_formula(&mut state, next_formula, kind)
                && self.propagate_units(&mut state, kind)
            {
                match self.check_candidate(&mut state, kind, &backtracker) {
                    SearchAction::Finish(result) => {
                        if let Some(sample) = tracker.extract_sample(result) {
                            return SolveResult::Sat(sample);
                        }
                    }
                    SearchAction::Branch(index) => backtracker.branch_on_clause(&mut state, index),
                }
            }

            next_formula = loop {
                if !self.consume_budget(1) {
                    return SolveResult::Unknown(UndecidedReason::Budget);
                }
                if backtracker.choice_points.is_empty() {
                    return tracker.to_failure();
                }
                if let Some(option) = backtracker.take_next_option(&mut state) {
                    break option;
                }
            };
        }
    }

    /// Adds `formula` to `state`, with its literals expanded to atoms and clauses. Returns false
    /// on a contradiction.
    fn assume_formula(&mut self, state: &mut SearchState, formula: Formula, kind: Kind) -> bool {
        let mut stack = vec![formula];
        while let Some(formula) = stack.pop() {
            self.consume_budget(1);
            match formula {
                Formula::Constant(true) => {}
                Formula::Constant(false) => return false,
                Formula::Unknown(reason) => state.undecided_reasons.push(reason),
                Formula::All(operands) => stack.extend(operands.iter().rev().cloned()),
                Formula::Any(options) => state.clauses.push(options),
                Formula::Literal(literal) if self.is_refuted(state, literal) => return false,
                Formula::Literal(literal) => {
                    stack.extend(self.assume_literal(state, literal, kind));
                }
            }
        }
        true
    }

    /// Adds `literal` to `state`. If it is new and not an atom, returns its definition, which the
    /// caller must assume too.
    fn assume_literal(
        &mut self,
        state: &mut SearchState,
        literal: Literal,
        kind: Kind,
    ) -> Option<Formula> {
        if !state.literals.insert(literal) {
            return None;
        }
        state
            .canonical_literals
            .insert(self.predicates.get_canonical_literal(literal));

        let predicate = self.predicates.get(literal);
        match &*predicate {
            // No value can be shown to violate a format that has no definition.
            Predicate::Atom(Atom::Format(name))
                if !literal.is_positive() && !is_standard_format(name) =>
            {
                state.undecided_reasons.push(UndecidedReason::Format);
            }
            Predicate::Atom(_) => state.assumptions.push(Assumption { literal, predicate }),
            _ => return Some(self.get_definition(literal, kind)),
        }
        None
    }

    /// Whether the negation of `literal`, or of an equivalent literal, is assumed.
    fn is_refuted(&self, state: &SearchState, literal: Literal) -> bool {
        state
            .canonical_literals
            .contains(&!self.predicates.get_canonical_literal(literal))
    }

    /// Evaluates `formula` from the assumed literals alone, without expanding any definition.
    fn quick_evaluate(&self, state: &SearchState, formula: &Formula) -> Option<bool> {
        match formula {
            Formula::Literal(literal) if state.literals.contains(literal) => Some(true),
            Formula::Literal(literal) if self.is_refuted(state, *literal) => Some(false),
            Formula::All(operands) => {
                let is_false = |operand| self.quick_evaluate(state, operand) == Some(false);
                operands.iter().any(is_false).then_some(false)
            }
            _ => None,
        }
    }

    /// Iterates over the options of `clause` that the assumed literals do not refute.
    fn iter_viable_options<'a>(
        &self,
        state: &SearchState,
        clause: &'a [Formula],
    ) -> impl Iterator<Item = &'a Formula> {
        clause
            .iter()
            .filter(move |option| self.quick_evaluate(state, option) != Some(false))
    }

    /// Assumes each option that is the only viable one of its clause, until nothing changes.
    /// Returns false on a contradiction.
    fn propagate_units(&mut self, state: &mut SearchState, kind: Kind) -> bool {
        loop {
            let initial_checkpoint = state.save_checkpoint();
            for index in state.iter_open_clauses().collect::<Vec<_>>() {
                let clause = Rc::clone(&state.clauses[index]);
                self.consume_budget(clause.len());
                if clause
                    .iter()
                    .any(|option| self.quick_evaluate(state, option) == Some(true))
                {
                    state.decided_clauses.insert(index);
                    continue;
                }

                // Two options suffice to show that the clause is not a unit clause.
                let viable_options: Vec<_> =
                    self.iter_viable_options(state, &clause).take(2).collect();
                match viable_options[..] {
                    [] => return false,
                    [only_option] => {
                        state.decided_clauses.insert(index);
                        if !self.assume_formula(state, only_option.clone(), kind) {
                            return false;
                        }
                    }
                    _ => {}
                }
            }
            if state.save_checkpoint() == initial_checkpoint || !self.has_budget() {
                return true;
            }
        }
    }

    /// Builds a candidate value from the assumed atoms, and checks it against the open clauses.
    fn check_candidate(
        &mut self,
        state: &mut SearchState,
        kind: Kind,
        backtracker: &Backtracker,
    ) -> SearchAction {
        self.consume_budget(state.assumptions.len());
        let candidate = self.build_value(&state.assumptions, kind);
        let violated_clauses: Vec<_> = match &candidate {
            SolveResult::Unsat | SolveResult::Unknown(UndecidedReason::Budget) => {
                return SearchAction::Finish(candidate);
            }
            // More assumptions may still lead to a contradiction, or to a value.
            SolveResult::Unknown(_) => state.iter_open_clauses().collect(),
            SolveResult::Sat(sample) => self.find_violated_clauses(state, &sample.value),
        };

        // The array and object builders ignore excluded values. If one of those was built, the
        // search branches on how the next candidate differs from it.
        if let SolveResult::Sat(sample) = &candidate
            && violated_clauses.is_empty()
            && is_excluded_value(state, &sample.value)
        {
            state
                .clauses
                .push(Rc::new([!self.define_equality(&sample.value)]));
            return SearchAction::Branch(state.clauses.len() - 1);
        }

        // A clause that has failed before is likely to fail again, so it is tried first. Among
        // the others, the clause with the fewest options is.
        let next_clause = violated_clauses.into_iter().min_by_key(|&index| {
            let clause = &state.clauses[index];
            let failure_count = backtracker.failure_counts.get(&clause.as_ptr());
            (
                Reverse(failure_count),
                self.iter_viable_options(state, clause).count(),
            )
        });
        match (next_clause, state.undecided_reasons.first()) {
            (Some(index), _) => SearchAction::Branch(index),
            (None, Some(&reason)) => SearchAction::Finish(SolveResult::Unknown(reason)),
            (None, None) => SearchAction::Finish(candidate),
        }
    }

    /// Returns the indices of the open clauses that `value` does not certainly satisfy.
    fn find_violated_clauses(&mut self, state: &SearchState, value: &Value) -> Vec<usize> {
        let mut evaluator = Evaluator::new(self);
        state
            .iter_open_clauses()
            .filter(|&index| {
                evaluator.evaluate_disjunction(&state.clauses[index], value) != Ok(true)
            })
            .collect()
    }

    /// Defines equality with the array or object `value`, item by item or member by member.
    fn define_equality(&mut self, value: &Value) -> Formula {
        let mut conjuncts = Vec::new();
        let mut size = 0;
        for (index, item) in as_items(value).iter().enumerate() {
            let is_same = self.intern_in_set(vec![item.clone()]);
            conjuncts.push(self.intern_atom(Atom::Item(index, is_same)));
            size += 1;
        }
        for (key, member) in iter_members(value) {
            let is_same = self.intern_in_set(vec![member.clone()]);
            conjuncts.push(self.intern_property(key, is_same));
            conjuncts.push(self.intern_has_property(key));
            size += 1;
        }
        conjuncts.push(self.intern_atom(Atom::SizeAtLeast(size)));
        conjuncts.push(!self.intern_atom(Atom::SizeAtLeast(size + 1)));
        Formula::all(conjuncts)
    }
}

/// Whether `value` is in a set that the search assumes it not to be in.
fn is_excluded_value(state: &SearchState, value: &Value) -> bool {
    iter_atoms(&state.assumptions)
        .any(|assumed| matches!(assumed, (Atom::InSet(set), false) if set.contains(value)))
}
