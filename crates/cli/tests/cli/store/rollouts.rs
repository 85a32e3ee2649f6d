//! Tests of the store's rollouts, their metrics and their candidate writes.
//!
//! A *rollout* moves traffic in stages from the *baseline* release to a *candidate*, which are its
//! two *arms*. A *sample* is the pair of their results for one call.
//! Each sample is stored under a *slot* number, which bounds the number of stored samples.
//!
//! The *store* is the gateways' database. A gateway *claims* a call's idempotency key by storing a
//! record, the *receipt*. A *candidate write* is a claimed call that goes to the candidate.

use serde_json::json;
use tokio::try_join;
use toolkeel_rollout::{
    Arm, CallOutcome, ResultSample, RolloutEvent, RolloutMetric, RolloutPhase, RolloutState,
    RolloutUpdate, SampledResponse, Transition,
};
use toolkeel_store::{ReceiptWriteResult, RolloutMetricKey};

use super::{build_attempt, build_claim, run_on_both_databases, update_receipts};

fn build_sample(tool: &str) -> ResultSample {
    let response = SampledResponse {
        outcome: CallOutcome::Ok,
        result: json!(1),
    };
    ResultSample {
        tool: tool.to_owned(),
        arguments: json!({}),
        baseline: response.clone(),
        candidate: response,
        differences: Vec::new(),
    }
}

fn build_update(transition: Transition, phase: RolloutPhase, stage_index: usize) -> RolloutUpdate {
    RolloutUpdate {
        state: RolloutState { phase, stage_index },
        event: RolloutEvent {
            transition,
            stage: "shadow".to_owned(),
            reason: "why".to_owned(),
            gates: json!([]),
        },
    }
}

#[test]
fn rollout_update_stores_the_phase_the_stage_and_the_event() {
    run_on_both_databases(async |store, _replica| {
        store.start_rollout("a", "s", &json!("spec")).await.unwrap();
        let started = store.list_rollouts().await.unwrap().remove(0);
        let update = build_update(Transition::Promote, RolloutPhase::Promoted, 2);
        assert!(store.update_rollout(&started, &update).await.unwrap());

        let promoted = store.list_rollouts().await.unwrap().remove(0);
        assert_eq!(promoted.state, update.state);
        assert_eq!(promoted.spec, "spec");
        assert_eq!(
            store.list_rollout_events("a").await.unwrap()[0].event,
            update.event
        );
    });
}

#[test]
fn result_sample_replaces_the_one_in_its_slot() {
    run_on_both_databases(async |store, _replica| {
        for tool in ["old", "new"] {
            store
                .add_rollout_metrics("a", &[], &[(0, build_sample(tool))])
                .await
                .unwrap();
        }
        assert_eq!(
            store.list_result_samples("a").await.unwrap(),
            [build_sample("new")]
        );
    });
}

#[test]
fn rollout_is_started_and_rolled_back_once_under_concurrency_and_sums_its_metrics() {
    run_on_both_databases(async |store, replica| {
        let spec = json!({});
        // The server `s` can have only one active rollout, so either `a` or `b` starts.
        let (is_first_started, is_second_started) = try_join!(
            store.start_rollout("a", "s", &spec),
            replica.start_rollout("b", "s", &spec)
        )
        .unwrap();
        assert_ne!(is_first_started, is_second_started);
        let rollout = store.list_rollouts().await.unwrap().remove(0);

        // Counts from two replicas add up, and samples in the same slot replace each other.
        let metric_key = RolloutMetricKey {
            stage_index: 0,
            arm: Arm::Candidate,
            consumer: "c".into(),
            tool: "t".into(),
            metric: RolloutMetric::Calls,
        };
        let counts = [(metric_key, 2)];
        let samples = [(0, build_sample("t"))];
        try_join!(
            store.add_rollout_metrics(&rollout.id, &counts, &samples),
            replica.add_rollout_metrics(&rollout.id, &counts, &samples)
        )
        .unwrap();
        // Sums from stage 0 on, over the consumers that the candidate served in stage 0.
        let metrics = store
            .sum_rollout_metrics(&rollout.id, Arm::Candidate, 0, Some(0))
            .await
            .unwrap();
        assert_eq!(metrics["t"].call_count(), 4);
        assert_eq!(
            store.list_result_samples(&rollout.id).await.unwrap(),
            [build_sample("t")]
        );

        let claim = build_claim(Some(&rollout.id));
        let claim_candidate_write = async |receipt_id| {
            update_receipts(store, &[(&build_attempt(receipt_id, "1"), &claim)])
                .await
                .remove(0)
        };
        claim_candidate_write("before").await;

        let rollback = build_update(Transition::RollBack, RolloutPhase::RolledBack, 0);
        let (is_first_applied, is_second_applied) = try_join!(
            store.update_rollout(&rollout, &rollback),
            replica.update_rollout(&rollout, &rollback)
        )
        .unwrap();
        assert_ne!(is_first_applied, is_second_applied);

        // After the rollback, no further write can be claimed for the candidate.
        assert!(matches!(
            claim_candidate_write("after").await,
            ReceiptWriteResult::RolledBack
        ));
        assert_eq!(
            store
                .list_candidate_writes(&rollout.id)
                .await
                .unwrap()
                .len(),
            1
        );
        assert_eq!(
            store.list_rollout_events(&rollout.id).await.unwrap().len(),
            1
        );
    });
}
