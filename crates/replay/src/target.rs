//! A connection to one of the two compared servers.
//!
//! They are the current server and its next release. A server's *catalog* is what it lists,
//! including the definitions of its tools.
//!
//! The comparison sends the same test calls to both. An *endpoint* is a command or a URL, and the
//! *filter* has the project's settings for the catalog, including its tool policies.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::time::timeout;
use toolkeel_contract::{Catalog, CatalogFilter, Section};
use toolkeel_mcp::{
    ClientOptions, Connection, Endpoint, Error, ErrorWithOutput, HandshakeMode, OutgoingRequest,
    build_default_response, respond_with_defaults,
};
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_policy::headers::build_parameter_headers;
use toolkeel_protocol::{
    CallParams,
    message::{Message, RpcError},
};

/// A server under test, with its catalog.
pub struct TargetServer {
    /// How to start or reach the server.
    pub(crate) endpoint: Endpoint,
    /// The catalog that the server had when it was first connected.
    pub catalog: Catalog,
    startup_timeout: Duration,
    open_connection: RefCell<Option<OpenConnection>>,
}

/// How a server answered a tool call.
pub(crate) enum CallResponse {
    /// The JSON text of a result, which may be a tool error.
    Result(String),
    /// A JSON-RPC error.
    Error(RpcError),
    /// The server requested input from the user during the call.
    InputRequired,
    /// The call was cancelled after its timeout.
    TimedOut,
    /// The connection or the transport failed.
    Failed(Error),
}

/// A response with the time that it took.
pub(crate) struct TimedResponse {
    /// How the server answered.
    pub response: CallResponse,
    /// The duration of the call, without the time to connect.
    pub latency: Duration,
}

struct OpenConnection {
    connection: Rc<Connection>,
    /// The task that answers the server's requests that belong to no call.
    _responder: AbortOnDropHandle,
}

impl OpenConnection {
    async fn open(endpoint: &Endpoint, startup_timeout: Duration) -> Result<Self, ErrorWithOutput> {
        let options = ClientOptions::default();
        let connection =
            Connection::open(endpoint, HandshakeMode::Detect, startup_timeout, &options).await?;
        Ok(Self {
            _responder: AbortOnDropHandle::spawn(respond_with_defaults(Rc::clone(&connection))),
            connection,
        })
    }

    fn is_closed(&self) -> bool {
        self.connection.close_reason().is_some()
    }
}

impl TargetServer {
    /// Connects to `endpoint`, and reads its catalog through `filter`. Each of the two steps may
    /// take `startup_timeout`.
    pub async fn connect(
        endpoint: Endpoint,
        filter: &CatalogFilter,
        startup_timeout: Duration,
    ) -> Result<Self, ErrorWithOutput> {
        let open = OpenConnection::open(&endpoint, startup_timeout).await?;
        match read_catalog(&open.connection, filter, startup_timeout).await {
            Ok(catalog) => Ok(Self {
                endpoint,
                catalog: catalog.with_policies(filter),
                startup_timeout,
                open_connection: RefCell::new(Some(open)),
            }),
            Err(error) => Err(ErrorWithOutput {
                error,
                output: open.connection.close().await,
            }),
        }
    }

    /// Closes the connection, if one is open.
    pub async fn close(&self) {
        if let Some(open) = self.open_connection.take() {
            open.connection.close().await;
        }
    }

    /// Returns the same server at `endpoint`, with a separate connection that its first call opens.
    pub(crate) fn with_endpoint(&self, endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            catalog: self.catalog.clone(),
            startup_timeout: self.startup_timeout,
            open_connection: RefCell::new(None),
        }
    }

    /// Returns the same server with a separate connection, which its first call opens.
    pub(crate) fn with_separate_connection(&self) -> Self {
        self.with_endpoint(self.endpoint.clone())
    }

    /// Returns a server that has only `tool`, for a test that makes no call.
    #[cfg(test)]
    pub(crate) fn with_only_tool(tool: &Value) -> Self {
        let document = serde_json::json!({"tools": [tool]});
        Self {
            endpoint: Endpoint::Stdio(toolkeel_platform::LaunchConfig {
                command: String::new(),
                args: Vec::new(),
                env: Default::default(),
                directory: None,
                withheld_variables: Default::default(),
            }),
            catalog: Catalog::parse(document, &CatalogFilter::default()).unwrap(),
            startup_timeout: Duration::ZERO,
            open_connection: RefCell::new(None),
        }
    }

    /// Returns the catalog entry of the tool `name`.
    pub(crate) fn find_tool(&self, name: &str) -> Option<&Value> {
        self.catalog.entries(Section::Tools).get(name)
    }

    /// Returns whether a connection was opened and has been lost since.
    pub(crate) fn is_disconnected(&self) -> bool {
        self.open_connection
            .borrow()
            .as_ref()
            .is_some_and(OpenConnection::is_closed)
    }

    /// Calls the tool that `params` names, and cancels the call after `call_timeout`.
    pub(crate) async fn call_tool(
        &self,
        params: CallParams,
        call_timeout: Duration,
    ) -> TimedResponse {
        let connection = match self.ensure_connected().await {
            Ok(connection) => connection,
            Err(error) => {
                return TimedResponse {
                    response: CallResponse::Failed(error),
                    latency: Duration::ZERO,
                };
            }
        };
        // In the stateless protocol version, a tool's schema can require that some arguments are
        // repeated in HTTP headers.
        let headers = match params.name().and_then(|name| self.find_tool(name)) {
            Some(definition) if connection.is_stateless() => {
                build_parameter_headers(definition, &params)
            }
            _ => Vec::new(),
        };
        // The stateless protocol version has no handshake, and requires `_meta` in each request.
        let params = connection.add_client_meta(params.into_value());
        let request = OutgoingRequest {
            method: "tools/call",
            params: &params,
            headers: &headers,
            // The server's own requests name no call. This routes them to `send_call`.
            receives_unsolicited: true,
        };

        let started_at = Instant::now();
        let response = match timeout(call_timeout, send_call(&connection, request)).await {
            Ok(Ok(response)) => response,
            Ok(Err(Error::Rpc { error, .. })) => CallResponse::Error(*error),
            Ok(Err(error)) => CallResponse::Failed(error),
            Err(_) => CallResponse::TimedOut,
        };
        TimedResponse {
            response,
            latency: started_at.elapsed(),
        }
    }

    /// Returns the connection. A server that an earlier call has crashed is started again.
    async fn ensure_connected(&self) -> Result<Rc<Connection>, Error> {
        if let Some(open) = &*self.open_connection.borrow()
            && !open.is_closed()
        {
            return Ok(Rc::clone(&open.connection));
        }

        let open = OpenConnection::open(&self.endpoint, self.startup_timeout)
            .await
            .map_err(|failure| failure.error)?;
        let connection = Rc::clone(&open.connection);
        self.open_connection.replace(Some(open));
        Ok(connection)
    }
}

async fn read_catalog(
    connection: &Rc<Connection>,
    filter: &CatalogFilter,
    read_timeout: Duration,
) -> Result<Catalog, Error> {
    let document = timeout(read_timeout, connection.read_catalog())
        .await
        .unwrap_or(Err(Error::Timeout(read_timeout)))?;
    Catalog::parse(document, filter)
        .map_err(|cause| Error::Protocol(format!("its catalog cannot be used: {cause}")))
}

/// Sends `request` and waits for its response. Requests from the server get a default response.
async fn send_call(
    connection: &Rc<Connection>,
    request: OutgoingRequest<'_>,
) -> Result<CallResponse, Error> {
    let mut in_flight = connection.start_request(request).await?;
    let mut has_requested_input = false;
    loop {
        match in_flight.next_message().await? {
            Message::Response { .. } if has_requested_input => {
                return Ok(CallResponse::InputRequired);
            }
            Message::Response { result, .. } => {
                return Ok(result.map_or_else(CallResponse::Error, CallResponse::Result));
            }
            Message::Request(server_request) => {
                // *Elicitation* is MCP's request for input from the user. No user is present, so
                // the call's final response is not representative, and only the request is
                // reported.
                has_requested_input |= server_request.method == "elicitation/create";
                let response = build_default_response(&server_request.method);
                connection
                    .send_response(&server_request.id, &response)
                    .await;
            }
            Message::Notification(_) => {}
        }
    }
}
