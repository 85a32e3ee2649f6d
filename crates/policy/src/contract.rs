//! The approved revisions of one server with its configuration, and their compiled entries.
//!
//! A *revision* is an approved catalog, as recorded in the *lock*. An *entry* is one of its tools,
//! prompts or resource templates, and is *compiled* by resolving its policy once for all calls. An
//! *adapter* translates calls between two revisions.
//!
//! A *section* has all entries of one kind. *Volatile* values vary by day, machine or process, and
//! are omitted from the lock (`toolkeel.lock`).

use std::{cell::OnceCell, rc::Rc, sync::Arc};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use toolkeel_contract::{Adapter, CatalogFilter, Deprecation, RevisionHistory, Section};

use crate::entry::CompiledEntry;

/// The entries of one section of one revision, by name and in catalog order.
pub type EntryMap = IndexMap<Rc<str>, Rc<CompiledEntry>, RandomState>;

/// What the lock and `toolkeel.toml` say about calls to one server. It is immutable.
pub struct ServerContract {
    /// The server's name in the configuration.
    pub server_name: String,
    /// The approved revisions, without the tools that `filter` excludes.
    pub history: Arc<RevisionHistory>,
    /// The configured tool filters, volatile paths and tool policies.
    pub filter: CatalogFilter,
    /// The deprecations of the server's tools, arguments and revisions.
    pub deprecations: Vec<Deprecation>,
    /// The adapters of every revision, including archived revisions.
    pub adapters: Vec<Adapter>,
    /// The tools whose calls are rejected because a *guard* (a restriction in `toolkeel.toml`)
    /// matches nothing and may be meant for them, each with a description of the error.
    pub blocked_tools: HashMap<String, String>,
    /// The tools that only retired revisions had, each with its replacement.
    pub retired_tools: HashMap<String, Option<String>>,
    /// Whether `on_suspicious` is `"refuse"` for this server.
    /// Calls are then rejected after a live change that needs a review, instead of getting a notice
    /// in their results.
    pub rejects_suspicious_drift: bool,
}

impl ServerContract {
    /// Formats `toolkeel SUBCOMMAND SERVER` in backticks, for use in a message.
    pub fn format_command(&self, subcommand: &str) -> String {
        format!("`toolkeel {subcommand} {}`", self.server_name)
    }
}

/// A [`ServerContract`] with the compiled entries of each revision.
pub struct CompiledContract {
    /// The contract from which the entries are compiled.
    pub source: Arc<ServerContract>,
    /// The entries by revision index and section. A revision is compiled on first use, so that the
    /// catalog of a server without callers stays in its compact form.
    entries: Vec<OnceCell<[EntryMap; Section::ALL.len()]>>,
}

impl CompiledContract {
    /// Wraps `source` without compiling any entry yet.
    pub fn new(source: Arc<ServerContract>) -> Self {
        let entries = vec![OnceCell::new(); source.history.revisions().len()];
        Self { source, entries }
    }

    /// Returns the approved revisions.
    pub fn history(&self) -> &RevisionHistory {
        &self.source.history
    }

    /// Returns the entries in `section` of the revision with the index `revision`.
    pub fn get_entries(&self, revision: usize, section: Section) -> &EntryMap {
        let sections = self.entries[revision]
            .get_or_init(|| Section::ALL.map(|section| self.compile_section(revision, section)));
        &sections[section as usize]
    }

    fn compile_section(&self, revision: usize, section: Section) -> EntryMap {
        let entry_count = self.history().catalog(revision).entries(section).len();
        (0..entry_count)
            .map(|index| CompiledEntry::new(&self.source, revision, section, index))
            .map(|entry| (Rc::clone(&entry.name), Rc::new(entry)))
            .collect()
    }
}
