//! Derives from a call's status what each stage of the gateway decided. The values are public:
//! they are attributes of spans, and fields of the JSON log.
//!
//! A *consumer* is a named caller. An *idempotency key* identifies the duplicates of a call, and is
//! *claimed* by the first of them. `not-reached` means that the stage made no decision.

use serde::Serialize;
use toolkeel_policy::{CallStatus, ErrorCode};

use crate::call_record::{CallRecord, Idempotency};

/// What the gateway decided about a call at each of three stages.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Decisions {
    /// Whether the consumer was allowed to make the call.
    pub authorization: &'static str,
    /// Whether the arguments and the result were valid.
    pub validation: &'static str,
    /// The result of claiming the call's idempotency key.
    pub idempotency: &'static str,
}

impl Decisions {
    /// Derives the decisions for `call`.
    pub fn from_call(call: &CallRecord<'_>) -> Self {
        Self::new(call.status, call.has_valid_arguments, call.idempotency)
    }

    fn new(status: CallStatus, has_valid_arguments: bool, idempotency: Idempotency) -> Self {
        let code = status.error_code();
        let (authorization, validation) = match code {
            // Authorization precedes validation, but runs again when a call is translated for
            // another version of the server.
            Some(ErrorCode::Forbidden) if has_valid_arguments => ("denied", "valid"),
            Some(ErrorCode::Forbidden) => ("denied", "not-reached"),
            Some(ErrorCode::UnknownArgument | ErrorCode::InvalidArguments) => {
                ("allowed", "invalid-arguments")
            }
            Some(ErrorCode::InvalidResult | ErrorCode::ResultTooLarge) => {
                ("allowed", "invalid-result")
            }
            // Valid arguments imply that authorization, which runs first, has passed.
            _ if has_valid_arguments => ("allowed", "valid"),
            _ => ("not-reached", "not-reached"),
        };
        let idempotency = match (idempotency, code) {
            (Idempotency::NoKey, _) => "none",
            (Idempotency::First, _) => "first",
            (Idempotency::Repeated, _) => "repeat",
            (Idempotency::Rejected, Some(ErrorCode::IdempotencyConflict)) => "conflict",
            (Idempotency::Rejected, Some(ErrorCode::InProgress)) => "in-progress",
            (Idempotency::Rejected, Some(ErrorCode::OutcomeUnknown)) => "outcome-unknown",
            (Idempotency::Rejected, _) => "refused",
        };
        Self {
            authorization,
            validation,
            idempotency,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_that_is_forbidden_before_validation_does_not_reach_it() {
        let expected = Decisions {
            authorization: "denied",
            validation: "not-reached",
            idempotency: "none",
        };
        assert_eq!(
            Decisions::new(
                CallStatus::Rejected(ErrorCode::Forbidden),
                false,
                Idempotency::NoKey
            ),
            expected
        );
    }

    #[test]
    fn rejected_idempotency_key_is_named_by_the_error_code() {
        let expected = Decisions {
            authorization: "allowed",
            validation: "valid",
            idempotency: "conflict",
        };
        assert_eq!(
            Decisions::new(
                CallStatus::Rejected(ErrorCode::IdempotencyConflict),
                true,
                Idempotency::Rejected
            ),
            expected
        );
    }
}
