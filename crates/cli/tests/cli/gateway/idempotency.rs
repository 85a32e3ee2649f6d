//! Tests that one idempotency key causes at most one execution, whichever lock, error or dry run is
//! involved. A receipt is the stored record of a key, its call and its result.
//!
//! A duplicate call is *replayed* if it is answered from the receipt. A *revision* is an approved
//! version of a server's catalog, and an *adapter* translates calls between two revisions. The
//! *lock* holds the served revisions, and the *archive* holds the retired ones.
//!
//! Errors must not recommend "a new key" for what may be the same action, because a caller that
//! followed the advice would execute it twice. A *consumer* is a named client.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    CallResponse, INVALID_PARAMS, Project, StdioClient, build_legacy_script, build_tool,
    collect_strings,
};

/// Builds the script of a server whose one tool takes an order reference and `dry_run`.
fn build_release(tool_name: &str, reference_argument: &str) -> Value {
    let properties =
        json!({reference_argument: {"type": "string"}, "dry_run": {"type": "boolean"}});
    build_legacy_script(&[build_tool(tool_name, properties)])
}

/// Creates a project in which the argument `order_ref` of `place_order` is the idempotency key.
fn create_order_project() -> Project {
    Project::with_stdio_upstream(
        build_release("place_order", "order_ref"),
        "servers.s.tools.place_order.idempotency_arguments = ['order_ref']",
    )
}

/// Renames the tool to `create_order` and its argument to `orderRef`, and records an adapter.
fn adapt_to_new_names(project: &Project) {
    project.replace_upstream_script(build_release("create_order", "orderRef"));
    project.run_cli("adapt s --yes --rename place_order=create_order", 0);
}

#[track_caller]
fn place_order(client: &mut StdioClient, reference: &str) -> CallResponse {
    client.call_tool("place_order", json!({"order_ref": reference}))
}

#[test]
fn duplicate_is_replayed_after_a_retirement_without_the_archive() {
    let project = create_order_project();
    let old_revision = project.read_newest_revision();
    adapt_to_new_names(&project);
    let create_order = || {
        project
            .start_client("")
            .call_tool("create_order", json!({"orderRef": "o-1"}))
    };
    create_order().expect_success();

    project.run_cli(&format!("retire s@{old_revision} --override test --yes"), 0);
    fs::remove_file(project.path("toolkeel.archive")).unwrap();
    create_order().assert_replayed();
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn duplicate_is_replayed_by_a_replica_with_the_previous_lock() {
    let project = create_order_project();
    let previous_files =
        ["toolkeel.toml", "toolkeel.lock"].map(|name| (name, project.read_file(name)));
    adapt_to_new_names(&project);
    project
        .start_client("")
        .call_tool("create_order", json!({"orderRef": "o-1"}))
        .expect_success();

    project.replace_upstream_script(build_release("place_order", "order_ref"));
    for (name, contents) in previous_files {
        project.write_file(name, contents);
    }
    place_order(&mut project.start_client(""), "o-1").assert_replayed();
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn error_for_incomparable_calls_does_not_recommend_a_new_key() {
    let project = create_order_project();
    place_order(&mut project.start_client(""), "o-1").expect_success();

    // No adapter relates the new tool to the old one.
    project.replace_upstream_script(build_release("submit", "token"));
    project.write_config("servers.s.tools.submit.idempotency_arguments = ['token']");
    project.run_cli("approve --yes", 0);

    project
        .start_client("")
        .call_tool("submit", json!({"token": "o-1"}))
        .assert_excludes("a new key")
        .assert_error_code("OUTCOME_UNKNOWN", "cannot be compared");
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn json_rpc_error_holds_the_key_until_an_operator_releases_it() {
    let project = create_order_project();
    let mut client = project.start_client("");
    let order = json!({"order_ref": "o-1"});
    // This code does not prove that the call did not run: SDKs also send it for an invalid result.
    let behavior = json!({"error": {"code": INVALID_PARAMS, "message": "bad output"}});
    client.call_with_behavior("place_order", order.clone(), behavior);
    assert_eq!(
        place_order(&mut client, "o-1").message["error"]["code"],
        INVALID_PARAMS
    );
    assert_eq!(project.count_upstream_calls(), 1);

    let receipt_id =
        collect_strings(&project.run_cli_json("receipts", 0)["receipts"], "id").remove(0);
    project
        .run_cli(&format!("receipts resolve {receipt_id} --not-run"), 2)
        .assert_output_contains(&["receipts release"]);
    project.run_cli(&format!("receipts release {receipt_id}"), 0);
    assert_eq!(place_order(&mut client, "o-1").expect_json_text(), order);
}

#[test]
fn dry_run_does_not_consume_the_idempotency_key() {
    let project = create_order_project();
    let mut client = project.start_client("");
    for is_dry_run in [true, false] {
        let order = json!({"order_ref": "o-1", "dry_run": is_dry_run});
        assert_eq!(
            client
                .call_tool("place_order", order.clone())
                .expect_json_text(),
            order
        );
    }

    client
        .call_tool("place_order", json!({"order_ref": "o-1", "dry_run": false}))
        .assert_replayed();
    assert_eq!(project.count_upstream_calls(), 2);
}

#[test]
fn result_that_the_store_rejects_does_not_block_other_receipts() {
    let project = create_order_project();
    let mut client = project.start_client("");
    place_order(&mut client, "first").expect_success();
    project.connect_to_store().execute_sql(
        "CREATE TRIGGER reject_outcome BEFORE UPDATE ON receipts
         WHEN NEW.outcome LIKE '%unstorable%'
         BEGIN SELECT RAISE(ABORT, 'too large'); END",
    );
    place_order(&mut client, "unstorable").expect_success();
    place_order(&mut client, "later").expect_success();

    let mut other_client = project.start_client("");
    place_order(&mut other_client, "later").assert_replayed();
    let duplicate = place_order(&mut other_client, "unstorable");
    assert!(
        duplicate
            .expect_success()
            .to_string()
            .contains("Its result is not available")
    );
    assert_eq!(project.count_upstream_calls(), 3);
}

/// Creates a project whose tool `post` has the switch `preview`, which may or may not mean a dry
/// run, with the default `preview_default`.
fn create_preview_project(preview_default: bool) -> Project {
    let properties = json!({
        "text": {"type": "string"},
        "preview": {"type": "boolean", "default": preview_default},
    });
    Project::with_stdio_upstream(build_legacy_script(&[build_tool("post", properties)]), "")
}

#[test]
fn preview_switch_that_defaults_to_true_allows_no_second_execution() {
    let project = create_preview_project(true);
    let mut client = project.start_client("");
    let mut send_post = |arguments| client.call_with_key("post", "k", arguments, json!({}));

    send_post(json!({"text": "a"})).expect_success();
    send_post(json!({"text": "a", "preview": true})).assert_replayed();
    send_post(json!({"text": "a", "preview": false})).assert_error_code("IDEMPOTENCY_CONFLICT", "");
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn preview_switch_that_defaults_to_false_allows_one_preview_and_one_real_call() {
    let project = create_preview_project(false);
    let mut client = project.start_client("");
    let mut send_post = |arguments| client.call_with_key("post", "k", arguments, json!({}));

    send_post(json!({"text": "a", "preview": true})).expect_success();
    send_post(json!({"text": "a", "preview": true})).assert_replayed();
    send_post(json!({"text": "b", "preview": true})).assert_error_code("IDEMPOTENCY_CONFLICT", "");
    assert_eq!(
        send_post(json!({"text": "a"})).expect_json_text(),
        json!({"text": "a"})
    );
    assert_eq!(project.count_upstream_calls(), 2);
}

#[test]
fn idempotency_keys_that_are_equal_after_secret_masking_stay_distinct() {
    let mut project = create_order_project();
    // A variable with `KEY` in its name and a long value is a secret, so both references are
    // displayed as `REDACTED/7`.
    project.set_env("ONE_KEY", "PLATFORM-00000001");
    project.set_env("OTHER_KEY", "PAYMENTS-00000002");
    let mut client = project.start_client("");
    for reference in [
        "PLATFORM-00000001/7",
        "PAYMENTS-00000002/7",
        "PLATFORM-00000001/7",
    ] {
        place_order(&mut client, reference).expect_success();
    }
    project
        .run_cli("receipts", 0)
        .assert_output_contains(&["REDACTED/7"]);

    // A gateway that does not know the secrets finds the same receipt.
    project.env.clear();
    place_order(&mut project.start_client(""), "PLATFORM-00000001/7").assert_replayed();
    assert_eq!(project.count_upstream_calls(), 2);
}

#[test]
fn renamed_enum_value_in_an_idempotency_key_allows_no_second_execution() {
    let build_booking_script = |kinds: [&str; 2]| {
        let properties = json!({"reference": {"type": "string"}, "kind": {"enum": kinds}});
        build_legacy_script(&[build_tool("book", properties)])
    };
    for command in ["adapt s --yes", "approve --yes"] {
        let project = Project::with_stdio_upstream(
            build_booking_script(["paid", "refunded"]),
            "servers.s.tools.book.idempotency_arguments = ['reference', 'kind']",
        );
        let send_booking = |kind: &str| {
            project
                .start_client("")
                .call_tool("book", json!({"reference": "A", "kind": kind}))
        };
        let old_revision = project.read_newest_revision();
        send_booking("paid").expect_success();
        send_booking("refunded").expect_success();

        project.replace_upstream_script(build_booking_script(["PAID", "REFUNDED"]));
        project.run_cli(command, 0);
        project.run_cli(&format!("retire s@{old_revision} --override test --yes"), 0);
        send_booking("PAID").assert_excludes("a new key");
        send_booking("REFUNDED").assert_excludes("a new key");
        assert_eq!(project.count_upstream_calls(), 2, "{command}");
    }
}

#[test]
fn error_for_a_duplicate_from_another_consumer_does_not_recommend_a_new_key() {
    let project = create_order_project();
    place_order(&mut project.start_client("--consumer before"), "o-1").expect_success();
    place_order(&mut project.start_client("--consumer after"), "o-1")
        .assert_excludes("a new key")
        .assert_error_code("IDEMPOTENCY_CONFLICT", "the same action");
}

#[test]
fn identical_retry_is_replayed_after_a_bound_argument_and_a_default_have_changed() {
    let build_order_script = |bound_argument: &str, default_count: u8| {
        let properties = json!({
            bound_argument: {"type": "string"},
            "count": {"type": "integer", "default": default_count},
        });
        build_legacy_script(&[build_tool("order", properties)])
    };
    let project = Project::with_stdio_upstream(
        build_order_script("org_id", 1),
        "servers.s.tools.order.bind = { org_id = 'tenant' }",
    );
    let send_order = |arguments| {
        project
            .start_client("--tenant acme")
            .call_with_key("order", "k", arguments, json!({}))
    };
    send_order(json!({})).expect_success();

    project.replace_upstream_script(build_order_script("orgId", 2));
    project.run_cli("adapt s --yes", 0);
    let mut client = project.start_client("--tenant acme --consumer newcomer");
    client
        .call_with_key("order", "k", json!({}), json!({}))
        .assert_replayed();
    send_order(json!({"count": 5})).assert_error_code("IDEMPOTENCY_CONFLICT", "another action");
    assert_eq!(project.count_upstream_calls(), 1);
}
