//! Converts a finished call to an OpenTelemetry span.
//!
//! The attributes outside `toolkeel.` follow OpenTelemetry's semantic conventions. The *consumer*
//! is the named caller. Two digests identify the approved version of the server's catalog: the
//! *contract* digest covers what a call means, and the *surface* digest covers every served field.

use std::time::{Duration, SystemTime};

use toolkeel_platform::Secrets;

use crate::{
    call_record::CallRecord,
    decisions::Decisions,
    otlp::{Attribute, SPAN_KIND_SERVER, STATUS_CODE_ERROR, Span, Status},
    trace_context::SpanContext,
};

/// Builds the span of `call`, which has just ended.
pub(crate) fn build_span(call: &CallRecord<'_>, context: SpanContext, secrets: &Secrets) -> Span {
    let end_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let name = match call.name {
        Some(name) => format!("{} {name}", call.method),
        None => call.method.to_owned(),
    };

    Span {
        trace_id: context.trace_id.to_be_bytes().into(),
        span_id: context.id.to_be_bytes().into(),
        parent_span_id: context
            .parent_id
            .map(|id| id.to_be_bytes().into())
            .unwrap_or_default(),
        name,
        kind: SPAN_KIND_SERVER,
        start_unix_nanos: to_nanos(end_time.saturating_sub(call.latency)),
        end_unix_nanos: to_nanos(end_time),
        attributes: build_attributes(call, secrets),
        status: call.status.is_failure().then_some(Status {
            code: STATUS_CODE_ERROR,
        }),
    }
}

/// Builds the attributes of `call`, and omits those with an empty value.
fn build_attributes(call: &CallRecord<'_>, secrets: &Secrets) -> Vec<Attribute> {
    let name_key = if call.method == "tools/call" {
        "gen_ai.tool.name"
    } else {
        "gen_ai.prompt.name"
    };
    let error_type = if call.status.is_failure() {
        call.status.as_str()
    } else {
        ""
    };
    let consumer = secrets.mask(call.consumer);
    let contract_digest = call.digests.contract.to_string();
    let surface_digest = call.digests.surface.to_string();
    let decisions = Decisions::from_call(call);

    let attributes = [
        ("mcp.method.name", call.method),
        (name_key, call.name.unwrap_or("")),
        ("error.type", error_type),
        ("toolkeel.server", call.server),
        ("toolkeel.consumer", &consumer),
        ("toolkeel.contract", &contract_digest),
        ("toolkeel.revision", &surface_digest),
        ("toolkeel.outcome", call.status.as_str()),
        ("toolkeel.authorization", decisions.authorization),
        ("toolkeel.validation", decisions.validation),
        ("toolkeel.idempotency", decisions.idempotency),
    ];
    attributes
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| Attribute::new(key, value))
        .collect()
}

fn to_nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
