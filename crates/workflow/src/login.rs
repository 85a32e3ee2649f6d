//! `login`: obtains and stores the OAuth tokens for an HTTP server, or deletes them.

use std::time::Duration;

use tokio::time::timeout;
use toolkeel_mcp::{
    Endpoint, Error as McpError, ErrorWithOutput, HandshakeMode, fetch_catalog,
    oauth::{OAuthTokens, parse_missing_scopes},
};
use toolkeel_project::{Authorizer, LoginFile, Project, Source, collect_endpoint_secrets};

use crate::{context::Context, error::Error, fetch::attach_token, runtime::run_interruptibly};

/// How long the user has to approve one authorization in the browser.
const AUTHORIZATION_TIMEOUT: Duration = Duration::from_mins(5);
/// A server may require more scopes once it has received a token, which needs another
/// authorization.
const MAX_AUTHORIZATIONS: usize = 3;

/// What a login or its removal has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginOutcome {
    /// Tokens that the server accepts are stored.
    LoggedIn,
    /// Nothing is stored, because the server's client credentials work.
    ClientCredentialsWork,
    /// The stored tokens are deleted.
    TokensDeleted,
    /// There were no stored tokens to delete.
    NoTokens,
}

/// Logs in to `server`, which is a configured server's name or a URL, and requests `extra_scopes`
/// too. `show_url` receives each URL that the user must open in a browser.
pub fn log_in(
    context: &Context,
    server: &str,
    extra_scopes: &[String],
    show_url: &dyn Fn(&str),
) -> Result<LoginOutcome, Error> {
    with_login_target(context, &context.load_project()?, server, |target| {
        run_interruptibly(target.authorize(extra_scopes, show_url))?
    })
}

/// Deletes the stored tokens for `server`, which is a configured server's name or a URL.
pub fn delete_login(context: &Context, server: &str) -> Result<LoginOutcome, Error> {
    with_login_target(context, &context.load_project()?, server, |target| {
        Ok(if target.file.remove()? {
            LoginOutcome::TokensDeleted
        } else {
            LoginOutcome::NoTokens
        })
    })
}

/// An HTTP server that takes OAuth tokens, and the file that holds them.
struct LoginTarget<'a> {
    context: &'a Context,
    endpoint: &'a Endpoint,
    authorizer: Authorizer<'a>,
    file: LoginFile,
}

/// Resolves `name` to a login target, and passes it to `operation`.
fn with_login_target(
    context: &Context,
    project: &Project,
    name: &str,
    operation: impl FnOnce(&LoginTarget<'_>) -> Result<LoginOutcome, Error>,
) -> Result<LoginOutcome, Error> {
    let (endpoint, server) = if let Ok(Source::Live(endpoint)) = Source::parse(name) {
        (endpoint, None)
    } else {
        let server = project.get_server(name)?;
        (server.resolve_endpoint()?, Some(server))
    };
    collect_endpoint_secrets(&endpoint, &context.secrets);

    let Some(url) = endpoint.url_to_authorize() else {
        return Err(Error::CannotLogIn(match endpoint {
            Endpoint::Stdio(_) => {
                "a stdio server has no login: it takes its credentials from `env`"
            }
            _ => "the server's configuration already has credentials, which would be sent instead",
        }));
    };
    let file = LoginFile::for_url(url).ok_or(Error::CannotLogIn(
        "there is no home directory to keep tokens in",
    ))?;
    let authorizer = Authorizer {
        server_name: name,
        url,
        server,
        secrets: &context.secrets,
    };
    operation(&LoginTarget {
        context,
        endpoint: &endpoint,
        authorizer,
        file,
    })
}

impl LoginTarget<'_> {
    /// Verifies the client credentials if the server has any. Otherwise it runs the authorization
    /// code flow, and repeats that while the server asks for scopes that were not yet requested.
    async fn authorize(
        &self,
        extra_scopes: &[String],
        show_url: &dyn Fn(&str),
    ) -> Result<LoginOutcome, Error> {
        let Authorizer {
            url,
            server,
            secrets,
            ..
        } = self.authorizer;
        if let Some(Ok(_)) = server.and_then(|server| server.resolve_client_credentials()) {
            let token = self.authorizer.get_token(None).await?;
            self.verify_token(token.as_deref()).await?;
            return Ok(LoginOutcome::ClientCredentialsWork);
        }

        let settings = self.authorizer.resolve_settings()?;
        let mut scopes = extra_scopes.to_vec();
        let mut authorization_count = 0;
        loop {
            authorization_count += 1;
            let authorization =
                OAuthTokens::from_authorization_code(url, &settings, &scopes, show_url);
            let tokens = timeout(AUTHORIZATION_TIMEOUT, authorization)
                .await
                .map_err(|_| {
                    Error::CannotLogIn("the login was not authorized within five minutes")
                })?
                .map_err(|cause| self.authorizer.wrap_error(cause))?;
            tokens.collect_secrets(url, secrets);
            self.store_tokens(&tokens).await?;

            let Err(failure) = self.verify_token(Some(&tokens.access_token)).await else {
                return Ok(LoginOutcome::LoggedIn);
            };
            let mut missing_scopes = match &failure.error {
                McpError::Unauthorized {
                    challenge: Some(challenge),
                    ..
                } => parse_missing_scopes(challenge, url),
                _ => Vec::new(),
            };
            missing_scopes.retain(|scope| !scopes.contains(scope));
            if missing_scopes.is_empty() || authorization_count == MAX_AUTHORIZATIONS {
                return Err(failure.into());
            }
            // The new token replaces this one, so the scopes that were granted are requested again.
            scopes.extend(tokens.scopes.into_iter().chain(missing_scopes));
        }
    }

    async fn store_tokens(&self, tokens: &OAuthTokens) -> Result<(), Error> {
        // The file lock keeps another process from writing the tokens at the same time.
        let _lock_guard = self.file.lock().await?;
        Ok(self.file.write(tokens)?)
    }

    /// Fails unless the server lists its catalog when it is sent `token`.
    async fn verify_token(&self, token: Option<&str>) -> Result<(), ErrorWithOutput> {
        let endpoint = attach_token(self.endpoint.clone(), token);
        let startup_timeout = self.context.get_startup_timeout(self.authorizer.server);
        fetch_catalog(&endpoint, HandshakeMode::Detect, startup_timeout, &[]).await?;
        Ok(())
    }
}
