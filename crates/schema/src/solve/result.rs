//! The result of a solver query: a value, a proof that there is none, or a reason for neither.
//!
//! A *query* asks for a JSON value that satisfies a set of conditions. A *witness* is such a value
//! that shows a difference between two schemas: it is valid for the side that produces it, the
//! *sender*.
//!
//! A *step* is the unit in which the solver counts its work, and the *budget* is the limit on
//! steps.

use std::rc::Rc;

use serde_json::Value;

/// The maximum weight of a witness. A value's *weight* approximates its size in bytes.
pub(super) const MAX_WEIGHT: usize = 1_200_000;

/// The weight of any JSON value, not counting its text, items or members.
pub(super) const BASE_WEIGHT: usize = 32;

/// Why a question about schemas could not be decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UndecidedReason {
    /// The search took too many steps.
    #[error("the solver's step budget is exhausted")]
    Budget,
    /// Any witness would be too large or too deeply nested.
    #[error("a witness would exceed the size or depth limit")]
    TooLarge,
    /// The answer depends on a schema that is not available.
    #[error("a `$ref` is external or does not resolve")]
    UnresolvedReference,
    /// The answer depends on a pattern that cannot be compiled or converted to an automaton.
    #[error("a `pattern` is invalid or too complex to analyze")]
    Pattern,
    /// The answer depends on exactly which values a `format` allows.
    #[error("the values that a `format` allows are not known")]
    Format,
    /// The sender's schema accepts no value, so compatibility would hold only vacuously.
    #[error("the schema is contradictory, so no value is valid")]
    Contradiction,
    /// The search reached a case for which the solver is incomplete.
    #[error("the solver does not support this combination of keywords")]
    Incomplete,
    /// The solver found a witness, but the independent validator disagrees.
    #[error("the validator did not confirm the value that was found")]
    Unconfirmed,
}

/// A value that satisfies a query.
#[derive(Debug)]
pub(crate) struct Sample {
    /// The value itself.
    pub value: Value,
    /// Its weight, which is at most `MAX_WEIGHT`.
    pub(super) weight: usize,
}

/// The result of a query.
#[derive(Clone, Debug)]
pub(crate) enum SolveResult {
    /// This value satisfies the query.
    Sat(Rc<Sample>),
    /// No value satisfies the query.
    Unsat,
    /// No value was found, but one may exist.
    Unknown(UndecidedReason),
}

impl SolveResult {
    /// Returns `Sat` with `value`, unless the value exceeds `MAX_WEIGHT`.
    pub(super) fn from_value(value: Value) -> Self {
        let weight = compute_weight(&value);
        if weight <= MAX_WEIGHT {
            Self::Sat(Rc::new(Sample { value, weight }))
        } else {
            Self::Unknown(UndecidedReason::TooLarge)
        }
    }

    /// Whether a value was found.
    pub fn is_sat(&self) -> bool {
        matches!(self, Self::Sat(_))
    }

    /// Whether it is proved that no value exists.
    pub fn is_unsat(&self) -> bool {
        matches!(self, Self::Unsat)
    }

    /// Whether the step budget is exhausted, so that no other attempt can succeed either.
    pub(super) fn is_out_of_budget(&self) -> bool {
        matches!(self, Self::Unknown(UndecidedReason::Budget))
    }
}

fn compute_weight(value: &Value) -> usize {
    let content_weight = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(compute_weight).sum(),
        Value::Object(members) => members.values().map(compute_weight).sum(),
        _ => 0,
    };
    BASE_WEIGHT + content_weight
}

/// Tracks a series of attempts to find a value. If none succeeds, the query is unsatisfiable only
/// if none of them was undecided.
#[derive(Default)]
pub(super) struct UndecidedTracker {
    first_reason: Option<UndecidedReason>,
}

impl UndecidedTracker {
    /// Returns the value of `result` if it has one, and records the reason if it is undecided.
    pub fn extract_sample(&mut self, result: SolveResult) -> Option<Rc<Sample>> {
        match result {
            SolveResult::Sat(sample) => return Some(sample),
            SolveResult::Unknown(reason) => self.record_reason(reason),
            SolveResult::Unsat => {}
        }
        None
    }

    /// Records that an attempt was undecided.
    pub fn record_reason(&mut self, reason: UndecidedReason) {
        self.first_reason.get_or_insert(reason);
    }

    /// Whether any attempt was undecided.
    pub fn is_undecided(&self) -> bool {
        self.first_reason.is_some()
    }

    /// Returns the overall result for the case that no attempt found a value.
    pub fn to_failure(&self) -> SolveResult {
        self.first_reason
            .map_or(SolveResult::Unsat, SolveResult::Unknown)
    }
}
