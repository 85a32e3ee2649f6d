//! `rollout promote` and `rollout rollback`, which record the transitions that
//! [`toolkeel_rollout::commands`] decides on.
//!
//! A rollout moves callers in stages from the deployed server to its new version, the *candidate*.
//! A *gate* is a condition that a stage must meet. The first stage *mirrors* (copies) read-only
//! calls to the candidate, and a *sign-off* states that an operator has reviewed samples of both
//! servers' results.

use toolkeel_rollout::{
    RolloutStatus, Transition, TransitionError,
    commands::{
        GateAction, PromoteAction, RollbackAction, check_sign_off, decide_gate_action,
        decide_promote, decide_rollback,
    },
};
use toolkeel_store::Store;

use crate::{context::Context, error::Error, observer::Notice, outcome::Outcome};

/// Loads the latest rollout of `server`, and evaluates its gates.
pub(super) async fn load_rollout(store: &Store, server: &str) -> Result<RolloutStatus, Error> {
    let rollouts = store.list_rollouts().await?;
    let Some(rollout) = rollouts
        .into_iter()
        .find(|rollout| rollout.server == server)
    else {
        return Err(Error::usage(
            format!("`{server}` has no rollout"),
            "begin one with `toolkeel rollout start SERVER --candidate SOURCE`",
        ));
    };
    Ok(store.load_rollout_status(rollout).await?)
}

/// Stores `transition`. It fails if the rollout's state does not allow it, or has changed since
/// `status` was loaded.
pub(super) async fn record_transition(
    store: &Store,
    status: &RolloutStatus,
    transition: Transition,
    reason: &str,
) -> Result<(), Error> {
    let update = status.prepare_update(transition, reason)?;
    if !store.update_rollout(&status.rollout, &update).await? {
        return Err(TransitionError::ConcurrentUpdate.into());
    }
    Ok(())
}

/// Formats the reason that is recorded for a transition which an operator has forced.
pub(super) fn format_override(reason: &str) -> String {
    format!("override: {reason}")
}

/// Records the sign-off of `signer`, if any, and then does what the gates decide.
pub(super) async fn promote_rollout(
    store: &Store,
    server: &str,
    signer: Option<&str>,
    override_reason: Option<&str>,
) -> Result<Outcome, Error> {
    let mut status = load_rollout(store, server).await?;
    match decide_promote(status.rollout.state.phase) {
        PromoteAction::EvaluateGates => {}
        PromoteAction::AlreadyPromoted => return Ok(Outcome::Passed),
        PromoteAction::AlreadyRolledBack => return Ok(Outcome::Failed),
    }

    if let Some(signer) = signer {
        let can_mirror = status.spec.can_mirror;
        let has_samples = can_mirror
            && !store
                .list_result_samples(&status.rollout.id)
                .await?
                .is_empty();
        // A sign-off requires samples, unless no tool can be mirrored and so none can exist.
        check_sign_off(can_mirror, has_samples)?;
        record_transition(store, &status, Transition::SignOff, signer).await?;
        // The sign-off is one of the gates, so they are evaluated again.
        status = load_rollout(store, server).await?;
    }

    // An override skips only a gate that is still waiting. A failed gate always rolls back.
    let reason = match decide_gate_action(status.get_gate_status(), override_reason) {
        GateAction::Promote => "every gate has passed".to_owned(),
        GateAction::Override(reason) => format_override(reason),
        GateAction::Wait => return Ok(Outcome::Failed),
        GateAction::RollBack => {
            record_transition(
                store,
                &status,
                Transition::RollBack,
                &status.describe_failure(),
            )
            .await?;
            return Ok(Outcome::Failed);
        }
    };
    record_transition(store, &status, Transition::Promote, &reason).await?;
    Ok(Outcome::Passed)
}

/// Rolls back the latest rollout of `server`, and records `reason`. A rollout is *superseded* if
/// the configuration has named another endpoint for the server since the promotion.
pub(super) async fn roll_back_rollout(
    context: &Context,
    store: &Store,
    server: &str,
    reason: &str,
) -> Result<(), Error> {
    let status = load_rollout(store, server).await?;
    match decide_rollback(status.rollout.state.phase)? {
        RollbackAction::RollBack => {}
        RollbackAction::RollBackSuperseded => {
            context
                .observer
                .handle_notice(Notice::RollbackOfSupersededRollout);
        }
        RollbackAction::AlreadyRolledBack => return Ok(()),
    }
    record_transition(store, &status, Transition::RollBack, reason).await
}
