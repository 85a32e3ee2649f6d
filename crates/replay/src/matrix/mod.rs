//! The `matrix` command: runs each fixture (a kind of test input) of each tool in three
//! combinations. These are the old client on the old server, the old client on the new server, and
//! the new client on the new server.
//!
//! The purpose is to show, before a release, whether existing clients still work on the new server,
//! and whether updated clients do. The old server's responses are the reference.

mod cases;
mod faults;
mod report;

pub use report::{MatrixCell, MatrixReport, MatrixRow};
