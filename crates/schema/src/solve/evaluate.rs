//! Evaluates literals and formulas on a concrete value, in three-valued logic.
//!
//! A *literal* is a condition on one value, or its negation. An *atom* is a condition that is
//! evaluated directly. Any other has a *definition*: a formula over simpler literals, which depends
//! on the value's type. The third truth value is "undecided".
//!
//! The solver uses this to test the candidate values that it builds. Each evaluated literal costs
//! one step of its work *budget*, and an exhausted budget gives "undecided".

use std::ptr;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::{Atom, Formula, KeySet, Literal, Solver, UndecidedReason, predicate::Predicate};
use crate::{
    formats::is_standard_format,
    json::{as_items, iter_members},
    number, to_canonical_json,
    types::Kind,
    validator::Validator,
};

/// The maximum number of nested definitions in one evaluation, which bounds the stack depth.
const MAX_DEFINITION_DEPTH: usize = 400;

/// True, false, or the reason why neither could be established.
pub(super) type EvalResult = Result<bool, UndecidedReason>;

/// The compiled validators for patterns and formats.
#[derive(Default)]
pub(super) struct MatcherCache {
    patterns: HashMap<String, Validator>,
    formats: HashMap<String, Validator>,
}

impl MatcherCache {
    fn matches_pattern(&mut self, pattern: &str, text: &Value) -> EvalResult {
        get_or_compile(&mut self.patterns, "pattern", pattern)
            .is_valid(text)
            .ok_or(UndecidedReason::Pattern)
    }

    /// A format that JSON Schema does not define cannot be checked, so every value satisfies it.
    fn matches_format(&mut self, format: &str, value: &Value) -> EvalResult {
        if !is_standard_format(format) {
            return Ok(true);
        }
        get_or_compile(&mut self.formats, "format", format)
            .is_valid(value)
            .ok_or(UndecidedReason::Format)
    }

    /// Evaluates whether `key` is in the set `keys`.
    pub fn contains_key(&mut self, keys: &KeySet, key: &str) -> EvalResult {
        if keys.excluded_names.contains(key) {
            return Ok(false);
        }
        let required = keys.pattern.iter().map(|pattern| (pattern, true));
        let excluded = keys
            .excluded_patterns
            .iter()
            .map(|pattern| (pattern, false));
        evaluate_conjunction(required.chain(excluded).map(|(pattern, must_match)| {
            Ok(self.matches_pattern(pattern, &key.into())? == must_match)
        }))
    }
}

fn get_or_compile<'a>(
    cache: &'a mut HashMap<String, Validator>,
    keyword: &str,
    argument: &str,
) -> &'a Validator {
    cache
        .entry(argument.to_owned())
        .or_insert_with(|| Validator::for_keyword(keyword, argument))
}

/// Returns false at the first false operand, even if earlier ones are undecided. Otherwise it
/// returns the first undecided operand, or true.
fn evaluate_conjunction(operands: impl Iterator<Item = EvalResult>) -> EvalResult {
    let mut result = Ok(true);
    for operand in operands {
        match operand {
            Ok(false) => return operand,
            Err(_) => result = result.and(operand),
            Ok(true) => {}
        }
    }
    result
}

fn negate_result(result: EvalResult) -> EvalResult {
    result.map(|is_true| !is_true)
}

/// Returns the number of characters, properties or items.
fn count_elements(value: &Value) -> u64 {
    let count = match value {
        Value::String(text) => text.chars().count(),
        Value::Object(members) => members.len(),
        _ => as_items(value).len(),
    };
    count as u64
}

impl Solver {
    /// Evaluates whether `value` satisfies all `literals`.
    pub(super) fn evaluate_all(&mut self, literals: &[Literal], value: &Value) -> EvalResult {
        let mut evaluator = Evaluator::new(self);
        evaluate_conjunction(
            literals
                .iter()
                .map(|&literal| evaluator.evaluate_literal(literal, value)),
        )
    }

    /// Whether `value` certainly satisfies `literal`. An undecided evaluation gives false.
    pub fn is_satisfied(&mut self, literal: Literal, value: &Value) -> bool {
        self.evaluate_all(&[literal], value) == Ok(true)
    }
}

/// Evaluates literals on one value and its parts. Results are cached by the address of the part,
/// so the value must outlive the evaluator.
pub(super) struct Evaluator<'a> {
    solver: &'a mut Solver,
    cache: HashMap<(Literal, *const Value), EvalResult>,
    definition_depth: usize,
}

impl<'a> Evaluator<'a> {
    /// Creates an evaluator with an empty cache.
    pub fn new(solver: &'a mut Solver) -> Self {
        Self {
            solver,
            cache: HashMap::default(),
            definition_depth: 0,
        }
    }

    /// Evaluates whether `value` satisfies any of `options`.
    pub fn evaluate_disjunction(&mut self, options: &[Formula], value: &Value) -> EvalResult {
        let negated_options = options
            .iter()
            .map(|option| negate_result(self.evaluate_formula(option, value)));
        negate_result(evaluate_conjunction(negated_options))
    }

    fn evaluate_formula(&mut self, formula: &Formula, value: &Value) -> EvalResult {
        match formula {
            Formula::Constant(is_true) => Ok(*is_true),
            Formula::Literal(literal) => self.evaluate_literal(*literal, value),
            Formula::All(operands) => evaluate_conjunction(
                operands
                    .iter()
                    .map(|operand| self.evaluate_formula(operand, value)),
            ),
            Formula::Any(options) => self.evaluate_disjunction(options, value),
            Formula::Unknown(reason) => Err(*reason),
        }
    }

    fn evaluate_literal(&mut self, literal: Literal, value: &Value) -> EvalResult {
        if !self.solver.consume_budget(1) {
            return Err(UndecidedReason::Budget);
        }
        if let Predicate::Atom(atom) = &*self.solver.predicates.get(literal) {
            return Ok(self.evaluate_atom(atom, value)? == literal.is_positive());
        }

        let cache_key = (literal, ptr::from_ref(value));
        if let Some(&cached) = self.cache.get(&cache_key) {
            return cached;
        }
        if self.definition_depth >= MAX_DEFINITION_DEPTH {
            return Err(UndecidedReason::TooLarge);
        }

        self.definition_depth += 1;
        let definition = self.solver.get_definition(literal, Kind::from_value(value));
        let result = self.evaluate_formula(&definition, value);
        self.definition_depth -= 1;
        self.cache.insert(cache_key, result);
        result
    }

    fn evaluate_atom(&mut self, atom: &Atom, value: &Value) -> EvalResult {
        let parse_number = || number::from_json(value).ok_or(UndecidedReason::Incomplete);
        let items = as_items(value);
        match atom {
            Atom::InSet(values) => Ok(values.contains(value)),
            Atom::LowerBound(bound) if bound.is_exclusive => Ok(parse_number()? > bound.limit),
            Atom::LowerBound(bound) => Ok(parse_number()? >= bound.limit),
            Atom::MultipleOf(divisor) => Ok(number::is_multiple(&parse_number()?, divisor)),
            Atom::SizeAtLeast(min_size) => Ok(count_elements(value) >= *min_size),
            Atom::Pattern(pattern) => self.solver.matchers.matches_pattern(pattern, value),
            Atom::Format(format) => self.solver.matchers.matches_format(format, value),
            Atom::HasProperty(key) => Ok(value.get(key).is_some()),
            Atom::Property(key, literal) => value
                .get(key)
                .map_or(Ok(true), |member| self.evaluate_literal(*literal, member)),
            Atom::Properties(keys, literal) => {
                evaluate_conjunction(iter_members(value).map(|(key, member)| {
                    if self.solver.matchers.contains_key(keys, key)? {
                        self.evaluate_literal(*literal, member)
                    } else {
                        Ok(true)
                    }
                }))
            }
            // Each key becomes a temporary value, whose address must not enter this cache.
            Atom::PropertyNames(literal) => evaluate_conjunction(
                iter_members(value)
                    .map(|(key, _)| self.solver.evaluate_all(&[*literal], &key.as_str().into())),
            ),
            Atom::Item(index, literal) => items
                .get(*index)
                .map_or(Ok(true), |item| self.evaluate_literal(*literal, item)),
            Atom::ItemCount {
                start_index,
                min_count,
                literal,
            } => {
                let counted_items = items.get(*start_index..).unwrap_or_default();
                self.evaluate_item_count(counted_items, *min_count, *literal)
            }
            Atom::UniqueItems => {
                let distinct_items: HashSet<_> = items.iter().map(to_canonical_json).collect();
                Ok(distinct_items.len() == items.len())
            }
        }
    }

    /// Evaluates whether at least `min_count` of `items` satisfy `literal`.
    fn evaluate_item_count(
        &mut self,
        items: &[Value],
        min_count: u64,
        literal: Literal,
    ) -> EvalResult {
        let mut match_count = 0;
        let mut first_reason = None;
        for item in items {
            match self.evaluate_literal(literal, item) {
                Ok(is_match) => match_count += u64::from(is_match),
                Err(reason) => first_reason = first_reason.or(Some(reason)),
            }
        }
        if match_count >= min_count {
            return Ok(true);
        }
        first_reason.map_or(Ok(false), Err)
    }
}
