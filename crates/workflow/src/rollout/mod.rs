//! `rollout`: moves the callers of a server to a candidate in stages, or back again.
//!
//! The *baseline* is the deployed server, and the *candidate* is its new version. A *gate* is a
//! condition, such as an error rate, that a stage must meet before the next begins. The commands
//! only change the rollout's record in the store (the gateways' database), and the gateways route
//! calls by it. [`toolkeel_rollout::commands`] has the table of phases and commands.

mod finish;
mod operations;
mod start;

use toolkeel_gateway::find_endpoint_mismatch;
use toolkeel_project::Project;
use toolkeel_rollout::{EndpointMismatch, ResultSample, RolloutPhase, RolloutStatus};
use toolkeel_store::{IdempotencyRecord, Store};

pub use self::start::StartOptions;
use self::{
    finish::finish_rollout,
    operations::{promote_rollout, roll_back_rollout},
    start::start_rollout,
};
use crate::{context::Context, error::Error, outcome::Outcome, store::with_store};

/// A command on the latest rollout of a server.
pub enum RolloutCommand<'a> {
    /// Starts a rollout.
    Start(StartOptions<'a>),
    /// Changes nothing.
    Status {
        /// The server's name. `None` selects every server.
        server: Option<&'a str>,
        /// Whether to load the sampled pairs of results.
        includes_samples: bool,
    },
    /// Advances to the next stage if the gates allow it.
    Promote {
        /// The server's name.
        server: &'a str,
        /// The operator who signs off the sampled pairs of results.
        signer: Option<&'a str>,
        /// The reason for advancing although a gate is waiting.
        override_reason: Option<&'a str>,
    },
    /// Ends a promoted rollout once the server's configured endpoint serves the new release.
    Finish {
        /// The server's name.
        server: &'a str,
        /// The reason for finishing without verifying the deployment.
        override_reason: Option<&'a str>,
    },
    /// Sends every caller back to the baseline.
    Rollback {
        /// The server's name.
        server: &'a str,
        /// The reason to record.
        reason: &'a str,
    },
}

/// The result of [`run_rollout_command`].
pub struct RolloutCommandReport {
    /// Whether the command has had the requested effect.
    pub outcome: Outcome,
    /// The latest rollout of each selected server, after the command.
    pub rollouts: Vec<RolloutReport>,
}

/// The state of one rollout.
pub struct RolloutReport {
    /// Its phase, stage, gates and events.
    pub status: RolloutStatus,
    /// The endpoint that the configuration has changed since the start, which stops all routing.
    pub endpoint_mismatch: Option<EndpointMismatch>,
    /// The writes that reached the candidate. It is `None` unless the rollout was rolled back.
    pub candidate_writes: Option<Vec<IdempotencyRecord>>,
    /// The sampled pairs of a baseline result and a candidate result, if they were requested.
    pub result_samples: Option<Vec<ResultSample>>,
}

impl<'a> RolloutCommand<'a> {
    fn server(&self) -> Option<&'a str> {
        match *self {
            Self::Start(ref options) => Some(options.server),
            Self::Status { server, .. } => server,
            Self::Promote { server, .. }
            | Self::Finish { server, .. }
            | Self::Rollback { server, .. } => Some(server),
        }
    }
}

/// Runs `command`, and reports the resulting state. Secrets in reasons are masked before they are
/// stored.
pub fn run_rollout_command(
    context: &Context,
    command: &RolloutCommand<'_>,
) -> Result<RolloutCommandReport, Error> {
    let project = context.load_project()?;
    if let Some(server) = command.server() {
        project.get_server(server)?;
    }
    let mask_reason = |reason: Option<&str>| reason.map(|reason| context.mask_text(reason));

    with_store(context, async |store| {
        let outcome = match *command {
            RolloutCommand::Start(ref options) => {
                start_rollout(context, &project, store, options).await?;
                Outcome::Passed
            }
            RolloutCommand::Status { .. } => Outcome::Passed,
            RolloutCommand::Promote {
                server,
                signer,
                override_reason,
            } => {
                promote_rollout(
                    store,
                    server,
                    signer,
                    mask_reason(override_reason).as_deref(),
                )
                .await?
            }
            RolloutCommand::Finish {
                server,
                override_reason,
            } => {
                finish_rollout(
                    context,
                    &project,
                    store,
                    server,
                    mask_reason(override_reason).as_deref(),
                )
                .await?
            }
            RolloutCommand::Rollback { server, reason } => {
                roll_back_rollout(context, store, server, &context.mask_text(reason)).await?;
                Outcome::Passed
            }
        };
        let rollouts = load_reports(context, &project, store, command).await?;
        Ok(RolloutCommandReport { outcome, rollouts })
    })
}

async fn load_reports(
    context: &Context,
    project: &Project,
    store: &Store,
    command: &RolloutCommand<'_>,
) -> Result<Vec<RolloutReport>, Error> {
    let includes_samples = matches!(
        command,
        RolloutCommand::Status {
            includes_samples: true,
            ..
        }
    );
    let mut reports = Vec::new();
    for rollout in store.list_rollouts().await? {
        if command
            .server()
            .is_some_and(|server| server != rollout.server)
        {
            continue;
        }
        let status = store.load_rollout_status(rollout).await?;
        let rollout = &status.rollout;
        let candidate_writes = if rollout.state.phase == RolloutPhase::RolledBack {
            Some(store.list_candidate_writes(&rollout.id).await?)
        } else {
            None
        };
        let result_samples = if includes_samples {
            Some(store.list_result_samples(&rollout.id).await?)
        } else {
            None
        };
        let endpoint_mismatch =
            find_endpoint_mismatch(&status.spec, project, &rollout.server, &context.secrets);
        reports.push(RolloutReport {
            status,
            endpoint_mismatch,
            candidate_writes,
            result_samples,
        });
    }
    Ok(reports)
}
