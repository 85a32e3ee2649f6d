//! The results that several commands have in common.

use std::path::PathBuf;

use toolkeel_project::Project;
use toolkeel_report::{Report, pluralize};

/// The overall result of a command that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Everything was checked, and nothing fails.
    Passed,
    /// Something was found that fails.
    Failed,
    /// Something could not be checked, so the result must not be reported as a pass.
    Incomplete,
}

impl Outcome {
    /// Returns the outcome of `report`. A server that failed takes precedence over the findings.
    pub fn from_report(report: &Report) -> Self {
        if report.is_incomplete() {
            Self::Incomplete
        } else if report.has_failures() {
            Self::Failed
        } else {
            Self::Passed
        }
    }
}

/// The result of `check`, `diff`, `lint` or `wrap check`, with what is needed to locate each
/// finding in a file.
pub struct FindingReport {
    /// The findings.
    pub report: Report,
    /// The project in which the command ran, which is empty if there is none.
    pub project: Project,
    /// The file that the findings are about, or `None` if they are about the lock.
    pub source_file: Option<PathBuf>,
}

/// Formats the number of servers for a report's summary line, which omits a count of zero.
pub(crate) fn format_server_count(server_count: usize) -> String {
    if server_count == 0 {
        String::new()
    } else {
        pluralize(server_count, "server")
    }
}

#[cfg(test)]
mod tests {
    use toolkeel_contract::ChangeClass;
    use toolkeel_report::{FailureThreshold, UncheckedServer};

    use super::*;

    fn build_report_with_unchecked_server(error: Option<&str>) -> Report {
        let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Patch));
        let unchecked = UncheckedServer {
            server: "crm".to_owned(),
            error: error.map(String::from),
        };
        report.unchecked_servers.push(unchecked);
        report
    }

    #[test]
    fn report_with_a_failed_server_is_incomplete() {
        let report = build_report_with_unchecked_server(Some("timed out"));
        assert_eq!(Outcome::from_report(&report), Outcome::Incomplete);
    }

    #[test]
    fn report_with_a_skipped_server_passes() {
        let report = build_report_with_unchecked_server(None);
        assert_eq!(Outcome::from_report(&report), Outcome::Passed);
    }
}
