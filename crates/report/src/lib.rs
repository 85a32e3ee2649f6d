//! Renders findings for terminals, programs and CI systems. This crate does no I/O.
//!
//! A [`Report`] collects the findings of one command. Its `Display` implementation is the terminal
//! format, and it has a `to_*` method for each other format.
//!
//! A *finding* is one change to an MCP server, or one lint result. Findings contain text from
//! servers, which are not trusted. Every format escapes that text, so that it cannot act as markup
//! or as a command: see [`escape`].

mod ci;
mod details;
pub mod escape;
mod explain;
mod group;
mod json;
mod report;
mod summary;
mod suppression;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod threshold;
mod word_diff;

pub use ci::markdown;
pub use details::{format_evidence, format_impact, format_subject, format_title, pluralize};
pub use explain::{explain_rule, format_rule_list, format_rules_page};
pub use report::{Report, UncheckedServer};
pub use suppression::SuppressedFinding;
pub use table::format_table;
pub use threshold::FailureThreshold;
pub use word_diff::{SegmentKind, WordDiff};
