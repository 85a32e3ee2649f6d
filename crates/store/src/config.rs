//! The file paths that follow from the address of a project's store.
//!
//! A store that has lost idempotency keys would let a retried write run twice. *Marker files*
//! outside the database record what it contained, so that such a loss can be detected.

use std::path::PathBuf;

use serde_json::json;
use sha2::{Digest, Sha256};
use toolkeel_platform::{StoreConfig, files::find_state_directory};
use url::{Position, Url};

use crate::hex::encode_hex;

/// The name of a marker file is this many bytes of the hash of the store's address.
const MARKER_NAME_BYTES: usize = 16;

/// Lists the marker files, which hold the id and the count of idempotency keys that the store of
/// `config` last had. `continuity` compares the store with them to detect data loss.
///
/// One is outside the project, so that it survives `git clean`. The other is beside a SQLite
/// file, for a container whose home directory is not persistent.
pub(crate) fn list_marker_paths(config: &StoreConfig) -> Vec<PathBuf> {
    let sqlite_path = config.resolve_sqlite_path();
    let address = match (&sqlite_path, config.url.as_deref().map(Url::parse)) {
        (Some(path), _) => path.display().to_string(),
        (None, Some(Ok(url))) => format_postgres_address(&url),
        (None, _) => return Vec::new(),
    };

    let file_name = encode_hex(&Sha256::digest(address)[..MARKER_NAME_BYTES]);
    let in_state_directory =
        find_state_directory().map(|directory| directory.join("stores").join(file_name));
    let beside_database = sqlite_path.map(|path| path.with_added_extension("marker"));
    in_state_directory
        .into_iter()
        .chain(beside_database)
        .collect()
}

/// Formats the parts of `url` that select a store. The user name is one of them, because it selects
/// a schema through the default `search_path`.
fn format_postgres_address(url: &Url) -> String {
    let selects_store = |name: &str| {
        ["host", "hostaddr", "port", "dbname", "user"].contains(&name)
            || name.starts_with("options")
    };
    let parameters: Vec<_> = url
        .query_pairs()
        .filter(|(name, _)| selects_store(name))
        .collect();
    let host_and_path = &url[Position::BeforeHost..Position::AfterPath];
    json!([url.username(), host_and_path, parameters]).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postgres_address_omits_password_and_unrelated_parameters() {
        let url = Url::parse("postgres://ada:secret@db:5432/main?sslmode=require&port=1").unwrap();
        assert_eq!(
            format_postgres_address(&url),
            r#"["ada","db:5432/main",[["port","1"]]]"#
        );
    }
}
