//! The page that shows which revision of each server its consumers call.
//!
//! A *consumer* is a named client of the gateway, and a *revision* is an approved version of a
//! server's catalog, identified by a digest.
//!
//! Operators use it to see who has not moved to the newest revision yet. A badge's first argument
//! (`ok`, `waiting`) is a CSS class that only selects its colour.

use maud::{Markup, html};
use toolkeel_report::escape::escape_line;

use super::list_page::render_list_page;
use crate::{
    components::{
        Column, render_badge, render_digest, render_empty_state, render_search_form,
        render_server_link, render_table, render_time,
    },
    format::{format_number, format_percent},
    query::Query,
    views::{CONSUMER_WINDOW_DAYS, ConsumerRow, ConsumersView},
};

const COLUMNS: [Column; 6] = [
    Column::Text("Consumer"),
    Column::Text("Server"),
    Column::Text("Revision"),
    Column::Number("Calls"),
    Column::Number("Errors"),
    Column::Number("Last call"),
];

/// Renders the page `/consumers`.
pub(crate) fn render_consumers_page(view: &ConsumersView, query: &Query) -> Markup {
    let introduction = format!(
        "The revisions that each consumer has called in the last {CONSUMER_WINDOW_DAYS} days, with \
         all its calls to them. `toolkeel usage SERVER` lists the calls by tool."
    );
    let search_form = render_search_form(query, "Filter by consumer or server");
    let table = render_consumer_table(&view.consumers, query);
    render_list_page("Consumers", &introduction, Some(search_form), table)
}

/// Renders the rows that match the search text, with those of older revisions first.
pub(super) fn render_consumer_table(rows: &[ConsumerRow], query: &Query) -> Markup {
    if rows.is_empty() {
        return render_empty_state(&format!(
            "No consumer has made a call in the last {CONSUMER_WINDOW_DAYS} days. \
             `toolkeel keys create NAME` makes a consumer's key."
        ));
    }

    let mut matching_rows: Vec<_> = rows
        .iter()
        .filter(|row| query.matches_filter(&[&row.consumer, &row.server, &row.revision]))
        .collect();
    matching_rows.sort_by_key(|row| row.is_newest);
    render_table(&COLUMNS, &matching_rows, query, |row| {
        render_consumer_cells(row)
    })
}

fn render_consumer_cells(row: &ConsumerRow) -> Markup {
    html! {
        td.name { (escape_line(&row.consumer)) }
        td { (render_server_link(&row.server)) }
        td.badges {
            (render_digest(&row.revision))
            @if row.is_newest { (render_badge("ok", "newest")) }
            @else { (render_badge("waiting", "older")) }
        }
        td.number { (format_number(row.calls)) }
        td.number { (format_percent(row.errors, row.calls)) }
        td.number.muted { (render_time(&row.last_call_at)) }
    }
}
