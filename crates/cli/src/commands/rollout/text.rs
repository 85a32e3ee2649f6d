//! Formats the state of rollouts as text.
//!
//! A *rollout* moves callers in stages from the deployed server (the *baseline*) to its new version
//! (the *candidate*). A *gate* is a condition that a stage must meet. A *mirrored* call is a read
//! that was sent to both.

use toolkeel_report::{format_table, pluralize};
use toolkeel_rollout::{ResultSample, RolloutStatus, StoredRolloutEvent};
use toolkeel_store::IdempotencyRecord;
use toolkeel_workflow::rollout::RolloutReport;

use crate::{
    commands::receipts::format_receipt_table,
    text::{format_line, format_variant},
};

const GATE_HEADINGS: [&str; 6] = ["GATE", "STATUS", "BASELINE", "CANDIDATE", "LIMIT", ""];

/// Formats each of `reports`, with a blank line between them.
pub fn format_rollouts(reports: &[RolloutReport]) -> String {
    if reports.is_empty() {
        return "There has been no rollout.\n".to_owned();
    }
    Vec::from_iter(reports.iter().map(format_rollout)).join("\n")
}

fn format_rollout(report: &RolloutReport) -> String {
    let status = &report.status;
    let mut sections = vec![format_progress(status)];
    if !status.gates.is_empty() {
        sections.push(format_gates(status));
    }
    sections.extend(report.result_samples.iter().flatten().map(format_sample));
    sections.extend(
        report
            .candidate_writes
            .as_deref()
            .map(format_candidate_writes),
    );
    // `endpoint_mismatch` is set if either server's command or URL has changed since the start,
    // which stops the routing and so changes the next step.
    sections.push(format_line(
        &status.describe_next_step(report.endpoint_mismatch),
    ));
    sections.join("\n")
}

/// Formats the phase, the stages with the current one in brackets, and the events so far.
fn format_progress(status: &RolloutStatus) -> String {
    let stages: Vec<_> = status
        .spec
        .plan
        .list_stages()
        .into_iter()
        .map(|stage| {
            if stage == status.stage {
                format!("[{stage}]")
            } else {
                stage.to_string()
            }
        })
        .collect();
    let rollout = &status.rollout;
    let mut text = format_line(&format!(
        "{}: {}, at {}",
        rollout.server,
        rollout.state.phase.name(),
        stages.join(" > ")
    ));

    for StoredRolloutEvent { time, event } in &status.events {
        text += &format_line(&format!(
            "  {time}  {} at {}: {}",
            event.transition.name(),
            event.stage,
            event.reason
        ));
    }
    text
}

fn format_gates(status: &RolloutStatus) -> String {
    let rows = status.gates.iter().map(|gate| {
        [
            gate.name.to_owned(),
            format_variant(&gate.status),
            gate.baseline.clone(),
            gate.candidate.clone(),
            gate.limit.clone(),
            gate.note.clone(),
        ]
    });
    format_table(GATE_HEADINGS, rows)
}

/// Formats one mirrored call with the fields that differ, and then the result of each server.
fn format_sample(sample: &ResultSample) -> String {
    let fields: Vec<_> = sample
        .differences
        .iter()
        .map(|difference| difference.field.as_str())
        .collect();
    let verdict = if fields.is_empty() {
        "the same".to_owned()
    } else {
        format!("differs in {}", fields.join(", "))
    };

    let mut text = format_line(&format!("{} {}: {verdict}", sample.tool, sample.arguments));
    for (side, response) in [
        ("baseline", &sample.baseline),
        ("candidate", &sample.candidate),
    ] {
        text += &format_line(&format!(
            "  {side:9}  {} {}",
            format_variant(&response.outcome),
            response.result
        ));
    }
    text
}

fn format_candidate_writes(writes: &[IdempotencyRecord]) -> String {
    if writes.is_empty() {
        return "No write has been routed to the candidate.\n".to_owned();
    }
    format!(
        "The candidate received {}, which a rollback cannot undo:\n{}",
        pluralize(writes.len(), "write"),
        format_receipt_table(writes)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sample_names_the_fields_that_differ_and_shows_both_results() {
        let sample = json!({
            "tool": "search",
            "arguments": {},
            "differences": [{"kind": "value", "field": "/total"}],
            "baseline": {"outcome": "ok", "result": 1},
            "candidate": {"outcome": "ok", "result": 2},
        });
        assert_eq!(
            format_sample(&serde_json::from_value(sample).unwrap()),
            "search {}: differs in /total\n  baseline   ok 1\n  candidate  ok 2\n"
        );
    }
}
