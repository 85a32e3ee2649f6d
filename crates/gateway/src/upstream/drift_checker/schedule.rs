//! The background task that runs a connection's periodic and notification-driven drift checks.
//!
//! A *drift check* compares the server's live catalog with the approved one. The *monitor* polls
//! servers on connections of its own, which have no clients to notify.

use std::rc::{Rc, Weak};

use tokio::{sync::Notify, time::timeout};
use toolkeel_contract::Section;

use super::Freshness;
use crate::{
    revisions::RevisionPolicy,
    session::SessionKind,
    upstream::{Upstream, UpstreamConnection},
};

/// After this many intervals without a call, periodic checks stop, and the next call runs one.
const MAX_IDLE_INTERVALS: u32 = 10;

/// Checks the catalog at each interval and after each `list_changed`, and then notifies the
/// clients of the lists that have changed. It ends when the connection closes.
pub(crate) async fn run_drift_check_loop(
    connection: Weak<UpstreamConnection>,
    list_changed: Rc<Notify>,
) {
    // The loop must not keep the connection alive while it waits.
    let upgrade_references = || {
        let connection = connection
            .upgrade()
            .filter(|connection| connection.is_open())?;
        Some((connection.upstream.upgrade()?, connection))
    };
    let get_interval = || {
        upgrade_references()
            .map(|(upstream, _)| upstream.newest_policy().server().monitoring.interval)
    };
    while let Some(interval) = get_interval() {
        let is_periodic = timeout(interval, list_changed.notified()).await.is_err();
        let Some((upstream, connection)) = upgrade_references() else {
            return;
        };
        let Some(policy) = upstream.find_policy_by_endpoint(connection.endpoint_id()) else {
            return;
        };
        if connection.drift_checker.session_kind != SessionKind::Monitor {
            check_and_notify_clients(&upstream, &connection, &policy, is_periodic).await;
        } else if !is_periodic {
            // The monitor schedules its own checks.
            upstream.catalog_changed.notify_one();
        }
    }
}

async fn check_and_notify_clients(
    upstream: &Upstream,
    connection: &Rc<UpstreamConnection>,
    policy: &RevisionPolicy,
    is_periodic: bool,
) {
    let checker = &connection.drift_checker;
    if is_periodic {
        checker
            .idle_interval_count
            .update(|count| count.saturating_add(1));
    }
    let list_changes = checker.pending_list_changes.take();
    let is_idle = is_periodic && checker.idle_interval_count.get() > MAX_IDLE_INTERVALS;
    if is_idle || !connection.matches_config(policy) {
        connection.invalidate_drift_check();
    } else {
        // A notification has already invalidated the cached report if the server's lists changed.
        let freshness = if is_periodic {
            Freshness::Recompute
        } else {
            Freshness::AnyValid
        };
        // If this fails, the next call tries again and reports the error.
        let _ = connection.refresh_report(upstream, policy, freshness).await;
    }

    for session in upstream.list_sessions() {
        if !session.uses_connection(connection) {
            continue;
        }
        for section in Section::ALL {
            if list_changes[section as usize] {
                session.notify_list_changed(section);
            }
        }
    }
}
