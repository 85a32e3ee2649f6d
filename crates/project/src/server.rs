//! One server of a project, with the definitions from all configuration files merged.
//!
//! A *catalog* is the server's tools, prompts and resource templates, and a *revision* is one
//! approved catalog. *Drift* is a difference between the live catalog and the approved one. The
//! *candidate* is the server's next release.
//!
//! An *endpoint* is the command to start or the URL to contact. `secrets` is the set of values that
//! are masked in all output. Only `collect_secrets` fills it, so the other methods pass a temporary
//! set.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use toolkeel_contract::{
    Adapter, CatalogFilter, Deprecation, DeprecationTarget, Digest, Location, RevisionHistory,
};
use toolkeel_mcp::{
    Endpoint,
    oauth::{ClientCredentials, Settings as OAuthSettings},
};
use toolkeel_platform::Secrets;

use crate::{
    Error,
    config::{MonitorSettings, OAuthTable, OnSuspicious, ReleaseSettings, RevisionMetadata},
    connection::ConnectionConfig,
};

/// The configuration of one enabled server.
///
/// Its variables are expanded only on demand, so an unset variable fails only the commands that
/// need to connect to this server.
pub struct Server {
    /// How to connect to the server.
    pub(crate) connection: ConnectionConfig,
    /// The server's `oauth` table.
    pub(crate) oauth: OAuthTable,
    /// The root directory of the project.
    pub(crate) root: PathBuf,
    /// The file and line of the server's definition.
    pub location: Location,
    /// Which tools and values of the catalog are recorded in `toolkeel.lock`, and the policy of
    /// each tool.
    pub catalog_filter: CatalogFilter,
    /// The digests of which the catalog must have one. An empty list allows any catalog.
    pub pins: Vec<Digest>,
    /// How long the server may take to start and list its catalog, or `None` for the default.
    pub startup_timeout: Option<Duration>,
    /// The server's override of `gateway.on_suspicious`.
    pub on_suspicious: Option<OnSuspicious>,
    /// The translations of calls between the server's revisions.
    pub adapters: Vec<Adapter>,
    /// The tools, arguments and revisions that are deprecated or retired.
    pub deprecations: Vec<Deprecation>,
    /// The settings of individual revisions, by the revision's contract digest (which covers what a
    /// call means) or its surface digest (which covers every served field).
    pub revisions: BTreeMap<Digest, RevisionMetadata>,
    /// The settings for releasing the next version of the server.
    pub release: ReleaseSettings,
    /// How the server is monitored for drift.
    pub monitoring: MonitorSettings,
    /// The person or team that is responsible for the server, and receives its alerts.
    pub owner: Option<String>,
    /// How long a request may wait for its response without a progress notification.
    pub call_timeout: Duration,
    /// The scopes that a caller needs to read resources, if they are declared.
    pub resource_scopes: Option<BTreeSet<String>>,
    /// The variables that its process does not inherit, unless its own definition refers to them.
    pub(crate) withheld_variables: Arc<BTreeSet<String>>,
}

impl Server {
    /// Expands the variables of the server's definition, and returns its endpoint.
    pub fn resolve_endpoint(&self) -> Result<Endpoint, Error> {
        self.resolve_connection(&self.connection)
    }

    /// Returns the endpoint of the revision with `metadata`, or `None` if it has none of its own.
    pub fn resolve_revision_endpoint(
        &self,
        metadata: &RevisionMetadata,
    ) -> Option<Result<Endpoint, Error>> {
        metadata
            .has_upstream()
            .then(|| self.resolve_connection(&metadata.connection))
    }

    fn resolve_connection(&self, connection: &ConnectionConfig) -> Result<Endpoint, Error> {
        let endpoint = connection.resolve_endpoint(&self.root, &Secrets::default())?;
        Ok(self.restrict_environment(endpoint))
    }

    /// Returns the settings for a browser login, with variables expanded.
    pub(crate) fn resolve_oauth_settings(&self) -> Result<OAuthSettings, Error> {
        self.oauth.resolve_settings(&Secrets::default())
    }

    /// Returns the OAuth client credentials with variables expanded, if any are configured.
    pub fn resolve_client_credentials(&self) -> Option<Result<ClientCredentials, Error>> {
        self.oauth.resolve_client_credentials(&Secrets::default())
    }

    /// Adds the credentials of the server, its candidate, its revisions and its `oauth` table.
    pub fn collect_secrets(&self, secrets: &Secrets) {
        // A definition that does not resolve is reported when it is needed.
        for connection in self.list_connections() {
            let _ = connection.resolve_endpoint(&self.root, secrets);
        }
        let _ = self.oauth.resolve_settings(secrets);
        let _ = self.oauth.resolve_client_credentials(secrets);
    }

    /// Returns the settings of the revision at `revision_index` in `history`.
    pub fn find_revision_metadata(
        &self,
        history: &RevisionHistory,
        revision_index: usize,
    ) -> Option<&RevisionMetadata> {
        self.revisions
            .iter()
            .find(|(digest, _)| history.find_by_digest(**digest) == Some(revision_index))
            .map(|(_, metadata)| metadata)
    }

    /// Returns the deprecation of `target`, if there is one.
    pub fn find_deprecation(&self, target: &DeprecationTarget) -> Option<&Deprecation> {
        self.deprecations
            .iter()
            .find(|deprecation| deprecation.target == *target)
    }

    /// Returns the command and its arguments as they are written in the configuration.
    ///
    /// A lint searches them for packages without a fixed version.
    pub fn list_unexpanded_argv(&self) -> Vec<String> {
        let argv = self.connection.command.iter().chain(self.connection.args());
        argv.map(|template| template.source_text.clone()).collect()
    }

    /// Returns the connection settings of the server, its candidate and its revisions.
    fn list_connections(&self) -> impl Iterator<Item = &ConnectionConfig> {
        let revision_connections = self.revisions.values().map(|metadata| &metadata.connection);
        [&self.connection, &self.release.candidate]
            .into_iter()
            .chain(revision_connections)
    }

    /// Returns the environment variables that its connections and its `oauth` table refer to.
    pub(crate) fn list_variables(&self) -> impl Iterator<Item = String> {
        self.list_connections()
            .flat_map(ConnectionConfig::list_variables)
            .chain(self.oauth.list_variables())
    }

    /// Withholds the project's variables from a stdio `endpoint`, except those that the server's
    /// own connections refer to.
    pub(crate) fn restrict_environment(&self, mut endpoint: Endpoint) -> Endpoint {
        if let Endpoint::Stdio(launch) = &mut endpoint {
            launch.withheld_variables = Arc::clone(&self.withheld_variables);
            for name in self
                .list_connections()
                .flat_map(ConnectionConfig::list_variables)
            {
                // All servers share the withheld set, so a variable that this server needs is
                // passed explicitly instead of being removed from the set.
                if self.withheld_variables.contains(&name)
                    && let Ok(value) = env::var(&name)
                {
                    launch.env.entry(name).or_insert(value);
                }
            }
        }
        endpoint
    }
}
