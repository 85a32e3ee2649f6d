//! The files of a project: `toolkeel.toml`, the configuration files of MCP clients, the lock, its
//! archive, and the OAuth logins.
//!
//! [`Project::load`] finds the configuration and merges it into one list of [`Server`]s. [`Lock`]
//! holds the approved *catalog* (tools, prompts and resource templates) of each server, and
//! [`Archive`] holds the catalogs that are no longer served. A [`Transaction`] changes several of
//! these files atomically.

mod archive;
mod authorize;
mod client_profiles;
mod clients;
mod config;
mod connection;
mod diff_input;
mod discovery;
mod document;
mod editor;
mod error;
mod file_names;
mod git;
mod install;
mod lock;
mod logins;
mod project;
mod references;
mod secrets;
mod server;
mod source;
mod source_map;
mod text;
mod transaction;
mod variables;

pub use archive::{Archive, ArchivedRevision};
pub use authorize::Authorizer;
pub use config::{
    AlertKind, AlertRoute, DEFAULT_STARTUP_TIMEOUT, GatewaySettings, MonitorSettings, OnSuspicious,
    ReleaseSettings, RevisionMetadata, WebhookFormat, parse_timeout,
};
pub use diff_input::read_catalog_pair;
pub use discovery::FileFingerprint;
pub use editor::ConfigEditor;
pub use error::{Error, LockError, RevisionError, format_login_hint};
pub use file_names::{ARCHIVE_FILE, LOCK_FILE};
pub use install::{ClientFileRewrite, Launcher};
pub use lock::Lock;
pub use logins::LoginFile;
pub use project::{Project, ProxiedServer, Webhook, WebhookDestination, WebhookOwner};
pub use secrets::{
    collect_endpoint_secrets, collect_inherited_secrets, collect_secrets_in_text, is_setting_name,
};
pub use server::Server;
pub use source::Source;
pub use source_map::FindingLocator;
pub use text::{read_json, read_text, write_text};
pub use transaction::Transaction;

/// The JSON Schema of `toolkeel.toml`. A test checks that its keys are those that the parser reads.
pub const CONFIG_SCHEMA: &str = include_str!("../toolkeel.schema.json");
