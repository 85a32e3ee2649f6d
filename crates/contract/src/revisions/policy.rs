//! Resolves the policy and the exclusions that apply to a tool in each revision.
//!
//! A *revision* is an approved version of a server's catalog, and an *adapter* translates calls
//! between two revisions. A *guard* is a policy key that restricts calls, such as `scopes`,
//! `redact` or `bind`, which lists the *bound* arguments that the gateway fills in. The
//! *configured* policy is the one now in `toolkeel.toml`, and the *approved* one was recorded with
//! the revision.
//!
//! A guard belongs to an operation, so a caller must not escape it by using an older revision. A
//! tool's *successor* is the same tool in a later revision, under the name that the adapters give
//! it. An old tool gets the policy of its latest successor, translated back to its own names.
//!
//! `filter` holds the server's settings in `toolkeel.toml`. An adapter's *steps* edit JSON:
//! argument steps lead from the old revision to the new one, and result steps from the new one to
//! the old. The *key* of a tool is its `idempotency_arguments`, whose values identify a duplicate
//! call.

use std::collections::BTreeSet;

use serde_json::Value;
use toolkeel_schema::translate::{Path, Step, declares_path};

use super::RevisionHistory;
use crate::{
    CatalogFilter, PolicyKey, ToolPolicy, Translation,
    guard_targets::{declares_field, may_expose_redacted_field},
    tool::{get_input_schema, list_argument_names},
};

/// A tool's successor in a later revision.
struct Successor<'a> {
    revision_index: usize,
    tool: &'a Value,
    /// The translation from the old tool to the successor.
    translation: Translation,
}

impl Successor<'_> {
    /// Returns whether `old_tool` has an argument that translates to no argument of the successor.
    /// Such an argument may have been renamed without an adapter step.
    fn has_unmapped_argument(&self, old_tool: &Value) -> bool {
        list_argument_names(old_tool).any(|name| {
            let old_path = Path::default().child(name);
            let new_path = Step::map_path_forward(&self.translation.argument_steps, &old_path);
            new_path.is_none_or(|path| !declares_path(get_input_schema(self.tool), &path))
        })
    }

    /// Returns whether the successor declares the result field at the old tool's `pointer`.
    fn declares_old_field(&self, pointer: &str) -> bool {
        let new_path = Step::map_path_backward(&self.translation.result_steps, &Path::new(pointer));
        declares_field(&self.tool["outputSchema"], &new_path)
    }

    /// Translates the path of one of the successor's arguments to the old tool's names.
    fn to_old_path(&self, new_path: &Path) -> Path {
        Step::map_path_backward(&self.translation.argument_steps, new_path)
    }
}

impl RevisionHistory {
    fn find_tool(&self, index: usize, name: &str) -> Option<&Value> {
        self.catalog(index).tools().get(name)
    }

    /// Returns the tool's successor in the newest active revision after `index` that has one.
    fn find_latest_successor(&self, index: usize, name: &str) -> Option<Successor<'_>> {
        let mut later_indices = self
            .active_indices()
            .rev()
            .take_while(|&later| later > index);
        later_indices.find_map(|revision_index| {
            let translation = self.compose_translation(index, revision_index, name);
            let tool = self.find_tool(revision_index, translation.target_name(name))?;
            Some(Successor {
                revision_index,
                tool,
                translation,
            })
        })
    }

    /// Returns whether the newest revision has no successor of this tool. The tool may have been
    /// removed, or renamed without an adapter.
    pub fn has_no_successor(&self, index: usize, name: &str) -> bool {
        let translation = self.compose_translation(index, self.newest_index(), name);
        let newest_catalog = self.catalog(self.newest_index()).to_parsed();
        !newest_catalog
            .tools()
            .contains_key(translation.target_name(name))
    }

    /// Returns the other names, each with its revision index, of the tools in `exclude_tools`.
    pub(super) fn find_excluded_aliases(
        &self,
        filter: &CatalogFilter,
    ) -> BTreeSet<(usize, String)> {
        let mut aliases = BTreeSet::new();
        if self.adapters.is_empty() {
            return aliases;
        }

        for name in &filter.exclude_tools {
            let has_tool =
                |&index: &usize| self.catalog(index).to_parsed().tools().contains_key(name);
            let Some(source) = (0..self.revisions.len()).rfind(has_tool) else {
                continue;
            };
            for index in 0..self.revisions.len() {
                if let Some(alias) = self.compose_translation(source, index, name).rename {
                    aliases.insert((index, alias));
                }
            }
        }
        aliases
    }

    /// Returns whether `exclude_tools` lists this tool under its name in another revision.
    pub fn is_excluded_by_alias(&self, index: usize, name: &str) -> bool {
        // The first condition avoids an allocation in the common case.
        !self.excluded_aliases.is_empty()
            && self.excluded_aliases.contains(&(index, name.to_owned()))
    }

    /// Returns the policy that `toolkeel.toml` currently declares for a tool of this revision.
    fn find_configured_policy<'a>(
        &'a self,
        index: usize,
        name: &str,
        filter: &'a CatalogFilter,
    ) -> Option<&'a ToolPolicy> {
        match self.translated_policies.get(name) {
            Some(translated) if index == self.newest_index() => Some(translated),
            _ => filter.tool_policies.get(name),
        }
    }

    /// Returns `filter` with the tool policies that apply to the newest revision, under its names.
    /// The policies that the server publishes are not included.
    pub fn resolve_filter(&self, filter: &CatalogFilter) -> CatalogFilter {
        let newest_index = self.newest_index();
        let mut resolved = filter.clone();
        for table_move in self.plan_table_moves(filter, newest_index) {
            resolved.tool_policies.remove(&table_move.old_name);
        }

        let catalog = self.catalog(newest_index).to_parsed();
        for name in catalog.tools().keys() {
            let configured = self.find_configured_policy(newest_index, name, filter);
            let policy = ToolPolicy::overlay(catalog.declared_policy(name), configured);
            if !policy.is_empty() {
                resolved.tool_policies.insert(name.clone(), policy);
            }
        }
        resolved
    }

    /// Returns the policy that the gateway enforces for the tool `name` of the revision `index`.
    /// It is empty if there is no such tool.
    pub fn resolve_tool_policy(
        &self,
        index: usize,
        name: &str,
        filter: &CatalogFilter,
    ) -> ToolPolicy {
        let Some(tool) = self.find_tool(index, name) else {
            return ToolPolicy::default();
        };
        // A key that is added to `toolkeel.toml` applies immediately. One that is removed applies
        // until its removal is approved.
        let approved = self.catalog(index).declared_policy(name);
        let configured = self.find_configured_policy(index, name, filter);
        let declared = ToolPolicy::overlay(approved, configured);
        let local_policy = ToolPolicy::compute_effective(tool, Some(&declared));
        let Some(successor) = self.find_latest_successor(index, name) else {
            return local_policy;
        };

        let successor_name = successor.translation.target_name(name);
        let successor_policy =
            self.resolve_tool_policy(successor.revision_index, successor_name, filter);
        let is_declared = |path: &Path| declares_path(get_input_schema(tool), path);
        let keep_if_declared = |path: &Path| is_declared(path).then(|| path.clone());
        let find_old_path = |path: &Path| Some(successor.to_old_path(path)).filter(is_declared);
        let policy_under_old_name = if successor_name == name {
            None
        } else {
            configured
        };
        // This starts from the successor's policy under this tool's names. It then applies any
        // stricter settings that remain under the old tool name, and adds this revision's own
        // redactions, bindings and `effects`.
        let mut policy = successor_policy
            .translate(&successor.translation.result_steps, find_old_path)
            .restrict(policy_under_old_name)
            .merge_old_restrictions(&local_policy.translate(&[], keep_if_declared));

        // If a result field or an argument was renamed without an adapter step, the successor's
        // policy does not cover its old name. The policy that was approved with it does.
        let approved = ToolPolicy::compute_effective(tool, approved);
        if tool != successor.tool {
            policy.add_redactions(
                approved
                    .redactions()
                    .filter(|pointer| !successor.declares_old_field(pointer)),
            );
        }
        let is_key_incomplete = successor_policy
            .idempotency_paths()
            .any(|path| find_old_path(&path).is_none());
        if is_key_incomplete && successor.has_unmapped_argument(tool) {
            let is_approved_key_usable = approved.idempotency_paths().next().is_some()
                && approved.idempotency_paths().all(|path| is_declared(&path));
            // Without a usable approved key, the successor's key is copied untranslated. It names
            // an argument that this tool does not declare, so the gateway rejects calls to the
            // tool.
            let source = if is_approved_key_usable {
                &approved
            } else {
                &successor_policy
            };
            policy.copy_value_from(PolicyKey::IdempotencyArguments, source);
        }
        policy
    }

    /// Returns the tools of the newest revision whose guards may be meant for this older tool, but
    /// cannot be translated to it.
    ///
    /// While the server runs that older revision, the gateway rejects calls to the tool, because
    /// they could bypass those guards.
    pub fn find_unreachable_guards(
        &self,
        index: usize,
        name: &str,
        filter: &CatalogFilter,
    ) -> Vec<String> {
        let newest_index = self.newest_index();
        let Some(tool) = self.find_tool(index, name) else {
            return Vec::new();
        };
        if index == newest_index || filter.tool_policies.is_empty() {
            return Vec::new();
        }
        let policy = self.resolve_tool_policy(index, name, filter);
        let find_newest_name = |old_name: &str| {
            self.compose_translation(index, newest_index, old_name)
                .target_name(old_name)
                .to_owned()
        };

        let successor_name = find_newest_name(name);
        if let Some(successor) = self.find_tool(newest_index, &successor_name) {
            let successor_policy = self.resolve_tool_policy(newest_index, &successor_name, filter);
            // A field that the successor redacts may have had another name in this revision.
            let may_expose = may_expose_redacted_field(tool, &policy, successor, &successor_policy);
            return if may_expose {
                vec![successor_name]
            } else {
                Vec::new()
            };
        }

        // The tool has no successor, so any guarded tool without a predecessor may be this one.
        let successor_names: BTreeSet<_> = self
            .catalog(index)
            .tools()
            .keys()
            .map(|old_name| find_newest_name(old_name))
            .collect();
        let configured_names = filter
            .tool_policies
            .keys()
            .chain(self.translated_policies.keys());
        configured_names
            .filter(|new_name| !successor_names.contains(*new_name))
            .filter(|new_name| {
                !policy.is_as_strict_as(&self.resolve_tool_policy(newest_index, new_name, filter))
            })
            .cloned()
            .collect()
    }

    /// Returns an argument that is bound in the tool's latest successor, and that callers of this
    /// revision may be able to set: because it is nested here, or may have an unknown name.
    ///
    /// Only top-level arguments can be bound. While the server runs this revision, the gateway
    /// rejects calls to the tool.
    pub fn find_unenforceable_binding(
        &self,
        index: usize,
        name: &str,
        filter: &CatalogFilter,
    ) -> Option<String> {
        let successor = self.find_latest_successor(index, name)?;
        let successor_name = successor.translation.target_name(name);
        let successor_policy =
            self.resolve_tool_policy(successor.revision_index, successor_name, filter);
        let tool = self.find_tool(index, name)?;

        let is_unenforceable = |argument: &&str| {
            let old_path = successor.to_old_path(&Path::default().child(argument));
            if declares_path(get_input_schema(tool), &old_path) {
                old_path.keys().len() > 1
            } else {
                successor.has_unmapped_argument(tool)
            }
        };
        let mut bound_arguments = successor_policy.bindings().map(|(argument, _)| argument);
        bound_arguments.find(is_unenforceable).map(String::from)
    }
}
