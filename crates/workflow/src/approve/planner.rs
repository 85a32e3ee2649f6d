//! Decides, server by server, what `approve` records. Poisoning, or a guard that matches nothing,
//! keeps a server out of the lock, and does not affect the other servers.
//!
//! *Poisoning* is an instruction to the model that an attacker has put into a server's catalog. A
//! *guard* is a restriction in `toolkeel.toml`, such as an exclusion or a scope in a *tool table*
//! (one tool's policy). A *reference* is a tool's name in a configuration file. It is *stale* if it
//! matches no tool, which is reported but does not block the approval.
//!
//! The *lock* holds each server's approved catalog, and the *live* catalog is what the server lists
//! now. To *move* a table is to rename it, or the names in it, after a rename on the server. An
//! *adapter* is a reviewed mapping between the names of two catalogs.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use toolkeel_contract::{
    Catalog, CatalogFilter, ChangeClass, Finding, Reference, Section, TableMove, check_pin,
    diff_server,
    rules::{catalog::TOOL_RENAMED, request::ARGUMENT_RENAMED, response::RESULT_FIELD_RENAMED},
};
use toolkeel_lint::references::{ServerCatalogs, check_references};
use toolkeel_platform::clock::today;
use toolkeel_project::{Archive, LOCK_FILE, Lock, Project, Server};
use toolkeel_report::{FailureThreshold, Report};

use super::proposal::Proposal;
use crate::{
    compare::{
        HealthCheck, ServerComparison, compare_servers, compare_with_source, report_unchecked,
    },
    context::Context,
    error::Error,
    guards::{
        CatalogOrigin, GuardedCatalog, describe_lookalikes, has_guards, merge_stale_references,
        remove_moved_references,
    },
    history_cache::HistoryCache,
    impact::CatalogChange,
    next_step::{POISONING_HELP, suggest_adapting_guards},
    observer::Notice,
    outcome::format_server_count,
};

/// What [`ApprovalPlanner`] has decided.
pub(super) struct PlannedApproval {
    /// The changes of all servers.
    pub report: Report,
    /// A finding for each server whose `pin` will not match the approved catalog.
    pub broken_pins: Vec<Finding>,
    /// The catalog to record for each server, or `None` to remove the server.
    pub catalogs: BTreeMap<String, Option<Catalog>>,
    /// The tool tables to move in each approved server.
    pub table_moves: BTreeMap<String, Vec<TableMove>>,
}

/// The state of one run of `approve` before anything is written.
pub(super) struct ApprovalPlanner<'a> {
    context: &'a Context,
    project: &'a Project,
    lock: &'a Lock,
    histories: HistoryCache<'a>,
    /// The only tool to approve, if the target names one.
    tool: Option<&'a str>,
    approval: PlannedApproval,
    /// The table moves of the servers that have not been reviewed yet.
    pending_moves: BTreeMap<&'a str, Vec<TableMove>>,
    stale_references: Vec<Finding>,
    has_poisoned_server: bool,
    /// The first server that has a guard which matches nothing.
    unguarded_server: Option<&'a str>,
}

impl<'a> ApprovalPlanner<'a> {
    /// Creates a planner that approves only `tool`, or every tool if it is `None`.
    pub fn new(
        context: &'a Context,
        project: &'a Project,
        lock: &'a Lock,
        archive: &'a Archive,
        tool: Option<&'a str>,
    ) -> Self {
        Self {
            context,
            project,
            lock,
            histories: HistoryCache::new(project, lock, archive),
            tool,
            approval: PlannedApproval {
                report: Report::new(FailureThreshold::Changes(ChangeClass::Patch)),
                broken_pins: Vec::new(),
                catalogs: BTreeMap::new(),
                table_moves: BTreeMap::new(),
            },
            pending_moves: BTreeMap::new(),
            stale_references: Vec::new(),
            has_poisoned_server: false,
            unguarded_server: None,
        }
    }

    /// Plans the approval of the servers in `names`. With a `source`, the first server's catalog is
    /// read from it, and no server is contacted.
    pub fn plan_servers(
        mut self,
        names: &[&'a str],
        source: Option<&str>,
    ) -> Result<PlannedApproval, Error> {
        let Self {
            context,
            project,
            lock,
            ..
        } = self;
        for &name in names {
            if !project.servers.contains_key(name) {
                self.plan_removal(name)?;
            }
        }

        let mut comparisons = if let (Some(source), Some(name)) = (source, names.first()) {
            vec![compare_with_source(context, project, lock, name, source)?]
        } else {
            compare_servers(
                context,
                project,
                lock,
                names,
                HealthCheck::Skip,
                &mut self.approval.report,
            )?
        };
        // Tables move before references are checked, so that a table's old name is not reported as
        // stale.
        let mut references = project.collect_references()?;
        for comparison in &mut comparisons {
            self.plan_table_moves(comparison, &mut references)?;
        }
        self.stale_references = self.find_stale_references(&references, &comparisons);
        for comparison in comparisons {
            self.review_server(comparison)?;
        }

        self.report_stale_references();
        let checked_count = names.len() - self.approval.report.unchecked_servers.len();
        self.approval.report.checked_summary = format_server_count(checked_count);
        self.approval.report.next_step = self.suggest_next_step();
        Ok(self.approval)
    }

    /// Plans the removal of a locked server that is no longer configured.
    fn plan_removal(&mut self, name: &'a str) -> Result<(), Error> {
        let mut findings = diff_server(name, self.lock.servers.get(name), None);
        self.add_impact(name, None, &mut findings)?;
        self.approval.report.findings.extend(findings);
        self.approval.catalogs.insert(name.to_owned(), None);
        Ok(())
    }

    /// Adds to `findings` the consumers (named callers) that each change affects.
    fn add_impact(
        &mut self,
        server: &'a str,
        new_catalog: Option<&Catalog>,
        findings: &mut [Finding],
    ) -> Result<(), Error> {
        let history = self.histories.get_history(server)?;
        let change = CatalogChange {
            server,
            history,
            new_catalog,
        };
        change.add_impact(
            self.context,
            self.project,
            findings,
            &mut self.approval.report,
        );
        Ok(())
    }

    /// Plans to move tool tables to the live catalog's names where existing adapters lead to them,
    /// and updates `comparison` and `references` as if the tables had moved.
    fn plan_table_moves(
        &mut self,
        comparison: &mut ServerComparison<'a>,
        references: &mut Vec<Reference>,
    ) -> Result<(), Error> {
        if comparison.locked.is_none() || comparison.server.adapters.is_empty() {
            return Ok(());
        }
        let history = self.histories.get_history(comparison.name)?;
        let mut moves = history.plan_moves_to_catalog(&comparison.filter, &comparison.live);
        if let Some(tool) = self.tool {
            moves.retain(|table_move| tool == table_move.old_name || tool == table_move.new_name);
        }
        if !moves.is_empty() {
            comparison.move_tables(self.context, &moves);
            remove_moved_references(references, self.project, comparison.name, &moves);
            self.pending_moves.insert(comparison.name, moves);
        }
        Ok(())
    }

    /// Returns the references that match no tool in the live catalogs, or that name a tool of a
    /// removed server. The only planned catalogs at this point are the removals.
    fn find_stale_references(
        &self,
        references: &[Reference],
        comparisons: &[ServerComparison<'_>],
    ) -> Vec<Finding> {
        let default_filter = CatalogFilter::default();
        let empty_catalog = Catalog::default();
        let mut servers: Vec<_> = comparisons
            .iter()
            .map(ServerComparison::as_server_catalogs)
            .collect();
        for name in self.approval.catalogs.keys() {
            if let Some(old) = self.lock.servers.get(name) {
                servers.push(ServerCatalogs {
                    name,
                    scope: &default_filter,
                    old,
                    new: &empty_catalog,
                    is_live: false,
                });
            }
        }
        let changes: Vec<_> = comparisons
            .iter()
            .flat_map(|comparison| &comparison.findings)
            .cloned()
            .collect();
        check_references(references, &servers, &changes)
    }

    /// Reports one server's changes, and plans to record them unless something blocks that.
    fn review_server(&mut self, mut comparison: ServerComparison<'a>) -> Result<(), Error> {
        let ServerComparison { name, server, .. } = comparison;
        let is_poisoned = self.add_blocking_findings(mem::take(&mut comparison.poisoning_errors));
        let filter = mem::take(&mut comparison.filter);
        // The approved tool may be the successor of another whose removal is not being approved, so
        // the guards are also checked against the whole live catalog.
        let live_catalog = self.tool.is_some().then(|| comparison.live.clone());

        let mut proposal = Proposal::build(comparison, self.tool)?;
        if self.lock.servers.contains_key(name) && !proposal.findings.is_empty() {
            self.add_impact(name, Some(&proposal.catalog), &mut proposal.findings)?;
        }
        let mut unmatched_guards =
            self.check_guards(name, &filter, live_catalog.as_ref(), &proposal.catalog)?;
        merge_stale_references(&mut unmatched_guards, &mut self.stale_references);
        let is_unguarded = self.add_blocking_findings(unmatched_guards);

        self.has_poisoned_server |= is_poisoned;
        if is_unguarded {
            self.unguarded_server.get_or_insert(name);
        }
        // `validate_catalog` rejects a catalog that contains a secret or is nested too deeply to be
        // read back from the lock.
        if is_poisoned || is_unguarded {
            self.approval.report.blocks_locking = true;
            self.approval.report.findings.extend(proposal.findings);
        } else if let Err(error) = Lock::validate_catalog(&proposal.catalog, &self.context.secrets)
        {
            report_unchecked(self.context, &mut self.approval.report, name, &error.into());
        } else {
            self.accept_proposal(name, server, proposal);
        }
        Ok(())
    }

    /// Adds `findings` to the report, and returns whether any of them is not suppressed.
    fn add_blocking_findings(&mut self, findings: Vec<Finding>) -> bool {
        !self
            .approval
            .report
            .add_findings(findings, &self.project.suppressions, today())
            .is_empty()
    }

    /// Returns the guards that match nothing in `live_catalog` or in `proposed_catalog`. If there
    /// are none, it warns about new tools that are named like guarded ones.
    fn check_guards(
        &mut self,
        server: &'a str,
        filter: &CatalogFilter,
        live_catalog: Option<&Catalog>,
        proposed_catalog: &Catalog,
    ) -> Result<Vec<Finding>, Error> {
        if !has_guards(filter) {
            return Ok(Vec::new());
        }
        let locked = self.lock.servers.get(server);
        let history = if locked.is_some() {
            Some(self.histories.get_history(server)?)
        } else {
            None
        };

        let mut findings = Vec::new();
        for catalog in live_catalog.into_iter().chain([proposed_catalog]) {
            let guarded_catalog = GuardedCatalog {
                server,
                filter,
                catalog,
                origin: CatalogOrigin::Server,
            };
            findings.extend(guarded_catalog.find_unmatched_guards(self.project, history));
        }
        // A guard that is unmatched in both catalogs is reported once.
        let mut finding_ids = BTreeSet::new();
        findings.retain(|finding| finding_ids.insert(finding.compute_id()));

        if findings.is_empty()
            && let Some(locked) = locked
        {
            let warnings = describe_lookalikes(server, filter, locked, proposed_catalog);
            self.approval.report.warnings.extend(warnings);
        }
        Ok(findings)
    }

    /// Plans to record `proposal`, unless the lock and the tool tables already match it.
    fn accept_proposal(&mut self, name: &str, server: &Server, proposal: Proposal) {
        // A pin is a digest in toolkeel.toml that the catalog must match. `approve` does not update
        // it, so a mismatch is reported and does not block the approval.
        let Proposal { catalog, findings } = proposal;
        self.approval
            .broken_pins
            .extend(check_pin(name, &catalog, &server.pins));
        self.approval.report.findings.extend(findings);

        let locked = self.lock.servers.get(name);
        for tool in locked
            .into_iter()
            .flat_map(|locked| locked.entries(Section::Tools).keys())
        {
            if !server.catalog_filter.includes_tool(tool) {
                self.context
                    .observer
                    .handle_notice(Notice::ToolFilteredOut { server: name, tool });
            }
        }

        if let Some(moves) = self.pending_moves.remove(name) {
            self.approval.table_moves.insert(name.to_owned(), moves);
        } else if locked.is_some_and(|locked| is_same_lock_entry(locked, &catalog)) {
            return;
        }
        self.approval
            .catalogs
            .insert(name.to_owned(), Some(catalog));
    }

    /// Adds the stale references to the report. If one tool is approved, only those are added that
    /// have the same subject as a reported change.
    fn report_stale_references(&mut self) {
        let report = &mut self.approval.report;
        let mut stale_references = mem::take(&mut self.stale_references);
        if self.tool.is_some() {
            stale_references.retain(|reference| {
                report
                    .findings
                    .iter()
                    .any(|finding| finding.subject == reference.subject)
            });
        }
        report.add_findings(stale_references, &self.project.suppressions, today());
    }

    fn suggest_next_step(&self) -> Option<String> {
        let findings = &self.approval.report.findings;
        if self.has_poisoned_server {
            Some(POISONING_HELP.to_owned())
        } else if let Some(server) = self.unguarded_server {
            Some(suggest_adapting_guards(self.context, server))
        } else if self.approval.catalogs.is_empty() {
            Some("Nothing to approve.".to_owned())
        } else if findings.is_empty() {
            Some(format!(
                "Only the schema notation or the tool filter differs from {LOCK_FILE}."
            ))
        } else {
            let server = findings
                .iter()
                .find(|finding| is_rename(finding))?
                .server
                .as_ref()?;
            let command = self.context.format_command(&["adapt", server]);
            Some(format!(
                "To keep old callers working, run {command} instead."
            ))
        }
    }
}

/// Returns whether recording `proposed` would change nothing. The surface digest covers every
/// served field, and the lock also records the protocol generation (MCP with or without a
/// handshake).
fn is_same_lock_entry(locked: &Catalog, proposed: &Catalog) -> bool {
    locked.compute_surface_digest() == proposed.compute_surface_digest()
        && locked.protocol_generation == proposed.protocol_generation
}

/// Returns whether `finding` is a rename, which an adapter can resolve.
fn is_rename(finding: &Finding) -> bool {
    [
        TOOL_RENAMED.id,
        ARGUMENT_RENAMED.id,
        RESULT_FIELD_RENAMED.id,
    ]
    .contains(&finding.rule.id)
}
