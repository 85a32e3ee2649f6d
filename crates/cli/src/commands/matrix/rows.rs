//! Describes the parts of a matrix row, for both the text table and the Markdown review. The text
//! is not yet escaped.
//!
//! `toolkeel matrix` compares two releases of a server by running each call in three combinations,
//! named `CLIENT_on_SERVER`: `old_on_new` is the old client's call to the new server. A *case* is a
//! call from the user's case file, and its *consumer* is the named client that makes it.
//!
//! A row is a *fixture* (a call that tests one kind of success or failure), and a cell is its
//! result for one combination of client and server. A *probe* reads the server's state before and
//! after the call.

use serde_json::Value;
use toolkeel_replay::{MatrixCell, MatrixRow};

/// Returns the cells of `row` in the order of the columns.
pub fn list_cells(row: &MatrixRow) -> [&MatrixCell; 3] {
    [&row.old_on_old, &row.old_on_new, &row.new_on_new]
}

/// Returns the name of the row's case or fixture, with its consumer if it has one.
pub fn describe_fixture(row: &MatrixRow) -> String {
    let name = row.name.as_deref().unwrap_or(row.fixture.name());
    match &row.consumer {
        Some(consumer) => format!("{name}, as {consumer}"),
        None => name.to_owned(),
    }
}

/// Returns the arguments of the row's call as JSON.
pub fn format_arguments(row: &MatrixRow) -> String {
    Value::from(row.arguments.clone()).to_string()
}

/// Returns the side effect in `cell`, or `None` if there was none or no probe could observe it.
pub fn get_observed_effect(cell: &MatrixCell) -> Option<&Value> {
    // `effect` is `{}` if the state did not change, and `None` if there is no probe.
    let is_empty = |effect: &Value| effect.as_object().is_some_and(|changes| changes.is_empty());
    cell.effect.as_ref().filter(|effect| !is_empty(effect))
}

/// Returns the outcome of one call, its error code, and whether it had a side effect.
pub fn describe_cell(cell: &MatrixCell) -> String {
    let mut text = cell.outcome.name().to_owned();
    if let Some(code) = &cell.code {
        text += &format!(" `{code}`");
    }
    if get_observed_effect(cell).is_some() {
        text += ", has an effect";
    } else if cell.effect.is_some() {
        text += ", no effect";
    }
    text
}
