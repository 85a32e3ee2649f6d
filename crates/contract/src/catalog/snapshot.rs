//! The digests of a whole catalog, and its two serialized forms.
//!
//! A *snapshot* keeps the server's order and extra fields. The *canonical* form, which the lock
//! uses, is sorted and has only what the diff compares.
//!
//! The *lock* is `toolkeel.lock`, the record of approved catalogs. The *contract* digest covers
//! what determines the meaning of a call, and the *surface* digest covers every listed field.
//!
//! A *catalog* has three *sections* (tools, prompts and resource templates), whose items are
//! *entries*. A *declared policy* is a tool's settings in `toolkeel.toml`, such as its scopes.

use serde_json::{Map, Value};
use toolkeel_schema::Digest;

use super::Catalog;
use crate::{
    Digests, Section, ToolPolicy,
    digests::{canonicalize_entry, digest_entry_contract, digest_entry_surface},
};

/// The value of `format` in a snapshot.
pub(super) const SNAPSHOT_FORMAT: u64 = 1;

/// The keys that a snapshot adds to its catalog. They are recomputed, so parsing discards them.
pub(super) const SNAPSHOT_ONLY_KEYS: [&str; 4] = ["format", "contract", "surface", "toolDigests"];

/// The key under which a snapshot and the lock keep the declared tool policies.
pub const TOOL_POLICIES_KEY: &str = "facts";

/// The key under which a snapshot lists the tools that a filter has removed.
pub(super) const FILTERED_TOOLS_KEY: &str = "filteredTools";

impl Catalog {
    /// Computes the contract and surface digests of the whole catalog.
    pub fn compute_digests(&self) -> Digests {
        Digests {
            contract: Digest::from_json(&self.digest_entries(digest_entry_contract).into()),
            surface: self.compute_surface_digest(),
        }
    }

    /// Computes only the surface digest, which is cheaper than the contract digest.
    pub fn compute_surface_digest(&self) -> Digest {
        let mut parts = self.digest_entries(|_, entry, policy| digest_entry_surface(entry, policy));
        if let Some(instructions) = &self.instructions {
            parts.insert("instructions".to_owned(), instructions.as_str().into());
        }
        Digest::from_json(&parts.into())
    }

    /// Returns an object for each non-empty section, which maps each id to the entry's digest.
    fn digest_entries(
        &self,
        digest_entry: fn(Section, &Value, Option<&ToolPolicy>) -> Digest,
    ) -> Map<String, Value> {
        let mut sections = Map::new();
        for section in Section::ALL {
            let entries = self.entries(section);
            if entries.is_empty() {
                continue;
            }
            let digests = entries.iter().map(|(id, entry)| {
                (
                    id,
                    digest_entry(section, entry, self.get_entry_policy(section, id)),
                )
            });
            sections.insert(section.key().to_owned(), digests.collect());
        }
        sections
    }

    /// Returns the member `filteredTools`, or `None` if no tool was filtered out. It lets a later
    /// `approve --from` see which excluded tools the server had.
    pub fn to_filtered_member(&self) -> Option<(String, Value)> {
        if self.filtered_tools.is_empty() {
            return None;
        }
        Some((
            FILTERED_TOOLS_KEY.to_owned(),
            self.filtered_tools.clone().into(),
        ))
    }

    /// Returns the member `facts`, or `None` if no tool of the catalog has a declared policy.
    fn to_policies_member(&self) -> Option<(String, Value)> {
        let mut policies = Map::new();
        for name in self.tools().keys() {
            if let Some(policy) = self.declared_policy(name) {
                policies.insert(name.clone(), policy.as_map().clone().into());
            }
        }
        if policies.is_empty() {
            return None;
        }

        policies.sort_keys();
        Some((TOOL_POLICIES_KEY.to_owned(), policies.into()))
    }

    /// Serializes the catalog as the server listed it, with its digests added.
    pub fn into_snapshot(mut self) -> Value {
        let mut snapshot = Map::from_iter([("format".to_owned(), SNAPSHOT_FORMAT.into())]);
        snapshot.extend(self.compute_digests().to_members());

        // These come last in the snapshot, but must be computed before the entries are moved.
        let mut tool_digests = Map::new();
        for (name, tool) in self.tools() {
            let digests = Digests::from_entry(Section::Tools, tool, self.declared_policy(name));
            tool_digests.insert(name.clone(), digests.to_members().into());
        }
        let policies_member = self.to_policies_member();
        let filtered_member = self.to_filtered_member();

        snapshot.extend(self.extra_fields);
        if let Some(instructions) = self.instructions {
            snapshot.insert("instructions".to_owned(), instructions.into());
        }
        for (section, entries) in Section::ALL.into_iter().zip(self.entries.take()) {
            if section == Section::Tools || !self.has_only_tools {
                snapshot.insert(section.key().to_owned(), entries.into_values().collect());
            }
        }
        snapshot.extend(policies_member);
        snapshot.extend(filtered_member);
        snapshot.insert("toolDigests".to_owned(), tool_digests.into());
        snapshot.into()
    }

    /// Serializes the catalog in a fixed order, so that equal surface digests give equal bytes.
    ///
    /// `era` is the protocol generation: MCP with the `initialize` handshake, or MCP without it.
    pub fn to_canonical(&self) -> Map<String, Value> {
        let mut members = Map::new();
        if let Some(generation) = self.protocol_generation {
            members.insert("era".to_owned(), generation.to_string().into());
        }
        members.extend(self.compute_digests().to_members());
        if let Some(instructions) = &self.instructions {
            members.insert("instructions".to_owned(), instructions.as_str().into());
        }

        for section in Section::ALL {
            let mut entries: Vec<_> = self.entries(section).iter().collect();
            entries.sort_unstable_by_key(|(id, _)| *id);
            let entries = entries
                .into_iter()
                .map(|(_, entry)| sort_entry_fields(section, entry));
            members.insert(section.key().to_owned(), entries.collect());
        }
        members.extend(self.to_policies_member());
        members
    }
}

/// Returns a copy of `entry` with all keys sorted, except that the id comes first, where a
/// reviewer looks for it.
fn sort_entry_fields(section: Section, entry: &Value) -> Value {
    let mut entry = canonicalize_entry(entry);
    entry.sort_all_objects();
    if let Value::Object(fields) = &mut entry
        && let Some((key, id)) = fields.shift_remove_entry(section.id_key())
    {
        fields.shift_insert(0, key, id);
    }
    entry
}
