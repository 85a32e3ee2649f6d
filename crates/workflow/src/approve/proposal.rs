//! Builds the catalog that `approve` would record for a whole server, or for one tool of it.
//!
//! The *locked* catalog is the one that was last approved, and the *live* catalog is the one that
//! the server lists now. A *finding* is one reported change between them.

use toolkeel_contract::{
    Catalog, Finding, Section, Subject, diff_server, rules::catalog::TOOL_RENAMED,
};
use toolkeel_project::{Error as ProjectError, LOCK_FILE};

use crate::{compare::ServerComparison, error::Error, lookup::has_tool};

/// A catalog to record in the lock.
pub(super) struct Proposal {
    /// The catalog to record.
    pub catalog: Catalog,
    /// The changes that lead from the lock to `catalog`.
    pub findings: Vec<Finding>,
}

impl Proposal {
    /// Proposes the live catalog, or, with a `tool`, the locked catalog with that tool updated.
    pub fn build(comparison: ServerComparison<'_>, tool: Option<&str>) -> Result<Self, Error> {
        let ServerComparison {
            name,
            locked,
            live,
            findings,
            ..
        } = comparison;
        match (locked, tool) {
            (Some(_), None) => Ok(Self {
                catalog: live,
                findings,
            }),
            // A server that is not locked has no findings yet, so its addition is reported here.
            (None, None) => Ok(Self {
                findings: diff_server(name, None, Some(&live)),
                catalog: live,
            }),
            (Some(locked), Some(tool)) => Self::build_for_tool(name, tool, locked, live, findings),
            // One tool cannot be approved without a locked catalog to add it to.
            (None, Some(_)) => {
                let error = ProjectError::NotLocked {
                    name: name.to_owned(),
                    file: LOCK_FILE.to_owned(),
                    server_names: Vec::new(),
                };
                Err(error.into())
            }
        }
    }

    fn build_for_tool(
        server: &str,
        tool: &str,
        locked: Catalog,
        live: Catalog,
        mut findings: Vec<Finding>,
    ) -> Result<Self, Error> {
        if !has_tool(&locked, tool) && !has_tool(&live, tool) {
            let tool_names = locked
                .entries(Section::Tools)
                .keys()
                .chain(live.entries(Section::Tools).keys());
            return Err(Error::unknown_tool(server, tool, tool_names));
        }

        // A renamed tool is one change, whichever of its two names the user approves.
        let (old_name, new_name) = findings
            .iter()
            .filter_map(get_renamed_tool)
            .find(|&(old_name, new_name)| tool == old_name || tool == new_name)
            .unwrap_or((tool, tool));
        // Copying a tool that `live` does not have removes it from `catalog`.
        let mut catalog = locked;
        catalog.copy_tool_from(old_name, &live);
        catalog.copy_tool_from(new_name, &live);
        // `filtered_tools` names the tools that the server lists and the configuration omits.
        catalog.filtered_tools = live.filtered_tools;

        // The findings about a renamed tool have its old name as their subject.
        let subject = Subject::Tool(old_name.to_owned());
        findings.retain(|finding| finding.subject == subject);
        Ok(Self { catalog, findings })
    }
}

/// Returns the old and the new name if `finding` reports a renamed tool.
fn get_renamed_tool(finding: &Finding) -> Option<(&str, &str)> {
    match &finding.subject {
        Subject::Tool(old_name) if finding.rule.id == TOOL_RENAMED.id => {
            Some((old_name, finding.new_value.as_ref()?.as_str()?))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_catalog;

    /// Proposes `tool` of a server that has renamed `search` to `find` and has added `export`.
    fn propose_tool(tool: &str) -> Result<Proposal, Error> {
        let build_search_tool = |name| {
            json!({
                "name": name,
                "description": "Searches the tickets by their text.",
                "inputSchema": {"type": "object", "properties": {"query": {"type": "string"}}},
            })
        };
        let export_tool = json!({"name": "export", "inputSchema": {"type": "object"}});
        let locked = build_catalog(json!([build_search_tool("search")]));
        let live = build_catalog(json!([build_search_tool("find"), export_tool]));
        let findings = diff_server("crm", Some(&locked), Some(&live));
        Proposal::build_for_tool("crm", tool, locked, live, findings)
    }

    fn list_proposed_tools(tool: &str) -> Vec<String> {
        propose_tool(tool)
            .unwrap()
            .catalog
            .entries(Section::Tools)
            .keys()
            .cloned()
            .collect()
    }

    #[test]
    fn renamed_tool_is_approved_by_either_name() {
        assert_eq!(list_proposed_tools("search"), ["find"]);
        assert_eq!(list_proposed_tools("find"), ["find"]);
    }

    #[test]
    fn approving_one_tool_leaves_the_others_as_they_are_locked() {
        assert_eq!(list_proposed_tools("export"), ["search", "export"]);
    }

    #[test]
    fn tool_that_neither_catalog_has_is_an_error() {
        assert!(matches!(
            propose_tool("import"),
            Err(Error::UnknownTool { .. })
        ));
    }
}
