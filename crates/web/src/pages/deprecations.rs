//! The page that lists deprecations, each with the consumers that still use its target.
//!
//! The *target* is a tool, an argument or a *revision* (an approved catalog). A *dependent* is a
//! *consumer* (named client) that uses it: in logged calls, in calls *declared* in `toolkeel.toml`,
//! or through an API key that is *pinned* to that revision.

use maud::{Markup, html};
use toolkeel_monitor::{DependentRecord, DeprecationStatus};
use toolkeel_report::{escape::escape_line, pluralize};

use super::list_page::render_list_page;
use crate::{
    components::{
        Column, render_badge, render_command, render_empty_state, render_inline_code,
        render_search_form, render_server_link, render_table, render_time,
    },
    format::format_number,
    query::Query,
    views::DeprecationsView,
};

/// A removal within this many days is highlighted.
const IMMINENT_REMOVAL_DAYS: usize = 7;
const DEPENDENT_COLUMNS: [Column; 4] = [
    Column::Text("Caller left"),
    Column::Text("Contact"),
    Column::Number("Calls"),
    Column::Number("Last call"),
];
const NO_DEPRECATIONS_HINT: &str = "Nothing is deprecated. Announce a removal with \
    `toolkeel deprecate SERVER/TOOL --use NEW --until DATE`.";

/// Renders the page `/deprecations`.
pub(crate) fn render_deprecations_page(view: &DeprecationsView, query: &Query) -> Markup {
    let content = html! {
        @for status in &view.deprecations {
            @if query.matches_filter(&[&status.server, &status.target]) {
                (render_deprecation(status))
            }
        }
        @if view.deprecations.is_empty() { (render_empty_state(NO_DEPRECATIONS_HINT)) }
    };
    let introduction = "What will be removed, and who still depends on it.";
    let search_form = render_search_form(query, "Filter by server or tool");
    render_list_page("Deprecations", introduction, Some(search_form), content)
}

/// Renders the card of one deprecation.
pub(super) fn render_deprecation(status: &DeprecationStatus) -> Markup {
    html! {
        article.card.item {
            header {
                (render_server_link(&status.server))
                span {
                    (render_inline_code(&status.target))
                    @if let Some(replacement) = &status.replacement {
                        " → " code { (escape_line(replacement)) }
                    }
                }
                (render_days_left_badge(status.days_left))
                span.muted { (status.removal_date.as_deref().unwrap_or("")) }
            }
            (render_dependents(&status.dependents))
            p.muted { (escape_line(&status.log_coverage)) }
            p { (render_command(&status.suggested_command)) }
        }
    }
}

/// The CSS classes `none`, `waiting` and `failed` only select the badge's colour.
fn render_days_left_badge(days_left: Option<i32>) -> Markup {
    match days_left.map(usize::try_from) {
        None => render_badge("none", "no date"),
        Some(Ok(day_count @ 1..)) => {
            let css_class = if day_count <= IMMINENT_REMOVAL_DAYS {
                "waiting"
            } else {
                "none"
            };
            render_badge(css_class, &format!("{} left", pluralize(day_count, "day")))
        }
        // The date is today or has passed.
        Some(_) => render_badge("failed", "due"),
    }
}

fn render_dependents(dependents: &[DependentRecord]) -> Markup {
    if dependents.is_empty() {
        return html! { p { "No remaining caller is known." } };
    }
    render_table(
        &DEPENDENT_COLUMNS,
        dependents,
        &Query::default(),
        render_dependent_cells,
    )
}

fn render_dependent_cells(dependent: &DependentRecord) -> Markup {
    html! {
        td.badges {
            span.name { (escape_line(&dependent.consumer)) }
            @if dependent.is_declared { (render_badge("none", "declared")) }
            @if dependent.is_pinned { (render_badge("none", "pinned")) }
        }
        td.muted {
            (escape_line(dependent.owner.as_deref().unwrap_or("")))
            " "
            (escape_line(dependent.contact.as_deref().unwrap_or("")))
        }
        td.number { (format_number(dependent.call_count)) }
        td.number.muted { (render_time(dependent.last_call_at.as_deref().unwrap_or(""))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_left_badge_shows_how_urgent_the_removal_is() {
        for (days_left, expected) in [
            (None, r#"<span class="badge none">no date</span>"#),
            (Some(8), r#"<span class="badge none">8 days left</span>"#),
            (Some(7), r#"<span class="badge waiting">7 days left</span>"#),
            (Some(0), r#"<span class="badge failed">due</span>"#),
            (Some(-1), r#"<span class="badge failed">due</span>"#),
        ] {
            assert_eq!(render_days_left_badge(days_left).into_string(), expected);
        }
    }
}
