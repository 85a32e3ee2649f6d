//! The runtime configuration, which is built from `toolkeel.toml`, the lock and its archive.
//!
//! These types are immutable and thread-safe: they are loaded on a blocking thread, and read by the
//! threads that diff catalogs.
//!
//! The *lock* has the approved *revisions* of each server's catalog, and the *archive* has the
//! retired ones. A *guard* is a setting that restricts a tool, such as a scope or an exclusion. A
//! finding about a guard is *suppressed* if the configuration has an exception for it.
//!
//! An *upstream* is a proxied server at one endpoint, and its *catalog* is its tools, prompts and
//! resource templates. A revision's *surface* digest covers every served field, and its *contract*
//! digest covers only what a call means.

mod load;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use foldhash::HashMap;
use toolkeel_contract::{
    Catalog, Digest, ProtocolGeneration, RevisionHistory,
    guards::{GuardAudit, UnmatchedGuard},
};
use toolkeel_mcp::Endpoint;
use toolkeel_platform::Secrets;
use toolkeel_policy::ServerContract;
use toolkeel_project::{Project, ProxiedServer, Server};

pub(crate) use self::load::load_config;

/// The command-line options of a gateway.
#[derive(Clone)]
pub struct GatewayOptions {
    /// The path of the configuration file, or `None` to search for it.
    pub config_path: Option<PathBuf>,
    /// The only server to proxy. If it is `None`, the gateway serves every locked server.
    pub proxied_server: Option<ProxiedServer>,
    /// The startup timeout for every upstream, which overrides the configuration.
    pub startup_timeout: Option<Duration>,
    /// The secrets to mask. The gateway adds those of the configuration.
    pub secrets: Arc<Secrets>,
}

/// The result of loading the project's files.
pub(crate) struct GatewayConfig {
    /// The parsed configuration.
    pub project: Arc<Project>,
    /// The servers to serve.
    pub servers: Vec<ServerConfig>,
    /// The messages to log when this configuration is applied.
    pub warnings: Vec<String>,
}

/// How one server is served.
#[derive(Clone)]
pub(crate) struct ServerConfig {
    /// The revisions and the rules for calls.
    pub contract: Arc<ServerContract>,
    /// The upstream for every revision that is not in `revision_upstreams`.
    pub default_upstream: Arc<UpstreamConfig>,
    /// The dedicated upstreams of single revisions, by revision index.
    pub revision_upstreams: HashMap<usize, Arc<UpstreamConfig>>,
    /// The surface and contract digests of the retired revisions.
    pub retired_digests: Vec<Digest>,
}

/// One endpoint of a server, and the revisions that it is approved to serve.
#[derive(Clone)]
pub(crate) struct UpstreamConfig {
    /// The server's name.
    pub server_name: String,
    /// The configuration to which the server belongs.
    pub project: Arc<Project>,
    /// The command or URL.
    pub endpoint: Endpoint,
    /// The approved revisions, without the tools that the current filters exclude.
    pub history: Arc<RevisionHistory>,
    /// The indices of the revisions that this endpoint may have, oldest first.
    pub allowed_revisions: Vec<usize>,
    /// The surface digest of the revision to which the endpoint is dedicated, or the digest of its
    /// rollout's id. It is `None` for the server's configured endpoint.
    pub endpoint_id: Option<Digest>,
}

impl ServerConfig {
    /// Returns a copy whose default upstream is `endpoint`.
    pub fn with_endpoint(&self, endpoint: Endpoint, endpoint_id: Digest) -> Self {
        let default_upstream = UpstreamConfig {
            endpoint,
            endpoint_id: Some(endpoint_id),
            ..(*self.default_upstream).clone()
        };
        Self {
            default_upstream: Arc::new(default_upstream),
            ..self.clone()
        }
    }
}

impl UpstreamConfig {
    /// Returns the server's table in the configuration.
    pub fn server(&self) -> &Server {
        &self.project.servers[&self.server_name]
    }

    /// Returns the index of the newest revision that this endpoint may have.
    pub fn newest_revision(&self) -> usize {
        self.allowed_revisions.last().copied().unwrap_or(0)
    }

    /// Whether the upstream used the legacy protocol when its newest revision was locked.
    pub fn is_legacy(&self) -> bool {
        self.history
            .catalog(self.newest_revision())
            .protocol_generation
            == Some(ProtocolGeneration::Legacy)
    }

    /// Returns the items of `exclude_tools` that match no tool of `live` and are not suppressed.
    /// The excluded tool may have been renamed, which would expose it under its new name.
    pub fn find_unmatched_exclusions(&self, live: &Catalog) -> Vec<UnmatchedGuard> {
        let filter = &self.server().catalog_filter;
        // The dedicated upstream of an old revision does not need to have the current tools.
        let is_dedicated = self.allowed_revisions.len() < self.history.active_indices().count();
        if filter.exclude_tools.is_empty() || is_dedicated {
            return Vec::new();
        }
        let references = self.project.list_config_references();
        let audit = GuardAudit {
            server: &self.server_name,
            filter,
            catalog: live,
            history: None,
            references: &references,
        };
        remove_suppressed(&self.project, audit.find_unmatched_exclusions())
    }

    /// Returns a tool of the newest revision whose guards may be meant for `tool` of the older
    /// `revision`, but cannot reach it through an adapter. It skips suppressed tools.
    pub fn find_unreachable_guards(&self, revision: usize, tool: &str) -> Option<String> {
        let filter = &self.server().catalog_filter;
        let guarded_tools = self.history.find_unreachable_guards(revision, tool, filter);
        if guarded_tools.is_empty() {
            return None;
        }
        let references = self.project.list_config_references();
        let audit = GuardAudit {
            server: &self.server_name,
            filter,
            catalog: self.history.catalog(revision),
            history: None,
            references: &references,
        };
        let suppressed_ids = self.project.list_suppressed_findings();
        // The finding is built only for its id, by which an exception refers to it.
        guarded_tools.into_iter().find(|name| {
            let finding = audit.report_unmatched_name(name, BTreeSet::new()).finding;
            !suppressed_ids.contains(finding.compute_id().as_str())
        })
    }
}

fn remove_suppressed(project: &Project, mut guards: Vec<UnmatchedGuard>) -> Vec<UnmatchedGuard> {
    if !guards.is_empty() {
        let suppressed_ids = project.list_suppressed_findings();
        guards.retain(|guard| !suppressed_ids.contains(guard.finding.compute_id().as_str()));
    }
    guards
}
