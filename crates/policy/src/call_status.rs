//! How a call ended, as recorded in the call log, the metrics and the rollout counters.
//!
//! The *upstream* is the server behind the gateway. A *rollout* moves traffic to a new release of
//! it in stages, and monitors that release's error rate and rejection rate.

use crate::call_error::ErrorCode;

/// The final status of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallStatus {
    /// The upstream returned a successful result.
    Ok,
    /// The upstream returned a result with `isError`.
    ToolError,
    /// The call ended with a JSON-RPC error.
    ProtocolError,
    /// The upstream needs input from the client before it can continue.
    InputRequired,
    /// The upstream started a task, whose result is fetched later.
    Task,
    /// The call was dropped before it had a response.
    Cancelled,
    /// The gateway rejected the call or withheld its result.
    Rejected(ErrorCode),
}

impl CallStatus {
    /// Iterates over every status, with one rejection for each [`ErrorCode`].
    pub fn all() -> impl Iterator<Item = Self> {
        [
            Self::Ok,
            Self::ToolError,
            Self::ProtocolError,
            Self::InputRequired,
            Self::Task,
            Self::Cancelled,
        ]
        .into_iter()
        .chain(ErrorCode::ALL.map(Self::Rejected))
    }

    /// Reverses [`Self::as_str`]. Returns `None` for an unknown `name`, which a newer version of
    /// toolkeel may have stored.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|status| status.as_str() == name)
    }

    /// Returns the public name, which is stored in the call log and passed to observers.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "error",
            Self::ProtocolError => "protocol-error",
            Self::InputRequired => "input-required",
            Self::Task => "task",
            Self::Cancelled => "cancelled",
            Self::Rejected(code) => code.as_str(),
        }
    }

    /// Whether the caller received an error, so that its next call of the tool may be a retry.
    pub fn is_failure(self) -> bool {
        match self {
            Self::ToolError | Self::ProtocolError | Self::Rejected(_) => true,
            Self::Ok | Self::InputRequired | Self::Task | Self::Cancelled => false,
        }
    }

    /// Returns the code with which the gateway rejected the call or withheld its result, if it did.
    pub fn error_code(self) -> Option<ErrorCode> {
        match self {
            Self::Rejected(code) => Some(code),
            Self::Ok
            | Self::ToolError
            | Self::ProtocolError
            | Self::InputRequired
            | Self::Task
            | Self::Cancelled => None,
        }
    }

    /// Whether the gateway rejected the call or withheld its result.
    pub fn is_rejection(self) -> bool {
        self.error_code().is_some()
    }

    /// Whether the call has a final response, which a rollout can compare with another.
    pub fn has_final_response(self) -> bool {
        match self {
            Self::Ok | Self::ToolError | Self::ProtocolError => true,
            Self::InputRequired | Self::Task | Self::Cancelled | Self::Rejected(_) => false,
        }
    }

    /// Whether a rollout counts the call towards its error rate.
    pub fn is_rollout_error(self) -> bool {
        match self {
            Self::ToolError | Self::ProtocolError | Self::Cancelled => true,
            Self::Rejected(code) => code == ErrorCode::UpstreamUnavailable,
            Self::Ok | Self::InputRequired | Self::Task => false,
        }
    }

    /// Whether a rollout counts the call towards its rejection rate. An outage counts as an error.
    pub fn is_rollout_rejection(self) -> bool {
        match self {
            Self::Rejected(code) => code != ErrorCode::UpstreamUnavailable,
            Self::Ok
            | Self::ToolError
            | Self::ProtocolError
            | Self::InputRequired
            | Self::Task
            | Self::Cancelled => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUSES: [CallStatus; 8] = [
        CallStatus::Ok,
        CallStatus::ToolError,
        CallStatus::ProtocolError,
        CallStatus::InputRequired,
        CallStatus::Task,
        CallStatus::Cancelled,
        CallStatus::Rejected(ErrorCode::Forbidden),
        CallStatus::Rejected(ErrorCode::UpstreamUnavailable),
    ];

    fn list_matching_names(predicate: fn(CallStatus) -> bool) -> String {
        let statuses = STATUSES.into_iter().filter(|&status| predicate(status));
        Vec::from_iter(statuses.map(CallStatus::as_str)).join(" ")
    }

    #[test]
    fn status_names_match_the_stored_values() {
        assert_eq!(
            list_matching_names(|_| true),
            "ok error protocol-error input-required task cancelled FORBIDDEN UPSTREAM_UNAVAILABLE"
        );
    }

    #[test]
    fn every_status_is_recovered_from_its_name() {
        for status in CallStatus::all() {
            assert_eq!(CallStatus::from_name(status.as_str()), Some(status));
        }
        assert_eq!(CallStatus::from_name("forbidden"), None);
    }

    #[test]
    fn rejections_are_the_statuses_with_an_error_code() {
        assert_eq!(
            list_matching_names(CallStatus::is_rejection),
            "FORBIDDEN UPSTREAM_UNAVAILABLE"
        );
    }

    #[test]
    fn failures_are_errors_and_rejections() {
        assert_eq!(
            list_matching_names(CallStatus::is_failure),
            "error protocol-error FORBIDDEN UPSTREAM_UNAVAILABLE"
        );
    }

    #[test]
    fn final_responses_are_results_and_protocol_errors() {
        assert_eq!(
            list_matching_names(CallStatus::has_final_response),
            "ok error protocol-error"
        );
    }

    #[test]
    fn rollout_counts_an_outage_as_an_error_and_not_as_a_rejection() {
        assert_eq!(
            list_matching_names(CallStatus::is_rollout_error),
            "error protocol-error cancelled UPSTREAM_UNAVAILABLE"
        );
        assert_eq!(
            list_matching_names(CallStatus::is_rollout_rejection),
            "FORBIDDEN"
        );
    }
}
