//! Raises an `early-warning` alert when the share of a consumer's calls that are retries, are
//! rejected, or rely on defaults has risen sharply against its own previous day.
//!
//! A *consumer* is a named client of the gateway. Its *recent* counts cover the last five to ten
//! minutes, and its *baseline* the day before them. A *refusal* is a call that the gateway
//! rejected, and a call relies on *defaults* if it omits an argument that has one.
//!
//! A *retry* is a call that follows a failed call of the same tool.
//!
//! Such a rise can show that a change of the server has broken a client, even if its catalog has
//! not changed.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use toolkeel_gateway::ServerConfigSnapshot;
use toolkeel_platform::clock::now;
use toolkeel_project::AlertKind;
use toolkeel_report::pluralize;
use toolkeel_store::{
    CallRateCounts, ConsumerCallRates, Error, Store, VersionedState, time::to_period_index,
};

use crate::{
    alert::{Alert, Deduplication},
    command_line::format_command,
    context::MonitorContext,
    counts::to_count,
    state::MonitorState,
};

const COOLDOWN: Duration = Duration::from_hours(6);
/// A rate that is based on fewer matching calls is not significant.
const MIN_MATCHING_CALLS: i64 = 10;
/// With fewer calls in the previous day, there is no baseline to compare with.
const MIN_BASELINE_CALLS: i64 = 20;
/// Without a baseline, retries or rejections must be this share of the calls.
const MIN_PERCENT_WITHOUT_BASELINE: i64 = 25;
/// With a baseline, a rate must have grown by both this factor and this many percentage points.
const MIN_INCREASE_FACTOR: i64 = 2;
const MIN_INCREASE_POINTS: i64 = 10;

/// A kind of call whose rate is monitored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum RateMetric {
    Retries,
    Refusals,
    Defaults,
}

impl RateMetric {
    const ALL: [Self; 3] = [Self::Retries, Self::Refusals, Self::Defaults];

    fn name(self) -> &'static str {
        match self {
            Self::Retries => "retries",
            Self::Refusals => "refusals",
            Self::Defaults => "defaults",
        }
    }

    fn get_count(self, counts: CallRateCounts) -> i64 {
        match self {
            Self::Retries => counts.retries,
            Self::Refusals => counts.refusals,
            Self::Defaults => counts.defaults,
        }
    }

    fn is_significant(self, counts: CallRateCounts) -> bool {
        self.get_count(counts) >= MIN_MATCHING_CALLS
    }

    fn compute_percent(self, counts: CallRateCounts) -> i64 {
        100 * self.get_count(counts) / counts.calls
    }
}

/// A metric whose share of a consumer's calls has risen.
#[derive(Debug, PartialEq, Serialize)]
struct RateIncrease {
    #[serde(rename = "measure")]
    metric: RateMetric,
    /// The share in the previous day, or `None` if that had too few calls.
    #[serde(rename = "percent_before")]
    baseline_percent: Option<i64>,
    #[serde(rename = "percent")]
    recent_percent: i64,
}

impl RateIncrease {
    fn format_line(&self, recent_call_count: i64) -> String {
        let comparison = match self.baseline_percent {
            Some(percent) => format!("against {percent}% in the day before"),
            None => "with too few earlier calls for a comparison".to_owned(),
        };
        let calls = pluralize(to_count(recent_call_count), "call");
        format!(
            "{}: {}% of its last {calls}, {comparison}",
            self.metric.name(),
            self.recent_percent
        )
    }
}

/// The payload fields that only an `early-warning` alert has.
#[derive(Serialize)]
struct RateIncreaseFields<'a> {
    consumer: &'a str,
    #[serde(rename = "calls")]
    recent_call_count: i64,
    #[serde(rename = "measures")]
    increases: Vec<RateIncrease>,
}

/// Raises an alert for each consumer whose rates have risen, on the servers that are assigned to
/// this replica (gateway process).
pub(super) async fn alert_on_rate_increases(
    context: &MonitorContext,
    store: &Store,
) -> Result<(), Error> {
    for rates in store.list_recent_call_rates().await? {
        let ConsumerCallRates {
            server, consumer, ..
        } = &rates;
        let recent = rates.counts;
        let is_significant = RateMetric::ALL
            .iter()
            .any(|metric| metric.is_significant(recent));
        if !is_significant || !context.owns_server(server) {
            continue;
        }
        let Some(config) = context.gateway.get_server_config(server) else {
            continue;
        };

        let baseline = store.get_baseline_call_rates(server, consumer).await?;
        let increases = find_rate_increases(baseline, recent);
        // An outage has its own alert.
        if increases.is_empty() || is_server_down(store, server).await? {
            continue;
        }

        let fields = RateIncreaseFields {
            consumer,
            recent_call_count: recent.calls,
            increases,
        };
        // The `cause` gives concurrent replicas the same alert id. The `cooldown` also applies
        // across the boundary between two periods.
        let deduplication = Deduplication {
            cause: json!([consumer, to_period_index(now(), COOLDOWN)]),
            subject: &format!("early-warning {consumer}"),
            cooldown: COOLDOWN,
            receipt_ids: &[],
        };
        build_rate_alert(server, &config, &fields)
            .enqueue(context, deduplication)
            .await?;
    }
    Ok(())
}

async fn is_server_down(store: &Store, server: &str) -> Result<bool, Error> {
    let VersionedState { state, .. } = store.get_monitor_state::<MonitorState>(server).await?;
    Ok(state.down_since.is_some())
}

fn find_rate_increases(baseline: CallRateCounts, recent: CallRateCounts) -> Vec<RateIncrease> {
    let mut increases = Vec::new();
    for metric in RateMetric::ALL {
        if !metric.is_significant(recent) {
            continue;
        }
        let recent_percent = metric.compute_percent(recent);
        let baseline_percent =
            (baseline.calls >= MIN_BASELINE_CALLS).then(|| metric.compute_percent(baseline));

        let has_risen = match baseline_percent {
            Some(percent) => {
                recent_percent >= (percent * MIN_INCREASE_FACTOR).max(percent + MIN_INCREASE_POINTS)
            }
            // Relying on defaults is normal, so only an increase over a baseline is an anomaly.
            None => {
                metric != RateMetric::Defaults && recent_percent >= MIN_PERCENT_WITHOUT_BASELINE
            }
        };
        if has_risen {
            increases.push(RateIncrease {
                metric,
                baseline_percent,
                recent_percent,
            });
        }
    }
    increases
}

fn build_rate_alert(
    server: &str,
    config: &ServerConfigSnapshot,
    fields: &RateIncreaseFields<'_>,
) -> Alert {
    let RateIncreaseFields {
        consumer,
        recent_call_count,
        increases,
    } = fields;
    let metric_names: Vec<_> = increases
        .iter()
        .map(|increase| increase.metric.name())
        .collect();
    let title = format!(
        "{server}: the {} of {consumer} are rising",
        metric_names.join(" and ")
    );
    Alert {
        details: increases
            .iter()
            .map(|increase| increase.format_line(*recent_call_count))
            .collect(),
        suggested_command: Some(format_command(&["usage", server])),
        extra_fields: json!(fields),
        ..Alert::new(AlertKind::EarlyWarning, server, config, title)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds the counts of `calls` calls, of which `refusals` were rejected and `defaults` relied
    /// on a default. `find_rate_increases` takes the baseline first, and then the recent counts.
    fn build_counts(calls: i64, refusals: i64, defaults: i64) -> CallRateCounts {
        CallRateCounts {
            calls,
            retries: 0,
            refusals,
            defaults,
        }
    }

    fn build_increase(metric: RateMetric, baseline: Option<i64>, recent: i64) -> RateIncrease {
        RateIncrease {
            metric,
            baseline_percent: baseline,
            recent_percent: recent,
        }
    }

    #[test]
    fn rate_that_has_not_doubled_is_not_an_increase() {
        // Refusals rise from 2% to 30%, and defaults only from 90% to 100%.
        assert_eq!(
            find_rate_increases(build_counts(1_000, 20, 900), build_counts(100, 30, 100)),
            [build_increase(RateMetric::Refusals, Some(2), 30)]
        );
    }

    #[test]
    fn each_rate_is_compared_with_the_baseline_of_the_consumer() {
        // Refusals rise only from 25% to 30%, and defaults from 0% to 50%.
        assert_eq!(
            find_rate_increases(build_counts(1_000, 250, 0), build_counts(100, 30, 50)),
            [build_increase(RateMetric::Defaults, Some(0), 50)]
        );
    }

    #[test]
    fn without_a_baseline_refusals_count_and_defaults_do_not() {
        assert_eq!(
            find_rate_increases(build_counts(0, 0, 0), build_counts(100, 30, 100)),
            [build_increase(RateMetric::Refusals, None, 30)]
        );
    }

    #[test]
    fn fewer_than_ten_matching_calls_are_not_an_increase() {
        assert_eq!(
            find_rate_increases(build_counts(1_000, 0, 0), build_counts(9, 9, 9)),
            []
        );
    }

    #[test]
    fn rate_increase_fields_keep_their_keys_and_order() {
        let increases = vec![build_increase(RateMetric::Retries, None, 30)];
        let fields = RateIncreaseFields {
            consumer: "agent",
            recent_call_count: 100,
            increases,
        };
        let expected = concat!(
            r#"{"consumer":"agent","calls":100,"#,
            r#""measures":[{"measure":"retries","percent_before":null,"percent":30}]}"#,
        );
        assert_eq!(json!(fields).to_string(), expected);
    }
}
