//! The updates that a gateway makes to a receipt, and their results.
//!
//! A *receipt* is the idempotency record of a call. Its id is a hash that includes the key and the
//! *operation*: the tool, or a name configured for it. That name can change, so a receipt is also
//! indexed by *lookup digests*, which omit it. Writes to a rollout's *candidate*, the new release
//! of a server, have receipts even without a key.
//!
//! A *claim* inserts the receipt before the call is sent, so that a retry finds it and does not run
//! the call again. An *attempt* identifies one claim, and its updates apply only while it owns the
//! receipt.

use jiff::Timestamp;

use super::{
    lookups::LookupDigest,
    record::{IdempotencyRecord, IdempotentRequest, ReceiptAttempt, StoredResponse},
};

/// A request to create a receipt, unless an existing one holds the same idempotency key.
#[derive(Clone)]
pub struct ReceiptClaim {
    /// The server that is called.
    pub server: String,
    /// The rollout whose candidate receives the call.
    pub rollout_id: Option<String>,
    /// What is requested.
    pub request: IdempotentRequest,
    /// The receipt ids that the key had under earlier names of the operation.
    pub aliases: Vec<String>,
    /// A receipt under one of these digests holds the key, whatever its id.
    pub lookups: Vec<LookupDigest>,
    /// Further digests under which later claims find this receipt.
    pub extra_lookups: Vec<LookupDigest>,
    /// The ids of receipts that the gateway has found to belong to other operations.
    pub unrelated_receipts: Vec<String>,
    /// Whether the claim takes over a receipt whose call is waiting for input at this gateway.
    pub resumes_suspended_call: bool,
}

impl ReceiptClaim {
    /// Returns every digest under which the new receipt is indexed.
    pub(super) fn all_lookups(&self) -> impl Iterator<Item = &LookupDigest> {
        self.lookups.iter().chain(&self.extra_lookups)
    }
}

/// A state transition of a receipt.
pub enum ReceiptUpdate {
    /// Creates the receipt before the call is sent.
    Claim(Box<ReceiptClaim>),
    /// Stores the response of a call that has ended.
    Complete {
        /// The response to return for duplicates of the call.
        response: StoredResponse,
        /// When the receipt expires.
        expires_at: Timestamp,
        /// Whether the key can be used again immediately. The receipt then remains only in the
        /// list of writes to a rollout's candidate.
        frees_key: bool,
    },
    /// Deletes the receipt, because the call did not run.
    Release,
    /// Records that the call is waiting for input.
    Suspend {
        /// When the wait times out.
        lease_expires_at: Timestamp,
    },
    /// Records that no response will arrive, so the outcome is unknown.
    Abandon,
}

impl ReceiptUpdate {
    /// Returns the claim if this update is one.
    pub fn as_claim(&self) -> Option<&ReceiptClaim> {
        match self {
            Self::Claim(claim) => Some(claim),
            _ => None,
        }
    }
}

/// An update with the attempt that makes it.
#[derive(Clone, Copy)]
pub struct AttemptUpdate<'a> {
    /// The receipt and the claim of it.
    pub attempt: &'a ReceiptAttempt,
    /// The transition to apply.
    pub update: &'a ReceiptUpdate,
}

/// The response with which an operator completes a receipt whose outcome is unknown.
#[derive(Clone, Copy)]
pub struct ReceiptCompletion<'a> {
    /// The response to return for duplicates of the call.
    pub response: &'a StoredResponse,
    /// When the receipt expires.
    pub expires_at: Timestamp,
}

/// The result of a [`ReceiptUpdate`]. Only a claim can have another result than `Applied`.
pub enum ReceiptWriteResult {
    /// The update was written.
    Applied,
    /// This existing receipt holds the idempotency key.
    KeyExists(Box<IdempotencyRecord>),
    /// The claim is for the candidate of a rollout that has been rolled back.
    RolledBack,
}
