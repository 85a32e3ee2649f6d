//! Tests of unusable input. A check that cannot run exits with status 2, and prints the cause and a
//! help message. Valid files work in every encoding in which users save them.

use serde_json::json;

use crate::harness::{
    Project, build_stdio_entry, build_tool_requiring, collect_strings, find_free_port,
};

#[test]
fn lock_names_the_server_and_the_cause_when_a_fetch_fails() {
    let project = Project::new();
    let closed_port = find_free_port();
    let tools = [
        build_tool_requiring("a", "id"),
        build_tool_requiring("b", "id"),
    ];
    let cases = [
        (
            build_stdio_entry(&["no-such-program"]),
            ["cannot start `no-such-program`", "install it"],
        ),
        (
            json!({"url": format!("http://127.0.0.1:{closed_port}/mcp")}),
            ["Connection refused", "make sure that the server is up"],
        ),
        (
            build_stdio_entry(&["node", "${NOT_SET}"]),
            ["NOT_SET is not set", "${NOT_SET:-value}"],
        ),
        (
            project.write_script(
                "crash",
                json!({"tools": [], "crash": "first\nbad config\n"}),
            ),
            ["exit status: 3", "| bad config"],
        ),
        (
            project.write_script(
                "loop",
                json!({"tools": tools, "pageSize": 1, "cursors": "loop"}),
            ),
            ["cursor loop", "server's authors"],
        ),
        (
            project.write_script("twice", json!({"tools": [tools[0], tools[0]]})),
            ["`a` is listed twice", "exclude_tools"],
        ),
    ];

    for (entry, expected_phrases) in cases {
        project.write_client_config(json!({"crm": entry}));
        project
            .run_cli("lock", 2)
            .assert_output_contains(&["error: crm: ", "help: "])
            .assert_output_contains(&expected_phrases);
        assert!(!project.path("toolkeel.lock").exists());
    }
}

#[test]
fn check_reports_the_findings_of_one_server_when_another_fails() {
    let script = json!({"tools": [build_tool_requiring("a", "user_id")]});
    let project = Project::with_scripted_servers([("broken", script.clone()), ("changed", script)]);
    project.run_cli("lock", 0);
    project.write_script("broken", json!({"tools": [], "crash": "boom"}));
    project.write_script("changed", json!({"tools": []}));

    let report = project.run_cli_json("check", 2);
    assert_eq!(
        collect_strings(&report["findings"], "rule"),
        ["tool-removed"]
    );
    assert_eq!(collect_strings(&report["unchecked"], "server"), ["broken"]);
    assert_eq!(report["passed"], false);

    project
        .run_cli("check --skip broken", 1)
        .assert_output_contains(&["unchecked  broken: skipped"]);
}

#[test]
fn check_without_a_lock_recommends_the_lock_command() {
    let project =
        Project::with_scripted_server(json!({"tools": [build_tool_requiring("a", "id")]}));
    project
        .run_cli("check", 2)
        .assert_output_contains(&["there is no lock", "toolkeel lock"]);
}

#[test]
fn invalid_lock_is_rejected_and_not_overwritten() {
    let project =
        Project::with_scripted_server(json!({"tools": [build_tool_requiring("a", "id")]}));
    project.run_cli("lock", 0);
    let valid_lock = project.read_file("toolkeel.lock");
    let cases = [
        (
            valid_lock.replace("  \"servers\"", "<<<<<<< HEAD\n  \"servers\""),
            ["merge conflict markers, from line 3", "git checkout --ours"],
        ),
        (
            valid_lock.replace("\"format\": 1", "\"format\": 2"),
            ["format 2", "upgrade toolkeel"],
        ),
        (
            valid_lock.replace("Runs a.", "Runs b."),
            ["does not match its digests", "restore it"],
        ),
        (
            valid_lock[..valid_lock.len() / 2].to_owned(),
            ["not valid JSON", "restore it"],
        ),
    ];

    for (invalid_lock, expected_phrases) in cases {
        project.write_file("toolkeel.lock", &invalid_lock);
        for command in ["check", "lock", "approve --yes"] {
            project
                .run_cli(command, 2)
                .assert_output_contains(&expected_phrases);
            assert_eq!(project.read_file("toolkeel.lock"), invalid_lock);
        }
    }
}

#[test]
fn diff_rejects_a_file_that_is_not_a_catalog() {
    let project = Project::new();
    project.write_file("good.json", "[]");

    for (contents, expected_cause) in [
        ("", "not valid JSON"),
        ("7", "not a catalog"),
        (
            r#"{"name": "package", "version": "1.0.0"}"#,
            "it has no `tools`",
        ),
        (r#"[{"name": "Ada"}]"#, "inputSchema"),
        ("[1]", "has no `name`"),
        (r#"{"tools": {}}"#, "not a list"),
        (r#"{"tools": [], "nextCursor": "2"}"#, "only one page"),
        (
            r#"{"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "denied"}}"#,
            "denied",
        ),
        (&"[".repeat(100_000), "recursion limit"),
    ] {
        project.write_file("bad.json", contents);
        project
            .run_cli("diff good.json bad.json", 2)
            .assert_output_contains(&["bad.json", expected_cause, "help: "]);
    }
}

#[test]
fn reports_are_unaffected_by_file_encoding_and_line_endings() {
    let tools = ["größe", "hidden"].map(|name| build_tool_requiring(name, "id"));
    let project = Project::with_scripted_server(json!({"tools": tools}));
    project.write_config("[servers.s]\nexclude_tools = [\"hidden\"]\n");
    project.run_cli("lock", 0);
    project.write_file("old.json", project.run_cli("snapshot s", 0).stdout);
    project.write_script(
        "s",
        json!({"tools": [build_tool_requiring("größe", "key")]}),
    );

    let run_reports =
        || ["check", "diff old.json s"].map(|command| project.run_cli(command, 1).stdout);
    let expected_reports = run_reports();

    let files = [".mcp.json", "toolkeel.toml", "toolkeel.lock", "old.json"]
        .map(|name| (name, project.read_file(name)));
    let encoders: [fn(String) -> Vec<u8>; 3] = [
        String::into_bytes,
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode_text in encoders {
        for (name, text) in &files {
            // Each file also gets a byte order mark and CRLF line endings.
            let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            project.write_file(name, encode_text(windows_text));
        }
        assert_eq!(run_reports(), expected_reports);
    }
}
