//! Pairs the entries of one section of two catalogs, and reports additions, removals and renames.
//!
//! A *section* is a server's list of tools, prompts or resource templates, and an *entry* is one
//! item of it. The *successor* of a removed entry is the one that it was renamed to. A *witness* is
//! a previously valid call that now fails.

use serde_json::Value;
use toolkeel_schema::{SchemaMode, generate_sample, is_equal};

use super::{
    entry::{EntryVersion, compare_entries},
    renames::{NamedEntry, find_renames},
    security::classify_new_entry,
};
use crate::{
    Catalog, FailureMode, Finding, Section, Subject,
    digests::digest_entry_surface,
    rules::catalog::{
        PROMPT_ADDED, PROMPT_REMOVED, PROMPT_RENAMED, TEMPLATE_ADDED, TEMPLATE_MOVED,
        TEMPLATE_REMOVED, TEMPLATE_VARIABLES_CHANGED, TOOL_ADDED, TOOL_REMOVED, TOOL_RENAMED,
    },
    tool::{build_prompt_schema, get_field, get_input_schema},
};

/// The comparison of one section of two catalogs.
pub(super) struct SectionDiff<'a> {
    pub section: Section,
    pub old: &'a Catalog,
    pub new: &'a Catalog,
}

/// The result of matching the removed entries with the added ones.
struct RenameMatches<'a> {
    /// For each removed entry, the entry that it was renamed to.
    successors: Vec<Option<NamedEntry<'a>>>,
    /// For each added entry, whether it is the successor of a removed one.
    is_successor: Vec<bool>,
}

impl<'a> SectionDiff<'a> {
    /// Appends the findings for changed entries, then for removed or renamed ones, and then for
    /// added ones.
    pub fn append_findings(
        &self,
        explicit_renames: &'a [(String, String)],
        findings: &mut Vec<Finding>,
    ) {
        let old_entries = self.old.entries(self.section);
        let new_entries = self.new.entries(self.section);

        let mut removed = Vec::new();
        for (id, definition) in old_entries {
            let entry = NamedEntry { id, definition };
            match new_entries.get(id) {
                Some(definition) => {
                    self.append_changes(entry, NamedEntry { id, definition }, findings);
                }
                None => removed.push(entry),
            }
        }
        let added: Vec<_> = new_entries
            .iter()
            .filter(|(id, _)| !old_entries.contains_key(*id))
            .map(|(id, definition)| NamedEntry { id, definition })
            .collect();

        let matches = self.match_renames(&removed, &added, explicit_renames);
        for (entry, successor) in removed.into_iter().zip(matches.successors) {
            let finding = self.report_removal(entry, successor.map(|successor| successor.id));
            findings.push(self.set_subject(finding, entry.id));
            if let Some(successor) = successor {
                self.append_changes(entry, successor, findings);
            }
        }
        for (entry, is_successor) in added.into_iter().zip(matches.is_successor) {
            if !is_successor {
                findings.push(self.set_subject(self.report_addition(entry), entry.id));
            }
        }
    }

    fn set_subject(&self, finding: Finding, id: &str) -> Finding {
        Finding {
            subject: Subject::new(self.section, id),
            ..finding
        }
    }

    /// Appends the differences between two versions of an entry, under its old id.
    fn append_changes(
        &self,
        old: NamedEntry<'_>,
        new: NamedEntry<'_>,
        findings: &mut Vec<Finding>,
    ) {
        let old_version = EntryVersion {
            definition: old.definition,
            declared_policy: self.old.get_entry_policy(self.section, old.id),
        };
        let new_version = EntryVersion {
            definition: new.definition,
            declared_policy: self.new.get_entry_policy(self.section, new.id),
        };
        if is_equal(old.definition, new.definition)
            && old_version.declared_policy == new_version.declared_policy
        {
            return;
        }

        let is_same_generation = self.old.has_same_generation(self.new);
        let changes = compare_entries(self.section, old_version, new_version, is_same_generation);
        findings.extend(
            changes
                .into_iter()
                .map(|finding| self.set_subject(finding, old.id)),
        );
    }

    fn match_renames(
        &self,
        removed: &[NamedEntry<'a>],
        added: &[NamedEntry<'a>],
        explicit_renames: &'a [(String, String)],
    ) -> RenameMatches<'a> {
        let mut successors = vec![None; removed.len()];
        let mut is_successor = vec![false; added.len()];

        for (removed_index, added_index) in find_renames(self.section, removed, added) {
            let is_overridden = explicit_renames.iter().any(|(old_id, new_id)| {
                old_id == removed[removed_index].id || new_id == added[added_index].id
            });
            if !is_overridden {
                successors[removed_index] = Some(added[added_index]);
                is_successor[added_index] = true;
            }
        }

        for (old_id, new_id) in explicit_renames {
            let Some(removed_index) = removed.iter().position(|entry| entry.id == old_id) else {
                continue;
            };
            let Some(definition) = self.new.entries(self.section).get(new_id) else {
                continue;
            };
            successors[removed_index] = Some(NamedEntry {
                id: new_id,
                definition,
            });
            // The successor is not among the added entries if the old catalog also has it.
            if let Some(added_index) = added.iter().position(|entry| entry.id == new_id) {
                is_successor[added_index] = true;
            }
        }
        RenameMatches {
            successors,
            is_successor,
        }
    }

    fn report_addition(&self, entry: NamedEntry<'_>) -> Finding {
        let rule = match self.section {
            Section::Tools => &TOOL_ADDED,
            Section::Prompts => &PROMPT_ADDED,
            Section::ResourceTemplates => &TEMPLATE_ADDED,
        };
        let surface_digest =
            digest_entry_surface(entry.definition, self.new.declared_policy(entry.id));
        let finding = Finding {
            security_category: classify_new_entry(self.section, entry.definition),
            // This hash of the whole entry is an input of the finding's id, so a suppression of the
            // finding covers only the reviewed definition.
            context_digest: Some(surface_digest),
            ..Finding::new(rule, format!("the {} is new", self.section.noun()))
        };
        finding.with_values(None, get_field(entry.definition, "description"))
    }

    /// Reports that `entry` was renamed to `new_id`, or that it was removed if that is `None`.
    fn report_removal(&self, entry: NamedEntry<'_>, new_id: Option<&str>) -> Finding {
        let generate_call = |schema: &Value| generate_sample(schema, SchemaMode::Request);
        let (removal_rule, rename_rule, witness) = match self.section {
            Section::Tools => (
                &TOOL_REMOVED,
                &TOOL_RENAMED,
                generate_call(get_input_schema(entry.definition)),
            ),
            Section::Prompts => {
                let schema = build_prompt_schema(entry.definition);
                (&PROMPT_REMOVED, &PROMPT_RENAMED, generate_call(&schema))
            }
            Section::ResourceTemplates => return report_template_removal(entry.id, new_id),
        };

        let finding = match new_id {
            Some(new_id) => Finding {
                new_value: Some(new_id.into()),
                ..Finding::new(rename_rule, format!("`{}` is now `{new_id}`", entry.id))
            },
            None => Finding::new(
                removal_rule,
                format!("the {} was removed", self.section.noun()),
            ),
        };
        Finding {
            failure: Some(FailureMode::Rejected),
            witness,
            ..finding
        }
    }
}

/// Reports that a URI template was replaced with `new_template`, or was removed if that is `None`.
fn report_template_removal(old_template: &str, new_template: Option<&str>) -> Finding {
    let Some(new_template) = new_template else {
        return Finding::new(&TEMPLATE_REMOVED, "the resource template was removed");
    };

    let rule = if strip_variables(old_template) == strip_variables(new_template) {
        &TEMPLATE_VARIABLES_CHANGED
    } else {
        &TEMPLATE_MOVED
    };
    Finding::new(rule, format!("the template is now `{new_template}`"))
        .with_values(None, Some(&new_template.into()))
}

/// Returns the literal text of a URI template, without its `{variables}`.
fn strip_variables(template: &str) -> String {
    let parts = template.split('{');
    parts
        .map(|part| part.split_once('}').map_or(part, |(_, literal)| literal))
        .collect()
}
