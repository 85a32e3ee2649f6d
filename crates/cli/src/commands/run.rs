//! `toolkeel run`: proxies one server on stdio.
//!
//! The proxy is the *gateway*, which enforces the server's approved catalog on each call. Its one
//! client (the *consumer*) has no API key, so its name and permissions come from the flags.

use clap::Args;
use toolkeel_gateway::{Consumer, serve_stdio};
use toolkeel_project::ProxiedServer;
use toolkeel_store::KeyPermissions;
use toolkeel_workflow::Context;

use crate::{
    arguments::PermissionArgs, console::Console, error::Error, exit_status::ExitStatus,
    gateway::run_gateway,
};

/// The arguments of `toolkeel run`.
#[derive(Args)]
#[command(after_help = "Without `--scope`, the caller has every scope.")]
pub struct Arguments {
    /// The name of a configured server
    server: String,
    /// The caller's name in the call log [default: the name that the client reports]
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    permissions: PermissionArgs,
    /// The keys of the client's entry that `install` has replaced, for `uninstall` to restore
    #[arg(long = "was", value_name = "WAS", hide = true)]
    replaced_keys: Vec<String>,
    /// The server's command or URL, in place of the configured one
    #[arg(last = true)]
    command: Vec<String>,
}

/// Serves the client on standard input and output, until it disconnects or a signal arrives.
pub fn run(
    arguments: Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let permissions = KeyPermissions::from(arguments.permissions);
    let consumer = Consumer {
        name: arguments.consumer,
        key_id: None,
        // A scope is a permission that a tool may require. `--scope` restricts the local caller,
        // which otherwise has all of them.
        has_every_scope: permissions.scopes.is_empty(),
        permissions,
    };
    let server = ProxiedServer {
        name: arguments.server,
        argv: arguments.command,
    };
    run_gateway(context, console, Some(server), async |handles| {
        serve_stdio(handles.gateway, consumer, handles.shutdown).await;
        Ok(())
    })
}
