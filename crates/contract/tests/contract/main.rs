//! Tests of the contract crate through its public interface, and the helpers that they share.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod adapter_chains;
mod adapter_derivation;
mod adapter_soundness;
mod digests;
mod equivalent_forms;
mod renames;
mod security;

use serde_json::{Value, json};
use toolkeel_contract::{Catalog, CatalogFilter, Finding, diff_catalogs};

/// The expected result of [`list_rule_ids`] if there is no finding.
const NO_FINDINGS: [&str; 0] = [];

fn parse_catalog(document: &Value) -> Catalog {
    Catalog::parse(document.clone(), &CatalogFilter::default()).unwrap()
}

fn diff_documents(old: &Value, new: &Value) -> Vec<Finding> {
    diff_catalogs(&parse_catalog(old), &parse_catalog(new))
}

fn list_rule_ids(findings: &[Finding]) -> Vec<&'static str> {
    findings.iter().map(|finding| finding.rule.id).collect()
}

fn build_object_schema(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

/// Builds a catalog with one tool, `t`, that has `schema` under `schema_key`.
fn build_single_tool_catalog(schema_key: &str, schema: &Value) -> Catalog {
    let mut tool = json!({"name": "t", "inputSchema": {"type": "object"}});
    tool[schema_key] = schema.clone();
    parse_catalog(&json!([tool]))
}
