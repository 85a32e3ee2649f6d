//! Finds the references and guards that match no tool. A *reference* is a tool's name in a
//! configuration file or in an agent's file.
//!
//! A reference that matches no tool is *stale*. A *guard* is a restriction in `toolkeel.toml`, such
//! as a scope or an exclusion, which protects nothing if it is unmatched. The *base lock* is
//! `toolkeel.lock` at the git revision that `--base` names.

use std::collections::BTreeSet;

use toolkeel_contract::{Catalog, CatalogFilter, Finding, Reference, ReferenceKind};
use toolkeel_lint::references::{ServerCatalogs, check_references};
use toolkeel_project::{Lock, Project};

use super::base::BaseComparison;
use crate::{
    compare::ServerComparison,
    error::Error,
    guards::{CatalogOrigin, GuardedCatalog, has_guards, merge_stale_references},
    history_cache::HistoryCache,
    lookup::has_tool,
};

/// The catalog of a locked server that was not contacted.
pub(super) struct OfflineCatalog<'a> {
    /// The server's name.
    pub name: &'a str,
    /// The locked catalog with the current policies. It is empty if the server was removed.
    pub catalog: Catalog,
}

/// Returns the project's references, without the `include_tools` entries that name a tool of an
/// older revision. Those are not stale, because the revision is served only while they remain.
pub(super) fn collect_references(project: &Project, lock: &Lock) -> Result<Vec<Reference>, Error> {
    let is_in_older_revision = |tool: &str| {
        let mut revisions = lock
            .servers
            .keys()
            .flat_map(|server| lock.get_older_revisions(server));
        revisions.any(|revision| has_tool(&revision.catalog, tool))
    };
    let mut references = project.collect_references()?;
    references.retain(|reference| {
        let is_included_tool = reference.kind == ReferenceKind::Allow
            && project.is_in_config_file(&reference.location);
        !(is_included_tool && is_in_older_revision(&reference.text))
    });
    Ok(references)
}

/// The references of a project, and every catalog that they are checked against.
pub(super) struct ReferenceCheck<'a, 'project> {
    /// The project.
    pub project: &'a Project,
    /// The current lock.
    pub lock: &'a Lock,
    /// The references to check.
    pub references: &'a [Reference],
    /// The servers that were contacted.
    pub comparisons: &'a [ServerComparison<'project>],
    /// The locked servers that were not contacted.
    pub offline_catalogs: &'a [OfflineCatalog<'project>],
    /// The changes since the base lock. It is empty without `--base`.
    pub base_comparison: &'a BaseComparison<'a>,
}

impl<'project> ReferenceCheck<'_, 'project> {
    /// Returns the stale references, and then the unmatched guards. `changes` are the findings so
    /// far, from which a renamed tool's new name is taken.
    pub fn find_unmatched_names(
        &self,
        histories: &mut HistoryCache<'project>,
        changes: &[Finding],
    ) -> Result<Vec<Finding>, Error> {
        let mut unmatched_guards = self.find_unmatched_guards(histories)?;
        let mut findings = self.find_stale_references(changes);
        merge_stale_references(&mut unmatched_guards, &mut findings);
        findings.extend(unmatched_guards);
        Ok(findings)
    }

    fn find_unmatched_guards(
        &self,
        histories: &mut HistoryCache<'project>,
    ) -> Result<Vec<Finding>, Error> {
        let live_catalogs = self
            .comparisons
            .iter()
            .map(|comparison| (comparison.name, &comparison.live, CatalogOrigin::Server));
        let locked_catalogs = self
            .offline_catalogs
            .iter()
            .map(|offline| (offline.name, &offline.catalog, CatalogOrigin::Lock));

        let mut findings = Vec::new();
        for (name, catalog, origin) in live_catalogs.chain(locked_catalogs) {
            if let Some(server) = self.project.servers.get(name)
                && has_guards(&server.catalog_filter)
            {
                let history = histories.get_history(name)?;
                let guarded_catalog = GuardedCatalog {
                    server: name,
                    filter: &server.catalog_filter,
                    catalog,
                    origin,
                };
                findings.extend(guarded_catalog.find_unmatched_guards(self.project, Some(history)));
            }
        }
        Ok(findings)
    }

    /// Returns the references that became stale since the base lock, and then the other stale ones.
    fn find_stale_references(&self, changes: &[Finding]) -> Vec<Finding> {
        let default_filter = CatalogFilter::default();
        let empty_catalog = Catalog::default();
        // `scope` is the tool filter, and not a permission. With `is_live: false`, an excluded tool
        // is assumed to exist, because a lock does not record it.
        let pair_locked_catalogs = |name, old, new| ServerCatalogs {
            name,
            scope: self
                .project
                .servers
                .get(name)
                .map_or(&default_filter, |server| &server.catalog_filter),
            old,
            new,
            is_live: false,
        };

        let mut base_servers = Vec::new();
        for &(name, old) in &self.base_comparison.base_catalogs {
            let new = self.lock.servers.get(name).unwrap_or(&empty_catalog);
            base_servers.push(pair_locked_catalogs(name, old, new));
        }
        let mut current_servers = Vec::new();
        for offline in self.offline_catalogs {
            if let Some(locked) = self.lock.servers.get(offline.name) {
                current_servers.push(pair_locked_catalogs(offline.name, locked, &offline.catalog));
            }
        }
        current_servers.extend(
            self.comparisons
                .iter()
                .map(ServerComparison::as_server_catalogs),
        );

        // A reference can be stale in both comparisons, and is reported only for the first.
        let to_key = |finding: &Finding| (finding.location.clone(), finding.subject.clone());
        let mut findings = check_references(
            self.references,
            &base_servers,
            &self.base_comparison.findings,
        );
        let reported_keys: BTreeSet<_> = findings.iter().map(to_key).collect();
        for finding in check_references(self.references, &current_servers, changes) {
            if !reported_keys.contains(&to_key(&finding)) {
                findings.push(finding);
            }
        }
        findings
    }
}
