//! Plans how the tool tables in `toolkeel.toml` must be rewritten for another revision.
//!
//! A *revision* is an approved version of a server's catalog, and an *adapter* translates calls
//! between two revisions. A *guard* is a policy key that restricts calls, such as `bind` or
//! `redact`.
//!
//! A table holds a tool's policy, which names the tool, its arguments and its result fields. A
//! guard belongs to an operation and not to a name, so it must follow the renames of the adapters.
//!
//! A *step* is one transformation in an adapter, such as moving a field. `CatalogFilter` holds
//! the parsed tables by tool name: `tool_policies`, and `volatile_paths` (JSON Pointers to the
//! values of a tool's definition that diffs and digests ignore).

use std::collections::{BTreeMap, BTreeSet};

use toolkeel_schema::translate::Step;

use super::RevisionHistory;
use crate::{Adapter, Catalog, CatalogFilter, ToolPolicy, guard_targets::count_undeclared_targets};

/// A tool's table in `toolkeel.toml`, rewritten with the names of another revision.
#[derive(Clone)]
pub struct TableMove {
    /// The tool name under which the table is now.
    pub old_name: String,
    /// The tool name under which it belongs. It may equal `old_name`.
    pub new_name: String,
    /// The table's policy, with its arguments and result fields translated.
    pub policy: ToolPolicy,
}

impl TableMove {
    /// Plans the moves that follow one adapter to the catalog `target`.
    pub fn plan_for_adapter(
        filter: &CatalogFilter,
        adapter: &Adapter,
        target: &Catalog,
    ) -> Vec<Self> {
        let mut moves = Vec::new();
        for (old_name, translation) in &adapter.tools {
            let Some(policy) = filter.tool_policies.get(old_name) else {
                continue;
            };
            // Result steps lead from the new revision to the old one, so they must be inverted.
            let result_steps: Vec<_> = translation
                .result_steps
                .iter()
                .rev()
                .filter_map(Step::inverse)
                .collect();
            let translated = policy.translate_keeping_unmatched(&result_steps, |path| {
                Step::map_path_forward(&translation.argument_steps, path)
            });

            let new_name = translation.target_name(old_name);
            let is_changed = new_name != old_name || translated != *policy;
            if target.tools().contains_key(new_name) && is_changed {
                moves.push(Self::new(old_name, new_name, translated));
            }
        }
        moves
    }

    fn new(old_name: &str, new_name: &str, policy: ToolPolicy) -> Self {
        Self {
            old_name: old_name.to_owned(),
            new_name: new_name.to_owned(),
            policy,
        }
    }
}

impl CatalogFilter {
    /// Returns the filter with `moves` applied. A table that moves onto another one is merged with
    /// it, so that the guards of both apply.
    pub fn with_moved_tables(&self, moves: &[TableMove]) -> Self {
        let mut moved = self.clone();
        // All tables are removed before any is inserted, because one may take another's name.
        for TableMove { old_name, .. } in moves {
            moved.tool_policies.remove(old_name);
            moved.volatile_paths.remove(old_name);
        }

        for TableMove {
            old_name,
            new_name,
            policy,
        } in moves
        {
            let merged = match moved.tool_policies.get(new_name) {
                Some(existing) => existing.merge_guards(policy),
                None => policy.clone(),
            };
            moved.tool_policies.insert(new_name.clone(), merged);
            if let Some(paths) = self.volatile_paths.get(old_name) {
                moved
                    .volatile_paths
                    .entry(new_name.clone())
                    .or_insert_with(|| paths.clone());
            }
        }
        moved
    }
}

impl RevisionHistory {
    /// Plans the moves to the revision `target` for the tables that are written for another one.
    pub fn plan_table_moves(&self, filter: &CatalogFilter, target: usize) -> Vec<TableMove> {
        let mut moves = Vec::new();
        if self.adapters.is_empty() {
            return moves;
        }

        for (name, policy) in &filter.tool_policies {
            let Some(source) = self.find_source_revision(name, policy) else {
                continue;
            };
            if source == target {
                continue;
            }
            let table_moves = self.translate_table(name, policy, source, target);
            let is_unchanged = match &table_moves[..] {
                [only] => only.new_name == *name && only.policy == *policy,
                _ => false,
            };
            if !is_unchanged {
                moves.extend(table_moves);
            }
        }
        moves
    }

    /// Returns a move for each tool of the revision `target` that corresponds to the tool `name` of
    /// the revision `source`. There can be several, because an adapter may merge tools.
    fn translate_table(
        &self,
        name: &str,
        policy: &ToolPolicy,
        source: usize,
        target: usize,
    ) -> Vec<TableMove> {
        let target_catalog = self.catalog(target).to_parsed();
        let forward = self.compose_translation(source, target, name);
        let successor_name = forward.target_name(name);
        // Besides the successor, any tool that an adapter translates may lead back to `name`.
        let mut candidate_names: BTreeSet<_> = self
            .adapters()
            .flat_map(|adapter| adapter.tools.keys())
            .map(String::as_str)
            .collect();
        candidate_names.insert(successor_name);

        let mut moves = Vec::new();
        for new_name in candidate_names {
            if !target_catalog.tools().contains_key(new_name) {
                continue;
            }
            // Results are translated in the opposite direction to calls, so the backward
            // translation has the steps that lead from the source's result fields to the target's.
            let backward = self.compose_translation(target, source, new_name);
            let translated = if new_name == successor_name {
                policy.translate_keeping_unmatched(&backward.result_steps, |path| {
                    Step::map_path_forward(&forward.argument_steps, path)
                })
            } else if backward.target_name(new_name) == name {
                policy.translate_keeping_unmatched(&backward.result_steps, |path| {
                    Some(Step::map_path_backward(&backward.argument_steps, path))
                })
            } else {
                continue;
            };
            moves.push(TableMove::new(name, new_name, translated));
        }
        moves
    }

    /// Plans the moves that the existing adapters imply for a `catalog` that is about to be
    /// approved, as after a rollback of the server.
    pub fn plan_moves_to_catalog(
        &self,
        filter: &CatalogFilter,
        catalog: &Catalog,
    ) -> Vec<TableMove> {
        if self.adapters.is_empty() || filter.tool_policies.is_empty() {
            return Vec::new();
        }
        if let Some(index) = self.find_matching_revision(catalog) {
            return self.plan_table_moves(filter, index);
        }

        // The catalog equals no revision, as with a patch on top of an older release. Each table
        // takes the names of the newest revision with which it matches the catalog.
        let matches_catalog = |name: &str, policy: &ToolPolicy| {
            catalog
                .tools()
                .get(name)
                .is_some_and(|tool| count_undeclared_targets(policy, tool) == 0)
        };
        let mut moves: Vec<TableMove> = Vec::new();
        for index in (0..self.revisions.len()).rev() {
            let mut candidates = self.plan_table_moves(filter, index);
            candidates.retain(
                |TableMove {
                     new_name, policy, ..
                 }| {
                    let is_planned = moves.iter().any(|planned| planned.new_name == *new_name);
                    let has_matching_table = filter
                        .tool_policies
                        .get(new_name)
                        .is_some_and(|existing| matches_catalog(new_name, existing));
                    !is_planned && !has_matching_table && matches_catalog(new_name, policy)
                },
            );
            moves.append(&mut candidates);
        }

        // A table that still matches its own tool is copied instead of moved.
        let moved_names: BTreeSet<_> = moves
            .iter()
            .map(|table_move| table_move.old_name.clone())
            .collect();
        for name in moved_names {
            let policy = &filter.tool_policies[&name];
            if matches_catalog(&name, policy) {
                moves.push(TableMove::new(&name, &name, policy.clone()));
            }
        }
        moves
    }

    /// Returns the revision that the table of the tool `name` is written for: the newest of those
    /// that declare the most of the arguments and result fields that its `policy` names.
    fn find_source_revision(&self, name: &str, policy: &ToolPolicy) -> Option<usize> {
        let mut best_index = None;
        let mut lowest_count = usize::MAX;
        for index in (0..self.revisions.len()).rev() {
            let catalog = self.catalog(index).to_parsed();
            let Some(tool) = catalog.tools().get(name) else {
                continue;
            };
            let undeclared_count = count_undeclared_targets(policy, tool);
            if undeclared_count == 0 {
                return Some(index);
            }
            if undeclared_count < lowest_count {
                best_index = Some(index);
                lowest_count = undeclared_count;
            }
        }
        best_index
    }

    /// Returns the policies that must move to match the newest revision, under their new names.
    pub(super) fn translate_policies_to_newest(
        &self,
        filter: &CatalogFilter,
    ) -> BTreeMap<String, ToolPolicy> {
        let moves = self.plan_table_moves(filter, self.newest_index());
        if moves.is_empty() {
            return BTreeMap::new();
        }

        let mut policies = filter.with_moved_tables(&moves).tool_policies;
        policies.retain(|name, _| moves.iter().any(|table_move| table_move.new_name == *name));
        policies
    }
}
