//! `check`: compares the servers with the lock, and verifies the adapters, pins, guards and
//! references that depend on it. It writes nothing.
//!
//! The *lock* holds each server's approved catalogs (its *revisions*), and *drift* is a difference
//! between the newest and what the server lists now. An *adapter* translates between revisions, and
//! a *pin* is a digest that the catalog must match. *Guards* (restrictions on tools) and
//! *references* (tool names in configuration files) must each match a tool.
//!
//! The *live* catalog is what a server lists now. *Poisoning* is an attacker's instruction to the
//! model in a catalog. A *suppression* is an entry in `toolkeel.toml` that accepts one reviewed
//! *finding* (a reported change or problem) until an optional expiry date. The *base lock* is
//! `toolkeel.lock` at the git revision that `--base` names.

mod base;
mod references;
mod versions;

use std::collections::BTreeSet;

use toolkeel_contract::{
    Catalog, ChangeClass, Finding, RevisionHistory, check_pin, diff_server,
    wrapper::{HEALTH_TOOL, check_staleness, parse_health_report},
};
use toolkeel_platform::clock::today;
use toolkeel_project::{Archive, Error as ProjectError, Lock, Project};
use toolkeel_report::{FailureThreshold, Report, UncheckedServer};

use self::{
    base::{BaseComparison, BaseLock},
    references::{OfflineCatalog, ReferenceCheck, collect_references},
    versions::{check_versions, has_version_settings},
};
use crate::{
    compare::{
        HealthCheck, ServerComparison, assign_server, compare_servers, find_poisoning_errors,
    },
    context::Context,
    error::Error,
    history_cache::HistoryCache,
    impact::CatalogChange,
    lookup::{build_unknown_server_error, is_selected},
    next_step::suggest_next_step,
    outcome::{FindingReport, format_server_count},
    sources::mask_catalog,
};

/// What to check.
pub struct CheckOptions<'a> {
    /// The servers to check. An empty list selects all.
    pub servers: &'a [String],
    /// The servers to list as unchecked without contacting them.
    pub skipped_servers: &'a [String],
    /// The lowest class of change that fails the check.
    pub fail_on: ChangeClass,
    /// Whether to start no server, and to verify only the project's files.
    pub is_offline: bool,
    /// A git revision. The changes that the lock has approved since then are reported too.
    pub base_revision: Option<&'a str>,
}

/// Checks the project's servers against its lock.
pub fn check_project(
    context: &Context,
    options: &CheckOptions<'_>,
) -> Result<FindingReport, Error> {
    let project = context.load_project()?;
    let lock = Lock::read(&project)?;
    let archive = Archive::read(&project)?;
    let base = options
        .base_revision
        .map(|revision| BaseLock::read(&project, revision))
        .transpose()?;
    let names = select_servers(options, &project, &lock, base.as_ref())?;
    let references = collect_references(&project, &lock)?;

    let mut checker = Checker {
        context,
        options,
        project: &project,
        lock: &lock,
        histories: HistoryCache::new(&project, &lock, &archive),
        report: Report::new(FailureThreshold::Changes(options.fail_on)),
        findings: Vec::new(),
        offline_catalogs: Vec::new(),
    };
    let comparisons = checker.check_servers(&names)?;
    let Checker {
        mut histories,
        mut report,
        mut findings,
        offline_catalogs,
        ..
    } = checker;

    let base_comparison = match &base {
        Some(base) => base.compare_with(context, &project, &lock, &archive, &names, &mut report)?,
        None => BaseComparison::default(),
    };
    let reference_check = ReferenceCheck {
        project: &project,
        lock: &lock,
        references: &references,
        comparisons: &comparisons,
        offline_catalogs: &offline_catalogs,
        base_comparison: &base_comparison,
    };
    findings.extend(reference_check.find_unmatched_names(&mut histories, &findings)?);

    report.checked_summary =
        summarize_checked(options, names.len() - report.unchecked_servers.len());
    report.add_findings(findings, &project.suppressions, today());
    report.next_step = suggest_next_step(context, &report);
    if let Some(revision) = options.base_revision {
        base_comparison.add_to_report(&project, revision, &mut report);
    }

    // A suppression is unused only if every finding has been computed.
    if !options.is_offline && options.servers.is_empty() && report.unchecked_servers.is_empty() {
        report.warn_about_unused_suppressions(&project.suppressions);
    }
    Ok(FindingReport {
        report,
        project,
        source_file: None,
    })
}

/// Returns the selected servers among those in the configuration, the lock and the base lock.
fn select_servers<'a>(
    options: &CheckOptions<'_>,
    project: &'a Project,
    lock: &'a Lock,
    base: Option<&'a BaseLock<'_>>,
) -> Result<Vec<&'a str>, Error> {
    let base_names = base.into_iter().flat_map(|base| base.lock.servers.keys());
    let all_names: BTreeSet<_> = project
        .servers
        .keys()
        .chain(lock.servers.keys())
        .chain(base_names)
        .map(String::as_str)
        .collect();
    if all_names.is_empty() {
        return Err(ProjectError::NoServers.into());
    }
    for name in options.servers.iter().chain(options.skipped_servers) {
        if !all_names.contains(name.as_str()) {
            return Err(build_unknown_server_error(name, &all_names));
        }
    }
    Ok(all_names
        .into_iter()
        .filter(|name| is_selected(options.servers, name))
        .collect())
}

fn summarize_checked(options: &CheckOptions<'_>, checked_count: usize) -> String {
    let servers = format_server_count(checked_count);
    if options.is_offline && checked_count > 0 {
        format!("the lock of {servers} (none was started)")
    } else {
        servers
    }
}

/// Collects the findings about each server's current state, without the base lock.
struct Checker<'a> {
    context: &'a Context,
    options: &'a CheckOptions<'a>,
    project: &'a Project,
    lock: &'a Lock,
    histories: HistoryCache<'a>,
    /// The warnings and the unchecked servers so far. Findings are added to it at the end.
    report: Report,
    /// The findings so far, before suppressions are applied.
    findings: Vec<Finding>,
    /// The locked servers that are not contacted, because of `--offline` or their removal.
    offline_catalogs: Vec<OfflineCatalog<'a>>,
}

impl<'a> Checker<'a> {
    /// Checks the servers in `names`, and returns the comparisons of those that were contacted.
    fn check_servers(&mut self, names: &[&'a str]) -> Result<Vec<ServerComparison<'a>>, Error> {
        let names_to_fetch = self.check_without_fetching(names);
        let comparisons = if names_to_fetch.is_empty() {
            Vec::new()
        } else {
            let Self {
                context,
                project,
                lock,
                ..
            } = *self;
            compare_servers(
                context,
                project,
                lock,
                &names_to_fetch,
                HealthCheck::Call,
                &mut self.report,
            )?
        };

        for &name in names {
            if self.lock.servers.contains_key(name)
                && let Some(server) = self.project.servers.get(name)
                && has_version_settings(server)
            {
                let history = self.histories.get_history(name)?;
                self.findings
                    .extend(check_versions(name, server, history, &mut self.report));
            }
        }

        for comparison in &comparisons {
            let ServerComparison {
                name,
                server,
                live,
                poisoning_errors,
                ..
            } = comparison;
            self.add_drift(comparison)?;
            self.findings.extend(poisoning_errors.iter().cloned());
            self.check_wrapper_health(comparison);
            self.findings.extend(check_pin(name, live, &server.pins));
        }
        Ok(comparisons)
    }

    /// Checks the servers that need not be contacted, and returns the names of those that must be.
    fn check_without_fetching(&mut self, names: &[&'a str]) -> Vec<&'a str> {
        let mut names_to_fetch = Vec::new();
        for &name in names {
            let server = self.project.servers.get(name);
            let locked = self.lock.servers.get(name);
            if let (Some(server), Some(locked)) = (server, locked)
                && server.catalog_filter.hides_part_of(locked)
            {
                self.report.warnings.push(format!(
                    "{name}: toolkeel.toml leaves a part of the lock unchecked; run {} to drop it",
                    self.context.format_command(&["approve", name])
                ));
            }

            let is_skipped = self
                .options
                .skipped_servers
                .iter()
                .any(|skipped| skipped == name);
            // `manages_server` is false for a locked server that this configuration does not load,
            // such as one that only this user has disabled.
            if is_skipped || !self.project.manages_server(name) {
                let unchecked = UncheckedServer {
                    server: name.to_owned(),
                    error: None,
                };
                self.report.unchecked_servers.push(unchecked);
                continue;
            }
            match (server, locked) {
                (Some(server), Some(locked)) if self.options.is_offline => {
                    // The two catalogs differ only in their tool policies, so the diff reports the
                    // policies in toolkeel.toml that are not approved yet.
                    let locked = locked.clone().filtered_by(&server.catalog_filter);
                    let catalog = locked.clone().with_policies(&server.catalog_filter);
                    self.findings
                        .extend(diff_server(name, Some(&locked), Some(&catalog)));
                    self.findings
                        .extend(check_pin(name, &catalog, &server.pins));
                    let masked = mask_catalog(locked, &self.context.secrets);
                    self.findings.extend(find_poisoning_errors(name, &masked));
                    self.offline_catalogs.push(OfflineCatalog { name, catalog });
                }
                (Some(_), Some(_)) => names_to_fetch.push(name),
                // With neither catalog, `diff_server` reports that the server is not locked.
                (Some(_), None) => self.findings.extend(diff_server(name, None, None)),
                (None, Some(_)) => {
                    self.findings.extend(diff_server(name, locked, None));
                    self.offline_catalogs.push(OfflineCatalog {
                        name,
                        catalog: Catalog::default(),
                    });
                }
                // Only the base lock has this server.
                (None, None) => {}
            }
        }
        names_to_fetch
    }

    /// Adds the differences between a live catalog and the lock, with the affected consumers.
    fn add_drift(&mut self, comparison: &ServerComparison<'a>) -> Result<(), Error> {
        if comparison.findings.is_empty() {
            return Ok(());
        }
        let name = comparison.name;
        let history = self.histories.get_history(name)?;
        let mut findings = comparison.findings.clone();
        let change = CatalogChange {
            server: name,
            history,
            new_catalog: Some(&comparison.live),
        };
        change.add_impact(self.context, self.project, &mut findings, &mut self.report);
        self.findings.extend(findings);

        if let Some(index) = find_live_revision(history, comparison)
            && index != history.newest_index()
        {
            self.report.warnings.push(format!(
                "{name}: it has the older revision {}, which the gateway serves too; \
                 deploy the newest, or approve this one again",
                history.revisions()[index].digests.surface.to_short_string()
            ));
        }
        Ok(())
    }

    /// Adds a finding if the server wraps a command-line program, and reports that its tools no
    /// longer match the installed version.
    fn check_wrapper_health(&mut self, comparison: &ServerComparison<'_>) {
        let Some(health_result) = &comparison.health_result else {
            return;
        };
        let name = comparison.name;
        if let Some(mut health_report) = health_result.as_ref().ok().and_then(parse_health_report) {
            self.context.secrets.mask_json(&mut health_report);
            self.findings
                .extend(assign_server(check_staleness(&health_report), name));
        } else {
            self.report.warnings.push(format!(
                "{name}: `{HEALTH_TOOL}` gives no report, so the wrapper may be stale unnoticed"
            ));
        }
    }
}

/// Returns the newest active revision that equals the live catalog, apart from tool policies.
fn find_live_revision(
    history: &RevisionHistory,
    comparison: &ServerComparison<'_>,
) -> Option<usize> {
    let live = &comparison.live;
    history.active_indices().rfind(|&index| {
        let catalog = history
            .catalog(index)
            .clone()
            .filtered_by(&comparison.server.catalog_filter);
        catalog.with_policies_from(live).compute_surface_digest() == live.compute_surface_digest()
    })
}
