//! The HTML that every page of the dashboard shares: the head, the navigation and the footer.
//!
//! The dashboard is read-only, because a change of a server's tools is approved by committing
//! `toolkeel.lock`. `escape_line` makes hidden characters in a server's name visible.

use maud::{DOCTYPE, Markup, html};
use toolkeel_report::escape::escape_line;

use crate::components::render_empty_state;

/// An entry of the navigation bar.
struct NavigationLink {
    path: &'static str,
    section: &'static str,
}

const NAVIGATION: [NavigationLink; 6] = [
    NavigationLink {
        path: "/",
        section: "Fleet",
    },
    NavigationLink {
        path: "/consumers",
        section: "Consumers",
    },
    NavigationLink {
        path: "/deprecations",
        section: "Deprecations",
    },
    NavigationLink {
        path: "/rollouts",
        section: "Rollouts",
    },
    NavigationLink {
        path: "/receipts",
        section: "Receipts",
    },
    NavigationLink {
        path: "/alerts",
        section: "Alerts",
    },
];

/// Renders a whole document around `content`, with `current_section` marked in the navigation.
pub(crate) fn render_page(title: &str, current_section: &str, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (escape_line(title)) " · toolkeel" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script src="/assets/script.js" {}
            }
            body {
                a.skip href="#content" { "Skip to content" }
                (render_header(current_section))
                main #content { (content) }
                (render_footer())
            }
        }
    }
}

/// Renders the page of an HTTP error.
pub(crate) fn render_error_page(title: &str, explanation: &str) -> Markup {
    render_page(
        title,
        "",
        html! { h1 { (title) } (render_empty_state(explanation)) },
    )
}

fn render_header(current_section: &str) -> Markup {
    html! {
        header.top {
            a.brand href="/" {
                img src="/assets/icon.svg" alt="" width="22" height="22";
                "toolkeel"
            }
            nav aria-label="Sections" {
                @for link in NAVIGATION {
                    @let is_current = link.section == current_section;
                    a href=(link.path) aria-current=[is_current.then_some("page")] {
                        (link.section)
                    }
                }
            }
            button #theme type="button" { "Theme" }
        }
    }
}

fn render_footer() -> Markup {
    html! {
        footer {
            span { "toolkeel " (env!("CARGO_PKG_VERSION")) " · read-only: approval belongs in git" }
            span {
                kbd { "/" } " filter "
                kbd { "j" } kbd { "k" } " rows "
                kbd { "1" } "–" kbd { "6" } " sections "
                kbd { "t" } " theme"
            }
        }
    }
}
