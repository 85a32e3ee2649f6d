//! The section of a server's page that shows its drift: the findings that await approval.
//!
//! *Drift* is a difference between the server's live catalog and the approved one. Each change in
//! it is a *finding*, whose *class* is its severity and whose *witness* is a call or result that
//! demonstrates a breaking change. The *impact* lists the affected *consumers* (named clients).

use maud::{Markup, html};
use toolkeel_contract::Finding;
use toolkeel_monitor::{DriftSummary, PendingDrift};
use toolkeel_report::{
    SegmentKind, WordDiff,
    escape::{escape_line, to_pretty_json},
    format_evidence, format_impact, format_subject, format_title, pluralize,
};

use crate::components::{render_command, render_inline_code, render_status_badge};

/// Renders the stored findings of the drift of `server`, and the consumers that they affect.
pub(super) fn render_pending_drift(
    server: &str,
    summary: &DriftSummary,
    pending: &PendingDrift,
) -> Markup {
    // Only the most severe findings are stored, while `summary` counts all of them.
    let omitted_count = summary.finding_count.saturating_sub(pending.findings.len());
    html! {
        section {
            div.heading {
                h2 { "Pending changes" }
                (render_command(&summary.suggest_command(server)))
            }
            div.card {
                @if pending.log_coverage.is_some() || !pending.impact.is_empty() {
                    (render_impact(pending))
                }
                @for finding in pending.findings.iter().filter_map(Finding::from_json) {
                    (render_finding(&finding))
                }
                @if omitted_count > 0 {
                    p.impact { "The command shows " (pluralize(omitted_count, "more finding")) "." }
                }
            }
        }
    }
}

fn render_impact(pending: &PendingDrift) -> Markup {
    let consumers: Vec<_> = pending.impact.iter().map(format_impact).collect();
    html! {
        p.impact {
            @if !consumers.is_empty() {
                strong { "They affect " (escape_line(&consumers.join(", "))) ". " }
            }
            span.muted { (escape_line(pending.log_coverage.as_deref().unwrap_or(""))) }
        }
    }
}

/// The `false` for `format_evidence` means that the finding does not represent a group of tools.
fn render_finding(finding: &Finding) -> Markup {
    html! {
        article.finding {
            header {
                (render_status_badge(finding.class().name()))
                @if finding.security_category.is_some() { (render_status_badge("security")) }
                code.name { (escape_line(&format_subject(finding))) }
                span.muted title=(finding.rule.summary) { (finding.rule.id) }
            }
            p { (render_inline_code(&format_title(finding))) }
            @if let Some(diff) = WordDiff::from_finding(finding) { (render_word_diff(&diff)) }
            @for line in format_evidence(finding, false) { p.muted { (escape_line(&line)) } }
            @if let Some(witness) = &finding.witness {
                details { summary { "Witness" } pre { (to_pretty_json(witness)) } }
            }
        }
    }
}

fn render_word_diff(diff: &WordDiff) -> Markup {
    let mut segments = Vec::new();
    diff.visit_segments(|text, kind| {
        // Each line is escaped separately, so that the line breaks remain.
        let lines: Vec<_> = text.split('\n').map(escape_line).collect();
        segments.push((lines.join("\n"), kind));
    });
    html! {
        pre.diff {
            @for (text, kind) in segments {
                @match kind {
                    SegmentKind::Unchanged => (text),
                    SegmentKind::Removed => del { (text) },
                    SegmentKind::Added => ins { (text) },
                }
            }
        }
    }
}
