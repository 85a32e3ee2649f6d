//! The gauges for Prometheus, which are computed at each scrape from the gateway, the monitor's
//! records and the store. The values of every label come from the lock or from toolkeel, so no
//! client can add a time series.
//!
//! The *monitor* periodically polls each server's catalog, and compares it with the *lock*, the
//! file of approved catalogs. A difference is *drift*, each change in it is a *finding*, and a
//! finding's *class* is its severity. *Replicas* are gateways that share one store.

use std::time::Duration;

use prometheus::{Error, GaugeVec, Opts, Registry, TextEncoder};
use tokio::time::timeout;
use toolkeel_gateway::Gateway;
use toolkeel_monitor::{ServerState, ServerStatus};
use toolkeel_telemetry::Telemetry;

/// This is well below the usual scrape timeout, so that the counters are still scraped while the
/// store is unavailable.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
const MILLIS_PER_SECOND: f64 = 1_000.0;

/// Returns the gauges and the counters of `telemetry` in the text format of Prometheus. The gauges
/// from the store are omitted while it is unavailable.
pub(crate) async fn render_metrics(telemetry: &Telemetry, gateway: &Gateway) -> String {
    let load_result = timeout(STORE_TIMEOUT, StoreMetrics::load(gateway)).await;
    let store_metrics = load_result.ok().and_then(Result::ok);
    encode_metrics(telemetry, gateway, store_metrics).unwrap_or_default()
}

fn encode_metrics(
    telemetry: &Telemetry,
    gateway: &Gateway,
    store_metrics: Option<StoreMetrics>,
) -> Result<String, Error> {
    let registry = telemetry.build_registry()?;
    register_gauges(
        &registry,
        "build_info",
        "The version of this replica.",
        &["version"],
    )?
    .with_label_values(&[env!("CARGO_PKG_VERSION")])
    .set(1.0);
    register_value(
        &registry,
        "requests_in_flight",
        "Requests in flight on this replica.",
        gateway.in_flight_requests() as f64,
    )?;
    let is_store_up = store_metrics.is_some() && !gateway.is_store_failing();
    register_value(
        &registry,
        "store_up",
        "Whether the store can be read, and written by the monitor.",
        is_store_up.into(),
    )?;

    if let Some(store_metrics) = store_metrics {
        store_metrics.register_totals(&registry)?;
        store_metrics.register_servers(&registry)?;
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

/// The values that come from the store, which are the same for every replica.
struct StoreMetrics {
    servers: Vec<ServerStatus>,
    pending_alert_count: i64,
    unknown_receipt_count: usize,
}

impl StoreMetrics {
    async fn load(gateway: &Gateway) -> Result<Self, toolkeel_store::Error> {
        let store = gateway.open_store().await?;
        let servers = ServerStatus::load_all(store, &gateway.project(), None).await?;
        let pending_counts = store.count_pending_deliveries().await?;
        Ok(Self {
            servers,
            pending_alert_count: pending_counts
                .iter()
                .map(|pending| pending.message_count)
                .sum(),
            // A receipt is an idempotency record. `false` includes those that an alert has
            // reported.
            unknown_receipt_count: store.list_unknown_receipts(false).await?.len(),
        })
    }

    fn register_totals(&self, registry: &Registry) -> Result<(), Error> {
        register_value(
            registry,
            "alerts_waiting",
            "Alerts that have not been delivered to a webhook yet.",
            self.pending_alert_count as f64,
        )?;
        register_value(
            registry,
            "receipts_unknown",
            "Writes with an unknown outcome, which an operator must resolve.",
            self.unknown_receipt_count as f64,
        )?;

        let state_counts =
            register_gauges(registry, "servers", "Servers in each state.", &["state"])?;
        for state in ServerState::ALL {
            let server_count = self
                .servers
                .iter()
                .filter(|status| status.state == state)
                .count();
            state_counts
                .with_label_values(&[state.name()])
                .set(server_count as f64);
        }
        Ok(())
    }

    /// Registers the gauges of each server, except for those that are *unchecked*: monitoring is
    /// disabled, there is no recent poll, or a single poll has failed, so the state is not known.
    fn register_servers(&self, registry: &Registry) -> Result<(), Error> {
        let availability = register_gauges(
            registry,
            "server_up",
            "Whether the server responded to the monitor's last poll.",
            &["server"],
        )?;
        let finding_counts = register_gauges(
            registry,
            "server_drift_findings",
            "Findings against the lock, with their highest class.",
            &["server", "class"],
        )?;
        let poll_durations = register_gauges(
            registry,
            "server_list_duration_seconds",
            "Duration of the list requests of the monitor's last poll.",
            &["server"],
        )?;

        for status in self
            .servers
            .iter()
            .filter(|status| status.state != ServerState::Unchecked)
        {
            let server = status.server.as_str();
            availability
                .with_label_values(&[server])
                .set((status.state != ServerState::Down).into());

            let (class, finding_count) = match &status.drift {
                Some(drift) => (drift.class_name.as_str(), drift.finding_count),
                None => ("none", 0),
            };
            finding_counts
                .with_label_values(&[server, class])
                .set(finding_count as f64);

            if let Some(millis) = status.latency_ms {
                poll_durations
                    .with_label_values(&[server])
                    .set(millis / MILLIS_PER_SECOND);
            }
        }
        Ok(())
    }
}

/// Registers a family of gauges with `labels`, and returns it so that its values can be set.
fn register_gauges(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> Result<GaugeVec, Error> {
    let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
    registry.register(Box::new(gauges.clone()))?;
    Ok(gauges)
}

/// Registers a gauge without labels that has `value`.
fn register_value(registry: &Registry, name: &str, help: &str, value: f64) -> Result<(), Error> {
    register_gauges(registry, name, help, &[])?
        .with_label_values::<&str>(&[])
        .set(value);
    Ok(())
}
