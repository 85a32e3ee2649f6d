//! Serves a modern client from a legacy upstream.
//!
//! A legacy upstream sends server requests in the middle of a call, but a modern client can be
//! asked only through an `input_required` result. The gateway therefore suspends the call, keeps
//! the upstream request open, and resumes when the client returns with its `requestState`.
//!
//! *Legacy* is MCP up to 2025-11-25, and *modern* is MCP from 2026-07-28. A *server request* goes
//! from the *upstream* (the proxied server) to the client, for example to ask the user a question.
//! It is *unsolicited* if the transport cannot attribute it to a call.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | New | The request is sent | Running |
//! | Running | The upstream responds, or the connection fails | Finished |
//! | Running | A server request that the client does not support | Running; the request is rejected |
//! | New, Running | A server request that the client supports | Suspended; the client gets `input_required` |
//! | Suspended | The client returns with every response | Running, or New if it was never sent |
//! | Suspended | The client returns with some responses | Suspended, under a new `requestState` |
//! | Suspended | The client returns for another method or name | Dropped; the client gets an error |
//! | Suspended | [`INPUT_TIMEOUT`] elapses, or the session closes | Dropped |
//!
//! A *drift check* lists the upstream's catalog to compare it with the approved one. An MCP *task*
//! is a call whose result is fetched later, with `tasks/result`.

use std::{
    cell::RefCell,
    mem::{self, DropGuard},
    rc::{Rc, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use serde_json::{Map, Value, json};
use tokio::task::spawn_local;
use toolkeel_mcp::{BoundedQueue, Error, OutgoingRequest};
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_policy::SendState;
use toolkeel_protocol::{
    headers::get_target_name,
    message::{
        INTERNAL_ERROR, INVALID_PARAMS, Message, Notification, Request, RpcError, RpcResult,
    },
    parse_value,
    protocol_version::{CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY, VERSION_KEY},
};
use toolkeel_store::generate_random_hex;

use super::{UpstreamRequest, tasks::cancel_task_on_drop};
use crate::upstream::UpstreamConnection;

/// How long a client may take to respond to a server request.
pub(crate) const INPUT_TIMEOUT: Duration = Duration::from_mins(10);
/// How long an unassigned request waits during a drift check. An upstream may list nothing until it
/// has a response, and a list result cannot ask for input.
const UNASSIGNED_TIMEOUT_WHILE_LISTING: Duration = Duration::from_secs(1);
/// The maximum number of suspended calls, and of unassigned requests, in one session.
const MAX_SUSPENDED: usize = 256;
/// The size that a message counts as in a queue. A parsed message has no known size.
const ESTIMATED_MESSAGE_BYTES: usize = 4 << 10;

/// The upstream's messages for one call.
type MessageQueue = BoundedQueue<Result<Message, Error>>;

/// The suspendable calls of one session.
#[derive(Default)]
pub(crate) struct SuspendedCalls {
    /// The suspended calls, by the `requestState` that resumes each.
    suspended: RefCell<HashMap<String, SuspendableCall>>,
    /// The queues of the calls that a client is waiting on, newest last.
    running_queues: RefCell<Vec<Rc<MessageQueue>>>,
    /// The server requests that arrived while no call was running. The next call takes them.
    unassigned_requests: RefCell<Vec<UnassignedRequest>>,
}

struct UnassignedRequest {
    connection: Weak<UpstreamConnection>,
    request: Request,
    received_at: Instant,
}

struct SuspendableCall {
    connection: Rc<UpstreamConnection>,
    /// The method and the tool, prompt or resource, which the client must repeat to resume.
    method: String,
    target_name: Option<String>,
    queue: Rc<MessageQueue>,
    /// The task that runs the upstream request. It is `None` until the request is sent.
    request_task: Option<AbortOnDropHandle>,
    /// The server requests to which the client has not responded yet.
    pending_requests: Vec<Request>,
    suspended_at: Instant,
}

/// Sends "method not found" for a server `request` that no client can answer.
fn reject_request(connection: Rc<UpstreamConnection>, request: Request) {
    spawn_local(async move {
        connection
            .transport
            .send_response(&request.id, &Err(RpcError::method_not_found()))
            .await;
    });
}

/// Returns the key of `request` in `inputRequests` and `inputResponses`.
fn format_input_key(request: &Request) -> String {
    request
        .id
        .as_str()
        .map_or_else(|| request.id.to_string(), String::from)
}

impl SuspendedCalls {
    fn find_newest_queue(&self) -> Option<Rc<MessageQueue>> {
        self.running_queues.borrow().last().cloned()
    }

    /// Assigns an unsolicited server `request` to the newest running call, or keeps it for later.
    pub async fn assign_server_request(
        &self,
        connection: &Rc<UpstreamConnection>,
        request: Request,
    ) {
        if let Some(queue) = self.find_newest_queue() {
            queue
                .send_or_drop(Ok(Message::Request(request)), ESTIMATED_MESSAGE_BYTES)
                .await;
        } else if self.unassigned_requests.borrow().len() >= MAX_SUSPENDED {
            reject_request(Rc::clone(connection), request);
        } else {
            let unassigned = UnassignedRequest {
                connection: Rc::downgrade(connection),
                request,
                received_at: Instant::now(),
            };
            self.unassigned_requests.borrow_mut().push(unassigned);
        }
    }

    /// Assigns an unsolicited log message to the newest running call, or drops it.
    pub async fn assign_log_message(&self, notification: Notification) {
        if let Some(queue) = self.find_newest_queue() {
            queue
                .send_or_drop(
                    Ok(Message::Notification(notification)),
                    ESTIMATED_MESSAGE_BYTES,
                )
                .await;
        }
    }

    /// Drops the calls and the unassigned requests that have timed out, and rejects their requests.
    pub fn expire_stale_calls(&self) {
        for (_, call) in self
            .suspended
            .borrow_mut()
            .extract_if(|_, call| call.suspended_at.elapsed() > INPUT_TIMEOUT)
        {
            for request in call.pending_requests {
                reject_request(Rc::clone(&call.connection), request);
            }
        }

        let is_expired = |unassigned: &mut UnassignedRequest| {
            unassigned.connection.upgrade().is_none_or(|connection| {
                connection.is_checking_drift()
                    && unassigned.received_at.elapsed() > UNASSIGNED_TIMEOUT_WHILE_LISTING
            })
        };
        for unassigned in self
            .unassigned_requests
            .borrow_mut()
            .extract_if(.., is_expired)
        {
            if let Some(connection) = unassigned.connection.upgrade() {
                reject_request(connection, unassigned.request);
            }
        }
    }

    /// Whether no call is suspended.
    pub fn is_empty(&self) -> bool {
        self.suspended.borrow().is_empty()
    }

    /// Drops every suspended call.
    pub fn clear(&self) {
        self.suspended.take();
    }

    /// Lets `queue` receive unsolicited messages until the returned guard is dropped.
    fn register_running_queue(&self, queue: &Rc<MessageQueue>) -> impl Sized + use<'_> {
        self.running_queues.borrow_mut().push(Rc::clone(queue));
        DropGuard::new(Rc::clone(queue), |queue| {
            self.running_queues
                .borrow_mut()
                .retain(|other| !Rc::ptr_eq(other, &queue));
        })
    }

    /// Suspends `call`, and returns the `input_required` result with its pending requests.
    fn suspend_call(&self, mut call: SuspendableCall) -> RpcResult {
        let request_state = match generate_random_hex::<16>() {
            Ok(request_state) if self.suspended.borrow().len() < MAX_SUSPENDED => request_state,
            _ => {
                return Err(RpcError::new(
                    INTERNAL_ERROR,
                    "Too many calls are waiting for input.",
                ));
            }
        };
        let input_requests = call.pending_requests.iter().map(|request| {
            (
                format_input_key(request),
                json!({"method": request.method, "params": request.params}),
            )
        });
        let result = json!({
            "resultType": "input_required",
            "inputRequests": Value::from_iter(input_requests),
            "requestState": request_state,
        });
        call.suspended_at = Instant::now();
        self.suspended.borrow_mut().insert(request_state, call);
        Ok(result.to_string())
    }
}

impl UpstreamRequest<'_> {
    /// Starts or resumes the call, and runs it until it finishes or needs input.
    pub(super) async fn send_suspendable(
        &mut self,
        connection: &Rc<UpstreamConnection>,
    ) -> Result<RpcResult, Error> {
        let session = &self.client_request.session;
        let calls = &session.suspended_calls;
        if self.min_log_rank.is_some() && session.subscriptions.log_level.get().is_none() {
            // The upstream sends every level, and each request filters for itself.
            let _ = session
                .set_log_level(self.client_request.policy(), &"debug".into())
                .await;
        }
        let Some(mut call) = self.create_or_resume_call(connection) else {
            let message =
                "`requestState` is unknown or has expired. The call may have run in part.";
            return Ok(Err(RpcError::new(INVALID_PARAMS, message)));
        };
        // A resumed call has already started, so a transport failure must not cause it to be
        // resent.
        self.has_received_messages |= call.request_task.is_some();
        self.send_input_responses(&mut call).await;

        // Only these methods may have an `input_required` result.
        let can_request_input =
            matches!(self.method, "tools/call" | "prompts/get" | "resources/read");
        let mut registration = None;
        if can_request_input {
            for unassigned in calls.unassigned_requests.take() {
                if unassigned.connection.as_ptr() == Rc::as_ptr(connection) {
                    self.queue_or_reject_request(&mut call, unassigned.request);
                }
            }
            registration = Some(calls.register_running_queue(&call.queue));
        }

        while call.pending_requests.is_empty() {
            if call.request_task.is_none() {
                self.advance_send_state(SendState::Sent);
                call.request_task = Some(self.spawn_request(&call));
            }
            match call
                .queue
                .receive()
                .await
                .unwrap_or(Err(Error::Exited(None)))
            {
                Ok(Message::Response { result, .. }) => {
                    drop(registration);
                    // A server request that follows the response belongs to another call.
                    while let Some(message) = call.queue.try_receive() {
                        if let Ok(Message::Request(request)) = message {
                            calls.assign_server_request(&call.connection, request).await;
                        }
                    }
                    return Ok(result);
                }
                Ok(Message::Request(request)) if can_request_input => {
                    self.queue_or_reject_request(&mut call, request);
                }
                Ok(message) => self.forward_message(&call.connection, message).await,
                Err(Error::Rpc { error, .. }) => return Ok(Err(*error)),
                Err(error) => return Err(error),
            }
        }
        Ok(calls.suspend_call(call))
    }

    /// Returns a new call, or the suspended call that `requestState` names. It returns `None` if
    /// that state is unknown, or belongs to another method or name.
    fn create_or_resume_call(
        &self,
        connection: &Rc<UpstreamConnection>,
    ) -> Option<SuspendableCall> {
        let target_name = get_target_name(self.method, self.params.as_value());
        if let Some(request_state) = self.params.request_state().and_then(Value::as_str) {
            let call = self
                .client_request
                .session
                .suspended_calls
                .suspended
                .borrow_mut()
                .remove(request_state);
            return call.filter(|call| {
                call.method == self.method && call.target_name.as_deref() == target_name
            });
        }
        Some(SuspendableCall {
            connection: Rc::clone(connection),
            method: self.method.to_owned(),
            target_name: target_name.map(String::from),
            queue: Rc::default(),
            request_task: None,
            pending_requests: Vec::new(),
            suspended_at: Instant::now(),
        })
    }

    /// Sends the client's `inputResponses` to the upstream. Unanswered requests stay pending.
    async fn send_input_responses(&self, call: &mut SuspendableCall) {
        for request in mem::take(&mut call.pending_requests) {
            match self.params.find_input_response(&format_input_key(&request)) {
                Some(response) => {
                    call.connection
                        .transport
                        .send_response(&request.id, &Ok(response.to_string()))
                        .await;
                }
                None => call.pending_requests.push(request),
            }
        }
    }

    /// Adds the server `request` to `call` if the client has the capability for it.
    fn queue_or_reject_request(&self, call: &mut SuspendableCall, request: Request) {
        let capability_name = match request.method.as_str() {
            "elicitation/create" => "elicitation",
            "sampling/createMessage" => "sampling",
            "roots/list" => "roots",
            _ => "",
        };
        let capability = &self.params.meta()[CAPABILITIES_KEY][capability_name];
        // Elicitation by URL and sampling with tools each need their own nested capability.
        let is_missing_url = request.params["mode"] == "url" && capability.get("url").is_none();
        let is_missing_tools =
            request.params.get("tools").is_some() && capability.get("tools").is_none();
        if capability.is_object() && !is_missing_url && !is_missing_tools {
            call.pending_requests.push(request);
        } else {
            reject_request(Rc::clone(&call.connection), request);
        }
    }

    /// Returns the parameters without the members of the modern protocol.
    fn build_legacy_params(&self) -> Value {
        let mut params = self.params.clone();
        if let Value::Object(meta) = params.meta_mut() {
            let modern_keys = [VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY];
            meta.retain(|key, _| !modern_keys.contains(&key.as_str()));
        }
        params.set_continuation(None, Map::new());
        params.set_task_request(self.requires_task);
        params.into_value()
    }

    /// Runs the upstream request in its own task, because it may outlive the client's request.
    fn spawn_request(&self, call: &SuspendableCall) -> AbortOnDropHandle {
        let connection = Rc::clone(&call.connection);
        let queue = Rc::clone(&call.queue);
        let method = self.method.to_owned();
        let params = self.build_legacy_params();
        let requires_task = self.requires_task;
        AbortOnDropHandle::spawn(async move {
            let mut result = run_queued_exchange(&connection, &queue, &method, params).await;
            // The upstream runs this tool only as a task, so the gateway fetches the task's result
            // and the client sees an ordinary call.
            if requires_task
                && let Ok(Ok(handle)) = &result
                && let Some(task_id) =
                    parse_value(handle).and_then(|handle| handle["task"].get("taskId").cloned())
            {
                let cancellation_guard = cancel_task_on_drop(&connection, task_id.clone());
                // The task has started, so no error may claim that nothing was executed.
                result = run_queued_exchange(
                    &connection,
                    &queue,
                    "tasks/result",
                    json!({"taskId": task_id}),
                )
                .await
                .map_err(|_| Error::Exited(None));
                DropGuard::dismiss(cancellation_guard);
            }
            // The response bypasses the queue's limit with a size of 0, and its id is not read.
            queue.force_send(
                result.map(|result| Message::Response {
                    id: Value::Null,
                    result,
                }),
                0,
            );
        })
    }
}

/// Sends a request, and adds the messages that precede its response to `queue`.
async fn run_queued_exchange(
    connection: &UpstreamConnection,
    queue: &MessageQueue,
    method: &str,
    params: Value,
) -> Result<RpcResult, Error> {
    let mut in_flight = connection
        .transport
        .start_request(OutgoingRequest::new(method, &params))
        .await?;
    loop {
        match in_flight.next_message().await? {
            Message::Response { result, .. } => return Ok(result),
            message => {
                queue
                    .send_or_drop(Ok(message), ESTIMATED_MESSAGE_BYTES)
                    .await;
            }
        }
    }
}
