//! Tests of the store's call log and of its rollups, the pre-aggregated call statistics.
//!
//! A *consumer* is a named client, and a *gap* is a period for which the log is incomplete. Each
//! test gets two connections to one database, `store` and `replica`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::try_join;
use toolkeel_policy::{CallStatus, ErrorCode};
use toolkeel_store::{
    CallDimensions, CallGroup, CallRateCounts, ConsumerCallRates, ConsumerRevision, CoverageStart,
    DriftRecord, GatewayInstance, LatencyBucket, LatencyCount, LogBatch, LogGap, PeriodTotals,
    Recording, Store,
    time::{floor_to_period, get_current_second},
};

use super::run_on_both_databases;

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const LATENCY: Duration = Duration::from_micros(1_024);

fn build_dimensions(consumer: &str, status: CallStatus) -> CallDimensions {
    CallDimensions {
        server: "s".into(),
        consumer: consumer.into(),
        key_id: None,
        method: "tools/call".into(),
        name: "t".into(),
        revision: "r".into(),
        upstream_revision: "r".into(),
        is_retry: false,
        status: status.into(),
        arguments: json!({"defaulted": ["/limit"]}),
    }
}

/// Builds a batch with one record of each kind, and ten calls of 1,024 µs each. Consumer `a` has 5
/// successful calls an hour before `now` and 3 at `now`. Consumer `b` has 2 rejected ones at `now`.
fn build_batch(now: Timestamp) -> LogBatch {
    let build_bucket = |time, call_count: u32| LatencyBucket {
        time,
        call_count: call_count.into(),
        total_latency: LATENCY * call_count,
    };
    LogBatch {
        calls: vec![
            CallGroup {
                dimensions: build_dimensions("a", CallStatus::Ok),
                buckets: vec![build_bucket(now - HOUR, 5), build_bucket(now, 3)],
            },
            CallGroup {
                dimensions: build_dimensions("b", CallStatus::Rejected(ErrorCode::Forbidden)),
                buckets: vec![build_bucket(now, 2)],
            },
        ],
        gap: Some(LogGap {
            started_at: now,
            ended_at: Some(now),
            call_count: Some(7),
        }),
        drift: vec![DriftRecord {
            server: "s".into(),
            revision: "r".into(),
            live_digest: "l".into(),
            observed_at: now,
            findings: json!([]),
        }],
        consumer_revisions: vec![ConsumerRevision {
            server: "s".into(),
            consumer: "a".into(),
            revision: "r".into(),
            first_revision: "r".into(),
            first_seen_at: Timestamp::constant(1, 0),
            last_seen_at: now,
        }],
        recordings: vec![Recording {
            id: "r".into(),
            server: "s".into(),
            ..Recording::default()
        }],
        new_servers: vec![CoverageStart {
            server: "s".into(),
            started_at: now,
        }],
    }
}

/// Asserts the records of two copies of the batch: calls and gaps add up, and the others merge.
async fn assert_log_records(store: &Store, now: Timestamp) {
    let snapshot = store.get_usage_snapshot("s", now - DAY).await.unwrap();
    assert_eq!(
        snapshot.usage.iter().map(|row| row.call_count).sum::<u64>(),
        20
    );
    assert_eq!(snapshot.gaps.len(), 2);
    assert_eq!(snapshot.coverage_started_at, Some(now - HOUR));

    // Each copy has two rows at `now`, one for each consumer. 100 is the row limit.
    assert_eq!(
        store.list_calls(Some("s"), now, 100).await.unwrap().len(),
        4
    );
    assert_eq!(
        store
            .list_drift(None, Timestamp::UNIX_EPOCH)
            .await
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        store
            .list_consumer_revisions(Timestamp::UNIX_EPOCH)
            .await
            .unwrap()
            .len(),
        1
    );
    assert_eq!(store.list_recordings("s").await.unwrap().len(), 1);
}

/// Asserts that every rollup agrees with two copies of the batch.
async fn assert_rollups(store: &Store, now: Timestamp) {
    let since = now - DAY;
    let expected_totals = PeriodTotals {
        call_count: 20,
        error_count: 4,
        ..PeriodTotals::default()
    };
    assert_eq!(
        store.list_totals_by_server(since).await.unwrap()["s"],
        expected_totals
    );

    for server in [None, Some("s")] {
        let hourly_totals = store.list_hourly_totals(server, since).await.unwrap();
        assert_eq!(
            hourly_totals.into_values().sum::<PeriodTotals>(),
            expected_totals
        );

        let consumer_totals = store.list_consumer_totals(server, since, 10).await.unwrap();
        let rows: Vec<_> = consumer_totals
            .iter()
            .map(|totals| {
                (
                    &*totals.consumer,
                    totals.call_count,
                    totals.error_count,
                    totals.last_call_at,
                )
            })
            .collect();
        assert_eq!(rows, [("a", 16, 0, now), ("b", 4, 4, now)]);
    }

    // The current hour has two copies of the 3 + 2 calls at `now`.
    let hour_start = floor_to_period(now, HOUR);
    assert_eq!(
        store.list_latencies("s", now, HOUR).await.unwrap(),
        [LatencyCount {
            period_start: hour_start,
            latency: LATENCY,
            call_count: 10
        }]
    );

    // All four calls of `b` were rejected (`refusals`), and relied on the default of `limit`.
    let expected_rates = CallRateCounts {
        calls: 4,
        retries: 0,
        refusals: 4,
        defaults: 4,
    };
    let recent_rates = store.list_recent_call_rates().await.unwrap();
    assert!(recent_rates.contains(&ConsumerCallRates {
        server: "s".into(),
        consumer: "b".into(),
        counts: expected_rates
    }));
    // The baseline is the day before the recent minutes, so it has two copies of the 5 older calls.
    let baseline_rates = store.get_baseline_call_rates("s", "a").await.unwrap();
    assert_eq!(baseline_rates.calls, 10);
}

#[test]
fn call_log_and_rollups_agree_after_concurrent_appends_and_are_pruned() {
    run_on_both_databases(async |store, replica| {
        let now = get_current_second();
        let batch = build_batch(now);
        let [first_instance, second_instance] = ["one", "other"].map(|id| GatewayInstance {
            id: id.into(),
            server: None,
            started_at: now,
        });
        // The last argument is `is_final`, which records a clean shutdown of that gateway.
        try_join!(
            store.append_batch(&first_instance, &batch, false),
            replica.append_batch(&second_instance, &batch, true)
        )
        .unwrap();

        assert_log_records(store, now).await;
        assert_rollups(store, now).await;

        // `prune_calls` deletes one batch, and returns whether more remain.
        while replica.prune_calls(now + DAY).await.unwrap() {}
        replica.prune_records(now + DAY).await.unwrap();
        assert!(
            store
                .list_calls(None, Timestamp::UNIX_EPOCH, 100)
                .await
                .unwrap()
                .is_empty()
        );
        assert!(
            store
                .list_hourly_totals(None, Timestamp::UNIX_EPOCH)
                .await
                .unwrap()
                .is_empty()
        );
    });
}
