//! A minimal loopback HTTP server that receives the browser's redirect after a login.

use std::{collections::HashMap, io, net::Ipv4Addr};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

const MAX_REQUEST_BYTES: u64 = 64 << 10;

/// The decoded parameters of a URL query.
pub(super) type QueryParameters = HashMap<String, String>;

/// Decodes `query`, which has no leading `?`.
pub(super) fn parse_query(query: &str) -> QueryParameters {
    url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

/// The listener behind the redirect URI of one login.
pub(super) struct CallbackServer {
    listener: TcpListener,
    /// The URI to which the authorization server must redirect the browser.
    pub redirect_uri: String,
}

impl CallbackServer {
    /// Listens on the loopback `port`, or on any free port if it is 0.
    pub async fn bind(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let redirect_uri = format!("http://{}/callback", listener.local_addr()?);
        Ok(Self {
            listener,
            redirect_uri,
        })
    }

    /// Waits for a request whose `state` parameter is `expected_state`, and returns its parameters.
    ///
    /// Connections are served concurrently, because browsers also open idle connections and any
    /// local process can connect.
    pub async fn wait_for_redirect(&self, expected_state: &str) -> QueryParameters {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accept_result = self.listener.accept() => {
                    if let Ok((stream, _)) = accept_result {
                        connections.push(serve_connection(stream, expected_state));
                    }
                }
                Some(result) = connections.next() => {
                    if let Some(parameters) = result {
                        return parameters;
                    }
                }
            }
        }
    }
}

/// Responds to one request, and returns its parameters if it is the expected redirect.
async fn serve_connection(mut stream: TcpStream, expected_state: &str) -> Option<QueryParameters> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request_line = lines.next_line().await.ok()??;
    // Closing a socket with unread headers resets it, and the browser could lose the response.
    while !lines.next_line().await.ok()??.is_empty() {}

    let parameters = parse_redirect(&request_line, expected_state);
    let (status, body) = if parameters.is_some() {
        (
            "200 OK",
            "toolkeel received the authorization response. Close this page, and go back to the \
             terminal.",
        )
    } else {
        (
            "404 Not Found",
            "This is not the login that toolkeel is waiting for.",
        )
    };
    let response = format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: text/plain\r\n\
         Content-Length: {}\r\n\
         Connection: close\r\n\
         \r\n\
         {body}",
        body.len()
    );
    let _ = stream.write_all(response.as_bytes()).await;
    parameters
}

/// Returns the query of `request_line` if it requests the callback path with `expected_state`.
fn parse_redirect(request_line: &str, expected_state: &str) -> Option<QueryParameters> {
    let query = request_line
        .strip_prefix("GET /callback?")?
        .split(' ')
        .next()?;
    let parameters = parse_query(query);
    (parameters.get("state")? == expected_state).then_some(parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST_LINE: &str = "GET /callback?code=a%2Fb&state=abc HTTP/1.1";

    #[test]
    fn parse_redirect_decodes_the_parameters_for_the_expected_state() {
        assert_eq!(parse_redirect(REQUEST_LINE, "abc").unwrap()["code"], "a/b");
    }

    #[test]
    fn parse_redirect_rejects_another_state() {
        assert_eq!(parse_redirect(REQUEST_LINE, "xyz"), None);
    }
}
