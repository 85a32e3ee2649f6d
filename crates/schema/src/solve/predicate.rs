//! The statements that the solver makes about one value. They are interned in a table, so that a
//! literal is a single integer.
//!
//! The *solver* searches for a JSON value that satisfies some schemas and violates others. A
//! *predicate* is one such statement, and a *literal* is a predicate or its negation. A `NodeId`
//! identifies one parsed subschema.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    ops::Not,
    rc::Rc,
};

use foldhash::HashMap;
use serde_json::Value;

use crate::{
    node::{Bound, NodeId},
    number::Rational,
    to_canonical_json,
    types::Types,
};

/// A predicate or its negation: twice the predicate's index in its table, plus 1 if it is negated.
///
/// Queries are sorted by literal, so the order in which predicates are interned affects which value
/// is found. A *query* is a set of literals that one value must satisfy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Literal(usize);

impl Literal {
    /// The literal that every value satisfies.
    pub const TRUE: Self = Self(0);
    /// The literal that no value satisfies.
    pub const FALSE: Self = Self(1);

    /// Whether this is a predicate itself, and not its negation.
    pub(super) fn is_positive(self) -> bool {
        self.0.is_multiple_of(2)
    }

    /// Returns this literal if `is_positive`, or else its negation.
    pub(super) fn with_polarity(self, is_positive: bool) -> Self {
        if is_positive { self } else { !self }
    }

    fn to_predicate_index(self) -> usize {
        self.0 / 2
    }
}

impl Not for Literal {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A statement about one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Predicate {
    /// The schema accepts the value.
    Valid(NodeId),
    /// A real server or client with this schema accepts the value. That is weaker than `Valid`: for
    /// example, a server fills in a required argument that has a default. This predicate is only
    /// ever assumed to be false.
    Tolerated(NodeId),
    /// At every level, the value has only properties that these schemas declare. This predicate
    /// is only ever assumed to be true.
    Declared {
        schemas: Vec<NodeId>,
        /// Whether the value is a call's arguments, which are never a free-form map.
        is_arguments_root: bool,
    },
    /// The value has one of these types, and satisfies the custom formula with this index.
    Custom(Types, usize),
    /// The value satisfies this atom.
    Atom(Atom),
}

/// A predicate that is not defined in terms of others. Each atom is only ever applied to values of
/// the kinds that it is meaningful for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Atom {
    /// The value is one of these.
    InSet(Rc<ValueSet>),
    /// The number is above the limit, or equal to it if the bound is inclusive.
    LowerBound(Bound),
    /// The number is a multiple of this one.
    MultipleOf(Rational),
    /// The value has at least this many characters, items or properties.
    SizeAtLeast(u64),
    /// The string matches this pattern.
    Pattern(String),
    /// The string or number has this format.
    Format(String),
    /// The object has this key.
    HasProperty(String),
    /// The property is absent, or its value satisfies the literal.
    Property(String, Literal),
    /// The value of every property whose key is in the set satisfies the literal.
    Properties(Rc<KeySet>, Literal),
    /// Every key of the object satisfies the literal.
    PropertyNames(Literal),
    /// The item at this index is absent, or satisfies the literal.
    Item(usize, Literal),
    /// At least `min_count` items from `start_index` on satisfy `literal`.
    ItemCount {
        start_index: usize,
        min_count: u64,
        literal: Literal,
    },
    /// No two items of the array are equal.
    UniqueItems,
}

impl Atom {
    /// Returns a copy in which `map` has replaced the nested literal, or `None` if there is none.
    fn map_nested_literal(&self, map: impl Fn(Literal) -> Literal) -> Option<Self> {
        Some(match *self {
            Self::Property(ref key, literal) => Self::Property(key.clone(), map(literal)),
            Self::Properties(ref keys, literal) => Self::Properties(Rc::clone(keys), map(literal)),
            Self::PropertyNames(literal) => Self::PropertyNames(map(literal)),
            Self::Item(index, literal) => Self::Item(index, map(literal)),
            Self::ItemCount {
                start_index,
                min_count,
                literal,
            } => Self::ItemCount {
                start_index,
                min_count,
                literal: map(literal),
            },
            _ => return None,
        })
    }
}

/// A possibly infinite set of object keys. The default is the set of all keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct KeySet {
    /// A pattern that each key in the set matches.
    pub pattern: Option<String>,
    /// The keys that are not in the set.
    pub excluded_names: BTreeSet<String>,
    /// The patterns that no key in the set matches.
    pub excluded_patterns: BTreeSet<String>,
}

impl KeySet {
    /// Returns the set of keys that match `pattern`.
    pub fn from_pattern(pattern: &str) -> Self {
        Self {
            pattern: Some(pattern.to_owned()),
            ..Self::default()
        }
    }

    /// Returns the set of all keys other than `names`.
    pub fn excluding_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        Self {
            excluded_names: names.into_iter().cloned().collect(),
            ..Self::default()
        }
    }

    /// Removes the keys that match any of `patterns`.
    pub fn without_patterns<'a>(mut self, patterns: impl IntoIterator<Item = &'a String>) -> Self {
        self.excluded_patterns.extend(patterns.into_iter().cloned());
        self
    }
}

/// JSON values that are compared as a set, but keep the order in which they were written.
#[derive(Debug)]
pub(crate) struct ValueSet {
    /// The values in their original order.
    pub values: Vec<Value>,
    canonical_texts: BTreeSet<String>,
}

impl ValueSet {
    /// Creates the set of `values`.
    pub fn new(values: Vec<Value>) -> Self {
        Self {
            canonical_texts: values.iter().map(to_canonical_json).collect(),
            values,
        }
    }

    /// Whether the set has a value that equals `value` under JSON Schema's equality.
    pub fn contains(&self, value: &Value) -> bool {
        self.canonical_texts.contains(&to_canonical_json(value))
    }
}

impl PartialEq for ValueSet {
    fn eq(&self, other: &Self) -> bool {
        self.canonical_texts == other.canonical_texts
    }
}

impl Eq for ValueSet {}

impl Hash for ValueSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.canonical_texts.hash(state);
    }
}

struct TableEntry {
    predicate: Rc<Predicate>,
    canonical_literal: Literal,
}

/// The interned predicates.
///
/// Each has a *canonical literal*: the same predicate, with each schema replaced by its
/// *representative*, the one id that all equivalent schemas share. Two literals contradict each
/// other if one's canonical literal is the negation of the other's. That also holds between `Valid`
/// and a negated `Tolerated`, since every valid value is tolerated.
pub(super) struct PredicateTable {
    entries: Vec<TableEntry>,
    literals: HashMap<Rc<Predicate>, Literal>,
}

impl Default for PredicateTable {
    fn default() -> Self {
        // The predicate at index 0 gives the literals 0 and 1, which are `TRUE` and `FALSE`.
        let true_entry = TableEntry {
            predicate: Rc::new(Predicate::Valid(NodeId::ANY)),
            canonical_literal: Literal::TRUE,
        };
        Self {
            entries: vec![true_entry],
            literals: HashMap::default(),
        }
    }
}

impl PredicateTable {
    /// Returns the predicate of `literal`, without its polarity.
    pub fn get(&self, literal: Literal) -> Rc<Predicate> {
        Rc::clone(&self.entries[literal.to_predicate_index()].predicate)
    }

    /// Returns the canonical literal of `literal`, with the same polarity.
    pub fn get_canonical_literal(&self, literal: Literal) -> Literal {
        let entry = &self.entries[literal.to_predicate_index()];
        entry.canonical_literal.with_polarity(literal.is_positive())
    }

    /// Returns the positive literal of `predicate`, and adds it if it is new. `representatives`
    /// maps nodes to their representatives.
    pub fn intern(
        &mut self,
        predicate: Predicate,
        representatives: &HashMap<NodeId, NodeId>,
    ) -> Literal {
        if let Some(&existing) = self.literals.get(&predicate) {
            return existing;
        }

        let canonical_predicate = match &predicate {
            Predicate::Valid(id) | Predicate::Tolerated(id) => {
                Some(Predicate::Valid(*representatives.get(id).unwrap_or(id)))
            }
            Predicate::Atom(atom) => atom
                .map_nested_literal(|literal| self.get_canonical_literal(literal))
                .map(Predicate::Atom),
            Predicate::Declared { .. } | Predicate::Custom(..) => None,
        };
        let canonical_literal = canonical_predicate
            .filter(|canonical| *canonical != predicate)
            .map(|canonical| self.intern(canonical, representatives));

        let literal = Literal(2 * self.entries.len());
        let predicate = Rc::new(predicate);
        self.entries.push(TableEntry {
            predicate: Rc::clone(&predicate),
            canonical_literal: canonical_literal.unwrap_or(literal),
        });
        self.literals.insert(predicate, literal);
        literal
    }
}
