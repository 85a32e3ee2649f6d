//! Continues a caller's distributed trace, as the W3C Trace Context specification defines.
//!
//! `params` are the JSON-RPC parameters of an MCP request, whose `_meta` object carries the trace
//! context. The *upstream* is the server to which the gateway forwards the request.

use serde_json::Value;

/// The name of the W3C Trace Context header, and of the same value in a request's `_meta`.
pub const TRACE_PARENT: &str = "traceparent";
const INVALID_TRACE_VERSION: u128 = 0xff;
const SAMPLED_FLAG: u128 = 1;

/// A call's position in a distributed trace.
#[derive(Clone, Copy)]
pub struct SpanContext {
    /// The id of the trace.
    pub trace_id: u128,
    /// The id of this span.
    pub id: u64,
    /// The id of the caller's span, if the caller sent one.
    pub parent_id: Option<u64>,
    /// Whether the span should be exported.
    pub is_sampled: bool,
}

/// The fields of a `traceparent` value.
#[derive(Clone, Copy, Debug, PartialEq)]
struct TraceParent {
    trace_id: u128,
    span_id: u64,
    is_sampled: bool,
}

impl TraceParent {
    /// Parses `VERSION-TRACE-SPAN-FLAGS`. It ignores further fields, which later versions may add.
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut parse_field = |digit_count: usize| {
            let field = fields.next().filter(|field| field.len() == digit_count)?;
            u128::from_str_radix(field, 16).ok()
        };
        // The specification fixes the number of hex digits in each field, and forbids zero ids.
        let version = parse_field(2)?;
        let trace_id = parse_field(32)?;
        let span_id = u64::try_from(parse_field(16)?).ok()?;
        let flags = parse_field(2)?;
        if version == INVALID_TRACE_VERSION || trace_id == 0 || span_id == 0 {
            return None;
        }
        Some(Self {
            trace_id,
            span_id,
            is_sampled: flags & SAMPLED_FLAG != 0,
        })
    }
}

impl SpanContext {
    /// Starts a span that continues the caller's trace, if `params` has one. It rewrites `params`
    /// so that the new span is the parent of the upstream's work.
    pub fn start_for_request(params: &mut Value) -> Self {
        let parent = params["_meta"][TRACE_PARENT]
            .as_str()
            .and_then(TraceParent::parse);
        let span = Self {
            trace_id: parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace_id),
            id: fastrand::u64(1..),
            parent_id: parent.map(|parent| parent.span_id),
            is_sampled: parent.is_none_or(|parent| parent.is_sampled),
        };
        // Assigning to a key panics unless the JSON value is an object or `null`.
        let is_meta_writable = params["_meta"].is_object() || params["_meta"].is_null();
        if params.is_object() && is_meta_writable {
            let flags = u8::from(span.is_sampled);
            params["_meta"][TRACE_PARENT] =
                format!("00-{:032x}-{:016x}-0{flags}", span.trace_id, span.id).into();
        }
        span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traceparent_is_parsed_into_its_fields() {
        let parent = TraceParent::parse(&format!("00-{:032x}-{:016x}-01", 10, 11));
        assert_eq!(
            parent,
            Some(TraceParent {
                trace_id: 10,
                span_id: 11,
                is_sampled: true
            })
        );
    }

    #[test]
    fn traceparent_with_a_zero_id_or_a_short_field_is_invalid() {
        assert_eq!(
            TraceParent::parse(&format!("00-{:032x}-{:016x}-01", 0, 11)),
            None
        );
        assert_eq!(TraceParent::parse("00-a-b-01"), None);
    }
}
