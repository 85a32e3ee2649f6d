//! The `oauth` table of a server in `toolkeel.toml`.
//!
//! A value may contain variables such as `${TOKEN}`, which *resolving* expands from the
//! environment. `secrets` is the set of values that are masked in all output.

use std::path::Path;

use serde::Deserialize;
use toolkeel_mcp::oauth::{Client, ClientCredentials, Settings};
use toolkeel_platform::Secrets;

use crate::{
    Error,
    variables::{Expander, Template, VariableSyntax},
};

/// The `oauth` table, with the variables in its client ids and secrets unexpanded.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OAuthTable {
    issuer: Option<String>,
    scopes: Vec<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    client_metadata_url: Option<String>,
    /// The local port on which a browser login receives its redirect.
    redirect_port: u16,
    client_credentials: Option<CredentialsTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CredentialsTable {
    id: String,
    secret: String,
}

impl OAuthTable {
    /// Checks that a secret comes with its client id, and with the issuer that may receive it.
    pub(super) fn validate(&self) -> Result<(), &'static str> {
        if self.client_secret.is_some() && self.client_id.is_none() {
            return Err("`oauth.client_secret` needs a `client_id`");
        }
        let has_secret = self.client_secret.is_some() || self.client_credentials.is_some();
        if has_secret && self.issuer.is_none() {
            return Err(
                "`oauth` has a secret, so it needs an `issuer`; otherwise the server could \
                        direct the secret to any authorization server",
            );
        }
        Ok(())
    }

    /// Returns the names of the environment variables that the table refers to.
    pub fn list_variables(&self) -> impl Iterator<Item = String> {
        let credentials = self
            .client_credentials
            .iter()
            .flat_map(|table| [&table.id, &table.secret]);
        let values = self
            .client_id
            .iter()
            .chain(&self.client_secret)
            .chain(credentials);
        values.flat_map(|text| parse_template(text).list_variables())
    }

    /// Returns the settings for a browser login, and adds the client secret to `secrets`.
    pub fn resolve_settings(&self, secrets: &Secrets) -> Result<Settings, Error> {
        let client = match &self.client_id {
            Some(id) => Some(resolve_client(id, self.client_secret.as_deref(), secrets)?),
            None => None,
        };
        Ok(Settings {
            issuer: self.issuer.clone(),
            scopes: self.scopes.clone(),
            client,
            client_metadata_url: self.client_metadata_url.clone(),
            redirect_port: self.redirect_port,
        })
    }

    /// Returns the client credentials if the table has any, and adds their secret to `secrets`.
    pub fn resolve_client_credentials(
        &self,
        secrets: &Secrets,
    ) -> Option<Result<ClientCredentials, Error>> {
        let CredentialsTable { id, secret } = self.client_credentials.as_ref()?;
        let client = resolve_client(id, Some(secret), secrets);
        Some(client.map(|client| ClientCredentials {
            client,
            issuer: self.issuer.clone(),
            scopes: self.scopes.clone(),
        }))
    }
}

/// Parses the variables in `text`. The workspace path is empty, because only `${workspaceFolder}`
/// and its variants use it.
fn parse_template(text: &str) -> Template {
    VariableSyntax::for_config_file(Path::new("")).parse(text)
}

/// Expands `id` and `secret`. The secret is added to `secrets` even if the expansion fails.
fn resolve_client(id: &str, secret: Option<&str>, secrets: &Secrets) -> Result<Client, Error> {
    let mut expander = Expander::new(secrets);
    let secret = secret.map(|secret| expander.expand(&parse_template(secret)));
    if let Some(secret) = &secret {
        secrets.add("a client secret", secret);
    }
    let id = expander.expand(&parse_template(id));
    expander.finish()?;
    Ok(Client { id, secret })
}
