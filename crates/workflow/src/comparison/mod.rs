//! `replay` and `matrix`: run the same calls on two versions of a server, and compare the results.
//!
//! The *baseline* is the configured server, and the *candidate* is its new version. A *case* is one
//! call. A *probe* reads a server's state before and after a call, to observe its side effect.
//!
//! Both commands test a release before it is deployed, and their calls really execute. Tools that
//! write are therefore called only if the user declares that both servers are sandboxes.

mod cases;
mod matrix;
mod replay;
mod summary;
pub(crate) mod targets;

use std::path::Path;

use toolkeel_replay::{ComparisonRunner, RunnerConfig};

use self::{
    cases::{add_stored_cases, validate_cases},
    targets::{connect_targets, load_filtered_history},
};
pub use self::{
    matrix::{ArgumentDefaults, MatrixResult, ToolMigrationReview, run_matrix},
    replay::{ReplayResult, run_replay},
    summary::{ComparisonSummary, has_unexpected_difference},
};
use crate::{context::Context, error::Error, runtime::run_interruptibly};

/// Which servers to compare, and with which cases.
pub struct ComparisonOptions<'a> {
    /// The configured server, which is the baseline.
    pub server: &'a str,
    /// The candidate's source. `None` selects the server's `candidate` table.
    pub candidate: Option<&'a str>,
    /// The file of manual cases. `None` selects `toolkeel.cases.toml`.
    pub cases_file: Option<&'a Path>,
    /// The tools to call. An empty list selects all.
    pub tools: &'a [String],
    /// Whether both servers are sandboxes, so that tools which write may be called.
    pub is_sandbox: bool,
}

/// Starts both servers, runs `operation` on them, and stops them. The operation gets a progress
/// callback, which takes the name of the current tool. Its error describes an invalid probe.
fn with_runner<T>(
    context: &Context,
    options: &ComparisonOptions<'_>,
    operation: impl AsyncFnOnce(&ComparisonRunner<'_>, &dyn Fn(&str)) -> Result<T, String>,
) -> Result<T, Error> {
    let name = options.server;
    let project = context.load_project()?;
    let server = project.get_server(name)?;
    // The history has the server's approved catalogs and the adapters that translate calls between
    // them. It is `None` if `toolkeel.lock` does not have the server.
    let history = load_filtered_history(&project, name)?;
    let mut case_file = project.load_cases(name, options.cases_file)?;

    run_interruptibly(async {
        let progress = context.observer.start_progress(name);
        let targets = connect_targets(context, &project, name, options.candidate).await?;
        let baseline_catalog = &targets.baseline.catalog;
        // This adds the calls that gateways have recorded, and their callers, to the user's cases.
        add_stored_cases(
            &mut case_file,
            &project,
            name,
            history.as_ref(),
            baseline_catalog,
        )
        .await?;
        validate_cases(&case_file, options, baseline_catalog)?;

        let config = RunnerConfig {
            filter: &server.catalog_filter,
            history,
            adapters: &server.adapters,
            settings: &server.release.replay,
            case_file,
            is_sandbox: options.is_sandbox,
            project_root: project.root.clone(),
            secrets: &context.secrets,
        };
        let runner = ComparisonRunner::new(targets.baseline, targets.candidate, config);
        let report_progress = |tool: &str| {
            if let Some(progress) = &progress {
                progress.set_label(tool);
            }
        };
        let result = operation(&runner, &report_progress).await;
        runner.close().await;
        result.map_err(|message| {
            Error::usage(
                message,
                "correct or add a `[probes.NAME]` table in the case file",
            )
        })
    })?
}
