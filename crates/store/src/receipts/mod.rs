//! A *receipt* is an idempotency record: the request and the response of a call that has an
//! idempotency key. Receipts also record each write to a rollout's *candidate*, the new release of
//! a server, because a rollback cannot undo those writes.
//!
//! A gateway *claims* (inserts) a receipt before it sends a call, and holds a lease on it while the
//! call runs. The column `state` changes as follows.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | (no row) | [`ReceiptUpdate::Claim`] | `pending` |
//! | `pending` | [`ReceiptUpdate::Suspend`]: the call waits for input | `parked` |
//! | `parked` | A claim by the same gateway that resumes the call | `pending` |
//! | Any but `done` | [`ReceiptUpdate::Abandon`] | `abandoned` |
//! | Any but `done` | [`ReceiptUpdate::Release`] | (no row) |
//! | Any | [`ReceiptUpdate::Complete`] | `done` |
//! | Any but `done`, lease expired | An operator resolves it | `done`, or no row if nothing ran |
//! | `done`, expired | Its id is claimed again | `done`, under a random id |
//! | `done`, expired | Retention | (no row) |
//!
//! Readers see a [`ReceiptState`], which is derived from the stored response and the lease.

mod lookups;
mod query;
mod record;
mod update;
mod write;

pub use lookups::LookupDigest;
pub(crate) use lookups::index_existing_receipts;
pub use record::{
    IdempotencyRecord, IdempotentRequest, ReceiptAttempt, ReceiptState, StoredCall, StoredResponse,
};
pub use update::{
    AttemptUpdate, ReceiptClaim, ReceiptCompletion, ReceiptUpdate, ReceiptWriteResult,
};
