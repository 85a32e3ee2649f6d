//! OAuth for HTTP servers, built on `rmcp`, the Rust SDK of MCP.
//!
//! A user logs in through a browser with the authorization code flow, and an unattended process
//! uses the client credentials flow. Both yield [`OAuthTokens`]. These types hold credentials, so
//! only the error implements `Debug`.

mod authorization_server;
mod callback;
mod error;
mod settings;
mod tokens;

use rmcp::transport::auth::WWWAuthenticateParams;
use url::Url;

pub use self::{
    error::Error,
    settings::{Client, ClientCredentials, Settings},
    tokens::OAuthTokens,
};

/// Returns the scopes that `challenge` requests, if it is an `insufficient_scope` error.
///
/// `challenge` is the `WWW-Authenticate` header of a 403 response from `url`.
pub fn parse_missing_scopes(challenge: &str, url: &Url) -> Vec<String> {
    let parameters = WWWAuthenticateParams::parse(challenge, url);
    match &parameters.scope {
        Some(scopes) if parameters.is_insufficient_scope() => {
            scopes.split_whitespace().map(String::from).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_missing_scopes_reads_only_an_insufficient_scope_challenge() {
        let url = Url::parse("https://example.com/mcp").unwrap();
        let parse = |error| {
            parse_missing_scopes(
                &format!(r#"Bearer error="{error}", scope="read write""#),
                &url,
            )
        };
        assert_eq!(parse("insufficient_scope"), ["read", "write"]);
        assert!(parse("invalid_token").is_empty());
    }
}
