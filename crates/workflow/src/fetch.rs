//! Fetches the catalogs of running servers, with a limit on concurrency and with OAuth tokens.
//!
//! A *catalog* is a server's tools, prompts, resource templates and instructions. The *protocol
//! generation* is *legacy* (MCP up to 2025-11-25, which starts with `initialize`) or *modern* (MCP
//! from 2026-07-28, which is stateless).

use serde_json::Value;
use tokio::sync::Semaphore;
use toolkeel_contract::{Catalog, CatalogFilter, ProtocolGeneration};
use toolkeel_mcp::{
    Endpoint, Error as McpError, ErrorWithOutput, HandshakeMode, OptionalCallResult, fetch_catalog,
};
use toolkeel_project::{Authorizer, Error as ProjectError, Server};

use crate::{context::Context, error::Error};

const MAX_CONCURRENT_FETCHES: usize = 32;
const HTTP_UNAUTHORIZED: u16 = 401;

/// Fetches catalogs, at most [`MAX_CONCURRENT_FETCHES`] at a time.
pub(crate) struct CatalogFetcher<'a> {
    context: &'a Context,
    permits: Semaphore,
}

/// Where and how to fetch one catalog.
pub(crate) struct FetchRequest<'a> {
    /// The server's name or source, for progress and errors.
    pub name: &'a str,
    /// The command to start or the URL to contact.
    pub endpoint: Endpoint,
    /// The server's configuration, if it has one, for its timeout and its OAuth settings.
    pub server: Option<&'a Server>,
    /// The tool filters and policies to apply to the catalog.
    pub filter: &'a CatalogFilter,
    /// The protocol generation to use if the server still supports it. `None` detects it.
    pub protocol_generation: Option<ProtocolGeneration>,
    /// The tools to call after listing, with their arguments. A tool that is not listed is skipped.
    pub calls: &'a [(String, Value)],
}

/// What a server returned for a [`FetchRequest`].
pub(crate) struct FetchResponse {
    /// The catalog as it was served, with secrets not yet masked.
    pub catalog: Catalog,
    /// One item for each requested call, in the same order.
    pub call_results: Vec<OptionalCallResult>,
}

impl<'a> FetchRequest<'a> {
    /// Creates a request, without calls, for the configured server `name`.
    pub fn for_server(
        name: &'a str,
        server: &'a Server,
        protocol_generation: Option<ProtocolGeneration>,
    ) -> Result<Self, Error> {
        Ok(Self {
            name,
            endpoint: server.resolve_endpoint()?,
            server: Some(server),
            filter: &server.catalog_filter,
            protocol_generation,
            calls: &[],
        })
    }
}

impl<'a> CatalogFetcher<'a> {
    /// Creates a fetcher with its own concurrency limit.
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            permits: Semaphore::new(MAX_CONCURRENT_FETCHES),
        }
    }

    /// Fetches the catalog of the configured server `name`, with secrets not yet masked.
    pub async fn fetch_server(
        &self,
        name: &str,
        server: &Server,
        protocol_generation: Option<ProtocolGeneration>,
    ) -> Result<Catalog, Error> {
        let request = FetchRequest::for_server(name, server, protocol_generation)?;
        Ok(self.fetch_endpoint(request).await?.catalog)
    }

    /// Fetches a catalog and makes the requested calls, and leaves no process running.
    pub async fn fetch_endpoint(&self, request: FetchRequest<'_>) -> Result<FetchResponse, Error> {
        let _permit = self.permits.acquire().await;
        let _progress = self.context.observer.start_progress(request.name);

        let (document, call_results) = self.fetch_document(&request).await?;
        let catalog =
            Catalog::parse(document, request.filter).map_err(ProjectError::InvalidLiveCatalog)?;
        Ok(FetchResponse {
            // Tool policies come from toolkeel.toml, and are locked and compared with the catalog.
            catalog: catalog.with_policies(request.filter),
            call_results,
        })
    }

    /// Fetches the raw catalog and the call results, with an OAuth token if the endpoint takes one.
    async fn fetch_document(
        &self,
        request: &FetchRequest<'_>,
    ) -> Result<(Value, Vec<OptionalCallResult>), Error> {
        let handshake_mode = match request.protocol_generation {
            None => HandshakeMode::Detect,
            Some(ProtocolGeneration::Legacy) => HandshakeMode::Legacy,
            Some(ProtocolGeneration::Modern) => HandshakeMode::Modern,
        };
        let timeout = self.context.get_startup_timeout(request.server);
        let fetch_with_token = async |token: Option<&str>| {
            let endpoint = attach_token(request.endpoint.clone(), token);
            fetch_catalog(&endpoint, handshake_mode, timeout, request.calls).await
        };

        // A stdio server, or an endpoint that has its own credentials, takes no OAuth token.
        let Some(url) = request.endpoint.url_to_authorize() else {
            let result = fetch_catalog(&request.endpoint, handshake_mode, timeout, request.calls);
            return Ok(result.await?);
        };
        let authorizer = Authorizer {
            server_name: request.name,
            url,
            server: request.server,
            secrets: &self.context.secrets,
        };
        let token = authorizer.get_token(None).await?;
        let mut result = fetch_with_token(token.as_deref()).await;

        // A token can be revoked, or can expire without a stated lifetime.
        if let (Some(rejected_token), Err(failure)) = (&token, &result)
            && failure
                .error
                .status()
                .is_some_and(|status| status == HTTP_UNAUTHORIZED)
        {
            let new_token = authorizer.get_token(Some(rejected_token)).await?;
            result = fetch_with_token(new_token.as_deref()).await;
        }
        result.map_err(|failure| classify_failure(request.name, failure))
    }
}

/// Returns `endpoint` with `token` as its bearer token, or unchanged if there is no token.
pub(crate) fn attach_token(endpoint: Endpoint, token: Option<&str>) -> Endpoint {
    match token {
        Some(token) => endpoint.with_token(token),
        None => endpoint,
    }
}

/// Converts an OAuth challenge into an error that tells the user to log in.
fn classify_failure(server: &str, failure: ErrorWithOutput) -> Error {
    if matches!(
        failure.error,
        McpError::Unauthorized {
            challenge: Some(_),
            ..
        }
    ) {
        Error::LoginRequired {
            server: server.to_owned(),
            cause: failure,
        }
    } else {
        failure.into()
    }
}
