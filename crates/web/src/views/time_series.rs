//! The data of the charts: the totals of calls and polls in consecutive periods of equal length,
//! called *buckets*. A *poll* is the monitor's periodic request for a server's catalog.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use toolkeel_platform::clock::now;
use toolkeel_store::{
    Error, LatencyCount, PeriodTotals, Store,
    time::{floor_to_period, format_timestamp},
};

use crate::query::{Query, RANGE_PARAMETER};

/// The period that a chart covers, up to the current time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TimeRange {
    /// The label of the range, and the value of the query parameter that selects it.
    pub name: &'static str,
    bucket_count: u32,
    bucket_duration: Duration,
}

impl TimeRange {
    /// The default range.
    pub const DAY: Self = Self {
        name: "24h",
        bucket_count: 24,
        bucket_duration: Duration::from_hours(1),
    };
    const WEEK: Self = Self {
        name: "7d",
        bucket_count: 42,
        bucket_duration: Duration::from_hours(4),
    };
    const MONTH: Self = Self {
        name: "30d",
        bucket_count: 30,
        bucket_duration: Duration::from_hours(24),
    };
    /// The ranges that a user can select.
    pub const ALL: [Self; 3] = [Self::DAY, Self::WEEK, Self::MONTH];

    /// Returns the range that `query` selects, or the default.
    pub fn from_query(query: &Query) -> Self {
        let name = query.get(RANGE_PARAMETER);
        Self::ALL
            .into_iter()
            .find(|range| name == Some(range.name))
            .unwrap_or(Self::DAY)
    }
}

/// The totals of one period of a chart.
#[derive(Serialize)]
pub(crate) struct TimeBucket {
    /// The timestamp at which the period starts.
    pub time: String,
    /// The number of calls and polls.
    #[serde(flatten)]
    pub totals: PeriodTotals,
    /// The latency of the calls. It is `None` without calls, and in the view of all servers.
    #[serde(rename = "latency_micros", skip_serializing_if = "Option::is_none")]
    pub latency: Option<LatencyPercentiles>,
}

/// Percentiles of the latency of calls, accurate to 25%. They are serialized as `[median, p99]`,
/// in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "[u128; 2]")]
pub(crate) struct LatencyPercentiles {
    /// The 50th percentile.
    pub median: Duration,
    /// The 99th percentile.
    pub p99: Duration,
}

impl From<LatencyPercentiles> for [u128; 2] {
    fn from(percentiles: LatencyPercentiles) -> Self {
        [percentiles.median.as_micros(), percentiles.p99.as_micros()]
    }
}

impl LatencyPercentiles {
    /// Computes the percentiles of `bins`, which must be sorted by latency.
    fn from_histogram(bins: &[LatencyCount]) -> Self {
        Self {
            median: find_percentile(bins, 50),
            p99: find_percentile(bins, 99),
        }
    }
}

/// Returns the latency of the first of `bins` at which the cumulative count reaches `percent` of
/// the calls. Each bin counts the calls with one rounded latency, and the bins are sorted.
fn find_percentile(bins: &[LatencyCount], percent: i64) -> Duration {
    let total_count: i64 = bins.iter().map(|bin| bin.call_count).sum();
    let mut cumulative_count = 0;
    for bin in bins {
        cumulative_count += bin.call_count;
        if 100 * cumulative_count >= percent * total_count {
            return bin.latency;
        }
    }
    Duration::ZERO
}

/// Loads the buckets of `range` for one server or for all, oldest first. The last one contains the
/// current time.
pub(super) async fn load_time_buckets(
    store: &Store,
    server: Option<&str>,
    range: TimeRange,
) -> Result<Vec<TimeBucket>, Error> {
    let TimeRange {
        bucket_count,
        bucket_duration,
        ..
    } = range;
    let since = floor_to_period(now(), bucket_duration) - bucket_duration * (bucket_count - 1);
    let hourly_totals = store.list_hourly_totals(server, since).await?;

    let mut histograms = BTreeMap::<Timestamp, Vec<LatencyCount>>::new();
    if let Some(server) = server {
        for bin in store.list_latencies(server, since, bucket_duration).await? {
            histograms.entry(bin.period_start).or_default().push(bin);
        }
    }

    let build_bucket = |index: u32| {
        let start = since + bucket_duration * index;
        let end = start.checked_add(bucket_duration).unwrap_or(Timestamp::MAX);
        TimeBucket {
            time: format_timestamp(start),
            totals: hourly_totals
                .range(start..end)
                .map(|(_, totals)| *totals)
                .sum(),
            latency: histograms
                .get(&start)
                .map(|bins| LatencyPercentiles::from_histogram(bins)),
        }
    };
    Ok((0..bucket_count).map(build_bucket).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn percentile_is_the_first_bin_that_reaches_its_share_of_calls() {
        // The cumulative counts are 50, 98, 99 and 100 of 100 calls.
        let bins = [(10, 50), (20, 48), (30, 1), (40, 1)].map(|(latency_micros, call_count)| {
            LatencyCount {
                period_start: Timestamp::UNIX_EPOCH,
                latency: Duration::from_micros(latency_micros),
                call_count,
            }
        });
        let expected = LatencyPercentiles {
            median: Duration::from_micros(10),
            p99: Duration::from_micros(30),
        };
        assert_eq!(LatencyPercentiles::from_histogram(&bins), expected);
    }

    #[test]
    fn unknown_range_selects_the_last_day() {
        assert_eq!(TimeRange::from_query(&Query::parse("range=7d")).name, "7d");
        assert_eq!(TimeRange::from_query(&Query::parse("range=1y")).name, "24h");
    }

    #[test]
    fn time_bucket_keeps_its_api_keys() {
        let bucket = TimeBucket {
            time: "noon".to_owned(),
            totals: PeriodTotals::default(),
            latency: Some(LatencyPercentiles {
                median: Duration::from_micros(10),
                p99: Duration::from_micros(30),
            }),
        };
        let expected = concat!(
            r#"{"time":"noon","calls":0,"errors":0,"checks":0,"failed_checks":0,"check_micros":0,"#,
            r#""latency_micros":[10,30]}"#,
        );
        assert_eq!(json!(bucket).to_string(), expected);
    }
}
