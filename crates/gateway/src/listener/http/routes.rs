//! Checks the host, authenticates an HTTP request, and routes it to a server or the admin handler.
//!
//! A *consumer* key may call the proxied servers (*upstreams*) under `/mcp/`. An *operator* key may
//! not, and is for the admin paths, such as the dashboard and the metrics.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, Method, Request, StatusCode,
    header::{ALLOW, WWW_AUTHENTICATE},
    request::Parts,
};
use http_body_util::{BodyExt, Either, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use super::{
    HttpServer, Principal,
    auth::AuthSchemes,
    connections::ClientConnection,
    host_check::check_host_and_origin,
    mcp_request::McpRequest,
    response::{
        HandlerResult, HttpResponse, build_empty_response, build_error_response, with_header,
    },
};
use crate::{Consumer, upstream::Upstream};

const MCP_PATH_PREFIX: &str = "/mcp/";
/// The maximum time between two chunks of a request body. A connection that is sending a body
/// cannot be evicted, so a stalled one must time out.
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(20);

impl HttpServer {
    /// Responds to one HTTP request.
    pub(super) async fn handle_request(
        &self,
        request: Request<Incoming>,
        connection: &Rc<ClientConnection>,
    ) -> HttpResponse {
        if !request.uri().path().starts_with(MCP_PATH_PREFIX) {
            let (head, _) = request.into_parts();
            return Box::pin(self.handle_admin_request(head, connection)).await;
        }
        self.handle_mcp_request(request, connection)
            .await
            .unwrap_or_else(|error_response| *error_response)
    }

    async fn handle_admin_request(
        &self,
        head: Parts,
        connection: &ClientConnection,
    ) -> HttpResponse {
        let principal = self.identify_principal(&head.headers, connection).await;
        // An authenticated connection gets a longer idle timeout, and is evicted last.
        if principal == Principal::Operator {
            connection.is_authenticated.set(true);
        }
        connection.record_activity();
        let response = self.admin_handler.respond(&head, principal).await;
        response.map(|body| Either::Left(body.into()))
    }

    async fn identify_principal(
        &self,
        headers: &HeaderMap,
        connection: &ClientConnection,
    ) -> Principal {
        let project = self.gateway.project();
        if let Err(message) = check_host_and_origin(
            headers,
            connection.local_address,
            &project.gateway.allowed_hosts,
        ) {
            return Principal::InvalidHost(message);
        }
        let Some(api_keys) = &self.api_keys else {
            return Principal::Operator;
        };
        match api_keys
            .authenticate(headers, AuthSchemes::BearerOrBasic)
            .await
        {
            Some(consumer) if consumer.permissions.is_operator => Principal::Operator,
            Some(_) => Principal::Consumer,
            None => Principal::Unauthenticated,
        }
    }

    async fn handle_mcp_request(
        &self,
        request: Request<Incoming>,
        connection: &Rc<ClientConnection>,
    ) -> HandlerResult {
        let (head, body) = request.into_parts();
        let project = self.gateway.project();
        check_host_and_origin(
            &head.headers,
            connection.local_address,
            &project.gateway.allowed_hosts,
        )
        .map_err(|message| build_error_response(StatusCode::FORBIDDEN, message))?;
        let consumer = self.authenticate_consumer(&head.headers).await?;
        connection.is_authenticated.set(true);
        connection.record_activity();
        let upstream = self.authorize_upstream(head.uri.path(), &consumer)?;

        let request = McpRequest {
            server: self,
            connection,
            upstream,
            consumer,
            head,
        };
        match request.head.method {
            Method::POST => {
                let _in_flight_guard = connection.in_flight_requests.acquire_guard();
                let body = read_body(body, project.gateway.max_body_bytes).await?;
                request.handle_post(&body).await
            }
            // GET opens a session's stream and DELETE ends a session. Modern MCP (from 2026-07-28)
            // has no sessions, so it uses only POST.
            Method::GET if !request.has_modern_version_header() => request.handle_get(),
            Method::DELETE if !request.has_modern_version_header() => request.handle_delete(),
            _ => Ok(with_header(
                build_empty_response(StatusCode::METHOD_NOT_ALLOWED),
                ALLOW,
                "POST",
            )),
        }
    }

    async fn authenticate_consumer(&self, headers: &HeaderMap) -> HandlerResult<Rc<Consumer>> {
        let Some(api_keys) = &self.api_keys else {
            return Ok(Rc::clone(&self.anonymous_consumer));
        };
        let Some(consumer) = api_keys.authenticate(headers, AuthSchemes::Bearer).await else {
            let message = "Send a valid key as `Authorization: Bearer KEY`. \
                `toolkeel keys create NAME` makes one.";
            let response = build_error_response(StatusCode::UNAUTHORIZED, message);
            return Err(with_header(response, WWW_AUTHENTICATE, "Bearer").into());
        };
        if consumer.permissions.is_operator {
            let message = "An operator key cannot call tools. Create a consumer key with \
             `toolkeel keys create NAME`.";
            return Err(build_error_response(StatusCode::FORBIDDEN, message).into());
        }
        Ok(consumer)
    }

    /// Returns the server that `path` names. The key is checked first, so that the response does
    /// not reveal which other servers exist.
    fn authorize_upstream(&self, path: &str, consumer: &Consumer) -> HandlerResult<Rc<Upstream>> {
        let encoded_name = path.trim_prefix(MCP_PATH_PREFIX).trim_suffix('/');
        let server_name = percent_decode_str(encoded_name).decode_utf8_lossy();
        if !consumer.permissions.allows_server(&server_name) {
            let message = "This key is not valid for this server. \
                `toolkeel keys create NAME --server SERVER` makes one that is.";
            return Err(build_error_response(StatusCode::FORBIDDEN, message).into());
        }
        self.gateway.find_upstream(&server_name).ok_or_else(|| {
            build_error_response(
                StatusCode::NOT_FOUND,
                "Each locked server is at /mcp/SERVER.",
            )
            .into()
        })
    }
}

async fn read_body(body: Incoming, max_bytes: usize) -> HandlerResult<Bytes> {
    let build_too_large_response = || {
        let message = format!("The body exceeds `max_body_bytes` ({max_bytes} bytes).");
        build_error_response(StatusCode::PAYLOAD_TOO_LARGE, &message)
    };
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(build_too_large_response().into());
    }

    let mut body = Limited::new(body, max_bytes);
    let mut chunks = Vec::new();
    loop {
        let error_response = match timeout(BODY_READ_TIMEOUT, body.frame()).await {
            Ok(None) => break,
            Ok(Some(Ok(frame))) => {
                chunks.extend(frame.into_data().ok());
                continue;
            }
            Ok(Some(Err(cause))) if cause.is::<LengthLimitError>() => build_too_large_response(),
            Ok(Some(Err(_))) => {
                build_error_response(StatusCode::BAD_REQUEST, "The body cannot be read.")
            }
            Err(_) => {
                build_error_response(StatusCode::REQUEST_TIMEOUT, "Reading the body timed out.")
            }
        };
        return Err(error_response.into());
    }
    // Most bodies arrive in one chunk, which needs no copy.
    Ok(if chunks.len() == 1 {
        chunks.remove(0)
    } else {
        chunks.concat().into()
    })
}
