//! `status`, `history` and `log`: read what the monitor and the gateways have written to the store.
//! None of them contacts a server.
//!
//! The *store* is the database of the *gateways*, which proxy and log calls. The *monitor* polls
//! each server for *drift*: a difference between its catalog and the approved one in the lock.

use std::time::Duration;

use toolkeel_monitor::{HistoryEvent, PendingDrift, ServerStatus};
use toolkeel_store::{CallLogRow, DriftRecord, LogGap, StoredCatalog, time::compute_window_start};

use crate::{context::Context, error::Error, store::with_store};

/// The state of one server at the monitor's last poll.
pub struct ServerReport {
    /// Its state and latency, and a summary of any drift.
    pub status: ServerStatus,
    /// The findings that wait for approval. It is empty unless they were requested.
    pub pending_drift: PendingDrift,
}

/// Returns the state of `server`, or of every server, with its findings if `includes_findings`.
pub fn load_server_reports(
    context: &Context,
    server: Option<&str>,
    includes_findings: bool,
) -> Result<Vec<ServerReport>, Error> {
    let project = context.load_project()?;
    if let Some(server) = server {
        project.get_server(server)?;
    }
    with_store(context, async |store| {
        let mut reports = Vec::new();
        for status in ServerStatus::load_all(store, &project, server).await? {
            let pending_drift = if includes_findings && status.drift.is_some() {
                PendingDrift::load(store, &status.server).await?
            } else {
                PendingDrift::default()
            };
            reports.push(ServerReport {
                status,
                pending_drift,
            });
        }
        Ok(reports)
    })
}

/// The result of [`load_history`].
pub struct HistoryReport {
    /// The events, the oldest first.
    pub events: Vec<HistoryEvent>,
    /// The catalogs that the monitor has stored for the server. It is empty if none was named.
    pub catalogs: Vec<StoredCatalog>,
}

/// Returns the latest `limit` events of `server`, or the latest alerts of every server.
pub fn load_history(
    context: &Context,
    server: Option<&str>,
    limit: u32,
) -> Result<HistoryReport, Error> {
    let mut report = with_store(context, async |store| {
        Ok(HistoryReport {
            events: HistoryEvent::load_recent(store, server, limit.into()).await?,
            // The empty name matches no server.
            catalogs: store.list_catalogs(server.unwrap_or("")).await?,
        })
    })?;
    if report.events.is_empty() {
        ensure_server_is_configured(context, server)?;
    }
    report.events.reverse();
    Ok(report)
}

/// The result of [`load_call_log`].
pub struct CallLogReport {
    /// The calls. Similar calls within one second share a row.
    pub calls: Vec<CallLogRow>,
    /// The periods in which calls were served and not logged.
    pub gaps: Vec<LogGap>,
    /// The differences from the lock that gateways have detected.
    pub drift: Vec<DriftRecord>,
}

/// Returns the log of `server`, or of every server, in the most recent `window`. It has at most
/// `limit` rows of calls, which are the latest.
pub fn load_call_log(
    context: &Context,
    server: Option<&str>,
    window: Duration,
    limit: u32,
) -> Result<CallLogReport, Error> {
    let since = compute_window_start(window);
    let report = with_store(context, async |store| {
        Ok(CallLogReport {
            calls: store.list_calls(server, since, limit.into()).await?,
            gaps: store.list_gaps(server, since).await?,
            drift: store.list_drift(server, since).await?,
        })
    })?;
    if report.calls.is_empty() && report.drift.is_empty() {
        ensure_server_is_configured(context, server)?;
    }
    Ok(report)
}

/// Fails for a misspelled `server`. It is called only if the store has nothing under that name, so
/// that the records of a removed server can still be read.
fn ensure_server_is_configured(context: &Context, server: Option<&str>) -> Result<(), Error> {
    if let Some(server) = server {
        context.load_project()?.get_server(server)?;
    }
    Ok(())
}
