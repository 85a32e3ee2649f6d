//! Runs the lints that need only catalogs.
//!
//! A *catalog* is everything that an MCP server declares, such as its tools and prompts.
//! *Poisoning* is text in it that manipulates the model. A *target* is a model provider or a client
//! that has its own limits on names and schemas.

use toolkeel_contract::Finding;

use crate::{Servers, Target, collisions, poison, portability, protocol};

/// Runs the poisoning, protocol and collision lints on `servers`, and the portability lints for
/// each of `targets`.
pub fn lint_catalogs(servers: &Servers<'_>, targets: &[Target]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &(server, catalog) in servers {
        let server_findings = poison::scan_catalog(catalog)
            .into_iter()
            .chain(protocol::check_catalog(catalog));
        findings.extend(server_findings.map(|finding| finding.with_server(server)));
    }

    findings.extend(collisions::find_collisions(servers));
    for &target in targets {
        findings.extend(portability::check_portability(servers, target));
    }
    findings
}
