//! Assertions on the exit status and the output of a command.

use std::process::{Command, Output};

use serde_json::Value;

/// The output of a command that exited with the expected status.
pub struct CommandOutput {
    /// Everything that the command wrote to standard output.
    pub stdout: String,
    /// Everything that the command wrote to standard error.
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` to completion, and asserts that it exits with `expected_status`.
    #[track_caller]
    pub fn run_command(command: &mut Command, expected_status: i32) -> Self {
        Self::expect_status(command.output().unwrap(), expected_status)
    }

    /// Decodes `output`, and asserts that its exit status is `expected_status`.
    #[track_caller]
    pub fn expect_status(output: Output, expected_status: i32) -> Self {
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            output.status.code(),
            Some(expected_status),
            "stdout:\n{stdout}\nstderr:\n{stderr}"
        );
        Self { stdout, stderr }
    }

    /// Asserts that each of `phrases` occurs in standard output or standard error.
    #[track_caller]
    pub fn assert_output_contains(&self, phrases: &[&str]) -> &Self {
        let Self { stdout, stderr } = self;
        for phrase in phrases {
            assert!(
                stdout.contains(phrase) || stderr.contains(phrase),
                "no `{phrase}` in:\n{stdout}\n{stderr}"
            );
        }
        self
    }

    /// Asserts that `phrase` occurs in neither standard output nor standard error.
    #[track_caller]
    pub fn assert_output_excludes(&self, phrase: &str) -> &Self {
        let Self { stdout, stderr } = self;
        assert!(
            !stdout.contains(phrase) && !stderr.contains(phrase),
            "unexpected `{phrase}` in:\n{stdout}\n{stderr}"
        );
        self
    }

    /// Parses standard output as one JSON document.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
