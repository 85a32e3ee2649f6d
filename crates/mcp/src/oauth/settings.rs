//! The user's OAuth configuration for one server, with its variables expanded.

use rmcp::transport::auth::OAuthClientConfig;

/// An OAuth client that is registered with the authorization server.
#[derive(Clone)]
pub struct Client {
    /// The client id.
    pub id: String,
    /// The client secret, or `None` for a public client.
    pub secret: Option<String>,
}

impl Client {
    /// Converts the client to the configuration type of `rmcp`.
    pub(super) fn into_config(self, redirect_uri: &str) -> OAuthClientConfig {
        let config = OAuthClientConfig::new(self.id, redirect_uri);
        match self.secret {
            Some(secret) => config.with_client_secret(secret),
            None => config,
        }
    }
}

/// The settings of the authorization code flow, in which a user logs in through a browser.
#[derive(Default)]
pub struct Settings {
    /// The only authorization server to accept, or `None` for the one that the MCP server names.
    pub issuer: Option<String>,
    /// The scopes to request. If it is empty, the server's metadata decides.
    pub scopes: Vec<String>,
    /// A client that the user has registered in advance.
    pub client: Option<Client>,
    /// The URL of a client metadata document, which serves as the client id where that is
    /// supported.
    pub client_metadata_url: Option<String>,
    /// The loopback port of the redirect URI, or 0 for any free port.
    pub redirect_port: u16,
}

/// The settings of the client credentials flow, which needs no user.
pub struct ClientCredentials {
    /// The client that authenticates.
    pub client: Client,
    /// The only authorization server that may receive the client's secret.
    pub issuer: Option<String>,
    /// The scopes to request.
    pub scopes: Vec<String>,
}
