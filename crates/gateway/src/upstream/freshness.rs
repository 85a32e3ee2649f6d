//! Keeps a write from being sent to an HTTP upstream on the basis of an old drift check.
//!
//! An HTTP server can be redeployed without the connection closing. A stdio server cannot, because
//! it is a process that the gateway started.
//!
//! A *write* is a call that is not known to be read-only. A *drift check* compares the live catalog
//! of the *upstream* (the proxied server) with the approved one.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    time::{Duration, Instant},
};

use tokio::time::sleep_until;
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_policy::CallError;

use super::{Freshness, Upstream, UpstreamConnection};
use crate::{drift::DriftReport, revisions::RevisionPolicy};

/// The maximum age of the check on which a write is sent, unless the server's `ttlMs` is longer.
const MAX_CHECK_AGE: Duration = Duration::from_secs(2);
/// Writes that are closer together than this count as steady traffic.
const STEADY_TRAFFIC_GAP: Duration = Duration::from_secs(5);
/// A check is renewed after this fraction of its lifetime, so that writes do not wait for it.
const REFRESH_AHEAD_FRACTION: f32 = 0.6;

/// The state of the background task that renews drift checks during steady write traffic.
#[derive(Default)]
pub(super) struct RefreshAhead {
    last_write_at: Cell<Option<Instant>>,
    task: RefCell<Option<AbortOnDropHandle>>,
}

impl RefreshAhead {
    fn has_recent_write(&self) -> bool {
        self.last_write_at
            .get()
            .is_some_and(|written_at| written_at.elapsed() < STEADY_TRAFFIC_GAP)
    }

    fn is_running(&self) -> bool {
        self.task
            .borrow()
            .as_ref()
            .is_some_and(|task| !task.is_finished())
    }
}

impl UpstreamConnection {
    fn get_max_check_age(&self) -> Duration {
        MAX_CHECK_AGE.max(self.transport.tools_ttl())
    }

    fn get_next_refresh_time(&self) -> Option<Instant> {
        self.get_last_check_start()?
            .checked_add(self.get_max_check_age().mul_f32(REFRESH_AHEAD_FRACTION))
    }

    /// Returns a report that is recent enough for a write, and waits for a new check if necessary.
    pub async fn get_drift_report_for_write(
        self: &Rc<Self>,
        upstream: &Upstream,
        policy: &RevisionPolicy,
    ) -> Result<Rc<DriftReport>, CallError> {
        if self.is_process() {
            return self
                .get_drift_report(upstream, policy, Freshness::AnyValid)
                .await;
        }
        let now = Instant::now();
        let refresh_ahead = &self.refresh_ahead;
        if refresh_ahead.has_recent_write() && !refresh_ahead.is_running() {
            let task = AbortOnDropHandle::spawn(refresh_ahead_of_writes(Rc::downgrade(self)));
            refresh_ahead.task.replace(Some(task));
        }
        refresh_ahead.last_write_at.set(Some(now));

        let earliest_start = now.checked_sub(self.get_max_check_age());
        let freshness = earliest_start.map_or(Freshness::AnyValid, Freshness::StartedAfter);
        self.get_drift_report(upstream, policy, freshness).await
    }
}

/// Renews the connection's check before it expires, until the writes stop or a check fails.
async fn refresh_ahead_of_writes(connection: Weak<UpstreamConnection>) {
    while let Some(refresh_at) = connection
        .upgrade()
        .and_then(|connection| connection.get_next_refresh_time())
    {
        sleep_until(refresh_at.into()).await;
        let Some(connection) = connection
            .upgrade()
            .filter(|connection| connection.refresh_ahead.has_recent_write())
        else {
            return;
        };
        let Some(upstream) = connection.upstream.upgrade() else {
            return;
        };
        let Some(policy) = upstream
            .find_policy_by_endpoint(connection.endpoint_id())
            .filter(|policy| connection.matches_config(policy))
        else {
            return;
        };
        if connection
            .refresh_report(&upstream, &policy, Freshness::StartedAfter(refresh_at))
            .await
            .is_err()
        {
            return;
        }
    }
}
