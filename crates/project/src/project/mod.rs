//! A project: the merged configuration of `toolkeel.toml` and the clients' files in one directory.
//!
//! This module holds the type and its accessors. Its submodules add the operations:
//!
//! - `load` reads and merges the files.
//! - `environment` decides which environment variables a server inherits.
//! - `release` finds a server's candidate and its replay cases.
//! - `webhooks` resolves the destinations of alerts.
//!
//! A *client* is an MCP application such as Cursor. The *lock* is the record of each server's
//! approved tools, the *store* is toolkeel's database, and a *finding* is one reported change or
//! problem.

mod environment;
mod load;
mod release;
mod webhooks;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::{Path, PathBuf},
};

use toolkeel_contract::{
    Deprecation, ExpiryStatus, Location, Reference, Suppression, impact::DeclaredConsumer,
};
use toolkeel_platform::{Secrets, StoreConfig, clock::today};

pub use self::{
    load::ProxiedServer,
    webhooks::{Webhook, WebhookDestination, WebhookOwner},
};
use crate::{
    Error, LOCK_FILE, Server,
    config::{AlertRoute, GatewaySettings, deprecations::parse_deprecations_leniently},
    git::read_committed_file,
    references::collect_from_directory,
    secrets::collect_value_secrets,
    text::{decode_text, display_path},
    variables::Expander,
};

/// The environment variable that overrides `store.url`.
const STORE_URL_VARIABLE: &str = "TOOLKEEL_STORE";

/// The configuration of a project.
#[derive(Default)]
pub struct Project {
    /// The directory of the configuration and the lock, in which servers are started.
    pub root: PathBuf,
    /// The enabled servers, by name.
    pub servers: BTreeMap<String, Server>,
    /// The `[[exceptions]]` tables, each of which suppresses one finding.
    pub suppressions: Vec<Suppression>,
    /// The `[gateway]`, `[monitor]` and `[store]` tables.
    pub gateway: GatewaySettings,
    /// The `[[alerts]]` tables.
    pub alerts: Vec<AlertRoute>,
    /// The callers that the project declares, by name.
    pub consumers: BTreeMap<String, DeclaredConsumer>,
    /// The path of `toolkeel.toml`, which may not exist.
    config_path: PathBuf,
    /// The directory that a client would have open. It differs from `root` for a user-level file.
    workspace: PathBuf,
    /// The servers that may share the lock without being loaded: those of the files that `--config`
    /// excludes, those of other projects, and those that only this user has disabled.
    excluded_servers: BTreeSet<String>,
    /// The tool names in the files that define servers.
    references: Vec<Reference>,
}

impl Project {
    /// Returns the path of `toolkeel.toml`, which may not exist.
    pub(crate) fn config_path(&self) -> &Path {
        &self.config_path
    }

    /// Returns whether `location` is in `toolkeel.toml`.
    pub fn is_in_config_file(&self, location: &Location) -> bool {
        self.root.join(&location.file) == self.config_path
    }

    /// Returns the path of the lock, which may not exist.
    pub fn lock_path(&self) -> PathBuf {
        self.root.join(LOCK_FILE)
    }

    /// Formats the path of the lock for a message.
    pub fn display_lock_path(&self) -> String {
        display_path(&self.lock_path())
    }

    /// Returns the server `name`.
    pub fn get_server(&self, name: &str) -> Result<&Server, Error> {
        self.servers.get(name).ok_or_else(|| Error::UnknownServer {
            name: name.to_owned(),
            server_names: self.servers.keys().cloned().collect(),
        })
    }

    /// Returns whether this configuration is responsible for the locked server `name`: for checking
    /// it, and for removing it from the lock once it is no longer configured.
    pub fn manages_server(&self, name: &str) -> bool {
        self.servers.contains_key(name) || !self.excluded_servers.contains(name)
    }

    /// Returns the location of the store, from `TOOLKEEL_STORE` or else from `store.url`.
    pub fn resolve_store_config(&self) -> Result<StoreConfig, Error> {
        self.expand_store_config(&Secrets::default())
    }

    /// Adds the credentials in the store's URL to `secrets`, even if the expansion fails.
    fn expand_store_config(&self, secrets: &Secrets) -> Result<StoreConfig, Error> {
        let mut expander = Expander::new(secrets);
        let url = match env::var(STORE_URL_VARIABLE) {
            Ok(url) if !url.is_empty() => Some(url),
            _ => expander.expand_optional(self.gateway.store_url.as_ref()),
        };
        if let Some(url) = &url {
            collect_value_secrets("url", url, secrets);
        }
        expander.finish()?;
        Ok(StoreConfig {
            project_root: self.root.clone(),
            url,
        })
    }

    /// Returns the ids of the findings that have an unexpired suppression.
    pub fn list_suppressed_findings(&self) -> BTreeSet<&str> {
        self.suppressions
            .iter()
            .filter(|suppression| suppression.expiry_status(today()) != ExpiryStatus::Expired)
            .map(|suppression| suppression.finding_id.as_str())
            .collect()
    }

    /// Returns each occurrence of a tool's name in `toolkeel.toml`.
    pub fn list_config_references(&self) -> Vec<Reference> {
        self.references
            .iter()
            .filter(|reference| self.is_in_config_file(&reference.location))
            .cloned()
            .collect()
    }

    /// Returns each occurrence of a tool's name in any file of the project.
    pub fn collect_references(&self) -> Result<Vec<Reference>, Error> {
        let mut references = self.references.clone();
        // The files of the workspace can name the tools of a user-level server too.
        for directory in BTreeSet::from([&self.root, &self.workspace]) {
            references.extend(collect_from_directory(directory, &self.root)?);
        }
        Ok(references)
    }

    /// Returns the deprecations of each server as they were committed at the git `revision`.
    ///
    /// A deprecation announces a removal. `toolkeel check` reads them to find out what had already
    /// been announced at the git revision with which it compares.
    pub fn read_deprecations_at(
        &self,
        revision: &str,
    ) -> Result<BTreeMap<String, Vec<Deprecation>>, Error> {
        let file_name = self
            .config_path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let bytes = read_committed_file(&self.root, revision, &file_name)?.unwrap_or_default();
        let text = decode_text(&bytes, &format!("{file_name} at {revision}"))?;
        Ok(parse_deprecations_leniently(&text))
    }

    /// Adds the credentials of the store, the webhooks and all servers to `secrets`.
    ///
    /// A command that uses one server needs them all, because a server may echo another's.
    pub fn collect_secrets(&self, secrets: &Secrets) {
        // A setting that does not resolve is reported when it is needed.
        let _ = self.expand_store_config(secrets);
        self.resolve_webhooks(secrets);
        for server in self.servers.values() {
            server.collect_secrets(secrets);
        }
    }
}
