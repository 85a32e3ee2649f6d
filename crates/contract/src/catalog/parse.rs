//! Parses a [`Catalog`] from a snapshot, or from what a server returns.
//!
//! A *catalog* has three *sections* (tools, prompts and resource templates), whose items are
//! *entries*. A *snapshot* is a catalog that toolkeel has saved as JSON. It also has digests, and
//! the project's tool policies under the key `facts`.
//!
//! A *tool policy* holds settings such as a tool's scopes. The *lock*, `toolkeel.lock`, stores
//! approved catalogs, which are also parsed here. The protocol generation is *legacy* for the MCP
//! versions with an `initialize` handshake, and *modern* for those without.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    Catalog, ProtocolGeneration,
    snapshot::{FILTERED_TOOLS_KEY, SNAPSHOT_FORMAT, SNAPSHOT_ONLY_KEYS, TOOL_POLICIES_KEY},
};
use crate::{CatalogFilter, Section, ToolPolicy, tool_policy::InvalidPolicyValue};

/// The first protocol version of [`ProtocolGeneration::Modern`]. Versions are dates, so they can
/// be compared as strings.
const FIRST_MODERN_VERSION: &str = "2026-07-28";

/// A document without any of these keys has information only on tools.
const NON_TOOL_KEYS: [&str; 4] = [
    "instructions",
    "prompts",
    "resourceTemplates",
    "capabilities",
];

/// The reason why a document is not a valid catalog.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    /// The document does not have the structure of a catalog.
    #[error("it is not a catalog: {0}")]
    InvalidStructure(&'static str),
    /// The document is a JSON-RPC error with this message.
    #[error("it is a JSON-RPC error, not a catalog: {0}")]
    ErrorResponse(String),
    /// The document is one page of a paginated list.
    #[error("it is only one page of a catalog: it has a `nextCursor`")]
    Partial,
    /// The document is a snapshot in this format, which is newer than the supported one.
    #[error("it has format {0}, and this toolkeel reads format {SNAPSHOT_FORMAT}")]
    UnsupportedFormat(u64),
    /// The section is not an array.
    #[error("`{}` is not a list", .0.key())]
    NotAList(Section),
    /// The entry at this index of the section has no id.
    #[error("entry {} of `{}` has no `{}`", .1 + 1, .0.key(), .0.id_key())]
    MissingId(Section, usize),
    /// Two entries of the section have this id.
    #[error("`{}` has a duplicate {}: `{}` is listed twice", .0.key(), .0.id_key(), .1)]
    Duplicate(Section, String),
    /// A snapshot has an invalid tool policy.
    #[error("the tool policy of `{tool}` in `facts`: {message}")]
    InvalidPolicy {
        /// The name of the tool.
        tool: String,
        /// The invalid key, and a description of its valid values.
        message: String,
    },
}

impl Catalog {
    /// Parses a snapshot, a `tools/list` result, a JSON-RPC response or an array of tools, and
    /// applies `filter` to it.
    ///
    /// # Errors
    ///
    /// Fails if `document` is none of these, is incomplete, or has a missing or duplicate id.
    pub fn parse(document: Value, filter: &CatalogFilter) -> Result<Self, CatalogError> {
        let mut fields = unwrap_document(document)?;
        if let Some(format) = fields.get("format").and_then(Value::as_u64)
            && format > SNAPSHOT_FORMAT
        {
            return Err(CatalogError::UnsupportedFormat(format));
        }
        if fields
            .get("nextCursor")
            .is_some_and(|cursor| !cursor.is_null())
        {
            return Err(CatalogError::Partial);
        }

        let has_only_tools = !NON_TOOL_KEYS.iter().any(|key| fields.contains_key(*key));
        let instructions = match fields.shift_remove("instructions") {
            Some(Value::String(text)) => Some(text),
            None | Some(Value::Null) => None,
            Some(_) => {
                return Err(CatalogError::InvalidStructure(
                    "`instructions` is not a string",
                ));
            }
        };
        let mut catalog = Self {
            protocol_generation: parse_protocol_generation(&fields),
            instructions,
            has_only_tools,
            ..Self::default()
        };

        for section in Section::ALL {
            match fields.shift_remove(section.key()) {
                Some(Value::Array(entries)) => catalog.insert_entries(section, entries, filter)?,
                None | Some(Value::Null) if section != Section::Tools => {}
                _ => return Err(CatalogError::NotAList(section)),
            }
        }
        let tools = catalog.tools();
        if !tools.is_empty() && tools.values().all(|tool| tool.get("inputSchema").is_none()) {
            return Err(CatalogError::InvalidStructure(
                "none of its tools has an `inputSchema`",
            ));
        }

        if let Some(policies) = fields.shift_remove(TOOL_POLICIES_KEY) {
            catalog.tool_policies = Some(parse_tool_policies(&policies)?);
        }
        if let Some(Value::Array(names)) = fields.shift_remove(FILTERED_TOOLS_KEY) {
            let names = names.iter().filter_map(Value::as_str).map(String::from);
            catalog.filtered_tools.extend(names);
        }
        fields.retain(|key, _| !SNAPSHOT_ONLY_KEYS.contains(&key.as_str()));
        catalog.extra_fields = fields;
        Ok(catalog.filtered_by(filter))
    }

    /// Adds `entries` to `section`. An excluded tool is skipped, so it may be listed twice.
    fn insert_entries(
        &mut self,
        section: Section,
        entries: Vec<Value>,
        filter: &CatalogFilter,
    ) -> Result<(), CatalogError> {
        for (index, entry) in entries.into_iter().enumerate() {
            let Some(id) = entry[section.id_key()].as_str().map(String::from) else {
                return Err(CatalogError::MissingId(section, index));
            };
            if section == Section::Tools && !filter.includes_tool(&id) {
                self.filtered_tools.push(id);
                continue;
            }

            let (position, replaced) = self
                .entries
                .edit(|sections| sections[section as usize].insert_full(id, entry));
            if replaced.is_some() {
                let id = self.entries(section).keys()[position].clone();
                return Err(CatalogError::Duplicate(section, id));
            }
        }
        Ok(())
    }
}

/// Returns the fields of the object that has the key `tools`, unwrapping a JSON-RPC response.
fn unwrap_document(document: Value) -> Result<Map<String, Value>, CatalogError> {
    let mut fields = match document {
        Value::Array(tools) => return Ok(Map::from_iter([("tools".to_owned(), tools.into())])),
        Value::Object(fields) => fields,
        _ => {
            return Err(CatalogError::InvalidStructure(
                "it is neither an object nor an array",
            ));
        }
    };

    if fields.contains_key("tools") {
        Ok(fields)
    } else if let Some(result) = fields.remove("result") {
        unwrap_document(result)
    } else if let Some(error) = fields.get("error") {
        let message = error.get("message").unwrap_or(error);
        Err(CatalogError::ErrorResponse(message.to_string()))
    } else {
        Err(CatalogError::InvalidStructure("it has no `tools`"))
    }
}

/// Reads the generation from `era`, as the lock has it, or else derives it from `protocolVersion`.
fn parse_protocol_generation(fields: &Map<String, Value>) -> Option<ProtocolGeneration> {
    let get_string = |key| fields.get(key).and_then(Value::as_str);
    match get_string("era") {
        Some("modern") => Some(ProtocolGeneration::Modern),
        Some("legacy") => Some(ProtocolGeneration::Legacy),
        _ if get_string("protocolVersion")? < FIRST_MODERN_VERSION => {
            Some(ProtocolGeneration::Legacy)
        }
        _ => Some(ProtocolGeneration::Modern),
    }
}

fn parse_tool_policies(policies: &Value) -> Result<BTreeMap<String, ToolPolicy>, CatalogError> {
    let Some(policies) = policies.as_object() else {
        return Err(CatalogError::InvalidStructure("`facts` is not an object"));
    };

    let mut parsed = BTreeMap::new();
    for (tool, policy) in policies {
        let Some(members) = policy.as_object() else {
            return Err(CatalogError::InvalidStructure(
                "a tool's entry in `facts` is not an object",
            ));
        };
        let policy =
            ToolPolicy::parse(members).map_err(|InvalidPolicyValue { message, .. }| {
                CatalogError::InvalidPolicy {
                    tool: tool.clone(),
                    message,
                }
            })?;
        parsed.insert(tool.clone(), policy);
    }
    Ok(parsed)
}
