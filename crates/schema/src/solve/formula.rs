//! Propositional formulas over literals, which define the predicates that are not atoms.
//!
//! A *predicate* is a condition on one JSON value, and a *literal* is a predicate or its negation.
//! An *atom* is a predicate that is evaluated directly, such as "the object has the key `id`".
//!
//! The solver translates each JSON Schema keyword into such a formula, and searches for a value
//! that satisfies it.

use std::{ops::Not, rc::Rc};

use super::{Literal, UndecidedReason};

/// A formula in negation normal form. A constant never occurs inside another formula.
#[derive(Clone, Debug)]
pub(crate) enum Formula {
    /// A formula with the same truth value for every value.
    Constant(bool),
    /// A single literal.
    Literal(Literal),
    /// A conjunction.
    All(Rc<[Formula]>),
    /// A disjunction.
    Any(Rc<[Formula]>),
    /// A condition that the solver cannot express, which may be true or false for any value.
    Unknown(UndecidedReason),
}

impl Formula {
    /// Returns the conjunction of `operands`. It stops reading them at the first constant `false`.
    pub fn all<F: Into<Self>>(operands: impl IntoIterator<Item = F>) -> Self {
        Self::join_operands(operands, true, Self::All)
    }

    /// Returns the disjunction of `operands`. It stops reading them at the first constant `true`.
    pub fn any<F: Into<Self>>(operands: impl IntoIterator<Item = F>) -> Self {
        Self::join_operands(operands, false, Self::Any)
    }

    /// Returns the formula "if `self`, then `consequence`".
    pub fn implies(self, consequence: impl Into<Self>) -> Self {
        Self::any([!self, consequence.into()])
    }

    /// Joins `operands` with `connective`, whose identity element is `identity`. Constants are
    /// folded, and nested uses of the same connective are flattened.
    fn join_operands<F: Into<Self>>(
        operands: impl IntoIterator<Item = F>,
        identity: bool,
        connective: fn(Rc<[Self]>) -> Self,
    ) -> Self {
        let mut flattened = Vec::new();
        for operand in operands {
            match operand.into() {
                Self::Constant(value) if value == identity => {}
                absorbing @ Self::Constant(_) => return absorbing,
                Self::All(nested) if identity => flattened.extend_from_slice(&nested),
                Self::Any(nested) if !identity => flattened.extend_from_slice(&nested),
                other => flattened.push(other),
            }
        }
        if flattened.len() > 1 {
            connective(flattened.into())
        } else {
            flattened.pop().unwrap_or(Self::Constant(identity))
        }
    }
}

impl From<Literal> for Formula {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::TRUE => Self::Constant(true),
            Literal::FALSE => Self::Constant(false),
            _ => Self::Literal(literal),
        }
    }
}

impl Not for Formula {
    type Output = Self;

    fn not(self) -> Self {
        let negate_each =
            |operands: &[Self]| operands.iter().map(|operand| !operand.clone()).collect();
        match self {
            Self::Constant(value) => Self::Constant(!value),
            Self::Literal(literal) => Self::Literal(!literal),
            Self::All(operands) => Self::Any(negate_each(&operands)),
            Self::Any(operands) => Self::All(negate_each(&operands)),
            Self::Unknown(_) => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNKNOWN: Formula = Formula::Unknown(UndecidedReason::Format);

    #[test]
    fn conjunction_with_false_is_false_despite_unknown_operands() {
        let formula = Formula::all([UNKNOWN, Literal::FALSE.into()]);
        assert!(matches!(formula, Formula::Constant(false)));
    }

    #[test]
    fn nested_disjunctions_are_flattened() {
        let formula = Formula::any([Formula::any([UNKNOWN, UNKNOWN]), UNKNOWN]);
        assert!(matches!(formula, Formula::Any(operands) if operands.len() == 3));
    }
}
