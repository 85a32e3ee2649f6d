//! The checks of a new server release that need real calls: test cases, the comparison of results
//! and side effects, and the state machine and gates of a staged rollout.
//!
//! The *baseline* is the server that callers use today, and the *candidate* is the release that may
//! replace it. A *rollout* moves callers to the candidate in stages, and a *gate* is a condition
//! that a stage must meet. *Noise* is any part of a result that differs between two runs of the
//! same server, such as a request id. This crate does no I/O: the `replay` and `gateway` crates
//! make the calls and pass in what they observed.
//!
//! | Task | Entry point |
//! |---|---|
//! | Load or generate test cases | [`CaseFile`], [`ExampleValues`] |
//! | Remove personal data from a recorded case | [`Sanitizer`] |
//! | Compare results and side effects | [`Observation`], [`compute_effect`], [`ResultComparator`] |
//! | Decide whether a rollout may advance | [`RolloutPlan`], [`MetricCounts`], [`GateInputs`] |
//! | Change the state of a rollout | [`RolloutStatus::prepare_update`], [`commands`] |

mod alignment;
mod cases;
pub mod commands;
mod compare;
mod difference;
mod duration;
mod effect;
mod expectation;
mod fixtures;
mod gates;
mod metrics;
mod observation;
mod plan;
mod record;
mod report;
mod sanitize;
mod settings;
mod spec;
mod state;
mod status;
mod text;
mod values;

pub use self::{
    cases::{
        Case, CaseConsumer, CaseFile, CaseSource, Credentials, Probe, is_dry_run_switch,
        is_explicit_dry_run_switch,
    },
    compare::ResultComparator,
    difference::Difference,
    duration::HumanDuration,
    effect::compute_effect,
    expectation::Expectation,
    fixtures::{ExampleValues, Fixture},
    gates::{Gate, GateInputs, GateStatus},
    metrics::{Arm, IdentityPattern, MetricCounts, MetricsByTool, RolloutMetric},
    observation::{CallOutcome, Observation},
    plan::{RolloutPlan, Stage},
    record::{
        ResultSample, Rollout, RolloutEvent, RolloutUpdate, SampledDifference, SampledResponse,
        StoredRolloutEvent,
    },
    report::{EventDocument, RolloutDocument},
    sanitize::Sanitizer,
    settings::ReplaySettings,
    spec::{EndpointMismatch, RolloutSpec},
    state::{RolloutPhase, RolloutState, Transition, TransitionError},
    status::RolloutStatus,
    text::collect_leaf_texts,
};
