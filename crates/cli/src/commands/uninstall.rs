//! `toolkeel uninstall`: restores the entries that `toolkeel install` has rewritten.
//!
//! An *entry* is the command or URL of one server in an MCP client's configuration file. `install`
//! replaces it with the proxy `toolkeel run`.

use toolkeel_workflow::{Context, install::plan_uninstall};

use super::install::SelectionArgs;
use crate::{console::Console, error::Error, exit_status::ExitStatus};

/// Prints the entries that would change, and restores them if the user agrees.
pub fn run(
    selection: &SelectionArgs,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let plan = plan_uninstall(context, &selection.servers)?;
    if !selection.confirm_rewrites(console, &plan.rewrites, "remove `toolkeel run` from")? {
        return Ok(ExitStatus::Failed);
    }
    plan.apply()?;

    if !plan.rewrites.is_empty() {
        console.print_notice("Done. Restart the client.");
    }
    Ok(ExitStatus::Passed)
}
