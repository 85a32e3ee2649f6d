//! Finds the guards in `toolkeel.toml` that match nothing, and the tools they may be meant for.
//!
//! A guard is an entry of `exclude_tools`, or a key of a tool's table that restricts calls, such as
//! `scopes`, `bind` or `redact`. `check` reports unmatched guards, `approve` and `adapt` fail on
//! them, and the gateway rejects calls to the suspected tools.
//!
//! A tool's *table* is its section of `toolkeel.toml`. The *lock* records the server's *revisions*,
//! which are its approved catalogs. An *adapter* translates calls between two revisions, and so
//! records which tools were renamed.
//!
//! `self.filter` holds the parsed tables and `exclude_tools`. `catalog.filtered_tools` has the
//! tools that the server lists and those settings have removed.
//!
//! A guard matches by name, so a typo or a renamed tool would silently disable it. The *gateway* is
//! the proxy that enforces the guards.

use std::collections::BTreeSet;

use serde_json::json;
use toolkeel_schema::{Digest, translate::Path, words::split_words};

pub use crate::guard_targets::{check_targets, declares_field};
use crate::{
    Catalog, CatalogFilter, Finding, NameFormat, Reference, ReferenceKind, RevisionHistory,
    SecurityCategory, Subject, ToolPolicy, guard_targets::is_misspelling,
    rules::references::DENY_UNMATCHED,
};

/// A guard that protects nothing.
pub struct UnmatchedGuard {
    /// The finding that reports it.
    pub finding: Finding,
    /// The tools that it may have been written for.
    pub suspected_tools: BTreeSet<String>,
}

/// Checks one server's guards against one catalog.
pub struct GuardAudit<'a> {
    /// The name of the server.
    pub server: &'a str,
    /// The settings that contain the guards.
    pub filter: &'a CatalogFilter,
    /// The catalog to check them against.
    pub catalog: &'a Catalog,
    /// The approved revisions, or `None` for a server that is not locked yet.
    pub history: Option<&'a RevisionHistory>,
    /// The tool names in `toolkeel.toml`, which provide the locations of the findings.
    pub references: &'a [Reference],
}

/// Returns whether `tool` is a misspelling of `name`, or contains all of its words, as
/// `run_code_unsafe` contains those of `run_code`.
pub fn extends_name(tool: &str, name: &str) -> bool {
    let name_words = BTreeSet::from_iter(split_words(name));
    let tool_words = BTreeSet::from_iter(split_words(tool));
    name_words.is_subset(&tool_words) || is_misspelling(name, tool)
}

fn is_similar_name(first: &str, second: &str) -> bool {
    extends_name(first, second) || extends_name(second, first)
}

impl GuardAudit<'_> {
    /// Checks the tools' tables: their names, and the arguments and result fields that they name.
    pub fn find_unmatched_policies(&self) -> Vec<UnmatchedGuard> {
        let mut unmatched = self.find_unmatched_targets();
        for (name, policy) in &self.filter.tool_policies {
            if policy.has_guards()
                && self.filter.includes_tool(name)
                && !self.catalog.tools().contains_key(name)
            {
                unmatched.push(self.report_unmatched_name(name, self.find_suspected_tools(name)));
            }
        }
        unmatched
    }

    /// Checks `exclude_tools`. The catalog must come from the server, because the lock does not
    /// record excluded tools.
    pub fn find_unmatched_exclusions(&self) -> Vec<UnmatchedGuard> {
        self.filter
            .exclude_tools
            .iter()
            .filter(|name| !self.catalog.filtered_tools.contains(name))
            .flat_map(|name| self.report_unmatched_exclusion(name))
            .collect()
    }

    /// Returns the first result of `find` on the approved catalogs, starting with the newest.
    fn search_history<T>(&self, find: impl Fn(&Catalog) -> Option<T>) -> Option<T> {
        let revisions = self.history?.revisions();
        revisions
            .iter()
            .rev()
            .find_map(|revision| find(&revision.catalog.to_parsed()))
    }

    /// Returns the names of the catalog's tools that satisfy `predicate`.
    fn select_tools(&self, predicate: impl Fn(&str) -> bool) -> BTreeSet<String> {
        self.catalog
            .tools()
            .keys()
            .filter(|tool| predicate(tool))
            .cloned()
            .collect()
    }

    /// Checks the arguments and result fields that the policy of each listed tool names.
    fn find_unmatched_targets(&self) -> Vec<UnmatchedGuard> {
        let mut unmatched = Vec::new();
        for (name, tool) in self.catalog.tools() {
            let policy = ToolPolicy::compute_effective(tool, self.filter.tool_policies.get(name));
            let was_declared = |pointer: &Path| self.was_field_declared(name, pointer);
            for finding in check_targets(name, tool, &policy, &was_declared) {
                unmatched.push(UnmatchedGuard {
                    finding: finding.with_server(Some(self.server)),
                    suspected_tools: BTreeSet::from([name.clone()]),
                });
            }
        }
        unmatched
    }

    /// Returns whether an approved revision of the tool `name` declares the field at `pointer`.
    fn was_field_declared(&self, name: &str, pointer: &Path) -> bool {
        let Some(history) = self.history else {
            return false;
        };
        history.revisions().iter().rev().any(|revision| {
            let approved = revision.catalog.to_parsed();
            // A table that `adapt` has just moved is still under its old name in the lock.
            let may_be_renamed = |old_name: &str| {
                !self.catalog.tools().contains_key(old_name)
                    && approved.declared_policy(old_name).is_some()
            };
            approved
                .tools()
                .iter()
                .filter(|(old_name, _)| *old_name == name || may_be_renamed(old_name))
                .any(|(_, old_tool)| declares_field(&old_tool["outputSchema"], pointer))
        })
    }

    /// Returns the tools that the table `name` may be meant for, given that no tool has that name.
    /// It uses the most specific evidence that is available.
    fn find_suspected_tools(&self, name: &str) -> BTreeSet<String> {
        let has_table = |tool: &str| self.filter.tool_policies.contains_key(tool);

        // An adapter identifies the tool, even if one of its revisions is not in the lock.
        let renamed_tools = self.select_tools(|tool| {
            self.history
                .into_iter()
                .flat_map(RevisionHistory::adapters)
                .any(|adapter| {
                    adapter.get_translation(tool).target_name(tool) == name
                        || adapter.get_translation(name).target_name(name) == tool
                })
        });
        if !renamed_tools.is_empty() {
            return renamed_tools;
        }

        // If a revision had the name, the tools that were listed with it are other operations.
        let added_tools = self.search_history(|approved| {
            let old_tools = approved.tools();
            old_tools
                .contains_key(name)
                .then(|| self.select_tools(|tool| !old_tools.contains_key(tool)))
        });
        if let Some(mut added_tools) = added_tools {
            // However, a server may list the old and the new name together for one release.
            added_tools
                .extend(self.select_tools(|tool| is_misspelling(name, tool) && !has_table(tool)));
            return added_tools;
        }

        let similar_tools = self.select_tools(|tool| is_similar_name(name, tool));
        if !similar_tools.is_empty() {
            return similar_tools;
        }
        // Without any evidence, every tool that has no table of its own is suspected.
        self.select_tools(|tool| !has_table(tool))
    }

    /// Reports an entry of `exclude_tools` that the server does not list, and each tool that has
    /// been added since the newest revision.
    fn report_unmatched_exclusion(&self, name: &str) -> Vec<UnmatchedGuard> {
        // A shorter name is a different tool, as `navigate` is for `navigate_back`.
        let similar_tools = self.select_tools(|tool| extends_name(tool, name));
        let mut unmatched = vec![self.report_unmatched_name(name, similar_tools)];
        let Some(history) = self.history else {
            return unmatched;
        };

        let approved = history.catalog(history.newest_index()).to_parsed();
        for tool in self.catalog.tools().keys() {
            if approved.tools().contains_key(tool) {
                continue;
            }
            let mut guard = self.report_unmatched_name(name, BTreeSet::new());
            guard.finding.subject = Subject::Tool(tool.clone());
            guard.finding.message = format!(
                "the tool is new and the excluded `{name}` was removed, so it may be the same \
                 tool under a new name"
            );
            unmatched.push(guard);
        }
        unmatched
    }

    /// Reports that the guarded `name` matches no tool. The finding has the same id as the one that
    /// the reference lint produces, so that one exception suppresses both.
    pub fn report_unmatched_name(
        &self,
        name: &str,
        suspected_tools: BTreeSet<String>,
    ) -> UnmatchedGuard {
        let reference = self.references.iter().find(|reference| {
            let NameFormat::Unprefixed(server) = &reference.name_format else {
                return false;
            };
            reference.kind == ReferenceKind::Deny && reference.text == name && server == self.server
        });
        // The lint hashes `[file, name, new name]` into the id. There is no new name here, so the
        // third item below is `null`.
        let file = reference.map(|reference| &reference.location.file);

        let finding = Finding {
            server: Some(self.server.to_owned()),
            subject: Subject::Tool(name.to_owned()),
            security_category: Some(SecurityCategory::DenyList),
            context_digest: Some(Digest::from_json(&json!([file, name, null]))),
            location: reference.map(|reference| reference.location.clone()),
            ..Finding::new(
                &DENY_UNMATCHED,
                format!("`{name}` matches no tool of the server"),
            )
        };
        UnmatchedGuard {
            finding,
            suspected_tools,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_by_a_typo_or_an_added_word_are_similar() {
        for (first, second) in [
            ("get_usr", "get_user"),
            ("getUser", "get_user"),
            ("run_code", "run_code_unsafe"),
        ] {
            assert!(is_similar_name(first, second), "{first}");
        }
    }

    #[test]
    fn names_with_a_different_verb_or_noun_are_not_similar() {
        for (first, second) in [
            ("get_user", "delete_user"),
            ("run_code", "run_tests"),
            ("pay", "ping"),
        ] {
            assert!(!is_similar_name(first, second), "{first}");
        }
    }
}
