//! Pins the JSON that the store persists or prints. A failure here means that existing stores would
//! be misread.
//!
//! A call's *dimensions* are all its logged fields except time and latency. A *receipt* is an
//! idempotency record, which holds a request and a response. Values such as `r1` and `d1` stand for
//! digests, the first of a *revision* (an approved version of a server's catalog).

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use toolkeel_policy::{CallStatus, ErrorCode};

use crate::{
    CallDimensions, IdempotentRequest, KeyPermissions, PeriodTotals, ReceiptState, Recording,
    StoredResponse,
};

/// Parses `stored_json`, and asserts that the value is serialized to the same text.
fn assert_round_trip<T: DeserializeOwned + Serialize>(stored_json: &str) -> T {
    let value: T = serde_json::from_str(stored_json).unwrap();
    assert_eq!(serde_json::to_string(&value).unwrap(), stored_json);
    value
}

pub(super) fn build_dimensions() -> CallDimensions {
    CallDimensions {
        server: "crm".into(),
        consumer: "agent".into(),
        key_id: Some("k1".into()),
        method: "tools/call".into(),
        name: "search".into(),
        revision: "r1".into(),
        upstream_revision: "r2".into(),
        is_retry: true,
        status: CallStatus::Rejected(ErrorCode::Forbidden).into(),
        arguments: json!({"defaulted": ["/limit"]}),
    }
}

#[test]
fn call_dimensions_keep_their_keys_and_order() {
    let expected = concat!(
        r#"{"server":"crm","consumer":"agent","key":"k1","method":"tools/call","name":"search","#,
        r#""revision":"r1","served":"r2","retry":true,"outcome":"FORBIDDEN","#,
        r#""arguments":{"defaulted":["/limit"]}}"#,
    );
    assert_eq!(
        serde_json::to_string(&build_dimensions()).unwrap(),
        expected
    );
}

#[test]
fn call_dimensions_keep_their_primary_key() {
    assert_eq!(
        build_dimensions().compute_id().unwrap(),
        // The first eight bytes of the SHA-256 hash of the JSON above, as a big-endian integer.
        8_181_923_358_678_151_774
    );
}

#[test]
fn key_permissions_keep_their_stored_keys() {
    let permissions: KeyPermissions = assert_round_trip(concat!(
        r#"{"scopes":["read"],"attributes":{"tenant":"acme"},"contact":"ops","pin":"r1","#,
        r#""is_operator":true,"servers":["crm"]}"#,
    ));
    assert_eq!(permissions.pin.as_deref(), Some("r1"));
    assert!(permissions.allows_server("crm"));
    assert!(!permissions.allows_server("wiki"));
}

#[test]
fn key_permissions_without_a_server_list_allow_every_server() {
    let permissions: KeyPermissions = assert_round_trip(
        r#"{"scopes":[],"attributes":{},"contact":null,"pin":null,"is_operator":false}"#,
    );
    assert!(permissions.allows_server("crm"));
}

#[test]
fn idempotent_request_keeps_its_stored_keys() {
    let request: IdempotentRequest = assert_round_trip(concat!(
        r#"{"operation":"refund","tenant":"acme","consumer":"agent","key":"R1","#,
        r#""call":{"revision":"r1","tool":"old","arguments":{}},"#,
        r#""action":{"revision":"r2","tool":"new","arguments":{"limit":1}},"#,
        r#""action_digests":["d1"],"tool_names":["new","old"]}"#,
    ));
    assert_eq!(request.original_call.tool, "old");
    assert_eq!(request.normalized_call.tool, "new");
}

#[test]
fn idempotent_request_omits_empty_digests_and_names() {
    assert_round_trip::<IdempotentRequest>(concat!(
        r#"{"operation":"refund","tenant":null,"consumer":"agent","key":null,"#,
        r#""call":{"revision":"r1","tool":"old","arguments":{}},"#,
        r#""action":{"revision":"r1","tool":"old","arguments":{}}}"#,
    ));
}

#[test]
fn stored_response_keeps_its_stored_keys() {
    assert_round_trip::<StoredResponse>(
        r#"{"served":"r1","result":null,"error":"{}","note":null}"#,
    );
    assert_round_trip::<StoredResponse>(concat!(
        r#"{"served":"r1","result":"{}","error":null,"note":"checked","#,
        r#""output_schema_digest":"d1","redacted_pointers":["/ssn"]}"#,
    ));
}

#[test]
fn recording_keeps_its_stored_keys() {
    assert_round_trip::<Recording>(concat!(
        r#"{"id":"d1","server":"crm","consumer":"agent","#,
        r#""grant":{"scopes":[],"attributes":{},"contact":null,"pin":null,"is_operator":false},"#,
        r#""has_every_scope":true,"call":{"revision":"r1","tool":"search","arguments":{}}}"#,
    ));
}

#[test]
fn period_totals_keep_their_output_keys() {
    let totals = PeriodTotals {
        call_count: 1,
        error_count: 2,
        poll_count: 3,
        failed_poll_count: 4,
        total_poll_latency: Duration::from_micros(5),
    };
    assert_eq!(
        serde_json::to_string(&totals).unwrap(),
        r#"{"calls":1,"errors":2,"checks":3,"failed_checks":4,"check_micros":5}"#
    );
}

#[test]
fn receipt_states_keep_their_output_names() {
    let states = [
        ReceiptState::InProgress,
        ReceiptState::Unknown,
        ReceiptState::Done,
    ];
    assert_eq!(json!(states), json!(["in-progress", "unknown", "done"]));
}
