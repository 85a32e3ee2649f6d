//! Moves a retired revision from the lock to the archive, and removes it from `toolkeel.toml`.
//!
//! A *revision* is an approved version of a server's catalog. The *lock* holds those that are
//! served, and the *archive* keeps a record of the retired ones. `toolkeel.toml` names a revision
//! by its *surface digest* (of every served field) or by its *contract digest* (of what a call
//! means), which several revisions can share. A *pin* is a digest that the server may match.
//!
//! A server's *filter* ([`CatalogFilter`]) has its tool tables as well as its lists of included and
//! excluded tools. A *tool table* is one tool's policy.

use toolkeel_contract::{CatalogFilter, Digest, RevisionHistory};
use toolkeel_platform::clock::today;
use toolkeel_project::{Archive, ArchivedRevision, ConfigEditor, Lock, Server, Transaction};

use crate::{deprecation_target::ResolvedTarget, error::Error, lookup::has_tool};

/// Retires the revision that `resolved` names, and writes all three files in one transaction.
pub(super) fn archive_revision(
    resolved: ResolvedTarget,
    mut editor: ConfigEditor,
    override_reason: Option<String>,
) -> Result<(), Error> {
    let ResolvedTarget {
        project,
        server: name,
        history,
        revision_index,
        ..
    } = resolved;
    let server = project.get_server(&name)?;
    let digests = history.revisions()[revision_index].digests;

    // A digest that a newer revision shares keeps its entries in `toolkeel.toml`.
    let retired_digests: Vec<_> = [digests.surface, digests.contract]
        .into_iter()
        .filter(|&digest| history.find_by_digest(digest) == Some(revision_index))
        .collect();
    editor.remove_revision(&retired_digests);
    update_tool_tables(
        &mut editor,
        &server.catalog_filter,
        &history,
        revision_index,
    );

    // The last pin stays, because without any pin, every catalog would be accepted.
    let mut pins = server.pins.clone();
    pins.retain(|pin| !retired_digests.contains(pin));
    if !pins.is_empty() && pins != server.pins {
        editor.set_pins(&pins);
    }

    let archived = build_archived_revision(server, history, revision_index, override_reason);
    let mut transaction = Transaction::begin(&project.root)?;
    Archive::stage_addition(&project, &mut transaction, &name, archived)?;
    editor.stage_write(&mut transaction)?;
    Lock::stage_revision_removal(&project, &mut transaction, &name, digests.surface)?;
    Ok(transaction.commit()?)
}

/// Moves or removes the tool tables (each tool's policy in `toolkeel.toml`) that use the names of
/// the revision at `retired_index`, because they would match nothing without it.
fn update_tool_tables(
    editor: &mut ConfigEditor,
    filter: &CatalogFilter,
    history: &RevisionHistory,
    retired_index: usize,
) {
    let moves = history.plan_table_moves(filter, history.newest_index());
    editor.move_tables(filter, &moves);

    for tool in filter.with_moved_tables(&moves).tool_policies.keys() {
        let is_in_revision = |index| has_tool(history.catalog(index), tool);
        let mut remaining_indices = history
            .active_indices()
            .filter(|&index| index != retired_index);
        if is_in_revision(retired_index) && !remaining_indices.any(is_in_revision) {
            editor.remove_tool_table(tool);
        }
    }
}

fn build_archived_revision(
    server: &Server,
    history: RevisionHistory,
    index: usize,
    override_reason: Option<String>,
) -> ArchivedRevision {
    let catalog = history.catalog(index).to_canonical().into();
    let adapters = history
        .adapters_from(index)
        .map(|(_, adapter)| adapter.to_json())
        .collect();
    let metadata = server
        .find_revision_metadata(&history, index)
        .map(|metadata| metadata.to_json());
    // The predecessor fixes this revision's position if it is restored to the history, which
    // happens while the adapters of an older revision still lead through it.
    let previous_revision = index.checked_sub(1).map(|previous_index| {
        history.revisions()[previous_index]
            .digests
            .surface
            .to_string()
    });

    // The policy digest appears in the `_meta` of results, so it is archived for later lookup.
    let filter = &server.catalog_filter;
    let tool_policies = history
        .filtered_by(filter)
        .list_enforced_policies(index, filter);
    ArchivedRevision {
        retired_on: today().to_string(),
        override_reason,
        previous_revision,
        metadata: metadata.unwrap_or_default(),
        policy_digest: Digest::from_json(&tool_policies).to_string(),
        tool_policies,
        adapters,
        catalog,
    }
}
