//! `lock`: records the catalog of each server that is not locked yet, and checks the others.
//!
//! A *catalog* is what a server lists, such as its tools, and a server is *locked* once
//! `toolkeel.lock` has its catalog. A *reference* is a tool's name in a configuration file, and a
//! *guard* is a restriction on a tool in `toolkeel.toml`.

use std::collections::BTreeMap;

use toolkeel_contract::{Catalog, ChangeClass, Section, check_pin};
use toolkeel_lint::references::check_references;
use toolkeel_platform::clock::today;
use toolkeel_project::{Lock, Project, Transaction};
use toolkeel_report::{FailureThreshold, Report, pluralize};

use crate::{
    compare::{HealthCheck, ServerComparison, compare_servers, report_unchecked},
    context::Context,
    error::Error,
    guards::{CatalogOrigin, GuardedCatalog, has_guards, merge_stale_references},
    lookup::is_selected,
    next_step::suggest_next_step,
    observer::Notice,
    outcome::format_server_count,
};

/// The result of [`lock_servers`].
pub struct LockReport {
    /// The changes in servers that were already locked, and the findings that kept others out.
    pub report: Report,
    /// The servers that were added to the lock.
    pub added_servers: Vec<AddedServer>,
    /// The servers that the lock has and the configuration does not, which will fail `check`.
    pub unconfigured_servers: Vec<String>,
    /// The path of the lock file, for display.
    pub lock_path: String,
}

/// A server that was added to the lock.
pub struct AddedServer {
    /// The server's name.
    pub name: String,
    /// What its catalog has, as [`describe_contents`] formats it.
    pub contents: String,
}

/// Adds the servers in `selected_servers`, or all if it is empty, that the lock does not have. It
/// never changes a server that is already locked, so it needs no confirmation.
pub fn lock_servers(context: &Context, selected_servers: &[String]) -> Result<LockReport, Error> {
    let project = context.load_project_with_servers()?;
    for name in selected_servers {
        project.get_server(name)?;
    }
    let lock = Lock::read_if_present(&project)?.unwrap_or_default();
    let names: Vec<_> = project
        .servers
        .keys()
        .map(String::as_str)
        .filter(|name| is_selected(selected_servers, name))
        .collect();

    let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Patch));
    let comparisons = compare_servers(
        context,
        &project,
        &lock,
        &names,
        HealthCheck::Skip,
        &mut report,
    )?;
    warn_about_stale_references(context, &project, &comparisons);
    let new_catalogs = select_new_catalogs(context, &project, comparisons, &mut report);

    let mut added_servers = Vec::new();
    let mut changes = BTreeMap::new();
    for (name, catalog) in new_catalogs {
        added_servers.push(AddedServer {
            name: name.to_owned(),
            contents: describe_contents(&catalog),
        });
        changes.insert(name.to_owned(), Some(catalog));
    }
    if !changes.is_empty() {
        let mut transaction = Transaction::begin(&project.root)?;
        lock.stage_changes(&project, &mut transaction, changes)?;
        transaction.commit()?;
    }

    // This does not fail the command by itself. It makes the report explain any poisoning (an
    // attacker's instructions in a catalog) as the reason why a server was not locked.
    report.blocks_locking = true;
    report.next_step = if report.is_incomplete() && report.findings.is_empty() {
        Some(format!(
            "Fix the error above, and run {} again.",
            context.format_command(&["lock"])
        ))
    } else {
        suggest_next_step(context, &report)
    };
    // `manages_server` is false for a locked server that this configuration does not load, such as
    // one that only this user has disabled. `check` does not fail for it.
    let unconfigured_servers = lock
        .servers
        .keys()
        .filter(|name| !project.servers.contains_key(*name) && project.manages_server(name))
        .cloned()
        .collect();
    Ok(LockReport {
        report,
        added_servers,
        unconfigured_servers,
        lock_path: project.display_lock_path(),
    })
}

/// Emits a notice for each reference or guard that matches nothing in a server that is not locked.
fn warn_about_stale_references(
    context: &Context,
    project: &Project,
    comparisons: &[ServerComparison<'_>],
) {
    let new_servers: Vec<_> = comparisons
        .iter()
        .filter(|comparison| comparison.locked.is_none())
        .map(ServerComparison::as_server_catalogs)
        .collect();
    // The lock does not depend on references, so an unreadable file is left for `check` to report.
    let references = project.collect_references().unwrap_or_default();
    let mut stale_references = check_references(&references, &new_servers, &[]);

    let mut unmatched_guards = Vec::new();
    // `scope` is the server's tool filters and tool policies, and not a permission.
    for server in new_servers.iter().filter(|server| has_guards(server.scope)) {
        let guarded_catalog = GuardedCatalog {
            server: server.name,
            filter: server.scope,
            catalog: server.new,
            origin: CatalogOrigin::Server,
        };
        unmatched_guards.extend(guarded_catalog.find_unmatched_guards(project, None));
    }

    merge_stale_references(&mut unmatched_guards, &mut stale_references);
    for finding in stale_references.iter().chain(&unmatched_guards) {
        context
            .observer
            .handle_notice(Notice::StaleReference(finding));
    }
}

/// Adds every server's findings to `report`, and returns the name and the catalog of each server
/// that is not locked and can be.
fn select_new_catalogs<'a>(
    context: &Context,
    project: &Project,
    comparisons: Vec<ServerComparison<'a>>,
    report: &mut Report,
) -> Vec<(&'a str, Catalog)> {
    let mut new_catalogs = Vec::new();
    let mut reported_count = 0;
    for comparison in comparisons {
        let ServerComparison {
            name,
            server,
            locked,
            live,
            mut findings,
            poisoning_errors,
            ..
        } = comparison;
        findings.extend(poisoning_errors);
        findings.extend(check_pin(name, &live, &server.pins));
        // `add_findings` returns the findings that are not suppressed. A pin is a digest in
        // toolkeel.toml that the catalog must match.
        let is_clean = report
            .add_findings(findings, &project.suppressions, today())
            .is_empty();
        // The summary counts only the servers that are not added, since those are listed
        // separately.
        if locked.is_some() || !is_clean {
            reported_count += 1;
            continue;
        }
        // The lock is committed and read back, so this rejects a catalog that contains a secret or
        // is nested too deeply to parse.
        match Lock::validate_catalog(&live, &context.secrets) {
            Ok(()) => new_catalogs.push((name, live)),
            Err(error) => report_unchecked(context, report, name, &error.into()),
        }
    }
    report.checked_summary = format_server_count(reported_count);
    new_catalogs
}

/// Counts what `catalog` has, as in "2 tools, 1 prompt, instructions".
pub fn describe_contents(catalog: &Catalog) -> String {
    let mut parts = Vec::new();
    for section in Section::ALL {
        let entry_count = catalog.entries(section).len();
        if entry_count > 0 || section == Section::Tools {
            parts.push(pluralize(entry_count, section.noun()));
        }
    }
    if catalog.instructions.is_some() {
        parts.push("instructions".to_owned());
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_catalog;

    #[test]
    fn contents_count_tools_even_if_there_are_none() {
        assert_eq!(describe_contents(&Catalog::default()), "0 tools");
    }

    #[test]
    fn contents_list_prompts_and_instructions_if_there_are_any() {
        let catalog = build_catalog(json!({
            "tools": [{"name": "search", "inputSchema": {"type": "object"}}],
            "prompts": [{"name": "summarize"}, {"name": "triage"}],
            "instructions": "Search first.",
        }));
        assert_eq!(
            describe_contents(&catalog),
            "1 tool, 2 prompts, instructions"
        );
    }
}
