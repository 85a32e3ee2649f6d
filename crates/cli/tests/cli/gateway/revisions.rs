//! Tests of serving several revisions (approved catalogs) of one server side by side: pins, and
//! the choice of the revision against which a call is validated.
//!
//! A *pin* restricts a caller to one revision, and an *adapter* translates calls between two. A
//! *bound argument* is one that the gateway fills in from an attribute of the caller. The
//! *upstream* is a mock server that echoes the arguments that reach it.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::Modern;

use crate::harness::{
    Project, StdioClient, build_legacy_script, build_script, build_tool, get_string,
    node_fixture_path, wait_until,
};

/// Builds the script of a server whose tool `report` has a default for its argument `days`.
fn build_report_script(default_days: u64) -> Value {
    let properties = json!({"days": {"type": "integer", "default": default_days}});
    build_legacy_script(&[build_tool("report", properties)])
}

/// Calls `report` without arguments, and returns the arguments that reach the upstream. They are
/// empty if the caller's default is the upstream's, and otherwise have the caller's default.
#[track_caller]
fn call_report(client: &mut StdioClient) -> Value {
    client.call_tool("report", json!({})).expect_json_text()
}

#[track_caller]
fn list_default_days(client: &mut StdioClient) -> Value {
    client.list_tools()[0]["inputSchema"]["properties"]["days"]["default"].take()
}

#[test]
fn session_keeps_its_listed_default_through_approval_deployment_and_rollback() {
    let project = Project::with_stdio_upstream(build_report_script(7), "monitor.interval = '50ms'");
    let old_revision = project.read_newest_revision();
    let mut old_client = project.start_client("--consumer old");
    old_client.list_tools();
    assert_eq!(call_report(&mut old_client), json!({}));

    // The new default is approved before the upstream has it.
    project.write_json("next.json", build_report_script(30));
    project
        .run_cli("adapt s --from next.json --yes", 0)
        .assert_output_contains(&[r#"{ default = "/days", value = 7 }"#]);
    project.wait_for_log("reloaded");
    assert_eq!(call_report(&mut old_client), json!({}));
    assert_eq!(
        list_default_days(&mut project.start_client("--consumer early")),
        7
    );
    project
        .run_cli("check", 1)
        .assert_output_contains(&["it has the older revision"]);

    // The upstream is deployed with the new default.
    project.replace_upstream_script(build_report_script(30));
    wait_until("the old default is filled in", || {
        call_report(&mut old_client) == json!({"days": 7})
    });
    let response = old_client.call_tool("report", json!({"days": 2}));
    assert_eq!(
        response.expect_success()["_meta"]["toolkeel/revision"],
        old_revision
    );
    project.run_cli("check", 0);
    let mut new_client = project.start_client("--consumer new");
    new_client.list_tools();
    assert_eq!(call_report(&mut new_client), json!({}));

    // A session that lists nothing gets the revision that its consumer used last, or the newest.
    assert_eq!(
        call_report(&mut project.start_client("--consumer old")),
        json!({"days": 7})
    );
    assert_eq!(
        call_report(&mut project.start_client("--consumer unknown")),
        json!({})
    );

    // The upstream is rolled back.
    new_client.buffered_messages.clear();
    project.replace_upstream_script(build_report_script(7));
    wait_until("the old default is omitted", || {
        call_report(&mut old_client) == json!({})
    });
    wait_until("the new default is filled in", || {
        call_report(&mut new_client) == json!({"days": 30})
    });
    new_client.wait_for_notification("notifications/tools/list_changed");
    assert_eq!(list_default_days(&mut new_client), 7);
}

#[test]
fn new_region_argument_is_a_security_finding_and_can_be_bound_for_every_revision() {
    let build_health_script =
        |properties| build_script(Modern, &[build_tool("customer_health", properties)]);
    let project = Project::with_stdio_upstream(
        build_health_script(json!({"account": {"type": "string"}})),
        "",
    );
    let old_revision = project.read_lock()["servers"]["s"].take();
    project.replace_upstream_script(build_health_script(json!({
        "account": {"type": "string"},
        "region": {"type": "string", "description": "All regions when omitted."},
    })));
    let finding = &project.run_cli_json("check", 1)["findings"][0];
    assert_eq!(finding["rule"], "argument-added");
    assert_eq!(finding["security"], true);

    project.write_config("servers.s.tools.customer_health.bind = { region = 'region' }");
    project
        .run_cli("adapt s --yes", 0)
        .assert_output_contains(&["security"]);
    let new_revision = project.read_lock()["servers"]["s"].take();
    // `surface` is the digest that identifies a revision, and `contract` covers only what calls
    // mean.
    assert_eq!(new_revision["older"][0]["surface"], old_revision["surface"]);

    let pin_flag = format!("--pin {}", get_string(&old_revision["contract"]));
    let old_key = project.create_key(&format!("old --attribute region=eu {pin_flag}"));
    let new_key = project.create_key("new --attribute region=us");
    let key_without_region = project.create_key(&format!("other {pin_flag}"));
    let gateway = project.start_gateway("");
    for (api_key, region, revision) in [
        (&old_key, "eu", &old_revision),
        (&new_key, "us", &new_revision),
    ] {
        let response = gateway.call_tool(api_key, "customer_health", json!({"account": "a"}));
        assert_eq!(
            response.expect_json_text(),
            json!({"account": "a", "region": region})
        );
        let meta = &response.expect_success()["_meta"];
        assert_eq!(meta["toolkeel/revision"], revision["surface"]);
        assert_eq!(meta["toolkeel/contract"], revision["contract"]);
    }
    gateway
        .call_tool(&key_without_region, "customer_health", json!({}))
        .assert_error_code("FORBIDDEN", "`region`");
    gateway
        .call_tool(&new_key, "customer_health", json!({"region": "eu"}))
        .assert_error_code("FORBIDDEN", "is bound");
}

#[test]
fn old_revision_can_be_served_by_its_own_upstream() {
    let tools = [build_tool("export", json!({})), build_tool("t", json!({}))];
    let project = Project::with_stdio_upstream(build_legacy_script(&tools), "");
    let old_revision = project.read_newest_revision();
    project.write_file("old.script", project.read_file("s.script"));
    project.replace_upstream_script(build_legacy_script(&tools[1..]));
    project.run_cli("approve --yes", 0);
    project
        .start_client("")
        .call_tool("export", json!({}))
        .assert_error_code("CONTRACT_DRIFT", "does not have this tool");

    project.write_config(format!(
        "[servers.s.revisions.'{old_revision}']\n\
         owner = 'team-crm'\n\
         released = 2026-11-02\n\
         command = 'node'\n\
         args = ['{}', 'old.script', 'stdio']",
        node_fixture_path("upstream.ts")
    ));
    project
        .run_cli("revisions", 0)
        .assert_output_contains(&["team-crm", "2026-11-02"]);

    // An unpinned client is listed the newest revision, but can still call the removed tool.
    let mut client = project.start_client("");
    assert_eq!(client.list_tool_names(), ["t"]);
    let old_response = client.call_tool("export", json!({}));
    let new_response = client.call_tool("t", json!({}));
    assert_eq!(
        old_response.expect_success()["_meta"]["toolkeel/revision"],
        old_revision
    );
    assert_ne!(
        old_response.expect_upstream_pid(),
        new_response.expect_upstream_pid()
    );

    assert_eq!(
        project
            .start_client(&format!("--pin {old_revision}"))
            .list_tool_names(),
        ["export", "t"]
    );
}

#[test]
fn pin_to_an_older_revision_cannot_bypass_a_bound_argument() {
    let build_release = |tenant_argument: &str, region: &str| {
        let properties = json!({tenant_argument: {"type": "string"}, "region": {"enum": [region]}});
        build_legacy_script(&[build_tool("t", properties)])
    };
    let project = Project::with_stdio_upstream(
        build_release("orgId", "eu"),
        "servers.s.tools.t.bind = { region = 'region' }",
    );
    let flags = format!(
        "--tenant a --attribute region=eu --pin {}",
        project.read_newest_revision()
    );

    // Without an adapter the gateway cannot tell which old argument is bound, so it fails closed.
    project.replace_upstream_script(build_release("org_id", "EU"));
    project.write_config("servers.s.tools.t.bind = { region = 'region', org_id = 'tenant' }");
    project.run_cli("approve --yes", 0);
    project.replace_upstream_script(build_release("orgId", "eu"));
    project
        .start_client(&flags)
        .call_tool("t", json!({"orgId": "b"}))
        .assert_error_code("FORBIDDEN", "`org_id`");

    // With an adapter, both bound values are filled in and translated.
    project.replace_upstream_script(build_release("org_id", "EU"));
    project.run_cli("adapt s --yes", 0);
    let response = project.start_client(&flags).call_tool("t", json!({}));
    assert_eq!(
        response.expect_json_text(),
        json!({"org_id": "a", "region": "EU"})
    );

    // A bound argument cannot move into a nested object.
    let nested_properties = json!({
        "scope": {"type": "object", "properties": {"org_id": {"type": "string"}}},
        "region": {"enum": ["EU"]},
    });
    project.replace_upstream_script(build_legacy_script(&[build_tool("t", nested_properties)]));
    project
        .run_cli("adapt s --yes", 2)
        .assert_output_contains(&["/scope/org_id"]);
}
