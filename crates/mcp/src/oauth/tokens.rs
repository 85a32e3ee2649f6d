//! Obtains and refreshes the OAuth tokens for one MCP server.

use std::time::SystemTime;

use rmcp::transport::auth::StoredCredentials;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolkeel_platform::Secrets;
use url::Url;

use super::{
    Client, ClientCredentials, Error, Settings, authorization_server::AuthorizationServer,
    callback::CallbackServer,
};

/// How long before its expiry a token is refreshed, so that it cannot expire in transit.
const REFRESH_MARGIN_SECONDS: u64 = 30;

/// The tokens for one URL, and what is needed to refresh them.
///
/// This type is serialized to the file that `toolkeel login` writes, so it does not depend on the
/// types of `rmcp`.
#[derive(Deserialize, Serialize)]
pub struct OAuthTokens {
    /// The bearer token for the MCP server.
    pub access_token: String,
    refresh_token: Option<String>,
    /// When to refresh the access token, in seconds since the Unix epoch.
    refresh_at: Option<u64>,
    /// The scopes that the authorization server granted.
    pub scopes: Vec<String>,
    issuer: Option<String>,
    client_id: String,
    /// The secret that dynamic client registration issued. A configured secret is never stored.
    client_secret: Option<String>,
    redirect_uri: String,
}

impl OAuthTokens {
    /// Logs in to the MCP server at `url` with the authorization code flow.
    ///
    /// `show_url` receives the URL that the user must open in a browser. `extra_scopes` are
    /// requested in addition to those of `settings`.
    pub async fn from_authorization_code(
        url: &Url,
        settings: &Settings,
        extra_scopes: &[String],
        show_url: impl FnOnce(&str),
    ) -> Result<Self, Error> {
        let mut server = AuthorizationServer::discover(url, settings.issuer.as_deref()).await?;
        server.require_pkce()?;
        let scopes = server.select_scopes(settings, extra_scopes).await;
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();

        let callback = CallbackServer::bind(settings.redirect_port)
            .await
            .map_err(Error::Listen)?;
        let issued_secret = server
            .set_up_client(settings, &callback.redirect_uri, &scopes)
            .await?;
        server
            .run_authorization_code_flow(&scopes, &callback, show_url)
            .await?;
        Self::from_stored(
            server.load_credentials().await?,
            issued_secret,
            callback.redirect_uri,
        )
    }

    /// Obtains tokens for the MCP server at `url` with the client credentials flow.
    pub async fn from_client_credentials(
        url: &Url,
        credentials: &ClientCredentials,
    ) -> Result<Self, Error> {
        let mut server = AuthorizationServer::discover(url, credentials.issuer.as_deref()).await?;
        server.run_client_credentials_flow(credentials).await?;
        Self::from_stored(server.load_credentials().await?, None, String::new())
    }

    fn from_stored(
        credentials: StoredCredentials,
        client_secret: Option<String>,
        redirect_uri: String,
    ) -> Result<Self, Error> {
        let token_response = json!(credentials.token_response);
        let get_string = |key: &str| token_response[key].as_str().map(String::from);
        let lifetime_seconds = token_response["expires_in"].as_u64();
        Ok(Self {
            access_token: get_string("access_token").ok_or(Error::Expired)?,
            refresh_token: get_string("refresh_token"),
            refresh_at: lifetime_seconds
                .map(|seconds| compute_refresh_time(get_unix_seconds(), seconds)),
            scopes: credentials.granted_scopes,
            issuer: credentials.issuer,
            client_id: credentials.client_id,
            client_secret,
            redirect_uri,
        })
    }

    fn to_stored(&self) -> StoredCredentials {
        let token_response = json!({
            "access_token": self.access_token,
            "token_type": "bearer",
            "refresh_token": self.refresh_token,
        });
        let token_response = serde_json::from_value(token_response).ok();
        StoredCredentials::new(
            self.client_id.clone(),
            token_response,
            self.scopes.clone(),
            None,
        )
        .with_issuer(self.issuer.clone())
    }

    /// Returns whether the access token has expired or is about to.
    pub fn needs_refresh(&self) -> bool {
        self.refresh_at
            .is_some_and(|refresh_at| refresh_at <= get_unix_seconds())
    }

    /// Exchanges the refresh token for new tokens. It is sent only to the issuer that issued it.
    pub async fn refresh(&self, url: &Url, settings: &Settings) -> Result<Self, Error> {
        if self.refresh_token.is_none() {
            return Err(Error::Expired);
        }
        let mut server = AuthorizationServer::discover(url, settings.issuer.as_deref()).await?;
        let client = match &settings.client {
            // A configured client's secret is not stored, so it must come from `settings`.
            Some(configured) if configured.id == self.client_id => configured.clone(),
            _ => Client {
                id: self.client_id.clone(),
                secret: self.client_secret.clone(),
            },
        };
        server
            .run_refresh_flow(client, &self.redirect_uri, self.to_stored())
            .await?;
        Self::from_stored(
            server.load_credentials().await?,
            self.client_secret.clone(),
            self.redirect_uri.clone(),
        )
    }

    /// Adds the tokens and the client secret to `secrets`, so that they are masked in output.
    ///
    /// `url` groups the successive renewals of each token, of which `secrets` keeps only the latest
    /// few.
    pub fn collect_secrets(&self, url: &Url, secrets: &Secrets) {
        secrets.add_rotating_token(
            "an OAuth token",
            &self.access_token,
            &format!("access {url}"),
        );
        if let Some(refresh_token) = &self.refresh_token {
            secrets.add_rotating_token("an OAuth token", refresh_token, &format!("refresh {url}"));
        }
        if let Some(client_secret) = &self.client_secret {
            secrets.add("a client secret", client_secret);
        }
    }
}

/// Returns when to refresh a token. The margin is at most half of `lifetime_seconds`.
fn compute_refresh_time(issued_at: u64, lifetime_seconds: u64) -> u64 {
    let margin_seconds = REFRESH_MARGIN_SECONDS.min(lifetime_seconds / 2);
    issued_at.saturating_add(lifetime_seconds - margin_seconds)
}

fn get_unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_round_trip_through_the_login_file_format() {
        let json = concat!(
            r#"{"access_token":"a","refresh_token":"r","refresh_at":1,"scopes":["read"],"#,
            r#""issuer":"https://example.com","client_id":"c","client_secret":"s","#,
            r#""redirect_uri":"http://127.0.0.1:1/callback"}"#,
        );
        let tokens: OAuthTokens = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&tokens).unwrap(), json);
    }

    #[test]
    fn long_lived_token_is_refreshed_30_seconds_before_it_expires() {
        // 4,570 is the issue time 1,000, plus the lifetime 3,600, minus the margin 30.
        assert_eq!(compute_refresh_time(1_000, 3_600), 4_570);
    }

    #[test]
    fn short_lived_token_is_refreshed_after_half_of_its_lifetime() {
        assert_eq!(compute_refresh_time(1_000, 10), 1_005);
    }
}
