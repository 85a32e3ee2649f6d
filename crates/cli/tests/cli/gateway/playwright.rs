//! Tests a real upgrade of `@playwright/mcp` from 0.0.68 to 0.0.77, which renames the argument
//! `ref` to `target`. The server drives Chromium.
//!
//! `adapt` records an *adapter*, which translates calls with the old name for the new release.

use serde_json::json;

use crate::harness::{
    FixtureServer, Project, StdioClient, build_stdio_entry, get_string, node_fixture_path,
};

/// Writes `browser.json`, which makes the server use the system's Chromium, without background
/// network traffic.
fn write_browser_config(project: &Project) {
    let chromium = project.run_program(&["sh", "-c", "command -v chromium"]);
    // Chromium's sandbox does not start as root.
    let has_sandbox = project.run_program(&["id", "-u"]).trim() != "0";
    let launch_options = json!({
        "executablePath": chromium.trim(),
        "headless": true,
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            "--no-first-run",
        ],
        "chromiumSandbox": has_sandbox,
    });
    let browser =
        json!({"browserName": "chromium", "isolated": true, "launchOptions": launch_options});
    project.write_json("browser.json", json!({"browser": browser}));
}

/// Opens the page, clicks the button labelled `label` by passing its reference in
/// `reference_argument`, and asserts that the page has registered the click.
#[track_caller]
fn click_button(
    client: &mut StdioClient,
    page_server: &FixtureServer,
    label: &str,
    reference_argument: &str,
) {
    client
        .call_tool("browser_navigate", json!({"url": page_server.url("/")}))
        .expect_success();
    let response = client.call_tool("browser_snapshot", json!({}));
    let snapshot = get_string(&response.expect_success()["content"][0]["text"]);
    let (_, after_label) = snapshot
        .split_once(&format!(r#"button "{label}" [ref="#))
        .expect(snapshot);
    let (reference, _) = after_label.split_once(']').expect(snapshot);

    client
        .call_tool(
            "browser_click",
            json!({"element": label, reference_argument: reference}),
        )
        .expect_success();

    let response = client.call_tool("browser_snapshot", json!({}));
    let snapshot = response.expect_success().to_string();
    assert!(snapshot.contains(&format!("clicked {label}")), "{snapshot}");
}

#[test]
fn old_and_new_clients_both_click_after_an_adapted_playwright_upgrade() {
    let project = Project::new();
    let page_server = project.start_server(&["node", &node_fixture_path("page.ts")]);
    write_browser_config(&project);
    let deploy_release = |release: &str| {
        let program = node_fixture_path(&format!("node_modules/playwright-{release}/cli.js"));
        let entry = build_stdio_entry(&["node", &program, "--config", "browser.json"]);
        project.write_client_config(json!({"s": entry}));
    };
    let start_client = |consumer: &str| {
        StdioClient::start_with_capabilities(
            &project,
            &format!("run s --consumer {consumer}"),
            json!({}),
        )
    };

    deploy_release("before");
    project.run_cli("lock", 0);
    let mut old_client = start_client("old");
    old_client.list_tools();
    click_button(&mut old_client, &page_server, "Old", "ref");
    old_client.shut_down();

    deploy_release("after");
    project
        .run_cli("check", 1)
        .assert_output_contains(&["`ref` is now `target`", "old (1 call)"]);
    project
        .run_cli("adapt s --yes", 0)
        .assert_output_contains(&[r#"{ move = "/ref", to = "/target" }"#]);
    project.run_cli("check", 0);

    let mut old_client = start_client("old");
    let mut new_client = start_client("new");
    assert!(new_client.list_tools().to_string().contains(r#""target""#));
    click_button(&mut old_client, &page_server, "Old", "ref");
    click_button(&mut new_client, &page_server, "New", "target");
    old_client.shut_down();
    new_client.shut_down();
}
