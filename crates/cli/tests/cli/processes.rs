//! Tests of process management: servers start concurrently, and none outlives its command.
//!
//! Each mock server is configured by a JSON *script*. With `linger`, it starts a child, writes both
//! process ids to the named file, and keeps running after the end of its input.

use std::process::Stdio;

use serde_json::json;

use crate::harness::{
    BINARY, CommandOutput, Project, build_tool_requiring, send_signal, wait_until, with_field,
};

#[test]
fn server_process_group_is_terminated_on_success_crash_and_timeout() {
    for (mut script, command, expected_status, expected_message) in [
        (json!({}), "lock", 0, "Locked"),
        (json!({"crash": "boom"}), "lock", 2, "boom"),
        (json!({"hang": true}), "lock --timeout 8s", 2, "timed out"),
    ] {
        script["tools"] = json!([]);
        script["linger"] = json!("pids");
        let project = Project::with_scripted_server(script);

        project
            .run_cli(command, expected_status)
            .assert_output_contains(&[expected_message]);
        project.assert_recorded_processes_exit();
    }
}

#[test]
fn server_process_group_is_terminated_when_the_command_is_interrupted() {
    for (signal, expected_status) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let project =
            Project::with_scripted_server(json!({"tools": [], "hang": true, "linger": "pids"}));
        let child = project
            .build_cli_command("lock")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until("the server has started", || project.path("pids").exists());

        send_signal(signal, child.id());
        CommandOutput::expect_status(child.wait_with_output().unwrap(), expected_status);
        project.assert_recorded_processes_exit();
        assert!(!project.path("toolkeel.lock").exists());
    }
}

#[test]
fn lock_starts_ten_servers_concurrently() {
    // No server responds until all ten have started.
    let names = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];
    let project = Project::with_scripted_servers(
        names.map(|name| (name, json!({"tools": [], "rendezvous": 10}))),
    );

    project.run_cli("lock", 0);
    assert_eq!(
        project.read_lock()["servers"].as_object().unwrap().len(),
        10
    );
}

#[test]
fn progress_is_shown_only_on_a_terminal() {
    let project = Project::with_scripted_servers([("crm", json!({"tools": []}))]);
    project
        .run_cli_on_terminal("lock", "", 0)
        .assert_output_contains(&["reading crm"]);
    assert_eq!(project.run_cli("check", 0).stderr, "");
}

#[test]
fn kill_while_writing_the_lock_leaves_the_old_lock_intact() {
    let script = json!({"tools": [build_tool_requiring("a", "id")]});
    let project = Project::with_scripted_server(script.clone());
    project.run_cli("lock", 0);
    let original_lock = project.read_file("toolkeel.lock");
    project.write_script(
        "s",
        with_field(script, "instructions", "word ".repeat(10_000)),
    );

    // The file size limit makes the kernel kill toolkeel once it has written part of the new lock.
    let shell_script = "ulimit -c 0; ulimit -f 8; exec \"$0\" approve --yes";
    let output = project
        .build_command("sh")
        .args(["-c", shell_script, BINARY])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), None);
    assert!(project.path(".toolkeel.lock.new").exists());
    assert_eq!(project.read_file("toolkeel.lock"), original_lock);

    project.run_cli("approve --yes", 0);
    project.run_cli("check", 0);
    assert!(!project.path(".toolkeel.lock.new").exists());
}
