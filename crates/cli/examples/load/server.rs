//! An MCP server that returns precomputed results, so that it adds almost no latency of its own.

use std::io::{self, BufRead, Write};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use toolkeel_protocol::RawObject;

use crate::Result;

/// The tools that can be called. Any others only make the catalog larger.
const CALLABLE_TOOLS: [&str; 4] = ["small", "sse", "rows", "text"];
/// The counts that make the results of `rows` and `text` about 1 MB each, since a row is about 46
/// bytes of JSON and a line is 43.
const LARGE_ROW_COUNT: usize = 23_000;
const LARGE_LINE_COUNT: usize = 24_000;

/// The server, which is shared by all connections.
pub struct Server {
    /// The serialized result for each tool name or method.
    results: Vec<(&'static str, String)>,
}

impl Server {
    /// Builds a server with `tool_count` tools. `generation` is `legacy` for MCP 2025-11-25, or
    /// `modern` for MCP 2026-07-28. The server is leaked, so that connection tasks can borrow it.
    pub fn new(generation: &str, tool_count: usize) -> &'static Self {
        let version = if generation == "modern" {
            "2026-07-28"
        } else {
            "2025-11-25"
        };
        // One result answers both handshakes: `initialize` reads `protocolVersion`, and
        // `server/discover` reads `supportedVersions`.
        let server_info = json!({
            "protocolVersion": "2025-11-25",
            "supportedVersions": [version],
            "capabilities": {"tools": {}},
        });
        let text = "A line of some file, as it might be read.\n".repeat(LARGE_LINE_COUNT);

        let results = [
            ("small", build_rows_result(1)),
            ("sse", build_rows_result(1)),
            ("rows", build_rows_result(LARGE_ROW_COUNT)),
            ("text", json!({"content": [{"type": "text", "text": text}]})),
            ("tools/list", json!({"tools": build_tools(tool_count)})),
            ("initialize", server_info.clone()),
            ("server/discover", server_info),
        ];
        let results = results
            .map(|(name, result)| (name, result.to_string()))
            .into();
        Box::leak(Box::new(Self { results }))
    }

    /// Returns the name of the requested tool or method, and the response. A notification and an
    /// unknown name get no response.
    fn build_response(&self, message: &[u8]) -> Option<(&str, String)> {
        // `RawObject` returns each member as unparsed JSON text, so a string still has its quotes.
        let message = RawObject::parse(str::from_utf8(message).ok()?)?;
        let params = message
            .get("params")
            .and_then(RawObject::parse)
            .unwrap_or_default();
        let requested_name = params
            .get("name")
            .or(message.get("method"))?
            .trim_matches('"');
        let (name, result) = self
            .results
            .iter()
            .find(|(name, _)| *name == requested_name)?;
        let id = message.get("id")?;
        Some((
            name,
            format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n"),
        ))
    }

    /// Serves on the standard streams until standard input closes.
    pub fn serve_stdio(&self) -> Result<()> {
        for line in io::stdin().lock().split(b'\n') {
            if let Some((_, response)) = self.build_response(&line?) {
                io::stdout().write_all(response.as_bytes())?;
            }
        }
        Ok(())
    }

    /// Prints the number of a free loopback port, and serves on it.
    pub async fn serve_http(&'static self) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?.port());
        loop {
            let (socket, _) = listener.accept().await?;
            tokio::spawn(self.serve_connection(socket));
        }
    }

    async fn serve_connection(&self, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut socket = BufReader::new(socket);
        loop {
            let mut request = vec![0; read_http_head(&mut socket).await?.unwrap_or(0)];
            socket.read_exact(&mut request).await?;

            let (status, content_type, body) = match self.build_response(&request) {
                Some(("sse", response)) => (
                    "200 OK",
                    "text/event-stream",
                    format!("event: message\ndata: {response}\n"),
                ),
                Some((_, response)) => ("200 OK", "application/json", response),
                None => ("202 Accepted", "text/plain", String::new()),
            };
            let response = format!(
                "HTTP/1.1 {status}\r\ncontent-type: {content_type}\r\n\
                 content-length: {}\r\n\r\n{body}",
                body.len()
            );
            socket.write_all(response.as_bytes()).await?;
        }
    }
}

fn build_tools(tool_count: usize) -> Vec<Value> {
    let input_schema = json!({
        "type": "object",
        "properties": {
            "query": {"type": "string", "minLength": 1},
            "state": {"enum": ["open", "closed"]},
            "limit": {"type": "integer", "maximum": 100, "default": 10},
        },
        "required": ["query"],
    });
    let row_schema = json!({
        "properties": {"id": {"type": "integer"}, "title": {"type": "string"}},
        "required": ["id"],
    });
    let output_schema = json!({"type": "object", "properties": {"rows": {"items": row_schema}}});

    let filler_names = (CALLABLE_TOOLS.len()..tool_count).map(|index| format!("tool_{index}"));
    let names = CALLABLE_TOOLS
        .map(String::from)
        .into_iter()
        .chain(filler_names);
    names
        .map(|name| {
            json!({
                "name": name,
                "description": "Finds tickets. ".repeat(20),
                "inputSchema": input_schema,
                "outputSchema": (name != "text").then_some(&output_schema),
            })
        })
        .collect()
}

fn build_rows_result(row_count: usize) -> Value {
    let rows: Value = (0..row_count)
        .map(|id| json!({"id": id, "title": "The printer is on fire"}))
        .collect();
    json!({"content": [{"type": "text", "text": "Found."}], "structuredContent": {"rows": rows}})
}

/// Reads the start line and the headers of an HTTP message, and returns its `Content-Length`.
pub async fn read_http_head(socket: &mut BufReader<TcpStream>) -> io::Result<Option<usize>> {
    let mut line = String::new();
    let mut content_length = None;
    while line != "\r\n" {
        line.clear();
        if socket.read_line(&mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some((name, value)) = line.split_once(':')
            && name.eq_ignore_ascii_case("content-length")
        {
            content_length = content_length.or(value.trim().parse().ok());
        }
    }
    Ok(content_length)
}
