//! Forwards one request to the upstream and its messages back, between any protocol generations.
//!
//! The *upstream* is the proxied server. MCP has two *generations*: the *legacy* one (up to
//! 2025-11-25) lets a server send *server requests* to its client during a call, and the *modern*
//! one returns an `input_required` result instead.
//!
//! | Client | Upstream | Server requests are handled by |
//! |---|---|---|
//! | Legacy | Modern | `input_loop`, which answers `input_required` results for the client |
//! | Modern | Legacy | [`suspended_calls`], which turns them into `input_required` results |
//! | Either | The same | Plain forwarding |
//!
//! A *redaction* removes a configured field from a result. Logs and progress messages could repeat
//! its value, so their text is withheld. A *drift check* compares the live catalog with the
//! approved one. A *task* is a call whose result is fetched later.

mod input_loop;
pub(crate) mod suspended_calls;
pub(crate) mod tasks;
mod timeouts;

use std::{
    cell::Cell,
    mem,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use http::{HeaderName, HeaderValue};
use serde_json::Value;
use toolkeel_contract::ProtocolGeneration;
use toolkeel_mcp::{Error, OutgoingRequest, oauth::parse_missing_scopes};
use toolkeel_policy::{CallError, ErrorCode, SendState, results::parse_result};
use toolkeel_protocol::{
    CallParams,
    message::{
        INVALID_PARAMS, LEGACY_RESOURCE_NOT_FOUND, Message, Notification, RpcError, RpcResult,
        encode_notification,
    },
    protocol_version::LOG_LEVEL_KEY,
};

use crate::{
    session::{RequestContext, rank_log_level},
    upstream::{UpstreamConnection, is_token_rejected},
};

const LOG_METHOD: &str = "notifications/message";
const PROGRESS_METHOD: &str = "notifications/progress";

/// One request to the upstream, with the state that it keeps across attempts.
pub(crate) struct UpstreamRequest<'a> {
    client_request: &'a RequestContext,
    method: &'a str,
    /// The parameters to send.
    pub params: CallParams,
    /// The extra HTTP headers to send.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// How far the request has progressed at the upstream.
    pub send_state: SendState,
    /// Whether the upstream's text may reach the client only in a redacted result.
    pub has_redactions: bool,
    /// Whether a legacy upstream runs the request only as a task.
    pub requires_task: bool,
    /// Whether the request may be sent again after a failure that left its outcome unknown.
    pub is_retry_safe: bool,
    /// The `timeout` of the tool policy, which progress does not extend.
    pub tool_timeout: Option<Duration>,
    /// When the request was sent, or when the upstream last reported progress on it.
    last_activity_at: Rc<Cell<Instant>>,
    /// The client's progress token. The upstream may use one from the gateway, or the token of an
    /// earlier round trip.
    client_progress_token: Option<Value>,
    last_progress: Option<f64>,
    /// The rank of the least severe log level that a modern client has asked for.
    min_log_rank: Option<usize>,
    /// Whether the upstream has sent any message about the request, which proves that it started.
    has_received_messages: bool,
    has_failed: bool,
}

/// The result of one attempt to send an [`UpstreamRequest`].
pub(crate) enum SendResult {
    /// The upstream responded.
    Response(RpcResult),
    /// The attempt failed, and the request should be sent once more.
    Retry,
}

/// Rejects a request during shutdown, and one that exceeds `max_calls`.
fn check_capacity(request: &RequestContext) -> Result<(), CallError> {
    if request.arrived_during_shutdown {
        return Err(ErrorCode::UpstreamUnavailable.with_message("The gateway is shutting down."));
    }
    // One session may use only half of the limit, so that it cannot starve the others.
    let session = &request.session;
    let max_calls = request.policy().settings().max_calls;
    let max_session_calls = max_calls.div_ceil(2);
    if session.upstream.in_flight_requests.count() > max_calls
        || session.in_flight_requests.count() > max_session_calls
    {
        return Err(request.policy().build_unavailable_error(&format!(
            "has reached `max_calls` \
             ({max_calls} calls in flight, or {max_session_calls} for one session)"
        )));
    }
    Ok(())
}

/// Returns the client's progress token. If `is_session_shared`, it replaces the token in `params`
/// with a unique one, because clients that share an API key may choose the same token.
fn take_progress_token(params: &mut CallParams, is_session_shared: bool) -> Option<Value> {
    static NEXT_TOKEN: AtomicU64 = AtomicU64::new(1);
    let token = params.progress_token_mut()?;
    if !is_session_shared {
        return Some(token.clone());
    }
    Some(mem::replace(
        token,
        NEXT_TOKEN.fetch_add(1, Ordering::Relaxed).into(),
    ))
}

impl<'a> UpstreamRequest<'a> {
    /// Prepares a request. It fails during shutdown, and if `max_calls` is exceeded.
    pub fn try_new(
        client_request: &'a RequestContext,
        method: &'a str,
        mut params: CallParams,
    ) -> Result<Self, CallError> {
        check_capacity(client_request)?;
        // Only a modern request over HTTP has `headers`, and only such requests share a session.
        let client_progress_token =
            take_progress_token(&mut params, client_request.headers.is_some());
        // A request with `requestState` continues one that the upstream has already started.
        let send_state = if params.request_state().is_some() {
            SendState::Sent
        } else {
            SendState::Unsent
        };
        Ok(Self {
            client_request,
            method,
            min_log_rank: rank_log_level(&params.meta()[LOG_LEVEL_KEY]),
            params,
            headers: Vec::new(),
            send_state,
            has_redactions: false,
            requires_task: false,
            is_retry_safe: false,
            tool_timeout: None,
            last_activity_at: Rc::new(Instant::now().into()),
            client_progress_token,
            last_progress: None,
            has_received_messages: false,
            has_failed: false,
        })
    }

    fn advance_send_state(&mut self, state: SendState) {
        self.send_state = self.send_state.max(state);
    }

    /// Makes one attempt on `connection`, within the timeouts. At most one retry is requested.
    pub async fn send_attempt(
        &mut self,
        connection: &Rc<UpstreamConnection>,
    ) -> Result<SendResult, CallError> {
        let client_request = self.client_request;
        let started_at = Instant::now();
        let initial_send_state = self.send_state;
        let expiry = self.start_timeouts(started_at);
        let exchange = async {
            match (client_request.generation, connection.transport.is_modern()) {
                (ProtocolGeneration::Legacy, true) => {
                    Box::pin(self.send_with_input_loop(connection)).await
                }
                (ProtocolGeneration::Modern, false) => {
                    Box::pin(self.send_suspendable(connection)).await
                }
                _ => self.run_exchange(connection, None).await,
            }
        };
        let transport_result = tokio::select! {
            biased;
            result = exchange => result,
            expired = expiry => return Err(expired.report_timeout(client_request, connection)),
        };
        let mut response = match transport_result {
            Ok(response) => response,
            Err(error) => {
                Box::pin(self.handle_failure(connection, &error, started_at, initial_send_state))
                    .await?;
                return Ok(SendResult::Retry);
            }
        };

        client_request
            .policy()
            .endpoint
            .circuit_breaker
            .record_success();
        self.advance_send_state(if response.is_ok() {
            SendState::Answered
        } else {
            SendState::Sent
        });
        // The modern protocol reports an unknown resource as invalid parameters.
        if let Err(error) = &mut response
            && client_request.is_modern()
            && error.code == LEGACY_RESOURCE_NOT_FOUND
        {
            error.code = INVALID_PARAMS;
        }
        Ok(SendResult::Response(
            response.map_err(|error| client_request.session.mask_error(error)),
        ))
    }

    /// Handles a transport `error`. It returns `Ok` if the request should be sent once more.
    async fn handle_failure(
        &mut self,
        connection: &UpstreamConnection,
        error: &Error,
        started_at: Instant,
        initial_send_state: SendState,
    ) -> Result<(), CallError> {
        let is_unexecuted = error.is_not_executed() && !self.has_received_messages;
        if is_unexecuted {
            self.send_state = initial_send_state;
        }
        let is_first_failure = !mem::replace(&mut self.has_failed, true);
        // `try_recover` renews a rejected OAuth token, and also allows a retry after a lost
        // session.
        if is_first_failure && is_unexecuted && connection.try_recover(error).await {
            return Ok(());
        }

        let policy = self.client_request.policy();
        self.client_request
            .session
            .upstream
            .log_message(&format!("a request for `{}` failed: {error}", self.method));
        match error {
            Error::LimitExceeded(limit) => {
                return Err(ErrorCode::ResultTooLarge.with_message(format!(
                    "The response exceeds the limit of {limit}. Ask for less."
                )));
            }
            Error::Unauthorized {
                challenge: Some(challenge),
                ..
            } if challenge.contains("insufficient_scope") => {
                return Err(self.report_missing_scopes(challenge));
            }
            _ => {}
        }

        // An upstream that rejects one request is not down.
        if !error
            .status()
            .is_some_and(|status| status.is_client_error())
        {
            policy
                .endpoint
                .circuit_breaker
                .record_failure(started_at, Instant::now());
            // The upstream may restart with another catalog.
            connection.invalidate_drift_check();
        }
        // The request may have run, so it is resent only if repeating it has no side effects.
        if is_first_failure && self.is_retry_safe && !self.has_received_messages && !is_unexecuted {
            return Ok(());
        }
        let predicate = match error.status() {
            _ if is_token_rejected(error) => "does not accept the gateway's credentials",
            Some(status) => &format!("responded with HTTP {}", status.as_u16()),
            None if is_unexecuted => "cannot be reached",
            None => "failed before it responded",
        };
        Err(policy.build_unavailable_error(predicate))
    }

    /// Logs the OAuth scopes that `challenge` asks for, and returns the error for the caller.
    fn report_missing_scopes(&self, challenge: &str) -> CallError {
        let policy = self.client_request.policy();
        let url = policy.upstream_config.endpoint.url_to_authorize();
        let scopes = url
            .map(|url| parse_missing_scopes(challenge, url))
            .unwrap_or_default();
        self.client_request.session.upstream.log_message(&format!(
            "it asks for more scopes; run {} with `--scope {}`",
            policy.format_command("login"),
            scopes.join(" --scope ")
        ));
        ErrorCode::Forbidden.with_message(
            "The gateway's login is missing a scope for this. The user must log in again, as the \
             gateway's log says.",
        )
    }

    /// Sends this request, or else `follow_up`, and forwards messages until the response arrives.
    async fn run_exchange(
        &mut self,
        connection: &Rc<UpstreamConnection>,
        follow_up: Option<OutgoingRequest<'_>>,
    ) -> Result<RpcResult, Error> {
        self.advance_send_state(SendState::Sent);
        let outgoing = follow_up.unwrap_or(OutgoingRequest {
            method: self.method,
            params: self.params.as_value(),
            headers: &self.headers,
            receives_unsolicited: true,
        });
        let mut in_flight = match connection.transport.start_request(outgoing).await {
            Err(Error::Rpc { error, .. }) => return Ok(Err(*error)),
            result => result?,
        };
        loop {
            match in_flight.next_message().await? {
                Message::Response { result, .. } => return Ok(result),
                message => Box::pin(self.forward_message(connection, message)).await,
            }
        }
    }

    /// Forwards a message that precedes the response to the client.
    async fn forward_message(&mut self, connection: &Rc<UpstreamConnection>, message: Message) {
        let RequestContext {
            session,
            client_queue,
            ..
        } = self.client_request;
        self.has_received_messages = true;
        match message {
            // A modern client cannot receive server requests.
            Message::Request(request) if self.client_request.is_modern() => {
                connection
                    .transport
                    .send_response(&request.id, &Err(RpcError::method_not_found()))
                    .await;
            }
            Message::Request(request) => {
                session
                    .forward_server_request(connection, request, Some(client_queue))
                    .await;
            }
            Message::Notification(Notification { method, mut params })
                if method == LOG_METHOD || method == PROGRESS_METHOD =>
            {
                let should_send = if method == LOG_METHOD {
                    self.prepare_log(connection, &mut params)
                } else {
                    self.prepare_progress(connection, &mut params)
                };
                if should_send {
                    client_queue
                        .send_frame_or_drop(encode_notification(&method, &params))
                        .await;
                }
            }
            message => session.handle_upstream_message(connection, message).await,
        }
    }

    /// Sanitizes the `params` of a log message, and returns whether the client should get it.
    fn prepare_log(&self, connection: &UpstreamConnection, params: &mut Value) -> bool {
        let session = &self.client_request.session;
        // A modern client gets log messages only if its request names a level.
        let meets_level =
            self.min_log_rank.is_some() && rank_log_level(&params["level"]) >= self.min_log_rank;
        let is_requested = !self.client_request.is_modern() || meets_level;
        // On a stateful connection, a log message may belong to any request of the session.
        let may_concern_redacted_call =
            !connection.transport.is_stateless() && session.has_redactions.get();
        is_requested
            && session.sanitize_notification(
                LOG_METHOD,
                params,
                self.has_redactions || may_concern_redacted_call,
            )
    }

    /// Rewrites the `params` of a progress message, and returns whether the client should get it.
    fn prepare_progress(&mut self, connection: &UpstreamConnection, params: &mut Value) -> bool {
        self.record_activity(connection);
        let Some(token) = &self.client_progress_token else {
            return false;
        };
        // Each round trip to a modern upstream counts from the start, but a legacy client must see
        // the progress increase.
        let progress = params["progress"].as_f64();
        let must_increase = !self.client_request.is_modern() && connection.transport.is_modern();
        let has_increased = progress > self.last_progress;
        if must_increase && !has_increased {
            return false;
        }
        self.last_progress = progress;

        if !self.client_request.session.sanitize_notification(
            PROGRESS_METHOD,
            params,
            self.has_redactions,
        ) {
            return false;
        }
        params["progressToken"] = token.clone();
        true
    }

    /// Sends a request that does not depend on the approved catalog, without first checking the
    /// live catalog for changes.
    async fn send_unchecked(&mut self) -> RpcResult {
        loop {
            let connection = self
                .client_request
                .session
                .get_connection(self.client_request.policy())
                .await?;
            if let SendResult::Response(response) = self.send_attempt(&connection).await? {
                return response;
            }
        }
    }
}

/// Forwards a request that does not depend on the approved catalog, and encodes its result.
pub(crate) async fn forward_request(
    request: &RequestContext,
    method: &str,
    params: Value,
) -> RpcResult {
    let text = UpstreamRequest::try_new(request, method, params.into())?
        .send_unchecked()
        .await?;
    let result = parse_result(&text)?;
    Ok(match method {
        "resources/list" | "resources/read" => request.encode_cacheable_result(result, None),
        _ => request.encode_result(result, None),
    })
}
