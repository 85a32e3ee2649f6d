//! `toolkeel rollout`: moves callers to a candidate in stages. Every subcommand ends by printing
//! the state of the rollout.
//!
//! The *candidate* is a server's new version, and a *gate* is a condition, such as an error rate,
//! that a stage must meet. A *consumer* is a named caller.
//!
//! The first stage *mirrors* read-only calls: it sends each to both servers, and samples *pairs* of
//! their results for review. The *ledger* lists the writes that reached the candidate, which a
//! rollback cannot undo. An *endpoint* is a server's command or URL.

mod text;

use std::time::Duration;

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use serde::Serialize;
use toolkeel_rollout::{ResultSample, RolloutDocument};
use toolkeel_workflow::{
    Context,
    rollout::{RolloutCommand, RolloutReport, StartOptions, run_rollout_command},
};

use self::text::format_rollouts;
use super::receipts::ReceiptJson;
use crate::{
    arguments::{Format, parse_duration},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
};

/// The arguments of `toolkeel rollout`.
#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The output format
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Start a rollout, whose first stage mirrors read-only calls to the candidate
    Start(StartArgs),
    /// Show the stage and the gates of each rollout
    Status {
        /// The name of a configured server [default: all]
        server: Option<String>,
        /// Also show the sampled pairs of results
        #[arg(long)]
        pairs: bool,
    },
    /// Advance to the next stage if every gate has passed
    Promote {
        /// The name of a configured server
        server: String,
        /// Record that this operator has reviewed the sampled pairs of results
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        sign_off: Option<String>,
        /// Advance although a gate is still waiting, and record this reason
        #[arg(
            long = "override",
            value_name = "REASON",
            value_parser = NonEmptyStringValueParser::new()
        )]
        override_reason: Option<String>,
    },
    /// After the last promotion, verify that the server's configured endpoint serves the new
    /// version, and stop routing
    Finish {
        /// The name of a configured server
        server: String,
        /// Finish without verifying the deployment, and record this reason
        #[arg(
            long = "override",
            value_name = "REASON",
            value_parser = NonEmptyStringValueParser::new()
        )]
        override_reason: Option<String>,
    },
    /// Send every caller back to the current server, and list the writes that reached the candidate
    Rollback {
        /// The name of a configured server
        server: String,
        /// The reason to record
        #[arg(long, value_name = "TEXT", default_value = "requested by an operator")]
        reason: String,
    },
}

#[derive(Args)]
#[command(after_help = "The defaults come from the server's `rollout` table in toolkeel.toml.")]
struct StartArgs {
    /// The name of a configured server
    server: String,
    /// The new version: a URL, stdio:COMMAND or a configured server [default: the server's
    /// `candidate` table]
    #[arg(long, value_name = "SOURCE")]
    candidate: Option<String>,
    /// A consumer that gets the candidate first. It can be repeated
    #[arg(long = "consumer", value_name = "NAME")]
    consumers: Vec<String>,
    /// The percentages of consumers that get the candidate in the following stages [default: 10,50]
    #[arg(long = "percent", value_name = "N,…", value_delimiter = ',')]
    percentages: Option<Vec<u8>>,
    /// The minimum duration of each stage [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    soak: Option<Duration>,
    /// The minimum number of calls to the candidate in each stage [default: 100]
    #[arg(long, value_name = "CALLS")]
    min_calls: Option<u64>,
    /// Have the gateways promote the rollout whenever every gate has passed
    #[arg(long)]
    auto_promote: bool,
}

impl Command {
    fn as_workflow_command(&self) -> RolloutCommand<'_> {
        match self {
            Self::Start(arguments) => RolloutCommand::Start(StartOptions {
                server: &arguments.server,
                candidate: arguments.candidate.as_deref(),
                consumers: &arguments.consumers,
                percentages: arguments.percentages.as_deref(),
                soak_time: arguments.soak,
                min_calls: arguments.min_calls,
                auto_promotes: arguments.auto_promote,
            }),
            Self::Status { server, pairs } => RolloutCommand::Status {
                server: server.as_deref(),
                includes_samples: *pairs,
            },
            Self::Promote {
                server,
                sign_off,
                override_reason,
            } => RolloutCommand::Promote {
                server,
                signer: sign_off.as_deref(),
                override_reason: override_reason.as_deref(),
            },
            Self::Finish {
                server,
                override_reason,
            } => RolloutCommand::Finish {
                server,
                override_reason: override_reason.as_deref(),
            },
            Self::Rollback { server, reason } => RolloutCommand::Rollback { server, reason },
        }
    }
}

#[derive(Serialize)]
struct RolloutsDocument<'a> {
    format: u8,
    rollouts: Vec<RolloutJson<'a>>,
}

#[derive(Serialize)]
struct RolloutJson<'a> {
    /// The keys that the dashboard's API has too.
    #[serde(flatten)]
    status: RolloutDocument,
    #[serde(rename = "ledger", skip_serializing_if = "Option::is_none")]
    candidate_writes: Option<Vec<ReceiptJson<'a>>>,
    #[serde(rename = "pairs", skip_serializing_if = "Option::is_none")]
    result_samples: Option<&'a [ResultSample]>,
}

impl<'a> From<&'a RolloutReport> for RolloutJson<'a> {
    fn from(report: &'a RolloutReport) -> Self {
        let candidate_writes = report.candidate_writes.as_ref();
        Self {
            status: report.status.to_document(report.endpoint_mismatch),
            candidate_writes: candidate_writes
                .map(|writes| writes.iter().map(ReceiptJson::from).collect()),
            result_samples: report.result_samples.as_deref(),
        }
    }
}

/// Runs the subcommand, and prints the state of each selected rollout.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let report = run_rollout_command(context, &arguments.command.as_workflow_command())?;
    match arguments.format {
        Format::Text => console.print_text(&format_rollouts(&report.rollouts))?,
        Format::Json => console.print_json(&RolloutsDocument {
            format: JSON_FORMAT_VERSION,
            rollouts: report.rollouts.iter().map(RolloutJson::from).collect(),
        })?,
    }
    Ok(report.outcome.into())
}
