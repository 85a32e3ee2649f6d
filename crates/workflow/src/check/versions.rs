//! Verifies the adapters, deprecations and revision metadata of a server against the lock.
//!
//! The *lock* holds a server's approved catalogs, which are its *revisions*. An *adapter*
//! translates calls between two of them, and `toolkeel.toml` names both by digest.

use toolkeel_contract::{DeprecationTarget, Finding, RevisionHistory};
use toolkeel_project::Server;
use toolkeel_report::Report;

use crate::compare::assign_server;

/// Returns whether `toolkeel.toml` has anything about `server` for [`check_versions`] to verify.
pub(super) fn has_version_settings(server: &Server) -> bool {
    !server.adapters.is_empty() || !server.deprecations.is_empty() || !server.revisions.is_empty()
}

/// Returns the errors in the adapters of the server `name`, and adds a warning to `report` for each
/// tool or revision that `toolkeel.toml` names and the lock does not have.
pub(super) fn check_versions(
    name: &str,
    server: &Server,
    history: &RevisionHistory,
    report: &mut Report,
) -> Vec<Finding> {
    // `server.revisions` is the metadata in toolkeel.toml, and not the lock's catalogs. Its
    // `rollback` is the digest of the revision to roll back to.
    let described_revisions = server
        .revisions
        .iter()
        .flat_map(|(digest, metadata)| [Some(*digest), metadata.rollback])
        .flatten()
        .map(DeprecationTarget::Revision);
    let deprecated_targets = server
        .deprecations
        .iter()
        .filter(|deprecation| deprecation.retired_on.is_none())
        .map(|deprecation| deprecation.target.clone());
    for target in described_revisions.chain(deprecated_targets) {
        if !is_locked(&target, history) {
            report.warnings.push(format!(
                "{name}: toolkeel.toml refers to {target}, which is not in the lock"
            ));
        }
    }

    let findings = history.validate_adapters();
    // An adapter is unsound if it would break a call, connects a revision to itself or is a
    // duplicate. It is dangling if its revisions are not in the history.
    assign_server(findings.unsound.into_iter().chain(findings.dangling), name)
}

fn is_locked(target: &DeprecationTarget, history: &RevisionHistory) -> bool {
    match target {
        DeprecationTarget::Tool(tool) | DeprecationTarget::Argument { tool, .. } => {
            history.find_latest_with_tool(tool).is_some()
        }
        DeprecationTarget::Revision(digest) => history.find_by_digest(*digest).is_some(),
    }
}
