//! Tests of the lints, and of every rule against its fixture.
//!
//! A *rule* is one kind of finding, and its *fixture* is an input that produces exactly one such
//! finding.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod lints;
mod poison;
mod rules;

use serde_json::Value;
use toolkeel_contract::{Catalog, CatalogFilter, Finding, rules::Rule};

fn parse_catalog(document: &Value) -> Catalog {
    Catalog::parse(document.clone(), &CatalogFilter::default()).unwrap()
}

/// Yields the rules that classify a change, as opposed to the lints.
fn list_change_rules() -> impl Iterator<Item = &'static Rule> {
    toolkeel_contract::rules::all_rules().filter(|rule| rule.severity.is_none())
}

fn list_rule_ids(findings: &[Finding]) -> Vec<&'static str> {
    findings.iter().map(|finding| finding.rule.id).collect()
}
