//! The errors of an OAuth flow.

use std::io;

use rmcp::transport::auth::AuthError;

/// A failure to obtain or refresh OAuth tokens.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no refresh token, or the authorization server rejected it.
    #[error("the login has expired, and cannot be refreshed")]
    Expired,
    /// The URL that the text describes uses plain HTTP on a non-loopback address.
    #[error("OAuth requires HTTPS on a non-loopback address, and {0} does not use it")]
    InsecureUrl(&'static str),
    /// The MCP server publishes no OAuth metadata.
    #[error("the server names no authorization server")]
    NoAuthorizationServer,
    /// The authorization server does not list `S256` as a code challenge method.
    #[error("the authorization server does not advertise PKCE with S256")]
    NoPkce,
    /// No client is configured, and the authorization server has no dynamic client registration.
    #[error("the authorization server does not register clients")]
    NoRegistration,
    /// The authorization response has no code, for the reason that the text gives.
    #[error("the authorization server rejected the login: {0}")]
    Rejected(String),
    /// The loopback listener for the browser's redirect could not be opened.
    #[error("cannot listen for the browser: {0}")]
    Listen(#[source] io::Error),
    /// Any other error of `rmcp`.
    #[error(transparent)]
    Library(AuthError),
}

impl From<AuthError> for Error {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_) => Self::Expired,
            other => Self::Library(other),
        }
    }
}
