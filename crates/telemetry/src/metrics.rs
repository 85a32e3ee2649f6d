//! The counters for Prometheus. The values of every label come from the approved catalogs (the
//! *lock*) or from toolkeel, so no client can add a time series.

use prometheus::{Error, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

use crate::call_record::CallRecord;

const METRIC_PREFIX: &str = "toolkeel";
const DURATION_BUCKETS_SECONDS: [f64; 11] = [
    0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0,
];

/// The counters of this gateway process.
pub(crate) struct Metrics {
    calls: IntCounterVec,
    call_durations: HistogramVec,
    dropped: IntCounterVec,
}

impl Metrics {
    /// Creates the counters.
    pub fn new() -> Result<Self, Error> {
        let calls = Opts::new("calls_total", "Calls, by their outcome in the log.");
        let durations = HistogramOpts::new(
            "call_duration_seconds",
            "Time from a call's arrival to its result.",
        )
        .buckets(DURATION_BUCKETS_SECONDS.into());
        let dropped = Opts::new(
            "dropped_total",
            "Spans and log lines that could not be sent.",
        );
        Ok(Self {
            calls: IntCounterVec::new(calls, &["server", "tool", "outcome"])?,
            call_durations: HistogramVec::new(durations, &["server"])?,
            dropped: IntCounterVec::new(dropped, &["kind"])?,
        })
    }

    /// Counts a finished call and its latency.
    ///
    /// `call.name` is `None` for a name that is not in the lock, so all such calls share one label.
    pub fn count_call(&self, call: &CallRecord<'_>) {
        self.calls
            .with_label_values(&[call.server, call.name.unwrap_or(""), call.status.as_str()])
            .inc();
        self.call_durations
            .with_label_values(&[call.server])
            .observe(call.latency.as_secs_f64());
    }

    /// Counts a dropped item of `kind`, which is `span` or `log`.
    pub fn count_dropped(&self, kind: &str) {
        self.dropped.with_label_values(&[kind]).inc();
    }

    /// Creates a registry that contains the counters.
    pub fn build_registry(&self) -> Result<Registry, Error> {
        let registry = Registry::new_custom(Some(METRIC_PREFIX.to_owned()), None)?;
        registry.register(Box::new(self.calls.clone()))?;
        registry.register(Box::new(self.call_durations.clone()))?;
        registry.register(Box::new(self.dropped.clone()))?;

        Ok(registry)
    }
}
