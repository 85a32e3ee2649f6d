//! Tests of `wrap generate`, which writes a wrapper file from a program's help or manifest.
//!
//! A *wrapper file* maps the program's subcommands and flags to MCP tools. A *manifest* is the JSON
//! description of itself that a program prints for `--schema`. `shipit` is a fixture program with
//! two releases, and `w.json` is its wrapper file.

use serde_json::json;

use super::{assert_wrapper_error, call_wrapper, find_object};
use crate::harness::{Project, collect_strings, with_field};

#[test]
fn wrap_generate_runs_the_program_only_for_its_help_version_and_manifest() {
    let project = Project::with_shipit_wrapper();
    let mut wrapper = project.read_wrapper();
    assert_eq!(wrapper["program"], "./shipit");
    assert_eq!(wrapper["cli_version"], "1.0.0");
    assert_eq!(
        collect_strings(&wrapper["commands"], "tool"),
        [
            "shipit_deploy",
            "shipit_status",
            "shipit_rollback",
            "shipit_purge",
            "shipit_shell"
        ]
    );
    let deploy_command = find_object(&mut wrapper["commands"], "tool", "shipit_deploy");
    assert_eq!(
        find_object(&mut deploy_command["flags"], "long", "--env")["choices"],
        json!(["qa", "live"])
    );

    // `shipit` appends the arguments of each invocation to the file `runs`.
    for invocation in project.read_file("runs").lines() {
        let is_query =
            invocation.ends_with("--help") || ["--version", "--schema"].contains(&invocation);
        assert!(is_query, "{invocation}");
    }

    // Without `--output`, the same wrapper is printed.
    assert_eq!(
        project.run_cli("wrap generate -- ./shipit", 0).stdout,
        project.read_file("w.json")
    );
}

#[test]
fn wrap_generate_does_not_request_a_manifest_that_the_help_does_not_mention() {
    let project = Project::new();
    // Any other argument makes this program do its real work.
    project.install_program(
        "deploy",
        "#!/bin/sh\ncase $1 in --help) echo 'usage: deploy TARGET';; --version) echo 1.2;; \
         *) touch deployed;; esac",
    );

    project
        .run_cli("wrap generate -- ./deploy", 0)
        .assert_output_contains(&["target"]);
    assert!(!project.path("deployed").exists());
}

#[test]
fn wrap_generate_prefers_a_manifest_to_the_help() {
    let project = Project::new();
    let create_command = json!({
        "description": "Creates one.",
        "danger_level": "destructive",
        "flags": {
            "size": {"type": "enum", "enum_values": ["s", "m"], "required": true, "short": "s"},
            "name": {"type": "string"},
        },
        "positionals": [{"name": "name", "type": "string", "required": true}],
        "output_schema": {"type": "object", "properties": {"id": {"type": "integer"}}},
    });
    let manifest = json!({
        "data": {
            "commands": {"disk": {}, "disk.create": create_command},
            "flags": {"unmask": {"type": "boolean"}},
        },
        "meta": {"tool_version": "4.1"},
    });
    project.write_json("manifest", manifest);
    let source = r#"#!/bin/sh
        case $1 in
            --schema) cat manifest;;
            --help) echo '  --schema  Print the manifest';;
            disk) echo "{\"data\": {\"id\": 1}, \"argv\": \"$*\"}";;
        esac"#;
    project.install_program("cloud", source);
    project
        .run_cli("wrap generate --output w.json -- ./cloud", 0)
        .assert_output_contains(&["1 tool of cloud 4.1"]);

    let mut client = project.start_wrapper_client();
    let tool = &client.list_tools()[0];
    assert_eq!(tool["name"], "cloud_disk_create");
    assert_eq!(tool["inputSchema"]["required"], json!(["size", "name"]));
    assert_eq!(tool["annotations"]["destructiveHint"], true);

    let result = call_wrapper(
        &mut client,
        "cloud_disk_create",
        json!({"size": "m", "name": "a"}),
    );
    assert_eq!(
        result["structuredContent"],
        json!({"data": {"id": 1}, "argv": "disk create --size=m a"})
    );
    // The manifest's global flag is not exposed.
    let result = call_wrapper(&mut client, "cloud_disk_create", json!({"unmask": true}));
    assert_wrapper_error(&result, "UNKNOWN_ARGUMENT", "unmask");
    project.run_cli("wrap check w.json", 0);
}

#[test]
fn manual_edits_survive_regeneration_for_a_new_release() {
    let project = Project::with_shipit_wrapper();
    let output_schema = json!({"type": "object", "required": ["running"]});
    project.edit_wrapper(|wrapper| {
        wrapper["timeout"] = "5s".into();
        let commands = &mut wrapper["commands"];
        for tool_name in ["shipit_shell", "shipit_purge"] {
            find_object(commands, "tool", tool_name)["hidden"] = true.into();
        }

        let status_command = find_object(commands, "tool", "shipit_status");
        status_command["effects"] = "read".into();
        status_command["output_schema"] = output_schema.clone();
        status_command["tool"] = "what_runs".into();

        let flags = &mut find_object(commands, "tool", "shipit_deploy")["flags"];
        find_object(flags, "long", "--force")["hidden"] = true.into();
        find_object(flags, "long", "--message")["description"] = "Say why.".into();
        flags
            .as_array_mut()
            .unwrap()
            // `manual` marks a flag that the user has added, and that the help does not list.
            .push(json!({"long": "--secret-mode", "manual": true}));
    });
    project.run_cli("wrap check w.json", 0);

    // A hidden subcommand is not even run for its help.
    project.install_shipit(2);
    project.write_file("runs", "");
    project
        .run_cli("wrap generate --output w.json", 0)
        .assert_output_contains(&["no longer has shipit_purge"]);
    assert!(!project.read_file("runs").contains("shell"));
    project.run_cli("wrap check w.json", 0);

    assert_eq!(project.read_wrapper()["timeout"], "5s");
    let tools = project.start_wrapper_client().list_tools();
    assert_eq!(
        collect_strings(&tools, "name"),
        [
            "shipit_deploy",
            "what_runs",
            "shipit_rollback",
            "_wrapper_health"
        ]
    );

    let deploy_arguments = &tools[0]["inputSchema"]["properties"];
    assert!(deploy_arguments["force"].is_null(), "{deploy_arguments}");
    assert!(
        deploy_arguments["replicas"].is_object(),
        "{deploy_arguments}"
    );
    assert!(
        deploy_arguments["secret_mode"].is_object(),
        "{deploy_arguments}"
    );
    assert_eq!(deploy_arguments["message"]["description"], "Say why.");

    let status_tool = &tools[1];
    assert_eq!(status_tool["outputSchema"], output_schema);
    assert_eq!(status_tool["annotations"]["readOnlyHint"], true);
    assert_eq!(status_tool["annotations"]["cli_version"], "2.0.0");
}

#[test]
fn wrap_generate_reports_a_missing_program_a_missing_subcommand_and_a_timeout() {
    let project = Project::new();
    project.install_shipit(1);
    project.install_program("slow", "#!/bin/sh\nsleep 60");

    project
        .run_cli("wrap generate -- ./absent", 2)
        .assert_output_contains(&["cannot find the program `./absent`"]);
    project
        .run_cli("wrap generate -- ./shipit nonsense", 2)
        .assert_output_contains(&["no command `nonsense`"]);
    project
        .run_cli("wrap generate --timeout 100ms -- ./slow", 2)
        .assert_output_contains(&["`./slow --help` timed out"]);
}

#[test]
fn wrap_generate_does_not_overwrite_an_unrelated_file() {
    let project = Project::with_shipit_wrapper();
    project
        .run_cli("wrap generate --output w.json -- ./shipit deploy", 2)
        .assert_output_contains(&["a different command"]);

    project.write_file("notes.json", "{\"mine\": 1}");
    project
        .run_cli("wrap generate --output notes.json -- ./shipit", 2)
        .assert_output_contains(&["not a valid wrapper file"]);
    assert_eq!(project.read_file("notes.json"), "{\"mine\": 1}");
}

#[test]
fn wrap_generate_masks_a_secret_in_the_help() {
    let mut project = Project::new();
    project.set_env("API_TOKEN", "a-secret-of-some-length");
    project.install_program(
        "leaky",
        "#!/bin/sh\necho \"  --token=TEXT  The token (default: $API_TOKEN)\"",
    );

    project
        .run_cli("wrap generate -- ./leaky", 0)
        .assert_output_contains(&["--token"])
        .assert_output_excludes("a-secret");
}

#[test]
fn regeneration_keeps_hidden_flags_hidden_and_keeps_copied_commands() {
    let project = Project::new();
    // `subcommand_help` is the shell command that runs for the help of any subcommand.
    let install_release = |command_list: &str, subcommand_help: &str| {
        let help = format!(
            "Usage: x [OPTIONS] COMMAND\n\nOptions:\n  --exec=LINE  Run it\n\n\
             Commands:\n{command_list}\n\nSee x COMMAND --help."
        );
        let source = format!(
            "#!/bin/sh\ncase $1 in --help) echo '{help}';; --version) echo 1.0;; \
             *) {subcommand_help};; esac"
        );
        project.install_program("x", &source);
    };
    install_release("  go  Go", "echo '  --no-verify  Skip'");
    project.run_cli("wrap generate --output w.json -- ./x", 0);
    project.edit_wrapper(|wrapper| {
        let commands = wrapper["commands"].as_array_mut().unwrap();
        for flag in commands[0]["flags"].as_array_mut().unwrap() {
            flag["hidden"] = true.into();
        }
        commands.push(with_field(commands[0].clone(), "tool", "copy"));
    });

    // In one release the subcommand's help crashes, and in the next the hidden flag is respelled.
    install_release("  go  Go", "echo Traceback; exit 1");
    project.run_cli("wrap check w.json", 2);
    project
        .run_cli("wrap generate --output w.json", 0)
        .assert_output_contains(&["`go` was not read"]);
    install_release("  go  Go\n  new  New", "echo '  --[no-]verify  Check'");
    project.run_cli("wrap generate --output w.json", 0);

    let mut tools = project.start_wrapper_client().list_tools();
    for (tool_name, hidden_arguments) in [
        ("x_go", &["exec", "verify"][..]),
        ("copy", &["exec", "verify"]),
        ("x_new", &["exec"]),
    ] {
        let arguments = &find_object(&mut tools, "name", tool_name)["inputSchema"]["properties"];
        for name in hidden_arguments {
            assert!(arguments[name].is_null(), "{tool_name}: {arguments}");
        }
    }
}

#[test]
fn subcommand_is_run_with_help_flag_only_if_known_to_be_safe_or_explicitly_allowed() {
    let project = Project::new();
    // The subcommands ignore `--help`, and append their arguments to the file `ran`.
    let install_release = |help_footer: &str| {
        let help = format!(
            "Usage: ops <command>\n\n\
             Commands:\n  deploy  Deploy\n  wipe    Delete all\n{help_footer}"
        );
        let source = format!(
            "#!/bin/sh\ncase $1 in deploy|wipe) echo \"$*\" >> ran; echo '  --force  Do not ask';; \
             *) echo '{help}';; esac"
        );
        project.install_program("ops", &source);
    };
    install_release("");
    project
        .run_cli("wrap generate --output w.json -- ./ops", 0)
        .assert_output_contains(&["2 subcommands", "--probe-subcommands"]);
    project
        .run_cli("wrap generate -- ./ops wipe", 2)
        .assert_output_contains(&["--probe-subcommands"]);
    project.run_cli("wrap check w.json", 0);
    call_wrapper(
        &mut project.start_wrapper_client(),
        "_wrapper_health",
        json!({}),
    );

    // A `help` subcommand provides the help without running the others.
    install_release("  help    Show the help of a command");
    project
        .run_cli("wrap generate --output other.json -- ./ops", 0)
        .assert_output_excludes("--probe-subcommands");
    project.run_cli("wrap check other.json", 0);
    assert!(!project.path("ran").exists());

    install_release("");
    project.run_cli("wrap generate --output w.json --probe-subcommands", 0);
    assert!(project.read_file("w.json").contains("--force"));

    // A subcommand that has printed its help once is run again without `--probe-subcommands`.
    project.write_file("ran", "");
    project.run_cli("wrap check w.json", 0);
    assert!(project.read_file("ran").contains("wipe --help"));
}
