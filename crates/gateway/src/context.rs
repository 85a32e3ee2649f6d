//! The state that all servers and sessions of one gateway process share.

use std::{
    cell::{Cell, OnceCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use toolkeel_platform::Secrets;
use toolkeel_telemetry::Observer;

use crate::{
    call_log::CallLogBuffer, consumer_cache::ConsumerCache, idempotency::IdempotencyWriter,
    in_flight::InFlightCounter,
};

/// The process-wide state of a gateway.
pub(crate) struct GatewayContext {
    /// All configured secrets, which are masked in logs, errors and stored records.
    pub secrets: Arc<Secrets>,
    /// Writes a line for the operator. It masks secrets, escapes the text, and never blocks.
    pub logger: Rc<dyn Fn(&str)>,
    /// The startup timeout from the command line, which overrides that of every server.
    pub startup_timeout: Option<Duration>,
    /// The id of this process in the store.
    pub instance_id: String,
    /// The calls that are waiting to be written to the call log.
    pub call_log: CallLogBuffer,
    /// The receiver of metrics and traces, if there is one.
    pub observer: OnceCell<Rc<dyn Observer>>,
    /// The queue of updates to idempotency records.
    pub idempotency_writer: IdempotencyWriter,
    /// The catalog revision that each consumer (named caller) last used, and when it first called.
    pub consumer_cache: ConsumerCache,
    /// The client requests in flight, across all servers.
    pub in_flight_requests: Rc<InFlightCounter>,
    /// Whether the gateway is shutting down, and starts no more calls.
    pub is_draining: Cell<bool>,
    /// The upstream connections that are being closed.
    pub closing_connections: Rc<InFlightCounter>,
}

impl GatewayContext {
    /// Writes `message` to the operator's log.
    pub fn log_message(&self, message: &str) {
        (self.logger)(message);
    }

    /// Whether calls get trace spans.
    pub fn is_tracing(&self) -> bool {
        self.observer
            .get()
            .is_some_and(|observer| observer.is_tracing())
    }
}
