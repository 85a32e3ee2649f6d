//! `toolkeel.lock`: the approved revisions of each server that have not been retired.
//!
//! A *catalog* is a server's tools, prompts and resource templates, and a *revision* is one
//! approved catalog. Its *surface digest* covers every served field and identifies it, and its
//! *contract digest* covers only what a call means.
//!
//! The file has a fixed order, so that its diffs are small. It holds the newest revision of a
//! server in full, and each older one as a *delta* from the next newer one.
//!
//! To *stage* a change is to add it to a `Transaction`, which writes all of its files on commit.

mod delta;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, iter};

use serde_json::{Value, json, value::RawValue};
use toolkeel_contract::{Catalog, CatalogFilter, Digest, Revision, escape::to_pretty_json};
use toolkeel_platform::{SecretMatch, Secrets};
use toolkeel_schema::escape_pointer;

use self::delta::{DIGEST_KEYS, apply_delta, compute_delta};
use crate::{
    Error, LOCK_FILE, LockError, Project, RevisionError, Transaction,
    git::read_committed_file,
    text::{decode_text, read_text},
};

const FORMAT_VERSION: u64 = 1;
/// The key of a server's deltas, which are ordered from the newest to the oldest.
const OLDER_KEY: &str = "older";
const MERGE_MARKERS: [&str; 3] = ["<<<<<<<", "=======", ">>>>>>>"];

/// The contents of a lock.
#[derive(Default)]
pub struct Lock {
    /// The newest revision of each server.
    pub servers: BTreeMap<String, Catalog>,
    /// The other revisions of each server, oldest first.
    older_revisions: BTreeMap<String, Vec<Revision>>,
    /// The name of the file for error messages, or `None` if the lock was not read from one.
    file: Option<String>,
}

/// The in-memory representation of the catalogs of a lock.
#[derive(Clone, Copy, PartialEq)]
enum CatalogStorage {
    Parsed,
    Compact,
}

impl Lock {
    /// Reads the lock of `project`, which must exist.
    pub fn read(project: &Project) -> Result<Self, Error> {
        Self::read_required(project, CatalogStorage::Parsed)
    }

    /// Reads the lock of `project`, or returns `None` if it does not exist.
    pub fn read_if_present(project: &Project) -> Result<Option<Self>, Error> {
        Self::read_optional(project, CatalogStorage::Parsed)
    }

    /// Reads the lock of `project` and keeps each catalog as JSON text until it is next read. This
    /// saves memory in a gateway that has many servers, of which few may be called.
    pub fn read_compact(project: &Project) -> Result<Self, Error> {
        Self::read_required(project, CatalogStorage::Compact)
    }

    fn read_required(project: &Project, storage: CatalogStorage) -> Result<Self, Error> {
        Self::read_optional(project, storage)?.ok_or_else(|| Error::NoLock {
            file: project.display_lock_path(),
        })
    }

    fn read_optional(project: &Project, storage: CatalogStorage) -> Result<Option<Self>, Error> {
        let path = project.lock_path();
        if !path.exists() {
            return Ok(None);
        }
        Self::parse(&read_text(&path)?, project.display_lock_path(), storage).map(Some)
    }

    /// Reads the lock as it was committed at the git `revision`. It is empty if there was none.
    pub fn read_at(project: &Project, revision: &str) -> Result<Self, Error> {
        let file = format!("{LOCK_FILE} at {revision}");
        match read_committed_file(&project.root, revision, LOCK_FILE)? {
            Some(bytes) => Self::parse(&decode_text(&bytes, &file)?, file, CatalogStorage::Parsed),
            None => Ok(Self {
                file: Some(file),
                ..Self::default()
            }),
        }
    }

    /// Parses one server at a time, so that compact storage never holds every parsed catalog.
    fn parse(text: &str, file: String, storage: CatalogStorage) -> Result<Self, Error> {
        let mut lock = Self::default();
        for (name, entry) in split_servers(text, &file)? {
            let mut revisions = parse_revisions(entry).map_err(|cause| Error::InvalidLock {
                file: file.clone(),
                cause: LockError::Server {
                    name: name.clone(),
                    cause: cause.into(),
                },
            })?;
            if storage == CatalogStorage::Compact {
                for revision in &mut revisions {
                    revision.catalog.compact();
                }
            }
            if let Some(newest) = revisions.pop() {
                lock.servers.insert(name.clone(), newest.catalog);
            }
            lock.older_revisions.insert(name, revisions);
        }
        lock.file = Some(file);
        Ok(lock)
    }

    /// Returns the newest revision of the server `name`.
    pub fn get_catalog(&self, name: &str) -> Result<&Catalog, Error> {
        self.servers.get(name).ok_or_else(|| Error::NotLocked {
            name: name.to_owned(),
            file: self.file.as_deref().unwrap_or(LOCK_FILE).to_owned(),
            server_names: self.servers.keys().cloned().collect(),
        })
    }

    /// Returns the revisions of the server `name` except the newest, oldest first.
    pub fn get_older_revisions(&self, name: &str) -> &[Revision] {
        self.older_revisions.get(name).map_or(&[], Vec::as_slice)
    }

    /// Makes `catalog` the newest revision of the server `name`, and keeps the previous one.
    fn push_revision(&mut self, name: &str, catalog: Catalog) {
        let surface_digest = catalog.compute_surface_digest();
        if let Some(previous) = self.servers.insert(name.to_owned(), catalog) {
            self.older_revisions
                .entry(name.to_owned())
                .or_default()
                .push(previous.into());
        }
        // If `catalog` was approved before, it must not also remain as an older revision.
        self.remove_revision(name, surface_digest);
    }

    /// Removes the older revision of the server `name` that has `surface_digest`, if there is one.
    fn remove_revision(&mut self, name: &str, surface_digest: Digest) {
        if let Some(revisions) = self.older_revisions.get_mut(name) {
            revisions.retain(|revision| revision.digests.surface != surface_digest);
        }
    }

    /// Rejects a catalog that contains one of `secrets`, or that is too deeply nested to be read
    /// back from a lock.
    pub fn validate_catalog(catalog: &Catalog, secrets: &Secrets) -> Result<(), Error> {
        let entry = Value::from(catalog.to_canonical());
        if let Some(SecretMatch { name, path }) = secrets.find_in_json(&entry) {
            return Err(Error::SecretInCatalog {
                name,
                location: describe_location(&entry, &path),
            });
        }

        // The lock nests an entry two levels deep.
        let nested_json = Value::from_iter([Value::from_iter([entry])]).to_string();
        match serde_json::from_str::<Value>(&nested_json) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::TooDeepToLock),
        }
    }

    /// Stages `changes`, which map a server to its new revision, or to `None` to remove it.
    ///
    /// `self` is the lock that the caller read earlier. The current file is read again, so other
    /// servers keep what a concurrent command has recorded. A concurrent change to one of these
    /// servers is an error, unless it is the same change.
    pub fn stage_changes(
        &self,
        project: &Project,
        transaction: &mut Transaction,
        changes: BTreeMap<String, Option<Catalog>>,
    ) -> Result<(), Error> {
        let mut current = Self::read_if_present(project)?.unwrap_or_default();
        for (name, catalog) in changes {
            let expected_digest = self.servers.get(&name).map(Catalog::compute_surface_digest);
            let current_digest = current
                .servers
                .get(&name)
                .map(Catalog::compute_surface_digest);
            let new_digest = catalog.as_ref().map(Catalog::compute_surface_digest);
            if current_digest != expected_digest && current_digest != new_digest {
                return Err(Error::LockChanged(name));
            }

            if let Some(catalog) = catalog {
                current.push_revision(&name, catalog);
            } else {
                current.servers.remove(&name);
            }
        }
        current.stage_write(project, transaction)
    }

    /// Stages the removal of the older revision of the server `name` that has `surface_digest`.
    pub fn stage_revision_removal(
        project: &Project,
        transaction: &mut Transaction,
        name: &str,
        surface_digest: Digest,
    ) -> Result<(), Error> {
        let mut current = Self::read_if_present(project)?.unwrap_or_default();
        current.remove_revision(name, surface_digest);
        current.stage_write(project, transaction)
    }

    fn stage_write(&self, project: &Project, transaction: &mut Transaction) -> Result<(), Error> {
        transaction.stage_bytes(&project.lock_path(), self.to_text().as_bytes())
    }

    fn to_text(&self) -> String {
        let mut document = json!({"format": FORMAT_VERSION});
        document["servers"] = self
            .servers
            .iter()
            .map(|(name, newest)| {
                (
                    name,
                    encode_revisions(newest, self.get_older_revisions(name)),
                )
            })
            .collect();
        to_pretty_json(&document)
    }
}

/// Checks the format of the lock `text`, and returns the unparsed entry of each server.
fn split_servers<'a>(text: &'a str, file: &str) -> Result<BTreeMap<String, &'a RawValue>, Error> {
    let to_error = |cause| Error::InvalidLock {
        file: file.to_owned(),
        cause,
    };

    let document: BTreeMap<String, &RawValue> =
        serde_json::from_str(text).map_err(|cause| match find_merge_marker(text) {
            Some(line) => Error::MergeMarkers {
                file: file.to_owned(),
                line,
            },
            None => to_error(LockError::Json(cause)),
        })?;
    match document
        .get("format")
        .and_then(|format| format.get().parse().ok())
    {
        Some(FORMAT_VERSION) => {}
        Some(format) if format > FORMAT_VERSION => {
            return Err(Error::UnsupportedLockVersion {
                file: file.to_owned(),
                format,
            });
        }
        _ => return Err(to_error(LockError::MissingFormat)),
    }
    document
        .get("servers")
        .and_then(|servers| serde_json::from_str(servers.get()).ok())
        .ok_or_else(|| to_error(LockError::MissingServers))
}

/// Returns the line number of the first git conflict marker in `text`.
fn find_merge_marker(text: &str) -> Option<usize> {
    let index = text
        .lines()
        .position(|line| MERGE_MARKERS.iter().any(|marker| line.starts_with(marker)))?;
    Some(index + 1)
}

/// Parses the entry of one server into its revisions, oldest first.
fn parse_revisions(entry: &RawValue) -> Result<Vec<Revision>, RevisionError> {
    let mut current: Value = serde_json::from_str(entry.get())?;
    let deltas = current
        .as_object_mut()
        .and_then(|members| members.shift_remove(OLDER_KEY))
        .unwrap_or_default();

    let mut newest_first = Vec::new();
    for delta in deltas.as_array().into_iter().flatten() {
        let older = apply_delta(delta, &current);
        newest_first.push(current);
        current = older;
    }
    newest_first.push(current);
    newest_first
        .into_iter()
        .rev()
        .map(parse_and_verify)
        .collect()
}

/// Returns the entry of one server: `newest` in full, with the deltas of `older_revisions`.
fn encode_revisions(newest: &Catalog, older_revisions: &[Revision]) -> Value {
    let older_catalogs = older_revisions
        .iter()
        .rev()
        .map(|revision| &revision.catalog);
    let mut newest_first: Vec<Value> = iter::once(newest)
        .chain(older_catalogs)
        .map(|catalog| catalog.to_canonical().into())
        .collect();
    let deltas: Vec<_> = newest_first
        .array_windows()
        .map(|[newer, older]| compute_delta(older, newer))
        .collect();

    let mut entry = newest_first.swap_remove(0);
    if !deltas.is_empty() {
        entry[OLDER_KEY] = deltas.into();
    }
    entry
}

/// Parses a stored revision, and checks that its catalog has the digests that are recorded in it.
pub(crate) fn parse_and_verify(entry: Value) -> Result<Revision, RevisionError> {
    let recorded_digests = DIGEST_KEYS.map(|key| entry[key].clone());
    // The default filter removes nothing. The project's filter was applied before the catalog was
    // stored, and may have changed since.
    let revision = Revision::from(Catalog::parse(entry, &CatalogFilter::default())?);
    let actual_digests = [revision.digests.contract, revision.digests.surface].map(Value::from);
    if recorded_digests != actual_digests {
        return Err(RevisionError::DigestMismatch);
    }
    Ok(revision)
}

/// Describes the key `path` in a server's `entry`, with a JSON Pointer that the user can copy to
/// the `volatile` setting, which excludes that value from the lock.
fn describe_location(entry: &Value, path: &[String]) -> String {
    let to_pointer = |keys: &[String]| -> String {
        keys.iter()
            .map(|key| format!("/{}", escape_pointer(key)))
            .collect()
    };
    let [section, _index, inner_path @ ..] = path else {
        return to_pointer(path);
    };
    // The first two keys are the section, such as `tools`, and the index of the item in it.
    let list_item = entry.pointer(&to_pointer(&path[..2]));
    let name = list_item.map(|item| &item["name"]).unwrap_or_default();
    format!("{} of {name} in `{section}`", to_pointer(inner_path))
}
