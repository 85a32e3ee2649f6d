//! Defines what each JSON Schema keyword means, as a formula about a value of one kind.
//!
//! A *kind* is a JSON type, with numbers split into integers and fractions. A *predicate* is a
//! condition on one value, and a *literal* is a predicate or its negation, which an `intern_*` call
//! returns. An *atom* is a predicate that needs no definition. The *receiver* is the side that
//! reads the value: the server for a request, and the client for a result.
//!
//! The solver uses these formulas to search for a value that one schema accepts and another
//! rejects. `consume_budget` counts work against the solver's step limit. An object is *closed* if
//! it forbids undeclared keys.

use std::rc::Rc;

use super::{Atom, Formula, KeySet, Literal, Solver, UndecidedReason, predicate::Predicate};
use crate::{
    SchemaMode,
    formats::iter_wider_number_formats,
    node::{
        ArrayRules, Contains, Logic, Node, NodeId, NumberRules, ObjectRules, SizeRange, StringRules,
    },
    types::Kind,
};

/// How strictly a schema is applied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strictness {
    /// The schema is applied exactly as JSON Schema specifies.
    Strict,
    /// The schema is applied as real receivers apply it. A server fills in a required argument
    /// that has a default, and accepts a call with arguments from several branches of an `anyOf`.
    /// A client ignores new fields in a closed object.
    Tolerant,
}

impl Solver {
    /// Returns the formula that `literal` is equivalent to for values of `kind`.
    pub(super) fn get_definition(&mut self, literal: Literal, kind: Kind) -> Formula {
        if let Some(cached) = self.definitions.get(&(literal, kind)) {
            return cached.clone();
        }
        let formula = if literal.is_positive() {
            self.define_predicate(literal, kind)
        } else {
            !self.get_definition(!literal, kind)
        };
        self.definitions.insert((literal, kind), formula.clone());
        formula
    }

    fn define_predicate(&mut self, literal: Literal, kind: Kind) -> Formula {
        match *self.predicates.get(literal) {
            Predicate::Valid(id) => self.define_schema(id, kind, Strictness::Strict),
            Predicate::Tolerated(id) => self.define_schema(id, kind, Strictness::Tolerant),
            Predicate::Declared {
                ref schemas,
                is_arguments_root,
            } => self.define_declared(schemas, is_arguments_root, kind),
            Predicate::Custom(types, index) if types.contains(kind) => {
                self.custom_formulas[index].clone()
            }
            Predicate::Custom(..) => Formula::Constant(false),
            Predicate::Atom(_) => literal.into(),
        }
    }

    /// Returns the literal "the schema `id`, applied with `strictness`, accepts the value".
    pub(super) fn intern_accepted(&mut self, id: NodeId, strictness: Strictness) -> Literal {
        match strictness {
            Strictness::Strict => self.intern_valid(id),
            Strictness::Tolerant => self.intern_tolerated(id),
        }
    }

    /// Whether `strictness` allows the leniency that real receivers have in `mode`.
    pub(super) fn is_tolerant_in(&self, strictness: Strictness, mode: SchemaMode) -> bool {
        strictness == Strictness::Tolerant && self.mode == mode
    }

    fn define_schema(&mut self, id: NodeId, kind: Kind, strictness: Strictness) -> Formula {
        let node = self.graph.get(id);
        if !node.types.contains(kind) {
            return Formula::Constant(false);
        }

        let mut conjuncts: Vec<Formula> = Vec::new();
        // `node.values` restricts only the JSON types that occur in it, the *enumerated families*.
        if node.get_enumerated_families().contains(kind) {
            let values = node
                .values
                .iter()
                .filter(|value| Kind::from_value(value) == kind);
            conjuncts.push(self.intern_in_set(values.cloned().collect()).into());
        }
        match kind {
            Kind::Integer | Kind::Fraction => self.define_number(&node.number, &mut conjuncts),
            Kind::String => self.define_string(&node.string, &mut conjuncts),
            Kind::Array => self.define_array(&node.array, strictness, &mut conjuncts),
            Kind::Object => self.define_object(&node.object, strictness, &mut conjuncts),
            Kind::Boolean | Kind::Null => {}
        }
        self.define_logic(&node.logic, kind, strictness, &mut conjuncts);
        conjuncts.push(self.define_unevaluated(id, kind, strictness));

        self.consume_budget(conjuncts.len());
        Formula::all(conjuncts)
    }

    fn define_size(&mut self, size: SizeRange) -> Formula {
        let at_most = size.max.map_or(Literal::TRUE, |max| {
            // The parser clamps sizes below `u64::MAX`, so the addition cannot overflow.
            !self.intern_atom(Atom::SizeAtLeast(max + 1))
        });
        let at_least = self.intern_atom(Atom::SizeAtLeast(size.min));
        Formula::all([at_most, at_least])
    }

    fn define_number(&mut self, rules: &NumberRules, conjuncts: &mut Vec<Formula>) {
        if let Some(minimum) = &rules.minimum {
            conjuncts.push(self.intern_atom(Atom::LowerBound(minimum.clone())).into());
        }
        if let Some(maximum) = &rules.maximum {
            // There is no atom for upper bounds: `x <= 5` is the negation of `x > 5`.
            let too_large = self.intern_atom(Atom::LowerBound(maximum.to_complement()));
            conjuncts.push((!too_large).into());
        }
        if let Some(divisor) = &rules.multiple_of {
            conjuncts.push(self.intern_atom(Atom::MultipleOf(divisor.clone())).into());
        }
        conjuncts.extend(
            rules
                .formats
                .iter()
                .map(|format| self.define_format(format)),
        );
    }

    /// A value with a machine number format, such as `int32`, also has each wider one.
    fn define_format(&mut self, format: &str) -> Formula {
        let names = [format]
            .into_iter()
            .chain(iter_wider_number_formats(format));
        Formula::all(names.map(|name| self.intern_atom(Atom::Format(name.to_owned()))))
    }

    fn define_string(&mut self, rules: &StringRules, conjuncts: &mut Vec<Formula>) {
        conjuncts.push(self.define_size(rules.length));
        conjuncts.extend(
            rules
                .patterns
                .iter()
                .map(|pattern| self.define_pattern(pattern)),
        );
        conjuncts.extend(
            rules
                .formats
                .iter()
                .map(|format| self.define_format(format)),
        );
    }

    fn define_array(
        &mut self,
        rules: &ArrayRules,
        strictness: Strictness,
        conjuncts: &mut Vec<Formula>,
    ) {
        conjuncts.push(self.define_size(rules.size));
        for (index, &id) in rules.prefix.iter().enumerate() {
            let accepted = self.intern_accepted(id, strictness);
            conjuncts.push(self.intern_atom(Atom::Item(index, accepted)).into());
        }
        if let Some(id) = rules.items {
            let accepted = self.intern_accepted(id, strictness);
            conjuncts.push(self.intern_every_item(rules.prefix.len(), accepted).into());
        }
        if let Some(Contains { schema, count }) = rules.contains {
            let literal = self.intern_valid(schema);
            let mut intern_at_least = |min_count| {
                self.intern_atom(Atom::ItemCount {
                    start_index: 0,
                    min_count,
                    literal,
                })
            };
            conjuncts.push(intern_at_least(count.min).into());
            if let Some(max) = count.max {
                conjuncts.push((!intern_at_least(max + 1)).into());
            }
        }
        if rules.has_unique_items {
            conjuncts.push(self.intern_atom(Atom::UniqueItems).into());
        }
    }

    fn define_object(
        &mut self,
        rules: &ObjectRules,
        strictness: Strictness,
        conjuncts: &mut Vec<Formula>,
    ) {
        let fills_defaults = self.is_tolerant_in(strictness, SchemaMode::Request);
        for key in &rules.required {
            let has_default = rules
                .properties
                .get(key)
                .is_some_and(|&id| self.graph[id].find_default().is_some());
            if !(fills_defaults && has_default) {
                conjuncts.push(self.intern_has_property(key).into());
            }
        }
        conjuncts.push(self.define_size(rules.size));

        self.define_member_schemas(rules, strictness, conjuncts);
        if let Some(id) = rules.property_names {
            let valid = self.intern_valid(id);
            conjuncts.push(self.intern_atom(Atom::PropertyNames(valid)).into());
        }

        for (key, dependencies) in &rules.dependent_required {
            let has_key = Formula::from(self.intern_has_property(key));
            let has_dependencies = Formula::all(
                dependencies
                    .iter()
                    .map(|name| self.intern_has_property(name)),
            );
            conjuncts.push(has_key.implies(has_dependencies));
        }
        for (key, &id) in &rules.dependent_schemas {
            let has_key = Formula::from(self.intern_has_property(key));
            conjuncts.push(has_key.implies(self.intern_accepted(id, strictness)));
        }
    }

    /// Defines `properties`, `patternProperties` and `additionalProperties`.
    fn define_member_schemas(
        &mut self,
        rules: &ObjectRules,
        strictness: Strictness,
        conjuncts: &mut Vec<Formula>,
    ) {
        for (key, &id) in &rules.properties {
            let accepted = self.intern_accepted(id, strictness);
            conjuncts.push(self.intern_property(key, accepted).into());
        }
        for (pattern, &id) in &rules.patterns {
            let accepted = self.intern_accepted(id, strictness);
            conjuncts.push(
                self.intern_properties(KeySet::from_pattern(pattern), accepted)
                    .into(),
            );
        }

        let Some(id) = rules.additional else {
            return;
        };
        let ignores_new_fields = self.is_tolerant_in(strictness, SchemaMode::Response)
            && id == NodeId::NEVER
            && rules.patterns.is_empty();
        if !ignores_new_fields {
            let other_keys = KeySet::excluding_names(rules.properties.keys())
                .without_patterns(rules.patterns.keys());
            let accepted = self.intern_accepted(id, strictness);
            conjuncts.push(self.intern_properties(other_keys, accepted).into());
        }
    }

    fn define_logic(
        &mut self,
        logic: &Logic,
        kind: Kind,
        strictness: Strictness,
        conjuncts: &mut Vec<Formula>,
    ) {
        for &id in &logic.all_of {
            conjuncts.push(self.intern_accepted(id, strictness).into());
        }

        if !logic.any_of.is_empty() {
            let branches = self.filter_by_kind(&logic.any_of, kind);
            let may_mix_branches = self.is_tolerant_in(strictness, SchemaMode::Request)
                && kind == Kind::Object
                && branches.len() > 1
                && !self.graph.is_tagged_union(&branches);
            conjuncts.push(if may_mix_branches {
                self.define_any_with_shared_keys(&branches)
            } else {
                self.define_at_least_one(&branches, strictness)
            });
        }

        let branches = self.filter_by_kind(&logic.one_of, kind);
        if !logic.one_of.is_empty() {
            conjuncts.push(self.define_at_least_one(&branches, strictness));
        }
        conjuncts.push(self.define_at_most_one(&branches, kind));

        // A schema that is only tested, as in `not` and `if`, is always applied strictly. Tolerance
        // there could make the enclosing schema reject more values.
        if let Some(id) = logic.not {
            conjuncts.push((!self.intern_valid(id)).into());
        }
        if let Some(conditional) = logic.conditional {
            let condition = Formula::from(self.intern_valid(conditional.condition));
            let then = self.intern_accepted(conditional.then, strictness);
            let otherwise = self.intern_accepted(conditional.otherwise, strictness);
            conjuncts.push(condition.clone().implies(then));
            conjuncts.push((!condition).implies(otherwise));
        }
        if !logic.unresolved.is_empty() {
            conjuncts.push(Formula::Unknown(UndecidedReason::UnresolvedReference));
        }
    }

    /// Returns the `branches` whose types include `kind`.
    fn filter_by_kind(&self, branches: &[NodeId], kind: Kind) -> Vec<NodeId> {
        branches
            .iter()
            .copied()
            .filter(|&id| self.graph[id].types.contains(kind))
            .collect()
    }

    fn define_at_least_one(&mut self, branches: &[NodeId], strictness: Strictness) -> Formula {
        Formula::any(
            branches
                .iter()
                .map(|&id| self.intern_accepted(id, strictness)),
        )
    }

    /// Defines an `anyOf` in which a closed branch also allows the keys that the other branches
    /// declare. Closing the branches is a matter of spelling, and must not reject a call that
    /// matches two of them.
    fn define_any_with_shared_keys(&mut self, branches: &[NodeId]) -> Formula {
        let declared_names = branches
            .iter()
            .flat_map(|&id| self.graph[id].object.properties.keys());
        let undeclared_keys = KeySet::excluding_names(declared_names);
        // No value satisfies `Literal::FALSE`, so requiring it at a key forbids that key.
        let has_only_declared_keys = self.intern_properties(undeclared_keys, Literal::FALSE);

        Formula::any(branches.iter().map(|&id| {
            let rules = &self.graph[id].object;
            let is_closed_record = rules.additional == Some(NodeId::NEVER)
                && !rules.properties.is_empty()
                && rules.patterns.is_empty();
            if !is_closed_record {
                return self.intern_tolerated(id).into();
            }

            let mut open_branch = Node::clone(&self.graph[id]);
            Rc::make_mut(&mut open_branch.object).additional = None;
            let open_id = self.graph.add(open_branch);
            Formula::any([
                self.intern_tolerated(id).into(),
                Formula::all([self.intern_tolerated(open_id), has_only_declared_keys]),
            ])
        }))
    }

    /// Defines "no two of `branches` accept the value", with one clause for each pair.
    fn define_at_most_one(&mut self, branches: &[NodeId], kind: Kind) -> Formula {
        // In a *tagged* union, the value of one required property already excludes all other
        // branches.
        if kind == Kind::Object && self.graph.is_tagged_union(branches) {
            return Formula::Constant(true);
        }
        if !self.consume_budget(branches.len() * branches.len()) {
            return Formula::Unknown(UndecidedReason::Budget);
        }

        let literals: Vec<_> = branches.iter().map(|&id| self.intern_valid(id)).collect();
        let exclusions = literals.iter().enumerate().flat_map(|(index, &later)| {
            literals[..index]
                .iter()
                .map(move |&earlier| Formula::any([!later, !earlier]))
        });
        Formula::all(exclusions)
    }
}
