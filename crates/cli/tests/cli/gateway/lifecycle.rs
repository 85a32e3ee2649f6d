//! Tests of `deprecate` and `retire`: a tool, argument or revision is replaced, announced as
//! deprecated, and removed once the call log shows that no consumer uses it.
//!
//! The tests override the clock with dates in 2030.
//!
//! A *consumer* is a named client. A *revision* is an approved version of a server's catalog, and
//! an *adapter* translates calls between two revisions. The server is named `s`, and the number
//! passed to `run_cli` is the expected exit status.

use serde_json::{Value, json};

use crate::harness::{
    CallResponse, Project, StdioClient, build_legacy_script, build_tool, collect_strings,
    get_string, wait_until, with_field,
};

/// Builds a tool with one optional string argument.
fn build_search_tool(name: &str, argument: &str) -> Value {
    build_tool(
        name,
        json!({argument: {"type": "string", "description": "What to look for."}}),
    )
}

fn call_search_docs(client: &mut StdioClient) -> CallResponse {
    client.call_tool("search_docs", json!({"q": "x"}))
}

#[test]
fn renamed_tool_is_adapted_deprecated_and_retired() {
    let mut project = Project::with_stdio_upstream(
        build_legacy_script(&[build_search_tool("search_docs", "q")]),
        "",
    );
    let first_revision = project.read_newest_revision();
    project.set_date("01-01");
    project
        .run_session("support", call_search_docs)
        .expect_json_text();

    adapt_to_renamed_tool(&mut project);
    deprecate_old_tool(&mut project);
    assert_deprecation_is_enforced(&mut project, &first_revision);
    retire_old_tool(&mut project);
    retire_first_revision(&project, &first_revision);
}

/// The server renames `search_docs` to `find_answers`, and an adapter keeps the old calls working.
fn adapt_to_renamed_tool(project: &mut Project) {
    project.set_date("01-10");
    project.replace_upstream_script(build_legacy_script(&[build_search_tool(
        "find_answers",
        "query",
    )]));
    project
        .run_cli("adapt s --rename search_docs=typo --yes", 2)
        .assert_output_contains(&["requires OLD to be a locked tool"]);
    project
        .run_cli("adapt s --yes", 0)
        .assert_output_contains(&["support (1 call)"]);

    assert_eq!(
        project
            .run_session("support", call_search_docs)
            .expect_json_text(),
        json!({"query": "x"})
    );
    project
        .run_cli("retire s/search_docs --yes", 1)
        .assert_output_contains(&["not been announced", "of the required"]);
}

/// The deprecation prints a migration note, and names the consumers that it affects.
fn deprecate_old_tool(project: &mut Project) {
    project.set_date("01-11");
    project
        .run_cli(
            "deprecate s/search_docs --use typo --until 2030-03-01 --yes",
            2,
        )
        .assert_output_contains(&["`typo`"]);
    project
        .run_cli(
            "deprecate s/search_docs --use find_answers --until 2030-03-01 --yes",
            0,
        )
        .assert_output_contains(&[
            "`q` is now `query`",
            r#"before  {"name":"search_docs","arguments":{"q":"a"}}"#,
            r#"after   {"name":"find_answers","arguments":{"query":"a"}}"#,
            "support (2 calls)",
        ]);
    project.run_cli("check", 0);
}

/// Before the removal date, the tool works for its existing consumer only, and cannot be retired.
fn assert_deprecation_is_enforced(project: &mut Project, first_revision: &str) {
    project.set_date("02-20");
    project.run_session("support", |client| {
        let tools = client.list_tools();
        assert_eq!(
            collect_strings(&tools, "name"),
            ["find_answers", "search_docs"]
        );
        let description = get_string(&tools[1]["description"]);
        assert!(
            description.starts_with("Deprecated: use `find_answers`"),
            "{description}"
        );
        assert!(description.contains("2030-03-01"), "{description}");
        call_search_docs(client).expect_json_text();
    });

    // A first, rejected session does not turn a new consumer into an existing one.
    for _ in 0..2 {
        project.run_session("newcomer", |client| {
            assert_eq!(client.list_tool_names(), ["find_answers"]);
            call_search_docs(client).assert_error_code("TOOL_DEPRECATED", "`find_answers`");
        });
    }

    project
        .run_cli("retire s/search_docs --yes", 1)
        .assert_output_contains(&["its announced removal date is 2030-03-01"]);
    project
        .run_cli(&format!("retire s@{first_revision} --yes"), 1)
        .assert_output_contains(&["whose announced removal date is 2030-03-01"]);
}

/// After the removal date, retirement needs a recent log that has calls, but none of this tool.
fn retire_old_tool(project: &mut Project) {
    // The call of 02-20 is still within the 30-day window that `retire` examines.
    project.set_date("03-05");
    let report = project.run_cli_json("retire s/search_docs --yes", 1);
    assert_eq!(report["consumers"][0]["consumer"], "support");

    // The window now has no call at all, which does not show that the tool is unused.
    project.set_date("04-01");
    project
        .run_cli("retire s/search_docs --yes", 1)
        .assert_output_contains(&["no calls in this period"]);
    project.run_session("support", |client| {
        client
            .call_tool("find_answers", json!({}))
            .expect_json_text()
    });

    project.run_cli("retire s/search_docs --yes", 0);
    project.run_session("support", |client| {
        assert_eq!(client.list_tool_names(), ["find_answers"]);
        call_search_docs(client).assert_error_code("TOOL_RETIRED", "`find_answers`");
    });
}

/// The revision and its adapter move to the archive, and an old call still names the successor.
fn retire_first_revision(project: &Project, first_revision: &str) {
    project.run_cli(&format!("retire s@{first_revision} --yes"), 0);
    assert!(project.read_lock()["servers"]["s"]["older"].is_null());
    assert!(!project.read_file("toolkeel.toml").contains("adapters"));

    let archived = project.run_cli_json(&format!("revisions {first_revision}"), 0);
    assert_eq!(archived["retired"], "2030-04-01");
    assert_eq!(
        archived["adapters"][0]["tools"]["search_docs"]["rename"],
        "find_answers"
    );

    project
        .run_session("support", call_search_docs)
        .assert_error_code("TOOL_RETIRED", "`find_answers`");
    project.run_cli("check", 0);
}

#[test]
fn retire_is_blocked_by_a_log_gap_a_declared_consumer_or_a_pinned_key() {
    let config = "[consumers.quarterly]\ncontact = 'finance@example.com'\ncalls.'s/old' = {}\n";
    let tools = [build_tool("old", json!({})), build_search_tool("t", "q")];
    let mut project = Project::with_stdio_upstream(build_legacy_script(&tools), config);
    let first_revision = project.read_newest_revision();
    project.set_date("01-01");
    project.run_session("a", |client| {
        client.call_tool("t", json!({})).expect_json_text()
    });
    project
        .run_cli("deprecate s/old --until 2030-01-02 --yes", 0)
        .assert_output_contains(&["quarterly (declared)", "finance@example.com"]);

    // A gateway that is killed leaves a gap in the call log.
    project.set_date("03-01");
    let mut killed_client = project.start_client("--consumer quarterly");
    assert_eq!(killed_client.list_tool_names(), ["old", "t"]);
    killed_client.call_tool("t", json!({})).expect_json_text();
    wait_until("the call is logged", || {
        project.run_cli_json("log", 0)["calls"] != json!([])
    });
    drop(killed_client);

    // Only an override, which is recorded, retires the tool.
    project.set_date("03-02");
    project
        .run_cli("retire s/old --yes", 1)
        .assert_output_contains(&["1 gap", "used by quarterly"]);
    project.run_cli("retire s/old --override 'Finance has moved.' --yes", 0);
    assert!(
        project
            .read_file("toolkeel.toml")
            .contains("override = \"Finance has moved.\"")
    );

    // A key that is pinned to a revision blocks its retirement, but not its deprecation.
    project.replace_upstream_script(build_legacy_script(&tools[1..]));
    project.run_cli("approve --yes", 0);
    project.create_key(&format!("batch --pin {first_revision}"));
    project
        .run_cli(&format!("retire s@{first_revision} --yes"), 1)
        .assert_output_contains(&["an API key of batch"]);
    project
        .run_cli(
            &format!("deprecate s@{first_revision} --until 2030-04-01 --yes"),
            0,
        )
        .assert_output_contains(&["old: the tool was removed"]);

    // The deprecated revision is served to its existing consumer only.
    project.set_date("03-03");
    let start_pinned_client = |consumer: &str| {
        project.start_client(&format!("--consumer {consumer} --pin {first_revision}"))
    };
    let listed_tools = start_pinned_client("a").list_tools();
    assert!(get_string(&listed_tools[0]["description"]).starts_with("Deprecated:"));
    start_pinned_client("b")
        .call_tool("t", json!({}))
        .assert_error_code("CONTRACT_UNSUPPORTED", "closed to new consumers");
}

#[test]
fn deprecated_argument_is_hidden_from_new_consumers() {
    let tool = build_tool("t", json!({"count": {}, "limit": {}}));
    let mut project = Project::with_stdio_upstream(build_legacy_script(&[tool]), "");
    project.set_date("01-01");
    project.run_session("old", |client| {
        client
            .call_tool("t", json!({"count": 1}))
            .expect_json_text()
    });
    project.run_session("other", |client| {
        client
            .call_tool("t", json!({"limit": 1}))
            .expect_json_text()
    });

    project.set_date("01-02");
    let report = project.run_cli_json(
        "deprecate s/t --argument count --use limit --until 2030-02-01 --yes",
        0,
    );
    assert_eq!(collect_strings(&report["consumers"], "consumer"), ["old"]);
    assert!(
        report["calls"][0]["after"]["arguments"]
            .get("limit")
            .is_some(),
        "{report}"
    );

    project.set_date("01-03");
    project.run_session("old", |client| {
        let properties = &client.list_tools()[0]["inputSchema"]["properties"];
        assert!(get_string(&properties["count"]["description"]).contains("use `limit`"));
        client
            .call_tool("t", json!({"count": 1}))
            .expect_json_text();
    });
    project.run_session("new", |client| {
        assert_eq!(
            client.list_tools()[0]["inputSchema"]["properties"],
            json!({"limit": {}})
        );
        client
            .call_tool("t", json!({"count": 1}))
            .assert_error_code("TOOL_DEPRECATED", "`limit`");
    });
}

/// `check --base REF` compares with the approved catalog at that Git commit.
#[test]
fn tool_removal_passes_against_the_base_only_once_it_is_announced_and_due() {
    let kept_tool = build_tool("kept", json!({}));
    let server_deprecated_tool = with_field(
        build_tool("own", json!({"id": {}})),
        "description",
        "Deprecated: it goes on 2030-06-01.",
    );
    let tools = [
        kept_tool.clone(),
        build_search_tool("old", "q"),
        server_deprecated_tool.clone(),
    ];
    let mut project = Project::with_stdio_upstream(build_legacy_script(&tools), "");
    project.set_date("01-01");
    project.commit_all();
    project.run_cli("deprecate s/old --use kept --until 2030-03-01 --yes", 0);
    project.commit_all();

    // `old` is removed. `HEAD` has its deprecation, and `HEAD~` does not.
    project.replace_upstream_script(build_legacy_script(&[
        kept_tool.clone(),
        server_deprecated_tool,
    ]));
    project.run_cli("approve --yes", 0);
    project
        .run_cli("check --base HEAD", 1)
        .assert_output_contains(&["before its date, 2030-03-01"]);
    project.set_date("03-01");
    project
        .run_cli("check --base HEAD~", 1)
        .assert_output_contains(&["never announced"]);
    project
        .run_cli("check --base HEAD", 0)
        .assert_output_contains(&["announced for 2030-03-01"]);

    // A date in the server's own description counts as an announcement too.
    project.replace_upstream_script(build_legacy_script(&[kept_tool]));
    project.run_cli("approve --yes", 0);
    project
        .run_cli("check --base HEAD", 1)
        .assert_output_contains(&["before its date, 2030-06-01"]);
    project.set_date("06-01");
    project.run_cli("check --base HEAD", 0);
}

#[test]
fn retire_is_blocked_by_consumers_that_call_through_an_adapter() {
    let build_release = |argument: &str, default_days: u64| {
        let properties = json!({argument: {"type": "string"}, "days": {"default": default_days}});
        build_legacy_script(&[build_tool("t", properties)])
    };
    let mut project = Project::with_stdio_upstream(
        build_release("user_name", 7),
        // This declared consumer sends no argument, so it relies on the old default of `days`.
        "consumers.quarterly.calls.'s/t' = { sends = [] }",
    );
    let first_revision = project.read_newest_revision();
    project.set_date("01-01");
    project.replace_upstream_script(build_release("userName", 30));
    project.run_cli("adapt s --yes", 0);
    let call_with_old_name =
        |client: &mut StdioClient| client.call_tool("t", json!({"user_name": "a"}));
    project
        .run_session("old", call_with_old_name)
        .expect_json_text();

    project
        .run_cli(&format!("retire s@{first_revision} --yes"), 1)
        .assert_output_contains(&["used by quarterly"]);
    project
        .run_cli("retire s/t --argument userName --yes", 1)
        .assert_output_contains(&["from old"]);

    project.run_cli("retire s/t --argument userName --override now --yes", 0);
    project
        .run_session("old", call_with_old_name)
        .assert_error_code("TOOL_RETIRED", "`userName`");
}
