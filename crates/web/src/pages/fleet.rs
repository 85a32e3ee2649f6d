//! The start page: the state of every server, and the traffic of the last day.
//!
//! The *fleet* is all servers of the project. A server has *drifted* if its live catalog differs
//! from the approved one, and is *flapping* if its state changes so often that its alerts are
//! suppressed.
//!
//! A server is *unchecked* if monitoring is disabled, it has no recent poll, or a single poll has
//! failed. A *bucket* is the period of one bar of a chart.

use maud::{Markup, html};
use toolkeel_monitor::{ServerState, ServerStatus};
use toolkeel_report::escape::escape_line;

use crate::{
    chart::{render_call_charts, render_poll_chart},
    components::{
        Column, render_empty_state, render_inline_code, render_search_form, render_server_link,
        render_status_badge, render_table, render_time,
    },
    format::{NO_VALUE, format_millis, format_number, format_percent},
    layout::render_page,
    query::{Query, STATE_PARAMETER},
    views::FleetView,
};

const COLUMNS: [Column; 8] = [
    Column::Text("Server"),
    Column::Text("State"),
    Column::Text("Summary"),
    Column::Text("Owner"),
    Column::Number("Calls in 24 h"),
    Column::Number("Errors"),
    Column::Number("Latency"),
    Column::Number("Checked"),
];
const STORE_FAILING_NOTICE: &str =
    "The monitor cannot write to the store, so this may be out of date, and alerts are waiting.";
const NO_CALLS_HINT: &str = "No call has come in the last day. Make a key with \
    `toolkeel keys create NAME`, and point a client at `/mcp/SERVER`.";

/// Renders the page `/`.
pub(crate) fn render_fleet_page(view: &FleetView, query: &Query) -> Markup {
    let has_calls = view
        .buckets
        .iter()
        .any(|bucket| bucket.totals.call_count > 0);
    let content = html! {
        div.heading { h1 { "Fleet" } (render_search_form(query, "Filter by server or owner")) }
        @if view.is_store_failing { p.card.notice.down { (STORE_FAILING_NOTICE) } }
        div.tiles {
            @for (state, server_count) in &view.state_counts {
                (render_state_tile(*state, *server_count, query))
            }
        }
        @if has_calls {
            div.charts { (render_call_charts(&view.buckets)) (render_poll_chart(&view.buckets)) }
        } @else {
            (render_empty_state(NO_CALLS_HINT))
        }
        (render_table(&COLUMNS, &view.servers, query, render_server_cells))
    };
    render_page("Fleet", "Fleet", content)
}

/// Renders the badges for the state of a server. Drift is shown by its change class (severity).
pub(super) fn render_state_badges(status: &ServerStatus) -> Markup {
    html! {
        @match &status.drift {
            Some(drift) if status.state == ServerState::Drift => {
                (render_status_badge(&drift.class_name))
                @if drift.needs_security_review { (render_status_badge("security")) }
            }
            _ => (render_status_badge(status.state.name())),
        }
        @if status.is_flapping { (render_status_badge("flapping")) }
    }
}

/// Renders the number of servers in `state`, as a link that toggles the filter for that state.
fn render_state_tile(state: ServerState, server_count: usize, query: &Query) -> Markup {
    let label = match state {
        ServerState::Down => "Down",
        ServerState::Drift => "Drifted",
        ServerState::Unchecked => "Unchecked",
        ServerState::Ok => "As approved",
    };
    let is_selected = query.get(STATE_PARAMETER) == Some(state.name());
    let link = query.format_link(STATE_PARAMETER, if is_selected { "" } else { state.name() });
    html! {
        a.card.tile.(state.name()).zero[server_count == 0] href=(link)
            aria-current=[is_selected.then_some("true")] {
            span { (label) }
            strong { (format_number(server_count)) }
        }
    }
}

fn render_server_cells(status: &ServerStatus) -> Markup {
    let last_day = &status.last_day;
    html! {
        td { (render_server_link(&status.server)) }
        td.badges { (render_state_badges(status)) }
        td.wide.muted[status.state == ServerState::Ok] { (render_inline_code(&status.summary)) }
        td.muted { (escape_line(status.owner.as_deref().unwrap_or(""))) }
        td.number { (format_number(last_day.call_count)) }
        td.number { (format_percent(last_day.error_count, last_day.call_count)) }
        td.number { (status.latency_ms.map_or(NO_VALUE.to_owned(), format_millis)) }
        td.number.muted {
            @if let Some(time) = &status.last_polled_at { (render_time(time)) } @else { "never" }
        }
    }
}
