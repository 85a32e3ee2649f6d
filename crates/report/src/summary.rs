//! The sentences that summarize a report, such as "Verdict: breaking. 2 breaking in 3 servers."
//!
//! A *finding* is one change or lint result, and its *level* is its class (such as `breaking`) or
//! its lint severity. A report is *incomplete* if an error prevented a server from being checked. A
//! server is *unchecked* after such an error, or if the user skipped it. A finding is *suppressed*
//! if the user has accepted it. `checked_summary` says what was checked, such as "3 servers".

use std::collections::BTreeMap;

use crate::{FailureThreshold, Report, pluralize};

impl Report {
    /// Returns the first sentence, which states the highest level and whether the report is
    /// incomplete.
    pub(crate) fn format_verdict(&self) -> String {
        let level = self.find_max_level().name;
        if !self.is_incomplete() {
            format!("Verdict: {level}.")
        } else if self.findings.is_empty() {
            "Verdict: incomplete.".to_owned()
        } else {
            format!("Verdict: {level}, and incomplete.")
        }
    }

    /// Returns the sentences that count the findings and the unchecked servers, each with a leading
    /// space. There may be none.
    pub(crate) fn format_totals(&self) -> String {
        let mut totals = self.format_finding_totals();
        if !self.suppressed.is_empty() {
            let sentence = format!(
                " {} suppressed.",
                pluralize(self.suppressed.len(), "finding")
            );
            // Without other findings, this sentence must precede "Nothing else".
            let position = if self.findings.is_empty() {
                0
            } else {
                totals.len()
            };
            totals.insert_str(position, &sentence);
        }
        if !self.unchecked_servers.is_empty() {
            totals += &format!(
                " {} unchecked.",
                pluralize(self.unchecked_servers.len(), "server")
            );
        }
        totals
    }

    /// Returns the next step with a leading space, escaped with `escape`, or the empty string.
    pub(crate) fn format_next_step(&self, escape: fn(&str) -> String) -> String {
        match &self.next_step {
            Some(next_step) => format!(" {}", escape(next_step)),
            None => String::new(),
        }
    }

    fn format_finding_totals(&self) -> String {
        let suffix = if self.checked_summary.is_empty() {
            String::new()
        } else {
            format!(" in {}", self.checked_summary)
        };
        if self.findings.is_empty() {
            return match self.threshold {
                _ if suffix.is_empty() => String::new(),
                _ if !self.suppressed.is_empty() => format!(" Nothing else{suffix}."),
                FailureThreshold::Changes(_) => format!(" No change{suffix}."),
                FailureThreshold::Lint(_) => format!(" No finding{suffix}."),
            };
        }

        let counts = self.format_level_counts();
        let security_count = self
            .findings
            .iter()
            .filter(|finding| finding.security_category.is_some())
            .count();
        if security_count == 0 {
            format!(" {counts}{suffix}.")
        } else {
            format!(" {counts}{suffix}; {security_count} for security review.")
        }
    }

    /// Returns the number of findings of each level, such as "2 breaking, 1 patch" or "2 errors".
    fn format_level_counts(&self) -> String {
        let mut counts = BTreeMap::new();
        for finding in &self.findings {
            *counts.entry(self.threshold.get_level(finding)).or_insert(0) += 1;
        }

        let phrases = counts
            .into_iter()
            .rev()
            .map(|(level, count)| match self.threshold {
                FailureThreshold::Changes(_) => format!("{count} {}", level.name),
                FailureThreshold::Lint(_) => pluralize(count, level.name),
            });
        phrases.collect::<Vec<_>>().join(", ")
    }
}
