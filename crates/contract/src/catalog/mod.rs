//! A catalog: the instructions, tools, prompts and resource templates that a server lists.
//!
//! Entries are kept as JSON, exactly as the server sent them, so that unknown fields survive.
//!
//! An *entry* is one tool, prompt or template, and a *section* is the list of one kind. A *tool
//! policy* adds what JSON Schema cannot express, such as scopes. A *volatile* value varies by day,
//! machine or process, and a *snapshot* is a catalog that toolkeel has saved as JSON.
//!
//! The *diff* compares two catalogs. A `CatalogFilter` holds a server's settings in
//! `toolkeel.toml`: the tools to exclude, the volatile values to ignore, and the *declared* tool
//! policies.

mod entries;
mod parse;
mod snapshot;
#[cfg(test)]
mod tests;
mod volatile;

use std::{borrow::Cow, collections::BTreeMap, fmt};

use indexmap::IndexMap;
use serde_json::{Map, Value};

use self::entries::EntryStore;
pub use self::{parse::CatalogError, snapshot::TOOL_POLICIES_KEY, volatile::find_volatile_paths};
use crate::{CatalogFilter, Section, Subject, ToolPolicy, VolatileValue};

/// A family of MCP protocol versions. Files and JSON output call it `era`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolGeneration {
    /// The versions that start a session with an `initialize` handshake.
    Legacy,
    /// The versions without a handshake.
    Modern,
}

impl fmt::Display for ProtocolGeneration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Legacy => "legacy",
            Self::Modern => "modern",
        })
    }
}

/// What one server lists, together with the tool policies that the project declares for it.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The protocol generation in which the catalog was fetched, if its source states one.
    pub protocol_generation: Option<ProtocolGeneration>,
    /// The server's instructions for the model.
    pub instructions: Option<String>,
    entries: EntryStore,
    /// The other fields of the source, such as `serverInfo`. Snapshots keep them, and the diff
    /// ignores them.
    extra_fields: Map<String, Value>,
    has_only_tools: bool,
    /// The declared policy of each tool, or `None` if the source has no information on policies.
    tool_policies: Option<BTreeMap<String, ToolPolicy>>,
    /// The values that a [`CatalogFilter`] has removed from the entries and the instructions.
    pub volatile_values: Vec<VolatileValue>,
    /// The names of the tools that the server lists and a [`CatalogFilter`] has removed.
    pub filtered_tools: Vec<String>,
}

impl Catalog {
    /// Removes the tools and the volatile values that `filter` excludes.
    pub fn filtered_by(mut self, filter: &CatalogFilter) -> Self {
        self.entries.edit(|[tools, ..]| {
            tools.retain(|name, tool| {
                let is_included = filter.includes_tool(name);
                if is_included {
                    self.volatile_values
                        .extend(filter.strip_volatile_values(name, tool));
                } else {
                    self.filtered_tools.push(name.clone());
                }
                is_included
            });
        });

        if filter.has_volatile_instructions
            && let Some(instructions) = self.instructions.take()
        {
            self.volatile_values.push(VolatileValue {
                subject: Subject::Server,
                pointer: CatalogFilter::INSTRUCTIONS_POINTER.to_owned(),
                value: instructions.into(),
            });
        }
        self
    }

    /// Replaces the tool policies with those that the project currently declares in `filter`.
    pub fn with_policies(self, filter: &CatalogFilter) -> Self {
        Self {
            tool_policies: Some(filter.tool_policies.clone()),
            ..self
        }
    }

    /// Replaces the tool policies with those of `other`, so that a comparison of the two catalogs
    /// shows only what the servers changed.
    pub fn with_policies_from(self, other: &Self) -> Self {
        Self {
            tool_policies: other.tool_policies.clone(),
            ..self
        }
    }

    /// Uses the tool policies of `filter`, unless the catalog is a snapshot that has its own.
    pub fn with_default_policies(self, filter: &CatalogFilter) -> Self {
        if self.tool_policies.is_some() {
            self
        } else {
            self.with_policies(filter)
        }
    }

    /// Returns the policy that the project declares for `tool`, if it is not empty. The policy
    /// that the server publishes is not included.
    pub fn declared_policy(&self, tool: &str) -> Option<&ToolPolicy> {
        self.tool_policies
            .as_ref()?
            .get(tool)
            .filter(|policy| !policy.is_empty())
    }

    /// Returns the declared policy of an entry of any section. Only tools have one.
    pub(crate) fn get_entry_policy(&self, section: Section, id: &str) -> Option<&ToolPolicy> {
        if section == Section::Tools {
            self.declared_policy(id)
        } else {
            None
        }
    }

    /// Returns the entries of `section` by id, in the server's order.
    ///
    /// On a compact catalog, this parses the entries and keeps them in memory.
    pub fn entries(&self, section: Section) -> &IndexMap<String, Value> {
        &self.entries.read()[section as usize]
    }

    /// Returns the entries of [`Section::Tools`].
    pub fn tools(&self) -> &IndexMap<String, Value> {
        self.entries(Section::Tools)
    }

    /// Returns whether both catalogs have the same protocol generation, or one of them has none.
    pub(crate) fn has_same_generation(&self, other: &Self) -> bool {
        let generations = self.protocol_generation.zip(other.protocol_generation);
        generations.is_none_or(|(first, second)| first == second)
    }

    /// Stores the entries as JSON text, which takes little memory, until they are next read.
    pub fn compact(&mut self) {
        self.entries.compact();
    }

    /// Returns a catalog to read once. A compact catalog is cloned, so that it stays compact.
    pub fn to_parsed(&self) -> Cow<'_, Self> {
        if self.entries.is_compact() {
            Cow::Owned(self.clone())
        } else {
            Cow::Borrowed(self)
        }
    }

    /// Copies the tool `name` and its policy from `other`, or removes the tool if `other` has none.
    pub fn copy_tool_from(&mut self, name: &str, other: &Self) {
        self.entries
            .edit(|[tools, ..]| match other.tools().get(name) {
                Some(tool) => tools.insert(name.to_owned(), tool.clone()),
                None => tools.shift_remove(name),
            });

        let policy = other.declared_policy(name).cloned().unwrap_or_default();
        self.tool_policies
            .get_or_insert_default()
            .insert(name.to_owned(), policy);
    }

    /// Applies `edit` to each entry, each volatile value and the instructions. The ids by which
    /// entries are indexed do not change.
    pub fn edit_text(&mut self, edit: impl Fn(&mut Value)) {
        self.entries.edit(|sections| {
            for entry in sections.iter_mut().flat_map(IndexMap::values_mut) {
                edit(entry);
            }
        });
        for volatile in &mut self.volatile_values {
            edit(&mut volatile.value);
        }

        let mut instructions = self.instructions.take().into();
        edit(&mut instructions);
        self.instructions = instructions.as_str().map(String::from);
    }

    /// Returns whether the source, such as a `tools/list` result, has no information on prompts,
    /// resource templates or instructions.
    pub fn has_only_tools(&self) -> bool {
        self.has_only_tools
    }

    /// Returns the `version` in the server's `serverInfo`.
    pub fn get_server_version(&self) -> Option<&str> {
        self.extra_fields.get("serverInfo")?["version"].as_str()
    }

    /// Removes the prompts, resource templates and instructions. Returns whether there were any.
    pub fn keep_only_tools(&mut self) -> bool {
        let had_other_entries = self.entries.edit(|[_, prompts, templates]| {
            let had_entries = !prompts.is_empty() || !templates.is_empty();
            prompts.clear();
            templates.clear();
            had_entries
        });
        let had_instructions = self.instructions.take().is_some();
        had_instructions || had_other_entries
    }
}

impl CatalogFilter {
    /// Returns whether `catalog` has a tool or a value that this filter would remove.
    pub fn hides_part_of(&self, catalog: &Catalog) -> bool {
        let hides_instructions = self.has_volatile_instructions && catalog.instructions.is_some();
        hides_instructions
            || catalog
                .tools()
                .iter()
                .any(|(name, tool)| self.modifies_tool(name, tool))
    }
}
