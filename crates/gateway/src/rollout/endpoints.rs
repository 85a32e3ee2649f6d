//! Checks that the configured endpoints are still the ones with which a rollout started.
//!
//! A *rollout* moves callers from a server's current release (the *baseline*) to its next one (the
//! *candidate*). Its stored *spec* has a digest of each endpoint.
//!
//! Each gateway resolves the endpoints from its own configuration, so a mismatch would send calls
//! to a server other than the one that the rollout has measured.

use serde_json::json;
use toolkeel_contract::Digest;
use toolkeel_mcp::Endpoint;
use toolkeel_platform::Secrets;
use toolkeel_project::Project;
use toolkeel_rollout::{EndpointMismatch, RolloutSpec};

/// Returns a digest of the command line or the URL of `endpoint`, without its credentials.
pub fn digest_endpoint(endpoint: &Endpoint, secrets: &Secrets) -> String {
    let mut identity = match endpoint {
        Endpoint::Stdio(launch) => json!([launch.command, launch.args]),
        Endpoint::Http(http) | Endpoint::Sse(http) => {
            json!([http.url.origin().ascii_serialization(), http.url.path()])
        }
    };
    secrets.mask_json(&mut identity);
    Digest::from_json(&identity).to_string()
}

/// Returns the reason why a gateway with the configuration `project` cannot route the rollout
/// of `server`, if there is one.
pub fn find_endpoint_mismatch(
    spec: &RolloutSpec,
    project: &Project,
    server: &str,
    secrets: &Secrets,
) -> Option<EndpointMismatch> {
    let has_digest = |endpoint: Result<Endpoint, _>, expected: &str| {
        endpoint.is_ok_and(|endpoint| digest_endpoint(&endpoint, secrets) == expected)
    };
    let baseline = project
        .get_server(server)
        .and_then(|server| server.resolve_endpoint());
    if !has_digest(baseline, &spec.baseline_endpoint_digest) {
        return Some(EndpointMismatch::Baseline);
    }
    // `source` is the argument of `rollout start` that names the candidate. Without it, the
    // server's `candidate` table applies.
    let candidate = project.resolve_candidate(server, spec.source.as_deref());
    if !has_digest(candidate, &spec.candidate_endpoint_digest) {
        return Some(EndpointMismatch::Candidate);
    }
    None
}
