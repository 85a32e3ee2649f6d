//! Queues a span for each sampled call, and sends the spans in batches to a collector, as OTLP over
//! HTTP.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use prost::Message;
use tokio::{sync::Notify, time::timeout};
use toolkeel_mcp::get_shared_client;
use toolkeel_platform::Secrets;

use crate::{
    call_record::CallRecord,
    otlp::{Attribute, ExportRequest, Span},
    otlp_config::OtlpConfig,
    spans::build_span,
};

/// How often a batch that is not full is sent.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const BATCH_SIZE: usize = 1_024;
const MAX_QUEUED_SPANS: usize = 8 * BATCH_SIZE;

/// Why a batch was not exported.
#[derive(Debug, thiserror::Error)]
enum ExportError {
    #[error("the collector cannot be used: {0}")]
    Client(#[source] toolkeel_mcp::Error),
    #[error("the collector cannot be reached by OTLP over HTTP, whose usual port is 4318")]
    Unreachable,
    #[error("the collector responded with {0}")]
    Status(StatusCode),
}

impl ExportError {
    /// Returns whether the collector may accept the same spans later.
    fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::Unreachable
                | Self::Status(
                    StatusCode::TOO_MANY_REQUESTS
                        | StatusCode::BAD_GATEWAY
                        | StatusCode::SERVICE_UNAVAILABLE
                        | StatusCode::GATEWAY_TIMEOUT
                )
        )
    }
}

/// Exports the spans of a gateway's calls.
pub struct SpanExporter {
    secrets: Arc<Secrets>,
    /// Writes a line to the operator's log.
    logger: Box<dyn Fn(&str)>,
    config: OtlpConfig,
    queue: RefCell<Vec<Span>>,
    /// Wakes [`Self::run`] before the flush interval has passed.
    flush_requested: Notify,
    /// Whether the last export failed, so that an outage is logged once.
    is_failing: Cell<bool>,
    is_shutting_down: Cell<bool>,
}

impl SpanExporter {
    /// Creates an exporter, which sends nothing until [`Self::run`] is polled. It masks `secrets`
    /// in spans, and reports an outage of the collector to `logger`.
    pub fn new(
        config: OtlpConfig,
        secrets: Arc<Secrets>,
        logger: impl Fn(&str) + 'static,
    ) -> Rc<Self> {
        Rc::new(Self {
            secrets,
            logger: Box::new(logger),
            config,
            queue: RefCell::default(),
            flush_requested: Notify::new(),
            is_failing: Cell::new(false),
            is_shutting_down: Cell::new(false),
        })
    }

    /// Queues the span of `call` if it is sampled. Returns `false` if the queue is full.
    pub(crate) fn try_enqueue(&self, call: &CallRecord<'_>) -> bool {
        let Some(context) = call.span.filter(|context| context.is_sampled) else {
            return true;
        };
        let mut queue = self.queue.borrow_mut();
        if queue.len() >= MAX_QUEUED_SPANS {
            return false;
        }

        queue.push(build_span(call, context, &self.secrets));
        // The test is for equality, so that a queue that stays above `BATCH_SIZE` during an outage
        // does not cause a retry for each span.
        if queue.len() == BATCH_SIZE {
            self.flush_requested.notify_one();
        }
        true
    }

    /// Sends the queued spans until [`Self::shut_down`] is called, and then once more.
    pub async fn run(self: Rc<Self>) {
        loop {
            let _ = timeout(FLUSH_INTERVAL, self.flush_requested.notified()).await;
            let is_final = self.is_shutting_down.get();
            self.flush_queue(is_final).await;
            if is_final {
                return;
            }
        }
    }

    /// Requests the final flush, and waits a limited time for `run_task`, which runs [`Self::run`].
    pub async fn shut_down(&self, run_task: impl Future) {
        self.is_shutting_down.set(true);
        self.flush_requested.notify_one();
        let _ = timeout(SHUTDOWN_TIMEOUT, run_task).await;
    }

    /// Sends one batch and then every further full one, or all spans if `is_final`. It stops at the
    /// first failure.
    async fn flush_queue(&self, is_final: bool) {
        while !self.queue.borrow().is_empty() {
            let result = self.send_batch().await;
            let was_failing = self.is_failing.replace(result.is_err());
            if let Err(error) = result {
                if !was_failing {
                    (self.logger)(&format!("cannot export traces: {error}"));
                }
                return;
            }
            if !is_final && self.queue.borrow().len() < BATCH_SIZE {
                return;
            }
        }
    }

    /// Sends the oldest spans, and queues them again after a retryable failure.
    async fn send_batch(&self) -> Result<(), ExportError> {
        let span_count = self.queue.borrow().len().min(BATCH_SIZE);
        let spans = self.queue.borrow_mut().drain(..span_count).collect();
        let resource_attributes = self
            .config
            .resource_attributes
            .iter()
            .map(|(key, value)| Attribute::new(key, value));
        let request = ExportRequest::new(resource_attributes.collect(), spans);

        let result = self.post_request(&request).await;
        if result.as_ref().is_err_and(ExportError::is_retryable) {
            self.queue.borrow_mut().splice(..0, request.into_spans());
        }
        result
    }

    async fn post_request(&self, request: &ExportRequest) -> Result<(), ExportError> {
        let OtlpConfig { url, headers, .. } = &self.config;
        let response = get_shared_client(url)
            .map_err(ExportError::Client)?
            .post(url.clone())
            .headers(headers.clone())
            .timeout(REQUEST_TIMEOUT)
            .body(request.encode_to_vec())
            .send()
            .await
            .map_err(|_| ExportError::Unreachable)?;

        let status = response.status();
        if status.is_success() {
            Ok(())
        } else {
            Err(ExportError::Status(status))
        }
    }
}
