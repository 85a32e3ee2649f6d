//! Tests of rollouts that an operator promotes and rolls back manually.
//!
//! Most use two billing servers that each have their own database: `old.db` for the current server,
//! and `new.db` for the candidate.
//!
//! A *rollout* moves traffic in stages from the current server to a *candidate*, its next release.
//! A *gate* is a condition that a stage must meet. The *ledger* lists the writes that the candidate
//! has received. The last argument of `start_billing_server` selects the server's faults.

use serde_json::{Value, json};

use crate::harness::{
    BILLING_CONFIG, FixtureServer, INVALID_PARAMS, Project, StdioClient, build_billing_source,
    build_legacy_script, build_tool, get_array, get_string, node_fixture_path, wait_until,
    with_field,
};

#[test]
fn promotion_needs_a_sample_and_a_sign_off_and_one_identity_violation_rolls_back() {
    let config = "rollout = { soak = '0s', min_calls = 3, sign_off = true, consumers = ['a'], \
        max.p95 = 1000 }\n\
        replay.paths.account = '/billed_to'";
    let (project, _current_server) = Project::with_http_billing(config);
    // This candidate bills every order to `house`. The `identity` gate compares `/billed_to` with
    // the caller's attribute `account`. The port 0 selects any free port.
    let candidate = project.start_billing_server("new.db", 0, &["misbilling"]);
    project.run_cli(
        &format!("rollout start s --candidate {}", candidate.url("/mcp")),
        0,
    );
    project
        .run_cli("rollout promote s", 1)
        .assert_output_contains(&["sample", "waiting"]);

    let api_key = project.create_key("a --attribute account=ann");
    let gateway = project.start_gateway("");
    wait_until("the sample gate passes", || {
        gateway
            .call_tool(&api_key, "list_orders", json!({}))
            .expect_success();
        // The second gate, `sample`, requires `min_calls` calls to the candidate.
        project.get_rollout_status()["gates"][1]["status"] == "passed"
    });

    // The operator reviews sanitized pairs of results, and signs off.
    project
        .run_cli("rollout promote s", 1)
        .assert_output_contains(&["--sign-off"]);
    project
        .run_cli("rollout status s --pairs", 0)
        .assert_output_contains(&["the same", r#""amount":119"#])
        // `bob` is a customer in the initial data, whose name must have been sanitized.
        .assert_output_excludes("bob");
    project
        .run_cli("rollout promote s --sign-off lead", 0)
        .assert_output_contains(&["[consumers]"]);

    // A restarted gateway continues the rollout, and ends it at the first wrongly billed order.
    drop(gateway);
    let gateway = project.start_gateway("");
    let place_order = || {
        let response = gateway.call_tool(
            &api_key,
            "place_order",
            json!({"customer": "ann", "amount": 1}),
        );
        response.result()["structuredContent"]["billed_to"].clone()
    };
    assert_eq!(place_order(), "house");
    let rollout = project.wait_for_rollout_end("rolled-back");
    assert!(
        get_string(&rollout["events"][2]["reason"]).contains("identity"),
        "{rollout:#}"
    );
    assert_eq!(place_order(), "ann");
}

#[test]
fn rollback_restores_the_old_contract_in_a_running_stdio_session() {
    let project = Project::with_stdio_billing("");
    let candidate = build_billing_source("new.db", "renamed");
    project.run_cli("lock", 0);
    project.run_cli(&format!("adapt s --yes --from {candidate}"), 0);
    let mut client = project.start_client("--consumer a");
    let lists_new_contract =
        |client: &mut StdioClient| client.list_tools().to_string().contains("customer_name");
    let place_order = |client: &mut StdioClient, customer: &str| {
        client
            .call_tool(
                "place_order",
                json!({"customer_name": customer, "amount": 1}),
            )
            .expect_success();
    };
    assert!(!lists_new_contract(&mut client));

    project.run_cli(
        &format!("rollout start s --candidate {candidate} --consumer a"),
        0,
    );
    project
        .run_cli("rollout promote s --override 'an emergency'", 0)
        .assert_output_contains(&["override: an emergency"]);
    wait_until("the new contract is listed", || {
        lists_new_contract(&mut client)
    });
    place_order(&mut client, "early");

    client.buffered_messages.clear();
    project
        .run_cli("rollout rollback s", 0)
        .assert_output_contains(&["1 write", "early"]);
    client.wait_for_notification("notifications/tools/list_changed");
    assert!(!lists_new_contract(&mut client));

    // A call in the new names is translated for the current server.
    place_order(&mut client, "late");
    assert_eq!(project.list_orders("new.db"), ["early"]);
    assert_eq!(project.list_orders("old.db"), ["late"]);
}

#[test]
fn promoted_rollout_stops_routing_when_the_candidate_or_the_server_endpoint_changes() {
    let (project, current_server) = Project::with_http_billing("");
    let candidate = project.start_billing_server("new.db", 0, &[]);
    let other_server = project.start_billing_server("other.db", 0, &["net"]);
    let configure_candidate = |server: &FixtureServer| {
        project.write_config(format!(
            "{BILLING_CONFIG}candidate.url = '{}'",
            server.url("/mcp")
        ));
    };
    let place_order = |customer: &str| {
        let mut client = project.start_client("");
        client
            .call_tool("place_order", json!({"customer": customer, "amount": 1}))
            .expect_success();
        client.shut_down();
    };

    configure_candidate(&candidate);
    project.run_cli("rollout start s", 0);
    project
        .run_cli("rollout promote s --sign-off me", 2)
        .assert_output_contains(&["no pair of results has been sampled"]);
    // Four promotions complete the rollout. `--override REASON` skips the gates that are waiting.
    for _ in 0..4 {
        project.run_cli("rollout promote s --override test", 0);
    }
    place_order("promoted");

    // A server that replaces the tested candidate in the configuration gets no call.
    configure_candidate(&other_server);
    place_order("swapped");
    project
        .run_cli("rollout status s", 0)
        .assert_output_contains(&["the candidate's endpoint has changed"]);

    // Once the server's own entry has moved to the candidate, reverting it does not resume the
    // rollout.
    configure_candidate(&candidate);
    for (server, customer) in [(&candidate, "configured"), (&current_server, "reverted")] {
        project.write_client_config(json!({"s": {"url": server.url("/mcp")}}));
        place_order(customer);
    }
    assert_eq!(project.list_orders("new.db"), ["configured", "promoted"]);
    assert_eq!(project.list_orders("old.db"), ["reverted", "swapped"]);
    project
        .run_cli("rollout finish s", 0)
        .assert_output_contains(&["finished"]);
}

/// To *mirror* or *shadow* a tool is to send the candidate a copy of each of its calls, which is
/// safe only if the tool is read-only in both releases.
#[test]
fn rollout_lists_every_candidate_write_and_does_not_mirror_a_tool_that_starts_writing() {
    let build_release = |report_hints: Value| {
        let report_tool = with_field(build_tool("report", json!({})), "annotations", report_hints);
        build_legacy_script(&[report_tool, build_tool("order", json!({}))])
    };
    let project = Project::with_stdio_upstream(
        build_release(json!({})),
        "store.receipt_retention = '10ms'\nservers.s.tools.report.effects = 'read'",
    );
    project.write_json("new.script", build_release(json!({"readOnlyHint": false})));
    let candidate = format!(
        "'stdio:node {} new.script stdio'",
        node_fixture_path("upstream.ts")
    );
    project.run_cli(&format!("approve s --yes --from {candidate}"), 0);
    project
        .run_cli(
            &format!("rollout start s --consumer a --candidate {candidate}"),
            0,
        )
        .assert_output_contains(&["`report` is not shadowed"]);
    project.run_cli("rollout promote s --sign-off me", 0);

    // One write fails, and one keyed write runs twice because its key expires.
    let mut client = project.start_client("--consumer a");
    client.call_with_behavior(
        "order",
        json!({}),
        json!({"error": {"code": INVALID_PARAMS, "message": "no"}}),
    );
    wait_until("the idempotency key expires", || {
        client.call_with_key("order", "k", json!({}), json!({}));
        project.count_upstream_calls() == 3
    });

    let report = project.run_cli_json("rollout rollback s", 0);
    assert_eq!(get_array(&report["rollouts"][0]["ledger"]).len(), 3);
}
