//! Requests a session's subscriptions from the upstream, in the upstream's protocol generation,
//! and requests them again after a reconnection.
//!
//! The *upstream* is the proxied server. A *legacy* one (MCP up to 2025-11-25) takes a request for
//! each change. A *modern* one takes the whole set in one long-lived `subscriptions/listen`
//! request, which is replaced when the set changes.

use std::{
    collections::BTreeSet,
    mem,
    rc::{Rc, Weak},
};

use serde_json::json;
use tokio::time::timeout;
use toolkeel_contract::ProtocolGeneration;
use toolkeel_mcp::{Error, OutgoingRequest};
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_protocol::message::{Message, RpcError};

use super::{Session, subscriptions::LISTEN_METHOD};
use crate::{revisions::RevisionPolicy, upstream::UpstreamConnection};

/// What a session needs from one connection.
#[derive(Clone, Default, PartialEq)]
struct DesiredSubscriptions {
    log_level: Option<&'static str>,
    has_resource_list_changes: bool,
    resource_uris: BTreeSet<String>,
    task_ids: BTreeSet<String>,
}

/// What has been requested on one connection.
#[derive(Default)]
pub(super) struct AppliedSubscriptions {
    connection: Weak<UpstreamConnection>,
    subscriptions: DesiredSubscriptions,
    /// The task that reads the `subscriptions/listen` stream of a modern upstream.
    stream_task: Option<AbortOnDropHandle>,
}

impl AppliedSubscriptions {
    /// Resets the state if it belongs to another connection, or if its stream has ended.
    fn reset_if_stale(&mut self, connection: Option<&Rc<UpstreamConnection>>) {
        let is_same_connection =
            connection.is_some_and(|connection| Rc::as_ptr(connection) == self.connection.as_ptr());
        let has_stream_ended = self
            .stream_task
            .as_ref()
            .is_some_and(AbortOnDropHandle::is_finished);
        if !is_same_connection || has_stream_ended {
            *self = Self {
                connection: connection.map(Rc::downgrade).unwrap_or_default(),
                ..Self::default()
            };
        }
    }
}

impl Session {
    fn compute_desired_subscriptions(
        &self,
        connection: Option<&UpstreamConnection>,
    ) -> DesiredSubscriptions {
        let is_legacy_client = self.client().generation == Some(ProtocolGeneration::Legacy);
        let mut desired = DesiredSubscriptions {
            log_level: None,
            has_resource_list_changes: is_legacy_client && self.find_open_stream().is_some(),
            resource_uris: self.subscriptions.resource_uris.borrow().clone(),
            task_ids: BTreeSet::new(),
        };
        for listener in self.subscriptions.listeners.borrow().iter() {
            desired.has_resource_list_changes |= listener.filter["resourcesListChanged"] == true;
            desired.resource_uris.extend(
                listener
                    .iter_filter_items("resourceSubscriptions")
                    .map(String::from),
            );
            desired
                .task_ids
                .extend(listener.iter_filter_items("taskIds").map(String::from));
        }

        // A legacy upstream reports list changes without a subscription.
        desired.has_resource_list_changes &= connection.is_some_and(|connection| {
            connection.transport.is_modern()
                && connection.server_capability("resources")["listChanged"] == true
        });
        // A modern upstream takes the log level with each request.
        let takes_log_level = connection.is_some_and(|connection| {
            !connection.transport.is_modern() && connection.server_capability("logging").is_object()
        });
        if takes_log_level {
            desired.log_level = self.subscriptions.log_level.get();
        }
        desired
    }

    /// Starts a sync in the background if the upstream's subscriptions are out of date.
    pub(super) fn restore_subscriptions(self: &Rc<Self>) {
        let connection = self.find_default_connection();
        // The mutex is held during a sync. This function runs periodically, so it need not wait.
        let Ok(mut applied) = self.subscriptions.applied.try_lock() else {
            return;
        };
        if self.is_closed() {
            *applied = AppliedSubscriptions::default();
            return;
        }
        let sync_task = &self.subscriptions.sync_task;
        if sync_task
            .borrow()
            .as_ref()
            .is_some_and(|task| !task.is_finished())
        {
            return;
        }

        applied.reset_if_stale(connection.as_ref());
        if applied.subscriptions != self.compute_desired_subscriptions(connection.as_deref()) {
            let session = Rc::clone(self);
            sync_task.replace(Some(AbortOnDropHandle::spawn(async move {
                let _ = session
                    .sync_subscriptions(&session.get_default_policy())
                    .await;
            })));
        }
    }

    /// Brings the upstream's subscriptions up to date, and connects if necessary.
    pub(super) async fn sync_subscriptions(
        self: &Rc<Self>,
        policy: &RevisionPolicy,
    ) -> Result<(), RpcError> {
        let connection = self.get_connection(policy).await?;
        let mut applied = self.subscriptions.applied.lock().await;
        applied.reset_if_stale(Some(&connection));
        let desired = self.compute_desired_subscriptions(Some(&connection));
        // The state is updated first, so that what the upstream rejects is not requested again.
        let previous = mem::replace(&mut applied.subscriptions, desired.clone());
        if desired == previous {
            return Ok(());
        }

        let update = async {
            if !connection.transport.is_modern() {
                return update_legacy_subscriptions(&connection, &previous, &desired).await;
            }
            applied.stream_task = self.open_upstream_stream(&connection, &desired).await?;
            Ok(())
        };
        let call_timeout = policy.server().call_timeout;
        let result = timeout(call_timeout, update).await;
        match result {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Error::Rpc { error, .. })) => Err(self.mask_error(*error)),
            Ok(Err(_)) | Err(_) => {
                // After a transport failure or a timeout, the old state makes the next sync try
                // again.
                applied.subscriptions = previous;
                Err(policy.build_unavailable_error("cannot be reached").into())
            }
        }
    }

    /// Opens `subscriptions/listen` on a modern upstream, and returns the task that reads it. It
    /// returns `None` if nothing is desired.
    async fn open_upstream_stream(
        self: &Rc<Self>,
        connection: &UpstreamConnection,
        desired: &DesiredSubscriptions,
    ) -> Result<Option<AbortOnDropHandle>, Error> {
        if *desired == DesiredSubscriptions::default() {
            return Ok(None);
        }
        let mut filter = json!({
            "resourcesListChanged": desired.has_resource_list_changes,
            "resourceSubscriptions": desired.resource_uris,
        });
        if !desired.task_ids.is_empty() {
            filter["taskIds"] = json!(desired.task_ids);
        }
        let params = connection
            .transport
            .add_client_meta(json!({"notifications": filter}));
        let mut request = connection
            .transport
            .start_request(OutgoingRequest::new(LISTEN_METHOD, &params))
            .await?;
        // The first message is the acknowledgement, or an error response.
        if let Message::Response {
            result: Err(error), ..
        } = request.next_message().await?
        {
            return Err(Error::Rpc {
                method: LISTEN_METHOD,
                error: error.into(),
                status: None,
            });
        }

        let session = Rc::downgrade(self);
        Ok(Some(AbortOnDropHandle::spawn(async move {
            while let Ok(Message::Notification(notification)) = request.next_message().await
                && notification.method != "notifications/cancelled"
                && let Some(session) = session.upgrade()
            {
                session.publish_notification(notification).await;
            }
        })))
    }
}

/// Sends a legacy upstream the difference between `old` and `new`. It continues after a JSON-RPC
/// error, and returns the last one.
async fn update_legacy_subscriptions(
    connection: &UpstreamConnection,
    old: &DesiredSubscriptions,
    new: &DesiredSubscriptions,
) -> Result<(), Error> {
    let mut requests = Vec::new();
    if let Some(level) = new.log_level
        && new.log_level != old.log_level
    {
        requests.push(("logging/setLevel", json!({"level": level})));
    }
    for uri in old.resource_uris.difference(&new.resource_uris) {
        requests.push(("resources/unsubscribe", json!({"uri": uri})));
    }
    for uri in new.resource_uris.difference(&old.resource_uris) {
        requests.push(("resources/subscribe", json!({"uri": uri})));
    }

    let mut result = Ok(());
    for (method, params) in requests {
        match connection.transport.send_request(method, params).await {
            Ok(_) => {}
            Err(error @ Error::Rpc { .. }) => result = Err(error),
            Err(error) => return Err(error),
        }
    }
    result
}
