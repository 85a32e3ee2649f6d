//! Unit tests of the comparison of a keyed call with a stored record.
//!
//! A *keyed call* has an idempotency key. Two calls are the same *action* if they do the same
//! thing, and are *incomparable* if the gateway can prove neither that nor the opposite. A
//! *consumer* is a named caller. The test tool `search` declares `query` and `max_depth`, whose
//! default is 2. It does not declare `text`.

use serde_json::json;
use toolkeel_policy::test_support::{build_contract, build_tool};

use super::*;

/// Relates a call of the consumer `bot` with `{"query": "tea"}` to a stored call.
fn relate_to_stored_call(stored_consumer: &str, stored_arguments: &Value) -> Relation {
    let contract = CompiledContract::new(build_contract(&[build_tool()], &json!({}), None).into());
    let entry = &contract.get_entries(0, Section::Tools)["search"];
    let build_request = |consumer: &str, arguments: &Value| {
        let normalized_call = Action::new(&contract, entry, arguments).to_newest_call();
        IdempotentRequest {
            consumer: consumer.to_owned(),
            idempotency_key: Some("key".to_owned()),
            original_call: StoredCall {
                arguments: arguments.clone(),
                ..normalized_call.clone()
            },
            normalized_call,
            ..IdempotentRequest::default()
        }
    };
    let arguments = json!({"query": "tea"});
    Action::new(&contract, entry, &arguments).relate_to_stored(
        &build_request("bot", &arguments),
        &build_request(stored_consumer, stored_arguments),
        &[],
    )
}

#[test]
fn call_that_spells_out_a_default_is_the_same_action() {
    assert_eq!(
        relate_to_stored_call("bot", &json!({"query": "tea", "max_depth": 2})),
        Relation::SameAction
    );
}

#[test]
fn same_action_of_another_consumer_is_not_a_duplicate() {
    assert_eq!(
        relate_to_stored_call("other", &json!({"query": "tea"})),
        Relation::OtherCaller
    );
}

#[test]
fn other_arguments_under_the_same_key_conflict() {
    assert_eq!(
        relate_to_stored_call("bot", &json!({"query": "coffee"})),
        Relation::Conflict
    );
}

#[test]
fn stored_call_with_an_undeclared_argument_is_incomparable() {
    assert_eq!(
        relate_to_stored_call("bot", &json!({"text": "tea"})),
        Relation::Incomparable
    );
}
