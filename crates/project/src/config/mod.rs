//! Parses and validates `toolkeel.toml`.
//!
//! An unknown key is an error, because a misspelled restriction such as `pin` would silently not
//! apply.
//!
//! A *suppression*, which the file calls an exception, accepts one reviewed finding (a reported
//! change or problem). A *consumer* is a named caller, which declares the tools that it calls.

mod alerts;
pub(crate) mod deprecations;
pub(crate) mod diagnostics;
mod gateway;
mod oauth;
mod server_table;
#[cfg(test)]
mod tests;
mod values;

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use toolkeel_contract::{Location, Reference, Suppression, impact::DeclaredConsumer};

pub use self::{
    alerts::{AlertKind, AlertRoute, WebhookFormat},
    gateway::{GatewaySettings, MonitorSettings, OnSuspicious},
    server_table::{ReleaseSettings, RevisionMetadata},
    values::{DEFAULT_STARTUP_TIMEOUT, parse_timeout},
};
use self::{
    diagnostics::{ConfigError, describe_toml_error},
    gateway::{GatewayTable, MonitorTable, StoreTable},
    server_table::ServerTable,
    values::parse_date,
};
pub(crate) use self::{
    oauth::OAuthTable, server_table::ServerSettings, values::MAX_STARTUP_TIMEOUT,
};
use crate::{
    Error, document::Document, references::settings::collect_from_server_table, text::display_path,
    variables::VariableSyntax,
};

/// The validated contents of `toolkeel.toml`.
#[derive(Default)]
pub(crate) struct ProjectConfig {
    /// The `[servers.NAME]` tables.
    pub servers: BTreeMap<String, ServerDefinition>,
    /// The `[[exceptions]]` tables.
    pub suppressions: Vec<Suppression>,
    /// The tool names that the file mentions.
    pub references: Vec<Reference>,
    /// The `[gateway]`, `[monitor]` and `[store]` tables.
    pub gateway: GatewaySettings,
    /// The `[[alerts]]` tables.
    pub alerts: Vec<AlertRoute>,
    /// The `[consumers.NAME]` tables.
    pub consumers: BTreeMap<String, DeclaredConsumer>,
}

/// One `[servers.NAME]` table.
pub(crate) struct ServerDefinition {
    /// The file and line of the table.
    pub location: Location,
    /// The contents of the table.
    pub settings: ServerSettings,
}

/// The top level of the file, before validation.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RootTable {
    servers: BTreeMap<String, ServerTable>,
    exceptions: Vec<SuppressionTable>,
    consumers: BTreeMap<String, DeclaredConsumer>,
    gateway: GatewayTable,
    monitor: MonitorTable,
    store: StoreTable,
    alerts: Vec<AlertRoute>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SuppressionTable {
    finding: String,
    reason: String,
    expires: Option<toml::Value>,
}

impl ProjectConfig {
    /// Reads the file at `path`, in the project whose root directory is `root`.
    pub fn read(path: &Path, root: &Path) -> Result<Self, Error> {
        let document = Document::read(root, path)?;
        Self::from_document(&document, root).map_err(|message| Error::Config {
            file: display_path(path),
            message,
        })
    }

    /// The error is a message that starts with the line number.
    fn from_document(document: &Document, root: &Path) -> Result<Self, String> {
        let table = toml::from_str(document.text())
            .map_err(|error| describe_toml_error(&error, document.text()))?;
        Self::from_table(table, document, VariableSyntax::for_config_file(root))
            .map_err(|error| error.to_message(document))
    }

    fn from_table(
        table: RootTable,
        document: &Document,
        syntax: VariableSyntax<'_>,
    ) -> Result<Self, ConfigError> {
        let gateway =
            GatewaySettings::from_tables(table.gateway, &table.monitor, table.store, syntax)?;
        validate_consumers(&table.consumers)?;
        validate_alerts(&table.alerts)?;

        let mut servers = BTreeMap::new();
        let mut references = Vec::new();
        for (name, server_table) in table.servers {
            let definition = parse_server(&name, server_table, document, syntax)?;
            // A lint later checks these tool names against the server's actual tools.
            references.extend(collect_from_server_table(document, &name));
            servers.insert(name, definition);
        }

        Ok(Self {
            servers,
            suppressions: parse_suppressions(table.exceptions)?,
            references,
            gateway,
            alerts: table.alerts,
            consumers: table.consumers,
        })
    }
}

fn validate_consumers(consumers: &BTreeMap<String, DeclaredConsumer>) -> Result<(), ConfigError> {
    for (name, consumer) in consumers {
        if let Some(call) = consumer.calls.keys().find(|call| !call.contains('/')) {
            return Err(ConfigError::new(
                &["consumers", name, "calls", call],
                format!("`{call}` is not written as SERVER/TOOL"),
            ));
        }
    }
    Ok(())
}

fn validate_alerts(routes: &[AlertRoute]) -> Result<(), ConfigError> {
    for (index, route) in routes.iter().enumerate() {
        if let Err(message) = route.parse_min_class() {
            return Err(ConfigError::new(
                &["alerts", &index.to_string(), "class"],
                format!("`class`: {message}"),
            ));
        }
    }
    Ok(())
}

fn parse_server(
    name: &str,
    table: ServerTable,
    document: &Document,
    syntax: VariableSyntax<'_>,
) -> Result<ServerDefinition, ConfigError> {
    let mut settings = table
        .into_settings(syntax)
        .map_err(|error| error.within_server(name))?;
    // An adapter translates calls between two versions of the server's tools. Its location lets a
    // finding about it name the line of its table.
    for (index, adapter) in settings.adapters.iter_mut().enumerate() {
        adapter.location =
            Some(document.locate(&["servers", name, "adapters", &index.to_string()]));
    }
    Ok(ServerDefinition {
        location: document.locate(&["servers", name]),
        settings,
    })
}

fn parse_suppressions(tables: Vec<SuppressionTable>) -> Result<Vec<Suppression>, ConfigError> {
    let mut suppressions: Vec<Suppression> = Vec::new();
    for (index, table) in tables.into_iter().enumerate() {
        let build_error = |message| ConfigError::new(&["exceptions", &index.to_string()], message);
        let suppression = parse_date(table.expires, "expires")
            .and_then(|expires| Suppression::new(table.finding, table.reason, expires))
            .map_err(|message| build_error(format!("an exception: {message}")))?;
        if suppressions
            .iter()
            .any(|existing| existing.finding_id == suppression.finding_id)
        {
            return Err(build_error(format!(
                "`{}` has two exceptions",
                suppression.finding_id
            )));
        }
        suppressions.push(suppression);
    }
    Ok(suppressions)
}
