//! The steps of a sequence, and their random generation from a seed.
//!
//! Every step is valid in every state, so that shrinking can remove any of them.
//!
//! A *sequence* is one run of the model-based test, and the *upstream* is its mock server. An
//! *aspect* is a name or default that a release changes. A *guard* is a setting that restricts a
//! tool, and a *candidate* is the release to which a rollout moves traffic.

use fastrand::Rng;

use super::{release::Aspect, upstream::Fault};

/// The number of gateways in a sequence.
pub const REPLICA_COUNT: usize = 2;
/// The tenants. Each is also a consumer with its own API key.
pub const TENANTS: [&str; 2] = ["acme", "globex"];

/// One action of the upstream's author, the operator, the infrastructure or a caller. An `age`
/// counts back from the latest release or order, and wraps around. A `replica` or `tenant` is an
/// index.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The upstream deploys a release that changes this aspect.
    Release(Aspect),
    /// The upstream redeploys an earlier release.
    RedeployOlder { age: usize },
    /// The operator runs `approve`.
    Approve,
    /// The operator runs `adapt`.
    Adapt,
    /// The operator rewrites the tool policies in the live release's names.
    EditToolPolicies,
    /// The operator rewrites `exclude_tools` in the live release's names.
    EditExclusion,
    /// The operator deprecates a tool, by its name in the release of this age.
    DeprecateTool { tool: Aspect, age: usize },
    /// The operator retires a tool, by its name in the release of this age.
    RetireTool { tool: Aspect, age: usize },
    /// The operator retires one of the older revisions. `index` wraps around.
    RetireRevision { index: usize },
    /// The operator starts a rollout to a candidate that changes this aspect.
    StartRollout(Aspect),
    /// The operator promotes the rollout, overriding its gates.
    Promote,
    /// The operator rolls the rollout back.
    RollBack,
    /// The upstream deploys the candidate's release, and the operator finishes the rollout.
    Finish,
    /// One replica gets the project's current files. The other keeps its previous ones.
    Reload { replica: usize, has_archive: bool },
    /// One replica is killed and restarted.
    Kill { replica: usize },
    /// The store becomes unavailable.
    BeginOutage,
    /// The store becomes available again.
    EndOutage,
    /// A caller sends calls that the guards must reject or restrict, in the names of the release of
    /// this age.
    Probe {
        replica: usize,
        tenant: usize,
        age: usize,
    },
    /// A caller places an order. All tenants number their idempotency keys alike, so the keys of
    /// different tenants collide.
    Order {
        replica: usize,
        tenant: usize,
        age: usize,
        has_quantity: bool,
        fault: Option<Fault>,
    },
    /// A caller repeats an earlier order, either unchanged or in the live release's names.
    Retry {
        replica: usize,
        age: usize,
        uses_live_names: bool,
    },
}

/// Draws an age, with recent ones more likely.
fn draw_age(rng: &mut Rng) -> usize {
    [0, 0, 1, 1, 2][rng.usize(..5)]
}

/// Draws a reload of one replica or of both.
fn draw_reloads(rng: &mut Rng) -> Vec<Step> {
    let first_replica = rng.usize(..REPLICA_COUNT);
    let replicas = (first_replica..).take(rng.usize(1..=REPLICA_COUNT));
    replicas
        .map(|index| Step::Reload {
            replica: index % REPLICA_COUNT,
            has_archive: rng.bool(),
        })
        .collect()
}

/// Draws a probe (30%), an order (30%) or a retry (40%). Three in ten orders have a fault.
fn draw_call(rng: &mut Rng) -> Step {
    let replica = rng.usize(..REPLICA_COUNT);
    let tenant = rng.usize(..TENANTS.len());
    let age = draw_age(rng);
    let faults = [
        Fault::InvalidParamsError,
        Fault::DroppedConnection,
        Fault::KilledGateway,
    ];
    match rng.u8(..10) {
        0..3 => Step::Probe {
            replica,
            tenant,
            age,
        },
        3..6 => {
            let fault = faults.get(rng.usize(..10)).copied();
            Step::Order {
                replica,
                tenant,
                age: age / 2,
                has_quantity: rng.bool(),
                fault,
            }
        }
        _ => Step::Retry {
            replica,
            age,
            uses_live_names: rng.u8(..3) == 0,
        },
    }
}

/// Draws what an operator does about a changed upstream.
fn draw_operator_response(rng: &mut Rng) -> Vec<Step> {
    let mut steps = match rng.u8(..8) {
        0 => vec![Step::EditToolPolicies, Step::EditExclusion, Step::Approve],
        1 => vec![Step::EditExclusion, Step::Adapt],
        2..5 => vec![Step::Approve],
        _ => vec![Step::Adapt],
    };
    steps.extend(draw_reloads(rng));
    steps
}

/// Draws a release that is adapted and then withdrawn, followed by a probe of each replica.
fn draw_release_and_redeployment(rng: &mut Rng, aspect: Aspect) -> Vec<Step> {
    let mut steps = vec![Step::Release(aspect), Step::Adapt];
    steps.extend(draw_reloads(rng));
    steps.extend([draw_call(rng), Step::RedeployOlder { age: 1 }]);
    steps.extend(draw_operator_response(rng));
    steps.extend((0..REPLICA_COUNT).map(|replica| Step::Probe {
        replica,
        tenant: 1,
        age: 0,
    }));
    steps
}

/// Draws the retirement of a revision. Half of the time, a new release precedes it.
fn draw_revision_retirement(rng: &mut Rng, aspect: Aspect) -> Vec<Step> {
    let index = rng.usize(..3);
    let mut steps = Vec::new();
    if rng.bool() {
        steps.extend([Step::Release(aspect), Step::Adapt]);
    }
    steps.push(Step::RetireRevision { index });
    steps.extend(draw_reloads(rng));
    steps
}

/// Draws the deprecation of a tool. Half of the time, its retirement follows.
fn draw_tool_retirement(rng: &mut Rng, tool: Aspect, age: usize) -> Vec<Step> {
    let mut steps = vec![Step::DeprecateTool { tool, age }];
    if rng.bool() {
        steps.push(Step::RetireTool { tool, age });
    }
    steps.extend(draw_reloads(rng));
    steps
}

/// Draws a rollout with calls. It is then rolled back, finished or left active.
fn draw_rollout(rng: &mut Rng, aspect: Aspect) -> Vec<Step> {
    let mut steps = vec![draw_call(rng), Step::StartRollout(aspect)];
    steps.extend(draw_reloads(rng));
    let promotion_count = [1, 1, 2, 4, 4][rng.usize(..5)];
    steps.extend(vec![Step::Promote; promotion_count]);
    steps.extend([draw_call(rng), draw_call(rng)]);
    steps.extend([Step::RollBack, Step::Finish].get(rng.usize(..3)));
    steps
}

/// Draws a store outage with calls. Half of the time, it also has reloads.
fn draw_outage(rng: &mut Rng) -> Vec<Step> {
    let mut steps = vec![Step::BeginOutage, draw_call(rng), draw_call(rng)];
    if rng.bool() {
        steps.extend(draw_reloads(rng));
    }
    steps.push(Step::EndOutage);
    steps
}

/// Draws steps that usually follow each other. Independent steps would seldom reach a rollback or a
/// retirement. The width of each range is that episode's weight.
fn draw_episode(rng: &mut Rng) -> Vec<Step> {
    let aspect = Aspect::ALL[rng.usize(..Aspect::ALL.len())];
    let tool = [Aspect::ReadTool, Aspect::WriteTool, Aspect::ScopedTool][rng.usize(..3)];
    let age = draw_age(rng);
    match rng.u8(..25) {
        0..5 => [vec![Step::Release(aspect)], draw_operator_response(rng)].concat(),
        5 => [
            vec![Step::RedeployOlder { age: 1 + age / 2 }],
            draw_operator_response(rng),
        ]
        .concat(),
        6..8 | 23..25 => draw_release_and_redeployment(rng, aspect),
        8 => vec![Step::Release(aspect)],
        9 => vec![Step::RedeployOlder { age: 1 + age / 2 }],
        10 => draw_reloads(rng),
        11..14 => draw_revision_retirement(rng, aspect),
        14..17 => draw_rollout(rng, aspect),
        17 => vec![[Step::Promote, Step::RollBack, Step::Finish][rng.usize(..3)]],
        18..20 => vec![Step::Kill {
            replica: rng.usize(..REPLICA_COUNT),
        }],
        20 => draw_tool_retirement(rng, tool, age),
        _ => draw_outage(rng),
    }
}

/// Generates the sequence of `seed`: one order, and then episodes with calls between them.
pub fn generate_sequence(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let mut steps = vec![Step::Order {
        replica: 0,
        tenant: 0,
        age: 0,
        has_quantity: rng.bool(),
        fault: None,
    }];
    for _ in 0..rng.usize(3..=6) {
        steps.extend(draw_episode(&mut rng));
        for _ in 0..rng.usize(1..=4) {
            steps.push(draw_call(&mut rng));
        }
    }
    steps
}
