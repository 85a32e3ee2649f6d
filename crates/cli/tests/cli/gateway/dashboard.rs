//! Tests of the dashboard, rendered in Chromium.
//!
//! An *operator* key opens the dashboard, and a *consumer* is a named client. A *receipt* is the
//! stored record of an idempotency key, its call and its result.

use serde_json::{Value, json};

use crate::harness::{
    GatewayProcess, Project, build_described_tool, build_keyed_call, build_legacy_script,
    build_ticket_script, build_tool_requiring, get_string, node_fixture_path, wait_until,
};

const PAGE_PATHS: [&str; 7] = [
    "/",
    "/servers/s",
    "/consumers",
    "/deprecations",
    "/rollouts",
    "/receipts",
    "/alerts",
];

/// HTML that writes to the browser's console if a page fails to escape it.
const HOSTILE_HTML: &str = "<img src=x onerror=console.log(1)><script>console.log(2)</script>";

/// Opens each of [`PAGE_PATHS`] in Chromium, and returns the visible texts. Asserts that the
/// browser reports no error, that navigation reaches the server's page, and that the theme changes.
#[track_caller]
fn render_pages(project: &Project, gateway: &GatewayProcess, api_key: &str) -> [String; 7] {
    let chromium = project.run_program(&["sh", "-c", "command -v chromium"]);
    let base_url = format!("http://127.0.0.1:{}", gateway.port);
    let argv = [
        "node",
        &node_fixture_path("dashboard.ts"),
        chromium.trim(),
        &base_url,
        api_key,
    ];
    let output = project.run_program(&[&argv[..], &PAGE_PATHS].concat());
    let observation: Value = serde_json::from_str(&output).unwrap();

    assert_eq!(observation["problems"], json!([]));
    assert_eq!(observation["reached"], "s · toolkeel");
    // The colors are those of the default theme, of the system's dark mode, and of dark mode after
    // the theme shortcut and a reload.
    let backgrounds = &observation["backgrounds"];
    assert_ne!(backgrounds[0], backgrounds[1]);
    assert_eq!(backgrounds[0], backgrounds[2]);

    PAGE_PATHS.map(|path| get_string(&observation["texts"][path]).to_owned())
}

#[test]
fn each_empty_dashboard_page_shows_a_next_step() {
    let project = Project::with_stdio_upstream(build_ticket_script("id"), "");
    let gateway = project.start_gateway("");
    let page_texts = render_pages(&project, &gateway, &project.create_key("ops --operator"));

    // The phrases are in the order of `PAGE_PATHS`.
    let expected_phrases = [
        "keys create",
        "No consumer has made a call",
        "keys create",
        "toolkeel deprecate",
        "rollout start",
        "No receipt has an unknown outcome",
        "[[alerts]]",
    ];
    for (page_text, expected_phrase) in page_texts.iter().zip(expected_phrases) {
        assert!(page_text.contains(expected_phrase), "{page_text}");
    }
}

#[test]
fn each_dashboard_page_escapes_hostile_html_and_omits_argument_values() {
    let hostile_name = format!("t{HOSTILE_HTML}");
    let build_release = |search_description: &str, get_argument: &str| {
        build_legacy_script(&[
            build_described_tool("search", search_description),
            build_tool_requiring("get", get_argument),
            build_tool_requiring(&hostile_name, "id"),
        ])
    };
    let config = format!(
        "monitor.interval = '500ms'\n\
         servers.s.owner = '{HOSTILE_HTML}'\n\
         servers.s.tools.'{hostile_name}'.timeout = '500ms'"
    );
    let (mut project, server) =
        Project::with_http_upstream(build_release("Lists open tickets.", "ticket_id"), &config);
    // The browser ignores the content security policy, so that only the escaping is tested.
    project.set_env("NO_POLICY", "1");
    let consumer_key = project.create_key(&format!("'{HOSTILE_HTML}'"));
    let operator_key = project.create_key("ops --operator");
    let gateway = project.start_gateway("");
    let page_contains = |path, phrase| gateway.get_page(path, &operator_key).body.contains(phrase);

    // Two calls fill the consumers page. The second times out, which fills the receipts page.
    gateway
        .call_tool(&consumer_key, "get", json!({"ticket_id": "1"}))
        .expect_success();
    let slow_call = build_keyed_call(
        &hostile_name,
        "k",
        json!({"id": "private-value"}),
        json!({"delay": 5_000}),
    );
    gateway.send_modern_request(&consumer_key, "tools/call", slow_call);
    wait_until("both calls are logged", || {
        page_contains("/api/consumers", r#""calls": 2"#)
    });

    // A deprecation, a rollback and drift fill the other pages.
    project.run_cli(
        &format!("deprecate 's/{hostile_name}' --use search --until 2099-01-01 --yes"),
        0,
    );
    project.run_cli(
        &format!("rollout start s --candidate {}", server.url("/next")),
        0,
    );
    project.run_cli(&format!("rollout rollback s --reason '{HOSTILE_HTML}'"), 0);
    let hostile_description = format!("Lists closed tickets.{HOSTILE_HTML}\u{202e}");
    project.replace_upstream_script(build_release(&hostile_description, "case_id"));
    wait_until("the drift and the deprecation are reported", || {
        page_contains("/api/servers/s", "argument-renamed")
            && page_contains("/api/deprecations", "2099")
    });

    for page_text in render_pages(&project, &gateway, &operator_key) {
        assert!(page_text.contains(HOSTILE_HTML), "{page_text}");
        assert!(!page_text.contains("private-value"), "{page_text}");
    }
    let server_page = gateway.get_page("/servers/s", &operator_key);
    // The page has a word diff, the escaped bidirectional override, an example of a broken call, a
    // suggested command and a chart.
    for fragment in [
        "<del>open</del><ins>closed</ins>",
        "\\u{202e}",
        "&quot;ticket_id&quot;: &quot;a&quot;",
        "toolkeel history s ",
        "<svg",
    ] {
        assert!(
            server_page.body.contains(fragment),
            "{fragment}: {}",
            server_page.body
        );
    }
    assert!(server_page.head.contains("default-src 'none'"));
}
