//! Plans and writes the changes of `toolkeel install` and `toolkeel uninstall` to clients' files.
//!
//! A *client* is an MCP application such as Cursor or Claude Code, and an *entry* defines one
//! server in its configuration file. Installing turns an entry into a *proxied entry*, which starts
//! the server through the proxy `toolkeel run`. An entry is changed only if the change can be
//! undone byte for byte.

mod entry_edits;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
};

use serde_json::Value;
use toolkeel_mcp::Endpoint;
use toolkeel_platform::Secrets;

use self::entry_edits::{add_proxy, remove_proxy};
use crate::{
    Error, Transaction,
    client_profiles::{ClientFeature, ClientProfile},
    clients::{
        ClientFile, ClientServerEntry, EntryMode,
        entry::find_present_key,
        proxied_entry::{PROGRAM_NAME, ProxiedEntry},
    },
    discovery::{ConfigSelection, ProjectFiles},
    document::{Document, DocumentFormat},
    text::{decode_text, display_path, read_bytes},
};

/// The keys with which a client computes headers itself, which it does only for an entry with a
/// URL.
const COMPUTED_HEADER_KEYS: [&str; 3] =
    ["env_http_headers", "headersHelper", "http_headers_helper"];
/// The OAuth keys of Codex, which rejects them in an entry with a command.
const CODEX_OAUTH_KEYS: [&str; 3] = ["oauth", "oauth_resource", "auth"];

/// How a proxied entry finds toolkeel and its project.
pub enum Launcher {
    /// By this absolute path of toolkeel and an absolute `--config`, which work from any directory.
    AbsolutePath(String),
    /// By `PATH` and the working directory, which work on any machine.
    Portable,
}

/// A client's file, with planned changes that have not been written.
pub struct ClientFileRewrite {
    /// The path of the file, for display.
    pub file: String,
    /// The selected servers whose entries change.
    pub changed_servers: Vec<String>,
    /// The selected servers whose entries need no change.
    pub unchanged_servers: Vec<String>,
    /// The effects of the changes that the user should know about.
    pub warnings: Vec<String>,
    path: PathBuf,
    /// The value of `--config` in a proxied entry.
    config_path: PathBuf,
    root: PathBuf,
    workspace: PathBuf,
    original_bytes: Vec<u8>,
    /// The file with the changes so far.
    document: Document,
}

/// Identifies a server's entry across the edits of a document.
struct EntryHandle {
    name: String,
    /// The key path to the object that has the entry's `command` or `url`.
    keys: Vec<String>,
    is_enabled: bool,
}

impl ClientFileRewrite {
    /// Plans the changes to each client file of the project that `config` selects.
    ///
    /// The servers for which `is_selected` returns `true` are proxied with `launcher`, or are
    /// restored if `launcher` is `None`.
    pub fn plan_all(
        config: Option<&Path>,
        is_selected: impl Fn(&str) -> bool,
        launcher: Option<&Launcher>,
    ) -> Result<Vec<Self>, Error> {
        let files = ProjectFiles::find(config)?;
        let mut rewrites = Vec::new();
        for path in &files.client_paths {
            let mut rewrite = Self::read(path, &files)?;
            rewrite.plan_entries(&is_selected, launcher)?;
            rewrites.push(rewrite);
        }
        Ok(rewrites)
    }

    fn read(path: &Path, files: &ProjectFiles) -> Result<Self, Error> {
        let original_bytes = read_bytes(path)?;
        let file = display_path(path);
        let document = Document::parse(&files.root, path, decode_text(&original_bytes, &file)?)?;
        // A `toolkeel.toml` under another name can be found only if the entry names it.
        let config_path = match &files.config_path {
            Some(config_path) if files.selection == ConfigSelection::ConfigFile => config_path,
            _ => path,
        };
        Ok(Self {
            file,
            changed_servers: Vec::new(),
            unchanged_servers: Vec::new(),
            warnings: Vec::new(),
            path: path.to_owned(),
            config_path: config_path.to_owned(),
            root: files.root.clone(),
            workspace: files.workspace.clone(),
            original_bytes,
            document,
        })
    }

    fn plan_entries(
        &mut self,
        is_selected: impl Fn(&str) -> bool,
        launcher: Option<&Launcher>,
    ) -> Result<(), Error> {
        let mut entries: Vec<_> = self
            .read_entries(EntryMode::Original)?
            .into_iter()
            .map(|(name, entry)| EntryHandle {
                name,
                keys: entry.keys,
                is_enabled: entry.is_enabled,
            })
            .collect();
        // Uninstalling also restores the entries that the current workspace does not use.
        if launcher.is_none() {
            let mut other_entries = self.list_entries_of_all_projects();
            other_entries.retain(|other| entries.iter().all(|entry| entry.keys != other.keys));
            entries.extend(other_entries);
        }

        for entry in entries.into_iter().filter(|entry| is_selected(&entry.name)) {
            if self.plan_entry(&entry, launcher)? {
                self.changed_servers.push(entry.name);
            } else {
                self.unchanged_servers.push(entry.name);
            }
        }
        Ok(())
    }

    /// Applies the change to one entry, and returns whether there was any.
    fn plan_entry(
        &mut self,
        entry: &EntryHandle,
        launcher: Option<&Launcher>,
    ) -> Result<bool, Error> {
        let value = self.document.get_value(&entry.keys).clone();
        match (launcher, ProxiedEntry::parse(&value)) {
            (Some(launcher), None) if entry.is_enabled => self.install(entry, launcher, &[])?,
            (Some(launcher), Some(proxied)) if entry.is_enabled => {
                return self.reinstall(entry, &proxied, launcher);
            }
            (None, Some(proxied)) => self.uninstall(entry, &proxied)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_entries(&self, mode: EntryMode) -> Result<BTreeMap<String, ClientServerEntry>, Error> {
        let file = ClientFile::from_document(
            &self.document,
            &self.path,
            &self.root,
            &self.workspace,
            mode,
        )?;
        Ok(file.entries)
    }

    /// Returns the entries in every server list of a Claude Code file.
    ///
    /// That file has one list for each project, which may shadow entries of the general list.
    fn list_entries_of_all_projects(&self) -> Vec<EntryHandle> {
        let projects = self.document.value["projects"]
            .as_object()
            .into_iter()
            .flatten();
        let project_lists =
            projects.map(|(directory, _)| vec!["projects", directory, "mcpServers"]);

        let mut entries = Vec::new();
        for list_keys in project_lists.chain([vec!["mcpServers"]]) {
            for (name, _) in self
                .document
                .get_value(&list_keys)
                .as_object()
                .into_iter()
                .flatten()
            {
                let keys = list_keys
                    .iter()
                    .copied()
                    .chain([name.as_str()])
                    .map(String::from)
                    .collect();
                entries.push(EntryHandle {
                    name: name.clone(),
                    keys,
                    is_enabled: true,
                });
            }
        }
        entries
    }

    /// Turns `entry` into a proxied entry, with `added_flags` as extra options of `toolkeel run`.
    fn install(
        &mut self,
        entry: &EntryHandle,
        launcher: &Launcher,
        added_flags: &[&str],
    ) -> Result<(), Error> {
        let EntryHandle { name, keys, .. } = entry;
        let original = self.document.get_value(keys);
        self.check_can_be_proxied(name, original)?;

        let config_path = self.config_path.to_string_lossy();
        let (program, mut toolkeel_args) = match launcher {
            Launcher::AbsolutePath(program) => (
                program.as_str(),
                vec!["run", name, "--config", &config_path],
            ),
            Launcher::Portable => (PROGRAM_NAME, vec!["run", name]),
        };
        toolkeel_args.extend(added_flags);

        // Both readers of a proxied entry must recover the original: the parser that `toolkeel run`
        // uses, and the text edit of `toolkeel uninstall`.
        let is_reversible = |edited: &Document| {
            find_original_entry(edited, keys).as_ref() == Some(original)
                && remove_proxy(edited, keys).as_deref() == Some(self.document.text())
        };
        let edited = add_proxy(&self.document, keys, program, &toolkeel_args)
            .and_then(|text| self.parse_text(text));
        let Some(edited) = edited.filter(is_reversible) else {
            return Err(self.build_error(
                name,
                "it could not be restored byte for byte; remove keys that are null, empty or for \
                 another transport, and write its headers as one table",
            ));
        };

        let client = ClientProfile::find_by_path(&self.path);
        if client.is_some_and(|client| client.has_feature(ClientFeature::CleanEnvironment)) {
            self.warnings.push(format!(
                "`{name}` gets only the variables in its `env` and `env_vars`; add any that \
                 toolkeel.toml needs"
            ));
        }
        if edited.get_value(keys)["env"] != original["env"] {
            self.warnings.push(format!(
                "the headers of `{name}` become `env`, so that the client still expands them"
            ));
        }
        self.document = edited;
        Ok(())
    }

    fn check_can_be_proxied(&self, name: &str, entry: &Value) -> Result<(), Error> {
        if find_present_key(entry, &COMPUTED_HEADER_KEYS).is_some() {
            return Err(self.build_error(name, "only the client can compute its headers"));
        }
        if self.document.format == DocumentFormat::Toml
            && find_present_key(entry, &CODEX_OAUTH_KEYS).is_some()
        {
            return Err(self.build_error(
                name,
                "the client accepts no OAuth settings in an entry with a command; remove them, \
                 and use `toolkeel login`",
            ));
        }
        Ok(())
    }

    /// Updates a proxied entry whose server was renamed, or whose project or program has moved.
    ///
    /// Returns whether the entry changed.
    fn reinstall(
        &mut self,
        entry: &EntryHandle,
        proxied: &ProxiedEntry<'_>,
        launcher: &Launcher,
    ) -> Result<bool, Error> {
        let Some(restored) = self.restore_entry(&entry.keys) else {
            return Ok(false);
        };
        let previous_document = mem::replace(&mut self.document, restored);
        // A team shares a portable entry, so it must not get the paths of this machine.
        let launcher = if proxied.is_portable() {
            &Launcher::Portable
        } else {
            launcher
        };

        // The user saw the warnings when the entry was first installed.
        let warning_count = self.warnings.len();
        self.install(entry, launcher, &proxied.added_flags)?;
        self.warnings.truncate(warning_count);

        let is_changed =
            self.document.get_value(&entry.keys) != previous_document.get_value(&entry.keys);
        if !is_changed {
            self.document = previous_document;
        }
        Ok(is_changed)
    }

    fn uninstall(&mut self, entry: &EntryHandle, proxied: &ProxiedEntry<'_>) -> Result<(), Error> {
        let name = &entry.name;
        if !proxied.added_flags.is_empty() {
            self.warnings.push(format!(
                "`{}` is removed from the entry of `{name}`",
                proxied.added_flags.join(" ")
            ));
        }
        self.document = self.restore_entry(&entry.keys).ok_or_else(|| {
            self.build_error(
                name,
                "`toolkeel install` did not write it, or it has gained variables that an entry \
                 with a URL cannot hold",
            )
        })?;
        Ok(())
    }

    /// Returns the document with the entry at `keys` restored, or `None` if that would lose data.
    fn restore_entry(&self, keys: &[String]) -> Option<Document> {
        let expected = find_original_entry(&self.document, keys)?;
        let restored = self.parse_text(remove_proxy(&self.document, keys)?)?;
        (*restored.get_value(keys) == expected).then_some(restored)
    }

    fn parse_text(&self, text: String) -> Option<Document> {
        Document::parse(&self.root, &self.path, text).ok()
    }

    fn build_error(&self, name: &str, reason: &'static str) -> Error {
        Error::IrreversibleRewrite {
            file: self.file.clone(),
            name: name.to_owned(),
            reason,
        }
    }

    /// Returns the endpoint that the client will use for the server `name` once the file is
    /// written.
    /// `toolkeel install` starts this command to test the new entry.
    pub fn resolve_endpoint(&self, name: &str, secrets: &Secrets) -> Result<Endpoint, Error> {
        match self.read_entries(EntryMode::AsWritten)?.get(name) {
            Some(entry) => entry.connection.resolve_endpoint(&self.root, secrets),
            None => Err(self.build_error(name, "it is no longer in the file")),
        }
    }

    /// Writes either all of `rewrites` or none.
    pub fn write_all(rewrites: &[Self]) -> Result<(), Error> {
        let Some(first) = rewrites.first() else {
            return Ok(());
        };
        let mut transaction = Transaction::begin(&first.root)?;
        let mut staged_paths = BTreeSet::new();
        for rewrite in rewrites {
            // One client's file may be a symbolic link to another's.
            let canonical_path = rewrite
                .path
                .canonicalize()
                .unwrap_or_else(|_| rewrite.path.clone());
            if staged_paths.insert(canonical_path) {
                transaction.stage_edit(
                    &rewrite.path,
                    Some(&rewrite.original_bytes),
                    rewrite.document.text(),
                )?;
            }
        }
        transaction.commit()
    }
}

/// Returns the original of the proxied entry at `keys`, or `None` if that entry is not proxied.
fn find_original_entry(document: &Document, keys: &[String]) -> Option<Value> {
    ProxiedEntry::parse(document.get_value(keys))?.to_original()
}
