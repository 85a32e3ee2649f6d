//! Writes to standard output and standard error, and asks for confirmation. Everything that is
//! printed passes through here, so that secrets are masked and control characters are escaped.

use std::{
    io::{self, ErrorKind, IsTerminal, Write},
    sync::Arc,
};

use anstream::adapter::strip_str;
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use serde_json::{Value, json};
use toolkeel_platform::{Secrets, clock::now};
use toolkeel_project::collect_inherited_secrets;
use toolkeel_report::{
    Report,
    escape::{escape_line, escape_log, to_json_line, to_pretty_json},
};
use toolkeel_workflow::Error as WorkflowError;

use crate::{arguments::Format, error::Error};

/// The value of the key `format` in every JSON document, which is the version of its layout.
pub const JSON_FORMAT_VERSION: u8 = 1;

const ERROR_STYLE: Style = AnsiColor::Red.on_default().bold();
const DIM_STYLE: Style = Style::new().dimmed();
/// How much of a failed server's output an error shows: its last lines, each truncated.
const MAX_OUTPUT_LINES: usize = 12;
const MAX_OUTPUT_LINE_BYTES: usize = 300;

/// The standard streams of the process. Results go to standard output, and all else to standard
/// error.
#[derive(Clone)]
pub struct Console {
    secrets: Arc<Secrets>,
    /// The format of standard error.
    log_format: Format,
}

impl Console {
    /// Creates a console that masks the secrets in the environment of the process.
    pub fn new(log_format: Format) -> Self {
        Self {
            secrets: collect_inherited_secrets().into(),
            log_format,
        }
    }

    /// Returns the secrets that are masked. Those added to it later are masked too.
    pub fn secrets(&self) -> &Arc<Secrets> {
        &self.secrets
    }

    /// Prints `text`, with its styles only if standard output supports them.
    pub fn print_text(&self, text: &str) -> Result<(), Error> {
        // The text may come from a server. `escape_log` keeps a CI runner from executing a line of
        // it as a workflow command, such as one that starts with `::`.
        let text = escape_log(&self.secrets.mask(text));
        check_write_result(anstream::stdout().write_all(text.as_bytes()))
    }

    /// Prints `text` without escaping it, for a format that has done its own escaping.
    pub fn print_raw(&self, text: &str) -> Result<(), Error> {
        check_write_result(io::stdout().write_all(self.secrets.mask(text).as_bytes()))
    }

    /// Prints `document` as indented JSON.
    pub fn print_json(&self, document: &impl Serialize) -> Result<(), Error> {
        let value = serde_json::to_value(document)
            .map_err(|cause| Error::from_system_error("write the result", cause.into()))?;
        self.print_json_value(value)
    }

    /// Prints `value` like [`Self::print_json`], without copying it.
    pub fn print_json_value(&self, value: Value) -> Result<(), Error> {
        check_write_result(io::stdout().write_all(self.format_json(value).as_bytes()))
    }

    /// Formats `value` as indented JSON with secrets masked.
    pub fn format_json(&self, mut value: Value) -> String {
        self.secrets.mask_json(&mut value);
        to_pretty_json(&value)
    }

    /// Prints a report of findings.
    pub fn print_report(&self, report: &Report, format: Format) -> Result<(), Error> {
        match format {
            Format::Text => self.print_text(&report.to_string()),
            Format::Json => self.print_json_value(report.to_json()),
        }
    }

    /// Prints a line for the user that is not part of the result.
    pub fn print_notice(&self, message: &str) {
        match self.log_format {
            Format::Text => write_stderr(&format!("{}\n", self.sanitize_line(message))),
            Format::Json => self.log_json("notice", json!({"message": message})),
        }
    }

    /// Logs the object `fields` as one line of JSON, with `level` and the current time added.
    pub fn log_json(&self, level: &str, mut fields: Value) {
        self.secrets.mask_json(&mut fields);
        let time = now();
        fields["level"] = level.into();
        fields["time"] = format!("{time:.3}").into();
        write_stderr(&to_json_line(&fields));
    }

    /// Prints the error that has stopped the command.
    pub fn print_error(&self, error: &Error) {
        self.print_failure(
            None,
            &error.to_string(),
            error.server_output(),
            &error.help(),
        );
    }

    /// Prints the error of one server, after which the command continues.
    pub fn print_server_error(&self, server: &str, error: &WorkflowError) {
        self.print_failure(
            Some(server),
            &error.to_string(),
            error.server_output(),
            &error.help(),
        );
    }

    fn print_failure(&self, server: Option<&str>, message: &str, server_output: &str, help: &str) {
        if self.log_format == Format::Json {
            self.log_json("error", json!({"message": message, "help": help}));
            return;
        }
        let prefix = server
            .map(|name| format!("{}: ", self.sanitize_line(name)))
            .unwrap_or_default();
        write_stderr(&format!(
            "{ERROR_STYLE}error:{ERROR_STYLE:#} {prefix}{}\n{}  help: {}\n",
            self.sanitize_line(message),
            self.quote_server_output(server_output),
            self.sanitize_line(help)
        ));
    }

    /// Formats the last lines of `server_output` that are not blank, each prefixed with `|`.
    fn quote_server_output(&self, server_output: &str) -> String {
        // Masking comes first, because stripping or truncating could disguise a secret.
        let output = strip_str(&self.secrets.mask(server_output)).to_string();
        let lines: Vec<_> = output
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();

        let mut quotation = String::new();
        for line in &lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..] {
            let line = self.sanitize_line(&line.replace('\t', "    "));
            let end = line.floor_char_boundary(MAX_OUTPUT_LINE_BYTES);
            quotation += &format!("  {DIM_STYLE}|{DIM_STYLE:#} {}\n", &line[..end]);
        }
        quotation
    }

    /// Masks the secrets in `text`, and then escapes it as one line. The other order could disguise
    /// a secret.
    pub fn sanitize_line(&self, text: &str) -> String {
        escape_line(&self.secrets.mask(text))
    }

    /// Returns whether the user agrees to `question`, and prints a notice if not. It does not ask
    /// if `is_preconfirmed`, which is the flag `--yes`. Any answer other than `y` or `yes`
    /// declines.
    pub fn confirm(&self, is_preconfirmed: bool, question: &str) -> Result<bool, Error> {
        if is_preconfirmed {
            return Ok(true);
        }
        if !io::stdin().is_terminal() {
            return Err(Error::ConfirmationRequired);
        }
        write_stderr(&format!("{} [y/N] ", self.sanitize_line(question)));
        let mut answer = String::new();
        io::stdin()
            .read_line(&mut answer)
            .map_err(|cause| Error::from_system_error("read the answer", cause))?;

        let is_confirmed = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        if !is_confirmed {
            self.print_notice("Nothing was recorded.");
        }
        Ok(is_confirmed)
    }
}

fn write_stderr(text: &str) {
    // There is no stream left on which to report a failure.
    let _ = anstream::stderr().write_all(escape_log(text).as_bytes());
}

/// Ignores a broken pipe, so that a reader that exits early, such as `head`, does not change the
/// exit status.
fn check_write_result(result: io::Result<()>) -> Result<(), Error> {
    match result {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Error::from_system_error("write the result", cause))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quote_without_styles(server_output: &str) -> String {
        let console = Console {
            secrets: Arc::default(),
            log_format: Format::Text,
        };
        strip_str(&console.quote_server_output(server_output)).to_string()
    }

    #[test]
    fn broken_pipe_is_not_an_error() {
        assert!(check_write_result(Err(ErrorKind::BrokenPipe.into())).is_ok());
    }

    #[test]
    fn full_disk_is_an_error() {
        assert!(check_write_result(Err(ErrorKind::StorageFull.into())).is_err());
    }

    #[test]
    fn quoted_server_output_omits_blank_lines_and_styles() {
        assert_eq!(
            quote_without_styles("\x1b[31mfirst\x1b[0m\n \nsecond"),
            "  | first\n  | second\n"
        );
    }

    #[test]
    fn quoted_server_output_has_only_the_last_twelve_lines() {
        let output: String = (1..=20).map(|number| format!("{number}\n")).collect();
        // The last `MAX_OUTPUT_LINES` (12) of 20 lines start at line 9.
        assert!(quote_without_styles(&output).starts_with("  | 9\n"));
    }
}
