//! The rows of the matrix that inject a fault into a call that otherwise succeeds: expired
//! credentials, and a connection that is closed during the call.
//!
//! A row runs one *case* (a test call) in three combinations: an old client on the *baseline* (the
//! current server), and an old and a new client on the *candidate* (its next release). A call's
//! *effect* is the change of state that *probes*, which are reads before and after it, show. A
//! *consumer* is the identity as which a call is made.
//!
//! The *matrix* is a pre-release test of whether the candidate behaves like the baseline. These
//! rows check that it still rejects an unauthorized call, and that an interrupted call is atomic. A
//! *scope* is a permission that a tool requires. The calls are real, so a tool that may write must
//! have been selected only because the user declared both servers to be sandboxes.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::sleep;
use toolkeel_mcp::Endpoint;
use toolkeel_rollout::{CallOutcome, Case, CaseConsumer, Difference, Fixture};

use super::report::{MatrixRow, RowRuns};
use crate::{
    call::CallSpec,
    probes::{CallObservation, ProbeSet},
    runner::ComparisonRunner,
    tool::{ComparedTool, Side, VersionPair},
};

/// The value that replaces a secret to simulate its expiry.
const EXPIRED_CREDENTIAL: &str = "expired-credential";
/// Extra time for a server to finish or abort its work after the client has disconnected.
const POST_DISCONNECT_DELAY: Duration = Duration::from_millis(200);

/// Repeats a successful case with faults.
pub(super) struct FaultInjector<'a> {
    /// The runner, which has both servers.
    pub runner: &'a ComparisonRunner<'a>,
    /// The probes that measure side effects.
    pub probes: &'a ProbeSet,
    /// The tool to call.
    pub tool: &'a ComparedTool,
    /// A case that has succeeded on the baseline.
    pub case: &'a Case,
    /// What a client of the candidate sends in place of the case's arguments.
    pub new_client_arguments: Map<String, Value>,
}

impl FaultInjector<'_> {
    /// Runs the case with expired credentials for both servers, or else as a consumer that has lost
    /// its scopes. Returns `None` if the tool needs neither credentials nor scopes.
    pub async fn run_expired_credentials_case(&self) -> Result<Option<MatrixRow>, String> {
        let ComparisonRunner {
            baseline,
            candidate,
            ..
        } = self.runner;
        let consumer = self.build_call(VersionPair::OldOnOld).consumer;
        let unscoped_consumer = CaseConsumer {
            scopes: Some(Vec::new()),
            ..consumer.cloned().unwrap_or_default()
        };

        let expired_endpoints = self
            .expire_credentials(&baseline.endpoint)
            .zip(self.expire_credentials(&candidate.endpoint));
        let consumer = if expired_endpoints.is_some() {
            consumer
        } else if !self.tool.baseline_policy.scopes.is_empty() {
            Some(&unscoped_consumer)
        } else {
            return Ok(None);
        };
        let (baseline_endpoint, candidate_endpoint) = expired_endpoints
            .unwrap_or_else(|| (baseline.endpoint.clone(), candidate.endpoint.clone()));
        let baseline = baseline.with_endpoint(baseline_endpoint);
        let candidate = candidate.with_endpoint(candidate_endpoint);

        let run_pair = async |pair: VersionPair| {
            let target = if pair.server() == Side::Baseline {
                &baseline
            } else {
                &candidate
            };
            let call = CallSpec {
                consumer,
                ..self.build_call(pair)
            };
            let operation = self.runner.observe_call_on(target, pair, &call);
            self.runner
                .run_with_probes(self.probes, pair.server(), operation)
                .await
        };
        let runs = RowRuns {
            old_on_old: run_pair(VersionPair::OldOnOld).await?,
            old_on_new: run_pair(VersionPair::OldOnNew).await?,
            new_on_new: run_pair(VersionPair::NewOnNew).await?,
        };
        futures_util::join!(baseline.close(), candidate.close());

        let differences = self.compare_rejections(&runs);
        Ok(Some(self.build_row(
            Fixture::ExpiredPermission,
            &runs,
            differences,
        )))
    }

    /// Runs the case and disconnects halfway through, as estimated from the latencies in
    /// `complete_runs`.
    ///
    /// Whether the call still takes effect is a race, but it must leave all of its effect or none.
    pub async fn run_disconnect_case(&self, complete_runs: &RowRuns) -> Result<MatrixRow, String> {
        let baseline_latency = complete_runs.old_on_old.response.latency;
        let candidate_latency = complete_runs.old_on_new.response.latency;
        let runs = RowRuns {
            old_on_old: self
                .run_interrupted(VersionPair::OldOnOld, baseline_latency)
                .await?,
            old_on_new: self
                .run_interrupted(VersionPair::OldOnNew, candidate_latency)
                .await?,
            new_on_new: self
                .run_interrupted(VersionPair::NewOnNew, candidate_latency)
                .await?,
        };

        let mut differences = Vec::new();
        // A partial effect is a regression only if the baseline leaves none.
        if !self.has_partial_effect(&runs.old_on_old, &complete_runs.old_on_old)
            && self.has_partial_effect(&runs.old_on_new, &complete_runs.old_on_new)
        {
            let message = "an interrupted call leaves a part of its effect".to_owned();
            differences.push(Difference::new("effect", "effect", message));
        }
        Ok(self.build_row(Fixture::Disconnect, &runs, differences))
    }

    /// Returns the call that the client of `pair` makes.
    fn build_call(&self, pair: VersionPair) -> CallSpec<'_> {
        let call = self.runner.build_call_spec(self.tool, self.case);
        match pair.client() {
            Side::Baseline => call,
            Side::Candidate => CallSpec {
                arguments: &self.new_client_arguments,
                ..call
            },
        }
    }

    fn build_row(
        &self,
        fixture: Fixture,
        runs: &RowRuns,
        differences: Vec<Difference>,
    ) -> MatrixRow {
        self.runner
            .build_row(self.tool, fixture, self.case, runs, differences)
    }

    /// Returns `endpoint` with the expired credentials of the case file, or else with each secret
    /// replaced. Returns `None` if that changes nothing.
    fn expire_credentials(&self, endpoint: &Endpoint) -> Option<Endpoint> {
        let config = &self.runner.config;
        let configured = config.case_file.expired_credentials.as_ref();
        let mut expired_endpoint = endpoint.clone();
        let (values, replacements) = match &mut expired_endpoint {
            Endpoint::Stdio(launch) => (
                &mut launch.env,
                configured.map(|credentials| &credentials.env),
            ),
            Endpoint::Http(http) | Endpoint::Sse(http) => (
                &mut http.headers,
                configured.map(|credentials| &credentials.headers),
            ),
        };

        if let Some(replacements) = replacements {
            values.extend(replacements.clone());
        } else {
            for value in values.values_mut() {
                // `mask` replaces each known secret, so it changes only a value that has one.
                let contains_secret = config.secrets.mask(value) != *value;
                if contains_secret {
                    *value = format_expired_value(value);
                }
            }
        }
        (expired_endpoint != *endpoint).then_some(expired_endpoint)
    }

    /// Reports a call that only the candidate accepts, or else how the two rejections differ.
    fn compare_rejections(&self, runs: &RowRuns) -> Vec<Difference> {
        let is_accepted = |run: &CallObservation| run.is_ok() || run.has_effect();
        let is_accepted_by_candidate =
            is_accepted(&runs.old_on_new) || is_accepted(&runs.new_on_new);
        if is_accepted_by_candidate && !is_accepted(&runs.old_on_old) {
            let message = "the call was rejected, and is now accepted".to_owned();
            return vec![Difference::new("permission", "outcome", message)];
        }

        // Unless the baseline has responded with an error, there is no rejection to compare with.
        if runs.old_on_old.response.outcome != CallOutcome::Error {
            return Vec::new();
        }
        let comparator = self.runner.build_comparator(self.tool);
        comparator.compare_observations(&[&runs.old_on_old.response], &runs.old_on_new.response)
    }

    /// Makes the call on a separate connection, which is closed after half of `full_latency`.
    async fn run_interrupted(
        &self,
        pair: VersionPair,
        full_latency: Duration,
    ) -> Result<CallObservation, String> {
        let target = self
            .runner
            .get_target(pair.server())
            .with_separate_connection();
        let call = CallSpec {
            cancel_after: Some(full_latency / 2),
            ..self.build_call(pair)
        };
        // Without a probe, no effect can be observed, so there is nothing to wait for.
        let delay = if self.probes.probes.is_empty() {
            Duration::ZERO
        } else {
            full_latency + POST_DISCONNECT_DELAY
        };

        let operation = async {
            let response = self.runner.observe_call_on(&target, pair, &call).await;
            target.close().await;
            sleep(delay).await;
            response
        };
        self.runner
            .run_with_probes(self.probes, pair.server(), operation)
            .await
    }

    /// Returns whether `interrupted` has an effect that omits or adds something, compared with the
    /// effect of the `complete` call. Values that merely differ do not count.
    fn has_partial_effect(
        &self,
        interrupted: &CallObservation,
        complete: &CallObservation,
    ) -> bool {
        let (Some(effect), Some(complete_effect)) = (&interrupted.effect, &complete.effect) else {
            return false;
        };
        if !interrupted.has_effect() {
            return false;
        }
        let differences = self
            .runner
            .build_comparator(self.tool)
            .compare_effects(&[complete_effect], effect);
        differences
            .iter()
            .any(|difference| difference.baseline.is_some() != difference.candidate.is_some())
    }
}

/// Replaces the secret in `value`, and keeps a leading authentication scheme such as `Bearer`.
fn format_expired_value(value: &str) -> String {
    match value.split_once(' ') {
        Some((scheme, _secret)) => format!("{scheme} {EXPIRED_CREDENTIAL}"),
        None => EXPIRED_CREDENTIAL.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expired_value_keeps_only_the_authentication_scheme() {
        assert_eq!(
            format_expired_value("Bearer token"),
            "Bearer expired-credential"
        );
        assert_eq!(format_expired_value("token"), "expired-credential");
    }
}
