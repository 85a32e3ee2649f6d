//! Builds a small object that satisfies the assumed atoms.
//!
//! 1. The keys that must be present are added.
//! 2. A negated "for all keys" atom is an *existential constraint*: some key must violate it. Each
//!    one is assigned to a key by backtracking over a finite *key pool*. The pool has every key
//!    that a constraint names, and enough generated keys of each class that patterns distinguish.
//! 3. More keys from the pool are added until the minimum size is reached.
//! 4. The value at each key is the result of a nested query.
//!
//! A *literal* is a condition on one value, and an *atom* is an indivisible one, such as "it has
//! the key `id`". The search passes in the atoms that it *assumes* to be true or false. A *nested
//! query* asks the solver for one value that satisfies a list of literals.
//!
//! An `UndecidedTracker` records whether any attempt was undecided, in which case finding no object
//! does not prove that none exists.

use std::collections::BTreeSet;

use foldhash::{HashSet, fast::RandomState};
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    Atom, KeySet, Literal, SolveResult, Solver, UndecidedReason,
    result::UndecidedTracker,
    state::{Assumption, compute_size_range, iter_atoms},
};
use crate::{node::SizeRange, types::Types};

/// The maximum number of tests that divide generated keys into classes. The number of classes is
/// exponential in it.
const MAX_KEY_TESTS: usize = 8;

/// The maximum number of keys that are generated for each class.
const MAX_GENERATED_KEYS: usize = 512;

/// With more existential constraints than this, the result is undecided.
const MAX_EXISTENTIALS: usize = 64;

/// The keys of an object under construction, each with the literals that its value must satisfy.
type Members = IndexMap<String, Vec<Literal>, RandomState>;

/// The literals that the value at a key must satisfy, or `None` if the key cannot be used.
type KeyResult = Result<Option<Vec<Literal>>, UndecidedReason>;

/// A constraint that at least one member must satisfy.
#[derive(Clone, Copy)]
enum ExistentialConstraint<'a> {
    /// The value at some key of the set satisfies the literal.
    Value(&'a KeySet, Literal),
    /// Some key satisfies the literal.
    Name(Literal),
}

#[derive(Default)]
struct ObjectConstraints<'a> {
    size: SizeRange,
    /// Each key that an atom names, with the literals for its value if it is present.
    literals_by_key: IndexMap<&'a str, Vec<Literal>, RandomState>,
    required_keys: HashSet<&'a str>,
    forbidden_keys: HashSet<&'a str>,
    /// The literals that the value at every key of a set must satisfy.
    universals: Vec<(&'a KeySet, Literal)>,
    /// The literals that every key must satisfy.
    name_literals: Vec<Literal>,
    existentials: Vec<ExistentialConstraint<'a>>,
}

impl<'a> ObjectConstraints<'a> {
    /// Returns `None` if the assumptions allow no size, or both require and forbid a key.
    fn from_assumptions(assumptions: &'a [Assumption]) -> Option<Self> {
        let mut constraints = Self {
            size: compute_size_range(assumptions)?,
            ..Self::default()
        };

        // True atoms come first, so that keys are in the order in which the schema declares them.
        for (atom, _) in iter_atoms(assumptions).filter(|&(_, is_true)| is_true) {
            constraints.add_true_atom(atom);
        }
        for (atom, _) in iter_atoms(assumptions).filter(|&(_, is_true)| !is_true) {
            constraints.add_false_atom(atom);
        }
        for (atom, _) in iter_atoms(assumptions) {
            if let Atom::HasProperty(key) = atom {
                constraints.literals_by_key.entry(key).or_default();
            }
        }

        constraints
            .required_keys
            .is_disjoint(&constraints.forbidden_keys)
            .then_some(constraints)
    }

    fn add_true_atom(&mut self, atom: &'a Atom) {
        match atom {
            Atom::HasProperty(key) => {
                self.required_keys.insert(key);
            }
            Atom::Property(key, literal) => {
                self.literals_by_key.entry(key).or_default().push(*literal);
            }
            Atom::Properties(keys, literal) => self.universals.push((keys, *literal)),
            Atom::PropertyNames(literal) => self.name_literals.push(*literal),
            _ => {}
        }
    }

    fn add_false_atom(&mut self, atom: &'a Atom) {
        match atom {
            Atom::HasProperty(key) => {
                self.forbidden_keys.insert(key);
            }
            // Only a property that is present can violate a literal.
            Atom::Property(key, literal) => {
                self.literals_by_key.entry(key).or_default().push(!*literal);
                self.required_keys.insert(key);
            }
            Atom::Properties(keys, literal) => {
                self.existentials
                    .push(ExistentialConstraint::Value(keys, !*literal));
            }
            Atom::PropertyNames(literal) => self
                .existentials
                .push(ExistentialConstraint::Name(!*literal)),
            _ => {}
        }
    }

    fn iter_key_sets(&self) -> impl Iterator<Item = &KeySet> {
        let existential_sets =
            self.existentials
                .iter()
                .filter_map(|existential| match *existential {
                    ExistentialConstraint::Value(keys, _) => Some(keys),
                    ExistentialConstraint::Name(_) => None,
                });
        self.universals
            .iter()
            .map(|(keys, _)| *keys)
            .chain(existential_sets)
    }

    /// Returns every key that a constraint names, each once. A key that one set excludes may behave
    /// differently from all generated keys, so it is listed too.
    fn list_named_keys(&self) -> Vec<String> {
        let excluded_names: BTreeSet<_> = self
            .iter_key_sets()
            .flat_map(|keys| &keys.excluded_names)
            .map(String::as_str)
            .filter(|key| !self.literals_by_key.contains_key(key))
            .collect();
        self.literals_by_key
            .keys()
            .copied()
            .chain(excluded_names)
            .map(String::from)
            .collect()
    }
}

impl Solver {
    /// Builds an object that satisfies `assumptions`.
    pub(super) fn build_object(&mut self, assumptions: &[Assumption]) -> SolveResult {
        let Some(constraints) = ObjectConstraints::from_assumptions(assumptions) else {
            return SolveResult::Unsat;
        };

        let mut tracker = UndecidedTracker::default();
        let mut members = Members::default();
        let named_keys = constraints.literals_by_key.keys();
        for &key in named_keys.filter(|key| constraints.required_keys.contains(*key)) {
            match self.collect_key_literals(&constraints, key) {
                Ok(Some(literals)) if !self.solve_nested(literals.clone()).is_unsat() => {
                    members.insert(key.to_owned(), literals);
                }
                Ok(_) => return SolveResult::Unsat,
                Err(reason) => tracker.record_reason(reason),
            }
        }
        if tracker.is_undecided() {
            return tracker.to_failure();
        }
        if constraints.existentials.len() > MAX_EXISTENTIALS {
            return SolveResult::Unknown(UndecidedReason::Incomplete);
        }

        // In the worst case, each existential constraint and each missing member needs its own key.
        let missing_member_count = constraints.size.min_len().saturating_sub(members.len());
        let extra_key_count = constraints
            .existentials
            .len()
            .saturating_add(missing_member_count);
        let key_pool = if extra_key_count == 0 {
            Vec::new()
        } else {
            self.build_key_pool(&constraints, extra_key_count, &mut tracker)
        };
        let result =
            self.assign_existentials(&constraints, &constraints.existentials, &key_pool, members);
        tracker
            .extract_sample(result)
            .map_or_else(|| tracker.to_failure(), SolveResult::Sat)
    }

    /// Returns what the value at `key` must satisfy, apart from the existential constraints.
    fn collect_key_literals(
        &mut self,
        constraints: &ObjectConstraints<'_>,
        key: &str,
    ) -> KeyResult {
        if !self.consume_budget(1 + constraints.universals.len()) {
            return Err(UndecidedReason::Budget);
        }
        if constraints.forbidden_keys.contains(key) {
            return Ok(None);
        }
        let name_literals = &constraints.name_literals;
        if !name_literals.is_empty() && !self.evaluate_all(name_literals, &key.into())? {
            return Ok(None);
        }

        let mut literals = constraints
            .literals_by_key
            .get(key)
            .cloned()
            .unwrap_or_default();
        for &(keys, literal) in &constraints.universals {
            if self.matchers.contains_key(keys, key)? {
                literals.push(literal);
            }
        }
        Ok(Some(literals))
    }

    /// Returns every named key, and up to `keys_per_class` generated keys of each class. If the
    /// pool may be incomplete, that is recorded in `tracker`.
    fn build_key_pool(
        &mut self,
        constraints: &ObjectConstraints<'_>,
        keys_per_class: usize,
        tracker: &mut UndecidedTracker,
    ) -> Vec<String> {
        let mut pool = constraints.list_named_keys();
        let tests = self.collect_key_tests(constraints);
        if tests.len() > MAX_KEY_TESTS || keys_per_class > MAX_GENERATED_KEYS {
            tracker.record_reason(UndecidedReason::Incomplete);
            return pool;
        }

        // A class is one combination of test outcomes, with one bit for each test.
        let is_string = self.intern_custom(Types::STRING, Literal::TRUE);
        for outcome_mask in 0..1_usize << tests.len() {
            let class_literals: Vec<_> = tests
                .iter()
                .enumerate()
                .map(|(bit, test)| test.with_polarity((outcome_mask >> bit) & 1 == 1))
                .chain(constraints.name_literals.iter().copied())
                .chain([is_string])
                .collect();
            for _ in 0..keys_per_class {
                let is_in_pool =
                    self.intern_in_set(pool.iter().map(|key| key.as_str().into()).collect());
                let result = self.solve_nested([&class_literals[..], &[!is_in_pool]].concat());
                let Some(sample) = tracker.extract_sample(result) else {
                    break;
                };
                pool.extend(sample.value.as_str().map(String::from));
            }
        }
        pool
    }

    /// Returns the literals by which the constraints distinguish keys that they do not name.
    fn collect_key_tests(&mut self, constraints: &ObjectConstraints<'_>) -> Vec<Literal> {
        let patterns: BTreeSet<_> = constraints
            .iter_key_sets()
            .flat_map(|keys| keys.pattern.iter().chain(&keys.excluded_patterns))
            .collect();
        let mut tests = Vec::new();
        for pattern in patterns {
            let formula = self.define_pattern(pattern);
            tests.push(self.intern_custom(Types::STRING, formula));
        }
        for existential in &constraints.existentials {
            if let ExistentialConstraint::Name(literal) = *existential {
                tests.push(literal);
            }
        }
        tests
    }

    /// Tries each key of the pool for the first of `existentials`, and recurses on the others.
    fn assign_existentials(
        &mut self,
        constraints: &ObjectConstraints<'_>,
        existentials: &[ExistentialConstraint<'_>],
        key_pool: &[String],
        members: Members,
    ) -> SolveResult {
        if constraints.size.is_exceeded_by(members.len() as u64) {
            return SolveResult::Unsat;
        }
        let Some((&existential, remaining)) = existentials.split_first() else {
            return self.complete_object(constraints, key_pool, members);
        };

        let mut tracker = UndecidedTracker::default();
        for key in key_pool {
            match self.apply_existential(constraints, existential, key, &members) {
                Ok(Some(literals)) if !self.solve_nested(literals.clone()).is_unsat() => {
                    self.consume_budget(members.len());
                    let mut extended = members.clone();
                    extended.insert(key.clone(), literals);
                    let result =
                        self.assign_existentials(constraints, remaining, key_pool, extended);
                    if let Some(sample) = tracker.extract_sample(result) {
                        return SolveResult::Sat(sample);
                    }
                }
                Ok(_) => {}
                Err(UndecidedReason::Budget) => {
                    return SolveResult::Unknown(UndecidedReason::Budget);
                }
                Err(reason) => tracker.record_reason(reason),
            }
        }
        tracker.to_failure()
    }

    /// Returns what the value at `key` must satisfy if that member is to satisfy `existential`.
    fn apply_existential(
        &mut self,
        constraints: &ObjectConstraints<'_>,
        existential: ExistentialConstraint<'_>,
        key: &str,
        members: &Members,
    ) -> KeyResult {
        let (is_eligible, value_literal) = match existential {
            ExistentialConstraint::Value(keys, literal) => {
                (self.matchers.contains_key(keys, key)?, literal)
            }
            ExistentialConstraint::Name(literal) => {
                (self.evaluate_all(&[literal], &key.into())?, Literal::TRUE)
            }
        };
        if !is_eligible {
            return Ok(None);
        }

        let mut literals = match members.get(key) {
            Some(existing) => Some(existing.clone()),
            None => self.collect_key_literals(constraints, key)?,
        };
        if let Some(literals) = &mut literals {
            literals.push(value_literal);
        }
        Ok(literals)
    }

    /// Adds keys from the pool until the object has its minimum size, and solves for the values.
    fn complete_object(
        &mut self,
        constraints: &ObjectConstraints<'_>,
        key_pool: &[String],
        mut members: Members,
    ) -> SolveResult {
        let mut tracker = UndecidedTracker::default();
        let mut unused_keys = key_pool.iter();
        while members.len() < constraints.size.min_len() {
            let Some(key) = unused_keys.next() else {
                return tracker.to_failure();
            };
            match self.collect_key_literals(constraints, key) {
                Ok(Some(literals)) if !members.contains_key(key) => {
                    if tracker
                        .extract_sample(self.solve_nested(literals.clone()))
                        .is_some()
                    {
                        members.insert(key.clone(), literals);
                    }
                }
                Ok(_) => {}
                Err(reason) => tracker.record_reason(reason),
            }
        }

        let results = members
            .values()
            .map(|literals| self.solve_nested(literals.clone()))
            .collect();
        self.assemble_container(results, |values| {
            Value::Object(members.into_keys().zip(values).collect())
        })
    }
}
