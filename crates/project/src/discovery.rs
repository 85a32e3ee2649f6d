//! Finds the root directory of the project and its configuration files, and detects when those
//! files change.
//!
//! A *client file* is the configuration file of an MCP client, such as `.cursor/mcp.json`. It is
//! *user-level* if it applies to all of the user's projects. The *lock* is `toolkeel.lock`, the
//! record of each server's approved tools.

use std::{
    env,
    path::{Component, Path, PathBuf},
};

use crate::{
    Error,
    client_profiles::ClientProfile,
    document::{Document, DocumentFormat},
    file_names::{ARCHIVE_FILE, CONFIG_FILE, LOCK_FILE},
    text::read_text,
    transaction::{FileVersion, recover_transaction},
};

/// The paths that make up a project.
pub(crate) struct ProjectFiles {
    /// The directory of the lock.
    pub root: PathBuf,
    /// The directory that a client would have open. It differs from `root` for a user-level file.
    pub workspace: PathBuf,
    /// The path of `toolkeel.toml`, or of the file that `--config` names in its place.
    pub config_path: Option<PathBuf>,
    /// The client files to read.
    pub client_paths: Vec<PathBuf>,
    /// The client files in `root` if `--config` selects a single one, and otherwise none.
    pub excluded_client_paths: Vec<PathBuf>,
    /// What `--config` selects.
    pub selection: ConfigSelection,
}

/// The kind of file that the `--config` option names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ConfigSelection {
    /// The option is absent, so the nearest project is used.
    Nearest,
    /// It names toolkeel's own configuration file.
    ConfigFile,
    /// It names a client's file at its usual path in a project.
    ProjectClientFile,
    /// It names a client's file that belongs to no project.
    UserClientFile,
}

impl ConfigSelection {
    /// Returns whether a single client's file was selected.
    pub fn is_client_file(self) -> bool {
        matches!(self, Self::ProjectClientFile | Self::UserClientFile)
    }
}

impl ProjectFiles {
    /// Finds the project of the file `config`, or else the nearest one at or above the working
    /// directory. It also completes a change to several files that a killed command left
    /// unfinished.
    pub fn find(config: Option<&Path>) -> Result<Self, Error> {
        let working_directory = env::current_dir().map_err(|cause| Error::Read {
            file: "the working directory".into(),
            cause,
        })?;
        let nearest_root = find_root(&working_directory).unwrap_or(&working_directory);
        let mut files = Self {
            root: nearest_root.to_owned(),
            workspace: nearest_root.to_owned(),
            config_path: None,
            client_paths: Vec::new(),
            excluded_client_paths: Vec::new(),
            selection: ConfigSelection::Nearest,
        };
        if let Some(config) = config {
            files.select_file(
                resolve_parent_components(working_directory.join(config)),
                &working_directory,
            );
        }
        recover_transaction(&files.root)?;

        let discovered_paths = ClientProfile::list_project_files()
            .map(|name| files.root.join(name))
            .filter(|path| defines_servers(path))
            .collect();
        if files.selection.is_client_file() {
            files.excluded_client_paths = discovered_paths;
        } else {
            files.client_paths = discovered_paths;
        }
        if files.config_path.is_none() {
            files.config_path = Some(files.root.join(CONFIG_FILE)).filter(|path| path.exists());
        }
        Ok(files)
    }

    /// Changes `self`, which describes the nearest project, to the project of the file at `path`.
    fn select_file(&mut self, path: PathBuf, working_directory: &Path) {
        // A file such as `~/.cursor/mcp.json` is user-level, and has its own lock next to it.
        let project_root =
            strip_project_file(&path).filter(|&root| !is_home_directory(root) || root == self.root);
        let is_in_project = project_root.is_some();
        self.root = project_root
            .or(path.parent())
            .unwrap_or(working_directory)
            .to_owned();

        if DocumentFormat::from_path(&path) == DocumentFormat::Toml && !is_codex_file(&path) {
            self.selection = ConfigSelection::ConfigFile;
            self.config_path = Some(path);
        } else {
            self.selection = if is_in_project {
                ConfigSelection::ProjectClientFile
            } else {
                ConfigSelection::UserClientFile
            };
            self.client_paths = vec![path];
        }
        if self.selection != ConfigSelection::UserClientFile {
            self.workspace.clone_from(&self.root);
        }
    }
}

/// The size and modification time of each file that could be part of a project.
///
/// Two fingerprints differ if one of those files was created, changed or removed between them.
/// The gateway, which is toolkeel's proxy, uses this to detect that its configuration has changed.
#[derive(Clone, PartialEq)]
pub struct FileFingerprint(Vec<(PathBuf, Option<FileVersion>)>);

impl FileFingerprint {
    /// Returns the fingerprint of the project that `config` selects, as in `Project::load`.
    pub fn for_project(config: Option<&Path>) -> Self {
        let Ok(files) = ProjectFiles::find(config) else {
            return Self(Vec::new());
        };
        let standard_names =
            ClientProfile::list_project_files().chain([CONFIG_FILE, LOCK_FILE, ARCHIVE_FILE]);
        let standard_paths = standard_names.map(|name| files.root.join(name));
        Self::from_paths(
            standard_paths
                .chain(files.config_path)
                .chain(files.client_paths),
        )
    }

    /// Returns the current fingerprint of the same files.
    pub fn refresh(&self) -> Self {
        Self::from_paths(self.0.iter().map(|(path, _)| path.clone()))
    }

    fn from_paths(paths: impl Iterator<Item = PathBuf>) -> Self {
        let add_version = |path: PathBuf| {
            let version = FileVersion::read(&path);
            (path, version)
        };
        Self(paths.map(add_version).collect())
    }
}

/// Returns the nearest directory at or above `start` that has a project or is a git repository.
///
/// The search stops below the home directory, whose files belong to no project.
fn find_root(start: &Path) -> Option<&Path> {
    let has_project = |directory: &Path| {
        [CONFIG_FILE, LOCK_FILE]
            .iter()
            .any(|name| directory.join(name).exists())
            || ClientProfile::list_project_files()
                .any(|name| defines_servers(&directory.join(name)))
    };
    start
        .ancestors()
        .take_while(|&directory| directory == start || !is_home_directory(directory))
        .find(|directory| has_project(directory) || directory.join(".git").exists())
}

/// Returns whether the client file at `path` exists and is about MCP servers.
///
/// Most projects have a general settings file for other reasons, so its text must mention them.
fn defines_servers(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    if !path.ends_with("settings.json") && !path.ends_with("config.toml") {
        return true;
    }
    let Ok(text) = read_text(path) else {
        // The error is reported when the file is read as part of the project.
        return true;
    };
    // The key `servers` also occurs in unrelated settings, such as `language_servers`.
    ClientProfile::list_all()
        .map(ClientProfile::server_list_key)
        .any(|key| key != "servers" && text.contains(key))
}

/// Returns the root of the project if `path` ends with a client's project file.
fn strip_project_file(path: &Path) -> Option<&Path> {
    let project_file = ClientProfile::list_project_files().find(|suffix| path.ends_with(suffix))?;
    path.ancestors()
        .nth(Path::new(project_file).components().count())
}

/// Removes `..` from `path`, since such a path breaks when the directory before `..` is deleted.
fn resolve_parent_components(path: PathBuf) -> PathBuf {
    if path
        .components()
        .any(|component| component == Component::ParentDir)
        && let (Some(directory), Some(file_name)) = (path.parent(), path.file_name())
        && let Ok(directory) = directory.canonicalize()
    {
        return directory.join(file_name);
    }
    path
}

fn is_home_directory(directory: &Path) -> bool {
    env::home_dir().is_some_and(|home| {
        home == directory || home.canonicalize().is_ok_and(|home| home == directory)
    })
}

/// Returns whether the TOML file at `path` is the configuration of Codex, and not that of toolkeel.
fn is_codex_file(path: &Path) -> bool {
    if path.ends_with(".codex/config.toml") {
        return true;
    }
    !path.ends_with(CONFIG_FILE)
        && Document::read(path, path)
            .is_ok_and(|document| document.value.get("mcp_servers").is_some())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    #[test]
    fn strip_project_file_returns_the_directory_above_the_client_directory() {
        assert_eq!(
            strip_project_file(Path::new("/project/.cursor/mcp.json")),
            Some(Path::new("/project"))
        );
        assert_eq!(strip_project_file(Path::new("/project/servers.json")), None);
    }

    #[test]
    fn settings_file_defines_servers_only_if_it_mentions_a_server_list() {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("settings.json");
        for (text, expected) in [
            (r#"{"language_servers": []}"#, false),
            (r#"{"context_servers": {}}"#, true),
        ] {
            fs::write(&path, text).unwrap();
            assert_eq!(defines_servers(&path), expected, "{text}");
        }
    }

    #[test]
    fn fingerprint_changes_when_the_lock_is_created() {
        let directory = TempDir::new().unwrap();
        let fingerprint = FileFingerprint::for_project(Some(&directory.path().join(CONFIG_FILE)));
        assert!(fingerprint.refresh() == fingerprint);

        fs::write(directory.path().join(LOCK_FILE), "{}").unwrap();
        assert!(fingerprint.refresh() != fingerprint);
    }
}
