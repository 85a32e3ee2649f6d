//! The gateway as a whole: its construction, its public accessors and its shutdown sequence.
//!
//! An *upstream* is one proxied server, and the *store* is the gateway's database. A *rollout*
//! moves callers to a server's next release, and may *mirror* (copy) calls to it. The *monitor*
//! polls the servers' catalogs from another crate, through the public accessors.

mod maintenance;

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::{sync::OnceCell as AsyncOnceCell, time::timeout};
use toolkeel_platform::{AbortOnDropHandle, Secrets};
use toolkeel_project::{FileFingerprint, Project};
use toolkeel_store::{
    GatewayInstance, Store, StoreConfig, generate_random_hex, time::get_current_second,
};
use toolkeel_telemetry::Observer;

use crate::{
    CatalogPoller, Error, GatewayOptions, ServerConfigSnapshot,
    call_log::{CallLogBuffer, CallLogWriter},
    config::{GatewayConfig, load_config},
    consumer_cache::ConsumerCache,
    context::GatewayContext,
    idempotency::{self, IdempotencyWriter},
    rollout::controller::RolloutController,
    upstream::Upstream,
};

/// How long a shutdown waits for the requests in flight.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a shutdown waits for mirrored calls. Clients do not wait much longer for an exit.
const MIRROR_DRAIN_TIMEOUT: Duration = Duration::from_millis(1_500);
/// How long a shutdown waits for connections to close and for the last writes to the store.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const ROLLOUT_SYNC_TIMEOUT: Duration = Duration::from_secs(3);
/// The longest time that a store operation can take to fail.
const MAX_STORE_FAILURE_DELAY: Duration = Duration::from_secs(10);

/// A gateway process, which a listener serves to clients.
pub struct Gateway {
    /// The state that all upstreams and sessions share.
    pub(crate) context: Rc<GatewayContext>,
    options: GatewayOptions,
    project: RefCell<Arc<Project>>,
    upstreams: RefCell<HashMap<String, Rc<Upstream>>>,
    /// The fingerprint of the project's files when they were last loaded.
    loaded_fingerprint: RefCell<FileFingerprint>,
    /// Synchronizes the routing of calls with the rollouts in the store.
    pub(crate) rollout_controller: RolloutController,
    /// The location of the store. A reload does not change it.
    pub store_config: StoreConfig,
    store: AsyncOnceCell<Store>,
    last_store_failure_at: Cell<Option<Instant>>,
}

impl Gateway {
    /// Loads the project's files. It must be called inside a Tokio local runtime.
    ///
    /// `logger` writes a line for the operator. It must mask secrets, escape the text, and never
    /// block.
    pub fn new(options: GatewayOptions, logger: Rc<dyn Fn(&str)>) -> Result<Rc<Self>, Error> {
        // The fingerprint is taken first, so that an edit during the load triggers a reload.
        let fingerprint = FileFingerprint::for_project(options.config_path.as_deref());
        let config = load_config(&options)?;
        let context = GatewayContext {
            secrets: Arc::clone(&options.secrets),
            logger,
            startup_timeout: options.startup_timeout,
            instance_id: generate_random_hex::<16>()?,
            call_log: CallLogBuffer::default(),
            observer: OnceCell::new(),
            idempotency_writer: IdempotencyWriter::default(),
            consumer_cache: ConsumerCache::default(),
            in_flight_requests: Rc::default(),
            is_draining: false.into(),
            closing_connections: Rc::default(),
        };
        let gateway = Self {
            context: Rc::new(context),
            options,
            project: Arc::clone(&config.project).into(),
            upstreams: RefCell::default(),
            loaded_fingerprint: fingerprint.into(),
            rollout_controller: RolloutController::default(),
            store: AsyncOnceCell::new(),
            last_store_failure_at: Cell::default(),
            store_config: config.project.resolve_store_config()?,
        };
        gateway.apply_config(config);
        Ok(Rc::new(gateway))
    }

    /// Sets the receiver of call records. Only the first call has an effect.
    pub fn set_observer(&self, observer: Rc<dyn Observer>) {
        let _ = self.context.observer.set(observer);
    }

    /// Returns the id of this process in the store.
    pub fn instance_id(&self) -> &str {
        &self.context.instance_id
    }

    /// Writes `message` to the operator's log.
    pub fn log_message(&self, message: &str) {
        self.context.log_message(message);
    }

    /// Returns the secrets that must be masked in any output.
    pub fn secrets(&self) -> &Arc<Secrets> {
        &self.context.secrets
    }

    /// Whether the gateway is shutting down, and starts no more calls.
    pub fn is_draining(&self) -> bool {
        self.context.is_draining.get()
    }

    /// Returns the number of client requests in flight.
    pub fn in_flight_requests(&self) -> usize {
        self.context.in_flight_requests.count()
    }

    /// Records that the monitor could not use the store. Returns whether this starts an outage.
    pub fn record_store_failure(&self) -> bool {
        let is_ongoing = self.is_store_failing();
        self.last_store_failure_at.set(Some(Instant::now()));
        !is_ongoing
    }

    /// Whether the monitor failed to use the store within its last interval. Reads may still work.
    pub fn is_store_failing(&self) -> bool {
        let window = self.project().gateway.monitoring.interval + MAX_STORE_FAILURE_DELAY;
        self.last_store_failure_at
            .get()
            .is_some_and(|failed_at| failed_at.elapsed() < window)
    }

    /// Returns the store, and opens it on first use.
    pub async fn open_store(&self) -> Result<&Store, toolkeel_store::Error> {
        self.store
            .get_or_try_init(|| Store::open(&self.store_config))
            .await
    }

    /// Returns the names of the servers that the gateway serves.
    pub fn server_names(&self) -> BTreeSet<String> {
        self.upstreams.borrow().keys().cloned().collect()
    }

    /// Returns the current configuration of the server `name`, if it is served.
    pub fn get_server_config(&self, name: &str) -> Option<ServerConfigSnapshot> {
        Some(self.find_upstream(name)?.get_server_config())
    }

    /// Creates a catalog poller for the server `name`, if it is served.
    pub fn create_poller(&self, name: &str) -> Option<CatalogPoller> {
        self.find_upstream(name).map(CatalogPoller::new)
    }

    /// Returns the current configuration.
    pub fn project(&self) -> Arc<Project> {
        Arc::clone(&self.project.borrow())
    }

    /// Returns the server `name`, if it is served.
    pub(crate) fn find_upstream(&self, name: &str) -> Option<Rc<Upstream>> {
        self.upstreams.borrow().get(name).cloned()
    }

    /// Returns all served servers, in no particular order.
    pub(crate) fn list_upstreams(&self) -> Vec<Rc<Upstream>> {
        self.upstreams.borrow().values().cloned().collect()
    }

    /// Switches to `config`: it adds new servers, updates existing ones and drains removed ones.
    fn apply_config(&self, config: GatewayConfig) {
        let GatewayConfig {
            project,
            servers,
            warnings,
        } = config;
        for warning in &warnings {
            self.log_message(warning);
        }

        let call_log = &self.context.call_log;
        let mut old_upstreams = self.upstreams.take();
        for server_config in servers {
            let name = server_config.contract.server_name.clone();
            let upstream = if let Some(upstream) = old_upstreams.remove(&name) {
                upstream.apply_config(server_config);
                upstream
            } else {
                // The log records since when it has this server's calls.
                call_log.start_coverage(&name);
                Upstream::new(Rc::clone(&self.context), server_config)
            };
            self.upstreams.borrow_mut().insert(name, upstream);
        }
        for removed_upstream in old_upstreams.values() {
            removed_upstream.drain();
        }

        call_log.retention.set(project.gateway.retention);
        call_log
            .receipt_retention
            .set(project.gateway.receipt_retention);
        self.project.replace(project);
    }

    /// Reads the rollouts, and writes their metrics. It must run before the first call is routed.
    pub(crate) async fn sync_rollouts(&self) {
        let _ = timeout(
            ROLLOUT_SYNC_TIMEOUT,
            self.rollout_controller.reconcile(self),
        )
        .await;
    }

    /// Runs the background tasks until `listener` returns. It then drains the calls, closes the
    /// upstream connections and flushes the log.
    pub(crate) async fn run_until(self: &Rc<Self>, listener: impl Future<Output = ()>) {
        let instance = GatewayInstance {
            id: self.context.instance_id.clone(),
            server: self
                .options
                .proxied_server
                .as_ref()
                .map(|server| server.name.clone()),
            started_at: get_current_second(),
        };
        let log_writer = CallLogWriter::new(
            Rc::clone(&self.context),
            self.store_config.clone(),
            instance,
        );
        let mut log_task = AbortOnDropHandle::spawn(log_writer.run_until_shutdown());
        let reload_task = AbortOnDropHandle::spawn(Rc::clone(self).run_reload_loop());
        let _idempotency_task = AbortOnDropHandle::spawn(idempotency::run_writer(
            Rc::clone(&self.context),
            self.store_config.clone(),
        ));
        let rollout_task = AbortOnDropHandle::spawn(RolloutController::run_loop(Rc::clone(self)));
        let store_check_task = AbortOnDropHandle::spawn(Rc::clone(self).run_store_check_loop());

        listener.await;

        let _ = timeout(
            DRAIN_TIMEOUT,
            self.context.in_flight_requests.wait_until_idle(),
        )
        .await;
        drop((reload_task, rollout_task, store_check_task));
        for upstream in self.list_upstreams() {
            if let Some(rollout) = upstream.active_rollout() {
                let _ = timeout(MIRROR_DRAIN_TIMEOUT, rollout.wait_for_mirrors()).await;
            }
        }
        self.sync_rollouts().await;
        for upstream in self.list_upstreams() {
            upstream.shut_down();
        }
        let _ = timeout(FLUSH_TIMEOUT, self.flush_and_close_stores(&mut log_task)).await;
    }

    async fn flush_and_close_stores(&self, log_task: &mut AbortOnDropHandle) {
        let context = &self.context;
        // Closing the connections fails the remaining calls, which then belong in the log.
        context.closing_connections.wait_until_idle().await;
        // Over HTTP, a call may outlive its connection.
        // Such calls will not be logged, so they are recorded as a gap.
        let unfinished_count = context.in_flight_requests.count();
        if unfinished_count > 0 {
            context.call_log.record_gap(unfinished_count);
        }
        context
            .idempotency_writer
            .pending_writes
            .wait_until_idle()
            .await;
        context.call_log.request_shutdown();
        log_task.join().await;

        // SQLite's main file contains the whole store only after every connection is closed.
        context.idempotency_writer.close_store().await;
        if let Some(store) = self.store.get() {
            store.close().await;
        }
    }
}
