//! Derives the adapter for `adapt`, verifies it, and prepares the edits that record it.
//!
//! An *adapter* translates calls from an approved catalog (a *revision*) to the *live* catalog,
//! which the server lists now. A *tool table* is one tool's policy in `toolkeel.toml`, and a
//! *guard* is a restriction such as a scope or an exclusion. Guards and *references* (tool names in
//! configuration files) match by name, so a rename can disable them without any error.
//!
//! An adapter consists of *steps*, each of which edits the arguments or the result, as by moving a
//! field. A server's *filter* ([`CatalogFilter`]) has its tool tables as well as its lists of
//! included and excluded tools. A revision's *surface* digest covers every served field, and its
//! *contract* digest covers only what a call means.

use toolkeel_contract::{
    Adapter, AdapterCoverage, Catalog, CatalogFilter, Digest, Digests, Finding, Revision,
    RevisionHistory, diff_with_renames,
};
use toolkeel_lint::references::{ServerCatalogs, check_references};
use toolkeel_platform::clock::today;
use toolkeel_project::{ConfigEditor, Project, Server};
use toolkeel_report::{Report, pluralize};

use super::{
    AdaptOptions,
    tables::{MovedTables, move_tables},
};
use crate::{
    compare::assign_server,
    context::Context,
    error::Error,
    guards::{
        CatalogOrigin, GuardedCatalog, TableChange, list_table_changes, merge_stale_references,
    },
    impact::CatalogChange,
    lookup::has_tool,
    next_step::suggest_correcting_guards,
    sources::mask_catalog,
};

/// A verified adapter.
pub(super) struct PlannedAdapter {
    /// The adapter.
    pub adapter: Adapter,
    /// The breaking changes that it resolves, and those that remain.
    pub coverage: AdapterCoverage,
    /// The edits that record it, or `None` if everything is recorded already.
    pub edits: Option<PlannedEdits>,
}

/// The edits of `toolkeel.toml` and of the lock, which are not yet written.
pub(super) struct PlannedEdits {
    /// `toolkeel.toml` with every edit made in memory.
    pub editor: ConfigEditor,
    /// The catalog to record in the lock.
    pub catalog: Catalog,
    /// The surface digest of `catalog`.
    pub revision: Digest,
    /// The edits of tool tables, for the user to review.
    pub table_changes: Vec<TableChange>,
}

/// Plans the adapter from one locked revision of a server to its live catalog.
pub(super) struct AdapterPlanner<'a> {
    context: &'a Context,
    project: &'a Project,
    name: &'a str,
    renames: &'a [(String, String)],
    server: &'a Server,
    history: &'a RevisionHistory,
    /// The index of the revision that the adapter starts from.
    old_index: usize,
    /// The catalog of that revision, filtered and with secrets masked.
    old_catalog: Catalog,
}

impl<'a> AdapterPlanner<'a> {
    /// Creates a planner, and chooses the revision that the adapter to `live` starts from.
    pub fn new(
        context: &'a Context,
        project: &'a Project,
        options: &AdaptOptions<'a>,
        server: &'a Server,
        history: &'a RevisionHistory,
        live: &Catalog,
    ) -> Self {
        let old_index = select_old_revision(history, live);
        let old_catalog = history.revisions()[old_index]
            .catalog
            .clone()
            .filtered_by(&server.catalog_filter);
        Self {
            context,
            project,
            name: options.server,
            renames: options.renames,
            server,
            history,
            old_index,
            old_catalog: mask_catalog(old_catalog, &context.secrets),
        }
    }

    fn old_revision(&self) -> &'a Revision {
        &self.history.revisions()[self.old_index]
    }

    /// Plans the adapter to `live`, and adds the changes to `report`. Returns `None`, with the
    /// reason in `report`, if the adapter is unsound or a guard would match nothing.
    pub fn plan_adapter(
        &self,
        live: Catalog,
        report: &mut Report,
    ) -> Result<Option<PlannedAdapter>, Error> {
        let mut editor = ConfigEditor::new(self.project, self.name)?;
        validate_renames(self.renames, &self.old_catalog, &live)?;
        let derived_adapter = Adapter::derive_from_findings(
            &self.old_catalog,
            &live,
            &self.diff_with(&live),
            self.renames,
        );
        let MovedTables { filter, moves } = move_tables(
            &mut editor,
            self.server,
            self.history,
            self.old_index,
            &derived_adapter,
            &live,
        )?;

        // The tool policies are part of the catalog, so it is compared again with the moved tables.
        let catalog = live.filtered_by(&filter).with_policies(&filter);
        let mut findings = self.diff_with(&catalog);
        let digests = catalog.compute_digests();
        // An adapter in toolkeel.toml may have the user's edits, so it takes precedence over the
        // derived one.
        let configured_adapter = self.find_configured_adapter(digests);
        let adapter = configured_adapter.cloned().unwrap_or(Adapter {
            from: self.old_revision().digests.surface,
            to: digests.surface,
            ..derived_adapter
        });
        if !self.verify_adapter(&adapter, &catalog, report) {
            return Ok(None);
        }

        let mut coverage = adapter.compute_coverage(&self.old_catalog, &catalog, &findings);
        let mut stale_references = self.find_stale_references(&filter, &catalog, &findings)?;
        if !self.verify_guards(&filter, &catalog, &mut stale_references, report) {
            report.findings.extend(findings);
            return Ok(None);
        }
        self.add_impact(&catalog, [&mut findings, &mut coverage.unresolved], report);
        report.findings.extend(findings);
        report.add_findings(stale_references, &self.project.suppressions, today());
        report.checked_summary = pluralize(1, "server");

        let is_new_revision =
            digests != self.history.revisions()[self.history.newest_index()].digests;
        let is_new_adapter = configured_adapter.is_none() && !adapter.tools.is_empty();
        let has_moved_tables = filter.tool_policies != self.server.catalog_filter.tool_policies;
        if !is_new_revision && !is_new_adapter && !has_moved_tables {
            report.next_step = Some("Nothing to record.".to_owned());
            return Ok(Some(PlannedAdapter {
                adapter,
                coverage,
                edits: None,
            }));
        }

        if is_new_adapter {
            editor.add_adapter(&adapter);
        }
        self.add_pin(&mut editor, digests);
        let table_changes = list_table_changes(self.name, &moves);
        let edits = PlannedEdits {
            editor,
            catalog,
            revision: digests.surface,
            table_changes,
        };
        Ok(Some(PlannedAdapter {
            adapter,
            coverage,
            edits: Some(edits),
        }))
    }

    fn diff_with(&self, new_catalog: &Catalog) -> Vec<Finding> {
        assign_server(
            diff_with_renames(&self.old_catalog, new_catalog, self.renames),
            self.name,
        )
    }

    /// Returns the adapter in `toolkeel.toml` from the old revision to `new_digests`, if any.
    fn find_configured_adapter(&self, new_digests: Digests) -> Option<&'a Adapter> {
        let old_digests = self.old_revision().digests;
        self.server
            .adapters
            .iter()
            .find(|adapter| old_digests.contains(adapter.from) && new_digests.contains(adapter.to))
    }

    /// Returns whether the steps of `adapter` are sound, and adds the errors to `report` if not.
    fn verify_adapter(
        &self,
        adapter: &Adapter,
        new_catalog: &Catalog,
        report: &mut Report,
    ) -> bool {
        let errors = adapter.validate_steps(&self.old_revision().catalog, new_catalog);
        if errors.is_empty() {
            return true;
        }
        report.findings.extend(assign_server(errors, self.name));
        report.next_step = Some(
            "Correct the adapter in toolkeel.toml, or delete it, and run this again.".to_owned(),
        );
        false
    }

    /// Returns whether every guard matches `catalog`. Those that do not are added to `report`, and
    /// are removed from `stale_references`.
    fn verify_guards(
        &self,
        filter: &CatalogFilter,
        catalog: &Catalog,
        stale_references: &mut Vec<Finding>,
        report: &mut Report,
    ) -> bool {
        let guarded_catalog = GuardedCatalog {
            server: self.name,
            filter,
            catalog,
            origin: CatalogOrigin::Server,
        };
        let mut unmatched_guards =
            guarded_catalog.find_unmatched_guards(self.project, Some(self.history));
        merge_stale_references(&mut unmatched_guards, stale_references);
        // `add_findings` returns the findings that are not suppressed.
        if report
            .add_findings(unmatched_guards, &self.project.suppressions, today())
            .is_empty()
        {
            return true;
        }
        report.blocks_locking = true;
        report.next_step = Some(suggest_correcting_guards("add `--rename OLD=NEW`"));
        false
    }

    /// Returns the references that `changes` make stale. Of those in `toolkeel.toml`, only the tool
    /// tables and the exclusions that remain in `filter` are checked.
    fn find_stale_references(
        &self,
        filter: &CatalogFilter,
        new_catalog: &Catalog,
        changes: &[Finding],
    ) -> Result<Vec<Finding>, Error> {
        let mut references = self.project.collect_references()?;
        references.retain(|reference| {
            !self.project.is_in_config_file(&reference.location)
                || filter.tool_policies.contains_key(&reference.text)
                || filter.exclude_tools.contains(&reference.text)
        });
        let server = ServerCatalogs {
            name: self.name,
            scope: filter,
            old: &self.old_catalog,
            new: new_catalog,
            is_live: true,
        };
        Ok(check_references(&references, &[server], changes))
    }

    /// Adds the affected consumers (named callers) to the findings in each of `finding_lists`.
    fn add_impact(
        &self,
        new_catalog: &Catalog,
        finding_lists: [&mut Vec<Finding>; 2],
        report: &mut Report,
    ) {
        // Impact is computed from the newest revision of a history, which must be the old revision.
        let old_revision_alone;
        let history = if self.old_index == self.history.newest_index() {
            self.history
        } else {
            old_revision_alone = RevisionHistory::new(Vec::new(), self.old_revision().clone(), []);
            &old_revision_alone
        };
        let change = CatalogChange {
            server: self.name,
            history,
            new_catalog: Some(new_catalog),
        };
        for findings in finding_lists {
            change.add_impact(self.context, self.project, findings, report);
        }
    }

    /// Adds a pin (a digest that the server may match) for the new revision, of the same kind as
    /// the old revision's. The old pin stays, so that the server can be deployed later, or rolled
    /// back.
    fn add_pin(&self, editor: &mut ConfigEditor, new_digests: Digests) {
        let pins = &self.server.pins;
        if pins.iter().any(|&pin| new_digests.contains(pin)) {
            return;
        }
        let pins_surface = pins.contains(&self.old_revision().digests.surface);
        let new_pin = if pins_surface {
            new_digests.surface
        } else {
            new_digests.contract
        };
        // `set_pins` does nothing for a server without a `pin` key, which so remains unpinned.
        editor.set_pins(&[&pins[..], &[new_pin]].concat());
    }
}

/// Returns the index of the revision that the adapter starts from. That is the newest, unless
/// `approve` has already recorded `live` and the revision before it still has no adapter.
fn select_old_revision(history: &RevisionHistory, live: &Catalog) -> usize {
    let newest_index = history.newest_index();
    if history.find_by_digest(live.compute_surface_digest()) == Some(newest_index)
        && let Some(previous_index) = history.active_indices().rev().nth(1)
        && history.adapters_from(previous_index).next().is_none()
    {
        return previous_index;
    }
    newest_index
}

/// Fails unless each rename maps a tool that only `old` has to a tool that `live` has.
fn validate_renames(
    renames: &[(String, String)],
    old: &Catalog,
    live: &Catalog,
) -> Result<(), Error> {
    for (old_name, new_name) in renames {
        let is_removed = has_tool(old, old_name) && !has_tool(live, old_name);
        if !is_removed || !has_tool(live, new_name) {
            return Err(Error::usage(
                format!(
                    "`--rename {old_name}={new_name}` requires OLD to be a locked tool that the \
                     server no longer has, and NEW to be a tool of the server"
                ),
                "`toolkeel check SERVER` lists the tools that were removed and added",
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_catalog;

    fn build_catalog_with_tools(names: &[&str]) -> Catalog {
        let tools = names
            .iter()
            .map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        build_catalog(tools.collect())
    }

    /// Builds a history with `search` at index 0, and `find` in the newest revision at index 1.
    fn build_history() -> RevisionHistory {
        let older = vec![build_catalog_with_tools(&["search"]).into()];
        RevisionHistory::new(older, build_catalog_with_tools(&["find"]).into(), [])
    }

    fn is_valid_rename(live_tools: &[&str]) -> bool {
        let renames = [("search".to_owned(), "find".to_owned())];
        let old = build_catalog_with_tools(&["search"]);
        validate_renames(&renames, &old, &build_catalog_with_tools(live_tools)).is_ok()
    }

    #[test]
    fn adapter_to_an_unapproved_catalog_starts_from_the_newest_revision() {
        let live = build_catalog_with_tools(&["query"]);
        assert_eq!(select_old_revision(&build_history(), &live), 1);
    }

    #[test]
    fn adapter_to_the_newest_revision_starts_from_the_previous_one() {
        let live = build_catalog_with_tools(&["find"]);
        assert_eq!(select_old_revision(&build_history(), &live), 0);
    }

    #[test]
    fn rename_from_a_removed_tool_to_a_live_tool_is_valid() {
        assert!(is_valid_rename(&["find"]));
    }

    #[test]
    fn rename_of_a_tool_that_the_server_still_has_is_invalid() {
        assert!(!is_valid_rename(&["search", "find"]));
    }

    #[test]
    fn rename_to_a_tool_that_the_server_does_not_have_is_invalid() {
        assert!(!is_valid_rename(&["query"]));
    }
}
