//! Tests of the help parser and of usage errors, through the public interface.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod styles;
mod usage_errors;
