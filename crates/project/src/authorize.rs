//! Obtains the OAuth access token for a server: with its client credentials if it has any, and
//! otherwise from the user's login file.
//!
//! A *login file* holds the tokens that `toolkeel login` has obtained for one URL. All toolkeel
//! processes of the user share it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use serde_json::json;
use toolkeel_mcp::oauth::{self, ClientCredentials, OAuthTokens};
use toolkeel_platform::Secrets;
use toolkeel_schema::Digest;
use url::Url;

use crate::{Error, LoginFile, Server};

/// Concurrent callers wait on this mutex, so that they share one token request.
type CachedTokens = Arc<tokio::sync::Mutex<Option<OAuthTokens>>>;

/// The client-credentials tokens of this process, by the digest of the URL and the credentials.
static TOKEN_CACHE: Mutex<BTreeMap<Digest, CachedTokens>> = Mutex::new(BTreeMap::new());

/// The context for obtaining the tokens of one server.
pub struct Authorizer<'a> {
    /// The name of the server, for error messages.
    pub server_name: &'a str,
    /// The URL for which the token is valid.
    pub url: &'a Url,
    /// The server's configuration, or `None` for a URL that was given on the command line.
    pub server: Option<&'a Server>,
    /// The set to which every token is added, so that it is masked.
    pub secrets: &'a Secrets,
}

impl Authorizer<'_> {
    /// Attributes the OAuth error `cause` to this server.
    pub fn wrap_error(&self, cause: oauth::Error) -> Error {
        Error::OAuth {
            server: self.server_name.to_owned(),
            cause: Box::new(cause),
        }
    }

    /// Returns the server's `oauth` table with its variables expanded, or the default settings.
    pub fn resolve_settings(&self) -> Result<oauth::Settings, Error> {
        match self.server {
            Some(server) => server.resolve_oauth_settings(),
            None => Ok(oauth::Settings::default()),
        }
    }

    /// Returns an access token, or `None` if there are neither client credentials nor a login.
    ///
    /// `rejected_token` is a token that the server has just rejected, and that must be renewed.
    pub async fn get_token(&self, rejected_token: Option<&str>) -> Result<Option<String>, Error> {
        // Client credentials that do not resolve are an error only if there is no login, because
        // developers who log in do not have the variables that CI has.
        let result_without_login = match self.server.and_then(Server::resolve_client_credentials) {
            Some(Ok(credentials)) => {
                return self
                    .get_client_credentials_token(&credentials, rejected_token)
                    .await
                    .map(Some);
            }
            Some(Err(error)) => Err(error),
            None => Ok(None),
        };

        let Some(file) = LoginFile::for_url(self.url) else {
            return result_without_login;
        };
        match self.read_tokens(&file)? {
            None => result_without_login,
            Some(tokens) if is_usable(&tokens, rejected_token) => Ok(Some(tokens.access_token)),
            Some(_) => self.refresh_login(&file, rejected_token).await,
        }
    }

    /// Returns the cached token for `credentials`, and requests a new one if that is not usable.
    async fn get_client_credentials_token(
        &self,
        credentials: &ClientCredentials,
        rejected_token: Option<&str>,
    ) -> Result<String, Error> {
        let cache_entry = get_cache_entry(self.url, credentials);
        let mut cached_tokens = cache_entry.lock().await;
        let tokens = match cached_tokens.take() {
            Some(tokens) if is_usable(&tokens, rejected_token) => tokens,
            _ => OAuthTokens::from_client_credentials(self.url, credentials)
                .await
                .map_err(|cause| self.wrap_error(cause))?,
        };
        tokens.collect_secrets(self.url, self.secrets);
        Ok(cached_tokens.insert(tokens).access_token.clone())
    }

    /// Refreshes the tokens in `file` under its lock, and returns the new access token.
    async fn refresh_login(
        &self,
        file: &LoginFile,
        rejected_token: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let _lock_guard = file.lock().await?;
        // Another process may have refreshed the tokens, which invalidates the old refresh token.
        let Some(tokens) = self.read_tokens(file)? else {
            return Ok(None);
        };
        if is_usable(&tokens, rejected_token) {
            return Ok(Some(tokens.access_token));
        }

        let settings = self.resolve_settings()?;
        let new_tokens = tokens
            .refresh(self.url, &settings)
            .await
            .map_err(|cause| self.wrap_error(cause))?;
        new_tokens.collect_secrets(self.url, self.secrets);
        file.write(&new_tokens)?;
        Ok(Some(new_tokens.access_token))
    }

    /// Reads the tokens in `file`, and adds them to the secrets.
    fn read_tokens(&self, file: &LoginFile) -> Result<Option<OAuthTokens>, Error> {
        let tokens = file.read()?;
        if let Some(tokens) = &tokens {
            tokens.collect_secrets(self.url, self.secrets);
        }
        Ok(tokens)
    }
}

fn is_usable(tokens: &OAuthTokens, rejected_token: Option<&str>) -> bool {
    !tokens.needs_refresh() && rejected_token != Some(&tokens.access_token)
}

fn get_cache_entry(url: &Url, credentials: &ClientCredentials) -> CachedTokens {
    let ClientCredentials {
        client,
        issuer,
        scopes,
    } = credentials;
    let cache_key = Digest::from_json(&json!([
        url.as_str(),
        client.id,
        client.secret,
        issuer,
        scopes
    ]));
    let mut cache = TOKEN_CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    Arc::clone(cache.entry(cache_key).or_default())
}
