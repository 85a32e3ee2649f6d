//! Tests of the properties that every rule must have, checked on its fixture.
//!
//! A *rule* is one kind of finding, and its *fixture* is an input that produces exactly one:
//! usually an old and a new *catalog* of tools. A rule's *inverse* reports the reverse change, and
//! its *counterpart* reports the same change in an output schema. A *witness* is a call that the
//! change breaks.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};
use toolkeel_contract::{
    ChangeClass, FailureMode, RuleCategory,
    rules::{self, Example},
};

use crate::{list_change_rules, list_rule_ids};

#[test]
fn rules_and_fixtures_match_one_to_one() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../contract/fixtures")).unwrap();
    let files: BTreeSet<_> = files
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect();
    let mut expected: Vec<_> = rules::all_rules()
        .map(|rule| format!("{}.json", rule.id))
        .collect();
    expected.sort();
    assert_eq!(Vec::from_iter(files), expected);
}

#[test]
fn each_fixture_gives_exactly_one_finding_of_its_rule() {
    for rule in rules::all_rules() {
        assert_eq!(
            list_rule_ids(&toolkeel_lint::evaluate_example(&rule.parse_example())),
            [rule.id]
        );
    }
}

#[test]
fn unchanged_catalog_gives_no_findings() {
    for example in list_change_rules().map(|rule| rule.parse_example()) {
        for catalog in [example.old, example.new]
            .into_iter()
            .filter(|catalog| !catalog.is_null())
        {
            let mut reordered = catalog.clone();
            reordered.sort_all_objects();
            // An unused definition keeps the diff from skipping the tool as identical JSON.
            for tool in reordered["tools"].as_array_mut().unwrap() {
                tool["inputSchema"]["$defs"]["Unused"] = json!({"type": "null"});
            }
            let findings = toolkeel_lint::evaluate_example(&Example {
                old: catalog.clone(),
                new: reordered,
                ..Example::default()
            });
            assert!(findings.is_empty(), "{catalog}: {findings:?}");
        }
    }
}

#[test]
fn each_reversed_change_gives_the_inverse_rule() {
    for rule in list_change_rules() {
        let Example {
            old, new, settings, ..
        } = rule.parse_example();
        let rule_ids =
            BTreeSet::from_iter(list_rule_ids(&toolkeel_lint::evaluate_example(&Example {
                old: new,
                new: old,
                settings,
                ..Example::default()
            })));
        assert_eq!(
            Vec::from_iter(rule_ids),
            [rule.inverse.unwrap()],
            "{}",
            rule.id
        );
    }
}

#[test]
fn each_request_rule_has_a_counterpart_for_results() {
    let move_schema_to_output = |mut catalog: Value| {
        for tool in catalog["tools"].as_array_mut().unwrap() {
            tool["outputSchema"] =
                std::mem::replace(&mut tool["inputSchema"], json!({"type": "object"}));
        }
        catalog
    };
    let mut rules_without_counterpart = Vec::new();
    for rule in rules::all_rules().filter(|rule| rule.category == RuleCategory::Request) {
        let Example {
            old, new, settings, ..
        } = rule.parse_example();
        match rule.result_counterpart {
            Some(counterpart) => {
                let example = Example {
                    old: move_schema_to_output(old),
                    new: move_schema_to_output(new),
                    settings,
                    ..Example::default()
                };
                assert_eq!(
                    list_rule_ids(&toolkeel_lint::evaluate_example(&example)),
                    [counterpart],
                    "{}",
                    rule.id
                );
            }
            None => rules_without_counterpart.push(rule.id),
        }
    }
    // Only arguments are sent in headers.
    assert_eq!(rules_without_counterpart, ["header-changed"]);
}

#[test]
fn each_breaking_request_rule_has_a_witness_that_matches_its_failure_mode() {
    for rule in rules::all_rules().filter(|rule| {
        (rule.category, rule.class) == (RuleCategory::Request, ChangeClass::Breaking)
    }) {
        let example = rule.parse_example();
        let finding = toolkeel_lint::evaluate_example(&example).remove(0);
        let witness = finding
            .witness
            .unwrap_or_else(|| panic!("{} has no witness", rule.id));
        // The new schema must reject the witness only if the failure mode is `Rejected`. In the
        // other modes, the call succeeds, but an argument is ignored or has another meaning.
        let [was_valid, is_valid] = [&example.old, &example.new]
            .map(|catalog| jsonschema::is_valid(&catalog["tools"][0]["inputSchema"], &witness));
        assert!(was_valid, "{}: {witness}", rule.id);
        assert_eq!(
            is_valid,
            finding.failure.unwrap() != FailureMode::Rejected,
            "{}: {witness}",
            rule.id
        );
    }
}
