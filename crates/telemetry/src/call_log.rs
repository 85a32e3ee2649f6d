//! The line that `--log-format json` prints for each call.
//!
//! The line identifies the approved version of the server's catalog by two digests. The *contract*
//! digest covers what a call means, and the *surface* digest covers every served field.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{call_record::CallRecord, decisions::Decisions};

const MICROS_PER_MILLI: f64 = 1_000.0;

/// Receives the JSON line of each call, and returns whether it has accepted it. It must not block.
pub type CallLogSink = Box<dyn Fn(Value) -> bool>;

#[derive(Serialize)]
struct CallLogLine<'a> {
    message: &'static str,
    server: &'a str,
    consumer: &'a str,
    method: &'a str,
    name: Option<&'a str>,
    outcome: &'a str,
    latency_ms: f64,
    #[serde(rename = "revision")]
    surface_digest: String,
    #[serde(rename = "contract")]
    contract_digest: String,
    #[serde(flatten)]
    decisions: Decisions,
    trace_id: Option<String>,
}

/// Builds the JSON line of `call`.
pub(crate) fn build_log_line(call: &CallRecord<'_>) -> Value {
    json!(CallLogLine {
        message: "call",
        server: call.server,
        consumer: call.consumer,
        method: call.method,
        name: call.name,
        outcome: call.status.as_str(),
        latency_ms: call.latency.as_micros() as f64 / MICROS_PER_MILLI,
        surface_digest: call.digests.surface.to_string(),
        contract_digest: call.digests.contract.to_string(),
        decisions: Decisions::from_call(call),
        trace_id: call.span.map(|span| format!("{:032x}", span.trace_id)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_log_line_keeps_its_keys_and_order() {
        let line = CallLogLine {
            message: "call",
            server: "crm",
            consumer: "agent",
            method: "tools/call",
            name: Some("search"),
            outcome: "ok",
            latency_ms: 1.5,
            surface_digest: "d1".to_owned(),
            contract_digest: "d2".to_owned(),
            decisions: Decisions {
                authorization: "allowed",
                validation: "valid",
                idempotency: "none",
            },
            trace_id: None,
        };
        let expected = concat!(
            r#"{"message":"call","server":"crm","consumer":"agent","method":"tools/call","#,
            r#""name":"search","outcome":"ok","latency_ms":1.5,"revision":"d1","contract":"d2","#,
            r#""authorization":"allowed","validation":"valid","idempotency":"none","#,
            r#""trace_id":null}"#,
        );
        assert_eq!(json!(line).to_string(), expected);
    }
}
