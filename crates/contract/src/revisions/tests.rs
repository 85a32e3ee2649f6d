//! Tests of paths between revisions, and of the policies that follow them.
//!
//! A *revision* is an approved catalog, identified by its index, starting with the oldest. An
//! *adapter* translates calls between two revisions. The policy `bind = {org = "tenant"}` makes the
//! gateway fill in the argument `org` from the caller's attribute `tenant`.
//!
//! A history's revisions have the indices 0, 1 and so on: in `build_renaming_history`, 0 has `get`
//! and 1 has `fetch`. An adapter is *dangling* if one of its revisions is not in the history.

use super::*;

/// Builds a catalog with one tool that has one argument.
fn build_catalog(tool: &str, argument: &str) -> Catalog {
    let schema = json!({"type": "object", "properties": {argument: {"type": "string"}}});
    Catalog::parse(
        json!([{"name": tool, "inputSchema": schema}]),
        &CatalogFilter::default(),
    )
    .unwrap()
}

fn build_adapter(from: &Catalog, to: &Catalog, tools: &Value) -> Adapter {
    let table = json!({
        "from": Value::from(from.compute_surface_digest()),
        "to": Value::from(to.compute_surface_digest()),
        "tools": tools,
    });
    Adapter::parse(&table).unwrap()
}

/// Builds a history of two revisions, in which `get(org)` becomes `fetch(tenant)`.
fn build_renaming_history() -> RevisionHistory {
    let old = build_catalog("get", "org");
    let new = build_catalog("fetch", "tenant");
    let tools =
        json!({"get": {"rename": "fetch", "arguments": [{"move": "/org", "to": "/tenant"}]}});
    let adapter = build_adapter(&old, &new, &tools);
    RevisionHistory::new(vec![old.into()], new.into(), [adapter])
}

fn build_filter(tool: &str, policy: &Value) -> CatalogFilter {
    let policy = ToolPolicy::parse(policy.as_object().unwrap()).unwrap();
    CatalogFilter {
        tool_policies: [(tool.to_owned(), policy)].into(),
        ..CatalogFilter::default()
    }
}

#[test]
fn find_path_merges_consecutive_hops_without_adapters() {
    let [first, second, third, fourth] =
        ["a", "b", "c", "d"].map(|name| build_catalog("get", name));
    let adapter = build_adapter(&third, &fourth, &json!({}));
    let older = vec![first.into(), second.into(), third.into()];
    let history = RevisionHistory::new(older, fourth.into(), [adapter]);

    let hops = history.find_path(0, 3);
    let hops: Vec<_> = hops
        .iter()
        .map(|hop| (hop.from, hop.to, hop.adapter.is_some()))
        .collect();
    assert_eq!(hops, [(0, 2, false), (2, 3, true)]);
}

#[test]
fn compose_translation_reverses_an_adapter_for_an_older_target() {
    let translation = build_renaming_history().compose_translation(1, 0, "fetch");
    assert_eq!(translation.target_name("fetch"), "get");
    assert_eq!(
        translation.argument_steps[0].to_json(),
        json!({"move": "/tenant", "to": "/org"})
    );
}

#[test]
fn policy_written_for_an_old_revision_applies_to_the_newest() {
    let filter = build_filter("get", &json!({"bind": {"org": "tenant"}}));
    let history = build_renaming_history().filtered_by(&filter);
    let policy = history.resolve_tool_policy(1, "fetch", &filter);
    assert_eq!(json!(policy), json!({"bind": {"tenant": "tenant"}}));
}

#[test]
fn exclusion_applies_to_the_renamed_tool() {
    let filter = CatalogFilter {
        exclude_tools: ["get".to_owned()].into(),
        ..CatalogFilter::default()
    };
    assert!(
        build_renaming_history()
            .filtered_by(&filter)
            .is_excluded_by_alias(1, "fetch")
    );
}

#[test]
fn binding_is_unenforceable_if_its_argument_was_renamed_without_an_adapter() {
    let older = vec![build_catalog("get", "org").into()];
    let history = RevisionHistory::new(older, build_catalog("get", "tenant").into(), []);
    // Callers of revision 0 could still set `org`, because nothing relates it to `tenant`.
    let filter = build_filter("get", &json!({"bind": {"tenant": "tenant"}}));
    assert_eq!(
        history
            .find_unenforceable_binding(0, "get", &filter)
            .as_deref(),
        Some("tenant")
    );
}

#[test]
fn validate_adapters_reports_an_unknown_revision_as_dangling() {
    let catalog = build_catalog("get", "org");
    let adapter = build_adapter(&build_catalog("get", "other"), &catalog, &json!({}));
    let AdapterFindings { unsound, dangling } =
        RevisionHistory::new(Vec::new(), catalog.into(), [adapter]).validate_adapters();
    assert_eq!((unsound.len(), dangling.len()), (0, 1));
}
