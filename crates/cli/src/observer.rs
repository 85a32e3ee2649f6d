//! Shows the progress and the notices of a running workflow on standard error.
//!
//! The *lock* holds each server's approved tools. A *receipt* is the record of a *keyed write*,
//! which is a call with an idempotency key. A *rollout* moves callers to a server's new version
//! (the *candidate*), and first *shadows* read-only calls by copying them to it.

use std::{cell::LazyCell, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use toolkeel_report::pluralize;
use toolkeel_workflow::{Error as WorkflowError, Notice, Observer, Progress};

use crate::console::Console;

const SPINNER_TEMPLATE: &str = "{spinner} reading {wide_msg} {elapsed}";
const SPINNER_TICK_INTERVAL: Duration = Duration::from_millis(100);

/// Prints notices and errors as they occur, and shows spinners if standard error is a terminal.
pub struct TerminalObserver {
    console: Console,
    spinners: LazyCell<MultiProgress>,
}

impl TerminalObserver {
    /// Creates an observer that prints to `console`.
    pub fn new(console: Console) -> Self {
        Self {
            console,
            spinners: LazyCell::new(MultiProgress::new),
        }
    }
}

impl Observer for TerminalObserver {
    fn handle_notice(&self, notice: Notice<'_>) {
        self.console.print_notice(&format_notice(notice));
    }

    fn handle_server_error(&self, server: &str, error: &WorkflowError) {
        self.console.print_server_error(server, error);
    }

    fn start_progress(&self, label: &str) -> Option<Box<dyn Progress>> {
        if self.spinners.is_hidden() {
            return None;
        }
        let style = ProgressStyle::with_template(SPINNER_TEMPLATE).ok()?;
        let spinner = ProgressBar::new_spinner()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let spinner = Spinner {
            bar: self.spinners.add(spinner),
            console: self.console.clone(),
        };
        spinner.set_label(label);
        spinner.bar.enable_steady_tick(SPINNER_TICK_INTERVAL);
        Some(Box::new(spinner))
    }
}

/// One line of progress, which is cleared when it is dropped.
struct Spinner {
    bar: ProgressBar,
    /// Masks the secrets in each label.
    console: Console,
}

impl Progress for Spinner {
    fn set_label(&self, label: &str) {
        self.bar.set_message(self.console.sanitize_line(label));
    }
}

fn format_notice(notice: Notice<'_>) -> String {
    match notice {
        Notice::StaleReference(finding) => {
            let location = match &finding.location {
                Some(location) => location.to_string(),
                None => finding.server.clone().unwrap_or_default(),
            };
            format!(
                "warning: {location}: {}, so `check` will fail",
                finding.message
            )
        }
        Notice::ToolFilteredOut { server, tool } => {
            format!(
                "note: {server}: `{tool}` is removed from the lock, because the configuration \
                 filters it out"
            )
        }
        Notice::OnlyToolsCompared => "note: one side lists only tools, \
            so instructions, prompts and templates are not compared"
            .to_owned(),
        Notice::ReceiptsLost(error) => format!(
            "warning: keyed writes are stopped: {error}; {}",
            error.help()
        ),
        Notice::ToolNotMirrored(tool) => format!(
            "`{tool}` is not shadowed: the candidate declares it as a write. \
             Correct its `effects` in toolkeel.toml."
        ),
        Notice::DeploymentUnverified(reason) => format!("warning: {reason}"),
        Notice::DeploymentMissing(reason) => format!(
            "Not finished: {reason}. Deploy the new release there and run this again, \
             or add `--override REASON`."
        ),
        Notice::RollbackOfSupersededRollout => "warning: a gateway whose configuration names the \
            candidate as the server stays on it; restore that configuration too"
            .to_owned(),
        Notice::SubcommandUnreadable { path, error } => {
            format!("warning: `{}` was not read: {error}", path.join(" "))
        }
        Notice::SubcommandsUnprobed(subcommand_count) => format!(
            "warning: the flags of {} are not read, because nothing in the help shows that the \
             program handles `SUBCOMMAND --help`. If it does, add `--probe-subcommands`.",
            pluralize(subcommand_count, "subcommand")
        ),
        Notice::WrapperEditsDropped(item) => {
            format!("warning: the program no longer has {item}, so its edits are dropped")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arguments::Format;

    #[test]
    fn spinner_masks_secrets_in_an_updated_label() {
        let console = Console::new(Format::Text);
        console.secrets().add("API_TOKEN", "token-0123456789");
        let spinner = Spinner {
            bar: ProgressBar::hidden(),
            console,
        };

        spinner.set_label("crm: token-0123456789");
        assert_eq!(spinner.bar.message(), "crm: REDACTED");
    }
}
