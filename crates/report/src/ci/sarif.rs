//! SARIF 2.1.0, the format that code scanning services read.
//!
//! Each *finding*, one change or lint result, becomes a SARIF result. A *notice* is a message that
//! belongs to no finding, and becomes a notification. A finding that the user has accepted is
//! *suppressed*. A report is *incomplete* if an error prevented a server from being checked.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use toolkeel_contract::{Location, rules::Rule};

use super::item::{ItemStatus, ReportItem};
use crate::{Report, escape::replace_characters};

/// The characters that are percent-encoded in the URI of a file.
const ENCODED_PATH_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// In a SARIF message, brackets would form a link, and braces a placeholder.
const MESSAGE_ESCAPES: [(char, &str); 5] = [
    ('\\', r"\\"),
    ('[', r"\["),
    (']', r"\]"),
    ('{', "{{"),
    ('}', "}}"),
];

/// The file for a finding that has no location: the record of each server's approved tools. GitHub
/// rejects the whole document if any result has no location.
const FALLBACK_FILE: &str = "toolkeel.lock";

fn build_message(text: &str) -> Value {
    json!({"text": replace_characters(text, &MESSAGE_ESCAPES)})
}

fn build_location(file: &str, line: usize) -> Value {
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    let uri = format!(
        "{scheme}{}",
        utf8_percent_encode(file, ENCODED_PATH_CHARACTERS)
    );
    json!({"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}})
}

fn build_result(item: &ReportItem<'_>) -> Value {
    let finding = item.finding;
    let level = match item.status {
        ItemStatus::Failing => "error",
        ItemStatus::BelowThreshold => "warning",
        ItemStatus::Suppressed(_) => "note",
    };
    let location = match &finding.location {
        Some(Location { file, line }) => build_location(file, *line),
        None => build_location(FALLBACK_FILE, 1),
    };

    let mut result = json!({
        "ruleId": finding.rule.id,
        "level": level,
        "message": build_message(&item.text),
        "locations": [location],
        // Code scanning services recognize a result in later runs by this stable id.
        "partialFingerprints": {"toolkeel/v1": finding.compute_id()},
        "properties": {"grade": item.level, "security": finding.security_category.is_some()},
    });
    if let ItemStatus::Suppressed(suppressed) = item.status {
        let reason = &suppressed.suppression.reason;
        result["suppressions"] = json!([{"kind": "external", "justification": reason}]);
    }
    result
}

fn build_rule_descriptor(rule: &Rule) -> Value {
    let Rule {
        id,
        summary,
        explanation,
        ..
    } = rule;
    json!({
        "id": id,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": explanation},
        "help": {"text": format!("{explanation} For an example, run `toolkeel explain {id}`.")},
    })
}

impl Report {
    /// Returns the report as a SARIF log with one run.
    pub fn to_sarif(&self) -> Value {
        let items: Vec<_> = self.list_items().collect();
        let results: Vec<_> = items.iter().map(build_result).collect();
        let rules_by_id: BTreeMap<_, _> = items
            .iter()
            .map(|item| (item.finding.rule.id, item.finding.rule))
            .collect();
        let rules: Vec<_> = rules_by_id
            .into_values()
            .map(build_rule_descriptor)
            .collect();
        let notifications: Vec<_> = self
            .list_notices()
            .map(|notice| {
                let message = build_message(&notice.text);
                json!({"level": notice.level_name(), "message": message})
            })
            .collect();

        json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": {
                    "driver": {
                        "name": "toolkeel",
                        "version": env!("CARGO_PKG_VERSION"),
                        "rules": rules,
                    },
                },
                "invocations": [{
                    "executionSuccessful": !self.is_incomplete(),
                    "toolExecutionNotifications": notifications,
                }],
                "results": results,
            }],
        })
    }
}
