//! Tests of [`ProjectConfig`].
//!
//! In `toolkeel.toml`, `pin` lists the digests that a server's catalog may have. `volatile` lists
//! the parts of a tool that comparisons ignore, which cannot include the name that identifies it.

use std::{path::Path, time::Duration};

use super::ProjectConfig;
use crate::document::Document;

fn parse_config(text: &str) -> Result<ProjectConfig, String> {
    ProjectConfig::from_document(&Document::from_text("toolkeel.toml", text), Path::new(""))
}

fn get_error(text: &str) -> String {
    parse_config(text).err().unwrap()
}

#[test]
fn misspelled_key_is_rejected_with_a_suggestion() {
    assert_eq!(
        get_error("[servers.a]\npins = []"),
        "line 2: unknown key `pins`; did you mean `pin`?"
    );
}

#[test]
fn value_of_the_wrong_type_is_not_quoted() {
    assert_eq!(
        get_error("[servers.a]\nargs = 's3cr3t-value'"),
        "line 2: expected a list"
    );
}

#[test]
fn empty_pin_list_is_rejected() {
    assert!(
        get_error("[servers.a]\npin = []").starts_with("line 2: server `a`: `pin` is not valid")
    );
}

#[test]
fn volatile_tool_name_is_rejected_at_its_line() {
    let error = get_error("[servers.a.tools.b]\nowner = 'x'\nvolatile = ['/name']");
    assert!(
        error.starts_with("line 3: server `a`: `/name` cannot be `volatile`"),
        "{error}"
    );
}

#[test]
fn oauth_secret_without_an_issuer_is_rejected() {
    let error = get_error("[servers.a.oauth]\nclient_id = 'x'\nclient_secret = 'y'");
    assert!(
        error.contains("`oauth` has a secret, so it needs an `issuer`"),
        "{error}"
    );
}

#[test]
fn wildcard_in_allowed_hosts_is_rejected() {
    assert_eq!(
        get_error("[gateway]\nallowed_hosts = ['*.example.com']"),
        "line 2: `allowed_hosts` must be a list of hosts, such as mcp.example.com"
    );
}

#[test]
fn gateway_key_overrides_only_its_own_default() {
    let gateway = parse_config("[gateway]\nmax_calls = 5").unwrap().gateway;
    assert_eq!(gateway.max_calls, 5);
    // The next two values are the defaults in `GatewaySettings::default`.
    assert_eq!(gateway.max_sessions, 1_000);
    assert_eq!(gateway.monitoring.interval, Duration::from_secs(30));
}
