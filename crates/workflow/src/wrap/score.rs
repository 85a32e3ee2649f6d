//! `wrap score`: grades any wrapper on how reliably it would detect that it is stale.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools. It is *stale* if the
//! installed program no longer matches them. At grade 1, it states the program version that it was
//! written for. At grade 2, its results and errors expose staleness. At grade 3, it has a *health
//! tool*, which compares it with the installed program.

use std::path::Path;

use serde_json::{Value, json};
use toolkeel_contract::{CatalogFilter, Section};
use toolkeel_project::{Source, collect_endpoint_secrets};
use toolkeel_wrap::{Criterion, CriterionStatus, Score};

use super::discovery::read_wrapper;
use crate::{
    compare::build_health_call,
    context::Context,
    error::Error,
    fetch::{CatalogFetcher, FetchRequest, FetchResponse},
    install::find_current_executable,
    lookup::has_tool,
    runtime::run_interruptibly,
    sources::load_catalog,
};

/// The result of [`score_wrapper`].
pub struct ScoreReport {
    /// The grade that the wrapper has reached.
    pub grade: usize,
    /// Every criterion with its status.
    pub criteria: Vec<Criterion>,
    /// The requirements of the next grade that are not met.
    pub next_requirements: Vec<&'static str>,
    /// The ids of the criteria that could not be observed.
    pub unobserved_criteria: Vec<&'static str>,
}

/// Scores the wrapper at `source`. It calls the health tool, and each tool in `calls` with its
/// arguments, to inspect their results.
pub fn score_wrapper(
    context: &Context,
    source: &str,
    calls: &[(String, Value)],
) -> Result<ScoreReport, Error> {
    let all_calls = [&[build_health_call()], calls].concat();
    let FetchResponse {
        catalog,
        call_results,
    } = fetch_wrapper(context, source, &all_calls)?;
    if let Some((tool, _)) = calls.iter().find(|(tool, _)| !has_tool(&catalog, tool)) {
        return Err(Error::unknown_tool(
            source,
            tool,
            catalog.entries(Section::Tools).keys(),
        ));
    }

    // A result is `None` if the server does not list the tool. The health call comes first. A
    // failed call is scored by its message, because an error can expose staleness too.
    let mut results = call_results
        .into_iter()
        .map(|result| Some(result?.unwrap_or_else(|error| json!({"message": error.to_string()}))));
    let health_result = results.next().flatten();
    let other_results: Vec<_> = results.flatten().collect();
    let Score { grade, criteria } = Score::new(&catalog, health_result.as_ref(), &other_results);

    let next_requirements = criteria
        .iter()
        .filter(|criterion| {
            criterion.grade == grade + 1 && criterion.status != CriterionStatus::Met
        })
        .map(|criterion| criterion.requirement)
        .collect();
    let unobserved_criteria = criteria
        .iter()
        .filter(|criterion| criterion.status == CriterionStatus::Unobserved)
        .map(|criterion| criterion.id)
        .collect();
    Ok(ScoreReport {
        grade,
        criteria,
        next_requirements,
        unobserved_criteria,
    })
}

/// Fetches the unfiltered catalog of `source`, and makes `calls`. A saved catalog gives no results.
fn fetch_wrapper(
    context: &Context,
    source: &str,
    calls: &[(String, Value)],
) -> Result<FetchResponse, Error> {
    let serving_source = build_serving_source(source)?;
    let project = context.load_project().unwrap_or_default();
    let parsed_source = Source::parse(serving_source.as_deref().unwrap_or(source))?;
    let (endpoint, server) = match (parsed_source, project.servers.get(source)) {
        (Source::Live(mut endpoint), _) => {
            // The started command must not inherit the variables that hold toolkeel's own secrets.
            project.withhold_toolkeel_variables(&mut endpoint);
            (endpoint, None)
        }
        (Source::Name(_), Some(server)) => (server.resolve_endpoint()?, Some(server)),
        _ => {
            return Ok(FetchResponse {
                catalog: load_catalog(context, source)?,
                call_results: Vec::new(),
            });
        }
    };

    collect_endpoint_secrets(&endpoint, &context.secrets);
    let request = FetchRequest {
        name: source,
        endpoint,
        server,
        filter: &CatalogFilter::default(),
        protocol_generation: None,
        calls,
    };
    run_interruptibly(CatalogFetcher::new(context).fetch_endpoint(request))?
}

/// If `source` is a wrapper file, returns a source that serves it with this binary.
fn build_serving_source(source: &str) -> Result<Option<String>, Error> {
    let executable = find_current_executable()?;
    let path = Path::new(source);
    if !path.is_file() || read_wrapper(path).is_err() {
        return Ok(None);
    }
    let command_line = shlex::try_join([&*executable.to_string_lossy(), "wrap", "serve", source]);
    Ok(command_line
        .ok()
        .map(|command_line| format!("stdio:{command_line}")))
}
