//! `revisions`: lists the revisions in the lock and in the archive, shows one, or compares two.
//!
//! A *revision* is an approved version of a server's catalog. The *lock* holds the active ones, and
//! the *archive* the retired ones. Each has three digests: *surface* covers every served field,
//! *contract* covers what a call means, and *policy* covers the tool policies that the gateway
//! enforces.

use std::collections::BTreeSet;

use jiff::civil::Date;
use serde_json::{Map, Value};
use toolkeel_contract::{
    Catalog, ChangeClass, DeprecationTarget, Digest, Digests, Section, diff_catalogs,
};
use toolkeel_project::{Archive, ArchivedRevision, Lock, Project};
use toolkeel_report::{FailureThreshold, Report, pluralize};

use crate::{
    compare::assign_server, context::Context, error::Error, lookup::matches_digest_prefix,
    sources::mask_catalog,
};

/// The result of [`query_revisions`], which depends on how many revisions are named.
pub enum RevisionsReport {
    /// Every revision, by server: the active ones from the newest on, and then the retired ones.
    List(Vec<RevisionInfo>),
    /// The one revision that was named.
    Details(Box<RevisionInfo>),
    /// The changes from the first revision that was named to the second.
    Diff(Report),
}

/// Where a revision is in its life cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RevisionStatus {
    /// It is the latest approved revision.
    Newest,
    /// It is older, and the gateway still serves it.
    Served,
    /// It is still served, and its removal has been announced.
    Deprecated,
    /// It is in the archive, and is no longer served.
    Retired,
}

/// One revision of a server, with what the project records about it.
pub struct RevisionInfo {
    /// The server's name.
    pub server: String,
    /// Where it is in its life cycle.
    pub status: RevisionStatus,
    /// Its catalog.
    pub catalog: Catalog,
    /// The digests of `catalog`.
    pub digests: Digests,
    /// The policies that are enforced for its tools, or that last were, by tool.
    pub tool_policies: Value,
    /// The digest of `tool_policies`.
    pub policy_digest: Digest,
    /// The adapters that start from it, in the form that the archive stores.
    pub adapters: Vec<Value>,
    /// Its `owner`, `released` and `rollback`, where set, in the form that the archive stores.
    pub metadata: Map<String, Value>,
    /// The first day on which it may be retired, if that has been announced.
    pub removal_date: Option<Date>,
    /// Whether it has its own command or URL, to which the gateway sends its calls.
    pub has_own_upstream: bool,
    /// The day on which it was retired.
    pub retired_on: Option<String>,
    /// The reason for which it was retired despite blockers.
    pub override_reason: Option<String>,
}

/// Looks up revisions. `subject` is a server, a digest prefix that is searched in every server, or
/// `SERVER@PREFIX`. A prefix may be that of a surface, contract or policy digest.
pub fn query_revisions(
    context: &Context,
    subject: Option<&str>,
    prefixes: &[String],
) -> Result<RevisionsReport, Error> {
    let project = context.load_project()?;
    let lock = Lock::read(&project)?;
    let archive = Archive::read(&project)?;
    let (server, first_prefix) = match subject {
        Some(subject) => parse_subject(subject, &lock, &archive)?,
        None => (None, None),
    };

    let server_names: BTreeSet<_> = lock
        .servers
        .keys()
        .map(String::as_str)
        .chain(archive.server_names())
        .collect();
    let mut revisions = Vec::new();
    for name in server_names {
        if server.is_none_or(|server| server == name) {
            revisions.extend(list_active_revisions(&project, &lock, &archive, name)?);
            for archived in archive.get_revisions(name).iter().rev() {
                revisions.push(RevisionInfo::from_archive(name, archived)?);
            }
        }
    }

    let mut indices = Vec::new();
    for prefix in first_prefix
        .into_iter()
        .chain(prefixes.iter().map(String::as_str))
    {
        indices.push(
            find_by_prefix(&revisions, prefix).ok_or_else(|| Error::UnknownRevision {
                server: server.map(String::from),
                prefix: prefix.to_owned(),
            })?,
        );
    }
    match indices[..] {
        [] => Ok(RevisionsReport::List(revisions)),
        [index] => Ok(RevisionsReport::Details(Box::new(
            revisions.swap_remove(index),
        ))),
        [old, new] => Ok(RevisionsReport::Diff(diff_revisions(
            context,
            &revisions[old],
            &revisions[new],
        ))),
        _ => Err(Error::usage(
            "give at most two revisions",
            "a digest in the first argument counts as one of them",
        )),
    }
}

/// Returns the server and the digest prefix that the first argument names.
fn parse_subject<'a>(
    subject: &'a str,
    lock: &Lock,
    archive: &Archive,
) -> Result<(Option<&'a str>, Option<&'a str>), Error> {
    let has_revisions =
        |name: &str| lock.servers.contains_key(name) || !archive.get_revisions(name).is_empty();
    if has_revisions(subject) {
        return Ok((Some(subject), None));
    }
    if subject
        .trim_prefix("sha256:")
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit())
    {
        return Ok((None, Some(subject)));
    }
    if let Some((server, prefix)) = subject.rsplit_once('@')
        && has_revisions(server)
    {
        return Ok((Some(server), Some(prefix)));
    }
    // The lock does not have this server, and its error lists those that it has.
    lock.get_catalog(subject)?;
    Ok((Some(subject), None))
}

/// Returns the index of the first revision whose surface digest starts with `prefix`, or else of
/// the first whose contract digest does, or else of the first whose policy digest does.
fn find_by_prefix(revisions: &[RevisionInfo], prefix: &str) -> Option<usize> {
    let find_by = |get_digest: fn(&RevisionInfo) -> Digest| {
        revisions
            .iter()
            .position(|revision| matches_digest_prefix(&get_digest(revision).to_string(), prefix))
    };
    find_by(|revision| revision.digests.surface)
        .or_else(|| find_by(|revision| revision.digests.contract))
        .or_else(|| find_by(|revision| revision.policy_digest))
}

fn diff_revisions(context: &Context, old: &RevisionInfo, new: &RevisionInfo) -> Report {
    let old_catalog = mask_catalog(old.catalog.clone(), &context.secrets);
    let new_catalog = mask_catalog(new.catalog.clone(), &context.secrets);
    // `Suspicious` is the default threshold of `toolkeel diff`.
    let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Suspicious));
    report.findings = assign_server(diff_catalogs(&old_catalog, &new_catalog), &new.server);
    report.checked_summary = pluralize(new_catalog.entries(Section::Tools).len(), "tool");
    report
}

/// Returns the active revisions of the server `name`, the newest first. There are none unless the
/// server is both configured and locked.
fn list_active_revisions(
    project: &Project,
    lock: &Lock,
    archive: &Archive,
    name: &str,
) -> Result<Vec<RevisionInfo>, Error> {
    let (Some(server), Some(_)) = (project.servers.get(name), lock.servers.get(name)) else {
        return Ok(Vec::new());
    };
    // Catalogs are shown as they were approved, and policies as they are enforced under the filter.
    let filter = &server.catalog_filter;
    let history = archive.build_revision_history(project, lock, name)?;
    let filtered_history = archive
        .build_revision_history(project, lock, name)?
        .filtered_by(filter);

    let mut revisions = Vec::new();
    for index in history.active_indices().rev() {
        let metadata = server.find_revision_metadata(&history, index);
        let deprecation = server
            .deprecations
            .iter()
            .find(|deprecation| match deprecation.target {
                DeprecationTarget::Revision(digest) => {
                    history.find_by_digest(digest) == Some(index)
                }
                _ => false,
            });
        let status = if index == history.newest_index() {
            RevisionStatus::Newest
        } else if deprecation.is_some() {
            RevisionStatus::Deprecated
        } else {
            RevisionStatus::Served
        };
        let tool_policies = filtered_history.list_enforced_policies(index, filter);
        revisions.push(RevisionInfo {
            adapters: history
                .adapters_from(index)
                .map(|(_, adapter)| adapter.to_json())
                .collect(),
            metadata: metadata
                .map(|metadata| metadata.to_json())
                .unwrap_or_default(),
            removal_date: deprecation.and_then(|deprecation| deprecation.removal_date),
            has_own_upstream: metadata.is_some_and(|metadata| metadata.has_upstream()),
            ..RevisionInfo::new(name, status, history.catalog(index).clone(), tool_policies)
        });
    }
    Ok(revisions)
}

impl RevisionInfo {
    /// Creates a revision without adapters or metadata, and computes its digests.
    pub fn new(
        server: &str,
        status: RevisionStatus,
        catalog: Catalog,
        tool_policies: Value,
    ) -> Self {
        Self {
            server: server.to_owned(),
            status,
            digests: catalog.compute_digests(),
            catalog,
            policy_digest: Digest::from_json(&tool_policies),
            tool_policies,
            adapters: Vec::new(),
            metadata: Map::new(),
            removal_date: None,
            has_own_upstream: false,
            retired_on: None,
            override_reason: None,
        }
    }

    fn from_archive(server: &str, archived: &ArchivedRevision) -> Result<Self, Error> {
        let catalog = archived.parse_revision()?.catalog;
        Ok(Self {
            adapters: archived.adapters.clone(),
            metadata: archived.metadata.clone(),
            retired_on: Some(archived.retired_on.clone()),
            override_reason: archived.override_reason.clone(),
            ..Self::new(
                server,
                RevisionStatus::Retired,
                catalog,
                archived.tool_policies.clone(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_catalog;

    fn build_revision(tool: &str) -> RevisionInfo {
        let catalog = build_catalog(json!([{"name": tool, "inputSchema": {"type": "object"}}]));
        RevisionInfo::new(
            "crm",
            RevisionStatus::Served,
            catalog,
            json!({tool: {"effects": "read"}}),
        )
    }

    #[test]
    fn revision_is_found_by_a_prefix_of_any_of_its_three_digests() {
        let revisions = [build_revision("search"), build_revision("find")];
        let Digests { surface, contract } = revisions[1].digests;
        // The first 16 characters are `sha256:` and nine hex digits, of which six are required.
        for digest in [surface, contract, revisions[1].policy_digest] {
            assert_eq!(
                find_by_prefix(&revisions, &digest.to_string()[..16]),
                Some(1)
            );
        }
    }

    #[test]
    fn prefix_of_no_digest_finds_no_revision() {
        assert_eq!(
            find_by_prefix(&[build_revision("search")], "000000000000"),
            None
        );
    }
}
