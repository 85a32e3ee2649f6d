//! Tests of `toolkeel replay`, which runs the same cases against the current server and a
//! candidate, and of the cases that a gateway records for it.
//!
//! A *case* is one tool call, and the *candidate* is the server's next release. A *probe* reads a
//! server's state to detect side effects. A *quirk* is a command-line switch of the billing fixture
//! that renames an argument or injects a fault. Each expected difference is written as
//! `TOOL KIND FIELD`.

use serde_json::{Value, json};

use crate::harness::{
    BILLING_CONFIG, Project, build_billing_source, build_error_result, build_legacy_script,
    build_text_result, build_tool, build_upstream_entry, collect_strings, get_array,
    list_unexpected_differences, with_field, with_read_only_hint,
};

/// Builds the `replay` command for a billing candidate with `quirks`.
fn build_replay_command(quirks: &str) -> String {
    format!(
        "replay s --candidate {}",
        build_billing_source("new.db", quirks)
    )
}

/// Replays one read against two upstreams that return `results`, the current server's first, and
/// asserts the differences. `server_config` is added to `[servers.s]`.
#[track_caller]
fn assert_differences(server_config: &str, results: [Value; 2], expected_differences: &[&str]) {
    let project = Project::new();
    for (script_file, result) in ["old", "new"].into_iter().zip(results) {
        let script = build_legacy_script(&[build_tool("get", json!({}))]);
        project.write_json(script_file, with_field(script, "callResult", result));
    }
    project.write_client_config(
        json!({"s": build_upstream_entry("old"), "next": build_upstream_entry("new")}),
    );
    project.write_file("toolkeel.cases.toml", "cases = [{ tool = 'get' }]");
    project.write_config(format!(
        "[servers.s]\ntools.get.effects = 'read'\n{server_config}"
    ));

    let expected_status = i32::from(!expected_differences.is_empty());
    let report = project.run_cli_json("replay s --candidate next", expected_status);
    assert_eq!(
        list_unexpected_differences(&report["cases"]),
        expected_differences
    );
}

/// Like [`assert_differences`], for two results with one text block each.
#[track_caller]
fn assert_text_differences(server_config: &str, texts: [&str; 2], expected_differences: &[&str]) {
    assert_differences(
        server_config,
        texts.map(build_text_result),
        expected_differences,
    );
}

#[test]
fn replay_of_generated_cases_ignores_random_ids_and_fails_on_an_unannounced_value_change() {
    let project = Project::with_stdio_billing("");
    let report = project.run_cli_json(&build_replay_command(""), 0);
    assert_eq!(report["skipped"][0]["tool"], "place_order");
    // The value `eu` comes from the result of an earlier case.
    let is_region_case = |case: &Value| {
        case["tool"] == "list_orders" && case["arguments"] == json!({"region": "eu"})
    };
    assert!(get_array(&report["cases"]).iter().any(is_region_case));
    for side in ["current", "candidate"] {
        assert!(report[side]["contract"].is_string(), "{report}");
        assert!(report[side]["policy"].is_string(), "{report}");
    }

    // This candidate returns the net revenue in place of the gross revenue.
    let report = project.run_cli_json(&build_replay_command("net"), 1);
    assert_eq!(
        list_unexpected_differences(&report["cases"]),
        ["revenue value /total"]
    );
    assert!(project.list_orders("old.db").is_empty());
    assert!(project.list_orders("new.db").is_empty());

    let announcement =
        "replay.announced = [{ tool = 'revenue', field = '/total', reason = 'Net from March' }]";
    project.write_config(format!("{BILLING_CONFIG}{announcement}"));
    project
        .run_cli(&build_replay_command("net"), 0)
        .assert_output_contains(&["`/total`: was 357, now 300", "Net from March"]);
}

#[test]
fn replay_fails_a_candidate_that_returns_rows_of_another_region() {
    let project = Project::with_stdio_billing(
        "tools.list_orders.bind.region = 'region'\nreplay.paths.region = '/rows/*/region'",
    );
    project.write_file(
        "toolkeel.cases.toml",
        "consumers = { paris.attributes.region = 'eu', boston.attributes.region = 'us' }
         cases = [
             { tool = 'list_orders', consumer = 'paris', expect.max_rows = 1 },
             { tool = 'list_orders', consumer = 'boston' },
         ]",
    );
    project.run_cli_json(&build_replay_command(""), 0);

    // This candidate ignores the `region` that toolkeel fills in from each consumer's attribute.
    let report = project.run_cli_json(&build_replay_command("leaky"), 1);
    assert_eq!(
        list_unexpected_differences(&report["cases"]),
        [
            "list_orders expectation rows",
            "list_orders region /rows/*/region",
            "list_orders rows /rows"
        ]
    );
    assert!(
        report
            .to_string()
            .contains("for a caller whose region is us")
    );
}

#[test]
fn replay_does_not_trust_a_read_only_hint_and_never_passes_without_a_successful_call() {
    let hinted_tool = with_read_only_hint(build_tool("get", json!({})));
    let project = Project::with_stdio_upstream(build_legacy_script(&[hinted_tool]), "");
    project
        .run_cli("replay s --candidate s", 2)
        .assert_output_contains(&["Skipped `get`", "Nothing ran"]);
    assert_eq!(project.count_upstream_calls(), 0);
    // `--sandbox` declares that both servers are disposable, so tools that may write are run too.
    project.run_cli("replay s --candidate s --sandbox", 0);

    // A configured path that no result has is an error too.
    project.write_config("servers.s.replay.paths.tenant = '/tenent'");
    project
        .run_cli("replay s --candidate s --sandbox", 2)
        .assert_output_contains(&["`/tenent`"]);

    let script = build_legacy_script(&[build_tool("get", json!({}))]);
    project.replace_upstream_script(with_field(script, "callResult", build_error_result("no")));
    project
        .run_cli("replay s --candidate s --sandbox", 2)
        .assert_output_contains(&["No call has succeeded"]);
}

#[test]
fn replay_translates_cases_through_an_adapter_for_a_renamed_argument() {
    let project = Project::with_stdio_billing("");
    let candidate = build_billing_source("new.db", "renamed");
    let command = format!("replay s --sandbox --candidate {candidate}");
    project.run_cli("lock", 0);
    project
        .run_cli(&command, 1)
        .assert_output_contains(&["`outcome`"]);

    project.run_cli(&format!("adapt s --yes --from {candidate}"), 0);
    // The failed replay has left different orders in the two databases.
    project.run_program(&["sh", "-c", "rm old.db* new.db*"]);
    project.run_cli(&command, 0);
    assert_eq!(project.list_orders("old.db"), project.list_orders("new.db"));
}

#[test]
fn replay_probe_detects_a_read_with_a_side_effect() {
    let project = Project::with_stdio_billing("");
    let probe_script = "
        const path = process.env.TOOLKEEL_SIDE == 'current' ? 'old.db' : 'new.db';
        const db = new (require('node:sqlite').DatabaseSync)(path);
        console.log(JSON.stringify(db.prepare('SELECT SUM(views) AS views FROM orders').get()))";
    project.write_file(
        "toolkeel.cases.toml",
        format!(
            "probes.views.command = {}",
            json!(["node", "-e", probe_script])
        ),
    );

    // This candidate increments `views` in each call of `revenue`.
    let report = project.run_cli_json(&(build_replay_command("counting") + " --tool revenue"), 1);
    assert_eq!(
        list_unexpected_differences(&report["cases"]),
        ["revenue effect /views"]
    );
}

#[test]
fn replay_reports_the_latency_and_the_cancellation_of_a_slow_candidate() {
    let project = Project::with_stdio_billing("");
    // The slow candidate responds after 400 ms.
    project.write_file(
        "toolkeel.cases.toml",
        "cases = [{ tool = 'revenue', cancel_after = '380ms' }]",
    );

    let command = build_replay_command("slow") + " --tool revenue --concurrency 20";
    let report = project.run_cli_json(&command, 1);
    assert_eq!(report["cases"][0]["candidate"], "cancelled");
    let differences = list_unexpected_differences(&report["cases"]);
    assert!(
        differences.contains(&"revenue latency latency".to_owned()),
        "{report}"
    );
}

#[test]
fn replay_compares_json_text_by_shape_value_and_order() {
    assert_text_differences("", [r#"{"a": 1, "b": [2]}"#, r#"{"b":[2],"a":1.0}"#], &[]);
    assert_text_differences(
        "",
        [r#"{"a": 1, "b": 2}"#, r#"{"a": "1"}"#],
        &["get shape /a", "get shape /b"],
    );
    assert_text_differences(
        "",
        [r#"{"has_more": false}"#, r#"{"has_more": true}"#],
        &["get truncation /has_more"],
    );
    assert_text_differences("", ["[1, 2]", "[2, 1]"], &["get order result"]);
}

#[test]
fn replay_compares_prose_even_beside_equal_structured_content() {
    assert_text_differences(
        "",
        ["The total is 119 EUR", "The total is 100 EUR"],
        &["get value result"],
    );

    let results = ["357", "300"].map(|total| {
        with_field(
            build_text_result(format!("It is {total}")),
            "structuredContent",
            json!({"ok": true}),
        )
    });
    assert_differences("", results, &["get value text"]);
}

#[test]
fn replay_compares_errors_by_code_and_retryability_but_not_by_wording() {
    let same_code = ["NOT_FOUND: no such id", "NOT_FOUND: nothing has this id"];
    assert_differences("", same_code.map(build_error_result), &[]);

    let different_codes = ["NOT_FOUND", "INTERNAL, try again"];
    assert_differences(
        "",
        different_codes.map(build_error_result),
        &["get error-code error-code", "get retry retry"],
    );
}

#[test]
fn replay_applies_the_configured_cost_query_and_ignored_paths() {
    let paths = "replay.paths = { cost = '/cost', query = '/sql' }";
    let baseline = r#"{"cost": 10, "sql": "a"}"#;
    // By default, the cost may increase by a factor of 1.5.
    assert_text_differences(paths, [baseline, r#"{"cost": 12, "sql": "a"}"#], &[]);
    assert_text_differences(
        paths,
        [baseline, r#"{"cost": 90, "sql": "b"}"#],
        &["get cost /cost", "get query /sql"],
    );
    assert_text_differences(
        "replay.ignore = ['/host']",
        [r#"{"host": "a"}"#, r#"{"host": "b"}"#],
        &[],
    );
}

#[test]
fn replay_reports_a_redacted_value_that_moves_to_another_field() {
    assert_text_differences(
        "tools.get.redact = ['/pin']",
        [r#"{"pin": 4821}"#, r#"{"copy": 4821}"#],
        &["get redaction redaction"],
    );
    assert_text_differences(
        "tools.get.redact = ['/email']",
        [
            r#"{"email": "ann@example.com"}"#,
            r#"{"mail": "ann@example.com"}"#,
        ],
        &["get redaction redaction"],
    );
}

#[test]
fn gateway_records_one_sanitized_case_for_each_argument_shape_and_consumer() {
    let properties = json!({
        "email": {"type": "string"},
        "note": {"type": "string"},
        "state": {"enum": ["open", "closed"]},
        "limit": {"type": "integer"},
    });
    let project = Project::with_stdio_upstream(
        build_legacy_script(&[build_tool("find", properties)]),
        "[servers.s]\nreplay.record = true\ntools.find.effects = 'read'",
    );
    for consumer in ["one", "two"] {
        project.run_session(consumer, |client| {
            for email in ["ann@corp.test", "bob@corp.test"] {
                let arguments = json!({
                    "email": email,
                    "note": "password hunter22",
                    "state": "open",
                    "limit": 5,
                });
                client.call_tool("find", arguments).expect_success();
            }
        });
    }

    let report = project.run_cli_json("replay s --candidate s", 0);
    let recorded_cases: Value = get_array(&report["cases"])
        .iter()
        .filter(|case| case["origin"] == "recorded")
        .cloned()
        .collect();
    let mut consumers = collect_strings(&recorded_cases, "consumer");
    consumers.sort();
    assert_eq!(consumers, ["one", "two"]);
    assert_eq!(recorded_cases[0]["arguments"]["state"], "open");
    assert_eq!(recorded_cases[0]["arguments"]["limit"], 5);
    project.run_program(&["sh", "-c", "! grep -r -e corp.test -e hunter22 .toolkeel"]);
}

#[test]
fn replay_names_the_mistake_in_an_invalid_cases_file() {
    let project = Project::with_stdio_billing("");
    for (cases_file, expected_phrase) in [
        ("[[cases]]\ntool = 'revenue'\nargumnts = {}", "`arguments`"),
        ("[[cases]]\ntool = 'revenu'", "`revenue`"),
        (
            "[[cases]]\ntool = 'revenue'\nconsumer = 'nobody'",
            "`nobody`",
        ),
        ("probes.p.tool = 'place_order'", "not declared read-only"),
        ("probes.p.command = ['false']", "the probe `p` fails"),
    ] {
        project.write_file("toolkeel.cases.toml", cases_file);
        project
            .run_cli("replay s --candidate s", 2)
            .assert_output_contains(&[expected_phrase]);
    }
}
