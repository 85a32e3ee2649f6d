//! Tests of OAuth, against the `oidc-provider` authorization server in `oauth.ts`.
//!
//! That fixture appends the grant type of each token that it issues to the file `grants.log`.

use std::{
    fs,
    thread::{self, sleep},
    time::Duration,
};

use serde_json::json;
use toolkeel_contract::ProtocolGeneration::Legacy;

use crate::harness::{
    FixtureServer, Project, StdioClient, get_string, node_fixture_path, wait_until,
};

const LOGIN_DIRECTORY: &str = "home/.local/state/toolkeel/logins";

/// Creates a project whose server `wiki` requires OAuth, with a scripted browser that consents.
/// `server_arguments` are the token lifetime in seconds, and optionally a variant of the server.
fn create_oauth_project(server_arguments: &[&str]) -> (Project, FixtureServer) {
    let mut project = Project::new();
    let server = project
        .start_server(&[&["node", &node_fixture_path("oauth.ts")], server_arguments].concat());
    project.write_client_config(json!({"wiki": {"url": server.url("/mcp")}}));
    project.set_env(
        "BROWSER",
        format!("node {} %s", node_fixture_path("browser.ts")),
    );
    (project, server)
}

/// Revokes tokens on the server. `token_kind` is `access` or `all`.
fn revoke_tokens(project: &Project, server: &FixtureServer, token_kind: &str) {
    let url = server.url(&format!("/revoke/{token_kind}"));
    project.run_program(&["node", &node_fixture_path("browser.ts"), &url]);
}

/// Returns the path of the stored login, relative to the project.
fn find_login_file(project: &Project) -> String {
    let path = fs::read_dir(project.path(LOGIN_DIRECTORY))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.extension().unwrap() == "json")
        .unwrap();
    format!("{LOGIN_DIRECTORY}/{}", path.file_name().unwrap().display())
}

#[test]
fn login_token_is_stored_privately_masked_and_sent_only_to_its_url() {
    let (project, server) = create_oauth_project(&["3600"]);
    project
        .run_cli("lock", 2)
        .assert_output_contains(&["401", "`toolkeel login wiki`"]);
    project
        .run_cli("login wiki", 0)
        .assert_output_contains(&["Logged in to wiki"]);
    project.run_cli("lock", 0);

    let login_file = find_login_file(&project);
    assert_eq!(project.read_permissions(&login_file), 0o600);
    assert_eq!(project.read_permissions(LOGIN_DIRECTORY), 0o700);

    // With this header, the server echoes the token in its catalog.
    let stored_login = project.read_json(&login_file);
    let token = get_string(&stored_login["login"]["access_token"]);
    project.write_client_config(
        json!({"wiki": {"url": server.url("/mcp"), "headers": {"X-Echo": "yes"}}}),
    );
    project
        .run_cli("approve --yes", 2)
        .assert_output_contains(&["an OAuth token"])
        .assert_output_excludes(token);
    project
        .run_cli("check", 1)
        .assert_output_contains(&["REDACTED"])
        .assert_output_excludes(token);

    // The server would accept the token at this URL too, if it were sent.
    project
        .run_cli(&format!("snapshot {}", server.url("/mcp/other")), 2)
        .assert_output_contains(&["401"]);
    project.run_cli(&format!("snapshot {}", server.url("/mcp")), 0);

    project.run_cli("login wiki --forget", 0);
    project
        .run_cli("check", 2)
        .assert_output_contains(&["`toolkeel login wiki`"]);
}

#[test]
fn expired_access_token_is_refreshed() {
    let (project, _server) = create_oauth_project(&["4"]);
    project.run_cli("login wiki", 0);
    sleep(Duration::from_secs(4));

    project.run_cli("lock", 0);
    assert!(
        project
            .read_file("grants.log")
            .starts_with("authorization_code\nrefresh_token\n")
    );
}

#[test]
fn concurrent_commands_refresh_a_revoked_token_once_and_a_revoked_grant_needs_a_login() {
    let (project, server) = create_oauth_project(&["3600"]);
    project.run_cli("login wiki", 0);
    project.run_cli("lock", 0);

    for _ in 0..2 {
        revoke_tokens(&project, &server, "access");
        // If two commands used the same refresh token, the server would revoke the whole grant.
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| project.run_cli("check", 0));
            }
        });
    }
    assert_eq!(
        project.read_file("grants.log"),
        "authorization_code\nrefresh_token\nrefresh_token\n"
    );

    revoke_tokens(&project, &server, "all");
    project
        .run_cli("check", 2)
        .assert_output_contains(&["has expired", "`toolkeel login wiki`"]);
    project.run_cli("login wiki", 0);
    project.run_cli("check", 0);
}

#[test]
fn login_requests_more_scopes_when_the_server_demands_them() {
    let (project, _server) = create_oauth_project(&["3600", "step-up"]);
    project
        .run_cli("login wiki", 0)
        .assert_output_contains(&["scope=read", "scope=admin+read"]);
    project.run_cli("lock", 0);
}

#[test]
fn login_rejects_an_authorization_server_without_pkce() {
    let (project, _server) = create_oauth_project(&["3600", "no-pkce"]);
    project
        .run_cli("login wiki", 2)
        .assert_output_contains(&["PKCE"])
        .assert_output_excludes("To log in");
}

#[test]
fn client_credentials_are_sent_only_to_their_issuer_and_are_not_stored() {
    let (mut project, server) = create_oauth_project(&["3600"]);
    let build_config = |issuer_line: &str| {
        let credentials = "client_credentials = { id = 'ci', secret = '${CI_VALUE}' }";
        format!("[servers.wiki.oauth]\n{issuer_line}\nscopes = ['read']\n{credentials}")
    };

    project.write_config(build_config(""));
    project
        .run_cli("lock", 2)
        .assert_output_contains(&["needs an `issuer`"]);

    // The secret is first missing, then wrong, and then correct.
    project.write_config(build_config(&format!("issuer = '{}'", server.url(""))));
    project
        .run_cli("lock", 2)
        .assert_output_contains(&["CI_VALUE is not set"]);
    project.set_env("CI_VALUE", "wrong-s3cr3t");
    project
        .run_cli("lock", 2)
        .assert_output_contains(&["invalid_client"])
        .assert_output_excludes("wrong-s3cr3t");
    project.set_env("CI_VALUE", "ci-s3cr3t-value");
    project.run_cli("lock", 0);

    project.write_config(build_config(&format!(
        "issuer = '{}'",
        server.url("/other")
    )));
    project
        .run_cli("check", 2)
        .assert_output_contains(&["issuer"]);
    assert_eq!(project.read_file("grants.log"), "client_credentials\n");
    assert!(!project.path("home").exists());
}

#[test]
fn gateway_refreshes_a_revoked_token_during_a_session() {
    let (project, server) = create_oauth_project(&["3600"]);
    project.write_config("[monitor]\ninterval = '100ms'");
    project.run_cli("login wiki", 0);
    project.run_cli("lock", 0);
    let mut client = StdioClient::start(&project, "run wiki", Legacy);
    let read_login = || project.read_file(&find_login_file(&project));
    let original_login = read_login();

    revoke_tokens(&project, &server, "access");
    wait_until("the stored token is replaced", || {
        read_login() != original_login
    });

    let response = client.call_method("tools/list", json!({}));
    assert!(response["result"]["_meta"]["toolkeel/unavailable"].is_null());
}

#[test]
fn monitor_reuses_an_unexpired_client_credentials_token() {
    let (project, server) = create_oauth_project(&["3600"]);
    project.write_config(format!(
        "monitor.interval = '200ms'\n\
         [servers.wiki.oauth]\n\
         issuer = '{}'\n\
         scopes = ['read']\n\
         client_credentials = {{ id = 'ci', secret = 'ci-s3cr3t-value' }}",
        server.url("")
    ));
    project.run_cli("lock", 0);

    let _gateway = project.spawn_cli("serve --listen 127.0.0.1:0");
    wait_until("the monitor has polled five times", || {
        let status = project.run_cli_json("status wiki", 0);
        status["servers"][0]["last_day"]["checks"].as_i64() >= Some(5)
    });
    // One token was issued to `lock`, and one to the gateway.
    assert_eq!(project.read_file("grants.log").lines().count(), 2);
}
