//! Discovers the authorization server of an MCP server, and runs the OAuth flows against it.
//!
//! The MCP server rejects an anonymous request with a *challenge*, a `WWW-Authenticate` header that
//! locates its OAuth metadata. `rmcp`, the Rust SDK of MCP, implements the requests of each flow.

use std::{collections::BTreeMap, time::Duration};

use rmcp::transport::auth::{
    AuthorizationManager, AuthorizationMetadata, ClientCredentialsConfig, CredentialStore,
    InMemoryCredentialStore, StoredCredentials,
};
use serde_json::Value;
use url::{Host, Url};

use super::{
    Client, ClientCredentials, Error, Settings,
    callback::{CallbackServer, QueryParameters, parse_query},
};
use crate::{Endpoint, HandshakeMode, HttpEndpoint, fetch_catalog};

/// The timeout of the unauthenticated request that obtains the server's challenge.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// A session with the authorization server of one MCP server.
pub(super) struct AuthorizationServer {
    manager: AuthorizationManager,
    /// The store in which `manager` saves the tokens of each exchange.
    store: InMemoryCredentialStore,
    metadata: AuthorizationMetadata,
    /// The URL of the MCP server, without its query and fragment.
    resource: Url,
}

impl AuthorizationServer {
    /// Finds the authorization server of the MCP server at `url`, which must be `issuer` if given.
    pub async fn discover(url: &Url, issuer: Option<&str>) -> Result<Self, Error> {
        if !is_secure(url) {
            return Err(Error::InsecureUrl("the server's URL"));
        }
        // The authorization server receives this URL, and a query may hold a credential.
        let mut resource = url.clone();
        resource.set_query(None);
        resource.set_fragment(None);

        // A public server must not direct toolkeel into a private network, but the user may.
        let mut manager = if let Some(issuer) = issuer {
            let mut manager =
                AuthorizationManager::new_allowing_private_addresses(resource.clone()).await?;
            manager.set_expected_issuer(issuer)?;
            manager
        } else {
            AuthorizationManager::new(resource.clone()).await?
        };

        let challenge = fetch_challenge(url).await;
        let resolution = manager
            .resolve_metadata_from_challenge(challenge.as_deref())
            .await?;
        // Endpoints that do not come from published metadata are only guesses, and are not used.
        if !resolution.source.is_discovered() {
            return Err(Error::NoAuthorizationServer);
        }
        let metadata = resolution.metadata;
        if !has_secure_endpoints(&metadata) {
            return Err(Error::InsecureUrl("its authorization server"));
        }

        let store = InMemoryCredentialStore::new();
        manager.set_metadata(metadata.clone());
        manager.set_credential_store(store.clone());
        Ok(Self {
            manager,
            store,
            metadata,
            resource,
        })
    }

    /// Returns the tokens of the last successful flow.
    pub async fn load_credentials(&self) -> Result<StoredCredentials, Error> {
        self.store.load().await?.ok_or(Error::Expired)
    }

    /// Fails unless the server supports PKCE with the `S256` method.
    pub fn require_pkce(&self) -> Result<(), Error> {
        let mut methods = self
            .metadata
            .code_challenge_methods_supported
            .iter()
            .flatten();
        if methods.any(|method| method == "S256") {
            Ok(())
        } else {
            Err(Error::NoPkce)
        }
    }

    /// Returns the sorted scopes of a login: the configured or the advertised ones, `extra_scopes`,
    /// and `offline_access` where that is supported.
    pub async fn select_scopes(
        &mut self,
        settings: &Settings,
        extra_scopes: &[String],
    ) -> Vec<String> {
        const OFFLINE_ACCESS: &str = "offline_access";

        let mut scopes = if settings.scopes.is_empty() {
            self.manager.select_initial_scopes(&[]).await
        } else {
            settings.scopes.clone()
        };
        let supports_offline_access = self
            .metadata
            .scopes_supported
            .iter()
            .flatten()
            .any(|scope| scope == OFFLINE_ACCESS);
        // `offline_access` requests a refresh token. An empty list stays empty, so that the
        // authorization server applies its default scopes.
        if supports_offline_access && !scopes.is_empty() {
            scopes.push(OFFLINE_ACCESS.to_owned());
        }
        scopes.extend_from_slice(extra_scopes);
        scopes.sort();
        scopes.dedup();
        scopes
    }

    /// Selects the client of a login: the configured one, else the client metadata document (whose
    /// URL is the client id), else a newly registered one. Returns the client secret that a
    /// registration issued.
    pub async fn set_up_client(
        &mut self,
        settings: &Settings,
        redirect_uri: &str,
        scopes: &[&str],
    ) -> Result<Option<String>, Error> {
        let supports_metadata_documents = self
            .metadata
            .additional_fields
            .get("client_id_metadata_document_supported")
            == Some(&Value::Bool(true));
        let client = match (&settings.client, &settings.client_metadata_url) {
            (Some(client), _) => client.clone(),
            (None, Some(url)) if supports_metadata_documents => Client {
                id: url.clone(),
                secret: None,
            },
            _ if self.metadata.registration_endpoint.is_none() => {
                return Err(Error::NoRegistration);
            }
            _ => {
                let registration = self
                    .manager
                    .register_client("toolkeel", redirect_uri, scopes)
                    .await?;
                return Ok(registration.client_secret);
            }
        };
        self.manager
            .configure_client(client.into_config(redirect_uri))?;
        Ok(None)
    }

    /// Passes the authorization URL to `show_url`, waits for the browser's redirect to `callback`,
    /// and exchanges its code for tokens.
    pub async fn run_authorization_code_flow(
        &mut self,
        scopes: &[&str],
        callback: &CallbackServer,
        show_url: impl FnOnce(&str),
    ) -> Result<(), Error> {
        let authorization_url = self.manager.get_authorization_url(scopes).await?;
        let query = authorization_url
            .split_once('?')
            .map_or("", |(_, query)| query);
        let state = parse_query(query).remove("state").unwrap_or_default();
        show_url(&authorization_url);

        let response = callback.wait_for_redirect(&state).await;
        let Some(code) = response.get("code") else {
            return Err(Error::Rejected(self.describe_rejection(&response)));
        };
        let issuer = response.get("iss").map(String::as_str);
        self.manager
            .exchange_code_for_token_with_issuer(code, &state, issuer)
            .await?;
        Ok(())
    }

    /// Returns the reason in an error response. The text of another issuer is not repeated.
    fn describe_rejection(&self, response: &QueryParameters) -> String {
        if let Some(issuer) = response.get("iss")
            && Some(issuer) != self.metadata.issuer.as_ref()
        {
            return "the response is from another issuer".to_owned();
        }
        let reasons: Vec<_> = ["error", "error_description"]
            .into_iter()
            .filter_map(|key| response.get(key).cloned())
            .collect();
        reasons.join(": ")
    }

    /// Exchanges `credentials` for tokens.
    pub async fn run_client_credentials_flow(
        &mut self,
        credentials: &ClientCredentials,
    ) -> Result<(), Error> {
        let config = ClientCredentialsConfig::ClientSecret {
            client_id: credentials.client.id.clone(),
            client_secret: credentials.client.secret.clone().unwrap_or_default(),
            scopes: credentials.scopes.clone(),
            resource: Some(self.resource.to_string()),
        };
        self.manager.validate_client_credentials_metadata(&config)?;
        self.manager.configure_client_credentials(&config)?;
        self.manager.exchange_client_credentials(&config).await?;
        Ok(())
    }

    /// Exchanges the refresh token in `credentials` for new tokens, as `client`.
    pub async fn run_refresh_flow(
        &mut self,
        client: Client,
        redirect_uri: &str,
        credentials: StoredCredentials,
    ) -> Result<(), Error> {
        self.manager
            .configure_client(client.into_config(redirect_uri))?;
        self.store.save(credentials).await?;
        self.manager.refresh_token().await?;
        Ok(())
    }
}

/// Returns the `WWW-Authenticate` header with which the MCP server rejects an anonymous client.
///
/// `rmcp` would send a GET, but many servers name their metadata only when they reject a POST.
async fn fetch_challenge(url: &Url) -> Option<String> {
    let endpoint = Endpoint::Http(HttpEndpoint {
        url: url.clone(),
        headers: BTreeMap::new(),
    });
    let failure = fetch_catalog(&endpoint, HandshakeMode::Detect, PROBE_TIMEOUT, &[])
        .await
        .err()?;
    match failure.error {
        crate::Error::Unauthorized { challenge, .. } => challenge,
        _ => None,
    }
}

fn has_secure_endpoints(metadata: &AuthorizationMetadata) -> bool {
    [&metadata.authorization_endpoint, &metadata.token_endpoint]
        .into_iter()
        .chain(&metadata.registration_endpoint)
        .all(|endpoint| Url::parse(endpoint).is_ok_and(|url| is_secure(&url)))
}

/// Returns whether `url` uses HTTPS, or plain HTTP on a loopback address.
fn is_secure(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    match url.scheme() {
        "https" => true,
        "http" => is_loopback,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_secure_accepts_https_and_loopback_http() {
        for url in [
            "https://example.com",
            "http://localhost:1",
            "http://127.0.0.1",
            "http://[::1]",
        ] {
            assert!(is_secure(&Url::parse(url).unwrap()), "{url}");
        }
    }

    #[test]
    fn is_secure_rejects_remote_http_and_other_schemes() {
        for url in [
            "http://example.com",
            "http://localhost.example.com",
            "ftp://localhost",
        ] {
            assert!(!is_secure(&Url::parse(url).unwrap()), "{url}");
        }
    }
}
