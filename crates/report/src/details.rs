//! The phrases with which every format describes a finding. None of them is escaped yet.
//!
//! A *finding* is one change or lint result, and its *subject* is a server or one *entry* of it: a
//! tool, prompt or resource template. A *witness* is a call or result that demonstrates a breaking
//! change. An *impact* is the affected calls of one *consumer*, a named caller. Those calls are
//! either in the call log, or *declared* for the consumer in `toolkeel.toml`. A server's *catalog*
//! is everything that it declares.

use serde_json::Value;
use toolkeel_contract::{FailureMode, Finding, RuleCategory, Subject, impact::Impact};

/// The length at which a witness is truncated. The JSON format has the complete witness.
const MAX_WITNESS_CHARACTERS: usize = 200;
/// A longer string in a witness is replaced with a prefix and its length.
const MAX_STRING_CHARACTERS: usize = 60;
/// The length of that prefix.
const STRING_PREFIX_BYTES: usize = 16;

/// Formats a count with a regular noun, such as "1 tool" or "2 tools".
pub fn pluralize(count: usize, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// Returns the id of the subject's entry, or "(server)".
pub(crate) fn get_subject_name(subject: &Subject) -> &str {
    subject.entry().map_or("(server)", |(_, id)| id)
}

/// Formats the server and the entry of a finding as `crm/get_ticket`, omitting an absent part.
pub fn format_subject(finding: &Finding) -> String {
    let entry_id = finding.subject.entry().map(|(_, id)| id);
    let parts: Vec<_> = finding
        .server
        .as_deref()
        .into_iter()
        .chain(entry_id)
        .collect();
    let subject = parts.join("/");
    if subject.is_empty() {
        "the catalog".to_owned()
    } else {
        subject
    }
}

/// Returns the finding's message, preceded by its security category if it has one.
pub fn format_title(finding: &Finding) -> String {
    match finding.security_category {
        Some(category) => format!("security ({}): {}", category.name(), finding.message),
        None => finding.message.clone(),
    }
}

/// Returns the subject and the title, for formats that do not group findings.
pub(crate) fn format_qualified_title(finding: &Finding) -> String {
    format!("{}: {}", format_subject(finding), format_title(finding))
}

/// Returns a line each for the finding's evidence, its witness and its impact, if it has them.
///
/// If `is_grouped`, the finding represents several tools, so the line names the witness's tool.
pub fn format_evidence(finding: &Finding, is_grouped: bool) -> impl Iterator<Item = String> {
    let lines = [
        finding.evidence.clone(),
        describe_witness(finding, is_grouped),
        finding.impact.as_deref().map(describe_impacts),
    ];
    lines.into_iter().flatten()
}

/// Describes how an existing call fails, or which result has become possible.
fn describe_witness(finding: &Finding, is_grouped: bool) -> Option<String> {
    let witness = finding.witness.as_ref().map(format_witness);
    let tool = get_subject_name(&finding.subject);
    // `failure` says how an existing call fails. Without it, only a change to results has a witness
    // to describe.
    let Some(failure) = finding.failure else {
        if finding.rule.category != RuleCategory::Response {
            return None;
        }
        let tool = if is_grouped { tool } else { "the tool" };
        return Some(format!("a result of {tool} can now be {}", witness?));
    };

    let call = match witness {
        Some(witness) if is_grouped => format!("the old call {tool} {witness}"),
        Some(witness) => format!("the old call {witness}"),
        None => "such a call".to_owned(),
    };
    let predicate = match failure {
        FailureMode::Rejected => "is now rejected",
        FailureMode::Ignored => {
            "is not rejected for this change, but the value that it sends is ignored"
        }
        FailureMode::Reinterpreted => {
            "is not rejected for this change, but has a different meaning"
        }
    };
    Some(format!("{call} {predicate}"))
}

fn format_witness(witness: &Value) -> String {
    let text = truncate_strings(witness).to_string();
    match text.char_indices().nth(MAX_WITNESS_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Returns a copy of `value` with its long strings truncated. In a witness, only the length of
/// such a string is relevant.
fn truncate_strings(value: &Value) -> Value {
    match value {
        Value::String(text) if text.chars().count() > MAX_STRING_CHARACTERS => {
            let prefix = &text[..text.floor_char_boundary(STRING_PREFIX_BYTES)];
            format!("{prefix}… ({} characters)", text.chars().count()).into()
        }
        Value::Array(items) => items.iter().map(truncate_strings).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| (key, truncate_strings(member)))
            .collect(),
        _ => value.clone(),
    }
}

fn describe_impacts(impacts: &[Impact]) -> String {
    if impacts.is_empty() {
        return "it affects no logged or declared call".to_owned();
    }
    let consumers: Vec<_> = impacts.iter().map(format_impact).collect();
    format!("it affects {}", consumers.join(", "))
}

/// Formats one affected consumer, such as "support-agent (412 calls, declared)".
pub fn format_impact(impact: &Impact) -> String {
    let mut sources = Vec::new();
    if impact.call_count > 0 {
        sources.push(pluralize(
            usize::try_from(impact.call_count).unwrap_or(usize::MAX),
            "call",
        ));
    }
    if impact.is_declared {
        sources.push("declared".to_owned());
    }
    format!("{} ({})", impact.consumer, sources.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_string_in_a_witness_is_replaced_with_its_length() {
        // This is one character more than `MAX_STRING_CHARACTERS`.
        let witness = json!({"name": "a".repeat(61)});
        assert_eq!(
            format_witness(&witness),
            r#"{"name":"aaaaaaaaaaaaaaaa… (61 characters)"}"#
        );
    }

    #[test]
    fn format_impact_lists_logged_and_declared_calls() {
        let impact = Impact {
            consumer: "agent".to_owned(),
            call_count: 1,
            is_declared: true,
        };
        assert_eq!(format_impact(&impact), "agent (1 call, declared)");
    }
}
