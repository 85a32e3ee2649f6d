//! GitHub Actions workflow commands, which become annotations on the lines that they name.
//!
//! A *finding* is one change or lint result, and a *notice* is a message that belongs to no
//! finding. The *threshold* is the lowest level of finding that fails the toolkeel command.
//!
//! A *suppressed* finding is one that the user has accepted in `toolkeel.toml`. Findings quote
//! untrusted text from servers. `escape_line` makes its control characters visible, and
//! `escape_ci_commands` escapes `##[` and `##vso[`, which CI runners execute anywhere in a line.

use std::fmt::Write;

use toolkeel_contract::Location;

use super::item::ItemStatus;
use crate::{
    Report,
    escape::{TEXT_HASH_ESCAPE, escape_ci_commands, escape_line},
};

/// Escapes the message of a workflow command.
fn escape_data(text: &str) -> String {
    escape_ci_commands(
        text.replace('%', "%25").replace('\n', "%0A"),
        TEXT_HASH_ESCAPE,
    )
}

/// Escapes the value of a property of a workflow command, such as `file` or `title`.
fn escape_property(text: &str) -> String {
    escape_data(&escape_line(text))
        .replace(':', "%3A")
        .replace(',', "%2C")
}

impl Report {
    /// Returns a workflow command for each finding and notice, and a final line with the summary.
    pub fn to_github(&self) -> String {
        let mut output = String::new();
        for item in self.list_items() {
            let command = match item.status {
                ItemStatus::Failing => "error",
                ItemStatus::BelowThreshold => "warning",
                ItemStatus::Suppressed(_) => "notice",
            };
            let location = match &item.finding.location {
                Some(Location { file, line }) => {
                    format!("file={},line={line},", escape_property(file))
                }
                None => String::new(),
            };
            let title = escape_property(&format!("{} ({})", item.finding.rule.id, item.level));
            let message = escape_data(&item.text);
            let _ = writeln!(output, "::{command} {location}title={title}::{message}");
        }
        for notice in self.list_notices() {
            let message = escape_data(&notice.text);
            let _ = writeln!(
                output,
                "::{} title=toolkeel::{message}",
                notice.level_name()
            );
        }

        let summary =
            self.format_verdict() + &self.format_totals() + &self.format_next_step(escape_line);
        let _ = writeln!(output, "{}", escape_ci_commands(summary, TEXT_HASH_ESCAPE));
        output
    }
}
