//! The address of a project's *store*: the SQLite or PostgreSQL database for its API keys, its call
//! log and its other runtime state.
//!
//! The `project` crate resolves the address and the `store` crate opens it. The type is defined
//! here because neither crate depends on the other.

use std::path::PathBuf;

const DEFAULT_DIRECTORY: &str = ".toolkeel";
const DEFAULT_FILE_NAME: &str = "store.db";

/// The location of a project's store.
#[derive(Clone, PartialEq)]
pub struct StoreConfig {
    /// The directory against which a relative SQLite path is resolved.
    pub project_root: PathBuf,
    /// A `sqlite:` or `postgres://` URL. `None` selects the SQLite file `.toolkeel/store.db`.
    pub url: Option<String>,
}

impl StoreConfig {
    /// Returns whether there is a store to read, so that a reader need not create one. A store
    /// that is not a SQLite file is assumed to exist.
    pub fn exists(&self) -> bool {
        self.resolve_sqlite_path().is_none_or(|path| path.exists())
    }

    /// Returns whether the URL names a PostgreSQL database.
    pub fn is_postgres(&self) -> bool {
        self.postgres_url().is_some()
    }

    /// Returns the URL if it names a PostgreSQL database.
    pub fn postgres_url(&self) -> Option<&str> {
        self.url
            .as_deref()
            .filter(|url| url.starts_with("postgres://") || url.starts_with("postgresql://"))
    }

    /// Returns the path of the SQLite file, or `None` for any other URL.
    pub fn resolve_sqlite_path(&self) -> Option<PathBuf> {
        let Some(url) = &self.url else {
            return Some(
                self.project_root
                    .join(DEFAULT_DIRECTORY)
                    .join(DEFAULT_FILE_NAME),
            );
        };
        let address = url.strip_prefix("sqlite:")?.trim_prefix("//");
        let path = address
            .split_once('?')
            .map_or(address, |(path, _options)| path);
        Some(self.project_root.join(path))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn build_config(url: Option<&str>) -> StoreConfig {
        StoreConfig {
            project_root: "/project".into(),
            url: url.map(String::from),
        }
    }

    #[test]
    fn default_store_is_a_sqlite_file_in_the_project() {
        let path = build_config(None).resolve_sqlite_path().unwrap();
        assert_eq!(path, Path::new("/project/.toolkeel/store.db"));
    }

    #[test]
    fn sqlite_url_is_resolved_without_its_options() {
        let config = build_config(Some("sqlite://data/calls.db?mode=rwc"));
        assert_eq!(
            config.resolve_sqlite_path().unwrap(),
            Path::new("/project/data/calls.db")
        );
    }
}
