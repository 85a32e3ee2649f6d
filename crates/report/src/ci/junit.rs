//! JUnit XML, with a test case for each finding and each unchecked server.
//!
//! A *finding* is one change or lint result, and is *suppressed* if the user has accepted it. A
//! server is *unchecked* if it was skipped or could not be read. CI runners execute `##[` in a log
//! as a command, so that is escaped too.

use std::fmt::Write;

use toolkeel_contract::Location;

use super::item::{ItemStatus, Notice, ReportItem};
use crate::{
    Report,
    escape::{escape_ci_commands, escape_line, replace_characters},
};

const XML_ESCAPES: [(char, &str); 5] = [
    ('&', "&amp;"),
    ('<', "&lt;"),
    ('>', "&gt;"),
    ('"', "&quot;"),
    ('\n', "&#10;"),
];

/// Escapes text for an attribute or an element. [`escape_line`] must already have removed its
/// control characters, which XML cannot represent.
fn escape_xml(text: &str) -> String {
    escape_ci_commands(replace_characters(text, &XML_ESCAPES), "&#35;")
}

/// The `<testcase>` elements of the suite, with their counts.
#[derive(Default)]
struct TestSuite {
    cases: String,
    test_count: usize,
    failure_count: usize,
    error_count: usize,
    skipped_count: usize,
}

impl TestSuite {
    fn add_case(&mut self, attributes: &str, body: &str) {
        self.test_count += 1;
        let _ = writeln!(self.cases, "    <testcase {attributes}>{body}</testcase>");
    }

    fn add_finding(&mut self, item: &ReportItem<'_>) {
        let title = escape_xml(&item.title);
        let text = escape_xml(&item.text);
        let mut attributes = format!(r#"classname="{}" name="{title}""#, item.finding.rule.id);
        if let Some(Location { file, line }) = &item.finding.location {
            let file = escape_xml(&escape_line(file));
            let _ = write!(attributes, r#" file="{file}" line="{line}""#);
        }

        let body = match item.status {
            ItemStatus::Failing => {
                self.failure_count += 1;
                format!(
                    r#"<failure type="{}" message="{title}">{text}</failure>"#,
                    item.level
                )
            }
            ItemStatus::Suppressed(_) => {
                self.skipped_count += 1;
                format!(r#"<skipped message="{text}"/>"#)
            }
            ItemStatus::BelowThreshold => format!("<system-out>{text}</system-out>"),
        };
        self.add_case(&attributes, &body);
    }

    fn add_unchecked_server(&mut self, notice: &Notice) {
        let element = if notice.is_error {
            self.error_count += 1;
            "error"
        } else {
            self.skipped_count += 1;
            "skipped"
        };
        let text = escape_xml(&notice.text);
        let attributes = format!(r#"classname="unchecked" name="{text}""#);
        self.add_case(&attributes, &format!(r#"<{element} message="{text}"/>"#));
    }

    /// Returns the XML document. `output` is the escaped content of the suite's `<system-out>`.
    fn to_xml(&self, output: &str) -> String {
        let Self {
            cases,
            test_count,
            failure_count,
            error_count,
            skipped_count,
        } = self;
        let attributes = format!(
            "name=\"toolkeel\" tests=\"{test_count}\" failures=\"{failure_count}\" \
             errors=\"{error_count}\""
        );
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites {attributes}>
  <testsuite {attributes} skipped="{skipped_count}">
{cases}    <system-out>{output}</system-out>
  </testsuite>
</testsuites>
"#
        )
    }
}

impl Report {
    /// Returns the report as a JUnit XML document.
    pub fn to_junit(&self) -> String {
        let mut suite = TestSuite::default();
        for item in self.list_items() {
            suite.add_finding(&item);
        }
        for notice in self.list_unchecked_notices() {
            suite.add_unchecked_server(&notice);
        }
        // Some CI systems treat a file without any test as a failure.
        if self.findings.is_empty() && !self.is_incomplete() {
            suite.add_case(r#"classname="toolkeel" name="no findings""#, "");
        }

        let warnings: String = self
            .warnings
            .iter()
            .map(|warning| escape_line(warning) + "\n")
            .collect();
        let output = warnings + &self.format_verdict() + &self.format_totals();
        suite.to_xml(&escape_xml(&output))
    }
}
