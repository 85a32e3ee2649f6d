//! The terminal format of a report. It always has color codes, which the caller's writer strips if
//! the output is not a terminal.
//!
//! A *finding* is one change or lint result, and its *subject* is the tool, prompt, resource
//! template or server that it is about. A *suppression* accepts one reviewed finding. A *volatile*
//! value differs between starts of a server, so the user can exclude it from comparisons.

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use toolkeel_contract::{ChangeClass, Finding, Section, Suppression};

use crate::{
    Report, WordDiff,
    details::{
        format_evidence, format_qualified_title, format_subject, get_subject_name, pluralize,
    },
    escape::{escape_line, to_pretty_json},
    group::{FindingGroup, GroupedFinding, ServerGroups, group_findings},
};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const SUCCESS: Style = AnsiColor::Green.on_default();
const INFO: Style = AnsiColor::Cyan.on_default();

/// The width of the column that has a finding's level, or a label such as "warning".
const LABEL_WIDTH: usize = 10;
/// The indentation that aligns a finding's details with its message. The label has two spaces on
/// each side.
const DETAIL_INDENT: usize = 2 + LABEL_WIDTH + 2;

fn get_style(rank: ChangeClass) -> Style {
    match rank {
        ChangeClass::None | ChangeClass::Compatible => SUCCESS,
        ChangeClass::Patch => INFO,
        ChangeClass::Suspicious => WARNING,
        ChangeClass::Breaking => ERROR,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_findings(output)?;
        self.write_volatile_paths(output)?;
        self.write_suppression_templates(output)?;
        self.write_suppressed_findings(output)?;
        self.write_notes(output)?;

        let style = if self.is_incomplete() {
            ERROR
        } else {
            get_style(self.find_max_level().rank)
        };
        let verdict = self.format_verdict();
        let totals = self.format_totals();
        let next_step = self.format_next_step(escape_line);
        writeln!(output, "{style}{verdict}{style:#}{totals}{next_step}")
    }
}

impl Report {
    /// Returns only the unsuppressed findings in the terminal format, without the verdict.
    pub fn format_findings(&self) -> String {
        fmt::from_fn(|output| self.write_findings(output)).to_string()
    }

    fn write_findings(&self, output: &mut impl Write) -> fmt::Result {
        for ServerGroups { server, groups } in group_findings(&self.findings, self.threshold) {
            if let Some(server) = server {
                writeln!(output, "{BOLD}{}{BOLD:#}", escape_line(server))?;
            }
            let indent = if server.is_some() { "  " } else { "" };
            for group in &groups {
                writeln!(output, "{indent}{}", format_group_heading(group))?;
                for finding in &group.findings {
                    self.write_finding(output, indent, finding, group.has_several_subjects())?;
                }
            }
            writeln!(output)?;
        }
        Ok(())
    }

    fn write_finding(
        &self,
        output: &mut impl Write,
        indent: &str,
        GroupedFinding { finding, diff }: &GroupedFinding<'_>,
        is_grouped: bool,
    ) -> fmt::Result {
        let level = self.threshold.get_level(finding);
        let style = get_style(level.rank);
        write!(
            output,
            "{indent}  {style}{:LABEL_WIDTH$}{style:#}  ",
            level.name
        )?;
        if let Some(category) = finding.security_category {
            write!(output, "{ERROR}security ({}):{ERROR:#} ", category.name())?;
        }
        writeln!(
            output,
            "{}  {DIM}[{}]{DIM:#}",
            escape_line(&finding.message),
            finding.rule.id
        )?;

        let location = finding
            .location
            .as_ref()
            .map(|location| format!("in {location}"));
        let details = format_evidence(finding, is_grouped)
            .chain(location)
            .map(|detail| escape_line(&detail));
        for line in diff
            .iter()
            .flat_map(WordDiff::to_terminal_lines)
            .chain(details)
        {
            writeln!(output, "{indent}{:DETAIL_INDENT$}{line}", "")?;
        }
        Ok(())
    }

    /// Writes the `volatile` settings that the user can paste into `toolkeel.toml`.
    fn write_volatile_paths(&self, output: &mut impl Write) -> fmt::Result {
        for (server, paths_by_tool) in &self.volatile_paths {
            writeln!(
                output,
                "These values changed when {} was started a second time. To ignore them, add to \
                 toolkeel.toml:",
                escape_line(server)
            )?;
            for (tool, paths) in paths_by_tool {
                let mut table_name = format!("servers.{}", format_toml_key(server));
                // The empty name denotes the server itself.
                if !tool.is_empty() {
                    write!(table_name, ".tools.{}", format_toml_key(tool))?;
                }
                let paths: Vec<_> = paths.iter().map(|path| format_toml_string(path)).collect();
                writeln!(
                    output,
                    "  [{table_name}]\n  volatile = [{}]",
                    paths.join(", ")
                )?;
            }
            writeln!(output)?;
        }
        Ok(())
    }

    /// Returns whether to print an `[[exceptions]]` table for `finding`. `can_suppress` excludes
    /// the rules that no suppression may accept, such as that for a server which was never
    /// approved.
    fn needs_suppression_template(&self, finding: &Finding) -> bool {
        // Only poisoning, which is text that manipulates the model, prevents a server from being
        // approved in `toolkeel.lock`. A suppression is then the only way to proceed.
        let is_requested =
            self.prints_suppressions || (self.blocks_locking && finding.is_poisoning());
        is_requested
            && self.threshold.is_failure(finding)
            && Suppression::can_suppress(finding.rule)
    }

    /// Writes the `[[exceptions]]` tables that the user can paste into `toolkeel.toml`.
    fn write_suppression_templates(&self, output: &mut impl Write) -> fmt::Result {
        let mut findings = self.list_sorted_findings();
        findings.retain(|finding| self.needs_suppression_template(finding));
        if findings.is_empty() {
            return Ok(());
        }

        writeln!(
            output,
            "To accept a finding that you have reviewed, add its table to toolkeel.toml, with a \
             reason:"
        )?;
        for finding in findings {
            let comment = escape_line(&format!("{}: {}", format_subject(finding), finding.message));
            writeln!(output, "  [[exceptions]] # {comment}")?;
            writeln!(output, "  finding = \"{}\"", finding.compute_id())?;
            writeln!(output, "  reason = \"\"\n")?;
        }
        Ok(())
    }

    fn write_suppressed_findings(&self, output: &mut impl Write) -> fmt::Result {
        for suppressed in &self.suppressed {
            let title = escape_line(&format_qualified_title(&suppressed.finding));
            let rule_id = suppressed.finding.rule.id;
            writeln!(
                output,
                "{DIM}suppressed{DIM:#} {title}  {DIM}[{rule_id}]{DIM:#}"
            )?;
            for detail in suppressed.list_details() {
                writeln!(output, "{:LABEL_WIDTH$} {}", "", escape_line(&detail))?;
            }
        }
        Ok(())
    }

    /// Writes the unchecked servers, the coverage of the call log and the warnings.
    fn write_notes(&self, output: &mut impl Write) -> fmt::Result {
        for unchecked in &self.unchecked_servers {
            let style = if unchecked.error.is_some() {
                ERROR
            } else {
                DIM
            };
            let server = escape_line(&unchecked.server);
            let reason = escape_line(unchecked.reason());
            writeln!(output, "{style}unchecked{style:#}  {server}: {reason}")?;
        }
        for (coverage, _) in &self.log_coverage {
            writeln!(output, "{DIM}impact{DIM:#}     {}", escape_line(coverage))?;
        }
        for warning in &self.warnings {
            writeln!(
                output,
                "{WARNING}warning{WARNING:#}    {}",
                escape_line(warning)
            )?;
        }
        Ok(())
    }
}

/// Formats the subjects of a group, such as "get", "prompt review" or "3 tools: a, b, c".
fn format_group_heading(group: &FindingGroup<'_>) -> String {
    let first_entry = group.subjects.first().and_then(|subject| subject.entry());
    let section = first_entry.map_or(Section::Tools, |(section, _)| section);
    let names: Vec<_> = group
        .subjects
        .iter()
        .map(|subject| escape_line(get_subject_name(subject)))
        .collect();
    let names = names.join(", ");

    match group.subjects.len() {
        1 if section == Section::Tools => format!("{BOLD}{names}{BOLD:#}"),
        1 => format!("{} {BOLD}{names}{BOLD:#}", section.noun()),
        count => format!(
            "{BOLD}{}:{BOLD:#} {names}",
            pluralize(count, section.noun())
        ),
    }
}

/// Formats a TOML string, which has the same syntax as a JSON string.
fn format_toml_string(text: &str) -> String {
    to_pretty_json(&Value::from(text)).trim_end().to_owned()
}

/// Formats a TOML key, with quotes if it needs them.
fn format_toml_key(name: &str) -> String {
    let is_bare = !name.is_empty()
        && name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || matches!(character, '_' | '-'));
    if is_bare {
        name.to_owned()
    } else {
        format_toml_string(name)
    }
}
