//! `wrap check`: compares a wrapper with the version of its program that is installed.
//!
//! A *wrapper* is an MCP server that exposes a command-line program as tools. toolkeel's own are
//! described by a *wrapper file*; of a *third-party* wrapper, only the list of tools is known. A
//! subcommand is *unprobed* if it was not run with `--help`, because that might have executed it.

use std::path::Path;

use toolkeel_contract::{ChangeClass, Finding, wrapper::find_pinned_version};
use toolkeel_platform::clock::today;
use toolkeel_project::{Project, read_json};
use toolkeel_report::{FailureThreshold, Report, pluralize};
use toolkeel_wrap::{
    Discovery, DiscoveryOptions, Error as WrapError, Wrapper, compare_third_party, compare_wrapper,
};

use super::discovery::{discover_commands, parse_program, read_wrapper};
use crate::{
    compare::{assign_server, report_unchecked},
    context::Context,
    error::Error,
    outcome::FindingReport,
    sources::load_source,
};

/// Which wrapper to check, and against what.
pub struct WrapperCheckOptions<'a> {
    /// The path of a wrapper file, or the source of a third-party wrapper's catalog.
    pub wrapper: &'a str,
    /// The wrapped program and its subcommand. If it is empty, the wrapper file names them.
    pub argv: &'a [String],
    /// The lowest class of change that fails.
    pub fail_on: ChangeClass,
    /// A file with saved help, which is parsed in place of running the program.
    pub help_file: Option<&'a Path>,
    /// Whether to run each subcommand with `--help` without evidence that the program handles that.
    pub probes_subcommands: bool,
}

/// The differences between a wrapper and its program.
struct WrapperComparison {
    project: Project,
    /// The program version that the wrapper is written for.
    pinned_version: Option<String>,
    /// The wrapper that the installed program would get.
    installed: Wrapper,
    findings: Vec<Finding>,
    /// What to do if anything differs.
    next_step: String,
}

/// Reports how the installed program differs from what the wrapper expects.
pub fn check_wrapper(
    context: &Context,
    options: &WrapperCheckOptions<'_>,
) -> Result<FindingReport, Error> {
    let path = Path::new(options.wrapper);
    // A JSON file without the key `program` is a saved catalog, and not a wrapper file.
    let is_third_party =
        !path.is_file() || read_json(path).is_ok_and(|document| document.get("program").is_none());
    // A path that ends in `.json` and does not exist gets the error of a missing wrapper file.
    let is_missing_file = !path.exists()
        && path
            .extension()
            .is_some_and(|extension| extension == "json");

    let mut report = Report::new(FailureThreshold::Changes(options.fail_on));
    let comparison = match parse_program(options.argv) {
        Some(program) if is_third_party => {
            compare_third_party_wrapper(context, options, program, &mut report)?
        }
        None if is_third_party && !is_missing_file => {
            return Err(Error::usage(
                "that is not a wrapper file, so it does not say which program it wraps",
                "name the program too: `toolkeel wrap check SOURCE -- PROGRAM`",
            ));
        }
        program => compare_wrapper_file(context, options, program, &mut report)?,
    };

    let WrapperComparison {
        project,
        pinned_version,
        installed,
        findings,
        next_step,
    } = comparison;
    let name = installed.name();
    if let (Some(pinned), Some(actual)) = (&pinned_version, &installed.cli_version)
        && pinned != actual
    {
        report.warnings.push(format!(
            "the wrapper was generated for {name} {pinned}, but {actual} is installed"
        ));
    }
    report.add_findings(
        assign_server(findings, name),
        &project.suppressions,
        today(),
    );
    if !report.findings.is_empty() || !report.warnings.is_empty() {
        report.next_step = Some(next_step);
    }
    Ok(FindingReport {
        report,
        project,
        source_file: path.is_file().then(|| path.to_owned()),
    })
}

/// Compares `program` with a wrapper of which only the catalog is known.
fn compare_third_party_wrapper(
    context: &Context,
    options: &WrapperCheckOptions<'_>,
    program: DiscoveryOptions,
    report: &mut Report,
) -> Result<WrapperComparison, Error> {
    let mut loaded = load_source(context, options.wrapper, None)?;
    let catalog = loaded.take_catalog();
    let Discovery {
        wrapper: mut installed,
        unprobed_commands,
        ..
    } = discover_installed_commands(context, options, program, report)?;

    // Without its own help, a subcommand would seem to have lost every flag.
    installed
        .commands
        .retain(|command| !unprobed_commands.contains(&command.path));
    for path in unprobed_commands {
        let name = path.join(" ");
        report_unchecked(
            context,
            report,
            &name,
            &WrapError::Unprobed(name.clone()).into(),
        );
    }
    Ok(WrapperComparison {
        project: loaded.project,
        pinned_version: find_pinned_version(&catalog).map(String::from),
        findings: compare_third_party(&catalog, &installed),
        installed,
        next_step:
            "Correct the wrapper, or suppress what it leaves out on purpose with `--exceptions`."
                .to_owned(),
    })
}

/// Compares a wrapper file with `program`, or by default with the program that the file names.
fn compare_wrapper_file(
    context: &Context,
    options: &WrapperCheckOptions<'_>,
    program: Option<DiscoveryOptions>,
    report: &mut Report,
) -> Result<WrapperComparison, Error> {
    let wrapper = read_wrapper(Path::new(options.wrapper))?;
    let project = context.load_project().unwrap_or_default();
    let mut discovery_options = DiscoveryOptions::from_wrapper(&wrapper);
    if let Some(program) = program {
        discovery_options = discovery_options.with_program(program);
    }
    let Discovery {
        wrapper: installed,
        failed_commands,
        ..
    } = discover_installed_commands(context, options, discovery_options, report)?;

    // A command whose help could not be read is skipped, so that it is not reported as removed.
    let failed_paths: Vec<_> = failed_commands
        .iter()
        .map(|(path, _)| path.as_slice())
        .collect();
    let findings = compare_wrapper(&wrapper, &installed, &failed_paths);
    report.checked_summary = pluralize(wrapper.visible_commands().count(), "command");
    let generate_command =
        context.format_command(&["wrap", "generate", "--output", options.wrapper]);
    Ok(WrapperComparison {
        project,
        pinned_version: wrapper.cli_version,
        installed,
        findings,
        next_step: format!("To regenerate the wrapper, run {generate_command}."),
    })
}

/// Finds the installed program's commands, and adds to `report` those whose help cannot be read.
fn discover_installed_commands(
    context: &Context,
    options: &WrapperCheckOptions<'_>,
    mut discovery_options: DiscoveryOptions,
    report: &mut Report,
) -> Result<Discovery, Error> {
    discovery_options.probes_subcommands = options.probes_subcommands;
    let discovery = discover_commands(context, discovery_options, options.help_file)?;
    for (path, error) in &discovery.failed_commands {
        report_unchecked(
            context,
            report,
            &path.join(" "),
            &Error::usage(error.to_string(), error.help()),
        );
    }
    Ok(discovery)
}
