//! How a command reports progress and warnings while it runs, without printing them itself.
//!
//! The *lock* is the file `toolkeel.lock`, which holds each server's approved *catalog*: its tools,
//! prompts and resource templates. The *store* is the database of the *gateways*, which proxy
//! calls. A *rollout* moves callers to a server's new version in stages.

use toolkeel_contract::Finding;

use crate::error::Error;

/// Receives the events of a running command, in the order in which they occur.
///
/// The text in an event may contain secrets, so an implementation must mask what it shows.
pub trait Observer {
    /// Handles a warning or a remark that is not part of the command's result.
    fn handle_notice(&self, notice: Notice<'_>);

    /// Handles the failure of one server, after which the command continues with the others.
    fn handle_server_error(&self, server: &str, error: &Error);

    /// Starts a progress indicator with `label`. Returns `None` if progress is not shown.
    fn start_progress(&self, label: &str) -> Option<Box<dyn Progress>>;
}

/// A progress indicator, which ends when it is dropped.
pub trait Progress {
    /// Replaces the text that names the current step.
    fn set_label(&self, label: &str);
}

/// A warning or a remark that a command emits before it has a result.
#[derive(Clone, Copy)]
pub enum Notice<'a> {
    /// `lock` found a tool name or a restriction in the configuration that matches nothing, which
    /// will fail `check`.
    StaleReference(&'a Finding),
    /// `approve` will remove a tool from the lock because the configuration filters it out.
    ToolFilteredOut {
        /// The server that has the tool.
        server: &'a str,
        /// The tool's name.
        tool: &'a str,
    },
    /// `diff` compares only tools, because one side is a bare list of tools.
    OnlyToolsCompared,
    /// The store has lost receipts (idempotency records), so the gateways reject writes with an
    /// idempotency key.
    ReceiptsLost(&'a toolkeel_store::Error),
    /// A rollout will not copy this tool's calls to the candidate (the server's new version),
    /// because the candidate declares that the tool writes.
    ToolNotMirrored(&'a str),
    /// A rollout finishes without proof of the deployment, for this reason.
    DeploymentUnverified(&'a str),
    /// A rollout cannot finish because the candidate is not deployed, for this reason.
    DeploymentMissing(&'a str),
    /// A rollout is rolled back after it was *superseded*: a gateway's configuration already names
    /// the candidate as the server, so the rollback does not affect that gateway.
    RollbackOfSupersededRollout,
    /// `wrap generate` could not read the help of a subcommand.
    SubcommandUnreadable {
        /// The subcommand's path below the program.
        path: &'a [String],
        /// The reason for the failure.
        error: &'a toolkeel_wrap::Error,
    },
    /// `wrap generate` did not run this many subcommands with `--help`, since that might have
    /// executed them.
    SubcommandsUnprobed(usize),
    /// `wrap generate` dropped the user's edits of this item, which the program no longer has.
    WrapperEditsDropped(&'a str),
}
