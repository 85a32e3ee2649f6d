//! The interface through which metrics, logs and traces learn about each finished call.
//!
//! A record never contains the value of an argument.
//!
//! A *consumer* is a named caller. The *lock* has the approved *revisions* of each server's
//! catalog.
//!
//! An *idempotency key* identifies the duplicates of a call. The first call *claims* it in the
//! database, and the others get that call's stored response.

use std::time::Duration;

use toolkeel_contract::Digests;
use toolkeel_policy::CallStatus;

use crate::trace_context::SpanContext;

/// Receives a record of each call when it ends.
pub trait Observer {
    /// Whether calls should get a [`SpanContext`].
    fn is_tracing(&self) -> bool;

    /// Records one finished call. It runs on the gateway's thread, so it must not block.
    fn record_call(&self, call: &CallRecord<'_>);
}

/// One finished tool call, prompt request or resource read.
pub struct CallRecord<'a> {
    /// The server's name.
    pub server: &'a str,
    /// The consumer's name.
    pub consumer: &'a str,
    /// The JSON-RPC method.
    pub method: &'static str,
    /// The name of the tool or prompt, or `None` unless the lock has that name.
    pub name: Option<&'a str>,
    /// The digests of the revision against which the call was validated.
    pub digests: Digests,
    /// How the call ended.
    pub status: CallStatus,
    /// Whether the arguments passed validation.
    pub has_valid_arguments: bool,
    /// What happened to the call's idempotency key.
    pub idempotency: Idempotency,
    /// The time from the start of the call to its end.
    pub latency: Duration,
    /// The call's span, if tracing is enabled.
    pub span: Option<SpanContext>,
}

/// The result of claiming a call's idempotency key.
#[derive(Clone, Copy, PartialEq)]
pub enum Idempotency {
    /// The call claimed no key.
    NoKey,
    /// The call was the first with its key.
    First,
    /// The call was a duplicate, and received the stored response.
    Repeated,
    /// The claim failed. [`CallRecord::status`] has the reason.
    Rejected,
}
