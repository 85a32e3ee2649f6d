//! Connects to the two versions of a server, for `replay`, `matrix` and `rollout start`.
//!
//! The *baseline* is the configured server, and the *candidate* is its new version. A candidate's
//! *source* is a URL, a command or the name of another configured server.
//!
//! An *endpoint* is the command or URL of a server. A server is *locked* if `toolkeel.lock` has its
//! approved catalogs (its *revisions*), and its *filter* selects the tools that are served.

use toolkeel_contract::RevisionHistory;
use toolkeel_mcp::Endpoint;
use toolkeel_project::{
    Archive, Authorizer, Error as ProjectError, Lock, Project, collect_endpoint_secrets,
};
use toolkeel_replay::TargetServer;

use crate::{context::Context, error::Error, fetch::attach_token};

/// The two running versions of a server.
pub(crate) struct Targets {
    /// The configured server.
    pub baseline: TargetServer,
    /// Its new version.
    pub candidate: TargetServer,
}

/// Returns the revisions of the server `name` under its filter, or `None` if it is not locked.
pub(crate) fn load_filtered_history(
    project: &Project,
    name: &str,
) -> Result<Option<RevisionHistory>, Error> {
    let lock = match Lock::read(project) {
        Err(ProjectError::NoLock { .. }) => return Ok(None),
        result => result?,
    };
    let server = project.get_server(name)?;
    if !lock.servers.contains_key(name) {
        return Ok(None);
    }
    let history = Archive::read(project)?.build_revision_history(project, &lock, name)?;
    Ok(Some(history.filtered_by(&server.catalog_filter)))
}

/// Connects to the server `name` and to its candidate concurrently. Without a `candidate_source`,
/// the candidate is the one in the server's `candidate` table.
pub(crate) async fn connect_targets(
    context: &Context,
    project: &Project,
    name: &str,
    candidate_source: Option<&str>,
) -> Result<Targets, Error> {
    let server = project.get_server(name)?;
    let candidate_endpoint = project.resolve_candidate(name, candidate_source)?;
    // A candidate from the command line may contain credentials, which must be masked in errors.
    collect_endpoint_secrets(&candidate_endpoint, &context.secrets);
    let baseline_endpoint = server.resolve_endpoint()?;

    // A source that names a configured server is authorized with that server's OAuth settings.
    let connect = async |source: &str, endpoint: Endpoint| -> Result<TargetServer, Error> {
        let token = match endpoint.url_to_authorize() {
            Some(url) => {
                let authorizer = Authorizer {
                    server_name: source,
                    url,
                    server: project.servers.get(source),
                    secrets: &context.secrets,
                };
                // `None` means that the server has not rejected an earlier token.
                authorizer.get_token(None).await?
            }
            None => None,
        };
        let endpoint = attach_token(endpoint, token.as_deref());
        let timeout = context.get_startup_timeout(Some(server));
        Ok(TargetServer::connect(endpoint, &server.catalog_filter, timeout).await?)
    };
    let (baseline, candidate) = futures_util::join!(
        connect(name, baseline_endpoint),
        // The empty name matches no configured server.
        connect(candidate_source.unwrap_or(""), candidate_endpoint)
    );
    Ok(Targets {
        baseline: baseline.map_err(|error| error.with_source_name(name))?,
        candidate: candidate.map_err(|error| error.with_source_name("the candidate"))?,
    })
}
