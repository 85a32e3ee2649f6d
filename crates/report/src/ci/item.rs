//! A report as flat lists, for the CI formats that do not group findings. Every line of text here
//! has passed through [`escape_line`].
//!
//! A *finding* is one change or lint result. Its *level* is its class (such as `breaking`) or its
//! lint severity, and the *threshold* is the lowest level that fails the command. A finding is
//! *suppressed* if the user has accepted it in `toolkeel.toml`. A server is *unchecked* if the user
//! skipped it, or if it could not be read.

use toolkeel_contract::Finding;

use crate::{
    Report, SuppressedFinding, WordDiff,
    details::{format_evidence, format_qualified_title},
    escape::escape_line,
};

/// The effect of a finding on the command.
#[derive(Clone, Copy)]
pub(super) enum ItemStatus<'a> {
    /// The finding fails the command.
    Failing,
    /// The finding is below the threshold.
    BelowThreshold,
    /// The finding is suppressed.
    Suppressed(&'a SuppressedFinding),
}

/// One finding, prepared for output.
pub(super) struct ReportItem<'a> {
    pub finding: &'a Finding,
    pub status: ItemStatus<'a>,
    /// The name of its class or severity.
    pub level: &'static str,
    /// One line with the subject and the message.
    pub title: String,
    /// The title, followed by a line for each detail.
    pub text: String,
}

/// A message that belongs to no finding.
pub(super) struct Notice {
    pub text: String,
    pub is_error: bool,
}

impl Notice {
    /// Returns the level's name, which is the same in GitHub Actions and in SARIF.
    pub fn level_name(&self) -> &'static str {
        if self.is_error { "error" } else { "warning" }
    }
}

impl Report {
    /// Iterates over the findings by descending level, and then over the suppressed ones.
    pub(super) fn list_items(&self) -> impl Iterator<Item = ReportItem<'_>> {
        let active_items = self.list_sorted_findings().into_iter().map(|finding| {
            let status = if self.threshold.is_failure(finding) {
                ItemStatus::Failing
            } else {
                ItemStatus::BelowThreshold
            };
            self.build_item(finding, status)
        });
        let suppressed_items = self.suppressed.iter().map(|suppressed| {
            self.build_item(&suppressed.finding, ItemStatus::Suppressed(suppressed))
        });
        active_items.chain(suppressed_items)
    }

    fn build_item<'a>(&self, finding: &'a Finding, status: ItemStatus<'a>) -> ReportItem<'a> {
        let mut details = Vec::new();
        details.extend(WordDiff::from_finding(finding).map(|diff| diff.to_plain_text()));
        // The evidence includes an example call and the affected callers. `false` says that the
        // finding is not grouped, so the example need not name its tool.
        details.extend(format_evidence(finding, false));
        if let ItemStatus::Suppressed(suppressed) = status {
            details.extend(suppressed.list_details());
        }

        let title = escape_line(&format_qualified_title(finding));
        let mut text = title.clone();
        for detail in details {
            text.push('\n');
            text.push_str(&escape_line(&detail));
        }
        ReportItem {
            finding,
            status,
            level: self.threshold.get_level(finding).name,
            title,
            text,
        }
    }

    /// Iterates over a notice for each unchecked server. It is an error unless it was skipped.
    pub(super) fn list_unchecked_notices(&self) -> impl Iterator<Item = Notice> {
        self.unchecked_servers.iter().map(|unchecked| Notice {
            text: escape_line(&format!(
                "{} is unchecked: {}",
                unchecked.server,
                unchecked.reason()
            )),
            is_error: unchecked.error.is_some(),
        })
    }

    /// Iterates over the notices for the unchecked servers, and then over the warnings.
    pub(super) fn list_notices(&self) -> impl Iterator<Item = Notice> {
        let warnings = self.warnings.iter().map(|warning| Notice {
            text: escape_line(warning),
            is_error: false,
        });
        self.list_unchecked_notices().chain(warnings)
    }
}
