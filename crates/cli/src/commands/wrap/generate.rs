//! `toolkeel wrap generate`: generates a wrapper from a program's manifest or help.
//!
//! A *wrapper* describes a command-line program's commands as MCP tools. A *manifest* is the
//! description of its commands that a program prints for `--schema`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use toolkeel_report::pluralize;
use toolkeel_workflow::{
    Context,
    wrap::{GenerateOptions, generate_wrapper},
};
use toolkeel_wrap::DiscoverySource;

use crate::{console::Console, error::Error, exit_status::ExitStatus};

/// The values of `--from`.
#[derive(Clone, Copy, ValueEnum)]
enum SourceArg {
    Schema,
    Help,
    Man,
}

impl From<SourceArg> for DiscoverySource {
    fn from(source: SourceArg) -> Self {
        match source {
            SourceArg::Schema => Self::Schema,
            SourceArg::Help => Self::Help,
            SourceArg::Man => Self::Man,
        }
    }
}

/// The arguments of `toolkeel wrap generate`.
#[derive(Args)]
#[command(after_help = "The program is run only to read its help, its version and its manifest.")]
pub struct Arguments {
    /// Write the wrapper to this file, and preserve the edits of one that is there [default:
    /// stdout]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read the help text of one command from this file, and run nothing
    #[arg(long, value_name = "FILE", requires = "command")]
    help_file: Option<PathBuf>,
    /// The version of the program that the help file is from
    #[arg(long, value_name = "VERSION", requires = "help_file")]
    cli_version: Option<String>,
    /// How many levels of subcommands to read [default: 2]
    #[arg(long, value_name = "LEVELS", conflicts_with = "help_file")]
    depth: Option<usize>,
    /// Read the `--schema` manifest, the help, or the manual pages [default: the manifest if there
    /// is one]
    #[arg(long, value_enum, conflicts_with = "help_file")]
    from: Option<SourceArg>,
    /// Run each subcommand with `--help`, even if nothing shows that the program handles that
    #[arg(long, conflicts_with = "help_file")]
    probe_subcommands: bool,
    /// The program, and a subcommand to start from [default: those of the wrapper in FILE]
    #[arg(
        last = true,
        value_name = "PROGRAM [SUBCOMMAND]",
        required_unless_present = "output"
    )]
    command: Vec<String>,
}

/// Generates the wrapper, and prints it unless it is written to a file.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = GenerateOptions {
        argv: &arguments.command,
        output_file: arguments.output.as_deref(),
        help_file: arguments.help_file.as_deref(),
        cli_version: arguments.cli_version.as_deref(),
        depth: arguments.depth,
        source: arguments.from.map(DiscoverySource::from),
        probes_subcommands: arguments.probe_subcommands,
    };
    let wrapper = generate_wrapper(context, &options)?;

    match &arguments.output {
        None => console.print_json(&wrapper)?,
        Some(path) => console.print_notice(&format!(
            "Wrote {tools} of {program} {version} to {file}. Review it, and hide what an agent \
             must not use. Then run `toolkeel wrap serve {file}`.",
            tools = pluralize(wrapper.visible_commands().count(), "tool"),
            program = wrapper.name(),
            version = wrapper.cli_version.as_deref().unwrap_or("(no version)"),
            file = path.display()
        )),
    }
    Ok(ExitStatus::Passed)
}
