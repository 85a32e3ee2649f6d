//! Finds the names and schemas that a particular model provider or client rejects or degrades.
//! docs/reference/lint.md lists the limits and their sources.
//!
//! A *target* is such a provider or client, and a *catalog* is everything that one MCP server
//! declares. A client shows each tool to the model under an *exposed name*, which has a prefix for
//! its server.
//!
//! `NAME_REJECTED` reports a name that the target does not accept. `DEGRADED` reports something
//! that may still work, but that the target truncates, rewrites or supports only in part.

mod schemas;
mod target;

use foldhash::HashMap;
use serde_json::json;
use toolkeel_contract::{
    Finding, Section,
    rules::{
        Rule,
        portability::{DEGRADED, NAME_REJECTED, TOO_MANY_TOOLS},
    },
};
use toolkeel_schema::Digest;

pub use self::target::Target;
use crate::subject::{LintSubject, Servers, sanitize_name};

/// The length at which Claude Code truncates a description.
const MAX_DESCRIPTION_BYTES: usize = 2048;

/// Checks all `servers` against the limits of `target`.
pub(crate) fn check_portability(servers: &Servers<'_>, target: Target) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut tools_by_exposed_name = HashMap::default();
    for &(server, catalog) in servers {
        if target.is_gemini() && server.is_some_and(|name| name.contains('_')) {
            let message = "Gemini CLI's policies cannot match a server with `_` in its name";
            // The discriminator is 0, because a server has at most one such finding per target.
            findings.push(build_catalog_finding(&DEGRADED, target, 0, message).with_server(server));
        }

        let prefix = server
            .map(|name| target.format_tool_prefix(name))
            .unwrap_or_default();
        // VS Code numbers the servers whose prefixes are equal, so their tools cannot collide.
        let namespace = if target == Target::VsCode {
            server
        } else {
            None
        };
        for tool in LintSubject::iter_section(catalog, Section::Tools) {
            let mut checker = ToolChecker {
                target,
                server,
                tool,
                findings: &mut findings,
            };
            let name = format!("{prefix}{}", tool.id);
            checker.check_name(&name);

            // `sanitize_name` replaces `.` and other punctuation by `_`, so distinct names can
            // collide. Gemini allows `.` and `:`, so its names are compared unchanged.
            let exposed_name = if target.is_gemini() {
                name.clone()
            } else {
                sanitize_name(&name)
            };
            if let Some(other_tool) =
                tools_by_exposed_name.insert((namespace, exposed_name), tool.id)
            {
                let message = format!("`{name}` is also the name that `{other_tool}` gets");
                checker.report_finding(&NAME_REJECTED, "/name", "taken", &message);
            }

            checker.check_description();
            checker.check_input_schema();
        }
    }

    let tool_count: usize = servers
        .iter()
        .map(|(_, catalog)| catalog.entries(Section::Tools).len())
        .sum();
    let max_tools = target.max_tools();
    if tool_count > max_tools {
        let message = format!("there are {tool_count} tools, and {max_tools} are allowed");
        findings.push(build_catalog_finding(
            &TOO_MANY_TOOLS,
            target,
            tool_count,
            &message,
        ));
    }
    findings
}

/// Builds a finding that is not about one tool. `discriminator` is an input of its id.
fn build_catalog_finding(
    rule: &'static Rule,
    target: Target,
    discriminator: usize,
    message: &str,
) -> Finding {
    Finding {
        context_digest: Some(Digest::from_json(&json!([target.name(), discriminator]))),
        ..Finding::new(rule, format!("{}: {message}", target.name()))
    }
}

/// Checks one tool against one target, and appends the findings.
struct ToolChecker<'a> {
    target: Target,
    server: Option<&'a str>,
    tool: LintSubject<'a>,
    findings: &'a mut Vec<Finding>,
}

impl ToolChecker<'_> {
    /// `discriminator` is an input of the finding's id. Users store those ids to suppress findings,
    /// so its text must not change.
    fn report_finding(
        &mut self,
        rule: &'static Rule,
        pointer: &str,
        discriminator: &str,
        message: &str,
    ) {
        let target = self.target.name();
        let discriminator = format!("{target}: {discriminator}");
        let finding = self.tool.build_finding(
            rule,
            pointer.to_owned(),
            &discriminator,
            format!("{target}: {message}"),
        );
        self.findings.push(finding.with_server(self.server));
    }

    /// Checks the characters and the length of `name`, which includes the client's prefix.
    fn check_name(&mut self, name: &str) {
        if let Some(character) = self.target.find_invalid_character(name) {
            let rule = if self.target == Target::VsCode {
                &DEGRADED
            } else {
                &NAME_REJECTED
            };
            let message =
                format!("`{name}` has `{character}` at a position where it is not allowed");
            self.report_finding(rule, "/name", "characters", &message);
        }

        let length = name.chars().count();
        let max_length = self.target.max_name_length();
        let safe_length = self.target.safe_name_length();
        if length > max_length {
            let message = format!("`{name}` has {length} characters, and {max_length} are allowed");
            self.report_finding(&NAME_REJECTED, "/name", "length", &message);
        } else if length > safe_length {
            let message =
                format!("`{name}` has {length} characters, and only {safe_length} are safe");
            self.report_finding(&DEGRADED, "/name", "length", &message);
        }
    }

    fn check_description(&mut self) {
        let description = self.tool.definition["description"].as_str().unwrap_or("");
        if self.target.is_anthropic() && description.len() > MAX_DESCRIPTION_BYTES {
            self.report_finding(
                &DEGRADED,
                "/description",
                "",
                "Claude Code truncates the description at 2 KB",
            );
        }
    }

    fn check_input_schema(&mut self) {
        for violation in schemas::find_violations(&self.tool.definition["inputSchema"], self.target)
        {
            let pointer = format!("/inputSchema{}", violation.first_pointer);
            let mut message = format!("{}, at `{pointer}`", violation.message);
            if violation.occurrence_count > 1 {
                message = format!("{message} and {} more", violation.occurrence_count - 1);
            }
            self.report_finding(violation.rule, &pointer, violation.kind, &message);
        }
    }
}
