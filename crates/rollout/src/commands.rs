//! Decides what each `rollout` command does in each phase. A command that has nothing left to
//! do succeeds without a [transition](crate::Transition), so that it can be repeated safely.
//!
//! A *rollout* moves a server's callers to its next release, the *candidate*, in stages. A *gate*
//! is a condition that a stage must meet, such as a limit on the error rate. In the first stage,
//! read-only calls are *mirrored* (copied) to the candidate, and a *sign-off* is an operator's
//! approval of *samples* of both releases' results. An *endpoint* is a server's command line or
//! URL.
//!
//! | Phase | `start` (another) | `promote` | `finish` | `rollback` |
//! |---|---|---|---|---|
//! | Active | error | as the gates decide | error | to RolledBack |
//! | Promoted | only if an endpoint changed | no change | to Finished | to RolledBack |
//! | Superseded | allowed | no change | to Finished | to RolledBack, with a warning |
//! | Finished | allowed | no change | no change | error |
//! | RolledBack | allowed | no change, and fails | error | no change |
//!
//! `finish` first verifies the deployment, unless that is overridden. For an active rollout, the
//! worst status of its gates decides what `promote` does:
//!
//! | Gates | Without an override | With an override |
//! |---|---|---|
//! | Passed | to the next stage, or to Promoted | the same |
//! | Waiting | no change, and fails | to the next stage, or to Promoted |
//! | Failed | to RolledBack, and fails | the same |
//!
//! A rollout becomes Superseded when a gateway sees that the configuration names another endpoint
//! for the server after the promotion. No command makes that transition.
//!
//! A rollout's *phase* is Promoted once its last stage has passed, and the candidate then receives
//! all calls. It is Finished once the candidate's release is deployed at the server's own endpoint.
//! An *override* is the reason that an operator passes with `--override`.

use crate::{GateStatus, RolloutPhase, TransitionError};

/// Fails if the server's previous rollout, which is in `phase`, prevents the start of another.
/// `has_endpoint_mismatch` says whether the configuration no longer names that rollout's endpoints.
pub fn check_start(
    phase: RolloutPhase,
    has_endpoint_mismatch: bool,
) -> Result<(), TransitionError> {
    match phase {
        RolloutPhase::Promoted if has_endpoint_mismatch => Ok(()),
        RolloutPhase::Active | RolloutPhase::Promoted => {
            Err(TransitionError::PreviousRolloutActive)
        }
        RolloutPhase::Superseded | RolloutPhase::Finished | RolloutPhase::RolledBack => Ok(()),
    }
}

/// What `promote` does in a phase.
#[derive(Debug, PartialEq, Eq)]
pub enum PromoteAction {
    /// It records any sign-off, and then does what [`decide_gate_action`] returns.
    EvaluateGates,
    /// It changes nothing and passes, because the last promotion has been made.
    AlreadyPromoted,
    /// It changes nothing and fails, because the rollout has been rolled back.
    AlreadyRolledBack,
}

/// Returns what `promote` does in `phase`.
pub fn decide_promote(phase: RolloutPhase) -> PromoteAction {
    match phase {
        RolloutPhase::Active => PromoteAction::EvaluateGates,
        RolloutPhase::Promoted | RolloutPhase::Superseded | RolloutPhase::Finished => {
            PromoteAction::AlreadyPromoted
        }
        RolloutPhase::RolledBack => PromoteAction::AlreadyRolledBack,
    }
}

/// Fails if a sign-off would cover nothing. A rollout that cannot mirror any tool never has
/// samples, so it can be signed off without them.
pub fn check_sign_off(can_mirror: bool, has_samples: bool) -> Result<(), TransitionError> {
    if can_mirror && !has_samples {
        return Err(TransitionError::NoSamples);
    }
    Ok(())
}

/// What `promote` does with an active rollout.
#[derive(Debug, PartialEq, Eq)]
pub enum GateAction<'a> {
    /// It promotes the rollout, because every gate has passed.
    Promote,
    /// It promotes the rollout although a gate is waiting, for this reason.
    Override(&'a str),
    /// It changes nothing and fails, because a gate is waiting.
    Wait,
    /// It rolls back and fails, because a gate has failed.
    RollBack,
}

/// Returns what `promote` does when the worst status of the gates is `gate_status`.
pub fn decide_gate_action(
    gate_status: GateStatus,
    override_reason: Option<&str>,
) -> GateAction<'_> {
    match (gate_status, override_reason) {
        (GateStatus::Passed, _) => GateAction::Promote,
        (GateStatus::Waiting, Some(reason)) => GateAction::Override(reason),
        (GateStatus::Waiting, None) => GateAction::Wait,
        (GateStatus::Failed, _) => GateAction::RollBack,
    }
}

/// What `finish` does.
#[derive(Debug, PartialEq, Eq)]
pub enum FinishAction<'a> {
    /// It finishes the rollout if the configured endpoint serves the candidate's release.
    VerifyDeployment,
    /// It finishes the rollout without verification, for this reason.
    Override(&'a str),
    /// It changes nothing and passes.
    AlreadyFinished,
}

/// Returns what `finish` does in `phase`.
pub fn decide_finish(
    phase: RolloutPhase,
    override_reason: Option<&str>,
) -> Result<FinishAction<'_>, TransitionError> {
    match phase {
        RolloutPhase::Active | RolloutPhase::RolledBack => Err(TransitionError::NotPromoted),
        RolloutPhase::Promoted | RolloutPhase::Superseded => {
            Ok(override_reason.map_or(FinishAction::VerifyDeployment, FinishAction::Override))
        }
        RolloutPhase::Finished => Ok(FinishAction::AlreadyFinished),
    }
}

/// What `rollback` does.
#[derive(Debug, PartialEq, Eq)]
pub enum RollbackAction {
    /// It rolls back.
    RollBack,
    /// It rolls back, and warns that a gateway whose configuration names the candidate stays on it.
    RollBackSuperseded,
    /// It changes nothing and passes.
    AlreadyRolledBack,
}

/// Returns what `rollback` does in `phase`.
pub fn decide_rollback(phase: RolloutPhase) -> Result<RollbackAction, TransitionError> {
    match phase {
        RolloutPhase::Active | RolloutPhase::Promoted => Ok(RollbackAction::RollBack),
        RolloutPhase::Superseded => Ok(RollbackAction::RollBackSuperseded),
        RolloutPhase::Finished => Err(TransitionError::AlreadyFinished),
        RolloutPhase::RolledBack => Ok(RollbackAction::AlreadyRolledBack),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The phases in the order of the table in the module comment.
    const PHASES: [RolloutPhase; 5] = [
        RolloutPhase::Active,
        RolloutPhase::Promoted,
        RolloutPhase::Superseded,
        RolloutPhase::Finished,
        RolloutPhase::RolledBack,
    ];

    #[test]
    fn start_is_rejected_while_the_previous_rollout_routes_calls() {
        let is_allowed = PHASES.map(|phase| check_start(phase, false).is_ok());
        assert_eq!(is_allowed, [false, false, true, true, true]);
    }

    #[test]
    fn endpoint_mismatch_allows_start_after_a_promoted_rollout_but_not_an_active_one() {
        let is_allowed = PHASES.map(|phase| check_start(phase, true).is_ok());
        assert_eq!(is_allowed, [false, true, true, true, true]);
    }

    #[test]
    fn promote_evaluates_gates_only_for_an_active_rollout() {
        let expected = [
            PromoteAction::EvaluateGates,
            PromoteAction::AlreadyPromoted,
            PromoteAction::AlreadyPromoted,
            PromoteAction::AlreadyPromoted,
            PromoteAction::AlreadyRolledBack,
        ];
        assert_eq!(PHASES.map(decide_promote), expected);
    }

    #[test]
    fn sign_off_needs_samples_only_if_calls_can_be_mirrored() {
        assert_eq!(check_sign_off(true, false), Err(TransitionError::NoSamples));
        assert_eq!(check_sign_off(true, true), Ok(()));
        assert_eq!(check_sign_off(false, false), Ok(()));
    }

    #[test]
    fn waiting_gate_blocks_promotion_unless_it_is_overridden() {
        assert_eq!(
            decide_gate_action(GateStatus::Waiting, None),
            GateAction::Wait
        );
        assert_eq!(
            decide_gate_action(GateStatus::Waiting, Some("urgent")),
            GateAction::Override("urgent")
        );
    }

    #[test]
    fn failed_gate_cannot_be_overridden() {
        assert_eq!(
            decide_gate_action(GateStatus::Failed, Some("urgent")),
            GateAction::RollBack
        );
    }

    #[test]
    fn override_is_not_recorded_if_every_gate_has_passed() {
        assert_eq!(
            decide_gate_action(GateStatus::Passed, Some("urgent")),
            GateAction::Promote
        );
    }

    #[test]
    fn finish_verifies_the_deployment_after_the_last_promotion() {
        let expected = [
            Err(TransitionError::NotPromoted),
            Ok(FinishAction::VerifyDeployment),
            Ok(FinishAction::VerifyDeployment),
            Ok(FinishAction::AlreadyFinished),
            Err(TransitionError::NotPromoted),
        ];
        assert_eq!(PHASES.map(|phase| decide_finish(phase, None)), expected);
    }

    #[test]
    fn finish_override_skips_only_the_verification() {
        let expected = [
            Err(TransitionError::NotPromoted),
            Ok(FinishAction::Override("urgent")),
            Ok(FinishAction::Override("urgent")),
            Ok(FinishAction::AlreadyFinished),
            Err(TransitionError::NotPromoted),
        ];
        assert_eq!(
            PHASES.map(|phase| decide_finish(phase, Some("urgent"))),
            expected
        );
    }

    #[test]
    fn rollback_is_allowed_until_the_rollout_is_finished() {
        let expected = [
            Ok(RollbackAction::RollBack),
            Ok(RollbackAction::RollBack),
            Ok(RollbackAction::RollBackSuperseded),
            Err(TransitionError::AlreadyFinished),
            Ok(RollbackAction::AlreadyRolledBack),
        ];
        assert_eq!(PHASES.map(decide_rollback), expected);
    }
}
