//! Loads the views from the store and from the gateway's configuration.
//!
//! A *view* is the data of one dashboard page, and the *fleet* is all servers of the project. A
//! *revision* is an approved version of a server's catalog, a *consumer* is a named client, and a
//! *receipt* is the idempotency record of a call. A *rollout* moves traffic to a new release, in
//! stages whose conditions are *gates*.

use std::time::Duration;

use toolkeel_contract::{RevisionHistory, Section};
use toolkeel_gateway::{Gateway, find_endpoint_mismatch};
use toolkeel_monitor::{DeprecationStatus, HistoryEvent, PendingDrift, ServerState, ServerStatus};
use toolkeel_rollout::RolloutPhase;
use toolkeel_store::{
    ConsumerTotals, Error, Store,
    time::{compute_window_start, format_timestamp},
};

use super::{
    documents::{
        AlertsView, ConsumerRow, ConsumersView, DeprecationsView, FleetView, ReceiptRow,
        ReceiptsView, RevisionRow, RolloutRow, RolloutsView, ServerView,
    },
    time_series::{TimeRange, load_time_buckets},
};
use crate::query::{Query, STATE_PARAMETER};

/// A consumer is listed if it has called within this many days.
pub(crate) const CONSUMER_WINDOW_DAYS: u64 = 30;
const CONSUMER_WINDOW: Duration = Duration::from_hours(CONSUMER_WINDOW_DAYS * 24);
const MAX_CONSUMER_ROWS: i64 = 5_000;
const MAX_EVENTS: i64 = 100;

/// Loads the view for one request. Where a function takes an optional server, `None` means all.
pub(crate) struct ViewLoader<'a> {
    /// The source of the current configuration.
    pub gateway: &'a Gateway,
    /// The gateway's store.
    pub store: &'a Store,
    /// The parameters of the request.
    pub query: &'a Query,
}

impl ViewLoader<'_> {
    /// Loads the status of the servers that match the request's filters.
    pub async fn load_fleet(&self) -> Result<FleetView, Error> {
        let mut servers = ServerStatus::load_all(self.store, &self.gateway.project(), None).await?;
        // The counts are taken before filtering, because the page shows them as links to each
        // state.
        let count_servers = |state| {
            servers
                .iter()
                .filter(|status| status.state == state)
                .count()
        };
        let state_counts = ServerState::ALL
            .map(|state| (state, count_servers(state)))
            .into();

        let selected_state = self.query.get(STATE_PARAMETER);
        servers.retain(|status| {
            let owner = status.owner.as_deref().unwrap_or("");
            selected_state.is_none_or(|state| state == status.state.name())
                && self.query.matches_filter(&[&status.server, owner])
        });

        Ok(FleetView {
            is_store_failing: self.gateway.is_store_failing(),
            state_counts,
            servers,
            buckets: load_time_buckets(self.store, None, TimeRange::DAY).await?,
        })
    }

    /// Loads the view of the server `name`. Returns `None` if the project has no such server.
    pub async fn load_server(&self, name: &str) -> Result<Option<ServerView>, Error> {
        let server = Some(name);
        let history = self
            .gateway
            .get_server_config(name)
            .map(|config| config.history);
        let mut statuses =
            ServerStatus::load_all(self.store, &self.gateway.project(), server).await?;
        let Some(status) = statuses.pop() else {
            return Ok(None);
        };
        // *Drift* is a difference between the live catalog and the approved one. Its cached
        // findings stay in the store after it has ended, so they are read only while it lasts.
        let pending_drift = if status.drift.is_some() {
            PendingDrift::load(self.store, name).await?
        } else {
            PendingDrift::default()
        };

        Ok(Some(ServerView {
            status,
            pending_drift,
            revisions: history
                .as_deref()
                .map(list_active_revisions)
                .unwrap_or_default(),
            buckets: load_time_buckets(self.store, server, TimeRange::from_query(self.query))
                .await?,
            events: HistoryEvent::load_recent(self.store, server, MAX_EVENTS).await?,
            consumers: self.load_consumers(server).await?,
            deprecations: self.load_deprecations(server).await?,
            rollouts: self.load_rollouts(server).await?,
            receipts: self.load_receipts(server).await?,
        }))
    }

    /// Loads the consumers that have called within [`CONSUMER_WINDOW_DAYS`].
    pub async fn load_consumers(&self, server: Option<&str>) -> Result<ConsumersView, Error> {
        let since = compute_window_start(CONSUMER_WINDOW);
        let rows = self
            .store
            .list_consumer_totals(server, since, MAX_CONSUMER_ROWS)
            .await?;
        let consumers = rows
            .into_iter()
            .filter_map(|totals| self.build_consumer_row(totals));
        Ok(ConsumersView {
            consumers: consumers.collect(),
        })
    }

    /// Returns `None` if the gateway does not serve the server of `totals`.
    fn build_consumer_row(&self, totals: ConsumerTotals) -> Option<ConsumerRow> {
        let history = self.gateway.get_server_config(&totals.server)?.history;
        let revision_index = totals
            .revision
            .parse()
            .ok()
            .and_then(|digest| history.find_by_digest(digest));
        Some(ConsumerRow {
            consumer: totals.consumer,
            server: totals.server,
            revision: totals.revision,
            is_newest: revision_index == Some(history.newest_index()),
            calls: totals.call_count,
            errors: totals.error_count,
            last_call_at: format_timestamp(totals.last_call_at),
        })
    }

    /// Loads the deprecations of the servers that the gateway serves.
    pub async fn load_deprecations(&self, server: Option<&str>) -> Result<DeprecationsView, Error> {
        let mut deprecations = DeprecationStatus::load_all(self.store, server).await?;
        deprecations.retain(|status| self.gateway.get_server_config(&status.server).is_some());
        Ok(DeprecationsView { deprecations })
    }

    /// Loads the latest rollout of each server, with its gates and its next step.
    pub async fn load_rollouts(&self, server: Option<&str>) -> Result<RolloutsView, Error> {
        let project = self.gateway.project();
        let mut stored_rollouts = self.store.list_rollouts().await?;
        stored_rollouts.retain(|rollout| server.is_none_or(|server| server == rollout.server));
        stored_rollouts.sort_by_key(|rollout| rollout.state.phase != RolloutPhase::Active);

        let mut rollouts = Vec::new();
        for rollout in stored_rollouts {
            let status = self.store.load_rollout_status(rollout).await?;
            // This gateway cannot route the rollout if it resolves either release to another
            // endpoint than the rollout has recorded.
            let mismatch = find_endpoint_mismatch(
                &status.spec,
                &project,
                &status.rollout.server,
                self.gateway.secrets(),
            );
            rollouts.push(RolloutRow {
                rollout: status.to_document(mismatch),
                next_step: status.describe_next_step(mismatch),
            });
        }
        Ok(RolloutsView { rollouts })
    }

    /// Loads the receipts whose outcome is unknown.
    pub async fn load_receipts(&self, server: Option<&str>) -> Result<ReceiptsView, Error> {
        // Their calls may or may not have run. `false` includes those that an alert has reported.
        let records = self.store.list_unknown_receipts(false).await?;
        let receipts = records
            .into_iter()
            .filter(|record| server.is_none_or(|server| server == record.server))
            .map(|record| ReceiptRow {
                id: record.id,
                time: format_timestamp(record.started_at),
                server: record.server,
                tool: record.request.original_call.tool,
                consumer: record.request.consumer,
            })
            .collect();
        Ok(ReceiptsView { receipts })
    }

    /// Loads the latest alerts of all servers.
    pub async fn load_alerts(&self) -> Result<AlertsView, Error> {
        Ok(AlertsView {
            alerts: HistoryEvent::load_recent(self.store, None, MAX_EVENTS).await?,
            webhook_count: self.gateway.project().alerts.len(),
        })
    }
}

/// Lists the revisions that are not retired, newest first.
fn list_active_revisions(history: &RevisionHistory) -> Vec<RevisionRow> {
    let newest_first = history.revisions().iter().rev();
    newest_first
        .filter(|revision| !revision.is_retired)
        .map(|revision| RevisionRow {
            surface_digest: revision.digests.surface.to_string(),
            contract_digest: revision.digests.contract.to_string(),
            tool_count: revision.catalog.to_parsed().entries(Section::Tools).len(),
        })
        .collect()
}
