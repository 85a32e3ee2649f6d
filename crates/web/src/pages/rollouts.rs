//! The page that shows the latest rollout of each server.
//!
//! A *rollout* moves a server's traffic in stages from the *baseline*, its deployed release, to the
//! *candidate*, its next one. A *gate* is a condition that a stage must meet.

use maud::{Markup, html};
use toolkeel_report::escape::escape_line;
use toolkeel_rollout::{EventDocument, Gate};

use super::list_page::render_list_page;
use crate::{
    components::{
        Column, render_empty_state, render_inline_code, render_search_form, render_server_link,
        render_status_badge, render_table, render_time,
    },
    query::Query,
    views::{RolloutRow, RolloutsView},
};

const GATE_COLUMNS: [Column; 6] = [
    Column::Text("Gate"),
    Column::Text("Status"),
    Column::Text("Baseline"),
    Column::Text("Candidate"),
    Column::Text("Limit"),
    Column::Text("Note"),
];
const NO_ROLLOUTS_HINT: &str = "There has been no rollout. Begin one with \
    `toolkeel rollout start SERVER --candidate SOURCE`.";

/// Renders the page `/rollouts`.
pub(crate) fn render_rollouts_page(view: &RolloutsView, query: &Query) -> Markup {
    let content = html! {
        @for row in &view.rollouts {
            @if query.matches_filter(&[&row.rollout.server]) { (render_rollout(row)) }
        }
        @if view.rollouts.is_empty() { (render_empty_state(NO_ROLLOUTS_HINT)) }
    };
    let introduction = "The latest rollout of each server, with its gates.";
    let search_form = render_search_form(query, "Filter by server");
    render_list_page("Rollouts", introduction, Some(search_form), content)
}

/// Renders the card of one rollout: its stages, gates, events and next step.
pub(super) fn render_rollout(row: &RolloutRow) -> Markup {
    let RolloutRow { rollout, next_step } = row;
    let gates = &rollout.gates;
    html! {
        article.card.item {
            header {
                (render_server_link(&rollout.server))
                (render_status_badge(rollout.phase))
                ol.stages {
                    @for stage in &rollout.stages {
                        @let is_current = *stage == rollout.stage;
                        li aria-current=[is_current.then_some("step")] {
                            (stage)
                        }
                    }
                }
                span.muted { (render_time(&rollout.stage_started_at)) }
            }
            @if !gates.is_empty() {
                (render_table(&GATE_COLUMNS, gates, &Query::default(), render_gate_cells))
            }
            @for event in &rollout.events { (render_event(event)) }
            p { (render_inline_code(next_step)) }
        }
    }
}

fn render_gate_cells(gate: &Gate) -> Markup {
    html! {
        td.name { (gate.name) }
        td { (render_status_badge(gate.status.name())) }
        td { (escape_line(&gate.baseline)) }
        td { (escape_line(&gate.candidate)) }
        td { (escape_line(&gate.limit)) }
        td.muted { (render_inline_code(&gate.note)) }
    }
}

fn render_event(document: &EventDocument) -> Markup {
    let EventDocument { event, time } = document;
    html! {
        p.muted {
            (render_time(time)) ": "
            (event.transition.name()) " at " (event.stage) ": "
            (render_inline_code(&event.reason))
        }
    }
}
