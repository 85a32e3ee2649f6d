//! Builds a number that satisfies the assumed bounds and divisors.
//!
//! The candidates are the points of a *grid*: the multiples of one step, starting near 1. The step
//! is the required divisor if there is one. Otherwise it is the coarsest of 0.5, 0.1, 0.01 and so
//! on that gives a result.
//!
//! The *assumptions* are the indivisible conditions (*atoms*) that the solver's search has decided
//! to be true or false. An upper bound is a `LowerBound` that is false. The search tries integers
//! and fractions separately, as two *kinds*.

use std::iter;

use num_traits::One;

use super::{
    Atom, SolveResult, Solver, UndecidedReason,
    state::{Assumption, iter_atoms},
};
use crate::{
    node::NumberRules,
    number::{self, Rational, is_multiple},
    types::Kind,
};

/// The number of grid points to try in each direction, in addition to one for each excluded value.
const BASE_ATTEMPTS: usize = 512;

/// The limit on the decimal places of a grid's step.
const MAX_DECIMAL_PLACES: i32 = 400;

/// The cost of the exact arithmetic for one grid point, in units of the solver's work budget.
const STEPS_PER_ATTEMPT: usize = 16;

struct NumberConstraints {
    rules: NumberRules,
    /// The numbers that the result must not be a multiple of.
    excluded_divisors: Vec<Rational>,
    /// The number of grid points to try in each direction.
    max_attempts: usize,
}

impl NumberConstraints {
    fn from_assumptions(assumptions: &[Assumption], kind: Kind) -> Self {
        let mut rules = NumberRules::default();
        let mut excluded_divisors = Vec::new();
        let mut max_attempts = BASE_ATTEMPTS;
        if kind == Kind::Integer {
            rules.require_multiple(&Rational::one());
        } else {
            excluded_divisors.push(Rational::one());
        }

        for assumed in iter_atoms(assumptions) {
            match assumed {
                (Atom::LowerBound(bound), true) => rules.raise_minimum(bound.clone()),
                (Atom::LowerBound(bound), false) => rules.lower_maximum(bound.to_complement()),
                (Atom::MultipleOf(divisor), true) => rules.require_multiple(divisor),
                (Atom::MultipleOf(divisor), false) => excluded_divisors.push(divisor.clone()),
                // Each excluded value can eliminate one grid point.
                (Atom::InSet(set), false) => max_attempts += set.values.len(),
                _ => {}
            }
        }
        Self {
            rules,
            excluded_divisors,
            max_attempts,
        }
    }

    fn has_excluded_divisor(&self, number: &Rational) -> bool {
        self.excluded_divisors
            .iter()
            .any(|divisor| is_multiple(number, divisor))
    }
}

impl Solver {
    /// Builds a number of `kind` that satisfies `assumptions`.
    pub(super) fn build_number(&mut self, assumptions: &[Assumption], kind: Kind) -> SolveResult {
        let constraints = NumberConstraints::from_assumptions(assumptions, kind);
        let rules = &constraints.rules;
        self.consume_budget(STEPS_PER_ATTEMPT);
        if let Some(divisor) = &rules.multiple_of {
            return self.search_grid(assumptions, &constraints, divisor);
        }

        // An integer always has a divisor, so from here on the number is a fraction.
        // If the bounds meet or cross, the minimum is the only number that could be valid.
        if let (Some(minimum), Some(maximum)) = (&rules.minimum, &rules.maximum)
            && minimum.limit >= maximum.limit
        {
            let only_candidate =
                (!minimum.limit.is_integer()).then(|| number::to_json(&minimum.limit));
            return self.find_satisfying(assumptions, only_candidate);
        }

        // An interval contains infinitely many decimals, so some grid has one that is not excluded.
        let half = number::from_integer(2).recip();
        let decimal_steps =
            (1..MAX_DECIMAL_PLACES).map(|exponent| number::from_integer(10).pow(-exponent));
        for step in iter::once(half).chain(decimal_steps) {
            let result = self.search_grid(assumptions, &constraints, &step);
            if result.is_sat() || result.is_out_of_budget() {
                return result;
            }
        }
        SolveResult::Unknown(UndecidedReason::Incomplete)
    }

    /// Tries the multiples of `step` within the bounds: first upward from the one nearest to 1, and
    /// then downward.
    fn search_grid(
        &mut self,
        assumptions: &[Assumption],
        constraints: &NumberConstraints,
        step: &Rational,
    ) -> SolveResult {
        // If `step` is a multiple of an excluded divisor, so is every point of the grid.
        if constraints.has_excluded_divisor(step) {
            return SolveResult::Unsat;
        }

        // The bounds are treated as inclusive here. `find_satisfying` checks them exactly.
        let NumberConstraints {
            rules,
            max_attempts,
            ..
        } = constraints;
        let min_index = rules
            .minimum
            .as_ref()
            .map(|bound| (&bound.limit / step).ceil());
        let max_index = rules
            .maximum
            .as_ref()
            .map(|bound| (&bound.limit / step).floor());
        let mut start_index = step.recip().ceil();
        if let Some(min_index) = &min_index {
            start_index = start_index.max(min_index.clone());
        }
        if let Some(max_index) = &max_index {
            start_index = start_index.min(max_index.clone());
        }

        let is_in_range = |index: &Rational| {
            min_index
                .as_ref()
                .is_none_or(|min_index| index >= min_index)
                && max_index
                    .as_ref()
                    .is_none_or(|max_index| index <= max_index)
        };
        let upward = (0..).map(|offset| &start_index + number::from_integer(offset));
        let downward = (1..).map(|offset| &start_index - number::from_integer(offset));
        let indices = upward
            .take_while(is_in_range)
            .take(*max_attempts)
            .chain(downward.take_while(is_in_range).take(*max_attempts));

        let mut attempt_count = 0;
        let candidates = indices
            .inspect(|_| attempt_count += 1)
            .map(|index| index * step)
            .filter(|point| !constraints.has_excluded_divisor(point))
            .map(|point| number::to_json(&point));
        let result = self.find_satisfying(assumptions, candidates);
        self.consume_budget(STEPS_PER_ATTEMPT * attempt_count);

        let may_have_untried_points = attempt_count >= *max_attempts;
        if result.is_unsat() && may_have_untried_points {
            return SolveResult::Unknown(UndecidedReason::Incomplete);
        }
        result
    }
}
