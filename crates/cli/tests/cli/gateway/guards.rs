//! Tests of guards: the scopes, bound arguments, redactions, exclusions and idempotency keys that
//! `toolkeel.toml` declares.
//!
//! A guard follows its tool through renames and rollbacks, and fails closed if it matches nothing.
//!
//! A *bound argument* is one that the gateway fills in from an attribute of the caller. `approve`
//! records the live catalog as a new *revision*. `adapt` also records an *adapter*, which
//! translates calls between the old names and the new ones.
//!
//! A *scope* is a permission that a tool requires, a *redaction* removes a result field, and an
//! *exclusion* hides a tool. A *suppression* accepts one finding of `check`. The number passed to
//! `run_cli` is the expected exit status: 1 for a failing finding, and 2 for an error.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Project, build_legacy_script, build_tool, build_tool_requiring, collect_strings, with_field,
};

const GUARDS: &str = "[servers.s.tools.get_customer] # reviewed
scopes = ['crm']
bind = { org_id = 'tenant' }
redact = ['/card_number']
";

/// The names in one release of the server that [`GUARDS`] refers to.
#[derive(Clone, Copy)]
struct Names {
    tool: &'static str,
    bound_argument: &'static str,
    redacted_field: &'static str,
}

const OLD_NAMES: Names = Names {
    tool: "get_customer",
    bound_argument: "org_id",
    redacted_field: "card_number",
};
const NEW_NAMES: Names = Names {
    tool: "fetch_customer",
    bound_argument: "orgId",
    redacted_field: "cardNumber",
};

const ADAPT_RENAME_COMMAND: &str = "adapt s --yes --rename get_customer=fetch_customer";

/// Builds the script of a release. Its tool returns a card number by default.
fn build_release(names: Names) -> Value {
    let field = names.redacted_field;
    let mut tool = build_tool(
        names.tool,
        json!({names.bound_argument: {"type": "string"}}),
    );
    tool["outputSchema"] =
        json!({"type": "object", "properties": {field: {"type": "string"}}, "required": [field]});
    let result = json!({"content": [], "structuredContent": {field: "4111-2222"}});
    with_field(build_legacy_script(&[tool]), "callResult", result)
}

/// Builds the script of a server whose tools have these names and no arguments.
fn build_script_with_tools(tool_names: &[&str]) -> Value {
    let tools: Vec<_> = tool_names
        .iter()
        .map(|name| build_tool(name, json!({})))
        .collect();
    build_legacy_script(&tools)
}

/// Asserts that the scope, the binding and the redaction of [`GUARDS`] apply to calls in `names`.
#[track_caller]
fn assert_guards_hold(project: &Project, names: Names) {
    let build_params = |arguments: Value| json!({"name": names.tool, "arguments": arguments});
    project
        .start_client("--tenant acme --scope other")
        .call_with_params(build_params(json!({})))
        .assert_error_code("FORBIDDEN", "crm");

    let mut client = project.start_client("--tenant acme --scope crm");
    client
        .call_with_params(build_params(json!({names.bound_argument: "globex"})))
        .assert_error_code("FORBIDDEN", names.bound_argument);
    client
        .call_with_params(build_params(json!({})))
        .assert_excludes("4111")
        .expect_success();

    let forwarded_call = project.read_upstream_requests("tools/call").pop().unwrap();
    assert!(
        forwarded_call["params"]["arguments"]
            .to_string()
            .contains("acme")
    );
}

/// Creates a project that has adapted its guarded server from the old names to the new ones.
fn create_adapted_project() -> Project {
    let project = Project::with_stdio_upstream(build_release(OLD_NAMES), GUARDS);
    project.replace_upstream_script(build_release(NEW_NAMES));
    project.run_cli(ADAPT_RENAME_COMMAND, 0);
    project
}

#[test]
fn approve_rejects_a_rename_that_would_drop_a_guard() {
    let project = Project::with_stdio_upstream(build_release(OLD_NAMES), GUARDS);
    let original_lock = project.read_file("toolkeel.lock");
    for names in [
        NEW_NAMES,
        Names {
            bound_argument: "orgId",
            ..OLD_NAMES
        },
        Names {
            redacted_field: "cardNumber",
            ..OLD_NAMES
        },
    ] {
        project.replace_upstream_script(build_release(names));
        project
            .run_cli("approve --yes", 1)
            .assert_output_contains(&["matches nothing", "toolkeel adapt s"]);
        assert_eq!(project.read_file("toolkeel.lock"), original_lock);
    }
}

#[test]
fn guards_return_to_their_old_names_when_a_rollback_is_approved() {
    for command in ["approve --yes", "adapt s --yes"] {
        let project = create_adapted_project();
        assert!(
            project
                .read_file("toolkeel.toml")
                .contains("[servers.s.tools.fetch_customer] # reviewed")
        );
        project.replace_upstream_script(build_release(OLD_NAMES));
        assert_guards_hold(&project, OLD_NAMES);

        project
            .run_cli(command, 0)
            .assert_output_contains(&["`fetch_customer` in toolkeel.toml moves to `get_customer`"]);
        project.run_cli("check", 0);
        assert_guards_hold(&project, OLD_NAMES);
        assert_guards_hold(&project, NEW_NAMES);
    }
}

#[test]
fn guards_follow_a_rollback_to_a_patched_older_release() {
    let project = create_adapted_project();
    let mut patched_release = build_release(OLD_NAMES);
    patched_release["tools"][0]["inputSchema"]["properties"]["note"] = json!({"type": "string"});
    project.replace_upstream_script(patched_release);

    project.run_cli("approve --yes", 0);
    assert_guards_hold(&project, OLD_NAMES);
}

#[test]
fn guards_declared_under_an_old_name_survive_the_retirement_of_its_revision() {
    let project = Project::with_stdio_upstream(build_release(OLD_NAMES), "");
    let old_revision = project.read_newest_revision();
    project.replace_upstream_script(build_release(NEW_NAMES));
    project.run_cli(ADAPT_RENAME_COMMAND, 0);
    project.write_config(project.read_file("toolkeel.toml") + GUARDS);
    assert_guards_hold(&project, NEW_NAMES);

    project.run_cli(&format!("retire s@{old_revision} --override test --yes"), 0);
    assert_guards_hold(&project, NEW_NAMES);
}

#[test]
fn misspelled_guard_blocks_its_tool_and_fails_check_and_approve() {
    for guard in [
        "get_customer.idempotency_arguments = ['org']",
        "get_customer.bind = { orgid = 'tenant' }",
        "get_customer.redact = ['/card_numbr']",
        "get_custmer.scopes = ['crm']",
    ] {
        let project = Project::with_stdio_upstream(build_release(OLD_NAMES), "");
        project.write_config(format!("[servers.s.tools]\n{guard}"));

        project
            .start_client("--tenant acme")
            .call_tool("get_customer", json!({}))
            .assert_error_code("FORBIDDEN", "toolkeel.toml");
        assert_eq!(project.count_upstream_calls(), 0, "{guard}");
        for command in ["check", "check --offline", "approve --yes"] {
            let rules = project.list_finding_rules(command, 1);
            assert!(
                rules.iter().any(|rule| rule.ends_with("-unmatched")),
                "{command}: {guard}"
            );
        }
    }
}

#[test]
fn new_tool_cannot_be_approved_while_an_exclusion_is_unmatched() {
    let project = Project::with_stdio_upstream(
        build_script_with_tools(&["click", "run_code"]),
        "servers.s.exclude_tools = ['run_code']",
    );

    // `evaluate` may be the excluded tool under a new name.
    project.replace_upstream_script(build_script_with_tools(&["click", "evaluate"]));
    for command in [
        "check --fail-on breaking",
        "approve --yes",
        "approve s/evaluate --yes",
        "adapt s --yes",
    ] {
        project
            .run_cli(command, 1)
            .assert_output_contains(&["`run_code`", "deny-unmatched"]);
    }
    project
        .start_client("")
        .call_tool("evaluate", json!({}))
        .assert_error_code("TOOL_NOT_APPROVED", "");

    // The operator either excludes the new tool, or removes the exclusion.
    project.write_config("servers.s.exclude_tools = ['evaluate']");
    project.run_cli("check", 0);
    project.write_config("");
    project.run_cli("approve --yes", 0);
    project
        .start_client("")
        .call_tool("evaluate", json!({}))
        .expect_success();
}

#[test]
fn suppression_of_an_unmatched_guard_applies_to_check_approve_and_the_gateway() {
    let project = Project::with_stdio_upstream(
        build_release(OLD_NAMES),
        "servers.s.tools.get_customers.scopes = ['admin']",
    );
    project.suppress_findings("Only the paid plan has it.");

    project.run_cli("check", 0);
    project.run_cli("approve --yes", 0);
    project
        .start_client("")
        .call_tool("get_customer", json!({}))
        .assert_excludes("FORBIDDEN");
}

#[test]
fn adapt_and_retire_change_no_file_if_the_last_write_fails() {
    let project = Project::with_stdio_upstream(build_release(OLD_NAMES), GUARDS);
    let retire_command = format!(
        "retire s@{} --override test --yes",
        project.read_newest_revision()
    );
    project.replace_upstream_script(build_release(NEW_NAMES));
    let read_files = || {
        ["toolkeel.toml", "toolkeel.lock", "toolkeel.archive"]
            .map(|name| fs::read(project.path(name)).ok())
    };

    // A directory at the lock's staging path makes its write fail, even for root.
    let staging_path = project.path(".toolkeel.lock.new");
    for command in [ADAPT_RENAME_COMMAND, &retire_command] {
        let original_files = read_files();
        fs::create_dir(&staging_path).unwrap();
        project
            .run_cli(command, 2)
            .assert_output_contains(&["toolkeel.lock"]);
        assert_eq!(read_files(), original_files, "{command}");

        fs::remove_dir(&staging_path).unwrap();
        project.run_cli(command, 0);
    }
    let revisions = &project.run_cli_json("revisions s", 0)["revisions"];
    assert_eq!(collect_strings(revisions, "status"), ["newest", "retired"]);
}

#[test]
fn install_changes_no_client_file_if_any_write_fails() {
    let project = Project::with_stdio_upstream(build_release(OLD_NAMES), "");
    let original_config = project.read_file(".mcp.json");
    project.write_file(".cursor/mcp.json", &original_config);

    for staging_path in ["..mcp.json.new", ".cursor/.mcp.json.new"] {
        fs::create_dir(project.path(staging_path)).unwrap();
        project
            .run_cli("install --yes", 2)
            .assert_output_contains(&["mcp.json"]);
        assert_eq!(project.read_file(".mcp.json"), original_config);
        assert_eq!(project.read_file(".cursor/mcp.json"), original_config);
        fs::remove_dir(project.path(staging_path)).unwrap();
    }
}

#[test]
fn guard_of_a_merged_tool_is_copied_back_when_a_rollback_separates_the_tools() {
    for rolled_back_names in [
        &["get_user", "get_user_v2"][..],
        &["get_user", "get_user_v2", "ping"],
    ] {
        let project = Project::with_stdio_upstream(
            build_script_with_tools(&["get_user", "get_user_v2"]),
            "servers.s.tools.get_user_v2.scopes = ['admin']",
        );
        project.replace_upstream_script(build_script_with_tools(&["get_user"]));
        project.run_cli("adapt s --yes --rename get_user_v2=get_user", 0);

        project.replace_upstream_script(build_script_with_tools(rolled_back_names));
        project
            .run_cli("approve --yes", 0)
            .assert_output_contains(&["is copied to `get_user_v2`"]);
        project.run_cli("check", 0);
        for name in ["get_user", "get_user_v2"] {
            project
                .start_client("--scope other")
                .call_tool(name, json!({}))
                .assert_error_code("FORBIDDEN", "admin");
        }
    }
}

#[test]
fn approving_one_tool_fails_if_it_may_replace_a_guarded_tool() {
    let project = Project::with_stdio_upstream(build_release(OLD_NAMES), GUARDS);
    project.replace_upstream_script(build_legacy_script(&[build_tool_requiring(
        "load_account",
        "number",
    )]));

    project
        .run_cli("check", 1)
        // `check` must not suggest an approval that would be rejected.
        .assert_output_excludes("To accept");
    project
        .run_cli("approve s/load_account --yes", 1)
        .assert_output_contains(&["`get_customer`", "matches nothing"]);
}

#[test]
fn guard_added_after_a_rename_without_an_adapter_blocks_the_old_name() {
    for (names, guard) in [
        (NEW_NAMES, "tools.fetch_customer.scopes = ['crm']"),
        (NEW_NAMES, "tools.fetch_customer.max_rows = 1"),
        (NEW_NAMES, "exclude_tools = ['fetch_customer']"),
        (
            Names {
                redacted_field: "cardNumber",
                ..OLD_NAMES
            },
            "tools.get_customer.redact = ['/cardNumber']",
        ),
    ] {
        let project = Project::with_stdio_upstream(build_release(OLD_NAMES), "");
        project.replace_upstream_script(build_release(names));
        project.run_cli("approve --yes", 0);
        project.write_config(format!("[servers.s]\n{guard}"));
        project.run_cli("approve --yes", 0);
        let call_old_name = || {
            project
                .start_client("--scope other")
                .call_tool("get_customer", json!({}))
        };

        project.replace_upstream_script(build_release(OLD_NAMES));
        call_old_name().assert_error_code("FORBIDDEN", "toolkeel check s");
        assert_eq!(project.count_upstream_calls(), 0, "{guard}");

        // A suppression can declare that two tools with different names are unrelated.
        if names.tool != OLD_NAMES.tool {
            project.suppress_findings("They are unrelated tools.");
            call_old_name().assert_excludes("FORBIDDEN");
        }
    }
}

#[test]
fn redaction_fails_closed_when_the_output_schema_is_removed() {
    let project = Project::with_stdio_upstream(build_release(OLD_NAMES), GUARDS);
    let mut release = build_release(Names {
        redacted_field: "pan",
        ..OLD_NAMES
    });
    release["tools"][0]
        .as_object_mut()
        .unwrap()
        .remove("outputSchema");
    project.replace_upstream_script(release);

    project
        .start_client("--tenant acme")
        .call_tool("get_customer", json!({}))
        .assert_error_code("CONTRACT_DRIFT", "redacted");
    project
        .run_cli("approve --yes", 1)
        .assert_output_contains(&["/card_number"]);
}

#[test]
fn exclusion_does_not_block_a_similar_locked_tool_but_flags_a_new_lookalike() {
    let project = Project::with_stdio_upstream(
        build_script_with_tools(&["navigate", "navigate_back"]),
        "servers.s.exclude_tools = ['navigate_back']",
    );

    project.replace_upstream_script(build_script_with_tools(&["navigate"]));
    project
        .start_client("")
        .call_tool("navigate", json!({}))
        .expect_success();

    project.replace_upstream_script(build_script_with_tools(&[
        "navigate",
        "navigate_back",
        "navigateBack",
    ]));
    project
        .run_cli("approve", 2)
        .assert_output_contains(&["`navigateBack` is named like `navigate_back`"]);
}
