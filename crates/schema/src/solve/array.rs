//! Builds the shortest array that satisfies the assumed atoms.
//!
//! Constraints on single items are nested queries. The difficulty is the *counters*: constraints
//! such as `contains` on how many items satisfy a literal. They are solved by dynamic programming
//! over the length. For each length, the builder keeps one sequence of item constraints for each
//! reachable vector of counts, and it stops at the first vector that satisfies every counter.
//!
//! `uniqueItems` is applied last, as a bipartite matching between items and values.
//!
//! A *literal* is a condition on one value, and an *atom* is an indivisible one, such as "the items
//! are unique". The search passes in the atoms that it *assumes* to be true or false. A *nested
//! query* asks the solver for one item that satisfies a list of literals.
//!
//! A *step* is the unit of the solver's work budget. An `UndecidedTracker` records whether any
//! attempt was undecided, in which case finding no array does not prove that none exists.

use std::{collections::BTreeMap, iter, rc::Rc};

use foldhash::HashSet;
use serde_json::Value;

use super::{
    Atom, Literal, SolveResult, Solver, UndecidedReason,
    result::{BASE_WEIGHT, MAX_WEIGHT, Sample, UndecidedTracker},
    state::{Assumption, compute_size_range, iter_atoms},
};
use crate::node::SizeRange;

/// With more counters than this, the result is undecided. The work is exponential in their number.
const MAX_COUNTERS: usize = 8;

/// A longer array exceeds the limit on a generated value's *weight*, its approximate size in bytes.
const MAX_LENGTH: usize = MAX_WEIGHT / BASE_WEIGHT;

/// The maximum number of items that are reassigned to find a distinct value for one item.
const MAX_REASSIGNMENTS: usize = 256;

/// The step cost of considering one more item for one vector of counts.
const STEPS_PER_TRANSITION: usize = 4;

/// A constraint on the number of items from `start_index` on that satisfy `literal`.
struct Counter {
    start_index: usize,
    literal: Literal,
    threshold: u64,
    /// Whether the number must reach `threshold`. Otherwise it must stay below it.
    must_reach: bool,
}

/// A literal that every item from `start_index` on must satisfy.
struct SuffixConstraint {
    start_index: usize,
    literal: Literal,
}

/// What is assumed about equal items.
#[derive(Clone, Copy, Default, PartialEq)]
enum Duplicates {
    #[default]
    Allowed,
    Forbidden,
    Required,
}

#[derive(Default)]
struct ArrayConstraints {
    size: SizeRange,
    literals_by_index: BTreeMap<usize, Vec<Literal>>,
    suffixes: Vec<SuffixConstraint>,
    counters: Vec<Counter>,
    duplicates: Duplicates,
}

/// The literals for one item, linked to those of the item before it. Sequences share their
/// prefixes in one arena.
struct ItemLink {
    literals: Vec<Literal>,
    previous: Option<usize>,
}

/// For each vector of counts that the items so far can reach, the last link of one such sequence.
type Frontier = BTreeMap<Vec<u64>, Option<usize>>;

impl ArrayConstraints {
    /// Returns `None` if the assumptions allow no length.
    fn from_assumptions(assumptions: &[Assumption]) -> Option<Self> {
        let mut constraints = Self {
            size: compute_size_range(assumptions)?,
            ..Self::default()
        };
        for (atom, is_true) in iter_atoms(assumptions) {
            match *atom {
                // `Item` holds if the item at `index` is absent, or satisfies `literal`.
                Atom::Item(index, literal) => {
                    let literals = constraints.literals_by_index.entry(index).or_default();
                    literals.push(literal.with_polarity(is_true));
                    // Only an item that exists can violate a literal.
                    if !is_true {
                        constraints
                            .size
                            .intersect(SizeRange::at_least(index as u64 + 1));
                    }
                }
                // "No item satisfies the literal" means that every item satisfies its negation,
                // which needs no counter.
                Atom::ItemCount {
                    start_index,
                    min_count: 1,
                    literal,
                } if !is_true => {
                    constraints.suffixes.push(SuffixConstraint {
                        start_index,
                        literal: !literal,
                    });
                }
                Atom::ItemCount {
                    start_index,
                    min_count,
                    literal,
                } => {
                    let counter = Counter {
                        start_index,
                        literal,
                        threshold: min_count,
                        must_reach: is_true,
                    };
                    constraints.counters.push(counter);
                }
                Atom::UniqueItems if is_true => constraints.duplicates = Duplicates::Forbidden,
                Atom::UniqueItems => constraints.duplicates = Duplicates::Required,
                _ => {}
            }
        }
        if constraints.duplicates == Duplicates::Required {
            constraints.size.intersect(SizeRange::at_least(2));
        }
        (!constraints.size.is_empty()).then_some(constraints)
    }

    /// Returns the greatest length that needs to be tried. After the indices that constraints
    /// name, an item that no counter and no duplicate needs can be removed from any solution.
    fn compute_max_length(&self) -> usize {
        let item_ends = self.literals_by_index.keys().map(|index| index + 1);
        let suffix_starts = self.suffixes.iter().map(|suffix| suffix.start_index);
        let counter_starts = self.counters.iter().map(|counter| counter.start_index);
        let mut length = item_ends
            .chain(suffix_starts)
            .chain(counter_starts)
            .max()
            .unwrap_or(0) as u64;

        if self.duplicates == Duplicates::Required {
            // A duplicate needs two equal items.
            length += 2;
        }
        for counter in self.counters.iter().filter(|counter| counter.must_reach) {
            length = length.saturating_add(counter.threshold);
        }
        let length = length
            .max(self.size.min)
            .min(self.size.max.unwrap_or(u64::MAX));
        usize::try_from(length).unwrap_or(usize::MAX)
    }

    /// Returns the literals that the item at `index` must satisfy, apart from the counters.
    fn collect_item_literals(&self, index: usize) -> Vec<Literal> {
        let mut literals = self
            .literals_by_index
            .get(&index)
            .cloned()
            .unwrap_or_default();
        let suffixes = self
            .suffixes
            .iter()
            .filter(|suffix| suffix.start_index <= index);
        literals.extend(suffixes.map(|suffix| suffix.literal));
        literals
    }

    fn reaches_all_minimums(&self, counts: &[u64]) -> bool {
        let mut entries = self.counters.iter().zip(counts);
        entries.all(|(counter, &count)| !counter.must_reach || count >= counter.threshold)
    }

    fn exceeds_any_maximum(&self, counts: &[u64]) -> bool {
        let mut entries = self.counters.iter().zip(counts);
        entries.any(|(counter, &count)| !counter.must_reach && count >= counter.threshold)
    }
}

/// Returns the literals for each item of the sequence that ends at `last_link`.
fn collect_sequence(links: &[ItemLink], last_link: Option<usize>) -> Vec<Vec<Literal>> {
    let mut items: Vec<_> = iter::successors(last_link, |&index| links[index].previous)
        .map(|index| links[index].literals.clone())
        .collect();
    items.reverse();
    items
}

/// An incomplete assignment of distinct values to items.
struct DistinctAssignment<'a> {
    /// The literals for each item.
    items: &'a [Vec<Literal>],
    samples: Vec<Option<Rc<Sample>>>,
    /// The items on the current augmenting path, or that it has failed to reassign.
    visited: HashSet<usize>,
    tracker: UndecidedTracker,
}

impl Solver {
    /// Builds an array that satisfies `assumptions`.
    pub(super) fn build_array(&mut self, assumptions: &[Assumption]) -> SolveResult {
        let Some(constraints) = ArrayConstraints::from_assumptions(assumptions) else {
            return SolveResult::Unsat;
        };
        if constraints.counters.len() > MAX_COUNTERS {
            return SolveResult::Unknown(UndecidedReason::Incomplete);
        }

        let max_length = constraints.compute_max_length();
        let mut tracker = UndecidedTracker::default();
        let mut links = Vec::new();
        let mut frontier = Frontier::from([(vec![0; constraints.counters.len()], None)]);
        for length in 0..=max_length {
            for (counts, &last_link) in &frontier {
                if length < constraints.size.min_len() || !constraints.reaches_all_minimums(counts)
                {
                    continue;
                }
                let items = collect_sequence(&links, last_link);
                let result = self.solve_items(&items, constraints.duplicates);
                if result.is_unsat() && !constraints.counters.is_empty() {
                    // Another sequence with the same counts might allow or avoid duplicates.
                    tracker.record_reason(UndecidedReason::Incomplete);
                }
                if let Some(sample) = tracker.extract_sample(result) {
                    return SolveResult::Sat(sample);
                }
            }

            if length > MAX_LENGTH {
                return SolveResult::Unknown(UndecidedReason::TooLarge);
            }
            if length < max_length {
                frontier = self.advance_frontier(&constraints, length, &frontier, &mut links);
            }
            if !self.consume_budget(1) {
                return SolveResult::Unknown(UndecidedReason::Budget);
            }
            if frontier.is_empty() {
                break;
            }
        }
        tracker.to_failure()
    }

    /// Returns the vectors of counts that are reachable from `frontier` with an item at `index`.
    fn advance_frontier(
        &mut self,
        constraints: &ArrayConstraints,
        index: usize,
        frontier: &Frontier,
        links: &mut Vec<ItemLink>,
    ) -> Frontier {
        let base_literals = constraints.collect_item_literals(index);
        let mut next_frontier = Frontier::new();
        for (counts, &previous) in frontier {
            let active_counters: Vec<_> = constraints
                .counters
                .iter()
                .enumerate()
                .filter(|&(counter_index, counter)| {
                    counter.start_index <= index && counts[counter_index] < counter.threshold
                })
                .collect();

            // For each active counter, the item is either constrained in the counter's favour, or
            // left unconstrained and counted as the worst case. Each bit is one such choice.
            for favour_mask in 0..1_usize << active_counters.len() {
                let mut literals = base_literals.clone();
                let mut next_counts = counts.clone();
                for (bit, &(counter_index, counter)) in active_counters.iter().enumerate() {
                    let is_favourable = (favour_mask >> bit) & 1 == 1;
                    if is_favourable {
                        literals.push(counter.literal.with_polarity(counter.must_reach));
                    }
                    next_counts[counter_index] += u64::from(is_favourable == counter.must_reach);
                }

                if self.consume_budget(STEPS_PER_TRANSITION)
                    && !constraints.exceeds_any_maximum(&next_counts)
                    && !next_frontier.contains_key(&next_counts)
                    && !self.solve_nested(literals.clone()).is_unsat()
                {
                    links.push(ItemLink { literals, previous });
                    next_frontier.insert(next_counts, Some(links.len() - 1));
                }
            }
        }
        next_frontier
    }

    /// Builds an array in which each item satisfies its literals in `items`.
    fn solve_items(&mut self, items: &[Vec<Literal>], duplicates: Duplicates) -> SolveResult {
        let independent_results: Vec<_> = items
            .iter()
            .map(|literals| self.solve_nested(literals.clone()))
            .collect();
        let results = match duplicates {
            Duplicates::Allowed => Ok(independent_results),
            Duplicates::Forbidden => self.solve_distinct_items(items),
            Duplicates::Required => self.add_duplicate_pair(items, independent_results),
        };
        match results {
            Ok(results) => self.assemble_container(results, Value::Array),
            Err(failure) => failure,
        }
    }

    /// Replaces two of `results` with one value that is valid for both items.
    fn add_duplicate_pair(
        &mut self,
        items: &[Vec<Literal>],
        mut results: Vec<SolveResult>,
    ) -> Result<Vec<SolveResult>, SolveResult> {
        let mut tracker = UndecidedTracker::default();
        for second in 0..items.len() {
            for first in 0..second {
                let result = self.solve_nested([&items[first][..], &items[second]].concat());
                if result.is_out_of_budget() {
                    return Err(result);
                }
                if let Some(sample) = tracker.extract_sample(result) {
                    results[first] = SolveResult::Sat(Rc::clone(&sample));
                    results[second] = SolveResult::Sat(sample);
                    return Ok(results);
                }
            }
        }
        Err(tracker.to_failure())
    }

    /// Finds a different value for each of `items`.
    fn solve_distinct_items(
        &mut self,
        items: &[Vec<Literal>],
    ) -> Result<Vec<SolveResult>, SolveResult> {
        let mut assignment = DistinctAssignment {
            items,
            samples: vec![None; items.len()],
            visited: HashSet::default(),
            tracker: UndecidedTracker::default(),
        };
        for index in 0..items.len() {
            assignment.visited.clear();
            if !self.assign_distinct_value(&mut assignment, index) {
                return Err(assignment.tracker.to_failure());
            }
        }
        Ok(assignment
            .samples
            .into_iter()
            .flatten()
            .map(SolveResult::Sat)
            .collect())
    }

    /// Gives the item at `index` a value that no other item has, and returns whether it could. If
    /// no unused value is valid, it takes the value of another item that can be reassigned.
    fn assign_distinct_value(
        &mut self,
        assignment: &mut DistinctAssignment<'_>,
        index: usize,
    ) -> bool {
        let items = assignment.items;
        let used_values = assignment
            .samples
            .iter()
            .flatten()
            .map(|sample| sample.value.clone());
        let is_used = self.intern_in_set(used_values.collect());
        let result = self.solve_nested([&items[index][..], &[!is_used]].concat());
        if let Some(sample) = assignment.tracker.extract_sample(result) {
            assignment.samples[index] = Some(sample);
            return true;
        }

        assignment.visited.insert(index);
        for other_index in 0..items.len() {
            let Some(sample) = assignment.samples[other_index].clone() else {
                continue;
            };
            // An item with the same literals has no unused value either.
            if assignment.visited.contains(&other_index) || items[other_index] == items[index] {
                continue;
            }

            let is_valid = if assignment.visited.len() < MAX_REASSIGNMENTS {
                self.evaluate_all(&items[index], &sample.value)
            } else {
                Err(UndecidedReason::Incomplete)
            };
            if let Err(reason) = is_valid {
                assignment.tracker.record_reason(reason);
            }
            if is_valid == Ok(true) && self.assign_distinct_value(assignment, other_index) {
                assignment.samples[index] = Some(sample);
                return true;
            }
        }
        false
    }
}
