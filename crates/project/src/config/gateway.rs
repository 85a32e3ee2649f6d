//! The `[gateway]`, `[monitor]` and `[store]` tables of `toolkeel.toml`, and their defaults.
//!
//! The *gateway* is the proxy between MCP clients and servers. It compares each server's live
//! catalog with the approved one in `toolkeel.lock`, and a difference is *drift*. The *store* is
//! its database.
//!
//! A *receipt*, or idempotency record, stores the result of a call that has an idempotency key, so
//! that a retry gets that result without a second execution.

use std::{num::NonZero, time::Duration};

use serde::Deserialize;

use super::{diagnostics::ConfigError, values::ConfigDuration};
use crate::variables::{Template, VariableSyntax};

/// How the gateway handles a call to a tool whose live definition has a suspicious change, which is
/// one whose effect cannot be decided automatically.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnSuspicious {
    /// The gateway forwards the call, and reports the change.
    #[default]
    Notify,
    /// The gateway rejects the call.
    Refuse,
}

/// How a server is monitored for drift.
#[derive(Clone, Copy)]
pub struct MonitorSettings {
    /// The interval between two comparisons of the server's catalog with the lock.
    pub interval: Duration,
    /// Whether `toolkeel serve` polls the server even while it receives no calls.
    pub is_enabled: bool,
}

/// The settings that apply to the whole gateway, with defaults filled in.
pub struct GatewaySettings {
    /// The host names that `toolkeel serve` accepts in addition to loopback addresses.
    pub allowed_hosts: Vec<String>,
    /// The default for the servers that do not set `on_suspicious`.
    pub on_suspicious: OnSuspicious,
    /// The maximum size of one request from a client.
    pub max_body_bytes: usize,
    /// The maximum number of open client connections.
    pub max_connections: usize,
    /// The maximum number of open sessions.
    pub max_sessions: usize,
    /// The maximum number of processes for each stdio server.
    pub max_processes: usize,
    /// The maximum number of calls in flight for each server.
    pub max_calls: usize,
    /// The rate limit for each API key, or `None` for no limit.
    pub calls_per_minute: Option<NonZero<u32>>,
    /// The default for the servers that do not set `call_timeout`.
    pub(crate) call_timeout: Duration,
    /// The defaults for the keys that a server's `monitor` table omits.
    pub monitoring: MonitorSettings,
    /// How long the store keeps the call log.
    pub retention: Duration,
    /// How long a completed idempotency record is replayed for its key.
    pub receipt_retention: Duration,
    /// The URL of the store, or `None` for the default SQLite database.
    pub(crate) store_url: Option<Template>,
}

/// The `[gateway]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GatewayTable {
    allowed_hosts: Vec<String>,
    on_suspicious: OnSuspicious,
    max_body_bytes: Option<NonZero<usize>>,
    max_connections: Option<NonZero<usize>>,
    max_sessions: Option<NonZero<usize>>,
    max_processes: Option<NonZero<usize>>,
    max_calls: Option<NonZero<usize>>,
    calls_per_minute: Option<NonZero<u32>>,
    call_timeout: Option<ConfigDuration>,
}

/// The `[monitor]` table, or the `monitor` table of one server.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MonitorTable {
    interval: Option<ConfigDuration>,
    enabled: Option<bool>,
}

/// The `[store]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreTable {
    url: Option<String>,
    retention: Option<ConfigDuration>,
    receipt_retention: Option<ConfigDuration>,
}

impl MonitorTable {
    /// Returns the settings of this table, with `defaults` for the keys that it omits.
    pub fn to_settings(&self, defaults: MonitorSettings) -> MonitorSettings {
        MonitorSettings {
            interval: self.interval.map_or(defaults.interval, Duration::from),
            is_enabled: self.enabled.unwrap_or(defaults.is_enabled),
        }
    }
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            allowed_hosts: Vec::new(),
            on_suspicious: OnSuspicious::default(),
            max_body_bytes: 16 << 20,
            max_connections: 4_096,
            max_sessions: 1_000,
            max_processes: 64,
            max_calls: 2_048,
            calls_per_minute: None,
            call_timeout: Duration::from_mins(10),
            monitoring: MonitorSettings {
                interval: Duration::from_secs(30),
                is_enabled: true,
            },
            // 400 days are long enough to include the calls of a yearly job.
            retention: Duration::from_hours(400 * 24),
            receipt_retention: Duration::from_hours(7 * 24),
            store_url: None,
        }
    }
}

impl GatewaySettings {
    /// Validates the three tables, and fills in the defaults.
    pub(super) fn from_tables(
        gateway: GatewayTable,
        monitor: &MonitorTable,
        store: StoreTable,
        syntax: VariableSyntax<'_>,
    ) -> Result<Self, ConfigError> {
        if gateway
            .allowed_hosts
            .iter()
            .any(|host| host.contains(['/', '*']))
        {
            return Err(ConfigError::new(
                &["gateway", "allowed_hosts"],
                "`allowed_hosts` must be a list of hosts, such as mcp.example.com",
            ));
        }

        let defaults = Self::default();
        Ok(Self {
            allowed_hosts: gateway.allowed_hosts,
            on_suspicious: gateway.on_suspicious,
            max_body_bytes: gateway
                .max_body_bytes
                .map_or(defaults.max_body_bytes, NonZero::get),
            max_connections: gateway
                .max_connections
                .map_or(defaults.max_connections, NonZero::get),
            max_sessions: gateway
                .max_sessions
                .map_or(defaults.max_sessions, NonZero::get),
            max_processes: gateway
                .max_processes
                .map_or(defaults.max_processes, NonZero::get),
            max_calls: gateway.max_calls.map_or(defaults.max_calls, NonZero::get),
            calls_per_minute: gateway.calls_per_minute,
            call_timeout: gateway
                .call_timeout
                .map_or(defaults.call_timeout, Duration::from),
            monitoring: monitor.to_settings(defaults.monitoring),
            retention: store.retention.map_or(defaults.retention, Duration::from),
            receipt_retention: store
                .receipt_retention
                .map_or(defaults.receipt_retention, Duration::from),
            store_url: store.url.map(|url| syntax.parse(&url)),
        })
    }
}
