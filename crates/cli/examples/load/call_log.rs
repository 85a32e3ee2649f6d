//! Fills the store in the working directory with a month of calls to the servers `s0` to `s999`.
//!
//! The *store* is the gateway's database. A *consumer* is a named caller, and a *revision* is the
//! digest of an approved catalog.
//!
//! The rows are test data for benchmarks of the commands that read the call log. One row aggregates
//! the calls that have the same *dimensions* (such as the server, the consumer and the tool) and a
//! similar latency (a *bucket*).

use std::{env, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use toolkeel_policy::CallStatus;
use toolkeel_store::{
    CallDimensions, CallGroup, GatewayInstance, LatencyBucket, LogBatch, Store, StoreConfig,
    time::compute_window_start,
};

use crate::Result;

const HOUR_COUNT: u32 = 30 * 24;
const HOUR: Duration = Duration::from_hours(1);
const CALLS_PER_ROW: u32 = 10;
const SERVER_COUNT: u32 = 1_000;
/// The number of consumers of `s0`, which gets half of the calls, and of each other server.
const BUSY_SERVER_CONSUMER_COUNT: u32 = 100;
const OTHER_SERVER_CONSUMER_COUNT: u32 = 5;
/// On average, one row in this many has failed calls.
const ROWS_PER_ERROR: u32 = 50;

/// Logs at least `call_count` calls under `revision`, spread evenly over the last 30 days.
pub async fn fill_call_log(call_count: i64, revision: &str) -> Result<()> {
    let store = Store::open(&StoreConfig {
        project_root: env::current_dir()?,
        url: None,
    })
    .await?;
    let instance = GatewayInstance {
        id: "load".into(),
        server: None,
        started_at: compute_window_start(HOUR * HOUR_COUNT),
    };

    let row_count = call_count / i64::from(CALLS_PER_ROW);
    let hour_count = i64::from(HOUR_COUNT);
    let rows_per_hour = (row_count + hour_count - 1) / hour_count;
    for hour in 0..HOUR_COUNT {
        let hour_start = instance.started_at + HOUR * hour;
        let rows = (0..rows_per_hour).map(|row_index| CallGroup {
            dimensions: generate_dimensions(row_index, revision),
            buckets: vec![generate_bucket(hour_start)],
        });
        let batch = LogBatch {
            calls: rows.collect(),
            ..LogBatch::default()
        };
        // `true` records a clean shutdown of the gateway instance.
        store.append_batch(&instance, &batch, true).await?;
    }
    store.close().await;
    Ok(())
}

fn generate_dimensions(row_index: i64, revision: &str) -> CallDimensions {
    let (server_index, consumer_count) = if row_index % 2 == 0 {
        (0, BUSY_SERVER_CONSUMER_COUNT)
    } else {
        (fastrand::u32(1..SERVER_COUNT), OTHER_SERVER_CONSUMER_COUNT)
    };
    let status = if fastrand::u32(..ROWS_PER_ERROR) == 0 {
        CallStatus::ToolError
    } else {
        CallStatus::Ok
    };
    CallDimensions {
        server: format!("s{server_index}"),
        consumer: format!("agent-{}", fastrand::u32(..consumer_count)),
        key_id: None,
        method: "tools/call".into(),
        // The benchmark server numbers its generated tools from 4, after its four callable ones.
        name: format!("tool_{}", fastrand::u32(4..30)),
        revision: revision.into(),
        upstream_revision: revision.into(),
        is_retry: false,
        status: status.into(),
        arguments: json!({"used": ["/query"]}),
    }
}

/// Generates calls within the hour from `hour_start`, with a latency between 0.5 ms and 512 ms.
fn generate_bucket(hour_start: Timestamp) -> LatencyBucket {
    let latency = Duration::from_micros(fastrand::u64(500..1_000) << fastrand::u32(..10));
    LatencyBucket {
        time: hour_start + Duration::from_secs(fastrand::u64(..HOUR.as_secs())),
        call_count: CALLS_PER_ROW.into(),
        total_latency: latency * CALLS_PER_ROW,
    }
}
