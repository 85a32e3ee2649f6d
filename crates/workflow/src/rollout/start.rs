//! `rollout start`: verifies that both versions of a server are approved, and records a rollout.
//!
//! The *baseline* is the deployed server, and the *candidate* is its new version. Each is
//! *approved* if its catalog is a *revision* in the lock. To *mirror* a call is to send a copy of
//! it to the candidate, which is safe only for a read. A *gate* is a condition that a stage must
//! meet.

use std::time::Duration;

use serde_json::json;
use toolkeel_contract::{Catalog, Effects, RevisionHistory, Section};
use toolkeel_gateway::{digest_endpoint, find_endpoint_mismatch};
use toolkeel_project::{Lock, Project, Server};
use toolkeel_rollout::{
    HumanDuration, RolloutPlan, RolloutSpec, TransitionError, commands::check_start,
};
use toolkeel_store::{Store, generate_random_hex};

use crate::{
    comparison::targets::{Targets, connect_targets, load_filtered_history},
    context::Context,
    error::Error,
    observer::Notice,
};

const ROLLOUT_ID_BYTES: usize = 8;

/// The rollout to start. An option that is not set takes its value from the `rollout` table.
pub struct StartOptions<'a> {
    /// The server's name.
    pub server: &'a str,
    /// The candidate's source. `None` selects the server's `candidate` table.
    pub candidate: Option<&'a str>,
    /// The consumers that get the candidate first.
    pub consumers: &'a [String],
    /// The percentages of consumers that get it in the following stages.
    pub percentages: Option<&'a [u8]>,
    /// The minimum duration of each stage.
    pub soak_time: Option<Duration>,
    /// The minimum number of calls to the candidate in each stage.
    pub min_calls: Option<u64>,
    /// Whether the gateways promote the rollout whenever every gate has passed.
    pub auto_promotes: bool,
}

/// Records a new rollout, which the gateways begin by mirroring reads to the candidate.
pub(super) async fn start_rollout(
    context: &Context,
    project: &Project,
    store: &Store,
    options: &StartOptions<'_>,
) -> Result<(), Error> {
    let name = options.server;
    let plan = build_plan(project.get_server(name)?, options)?;
    // An active or promoted rollout prevents a new one, unless it is promoted and the configuration
    // no longer has its endpoints (the commands or URLs of its two servers).
    for previous in store.list_rollouts().await? {
        if previous.server == name {
            let spec = RolloutSpec::from_rollout(&previous).map_err(toolkeel_store::Error::from)?;
            let endpoint_mismatch = find_endpoint_mismatch(&spec, project, name, &context.secrets);
            check_start(previous.state.phase, endpoint_mismatch.is_some())?;
        }
    }

    let spec = build_spec(context, project, options, plan).await?;
    let id = generate_random_hex::<ROLLOUT_ID_BYTES>()?;
    // Another rollout may have started since the check above.
    if !store.start_rollout(&id, name, &json!(spec)).await? {
        return Err(TransitionError::PreviousRolloutActive.into());
    }
    Ok(())
}

/// Returns the server's configured plan with `options` applied to it.
fn build_plan(server: &Server, options: &StartOptions<'_>) -> Result<RolloutPlan, Error> {
    let mut plan = server.release.rollout.clone();
    if !options.consumers.is_empty() {
        plan.consumers = options.consumers.to_vec();
    }
    if let Some(percentages) = options.percentages {
        plan.percentages = percentages.to_vec();
    }
    plan.soak = options.soak_time.map_or(plan.soak, HumanDuration);
    plan.min_calls = options.min_calls.unwrap_or(plan.min_calls);
    plan.auto_promote |= options.auto_promotes;
    plan.validate().map_err(|message| {
        Error::usage(message, "`toolkeel rollout start --help` has the flags")
    })?;
    Ok(plan)
}

/// Connects to both versions of the server, and describes them for the gateways.
async fn build_spec(
    context: &Context,
    project: &Project,
    options: &StartOptions<'_>,
    plan: RolloutPlan,
) -> Result<RolloutSpec, Error> {
    let name = options.server;
    let server = project.get_server(name)?;
    // The lock's own errors name the missing file or list the locked servers.
    Lock::read(project)?.get_catalog(name)?;
    let history = load_filtered_history(project, name)?
        .ok_or_else(|| Error::usage("the server is not locked", "run `toolkeel lock`"))?;

    let Targets {
        baseline,
        candidate,
    } = connect_targets(context, project, name, options.candidate).await?;
    // Only the catalogs are needed, and they remain available after the connections close.
    futures_util::join!(baseline.close(), candidate.close());
    if options
        .candidate
        .is_some_and(|source| context.secrets.mask(source) != source)
    {
        return Err(Error::usage(
            "the candidate's source has a secret, which the store must not hold",
            "write it as `[servers.NAME.candidate]`, with a variable",
        ));
    }
    let revisions = RolloutRevisions::find(&history, &baseline.catalog, &candidate.catalog)?;

    let secrets = &context.secrets;
    let read_version = |catalog: &Catalog| {
        catalog
            .get_server_version()
            .map(|version| context.mask_text(version))
    };
    Ok(RolloutSpec {
        source: options.candidate.map(String::from),
        // A gateway routes calls only while its own configuration has these two endpoint digests.
        baseline_endpoint_digest: digest_endpoint(&server.resolve_endpoint()?, secrets),
        candidate_endpoint_digest: digest_endpoint(
            &project.resolve_candidate(name, options.candidate)?,
            secrets,
        ),
        // These hold the digests that identify each revision, in the form that results have in
        // `_meta`.
        baseline: history.build_digest_meta(revisions.baseline_index, &server.catalog_filter),
        candidate: history.build_digest_meta(revisions.candidate_index, &server.catalog_filter),
        baseline_version: read_version(&baseline.catalog),
        candidate_version: read_version(&candidate.catalog),
        can_mirror: revisions.has_mirrorable_tool(context, server, &candidate.catalog),
        plan,
    })
}

/// The approved revisions that the baseline and the candidate have.
struct RolloutRevisions<'a> {
    history: &'a RevisionHistory,
    baseline_index: usize,
    candidate_index: usize,
}

impl<'a> RolloutRevisions<'a> {
    /// Finds both live catalogs in `history`, and fails if either is not approved.
    fn find(
        history: &'a RevisionHistory,
        baseline: &Catalog,
        candidate: &Catalog,
    ) -> Result<Self, Error> {
        let baseline_index = history.find_matching_revision(baseline).ok_or_else(|| {
            Error::usage(
                "the current server differs from the lock",
                "run `toolkeel check`",
            )
        })?;
        let candidate_index = history.find_matching_revision(candidate).ok_or_else(|| {
            Error::usage(
                "the candidate's catalog is not approved",
                "run `toolkeel adapt SERVER --from SOURCE` with the candidate as SOURCE, \
                 then deploy the updated toolkeel.lock and toolkeel.toml to the gateways",
            )
        })?;
        Ok(Self {
            history,
            baseline_index,
            candidate_index,
        })
    }

    /// Returns whether the user has declared any tool of the baseline as read-only. A tool that
    /// the candidate newly declares as a write does not count, and each of those gets a notice.
    fn has_mirrorable_tool(&self, context: &Context, server: &Server, candidate: &Catalog) -> bool {
        let Self {
            history,
            baseline_index,
            candidate_index,
        } = *self;
        let mut has_mirrorable_tool = false;
        for (tool, definition) in history.catalog(baseline_index).entries(Section::Tools) {
            let to_candidate = history.compose_translation(baseline_index, candidate_index, tool);
            let successor = candidate
                .entries(Section::Tools)
                .get(to_candidate.target_name(tool));
            if successor
                .is_some_and(|successor| Effects::is_write_newly_declared(definition, successor))
            {
                context
                    .observer
                    .handle_notice(Notice::ToolNotMirrored(tool));
                continue;
            }

            // The tool's policy in toolkeel.toml may be under its name in the baseline or in the
            // newest revision.
            let to_newest =
                history.compose_translation(baseline_index, history.newest_index(), tool);
            let policies = &server.catalog_filter.tool_policies;
            let policy = policies
                .get(tool)
                .or_else(|| policies.get(to_newest.target_name(tool)));
            has_mirrorable_tool |=
                policy.and_then(|policy| policy.effects()) == Some(Effects::Read);
        }
        has_mirrorable_tool
    }
}
