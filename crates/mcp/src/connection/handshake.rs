//! Opens a connection in whichever protocol generation the server supports.
//!
//! A *generation* is either *legacy* (MCP up to 2025-11-25) or *modern* (MCP from 2026-07-28). The
//! handshake first sends the *probe*, a `server/discover` request that only a modern server
//! accepts, and falls back to the legacy `initialize`. A *rejection* is an HTTP error other than
//! 401 and 403, a JSON-RPC error, or an invalid response. An error that the table does not list
//! fails the handshake.
//!
//! | Step | Result | Next step |
//! |---|---|---|
//! | Start | The mode is legacy, or the endpoint is SSE | Initialize |
//! | Start | Otherwise | Probe |
//! | Probe | Success | Ready |
//! | Probe | The server exits | Restart in legacy mode |
//! | Probe | A rejection that is not transient, or a timeout | Initialize |
//! | Initialize | Success, after a late response to the probe | Restart in modern mode |
//! | Initialize | Success | Ready |
//! | Initialize | The server exits after a probe | Restart in legacy mode |
//! | Initialize | A rejection | Fall back |
//! | Fall back | The server may be modern, and another probe succeeds | Ready |
//! | Fall back | The rejection is HTTP 400, 404 or 405, and an SSE stream opens | Initialize over HTTP+SSE |
//!
//! In the code, `Error::is_rejection` tests for a rejection, and `saw_late_discovery` means that
//! the probe succeeded after its timeout. The server *may be modern* if it was not probed,
//! responded late, or rejected `initialize` with `UNSUPPORTED_VERSION`.

use std::{rc::Rc, time::Duration};

use serde_json::{Map, Value, json};
use tokio::time::{timeout, timeout_at};
use toolkeel_protocol::{
    message::{METHOD_NOT_FOUND, UNSUPPORTED_VERSION},
    protocol_version::{
        LEGACY_VERSIONS, MODERN_VERSION, SERVER_KEY, build_client_info, build_full_capabilities,
        supports_modern_version,
    },
};

use super::{Connection, request::parse_complete_result};
use crate::{ClientOptions, Endpoint, Error, ErrorWithOutput};

/// The timeout for probing a stdio server of unknown generation. Some legacy servers never respond
/// to a method that they do not implement.
const STDIO_PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The second attempt knows the generation, so only an inconsistent server needs a third.
const MAX_ATTEMPTS: usize = 3;
/// The HTTP statuses with which a server that supports only HTTP+SSE rejects a POST.
const SSE_FALLBACK_STATUSES: [u16; 3] = [400, 404, 405];

/// The protocol generation to try first.
///
/// A server's catalog may differ by generation, so callers pass the one that they used before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandshakeMode {
    /// The generation is unknown: probe first, with a short timeout for a stdio server.
    Detect,
    /// Start with `initialize`.
    Legacy,
    /// Start with `server/discover`.
    Modern,
}

impl HandshakeMode {
    /// Returns how long to wait for a response to `server/discover` before trying `initialize`.
    fn compute_probe_timeout(self, endpoint: &Endpoint, startup_timeout: Duration) -> Duration {
        match (self, endpoint) {
            (Self::Detect, Endpoint::Stdio(_)) => STDIO_PROBE_TIMEOUT.min(startup_timeout / 2),
            _ => startup_timeout / 2,
        }
    }
}

enum HandshakeResult {
    /// The handshake succeeded on this connection, which is a new one after a fallback to SSE.
    Ready(Rc<Connection>),
    /// The probe has made this process unusable. A new one should be started in this mode.
    Restart(HandshakeMode),
}

impl Connection {
    /// Starts or contacts the server at `endpoint`, and performs the handshake.
    ///
    /// The server may be started more than once, and `startup_timeout` applies to each start.
    pub async fn open(
        endpoint: &Endpoint,
        mut mode: HandshakeMode,
        startup_timeout: Duration,
        options: &ClientOptions,
    ) -> Result<Rc<Self>, ErrorWithOutput> {
        let mut probe_timeout = mode.compute_probe_timeout(endpoint, startup_timeout);
        for _ in 0..MAX_ATTEMPTS {
            let connection = timeout(startup_timeout, Self::connect(endpoint, options))
                .await
                .unwrap_or(Err(Error::Timeout(startup_timeout)))?;
            let handshake = connection.perform_handshake(endpoint, mode, probe_timeout, options);
            let result = timeout_at(connection.started_at + startup_timeout, handshake)
                .await
                .unwrap_or(Err(Error::Timeout(startup_timeout)));

            match result {
                Ok(HandshakeResult::Ready(connection)) => return Ok(connection),
                Ok(HandshakeResult::Restart(detected_mode)) => {
                    mode = detected_mode;
                    // The generation is now known, so a slow probe must not cause a fallback.
                    probe_timeout = startup_timeout;
                    connection.close().await;
                }
                Err(error) => {
                    let output = connection.close().await;
                    return Err(ErrorWithOutput { error, output });
                }
            }
        }
        Err(Error::Protocol("its protocol generation differs between starts".into()).into())
    }

    async fn perform_handshake(
        self: &Rc<Self>,
        endpoint: &Endpoint,
        mode: HandshakeMode,
        probe_timeout: Duration,
        options: &ClientOptions,
    ) -> Result<HandshakeResult, Error> {
        let probes_first = mode != HandshakeMode::Legacy && !matches!(endpoint, Endpoint::Sse(_));
        if probes_first {
            match timeout(probe_timeout, self.discover()).await {
                Ok(Ok(connection)) => return Ok(HandshakeResult::Ready(connection)),
                // Some legacy servers exit when a request precedes `initialize`.
                Ok(Err(Error::Exited(_))) => {
                    return Ok(HandshakeResult::Restart(HandshakeMode::Legacy));
                }
                // A transient error, such as overload, says nothing about the server's generation.
                Ok(Err(error)) if !error.is_rejection() || error.is_transient() => {
                    return Err(error);
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }

        let saw_late_discovery = || self.router.saw_late_discovery.get();
        let rejection = match self.initialize(options).await {
            // The server is modern and was slow to start. Its generation must not depend on timing.
            Ok(_) if saw_late_discovery() => {
                return Ok(HandshakeResult::Restart(HandshakeMode::Modern));
            }
            Ok(connection) => return Ok(HandshakeResult::Ready(connection)),
            Err(Error::Exited(_)) if probes_first => {
                return Ok(HandshakeResult::Restart(HandshakeMode::Legacy));
            }
            Err(error) if error.is_rejection() => error,
            Err(error) => return Err(error),
        };

        let may_be_modern = !probes_first
            || saw_late_discovery()
            || rejection.rpc_code() == Some(UNSUPPORTED_VERSION);
        if may_be_modern && let Ok(Ok(connection)) = timeout(probe_timeout, self.discover()).await {
            return Ok(HandshakeResult::Ready(connection));
        }

        if let Endpoint::Http(http_endpoint) = endpoint
            && rejection.has_status_in(&SSE_FALLBACK_STATUSES)
        {
            let sse_endpoint = Endpoint::Sse(http_endpoint.clone());
            if let Ok(Ok(connection)) =
                timeout(probe_timeout, Self::connect(&sse_endpoint, options)).await
            {
                return connection
                    .initialize(options)
                    .await
                    .map(HandshakeResult::Ready);
            }
        }
        Err(rejection)
    }

    /// Performs the modern handshake, and returns this connection.
    async fn discover(self: &Rc<Self>) -> Result<Rc<Self>, Error> {
        const METHOD: &str = "server/discover";

        self.set_protocol_version(Some(MODERN_VERSION));
        let json = self.send_request(METHOD, json!({})).await?;
        let mut result = Value::Object(parse_complete_result(METHOD, &json)?);
        if !supports_modern_version(&result) {
            return Err(Error::Protocol(format!(
                "it does not support protocol version {MODERN_VERSION}"
            )));
        }
        if let Some(server_info) = result["_meta"].get(SERVER_KEY).cloned() {
            result["serverInfo"] = server_info;
        }
        self.record_server_info("modern", MODERN_VERSION, result);
        Ok(Rc::clone(self))
    }

    /// Performs the legacy handshake, and returns this connection.
    ///
    /// It offers the newest version first. Older versions follow for a server that returns an error
    /// instead of proposing its own version. If all fail, the first error is returned.
    async fn initialize(self: &Rc<Self>, options: &ClientOptions) -> Result<Rc<Self>, Error> {
        let [newest_version, older_versions @ ..] = LEGACY_VERSIONS;
        let Err(first_error) = self.initialize_with_version(newest_version, options).await else {
            return Ok(Rc::clone(self));
        };

        // These two codes indicate a server without the legacy handshake, which would reject every
        // older version too.
        let may_accept_older_version = first_error
            .rpc_code()
            .is_some_and(|code| code != METHOD_NOT_FOUND && code != UNSUPPORTED_VERSION);
        if may_accept_older_version {
            for version in older_versions {
                if self.initialize_with_version(version, options).await.is_ok() {
                    return Ok(Rc::clone(self));
                }
            }
        }
        Err(first_error)
    }

    async fn initialize_with_version(
        self: &Rc<Self>,
        offered_version: &str,
        options: &ClientOptions,
    ) -> Result<(), Error> {
        const METHOD: &str = "initialize";

        self.set_protocol_version(None);
        let capabilities = options
            .capabilities
            .clone()
            .unwrap_or_else(|| build_full_capabilities(offered_version));
        let params = json!({
            "protocolVersion": offered_version,
            "capabilities": capabilities,
            "clientInfo": options.client_info.clone().unwrap_or_else(build_client_info),
        });
        let json = self.send_request(METHOD, params).await?;
        let result = Value::Object(parse_complete_result(METHOD, &json)?);

        let server_version = result["protocolVersion"].as_str().unwrap_or("none");
        let Some(version) = LEGACY_VERSIONS
            .into_iter()
            .find(|&version| version == server_version)
        else {
            return Err(Error::Protocol(format!(
                "its `initialize` result has the unknown protocol version `{server_version}`"
            )));
        };
        self.set_protocol_version(Some(version));
        self.send_notification("notifications/initialized", &json!({}))
            .await?;
        self.record_server_info("legacy", version, result);
        Ok(())
    }

    /// Stores what [`Self::server_info`] returns, from the `result` of the handshake request.
    fn record_server_info(&self, generation: &str, version: &str, mut result: Value) {
        let mut server_info = Map::new();
        server_info.insert("era".to_owned(), generation.into());
        server_info.insert("protocolVersion".to_owned(), version.into());
        for key in ["serverInfo", "capabilities", "instructions"] {
            if let Some(value) = result.get_mut(key) {
                server_info.insert(key.to_owned(), value.take());
            }
        }
        self.server_info.get_or_init(|| server_info.into());
    }
}
