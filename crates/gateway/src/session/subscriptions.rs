//! The notifications that a client has asked for, and their delivery.
//!
//! A legacy client uses `logging/setLevel` and `resources/subscribe`. A modern client keeps a
//! `subscriptions/listen` request open. `subscription_sync` passes both on to the upstream.
//!
//! *Legacy* is MCP up to 2025-11-25, and *modern* is MCP from 2026-07-28. A *listener* here is one
//! open `subscriptions/listen` request, and a *frame* is one serialized JSON-RPC message.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    mem::DropGuard,
    rc::Rc,
};

use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, Notify},
    task::spawn_local,
};
use toolkeel_contract::{ProtocolGeneration, Section};
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_protocol::{
    message::{INVALID_PARAMS, Notification, RpcError, RpcResult, encode_notification},
    protocol_version::SUBSCRIPTION_KEY,
};

use super::{ClientQueue, RequestContext, Session, subscription_sync::AppliedSubscriptions};
use crate::{proxy::tasks, revisions::RevisionPolicy, upstream::UpstreamConnection};

/// The method with which a modern client subscribes to notifications.
pub(super) const LISTEN_METHOD: &str = "subscriptions/listen";
/// The JSON text of a result without members.
pub(super) const EMPTY_RESULT: &str = "{}";
/// The log levels, from the least to the most severe.
const LOG_LEVELS: [&str; 8] = [
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
];
const MAX_SUBSCRIBED_URIS: usize = 10_000;

/// The notification that a list has changed.
struct ListChange {
    method: &'static str,
    /// The key that requests the notification in the filter of `subscriptions/listen`.
    filter_key: &'static str,
}

/// The list-changed notifications, indexed by [`Section`].
const LIST_CHANGES: [ListChange; Section::ALL.len()] = [
    ListChange {
        method: "notifications/tools/list_changed",
        filter_key: "toolsListChanged",
    },
    ListChange {
        method: "notifications/prompts/list_changed",
        filter_key: "promptsListChanged",
    },
    ListChange {
        method: "notifications/resources/list_changed",
        filter_key: "resourcesListChanged",
    },
];

/// The subscriptions of one session.
#[derive(Default)]
pub(crate) struct Subscriptions {
    /// The least severe level of log messages to request from the upstream.
    pub log_level: Cell<Option<&'static str>>,
    /// The resources to which a legacy client has subscribed.
    pub(super) resource_uris: RefCell<BTreeSet<String>>,
    /// The open `subscriptions/listen` requests of a modern client.
    pub(super) listeners: RefCell<Vec<Rc<SubscriptionListener>>>,
    /// What the upstream has been asked for.
    pub(super) applied: Mutex<AppliedSubscriptions>,
    /// The background task that brings `applied` up to date.
    pub(super) sync_task: RefCell<Option<AbortOnDropHandle>>,
    closed: Notify,
}

/// One open `subscriptions/listen` request.
pub(super) struct SubscriptionListener {
    request_id: Value,
    /// The part of the client's filter that the gateway has granted.
    pub filter: Value,
    queue: Rc<ClientQueue>,
}

/// Returns the severity of the log `level` as an index, or `None` if it is not a level.
pub(crate) fn rank_log_level(level: &Value) -> Option<usize> {
    LOG_LEVELS.iter().position(|name| level == name)
}

impl SubscriptionListener {
    /// Returns the strings in the array `key` of the filter.
    pub fn iter_filter_items(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.filter[key]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    fn matches_notification(&self, notification: &Notification) -> bool {
        let Notification { method, params } = notification;
        match method.as_str() {
            // An update may name a part of the subscribed resource.
            "notifications/resources/updated" => params["uri"].as_str().is_some_and(|uri| {
                self.iter_filter_items("resourceSubscriptions")
                    .any(|prefix| uri.starts_with(prefix))
            }),
            "notifications/tasks" => self
                .iter_filter_items("taskIds")
                .any(|task_id| params["taskId"] == task_id),
            _ => LIST_CHANGES
                .iter()
                .any(|change| change.method == method && self.filter[change.filter_key] == true),
        }
    }

    fn encode_frame(&self, method: &str, mut params: Value) -> Vec<u8> {
        params["_meta"][SUBSCRIPTION_KEY] = self.request_id.clone();
        encode_notification(method, &params)
    }
}

impl Subscriptions {
    /// Whether a `subscriptions/listen` request is open.
    pub fn has_listeners(&self) -> bool {
        !self.listeners.borrow().is_empty()
    }

    /// Ends every `subscriptions/listen` request.
    pub fn close(&self) {
        self.sync_task.take();
        self.closed.notify_waiters();
    }
}

impl Session {
    /// Notifies the client, in the background, that the gateway's list of `section` has changed.
    pub fn notify_list_changed(self: &Rc<Self>, section: Section) {
        let notification = Notification {
            method: LIST_CHANGES[section as usize].method.to_owned(),
            params: json!({}),
        };
        let session = Rc::clone(self);
        spawn_local(async move { session.publish_notification(notification).await });
    }

    /// Sanitizes `notification`, and sends it to the matching listeners or to a legacy client.
    pub(super) async fn publish_notification(&self, mut notification: Notification) {
        let Notification { method, params } = &mut notification;
        // `sanitize_task` returns `false` for a task (a call with a deferred result) of another
        // caller.
        if method.starts_with("notifications/tasks") && !tasks::sanitize_task(self, params) {
            return;
        }
        if !self.sanitize_notification(method, params, self.has_redactions.get()) {
            return;
        }

        let listeners = self.subscriptions.listeners.borrow().clone();
        for listener in &listeners {
            if listener.matches_notification(&notification) {
                let frame =
                    listener.encode_frame(&notification.method, notification.params.clone());
                listener.queue.send_frame_or_drop(frame).await;
            }
        }
        if self.client().generation == Some(ProtocolGeneration::Legacy) {
            if let Some(Value::Object(meta)) = notification.params.get_mut("_meta") {
                // A modern upstream has added the id of the gateway's own subscription.
                meta.shift_remove(SUBSCRIPTION_KEY);
            }
            self.forward_notification(&notification).await;
        }
    }

    /// Handles `logging/setLevel`.
    pub async fn set_log_level(
        self: &Rc<Self>,
        policy: &RevisionPolicy,
        level: &Value,
    ) -> RpcResult {
        let rank = rank_log_level(level)
            .ok_or_else(|| RpcError::new(INVALID_PARAMS, "Unknown log level"))?;
        self.subscriptions.log_level.set(Some(LOG_LEVELS[rank]));
        // An unavailable upstream gets the level when it is reconnected.
        let _ = self.sync_subscriptions(policy).await;
        Ok(EMPTY_RESULT.to_owned())
    }

    /// Handles `resources/subscribe` if `is_subscribed`, and otherwise `resources/unsubscribe`.
    pub(super) async fn set_resource_subscription(
        self: &Rc<Self>,
        policy: &RevisionPolicy,
        uri: &Value,
        is_subscribed: bool,
    ) -> RpcResult {
        let uri = uri
            .as_str()
            .ok_or_else(|| RpcError::new(INVALID_PARAMS, "`uri` is missing."))?;
        let connection = self.get_connection(policy).await?;
        if !supports_resource_subscriptions(&connection) {
            return Err(RpcError::method_not_found());
        }

        let uris = &self.subscriptions.resource_uris;
        if !is_subscribed {
            uris.borrow_mut().remove(uri);
        } else if uris.borrow().len() < MAX_SUBSCRIBED_URIS {
            uris.borrow_mut().insert(uri.to_owned());
        } else {
            return Err(RpcError::new(
                INVALID_PARAMS,
                "There are too many subscriptions.",
            ));
        }
        if let Err(error) = self.sync_subscriptions(policy).await {
            uris.borrow_mut().remove(uri);
            return Err(error);
        }
        Ok(EMPTY_RESULT.to_owned())
    }
}

fn supports_resource_subscriptions(connection: &UpstreamConnection) -> bool {
    connection.server_capability("resources")["subscribe"] == true
}

impl RequestContext {
    /// Handles `subscriptions/listen`, until the client cancels it or the session closes.
    pub(super) async fn handle_listen(
        &self,
        request_id: &Value,
        requested_filter: &Value,
    ) -> RpcResult {
        let subscriptions = &self.session.subscriptions;
        let session_closed = subscriptions.closed.notified();
        let filter = self.grant_filter(requested_filter).await?;

        // The listener has its own queue, because a notification that arrives during the sync must
        // follow the acknowledgement.
        let listener = Rc::new(SubscriptionListener {
            request_id: request_id.clone(),
            filter,
            queue: Rc::default(),
        });
        subscriptions
            .listeners
            .borrow_mut()
            .push(Rc::clone(&listener));
        let _registration = DropGuard::new(&listener, |listener| {
            subscriptions
                .listeners
                .borrow_mut()
                .retain(|other| !Rc::ptr_eq(listener, other));
        });
        let _ = self.session.sync_subscriptions(self.policy()).await;
        let acknowledgement = listener.encode_frame(
            "notifications/subscriptions/acknowledged",
            json!({"notifications": listener.filter}),
        );
        self.client_queue.force_send_frame(acknowledgement);

        let forwarding = async {
            while let Some(frame) = listener.queue.receive().await {
                self.client_queue.send_frame_or_drop(frame).await;
            }
        };
        tokio::select! {
            () = session_closed => {}
            () = forwarding => {}
        }
        Ok(self.encode_gateway_result(&json!({"_meta": {SUBSCRIPTION_KEY: request_id}})))
    }

    /// Returns the part of `requested_filter` that the caller may have and the upstream supports.
    async fn grant_filter(&self, requested_filter: &Value) -> Result<Value, RpcError> {
        let session = &self.session;
        let connection = session.get_connection(self.policy()).await.ok();
        let mut filter = requested_filter
            .as_object()
            .cloned()
            .ok_or_else(|| RpcError::new(INVALID_PARAMS, "`notifications` is missing."))?;
        filter.retain(|key, value| match key.as_str() {
            "resourceSubscriptions" => {
                self.authorize_resources().is_ok()
                    && connection
                        .as_deref()
                        .is_none_or(supports_resource_subscriptions)
            }
            // A caller may subscribe only to the tasks that it has started.
            "taskIds" => {
                if let Value::Array(task_ids) = value {
                    task_ids.retain(|task_id| {
                        session
                            .upstream
                            .tasks
                            .find_context(session, task_id)
                            .is_some()
                    });
                }
                value.is_array()
            }
            _ => *value == true && LIST_CHANGES.iter().any(|change| change.filter_key == key),
        });
        Ok(filter.into())
    }
}
