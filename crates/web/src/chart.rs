//! Renders the bar charts of calls, errors, latency and polls as inline SVG. A *poll* is the
//! monitor's periodic request for a server's catalog, and a *bucket* is the period of one bar.

use maud::{Markup, html};

use crate::{
    format::{NO_VALUE, format_micros, format_number, format_percent},
    views::TimeBucket,
};

/// The height of a chart, in the units of its view box.
const CHART_HEIGHT: i64 = 100;
/// Keeps the bar of a small value visible.
const MIN_BAR_HEIGHT: i64 = 2;
const BUCKET_WIDTH: usize = 10;
/// The space on each side of a bar.
const BAR_MARGIN: usize = 1;
/// The length of a timestamp up to its minutes.
const MINUTE_TIMESTAMP_LENGTH: usize = "2027-01-05 12:00".len();

/// One value for each time bucket, drawn as bars of one colour.
struct Series {
    css_class: &'static str,
    label: &'static str,
    get_value: fn(&TimeBucket) -> Option<i64>,
}

const CALLS: Series = Series {
    css_class: "main",
    label: "calls",
    get_value: |bucket| Some(bucket.totals.call_count),
};
const ERRORS: Series = Series {
    css_class: "bad",
    label: "errors",
    get_value: |bucket| Some(bucket.totals.error_count),
};
const P99_LATENCY: Series = Series {
    css_class: "faint",
    label: "p99",
    get_value: |bucket| bucket.latency?.p99.as_micros().try_into().ok(),
};
const MEDIAN_LATENCY: Series = Series {
    css_class: "main",
    label: "median",
    get_value: |bucket| bucket.latency?.median.as_micros().try_into().ok(),
};
const POLLS: Series = Series {
    css_class: "faint",
    label: "checks",
    get_value: |bucket| Some(bucket.totals.poll_count),
};
const FAILED_POLLS: Series = Series {
    css_class: "bad",
    label: "failed",
    get_value: |bucket| Some(bucket.totals.failed_poll_count),
};

impl Series {
    fn sum_values(&self, buckets: &[TimeBucket]) -> i64 {
        buckets.iter().filter_map(self.get_value).sum()
    }
}

struct BarChart<'a> {
    title: &'static str,
    /// The formatted value that is shown beside the title.
    summary: String,
    /// Each series is drawn in front of the previous one.
    series: &'a [Series],
    format_value: fn(i64) -> String,
}

impl BarChart<'_> {
    fn render(&self, buckets: &[TimeBucket]) -> Markup {
        let values = self
            .series
            .iter()
            .flat_map(|series| buckets.iter().filter_map(series.get_value));
        let max_value = values.max().unwrap_or(0);
        let view_box = format!("0 0 {} {CHART_HEIGHT}", buckets.len() * BUCKET_WIDTH);
        let start_time = buckets.first().map(format_start_time).unwrap_or_default();

        html! {
            figure.card.chart {
                figcaption {
                    span { (self.title) }
                    strong { (self.summary) }
                    @if self.series.len() > 1 {
                        span.legend {
                            @for series in self.series {
                                span.(series.css_class) { (series.label) }
                            }
                        }
                    }
                }
                div.scale {
                    @if max_value > 0 { ((self.format_value)(max_value)) }
                    @else { "None in this period" }
                }
                svg viewBox=(view_box) preserveAspectRatio="none" role="img"
                    aria-label={ (self.title) ": " (self.summary) } {
                    @for (index, bucket) in buckets.iter().enumerate() {
                        (self.render_bucket(bucket, index * BUCKET_WIDTH, max_value))
                    }
                }
                div.axis { span { (start_time) } span { "now" } }
            }
        }
    }

    /// Renders the bars and the tooltip of the bucket whose left edge is at `x`.
    ///
    /// `rect.column` spans the full height, so that hovering anywhere in the bucket shows its
    /// tooltip.
    fn render_bucket(&self, bucket: &TimeBucket, x: usize, max_value: i64) -> Markup {
        html! {
            g {
                title {
                    (format_start_time(bucket))
                    @for series in self.series {
                        @let text = (series.get_value)(bucket).map(self.format_value);
                        "\n" (series.label) ": " (text.as_deref().unwrap_or("none"))
                    }
                }
                rect.column x=(x) width=(BUCKET_WIDTH) height=(CHART_HEIGHT) {}
                @for series in self.series {
                    @if let Some(value @ 1..) = (series.get_value)(bucket) {
                        @let height = (CHART_HEIGHT * value / max_value).max(MIN_BAR_HEIGHT);
                        rect.(series.css_class) x=(x + BAR_MARGIN) y=(CHART_HEIGHT - height)
                            width=(BUCKET_WIDTH - 2 * BAR_MARGIN) height=(height) {}
                    }
                }
            }
        }
    }
}

fn format_start_time(bucket: &TimeBucket) -> String {
    format!(
        "{:.MINUTE_TIMESTAMP_LENGTH$} UTC",
        bucket.time.replace('T', " ")
    )
}

/// Renders one chart of the number of calls, and one of the errors.
pub(crate) fn render_call_charts(buckets: &[TimeBucket]) -> Markup {
    let call_count = CALLS.sum_values(buckets);
    let calls = BarChart {
        title: "Calls",
        summary: format_number(call_count),
        series: &[CALLS],
        format_value: format_number,
    };
    let errors = BarChart {
        title: "Errors",
        summary: format_percent(ERRORS.sum_values(buckets), call_count),
        series: &[ERRORS],
        format_value: format_number,
    };
    html! { (calls.render(buckets)) (errors.render(buckets)) }
}

/// Renders the median and the 99th percentile of the calls' latency.
pub(crate) fn render_latency_chart(buckets: &[TimeBucket]) -> Markup {
    let latest_median = buckets.iter().rev().find_map(MEDIAN_LATENCY.get_value);
    let chart = BarChart {
        title: "Latency",
        summary: latest_median.map_or(NO_VALUE.to_owned(), format_micros),
        series: &[P99_LATENCY, MEDIAN_LATENCY],
        format_value: format_micros,
    };
    chart.render(buckets)
}

/// Renders the number of the monitor's polls, and of those that failed.
pub(crate) fn render_poll_chart(buckets: &[TimeBucket]) -> Markup {
    let poll_count = POLLS.sum_values(buckets);
    let chart = BarChart {
        title: "Answered",
        summary: format_percent(poll_count - FAILED_POLLS.sum_values(buckets), poll_count),
        series: &[POLLS, FAILED_POLLS],
        format_value: format_number,
    };
    chart.render(buckets)
}

#[cfg(test)]
mod tests {
    use toolkeel_store::PeriodTotals;

    use super::*;

    #[test]
    fn bars_are_scaled_to_the_maximum_and_stay_visible() {
        let buckets = [1_000, 1].map(|call_count| TimeBucket {
            time: "2027-01-05T12:00:00Z".to_owned(),
            totals: PeriodTotals {
                call_count,
                ..PeriodTotals::default()
            },
            latency: None,
        });
        let markup = render_call_charts(&buckets).into_string();
        // A bucket is 10 wide with a margin of 1 on each side. The second bar has the minimum
        // height 2, so its top is at 100 - 2.
        assert!(markup.contains(r#"<rect class="main" x="1" y="0" width="8" height="100">"#));
        assert!(markup.contains(r#"<rect class="main" x="11" y="98" width="8" height="2">"#));
        assert!(markup.contains("<title>2027-01-05 12:00 UTC\ncalls: 1,000</title>"));
    }
}
