//! Maps each finding to the file and line that a CI system should annotate.
//!
//! A *finding* is one reported change or problem in a *catalog*, which lists a server's *entries*:
//! its tools, prompts and resource templates. The catalog is either in a file of its own or in the
//! *lock* (`toolkeel.lock`). A tool's *policy*, such as its scopes and limits, is stored outside
//! its entry.

use std::{
    collections::HashMap,
    env, path,
    path::{Path, PathBuf},
    ptr,
};

use serde_json::Value;
use toolkeel_contract::{
    Finding, Location, RuleCategory, Section, TOOL_POLICIES_KEY,
    rules::tool_policy::is_policy_finding,
};
use toolkeel_schema::unescape_pointer;

use crate::{
    Project,
    document::{Document, LineIndex},
    text::format_relative_path,
};

/// Finds the locations of findings in the lock, or in the catalog file that they are about.
pub struct FindingLocator<'a> {
    project: &'a Project,
    /// The lock or the catalog file, if it can be read.
    document: Option<Document>,
    /// Whether `document` is the lock, which has one catalog for each server.
    is_lock: bool,
    entry_indices: EntryIndices,
    repository_root: PathBuf,
}

/// The index of each entry by its id, for each list that has been searched so far.
#[derive(Default)]
struct EntryIndices(HashMap<ListId, HashMap<String, usize>>);

/// Identifies a list of tools, prompts or resource templates in the document.
#[derive(PartialEq, Eq, Hash)]
struct ListId {
    server: Option<String>,
    section_key: &'static str,
}

/// A value of the document together with its position.
#[derive(Clone, Copy)]
struct PositionedValue<'a> {
    value: &'a Value,
    position: &'a LineIndex,
}

impl PositionedValue<'_> {
    fn get(self, key: &str) -> Option<Self> {
        Some(Self {
            value: self.value.get(key)?,
            position: self.position.get(key)?,
        })
    }
}

impl<'a> FindingLocator<'a> {
    /// Creates a locator for findings about the catalog file `source`, or about the lock if `None`.
    pub fn new(project: &'a Project, source: Option<&Path>) -> Self {
        let path = source
            .and_then(|path| path::absolute(path).ok())
            .unwrap_or_else(|| project.lock_path());
        // A pipe cannot be read a second time.
        let document = if path.is_file() {
            Document::read(&project.root, &path).ok()
        } else {
            None
        };

        let working_directory = env::current_dir().unwrap_or_default();
        let repository_root = working_directory
            .ancestors()
            .find(|directory| directory.join(".git").exists())
            .unwrap_or(&working_directory)
            .to_owned();
        Self {
            project,
            document,
            is_lock: source.is_none(),
            entry_indices: EntryIndices::default(),
            repository_root,
        }
    }

    /// Returns the finding's own location, or else the nearest line in the catalog, or else the
    /// definition of its server. The path is relative to the root of the git repository.
    pub fn locate_finding(&mut self, finding: &Finding) -> Option<Location> {
        let Location { file, line } = finding
            .location
            .clone()
            .or_else(|| self.locate_in_catalog(finding))
            .or_else(|| self.locate_server(finding))?;
        let path = self.project.root.join(file);
        Some(Location {
            file: format_relative_path(&self.repository_root, &path),
            line,
        })
    }

    /// Returns the definition of the finding's server, or else that of the first server.
    fn locate_server(&self, finding: &Finding) -> Option<Location> {
        let servers = &self.project.servers;
        let server = finding
            .server
            .as_ref()
            .and_then(|name| servers.get(name))
            .or_else(|| servers.values().next())?;
        Some(server.location.clone())
    }

    fn locate_in_catalog(&mut self, finding: &Finding) -> Option<Location> {
        let document = self.document.as_ref()?;
        let root = PositionedValue {
            value: &document.value,
            position: document.line_index(),
        };
        let catalog = if self.is_lock {
            root.get("servers")?.get(finding.server.as_deref()?)?
        } else if root.value.get("result").is_some() {
            // The file is a whole JSON-RPC response.
            root.get("result")?
        } else {
            root
        };

        let position = match finding.subject.entry() {
            // The finding is about the whole server, whose descriptive text is its `instructions`.
            None if finding.rule.category == RuleCategory::Description => {
                catalog.position.get("instructions")
            }
            None => None,
            Some((section, id)) => locate_in_policy(catalog.position, id, finding).or_else(|| {
                let entry = self
                    .entry_indices
                    .find_entry(catalog, finding, section, id)?;
                Some(locate_in_entry(entry, section, finding))
            }),
        };
        Some(Location {
            file: document.name.clone(),
            line: position.unwrap_or(catalog.position).line,
        })
    }
}

impl EntryIndices {
    /// Returns the position of the entry `id` in the list `section` of the finding's `catalog`.
    fn find_entry<'a>(
        &mut self,
        catalog: PositionedValue<'a>,
        finding: &Finding,
        section: Section,
        id: &str,
    ) -> Option<&'a LineIndex> {
        let list = match (catalog.value, section) {
            // The file is a bare array of tools.
            (Value::Array(_), Section::Tools) => catalog,
            _ => catalog.get(section.key())?,
        };
        let list_id = ListId {
            server: finding.server.clone(),
            section_key: section.key(),
        };
        let indices = self
            .0
            .entry(list_id)
            .or_insert_with(|| index_entries(list.value, section));
        list.position.get_item(*indices.get(id)?)
    }
}

fn index_entries(list: &Value, section: Section) -> HashMap<String, usize> {
    let entries = list.as_array().into_iter().flatten();
    entries
        .enumerate()
        .filter_map(|(index, entry)| Some((entry[section.id_key()].as_str()?.to_owned(), index)))
        .collect()
}

/// Returns the keys of the finding's JSON Pointer.
fn split_path(finding: &Finding) -> impl Iterator<Item = String> {
    finding.path.split('/').skip(1).map(unescape_pointer)
}

/// Returns the position in the policy of `tool` if `finding` is about that policy.
fn locate_in_policy<'a>(
    catalog: &'a LineIndex,
    tool: &str,
    finding: &Finding,
) -> Option<&'a LineIndex> {
    let policy = catalog.get(TOOL_POLICIES_KEY)?.get(tool)?;
    if !is_policy_finding(finding) {
        return None;
    }
    Some(policy.find_deepest(split_path(finding), LineIndex::get))
}

/// Returns the part of `entry` that `finding` is about, or else the name of the entry.
fn locate_in_entry<'a>(entry: &'a LineIndex, section: Section, finding: &Finding) -> &'a LineIndex {
    let position = if finding.rule.severity.is_some() {
        // Only a lint, which checks a single catalog, has a severity. Its path is a JSON Pointer
        // into the entry itself.
        Some(entry.find_deepest(split_path(finding), LineIndex::get))
    } else if finding.rule.id.starts_with("description-") && finding.path.is_empty() {
        entry.get("description")
    } else {
        locate_in_schema(entry, finding)
    };
    match position {
        // `find_deepest` returns `entry` itself if not even the first key of the path exists.
        Some(position) if !ptr::eq(position, entry) => position,
        _ => entry.get(section.id_key()).unwrap_or(entry),
    }
}

/// Follows the finding's path, which names an argument or a result field, through its schema. The
/// key `*` stands for any array item or additional property.
fn locate_in_schema<'a>(entry: &'a LineIndex, finding: &Finding) -> Option<&'a LineIndex> {
    if finding.path.is_empty() {
        return None;
    }
    let schema_key = if finding.rule.category == RuleCategory::Response {
        "outputSchema"
    } else {
        "inputSchema"
    };
    let schema = entry.get(schema_key)?;
    let position = schema.find_deepest(split_path(finding), |parent, key| match key {
        "*" => parent.get("items").or(parent.get("additionalProperties")),
        _ => parent.get("properties")?.get(key),
    });
    // The schema does not have the property, as after its removal.
    if ptr::eq(position, schema) {
        return Some(schema.get("properties").unwrap_or(schema));
    }
    Some(position)
}
