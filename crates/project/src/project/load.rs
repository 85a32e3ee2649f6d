//! Loads a project: reads the clients' files and `toolkeel.toml`, and merges them by server name.
//!
//! An *entry* defines a server in the file of an MCP *client* such as Cursor, and a *definition* is
//! its `[servers.NAME]` table in `toolkeel.toml`. A server may have either or both. The *proxied
//! server* is the one for which a client has started this process as `toolkeel run`.
//!
//! The *lock* is `toolkeel.lock`, the record of each server's approved tools. An *excluded* server
//! is not loaded, but keeps its record in the lock.

use std::{collections::BTreeMap, env, path::Path, sync::Arc};

use toolkeel_contract::{Location, find_closest_name};

use super::Project;
use crate::{
    Error, Server,
    clients::{ClientFile, ClientServerEntry},
    config::{
        DEFAULT_STARTUP_TIMEOUT, MAX_STARTUP_TIMEOUT, ProjectConfig, ServerDefinition,
        ServerSettings,
    },
    discovery::{ConfigSelection, ProjectFiles},
    file_names::{CONFIG_FILE, LOCK_FILE},
    text::display_path,
    variables::Template,
};

/// The entry of each server, by name.
type Entries = BTreeMap<String, ClientServerEntry>;

/// The server for which a client has started `toolkeel run`.
#[derive(Clone)]
pub struct ProxiedServer {
    /// The name of the server.
    pub name: String,
    /// Its command line or its URL, with variables expanded by the client. If this is empty, the
    /// configuration supplies them.
    pub argv: Vec<String>,
}

impl Project {
    /// Loads the project of the file `config`, or else the nearest one at or above the working
    /// directory. If there is none, the result has no servers.
    pub fn load(config: Option<&Path>) -> Result<Self, Error> {
        Self::load_for_proxy(config, None)
    }

    /// Loads a project as [`Self::load`] does, but takes the command line of `proxied_server` from
    /// the client that started it.
    pub fn load_for_proxy(
        config: Option<&Path>,
        proxied_server: Option<&ProxiedServer>,
    ) -> Result<Self, Error> {
        let files = ProjectFiles::find(config)?;
        let mut project = Self {
            root: files.root.clone(),
            workspace: files.workspace.clone(),
            config_path: files
                .config_path
                .clone()
                .unwrap_or_else(|| files.root.join(CONFIG_FILE)),
            ..Self::default()
        };
        let mut entries = project.read_client_files(&files)?;

        let config = match &files.config_path {
            Some(path) => ProjectConfig::read(path, &files.root)?,
            None => ProjectConfig::default(),
        };
        project.suppressions = config.suppressions;
        project.gateway = config.gateway;
        project.consumers = config.consumers;
        project.alerts = config.alerts;
        project.references.extend(config.references);

        if let Some(server) = proxied_server
            && !server.argv.is_empty()
        {
            apply_proxied_server(&mut entries, server, &files);
        }
        add_missing_entries(&mut entries, &config.servers, &files)?;
        project.add_servers(entries, config.servers)?;
        // No server may inherit the variables that hold toolkeel's own secrets.
        project.withhold_variables(project.list_toolkeel_variables());
        project.validate_alert_servers()?;
        Ok(project)
    }

    /// Returns the entries of all client files. Enabled entries with the same name must agree.
    fn read_client_files(&mut self, files: &ProjectFiles) -> Result<Entries, Error> {
        let mut entries = Entries::new();
        for path in &files.client_paths {
            let file = ClientFile::read(path, &files.root, &files.workspace)?;
            self.references.extend(file.references);
            self.excluded_servers.extend(file.excluded_servers);
            for (name, entry) in file.entries {
                let Some(existing) = entries.get(&name).filter(|existing| existing.is_enabled)
                else {
                    entries.insert(name, entry);
                    continue;
                };
                if entry.is_enabled
                    && let Some(key) = existing
                        .connection
                        .find_differing_key(&entry.connection, &self.root)
                {
                    return Err(self.build_conflict_error(
                        &name,
                        key,
                        &existing.location,
                        &entry.location,
                    ));
                }
            }
        }

        // An invalid file that the user did not select must not fail the command.
        for path in &files.excluded_client_paths {
            if let Ok(file) = ClientFile::read(path, &files.root, &files.root) {
                self.excluded_servers.extend(file.entries.into_keys());
            }
        }
        Ok(entries)
    }

    /// Adds a server for each enabled entry, merged with its table in `toolkeel.toml`.
    fn add_servers(
        &mut self,
        entries: Entries,
        mut definitions: BTreeMap<String, ServerDefinition>,
    ) -> Result<(), Error> {
        for (name, entry) in entries {
            if entry.is_enabled {
                let server = self.build_server(&name, entry, definitions.remove(&name))?;
                self.servers.insert(name, server);
            }
        }
        Ok(())
    }

    fn build_server(
        &self,
        name: &str,
        entry: ClientServerEntry,
        definition: Option<ServerDefinition>,
    ) -> Result<Server, Error> {
        let ServerDefinition {
            location: table_location,
            settings,
        } = definition.unwrap_or_else(|| ServerDefinition {
            location: entry.location.clone(),
            settings: ServerSettings::default(),
        });

        let mut connection = entry.connection;
        connection
            .merge(settings.connection, &self.root)
            .map_err(|key| {
                self.build_conflict_error(name, key, &entry.location, &table_location)
            })?;

        // A client's timeout of a few seconds is too short where nothing is cached yet, as in CI.
        let client_timeout = entry
            .startup_timeout
            .filter(|timeout| (DEFAULT_STARTUP_TIMEOUT..MAX_STARTUP_TIMEOUT).contains(timeout));
        Ok(Server {
            connection,
            oauth: settings.oauth,
            root: self.root.clone(),
            location: entry.location,
            catalog_filter: settings.catalog_filter,
            pins: settings.pins,
            startup_timeout: settings.startup_timeout.or(client_timeout),
            on_suspicious: settings.on_suspicious,
            adapters: settings.adapters,
            deprecations: settings.deprecations,
            revisions: settings.revisions,
            release: settings.release,
            monitoring: settings.monitor.to_settings(self.gateway.monitoring),
            owner: settings.owner,
            call_timeout: settings.call_timeout.unwrap_or(self.gateway.call_timeout),
            resource_scopes: settings.resource_scopes,
            withheld_variables: Arc::default(),
        })
    }

    fn validate_alert_servers(&self) -> Result<(), Error> {
        for name in self.alerts.iter().flat_map(|route| &route.servers) {
            if !self.servers.contains_key(name) && !self.excluded_servers.contains(name) {
                return Err(Error::Config {
                    file: display_path(&self.config_path),
                    message: format!("an alert is for `{name}`, which is not a configured server"),
                });
            }
        }
        Ok(())
    }

    fn build_conflict_error(
        &self,
        name: &str,
        key: &'static str,
        first: &Location,
        second: &Location,
    ) -> Error {
        let format_location = |Location { file, line }: &Location| {
            format!("{}:{line}", display_path(&self.root.join(file)))
        };
        Error::Conflict {
            name: name.to_owned(),
            key,
            first_location: format_location(first),
            second_location: format_location(second),
        }
    }
}

/// Makes the entry of `server` enabled, with the command line that the client passed.
fn apply_proxied_server(entries: &mut Entries, server: &ProxiedServer, files: &ProjectFiles) {
    // If no client file has the server, its entry is attributed to the first line of the lock.
    let entry = entries.entry(server.name.clone()).or_insert_with(|| {
        ClientServerEntry::new(Location {
            file: LOCK_FILE.into(),
            line: 1,
        })
    });
    entry.connection.override_command(&server.argv);
    entry.is_enabled = true;

    // A server from a user-level file, such as `~/.cursor/mcp.json`, runs in the directory in which
    // the client started toolkeel, unless its command line names a file relative to the root
    // directory.
    let is_file_in_root = |argument: &String| {
        Path::new(argument).is_relative() && files.root.join(argument).is_file()
    };
    if files.selection == ConfigSelection::UserClientFile
        && !server.argv.iter().any(is_file_in_root)
        && let Ok(working_directory) = env::current_dir()
    {
        entry.connection.cwd = Some(Template::from_literal(&working_directory.to_string_lossy()));
    }
}

/// Adds an empty entry for each server that only `toolkeel.toml` defines.
///
/// A table without a command or a URL must match a client's entry, unless `--config` has excluded
/// the files in which that entry could be.
fn add_missing_entries(
    entries: &mut Entries,
    definitions: &BTreeMap<String, ServerDefinition>,
    files: &ProjectFiles,
) -> Result<(), Error> {
    for (name, ServerDefinition { location, settings }) in definitions {
        if settings.connection.is_defined() {
            entries
                .entry(name.clone())
                .or_insert_with(|| ClientServerEntry::new(location.clone()));
        } else if !entries.contains_key(name) && !files.selection.is_client_file() {
            let closest_name = find_closest_name(name, entries.keys().map(String::as_str));
            let hint = closest_name
                .map(|closest| format!("; did you mean `{closest}`?"))
                .unwrap_or_default();
            return Err(Error::Config {
                file: display_path(&files.root.join(&location.file)),
                message: format!(
                    "server `{name}` has no `command` or `url`, and is in no client's \
                     configuration{hint}"
                ),
            });
        }
    }
    Ok(())
}
