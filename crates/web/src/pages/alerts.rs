//! The page that lists the latest alerts of all servers.
//!
//! An *alert* is a stored event, such as an outage, that is also sent to webhooks. A *delivery* is
//! its message to one webhook, and the column `Next` has the command that an operator should run.

use maud::{Markup, html};
use toolkeel_monitor::HistoryEvent;

use super::list_page::render_list_page;
use crate::{
    components::{
        Column, render_badge, render_command, render_empty_state, render_inline_code,
        render_search_form, render_server_link, render_table, render_time,
    },
    query::Query,
    views::AlertsView,
};

const COLUMNS: [Column; 5] = [
    Column::Text("Raised"),
    Column::Text("Server"),
    Column::Text("Kind"),
    Column::Text("Alert"),
    Column::Text("Next"),
];

/// Renders the page `/alerts`.
pub(crate) fn render_alerts_page(view: &AlertsView, query: &Query) -> Markup {
    let introduction = if view.webhook_count == 0 {
        "The latest alerts. To have them sent, add `[[alerts]]` with a `webhook` to toolkeel.toml."
    } else {
        "The latest alerts. Each is sent to the webhooks whose filters it matches."
    };
    let content = if view.alerts.is_empty() {
        render_empty_state("There has been no alert.")
    } else {
        let is_match = |alert: &&HistoryEvent| query.matches_filter(&[&alert.title, &alert.kind]);
        let matching_alerts: Vec<_> = view.alerts.iter().filter(is_match).collect();
        render_table(&COLUMNS, &matching_alerts, query, |alert| {
            render_alert_cells(alert)
        })
    };
    let search_form = render_search_form(query, "Filter by server or kind");
    render_list_page("Alerts", introduction, Some(search_form), content)
}

/// Renders the title of `event` without the name of `server`, and badges for undelivered messages.
pub(super) fn render_event_title(event: &HistoryEvent, server: &str) -> Markup {
    let title = event.title.trim_prefix(&format!("{server}: "));
    html! {
        (render_inline_code(title))
        " "
        @if event.pending_deliveries > 0 { (render_badge("waiting", "not delivered yet")) }
        @if event.failed_deliveries > 0 { (render_badge("failed", "undeliverable")) }
    }
}

fn render_alert_cells(alert: &HistoryEvent) -> Markup {
    // A `drift` alert (a catalog that differs from the approved one) is coloured by its severity,
    // and every other alert by its kind.
    let css_class = match &alert.class {
        Some(change_class) if alert.kind == "drift" => change_class,
        _ => &alert.kind,
    };
    html! {
        td.muted { (render_time(&alert.time)) }
        td { (render_server_link(&alert.server)) }
        td.badges { (render_badge(css_class, &alert.kind)) }
        td.wide {
            (render_event_title(alert, &alert.server))
            @if !alert.details.is_empty() {
                details {
                    summary { "Details" }
                    @for line in &alert.details { p { (render_inline_code(line)) } }
                }
            }
        }
        td { @if let Some(command) = &alert.suggested_command { (render_command(command)) } }
    }
}
