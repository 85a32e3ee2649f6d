//! Tests of every query of `toolkeel-store`, on both SQLite and PostgreSQL.
//!
//! Unlike the rest of the suite, these call the library directly. They are here because they need
//! the harness's PostgreSQL server.

mod call_log;
mod keys;
mod monitor;
mod receipts;
mod rollouts;

use serde_json::json;
use tempfile::TempDir;
use tokio::{runtime::Builder, try_join};
use toolkeel_store::{
    AttemptUpdate, ContinuityTracker, Event, IdempotentRequest, OutboxMessage, ReceiptAttempt,
    ReceiptClaim, ReceiptUpdate, ReceiptWriteResult, Store, StoreConfig,
};

use crate::harness::Postgres;

/// Runs `test` on a new SQLite store, and then on a new PostgreSQL store. The test gets two
/// connections to the same store, as two replicas would have.
fn run_on_both_databases(test: impl AsyncFn(&Store, &Store)) {
    let project_directory = TempDir::new().unwrap();
    let postgres = Postgres::new();
    for url in [None, Some(postgres.url())] {
        let config = StoreConfig {
            project_root: project_directory.path().to_owned(),
            url,
        };
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (store, replica) =
                try_join!(Store::open(&config), Store::open_durable(&config)).unwrap();
            test(&store, &replica).await;
        });
    }
}

/// Builds a history event of the server `s`. With a `subject` it is an alert, and has one outbox
/// message for the target `hook`. Its payload and the message's body are `id`.
fn build_event(id: &str, subject: Option<&str>) -> Event {
    let mut messages = Vec::new();
    if subject.is_some() {
        messages.push(OutboxMessage {
            target: "hook".into(),
            body: id.into(),
        });
    }
    Event {
        id: id.into(),
        server: "s".into(),
        subject: subject.map(String::from),
        payload: json!(id),
        messages,
    }
}

/// Builds the identity of one attempt to execute the call of the receipt `receipt_id`.
fn build_attempt(receipt_id: &str, attempt_id: &str) -> ReceiptAttempt {
    ReceiptAttempt {
        receipt_id: receipt_id.into(),
        id: attempt_id.into(),
    }
}

/// Builds a claim of an idempotency key. With a `rollout_id`, the call goes to its candidate.
///
/// A *claim* creates the key's record, its *receipt*, before the call is sent. A *candidate* is the
/// release to which a rollout moves traffic.
fn build_claim(rollout_id: Option<&str>) -> ReceiptUpdate {
    let claim = ReceiptClaim {
        server: "s".into(),
        rollout_id: rollout_id.map(String::from),
        request: IdempotentRequest::default(),
        aliases: vec!["older".into()],
        lookups: Vec::new(),
        extra_lookups: Vec::new(),
        unrelated_receipts: Vec::new(),
        resumes_suspended_call: true,
    };
    ReceiptUpdate::Claim(claim.into())
}

/// Applies `updates` in one transaction, and returns the result of each.
async fn update_receipts(
    store: &Store,
    updates: &[(&ReceiptAttempt, &ReceiptUpdate)],
) -> Vec<ReceiptWriteResult> {
    let updates: Vec<_> = updates
        .iter()
        .map(|&(attempt, update)| AttemptUpdate { attempt, update })
        .collect();
    store
        // `run` is an arbitrary id of the gateway instance. The tracker detects lost receipts.
        .update_receipts("run", &updates, &mut ContinuityTracker::default())
        .await
        .unwrap()
}
