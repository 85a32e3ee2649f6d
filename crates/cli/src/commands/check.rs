//! `toolkeel check`: compares the servers with the lock.
//!
//! The *lock* (`toolkeel.lock`) holds each server's approved catalog: its tools, prompts and
//! resource templates. A *finding* is one reported change or problem.
//!
//! A *pin* is a digest in `toolkeel.toml` that the catalog must match, and a *reference* is a
//! tool's name in a configuration file. `patch` is the lowest *class* (severity) of change, so by
//! default any change fails.

use clap::Args;
use toolkeel_contract::ChangeClass;
use toolkeel_workflow::{
    Context,
    check::{CheckOptions, check_project},
};

use crate::{console::Console, error::Error, exit_status::ExitStatus, output::OutputArgs};

/// The arguments of `toolkeel check`.
#[derive(Args)]
pub struct Arguments {
    /// The servers to check [default: all]
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// The lowest class of change that fails: patch, compatible, suspicious or breaking
    #[arg(long, value_name = "CLASS", default_value_t = ChangeClass::Patch)]
    fail_on: ChangeClass,
    /// Skip this server, and list it as unchecked. It can be repeated
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// Start no server: verify only the lock, the configuration, the pins and the references
    #[arg(long)]
    offline: bool,
    /// Also report the changes that the lock has approved since this git revision
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

/// Checks the servers, and prints the findings.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let options = CheckOptions {
        servers: &arguments.servers,
        skipped_servers: &arguments.skip,
        fail_on: arguments.fail_on,
        is_offline: arguments.offline,
        base_revision: arguments.base.as_deref(),
    };
    arguments
        .output
        .write_report(check_project(context, &options)?, console)
}
