//! Reads the project's files into a [`GatewayConfig`]. It blocks, so a reload runs it outside the
//! thread that serves calls.
//!
//! The *lock* has the approved *revisions* of each server's catalog, and the *archive* has the
//! retired ones. An *adapter* translates calls between two revisions. A *guard* is a setting that
//! restricts a tool. One that matches nothing may refer to something that was renamed, so the tools
//! that it may be meant for are blocked.
//!
//! A gateway either proxies one server, or serves a *fleet* of all locked servers.

use std::sync::Arc;

use foldhash::HashMap;
use toolkeel_contract::{Adapter, CatalogFilter, RevisionHistory, guards::GuardAudit};
use toolkeel_policy::ServerContract;
use toolkeel_project::{
    Archive, ArchivedRevision, Error as ProjectError, Lock, OnSuspicious, Project,
};

use super::{GatewayConfig, GatewayOptions, ServerConfig, UpstreamConfig, remove_suppressed};
use crate::Error;

/// Loads the configuration, the lock and the archive. A server that is not locked is skipped with
/// a warning, unless it is the proxied server.
pub(crate) fn load_config(options: &GatewayOptions) -> Result<GatewayConfig, Error> {
    let proxied_server = options.proxied_server.as_ref();
    let is_fleet = proxied_server.is_none();
    let mut project = Project::load_for_proxy(options.config_path.as_deref(), proxied_server)?;
    if is_fleet {
        // A stdio server must not inherit the environment variables of other servers.
        project.isolate_servers();
    }
    let project = Arc::new(project);
    project.collect_secrets(&options.secrets);

    let lock = if is_fleet {
        // This keeps the catalogs as JSON text, which saves memory for servers without callers.
        Lock::read_compact(&project)?
    } else {
        Lock::read(&project)?
    };
    let archive = Archive::read(&project)?;
    if let Some(proxied_server) = proxied_server {
        project.get_server(&proxied_server.name)?;
        lock.get_catalog(&proxied_server.name)?;
    }
    if project.servers.is_empty() {
        return Err(ProjectError::NoServers.into());
    }

    let mut servers = Vec::new();
    let mut warnings = Vec::new();
    for (name, server) in &project.servers {
        if proxied_server.is_some_and(|proxied_server| proxied_server.name != *name) {
            continue;
        }
        let mut add_warning = |message: &str| warnings.push(format!("{name}: {message}"));
        if !lock.servers.contains_key(name) {
            add_warning(
                "the server is not served, because it is not in the lock; run `toolkeel lock`",
            );
            continue;
        }

        let history = archive.build_revision_history(&project, &lock, name)?;
        let mut history =
            validate_history(name, history, &server.catalog_filter, &mut add_warning)?;
        if is_fleet {
            history.compact();
        }
        let config =
            build_server_config(&project, name, history.into(), archive.get_revisions(name))
                .map_err(|cause| Error::Server {
                    name: name.clone(),
                    cause,
                })?;
        for (tool, message) in &config.contract.blocked_tools {
            add_warning(&format!("`{tool}` is rejected: {message}"));
        }
        servers.push(config);
    }
    Ok(GatewayConfig {
        project,
        servers,
        warnings,
    })
}

/// Rejects a `history` with an invalid adapter, applies `filter` to it, and warns about
/// configuration that matches nothing.
fn validate_history(
    server_name: &str,
    history: RevisionHistory,
    filter: &CatalogFilter,
    mut add_warning: impl FnMut(&str),
) -> Result<RevisionHistory, Error> {
    // An unsound adapter is invalid, and stops the load. A dangling one refers to something that
    // the history does not have.
    let adapter_findings = history.validate_adapters();
    if let Some(finding) = adapter_findings.unsound.into_iter().next() {
        return Err(Error::Adapter {
            name: server_name.to_owned(),
            finding: Box::new(finding),
        });
    }
    for finding in adapter_findings.dangling {
        add_warning(&format!("an adapter is ignored: {}", finding.message));
    }

    let history = history.filtered_by(filter);
    for tool in filter.tool_policies.keys() {
        if filter.includes_tool(tool) && history.find_latest_with_tool(tool).is_none() {
            add_warning(&format!(
                "the lock has no `{tool}`, so its table in toolkeel.toml matches nothing"
            ));
        }
    }
    Ok(history)
}

fn build_server_config(
    project: &Arc<Project>,
    name: &str,
    history: Arc<RevisionHistory>,
    archived: &[ArchivedRevision],
) -> Result<ServerConfig, ProjectError> {
    let server = project.get_server(name)?;
    let build_upstream = |endpoint, allowed_revisions, endpoint_id| {
        Arc::new(UpstreamConfig {
            server_name: name.to_owned(),
            project: Arc::clone(project),
            endpoint,
            history: Arc::clone(&history),
            allowed_revisions,
            endpoint_id,
        })
    };
    let default_upstream = build_upstream(
        server.resolve_endpoint()?,
        history.active_indices().collect(),
        None,
    );
    // A revision that is configured with its own endpoint is served there, and that endpoint may
    // have no other revision. The revision's digest serves as the endpoint's id.
    let mut revision_upstreams = HashMap::default();
    for index in history.active_indices() {
        if let Some(metadata) = server.find_revision_metadata(&history, index)
            && let Some(endpoint) = server.resolve_revision_endpoint(metadata)
        {
            let endpoint_id = history.revisions()[index].digests.surface;
            revision_upstreams.insert(
                index,
                build_upstream(endpoint?, vec![index], Some(endpoint_id)),
            );
        }
    }

    let filter = &server.catalog_filter;
    // Retired adapters are still needed to trace renames and to compare old idempotency records.
    let archived_adapters = archived
        .iter()
        .flat_map(|revision| &revision.adapters)
        .flat_map(Adapter::parse);
    let on_suspicious = server
        .on_suspicious
        .unwrap_or(project.gateway.on_suspicious);
    let contract = ServerContract {
        server_name: name.to_owned(),
        filter: filter.clone(),
        deprecations: server.deprecations.clone(),
        adapters: archived_adapters
            .chain(history.adapters().cloned())
            .collect(),
        blocked_tools: find_blocked_tools(project, name, filter, &history),
        retired_tools: find_retired_tools(archived, filter, &history),
        rejects_suspicious_drift: on_suspicious == OnSuspicious::Refuse,
        history,
    };
    // These let the error for a caller that requests such a digest say that it has been retired.
    let retired_digests = archived
        .iter()
        .flat_map(|revision| [revision.surface_digest(), revision.contract_digest()])
        .flat_map(str::parse)
        .collect();
    Ok(ServerConfig {
        contract: Arc::new(contract),
        default_upstream,
        revision_upstreams,
        retired_digests,
    })
}

/// Maps each tool that only `archived` revisions have to the name that an adapter gave it.
fn find_retired_tools(
    archived: &[ArchivedRevision],
    filter: &CatalogFilter,
    history: &RevisionHistory,
) -> HashMap<String, Option<String>> {
    let mut retired_tools = HashMap::default();
    for revision in archived {
        let tools = revision.catalog["tools"].as_array().into_iter().flatten();
        for name in tools.filter_map(|tool| tool["name"].as_str()) {
            if history.find_latest_with_tool(name).is_none() && filter.includes_tool(name) {
                let replacement = revision
                    .adapters
                    .iter()
                    .find_map(|adapter| adapter["tools"][name]["rename"].as_str());
                retired_tools.insert(name.to_owned(), replacement.map(String::from));
            }
        }
    }
    retired_tools
}

/// Maps each tool that an unmatched guard may have been written for to the message of that guard.
fn find_blocked_tools(
    project: &Project,
    server_name: &str,
    filter: &CatalogFilter,
    history: &RevisionHistory,
) -> HashMap<String, String> {
    let mut blocked_tools = HashMap::default();
    if filter.tool_policies.is_empty() {
        return blocked_tools;
    }
    let resolved_filter = history.resolve_filter(filter);
    let catalog = history.catalog(history.newest_index()).to_parsed();
    let references = project.list_config_references();
    let audit = GuardAudit {
        server: server_name,
        filter: &resolved_filter,
        catalog: &catalog,
        history: Some(history),
        references: &references,
    };
    for guard in remove_suppressed(project, audit.find_unmatched_policies()) {
        for tool in guard.suspected_tools {
            blocked_tools.insert(tool, guard.finding.message.clone());
        }
    }
    blocked_tools
}
