//! Tests of whole reports: thresholds, suppressions, grouping and the output formats.
//!
//! A *finding* is one change or lint result. The *threshold* is the lowest level of finding that
//! fails a command, and a *suppression* (an "exception" in the output) accepts one reviewed
//! finding.

use jiff::civil::{Date, date};
use serde_json::json;
use toolkeel_contract::{
    ChangeClass, Finding, SecurityCategory, Severity, Subject, Suppression,
    rules::{
        Rule,
        catalog::{TOOL_ADDED, TOOL_REMOVED},
        protocol::NAME_INVALID,
    },
};

use crate::{FailureThreshold, Report, UncheckedServer, group::group_findings};

const THRESHOLD: FailureThreshold = FailureThreshold::Changes(ChangeClass::Breaking);
const TODAY: Date = date(2027, 1, 10);

fn build_finding(rule: &'static Rule, tool: &str) -> Finding {
    let finding = Finding::new(rule, "message").with_server(Some("crm"));
    Finding {
        subject: Subject::Tool(tool.to_owned()),
        ..finding
    }
}

fn build_report(findings: Vec<Finding>) -> Report {
    Report {
        findings,
        ..Report::new(THRESHOLD)
    }
}

/// Builds a report with one breaking finding, which a suppression accepts until `expires`.
fn build_suppressed_report(expires: Date) -> Report {
    let finding = build_finding(&TOOL_REMOVED, "get");
    let suppression =
        Suppression::new(finding.compute_id(), "unused".to_owned(), Some(expires)).unwrap();
    let mut report = Report::new(THRESHOLD);
    report.add_findings(vec![finding], &[suppression], TODAY);
    report
}

#[test]
fn security_finding_fails_below_the_threshold() {
    // An added tool has the class `compatible`, which is below the threshold `breaking`.
    let mut finding = build_finding(&TOOL_ADDED, "get");
    assert!(!THRESHOLD.is_failure(&finding));
    finding.security_category = Some(SecurityCategory::Secret);
    assert!(THRESHOLD.is_failure(&finding));
}

#[test]
fn expiring_suppression_passes_with_a_warning() {
    let report = build_suppressed_report(date(2027, 1, 12));
    assert!(!report.has_failures());
    assert_eq!(
        report.warnings,
        ["the exception for tool-removed of crm/get expires in 2 days, on 2027-01-12"]
    );
}

#[test]
fn expired_suppression_does_not_apply() {
    assert!(build_suppressed_report(date(2027, 1, 9)).has_failures());
}

#[test]
fn json_has_its_public_keys_in_order() {
    let mut report = build_suppressed_report(date(2027, 1, 12));
    // An empty list is omitted from the JSON, so each list gets one entry.
    report.log_coverage.push(("1 day".to_owned(), json!({})));
    report.unchecked_servers.push(UncheckedServer {
        server: "mail".to_owned(),
        error: None,
    });
    report.volatile_paths.entry("crm".to_owned()).or_default();

    let json = report.to_json();
    let expected_keys = [
        "format",
        "verdict",
        "security",
        "passed",
        "findings",
        "excepted",
        "logs",
        "warnings",
        "unchecked",
        "volatile",
    ];
    assert_eq!(
        Vec::from_iter(json.as_object().unwrap().keys()),
        expected_keys
    );
    assert_eq!(json["excepted"][0]["expires"], "2027-01-12");
    assert_eq!(
        json["unchecked"],
        json!([{"server": "mail", "skipped": true, "error": null}])
    );
}

#[test]
fn lint_report_has_severity_instead_of_class() {
    let mut report = Report::new(FailureThreshold::Lint(Severity::Error));
    report.findings.push(build_finding(&NAME_INVALID, "a b"));
    let finding = &report.to_json()["findings"][0];
    // The severity is that of the rule `NAME_INVALID`, not that of the threshold.
    assert_eq!(finding["severity"], "warning");
    assert_eq!(finding.get("class"), None);
}

#[test]
fn totals_count_findings_by_descending_level() {
    let findings = vec![
        build_finding(&TOOL_ADDED, "a"),
        build_finding(&TOOL_REMOVED, "b"),
    ];
    let report = Report {
        checked_summary: "1 server".to_owned(),
        ..build_report(findings)
    };
    assert_eq!(report.format_verdict(), "Verdict: breaking.");
    assert_eq!(
        report.format_totals(),
        " 1 breaking, 1 compatible in 1 server."
    );
}

#[test]
fn edit_is_grouped_only_from_three_repetitions() {
    let findings = [
        build_finding(&TOOL_ADDED, "a"),
        build_finding(&TOOL_ADDED, "b"),
        build_finding(&TOOL_REMOVED, "c"),
        build_finding(&TOOL_REMOVED, "d"),
        build_finding(&TOOL_REMOVED, "e"),
    ];
    let servers = group_findings(&findings, THRESHOLD);
    let subject_counts: Vec<_> = servers[0]
        .groups
        .iter()
        .map(|group| group.subjects.len())
        .collect();
    // The three removals form one group. The two additions are too few, and stay separate.
    assert_eq!(subject_counts, [3, 1, 1]);
}

#[test]
fn github_format_has_a_command_for_each_finding() {
    let expected = "::error title=tool-removed (breaking)::crm/get: message\n\
                    Verdict: breaking. 1 breaking.\n";
    assert_eq!(
        build_report(vec![build_finding(&TOOL_REMOVED, "get")]).to_github(),
        expected
    );
}

#[test]
fn empty_junit_report_has_one_passing_test() {
    let expected = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="toolkeel" tests="1" failures="0" errors="0">
  <testsuite name="toolkeel" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="toolkeel" name="no findings"></testcase>
    <system-out>Verdict: none.</system-out>
  </testsuite>
</testsuites>
"#;
    assert_eq!(build_report(Vec::new()).to_junit(), expected);
}
