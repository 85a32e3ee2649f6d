//! Parses and validates one `[servers.NAME]` table of `toolkeel.toml`.
//!
//! A *revision* is one approved version of the server's catalog (its tools, prompts and resource
//! templates), and an *adapter* translates calls between two revisions. A *pin* is a digest that
//! the catalog must have. A *tool policy* declares what JSON Schema cannot, such as a tool's scopes
//! and limits.
//!
//! The key path of each error is relative to that table.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::civil::Date;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolkeel_contract::{Adapter, CatalogFilter, Deprecation, Digest, PolicyKey, ToolPolicy};
use toolkeel_rollout::{ReplaySettings, RolloutPlan};

use super::{
    deprecations::DeprecationTable,
    diagnostics::{ConfigError, describe_unknown_key},
    gateway::{MonitorTable, OnSuspicious},
    oauth::OAuthTable,
    values::{ConfigDuration, parse_date, parse_digest, parse_timeout},
};
use crate::{connection::ConnectionConfig, variables::VariableSyntax};

const VOLATILE_KEY: &str = "volatile";

/// The validated settings of one server. [`crate::Server`] documents the fields.
#[derive(Default)]
pub(crate) struct ServerSettings {
    pub connection: ConnectionConfig,
    pub catalog_filter: CatalogFilter,
    pub pins: Vec<Digest>,
    pub startup_timeout: Option<Duration>,
    pub oauth: OAuthTable,
    pub on_suspicious: Option<OnSuspicious>,
    pub adapters: Vec<Adapter>,
    pub deprecations: Vec<Deprecation>,
    pub revisions: BTreeMap<Digest, RevisionMetadata>,
    pub release: ReleaseSettings,
    pub monitor: MonitorTable,
    pub owner: Option<String>,
    pub call_timeout: Option<Duration>,
    pub resource_scopes: Option<BTreeSet<String>>,
}

/// The settings for releasing the next version of a server, which is called its candidate.
#[derive(Default)]
pub struct ReleaseSettings {
    /// How to connect to the candidate.
    pub(crate) candidate: ConnectionConfig,
    /// How `toolkeel replay` compares the candidate with the current version.
    pub replay: ReplaySettings,
    /// The stages in which traffic moves to the candidate, and the health checks (gates) that each
    /// stage must pass.
    pub rollout: RolloutPlan,
}

/// The settings of one revision, which is one approved catalog of a server.
pub struct RevisionMetadata {
    /// The person or team that is responsible for the revision.
    pub owner: Option<String>,
    /// The date on which the revision was released.
    pub released_on: Option<Date>,
    /// The digest of the revision to roll back to.
    pub rollback: Option<Digest>,
    /// How to connect to a server that serves only this revision. It has no command or URL if there
    /// is no such server.
    pub(crate) connection: ConnectionConfig,
}

impl RevisionMetadata {
    /// Returns whether the revision has its own command or URL.
    pub fn has_upstream(&self) -> bool {
        self.connection.is_defined()
    }

    /// Returns those of `owner`, `released` and `rollback` that are set, for reports and the
    /// archive.
    pub fn to_json(&self) -> Map<String, Value> {
        let fields = [
            ("owner", self.owner.clone()),
            ("released", self.released_on.map(|date| date.to_string())),
            ("rollback", self.rollback.map(|digest| digest.to_string())),
        ];
        fields
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.into())))
            .collect()
    }
}

/// A server's table before validation.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerTable {
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    oauth: OAuthTable,
    startup_timeout: Option<String>,
    call_timeout: Option<ConfigDuration>,
    resource_scopes: Option<BTreeSet<String>>,
    on_suspicious: Option<OnSuspicious>,
    /// One digest, or a list of digests.
    pin: Option<toml::Value>,
    include_tools: Option<BTreeSet<String>>,
    exclude_tools: BTreeSet<String>,
    volatile: Vec<String>,
    /// The table of each tool, which has its policy and its `volatile` paths.
    tools: BTreeMap<String, Map<String, Value>>,
    adapters: Vec<Value>,
    deprecations: Vec<DeprecationTable>,
    revisions: BTreeMap<String, RevisionTable>,
    candidate: RevisionTable,
    replay: ReplaySettings,
    rollout: RolloutPlan,
    monitor: MonitorTable,
    owner: Option<String>,
}

/// The table of one revision, or of the candidate, before validation.
///
/// It repeats the connection keys of [`ServerTable`], because `#[serde(flatten)]` cannot be
/// combined with `deny_unknown_fields`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RevisionTable {
    owner: Option<String>,
    released: Option<toml::Value>,
    rollback: Option<String>,
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
}

impl ServerTable {
    /// Validates the table, and parses its variables with `syntax`.
    pub fn into_settings(self, syntax: VariableSyntax<'_>) -> Result<ServerSettings, ConfigError> {
        validate_server_volatile_paths(&self.volatile)?;
        self.oauth
            .validate()
            .map_err(|message| ConfigError::new(&["oauth"], message))?;

        let mut catalog_filter = CatalogFilter {
            include_tools: self.include_tools,
            exclude_tools: self.exclude_tools,
            // `/instructions` is the only valid path, so a non-empty list contains it.
            has_volatile_instructions: !self.volatile.is_empty(),
            ..CatalogFilter::default()
        };
        for (name, mut table) in self.tools {
            catalog_filter
                .volatile_paths
                .insert(name.clone(), take_volatile_paths(&name, &mut table)?);
            let policy = parse_tool_policy(&name, &table)?;
            catalog_filter.tool_policies.insert(name, policy);
        }

        // The server's own connection keys are parsed by the same code as those of a revision.
        let connection_table = RevisionTable {
            transport: self.transport,
            command: self.command,
            args: self.args,
            env: self.env,
            cwd: self.cwd,
            url: self.url,
            headers: self.headers,
            ..RevisionTable::default()
        };
        Ok(ServerSettings {
            connection: connection_table.parse_connection(syntax),
            catalog_filter,
            deprecations: parse_deprecations(self.deprecations)?,
            release: parse_release(&self.candidate, self.replay, self.rollout, syntax)?,
            adapters: parse_adapters(&self.adapters)?,
            revisions: parse_revisions(self.revisions, syntax)?,
            pins: parse_pins(self.pin)?,
            startup_timeout: parse_startup_timeout(self.startup_timeout.as_deref())?,
            oauth: self.oauth,
            on_suspicious: self.on_suspicious,
            monitor: self.monitor,
            owner: self.owner,
            call_timeout: self.call_timeout.map(Duration::from),
            resource_scopes: self.resource_scopes,
        })
    }
}

impl RevisionTable {
    fn parse_connection(&self, syntax: VariableSyntax<'_>) -> ConnectionConfig {
        let parse_text = |text: &String| syntax.parse(text);
        let parse_values = |table: &BTreeMap<String, String>| {
            table
                .iter()
                .map(|(name, text)| (name.clone(), parse_text(text)))
                .collect()
        };
        ConnectionConfig {
            transport: self.transport.clone(),
            command: self.command.as_ref().map(parse_text),
            args: self
                .args
                .as_ref()
                .map(|args| args.iter().map(parse_text).collect()),
            env: parse_values(&self.env),
            cwd: self.cwd.as_ref().map(parse_text),
            url: self.url.as_ref().map(parse_text),
            headers: parse_values(&self.headers),
            ..ConnectionConfig::default()
        }
    }
}

/// A volatile value is one that varies by day, machine or start, and is left out of comparisons.
fn validate_server_volatile_paths(paths: &[String]) -> Result<(), ConfigError> {
    let Some(path) = paths
        .iter()
        .find(|path| *path != CatalogFilter::INSTRUCTIONS_POINTER)
    else {
        return Ok(());
    };
    let message = format!(
        "`{path}` cannot be `volatile` here: only /instructions can. A tool's paths go in its own \
         table"
    );
    Err(ConfigError::new(&[VOLATILE_KEY], message))
}

/// Removes the `volatile` key from the `table` of `tool`, and returns its paths.
///
/// `/name` identifies the tool and `/inputSchema` is its whole input contract, so neither may be
/// excluded from comparisons.
fn take_volatile_paths(
    tool: &str,
    table: &mut Map<String, Value>,
) -> Result<Vec<String>, ConfigError> {
    let keys = ["tools", tool, VOLATILE_KEY];
    let Some(value) = table.shift_remove(VOLATILE_KEY) else {
        return Ok(Vec::new());
    };
    let paths: Vec<String> = serde_json::from_value(value)
        .map_err(|_| ConfigError::new(&keys, "`volatile` must be a list of paths"))?;

    let is_valid = |path: &str| path.starts_with('/') && !matches!(path, "/name" | "/inputSchema");
    if let Some(path) = paths.iter().find(|path| !is_valid(path)) {
        let message = format!(
            "`{path}` cannot be `volatile`: give a JSON Pointer to a part of the tool, such as \
             /inputSchema/properties/day/default"
        );
        return Err(ConfigError::new(&keys, message));
    }
    Ok(paths)
}

fn parse_tool_policy(tool: &str, table: &Map<String, Value>) -> Result<ToolPolicy, ConfigError> {
    if let Some(key) = table.keys().find(|key| PolicyKey::from_name(key).is_none()) {
        let valid_keys = [&PolicyKey::ALL.map(PolicyKey::name)[..], &[VOLATILE_KEY]].concat();
        return Err(ConfigError::new(
            &["tools", tool, key],
            describe_unknown_key(key, &valid_keys),
        ));
    }
    ToolPolicy::parse(table)
        .map_err(|error| ConfigError::new(&["tools", tool, &error.key], error.message))
}

fn parse_deprecations(tables: Vec<DeprecationTable>) -> Result<Vec<Deprecation>, ConfigError> {
    let mut deprecations: Vec<Deprecation> = Vec::new();
    for (index, table) in tables.into_iter().enumerate() {
        let build_error = |message| {
            ConfigError::new(
                &["deprecations", &index.to_string()],
                format!("a deprecation: {message}"),
            )
        };
        let deprecation = table.into_deprecation().map_err(build_error)?;
        if deprecations
            .iter()
            .any(|existing| existing.target == deprecation.target)
        {
            return Err(build_error(format!(
                "{} is deprecated twice",
                deprecation.target
            )));
        }
        deprecations.push(deprecation);
    }
    Ok(deprecations)
}

fn parse_release(
    candidate: &RevisionTable,
    replay: ReplaySettings,
    rollout: RolloutPlan,
    syntax: VariableSyntax<'_>,
) -> Result<ReleaseSettings, ConfigError> {
    replay
        .validate()
        .map_err(|message| ConfigError::new(&["replay"], message))?;
    rollout
        .validate()
        .map_err(|message| ConfigError::new(&["rollout"], message))?;
    if candidate.owner.is_some() || candidate.released.is_some() || candidate.rollback.is_some() {
        return Err(ConfigError::new(
            &["candidate"],
            "`candidate` accepts only connection keys, such as `command` and `url`",
        ));
    }
    Ok(ReleaseSettings {
        candidate: candidate.parse_connection(syntax),
        replay,
        rollout,
    })
}

fn parse_adapters(tables: &[Value]) -> Result<Vec<Adapter>, ConfigError> {
    let parse_adapter = |(index, table): (usize, &Value)| {
        Adapter::parse(table).map_err(|cause| {
            ConfigError::new(
                &["adapters", &index.to_string()],
                format!("an adapter: {cause}"),
            )
        })
    };
    tables.iter().enumerate().map(parse_adapter).collect()
}

fn parse_revisions(
    tables: BTreeMap<String, RevisionTable>,
    syntax: VariableSyntax<'_>,
) -> Result<BTreeMap<Digest, RevisionMetadata>, ConfigError> {
    let mut revisions = BTreeMap::new();
    for (name, table) in tables {
        let build_error =
            |message| ConfigError::new(&["revisions", &name], format!("a revision: {message}"));
        let metadata = RevisionMetadata {
            connection: table.parse_connection(syntax),
            owner: table.owner,
            released_on: parse_date(table.released, "released").map_err(build_error)?,
            rollback: parse_digest(table.rollback, "rollback").map_err(build_error)?,
        };
        let digest = name
            .parse()
            .map_err(|cause| build_error(format!("its name is not valid: {cause}")))?;
        revisions.insert(digest, metadata);
    }
    Ok(revisions)
}

fn parse_pins(value: Option<toml::Value>) -> Result<Vec<Digest>, ConfigError> {
    let pins = match value {
        None => Vec::new(),
        Some(toml::Value::Array(pins)) if !pins.is_empty() => pins,
        // An empty list would pin nothing, so it is reported as one invalid digest.
        Some(pin) => vec![pin],
    };
    let parse_pin = |pin: &toml::Value| {
        let text = pin.as_str().unwrap_or("");
        text.parse()
            .map_err(|cause| ConfigError::new(&["pin"], format!("`pin` is not valid: {cause}")))
    };
    pins.iter().map(parse_pin).collect()
}

fn parse_startup_timeout(text: Option<&str>) -> Result<Option<Duration>, ConfigError> {
    text.map(parse_timeout).transpose().map_err(|message| {
        ConfigError::new(
            &["startup_timeout"],
            format!("`startup_timeout`: {message}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revision_metadata_json_has_stable_keys_and_omits_unset_ones() {
        let metadata = RevisionMetadata {
            owner: Some("sales".to_owned()),
            released_on: Some(Date::constant(2027, 1, 31)),
            rollback: None,
            connection: ConnectionConfig::default(),
        };
        assert_eq!(
            Value::from(metadata.to_json()).to_string(),
            r#"{"owner":"sales","released":"2027-01-31"}"#
        );
    }
}
