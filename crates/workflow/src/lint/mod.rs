//! `lint`: finds poisoning, protocol violations, unpinned packages, stale references, and schemas
//! that a model provider rejects, in one source or in every server of the project.
//!
//! *Poisoning* is an instruction to the model that an attacker has put into a server's catalog. A
//! *stale reference* is a tool's name in a configuration file that matches no tool. A *source* is
//! an argument that names a catalog, such as a file or a URL.

mod package_versions;

use std::{mem, path::Path, slice};

use futures_util::future::join_all;
use toolkeel_contract::{Catalog, Finding, Section, Severity};
use toolkeel_lint::{
    Target,
    launch::UnpinnedPackage,
    lint_catalogs,
    references::{ServerCatalogs, check_references},
};
use toolkeel_mcp::Endpoint;
use toolkeel_platform::clock::today;
use toolkeel_project::{Lock, Project, Server, Source};
use toolkeel_report::{FailureThreshold, Report, pluralize};

use self::package_versions::resolve_latest_version;
use crate::{
    compare::report_unchecked,
    context::Context,
    error::Error,
    fetch::CatalogFetcher,
    next_step::suggest_explanation,
    outcome::FindingReport,
    runtime::run_interruptibly,
    sources::{load_source, mask_catalog},
};

/// What to lint.
pub struct LintOptions<'a> {
    /// The source to lint. `None` selects every configured server.
    pub source: Option<&'a str>,
    /// The name that `source` has in a client, for its tool prefix and its settings.
    pub server: Option<&'a str>,
    /// The providers and clients whose restrictions are checked too.
    pub targets: &'a [Target],
    /// The lowest severity that fails.
    pub fail_on: Severity,
    /// Whether to read the catalogs from the lock, and to start no server and no other program.
    pub is_offline: bool,
}

/// The catalogs to lint, with the findings about the commands that launch their servers.
struct LintInput {
    project: Project,
    /// The one source, or `None` if the whole project is linted.
    source: Option<Source>,
    /// Each catalog with secrets masked, and its server's name if it has one.
    catalogs: Vec<(Option<String>, Catalog)>,
    launch_findings: Vec<Finding>,
}

/// Lints the source that `options` names, or else the whole project.
pub fn run_lints(context: &Context, options: &LintOptions<'_>) -> Result<FindingReport, Error> {
    let mut report = Report::new(FailureThreshold::Lint(options.fail_on));
    let LintInput {
        project,
        source,
        catalogs,
        launch_findings: mut findings,
    } = match options.source {
        Some(source) => load_single_source(context, source, options.server)?,
        None => load_whole_project(context, options.is_offline, &mut report)?,
    };

    let servers: Vec<_> = catalogs
        .iter()
        .map(|(name, catalog)| (name.as_deref(), catalog))
        .collect();
    // Filtering `Target::ALL` removes duplicates and gives the findings a fixed order.
    let targets: Vec<_> = Target::ALL
        .into_iter()
        .filter(|target| options.targets.contains(target))
        .collect();
    findings.extend(lint_catalogs(&servers, &targets));

    // The project's references name the current tools, so they are not checked against an older or
    // unrelated catalog. `Name` is a configured server, and the `revision` of `Locked` is a git
    // revision, so `None` is the current lock.
    match source {
        None | Some(Source::Name(_)) => {
            findings.extend(find_stale_references(
                &project,
                &servers,
                !options.is_offline,
            )?);
        }
        Some(Source::Locked { revision: None, .. }) => {
            findings.extend(find_stale_references(&project, &servers, false)?);
        }
        Some(_) => {}
    }
    report.add_findings(findings, &project.suppressions, today());

    let tool_count = servers
        .iter()
        .map(|(_, catalog)| catalog.entries(Section::Tools).len())
        .sum();
    let tools = pluralize(tool_count, "tool");
    report.checked_summary = match source {
        None if servers.is_empty() => String::new(),
        None => format!("{tools} of {}", pluralize(servers.len(), "server")),
        Some(_) => tools,
    };
    // The order is reversed so that the first of several equally severe findings is chosen.
    let most_severe = report
        .findings
        .iter()
        .rev()
        .max_by_key(|finding| (finding.is_poisoning(), finding.rule.severity));
    report.next_step = most_severe.map(suggest_explanation);

    // Freeing a large catalog takes longer than the rest of the command, which is about to end.
    mem::forget(catalogs);
    let source_file = source
        .as_ref()
        .and_then(Source::as_file)
        .map(Path::to_owned);
    Ok(FindingReport {
        report,
        project,
        source_file,
    })
}

/// Checks the project's references against those of `servers` that are configured. `is_live` says
/// whether the catalogs were read from the servers, and so show which tools were filtered out.
fn find_stale_references(
    project: &Project,
    servers: &[(Option<&str>, &Catalog)],
    is_live: bool,
) -> Result<Vec<Finding>, Error> {
    let configured_servers: Vec<_> = servers
        .iter()
        .filter_map(|&(name, catalog)| {
            let (name, server) = project.servers.get_key_value(name?)?;
            Some(ServerCatalogs {
                name,
                scope: &server.catalog_filter,
                old: catalog,
                new: catalog,
                is_live,
            })
        })
        .collect();
    Ok(check_references(
        &project.collect_references()?,
        &configured_servers,
        &[],
    ))
}

fn load_single_source(
    context: &Context,
    source_text: &str,
    server: Option<&str>,
) -> Result<LintInput, Error> {
    // `--server` may give a name that no configuration has, which then sets only the tool prefix.
    let configured_server = server.filter(|name| {
        context
            .load_project()
            .is_ok_and(|project| project.servers.contains_key(*name))
    });
    let mut loaded = load_source(context, source_text, configured_server)?;
    let catalog = loaded.take_catalog();
    let source = loaded.sources.pop();
    let name = server.map(String::from).or(loaded.server);

    // A configured command is linted as it is written, with its variables not expanded.
    let argv = match &source {
        Some(Source::Name(name)) => loaded.project.get_server(name)?.list_unexpanded_argv(),
        Some(Source::Live(Endpoint::Stdio(launch))) => {
            [slice::from_ref(&launch.command), &launch.args[..]].concat()
        }
        _ => Vec::new(),
    };
    let launch_findings = find_unpinned_packages(context, &argv)
        .iter()
        .map(|package| package.to_finding(None).with_server(name.as_deref()))
        .collect();
    Ok(LintInput {
        project: loaded.project,
        source,
        catalogs: vec![(name, catalog)],
        launch_findings,
    })
}

/// Loads every configured server concurrently. One that fails is added to `report` as unchecked.
fn load_whole_project(
    context: &Context,
    is_offline: bool,
    report: &mut Report,
) -> Result<LintInput, Error> {
    let project = context.load_project_with_servers()?;
    let lock = Lock::read_if_present(&project)?.unwrap_or_default();
    let fetcher = CatalogFetcher::new(context);
    let load_catalog = async |name: &str, server: &Server| {
        if is_offline {
            return Ok(lock
                .get_catalog(name)?
                .clone()
                .filtered_by(&server.catalog_filter));
        }
        // A catalog may differ by protocol generation (MCP with or without a handshake), so the
        // server is asked in the generation that toolkeel.lock records.
        let locked_generation = lock
            .servers
            .get(name)
            .and_then(|catalog| catalog.protocol_generation);
        fetcher.fetch_server(name, server, locked_generation).await
    };
    let loads = project.servers.iter().map(async |(name, server)| {
        tokio::join!(
            load_catalog(name, server),
            lint_launch_command(context, name, server, is_offline)
        )
    });
    let results = run_interruptibly(join_all(loads))?;

    let mut catalogs = Vec::new();
    let mut launch_findings = Vec::new();
    for (name, (catalog, findings)) in project.servers.keys().zip(results) {
        launch_findings.extend(findings);
        match catalog {
            Ok(catalog) => {
                catalogs.push((Some(name.clone()), mask_catalog(catalog, &context.secrets)));
            }
            Err(error) => report_unchecked(context, report, name, &error),
        }
    }
    Ok(LintInput {
        project,
        source: None,
        catalogs,
        launch_findings,
    })
}

/// Returns the packages that `argv` runs without an exact version.
fn find_unpinned_packages(context: &Context, argv: &[String]) -> Vec<UnpinnedPackage> {
    // A finding quotes the command line, and quoting could disguise an unmasked secret.
    let masked_argv: Vec<_> = argv
        .iter()
        .map(|argument| context.mask_text(argument))
        .collect();
    UnpinnedPackage::find_in_command(&masked_argv)
}

/// Returns a finding for each unpinned package in a server's command, with the version to pin.
async fn lint_launch_command(
    context: &Context,
    name: &str,
    server: &Server,
    is_offline: bool,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for package in find_unpinned_packages(context, &server.list_unexpanded_argv()) {
        let version = match server.resolve_endpoint() {
            Ok(Endpoint::Stdio(launch)) if !is_offline => {
                resolve_latest_version(&package, &launch).await
            }
            _ => None,
        };
        let mut finding = package
            .to_finding(version.as_deref())
            .with_server(Some(name));
        finding.location = Some(server.location.clone());
        findings.push(finding);
    }
    findings
}
