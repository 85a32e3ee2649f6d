//! The JSON format of a report. Its keys are public, and must not change.
//!
//! Some keys differ from the names in the code. `excepted` has the findings that the user has
//! accepted in `toolkeel.toml`, and `gateway` says what toolkeel's proxy would still reject despite
//! that. `logs` says how much the call log covers, and `volatile` lists the values that differ
//! between two starts of a server.
//!
//! A *finding* is one change, which has a *class* such as `breaking`, or one lint result, which has
//! a *severity*. `verdict` is the highest of those among `findings`. `unchecked` lists the servers
//! that were skipped or could not be read.

use serde_json::{Value, json};
use toolkeel_contract::Finding;

use crate::{FailureThreshold, Report, SuppressedFinding, UncheckedServer};

/// The value of `format`.
const FORMAT_VERSION: u64 = 1;

impl Report {
    /// Returns the report as JSON. Every list except `findings` is omitted if it is empty.
    pub fn to_json(&self) -> Value {
        let findings = self
            .list_sorted_findings()
            .into_iter()
            .map(|finding| self.finding_to_json(finding));
        let mut report = json!({
            "format": FORMAT_VERSION,
            "verdict": self.find_max_level().name,
            "security": self.findings.iter().any(|finding| finding.security_category.is_some()),
            "passed": self.has_passed(),
        });
        report["findings"] = findings.collect();

        if !self.suppressed.is_empty() {
            report["excepted"] = self
                .suppressed
                .iter()
                .map(|suppressed| self.suppressed_to_json(suppressed))
                .collect();
        }
        if !self.log_coverage.is_empty() {
            report["logs"] = self
                .log_coverage
                .iter()
                .map(|(_, coverage)| coverage.clone())
                .collect();
        }
        if !self.warnings.is_empty() {
            report["warnings"] = json!(self.warnings);
        }
        if !self.unchecked_servers.is_empty() {
            report["unchecked"] = self
                .unchecked_servers
                .iter()
                .map(unchecked_to_json)
                .collect();
        }
        if !self.volatile_paths.is_empty() {
            report["volatile"] = json!(self.volatile_paths);
        }
        report
    }

    /// Serializes a finding. In a report of lints, `severity` takes the position of `class`.
    fn finding_to_json(&self, finding: &Finding) -> Value {
        let mut json = json!(finding);
        if let FailureThreshold::Lint(_) = self.threshold
            && let Value::Object(members) = &mut json
            && let Some(index) = members.keys().position(|key| key == "class")
        {
            let severity = self.threshold.get_level(finding).name;
            members.shift_remove("class");
            members.shift_insert(index, "severity".to_owned(), severity.into());
        }
        json
    }

    fn suppressed_to_json(&self, suppressed: &SuppressedFinding) -> Value {
        let mut json = self.finding_to_json(&suppressed.finding);
        json["reason"] = suppressed.suppression.reason.as_str().into();
        json["expires"] = suppressed
            .suppression
            .expires
            .map(|date| date.to_string())
            .into();
        json["gateway"] = suppressed.describe_gateway_behavior().into();
        json
    }
}

fn unchecked_to_json(unchecked: &UncheckedServer) -> Value {
    json!({
        "server": unchecked.server,
        "skipped": unchecked.error.is_none(),
        "error": unchecked.error,
    })
}
