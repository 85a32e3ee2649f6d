//! Formats the pieces of text output that several commands share.

use serde::Serialize;
use serde_json::Value;
use toolkeel_contract::Digest;
use toolkeel_report::escape::escape_line;
use toolkeel_workflow::{TableChange, TableChangeKind};

/// Escapes the line breaks and hidden characters in `text`, which may come from a server and must
/// not forge lines of output, and adds the newline.
pub fn format_line(text: &str) -> String {
    escape_line(text) + "\n"
}

/// Formats each of `lines` with [`format_line`].
pub fn format_lines(lines: &[String]) -> String {
    lines.iter().map(|line| format_line(line)).collect()
}

/// Returns the short form of `text` if it is a digest.
pub fn shorten_digest(text: &str) -> Option<String> {
    text.parse().ok().map(Digest::to_short_string)
}

/// Returns the name that the unit variant `variant` has in JSON, so that text output matches it.
pub fn format_variant(variant: &impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(Value::String(name)) => name,
        _ => String::new(),
    }
}

/// Formats the notice about an edit of the table that holds a tool's policy in `toolkeel.toml`.
pub fn describe_table_change(change: &TableChange) -> String {
    let TableChange { server, tool, kind } = change;
    let edit = match kind {
        TableChangeKind::MovedTo(new_name) => format!("moves to `{new_name}`"),
        TableChangeKind::CopiedTo(new_name) => format!("is copied to `{new_name}`"),
        TableChangeKind::Translated => "follows its renamed arguments and fields".to_owned(),
    };
    format!("note: {server}: the table of `{tool}` in toolkeel.toml {edit}")
}
