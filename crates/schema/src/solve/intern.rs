//! Constructors for the literals that queries are made of. Trivial predicates become the constant
//! literals, and all others are interned.
//!
//! A *predicate* is a condition on one JSON value, a *literal* is a predicate or its negation, and
//! an *atom* is a predicate that is not defined in terms of others. A *query* asks the solver for a
//! value that satisfies a set of literals.

use std::rc::Rc;

use serde_json::Value;

use super::{
    Atom, Formula, KeySet, Literal, Solver,
    predicate::{Predicate, ValueSet},
};
use crate::{node::NodeId, types::Types};

impl Solver {
    /// Returns the positive literal of `predicate`.
    pub(super) fn intern_predicate(&mut self, predicate: Predicate) -> Literal {
        self.predicates.intern(predicate, &self.representatives)
    }

    /// Returns the literal "the schema `id` accepts the value".
    pub fn intern_valid(&mut self, id: NodeId) -> Literal {
        match id {
            NodeId::ANY => Literal::TRUE,
            NodeId::NEVER => Literal::FALSE,
            _ => self.intern_predicate(Predicate::Valid(id)),
        }
    }

    /// Returns the literal "a real receiver with the schema `id` accepts the value". A *receiver*
    /// reads the value, and is more lenient than its schema: for example, a server fills in a
    /// required argument that has a default.
    pub(super) fn intern_tolerated(&mut self, id: NodeId) -> Literal {
        match id {
            NodeId::ANY | NodeId::NEVER => self.intern_valid(id),
            _ => self.intern_predicate(Predicate::Tolerated(id)),
        }
    }

    /// Returns the literal "the schema `id` rejects the value, even with the leniency that real
    /// receivers have".
    pub fn intern_rejected(&mut self, id: NodeId) -> Literal {
        !self.intern_tolerated(id)
    }

    /// Returns the literal for `atom`.
    pub fn intern_atom(&mut self, atom: Atom) -> Literal {
        match atom {
            // These atoms hold for every value.
            Atom::SizeAtLeast(0)
            | Atom::ItemCount { min_count: 0, .. }
            | Atom::Property(_, Literal::TRUE)
            | Atom::Properties(_, Literal::TRUE)
            | Atom::Item(_, Literal::TRUE) => Literal::TRUE,
            Atom::ItemCount {
                literal: Literal::FALSE,
                ..
            } => Literal::FALSE,
            _ => self.intern_predicate(Predicate::Atom(atom)),
        }
    }

    /// Returns the literal "the value is one of `values`".
    pub fn intern_in_set(&mut self, values: Vec<Value>) -> Literal {
        if values.is_empty() {
            return Literal::FALSE;
        }
        // Building the set serializes each value, which counts against the solver's step limit.
        self.consume_budget(values.len());
        self.intern_atom(Atom::InSet(Rc::new(ValueSet::new(values))))
    }

    /// Returns the literal "the object has the key `name`".
    pub fn intern_has_property(&mut self, name: &str) -> Literal {
        self.intern_atom(Atom::HasProperty(name.to_owned()))
    }

    /// Returns the literal "the property `name` is absent, or its value satisfies `literal`".
    pub fn intern_property(&mut self, name: &str, literal: Literal) -> Literal {
        self.intern_atom(Atom::Property(name.to_owned(), literal))
    }

    /// Returns the literal "the value at each key in `keys` satisfies `literal`".
    pub fn intern_properties(&mut self, keys: impl Into<Rc<KeySet>>, literal: Literal) -> Literal {
        self.intern_atom(Atom::Properties(keys.into(), literal))
    }

    /// Returns the literal "every item from `start_index` on satisfies `literal`".
    pub fn intern_every_item(&mut self, start_index: usize, literal: Literal) -> Literal {
        // This is the negation of "at least one item violates `literal`".
        !self.intern_atom(Atom::ItemCount {
            start_index,
            min_count: 1,
            literal: !literal,
        })
    }

    /// Returns a new literal "the value has one of `types`, and satisfies `formula`". The atoms of
    /// the formula must be meaningful for those types.
    pub fn intern_custom(&mut self, types: Types, formula: impl Into<Formula>) -> Literal {
        self.custom_formulas.push(formula.into());
        self.intern_predicate(Predicate::Custom(types, self.custom_formulas.len() - 1))
    }
}
