//! Finds a value that satisfies some schemas and violates others, or proves that none exists.
//!
//! # Terms
//!
//! - A *predicate* is a statement about one value, such as "the schema `n` accepts it" or "it has
//!   the key `id`". A *literal* is a predicate or its negation (`predicate`).
//! - An *atom* is a predicate that is not defined in terms of others. An atom about an object or
//!   array may contain a literal about a member or item.
//! - A *query* is a set of literals that one value must satisfy together.
//!
//! # Algorithm
//!
//! The solver is a tableau that is guided by candidate values. It tries each *kind* of value in
//! turn, which is a JSON type, with numbers split into integers and fractions:
//!
//! 1. Each literal that is not an atom is replaced by its definition for that kind, which is a
//!    formula over simpler literals (`define`, `declared`, `unevaluated`, `pattern`).
//! 2. The atoms that must hold become *assumptions*, and the disjunctions become *clauses*.
//! 3. A small value is built from the assumptions alone (`build`, `string`, `number`, `array`,
//!    `object`). Each member or item of it is the result of a nested query.
//! 4. The clauses are evaluated on that value (`evaluate`). If all hold, the value is the result.
//!    Otherwise the search branches on one violated clause, and backtracks (`search`).
//!
//! Most clauses are never branched on, since the first small value already satisfies them. Results
//! are memoized by query, so a shared definition is solved once, however often it is referenced.

mod array;
mod build;
mod declared;
mod define;
mod evaluate;
mod formula;
mod intern;
mod number;
mod object;
mod pattern;
mod predicate;
mod result;
mod search;
mod state;
mod string;
mod unevaluated;

use std::rc::Rc;

use foldhash::HashMap;

pub use self::result::UndecidedReason;
use self::{evaluate::MatcherCache, predicate::PredicateTable};
pub(crate) use self::{
    formula::Formula,
    predicate::{Atom, KeySet, Literal},
    result::SolveResult,
};
use crate::{
    ParseError, SchemaMode, fingerprint::find_representatives, graph::Graph, node::NodeId,
    types::Kind,
};

/// The step budget of one top-level query. Counting steps instead of time gives the same result
/// on every machine.
const MAX_STEPS_PER_QUERY: usize = 4_000_000;

/// The step budget of all queries to one solver, which is all queries about one pair of schemas.
const MAX_TOTAL_STEPS: usize = 16_000_000;

/// The maximum nesting depth of queries, and so of a generated value.
const MAX_DEPTH: usize = 100;

/// The state of a query in the memo table.
///
/// | State | Event | Next state |
/// |---|---|---|
/// | Absent | The query is asked | `InProgress` |
/// | `InProgress` | A nested query repeats it | `InProgress`, with `was_assumed_unsat` |
/// | `InProgress` | The search ends | `Solved` |
/// | `InProgress` | The step budget is exhausted | Absent |
/// | `Solved`, without a value | An enclosing `was_assumed_unsat` is not confirmed | Absent |
enum MemoEntry {
    /// The query is being solved. A smallest solution never contains another solution of the same
    /// query, so a nested repetition can be treated as unsatisfiable.
    InProgress { was_assumed_unsat: bool },
    /// The query has this result.
    Solved(SolveResult),
}

/// Solves queries about the schemas of one graph.
pub(crate) struct Solver {
    /// The schemas. Callers may add nodes, but must not modify those that a query has used.
    pub graph: Graph,
    mode: SchemaMode,
    /// See [`Solver::get_representative`].
    representatives: HashMap<NodeId, NodeId>,
    predicates: PredicateTable,
    /// The formulas that custom predicates refer to by index.
    custom_formulas: Vec<Formula>,
    /// The cache of [`Solver::get_definition`].
    definitions: HashMap<(Literal, Kind), Formula>,
    matchers: MatcherCache,
    memo: HashMap<Rc<[Literal]>, MemoEntry>,
    /// The memoized queries that gave no value, in order of completion. Their results may depend
    /// on an enclosing query being unsatisfiable.
    provisional_queries: Vec<Rc<[Literal]>>,
    /// The number of queries that are in progress.
    depth: usize,
    step_count: usize,
    /// The value of `step_count` above which the current top-level query is abandoned.
    step_limit: usize,
}

impl Solver {
    /// Creates a solver. Equal subtrees below `roots` are recognized by their hashes, so that a
    /// difference between them is never searched for.
    pub fn new(graph: Graph, roots: &[NodeId], mode: SchemaMode) -> Result<Self, ParseError> {
        Ok(Self {
            representatives: find_representatives(&graph, roots)?,
            graph,
            mode,
            predicates: PredicateTable::default(),
            custom_formulas: Vec::new(),
            definitions: HashMap::default(),
            matchers: MatcherCache::default(),
            memo: HashMap::default(),
            provisional_queries: Vec::new(),
            depth: 0,
            step_count: 0,
            step_limit: MAX_STEPS_PER_QUERY,
        })
    }

    /// Returns the first node that has the same constraints and defaults as `id` at every level.
    pub fn get_representative(&self, id: NodeId) -> NodeId {
        self.representatives.get(&id).copied().unwrap_or(id)
    }

    /// Finds a value that satisfies all `literals`, with a new per-query step budget.
    pub fn solve(&mut self, literals: Vec<Literal>) -> SolveResult {
        self.step_limit = (self.step_count + MAX_STEPS_PER_QUERY).min(MAX_TOTAL_STEPS);
        self.solve_nested(literals)
    }

    /// Counts `step_count` steps, and returns whether they are within the budget. A caller may
    /// ignore the result, since every later call fails too.
    fn consume_budget(&mut self, step_count: usize) -> bool {
        self.step_count = self.step_count.saturating_add(step_count);
        self.has_budget()
    }

    fn has_budget(&self) -> bool {
        self.step_count <= self.step_limit
    }

    /// Finds a value that satisfies all `literals`, within the budget of the current query.
    fn solve_nested(&mut self, mut literals: Vec<Literal>) -> SolveResult {
        literals.sort_unstable();
        literals.dedup();
        if !self.consume_budget(1 + literals.len()) {
            return SolveResult::Unknown(UndecidedReason::Budget);
        }
        match self.memo.get_mut(&literals[..]) {
            Some(MemoEntry::Solved(result)) => result.clone(),
            Some(MemoEntry::InProgress { was_assumed_unsat }) => {
                *was_assumed_unsat = true;
                SolveResult::Unsat
            }
            None if self.depth > MAX_DEPTH => SolveResult::Unknown(UndecidedReason::TooLarge),
            None => self.search_and_memoize(literals.into()),
        }
    }

    fn search_and_memoize(&mut self, query: Rc<[Literal]>) -> SolveResult {
        let first_nested_index = self.provisional_queries.len();
        self.memo.insert(
            Rc::clone(&query),
            MemoEntry::InProgress {
                was_assumed_unsat: false,
            },
        );
        self.depth += 1;
        let result = self.search_value(&query);
        self.depth -= 1;

        let entry = self.memo.remove(&query);
        let was_assumed_unsat = matches!(
            entry,
            Some(MemoEntry::InProgress {
                was_assumed_unsat: true
            })
        );
        if was_assumed_unsat && !result.is_unsat() {
            // A nested query may have failed only because of that assumption.
            for stale_query in self.provisional_queries.drain(first_nested_index..) {
                self.memo.remove(&stale_query);
            }
        }

        match result {
            // The next top-level query has a new budget, and may solve this one.
            SolveResult::Unknown(UndecidedReason::Budget) => return result,
            SolveResult::Sat(_) => {}
            _ => self.provisional_queries.push(Rc::clone(&query)),
        }
        self.memo.insert(query, MemoEntry::Solved(result.clone()));
        result
    }
}
