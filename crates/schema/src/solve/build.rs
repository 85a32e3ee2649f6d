//! Builds a candidate value from assumed atoms. This module selects the builder for the kind of
//! value, and has the helpers that the builders share.
//!
//! An *atom* is an indivisible condition on a value, such as "it has the key `id`", and an
//! *assumption* is an atom that the search has decided to be true or false. A *kind* is a JSON
//! type, with numbers split into integers and fractions. A value's *weight* approximates its size
//! in bytes.

use serde_json::Value;

use super::{
    Atom, SolveResult, Solver, UndecidedReason,
    result::{BASE_WEIGHT, MAX_WEIGHT, UndecidedTracker},
    state::{Assumption, iter_atoms},
};
use crate::types::Kind;

impl Solver {
    /// Builds a value of `kind` that satisfies `assumptions`. The exception is a negated
    /// [`Atom::InSet`], which an array or object may still violate.
    pub(super) fn build_value(&mut self, assumptions: &[Assumption], kind: Kind) -> SolveResult {
        // If the value must be in a finite set, testing the members of that set decides the query.
        let smallest_enumeration = iter_atoms(assumptions)
            .filter_map(|assumed| match assumed {
                (Atom::InSet(set), true) => Some(&set.values),
                _ => None,
            })
            .min_by_key(|values| values.len());
        if let Some(values) = smallest_enumeration {
            let candidates = values
                .iter()
                .filter(|value| Kind::from_value(value) == kind);
            return self.find_satisfying(assumptions, candidates.cloned());
        }

        match kind {
            Kind::Null => self.find_satisfying(assumptions, [Value::Null]),
            Kind::Boolean => self.find_satisfying(assumptions, [true.into(), false.into()]),
            Kind::Integer | Kind::Fraction => self.build_number(assumptions, kind),
            Kind::String => self.build_string(assumptions),
            Kind::Array => self.build_array(assumptions),
            Kind::Object => self.build_object(assumptions),
        }
    }

    /// Returns the first of `candidates` that satisfies all `assumptions`. `Unsat` means only that
    /// none of the candidates does.
    pub(super) fn find_satisfying(
        &mut self,
        assumptions: &[Assumption],
        candidates: impl IntoIterator<Item = Value>,
    ) -> SolveResult {
        let literals: Vec<_> = assumptions
            .iter()
            .map(|assumption| assumption.literal)
            .collect();
        let mut tracker = UndecidedTracker::default();
        for candidate in candidates {
            match self.evaluate_all(&literals, &candidate) {
                Ok(true) => return SolveResult::from_value(candidate),
                Ok(false) => {}
                Err(UndecidedReason::Budget) => {
                    return SolveResult::Unknown(UndecidedReason::Budget);
                }
                Err(reason) => tracker.record_reason(reason),
            }
        }
        tracker.to_failure()
    }

    /// Builds an array or object, by passing the values of `results` to `assemble`. It fails if
    /// one of them has no value, or if together they exceed `MAX_WEIGHT`.
    pub(super) fn assemble_container(
        &mut self,
        results: Vec<SolveResult>,
        assemble: impl FnOnce(Vec<Value>) -> Value,
    ) -> SolveResult {
        if results.iter().any(SolveResult::is_unsat) {
            return SolveResult::Unsat;
        }
        let mut samples = Vec::with_capacity(results.len());
        for result in results {
            let SolveResult::Sat(sample) = result else {
                return result;
            };
            samples.push(sample);
        }

        // The check comes before cloning, since shared samples can double in size at each level.
        let weight: usize = samples.iter().map(|sample| sample.weight).sum();
        if weight > MAX_WEIGHT {
            return SolveResult::Unknown(UndecidedReason::TooLarge);
        }
        // Each JSON value weighs at least `BASE_WEIGHT`, so this bounds the number of values
        // cloned.
        self.consume_budget(weight / BASE_WEIGHT);
        SolveResult::from_value(assemble(
            samples.iter().map(|sample| sample.value.clone()).collect(),
        ))
    }
}
