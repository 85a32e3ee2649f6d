//! Starts and stops the monitor's background tasks.
//!
//! A *poller* for each server reads its catalog periodically, and queues alerts in the store. The
//! *alert rules* queue the alerts that follow from stored data, and the *dispatcher* sends all of
//! them to webhooks. The *heartbeat* lets *replicas*, the gateways that share one store, divide the
//! servers among them.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use toolkeel_gateway::Gateway;
use toolkeel_platform::AbortOnDropHandle;
use toolkeel_project::Project;

use crate::{
    context::MonitorContext,
    dispatcher::WebhookDispatcher,
    heartbeat::{deregister_replica, run_heartbeat_loop},
    poller::run_poller,
    store_alerts::run_alert_rules,
};

/// How often the supervisor checks whether the gateway has reloaded its configuration.
const RELOAD_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The delay between the first polls of consecutive servers, so that they do not all start at once.
const FIRST_POLL_STAGGER: Duration = Duration::from_millis(30);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// The running monitor of one gateway.
pub struct Monitor {
    context: Rc<MonitorContext>,
    dispatcher: Rc<WebhookDispatcher>,
    tasks: [AbortOnDropHandle; 4],
}

impl Monitor {
    /// Spawns the monitor's tasks on the current thread.
    pub fn start(gateway: Rc<Gateway>) -> Self {
        let context = Rc::new(MonitorContext::new(gateway));
        let dispatcher = Rc::new(WebhookDispatcher::new(Rc::clone(&context)));
        let tasks = [
            AbortOnDropHandle::spawn(supervise_pollers(Rc::clone(&context))),
            AbortOnDropHandle::spawn(run_heartbeat_loop(Rc::clone(&context))),
            AbortOnDropHandle::spawn(run_alert_rules(Rc::clone(&context))),
            AbortOnDropHandle::spawn(Rc::clone(&dispatcher).run()),
        ];
        Self {
            context,
            dispatcher,
            tasks,
        }
    }

    /// Stops the monitor. It lets the webhook requests in flight finish, because their alerts would
    /// otherwise be sent again, and deregisters, so that other replicas take over immediately.
    pub async fn stop(self) {
        drop(self.tasks);
        let shutdown = async {
            tokio::join!(
                self.dispatcher.shut_down(),
                deregister_replica(&self.context)
            )
        };
        let _ = timeout(SHUTDOWN_TIMEOUT, shutdown).await;
    }
}

/// Keeps one poller running for each server, across reloads of the configuration.
async fn supervise_pollers(context: Rc<MonitorContext>) {
    let mut pollers = BTreeMap::new();
    let mut applied_project: Option<Arc<Project>> = None;
    loop {
        // A *project* is the parsed configuration. A reload replaces its `Arc`.
        let project = context.gateway.project();
        if applied_project
            .as_ref()
            .is_none_or(|applied| !Arc::ptr_eq(applied, &project))
        {
            applied_project = Some(project);
            reconcile_pollers(&context, &mut pollers);
        }
        sleep(RELOAD_CHECK_INTERVAL).await;
    }
}

/// Stops the pollers of removed servers, and starts one for each server that has none running.
fn reconcile_pollers(
    context: &Rc<MonitorContext>,
    pollers: &mut BTreeMap<String, AbortOnDropHandle>,
) {
    let mut unpolled_servers = context.gateway.server_names();
    // Only replicas with the same *fleet* (set of servers) divide the polling among them.
    context.replicas.set_fleet(&unpolled_servers);
    // `remove` returns whether the server is still configured, and leaves in the set only the
    // servers without a running poller.
    pollers.retain(|server, poller| !poller.is_finished() && unpolled_servers.remove(server));

    for (index, server) in (0..).zip(unpolled_servers) {
        let poller = run_poller(
            Rc::clone(context),
            server.clone(),
            FIRST_POLL_STAGGER * index,
        );
        pollers.insert(server, AbortOnDropHandle::spawn(poller));
    }
}
