//! The state that the monitor's tasks share.
//!
//! Each server has a *poller*, the task that periodically reads its catalog. Alerts are queued in
//! the store's *outbox*, from which the *dispatcher* sends them to webhooks. *Replicas* are
//! gateways that share one store.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, time::timeout};
use toolkeel_gateway::Gateway;
use toolkeel_store::Error;

use crate::{membership::ReplicaSet, webhooks::Webhooks};

const STORE_TIMEOUT: Duration = Duration::from_secs(20);

/// The state that the monitor's tasks share.
pub(crate) struct MonitorContext {
    /// The gateway whose servers are monitored.
    pub gateway: Rc<Gateway>,
    /// The replicas among which the servers are divided.
    pub replicas: ReplicaSet,
    /// Wakes the dispatcher when the outbox may have a new message.
    pub message_enqueued: Notify,
    /// The period in which every server is reconnected once. Pollers reconnect because an open
    /// connection would never show a new release. Each adds a multiple of its server's connect
    /// duration to this period, which limits the fraction of time spent on connecting.
    pub reconnect_cycle: Cell<Duration>,
    webhooks: RefCell<Rc<Webhooks>>,
}

impl MonitorContext {
    /// Creates the context, and logs each webhook whose configuration cannot be resolved.
    pub fn new(gateway: Rc<Gateway>) -> Self {
        Self {
            webhooks: RefCell::new(resolve_webhooks(&gateway)),
            gateway,
            replicas: ReplicaSet::default(),
            message_enqueued: Notify::new(),
            reconnect_cycle: Cell::default(),
        }
    }

    /// Returns the webhooks of the current configuration, resolving them again after a reload.
    pub fn get_webhooks(&self) -> Rc<Webhooks> {
        let is_current = Arc::ptr_eq(&self.webhooks.borrow().project, &self.gateway.project());
        if !is_current {
            self.webhooks.replace(resolve_webhooks(&self.gateway));
        }
        Rc::clone(&self.webhooks.borrow())
    }

    /// Returns whether `server` is assigned to this replica.
    pub fn owns_server(&self, server: &str) -> bool {
        self.replicas
            .owns_server(self.gateway.instance_id(), server)
    }

    /// Runs `operation` with a timeout, and returns `None` if it fails. An outage of the store is
    /// logged once, however many tasks run into it.
    pub async fn run_store_operation<T>(
        &self,
        operation: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let result = timeout(STORE_TIMEOUT, Box::pin(operation))
            .await
            .unwrap_or(Err(Error::Timeout));
        if let Err(error) = &result
            // `record_store_failure` returns `true` only for the first failure of an outage.
            && self.gateway.record_store_failure()
        {
            let help = error.help();
            self.gateway.log_message(&format!(
                "cannot record history and alerts: {error}; {help}"
            ));
        }
        result.ok()
    }
}

fn resolve_webhooks(gateway: &Gateway) -> Rc<Webhooks> {
    let webhooks = Webhooks::resolve(gateway.project(), gateway.secrets());
    for error in webhooks.errors() {
        let help = error.help();
        gateway.log_message(&format!(
            "alerts for a webhook stay queued: {error}; {help}"
        ));
    }
    Rc::new(webhooks)
}
