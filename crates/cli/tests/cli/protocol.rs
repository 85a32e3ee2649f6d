//! Tests of fetching a catalog: protocol versions, pagination, and behaviors of real servers that
//! no SDK has by default.
//!
//! A *catalog* is everything that a server declares, such as its tools. A *script* is the JSON that
//! configures a mock server, and its `revision` is the protocol version. *Legacy* is MCP up to
//! 2025-11-25, which has sessions, and *modern* is stateless MCP from 2026-07-28.

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::{Legacy, Modern};

use crate::harness::{
    Project, build_described_tool, build_script, build_tool_requiring, collect_strings, get_array,
};

/// Takes a snapshot of a scripted server. If `script` has no tools, the server has `a` to `e`.
#[track_caller]
fn take_snapshot(mut script: Value) -> Value {
    if script.get("tools").is_none() {
        let default_tools = ["a", "b", "c", "d", "e"].map(|name| build_tool_requiring(name, "id"));
        script["tools"] = default_tools.into();
    }
    Project::with_scripted_server(script).run_cli_json("snapshot s", 0)
}

/// Like [`take_snapshot`], but returns the names of the tools, concatenated.
#[track_caller]
fn fetch_tool_names(script: Value) -> String {
    collect_strings(&take_snapshot(script)["tools"], "name").concat()
}

#[test]
fn every_protocol_version_is_negotiated_whether_the_server_counter_offers_or_rejects() {
    for (protocol_version, expected_generation) in [
        ("2024-11-05", "legacy"),
        ("2025-03-26", "legacy"),
        ("2025-06-18", "legacy"),
        ("2025-11-25", "legacy"),
        ("2026-07-28", "modern"),
    ] {
        for is_strict in [false, true] {
            let snapshot =
                take_snapshot(json!({"revision": protocol_version, "strictRevision": is_strict}));
            assert_eq!(snapshot["protocolVersion"], protocol_version);
            assert_eq!(snapshot["era"], expected_generation);
            assert_eq!(get_array(&snapshot["tools"]).len(), 5);
        }
    }
}

/// toolkeel first sends the modern `server/discover` (the *probe*), and falls back to `initialize`.
#[test]
fn legacy_server_is_fetched_although_it_ignores_or_exits_on_the_discovery_probe() {
    assert_eq!(fetch_tool_names(json!({"probe": "silence"})), "abcde");
    assert_eq!(fetch_tool_names(json!({"probe": "exit"})), "abcde");
}

#[test]
fn pagination_yields_each_tool_once_despite_empty_cursors_and_overlapping_pages() {
    for cursors in [
        json!(null),
        json!("empty-first"),
        json!("empty-last"),
        json!("overlap"),
    ] {
        assert_eq!(
            fetch_tool_names(json!({"pageSize": 2, "cursors": cursors})),
            "abcde",
            "{cursors}"
        );
    }
}

#[test]
fn fetch_tolerates_banners_notifications_and_server_requests() {
    let script = json!({
        "banner": "Starting…\n{\"level\": \"info\"}\nready> ",
        "chatter": true,
        "prompts": "not-found",
    });
    assert_eq!(fetch_tool_names(script), "abcde");
}

#[test]
fn fetch_includes_tools_that_are_announced_late_or_need_a_client_capability() {
    let script = json!({
        "tools": [],
        // `s` is listed only to a client that offers sampling, and `l` is announced during the
        // first `tools/list`.
        "samplingTool": build_tool_requiring("s", "id"),
        "lateTool": build_tool_requiring("l", "id"),
    });
    assert_eq!(fetch_tool_names(script), "sl");
}

#[test]
fn snapshot_and_lock_preserve_unknown_fields_long_text_and_big_integers() {
    let mut tool = build_described_tool("a", &"long ".repeat(100_000));
    tool["execution"] = json!({"taskSupport": "optional"});
    // The integers are 2^64 + 1 and 2^53 + 1, which `u64` and `f64` respectively cannot hold.
    tool["x-unknown"] = json!({"z": null, "a": [18_446_744_073_709_551_617_u128]});
    tool["_meta"] = json!({"example.com/id": 9_007_199_254_740_993_u64});
    let project = Project::with_scripted_server(json!({"tools": [tool]}));

    // Comparing the text also compares the order of the keys.
    assert_eq!(
        project.run_cli_json("snapshot s", 0)["tools"][0].to_string(),
        tool.to_string()
    );
    project.run_cli("lock", 0);
    assert_eq!(project.read_lock()["servers"]["s"]["tools"][0], tool);
}

#[test]
fn check_reports_a_change_of_protocol_generation() {
    for (old_generation, new_generation) in [(Legacy, Modern), (Modern, Legacy)] {
        let project = Project::with_scripted_server(build_script(old_generation, &[]));
        project.run_cli("lock", 0);

        project.write_script("s", build_script(new_generation, &[]));
        assert_eq!(project.list_finding_rules("check", 1), ["era-changed"]);
        project.run_cli("approve --yes", 0);
        project.run_cli("check", 0);
    }
}

#[test]
fn response_with_invalid_json_is_reported_instead_of_timing_out() {
    let project = Project::new();
    project.write_file(
        "server.sh",
        r#"read request; echo '{"jsonrpc": "2.0", "id": 1, "result": NaN}'; exec sh server.sh"#,
    );
    project
        .run_cli("snapshot 'stdio:sh server.sh'", 2)
        .assert_output_contains(&["a reply is not valid JSON"]);
}
