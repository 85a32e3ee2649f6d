//! Tests of the monitor's records in the store: poll results, summaries, replica heartbeats and the
//! outbox of alerts.
//!
//! The *monitor* polls servers for changes of their catalogs. The *outbox* holds the alert messages
//! that await delivery. Each test gets two connections to one database, `store` and `replica`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::try_join;
use toolkeel_store::{
    DeliveryResult, EncodedCatalog, PendingDeliveries, PollRecord, VersionedState,
};

use super::{build_event, run_on_both_databases};

#[test]
fn exactly_one_of_two_concurrent_polls_is_recorded_with_its_alerts() {
    run_on_both_databases(async |store, replica| {
        // A poll is recorded only if the stored state is still at `expected_version`.
        for expected_version in 0..3 {
            let [first_poll, second_poll] = ["one", "other"].map(|name| PollRecord {
                server: "s",
                expected_version,
                state: &"seen",
                latency: Some(Duration::from_micros(5)),
                catalog: Some(EncodedCatalog {
                    digest: "d".into(),
                    json: "{}".into(),
                }),
                events: vec![build_event(
                    &format!("{name} {expected_version}"),
                    Some("watch"),
                )],
            });
            let (is_first_recorded, is_second_recorded) = try_join!(
                store.record_poll(&first_poll),
                replica.record_poll(&second_poll)
            )
            .unwrap();
            assert_ne!(is_first_recorded, is_second_recorded);
        }

        assert_eq!(
            store.get_monitor_state::<String>("s").await.unwrap(),
            VersionedState {
                version: 3,
                state: "seen".into()
            }
        );
        assert_eq!(
            store.list_monitor_states::<String>().await.unwrap().len(),
            1
        );
        assert_eq!(
            store.count_pending_deliveries().await.unwrap(),
            [PendingDeliveries {
                target: "hook".into(),
                message_count: 3
            }]
        );
        assert_eq!(store.list_catalogs("s").await.unwrap().len(), 1);
        assert_eq!(store.get_catalog("s", "d").await.unwrap(), json!({}));
    });
}

#[test]
fn saving_a_summary_replaces_the_previous_one() {
    run_on_both_databases(async |store, replica| {
        for summary in [1, 2] {
            store.save_summary("s", "topic", &summary).await.unwrap();
        }
        let summaries = replica
            .list_summaries::<Value>(None, "topic")
            .await
            .unwrap();
        assert_eq!(summaries["s"], 2);
    });
}

/// A *fleet* is the gateway replicas that have the same set of servers. The arguments of
/// `send_heartbeat` are the replica's id, its fleet, and the time until which it counts as alive.
#[test]
fn heartbeat_returns_the_other_live_replicas_of_the_same_fleet() {
    run_on_both_databases(async |store, replica| {
        store
            .send_heartbeat("one", "fleet", Timestamp::MAX)
            .await
            .unwrap();
        store
            .send_heartbeat("dead", "fleet", Timestamp::UNIX_EPOCH)
            .await
            .unwrap();
        store
            .send_heartbeat("elsewhere", "another", Timestamp::MAX)
            .await
            .unwrap();

        let live_replicas = replica
            .send_heartbeat("other", "fleet", Timestamp::MAX)
            .await
            .unwrap();
        assert_eq!(live_replicas, ["one"]);
    });
}

#[test]
fn outbox_deduplicates_alerts_and_leases_each_message_to_one_sender_in_order() {
    run_on_both_databases(async |store, replica| {
        let first_alert = build_event("1", Some("subject"));
        let (is_first_inserted, is_second_inserted) = try_join!(
            store.insert_alert(&first_alert, Duration::ZERO, &[]),
            replica.insert_alert(&first_alert, Duration::ZERO, &[])
        )
        .unwrap();
        assert_ne!(is_first_inserted, is_second_inserted);

        // Within the cooldown of 60 seconds, only an alert on the same subject is dropped.
        let insert_event = async |id, subject, cooldown_seconds| {
            store
                .insert_alert(
                    &build_event(id, subject),
                    Duration::from_secs(cooldown_seconds),
                    &[],
                )
                .await
                .unwrap()
        };
        assert!(!insert_event("quiet", Some("subject"), 60).await);
        assert!(insert_event("2", Some("another"), 60).await);
        assert!(insert_event("history", None, 0).await);

        // One sender gets the first message and fails. The retry precedes the second message.
        let (first_lease, second_lease) = try_join!(
            store.claim_delivery("hook", Timestamp::MAX),
            replica.claim_delivery("hook", Timestamp::MAX)
        )
        .unwrap();
        let delivery = first_lease.xor(second_lease).unwrap();
        store
            .update_delivery(&delivery, DeliveryResult::RetryAt(Timestamp::UNIX_EPOCH))
            .await
            .unwrap();
        let retry = replica
            .claim_delivery("hook", Timestamp::MAX)
            .await
            .unwrap()
            .unwrap();
        assert_eq!(&*retry.message.body, "1");
        assert_eq!(retry.attempt_count, 2);
        replica
            .update_delivery(&retry, DeliveryResult::Delivered)
            .await
            .unwrap();

        store
            // This marks the remaining message, `2`, as failed.
            .abandon_deliveries("hook", Timestamp::MAX)
            .await
            .unwrap();
        // Without a server, only alerts are listed, so the event `history` is omitted.
        let events = store.list_events(None, 10).await.unwrap();
        let mut delivery_counts: Vec<_> = events
            .iter()
            .map(|event| {
                (
                    event.payload.to_string(),
                    event.pending_deliveries,
                    event.failed_deliveries,
                )
            })
            .collect();
        delivery_counts.sort();
        assert_eq!(
            delivery_counts,
            [(r#""1""#.into(), 0, 0), (r#""2""#.into(), 0, 1)]
        );
        assert_eq!(store.list_events(Some("s"), 10).await.unwrap().len(), 3);
    });
}
