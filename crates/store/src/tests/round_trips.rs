//! Writes records to a temporary SQLite store and reads them back, to check that each value reaches
//! its own column.
//!
//! A *receipt* is the idempotency record of a call, which a *claim* inserts. A *rollup* is a table
//! of precomputed totals of the call log, and a call's *dimensions* are all its logged fields
//! except time and latency.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

use super::json_forms::build_dimensions;
use crate::{
    AttemptUpdate, CallGroup, CallRateCounts, ConsumerCallRates, ConsumerRevision,
    ContinuityTracker, DriftRecord, GatewayInstance, IdempotentRequest, KeyPermissions,
    LatencyBucket, LatencyCount, LogBatch, LogGap, LookupDigest, NewApiKey, PeriodTotals,
    ReceiptAttempt, ReceiptClaim, ReceiptCompletion, ReceiptUpdate, ReceiptWriteResult, Recording,
    Store, StoreConfig, StoredResponse, TableRowCount, hash_key,
    time::{DAY, HOUR, from_seconds, get_current_second},
};

/// A store, with the directory that is deleted when the test ends.
pub(super) struct Fixture {
    pub store: Store,
    config: StoreConfig,
    directory: TempDir,
}

impl Fixture {
    pub async fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let config = StoreConfig {
            project_root: directory.path().to_owned(),
            url: None,
        };
        Self {
            store: Store::open(&config).await.unwrap(),
            config,
            directory,
        }
    }

    pub async fn append_batch(&self, batch: LogBatch) {
        let instance = GatewayInstance {
            id: "gateway".into(),
            server: None,
            started_at: Timestamp::constant(1, 0),
        };
        self.store
            .append_batch(&instance, &batch, true)
            .await
            .unwrap();
    }

    /// Logs three calls of 1,024 µs each. `build_dimensions` makes each a rejected retry that omits
    /// an argument with a default, so it counts in every rate and as an error.
    async fn log_calls(&self, time: Timestamp) {
        let bucket = LatencyBucket {
            time,
            call_count: 3,
            total_latency: Duration::from_micros(3_072),
        };
        let calls = vec![CallGroup {
            dimensions: build_dimensions(),
            buckets: vec![bucket],
        }];
        self.append_batch(LogBatch {
            calls,
            ..LogBatch::default()
        })
        .await;
    }

    async fn update_receipt(&self, receipt_id: &str, update: ReceiptUpdate) -> ReceiptWriteResult {
        let attempt = ReceiptAttempt {
            receipt_id: receipt_id.into(),
            id: format!("{receipt_id}-1"),
        };
        let mut tracker = ContinuityTracker::default();
        let updates = [AttemptUpdate {
            attempt: &attempt,
            update: &update,
        }];
        self.store
            .update_receipts("gateway", &updates, &mut tracker)
            .await
            .unwrap()
            .remove(0)
    }

    async fn read_receipt_state(&self) -> String {
        let select = sqlx::query_scalar("SELECT state FROM receipts");
        select.fetch_one(&self.store.pool).await.unwrap()
    }
}

/// Builds a claim of the key `R1`, for a call to the new release of the rollout `rollout`. The
/// *lookup digest* indexes the receipt by that key, whatever its id. If the receipt is suspended
/// (`parked`), the claim resumes it.
fn build_claim() -> ReceiptUpdate {
    ReceiptUpdate::Claim(Box::new(ReceiptClaim {
        server: "crm".into(),
        rollout_id: Some("rollout".into()),
        request: IdempotentRequest {
            idempotency_key: Some("R1".into()),
            ..IdempotentRequest::default()
        },
        aliases: vec!["alias".into()],
        lookups: vec![LookupDigest::new("crm", None, "R1")],
        extra_lookups: Vec::new(),
        unrelated_receipts: Vec::new(),
        resumes_suspended_call: true,
    }))
}

#[tokio::test]
async fn created_key_is_listed_with_the_hash_of_its_secret() {
    let Fixture { store, .. } = &Fixture::new().await;
    let NewApiKey { id, secret } = store
        .create_key("agent", &KeyPermissions::default())
        .await
        .unwrap();

    let key = store.list_keys().await.unwrap().remove(0);
    assert_eq!(key.id, id);
    assert_eq!(key.hash, hash_key(secret.as_bytes()));
    assert_eq!(key.consumer, "agent");
    // The version starts with the number of keys and the number of revoked keys.
    assert!(store.get_keys_version().await.unwrap().starts_with("1 0 "));
}

#[tokio::test]
async fn logged_calls_are_read_with_their_dimensions() {
    let fixture = Fixture::new().await;
    fixture.log_calls(from_seconds(100)).await;

    let row = fixture
        .store
        .list_calls(None, Timestamp::UNIX_EPOCH, 10)
        .await
        .unwrap()
        .remove(0);
    assert_eq!(json!(row.dimensions), json!(build_dimensions()));
    assert_eq!(row.bucket.total_latency, Duration::from_micros(3_072));

    let snapshot = fixture
        .store
        .get_usage_snapshot("crm", Timestamp::UNIX_EPOCH)
        .await
        .unwrap();
    assert_eq!(snapshot.usage[0].call_count, 3);
    assert_eq!(snapshot.usage[0].last_call_at, from_seconds(100));
    assert_eq!(snapshot.coverage_started_at, Some(from_seconds(100)));
}

#[tokio::test]
async fn call_with_an_unknown_status_is_read_and_printed_unchanged() {
    let fixture = Fixture::new().await;
    fixture.log_calls(from_seconds(100)).await;
    let store = &fixture.store;
    sqlx::query("UPDATE shapes SET outcome = 'FUTURE_CODE'")
        .execute(&store.pool)
        .await
        .unwrap();

    let rows = store
        .list_calls(None, Timestamp::UNIX_EPOCH, 10)
        .await
        .unwrap();
    let dimensions = &rows[0].dimensions;
    assert_eq!(dimensions.status.to_string(), "FUTURE_CODE");
    assert_eq!(json!(dimensions)["outcome"], "FUTURE_CODE");
}

#[tokio::test]
async fn logged_calls_are_added_to_every_rollup() {
    let fixture = Fixture::new().await;
    // The first calls are in the hour that starts at 7,200 s, and form the baseline of the call
    // rates. The current ones are the recent rates.
    fixture.log_calls(from_seconds(7_300)).await;
    fixture.log_calls(get_current_second()).await;
    let store = &fixture.store;

    let totals = PeriodTotals {
        call_count: 3,
        error_count: 3,
        ..PeriodTotals::default()
    };
    assert_eq!(
        store
            .list_hourly_totals(None, Timestamp::UNIX_EPOCH)
            .await
            .unwrap()[&from_seconds(7_200)],
        totals
    );
    assert_eq!(
        store
            .list_totals_by_server(Timestamp::UNIX_EPOCH)
            .await
            .unwrap()["crm"]
            .call_count,
        6
    );
    assert_eq!(
        store
            .list_latencies("crm", Timestamp::UNIX_EPOCH, HOUR)
            .await
            .unwrap()[0],
        LatencyCount {
            period_start: from_seconds(7_200),
            latency: Duration::from_micros(1_024),
            call_count: 3
        }
    );
    assert_eq!(
        store
            .list_consumer_totals(Some("crm"), Timestamp::UNIX_EPOCH, 10)
            .await
            .unwrap()[0]
            .error_count,
        6
    );

    let rates = CallRateCounts {
        calls: 3,
        retries: 3,
        refusals: 3,
        defaults: 3,
    };

    assert_eq!(
        store.get_baseline_call_rates("crm", "agent").await.unwrap(),
        rates
    );
    assert_eq!(
        store.list_recent_call_rates().await.unwrap(),
        [ConsumerCallRates {
            server: "crm".into(),
            consumer: "agent".into(),
            counts: rates
        }]
    );
}

#[tokio::test]
async fn records_of_a_log_batch_are_read_back_unchanged() {
    let fixture = Fixture::new().await;
    let gap = LogGap {
        started_at: Timestamp::constant(1, 0),
        ended_at: Some(Timestamp::constant(2, 0)),
        call_count: Some(3),
    };
    let drift = DriftRecord {
        server: "crm".into(),
        revision: "r1".into(),
        live_digest: "r2".into(),
        observed_at: Timestamp::constant(4, 0),
        findings: json!([]),
    };
    let revision = ConsumerRevision {
        server: "crm".into(),
        consumer: "agent".into(),
        revision: "r2".into(),
        first_revision: "r1".into(),
        first_seen_at: Timestamp::constant(5, 0),
        last_seen_at: Timestamp::constant(6, 0),
    };
    let recording = Recording {
        server: "crm".into(),
        ..Recording::default()
    };
    let expected = format!("{gap:?} {drift:?} {revision:?} {recording:?}");

    let batch = LogBatch {
        gap: Some(gap),
        drift: vec![drift],
        consumer_revisions: vec![revision],
        recordings: vec![recording],
        ..LogBatch::default()
    };
    fixture.append_batch(batch).await;

    let gap = fixture
        .store
        .list_gaps(None, Timestamp::UNIX_EPOCH)
        .await
        .unwrap()
        .remove(0);
    let drift = fixture
        .store
        .list_drift(None, Timestamp::UNIX_EPOCH)
        .await
        .unwrap()
        .remove(0);
    let revision = fixture
        .store
        .list_consumer_revisions(Timestamp::UNIX_EPOCH)
        .await
        .unwrap()
        .remove(0);
    let recording = fixture
        .store
        .list_recordings("crm")
        .await
        .unwrap()
        .remove(0);
    assert_eq!(
        format!("{gap:?} {drift:?} {revision:?} {recording:?}"),
        expected
    );
}

#[tokio::test]
async fn pruning_deletes_old_calls_and_their_rollups() {
    let fixture = Fixture::new().await;
    fixture.log_calls(get_current_second()).await;

    // The cutoff is in the future, so every call counts as old.
    let cutoff = get_current_second() + DAY;
    while fixture.store.prune_calls(cutoff).await.unwrap() {}
    fixture.store.prune_records(cutoff).await.unwrap();
    assert!(
        fixture
            .store
            .list_calls(None, Timestamp::UNIX_EPOCH, 10)
            .await
            .unwrap()
            .is_empty()
    );
    assert!(
        fixture
            .store
            .list_hourly_totals(None, Timestamp::UNIX_EPOCH)
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn receipt_updates_write_the_stored_state_names() {
    let fixture = Fixture::new().await;
    let complete = ReceiptUpdate::Complete {
        response: StoredResponse::default(),
        expires_at: Timestamp::UNIX_EPOCH,
        frees_key: false,
    };
    for (update, expected_state) in [
        (build_claim(), "pending"),
        (
            ReceiptUpdate::Suspend {
                lease_expires_at: Timestamp::MAX,
            },
            "parked",
        ),
        (build_claim(), "pending"),
        (ReceiptUpdate::Abandon, "abandoned"),
        (complete, "done"),
    ] {
        fixture.update_receipt("first", update).await;
        assert_eq!(fixture.read_receipt_state().await, expected_state);
    }
}

#[tokio::test]
async fn claim_under_another_id_finds_the_receipt_by_its_lookup_digest() {
    let fixture = Fixture::new().await;
    fixture.update_receipt("first", build_claim()).await;

    let result = fixture.update_receipt("second", build_claim()).await;
    assert!(matches!(result, ReceiptWriteResult::KeyExists(record) if record.id == "first"));
}

#[tokio::test]
async fn abandoned_receipt_is_listed_as_unknown_until_it_is_resolved() {
    let fixture = Fixture::new().await;
    let store = &fixture.store;
    fixture.update_receipt("first", build_claim()).await;
    fixture
        .update_receipt("first", ReceiptUpdate::Abandon)
        .await;
    // An abandoned call may or may not have run. `true` omits receipts that an alert has reported.
    assert_eq!(store.list_unknown_receipts(true).await.unwrap().len(), 1);

    let completion = Some(ReceiptCompletion {
        response: &StoredResponse::default(),
        expires_at: Timestamp::MAX,
    });
    assert!(store.resolve_receipt("first", completion).await.unwrap());
    assert!(store.list_unknown_receipts(true).await.unwrap().is_empty());
    assert!(
        // `"fi"` is a prefix of the id `first`.
        store.list_receipts(Some("crm"), "fi", 1).await.unwrap()[0]
            .response
            .is_some()
    );
    assert_eq!(
        store.list_candidate_writes("rollout").await.unwrap().len(),
        1
    );
}

#[tokio::test]
async fn backup_copies_the_rows_of_each_table() {
    let fixture = Fixture::new().await;
    fixture.log_calls(from_seconds(100)).await;

    let path = fixture.directory.path().join("backup.db");
    let row_counts = Store::back_up(&fixture.config, &path).await.unwrap();
    // The three calls share one row, because they have the same dimensions, second and latency.
    assert!(row_counts.contains(&TableRowCount {
        table: "calls".into(),
        row_count: 1
    }));
}
