//! The exit statuses of the process, which scripts and CI depend on.

use std::process::ExitCode;

use toolkeel_report::Report;
use toolkeel_workflow::Outcome;

/// The result of a command, as its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// The command succeeded.
    Passed = 0,
    /// The findings reach the failure threshold, or the user declined a change.
    Failed = 1,
    /// The command could not run, or could not check everything.
    Error = 2,
}

impl ExitStatus {
    /// Returns the status that the findings and unchecked servers of `report` call for.
    pub fn from_report(report: &Report) -> Self {
        Outcome::from_report(report).into()
    }
}

impl From<Outcome> for ExitStatus {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::Failed => Self::Failed,
            Outcome::Incomplete => Self::Error,
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(status: ExitStatus) -> Self {
        Self::from(status as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcomes_map_to_the_documented_exit_codes() {
        let outcomes = [Outcome::Passed, Outcome::Failed, Outcome::Incomplete];
        let codes = outcomes.map(|outcome| ExitStatus::from(outcome) as u8);
        assert_eq!(codes, [0, 1, 2]);
    }
}
