//! The small pieces of HTML that pages share.
//!
//! The template engine escapes HTML. Text from a server or a client must also go through
//! `escape_line`, which makes hidden characters visible, or through a function here that calls it.

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use toolkeel_report::escape::escape_line;

use crate::{
    format::shorten_digest,
    query::{PAGE_PARAMETER, Query, SEARCH_PARAMETER, STATE_PARAMETER},
};

const ROWS_PER_PAGE: usize = 100;
/// The characters that are percent-encoded in a segment of a path.
const PATH_SEGMENT_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The heading of a table column.
#[derive(Clone, Copy)]
pub(crate) enum Column {
    /// A column of text, which is aligned to the left.
    Text(&'static str),
    /// A column of numbers or times, which is aligned to the right.
    Number(&'static str),
}

/// Renders `text` with the parts between backticks as code, if its backticks are paired.
pub(crate) fn render_inline_code(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let escaped = escape_line(text);
    let parts = escaped.split(|character| is_paired && character == '`');
    html! {
        @for (index, part) in parts.enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Renders the `explanation` that is shown in place of missing content.
pub(crate) fn render_empty_state(explanation: &str) -> Markup {
    html! { p.empty { (render_inline_code(explanation)) } }
}

/// Renders `label` as a badge, whose colour the style sheet selects by `css_class`.
pub(crate) fn render_badge(css_class: &str, label: &str) -> Markup {
    html! { span.badge.(css_class) { (escape_line(label)) } }
}

/// Renders a badge whose label is also its CSS class.
pub(crate) fn render_status_badge(status: &str) -> Markup {
    render_badge(status, status)
}

/// Renders a shell command with a button that copies it.
pub(crate) fn render_command(command: &str) -> Markup {
    html! {
        span.command {
            code { (escape_line(command)) }
            button.copy type="button" { "Copy" }
        }
    }
}

/// Renders a link to the page of `server`.
pub(crate) fn render_server_link(server: &str) -> Markup {
    let path_segment = utf8_percent_encode(server, PATH_SEGMENT_ENCODE_SET);
    html! { a.name href={ "/servers/" (path_segment) } { (escape_line(server)) } }
}

/// Renders a shortened `digest`, with all of it in a tooltip.
pub(crate) fn render_digest(digest: &str) -> Markup {
    html! { code.digest title=(digest) { (shorten_digest(digest)) } }
}

/// Renders an RFC 3339 `timestamp`, which the page's script replaces by a relative time.
pub(crate) fn render_time(timestamp: &str) -> Markup {
    html! { time datetime=(timestamp) title=(timestamp) { (timestamp) } }
}

/// Renders the search field. Submitting it keeps the selected server state.
pub(crate) fn render_search_form(query: &Query, placeholder: &str) -> Markup {
    html! {
        form.filter role="search" {
            @if let Some(state) = query.get(STATE_PARAMETER) {
                input type="hidden" name=(STATE_PARAMETER) value=(state);
            }
            input #filter type="search" name=(SEARCH_PARAMETER) value=[query.get(SEARCH_PARAMETER)]
                placeholder=(placeholder) aria-label=(placeholder);
        }
    }
}

/// Renders the page of `rows` that `query` selects, with links to the adjacent pages.
pub(crate) fn render_table<Row>(
    columns: &[Column],
    rows: &[Row],
    query: &Query,
    render_cells: impl Fn(&Row) -> Markup,
) -> Markup {
    let page_count = rows.len().div_ceil(ROWS_PER_PAGE).max(1);
    let requested_page = query
        .get(PAGE_PARAMETER)
        .and_then(|number| number.parse().ok());
    let page_number = requested_page.unwrap_or(1_usize).clamp(1, page_count);
    let visible_rows = rows
        .iter()
        .skip((page_number - 1) * ROWS_PER_PAGE)
        .take(ROWS_PER_PAGE);

    html! {
        div.card.scroll {
            table {
                thead { tr { @for column in columns { (render_column_heading(*column)) } } }
                tbody {
                    @for row in visible_rows { tr { (render_cells(row)) } }
                    @if rows.is_empty() {
                        tr { td.muted colspan=(columns.len()) { "Nothing matches this filter." } }
                    }
                }
            }
        }
        @if page_count > 1 { (render_pagination(query, page_number, page_count)) }
    }
}

fn render_column_heading(column: Column) -> Markup {
    let (Column::Text(title) | Column::Number(title)) = column;
    let is_number = matches!(column, Column::Number(_));
    html! { th.number[is_number] scope="col" { (title) } }
}

fn render_pagination(query: &Query, page_number: usize, page_count: usize) -> Markup {
    let format_page_link = |number: usize| query.format_link(PAGE_PARAMETER, &number.to_string());
    html! {
        nav.pages aria-label="Pages" {
            @if page_number > 1 {
                a href=(format_page_link(page_number - 1)) rel="prev" { "Previous" }
            }
            span { "Page " (page_number) " of " (page_count) }
            @if page_number < page_count {
                a href=(format_page_link(page_number + 1)) rel="next" { "Next" }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paired_backticks_become_escaped_code() {
        assert_eq!(
            render_inline_code("run `<b>`").into_string(),
            "run <code>&lt;b&gt;</code>"
        );
    }

    #[test]
    fn unpaired_backtick_stays_text() {
        assert_eq!(render_inline_code("a ` b").into_string(), "a ` b");
    }

    #[test]
    fn server_link_encodes_the_name_as_one_path_segment() {
        assert!(
            render_server_link("a/b c")
                .into_string()
                .contains(r#"href="/servers/a%2Fb%20c""#)
        );
    }

    #[test]
    fn table_shows_its_last_page_for_a_page_number_beyond_it() {
        // With 100 rows on a page, the second and last page has only row 101.
        let rows: Vec<_> = (1..=101).collect();
        let query = Query::parse("page=9");
        let table = render_table(
            &[Column::Number("Row")],
            &rows,
            &query,
            |row| html! { td { (row) } },
        );
        assert!(
            table
                .into_string()
                .contains("<tbody><tr><td>101</td></tr></tbody>")
        );
    }
}
