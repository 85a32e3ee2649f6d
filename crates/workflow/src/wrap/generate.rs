//! `wrap generate`: builds a wrapper from a program, or regenerates one and preserves its edits.
//!
//! A *wrapper* describes a command-line program's commands as MCP tools, and the user may edit its
//! JSON file. A subcommand is *unprobed* if it was not run with `--help`, because that might have
//! executed it.

use std::path::Path;

use serde_json::json;
use toolkeel_project::write_text;
use toolkeel_report::escape::to_pretty_json;
use toolkeel_wrap::{Discovery, DiscoveryOptions, DiscoverySource, Wrapper, preserve_edits};

use super::discovery::{discover_commands, parse_program, read_wrapper};
use crate::{context::Context, error::Error, observer::Notice};

/// What to generate. An option that is not set takes its value from the existing wrapper file.
pub struct GenerateOptions<'a> {
    /// The program, and a subcommand to start from.
    pub argv: &'a [String],
    /// The wrapper file to write, whose edits are preserved. `None` writes nothing.
    pub output_file: Option<&'a Path>,
    /// A file with the saved help of one command, which is parsed in place of running the program.
    pub help_file: Option<&'a Path>,
    /// The program version that `help_file` is from.
    pub cli_version: Option<&'a str>,
    /// How many levels of subcommands to read.
    pub depth: Option<usize>,
    /// Whether to read the manifest, the help or the manual pages.
    pub source: Option<DiscoverySource>,
    /// Whether to run each subcommand with `--help` without evidence that the program handles that.
    pub probes_subcommands: bool,
}

/// Generates a wrapper, and writes it to the output file if there is one.
pub fn generate_wrapper(
    context: &Context,
    options: &GenerateOptions<'_>,
) -> Result<Wrapper, Error> {
    // An empty file is treated as a new one, and not as an invalid wrapper.
    let has_content = |path: &&Path| path.metadata().is_ok_and(|metadata| metadata.len() > 0);
    let existing_wrapper = options
        .output_file
        .filter(has_content)
        .map(read_wrapper)
        .transpose()?;
    let discovery_options = build_discovery_options(options, existing_wrapper.as_ref())?;

    let mut discovery = discover_commands(context, discovery_options, options.help_file)?;
    if let Some(version) = options.cli_version {
        discovery.wrapper.cli_version = Some(version.to_owned());
    }
    warn_about_unread_commands(context, &discovery);

    let (wrapper, dropped_edits) = match &existing_wrapper {
        Some(existing_wrapper) => preserve_edits(discovery, existing_wrapper),
        None => (discovery.wrapper, Vec::new()),
    };
    for item in &dropped_edits {
        context
            .observer
            .handle_notice(Notice::WrapperEditsDropped(item));
    }
    if let Some(path) = options.output_file {
        write_text(path, &to_pretty_json(&json!(wrapper)))?;
    }
    Ok(wrapper)
}

fn build_discovery_options(
    options: &GenerateOptions<'_>,
    existing_wrapper: Option<&Wrapper>,
) -> Result<DiscoveryOptions, Error> {
    let existing_options = existing_wrapper.map(DiscoveryOptions::from_wrapper);
    // With both a program and an existing wrapper, they must name the same command. The wrapper's
    // options are then kept, and only the executable is replaced.
    let mut discovery_options = match (parse_program(options.argv), existing_options) {
        (Some(discovery_options), None) | (None, Some(discovery_options)) => discovery_options,
        (Some(program), Some(existing_options)) => existing_options
            .with_matching_program(program)
            .ok_or_else(|| {
                Error::usage(
                    format!(
                        "the `--output` file wraps a different command than `{}`",
                        options.argv.join(" ")
                    ),
                    "name another file with `--output`",
                )
            })?,
        (None, None) => {
            return Err(Error::usage(
                "there is no wrapper in the file to regenerate",
                "name the program: `toolkeel wrap generate --output FILE -- PROGRAM`",
            ));
        }
    };
    discovery_options.depth = options.depth.unwrap_or(discovery_options.depth);
    discovery_options.source = options.source.or(discovery_options.source);
    discovery_options.probes_subcommands = options.probes_subcommands;
    Ok(discovery_options)
}

fn warn_about_unread_commands(context: &Context, discovery: &Discovery) {
    for (path, error) in &discovery.failed_commands {
        context
            .observer
            .handle_notice(Notice::SubcommandUnreadable { path, error });
    }
    let unprobed_count = discovery.unprobed_commands.len();
    if unprobed_count > 0 {
        context
            .observer
            .handle_notice(Notice::SubcommandsUnprobed(unprobed_count));
    }
}
