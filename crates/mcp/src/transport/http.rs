//! The HTTP client that both HTTP transports use: configured headers, redirects, and the conversion
//! of error responses.

use std::{cell::RefCell, mem, sync::OnceLock};

use bytes::Bytes;
use reqwest::{
    Client, ClientBuilder, Method, Request, Response, StatusCode,
    header::{
        ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION,
        WWW_AUTHENTICATE,
    },
    redirect,
};
use toolkeel_protocol::{
    headers::SESSION,
    message::{MAX_MESSAGE_BYTES, Message},
};
use url::Url;

use crate::{Error, HttpEndpoint};

const EVENT_STREAM_TYPE: &str = "text/event-stream";
/// The request that tests whether a session still exists. A connection numbers its requests from 1,
/// so the id 0 is unused.
const PING_FRAME: &str = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;
const MAX_REDIRECTS: usize = 5;
/// The maximum size of an error body that is shown to the user. A longer one is probably a web
/// page.
const MAX_ERROR_BODY_BYTES: usize = 300;

/// An HTTP client for one server.
pub(crate) struct HttpClient {
    client: Client,
    /// The headers that are sent with every request.
    pub default_headers: RefCell<HeaderMap>,
    /// The URL of every request, without a user name or a password.
    pub url: Url,
}

impl HttpClient {
    /// Creates a client for `endpoint`, without sending a request.
    pub fn new(endpoint: &HttpEndpoint) -> Result<Self, Error> {
        let client = get_shared_client(&endpoint.url)?;
        // Building a request moves the credentials in the URL to an `Authorization` header.
        let mut prototype = client.get(endpoint.url.clone()).build()?;
        let mut headers = mem::take(prototype.headers_mut());

        for (name, value) in &endpoint.headers {
            let (Ok(name), Ok(mut value)) = (
                HeaderName::try_from(name),
                HeaderValue::try_from(value.trim()),
            ) else {
                return Err(Error::InvalidHeader(name.clone()));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        headers.insert(
            ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        Ok(Self {
            client,
            default_headers: headers.into(),
            url: prototype.url().clone(),
        })
    }

    /// Uses `token` as the bearer token of later requests, unless it is not a valid header value.
    pub fn set_token(&self, token: &str) {
        if let Ok(mut value) = HeaderValue::try_from(format!("Bearer {token}")) {
            value.set_sensitive(true);
            self.default_headers
                .borrow_mut()
                .insert(AUTHORIZATION, value);
        }
    }

    /// Returns whether the server has assigned a session id.
    pub fn has_session(&self) -> bool {
        self.default_headers.borrow().contains_key(&SESSION)
    }

    /// Sends a request with the default headers and `headers`. Any status but 2xx is an error.
    pub async fn send_request(
        &self,
        method: Method,
        body: Option<Vec<u8>>,
        headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
    ) -> Result<Response, Error> {
        let mut request = Request::new(method, self.url.clone());
        *request.headers_mut() = self.default_headers.borrow().clone();
        for (name, value) in headers {
            request.headers_mut().insert(name, value);
        }
        *request.body_mut() = body.map(Into::into);

        let response = self.client.execute(request).await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            // Boxing this rare path keeps the future of every request small.
            Err(Box::pin(read_error(response)).await)
        }
    }

    /// Posts one serialized message. The error is `SessionLost`, which means that the server no
    /// longer recognizes the `Mcp-Session-Id`, only if a ping confirms that.
    pub async fn post_frame(
        &self,
        frame: Vec<u8>,
        headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
    ) -> Result<Response, Error> {
        let headers = headers.into_iter().chain([build_json_content_type()]);
        let result = self.send_request(Method::POST, Some(frame), headers).await;

        // A tool that has run and failed can produce the same status as a lost session.
        // `SessionLost` tells the caller that a retry is safe, so it must not be returned for such
        // a call.
        if self.indicates_lost_session(&result) {
            let ping = Box::pin(self.send_request(
                Method::POST,
                Some(PING_FRAME.into()),
                [build_json_content_type()],
            ));
            if self.indicates_lost_session(&ping.await) {
                return Err(Error::SessionLost);
            }
        }
        result
    }

    /// Requests an event stream with GET, resuming after `last_event_id` if there is one.
    pub async fn get_event_stream(&self, last_event_id: Option<&str>) -> Result<Response, Error> {
        let resume_header = last_event_id
            .and_then(|id| id.parse().ok())
            .map(|value| (HeaderName::from_static("last-event-id"), value));
        let headers = [(ACCEPT, HeaderValue::from_static(EVENT_STREAM_TYPE))]
            .into_iter()
            .chain(resume_header);

        let response = self.send_request(Method::GET, None, headers).await?;
        if !is_event_stream(&response) {
            return Err(Error::Protocol(
                "its response is not an event stream".into(),
            ));
        }
        Ok(response)
    }

    /// The protocol specifies 404 for an unknown session. Many servers use 400 instead, and only
    /// their text distinguishes it from other errors.
    fn indicates_lost_session(&self, result: &Result<Response, Error>) -> bool {
        let Err(error) = result else {
            return false;
        };
        if !self.has_session() {
            return false;
        }
        match error.status() {
            Some(StatusCode::NOT_FOUND) => true,
            Some(StatusCode::BAD_REQUEST) => {
                let message = error.to_string().to_lowercase();
                message.contains("session") || message.contains("not initialized")
            }
            _ => false,
        }
    }
}

fn build_json_content_type() -> (HeaderName, HeaderValue) {
    (CONTENT_TYPE, HeaderValue::from_static("application/json"))
}

/// Returns an HTTP client that can request `url`.
///
/// All callers share one client, because loading the trusted certificates is slow.
pub fn get_shared_client(url: &Url) -> Result<Client, Error> {
    static CLIENT: OnceLock<Client> = OnceLock::new();

    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    match create_client_builder().build() {
        Ok(client) => Ok(CLIENT.get_or_init(|| client).clone()),
        // A minimal container image has no certificates, and plain HTTP needs none.
        Err(_) if url.scheme() == "http" => {
            Ok(create_client_builder().tls_certs_only([]).build()?)
        }
        Err(error) => Err(error.into()),
    }
}

fn create_client_builder() -> ClientBuilder {
    // The configured headers must never reach another origin, and a POST must stay a POST.
    let redirect_policy = redirect::Policy::custom(|attempt| {
        let is_same_origin = attempt
            .previous()
            .iter()
            .all(|url| url.origin() == attempt.url().origin());
        let keeps_method = matches!(
            attempt.status(),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
        );
        if is_same_origin && keeps_method && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    Client::builder()
        .redirect(redirect_policy)
        .referer(false)
        .user_agent(concat!("toolkeel/", env!("CARGO_PKG_VERSION")))
}

/// Returns whether the content type of `response` is `text/event-stream`.
pub(super) fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE);
    content_type
        .and_then(|value| value.as_bytes().get(..EVENT_STREAM_TYPE.len()))
        .is_some_and(|prefix| prefix.eq_ignore_ascii_case(EVENT_STREAM_TYPE.as_bytes()))
}

/// Reads the body of `response`, up to `MAX_MESSAGE_BYTES`.
pub(super) async fn read_body(mut response: Response) -> Result<Bytes, Error> {
    let content_length = response.content_length();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        // A body that arrives in one chunk is not copied.
        if body.is_empty() && content_length == Some(chunk.len() as u64) {
            return Ok(chunk);
        }
        body.extend_from_slice(&chunk);
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(Error::message_too_large());
        }
    }
    Ok(body.into())
}

/// Converts a response with a status other than 2xx into an error.
async fn read_error(response: Response) -> Error {
    let status = response.status();
    if status.is_redirection()
        && let Some(location) = response.headers().get(LOCATION)
        && let Ok(location) = location.to_str()
    {
        return Error::Status {
            status,
            body: format!("it has moved to {location}"),
        };
    }

    let challenge = join_challenges(response.headers());
    let body = read_body(response).await.unwrap_or_default();
    parse_error(status, challenge, &body)
}

/// Returns all `WWW-Authenticate` headers as one value.
fn join_challenges(headers: &HeaderMap) -> Option<String> {
    let challenges: Vec<_> = headers
        .get_all(WWW_AUTHENTICATE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .collect();
    let joined = challenges.join(", ");
    (!joined.is_empty()).then_some(joined)
}

fn parse_error(status: StatusCode, challenge: Option<String>, body: &[u8]) -> Error {
    let is_unauthorized = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    let is_web_page = body.len() > MAX_ERROR_BODY_BYTES || body.starts_with(b"<");
    let reason = match Message::parse(body).pop() {
        Some(Message::Response {
            result: Err(error), ..
        }) => {
            if !is_unauthorized {
                return Error::Rpc {
                    method: "",
                    error: error.into(),
                    status: Some(status),
                };
            }
            error.message
        }
        _ if is_web_page => String::new(),
        _ => String::from_utf8_lossy(body).trim().to_owned(),
    };

    let error = Error::Status {
        status,
        body: reason,
    };
    if is_unauthorized {
        Error::Unauthorized {
            cause: Box::new(error),
            challenge,
        }
    } else {
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RPC_ERROR: &[u8] = br#"{"jsonrpc":"2.0","id":1,"error":{"code":-1,"message":"denied"}}"#;

    #[test]
    fn parse_error_keeps_a_json_rpc_error_and_its_status() {
        let error = parse_error(StatusCode::BAD_REQUEST, None, RPC_ERROR);
        assert_eq!(error.rpc_code(), Some(-1));
        assert_eq!(error.status(), Some(StatusCode::BAD_REQUEST));
    }

    #[test]
    fn parse_error_reports_a_json_rpc_error_with_status_401_as_unauthorized() {
        let error = parse_error(
            StatusCode::UNAUTHORIZED,
            Some("Bearer".to_owned()),
            RPC_ERROR,
        );
        assert!(matches!(
            error,
            Error::Unauthorized {
                challenge: Some(_),
                ..
            }
        ));
        assert!(error.to_string().ends_with("HTTP 401 Unauthorized: denied"));
    }

    #[test]
    fn parse_error_omits_an_html_body() {
        let error = parse_error(StatusCode::BAD_GATEWAY, None, b"<html></html>");
        assert!(error.to_string().ends_with("HTTP 502 Bad Gateway"));
    }
}
