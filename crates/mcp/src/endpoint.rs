//! The address of a server: a command to start, or a URL.
//!
//! These types hold credentials, so none of them implements `Debug`.

use std::collections::BTreeMap;

use toolkeel_platform::LaunchConfig;
use url::Url;

/// The transport and the address of a server.
#[derive(Clone, PartialEq)]
pub enum Endpoint {
    /// A child process that exchanges messages on its standard streams.
    Stdio(LaunchConfig),
    /// Streamable HTTP, with a fallback to HTTP+SSE if the server supports only that.
    Http(HttpEndpoint),
    /// The HTTP+SSE transport of protocol version 2024-11-05.
    Sse(HttpEndpoint),
}

/// The address of a server that is reached over HTTP.
#[derive(Clone, PartialEq)]
pub struct HttpEndpoint {
    /// The URL of the server, which may contain a user name and a password.
    pub url: Url,
    /// The headers to send with every request.
    pub headers: BTreeMap<String, String>,
}

impl Endpoint {
    /// Returns the URL for which an OAuth token may be needed.
    ///
    /// Returns `None` for a stdio server, and for an endpoint that already has an `Authorization`
    /// header or a password in its URL.
    pub fn url_to_authorize(&self) -> Option<&Url> {
        let (Self::Http(endpoint) | Self::Sse(endpoint)) = self else {
            return None;
        };
        let has_authorization_header = endpoint
            .headers
            .keys()
            .any(|name| name.eq_ignore_ascii_case("authorization"));
        if has_authorization_header || endpoint.url.password().is_some() {
            return None;
        }
        Some(&endpoint.url)
    }

    /// Returns this endpoint with `token` as its bearer token. A stdio endpoint is unchanged.
    pub fn with_token(mut self, token: &str) -> Self {
        if let Self::Http(endpoint) | Self::Sse(endpoint) = &mut self {
            endpoint
                .headers
                .insert("Authorization".to_owned(), format!("Bearer {token}"));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_endpoint(url: &str) -> Endpoint {
        Endpoint::Http(HttpEndpoint {
            url: url.parse().unwrap(),
            headers: BTreeMap::new(),
        })
    }

    #[test]
    fn endpoint_without_credentials_needs_authorization() {
        let endpoint = build_endpoint("https://example.com/mcp");
        assert_eq!(
            endpoint.url_to_authorize().map(Url::as_str),
            Some("https://example.com/mcp")
        );
    }

    #[test]
    fn endpoint_with_a_token_needs_no_authorization() {
        let endpoint = build_endpoint("https://example.com/mcp").with_token("token");
        assert_eq!(endpoint.url_to_authorize(), None);
    }

    #[test]
    fn endpoint_with_a_url_password_needs_no_authorization() {
        assert_eq!(
            build_endpoint("https://user:password@example.com/mcp").url_to_authorize(),
            None
        );
    }
}
