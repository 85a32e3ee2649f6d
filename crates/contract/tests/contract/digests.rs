//! Tests of the digests of whole catalogs.
//!
//! The *contract* digest covers what a call means, and the *surface* digest covers every listed
//! field. The *lock* stores a catalog in canonical form, which sorts `enum` lists.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use toolkeel_contract::{ChangeClass, RuleCategory, rules::all_rules};

use crate::{NO_FINDINGS, diff_documents, list_rule_ids, parse_catalog};

/// Users pin digests, so vectors may be added to the file, but none may ever change.
#[test]
fn digests_match_the_published_vectors() {
    let vectors: BTreeMap<String, Value> = serde_json::from_str(include_str!(
        "../../../../docs/reference/digest-vectors.json"
    ))
    .unwrap();
    // This lower bound only guards against an emptied file, with which the loop would pass.
    assert!(vectors.len() > 20);
    for (name, vector) in vectors {
        let digests = parse_catalog(&vector["catalog"]).compute_digests();
        assert_eq!(vector["contract"], digests.contract.to_string(), "{name}");
        assert_eq!(vector["surface"], digests.surface.to_string(), "{name}");
    }
}

#[test]
fn every_change_alters_the_surface_digest_and_only_meaning_alters_the_contract_digest() {
    for rule in all_rules().filter(|rule| !rule.is_lint()) {
        let example = rule.parse_example();
        // The example is a pair of catalogs that triggers the rule. The two rules that are skipped
        // report a configured digest and a protocol generation, neither of which is hashed.
        let has_two_catalogs = !example.old.is_null() && !example.new.is_null();
        if !has_two_catalogs || ["pin-mismatch", "era-changed"].contains(&rule.id) {
            continue;
        }

        let old = parse_catalog(&example.old).compute_digests();
        let new = parse_catalog(&example.new).compute_digests();
        // `Patch` changes only wording. `fact-restated` moves an unchanged policy value between the
        // server and `toolkeel.toml`.
        let preserves_meaning = rule.category == RuleCategory::Description
            || rule.class == ChangeClass::Patch
            || ["metadata-changed", "fact-restated"].contains(&rule.id);
        assert_ne!(old.surface, new.surface, "{}", rule.id);
        assert_eq!(
            old.contract == new.contract,
            preserves_meaning,
            "{}",
            rule.id
        );
    }
}

#[test]
fn enum_below_an_unknown_keyword_is_unchanged_by_the_order_of_the_lock() {
    let build_tools = |values: [&str; 2], argument: &str| {
        let schema = json!({"x-form": {"state": {"enum": values}}, "properties": {argument: {}}});
        json!([{"name": "t", "inputSchema": schema}])
    };
    let locked = Value::from(parse_catalog(&build_tools(["open", "closed"], "a")).to_canonical());
    let diff_with_lock =
        |values, argument| list_rule_ids(&diff_documents(&locked, &build_tools(values, argument)));

    assert_eq!(diff_with_lock(["open", "closed"], "a"), NO_FINDINGS);
    // Renaming the argument bypasses the shortcut for schemas that differ only in order.
    assert!(!diff_with_lock(["open", "closed"], "b").contains(&"keyword-changed"));
    assert_eq!(diff_with_lock(["open", "done"], "a"), ["keyword-changed"]);
}
