//! The errors that the gateway returns in place of an upstream's response.
//!
//! The *upstream* is the server behind the gateway, and the *lock* records its approved catalogs,
//! which are called *revisions*. A *consumer* is a named caller.
//!
//! A model reads these messages, so each one starts with a stable code and says what to do next.

use serde_json::{Value, json};
use toolkeel_protocol::message::{INTERNAL_ERROR, INVALID_PARAMS, RpcError};

/// The key, in a result's `_meta` or an error's `data`, of the machine-readable error details.
pub const ERROR_KEY: &str = "toolkeel/error";

/// The reason for which the gateway rejects a call or withholds its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorCode {
    /// The call has an argument that the locked schema does not declare.
    UnknownArgument,
    /// The arguments fail validation, or the idempotency key is missing or malformed.
    InvalidArguments,
    /// The result fails validation, or cannot be redacted.
    InvalidResult,
    /// The result exceeds a size limit.
    ResultTooLarge,
    /// The caller is not authorized, or a guard cannot be enforced.
    Forbidden,
    /// The upstream or the store is unreachable, has timed out or is at a concurrency limit.
    UpstreamUnavailable,
    /// The live catalog differs from the lock in a way that affects the call.
    ContractDrift,
    /// The caller is pinned to a revision that cannot be served.
    ContractUnsupported,
    /// The upstream has the tool, but the lock does not.
    ToolNotApproved,
    /// The tool has changed in a way that may be unsafe.
    ToolQuarantined,
    /// The tool or argument is deprecated, and the consumer is new.
    ToolDeprecated,
    /// The tool or argument is retired, so that no consumer may use it.
    ToolRetired,
    /// The idempotency key belongs to another action or consumer.
    IdempotencyConflict,
    /// The first call with the idempotency key is still running.
    InProgress,
    /// The first call with the idempotency key may or may not have run.
    OutcomeUnknown,
}

impl ErrorCode {
    /// Every code, in the order of declaration.
    pub const ALL: [Self; 15] = [
        Self::UnknownArgument,
        Self::InvalidArguments,
        Self::InvalidResult,
        Self::ResultTooLarge,
        Self::Forbidden,
        Self::UpstreamUnavailable,
        Self::ContractDrift,
        Self::ContractUnsupported,
        Self::ToolNotApproved,
        Self::ToolQuarantined,
        Self::ToolDeprecated,
        Self::ToolRetired,
        Self::IdempotencyConflict,
        Self::InProgress,
        Self::OutcomeUnknown,
    ];

    /// Reverses [`Self::as_str`]. Returns `None` for an unknown `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|code| code.as_str() == name)
    }

    /// Returns the public name, which appears in results, metrics and the call log.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UnknownArgument => "UNKNOWN_ARGUMENT",
            Self::InvalidArguments => "INVALID_ARGUMENTS",
            Self::InvalidResult => "INVALID_RESULT",
            Self::ResultTooLarge => "RESULT_TOO_LARGE",
            Self::Forbidden => "FORBIDDEN",
            Self::UpstreamUnavailable => "UPSTREAM_UNAVAILABLE",
            Self::ContractDrift => "CONTRACT_DRIFT",
            Self::ContractUnsupported => "CONTRACT_UNSUPPORTED",
            Self::ToolNotApproved => "TOOL_NOT_APPROVED",
            Self::ToolQuarantined => "TOOL_QUARANTINED",
            Self::ToolDeprecated => "TOOL_DEPRECATED",
            Self::ToolRetired => "TOOL_RETIRED",
            Self::IdempotencyConflict => "IDEMPOTENCY_CONFLICT",
            Self::InProgress => "IN_PROGRESS",
            Self::OutcomeUnknown => "OUTCOME_UNKNOWN",
        }
    }

    /// Creates an error with this code.
    ///
    /// `message` may quote the lock and the caller. It must never quote the upstream, because no
    /// operator has approved the upstream's text.
    pub fn with_message(self, message: impl Into<String>) -> CallError {
        CallError {
            code: self,
            message: message.into(),
            is_retryable: matches!(self, Self::UpstreamUnavailable | Self::InProgress),
        }
    }

    /// Returns the code in `error`, if it is one with which the gateway rejects a forwarded request
    /// that is not a call, such as `resources/read`.
    pub fn from_forwarding_error(error: &RpcError) -> Option<Self> {
        [
            Self::Forbidden,
            Self::UpstreamUnavailable,
            Self::ResultTooLarge,
            Self::InvalidResult,
        ]
        .into_iter()
        .find(|code| error.data[ERROR_KEY]["code"] == code.as_str())
    }

    /// Returns the JSON-RPC code, which distinguishes an error of the caller from any other
    /// failure.
    fn to_rpc_code(self) -> i64 {
        match self {
            Self::UnknownArgument
            | Self::InvalidArguments
            | Self::ToolNotApproved
            | Self::ToolDeprecated
            | Self::ToolRetired => INVALID_PARAMS,
            Self::InvalidResult
            | Self::ResultTooLarge
            | Self::Forbidden
            | Self::UpstreamUnavailable
            | Self::ContractDrift
            | Self::ContractUnsupported
            | Self::ToolQuarantined
            | Self::IdempotencyConflict
            | Self::InProgress
            | Self::OutcomeUnknown => INTERNAL_ERROR,
        }
    }
}

/// How far a request has progressed at the upstream. Later states compare as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SendState {
    /// The upstream has executed nothing.
    Unsent,
    /// The upstream may have executed the request.
    Sent,
    /// The upstream has returned a result.
    Answered,
}

/// An error that the gateway itself raises for a request.
#[derive(Clone, Debug)]
pub struct CallError {
    /// The reason for the error.
    pub code: ErrorCode,
    message: String,
    /// Whether the same call may succeed later, and is safe to repeat.
    is_retryable: bool,
}

impl CallError {
    /// Returns the message, without the code and the retry hint.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Adds a warning that a write ran or may have run, and marks the error as not retryable.
    ///
    /// The error is unchanged if `state` is [`SendState::Unsent`].
    pub fn with_execution_state(self, state: SendState) -> Self {
        let warning = match state {
            SendState::Unsent => return self,
            SendState::Sent => {
                "The call may have run: find out whether it did before you repeat it."
            }
            SendState::Answered => "The call ran: do not repeat it.",
        };
        Self {
            message: format!("{} {warning}", self.message),
            is_retryable: false,
            ..self
        }
    }

    /// Converts the error to a tool result with `isError`, from which models can recover.
    pub fn to_result(&self) -> Value {
        json!({
            "content": [{"type": "text", "text": self.format_text()}],
            "isError": true,
            "_meta": self.build_details(),
        })
    }

    fn format_text(&self) -> String {
        let retry_hint = if self.is_retryable {
            " It is safe to try again shortly."
        } else {
            ""
        };
        format!("{}: {}{retry_hint}", self.code.as_str(), self.message)
    }

    fn build_details(&self) -> Value {
        json!({ERROR_KEY: {"code": self.code.as_str(), "retryable": self.is_retryable}})
    }
}

/// Converts the error for a request whose result has no `isError` field.
impl From<CallError> for RpcError {
    fn from(error: CallError) -> Self {
        Self {
            code: error.code.to_rpc_code(),
            message: error.format_text(),
            data: error.build_details(),
        }
    }
}

/// Any error that ends a request early.
pub enum RequestError {
    /// The gateway rejected the call or withheld its result.
    Rejected(CallError),
    /// The request is malformed, or the upstream returned a JSON-RPC error.
    Protocol(RpcError),
}

impl From<CallError> for RequestError {
    fn from(error: CallError) -> Self {
        Self::Rejected(error)
    }
}

impl From<RpcError> for RequestError {
    fn from(error: RpcError) -> Self {
        Self::Protocol(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_names_match_the_stored_values() {
        let expected = "UNKNOWN_ARGUMENT INVALID_ARGUMENTS INVALID_RESULT RESULT_TOO_LARGE \
            FORBIDDEN UPSTREAM_UNAVAILABLE CONTRACT_DRIFT CONTRACT_UNSUPPORTED TOOL_NOT_APPROVED \
            TOOL_QUARANTINED TOOL_DEPRECATED TOOL_RETIRED IDEMPOTENCY_CONFLICT IN_PROGRESS \
            OUTCOME_UNKNOWN";
        let codes = Vec::from_iter(expected.split(' ').map(ErrorCode::from_name));
        assert_eq!(codes, ErrorCode::ALL.map(Some));
    }

    #[test]
    fn retryable_error_result_has_code_hint_and_details() {
        let result = ErrorCode::UpstreamUnavailable
            .with_message("Down.")
            .to_result();
        let text = "UPSTREAM_UNAVAILABLE: Down. It is safe to try again shortly.";
        let expected = json!({
            "content": [{"type": "text", "text": text}],
            "isError": true,
            "_meta": {"toolkeel/error": {"code": "UPSTREAM_UNAVAILABLE", "retryable": true}},
        });
        assert_eq!(result.to_string(), expected.to_string());
    }

    #[test]
    fn error_after_a_sent_write_is_not_retryable() {
        let error = ErrorCode::UpstreamUnavailable
            .with_message("Down.")
            .with_execution_state(SendState::Sent);
        assert!(!error.is_retryable);
        assert!(error.format_text().contains("may have run"));
    }

    #[test]
    fn error_before_sending_stays_retryable() {
        let error = ErrorCode::InProgress.with_message("Wait.");
        assert!(error.with_execution_state(SendState::Unsent).is_retryable);
    }

    #[test]
    fn rpc_code_is_invalid_params_only_for_caller_mistakes() {
        // In JSON-RPC, -32602 is "Invalid params", and -32603 is "Internal error".
        assert_eq!(
            RpcError::from(ErrorCode::UnknownArgument.with_message("")).code,
            -32602
        );
        assert_eq!(
            RpcError::from(ErrorCode::Forbidden.with_message("")).code,
            -32603
        );
    }

    #[test]
    fn forwarding_error_code_is_recovered_from_rpc_error() {
        let error = ErrorCode::Forbidden.with_message("").into();
        assert_eq!(
            ErrorCode::from_forwarding_error(&error),
            Some(ErrorCode::Forbidden)
        );
        assert_eq!(
            ErrorCode::from_forwarding_error(&RpcError::new(1, "")),
            None
        );
    }
}
