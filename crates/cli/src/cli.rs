//! The command tree. The doc comments of its variants and fields are the text of `--help`.
//!
//! Each group of `--help` is an enum that is flattened into [`Command`], so a command cannot be
//! added without a group.
//!
//! In that text, a *catalog* is a server's tools, prompts and resource templates. The *lock*
//! (`toolkeel.lock`) holds the approved catalogs, which are *revisions*, and *drift* is a
//! difference from them. The *gateway* is the proxy that enforces the lock, the *store* is its
//! database, and a *consumer* is a named caller. A *candidate* is a server's next release.

use std::{path::PathBuf, time::Duration};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use toolkeel_project::parse_timeout;
use toolkeel_workflow::Context;

use crate::{
    arguments::Format,
    commands::{
        adapt, approve, check, completions, deprecate, diff, explain, history, install, keys, lint,
        lock, log, login, man, matrix, receipts, replay, retire, revisions, rollout, run, schema,
        serve, snapshot, status, store, uninstall, usage, wrap,
    },
    console::Console,
    error::Error,
    exit_status::ExitStatus,
    help::{CommandGroup, build_help_template},
};

/// The groups of `--help`, in the order in which they are listed.
const COMMAND_GROUPS: [CommandGroup; 7] = [
    define_group::<LockCommand>("Lock and check"),
    define_group::<UpgradeCommand>("Upgrade"),
    define_group::<GatewayCommand>("Run the gateway"),
    define_group::<ReleaseCommand>("Release"),
    define_group::<ObserveCommand>("Observe"),
    define_group::<WrapCommand>("Wrap"),
    define_group::<ReferenceCommand>("Reference"),
];

const fn define_group<Commands: Subcommand>(heading: &'static str) -> CommandGroup {
    CommandGroup {
        heading,
        has_command: Commands::has_subcommand,
    }
}

/// Locks the tool contracts of MCP servers, classifies their changes, and enforces them.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 passed, 1 findings fail the gate, 2 could not check."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: GlobalOptions,
}

impl Cli {
    /// Returns the definition of the command tree, with the grouped `--help`.
    pub fn build_definition() -> clap::Command {
        let root = Self::command();
        let template = build_help_template(&root, &COMMAND_GROUPS);
        root.help_template(template)
    }

    /// Parses the arguments of the process, and exits on `--help`, `--version` or a usage error.
    pub fn parse_process_arguments() -> Self {
        let mut matches = Self::build_definition().get_matches();
        Self::from_arg_matches_mut(&mut matches)
            .unwrap_or_else(|error| error.format(&mut Self::build_definition()).exit())
    }
}

/// The options that every command accepts.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The toolkeel.toml or client configuration to use [default: the nearest in this directory
    /// or a parent]
    #[arg(long, global = true, value_name = "PATH")]
    pub config: Option<PathBuf>,
    /// How long each server has to start and list its catalog [default: its startup_timeout, or
    /// 60s]. For a program that `wrap` inspects, the timeout of each run [default: 20s]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,
}

/// Every command, by its group in `--help`.
#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Lock(LockCommand),
    #[command(flatten)]
    Upgrade(UpgradeCommand),
    #[command(flatten)]
    Gateway(GatewayCommand),
    #[command(flatten)]
    Release(ReleaseCommand),
    #[command(flatten)]
    Observe(ObserveCommand),
    #[command(flatten)]
    Wrap(WrapCommand),
    #[command(flatten)]
    Reference(ReferenceCommand),
}

/// The commands that record catalogs and compare them.
#[derive(Subcommand)]
pub enum LockCommand {
    /// Record the catalog of each server that is not locked yet
    Lock(lock::Arguments),
    /// Compare the servers with the lock
    Check(check::Arguments),
    /// Classify the changes between two catalogs
    Diff(diff::Arguments),
    /// Find tool poisoning, protocol violations, and schemas that a model provider rejects
    Lint(lint::Arguments),
    /// Print a server's catalog with its digests
    Snapshot(snapshot::Arguments),
    /// Log in to a server with OAuth
    Login(login::Arguments),
}

/// The commands that add revisions to the lock and remove them from it.
#[derive(Subcommand)]
pub enum UpgradeCommand {
    /// Show what changed, and record it in the lock
    Approve(approve::Arguments),
    /// Approve a change with an adapter, so that existing callers keep working
    Adapt(adapt::Arguments),
    /// List a server's revisions, show one, or compare two
    Revisions(revisions::Arguments),
    /// Announce that a tool, an argument or a revision will be removed
    Deprecate(deprecate::Arguments),
    /// Stop serving a tool, an argument or a revision whose callers have migrated
    Retire(retire::Arguments),
}

/// The commands that run the gateway and manage its state.
#[derive(Subcommand)]
pub enum GatewayCommand {
    /// Proxy one server on stdio, and enforce the lock on every call
    Run(run::Arguments),
    /// Proxy every locked server over HTTP at /mcp/SERVER, with the monitor and the dashboard
    Serve(serve::Arguments),
    /// Route the servers in your clients' configurations through `toolkeel run`
    Install(install::Arguments),
    /// Restore the client configurations that `install` changed
    Uninstall(install::SelectionArgs),
    /// Create, list and revoke the API keys that `serve` requires
    #[command(subcommand)]
    Keys(keys::Command),
    /// List the calls that had an idempotency key, and resolve those whose outcome is unknown
    Receipts(receipts::Arguments),
    /// Back up the store, accept a loss of its data, or move it to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
}

/// The commands that test a new version of a server and move callers to it.
#[derive(Subcommand)]
pub enum ReleaseCommand {
    /// Run the same calls on a server and on its candidate, and compare the results
    Replay(replay::Arguments),
    /// Test old and new clients against the old and the new server, including failure cases
    Matrix(matrix::Arguments),
    /// Move callers to a candidate in stages, each of which must pass its gates
    Rollout(rollout::Arguments),
}

/// The commands that read what the gateways and the monitor have recorded.
#[derive(Subcommand)]
pub enum ObserveCommand {
    /// Show the status of each server at the monitor's last poll
    Status(status::Arguments),
    /// Show a server's catalogs, outages and alerts, or compare two past catalogs
    History(history::Arguments),
    /// Show the calls that gateways have served, and the drift that they have detected
    Log(log::Arguments),
    /// Show which consumers call each tool and revision
    Usage(usage::Arguments),
}

/// The commands for wrappers of command-line programs.
#[derive(Subcommand)]
pub enum WrapCommand {
    /// Expose a command-line program as MCP tools, and detect drift
    #[command(subcommand)]
    Wrap(wrap::Command),
}

/// The commands that need no project.
#[derive(Subcommand)]
pub enum ReferenceCommand {
    /// Describe a rule, or list all rules
    Explain(explain::Arguments),
    /// Compare two JSON Schemas, or print the schema of toolkeel.toml
    #[command(subcommand)]
    Schema(schema::Command),
    /// Print the completion script for a shell
    Completions(completions::Arguments),
    /// Write a manual page for each command
    Man(man::Arguments),
}

impl Command {
    /// Returns the format of standard error, which only `serve` can change.
    pub fn get_log_format(&self) -> Format {
        match self {
            Self::Gateway(GatewayCommand::Serve(arguments)) => arguments.log_format,
            _ => Format::Text,
        }
    }

    /// Runs the command.
    pub fn run(self, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
        match self {
            Self::Lock(command) => command.run(context, console),
            Self::Upgrade(command) => command.run(context, console),
            Self::Gateway(command) => command.run(context, console),
            Self::Release(command) => command.run(context, console),
            Self::Observe(command) => command.run(context, console),
            Self::Wrap(WrapCommand::Wrap(command)) => wrap::run(&command, context, console),
            Self::Reference(command) => command.run(console),
        }
    }
}

impl LockCommand {
    fn run(self, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
        match self {
            Self::Lock(arguments) => lock::run(&arguments, context, console),
            Self::Check(arguments) => check::run(&arguments, context, console),
            Self::Diff(arguments) => diff::run(&arguments, context, console),
            Self::Lint(arguments) => lint::run(&arguments, context, console),
            Self::Snapshot(arguments) => snapshot::run(&arguments, context, console),
            Self::Login(arguments) => login::run(&arguments, context, console),
        }
    }
}

impl UpgradeCommand {
    fn run(self, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
        match self {
            Self::Approve(arguments) => approve::run(&arguments, context, console),
            Self::Adapt(arguments) => adapt::run(&arguments, context, console),
            Self::Revisions(arguments) => revisions::run(&arguments, context, console),
            Self::Deprecate(arguments) => deprecate::run(&arguments, context, console),
            Self::Retire(arguments) => retire::run(&arguments, context, console),
        }
    }
}

impl GatewayCommand {
    fn run(self, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
        match self {
            Self::Run(arguments) => run::run(arguments, context, console),
            Self::Serve(arguments) => serve::run(arguments, context, console),
            Self::Install(arguments) => install::run(&arguments, context, console),
            Self::Uninstall(selection) => uninstall::run(&selection, context, console),
            Self::Keys(command) => keys::run(command, context, console),
            Self::Receipts(arguments) => receipts::run(&arguments, context, console),
            Self::Store(command) => store::run(command, context, console),
        }
    }
}

impl ReleaseCommand {
    fn run(self, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
        match self {
            Self::Replay(arguments) => replay::run(&arguments, context, console),
            Self::Matrix(arguments) => matrix::run(&arguments, context, console),
            Self::Rollout(arguments) => rollout::run(&arguments, context, console),
        }
    }
}

impl ObserveCommand {
    fn run(self, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
        match self {
            Self::Status(arguments) => status::run(&arguments, context, console),
            Self::History(arguments) => history::run(&arguments, context, console),
            Self::Log(arguments) => log::run(&arguments, context, console),
            Self::Usage(arguments) => usage::run(&arguments, context, console),
        }
    }
}

impl ReferenceCommand {
    fn run(self, console: &Console) -> Result<ExitStatus, Error> {
        match self {
            Self::Explain(arguments) => explain::run(&arguments, console),
            Self::Schema(command) => schema::run(&command, console),
            Self::Completions(arguments) => {
                completions::run(&arguments, Cli::build_definition(), console)
            }
            Self::Man(arguments) => man::run(&arguments, Cli::build_definition()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns `COMMAND ARGUMENT` for each argument in the tree that has no help text.
    fn list_arguments_without_help(command: &clap::Command) -> Vec<String> {
        command
            .get_arguments()
            .filter(|argument| argument.get_help().is_none())
            .map(|argument| format!("{} {}", command.get_name(), argument.get_id()))
            .chain(
                command
                    .get_subcommands()
                    .flat_map(list_arguments_without_help),
            )
            .collect()
    }

    /// Returns the first word of each line below `heading` in the top-level help.
    fn list_commands_under(heading: &str) -> Vec<String> {
        let help = Cli::build_definition().render_help().to_string();
        help.lines()
            .skip_while(|line| *line != format!("{heading}:"))
            .skip(1)
            .map_while(|line| line.split_whitespace().next().map(String::from))
            .collect()
    }

    #[test]
    fn command_tree_passes_the_assertions_of_clap() {
        Cli::build_definition().debug_assert();
    }

    #[test]
    fn every_argument_has_help() {
        assert_eq!(list_arguments_without_help(&Cli::command()), [""; 0]);
    }

    #[test]
    fn help_lists_every_command_in_exactly_one_group() {
        let mut root = Cli::build_definition();
        root.build();
        let expected: Vec<_> = root
            .get_subcommands()
            .map(clap::Command::get_name)
            .collect();

        let listed: Vec<_> = COMMAND_GROUPS
            .iter()
            .flat_map(|group| list_commands_under(group.heading))
            .collect();

        assert_eq!(listed, expected);
    }

    #[test]
    fn help_lists_a_command_under_the_heading_of_its_group() {
        assert_eq!(
            list_commands_under("Release"),
            ["replay", "matrix", "rollout"]
        );
    }

    #[test]
    fn help_begins_with_the_description_of_the_program() {
        let help = Cli::build_definition().render_long_help().to_string();
        assert!(help.starts_with("Locks the tool contracts"), "{help}");
    }
}
