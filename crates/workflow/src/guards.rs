//! Keeps the guards in `toolkeel.toml` effective when a catalog changes.
//!
//! A *guard* is a restriction that the user has declared for a tool, such as a scope, a bound
//! argument, a redaction or an exclusion. A *tool table* is the TOML table with one tool's policy.
//! The commands move a table when its tool is renamed, and report each guard that matches nothing.
//!
//! Guards match by name, so a rename on the server would disable one without any error. A *catalog*
//! is the server's list of tools, and the *lock* (`toolkeel.lock`) holds the approved one. The
//! *gateway* is the proxy that enforces the guards.

use toolkeel_contract::{
    Catalog, CatalogFilter, Finding, NameFormat, Reference, RevisionHistory, Section, TableMove,
    guards::{GuardAudit, extends_name},
    rules::references::{DENY_UNMATCHED, FACT_UNMATCHED},
};
use toolkeel_project::Project;

use crate::lookup::has_tool;

/// Where a catalog comes from. Only a server's own list shows whether an excluded tool exists.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CatalogOrigin {
    /// The server listed the catalog.
    Server,
    /// The catalog was read from the lock, which omits excluded tools.
    Lock,
}

/// One server's guards, and the catalog that they must protect.
pub(crate) struct GuardedCatalog<'a> {
    /// The server's name.
    pub server: &'a str,
    /// The server's tool filters and tool policies.
    pub filter: &'a CatalogFilter,
    /// The catalog that the guards must match.
    pub catalog: &'a Catalog,
    /// Where the catalog comes from.
    pub origin: CatalogOrigin,
}

impl GuardedCatalog<'_> {
    /// Returns a finding for each guard that matches nothing. `history` is `None` if the server is
    /// not locked.
    pub fn find_unmatched_guards(
        &self,
        project: &Project,
        history: Option<&RevisionHistory>,
    ) -> Vec<Finding> {
        let references = project.list_config_references();
        let audit = GuardAudit {
            server: self.server,
            filter: self.filter,
            catalog: self.catalog,
            history,
            references: &references,
        };
        let mut unmatched_guards = audit.find_unmatched_policies();
        if self.origin == CatalogOrigin::Server {
            unmatched_guards.extend(audit.find_unmatched_exclusions());
        }
        unmatched_guards
            .into_iter()
            .map(|guard| guard.finding)
            .collect()
    }
}

/// Returns whether `filter` has a tool policy or an exclusion, either of which may be a guard.
pub(crate) fn has_guards(filter: &CatalogFilter) -> bool {
    !filter.tool_policies.is_empty() || !filter.exclude_tools.is_empty()
}

/// Removes the `stale_references` (tool names in configuration files that match no tool) that are
/// also `unmatched_guards`, so that each entry of the configuration is reported once.
///
/// The guard keeps its id, which the gateway also computes, and takes the reference's message,
/// which may name the tool's successor.
pub(crate) fn merge_stale_references(
    unmatched_guards: &mut [Finding],
    stale_references: &mut Vec<Finding>,
) {
    for guard in unmatched_guards {
        let is_same_entry = |reference: &Finding| {
            let is_same_name = guard.location.is_some()
                && reference.rule.id == guard.rule.id
                && reference.location == guard.location
                && reference.subject == guard.subject;
            is_same_name || reference.compute_id() == guard.compute_id()
        };
        if let Some(index) = stale_references.iter().position(is_same_entry) {
            guard.message = stale_references.remove(index).message;
        }
    }
}

/// Removes the references that are the old names of tool tables which `moves` will rename.
pub(crate) fn remove_moved_references(
    references: &mut Vec<Reference>,
    project: &Project,
    server: &str,
    moves: &[TableMove],
) {
    references.retain(|reference| {
        // A table's name is `Unprefixed`: it is a bare tool name, and the variant holds its server.
        let is_table_of_server = project.is_in_config_file(&reference.location)
            && matches!(&reference.name_format, NameFormat::Unprefixed(name) if name == server);
        let is_moved = is_table_of_server
            && moves
                .iter()
                .any(|table_move| table_move.old_name == reference.text);
        !is_moved
    });
}

/// An edit that a command will make to a tool table in `toolkeel.toml`.
#[derive(Debug)]
pub struct TableChange {
    /// The server that has the tool.
    pub server: String,
    /// The table's current name.
    pub tool: String,
    /// What happens to the table.
    pub kind: TableChangeKind,
}

/// What happens to a tool table.
#[derive(Debug, PartialEq)]
pub enum TableChangeKind {
    /// The table is renamed to this tool name.
    MovedTo(String),
    /// The table stays, and this tool name gets a copy.
    CopiedTo(String),
    /// The table keeps its name, and the argument and field names in it are updated.
    Translated,
}

/// Summarizes the `moves` of `server` for the user to review.
pub(crate) fn list_table_changes(server: &str, moves: &[TableMove]) -> Vec<TableChange> {
    let mut changes = Vec::new();
    for table_move in moves {
        let all_new_names: Vec<_> = moves
            .iter()
            .filter(|other| other.old_name == table_move.old_name)
            .map(|other| other.new_name.as_str())
            .collect();
        if let Some(kind) =
            classify_move(&table_move.old_name, &table_move.new_name, &all_new_names)
        {
            changes.push(TableChange {
                server: server.to_owned(),
                tool: table_move.old_name.clone(),
                kind,
            });
        }
    }
    changes
}

/// Classifies one move of the table `old_name`, which goes to each of `all_new_names`. Returns
/// `None` for the original of a copy, which is reported with the copy.
fn classify_move(
    old_name: &str,
    new_name: &str,
    all_new_names: &[&str],
) -> Option<TableChangeKind> {
    if old_name == new_name {
        let has_copy = all_new_names.iter().any(|&name| name != old_name);
        (!has_copy).then_some(TableChangeKind::Translated)
    } else if all_new_names.contains(&old_name) {
        Some(TableChangeKind::CopiedTo(new_name.to_owned()))
    } else {
        Some(TableChangeKind::MovedTo(new_name.to_owned()))
    }
}

/// Returns whether `finding` is about a guard in `toolkeel.toml`, which blocks `approve`.
pub(crate) fn is_unmatched_guard(finding: &Finding) -> bool {
    let is_in_project_config = finding
        .location
        .as_ref()
        .is_some_and(|location| location.file.ends_with("toolkeel.toml"));
    // `DENY_UNMATCHED` is a denying or guarding entry that matches no tool. `FACT_UNMATCHED` is a
    // tool policy that names an argument or a result field which the tool does not have.
    let is_unmatched_exclusion = finding.rule.id == DENY_UNMATCHED.id && is_in_project_config;
    finding.rule.id == FACT_UNMATCHED.id || is_unmatched_exclusion
}

/// Returns a warning for each new tool that has no table but is named like a guarded or excluded
/// tool which the server still has. A name is alike if it is a misspelling of the other or has all
/// of its words, as `run_code_unsafe` has those of `run_code`.
pub(crate) fn describe_lookalikes(
    server: &str,
    filter: &CatalogFilter,
    locked: &Catalog,
    approved: &Catalog,
) -> Vec<String> {
    let guarded_tools = filter
        .tool_policies
        .iter()
        .filter(|(_, policy)| policy.has_guards())
        .map(|(name, _)| name);
    let restricted_tools: Vec<_> = guarded_tools.chain(&filter.exclude_tools).collect();

    let mut warnings = Vec::new();
    for tool in approved.entries(Section::Tools).keys() {
        if !has_tool(locked, tool)
            && !filter.tool_policies.contains_key(tool)
            && let Some(original) = restricted_tools
                .iter()
                .find(|name| extends_name(tool, name))
        {
            warnings.push(format!(
                "{server}: the new tool `{tool}` is named like `{original}`, \
                 and has none of its guards"
            ));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_with_one_new_name_is_moved() {
        let kind = classify_move("search", "find", &["find"]);
        assert_eq!(kind, Some(TableChangeKind::MovedTo("find".to_owned())));
    }

    #[test]
    fn table_that_also_keeps_its_name_is_reported_once_as_copied() {
        let new_names = ["search", "find"];
        let kinds = new_names.map(|new_name| classify_move("search", new_name, &new_names));
        assert_eq!(
            kinds,
            [None, Some(TableChangeKind::CopiedTo("find".to_owned()))]
        );
    }

    #[test]
    fn table_that_only_keeps_its_name_is_translated() {
        let kind = classify_move("search", "search", &["search"]);
        assert_eq!(kind, Some(TableChangeKind::Translated));
    }
}
