//! The end-to-end test suite. It runs the built `toolkeel` binary against real servers, which
//! `scripts/test` installs.
//!
//! `harness` holds the shared test support, and defines the terms that the tests use. Every other
//! module tests one command or feature.

#![cfg(unix)]
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod approve;
mod bad_input;
mod ci;
mod clients;
mod config;
mod documentation;
mod formats;
mod gates;
mod gateway;
mod guides;
mod harness;
mod http;
mod lint;
mod login;
mod packaging;
mod poisoning;
mod processes;
mod protocol;
mod real_servers;
mod references;
mod report;
mod secrets;
mod sources;
mod store;
mod suppressions;
mod tool_policy;
mod wrap;
