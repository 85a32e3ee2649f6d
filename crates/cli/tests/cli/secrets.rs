//! Tests that a configured secret appears in no output and in no lock.
//!
//! A *script* is the JSON that configures a mock server, which replaces each `$NAME` in it with
//! that environment variable. A *volatile* value varies between runs, and is therefore excluded
//! from the lock.

use serde_json::{Value, json};

use crate::harness::{Project, build_tool_requiring};

const SECRET: &str = "s3cr3t value/1";

/// Creates a project whose server `s` gets [`SECRET`] in its variable `CRM_TOKEN`. It also gets
/// `MAX_TOKENS`, which only has a similar name.
fn create_project_with_secret(script: Value) -> Project {
    let mut project = Project::new();
    let mut entry = project.write_script("s", script);
    entry["env"] = json!({"CRM_TOKEN": "${FROM_VAULT}", "MAX_TOKENS": "100000000"});
    project.write_client_config(json!({"s": entry}));
    project.set_env("FROM_VAULT", SECRET);
    project
}

#[test]
fn secret_is_masked_in_the_output_of_a_crashed_server() {
    let project = create_project_with_secret(json!({
        "tools": [],
        "crash": "\u{1b}[2Jlogin with $CRM_TOKEN failed at $MAX_TOKENS",
    }));
    for format in ["text", "json"] {
        project
            .run_cli(&format!("lock --format {format}"), 2)
            .assert_output_contains(&["| login with REDACTED failed at 100000000"])
            .assert_output_excludes("s3cr3t")
            .assert_output_excludes("\u{1b}");
    }
}

#[test]
fn catalog_that_contains_a_secret_is_masked_in_reports_and_never_locked() {
    let mut tool = build_tool_requiring("a", "id");
    let project = create_project_with_secret(json!({"tools": [tool]}));
    project.run_cli("lock", 0);
    let original_lock = project.read_file("toolkeel.lock");
    tool["description"] = "Runs a as $CRM_TOKEN.".into();
    project.write_script("s", json!({"tools": [tool]}));

    for (command, expected_status) in [
        ("snapshot s", 0),
        ("check", 1),
        ("check --format json", 1),
        ("diff lock:s s", 1),
    ] {
        project
            .run_cli(command, expected_status)
            .assert_output_contains(&["REDACTED"])
            .assert_output_excludes("s3cr3t");
    }

    project
        .run_cli("approve --yes", 2)
        .assert_output_contains(&["contains the secret", "CRM_TOKEN"])
        .assert_output_excludes("s3cr3t");
    assert_eq!(project.read_file("toolkeel.lock"), original_lock);
}

#[test]
fn config_error_does_not_print_the_secret_on_its_line() {
    let project = Project::new();
    for config in [
        "[servers.s]\nenv = { TOKEN = s3cr3t-value }",
        "[servers.s]\nenv = 's3cr3t-value'",
    ] {
        project.write_config(config);
        project
            .run_cli("lock", 2)
            .assert_output_contains(&["line 2"])
            .assert_output_excludes("s3cr3t");
    }
}

#[test]
fn error_for_an_invalid_source_does_not_print_its_secret() {
    let project = Project::new();
    for source in [
        "stdio:no-such-program --api-key s3cr3t-value",
        "stdio:API_TOKEN=s3cr3t-value server",
        "server --token s3cr3t-value",
        "htps://a:s3cr3t-value@localhost/",
    ] {
        project
            .run_cli(&format!("snapshot '{source}'"), 2)
            .assert_output_excludes("s3cr3t");
    }
}

#[test]
fn error_for_arguments_in_the_command_field_does_not_print_their_secret() {
    let project = Project::new();
    project.write_client_config(json!({"s": {"command": "server --token s3cr3t-value"}}));
    project
        .run_cli("lock", 2)
        .assert_output_contains(&["its arguments in `args`"])
        .assert_output_excludes("s3cr3t");
}

#[test]
fn masking_a_secret_in_a_pattern_does_not_hide_the_breaking_change() {
    let mut tool = build_tool_requiring("a", "id");
    let project = create_project_with_secret(json!({"tools": [tool]}));
    project.run_cli("lock", 0);
    tool["inputSchema"]["properties"]["id"]["pattern"] = "^$CRM_TOKEN".into();
    project.write_script("s", json!({"tools": [tool]}));

    assert_eq!(
        project.list_finding_rules("check", 1),
        ["argument-narrowed"]
    );
    project
        .run_cli("approve --yes", 2)
        .assert_output_contains(&[r#"/inputSchema/properties/id/pattern of "a""#]);
}

#[test]
fn server_with_a_secret_in_its_instructions_is_locked_once_they_are_volatile() {
    let project = create_project_with_secret(
        json!({"tools": [], "instructions": "Logged in with $CRM_TOKEN."}),
    );
    project
        .run_cli("lock", 2)
        .assert_output_contains(&["at /instructions"]);

    project.write_config("[servers.s]\nvolatile = ['/instructions']");
    project.run_cli("lock", 0);
    project.run_cli("check", 0);
    assert!(!project.read_file("toolkeel.lock").contains("Logged in"));
}
