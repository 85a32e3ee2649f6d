//! Builds HTTP responses with the dashboard's security headers.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use serde::Serialize;
use serde_json::{Value, json};
use toolkeel_report::escape::to_pretty_json;

use crate::layout::render_error_page;

/// The content type of pages.
pub(crate) const HTML: &str = "text/html; charset=utf-8";
/// The content type of health checks and plain errors.
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";
/// The content type of the API.
pub(crate) const JSON: &str = "application/json";
/// The version of the API's documents.
const API_FORMAT: u32 = 1;
/// Even if some text were not escaped, it could neither run a script nor load anything.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
    img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A document of the JSON API: the format version, followed by the fields of `body`.
#[derive(Serialize)]
struct ApiDocument<'a, Body> {
    format: u32,
    #[serde(flatten)]
    body: &'a Body,
}

#[derive(Serialize)]
struct ErrorBody<'a> {
    error: &'a str,
}

/// Converts `body` to a document of the JSON API.
pub(crate) fn to_api_document(body: &impl Serialize) -> Value {
    json!(ApiDocument {
        format: API_FORMAT,
        body
    })
}

/// The format in which a request is answered, which follows from its path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ResponseFormat {
    /// A page of the dashboard.
    Html,
    /// A document of the API.
    Json,
    /// Plain text.
    Text,
}

impl ResponseFormat {
    /// Builds an error response in this format.
    pub fn build_error(self, status: StatusCode, message: &str) -> Response<Bytes> {
        match self {
            Self::Html => {
                let page = render_error_page(status.canonical_reason().unwrap_or(""), message);
                build_response(status, HTML, page.into_string())
            }
            Self::Json => {
                let document = to_api_document(&ErrorBody { error: message });
                build_response(status, JSON, to_pretty_json(&document))
            }
            Self::Text => build_response(status, TEXT, format!("{message}\n")),
        }
    }
}

/// Builds a response that browsers neither cache, embed nor interpret as another content type.
pub(crate) fn build_response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response = with_header(response, name, value);
    }
    response
}

/// Returns `response` with one more header.
pub(crate) fn with_header(
    mut response: Response<Bytes>,
    name: HeaderName,
    value: &'static str,
) -> Response<Bytes> {
    response
        .headers_mut()
        .append(name, HeaderValue::from_static(value));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_document_starts_with_the_format_version() {
        let document = to_api_document(&ErrorBody { error: "text" });
        assert_eq!(document.to_string(), r#"{"format":1,"error":"text"}"#);
    }

    #[test]
    fn error_response_has_the_content_security_policy() {
        let response = ResponseFormat::Text.build_error(StatusCode::NOT_FOUND, "text");
        let expected = concat!(
            "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; ",
            "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
        );
        assert_eq!(
            response.headers()[header::CONTENT_SECURITY_POLICY],
            expected
        );
    }
}
