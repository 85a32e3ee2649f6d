//! A minimal HTTP client for servers on loopback.
//!
//! It formats requests itself, so that tests control every header. It speaks HTTP/1.0, so that
//! responses are never chunked.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use super::CallResponse;

/// The maximum time that one read from a connection may block.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// Formats the header line that authenticates with `api_key`.
pub fn format_bearer_header(api_key: &str) -> String {
    format!("authorization: Bearer {api_key}")
}

/// Formats a request. `headers` are whole lines. They precede the default `host`, and the gateway
/// uses the first header of each name.
pub fn format_http_request(method: &str, path: &str, headers: &[String], body: &str) -> String {
    let mut head_lines = vec![format!("{method} {path} HTTP/1.0")];
    head_lines.extend_from_slice(headers);
    head_lines.push("host: localhost".to_owned());
    head_lines.push(format!("content-length: {}", body.len()));
    format!("{}\r\n\r\n{body}", head_lines.join("\r\n"))
}

/// Sends a request to the loopback `port`, and returns the connection without reading the response.
pub fn open_http_request(
    port: u16,
    method: &str,
    path: &str,
    headers: &[String],
    body: &str,
) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
    let request = format_http_request(method, path, headers, body);
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// A complete HTTP response.
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// The status line and the header lines.
    pub head: String,
    /// The body, which is JSON, an event stream or a page.
    pub body: String,
}

impl HttpResponse {
    /// Reads until the server closes `stream`.
    pub fn read_from(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Self {
            status,
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }

    /// Parses the last JSON-RPC message of the body, which is JSON or an event stream.
    #[track_caller]
    pub fn parse_last_message(&self) -> CallResponse {
        let last_line = self.body.trim().lines().last().unwrap();
        CallResponse::new(serde_json::from_str(last_line.trim_prefix("data: ")).unwrap())
    }
}

/// Reads `stream` up to the end of the first occurrence of `phrase`, and returns what it has read.
#[track_caller]
pub fn read_until(mut stream: &TcpStream, phrase: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(phrase.as_bytes()) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        bytes.extend(byte);
    }
    String::from_utf8(bytes).unwrap()
}
