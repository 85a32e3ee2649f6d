//! The common structure of the pages that list one kind of item for all servers.

use maud::{Markup, html};

use crate::{components::render_inline_code, layout::render_page};

/// Renders a page whose `title` is also its section in the navigation.
pub(super) fn render_list_page(
    title: &str,
    introduction: &str,
    search_form: Option<Markup>,
    content: Markup,
) -> Markup {
    let body = html! {
        div.heading {
            h1 { (title) }
            @if let Some(search_form) = search_form { (search_form) }
        }
        p.lead { (render_inline_code(introduction)) }
        (content)
    };
    render_page(title, title, body)
}
