//! Chooses the sentence that ends a report and tells the user what to do next.
//!
//! The *lock* holds each server's approved catalog. Two kinds of findings keep a server out of it,
//! and so take precedence here: *poisoning* (an attacker's instructions to the model in a catalog),
//! and a *guard* (a restriction on a tool in `toolkeel.toml`) that matches nothing.
//!
//! A *pin* is a digest in `toolkeel.toml` that the catalog must match, and an *exception*
//! suppresses one finding. A *volatile* path has a value that differs between two starts of the
//! server, which must be declared so that the lock omits it.

use std::collections::BTreeSet;

use toolkeel_contract::{
    ADAPTER_UNSOUND, Finding,
    rules::{
        Rule,
        catalog::{PIN_MISMATCH, SERVER_ADDED},
    },
    wrapper::WRAPPER_STALE,
};
use toolkeel_report::Report;

use crate::{context::Context, guards::is_unmatched_guard};

/// The next step when poisoning has kept a server out of the lock.
pub(crate) const POISONING_HELP: &str = "A server that looks poisoned is not recorded: \
    go back to a release that you trust, or suppress the finding with an exception.";

/// Returns what to do about the servers in `report` that failed or that differ from the lock.
pub(crate) fn suggest_next_step(context: &Context, report: &Report) -> Option<String> {
    let findings = &report.findings;
    if findings.iter().any(Finding::is_poisoning) {
        // `blocks_locking` is set by the commands that write the lock, and not by `check`.
        if report.blocks_locking {
            return Some(POISONING_HELP.to_owned());
        }
        return Some(format!(
            "Go back to a release that you trust. If the text is harmless, run {}.",
            context.format_command(&["check", "--exceptions"])
        ));
    }
    if let Some(guard) = findings.iter().find(|finding| is_unmatched_guard(finding)) {
        return Some(suggest_adapting_guards(
            context,
            guard.server.as_deref().unwrap_or("SERVER"),
        ));
    }

    // A lint has a severity, and a change has none.
    let changes: Vec<_> = findings
        .iter()
        .filter(|finding| finding.rule.id != PIN_MISMATCH.id && finding.rule.severity.is_none())
        .collect();
    if changes.is_empty() {
        suggest_correction(context, report)
    } else {
        Some(suggest_recording(context, report, &changes))
    }
}

/// Returns the next step for a report without catalog changes, or `None` if the report is clean.
fn suggest_correction(context: &Context, report: &Report) -> Option<String> {
    if let Some(failed) = report
        .unchecked_servers
        .iter()
        .find(|server| server.error.is_some())
    {
        let command = context.format_command(&["check", "--skip", &failed.server]);
        return Some(format!("Fix the error above, or run {command}."));
    }
    if report.findings.is_empty() {
        return None;
    }
    let next_step = if has_finding(report, &ADAPTER_UNSOUND) {
        "Correct the adapter in toolkeel.toml."
    } else if has_finding(report, &WRAPPER_STALE) {
        "Regenerate the wrapper, or install the version that it was generated for."
    } else if has_finding(report, &PIN_MISMATCH) {
        "If this catalog is the one you want, update `pin` in toolkeel.toml."
    } else {
        // The remaining findings are tool names in configuration files that match no tool.
        "Correct or remove the names above."
    };
    Some(next_step.to_owned())
}

/// Returns the next step that records `changes` in the lock.
fn suggest_recording(context: &Context, report: &Report, changes: &[&Finding]) -> String {
    let pin_step = if has_finding(report, &PIN_MISMATCH) {
        ", and update `pin` in toolkeel.toml"
    } else {
        ""
    };
    if changes
        .iter()
        .all(|change| change.rule.id == SERVER_ADDED.id)
    {
        return format!(
            "To record it, run {}{pin_step}.",
            context.format_command(&["lock"])
        );
    }

    let servers: BTreeSet<_> = changes
        .iter()
        .filter_map(|change| change.server.as_deref())
        .collect();
    let mut argv = vec!["approve"];
    if servers.len() == 1 {
        argv.extend(servers);
    }
    let volatile_step = if report.volatile_paths.is_empty() {
        ""
    } else {
        "Declare the paths above `volatile`, then check again. "
    };
    format!(
        "{volatile_step}To accept, run {}{pin_step}.",
        context.format_command(&argv)
    )
}

fn has_finding(report: &Report, rule: &Rule) -> bool {
    report
        .findings
        .iter()
        .any(|finding| finding.rule.id == rule.id)
}

/// Returns the next step for guards of `server` that match nothing, outside the `adapt` command.
pub(crate) fn suggest_adapting_guards(context: &Context, server: &str) -> String {
    suggest_correcting_guards(&format!(
        "run {}",
        context.format_command(&["adapt", server])
    ))
}

/// Returns the next step for guards that match nothing. `rename_step` says what to do if the server
/// has renamed a guarded tool, argument or field.
pub(crate) fn suggest_correcting_guards(rename_step: &str) -> String {
    format!(
        "A server is not approved while one of its guards matches nothing. \
         After a rename, {rename_step}; for an excluded tool, put its new name into \
         `exclude_tools` instead. Otherwise correct the guard in toolkeel.toml."
    )
}

/// Returns the next step that points to the explanation of the rule behind `finding`.
pub(crate) fn suggest_explanation(finding: &Finding) -> String {
    format!("For more, run `toolkeel explain {}`.", finding.rule.id)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolkeel_contract::{ChangeClass, diff_server};
    use toolkeel_report::{FailureThreshold, UncheckedServer};

    use super::*;
    use crate::test_support::{build_catalog, build_context};

    /// Builds a report in which the only tool of each of `servers` has been removed.
    fn build_report_with_changes(servers: &[&str]) -> Report {
        let old = build_catalog(json!([{"name": "search", "inputSchema": {"type": "object"}}]));
        let new = build_catalog(json!([]));
        let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Patch));
        for server in servers {
            report
                .findings
                .extend(diff_server(server, Some(&old), Some(&new)));
        }
        report
    }

    #[test]
    fn clean_report_has_no_next_step() {
        assert_eq!(
            suggest_next_step(&build_context(), &build_report_with_changes(&[])),
            None
        );
    }

    #[test]
    fn changes_in_one_server_suggest_approving_that_server() {
        let next_step = suggest_next_step(&build_context(), &build_report_with_changes(&["crm"]));
        assert_eq!(next_step.unwrap(), "To accept, run `toolkeel approve crm`.");
    }

    #[test]
    fn changes_in_two_servers_suggest_approving_everything() {
        let report = build_report_with_changes(&["crm", "erp"]);
        let next_step = suggest_next_step(&build_context(), &report);
        assert_eq!(next_step.unwrap(), "To accept, run `toolkeel approve`.");
    }

    #[test]
    fn failed_server_without_changes_suggests_skipping_it() {
        let mut report = build_report_with_changes(&[]);
        let error = Some("timed out".to_owned());
        report.unchecked_servers.push(UncheckedServer {
            server: "crm".to_owned(),
            error,
        });
        let next_step = suggest_next_step(&build_context(), &report);
        assert_eq!(
            next_step.unwrap(),
            "Fix the error above, or run `toolkeel check --skip crm`."
        );
    }
}
