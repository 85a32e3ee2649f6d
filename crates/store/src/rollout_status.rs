//! Loads the events and counters of a rollout, and evaluates its gates from them.
//!
//! A *rollout* moves a server's traffic in stages from the *baseline*, its deployed release, to the
//! *candidate*, its next one. A *gate* is a condition that a stage must meet, and the *cohort* is
//! the consumers (named clients) that the candidate serves. In the *shadow* stage, the candidate
//! receives only *mirrored* copies of read-only calls, so it is compared with the originals of
//! those calls.
//!
//! An `Arm` is a group of counted calls. `Arm::Mirrored` counts those originals, which the baseline
//! served, and `Arm::Candidate` includes the copies. The *soak time* is the time spent in the
//! current stage, and a *sign-off* is an operator's approval of sampled results. `min_calls` is the
//! number of candidate calls that each stage requires.

use std::time::Duration;

use toolkeel_platform::clock::now;
use toolkeel_rollout::{
    Arm, Gate, GateInputs, MetricCounts, MetricsByTool, Rollout, RolloutPhase, RolloutSpec,
    RolloutStatus, Stage,
};

use crate::{error::Error, store::Store};

fn count_calls(metrics: &MetricsByTool) -> u64 {
    MetricCounts::sum_over_tools(metrics).call_count()
}

impl Store {
    /// Loads the status of `rollout`. Only an active rollout has gates.
    pub async fn load_rollout_status(&self, rollout: Rollout) -> Result<RolloutStatus, Error> {
        let spec = RolloutSpec::from_rollout(&rollout)?;
        let mut status = RolloutStatus {
            stage: rollout.state.get_stage(&spec.plan),
            events: self.list_rollout_events(&rollout.id).await?,
            gates: Vec::new(),
            rollout,
            spec,
        };
        if status.rollout.state.phase == RolloutPhase::Active {
            status.gates = self.evaluate_gates(&status).await?;
        }
        Ok(status)
    }

    async fn evaluate_gates(&self, status: &RolloutStatus) -> Result<Vec<Gate>, Error> {
        let RolloutStatus { rollout, spec, .. } = status;
        let sum_current_stage =
            |arm| self.sum_rollout_metrics(&rollout.id, arm, rollout.state.stage_index, None);
        let soak_seconds = (now().as_second() - rollout.stage_started_at.as_second()).max(0);
        let inputs = GateInputs {
            plan: &spec.plan,
            stage: status.stage,
            baseline: self.sum_baseline_metrics(status).await?,
            candidate: sum_current_stage(Arm::Candidate).await?,
            // The baseline serves the consumers that this stage does not route to the candidate.
            calls_outside_cohort: count_calls(&sum_current_stage(Arm::Baseline).await?),
            soak_time: Duration::from_secs(soak_seconds.unsigned_abs()),
            is_signed_off: status.is_signed_off(),
            can_mirror: spec.can_mirror,
        };
        Ok(inputs.evaluate_gates())
    }

    /// Sums the baseline's metrics over all stages for the current cohort only, because metrics
    /// vary more between consumers than between releases. If the cohort has fewer than `min_calls`
    /// such calls, it sums those of all consumers, except in the shadow stage.
    ///
    /// The argument `0` is the index of the first stage to include.
    async fn sum_baseline_metrics(&self, status: &RolloutStatus) -> Result<MetricsByTool, Error> {
        let id = &status.rollout.id;
        let cohort_stage_index = Some(status.rollout.state.stage_index);
        if status.stage == Stage::Shadow {
            return self
                .sum_rollout_metrics(id, Arm::Mirrored, 0, cohort_stage_index)
                .await;
        }

        let cohort_metrics = self
            .sum_rollout_metrics(id, Arm::Baseline, 0, cohort_stage_index)
            .await?;
        if count_calls(&cohort_metrics) >= status.spec.plan.min_calls {
            return Ok(cohort_metrics);
        }
        self.sum_rollout_metrics(id, Arm::Baseline, 0, None).await
    }
}
