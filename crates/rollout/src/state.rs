//! The state machine of a rollout. Every change of a stored rollout goes through
//! [`RolloutState::apply`], whether a command or a gateway makes it.
//!
//! A *rollout* moves a server's callers from its deployed release, the *baseline*, to its next one,
//! the *candidate*. Its *phase* is its lifecycle state. While it is active, it advances through
//! *stages*, each of which routes more callers and must meet conditions called *gates*.
//!
//! | Phase | [`Transition`] | Cause | Next phase |
//! |---|---|---|---|
//! | `Active` | `SignOff` | `rollout promote --sign-off` | `Active`, in the same stage |
//! | `Active`, before the last stage | `Promote` | `rollout promote`, or `auto_promote` | `Active`, in the next stage |
//! | `Active`, in the last stage | `Promote` | The same | `Promoted` |
//! | `Active`, `Promoted`, `Superseded` | `RollBack` | A failed gate, or `rollout rollback` | `RolledBack` |
//! | `Promoted` | `Supersede` | The configuration names another endpoint for the server | `Superseded` |
//! | `Promoted`, `Superseded` | `Finish` | `rollout finish` | `Finished` |
//!
//! Every other combination is a [`TransitionError`].
//!
//! A *gateway* is the proxy that routes the calls. An *endpoint* is a server's command line or URL,
//! and a *sign-off* is an operator's approval of sampled results of both releases.

use serde::{Deserialize, Serialize};

use crate::{RolloutPlan, Stage};

/// The phase of a rollout, stored by [name](Self::name) in `rollouts.state`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutPhase {
    /// The rollout is going through its stages.
    Active,
    /// The candidate receives all calls.
    Promoted,
    /// The configuration has named another server since the promotion.
    Superseded,
    /// An operator has ended the rollout after its promotion.
    Finished,
    /// A gate or an operator has returned all calls to the baseline.
    RolledBack,
}

impl RolloutPhase {
    /// Returns the name of the phase in the store and in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Promoted => "promoted",
            Self::Superseded => "superseded",
            Self::Finished => "finished",
            Self::RolledBack => "rolled-back",
        }
    }

    /// Parses a stored name. An unknown name reads as rolled back, which routes no calls.
    pub fn from_name(name: &str) -> Self {
        [
            Self::Active,
            Self::Promoted,
            Self::Superseded,
            Self::Finished,
        ]
        .into_iter()
        .find(|phase| phase.name() == name)
        .unwrap_or(Self::RolledBack)
    }
}

/// The part of a rollout that transitions change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RolloutState {
    /// The current phase.
    pub phase: RolloutPhase,
    /// The index of the current stage in [`RolloutPlan::list_stages`].
    pub stage_index: usize,
}

/// A change of a rollout's state. It is stored and printed by its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Transition {
    /// An operator has reviewed the sampled results.
    #[serde(rename = "signed-off")]
    SignOff,
    /// The current stage has passed.
    #[serde(rename = "promoted")]
    Promote,
    /// Every caller returns to the baseline.
    #[serde(rename = "rolled-back")]
    RollBack,
    /// The configuration has replaced the baseline.
    #[serde(rename = "superseded")]
    Supersede,
    /// The candidate's release is deployed at the server's configured endpoint.
    #[serde(rename = "finished")]
    Finish,
}

impl Transition {
    /// Returns the name of the transition in the store and in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::SignOff => "signed-off",
            Self::Promote => "promoted",
            Self::RollBack => "rolled-back",
            Self::Supersede => "superseded",
            Self::Finish => "finished",
        }
    }
}

/// The reason why a command or a transition is not allowed in the current state of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransitionError {
    /// `start` was run while the server's previous rollout still routes calls.
    #[error("the server's last rollout has not ended")]
    PreviousRolloutActive,
    /// The transition is possible only while the rollout is active.
    #[error("the rollout is not active")]
    NotActive,
    /// A sign-off was requested before any pair of results was sampled.
    #[error("no pair of results has been sampled for a sign-off yet")]
    NoSamples,
    /// `finish` was run before the last promotion, or after a rollback.
    #[error("`rollout finish` requires a rollout that was promoted past the `everyone` stage")]
    NotPromoted,
    /// `rollback` was run after `finish`.
    #[error(
        "the rollout is finished: no caller is routed to the candidate, so there \
         is nothing to roll back"
    )]
    AlreadyFinished,
    /// The stored rollout changed between its read and the write of the transition.
    #[error("the rollout has just been changed by a gateway or by another operator")]
    ConcurrentUpdate,
}

impl TransitionError {
    /// Returns the help line, which tells the user how to resolve the error.
    pub fn help(self) -> &'static str {
        match self {
            Self::PreviousRolloutActive => "`toolkeel rollout status SERVER` says how to end it",
            Self::NoSamples => {
                "wait for calls, and review `toolkeel rollout status SERVER --pairs`"
            }
            Self::NotActive | Self::NotPromoted => {
                "`toolkeel rollout status SERVER` has the next step"
            }
            Self::AlreadyFinished => {
                "deploy the previous release at the server's configured endpoint; \
                 the gateways still serve its revision"
            }
            Self::ConcurrentUpdate => "check `toolkeel rollout status`, and try again",
        }
    }
}

impl RolloutState {
    /// Returns the current stage of `plan`.
    pub fn get_stage(self, plan: &RolloutPlan) -> Stage {
        let stages = plan.list_stages();
        stages
            .get(self.stage_index)
            .copied()
            .unwrap_or(Stage::Everyone)
    }

    /// Returns the state after `transition`, according to the table in the module comment.
    pub fn apply(
        self,
        transition: Transition,
        plan: &RolloutPlan,
    ) -> Result<Self, TransitionError> {
        use RolloutPhase::{Active, Finished, Promoted, RolledBack, Superseded};

        let phase = match (transition, self.phase) {
            (Transition::SignOff, Active) => Active,
            (Transition::Promote, Active) if self.get_stage(plan) == Stage::Everyone => Promoted,
            (Transition::Promote, Active) => {
                return Ok(Self {
                    phase: Active,
                    stage_index: self.stage_index + 1,
                });
            }
            (Transition::RollBack, Active | Promoted | Superseded) => RolledBack,
            (Transition::Supersede, Promoted) => Superseded,
            (Transition::Finish, Promoted | Superseded) => Finished,
            (_, Finished) => return Err(TransitionError::AlreadyFinished),
            (Transition::Supersede | Transition::Finish, _) => {
                return Err(TransitionError::NotPromoted);
            }
            (Transition::SignOff | Transition::Promote | Transition::RollBack, _) => {
                return Err(TransitionError::NotActive);
            }
        };
        Ok(Self { phase, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::{
        RolloutPhase::{Active, Finished, Promoted, RolledBack, Superseded},
        *,
    };

    const FIRST_STATE: RolloutState = RolloutState {
        phase: Active,
        stage_index: 0,
    };

    /// Returns each phase that allows `transition` in the first stage, with the phase that follows.
    fn list_phase_changes(transition: Transition) -> Vec<(RolloutPhase, RolloutPhase)> {
        let mut changes = Vec::new();
        for phase in [Active, Promoted, Superseded, Finished, RolledBack] {
            let state = RolloutState {
                phase,
                ..FIRST_STATE
            };
            if let Ok(next_state) = state.apply(transition, &RolloutPlan::default()) {
                changes.push((phase, next_state.phase));
            }
        }
        changes
    }

    #[test]
    fn promotions_pass_through_every_stage_and_end_in_promoted() {
        let plan = RolloutPlan::default();
        let mut state = FIRST_STATE;
        let mut stages = Vec::new();
        while state.phase == Active {
            stages.push(state.get_stage(&plan).to_string());
            state = state.apply(Transition::Promote, &plan).unwrap();
        }
        // These are the default plan's stages. In `shadow`, the candidate receives only copies of
        // read-only calls.
        assert_eq!(stages, ["shadow", "10%", "50%", "everyone"]);
        assert_eq!(
            state,
            RolloutState {
                phase: Promoted,
                stage_index: 3
            }
        );
    }

    #[test]
    fn sign_off_and_promotion_require_an_active_rollout() {
        assert_eq!(list_phase_changes(Transition::SignOff), [(Active, Active)]);
        assert_eq!(list_phase_changes(Transition::Promote), [(Active, Active)]);
    }

    #[test]
    fn sign_off_stays_in_the_same_stage() {
        assert_eq!(
            FIRST_STATE.apply(Transition::SignOff, &RolloutPlan::default()),
            Ok(FIRST_STATE)
        );
    }

    #[test]
    fn rollback_is_allowed_until_the_rollout_has_ended() {
        assert_eq!(
            list_phase_changes(Transition::RollBack),
            [
                (Active, RolledBack),
                (Promoted, RolledBack),
                (Superseded, RolledBack)
            ]
        );
    }

    #[test]
    fn only_a_promoted_rollout_can_be_superseded() {
        assert_eq!(
            list_phase_changes(Transition::Supersede),
            [(Promoted, Superseded)]
        );
    }

    #[test]
    fn finish_requires_the_last_promotion() {
        assert_eq!(
            list_phase_changes(Transition::Finish),
            [(Promoted, Finished), (Superseded, Finished)]
        );
    }

    #[test]
    fn transitions_keep_their_stored_names() {
        for (transition, name) in [
            (Transition::SignOff, "signed-off"),
            (Transition::Promote, "promoted"),
            (Transition::RollBack, "rolled-back"),
            (Transition::Supersede, "superseded"),
            (Transition::Finish, "finished"),
        ] {
            assert_eq!(transition.name(), name);
            assert_eq!(serde_json::json!(transition), name);
        }
    }

    #[test]
    fn phases_keep_their_stored_names() {
        for (phase, name) in [
            (RolloutPhase::Active, "active"),
            (RolloutPhase::Promoted, "promoted"),
            (RolloutPhase::Superseded, "superseded"),
            (RolloutPhase::Finished, "finished"),
            (RolloutPhase::RolledBack, "rolled-back"),
        ] {
            assert_eq!(phase.name(), name);
            assert_eq!(RolloutPhase::from_name(name), phase);
        }
    }

    #[test]
    fn unknown_phase_name_reads_as_rolled_back() {
        assert_eq!(RolloutPhase::from_name("paused"), RolloutPhase::RolledBack);
    }
}
