//! Chooses the probes (the reads that show a server's state) before a comparison starts.
//!
//! The comparison runs test calls (*cases*) on the *baseline*, which is the current server, and on
//! the *candidate*, which is its next release. It runs the probes before and after each call, to
//! measure side effects. *Noise* is state that changes without a call. A *sandbox* is a server on
//! which tools that write may be called.

use std::slice;

use serde_json::Value;
use toolkeel_rollout::{ExampleValues, Fixture, Probe, compute_effect};

use crate::{
    probes::{NamedProbe, ProbeSet},
    runner::ComparisonRunner,
    tool::{ComparedTool, Side},
};

const MAX_DERIVED_PROBES: usize = 6;

impl ComparisonRunner<'_> {
    /// Returns the probes of the case file. For sandboxes without any, it derives probes from the
    /// read-only tools. The error is a message that describes an invalid, failing or missing probe.
    pub(crate) async fn prepare_probes(&self) -> Result<ProbeSet, String> {
        let case_file = &self.config.case_file;
        let mut probes = Vec::new();
        for (name, probe) in &case_file.probes {
            self.validate_probe(name, probe)?;
            probes.push(NamedProbe {
                name: name.clone(),
                probe: probe.clone(),
            });
        }
        if probes.is_empty() && self.config.is_sandbox {
            probes = self.derive_probes().await;
        }

        if probes.is_empty() {
            if case_file.cases.iter().any(|case| case.expect.no_effect) {
                return Err(
                    "a case expects `no_effect`, but there is no probe to check it".to_owned(),
                );
            }
            return Ok(ProbeSet {
                probes,
                background_noise: Value::Null,
            });
        }

        // The candidate is read only to check that the probes work there. Its noise is not ignored.
        self.measure_background_noise(&probes, Side::Candidate)
            .await?;
        let background_noise = self
            .measure_background_noise(&probes, Side::Baseline)
            .await?;
        Ok(ProbeSet {
            probes,
            background_noise,
        })
    }

    fn validate_probe(&self, name: &str, probe: &Probe) -> Result<(), String> {
        let Some(tool_name) = &probe.tool else {
            return Ok(());
        };
        let fault = match self.find_tool(tool_name) {
            None => "the server does not have",
            Some(tool) if !tool.is_read_only && !self.config.is_sandbox => {
                "is not declared read-only"
            }
            Some(_) => return Ok(()),
        };
        Err(format!(
            "the probe `{name}` calls `{tool_name}`, which {fault}"
        ))
    }

    /// Returns what changes between two consecutive reads of the state of `side`.
    async fn measure_background_noise(
        &self,
        probes: &[NamedProbe],
        side: Side,
    ) -> Result<Value, String> {
        let first_state = self.read_probe_state(probes, side).await?;
        let second_state = self.read_probe_state(probes, side).await?;
        Ok(compute_noise(&first_state, &second_state))
    }

    /// Builds probes from the read-only tools that succeed on both servers and change nothing.
    async fn derive_probes(&self) -> Vec<NamedProbe> {
        let mut working_probes = Vec::new();
        for tool in self
            .select_tools(&[])
            .tools
            .iter()
            .filter(|tool| tool.is_read_only)
        {
            if working_probes.len() == MAX_DERIVED_PROBES {
                break;
            }
            if let Some(probe) = self.build_minimal_probe(tool)
                && self
                    .read_probe_state(slice::from_ref(&probe), Side::Baseline)
                    .await
                    .is_ok()
                && self
                    .read_probe_state(slice::from_ref(&probe), Side::Candidate)
                    .await
                    .is_ok()
            {
                working_probes.push(probe);
            }
        }

        // A probe that writes would make every call appear to write.
        let mut read_only_probes = Vec::new();
        for probe in &working_probes {
            let mut changes_state = false;
            for observer in working_probes
                .iter()
                .filter(|other| other.name != probe.name)
            {
                for side in [Side::Baseline, Side::Candidate] {
                    changes_state |= self.has_visible_effect(probe, observer, side).await;
                }
            }
            if !changes_state {
                read_only_probes.push(probe.clone());
            }
        }
        read_only_probes
    }

    /// Builds a probe from the valid generated call of `tool` with the fewest arguments. Returns
    /// `None` if there is no such call, or it needs a consumer.
    fn build_minimal_probe(&self, tool: &ComparedTool) -> Option<NamedProbe> {
        // A *fixture* is a kind of generated input, and only these two kinds are ordinary valid
        // calls. A *consumer* is a caller's identity, and a probe runs without one.
        let (_fixture, case) = self
            .generate_cases(tool, &ExampleValues::default())
            .into_iter()
            .filter(|(fixture, _)| matches!(fixture, Fixture::Valid | Fixture::OmittedOptionals))
            .min_by_key(|(_, case)| case.arguments.len())?;
        if case.consumer.is_some() {
            return None;
        }
        let probe = Probe {
            tool: Some(case.tool),
            arguments: case.arguments,
            ..Probe::default()
        };
        Some(NamedProbe {
            name: tool.name.clone(),
            probe,
        })
    }

    /// Returns whether running `probe` on `side` changes what `observer` shows, beyond its noise.
    async fn has_visible_effect(
        &self,
        probe: &NamedProbe,
        observer: &NamedProbe,
        side: Side,
    ) -> bool {
        let read_state = async |probe: &NamedProbe| {
            self.read_probe_state(slice::from_ref(probe), side)
                .await
                .unwrap_or_default()
        };
        // The first two reads measure the noise, and the last two enclose the call of `probe`.
        let initial_state = read_state(observer).await;
        let old_state = read_state(observer).await;
        read_state(probe).await;
        let new_state = read_state(observer).await;

        compute_effect(
            &old_state,
            &new_state,
            &compute_noise(&initial_state, &old_state),
        )
        .is_some()
    }
}

/// Returns the difference between two states with no call between them, or `null` if there is none.
fn compute_noise(first_state: &Value, second_state: &Value) -> Value {
    compute_effect(first_state, second_state, &Value::Null).unwrap_or_default()
}
