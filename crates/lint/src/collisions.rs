//! Finds tools of different servers whose names a model or a client can confuse.

use foldhash::HashMap;
use toolkeel_contract::{Finding, Section, rules::collisions::NAME_COLLISION};

use crate::subject::{LintSubject, Servers};

/// Reports each tool whose name, ignoring case and separators, an earlier server also has.
pub(crate) fn find_collisions(servers: &Servers<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if servers.len() < 2 {
        return findings;
    }

    let mut first_tools = HashMap::default();
    for &(server, catalog) in servers {
        for tool in LintSubject::iter_section(catalog, Section::Tools) {
            let normalized_name = tool.id.to_lowercase().replace(['_', '-', '.', ' '], "");
            let (first_server, first_name) = *first_tools
                .entry(normalized_name)
                .or_insert((server, tool.id));
            if first_server != server
                && let Some(other_server) = first_server
            {
                let message = format!("`{other_server}` also has a tool `{first_name}`");
                let finding =
                    // `other_server` enters the finding's id, by which users suppress the finding.
                    tool.build_finding(&NAME_COLLISION, "/name".to_owned(), other_server, message);
                findings.push(finding.with_server(server));
            }
        }
    }
    findings
}
