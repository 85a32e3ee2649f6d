//! `toolkeel.archive`: the retired revisions of each server.
//!
//! A *revision* is one approved version of a server's catalog (its tools, prompts and resource
//! templates). Its *surface digest* covers every served field and identifies it, and its *contract
//! digest* covers only what a call means. An *adapter* translates calls between two revisions.
//!
//! A *retired* revision is no longer served, and is removed from the lock (`toolkeel.lock`). The
//! archive keeps it so that the digests on any old result can be looked up, and so that a chain of
//! adapters can still pass through it.
//!
//! For example, if B is retired between A and C, calls written for A still need the adapters from A
//! to B and from B to C.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolkeel_contract::{Adapter, Revision, RevisionHistory, escape::to_pretty_json};

use crate::{
    ARCHIVE_FILE, Error, Lock, Project, Transaction,
    error::BoxError,
    lock::parse_and_verify,
    text::{display_path, read_json},
};

const FORMAT_VERSION: u64 = 1;

/// The retired revisions of each server.
#[derive(Default)]
pub struct Archive(BTreeMap<String, Vec<ArchivedRevision>>);

/// One retired revision. Its catalog is parsed only when it is needed.
#[derive(Clone, Deserialize, Serialize)]
pub struct ArchivedRevision {
    /// The date on which it was retired.
    #[serde(rename = "retired")]
    pub retired_on: String,
    /// The reason that the user gave for retiring it although the checks failed.
    #[serde(rename = "override", skip_serializing_if = "Option::is_none")]
    pub override_reason: Option<String>,
    /// The surface digest of the revision that preceded it.
    #[serde(rename = "after")]
    pub previous_revision: Option<String>,
    /// Its owner and its dates, from `toolkeel.toml`.
    #[serde(rename = "notes")]
    pub metadata: Map<String, Value>,
    /// The digest of `tool_policies`.
    #[serde(rename = "policy")]
    pub policy_digest: String,
    /// The tool policies (each tool's scopes, limits and similar settings) that were last enforced
    /// for it.
    #[serde(rename = "enforced")]
    pub tool_policies: Value,
    /// The adapters from this revision to others, as JSON.
    pub adapters: Vec<Value>,
    /// The catalog with its digests, in the format of the lock.
    pub catalog: Value,
}

/// The top level of the file. `servers` is interpreted only after `format` has been checked.
#[derive(Deserialize)]
struct ArchiveFile {
    format: u64,
    #[serde(default)]
    servers: Value,
}

impl ArchivedRevision {
    /// Returns the recorded contract digest, or `""` if there is none.
    pub fn contract_digest(&self) -> &str {
        self.catalog["contract"].as_str().unwrap_or("")
    }

    /// Returns the recorded surface digest, or `""` if there is none.
    pub fn surface_digest(&self) -> &str {
        self.catalog["surface"].as_str().unwrap_or("")
    }

    /// Parses the catalog, and checks it against its recorded digests.
    pub fn parse_revision(&self) -> Result<Revision, Error> {
        let revision = parse_and_verify(self.catalog.clone()).map_err(to_archive_error)?;
        Ok(Revision {
            is_retired: true,
            ..revision
        })
    }

    /// Returns the index at which this revision belongs in `older_revisions`: after its
    /// predecessor, or else first if one of `adapters` leads to it. Returns `None` if the history
    /// does not need it.
    fn find_insertion_index(
        &self,
        older_revisions: &[Revision],
        adapters: &[Adapter],
    ) -> Option<usize> {
        if let Some(previous_digest) = &self.previous_revision
            && let Some(previous_index) = find_revision(older_revisions, previous_digest)
        {
            return Some(previous_index + 1);
        }
        let is_adapter_target = adapters
            .iter()
            .any(|adapter| adapter.to.to_string() == self.surface_digest());
        is_adapter_target.then_some(0)
    }
}

impl Archive {
    /// Reads the archive of `project`, which is empty if the file does not exist.
    pub fn read(project: &Project) -> Result<Self, Error> {
        let path = project.root.join(ARCHIVE_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let ArchiveFile { format, servers } =
            serde_json::from_value(read_json(&path)?).map_err(to_archive_error)?;
        if format > FORMAT_VERSION {
            return Err(Error::UnsupportedLockVersion {
                file: display_path(&path),
                format,
            });
        }
        // Deserializing directly from a `Value` would round its large numbers.
        serde_json::from_str(&servers.to_string())
            .map(Self)
            .map_err(to_archive_error)
    }

    /// Returns the names of the servers that have retired revisions.
    pub fn server_names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Returns the retired revisions of `server`, in the order of their retirement.
    pub fn get_revisions(&self, server: &str) -> &[ArchivedRevision] {
        self.0.get(server).map_or(&[], Vec::as_slice)
    }

    /// Stages the addition of `revision`, which replaces a record with the same digests.
    ///
    /// The file is read again, because a concurrent command may have retired another revision.
    pub fn stage_addition(
        project: &Project,
        transaction: &mut Transaction,
        server: &str,
        revision: ArchivedRevision,
    ) -> Result<(), Error> {
        let mut archive = Self::read(project)?;
        let revisions = archive.0.entry(server.to_owned()).or_default();
        // The same catalog may have been retired under different tool policies, and each of those
        // records is kept.
        revisions.retain(|existing| {
            existing.surface_digest() != revision.surface_digest()
                || existing.policy_digest != revision.policy_digest
        });
        revisions.push(revision);

        let text = to_pretty_json(&json!({"format": FORMAT_VERSION, "servers": archive.0}));
        transaction.stage_bytes(&project.root.join(ARCHIVE_FILE), text.as_bytes())
    }

    /// Returns the revisions of `server` in `lock` and their adapters, together with the retired
    /// revisions through which the adapters of older ones still lead.
    pub fn build_revision_history(
        &self,
        project: &Project,
        lock: &Lock,
        server: &str,
    ) -> Result<RevisionHistory, Error> {
        let mut older_revisions = lock.get_older_revisions(server).to_vec();
        let newest = Revision::from(lock.get_catalog(server)?.clone());
        let mut adapters = project
            .servers
            .get(server)
            .map(|server| server.adapters.clone())
            .unwrap_or_default();

        // Each restored revision adds its own adapters, which can make further revisions necessary.
        while let Some((index, archived)) =
            self.find_missing_revision(server, &older_revisions, &newest, &adapters)
        {
            older_revisions.insert(index, archived.parse_revision()?);
            for adapter in &archived.adapters {
                adapters.push(Adapter::parse(adapter).map_err(to_archive_error)?);
            }
        }
        Ok(RevisionHistory::new(older_revisions, newest, adapters))
    }

    /// Returns the most recently retired revision that the history needs and does not have yet,
    /// with the index in `older_revisions` at which it belongs.
    fn find_missing_revision(
        &self,
        server: &str,
        older_revisions: &[Revision],
        newest: &Revision,
        adapters: &[Adapter],
    ) -> Option<(usize, &ArchivedRevision)> {
        self.get_revisions(server)
            .iter()
            .rev()
            .find_map(|archived| {
                let digest = archived.surface_digest();
                if find_revision(older_revisions, digest).is_some()
                    || has_surface_digest(newest, digest)
                {
                    return None;
                }
                Some((
                    archived.find_insertion_index(older_revisions, adapters)?,
                    archived,
                ))
            })
    }
}

fn find_revision(revisions: &[Revision], surface_digest: &str) -> Option<usize> {
    revisions
        .iter()
        .position(|revision| has_surface_digest(revision, surface_digest))
}

fn has_surface_digest(revision: &Revision, digest: &str) -> bool {
    revision.digests.surface.to_string() == digest
}

fn to_archive_error(cause: impl Into<BoxError>) -> Error {
    Error::InvalidArchive(cause.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn archived_revision_has_a_stable_serialized_form() {
        let json = concat!(
            r#"{"retired":"2027-01-31","override":"Unused.","after":"sha256:1","#,
            r#""notes":{"owner":"sales"},"policy":"sha256:2","enforced":{},"adapters":[],"#,
            r#""catalog":{"surface":"sha256:3"}}"#,
        );
        let revision: ArchivedRevision = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&revision).unwrap(), json);
    }

    #[test]
    fn archived_revision_omits_an_absent_override_and_keeps_an_absent_predecessor() {
        let json = concat!(
            r#"{"retired":"2027-01-31","after":null,"notes":{},"policy":"","enforced":{},"#,
            r#""adapters":[],"catalog":{}}"#,
        );
        let revision: ArchivedRevision = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&revision).unwrap(), json);
    }
}
