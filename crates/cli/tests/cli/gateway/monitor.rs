//! Tests of the monitor, which polls each server while `toolkeel serve` runs, records its history,
//! and sends an alert for each change of state.
//!
//! *Drift* is a difference between a server's live catalog and the approved one in the lock. A
//! *pin* is a digest that the catalog must match. `start_alert_receiver` takes the poll interval
//! and extra configuration, and starts a webhook receiver for every alert.
//!
//! A server is *flapping* if its state changes repeatedly. A *wrapper* exposes a command-line
//! program, here the fixture `shipit`, as tools, and is *stale* once that program has changed.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    BINARY, Project, WEBHOOK_SECRET, build_call, build_stdio_entry, build_ticket_script,
    build_upstream_entry, collect_strings, get_array, get_string, wait_until,
};

#[test]
fn drift_causes_exactly_one_alert_despite_a_failing_webhook_and_restarts() {
    let (project, _server) = Project::with_http_upstream(build_ticket_script("ticket_id"), "");
    let _receiver = project.start_alert_receiver("200ms", "servers.s.owner = 'helpdesk'");
    project
        .run_cli("status", 0)
        .assert_output_contains(&["unchecked", "toolkeel serve"]);
    let api_key = project.create_key("support");
    let gateway = project.start_gateway("");
    gateway
        .call_tool(&api_key, "get_ticket", json!({"ticket_id": "7"}))
        .expect_success();
    wait_until("the call is logged", || {
        project.get_server_status()["last_day"]["calls"] == 1
    });
    project.wait_for_server_state("ok");

    // While the file `failing` exists, the receiver responds with 503 and records the attempt.
    project.write_file("failing", "");
    project.replace_upstream_script(build_ticket_script("case_id"));
    wait_until("the delivery is retried", || {
        project.read_json_lines("refused").len() >= 2
    });
    project
        .run_cli("history s", 0)
        .assert_output_contains(&["not delivered yet"]);
    project.wait_for_log("will be sent again: it responded with 503");

    // The next gateway delivers the pending alert.
    drop(gateway);
    fs::remove_file(project.path("failing")).unwrap();
    let gateway = project.start_gateway("");
    let alert = project.wait_for_alert("drift");
    assert_eq!(alert["class"], "breaking");
    assert_eq!(alert["owners"], json!(["helpdesk"]));
    assert_eq!(
        alert["impact"],
        json!([{"consumer": "support", "calls": 1}])
    );
    assert_eq!(alert["next"], "toolkeel adapt s");
    assert_eq!(alert["findings"][0]["witness"], json!({"ticket_id": "a"}));

    // A third gateway does not send it again.
    drop(gateway);
    let _gateway = project.start_gateway("");
    project.wait_for_monitor_polls();
    assert_delivered_once(&project, &alert);
    assert_status_and_history_show_the_rename(&project);

    project.run_cli("adapt s --yes", 0);
    project.wait_for_server_state("ok");
    assert_eq!(project.list_alert_kinds(), ["drift"]);

    let store_contents = project.read_file_lossy(".toolkeel/store.db")
        + &project.read_file_lossy(".toolkeel/store.db-wal");
    // These are the webhook's path, its signing secret and the upstream's credential.
    for secret in ["/all", WEBHOOK_SECRET, "upstream-secret"] {
        assert!(!store_contents.contains(secret), "{secret}");
    }
}

/// Asserts that the receiver has accepted only `alert`, signed, and that every attempt had its id.
#[track_caller]
fn assert_delivered_once(project: &Project, alert: &Value) {
    let [delivery] = &project.read_json_lines("alerts")[..] else {
        panic!(
            "expected exactly one delivery: {}",
            project.read_file("alerts")
        )
    };
    assert_eq!(delivery["isSigned"], true);
    assert_eq!(delivery["id"], alert["id"]);
    for failed_attempt in project.read_json_lines("refused") {
        assert_eq!(failed_attempt["id"], alert["id"]);
    }
}

/// Asserts that `status` and `history` report the rename of `ticket_id` to `case_id`.
fn assert_status_and_history_show_the_rename(project: &Project) {
    project.run_cli("status s", 0).assert_output_contains(&[
        "breaking drift",
        "`ticket_id` is now `case_id`",
        "support (1 call)",
        "toolkeel adapt s",
    ]);

    let digests = collect_strings(&project.run_cli_json("history s", 0)["catalogs"], "digest");
    let old_digest = &digests[0];
    let new_digest_prefix = &digests[1].trim_prefix("sha256:")[..8];
    assert_eq!(
        project.list_finding_rules(&format!("history s {old_digest} {new_digest_prefix}"), 1),
        ["argument-renamed"]
    );
    assert_eq!(
        project.run_cli_json(&format!("history s {old_digest}"), 0)["verdict"],
        "none"
    );
    project
        .run_cli("history s abcdef", 2)
        .assert_output_contains(&["`abcdef` matches no catalog"]);
}

#[test]
fn list_changed_notification_triggers_a_poll_before_the_interval() {
    let project = Project::with_stdio_upstream(build_ticket_script("ticket_id"), "");
    let _receiver = project.start_alert_receiver("1h", "");
    let gateway = project.start_gateway("--no-auth");
    wait_until("the first poll is recorded", || {
        project.run_cli_json("history s", 0)["events"][0].is_object()
    });
    let session = gateway.open_session("");
    let send_call = |behavior| {
        let params = build_call("get_ticket", json!({"ticket_id": "7"}), behavior);
        gateway.send_in_session(&session, "tools/call", params);
    };
    send_call(json!({}));

    project.replace_upstream_script(build_ticket_script("case_id"));
    send_call(json!({"before": [{"method": "notifications/tools/list_changed"}]}));
    project.wait_for_alert("drift");
}

#[test]
fn outage_recovery_and_flapping_each_cause_one_alert() {
    let (project, server) = Project::with_http_upstream(build_ticket_script("id"), "");
    let port = server.port;
    let _receiver = project.start_alert_receiver("500ms", "");
    let _gateway = project.start_gateway("");

    drop(server);
    let down_alert = project.wait_for_alert("down");
    assert!(
        get_string(&down_alert["details"][0]).contains("refused"),
        "{down_alert}"
    );
    project.wait_for_server_state("down");

    let _server = project.start_http_upstream(port);
    project.wait_for_alert("recovered");

    // A return to drift that was already reported causes one `flapping` alert, and no further ones.
    for (argument, expected_state) in [("other", "drift"), ("id", "ok")].repeat(4) {
        project.replace_upstream_script(build_ticket_script(argument));
        project.wait_for_server_state(expected_state);
    }
    assert_eq!(
        project.list_alert_kinds(),
        ["down", "recovered", "drift", "flapping"]
    );
    assert_eq!(
        get_array(&project.run_cli_json("history s", 0)["catalogs"]).len(),
        2
    );
}

#[test]
fn broken_pin_and_stale_wrapper_cause_alerts_but_an_unmonitored_server_does_not() {
    let project = Project::with_shipit_wrapper();
    project.replace_upstream_script(build_ticket_script("id"));
    // `off` serves the same script as `s`, so both drift.
    project.write_client_config(json!({
        "s": build_upstream_entry("s.script"),
        "off": build_upstream_entry("s.script"),
        "w": build_stdio_entry(&[BINARY, "wrap", "serve", "w.json"]),
    }));
    project.run_cli("lock", 0);
    let config = format!(
        "servers.off.monitor.enabled = false\nservers.s.pin = '{}'",
        project.read_newest_revision()
    );
    let _receiver = project.start_alert_receiver("200ms", &config);

    // The upgrade precedes the gateway's start. During a poll, the program's version could be read
    // from one release and its help from the other.
    project.install_shipit(2);
    let _gateway = project.start_gateway("");
    project.wait_for_server_state("ok");
    project.replace_upstream_script(build_ticket_script("other"));

    assert_eq!(project.wait_for_alert("pin-broken")["server"], "s");
    assert_eq!(project.wait_for_alert("wrapper-stale")["server"], "w");
    project.wait_for_monitor_polls();
    assert_eq!(
        project.list_alert_kinds().len(),
        2,
        "{}",
        project.read_file("alerts")
    );
    project
        .run_cli("status off", 0)
        .assert_output_contains(&["unchecked", "monitoring is disabled"]);
}
