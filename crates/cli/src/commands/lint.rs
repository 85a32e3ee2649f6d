//! `toolkeel lint`: finds what is wrong with catalogs as they are, without a comparison.
//!
//! A *catalog* is a server's tools, prompts, resource templates and instructions. [`SOURCE_HELP`]
//! lists the ways to name one.

use clap::Args;
use toolkeel_contract::Severity;
use toolkeel_lint::Target;
use toolkeel_workflow::{
    Context,
    lint::{LintOptions, run_lints},
};

use crate::{
    arguments::SOURCE_HELP, console::Console, error::Error, exit_status::ExitStatus,
    output::OutputArgs,
};

/// The arguments of `toolkeel lint`.
#[derive(Args)]
#[command(after_help = SOURCE_HELP)]
pub struct Arguments {
    /// The catalog to lint [default: every configured server, with its launch command and the
    /// files that name its tools]
    source: Option<String>,
    /// Also report what this provider or client rejects: openai, openai-strict, anthropic,
    /// anthropic-strict, gemini, gemini-cli or vscode
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    target: Vec<Target>,
    /// The lowest severity that fails: warning or error
    #[arg(long, value_name = "SEVERITY", default_value = "error")]
    fail_on: Severity,
    /// Start no server and run no program: read the catalogs from the lock
    #[arg(long, conflicts_with = "source")]
    offline: bool,
    /// The server name that SOURCE has in a client, which sets its tool prefix and selects its
    /// settings in toolkeel.toml
    #[arg(long, value_name = "NAME", requires = "source")]
    server: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

/// Lints the catalogs, and prints the findings.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = LintOptions {
        source: arguments.source.as_deref(),
        server: arguments.server.as_deref(),
        targets: &arguments.target,
        fail_on: arguments.fail_on,
        is_offline: arguments.offline,
    };
    arguments
        .output
        .write_report(run_lints(context, &options)?, console)
}
