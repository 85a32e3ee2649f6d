//! The observer that passes each finished call on to the metrics, the traces and the JSON log.

use std::{io, rc::Rc};

use prometheus::Registry;

use crate::{
    call_log::{CallLogSink, build_log_line},
    call_record::{CallRecord, Observer},
    metrics::Metrics,
    span_exporter::SpanExporter,
};

/// Observes the calls of a gateway. It never waits: what cannot be queued is dropped and counted.
pub struct Telemetry {
    metrics: Metrics,
    span_exporter: Option<Rc<SpanExporter>>,
    call_log: Option<CallLogSink>,
}

impl Telemetry {
    /// Creates the metrics. Spans and log lines are produced only if they have a destination.
    pub fn new(
        span_exporter: Option<Rc<SpanExporter>>,
        call_log: Option<CallLogSink>,
    ) -> Result<Self, io::Error> {
        Ok(Self {
            metrics: Metrics::new().map_err(io::Error::other)?,
            span_exporter,
            call_log,
        })
    }

    /// Creates the registry of one scrape, with the counters of calls. It prefixes the name of each
    /// metric with `toolkeel_`, including those that the caller adds.
    pub fn build_registry(&self) -> Result<Registry, prometheus::Error> {
        self.metrics.build_registry()
    }
}

impl Observer for Telemetry {
    fn is_tracing(&self) -> bool {
        self.span_exporter.is_some()
    }

    fn record_call(&self, call: &CallRecord<'_>) {
        self.metrics.count_call(call);
        if let Some(exporter) = &self.span_exporter
            && !exporter.try_enqueue(call)
        {
            self.metrics.count_dropped("span");
        }
        if let Some(try_write_line) = &self.call_log
            && !try_write_line(build_log_line(call))
        {
            self.metrics.count_dropped("log");
        }
    }
}
