//! Queries a program for its version, and chooses the arguments that make it print one.
//!
//! A *wrapper*, the file that describes the program as MCP tools, *pins* (records) the version that
//! it was written for, so that an upgrade of the program can be detected.

use std::time::Duration;

use anstream::adapter::strip_str;
use toolkeel_schema::Digest;

use crate::{
    Error, Help, TakesValue, Wrapper, process::Termination, version_number::parse_version_output,
};

/// The verbs with which the help of a read-only `version` subcommand starts.
const PRINTING_VERBS: [&str; 5] = ["print", "show", "display", "output", "report"];

impl Wrapper {
    /// Runs the program with `arguments`, and parses its version. For `--help`, the version is a
    /// digest.
    async fn query_version(
        &self,
        arguments: &[String],
        timeout: Duration,
    ) -> Result<Option<String>, Error> {
        let output = self.run_query(arguments, timeout).await?;
        let stdout = strip_str(&output.stdout.to_text()).to_string();
        let stderr = strip_str(&output.stderr.to_text()).to_string();
        if arguments == ["--help"] {
            // Only the flags are hashed, because the rest of the text may be specific to this
            // machine.
            let flags = Help::parse(&(stdout + &stderr), self.name(), &[])
                .command
                .flags;
            let digest = Digest::from_json(&flags.iter().map(|flag| flag.name()).collect());
            return Ok(Some(format!(
                "help-{}",
                digest.to_short_string().trim_prefix("sha256:")
            )));
        }

        Ok(
            if matches!(output.termination, Termination::Exited(Some(0))) {
                parse_version_output(&stdout).or_else(|| parse_version_output(&stderr))
            } else if arguments == ["version"] {
                // `kubectl version` prints its own version, and then fails if it has no server.
                parse_version_output(&stdout)
            } else {
                None
            },
        )
    }

    /// Returns the installed version, or `None` if `version_args` no longer print one.
    pub(crate) async fn query_installed_version(
        &self,
        timeout: Duration,
    ) -> Result<Option<String>, Error> {
        if self.version_args.is_empty() {
            self.query_version(&["--version".to_owned()], timeout).await
        } else {
            self.query_version(&self.version_args, timeout).await
        }
    }

    /// Sets `cli_version` and `version_args` from the first query that yields a version.
    pub(crate) async fn pin_version(
        &mut self,
        help: &Help,
        timeout: Duration,
    ) -> Result<(), Error> {
        for argument in list_version_queries(help) {
            let arguments = vec![argument.to_owned()];
            if let Some(version) = self.query_version(&arguments, timeout).await? {
                self.cli_version = Some(version);
                self.version_args = if argument == "--version" {
                    Vec::new()
                } else {
                    arguments
                };
                break;
            }
        }
        Ok(())
    }
}

/// Lists the arguments that are safe to try, in order. The last is `--help`, so that a program
/// without a version is pinned by its flags.
fn list_version_queries(help: &Help) -> Vec<&str> {
    let flags = &help.command.flags;
    let mut queries = Vec::new();
    // A `--version` that takes a value is an input to the program's work.
    if !flags
        .iter()
        .any(|flag| flag.has_spelling("--version") && flag.takes_value == TakesValue::Yes)
    {
        queries.push("--version");
    }

    for flag in flags
        .iter()
        .filter(|flag| flag.takes_value == TakesValue::No)
    {
        let is_short_version_flag =
            matches!(flag.name(), "-V" | "-v") && flag.docs.help.to_lowercase().contains("version");
        if flag.name() == "-version" || is_short_version_flag {
            queries.push(flag.name());
        }
    }

    // In some programs, the `version` subcommand increments a project's version.
    // A help with " or ", such as "Show or set the version", may describe a write.
    let is_read_only = |text: &str| {
        text.is_empty()
            || (PRINTING_VERBS.iter().any(|verb| text.starts_with(verb)) && !text.contains(" or "))
    };
    let mut subcommands = help.subcommands.iter();
    if subcommands.any(|subcommand| {
        subcommand.name == "version" && is_read_only(&subcommand.help.to_lowercase())
    }) {
        queries.push("version");
    }

    queries.push("--help");
    queries
}
