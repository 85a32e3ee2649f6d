//! Runs the same calls on the current server (the baseline) and on a candidate, and compares what
//! they return and what they change.
//!
//! [`ComparisonRunner`] is the entry point of the commands `replay` and `matrix`. A *case* is a
//! call of a tool that was written by hand, recorded by a gateway, or generated from the tool's
//! schema. A *probe* is a read-only call or a command that shows a server's state.
//!
//! The calls go directly to the servers, so that their own validation is observed. The `policy`
//! module therefore runs the gateway's other stages, from `toolkeel-policy`, on the way.

mod call;
mod comparison;
mod latency;
mod matrix;
mod policy;
mod probe_selection;
mod probes;
mod replay;
mod runner;
mod selection;
mod target;
mod tool;

pub use self::{
    matrix::{MatrixCell, MatrixReport, MatrixRow},
    replay::{CaseResult, ReplayReport},
    runner::{ComparisonRunner, RunnerConfig},
    selection::SkippedTool,
    target::TargetServer,
};
