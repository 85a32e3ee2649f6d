//! `keys`: creates, lists and revokes the API keys with which consumers authenticate to `serve`.
//!
//! A *consumer* is a named caller of the gateway, and may have several keys. The *store*, which is
//! the gateway's database, holds only a hash of each key.

use std::collections::BTreeSet;

use toolkeel_project::Project;
use toolkeel_store::{ApiKey, KeyPermissions, NewApiKey, hash_key, time::get_current_second};

use crate::{context::Context, error::Error, store::with_store};

/// The prefix of every API key, which distinguishes it from an id or a name.
const API_KEY_PREFIX: &str = "tk_";

/// What a new API key gives access to.
pub enum KeyAccess {
    /// The dashboard, its API and the metrics, and no tool.
    Operator,
    /// Every server, including those that are added later.
    AllServers,
    /// These servers. An empty list selects the project's server if it has only one.
    Servers(Vec<String>),
}

/// Creates an API key for `consumer`. `access` replaces the servers and the role in `permissions`.
pub fn create_key(
    context: &Context,
    consumer: &str,
    mut permissions: KeyPermissions,
    access: KeyAccess,
) -> Result<NewApiKey, Error> {
    with_store(context, async |store| {
        permissions.is_operator = matches!(access, KeyAccess::Operator);
        permissions.servers = match access {
            KeyAccess::Operator | KeyAccess::AllServers => None,
            KeyAccess::Servers(names) => Some(resolve_servers(&context.load_project()?, names)?),
        };
        Ok(store.create_key(consumer, &permissions).await?)
    })
}

fn resolve_servers(project: &Project, names: Vec<String>) -> Result<BTreeSet<String>, Error> {
    for name in &names {
        project.get_server(name)?;
    }
    if !names.is_empty() {
        return Ok(names.into_iter().collect());
    }
    let server_count = project.servers.len();
    if server_count != 1 {
        return Err(Error::usage(
            format!("the project has {server_count} servers, and the key names none of them"),
            "add `--server NAME` for each server that it may call, or `--all-servers`",
        ));
    }
    // The one server is named explicitly, so that the key does not cover one that is added later.
    Ok(project.servers.keys().cloned().collect())
}

/// Returns every API key, including the revoked ones.
pub fn list_keys(context: &Context) -> Result<Vec<ApiKey>, Error> {
    with_store(context, async |store| Ok(store.list_keys().await?))
}

/// Revokes and returns the valid keys that `selector` matches. It is an id, a consumer's name, or
/// the key itself, since someone who finds a leaked key has nothing else.
pub fn revoke_keys(context: &Context, selector: &str) -> Result<Vec<ApiKey>, Error> {
    let selector_hash = hash_key(selector.as_bytes());
    let is_match =
        |key: &ApiKey| key.id == selector || key.consumer == selector || key.hash == selector_hash;

    with_store(context, async |store| {
        let mut keys = store.list_keys().await?;
        keys.retain(|key| key.revoked_at.is_none() && is_match(key));
        if keys.is_empty() {
            return Err(Error::UnknownKey(redact_selector(selector)));
        }
        for key in &mut keys {
            store.revoke_key(&key.id).await?;
            key.revoked_at = Some(get_current_second());
        }
        Ok(keys)
    })
}

/// Returns `selector` for an error message, which must not repeat an API key.
fn redact_selector(selector: &str) -> String {
    if selector.starts_with(API_KEY_PREFIX) {
        format!("{API_KEY_PREFIX}…")
    } else {
        selector.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selector_that_is_an_api_key_is_redacted() {
        assert_eq!(redact_selector("tk_0123456789"), "tk_…");
    }

    #[test]
    fn selector_that_is_a_name_is_not_redacted() {
        assert_eq!(redact_selector("billing-agent"), "billing-agent");
    }
}
