//! Proxies MCP tasks, which are calls whose result is fetched later.
//!
//! A task is visible only to the caller that started it. Its result passes the same validation and
//! redaction as the result of a direct call.
//!
//! The *upstream* is the proxied server, and a *revision* is an approved version of its catalog. A
//! task's *owner id* identifies its caller, which may have several sessions. A result is *withheld*
//! if it fails these checks, and the caller then gets an error result.
//!
//! *Redaction* removes configured fields from a result. A task's free text could repeat their
//! values, so it is withheld too.

use std::{cell::RefCell, mem::DropGuard, rc::Rc, time::Duration};

use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio::{task::spawn_local, time::timeout};
use toolkeel_contract::Section;
use toolkeel_policy::{
    CallError, CompiledEntry, SendState,
    results::{ResponseContext, ResultValidator, parse_result, sanitize_rpc_error},
};
use toolkeel_protocol::{
    RawObject,
    message::{INVALID_PARAMS, RpcError, RpcResult},
    parse_value,
};

use super::UpstreamRequest;
use crate::{
    session::{RequestContext, Session},
    upstream::UpstreamConnection,
};

const MAX_TASKS: usize = 10_000;
/// The number of oldest tasks that are evicted when the registry is full.
const EVICTION_BATCH_SIZE: usize = MAX_TASKS / 10;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(PartialEq, Eq, Hash)]
struct TaskKey {
    owner_id: Rc<str>,
    task_id: String,
}

impl TaskKey {
    fn new(session: &Session, task_id: &str) -> Self {
        Self {
            owner_id: Rc::clone(&session.owner_id),
            task_id: task_id.to_owned(),
        }
    }
}

/// The tasks of one server, each with the context that is needed to translate, validate and redact
/// its result.
#[derive(Default)]
pub(crate) struct TaskRegistry(RefCell<IndexMap<TaskKey, ResponseContext>>);

impl TaskRegistry {
    /// Records that `session` has started the task `task_id`.
    pub fn register_task(&self, session: &Session, task_id: &str, context: ResponseContext) {
        let mut tasks = self.0.borrow_mut();
        if tasks.len() >= MAX_TASKS {
            tasks.drain(..EVICTION_BATCH_SIZE);
        }
        tasks.insert(TaskKey::new(session, task_id), context);
    }

    /// Returns the context of the task `task_id`, if it belongs to `session`.
    ///
    /// The context has the tool's current policy, so that a new redaction covers old tasks.
    pub fn find_context(&self, session: &Session, task_id: &Value) -> Option<ResponseContext> {
        let key = TaskKey::new(session, task_id.as_str()?);
        let mut context = self.0.borrow().get(&key).cloned()?;
        if let Some(policy) = session
            .upstream
            .revisions()
            .find_active(context.revision_digest)
            && let Some(current_entry) = policy.entries(Section::Tools).get(&context.entry.name)
        {
            context.entry = Rc::clone(current_entry);
        }
        Some(context)
    }
}

/// Returns a guard that cancels the task `task_id` unless it is dismissed. It is for tasks that the
/// client does not know about, and so cannot cancel.
pub(super) fn cancel_task_on_drop(
    connection: &UpstreamConnection,
    task_id: Value,
) -> DropGuard<(), impl FnOnce(()) + use<>> {
    let transport = Rc::clone(&connection.transport);
    DropGuard::new((), move |()| {
        spawn_local(async move {
            let request = transport.send_request("tasks/cancel", json!({"taskId": task_id}));
            timeout(CANCEL_TIMEOUT, request).await
        });
    })
}

/// Builds the result that replaces the withheld result of a task that has run.
fn build_withheld_result(entry: &CompiledEntry, error: CallError) -> Value {
    error
        .with_execution_state(entry.to_execution_state(SendState::Answered))
        .to_result()
}

/// Sanitizes the status message, the error and the result in the state `task`.
///
/// It returns `false` if the task does not belong to `session`, and must not be shown to it.
pub(crate) fn sanitize_task(session: &Session, task: &mut Value) -> bool {
    let Some(context) = session
        .upstream
        .tasks
        .find_context(session, &task["taskId"])
    else {
        return false;
    };
    let Value::Object(fields) = task else {
        return false;
    };
    // A session with a running task is not evicted as idle.
    session.track_task(
        fields.get("taskId").unwrap_or_default(),
        fields.get("status").unwrap_or_default(),
    );

    if context.has_redactions() {
        fields.shift_remove("statusMessage");
    } else if let Some(message) = fields.get_mut("statusMessage") {
        session.upstream.context.secrets.mask_json(message);
    }
    if let Some(error) = fields.get_mut("error") {
        let parsed_error =
            serde_json::from_value(error.take()).unwrap_or_else(|_| RpcError::new(0, ""));
        let masked_error = session.mask_error(parsed_error);
        *error = json!(sanitize_rpc_error(
            &context.entry,
            masked_error,
            context.has_redactions()
        ));
    }
    if let Some(result) = fields.get_mut("result") {
        *result = validate_embedded_result(session, &context, result);
    }
    true
}

/// Returns the `result` in a task's state as the caller may see it.
fn validate_embedded_result(session: &Session, context: &ResponseContext, result: &Value) -> Value {
    let text = result.to_string();
    let secrets = &session.upstream.context.secrets;
    let mask_secrets = |parts: &mut Value| secrets.mask_json_if_needed(parts);
    let validator = ResultValidator::new(context);
    let validation = parse_result(&text).and_then(|mut raw_result| {
        let validated = validator.validate_result(&mut raw_result, text.len(), mask_secrets)?;
        Ok((raw_result.to_json(), validated.extra_meta))
    });
    let (checked_text, extra_meta) = validation.unwrap_or_else(|error| {
        let withheld_result = build_withheld_result(&context.entry, error);
        (
            withheld_result.to_string(),
            withheld_result.get("_meta").cloned(),
        )
    });

    let revisions = session.upstream.revisions();
    let policy = revisions
        .find_active(context.revision_digest)
        .unwrap_or(revisions.newest());
    let mut raw_result = RawObject::parse(&checked_text).unwrap_or_default();
    // The embedded result gets the revision's digests in its `_meta`, as a direct result does.
    policy.add_contract_meta(&mut raw_result, extra_meta.as_ref());
    let mut checked_result = parse_value(&raw_result.to_json()).unwrap_or_default();
    session
        .get_default_policy()
        .endpoint
        .credentials
        .mask_json(&mut checked_result);
    checked_result
}

/// Forwards a request about one of the caller's tasks, and sanitizes the response.
pub(crate) async fn forward_task_request(
    request: &RequestContext,
    method: &str,
    params: Value,
) -> RpcResult {
    let session = &request.session;
    let task_id = params["taskId"].clone();
    let context = session
        .upstream
        .tasks
        .find_context(session, &task_id)
        .ok_or_else(|| RpcError::new(INVALID_PARAMS, "Unknown task"))?;
    // The revision selects the endpoint, and only the one that started the task knows it.
    if let Some(policy) = request.revisions.find_active(context.revision_digest) {
        request.revision_index.set(policy.index);
    }

    let mut upstream_request = UpstreamRequest::try_new(request, method, params.into())?;
    upstream_request.has_redactions = context.has_redactions();
    let text = upstream_request
        .send_unchecked()
        .await
        .map_err(|error| sanitize_rpc_error(&context.entry, error, context.has_redactions()))?;
    let mut result = parse_result(&text)?;

    if method == "tasks/result" {
        session.track_task(&task_id, &"completed".into());
        let secrets = &request.gateway_context().secrets;
        let mask_secrets = |parts: &mut Value| secrets.mask_json_if_needed(parts);
        let validation =
            ResultValidator::new(&context).validate_result(&mut result, text.len(), mask_secrets);
        return Ok(match validation {
            Ok(validated) => request.encode_result(result, validated.extra_meta.as_ref()),
            Err(error) => {
                let mut withheld_result = build_withheld_result(&context.entry, error);
                withheld_result["_meta"]["io.modelcontextprotocol/related-task"] =
                    json!({"taskId": task_id});
                request.encode_gateway_result(&withheld_result)
            }
        });
    }

    let mut task = parse_value(&text).unwrap_or_else(|| json!({}));
    let has_task_state = ["taskId", "status", "result"]
        .iter()
        .any(|key| result.contains_key(key));
    if has_task_state {
        // The requested id replaces the upstream's, so that the state is checked as this task's.
        task["taskId"] = task_id;
        sanitize_task(session, &mut task);
    }
    Ok(request.encode_result(parse_result(&task.to_string())?, None))
}

/// Forwards `tasks/list`, and keeps only the caller's tasks. The upstream may not be able to
/// distinguish the gateway's callers.
pub(crate) async fn list_tasks(request: &RequestContext, params: Value) -> RpcResult {
    let text = UpstreamRequest::try_new(request, "tasks/list", params.into())?
        .send_unchecked()
        .await?;
    let mut result = parse_result(&text)?;
    let mut tasks = result.parse_member("tasks");
    if let Value::Array(tasks) = &mut tasks {
        tasks.retain_mut(|task| sanitize_task(&request.session, task));
    }
    result.set("tasks", tasks.to_string());
    Ok(request.encode_result(result, None))
}
