//! Reads the server lists in the configuration files of MCP clients.
//!
//! A *client* is an MCP application such as Cursor or Claude Code, and an *entry* defines one
//! server in its list. A *reference* is an occurrence of a tool's name, such as in a permission
//! rule.
//!
//! These files belong to the clients, so an unknown key is not an error.
//!
//! The *workspace* is the directory that the client has open, and `root` is the directory of
//! `toolkeel.lock`, which records each server's approved tools.

pub(crate) mod entry;
pub(crate) mod proxied_entry;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap, path::Path, time::Duration};

use serde_json::Value;
use toolkeel_contract::{Location, Reference};

use self::{entry::parse_connection, proxied_entry::ProxiedEntry};
use crate::{
    Error,
    client_profiles::{ClientFeature, ClientProfile},
    connection::ConnectionConfig,
    document::Document,
    references::settings::{collect_from_client_entry, collect_from_settings},
    text::display_path,
    variables::{Template, VariableSyntax, env_file},
};

/// The definition of one server in a client's file.
pub(crate) struct ClientServerEntry {
    /// How to connect to the server.
    pub connection: ConnectionConfig,
    /// Whether the client would start the server.
    pub is_enabled: bool,
    /// The file and line of the entry.
    pub location: Location,
    /// The startup timeout that the client uses, if the entry has one.
    pub startup_timeout: Option<Duration>,
    /// The key path to the object that has the entry's `command` or `url`.
    pub keys: Vec<String>,
}

impl ClientServerEntry {
    /// Creates an empty, enabled entry for a server that no client's file defines.
    pub fn new(location: Location) -> Self {
        Self {
            connection: ConnectionConfig::default(),
            is_enabled: true,
            location,
            startup_timeout: None,
            keys: Vec::new(),
        }
    }
}

/// How to read an entry that `toolkeel install` has changed to run `toolkeel run`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EntryMode {
    /// As the original entry, which defines the server that `toolkeel run` proxies.
    Original,
    /// As the command that the client starts.
    AsWritten,
}

/// What toolkeel uses of one client's file.
#[derive(Default)]
pub(crate) struct ClientFile {
    /// The servers that apply to the current workspace, by name.
    pub entries: BTreeMap<String, ClientServerEntry>,
    /// The tool names that the file mentions.
    pub references: Vec<Reference>,
    /// The servers that the file has for any project, and those that only this user has disabled.
    /// They stay in `toolkeel.lock` even if they are not loaded.
    pub excluded_servers: Vec<String>,
}

impl ClientFile {
    /// Reads the file at `path`. `workspace` is the directory that the client has open.
    pub fn read(path: &Path, root: &Path, workspace: &Path) -> Result<Self, Error> {
        Self::from_document(
            &Document::read(root, path)?,
            path,
            root,
            workspace,
            EntryMode::Original,
        )
    }

    /// Interprets `document`, which is the file at `path`, as its client would.
    pub fn from_document(
        document: &Document,
        path: &Path,
        root: &Path,
        workspace: &Path,
        mode: EntryMode,
    ) -> Result<Self, Error> {
        let reader = ClientFileReader::new(document, path, workspace, mode)?;
        let mut file = Self::default();
        if let Some(list_keys) = reader.server_list_path {
            reader.read_server_list(list_keys, &mut file)?;
        }
        // Claude Code's servers for this project replace its general ones of the same name.
        reader.read_server_list(&["projects", &reader.project_key, "mcpServers"], &mut file)?;

        // An entry without a command or a URL configures an extension, which only the client can
        // start.
        if reader.syntax.client.has_feature(ClientFeature::Extensions) {
            file.entries
                .retain(|_, entry| entry.connection.is_defined());
        }
        if path.ends_with(".mcp.json") {
            file.apply_claude_settings(root)?;
        }
        // All projects in Claude Code's user-level file share one `toolkeel.lock`, so a command in
        // one project must not remove the servers of another.
        for (_, project) in document.value["projects"].as_object().into_iter().flatten() {
            if let Some(servers) = project["mcpServers"].as_object() {
                file.excluded_servers.extend(servers.keys().cloned());
            }
        }
        // The same file may also name tools in its permission rules and hooks.
        file.references.extend(collect_from_settings(document));
        Ok(file)
    }

    /// Disables the entries of `.mcp.json` that the team's or the user's Claude Code settings
    /// disable.
    fn apply_claude_settings(&mut self, root: &Path) -> Result<(), Error> {
        self.disable_servers(root, ".claude/settings.json")?;
        // A server that only this user has disabled is not started, but must stay in the
        // `toolkeel.lock` that the team shares.
        let personally_disabled = self.disable_servers(root, ".claude/settings.local.json")?;
        self.excluded_servers.extend(personally_disabled);
        Ok(())
    }

    /// Disables the servers that `settings_file` lists, and returns those that were enabled before.
    fn disable_servers(&mut self, root: &Path, settings_file: &str) -> Result<Vec<String>, Error> {
        let path = root.join(settings_file);
        if !path.is_file() {
            return Ok(Vec::new());
        }
        let settings = Document::read(root, &path)?.value;

        let mut disabled_names = Vec::new();
        for (name, entry) in &mut self.entries {
            if entry.is_enabled && contains_name(&settings["disabledMcpjsonServers"], name) {
                entry.is_enabled = false;
                disabled_names.push(name.clone());
            }
        }
        Ok(disabled_names)
    }
}

/// The context for reading the entries of one file.
struct ClientFileReader<'a> {
    document: &'a Document,
    path: &'a Path,
    mode: EntryMode,
    syntax: VariableSyntax<'a>,
    /// The key path of the file's general server list, if it has one.
    server_list_path: Option<&'static [&'static str]>,
    /// The key under Claude Code's `projects` that covers the workspace, or else the empty string.
    project_key: Cow<'a, str>,
}

impl<'a> ClientFileReader<'a> {
    /// Identifies the client by the name of the file, or else by the key of its server list.
    fn new(
        document: &'a Document,
        path: &'a Path,
        workspace: &'a Path,
        mode: EntryMode,
    ) -> Result<Self, Error> {
        let client_by_path = ClientProfile::find_by_path(path);
        // A client reads its own list, whichever others the file has, so that one is tried first.
        let server_list = client_by_path
            .into_iter()
            .chain(ClientProfile::list_all())
            .find_map(|client| {
                let keys = client
                    .server_list_paths
                    .iter()
                    .find(|keys| !document.get_value(keys).is_null())?;
                Some((client, *keys))
            });
        let (client_by_keys, server_list_path) = server_list.unzip();

        let Some(client) = client_by_path.or(client_by_keys) else {
            let message = "it has no `mcpServers`, `servers`, `context_servers` or `mcp_servers`";
            return Err(build_config_error(path, message.to_owned()));
        };
        if server_list_path.is_none() && has_misplaced_servers(document, path) {
            return Err(build_config_error(
                path,
                format!("it has no `{}` object", client.server_list_key()),
            ));
        }

        // VS Code declares here the values for which it prompts the user, as `${input:ID}`.
        let inputs = match &document.value["inputs"] {
            Value::Null => &document.value["mcp"]["inputs"],
            inputs => inputs,
        };
        let project_key = workspace
            .ancestors()
            .map(Path::to_string_lossy)
            .find(|directory| document.value["projects"].get(&**directory).is_some())
            .unwrap_or_default();
        Ok(Self {
            document,
            path,
            mode,
            syntax: VariableSyntax {
                client,
                workspace,
                inputs,
            },
            server_list_path,
            project_key,
        })
    }

    /// Adds the entries and the references of the server list at `list_keys`, if any, to `file`.
    fn read_server_list(&self, list_keys: &[&str], file: &mut ClientFile) -> Result<(), Error> {
        let servers = match self.document.get_value(list_keys) {
            Value::Null => return Ok(()),
            Value::Object(servers) => servers,
            _ => {
                return Err(build_config_error(
                    self.path,
                    format!("`{}` is not an object", list_keys.join(".")),
                ));
            }
        };
        for (name, value) in servers {
            let keys = [list_keys, &[name]].concat();
            if let Some(entry) = self.read_entry(name, value, &keys)? {
                file.entries.insert(name.clone(), entry);
            }
            file.references
                .extend(collect_from_client_entry(self.document, &keys, name));
        }
        Ok(())
    }

    /// Reads `entry`, which is at `keys`. Returns `None` if it is only `toolkeel run NAME`, for a
    /// server that `toolkeel.toml` defines.
    fn read_entry(
        &self,
        name: &str,
        entry: &Value,
        keys: &[&str],
    ) -> Result<Option<ClientServerEntry>, Error> {
        // Older Zed files nest the connection keys in `command`, and newer Cline files in
        // `transport`.
        let nesting_key = ["command", "transport"]
            .into_iter()
            .find(|key| entry[key].is_object());
        let connection_object = nesting_key.map_or(entry, |key| &entry[key]);
        let original = match self.mode {
            EntryMode::Original => {
                ProxiedEntry::parse(connection_object).and_then(|proxied| proxied.to_original())
            }
            EntryMode::AsWritten => None,
        };

        let mut connection =
            parse_connection(original.as_ref().unwrap_or(connection_object), self.syntax).map_err(
                |error| {
                    build_config_error(
                        self.path,
                        format!(
                            "`{}` of server `{name}` is not {}",
                            error.key, error.expected_type
                        ),
                    )
                },
            )?;
        if original.is_some() && !connection.is_defined() {
            return Ok(None);
        }
        if self.syntax.client.has_feature(ClientFeature::EnvFiles) {
            connection.client_env_file = env_file::find_nearest(self.syntax.workspace);
        }
        // By default, a server of one Claude Code project runs in that project's directory.
        if keys.first() == Some(&"projects") {
            connection
                .cwd
                .get_or_insert_with(|| Template::from_literal(&self.project_key));
        }

        Ok(Some(ClientServerEntry {
            connection,
            is_enabled: !self.is_disabled(name, entry),
            location: self.document.locate(keys),
            startup_timeout: parse_startup_timeout(entry),
            keys: keys
                .iter()
                .copied()
                .chain(nesting_key)
                .map(String::from)
                .collect(),
        }))
    }

    fn is_disabled(&self, name: &str, entry: &Value) -> bool {
        let client = self.syntax.client;
        let is_switched_off =
            entry["enabled"] == false && client.has_feature(ClientFeature::EnabledKey);
        let is_filtered = client.has_feature(ClientFeature::ServerFilters)
            && is_filtered_out(&self.document.value["mcp"], name);
        let project = &self.document.value["projects"][&*self.project_key];

        entry["disabled"] == true
            || is_switched_off
            || is_filtered
            || contains_name(&project["disabledMcpServers"], name)
    }
}

/// Returns whether a file that exists only to list servers has unknown top-level keys. These are
/// probably servers, which the client would never start.
fn has_misplaced_servers(document: &Document, path: &Path) -> bool {
    path.to_string_lossy().ends_with("mcp.json")
        && document.value.as_object().is_some_and(|members| {
            members
                .keys()
                .any(|key| key != "inputs" && key != "$schema")
        })
}

/// Returns whether `filters` excludes the server `name`. An empty `allowed` list allows all.
fn is_filtered_out(filters: &Value, name: &str) -> bool {
    let has_allow_list = filters["allowed"]
        .as_array()
        .is_some_and(|names| !names.is_empty());
    contains_name(&filters["excluded"], name)
        || (has_allow_list && !contains_name(&filters["allowed"], name))
}

fn contains_name(list: &Value, name: &str) -> bool {
    list.as_array()
        .is_some_and(|items| items.iter().any(|item| item == name))
}

/// Reads the startup timeout of a Codex entry.
fn parse_startup_timeout(entry: &Value) -> Option<Duration> {
    const MILLISECONDS_PER_SECOND: f64 = 1e3;

    let seconds = match entry["startup_timeout_sec"].as_f64() {
        Some(seconds) => seconds,
        None => entry["startup_timeout_ms"].as_f64()? / MILLISECONDS_PER_SECOND,
    };
    Duration::try_from_secs_f64(seconds).ok()
}

fn build_config_error(path: &Path, message: String) -> Error {
    Error::Config {
        file: display_path(path),
        message,
    }
}
