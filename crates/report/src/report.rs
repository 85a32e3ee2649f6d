//! The contents of a report, independent of its output format.
//!
//! A *finding* is one change or lint result. Its *level* is its class (such as `breaking`) or its
//! lint severity. A *suppression* accepts one reviewed finding, and is an `[[exceptions]]` table in
//! `toolkeel.toml`.
//!
//! `check` is the command that compares each server with its reviewed record in `toolkeel.lock`.
//! That record is the server's *catalog*: its instructions, tools, prompts and resource templates.
//! The *call log* records real calls, and shows which callers a change affects.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use jiff::civil::Date;
use serde_json::Value;
use toolkeel_contract::{ChangeClass, ExpiryStatus, Finding, Suppression};

use crate::{
    FailureThreshold, SuppressedFinding, suppression::format_expiry_warning, threshold::Level,
};

/// The findings of one command, with everything else that the command reports.
#[derive(Clone, Debug)]
pub struct Report {
    /// The findings that are not suppressed.
    pub findings: Vec<Finding>,
    /// Which findings fail the command.
    pub threshold: FailureThreshold,
    /// The suppressed findings. They affect neither the verdict nor the exit status.
    pub suppressed: Vec<SuppressedFinding>,
    /// Whether the text format prints an `[[exceptions]]` table for each failing finding.
    pub prints_suppressions: bool,
    /// Whether *poisoning*, text that manipulates the model, prevents a server from being approved
    /// in `toolkeel.lock`. If so, the text format prints such tables for the poisoning findings.
    pub blocks_locking: bool,
    /// Messages that do not affect the verdict, such as those about expiring suppressions.
    pub warnings: Vec<String>,
    /// For each server whose findings were compared with the call log, how much the log covers: as
    /// a sentence, and as JSON.
    pub log_coverage: Vec<(String, Value)>,
    /// The servers that were skipped or could not be read.
    pub unchecked_servers: Vec<UncheckedServer>,
    /// The JSON Pointers whose values changed when a server was started a second time, by server
    /// and tool.
    pub volatile_paths: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    /// What was checked, for the last line, such as "3 servers".
    pub checked_summary: String,
    /// A sentence for the end of the last line, which tells the user what to do next.
    pub next_step: Option<String>,
}

/// A server whose catalog was not checked.
#[derive(Clone, Debug)]
pub struct UncheckedServer {
    /// The name of the server.
    pub server: String,
    /// Why the check failed, or `None` if the user asked to skip the server.
    pub error: Option<String>,
}

impl UncheckedServer {
    /// Returns the error, or "skipped".
    pub(crate) fn reason(&self) -> &str {
        self.error.as_deref().unwrap_or("skipped")
    }
}

impl Report {
    /// Creates an empty report.
    pub fn new(threshold: FailureThreshold) -> Self {
        Self {
            findings: Vec::new(),
            threshold,
            suppressed: Vec::new(),
            prints_suppressions: false,
            blocks_locking: false,
            warnings: Vec::new(),
            log_coverage: Vec::new(),
            unchecked_servers: Vec::new(),
            volatile_paths: BTreeMap::new(),
            checked_summary: String::new(),
            next_step: None,
        }
    }

    /// Adds `findings`, and returns those that none of `suppressions` suppresses on the day
    /// `today`. It warns about each matching suppression that has expired or expires soon.
    pub fn add_findings(
        &mut self,
        findings: Vec<Finding>,
        suppressions: &[Suppression],
        today: Date,
    ) -> &[Finding] {
        let suppressions_by_id: HashMap<_, _> = suppressions
            .iter()
            .map(|suppression| (&suppression.finding_id, suppression))
            .collect();
        let first_added_index = self.findings.len();

        for finding in findings {
            // Computing an id is expensive, so it is skipped if nothing can match.
            let suppression = if suppressions.is_empty() {
                None
            } else {
                suppressions_by_id.get(&finding.compute_id())
            };
            let Some(&suppression) = suppression else {
                self.findings.push(finding);
                continue;
            };

            self.warnings
                .extend(format_expiry_warning(suppression, &finding, today));
            if suppression.expiry_status(today) == ExpiryStatus::Expired {
                self.findings.push(finding);
            } else {
                self.suppressed.push(SuppressedFinding {
                    finding,
                    suppression: suppression.clone(),
                });
            }
        }
        &self.findings[first_added_index..]
    }

    /// Warns about each suppression of a change that matches no finding. Call it only after a
    /// complete `check`. Suppressions of lints are ignored, because `check` does not run all lints.
    pub fn warn_about_unused_suppressions(&mut self, suppressions: &[Suppression]) {
        if suppressions.is_empty() {
            return;
        }
        let suppressed_findings = self.suppressed.iter().map(|suppressed| &suppressed.finding);
        let finding_ids: HashSet<_> = self
            .findings
            .iter()
            .chain(suppressed_findings)
            .map(Finding::compute_id)
            .collect();

        for Suppression {
            finding_id, rule, ..
        } in suppressions
        {
            if !rule.is_lint() && !finding_ids.contains(finding_id) {
                self.warnings.push(format!(
                    "the exception `{finding_id}` matches no finding in this check"
                ));
            }
        }
    }

    /// Returns whether any unsuppressed finding fails the threshold.
    pub fn has_failures(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| self.threshold.is_failure(finding))
    }

    /// Returns whether a server could not be checked because of an error.
    pub fn is_incomplete(&self) -> bool {
        self.unchecked_servers
            .iter()
            .any(|unchecked| unchecked.error.is_some())
    }

    /// Returns whether the report is complete and has no failures.
    pub(crate) fn has_passed(&self) -> bool {
        !self.has_failures() && !self.is_incomplete()
    }

    /// Iterates over all findings, including the suppressed ones.
    pub fn findings_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        let suppressed_findings = self
            .suppressed
            .iter_mut()
            .map(|suppressed| &mut suppressed.finding);
        self.findings.iter_mut().chain(suppressed_findings)
    }

    /// Returns the highest level of an unsuppressed finding, which is the report's verdict.
    pub(crate) fn find_max_level(&self) -> Level {
        let levels = self
            .findings
            .iter()
            .map(|finding| self.threshold.get_level(finding));
        levels.max().unwrap_or(ChangeClass::None.into())
    }

    /// Returns the unsuppressed findings by descending level, and then by server and subject.
    pub(crate) fn list_sorted_findings(&self) -> Vec<&Finding> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.sort_by_key(|finding| {
            let rank = self.threshold.get_level(finding).rank;
            (Reverse(rank), &finding.server, &finding.subject)
        });
        findings
    }
}
