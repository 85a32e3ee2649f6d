//! `rollout finish`: ends a promoted rollout, once the server's configured endpoint serves the
//! release that passed the gates.
//!
//! During a rollout, the new release (the *candidate*) runs at a temporary endpoint beside the old
//! one (the *baseline*). The *gates* are its health checks. It is *promoted* once it has all
//! traffic.

use toolkeel_contract::Digest;
use toolkeel_project::Project;
use toolkeel_rollout::{
    RolloutSpec, Transition,
    commands::{FinishAction, decide_finish},
};
use toolkeel_store::Store;

use super::operations::{format_override, load_rollout, record_transition};
use crate::{
    comparison::targets::load_filtered_history, context::Context, error::Error,
    fetch::CatalogFetcher, observer::Notice, outcome::Outcome,
};

/// Which release is deployed at the server's configured endpoint.
#[derive(Debug, PartialEq)]
enum Deployment {
    /// The candidate is deployed.
    Candidate,
    /// Both releases have the same catalog and the same version, so either may be deployed.
    Indistinguishable,
    /// The candidate is not deployed, for this reason.
    Missing(String),
}

/// Finishes the latest rollout of `server`. It fails if the candidate is not deployed, unless there
/// is an `override_reason`.
pub(super) async fn finish_rollout(
    context: &Context,
    project: &Project,
    store: &Store,
    server: &str,
    override_reason: Option<&str>,
) -> Result<Outcome, Error> {
    let status = load_rollout(store, server).await?;
    let reason = match decide_finish(status.rollout.state.phase, override_reason)? {
        FinishAction::AlreadyFinished => return Ok(Outcome::Passed),
        FinishAction::Override(reason) => format_override(reason),
        FinishAction::VerifyDeployment => {
            match inspect_deployment(context, project, server, &status.spec).await? {
                Deployment::Candidate => "the server has the candidate's release".to_owned(),
                Deployment::Indistinguishable => {
                    let reason = "the two releases have the same catalog and version, \
                              so the deployment is not verified";
                    context
                        .observer
                        .handle_notice(Notice::DeploymentUnverified(reason));
                    reason.to_owned()
                }
                Deployment::Missing(reason) => {
                    context
                        .observer
                        .handle_notice(Notice::DeploymentMissing(&reason));
                    return Ok(Outcome::Failed);
                }
            }
        }
    };
    record_transition(store, &status, Transition::Finish, &reason).await?;
    Ok(Outcome::Passed)
}

/// Fetches the server's catalog, and identifies its release by the catalog, or else by the version.
async fn inspect_deployment(
    context: &Context,
    project: &Project,
    name: &str,
    spec: &RolloutSpec,
) -> Result<Deployment, Error> {
    let live = CatalogFetcher::new(context)
        .fetch_server(name, project.get_server(name)?, None)
        .await?;
    let Some(history) = load_filtered_history(project, name)? else {
        return Ok(Deployment::Missing("the server is not locked".to_owned()));
    };
    // `history` has the approved catalogs (revisions) in toolkeel.lock. `is_live` returns whether
    // the revision with `digest` has the catalog that the server lists now.
    let live_index = history.find_matching_revision(&live);
    let is_live = |digest: Option<Digest>| {
        let index = digest.and_then(|digest| history.find_by_digest(digest));
        live_index
            .zip(index)
            .is_some_and(|(live_index, index)| history.have_same_catalog(live_index, index))
    };

    let has_baseline_catalog = is_live(spec.get_baseline_revision());
    if !is_live(spec.get_candidate_revision()) {
        let catalog = if has_baseline_catalog {
            "the catalog from before the rollout"
        } else {
            "a catalog other than the candidate's"
        };
        return Ok(Deployment::Missing(format!(
            "the server's configured endpoint serves {catalog}"
        )));
    }
    if !has_baseline_catalog {
        return Ok(Deployment::Candidate);
    }

    // The versions in `spec` were stored with secrets masked, so this one must be masked too.
    let live_version = live
        .get_server_version()
        .map(|version| context.mask_text(version));
    Ok(identify_by_version(
        live_version.as_deref(),
        spec.baseline_version.as_deref(),
        spec.candidate_version.as_deref(),
    ))
}

/// Distinguishes two releases with the same catalog by the version in their `serverInfo`.
fn identify_by_version(
    live: Option<&str>,
    baseline: Option<&str>,
    candidate: Option<&str>,
) -> Deployment {
    if baseline == candidate {
        Deployment::Indistinguishable
    } else if live == candidate {
        Deployment::Candidate
    } else {
        Deployment::Missing(format!(
            "the server's configured endpoint serves version {}, and the candidate had {}",
            live.unwrap_or("none"),
            candidate.unwrap_or("none")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn server_with_the_candidates_version_is_the_candidate() {
        assert_eq!(
            identify_by_version(Some("2"), Some("1"), Some("2")),
            Deployment::Candidate
        );
    }

    #[test]
    fn releases_with_equal_versions_are_indistinguishable() {
        assert_eq!(
            identify_by_version(Some("1"), Some("1"), Some("1")),
            Deployment::Indistinguishable
        );
    }

    #[test]
    fn server_with_another_version_is_reported_with_both_versions() {
        let reason =
            "the server's configured endpoint serves version none, and the candidate had 2";
        assert_eq!(
            identify_by_version(None, Some("1"), Some("2")),
            Deployment::Missing(reason.to_owned())
        );
    }
}
