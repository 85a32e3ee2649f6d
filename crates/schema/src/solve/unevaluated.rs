//! Defines `unevaluatedProperties` and `unevaluatedItems`.
//!
//! Which members or items are unevaluated depends on which subschemas apply to the value. The
//! definition therefore enumerates the *cases*: every combination of matching branches, conditions
//! and dependencies. Each case gives one implication.
//!
//! To *define* a keyword is to translate it into a formula for the solver. The formula's operands
//! are *literals*: conditions on one value, which the `intern_*` calls return. A *guard* is a
//! literal that says whether a subschema applies.
//!
//! A *kind* is the JSON type of the value. A *step* is the unit of the solver's work budget.

use super::{Formula, KeySet, Literal, Solver, UndecidedReason, define::Strictness};
use crate::{
    SchemaMode,
    node::{Node, NodeId},
    types::{Kind, Types},
};

/// With more cases than this, the result is undecided.
const MAX_CASES: usize = 1024;

/// The step cost of creating one case, in addition to one step for each of its schemas.
const STEPS_PER_CASE: usize = 8;

/// If all `guards` hold, exactly the schemas in `applied` evaluate the value.
struct Case {
    guards: Vec<Literal>,
    applied: Vec<NodeId>,
}

/// One outcome of a keyword such as `if`: where `guard` holds, the `schemas` apply.
struct Alternative {
    guard: Literal,
    schemas: Vec<NodeId>,
}

impl Alternative {
    /// Returns the two outcomes of a test.
    fn for_condition(guard: Literal, if_true: Vec<NodeId>, if_false: Vec<NodeId>) -> Vec<Self> {
        vec![
            Self {
                guard,
                schemas: if_true,
            },
            Self {
                guard: !guard,
                schemas: if_false,
            },
        ]
    }
}

impl Solver {
    /// Defines the `unevaluated*` keyword of the node `id` for values of `kind`. The formula is
    /// only correct where the node's other keywords hold, which suffices in a conjunction with
    /// them.
    pub(super) fn define_unevaluated(
        &mut self,
        id: NodeId,
        kind: Kind,
        strictness: Strictness,
    ) -> Formula {
        let Some(schema) = self.get_unevaluated_schema(id, kind) else {
            return Formula::Constant(true);
        };
        // A real client ignores new fields in a result, even if its schema forbids them.
        let ignores_new_fields = self.is_tolerant_in(strictness, SchemaMode::Response)
            && kind == Kind::Object
            && schema == NodeId::NEVER;
        if ignores_new_fields {
            return Formula::Constant(true);
        }
        let accepted = self.intern_accepted(schema, strictness);
        let Some(cases) = self.enumerate_cases(id, kind) else {
            return Formula::Unknown(UndecidedReason::Incomplete);
        };

        let mut clauses = Vec::new();
        for Case { guards, applied } in cases {
            // An `unevaluated*` keyword in a subschema leaves nothing unevaluated.
            if applied
                .iter()
                .any(|&other| other != id && self.get_unevaluated_schema(other, kind).is_some())
            {
                continue;
            }
            let constraint = if kind == Kind::Object {
                self.constrain_remaining_properties(&applied, accepted)
            } else {
                self.constrain_remaining_items(&applied, accepted)
            };
            clauses.extend(constraint.map(|constraint| Formula::all(guards).implies(constraint)));
        }
        Formula::all(clauses)
    }

    fn get_unevaluated_schema(&self, id: NodeId, kind: Kind) -> Option<NodeId> {
        match kind {
            Kind::Object => self.graph[id].object.unevaluated,
            Kind::Array => self.graph[id].array.unevaluated,
            _ => None,
        }
    }

    /// Returns the literal "each property that `applied` do not evaluate satisfies `literal`", or
    /// `None` if they evaluate every property.
    fn constrain_remaining_properties(
        &mut self,
        applied: &[NodeId],
        literal: Literal,
    ) -> Option<Literal> {
        let mut keys = KeySet::default();
        for &id in applied {
            let rules = &self.graph[id].object;
            if rules.additional.is_some() {
                return None;
            }
            keys.excluded_names.extend(rules.properties.keys().cloned());
            keys.excluded_patterns
                .extend(rules.patterns.keys().cloned());
        }
        Some(self.intern_properties(keys, literal))
    }

    /// Returns the literal "each item that `applied` do not evaluate satisfies `literal`", or
    /// `None` if they evaluate every item.
    fn constrain_remaining_items(
        &mut self,
        applied: &[NodeId],
        literal: Literal,
    ) -> Option<Literal> {
        let mut start_index = 0;
        let mut item_options = vec![literal];
        for &id in applied {
            let node = self.graph.get(id);
            if node.array.items.is_some() {
                return None;
            }
            start_index = start_index.max(node.array.prefix.len());
            // `contains` evaluates the items that match it.
            if let Some(schema) = node.array.get_contains_schema() {
                item_options.push(self.intern_valid(schema));
            }
        }

        let item_literal = if item_options.len() == 1 {
            literal
        } else {
            self.intern_custom(Types::ALL, Formula::any(item_options))
        };
        Some(self.intern_every_item(start_index, item_literal))
    }

    /// Returns the cases of the node `id`, or `None` if they exceed `MAX_CASES` or the budget.
    fn enumerate_cases(&mut self, id: NodeId, kind: Kind) -> Option<Vec<Case>> {
        let node = self.graph.get(id);
        let mut cases = vec![Case {
            guards: Vec::new(),
            applied: vec![id],
        }];
        for alternatives in self.list_choices(&node, kind) {
            let mut choice_cases = Vec::new();
            for Alternative { guard, schemas } in alternatives {
                let mut alternative_cases = vec![Case {
                    guards: vec![guard],
                    applied: Vec::new(),
                }];
                for schema in schemas {
                    let nested_cases = self.enumerate_cases(schema, kind)?;
                    alternative_cases = self.combine_cases(&alternative_cases, &nested_cases)?;
                }
                choice_cases.append(&mut alternative_cases);
            }
            cases = self.combine_cases(&cases, &choice_cases)?;
        }
        Some(cases)
    }

    /// Returns the independent choices that decide which direct subschemas of `node` apply.
    fn list_choices(&mut self, node: &Node, kind: Kind) -> Vec<Vec<Alternative>> {
        let logic = &node.logic;
        let mut choices = vec![vec![Alternative {
            guard: Literal::TRUE,
            schemas: logic.all_of.clone(),
        }]];
        // Any subset of `anyOf` can match, so each branch is a separate choice. Exactly one branch
        // of `oneOf` matches, so its branches form a single choice.
        for &branch in &logic.any_of {
            choices.push(Alternative::for_condition(
                self.intern_valid(branch),
                vec![branch],
                vec![],
            ));
        }
        if !logic.one_of.is_empty() {
            let alternatives = logic.one_of.iter().map(|&branch| Alternative {
                guard: self.intern_valid(branch),
                schemas: vec![branch],
            });
            choices.push(alternatives.collect());
        }
        if let Some(conditional) = logic.conditional {
            choices.push(Alternative::for_condition(
                self.intern_valid(conditional.condition),
                vec![conditional.condition, conditional.then],
                vec![conditional.otherwise],
            ));
        }
        if kind == Kind::Object {
            for (key, &schema) in &node.object.dependent_schemas {
                choices.push(Alternative::for_condition(
                    self.intern_has_property(key),
                    vec![schema],
                    vec![],
                ));
            }
        }
        choices
    }

    /// Returns the Cartesian product of two lists, or `None` if it exceeds `MAX_CASES` or the
    /// budget.
    fn combine_cases(&mut self, left_cases: &[Case], right_cases: &[Case]) -> Option<Vec<Case>> {
        if left_cases.len() * right_cases.len() > MAX_CASES {
            return None;
        }
        let mut cases = Vec::new();
        for left in left_cases {
            cases.extend(right_cases.iter().map(|right| Case {
                guards: [&left.guards[..], &right.guards].concat(),
                applied: [&left.applied[..], &right.applied].concat(),
            }));
        }
        let step_count = cases
            .iter()
            .map(|case| STEPS_PER_CASE + case.applied.len())
            .sum();
        self.consume_budget(step_count).then_some(cases)
    }
}
