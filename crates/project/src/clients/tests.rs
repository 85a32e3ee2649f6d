//! Tests of [`ClientFile`].
//!
//! A *client file* is the configuration of an MCP application, and its name selects the client: VS
//! Code reads `servers` from `.vscode/mcp.json`. `servers.json` matches no client, so generic rules
//! apply. A *proxied entry* starts its server through `toolkeel run NAME -- COMMAND`, and
//! `EntryMode::Original` reads it as that command.

use std::path::Path;

use serde_json::{Value, json};

use super::{ClientFile, EntryMode};
use crate::{Error, document::Document};

/// Interprets `contents` as the file `name` of a client that has `/project/src` open.
fn read_file(name: &str, contents: &Value) -> Result<ClientFile, Error> {
    let document = Document::from_text(name, &contents.to_string());
    let workspace = Path::new("/project/src");
    ClientFile::from_document(
        &document,
        Path::new(name),
        workspace,
        workspace,
        EntryMode::Original,
    )
}

fn get_command<'a>(file: &'a ClientFile, server: &str) -> &'a str {
    &file.entries[server]
        .connection
        .command
        .as_ref()
        .unwrap()
        .source_text
}

#[test]
fn client_reads_its_own_list_when_the_file_has_several() {
    let contents =
        json!({"mcpServers": {"a": {"command": "x"}}, "servers": {"b": {"command": "y"}}});
    let file = read_file(".vscode/mcp.json", &contents).unwrap();
    assert_eq!(Vec::from_iter(file.entries.keys()), ["b"]);
}

#[test]
fn claude_code_project_entry_replaces_the_general_entry() {
    let contents = json!({
        "mcpServers": {"a": {"command": "general"}},
        "projects": {"/project": {"mcpServers": {"a": {"command": "local"}}}},
    });
    assert_eq!(
        get_command(&read_file(".claude.json", &contents).unwrap(), "a"),
        "local"
    );
}

#[test]
fn proxied_entry_is_read_as_the_server_behind_it() {
    let entry = json!({"command": "toolkeel", "args": ["run", "a", "--", "server"]});
    let file = read_file("servers.json", &json!({"mcpServers": {"a": entry}})).unwrap();
    assert_eq!(get_command(&file, "a"), "server");
}

#[test]
fn allow_list_disables_the_servers_that_it_omits() {
    let contents = json!({
        "mcp": {"allowed": ["a"]},
        "mcpServers": {"a": {"command": "x"}, "b": {"command": "y"}},
    });
    let file = read_file("servers.json", &contents).unwrap();
    assert!(file.entries["a"].is_enabled);
    assert!(!file.entries["b"].is_enabled);
}

#[test]
fn servers_at_the_top_level_of_a_server_file_are_an_error() {
    let error = read_file(".cursor/mcp.json", &json!({"a": {"command": "x"}}))
        .err()
        .unwrap();
    assert_eq!(
        error.to_string(),
        ".cursor/mcp.json: it has no `mcpServers` object"
    );
}

#[test]
fn key_with_the_wrong_type_is_named_in_the_error() {
    let contents = json!({"mcpServers": {"a": {"command": "x", "args": "y"}}});
    let error = read_file("servers.json", &contents).err().unwrap();
    assert_eq!(
        error.to_string(),
        "servers.json: `args` of server `a` is not a list of strings"
    );
}
