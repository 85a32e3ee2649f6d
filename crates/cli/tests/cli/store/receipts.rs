//! Tests of the store's receipts, the records of idempotency keys.
//!
//! An *attempt* is one try to execute a call, and it must first *claim* the call's key. A call is
//! *suspended* while it waits for input from the client. Each test gets two connections to one
//! database, `store` and `replica`.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use toolkeel_store::{
    ReceiptCompletion, ReceiptState, ReceiptUpdate, ReceiptWriteResult, StoredResponse,
    time::compute_window_start,
};

use super::{build_attempt, build_claim, build_event, run_on_both_databases, update_receipts};

#[test]
fn exactly_one_of_many_concurrent_claims_acquires_each_key() {
    run_on_both_databases(async |store, replica| {
        // The two connections claim the same two keys in opposite orders, which must not deadlock.
        let transactions = (0..8).map(async |index| {
            let claim = build_claim(None);
            let attempts =
                ["x", "y"].map(|receipt_id| build_attempt(receipt_id, &index.to_string()));
            let mut updates = attempts.each_ref().map(|attempt| (attempt, &claim));
            updates.rotate_left(index % 2);
            update_receipts([store, replica][index % 2], &updates).await
        });

        let results = join_all(transactions).await;
        let applied_count = results
            .iter()
            .flatten()
            .filter(|result| matches!(result, ReceiptWriteResult::Applied))
            .count();
        assert_eq!(applied_count, 2);
    });
}

#[test]
fn receipt_is_suspended_abandoned_reported_resolved_released_and_completed() {
    run_on_both_databases(async |store, replica| {
        // `z` is the receipt's id, and `own` is the attempt's. `build_claim(None)` is a claim
        // outside any rollout.
        let attempt = build_attempt("z", "own");
        let apply_update = async |update| {
            update_receipts(store, &[(&attempt, &update)])
                .await
                .remove(0)
        };
        let is_listed_as_unknown = async |only_unreported| {
            let receipts = replica
                .list_unknown_receipts(only_unreported)
                .await
                .unwrap();
            receipts.iter().any(|receipt| receipt.id == "z")
        };

        // A suspended call can be claimed again.
        apply_update(build_claim(None)).await;
        apply_update(ReceiptUpdate::Suspend {
            lease_expires_at: Timestamp::MAX,
        })
        .await;
        assert!(matches!(
            apply_update(build_claim(None)).await,
            ReceiptWriteResult::Applied
        ));

        // An abandoned call has an unknown outcome, which an alert marks as reported.
        apply_update(ReceiptUpdate::Abandon).await;
        assert!(is_listed_as_unknown(true).await);
        replica
            .insert_alert(
                &build_event("unknown", None),
                Duration::ZERO,
                &["z".to_owned()],
            )
            .await
            .unwrap();
        assert!(!is_listed_as_unknown(true).await);
        assert!(is_listed_as_unknown(false).await);

        // It can be resolved only once. This resolution has already expired.
        let expired_resolution = Some(ReceiptCompletion {
            response: &StoredResponse::default(),
            expires_at: compute_window_start(Duration::from_secs(1)),
        });
        assert!(
            replica
                .resolve_receipt("z", expired_resolution)
                .await
                .unwrap()
        );
        // `None` declares that the call did not run. The next claim succeeds because of the expiry.
        assert!(!replica.resolve_receipt("z", None).await.unwrap());
        assert!(matches!(
            apply_update(build_claim(None)).await,
            ReceiptWriteResult::Applied
        ));

        // `Release` deletes the receipt of a call that did not run, which frees its key.
        apply_update(ReceiptUpdate::Release).await;
        apply_update(build_claim(None)).await;
        apply_update(ReceiptUpdate::Complete {
            response: StoredResponse::default(),
            expires_at: Timestamp::MAX,
            frees_key: false,
        })
        .await;
        assert_eq!(
            replica.list_receipts(Some("s"), "z", 5).await.unwrap()[0].state,
            ReceiptState::Done
        );
    });
}
