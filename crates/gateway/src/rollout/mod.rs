//! Rollouts, which move callers from a server's *baseline* endpoint to a *candidate* in stages.
//!
//! The state of a rollout is in the store, and its transitions are in `toolkeel_rollout`.
//! [`controller`] polls that state, and [`routing`] turns it into an [`ActiveRollout`], which
//! assigns each caller to a side. `metrics` counts what the gates evaluate, and [`mirror`] compares
//! the sides in the shadow stage.
//!
//! A *gate* is a condition that a stage must meet. In the *shadow stage*, the candidate receives
//! only *mirrored* copies of reads. A *revision* is an approved version of the server's catalog.

pub(crate) mod controller;
mod endpoints;
mod metrics;
pub(crate) mod mirror;
pub(crate) mod routing;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use toolkeel_contract::Digest;
use toolkeel_rollout::{Arm, Rollout, RolloutSpec, Stage};

pub use self::endpoints::{digest_endpoint, find_endpoint_mismatch};
pub(crate) use self::metrics::{CallMetrics, MetricSubject};
use self::{metrics::MetricBuffer, mirror::MirrorState};
use crate::{revisions::RevisionSet, session::RequestContext};

/// The stage that an active rollout is in.
#[derive(Clone, Copy, PartialEq)]
struct CurrentStage {
    /// The index in the plan's list of stages.
    index: usize,
    kind: Stage,
}

/// A rollout that is routing or mirroring calls in this gateway.
pub(crate) struct ActiveRollout {
    /// The rollout's id in the store.
    pub id: String,
    spec: RolloutSpec,
    /// The record as it was last read, so that a reload does not need the store.
    record: RefCell<Rollout>,
    candidate_revisions: RefCell<Rc<RevisionSet>>,
    /// It is `None` once the rollout is promoted, and nothing is measured any more.
    stage: Cell<Option<CurrentStage>>,
    metrics: MetricBuffer,
    mirrors: MirrorState,
}

/// The two sides of a rollout that was rolled back, by their surface digests.
#[derive(Clone, Copy)]
pub(crate) struct Rollback {
    candidate_revision: Digest,
    baseline_revision: Digest,
}

/// The role of a request in a rollout.
pub(crate) enum RolloutRole {
    /// The server has no active rollout.
    None,
    /// The request goes to the baseline.
    Baseline(Rc<ActiveRollout>),
    /// The request goes to the candidate.
    Candidate(Rc<ActiveRollout>),
    /// The request is a mirrored copy, which no caller sees and which is not logged.
    Mirror,
}

impl RolloutRole {
    /// Returns the rollout if the request goes to its candidate.
    pub fn as_candidate(&self) -> Option<&ActiveRollout> {
        match self {
            Self::Candidate(rollout) => Some(rollout),
            Self::None | Self::Baseline(_) | Self::Mirror => None,
        }
    }

    /// Returns the rollout and the side under which the request is measured.
    pub fn as_arm(&self) -> Option<(&ActiveRollout, Arm)> {
        match self {
            Self::Baseline(rollout) => Some((rollout, Arm::Baseline)),
            Self::Candidate(rollout) => Some((rollout, Arm::Candidate)),
            Self::None | Self::Mirror => None,
        }
    }

    /// Whether the request is a mirrored copy.
    pub fn is_mirror(&self) -> bool {
        matches!(self, Self::Mirror)
    }
}

impl ActiveRollout {
    /// Assigns the consumer named `consumer` to the baseline or the candidate.
    pub fn assign_role(self: Rc<Self>, consumer: &str) -> RolloutRole {
        let gets_candidate = self.stage.get().is_none_or(|stage| {
            self.spec
                .plan
                .includes_consumer(stage.kind, &self.id, consumer)
        });
        if gets_candidate {
            RolloutRole::Candidate(self)
        } else {
            RolloutRole::Baseline(self)
        }
    }

    /// Returns the lock's revisions, with the candidate as their default upstream.
    pub fn candidate_revisions(&self) -> Rc<RevisionSet> {
        Rc::clone(&self.candidate_revisions.borrow())
    }

    /// Whether the last stage has passed, so that every caller gets the candidate.
    pub fn is_promoted(&self) -> bool {
        self.stage.get().is_none()
    }

    /// Whether the candidate receives only mirrored reads.
    pub fn is_shadowing(&self) -> bool {
        self.stage
            .get()
            .is_some_and(|stage| stage.kind == Stage::Shadow)
    }

    /// Waits until no mirrored call is in flight.
    pub async fn wait_for_mirrors(&self) {
        self.mirrors.in_flight_calls.wait_until_idle().await;
    }
}

impl RequestContext {
    /// Whether a rollback has taken the callers of `called_revision` back to `upstream_revision`.
    /// If so, an omitted argument takes the baseline's default, and not that of the candidate.
    pub fn is_rolled_back(&self, called_revision: usize, upstream_revision: usize) -> bool {
        let Some(rollback) = self.session.upstream.last_rollback.get() else {
            return false;
        };
        let history = self.revisions.history();
        let has_catalog = |revision, digest| {
            history
                .find_by_digest(digest)
                .is_some_and(|other| history.have_same_catalog(revision, other))
        };
        has_catalog(called_revision, rollback.candidate_revision)
            && has_catalog(upstream_revision, rollback.baseline_revision)
    }
}
