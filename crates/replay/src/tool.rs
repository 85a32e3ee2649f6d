//! A tool as it exists on both servers, and the combinations of client and server in which it is
//! called.
//!
//! An *adapter* translates calls and results between the two servers' versions of the tool. The
//! *effective* policy combines the one in `toolkeel.toml` with the one that the server publishes.

use serde_json::Value;
use toolkeel_contract::{PolicyKey, Translation};
use toolkeel_policy::CompiledToolPolicy;

/// One of the two compared versions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    /// The current server.
    Baseline,
    /// The server that is to replace it.
    Candidate,
}

impl Side {
    /// Returns what messages call the server.
    pub fn label(self) -> &'static str {
        match self {
            Self::Baseline => "current server",
            Self::Candidate => "candidate",
        }
    }
}

/// The version for which a client is written, and the server that it calls.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum VersionPair {
    /// A client of the baseline calls the baseline.
    OldOnOld,
    /// A client of the baseline calls the candidate, through the adapter between them.
    OldOnNew,
    /// A client of the candidate calls the candidate.
    NewOnNew,
}

impl VersionPair {
    /// Returns the pair in which a client of the baseline calls `server`.
    pub fn with_old_client(server: Side) -> Self {
        match server {
            Side::Baseline => Self::OldOnOld,
            Side::Candidate => Self::OldOnNew,
        }
    }

    /// Returns the version for which the client is written.
    pub fn client(self) -> Side {
        match self {
            Self::OldOnOld | Self::OldOnNew => Side::Baseline,
            Self::NewOnNew => Side::Candidate,
        }
    }

    /// Returns the server that is called.
    pub fn server(self) -> Side {
        match self {
            Self::OldOnOld => Side::Baseline,
            Self::OldOnNew | Self::NewOnNew => Side::Candidate,
        }
    }
}

/// A tool of the baseline, with its counterpart on the candidate.
pub(crate) struct ComparedTool {
    /// The name on the baseline.
    pub name: String,
    /// The adapter's translation of the tool from the baseline to the candidate.
    pub translation: Translation,
    /// The effective tool policy on the baseline.
    pub baseline_policy: CompiledToolPolicy,
    /// The effective tool policy on the candidate.
    pub candidate_policy: CompiledToolPolicy,
    /// Whether `toolkeel.toml` declares the tool read-only and the baseline's effective policy
    /// agrees, as the gateway requires to resend a call. A server's own hints do not count.
    pub is_read_only: bool,
}

impl ComparedTool {
    /// Returns the tool's name on `side`.
    pub fn get_name(&self, side: Side) -> &str {
        match side {
            Side::Baseline => &self.name,
            Side::Candidate => self.translation.target_name(&self.name),
        }
    }

    /// Returns the tool's policy on `side`.
    pub fn get_policy(&self, side: Side) -> &CompiledToolPolicy {
        match side {
            Side::Baseline => &self.baseline_policy,
            Side::Candidate => &self.candidate_policy,
        }
    }

    /// Returns the translation between the client and the server of `pair`.
    pub fn get_translation(&self, pair: VersionPair) -> &Translation {
        if pair == VersionPair::OldOnNew {
            &self.translation
        } else {
            Translation::IDENTITY
        }
    }

    /// Returns the `errors` table of the baseline's policy, which declares the tool's error codes.
    pub fn get_error_policy(&self) -> &Value {
        self.baseline_policy
            .source
            .value(PolicyKey::Errors)
            .unwrap_or_default()
    }
}
