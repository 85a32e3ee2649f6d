//! Fetches the catalog of a server over a short-lived connection that toolkeel opens on its own
//! behalf, and not for an MCP client.
//!
//! A *catalog* is everything that a server lists: its tools, prompts, resource templates and
//! instructions.
//!
//! The *endpoint* is the server's command or URL, and `mode` selects the handshake to try first.

use std::{rc::Rc, time::Duration};

use serde_json::{Value, json};
use tokio::time::timeout_at;
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_protocol::message::{METHOD_NOT_FOUND, Message, RpcError, RpcResult};

use crate::{
    ClientOptions, Connection, Endpoint, Error, ErrorWithOutput, HandshakeMode, OptionalCallResult,
};

/// Starts or contacts a server, reads its catalog, makes `calls`, and closes the connection.
///
/// Each of `calls` is a tool name and its arguments. `timeout` applies to each start of the server,
/// including the catalog read, and to each call.
pub async fn fetch_catalog(
    endpoint: &Endpoint,
    mode: HandshakeMode,
    timeout: Duration,
    calls: &[(String, Value)],
) -> Result<(Value, Vec<OptionalCallResult>), ErrorWithOutput> {
    let connection = Connection::open(endpoint, mode, timeout, &ClientOptions::default()).await?;
    // A server may wait for the response to its own request, such as `roots/list`, before it lists
    // its tools.
    let _responder = AbortOnDropHandle::spawn(respond_with_defaults(Rc::clone(&connection)));
    let catalog = timeout_at(connection.started_at() + timeout, connection.read_catalog())
        .await
        .unwrap_or(Err(Error::Timeout(timeout)));

    let mut results = Vec::new();
    if let Ok(catalog) = &catalog {
        for (name, arguments) in calls {
            results.push(
                connection
                    .call_tool_if_listed(catalog, name, arguments, timeout)
                    .await,
            );
        }
    }

    let output = connection.close().await;
    match catalog {
        Ok(catalog) => Ok((catalog, results)),
        Err(error) => Err(ErrorWithOutput { error, output }),
    }
}

/// Returns the response to a server request with `method` when there is no user or model to ask.
pub fn build_default_response(method: &str) -> RpcResult {
    match method {
        "roots/list" => Ok(json!({"roots": []}).to_string()),
        "elicitation/create" => Ok(json!({"action": "cancel"}).to_string()),
        _ => Err(RpcError::new(
            METHOD_NOT_FOUND,
            "toolkeel has no model to handle this request",
        )),
    }
}

/// Responds to each server request with [`build_default_response`] until the connection closes.
pub async fn respond_with_defaults(connection: Rc<Connection>) {
    while let Some(message) = connection.receive_unsolicited().await {
        if let Message::Request(request) = message {
            connection
                .send_response(&request.id, &build_default_response(&request.method))
                .await;
        }
    }
}
