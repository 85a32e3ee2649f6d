//! Serves a legacy client from a modern upstream.
//!
//! A modern upstream asks for input with an `input_required` result, and may answer with a task.
//! The gateway sends each input request to the client as a server request, repeats the call with
//! the responses, and polls a task until it ends. The client sees a single call.
//!
//! *Legacy* is MCP up to 2025-11-25, in which a server can send requests to its client. *Modern* is
//! MCP from 2026-07-28. The *upstream* is the proxied server.
//!
//! A *task* is a call whose result is fetched later. `requestState` is an opaque value that the
//! upstream needs back in order to continue the call.

use std::{mem::DropGuard, rc::Rc, time::Duration};

use serde_json::{Map, Value, json};
use tokio::time::sleep;
use toolkeel_mcp::{Error, OutgoingRequest};
use toolkeel_protocol::{
    RawObject, ResultKind,
    message::{INTERNAL_ERROR, MISSING_CAPABILITY, RpcError, RpcResult},
    parse_value,
    protocol_version::{
        CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY, MODERN_VERSION, TASKS_EXTENSION, VERSION_KEY,
    },
};

use super::{UpstreamRequest, tasks::cancel_task_on_drop};
use crate::upstream::UpstreamConnection;

const MAX_ROUND_TRIPS: usize = 100;
/// The delay before the next request if the upstream asks for no input and names no interval.
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

impl UpstreamRequest<'_> {
    /// Repeats the request until the upstream returns a final result.
    pub(super) async fn send_with_input_loop(
        &mut self,
        connection: &Rc<UpstreamConnection>,
    ) -> Result<RpcResult, Error> {
        self.convert_params_to_modern(connection);
        for _ in 0..MAX_ROUND_TRIPS {
            let text = match self.run_exchange(connection, None).await? {
                Ok(text) => text,
                Err(error) if self.try_enable_tasks(&error) => continue,
                Err(error) => return Ok(Err(error)),
            };

            // Most results are final, and some are large, so a substring search precedes parsing.
            let may_be_intermediate = text.contains("input_required") || text.contains(r#""task""#);
            if !may_be_intermediate {
                return Ok(Ok(text));
            }
            let Some(result) = RawObject::parse(&text) else {
                return Ok(Ok(text));
            };
            match ResultKind::from_result(&result) {
                ResultKind::Task => {
                    return self
                        .poll_task(connection, result.parse_member("taskId"))
                        .await;
                }
                ResultKind::InputRequired => self.has_received_messages = true,
                ResultKind::Complete | ResultKind::Unknown => return Ok(Ok(text)),
            }

            let responses = match self
                .request_input(&result.parse_member("inputRequests"))
                .await
            {
                Ok(responses) => responses,
                Err(error) => return Ok(Err(error)),
            };
            // The upstream has asked for no input, so the delay prevents a busy loop.
            if responses.is_empty() {
                sleep(DEFAULT_POLL_INTERVAL).await;
            }
            let request_state = result.get("requestState").and_then(parse_value);
            self.params.set_continuation(request_state, responses);
        }
        Ok(Err(RpcError::new(
            INTERNAL_ERROR,
            "The server does not stop asking for input.",
        )))
    }

    /// Adds the session state that the modern protocol carries in each request.
    fn convert_params_to_modern(&mut self, connection: &UpstreamConnection) {
        let session = &self.client_request.session;
        let client = session.client();
        // The `task` parameter and the `tasks` capability belong to the legacy protocol. The modern
        // protocol has an extension instead, which `try_enable_tasks` offers on demand.
        self.params.set_task_request(false);

        let meta = self.params.meta_mut();
        meta[VERSION_KEY] = MODERN_VERSION.into();
        meta[CAPABILITIES_KEY] = client.capabilities.clone();
        if let Value::Object(capabilities) = &mut meta[CAPABILITIES_KEY] {
            capabilities.shift_remove("tasks");
        }
        if let Some(info) = &client.info {
            meta[CLIENT_KEY] = info.clone();
        }
        // A client that has set no level gets every message, and `debug` is the lowest level.
        if connection.server_capability("logging").is_object() {
            meta[LOG_LEVEL_KEY] = session
                .subscriptions
                .log_level
                .get()
                .unwrap_or("debug")
                .into();
        }
    }

    /// Offers the tasks extension if `error` asks for it, and returns whether it was added.
    ///
    /// An upstream that rejects a call for this reason has executed nothing, and the gateway can
    /// poll the task for the client.
    fn try_enable_tasks(&mut self, error: &RpcError) -> bool {
        let requires_tasks = error.code == MISSING_CAPABILITY
            && error.data["requiredCapabilities"]["extensions"]
                .get(TASKS_EXTENSION)
                .is_some();
        let capabilities = &mut self.params.meta_mut()[CAPABILITIES_KEY];
        if !requires_tasks || capabilities["extensions"].get(TASKS_EXTENSION).is_some() {
            return false;
        }
        capabilities["extensions"] = json!({TASKS_EXTENSION: {}});
        true
    }

    /// Sends each of `input_requests` to the client in turn, and returns the responses by key.
    async fn request_input(&self, input_requests: &Value) -> Result<Map<String, Value>, RpcError> {
        let session = &self.client_request.session;
        let mut responses = Map::new();
        for (key, request) in input_requests.as_object().into_iter().flatten() {
            let mut params = if request["params"].is_object() {
                request["params"].clone()
            } else {
                json!({})
            };
            // The legacy protocol requires an id for an elicitation in URL mode.
            if params["mode"] == "url" {
                params["elicitationId"] = key.as_str().into();
            }
            let method = request["method"].as_str().unwrap_or("");
            let response = session
                .send_server_request(&self.client_request.client_queue, method, &params)
                .await?;
            responses.insert(key.clone(), parse_value(&response).unwrap_or_default());
        }
        Ok(responses)
    }

    /// Polls the task `task_id` until it ends. The task is cancelled if polling stops early.
    async fn poll_task(
        &mut self,
        connection: &Rc<UpstreamConnection>,
        task_id: Value,
    ) -> Result<RpcResult, Error> {
        // The task has started, so a later transport failure must not cause the call to be resent.
        self.has_received_messages = true;
        let params = json!({"taskId": task_id, "_meta": self.params.meta()});
        let mut sent_responses = Map::new();
        let cancellation_guard = cancel_task_on_drop(connection, task_id);
        let final_result = loop {
            let mut task = match self
                .run_exchange(connection, Some(OutgoingRequest::new("tasks/get", &params)))
                .await?
            {
                Ok(text) => parse_value(&text)
                    .filter(Value::is_object)
                    .ok_or(Error::NotJsonRpc)?,
                Err(error) => break Err(error),
            };
            self.record_activity(connection);
            match task["status"].as_str() {
                Some("working" | "input_required") => {}
                Some("completed") => break Ok(task["result"].to_string()),
                _ => {
                    let error = serde_json::from_value(task["error"].take());
                    break Err(error.unwrap_or_else(|_| {
                        RpcError::new(INTERNAL_ERROR, "The task was cancelled.")
                    }));
                }
            }

            // A later poll may still list a request that has already been answered.
            if let Value::Object(input_requests) = &mut task["inputRequests"] {
                input_requests.retain(|key, _| !sent_responses.contains_key(key));
            }
            let responses = match self.request_input(&task["inputRequests"]).await {
                Ok(responses) => responses,
                Err(error) => return Ok(Err(error)),
            };
            if !responses.is_empty() {
                let update = json!({
                    "taskId": params["taskId"],
                    "inputResponses": responses,
                    "_meta": params["_meta"],
                });
                let _ = self
                    .run_exchange(
                        connection,
                        Some(OutgoingRequest::new("tasks/update", &update)),
                    )
                    .await?;
                sent_responses.extend(responses);
            }

            let interval = task["pollIntervalMs"]
                .as_u64()
                .map_or(DEFAULT_POLL_INTERVAL, Duration::from_millis);
            sleep(interval.max(MIN_POLL_INTERVAL)).await;
        };
        DropGuard::dismiss(cancellation_guard);
        Ok(final_result)
    }
}
