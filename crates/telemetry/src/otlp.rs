//! The few Protocol Buffers messages of OpenTelemetry's protocol (OTLP) that exporting spans needs.
//!
//! The field numbers are those of the protocol. Where it has a repeated field of which toolkeel
//! always sends one item, the field is declared as required, which has the same encoding.

use prost::Message;

/// The value of `SPAN_KIND_SERVER`.
pub(crate) const SPAN_KIND_SERVER: i32 = 2;
/// The value of `STATUS_CODE_ERROR`.
pub(crate) const STATUS_CODE_ERROR: i32 = 2;

/// The body of a request to a collector: `ExportTraceServiceRequest`.
#[derive(Message)]
pub(crate) struct ExportRequest {
    #[prost(message, required, tag = "1")]
    resource_spans: ResourceSpans,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, required, tag = "2")]
    scope_spans: ScopeSpans,
}

/// Describes the process that has produced the spans.
#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, required, tag = "1")]
    scope: InstrumentationScope,
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct InstrumentationScope {
    #[prost(string, tag = "1")]
    name: String,
}

/// One operation of a trace.
#[derive(Message)]
pub(crate) struct Span {
    /// The 16 bytes that identify the trace.
    #[prost(bytes, tag = "1")]
    pub trace_id: Vec<u8>,
    /// The 8 bytes that identify the span.
    #[prost(bytes, tag = "2")]
    pub span_id: Vec<u8>,
    /// The id of the parent span, which is empty for a root span.
    #[prost(bytes, tag = "4")]
    pub parent_span_id: Vec<u8>,
    /// The name of the operation.
    #[prost(string, tag = "5")]
    pub name: String,
    /// A value of the `SpanKind` enumeration.
    #[prost(int32, tag = "6")]
    pub kind: i32,
    /// When the operation started.
    #[prost(fixed64, tag = "7")]
    pub start_unix_nanos: u64,
    /// When the operation ended.
    #[prost(fixed64, tag = "8")]
    pub end_unix_nanos: u64,
    /// The attributes of the operation.
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<Attribute>,
    /// The status, which is set only for an error.
    #[prost(message, optional, tag = "15")]
    pub status: Option<Status>,
}

/// How the operation of a span ended.
#[derive(Message)]
pub(crate) struct Status {
    /// A value of the `StatusCode` enumeration.
    #[prost(int32, tag = "3")]
    pub code: i32,
}

/// A `KeyValue` whose value is a string.
#[derive(Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, required, tag = "1")]
    string_value: String,
}

impl Attribute {
    /// Creates the attribute `key` with the string `value`.
    pub fn new(key: &str, value: &str) -> Self {
        Self {
            key: key.to_owned(),
            value: AnyValue {
                string_value: value.to_owned(),
            },
        }
    }
}

impl ExportRequest {
    /// Creates a request for `spans`, from the process that `resource_attributes` describe.
    pub fn new(resource_attributes: Vec<Attribute>, spans: Vec<Span>) -> Self {
        let resource = Resource {
            attributes: resource_attributes,
        };
        let scope = InstrumentationScope {
            name: "toolkeel".to_owned(),
        };
        Self {
            resource_spans: ResourceSpans {
                resource,
                scope_spans: ScopeSpans { scope, spans },
            },
        }
    }

    /// Returns the spans, so that they can be queued again.
    pub fn into_spans(self) -> Vec<Span> {
        self.resource_spans.scope_spans.spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attribute_is_encoded_as_a_key_value_with_a_string() {
        // Each field is its tag (`number << 3 | 2`), its length and its bytes. Field 1 (`0a`) is
        // `k`, and field 2 (`12`) is a message of 3 bytes whose field 1 is `v`.
        assert_eq!(
            Attribute::new("k", "v").encode_to_vec(),
            b"\x0a\x01k\x12\x03\x0a\x01v"
        );
    }
}
