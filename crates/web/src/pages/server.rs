//! The page of one server: its status, drift, traffic, consumers and history.
//!
//! A *revision* is an approved version of the server's catalog in the *lock* file, and *drift* is a
//! difference between it and the live catalog. A *consumer* is a named client, a *receipt* is the
//! idempotency record of a call, and a *rollout* moves traffic to a new release.
//!
//! The *catalog* is the server's instructions, tools, prompts and resource templates, identified by
//! its *surface digest*. A server is *unchecked* if monitoring is disabled, it has no recent poll,
//! or a single poll has failed.

use maud::{Markup, html};
use toolkeel_monitor::{HistoryEvent, ServerState, format_command};
use toolkeel_report::{escape::escape_line, pluralize};

use super::{
    alerts::render_event_title, consumers::render_consumer_table, deprecations::render_deprecation,
    findings::render_pending_drift, fleet::render_state_badges, receipts::render_receipt_table,
    rollouts::render_rollout,
};
use crate::{
    chart::{render_call_charts, render_latency_chart, render_poll_chart},
    components::{
        render_badge, render_command, render_digest, render_empty_state, render_inline_code,
        render_status_badge, render_time,
    },
    format::shorten_digest,
    layout::render_page,
    query::{Query, RANGE_PARAMETER},
    views::{ServerView, TimeBucket, TimeRange},
};

const NOT_LOCKED_HINT: &str =
    "This server is not served, because it is missing from the lock. Run `toolkeel lock`.";

/// Renders the page `/servers/NAME`.
pub(crate) fn render_server_page(view: &ServerView, query: &Query) -> Markup {
    let status = &view.status;
    let receipts = &view.receipts.receipts;
    let rollouts = &view.rollouts.rollouts;
    let deprecations = &view.deprecations.deprecations;

    let content = html! {
        div.heading {
            h1 { (escape_line(&status.server)) span.badges { (render_state_badges(status)) } }
        }
        (render_properties(view))
        (render_notice(view))
        @if let Some(summary) = &status.drift {
            (render_pending_drift(&status.server, summary, &view.pending_drift))
        }
        @if !receipts.is_empty() {
            section {
                h2 { "Receipts with an unknown outcome" }
                (render_receipt_table(receipts, query))
            }
        }
        @if !rollouts.is_empty() {
            section {
                h2 { "Rollout" }
                @for rollout in rollouts { (render_rollout(rollout)) }
            }
        }
        (render_traffic(&view.buckets, query))
        section {
            h2 { "Consumers by revision" }
            (render_consumer_table(&view.consumers.consumers, query))
        }
        @if !deprecations.is_empty() {
            section {
                h2 { "Deprecations" }
                @for deprecation in deprecations { (render_deprecation(deprecation)) }
            }
        }
        section { h2 { "Timeline" } (render_timeline(&status.server, &view.events)) }
    };
    render_page(&status.server, "Fleet", content)
}

fn render_properties(view: &ServerView) -> Markup {
    let status = &view.status;
    html! {
        dl.properties {
            @if let Some(owner) = &status.owner {
                div { dt { "Owner" } dd { (escape_line(owner)) } }
            }
            @if let Some(newest) = view.revisions.first() {
                @let tools = pluralize(newest.tool_count, "tool");
                div { dt { "Approved" } dd { (render_digest(&newest.surface_digest)) " " (tools) } }
            }
            @if let Some(digest) = &status.live_digest {
                div { dt { "Live" } dd { (render_digest(digest)) } }
            }
            @if let Some(time) = &status.since {
                div { dt { "Since" } dd { (render_time(time)) } }
            }
            @if let Some(time) = &status.last_polled_at {
                div { dt { "Checked" } dd { (render_time(time)) } }
            }
        }
    }
}

/// Explains why the server is not served, is down or is unchecked. Otherwise it renders nothing.
fn render_notice(view: &ServerView) -> Markup {
    let status = &view.status;
    html! {
        @if view.revisions.is_empty() {
            (render_empty_state(NOT_LOCKED_HINT))
        } @else if matches!(status.state, ServerState::Down | ServerState::Unchecked) {
            p.card.notice.(status.state.name()) {
                (render_inline_code(&status.summary))
                @if let Some(command) = &status.suggested_command { " " (render_command(command)) }
            }
        }
    }
}

fn render_traffic(buckets: &[TimeBucket], query: &Query) -> Markup {
    let selected_range = TimeRange::from_query(query);
    html! {
        section {
            div.heading {
                h2 { "Traffic" }
                nav.ranges aria-label="Range" {
                    @for range in TimeRange::ALL {
                        @let link = query.format_link(RANGE_PARAMETER, range.name);
                        a href=(link) aria-current=[(range == selected_range).then_some("true")] {
                            (range.name)
                        }
                    }
                }
            }
            div.charts {
                (render_call_charts(buckets))
                (render_latency_chart(buckets))
                (render_poll_chart(buckets))
            }
        }
    }
}

/// Renders `events`, which are sorted with the newest first.
fn render_timeline(server: &str, events: &[HistoryEvent]) -> Markup {
    if events.is_empty() {
        return render_empty_state("Each catalog, outage and alert will be here.");
    }
    html! {
        ol.card.timeline {
            @for (index, event) in events.iter().enumerate() {
                (render_timeline_item(server, event, &events[index + 1..]))
            }
        }
    }
}

fn render_timeline_item(
    server: &str,
    event: &HistoryEvent,
    older_events: &[HistoryEvent],
) -> Markup {
    let badge = if event.is_alert {
        render_status_badge("alert")
    } else {
        render_badge(event.class.as_ref().unwrap_or(&event.kind), &event.kind)
    };
    html! {
        li {
            (render_time(&event.time))
            span.badges { (badge) }
            div {
                (render_event_title(event, server))
                @if let Some(command) = format_diff_command(server, event, older_events) {
                    " " (render_command(&command))
                }
            }
        }
    }
}

/// For a change of the catalog, returns the command that compares it with the previous catalog.
fn format_diff_command(
    server: &str,
    event: &HistoryEvent,
    older_events: &[HistoryEvent],
) -> Option<String> {
    let new_digest = shorten_digest(get_catalog_digest(event)?);
    let old_digest = shorten_digest(older_events.iter().find_map(get_catalog_digest)?);
    Some(format_command(&[
        "history",
        server,
        &old_digest,
        &new_digest,
    ]))
}

/// Returns the digest to which the catalog changed, if `event` is such a change and not an alert.
fn get_catalog_digest(event: &HistoryEvent) -> Option<&str> {
    if event.is_alert {
        None
    } else {
        event.live_digest.as_deref()
    }
}
