//! Writes the monitor's records and the outbox to a temporary SQLite store, and reads them back.
//!
//! The *monitor* periodically *polls* each server for its *catalog* of tools and prompts. The
//! *outbox* queues alerts for webhooks, and a *delivery* is one leased message. *Replicas* are
//! gateways that share the store, and those with the same *fleet* (set of servers) are peers.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::round_trips::Fixture;
use crate::{
    DeliveryResult, EncodedCatalog, Event, OutboxMessage, PendingDeliveries, PollRecord,
    VersionedState,
};

/// Builds an event with one webhook message. Having a `subject` is what makes it an alert.
fn build_alert() -> Event {
    Event {
        id: "alert".into(),
        server: "crm".into(),
        subject: Some("subject".into()),
        payload: json!({"kind": "down"}),
        messages: vec![OutboxMessage {
            target: "webhook".into(),
            body: "body".into(),
        }],
    }
}

#[tokio::test]
async fn recorded_poll_stores_its_state_catalog_and_events() {
    let Fixture { store, .. } = &Fixture::new().await;
    // Version 0 means that the server has no stored state yet.
    let poll = PollRecord {
        server: "crm",
        expected_version: 0,
        state: &json!("state"),
        latency: Some(Duration::from_micros(5)),
        catalog: Some(EncodedCatalog {
            digest: "digest".into(),
            json: "{}".into(),
        }),
        events: vec![build_alert()],
    };
    assert!(store.record_poll(&poll).await.unwrap());

    assert_eq!(
        store.get_monitor_state::<Value>("crm").await.unwrap(),
        VersionedState {
            version: 1,
            state: json!("state")
        }
    );
    assert_eq!(
        store.list_monitor_states::<Value>().await.unwrap()["crm"],
        "state"
    );
    assert_eq!(
        store.list_catalogs("crm").await.unwrap()[0].digest,
        "digest"
    );
    assert_eq!(store.get_catalog("crm", "digest").await.unwrap(), json!({}));
    assert_eq!(
        store.list_events(Some("crm"), 10).await.unwrap()[0].pending_deliveries,
        1
    );
}

#[tokio::test]
async fn saved_summary_is_listed_under_its_server() {
    let Fixture { store, .. } = &Fixture::new().await;
    store.save_summary("crm", "topic", &7).await.unwrap();
    assert_eq!(
        store.list_summaries::<i64>(None, "topic").await.unwrap()["crm"],
        7
    );
}

#[tokio::test]
async fn heartbeat_returns_the_other_live_replicas() {
    let Fixture { store, .. } = &Fixture::new().await;
    store
        .send_heartbeat("first", "fleet", Timestamp::MAX)
        .await
        .unwrap();
    assert_eq!(
        store
            .send_heartbeat("second", "fleet", Timestamp::MAX)
            .await
            .unwrap(),
        ["first"]
    );
}

#[tokio::test]
async fn abandoned_delivery_is_counted_as_failed() {
    let Fixture { store, .. } = &Fixture::new().await;
    store
        .insert_alert(&build_alert(), Duration::ZERO, &[])
        .await
        .unwrap();
    assert_eq!(
        store.count_pending_deliveries().await.unwrap(),
        [PendingDeliveries {
            target: "webhook".into(),
            message_count: 1
        }]
    );

    // The lease never expires. `list_events(None, 10)` then lists up to 10 alerts of all servers.
    let delivery = store
        .claim_delivery("webhook", Timestamp::MAX)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(delivery.message.body, "body");
    store
        .update_delivery(&delivery, DeliveryResult::Failed)
        .await
        .unwrap();
    assert_eq!(
        store.list_events(None, 10).await.unwrap()[0].failed_deliveries,
        1
    );
}
