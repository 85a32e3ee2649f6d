//! Reports each call that a gateway finishes: as Prometheus metrics, and optionally as an
//! OpenTelemetry span and as a line of a JSON log.
//!
//! The gateway passes a [`CallRecord`] to an [`Observer`], and [`Telemetry`] is the observer that
//! produces all three. Gauges that depend on the store or on the monitor are in `toolkeel-web`,
//! which adds them to [`Telemetry::build_registry`] at each scrape.

mod call_log;
mod call_record;
mod decisions;
mod metrics;
mod otlp;
mod otlp_config;
mod reporter;
mod span_exporter;
mod spans;
mod trace_context;

pub use self::{
    call_log::CallLogSink,
    call_record::{CallRecord, Idempotency, Observer},
    otlp_config::OtlpConfig,
    reporter::Telemetry,
    span_exporter::SpanExporter,
    trace_context::{SpanContext, TRACE_PARENT},
};
