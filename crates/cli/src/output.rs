//! The flags and formats of the commands that report findings: `check`, `diff`, `lint` and
//! `wrap check`.
//!
//! A *finding* is one reported change or problem in a server's catalog.

use std::{
    borrow::Cow,
    cell::LazyCell,
    fs,
    path::{Path, PathBuf},
};

use anstream::adapter::strip_str;
use clap::{Args, ValueEnum};
use toolkeel_contract::Subject;
use toolkeel_platform::Secrets;
use toolkeel_project::{FindingLocator, Project};
use toolkeel_report::{Report, escape::escape_log};
use toolkeel_workflow::FindingReport;

use crate::{arguments::Format, console::Console, error::Error, exit_status::ExitStatus};

/// The formats of a report of findings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum ReportFormat {
    #[default]
    Text,
    Json,
    Markdown,
    Sarif,
    Junit,
    Github,
}

/// Where and how to write a report of findings.
#[derive(Args)]
pub struct OutputArgs {
    /// The output format
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,
    /// Also write the report to a file in this format, as in sarif=toolkeel.sarif
    #[arg(long, value_name = "FORMAT=FILE", value_parser = parse_saved_report)]
    save: Vec<(ReportFormat, PathBuf)>,
    /// Print an `[[exceptions]]` table for toolkeel.toml that would suppress each failing finding
    #[arg(long)]
    exceptions: bool,
}

impl From<Format> for OutputArgs {
    fn from(format: Format) -> Self {
        let format = match format {
            Format::Text => ReportFormat::Text,
            Format::Json => ReportFormat::Json,
        };
        Self {
            format,
            save: Vec::new(),
            exceptions: false,
        }
    }
}

fn parse_saved_report(text: &str) -> Result<(ReportFormat, PathBuf), String> {
    if let Some((format_name, path)) = text.split_once('=')
        && let Ok(format) = ReportFormat::from_str(format_name, false)
    {
        return Ok((format, path.into()));
    }
    let format_names: Vec<_> = ReportFormat::value_variants()
        .iter()
        .filter_map(ValueEnum::to_possible_value)
        .map(|value| value.get_name().to_owned())
        .collect();
    Err(format!(
        "expected one of {}, then `=` and a file",
        format_names.join(", ")
    ))
}

impl OutputArgs {
    /// Prints the report, saves the requested copies, and returns the status that it calls for.
    pub fn write_report(
        &self,
        result: FindingReport,
        console: &Console,
    ) -> Result<ExitStatus, Error> {
        let FindingReport {
            mut report,
            project,
            source_file,
        } = result;
        // An `[[exceptions]]` table in toolkeel.toml is the configuration of one suppression.
        report.prints_suppressions = self.exceptions;
        mask_findings(&mut report, console.secrets());

        // Locating findings reads and parses files, which only the formats for CI need.
        let located_report =
            LazyCell::new(|| locate_findings(&report, &project, source_file.as_deref()));
        let render = |format| match format {
            // Saved text has no ANSI styles, and is escaped so that a CI runner that prints the
            // file executes no line of it as a workflow command.
            ReportFormat::Text => escape_log(&strip_str(&report.to_string()).to_string()),
            ReportFormat::Json => console.format_json(report.to_json()),
            ReportFormat::Markdown => located_report.to_markdown(),
            ReportFormat::Sarif => console.format_json(located_report.to_sarif()),
            ReportFormat::Junit => located_report.to_junit(),
            ReportFormat::Github => located_report.to_github(),
        };

        match self.format {
            ReportFormat::Text => console.print_report(&report, Format::Text)?,
            ReportFormat::Json => console.print_report(&report, Format::Json)?,
            format => console.print_raw(&render(format))?,
        }
        for (format, path) in &self.save {
            fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| fs::write(path, console.secrets().mask(&render(*format)).as_bytes()))
                .map_err(|cause| Error::from_failed_write(path, cause))?;
        }
        Ok(ExitStatus::from_report(&report))
    }
}

/// Masks secrets before any format escapes them, which would disguise one in a name or in decoded
/// text.
fn mask_findings(report: &mut Report, secrets: &Secrets) {
    let mask_in_place = |text: &mut String| {
        if let Cow::Owned(masked) = secrets.mask(text) {
            *text = masked;
        }
    };
    for finding in report.findings_mut() {
        mask_in_place(&mut finding.message);
        if let Some(evidence) = &mut finding.evidence {
            mask_in_place(evidence);
        }
        match &mut finding.subject {
            Subject::Server => {}
            Subject::Tool(name) | Subject::Prompt(name) | Subject::ResourceTemplate(name) => {
                mask_in_place(name);
            }
        }
    }
}

/// Returns a copy of `report` in which each finding has its file and line.
fn locate_findings(report: &Report, project: &Project, source_file: Option<&Path>) -> Report {
    let mut report = report.clone();
    let mut locator = FindingLocator::new(project, source_file);
    for finding in report.findings_mut() {
        finding.location = locator.locate_finding(finding);
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_report_is_split_at_the_first_equals_sign() {
        assert_eq!(
            parse_saved_report("sarif=a=b.sarif"),
            Ok((ReportFormat::Sarif, "a=b.sarif".into()))
        );
    }

    #[test]
    fn saved_report_with_an_unknown_format_lists_the_formats() {
        assert_eq!(
            parse_saved_report("pdf=report.pdf").unwrap_err(),
            "expected one of text, json, markdown, sarif, junit, github, then `=` and a file"
        );
    }
}
