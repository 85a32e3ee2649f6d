//! `toolkeel keys`: creates, lists and revokes API keys.
//!
//! A key authenticates a *consumer* (a named caller) to `toolkeel serve`. Its *scopes* are the
//! permissions that tools may require, and its *attributes*, such as a tenant, fill in the tool
//! arguments that are bound to them.
//!
//! An *operator* key opens the dashboard and the metrics, and calls no tool. A *pin* is the digest
//! of the one approved catalog that the key may use.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use serde::Serialize;
use toolkeel_store::{ApiKey, KeyPermissions, NewApiKey, time::format_timestamp};
use toolkeel_workflow::{
    Context,
    keys::{KeyAccess, create_key, list_keys, revoke_keys},
};

use crate::{
    arguments::{Format, FormatArgs, PermissionArgs},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::format_line,
};

/// The subcommands of `toolkeel keys`.
#[derive(Subcommand)]
pub enum Command {
    /// Create an API key for a consumer, and print it once
    Create(CreateArgs),
    /// List the id and the permissions of every key, but never the key itself
    List(FormatArgs),
    /// Revoke one key, or all keys of a consumer
    Revoke {
        /// A key's id, a consumer's name, or the key itself
        #[arg(value_name = "ID|NAME")]
        selector: String,
        #[command(flatten)]
        output: FormatArgs,
    },
}

/// The arguments of `toolkeel keys create`.
#[derive(Args)]
pub struct CreateArgs {
    /// The consumer's name. A consumer may have several keys
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    permissions: PermissionArgs,
    /// A server that the key may call. It can be repeated
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    /// Let the key call every server, including those that are added later
    #[arg(long, conflicts_with = "servers")]
    all_servers: bool,
    /// Whom to notify of a change that affects this consumer
    #[arg(long)]
    contact: Option<String>,
    /// Create an operator key, which opens the dashboard, its API and the metrics, and calls no
    /// tool
    #[arg(
        long,
        conflicts_with_all = ["tenant", "attribute", "scope", "pin", "servers", "all_servers"]
    )]
    operator: bool,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct NewKeyDocument<'a> {
    format: u8,
    key: &'a str,
    id: &'a str,
    consumer: &'a str,
}

#[derive(Serialize)]
struct KeysDocument<'a> {
    format: u8,
    keys: Vec<ApiKeyJson<'a>>,
}

#[derive(Serialize)]
struct ApiKeyJson<'a> {
    id: &'a str,
    consumer: &'a str,
    scopes: &'a BTreeSet<String>,
    attributes: &'a BTreeMap<String, String>,
    contact: Option<&'a str>,
    pin: Option<&'a str>,
    operator: bool,
    /// The servers that the key may call, or `null` for all.
    servers: Option<&'a BTreeSet<String>>,
    created: String,
    revoked: Option<String>,
}

impl<'a> From<&'a ApiKey> for ApiKeyJson<'a> {
    fn from(key: &'a ApiKey) -> Self {
        let KeyPermissions {
            scopes,
            attributes,
            contact,
            pin,
            is_operator,
            servers,
        } = &key.permissions;
        Self {
            id: &key.id,
            consumer: &key.consumer,
            scopes,
            attributes,
            contact: contact.as_deref(),
            pin: pin.as_deref(),
            operator: *is_operator,
            servers: servers.as_ref(),
            created: format_timestamp(key.created_at),
            revoked: key.revoked_at.map(format_timestamp),
        }
    }
}

/// Runs the subcommand, and prints the keys that it has created, listed or revoked.
pub fn run(command: Command, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
    match command {
        Command::Create(arguments) => run_create(arguments, context, console)?,
        Command::List(output) => print_keys(console, &list_keys(context)?, output.format)?,
        Command::Revoke { selector, output } => {
            print_keys(console, &revoke_keys(context, &selector)?, output.format)?;
        }
    }
    Ok(ExitStatus::Passed)
}

fn run_create(arguments: CreateArgs, context: &Context, console: &Console) -> Result<(), Error> {
    let access = if arguments.operator {
        KeyAccess::Operator
    } else if arguments.all_servers {
        KeyAccess::AllServers
    } else {
        KeyAccess::Servers(arguments.servers)
    };
    let consumer = &arguments.name;
    let permissions = KeyPermissions {
        contact: arguments.contact,
        ..arguments.permissions.into()
    };
    let NewApiKey { id, secret: key } = create_key(context, consumer, permissions, access)?;

    if arguments.output.format == Format::Json {
        return console.print_json(&NewKeyDocument {
            format: JSON_FORMAT_VERSION,
            key: &key,
            id: &id,
            consumer,
        });
    }
    let browser_hint = if arguments.operator {
        ", or give it to a browser as the password"
    } else {
        ""
    };
    console.print_notice(&format!(
        "The key {id} of {consumer} is shown only now. \
         Send it as `Authorization: Bearer KEY`{browser_hint}."
    ));
    console.print_text(&format!("{key}\n"))
}

fn print_keys(console: &Console, keys: &[ApiKey], format: Format) -> Result<(), Error> {
    let keys: Vec<_> = keys.iter().map(ApiKeyJson::from).collect();
    match format {
        Format::Text if keys.is_empty() => {
            console.print_text("No keys. Run `toolkeel keys create NAME`.\n")
        }
        Format::Text => console.print_text(&keys.iter().map(format_key).collect::<String>()),
        Format::Json => console.print_json(&KeysDocument {
            format: JSON_FORMAT_VERSION,
            keys,
        }),
    }
}

fn format_key(key: &ApiKeyJson<'_>) -> String {
    let mut parts = vec![
        key.id.to_owned(),
        key.consumer.to_owned(),
        format!("created {}", key.created),
    ];
    if let Some(revoked) = &key.revoked {
        parts.push(format!("revoked {revoked}"));
    }
    if key.operator {
        parts.push("operator".to_owned());
    }
    match key.servers {
        Some(servers) => parts.extend(servers.iter().map(|server| format!("server {server}"))),
        // `None` means every server, except for an operator key, which can call none.
        None if key.operator => {}
        None => parts.push("all servers".to_owned()),
    }
    parts.extend(key.scopes.iter().map(|scope| format!("scope {scope}")));
    parts.extend(
        key.attributes
            .iter()
            .map(|(name, value)| format!("{name}={value}")),
    );
    parts.extend(key.contact.into_iter().chain(key.pin).map(String::from));
    format_line(&parts.join("  "))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;
    use toolkeel_store::hash_key;

    use super::*;

    fn build_key(permissions: KeyPermissions) -> ApiKey {
        ApiKey {
            id: "k1".to_owned(),
            hash: hash_key(b"tk_1"),
            consumer: "agent".to_owned(),
            permissions,
            created_at: Timestamp::constant(0, 0),
            revoked_at: None,
        }
    }

    #[test]
    fn key_json_has_the_permissions_and_not_the_hash() {
        let key = build_key(KeyPermissions::default());
        assert_eq!(
            json!(ApiKeyJson::from(&key)).to_string(),
            concat!(
                r#"{"id":"k1","consumer":"agent","scopes":[],"attributes":{},"contact":null,"#,
                r#""pin":null,"operator":false,"servers":null,"created":"1970-01-01T00:00:00Z","#,
                r#""revoked":null}"#
            )
        );
    }

    #[test]
    fn operator_key_is_not_listed_with_all_servers() {
        let key = build_key(KeyPermissions {
            is_operator: true,
            ..KeyPermissions::default()
        });
        assert_eq!(
            format_key(&ApiKeyJson::from(&key)),
            "k1  agent  created 1970-01-01T00:00:00Z  operator\n"
        );
    }
}
