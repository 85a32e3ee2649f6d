//! Runs a call with an idempotency key at most once, and records each write to a rollout's
//! candidate before it runs.
//!
//! The gateway *claims* the key by storing an idempotency record, which users know as a *receipt*.
//! A later call that finds the record is compared with the first call in `action`. A rollout's
//! *candidate* is the server's next release. A *legacy* upstream (MCP up to 2025-11-25) keeps a
//! call open while it waits for the client's input, and a *modern* one ends it with
//! `input_required`.
//!
//! | Record | Event | Next state |
//! |---|---|---|
//! | None | The claim is written | `pending`, with a lease that the writer renews |
//! | `pending` | The upstream responds | `done`, with the response |
//! | `pending` | The upstream fails with a code that `errors` maps to `retry` | None; for a candidate, `done` without the key |
//! | `pending` | A modern upstream returns `input_required` | None |
//! | `pending` | A legacy upstream waits for the client's input | `parked` |
//! | `pending` | The call ends before it is sent | None, or `parked` if it had been resumed |
//! | `pending` | The call ends after it was sent, without a response | `abandoned` |
//! | `parked` | The client returns to this gateway with `requestState` | `pending` |
//! | `pending`, resumed | `requestState` is rejected with -32602 | `parked` |
//!
//! A duplicate call gets the response of a `done` record, and waits for a `pending` or `parked`
//! one. It gets `OUTCOME_UNKNOWN` if the record is `abandoned` or its lease has expired.

mod action;
mod claim;
mod claim_guard;
mod keys;
mod prepared_claim;
mod writer;

pub(crate) use self::{
    claim::{ClaimResult, claim_key},
    claim_guard::ClaimGuard,
    keys::IDEMPOTENCY_KEY,
    writer::{IdempotencyWriter, run_writer},
};
