//! The monitor polls every server of a gateway, compares each catalog with the lock, records the
//! history, and sends alerts to webhooks through an outbox in the store. It runs on the gateway's
//! thread.
//!
//! The *gateway* is the proxy between MCP clients and servers. A server's *catalog* is its
//! instructions, tools, prompts and resource templates, and the *lock* is the file of approved
//! catalogs.
//!
//! The path from a poll to an alert:
//!
//! 1. `poller` polls one server on a schedule.
//! 2. `state` turns the result into transitions. It does no I/O, and decides what raises an alert.
//! 3. `recorder` writes the new state, the history and the outbox in one transaction.
//! 4. `dispatcher` sends the messages in the outbox.
//!
//! The crate also analyses the call log for the command line and the dashboard ([`UsageHistory`],
//! [`DependentsQuery`]), and reads the monitor's records for them ([`ServerStatus`],
//! [`HistoryEvent`]).

mod alert;
mod command_line;
mod context;
mod counts;
mod dependents;
mod deprecations;
mod dispatcher;
mod drift_alert;
mod drift_summary;
mod event_builder;
mod flap_detector;
mod heartbeat;
mod history;
mod membership;
mod monitor;
mod pending_drift;
mod poller;
mod recorder;
mod state;
mod status;
mod store_alerts;
mod usage;
mod webhook_request;
mod webhooks;

pub use command_line::format_command;
pub use dependents::{Dependent, DependentRecord, DependentsQuery, parse_argument_path};
pub use deprecations::DeprecationStatus;
pub use drift_summary::DriftSummary;
pub use history::HistoryEvent;
pub use monitor::Monitor;
pub use pending_drift::PendingDrift;
pub use status::{ServerState, ServerStatus};
pub use usage::{IMPACT_WINDOW, LogCoverage, UsageHistory, parse_argument_usage};
