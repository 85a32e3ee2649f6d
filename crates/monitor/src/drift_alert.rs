//! Builds the alert for a catalog that differs from the lock.
//!
//! A server's *catalog* is its instructions, tools, prompts and resource templates. The *lock*
//! holds its approved versions, the *revisions*, and *drift* is a difference from them. Each change
//! is a *finding*, whose *class* is its severity. The *impact* lists the affected *consumers*
//! (named clients), according to the call log and the configuration.
//!
//! An *observation* is the result of comparing the live catalog with the lock. An *owner* is a team
//! or person configured for a server or a tool, and webhooks can filter alerts by owner and by
//! class.

use serde::Serialize;
use serde_json::{Value, json};
use toolkeel_contract::{Finding, impact::Impact};
use toolkeel_gateway::{CatalogObservation, ServerConfigSnapshot};
use toolkeel_report::{format_impact, format_subject, format_title};

use crate::{
    alert::{Alert, collect_owners},
    drift_summary::DriftSummary,
    pending_drift::PendingDrift,
};

const MAX_FINDINGS_IN_PAYLOAD: usize = 50;
const MAX_FINDINGS_IN_DETAILS: usize = 8;
const MAX_CONSUMERS_IN_DETAILS: usize = 50;
/// A larger finding is sent without its values, because receivers reject large bodies.
const MAX_FINDING_BYTES: usize = 8 * 1024;

/// The payload fields that only alerts about a catalog have.
#[derive(Serialize)]
struct DriftFields<'a> {
    class: &'a str,
    #[serde(rename = "security")]
    needs_security_review: bool,
    #[serde(rename = "revision")]
    revision_digest: String,
    #[serde(rename = "live")]
    live_digest: String,
    total_findings: usize,
    findings: Vec<Value>,
    impact: &'a [Impact],
}

/// Builds the alert for the findings of `observation`, which `pending` and `summary` describe.
pub(crate) fn build_drift_alert(
    server: &str,
    config: &ServerConfigSnapshot,
    observation: &CatalogObservation,
    pending: &PendingDrift,
    summary: &DriftSummary,
) -> Alert {
    let payload_findings = pending.findings.iter().take(MAX_FINDINGS_IN_PAYLOAD);
    let fields = DriftFields {
        class: &summary.class_name,
        needs_security_review: summary.needs_security_review,
        revision_digest: observation.revision_digest.to_string(),
        live_digest: observation.live_digest.to_string(),
        total_findings: summary.finding_count,
        findings: payload_findings.cloned().map(strip_large_values).collect(),
        impact: &pending.impact,
    };
    let title = format!("{server}: {}", summary.format_description());
    let mut alert = Alert {
        class: summary.filterable_class(),
        details: format_details(pending, summary.finding_count),
        suggested_command: Some(summary.suggest_command(server)),
        extra_fields: json!(fields),
        ..Alert::new(summary.kind, server, config, title)
    };

    // A finding that is not about one catalog entry, such as a change of the instructions, affects
    // every tool.
    let is_affected = |tool: &str| {
        let mut subjects = observation.findings.iter().map(|finding| &finding.subject);
        subjects.any(|subject| subject.entry().is_none_or(|(_section, id)| id == tool))
    };
    let affected_owners = collect_owners(server, config, is_affected);
    // A new tool has no owner yet. Its alert goes to all owners, so that somebody receives it.
    if !affected_owners.is_empty() {
        alert.owners = affected_owners;
    }
    alert
}

/// Formats the first findings, the affected consumers and the coverage of the log, a line each.
fn format_details(pending: &PendingDrift, finding_count: usize) -> Vec<String> {
    let mut details: Vec<_> = pending
        .findings
        .iter()
        .take(MAX_FINDINGS_IN_DETAILS)
        .filter_map(Finding::from_json)
        .map(|finding| {
            format!(
                "{} {}: {}",
                finding.class(),
                format_subject(&finding),
                format_title(&finding)
            )
        })
        .collect();
    if finding_count > MAX_FINDINGS_IN_DETAILS {
        details.push(format!(
            "and {} more",
            finding_count - MAX_FINDINGS_IN_DETAILS
        ));
    }

    let consumers: Vec<_> = pending
        .impact
        .iter()
        .take(MAX_CONSUMERS_IN_DETAILS)
        .map(format_impact)
        .collect();
    if !consumers.is_empty() {
        details.push(format!("It affects {}.", consumers.join(", ")));
    }
    details.extend(pending.log_coverage.clone());
    details
}

/// Removes the `witness` (an example that demonstrates the change) and the old and new values from
/// a finding that is too large.
fn strip_large_values(mut finding: Value) -> Value {
    if finding.to_string().len() > MAX_FINDING_BYTES
        && let Some(members) = finding.as_object_mut()
    {
        members.retain(|key, _| !matches!(key.as_str(), "witness" | "before" | "after"));
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_fields_keep_their_keys_and_order() {
        let fields = DriftFields {
            class: "breaking",
            needs_security_review: false,
            revision_digest: "d1".to_owned(),
            live_digest: "d2".to_owned(),
            total_findings: 1,
            findings: Vec::new(),
            impact: &[],
        };
        let expected = concat!(
            r#"{"class":"breaking","security":false,"revision":"d1","live":"d2","#,
            r#""total_findings":1,"findings":[],"impact":[]}"#,
        );
        assert_eq!(json!(fields).to_string(), expected);
    }

    #[test]
    fn only_an_oversized_finding_loses_its_values() {
        let small = json!({"rule": "id", "before": "text"});
        assert_eq!(strip_large_values(small.clone()), small);

        let large = json!({"rule": "id", "before": "x".repeat(MAX_FINDING_BYTES)});
        assert_eq!(strip_large_values(large), json!({"rule": "id"}));
    }
}
