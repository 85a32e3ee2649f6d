//! The errors of a connection to a server, and their classification for retries and fallbacks.

use std::{
    error::Error as StdError, io, iter, path::PathBuf, process::ExitStatus, sync::Arc,
    time::Duration,
};

use reqwest::StatusCode;
use tokio_rustls::rustls::Error as TlsError;
use toolkeel_protocol::message::{MAX_MESSAGE_BYTES, RpcError};

/// The HTTP statuses with which a server rejects a request before any handler runs. Others, such as
/// 400, 409 and 422, can come from a handler that has already run.
const STATUSES_BEFORE_HANDLER: [u16; 12] =
    [401, 403, 404, 405, 406, 407, 411, 413, 414, 415, 429, 431];
/// The HTTP statuses of a temporary condition: a timeout, a rate limit, or an unavailable backend.
const TRANSIENT_STATUSES: [u16; 5] = [408, 429, 502, 503, 504];

/// A failure to start, reach or communicate with a server.
///
/// One failure can end many requests, so the type is `Clone` and shares its sources. Each message
/// already includes the text of its source.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The process of a stdio server could not be started.
    #[error("cannot start `{command}`: {source}")]
    Spawn {
        /// The program that was to be started.
        command: String,
        /// The error of the operating system.
        source: Arc<io::Error>,
    },
    /// The working directory of a stdio server does not exist.
    #[error("its working directory {} does not exist", .0.display())]
    NoDirectory(PathBuf),
    /// The server's process exited, with this status if it is available, or the connection closed.
    #[error("the server exited before it responded{}", format_exit_status(*.0))]
    Exited(Option<ExitStatus>),
    /// The server did not respond within this timeout.
    #[error("the server timed out after {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    /// An HTTP request failed, and the server may have received it.
    #[error("cannot reach the server: {}", format_root_cause(.0))]
    Network(#[source] Arc<reqwest::Error>),
    /// No HTTP connection could be established, so the request was not sent.
    #[error("cannot reach the server: {}", format_root_cause(.0))]
    Connect(#[source] Arc<reqwest::Error>),
    /// The server closed an event stream that should have stayed open.
    #[error("cannot reach the server: it closed its event stream")]
    StreamClosed,
    /// The server no longer recognizes the `Mcp-Session-Id` of the connection.
    #[error("the server has ended the session")]
    SessionLost,
    /// The configured header with this name has an invalid name or value.
    #[error("the header `{0}` has a character that HTTP does not allow")]
    InvalidHeader(String),
    /// The server responded with an HTTP error status and no JSON-RPC error.
    #[error("the server responded with HTTP {status}{}{body}", if body.is_empty() { "" } else { ": " })]
    Status {
        /// The status of the response.
        status: StatusCode,
        /// The reason that the response gives, which may be empty.
        body: String,
    },
    /// The server responded with HTTP 401 or 403.
    #[error("{cause}")]
    Unauthorized {
        /// The status and the reason of the response.
        #[source]
        cause: Box<Error>,
        /// The `WWW-Authenticate` headers of the response, joined with commas.
        challenge: Option<String>,
    },
    /// The body of a successful HTTP response is not a JSON-RPC response.
    #[error("the response from the URL is not JSON-RPC")]
    NotJsonRpc,
    /// The server responded with a JSON-RPC error.
    #[error("the server answered `{method}` with error {}: {}", error.code, error.message)]
    Rpc {
        /// The method of the request. It is empty unless toolkeel itself made the request.
        method: &'static str,
        /// The `error` member of the response.
        error: Box<RpcError>,
        /// The HTTP status of the response, if that was an error too.
        status: Option<StatusCode>,
    },
    /// The server violated the protocol in the way that the text describes.
    #[error("the server violates the MCP specification: {0}")]
    Protocol(String),
    /// The list method with this name returned the same pagination cursor twice.
    #[error("`{0}` is in a cursor loop: it gave the same `nextCursor` twice")]
    CursorLoop(&'static str),
    /// The server's lists changed during every attempt to read them.
    #[error("the server's lists kept changing while they were read")]
    CatalogUnstable,
    /// The server exceeded the limit that the text describes.
    #[error("the server exceeded the limit of {0}")]
    LimitExceeded(String),
}

impl Error {
    /// Returns the error for a message that is larger than `MAX_MESSAGE_BYTES`.
    pub(crate) fn message_too_large() -> Self {
        Self::LimitExceeded(format!("{} MiB for one message", MAX_MESSAGE_BYTES >> 20))
    }

    /// Returns the error for a response that cannot be parsed.
    pub(crate) fn from_malformed_response(parse_error: serde_json::Error) -> Self {
        Self::Protocol(format!("a reply is not valid JSON-RPC: {parse_error}"))
    }

    /// Returns advice on how the user can resolve the error.
    pub fn help(&self) -> &'static str {
        match self {
            // A space or `=` suggests that `command` holds a whole shell command line.
            Self::Spawn { command, .. } if command.contains([' ', '=']) => {
                "give only the program as `command`, with its arguments in `args` and its \
                 variables in `env`"
            }
            Self::Spawn { .. } => "install it, or correct the server's `command`",
            Self::NoDirectory(_) => "correct the server's `cwd`",
            Self::Connect(error) if is_certificate_error(error) => {
                "if you trust its issuer, name a PEM file with that certificate in SSL_CERT_FILE"
            }
            Self::Exited(_) => {
                "run the server's command yourself to see why, and correct its `args` or `env`"
            }
            Self::Timeout(_) => {
                "allow more time with `--timeout`, or with the server's `startup_timeout`"
            }
            Self::Network(_) | Self::Connect(_) | Self::StreamClosed => {
                "make sure that the server is up, and check its `url` and the proxy variables"
            }
            Self::InvalidHeader(_) => "correct the server's `headers`",
            Self::Unauthorized { .. } => "put valid credentials in the server's `headers`",
            Self::Status { .. } | Self::NotJsonRpc => {
                "check the server's `url`, and that the server is healthy"
            }
            Self::SessionLost
            | Self::Rpc { .. }
            | Self::Protocol(_)
            | Self::CursorLoop(_)
            | Self::CatalogUnstable
            | Self::LimitExceeded(_) => {
                "report this to the server's authors, or go back to a release that worked"
            }
        }
    }

    /// Returns the HTTP error status with which the server responded, if any.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Unauthorized { cause, .. } => cause.status(),
            Self::Status { status, .. } => Some(*status),
            Self::Rpc { status, .. } => *status,
            _ => None,
        }
    }

    /// Returns whether the server is certain not to have executed the request.
    ///
    /// Only then can a call with side effects be retried without the risk of running twice.
    pub fn is_not_executed(&self) -> bool {
        matches!(
            self,
            Self::Connect(_) | Self::SessionLost | Self::InvalidHeader(_)
        ) || self.has_status_in(&STATUSES_BEFORE_HANDLER)
    }

    /// Returns the JSON-RPC error code with which the server responded, if any.
    pub(crate) fn rpc_code(&self) -> Option<i64> {
        match self {
            Self::Rpc { error, .. } => Some(error.code),
            _ => None,
        }
    }

    /// Returns whether the HTTP status indicates a temporary condition, such as overload.
    pub(crate) fn is_transient(&self) -> bool {
        self.has_status_in(&TRANSIENT_STATUSES)
    }

    /// Returns whether the server is reachable but did not accept the request, so that another kind
    /// of handshake may succeed.
    pub(crate) fn is_rejection(&self) -> bool {
        matches!(
            self,
            Self::Status { .. } | Self::Rpc { .. } | Self::NotJsonRpc | Self::Protocol(_)
        )
    }

    /// Returns whether the server responded with one of the HTTP `statuses`.
    pub(crate) fn has_status_in(&self, statuses: &[u16]) -> bool {
        self.status()
            .is_some_and(|status| statuses.contains(&status.as_u16()))
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        // The URL may hold a credential.
        let error = Arc::new(error.without_url());
        if error.is_connect() {
            Self::Connect(error)
        } else {
            Self::Network(error)
        }
    }
}

fn format_exit_status(status: Option<ExitStatus>) -> String {
    status
        .map(|status| format!(" ({status})"))
        .unwrap_or_default()
}

/// Returns the message of the innermost source. The outer errors say only that a request failed.
fn format_root_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn StdError = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

/// Returns whether the TLS handshake failed because the server's certificate was not accepted.
fn is_certificate_error(error: &reqwest::Error) -> bool {
    let outermost: &(dyn StdError + 'static) = error;
    let causes = iter::successors(Some(outermost), |&cause| {
        // `io::Error::source` skips the wrapped error, which is the one to inspect.
        match cause
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
        {
            Some(wrapped) => Some(wrapped),
            None => cause.source(),
        }
    });
    causes
        .filter_map(|cause| cause.downcast_ref())
        .any(|tls_error| {
            matches!(
                tls_error,
                TlsError::InvalidCertificate(_)
                    | TlsError::NoCertificatesPresented
                    | TlsError::InvalidCertRevocationList(_)
            )
        })
}

/// An error together with the last lines that the server printed. Secrets are masked in neither.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct ErrorWithOutput {
    /// The error that ended the connection.
    #[source]
    pub error: Error,
    /// The tail of the output of a stdio server. It is empty for an HTTP server.
    pub output: String,
}

impl From<Error> for ErrorWithOutput {
    fn from(error: Error) -> Self {
        Self {
            error,
            output: String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::net::TcpListener;
    use tokio_rustls::{
        TlsAcceptor,
        rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer},
    };

    use super::*;

    fn build_status_error(status: u16) -> Error {
        Error::Status {
            status: StatusCode::from_u16(status).unwrap(),
            body: String::new(),
        }
    }

    /// Sends an HTTPS request to `listener` with a client that trusts no certificate.
    async fn get_request_error(listener: &TcpListener) -> Error {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let url = format!("https://{}/?key=secret", listener.local_addr().unwrap());
        client.get(url).send().await.unwrap_err().into()
    }

    #[test]
    fn rate_limited_request_is_not_executed() {
        assert!(build_status_error(429).is_not_executed());
    }

    #[test]
    fn request_with_status_400_or_502_may_have_been_executed() {
        assert!(!build_status_error(400).is_not_executed());
        assert!(!build_status_error(502).is_not_executed());
    }

    #[tokio::test]
    async fn untrusted_certificate_gets_help_about_ssl_cert_file() {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into())
            .unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let server = async {
            let (stream, _) = listener.accept().await.unwrap();
            let _ = TlsAcceptor::from(Arc::new(config)).accept(stream).await;
        };

        let (error, ()) = tokio::join!(get_request_error(&listener), server);

        assert_eq!(
            error.to_string(),
            "cannot reach the server: invalid peer certificate: UnknownIssuer"
        );
        assert!(error.help().contains("SSL_CERT_FILE"));
    }

    #[tokio::test]
    async fn closed_connection_keeps_its_source_without_the_url() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let server = async { drop(listener.accept().await) };

        let (error, ()) = tokio::join!(get_request_error(&listener), server);

        assert!(error.source().is_some());
        assert!(!format!("{error:?}").contains("secret"));
        assert!(error.help().starts_with("make sure that the server is up"));
    }
}
