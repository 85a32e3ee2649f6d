//! Fetches configured servers and compares them with the lock. `lock`, `check`, `approve` and
//! `adapt` all begin with this step.
//!
//! The *locked* catalog is the approved one in `toolkeel.lock`, and the *live* catalog is what the
//! server lists now. *Poisoning* is an instruction to the model that an attacker has put into a
//! catalog. A value is *volatile* if it varies by day, machine or process, so a server whose
//! changes look volatile is started a second time to find such values.
//!
//! A server's *filter* ([`CatalogFilter`]) has its tool tables as well as its lists of included and
//! excluded tools. A *tool table* is one tool's policy in `toolkeel.toml`.

use std::{borrow::Cow, collections::BTreeMap, mem};

use futures_util::future::join_all;
use serde_json::{Value, json};
use toolkeel_contract::{
    Catalog, CatalogFilter, Finding, Section, Subject, TableMove, diff_server, find_volatile_paths,
    rules, wrapper::HEALTH_TOOL,
};
use toolkeel_lint::{poison, references::ServerCatalogs};
use toolkeel_mcp::OptionalCallResult;
use toolkeel_project::{Lock, Project, Server, Source};
use toolkeel_report::{Report, UncheckedServer};

use crate::{
    context::Context,
    error::Error,
    fetch::{CatalogFetcher, FetchRequest},
    runtime::run_interruptibly,
    sources::{load_source, mask_catalog},
};

/// Whether to call the health tool of each wrapper (a server that exposes a command-line program),
/// which reports whether its tools still match the installed program.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HealthCheck {
    /// Only catalogs are fetched.
    Skip,
    /// The health tool is called on each server that lists it.
    Call,
}

/// The live catalog of one server, compared with its locked catalog.
pub(crate) struct ServerComparison<'a> {
    /// The server's name.
    pub name: &'a str,
    /// The server's configuration.
    pub server: &'a Server,
    /// The server's filter, in which the tool tables that the command moves have their new names.
    pub filter: Cow<'a, CatalogFilter>,
    /// The locked catalog, filtered like `live`, or `None` if the server is not locked.
    pub locked: Option<Catalog>,
    /// The catalog that the server lists, with secrets not masked.
    pub live: Catalog,
    /// The changes from `locked` to `live`. It is empty if the server is not locked.
    pub findings: Vec<Finding>,
    /// The poisoning errors in `live`, whether or not the lock has them too.
    pub poisoning_errors: Vec<Finding>,
    /// The result of the wrapper's health tool, if it was called.
    pub health_result: OptionalCallResult,
    /// The JSON Pointers, by tool, whose values differed between two starts of the server.
    volatile_paths: BTreeMap<String, Vec<String>>,
}

impl<'a> ServerComparison<'a> {
    fn new(
        context: &Context,
        name: &'a str,
        server: &'a Server,
        locked: Option<&Catalog>,
        live: Catalog,
    ) -> Self {
        let locked = locked.map(|catalog| catalog.clone().filtered_by(&server.catalog_filter));
        let masked_live = mask_catalog(live.clone(), &context.secrets);
        let findings = match &locked {
            Some(locked) => {
                let masked_locked = mask_catalog(locked.clone(), &context.secrets);
                diff_server(name, Some(&masked_locked), Some(&masked_live))
            }
            None => Vec::new(),
        };
        Self {
            name,
            server,
            filter: Cow::Borrowed(&server.catalog_filter),
            locked,
            live,
            findings,
            poisoning_errors: find_poisoning_errors(name, &masked_live),
            health_result: None,
            volatile_paths: BTreeMap::new(),
        }
    }

    /// Repeats the comparison as it will be once `moves` are applied to `toolkeel.toml`.
    pub fn move_tables(&mut self, context: &Context, moves: &[TableMove]) {
        let filter = self.filter.with_moved_tables(moves);
        let live = mem::take(&mut self.live)
            .filtered_by(&filter)
            .with_policies(&filter);
        *self = Self::new(context, self.name, self.server, self.locked.as_ref(), live);
        self.filter = Cow::Owned(filter);
    }

    /// Returns the catalogs against which the references to this server's tools are checked.
    pub fn as_server_catalogs(&self) -> ServerCatalogs<'_> {
        ServerCatalogs {
            name: self.name,
            scope: &self.filter,
            old: self.locked.as_ref().unwrap_or(&self.live),
            new: &self.live,
            is_live: true,
        }
    }
}

/// Returns the poisoning errors in `masked_catalog`, which are reported whatever the lock has.
pub(crate) fn find_poisoning_errors(server: &str, masked_catalog: &Catalog) -> Vec<Finding> {
    assign_server(poison::find_errors(masked_catalog), server)
}

/// Returns `findings`, each marked as being about `server`.
pub(crate) fn assign_server(
    findings: impl IntoIterator<Item = Finding>,
    server: &str,
) -> Vec<Finding> {
    findings
        .into_iter()
        .map(|finding| finding.with_server(Some(server)))
        .collect()
}

/// Fetches the configured servers among `names` concurrently, and compares each with the lock. A
/// server that fails is added to `report` as unchecked, and is left out of the result.
pub(crate) fn compare_servers<'a>(
    context: &Context,
    project: &'a Project,
    lock: &Lock,
    names: &[&str],
    health_check: HealthCheck,
    report: &mut Report,
) -> Result<Vec<ServerComparison<'a>>, Error> {
    let servers: Vec<_> = project
        .servers
        .iter()
        .filter(|(name, _)| names.contains(&name.as_str()))
        .collect();
    let fetcher = CatalogFetcher::new(context);
    let fetches = servers.iter().map(|&(name, server)| {
        compare_server(
            context,
            &fetcher,
            name,
            server,
            lock.servers.get(name),
            health_check,
        )
    });
    let results = run_interruptibly(join_all(fetches))?;

    let mut comparisons = Vec::new();
    for (&(name, _), result) in servers.iter().zip(results) {
        match result {
            Ok(mut comparison) => {
                let volatile_paths = mem::take(&mut comparison.volatile_paths);
                if !volatile_paths.is_empty() {
                    report.volatile_paths.insert(name.clone(), volatile_paths);
                }
                comparisons.push(comparison);
            }
            Err(error) => report_unchecked(context, report, name, &error),
        }
    }
    Ok(comparisons)
}

/// Passes the `error` of `server` to the observer, and lists the server in `report` as unchecked.
pub(crate) fn report_unchecked(
    context: &Context,
    report: &mut Report,
    server: &str,
    error: &Error,
) {
    context.observer.handle_server_error(server, error);
    report.unchecked_servers.push(UncheckedServer {
        server: server.to_owned(),
        error: Some(context.mask_text(&error.to_string())),
    });
}

/// Returns the name and the arguments of the call that asks a wrapper for its health report.
pub(crate) fn build_health_call() -> (String, Value) {
    (HEALTH_TOOL.to_owned(), json!({}))
}

async fn compare_server<'a>(
    context: &Context,
    fetcher: &CatalogFetcher<'_>,
    name: &'a str,
    server: &'a Server,
    locked: Option<&Catalog>,
    health_check: HealthCheck,
) -> Result<ServerComparison<'a>, Error> {
    let calls_health_tool =
        health_check == HealthCheck::Call && server.catalog_filter.includes_tool(HEALTH_TOOL);
    let health_call = calls_health_tool.then(build_health_call);
    // A catalog may differ by protocol generation (MCP with or without a handshake), so the server
    // is asked in the generation that was locked.
    let locked_generation = locked.and_then(|catalog| catalog.protocol_generation);
    let request = FetchRequest {
        calls: health_call.as_slice(),
        ..FetchRequest::for_server(name, server, locked_generation)?
    };
    let mut response = fetcher.fetch_endpoint(request).await?;
    let mut comparison = ServerComparison::new(context, name, server, locked, response.catalog);
    comparison.health_result = response.call_results.pop().flatten();

    // The second start yields only a hint, so its failure does not fail the check.
    let live_generation = comparison.live.protocol_generation;
    if comparison.findings.iter().any(may_be_volatile)
        && let Ok(second_catalog) = fetcher.fetch_server(name, server, live_generation).await
    {
        comparison.volatile_paths = find_volatile_paths(&comparison.live, &second_catalog);
        // The paths that toolkeel.toml already declares are added, so that the hint has each tool's
        // complete list.
        for (tool, paths) in &mut comparison.volatile_paths {
            if let Some(declared_paths) = server.catalog_filter.volatile_paths.get(tool) {
                paths.extend(declared_paths.iter().cloned());
            }
        }
    }
    Ok(comparison)
}

/// Compares the locked server `name` with `source`, which has the catalog that the server will
/// list once it is deployed.
pub(crate) fn compare_with_source<'a>(
    context: &Context,
    project: &'a Project,
    lock: &Lock,
    name: &'a str,
    source: &str,
) -> Result<ServerComparison<'a>, Error> {
    let server = project.get_server(name)?;
    let filter = &server.catalog_filter;
    let locked = lock.get_catalog(name)?;
    let mut loaded = load_source(context, source, Some(name))?;
    let mut live = loaded.take_catalog();

    // A lock does not record the tools that were excluded from it.
    // `filtered_tools` names the tools that the server lists and the filter omits.
    if let [Source::Locked { .. }] = loaded.sources[..] {
        live.filtered_tools
            .extend(filter.exclude_tools.iter().cloned());
    }
    // A bare list of tools does not imply that the prompts have been removed.
    if live.has_only_tools() {
        live = replace_tools(locked, live, filter);
    }
    live.protocol_generation = live.protocol_generation.or(locked.protocol_generation);
    Ok(ServerComparison::new(
        context,
        name,
        server,
        Some(locked),
        live.with_policies(filter),
    ))
}

/// Returns `locked` with its tools replaced by those of `tool_list`.
fn replace_tools(locked: &Catalog, tool_list: Catalog, filter: &CatalogFilter) -> Catalog {
    let mut merged = locked.clone().filtered_by(filter);
    // Copying a locked tool that `tool_list` does not have removes it from `merged`.
    for catalog in [locked, &tool_list] {
        for tool in catalog.entries(Section::Tools).keys() {
            merged.copy_tool_from(tool, &tool_list);
        }
    }
    merged.filtered_tools = tool_list.filtered_tools;
    merged
}

/// Returns whether one value was replaced by another, as happens to dates, ids and shuffled lists.
fn may_be_volatile(finding: &Finding) -> bool {
    // These rules can report a replaced value without having an old and a new value in the finding.
    let value_rule_ids = [
        rules::request::ARGUMENT_ENUM_NARROWED.id,
        rules::request::ARGUMENT_NARROWED.id,
        rules::catalog::ICONS_CHANGED.id,
    ];
    let has_both_values = finding.old_value.is_some() && finding.new_value.is_some();
    // Tool policies come from toolkeel.toml, so they cannot vary between two starts of the server.
    let is_replacement = has_both_values || value_rule_ids.contains(&finding.rule.id);
    is_replacement
        && !rules::tool_policy::is_policy_finding(finding)
        && matches!(finding.subject, Subject::Tool(_) | Subject::Server)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::build_catalog;

    fn build_catalog_with_tool(name: &str, description: &str) -> Catalog {
        let input_schema = json!({"type": "object"});
        build_catalog(
            json!([{"name": name, "description": description, "inputSchema": input_schema}]),
        )
    }

    #[test]
    fn changed_description_may_be_volatile() {
        let old = build_catalog_with_tool("search", "Searches up to 2027-01-01.");
        let new = build_catalog_with_tool("search", "Searches up to 2027-01-02.");
        assert!(
            diff_server("crm", Some(&old), Some(&new))
                .iter()
                .any(may_be_volatile)
        );
    }

    #[test]
    fn replace_tools_drops_locked_tools_that_the_list_does_not_have() {
        let locked = build_catalog_with_tool("search", "Searches.");
        let tool_list = build_catalog_with_tool("find", "Finds.");
        let merged = replace_tools(&locked, tool_list, &CatalogFilter::default());
        assert_eq!(
            Vec::from_iter(merged.entries(Section::Tools).keys()),
            ["find"]
        );
    }
}
