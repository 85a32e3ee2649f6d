//! Pins the unit in which each time column is written.
//!
//! Existing stores would be misread if a unit changed. `calls` and `days` count logged calls,
//! `hours`, `latencies`, `callers` and `pulses` are totals of them, and `log_coverage` has the
//! start of the log. `readings` has the *revision* (approved catalog) that each *consumer* (named
//! client) last used.

use std::time::Duration;

use jiff::Timestamp;

use super::{json_forms::build_dimensions, round_trips::Fixture};
use crate::{CallGroup, ConsumerRevision, LatencyBucket, LogBatch};

#[tokio::test]
async fn log_batch_is_truncated_to_the_unit_of_each_column() {
    let time = Timestamp::constant(90_000, 123_456_789);
    let bucket = LatencyBucket {
        time,
        call_count: 1,
        total_latency: Duration::from_nanos(1_024_999),
    };
    let revision = ConsumerRevision {
        server: "crm".into(),
        consumer: "agent".into(),
        revision: "r1".into(),
        first_revision: "r1".into(),
        first_seen_at: time,
        last_seen_at: time,
    };
    let fixture = Fixture::new().await;
    fixture
        .append_batch(LogBatch {
            calls: vec![CallGroup {
                dimensions: build_dimensions(),
                buckets: vec![bucket],
            }],
            consumer_revisions: vec![revision],
            ..LogBatch::default()
        })
        .await;

    // 90,000 s after the Unix epoch is day 1, hour 25 and five-minute slot 300. `readings` is in
    // milliseconds, and 1,024,999 ns is truncated to 1,024 µs.
    for (statement, expected) in [
        ("SELECT time FROM calls", 90_000),
        ("SELECT total_micros FROM calls", 1_024),
        ("SELECT day FROM days", 1),
        ("SELECT latest FROM days", 90_000),
        ("SELECT hour FROM hours", 25),
        ("SELECT micros FROM latencies", 1_024),
        ("SELECT latest FROM callers", 90_000),
        ("SELECT slot FROM pulses", 300),
        ("SELECT started FROM log_coverage", 90_000),
        ("SELECT first_seen FROM readings", 90_000_123),
        ("SELECT seen FROM readings", 90_000_123),
    ] {
        let value: i64 = sqlx::query_scalar(statement)
            .fetch_one(&fixture.store.pool)
            .await
            .unwrap();
        assert_eq!(value, expected, "{statement}");
    }
}
