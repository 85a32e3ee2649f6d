//! Moves the tool tables of `toolkeel.toml` along an adapter, so that a rename drops no guard.
//!
//! A *tool table* holds one tool's policy under the tool's name, including its *guards*:
//! restrictions such as scopes and redaction. An *adapter* maps the names of an approved catalog (a
//! *revision*) to those of another. A *bound* argument is one that the gateway fills in from an
//! attribute of the caller, such as its tenant.
//!
//! A server's *filter* ([`CatalogFilter`]) has its tool tables as well as its lists of included and
//! excluded tools. `live` is the catalog that the server lists now. A *step* of an adapter is one
//! edit of a call's arguments, such as moving one.

use toolkeel_contract::{Adapter, Catalog, CatalogFilter, RevisionHistory, TableMove};
use toolkeel_project::{ConfigEditor, Server};
use toolkeel_schema::translate::{Path, Step};

use crate::error::Error;

/// The result of [`move_tables`].
pub(super) struct MovedTables {
    /// The server's filter after the moves.
    pub filter: CatalogFilter,
    /// The moves, in the order in which they were applied.
    pub moves: Vec<TableMove>,
}

/// Moves each tool table of `server` to the names of `live`, in `editor`. `adapter` leads to `live`
/// from the revision at `old_index`.
pub(super) fn move_tables(
    editor: &mut ConfigEditor,
    server: &Server,
    history: &RevisionHistory,
    old_index: usize,
    adapter: &Adapter,
    live: &Catalog,
) -> Result<MovedTables, Error> {
    // The adapter starts from the old revision's names, so tables that are written for another
    // revision move to those names first.
    let mut moves = history.plan_table_moves(&server.catalog_filter, old_index);
    editor.move_tables(&server.catalog_filter, &moves);
    let old_filter = server.catalog_filter.with_moved_tables(&moves);
    validate_bindings(&old_filter, adapter)?;

    let adapter_moves = plan_adapter_moves(history, &old_filter, adapter, live);
    editor.move_tables(&old_filter, &adapter_moves);
    let filter = old_filter.with_moved_tables(&adapter_moves);
    moves.extend(adapter_moves);
    Ok(MovedTables { filter, moves })
}

/// Fails if `adapter` moves a bound argument into an object. Only a top-level argument can be
/// bound, so the caller would then control its value.
fn validate_bindings(filter: &CatalogFilter, adapter: &Adapter) -> Result<(), Error> {
    for (tool, policy) in &filter.tool_policies {
        for (argument, _) in policy.bindings() {
            let steps = &adapter.get_translation(tool).argument_steps;
            if let Some(new_path) = Step::map_path_forward(steps, &Path::default().child(argument))
                && new_path.keys().len() > 1
            {
                return Err(Error::usage(
                    format!(
                        "`{argument}` of `{tool}` is bound, and has moved to {new_path}, \
                         where `bind` cannot reach"
                    ),
                    "stay on this revision, or exclude the tool",
                ));
            }
        }
    }
    Ok(())
}

/// Returns the moves that take each table in `filter` to the names of `live`.
fn plan_adapter_moves(
    history: &RevisionHistory,
    filter: &CatalogFilter,
    adapter: &Adapter,
    live: &Catalog,
) -> Vec<TableMove> {
    // Reviewed adapters take precedence: after a rollback, they have renames that a diff may miss.
    let mut moves = history.plan_moves_to_catalog(filter, live);
    for derived_move in TableMove::plan_for_adapter(filter, adapter, live) {
        if moves
            .iter()
            .all(|planned| planned.old_name != derived_move.old_name)
        {
            moves.push(derived_move);
        }
    }
    moves
}
