//! Measures the side effect of a call, by reading the server's state before and after it.
//!
//! A probe is a read-only call or a command whose output shows a part of that state. An error of
//! this module is a message that says which probe has failed.
//!
//! A *side* is one of the two compared servers: the *baseline*, which is the current one, or the
//! *candidate*, which is its next release. The *case file* has the test calls and the probes.

use std::{process::Stdio, time::Duration};

use serde_json::{Map, Value, json};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};
use toolkeel_rollout::{CallOutcome, Observation, Probe, compute_effect};

use crate::{
    call::CallSpec,
    runner::ComparisonRunner,
    tool::{Side, VersionPair},
};

const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);
/// A server that ignores a cancellation, or crashes because of it, needs this time to show that.
const POST_CANCELLATION_DELAY: Duration = Duration::from_secs(1);

/// A probe, with the key under which its output appears in the state.
#[derive(Clone)]
pub(crate) struct NamedProbe {
    /// The name from the case file, or the name of the tool for a derived probe.
    pub name: String,
    /// The call or the command.
    pub probe: Probe,
}

/// The probes of a comparison.
pub(crate) struct ProbeSet {
    /// The probes, of which there may be none.
    pub probes: Vec<NamedProbe>,
    /// The parts of the baseline's state that change without a call, and are not an effect.
    pub background_noise: Value,
}

impl ProbeSet {
    /// Returns the names of the probes.
    pub fn list_names(&self) -> Vec<String> {
        self.probes.iter().map(|probe| probe.name.clone()).collect()
    }
}

/// The response to a call, and its side effect.
pub(crate) struct CallObservation {
    /// What the client received.
    pub response: Observation,
    /// The change of the state: `{}` if nothing has changed, and `None` if it was not measured.
    pub effect: Option<Value>,
}

impl CallObservation {
    /// Returns whether the call succeeded.
    pub fn is_ok(&self) -> bool {
        self.response.outcome == CallOutcome::Ok
    }

    /// Returns whether a probe has shown a change.
    pub fn has_effect(&self) -> bool {
        self.effect
            .as_ref()
            .is_some_and(|effect| *effect != json!({}))
    }
}

impl ComparisonRunner<'_> {
    /// Makes `call` on the server of `pair`, and measures its effect.
    pub(crate) async fn run_call(
        &self,
        probes: &ProbeSet,
        pair: VersionPair,
        call: &CallSpec<'_>,
    ) -> Result<CallObservation, String> {
        let operation = async {
            let response = self.observe_call(pair, call).await;
            // A test call can cancel itself on purpose. A server that disconnects as a result fails
            // it.
            if response.outcome == CallOutcome::Cancelled {
                sleep(POST_CANCELLATION_DELAY).await;
                if self.get_target(pair.server()).is_disconnected() {
                    let message = "it does not outlive the cancellation";
                    return Observation::new(CallOutcome::Failed, message.into());
                }
            }
            response
        };
        self.run_with_probes(probes, pair.server(), operation).await
    }

    /// Runs `operation` between two reads of the state of `side`.
    pub(crate) async fn run_with_probes(
        &self,
        ProbeSet {
            probes,
            background_noise,
        }: &ProbeSet,
        side: Side,
        operation: impl Future<Output = Observation>,
    ) -> Result<CallObservation, String> {
        if probes.is_empty() {
            return Ok(CallObservation {
                response: operation.await,
                effect: None,
            });
        }

        let old_state = self.read_probe_state(probes, side).await?;
        let response = operation.await;
        let new_state = self.read_probe_state(probes, side).await?;
        let effect = compute_effect(&old_state, &new_state, background_noise).unwrap_or(json!({}));
        Ok(CallObservation {
            response,
            effect: Some(effect),
        })
    }

    /// Runs `probes` on `side`, and returns an object with the output of each under its name.
    pub(crate) async fn read_probe_state(
        &self,
        probes: &[NamedProbe],
        side: Side,
    ) -> Result<Value, String> {
        let mut state = Map::new();
        for NamedProbe { name, probe } in probes {
            let output = self.run_probe(probe, side).await.map_err(|message| {
                format!(
                    "the probe `{name}` fails on the {}: {message}",
                    side.label()
                )
            })?;
            state.insert(name.clone(), split_multiline_text(output));
        }
        Ok(state.into())
    }

    async fn run_probe(&self, probe: &Probe, side: Side) -> Result<Value, String> {
        let Some(tool) = probe.tool.as_ref().and_then(|name| self.find_tool(name)) else {
            return self.run_probe_command(probe, side).await;
        };

        // A probe is written for the baseline, so `with_old_client` translates it for the
        // candidate. It runs without a *consumer* (caller's identity).
        let call = CallSpec {
            tool: &tool,
            arguments: &probe.arguments,
            consumer: None,
            cancel_after: None,
        };
        let response = self
            .observe_call(VersionPair::with_old_client(side), &call)
            .await;
        if response.outcome != CallOutcome::Ok {
            return Err(response.value.to_string());
        }
        Ok(response.value)
    }

    /// Runs the command of `probe`. Returns its output as JSON if it is JSON, and else as lines.
    async fn run_probe_command(&self, probe: &Probe, side: Side) -> Result<Value, String> {
        let has_own_command = side == Side::Candidate && !probe.candidate_command.is_empty();
        let argv = if has_own_command {
            &probe.candidate_command
        } else {
            &probe.command
        };
        let (program, arguments) = argv.split_first().ok_or("it has no command")?;
        let side_name = match side {
            Side::Baseline => "current",
            Side::Candidate => "candidate",
        };

        // `TOOLKEEL_SIDE` lets one command select the state of the server that is being measured.
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&self.config.project_root)
            .env("TOOLKEEL_SIDE", side_name)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = timeout(COMMAND_TIMEOUT, command.output())
            .await
            .map_err(|_| format!("it timed out after {} s", COMMAND_TIMEOUT.as_secs()))?
            .map_err(|error| error.to_string())?;

        let decode_masked = |bytes: &[u8]| {
            self.config
                .secrets
                .mask(&String::from_utf8_lossy(bytes))
                .into_owned()
        };
        if !output.status.success() {
            let stderr = decode_masked(&output.stderr);
            return Err(format!(
                "{}; {}",
                output.status,
                stderr.lines().last().unwrap_or("")
            ));
        }
        let stdout = decode_masked(&output.stdout);
        Ok(serde_json::from_str(&stdout).unwrap_or_else(|_| stdout.lines().collect()))
    }
}

/// Splits a string of several lines into an array, so that an effect shows which lines changed.
fn split_multiline_text(output: Value) -> Value {
    match output.as_str() {
        Some(text) if text.contains('\n') => text.lines().collect(),
        _ => output,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_string_with_line_breaks_is_split() {
        assert_eq!(split_multiline_text(json!("a\nb\n")), json!(["a", "b"]));
        assert_eq!(split_multiline_text(json!("a")), json!("a"));
    }
}
