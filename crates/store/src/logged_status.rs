//! The status of a call as the call log stores it, in the column `shapes.outcome`.
//!
//! `CallStatus` is how a call ended: with a response of the server, cancelled, or rejected by the
//! gateway with an `ErrorCode`. Several releases can share a store, so a reader must preserve a
//! name that it does not know.

use std::fmt::{self, Display, Formatter};

use serde::{Serialize, Serializer};
use toolkeel_policy::{CallStatus, ErrorCode};

/// How a logged call ended. It is serialized and printed as its stored name.
#[derive(Debug, PartialEq)]
pub enum LoggedStatus {
    /// A status that this version defines.
    Known(CallStatus),
    /// The name of a status that another version of toolkeel has stored.
    Unknown(String),
}

impl LoggedStatus {
    /// Parses a stored `name`, and keeps it unchanged if it is unknown.
    pub fn from_name(name: String) -> Self {
        CallStatus::from_name(&name).map_or(Self::Unknown(name), Self::Known)
    }

    /// Returns the stored name.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Known(status) => status.as_str(),
            Self::Unknown(name) => name,
        }
    }

    /// Returns whether the call counts as an error. A call with an unknown status does.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Known(status) => status.is_failure(),
            Self::Unknown(_) => true,
        }
    }

    /// Returns the code with which the gateway rejected the call, if it did and the code is known.
    pub fn error_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Known(status) => status.error_code(),
            Self::Unknown(_) => None,
        }
    }
}

impl From<CallStatus> for LoggedStatus {
    fn from(status: CallStatus) -> Self {
        Self::Known(status)
    }
}

impl Display for LoggedStatus {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl Serialize for LoggedStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_status(name: &str) -> LoggedStatus {
        LoggedStatus::from_name(name.to_owned())
    }

    #[test]
    fn every_status_is_parsed_from_its_stored_name() {
        for status in CallStatus::all() {
            assert_eq!(parse_status(status.as_str()), LoggedStatus::Known(status));
        }
    }

    #[test]
    fn errors_rejections_and_unknown_statuses_are_failures() {
        // `FORBIDDEN` is the code of a rejection by the gateway.
        for name in ["error", "FORBIDDEN", "tool-error"] {
            assert!(parse_status(name).is_failure(), "{name}");
        }
    }

    #[test]
    fn unfinished_and_cancelled_calls_are_not_failures() {
        // `task` means that the result is fetched later, and `input-required` that the server is
        // waiting for the client.
        for name in ["ok", "task", "input-required", "cancelled"] {
            assert!(!parse_status(name).is_failure(), "{name}");
        }
    }
}
