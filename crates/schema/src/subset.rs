//! Single solver queries: whether one schema includes another, and a sample value for a schema.
//!
//! The *solver* searches for a value that satisfies a *query*: a list of conditions, such as the
//! "this schema accepts it" that `intern_valid` returns. The *validator* is an independent library,
//! which must confirm each value that the solver finds.

use serde_json::Value;

use crate::{
    ParseError, SchemaMode, UndecidedReason,
    graph::Graph,
    parse::parse_schema,
    solve::{SolveResult, Solver},
    validator::Validator,
};

/// The result of [`check_subset`].
#[derive(Clone, Debug, PartialEq)]
pub enum Inclusion {
    /// The second schema accepts every value that the first one accepts.
    Subset,
    /// The first schema accepts this value, and the second one rejects it.
    Witness(Value),
    /// Inclusion could be neither proved nor disproved.
    Undecided(UndecidedReason),
}

/// Checks whether `second` accepts every value that `first` accepts, as standard JSON Schema. It
/// searches for a counterexample, so an unsatisfiable query proves inclusion.
///
/// # Errors
/// Returns the index of the schema that cannot be parsed (0 or 1), and the reason.
pub fn check_subset(first: &Value, second: &Value) -> Result<Inclusion, (usize, ParseError)> {
    let mode = SchemaMode::Standard;
    let mut graph = Graph::new();
    let first = parse_schema(&mut graph, first, mode).map_err(|error| (0, error))?;
    let second = parse_schema(&mut graph, second, mode).map_err(|error| (1, error))?;
    let mut solver =
        Solver::new(graph, &[first.root, second.root], mode).map_err(|error| (0, error))?;

    let query = vec![
        solver.intern_valid(first.root),
        !solver.intern_valid(second.root),
    ];
    let sample = match solver.solve(query) {
        SolveResult::Unsat => return Ok(Inclusion::Subset),
        SolveResult::Unknown(reason) => return Ok(Inclusion::Undecided(reason)),
        SolveResult::Sat(sample) => sample,
    };

    let is_valid = |schema| Validator::new(&solver.graph, schema).is_valid(&sample.value);
    if is_valid(first) == Some(true) && is_valid(second) == Some(false) {
        Ok(Inclusion::Witness(sample.value.clone()))
    } else {
        Ok(Inclusion::Undecided(UndecidedReason::Unconfirmed))
    }
}

/// Generates a small value that `schema` accepts. Returns `None` if the solver finds none, or if
/// the validator does not confirm it. Callers use it as an example call or result.
pub fn generate_sample(schema: &Value, mode: SchemaMode) -> Option<Value> {
    let mut graph = Graph::new();
    let schema = parse_schema(&mut graph, schema, mode).ok()?;
    let mut solver = Solver::new(graph, &[], mode).ok()?;

    let query = vec![solver.intern_valid(schema.root)];
    let SolveResult::Sat(sample) = solver.solve(query) else {
        return None;
    };
    let is_confirmed = Validator::new(&solver.graph, schema).is_valid(&sample.value)?;
    is_confirmed.then(|| sample.value.clone())
}
