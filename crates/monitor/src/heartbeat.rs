//! Registers this *replica* (gateway process) in the store, and reads which other replicas are
//! alive, so that they can divide the polling of the servers among them. Only a PostgreSQL store is
//! shared by replicas, so nothing is sent for SQLite.

use std::{rc::Rc, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;
use toolkeel_store::time::compute_deadline;

use crate::context::MonitorContext;

const HEARTBEATS_PER_POLL_INTERVAL: u32 = 4;
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A replica counts as dead after it has missed this many heartbeats.
const MAX_MISSED_HEARTBEATS: u32 = 3;

/// Sends heartbeats until the task is aborted.
pub(crate) async fn run_heartbeat_loop(context: Rc<MonitorContext>) {
    while context.gateway.store_config.is_postgres() {
        let poll_interval = context.gateway.project().gateway.monitoring.interval;
        let heartbeat_interval = (poll_interval / HEARTBEATS_PER_POLL_INTERVAL)
            .clamp(MIN_HEARTBEAT_INTERVAL, MAX_HEARTBEAT_INTERVAL);
        // The stored heartbeat expires by itself, so a crashed replica need not deregister.
        let lifetime = heartbeat_interval * MAX_MISSED_HEARTBEATS;
        send_heartbeat(&context, compute_deadline(lifetime)).await;
        sleep(heartbeat_interval).await;
    }
}

/// Expires this replica's heartbeat, so that the others take over its servers.
pub(crate) async fn deregister_replica(context: &MonitorContext) {
    if context.gateway.store_config.is_postgres() {
        send_heartbeat(context, Timestamp::UNIX_EPOCH).await;
    }
}

async fn send_heartbeat(context: &MonitorContext, expires_at: Timestamp) {
    let gateway = &context.gateway;
    // Only replicas with the same digest of server names are peers.
    let fleet_digest = context.replicas.fleet_digest();
    let peer_ids = context
        .run_store_operation(async {
            let store = gateway.open_store().await?;
            store
                .send_heartbeat(gateway.instance_id(), &fleet_digest, expires_at)
                .await
        })
        .await;
    // While the store is unavailable, this replica has no peers and polls every server.
    context.replicas.set_peers(peer_ids.unwrap_or_default());
}
