//! Decides whether an edit breaks callers, by searching for a witness.
//!
//! An edit is local to one pair, but a witness is a whole request or response. The *local literals*
//! that describe the affected values are therefore wrapped, edge by edge, in literals about the
//! enclosing values, up to the root. The validator then confirms what the solver finds.
//!
//! A *pair* is an old and a new subschema that describe the same part of a value. The *sender*
//! produces values and the *receiver* reads them: the sender has the old schema for a request, and
//! the new one for a response. A *witness* is a value that the sender may send, and that the
//! receiver rejects or misreads. A *literal* is a condition on a value, which an `intern_*` call
//! returns.

use std::rc::Rc;

use serde_json::Value;

use super::{
    Change, Compatibility, Facet,
    differ::SchemaDiffer,
    pair::{Edge, OldNew, ROOT_PAIR},
};
use crate::{
    UndecidedReason,
    solve::{Atom, Formula, Literal, SolveResult, Solver},
    types::Types,
    validator::Validator,
};

/// The maximum number of keys of a witness that are tested as the cause of its rejection.
const MAX_TESTED_KEYS: usize = 32;

/// What a whole value must do at the receiver, in addition to being *sendable*: valid for the
/// sender's schema, and with only the properties that it declares.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// The receiver rejects it at every level, so that no other union branch accepts it.
    Rejected,
    /// It satisfies this literal.
    Satisfies(Literal),
}

/// Whether each side's schema accepts a witness. `None` means that the schema does not compile.
struct WitnessValidity {
    for_sender: Option<bool>,
    for_receiver: Option<bool>,
}

/// Returns the literal "the value has one of `types`, and some selected child satisfies `local`".
/// `intern_all_children` selects the children: it returns "all of them satisfy this literal".
fn intern_some_child(
    solver: &mut Solver,
    types: Types,
    local: &[Literal],
    intern_all_children: impl FnOnce(&mut Solver, Literal) -> Literal,
) -> Literal {
    let satisfies_local = solver.intern_custom(Types::ALL, Formula::all(local.iter().copied()));
    let no_child_satisfies = intern_all_children(solver, !satisfies_local);
    solver.intern_custom(types, !no_child_satisfies)
}

impl SchemaDiffer<'_> {
    /// Searches for a whole value that the sender may send, that meets `goal`, and whose part at
    /// this pair satisfies `local`.
    fn solve_whole_value(
        &mut self,
        pair_index: usize,
        mut local: Vec<Literal>,
        goal: Goal,
    ) -> SolveResult {
        let mut must_be_rejected = goal == Goal::Rejected;
        for index in self.iter_ancestors(pair_index).collect::<Vec<_>>() {
            local.push(self.solver.intern_valid(self.get_sender(index)));
            if must_be_rejected {
                local.push(self.solver.intern_rejected(self.get_receiver(index)));
            }
            // The receiver never reads a value under a name that it has renamed.
            must_be_rejected &= !self.is_renamed_property(index);
            local = self.lift_to_parent(index, local);
        }

        local.extend(
            self.solver
                // `true` says that the value is a whole request or response.
                .intern_sendable(self.get_sender(ROOT_PAIR), true),
        );
        local.push(match goal {
            Goal::Rejected => Literal::TRUE,
            Goal::Satisfies(literal) => literal,
        });
        self.solver.solve(local)
    }

    /// Turns literals about the value of a pair into literals about the value of its parent.
    fn lift_to_parent(&mut self, pair_index: usize, mut local: Vec<Literal>) -> Vec<Literal> {
        let solver = &mut self.solver;
        let parent_literal = match &self.pairs[pair_index].edge {
            Edge::Root => return local,
            // A branch or a part describes the same value as its parent. Its *guard* is the literal
            // that selects the values to which it applies.
            Edge::Branch(branch_match) => {
                local.push(branch_match.get_guard());
                return local;
            }
            Edge::Part(guard) => {
                local.push(*guard);
                return local;
            }
            Edge::Property(names) => {
                let name = names.as_ref().into_sender(self.mode);
                intern_some_child(solver, Types::OBJECT, &local, |solver, literal| {
                    solver.intern_property(name, literal)
                })
            }
            Edge::OtherProperties(keys) => {
                intern_some_child(solver, Types::OBJECT, &local, |solver, literal| {
                    solver.intern_properties(Rc::clone(keys), literal)
                })
            }
            Edge::Item(index) => {
                intern_some_child(solver, Types::ARRAY, &local, |solver, literal| {
                    solver.intern_atom(Atom::Item(*index, literal))
                })
            }
            Edge::ItemsFrom(start_index) => {
                intern_some_child(solver, Types::ARRAY, &local, |solver, literal| {
                    solver.intern_every_item(*start_index, literal)
                })
            }
        };
        vec![parent_literal]
    }

    fn is_renamed_property(&self, pair_index: usize) -> bool {
        matches!(&self.pairs[pair_index].edge, Edge::Property(names) if names.is_changed())
    }

    /// Validates `value` against the sender's schema and against the receiver's.
    fn validate_witness(&mut self, value: &Value) -> WitnessValidity {
        let validators: &OldNew<_> = self.validators.get_or_insert_with(|| {
            self.schemas
                .map(|schema| Validator::new(&self.solver.graph, schema))
        });
        let (for_sender, for_receiver) = validators
            .as_ref()
            .map(|validator| validator.is_valid(value))
            .into_sender_and_receiver(self.mode);
        WitnessValidity {
            for_sender,
            for_receiver,
        }
    }

    /// Searches for a value that the receiver rejects because its part at this pair satisfies
    /// `local`.
    pub fn prove_rejection(&mut self, pair_index: usize, local: Vec<Literal>) -> Compatibility {
        // If the pair by itself has no such value, no whole value has one.
        let mut local_query = local.clone();
        local_query.push(self.solver.intern_valid(self.get_sender(pair_index)));
        local_query.push(self.solver.intern_rejected(self.get_receiver(pair_index)));
        let local_result = self.solver.solve(local_query);
        if local_result.is_unsat() {
            return Compatibility::Compatible;
        }

        match self.solve_whole_value(pair_index, local, Goal::Rejected) {
            SolveResult::Unsat => Compatibility::Compatible,
            SolveResult::Sat(sample) => self.confirm_rejection(pair_index, &sample.value),
            // The break is certain, and only another part of the value cannot be generated.
            SolveResult::Unknown(
                UndecidedReason::TooLarge
                | UndecidedReason::UnresolvedReference
                | UndecidedReason::Pattern,
            ) if local_result.is_sat() && self.has_no_logic_above(pair_index) => {
                Compatibility::BreakingWithoutWitness { is_rejected: true }
            }
            SolveResult::Unknown(reason) => Compatibility::Undecided(reason),
        }
    }

    /// Checks a witness with the validator. Below a renamed property, the receiver may accept it.
    fn confirm_rejection(&mut self, pair_index: usize, witness: &Value) -> Compatibility {
        let is_below_rename = self
            .iter_ancestors(pair_index)
            .any(|index| self.is_renamed_property(index));
        match self.validate_witness(witness) {
            WitnessValidity {
                for_sender: Some(true),
                for_receiver: Some(is_accepted),
            } if is_below_rename || !is_accepted => Compatibility::BreakingWithWitness {
                witness: witness.clone(),
                is_rejected: !is_accepted,
            },
            _ => Compatibility::Undecided(UndecidedReason::Unconfirmed),
        }
    }

    /// Searches for a value at this pair that the receiver's schema rejects as it is written,
    /// because of a keyword that the parser treats as a mistake.
    pub fn prove_rejection_as_written(&mut self, pair_index: usize) -> Option<Compatibility> {
        let result = self.solve_whole_value(pair_index, Vec::new(), Goal::Satisfies(Literal::TRUE));
        let SolveResult::Sat(sample) = result else {
            return None;
        };
        let is_valid = self
            .schemas
            .map(|schema| Validator::from_source(schema.source).is_valid(&sample.value));
        if is_valid.into_sender_and_receiver(self.mode) != (Some(true), Some(false)) {
            return None;
        }
        Some(Compatibility::BreakingWithWitness {
            witness: sample.value.clone(),
            is_rejected: true,
        })
    }

    /// Whether no ancestor of a pair has *logic*: a keyword such as `anyOf` or `not` that applies
    /// further schemas to the same value. Logic could accept a value that the pair rejects.
    pub fn has_no_logic_above(&self, pair_index: usize) -> bool {
        self.iter_ancestors(pair_index)
            .skip(1)
            .map(|index| self.get_nodes(index))
            .all(|nodes| !nodes.old.has_logic() && !nodes.new.has_logic())
    }

    /// Searches for a value whose object at this pair satisfies one of `conditions`, for an edit
    /// that affects such an object whether or not it is still valid.
    ///
    /// `conditions` go from the clearest witness to the most general. `is_rejected` says whether
    /// the edit makes the receiver reject the object, instead of misreading it.
    pub fn prove_object_is_sent(
        &mut self,
        pair_index: usize,
        conditions: &[Formula],
        is_rejected: bool,
    ) -> Compatibility {
        // A value that the receiver accepts shows a silent break best.
        let receiver_accepts = self.solver.intern_valid(self.get_receiver(ROOT_PAIR));
        let goals: &[Literal] = if is_rejected {
            &[Literal::TRUE]
        } else {
            &[receiver_accepts, Literal::TRUE]
        };

        let mut may_be_sent = false;
        for condition in conditions {
            let local = self.solver.intern_custom(Types::OBJECT, condition.clone());
            for &goal in goals {
                let result = self.solve_whole_value(pair_index, vec![local], Goal::Satisfies(goal));
                may_be_sent |= !result.is_unsat();
                if let SolveResult::Sat(sample) = result
                    && let validity = self.validate_witness(&sample.value)
                    && validity.for_sender == Some(true)
                {
                    return Compatibility::BreakingWithWitness {
                        witness: sample.value.clone(),
                        is_rejected: is_rejected && validity.for_receiver == Some(false),
                    };
                }
            }
        }
        if may_be_sent {
            Compatibility::BreakingWithoutWitness { is_rejected }
        } else {
            Compatibility::Compatible
        }
    }

    /// Whether the receiver may accept a value that satisfies `local` at this pair, and that the
    /// sender does not allow. A compatible edit for which that is false has no effect at all. The
    /// enclosing pair is checked too, because another union branch may already allow the value.
    pub fn accepts_new_values(&mut self, pair_index: usize, mut local: Vec<Literal>) -> bool {
        for index in [pair_index, self.find_enclosing_pair(pair_index)] {
            local.push(self.solver.intern_valid(self.get_receiver(index)));
            local.push(!self.solver.intern_valid(self.get_sender(index)));
        }
        !self.solver.solve(local).is_unsat()
    }

    /// Runs the *closing proof*, the last check of a comparison: that the receiver accepts every
    /// value of the sender. It checks each pair that has no break yet, from the deepest one up to
    /// the root, and reports any break that the traversal did not locate.
    pub fn run_closing_proof(&mut self) {
        for pair_index in (0..self.pairs.len()).rev() {
            let pair = &self.pairs[pair_index];
            // An *in-place* pair, such as a union branch, describes the same value as its parent,
            // and is checked as a part of it.
            if pair.has_reported_break
                || pair.edge.is_in_place()
                || !self.has_constraint_change(pair_index)
            {
                continue;
            }

            let is_root = pair_index == ROOT_PAIR;
            let mut query = self
                .solver
                .intern_sendable(self.get_sender(pair_index), is_root)
                .to_vec();
            query.push(self.solver.intern_rejected(self.get_receiver(pair_index)));
            if self.solver.solve(query).is_unsat() {
                continue;
            }

            let compatibility = self.prove_rejection(pair_index, Vec::new());
            if !compatibility.is_compatible() {
                self.report_other_constraint(pair_index, String::new(), compatibility);
            }
        }
    }

    /// Whether the edits are all compatible only because the sender's schema accepts no value,
    /// which is a mistake in that schema.
    pub fn is_vacuously_compatible(&mut self) -> bool {
        let sender_accepts = self.solver.intern_valid(self.get_sender(ROOT_PAIR));
        !self.pairs[ROOT_PAIR].has_reported_break
            && self.has_constraint_change(ROOT_PAIR)
            && self.solver.solve(vec![sender_accepts]).is_unsat()
    }

    /// Reports a [`Facet::Other`] edit, at the property that makes its witness invalid if there is
    /// exactly one.
    pub fn report_other_constraint(
        &mut self,
        pair_index: usize,
        summary: String,
        compatibility: Compatibility,
    ) {
        let property = match &compatibility {
            Compatibility::BreakingWithWitness { witness, .. } => {
                self.find_failing_property(pair_index, witness)
            }
            _ => None,
        };
        let change = Change::from_constraint(Facet::Other, summary);
        self.report_edit_at(pair_index, property.as_deref(), change, compatibility);
    }

    /// Returns the only property whose removal makes the receiver accept the part of `witness` that
    /// this pair describes.
    fn find_failing_property(&mut self, pair_index: usize, witness: &Value) -> Option<String> {
        let members = witness
            .pointer(&self.format_path(pair_index))?
            .as_object()?;
        let receiver_accepts = !self.solver.intern_rejected(self.get_receiver(pair_index));
        let mut failing_keys = members.keys().take(MAX_TESTED_KEYS).filter(|key| {
            let mut remaining_members = members.clone();
            remaining_members.remove(*key);
            self.solver
                .is_satisfied(receiver_accepts, &remaining_members.into())
        });
        let first_key = failing_keys.next()?;
        failing_keys.next().is_none().then(|| first_key.clone())
    }
}
