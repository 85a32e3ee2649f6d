//! Tests of the crate's public interface.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod diff;
mod diff_unions;
mod generator;
mod helpers;
mod properties;
mod scale;
mod subset;
mod translate;
