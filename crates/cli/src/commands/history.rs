//! `toolkeel history`: shows what the monitor has recorded, or compares two recorded catalogs.
//!
//! The *monitor* runs inside `toolkeel serve`, and polls each server's *catalog* (its tools,
//! prompts and resource templates). The *lock* holds the approved catalog.

use clap::Args;
use serde::Serialize;
use toolkeel_contract::ChangeClass;
use toolkeel_monitor::HistoryEvent;
use toolkeel_report::format_table;
use toolkeel_store::time::format_timestamp;
use toolkeel_workflow::{
    Context,
    diff::{DiffOptions, diff_sources},
    monitoring::{HistoryReport, load_history},
};

use crate::{
    arguments::{Format, FormatArgs},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    output::OutputArgs,
    text::shorten_digest,
};

const TABLE_HEADINGS: [&str; 5] = ["TIME", "SERVER", "EVENT", "CATALOG", ""];

/// The arguments of `toolkeel history`.
#[derive(Args)]
#[command(
    after_help = "A CATALOG is a prefix of a catalog's digest. Any command that takes a \
    SOURCE also takes history:SERVER:CATALOG."
)]
pub struct Arguments {
    /// The server whose events to show [default: only the alerts, of all servers]
    server: Option<String>,
    /// Two catalogs to compare, or one to compare with the lock
    #[arg(value_name = "CATALOG", num_args = ..=2)]
    catalogs: Vec<String>,
    /// The maximum number of events to show. The latest are kept
    #[arg(long, default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct HistoryDocument<'a> {
    format: u8,
    events: &'a [HistoryEvent],
    catalogs: Vec<CatalogJson<'a>>,
}

#[derive(Serialize)]
struct CatalogJson<'a> {
    digest: &'a str,
    first_seen: String,
}

/// Prints the events, or the diff if any catalog is named.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let server = arguments.server.as_deref();
    let format = arguments.output.format;
    if let Some((old_source, new_source)) =
        build_diff_sources(server.unwrap_or(""), &arguments.catalogs)
    {
        let options = DiffOptions {
            old_source: &old_source,
            new_source: &new_source,
            // This is the default threshold of `toolkeel diff`.
            fail_on: ChangeClass::Suspicious,
            server: None,
        };
        return OutputArgs::from(format).write_report(diff_sources(context, &options)?, console);
    }

    let report = load_history(context, server, arguments.limit)?;
    match format {
        Format::Text => console.print_text(&format_events(&report.events, server))?,
        Format::Json => console.print_json(&build_document(&report))?,
    }
    Ok(ExitStatus::Passed)
}

/// Returns the old and the new source to compare, or `None` if `prefixes` is empty.
fn build_diff_sources(server: &str, prefixes: &[String]) -> Option<(String, String)> {
    let to_source = |prefix: &String| format!("history:{server}:{prefix}");
    match prefixes {
        [] => None,
        [old, new] => Some((to_source(old), to_source(new))),
        [.., new] => Some((format!("lock:{server}"), to_source(new))),
    }
}

fn build_document(report: &HistoryReport) -> HistoryDocument<'_> {
    let catalogs = report.catalogs.iter().map(|catalog| CatalogJson {
        digest: &catalog.digest,
        first_seen: format_timestamp(catalog.first_seen_at),
    });
    HistoryDocument {
        format: JSON_FORMAT_VERSION,
        events: &report.events,
        catalogs: catalogs.collect(),
    }
}

fn format_events(events: &[HistoryEvent], server: Option<&str>) -> String {
    if !events.is_empty() {
        format_table(TABLE_HEADINGS, events.iter().map(format_row))
    } else if server.is_none() {
        "There has been no alert. `toolkeel history SERVER` has each catalog and outage.\n"
            .to_owned()
    } else {
        "Nothing is recorded. The monitor runs inside `toolkeel serve`.\n".to_owned()
    }
}

fn format_row(event: &HistoryEvent) -> [String; 5] {
    let kind = if event.is_alert {
        format!("alert: {}", event.kind)
    } else {
        event.kind.clone()
    };
    // The server has its own column, so its name is removed from the title.
    let title = event.title.trim_prefix(&format!("{}: ", event.server));
    // These count the webhooks that have yet to receive the alert, and those for which delivery was
    // abandoned.
    let delivery_suffix = match (event.pending_deliveries, event.failed_deliveries) {
        (0, 0) => "",
        (0, _) => " (undeliverable)",
        _ => " (not delivered yet)",
    };
    [
        event.time.clone(),
        event.server.clone(),
        kind,
        event
            .live_digest
            .as_deref()
            .and_then(shorten_digest)
            .unwrap_or_default(),
        format!("{title}{delivery_suffix}"),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_catalog_is_compared_with_the_lock() {
        let (old, new) = build_diff_sources("crm", &["abcdef".to_owned()]).unwrap();
        assert_eq!([old, new], ["lock:crm", "history:crm:abcdef"]);
    }

    #[test]
    fn two_catalogs_are_compared_in_their_order() {
        let (old, new) =
            build_diff_sources("crm", &["abcdef".to_owned(), "012345".to_owned()]).unwrap();
        assert_eq!([old, new], ["history:crm:abcdef", "history:crm:012345"]);
    }
}
