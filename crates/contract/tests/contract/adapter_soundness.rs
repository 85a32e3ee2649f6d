//! Each kind of unsound step is reported, with an old call that demonstrates it.
//!
//! An adapter's *steps* translate calls from an old schema to a new one. A step is *unsound* if it
//! would break a call or change its meaning, and the *witness* is such a call.
//!
//! The tool is named `t`. The argument `kept` is required, so every witness has it, and a test
//! names `kept` if no other argument is needed to demonstrate the error.

use serde_json::{Value, json};
use toolkeel_contract::Adapter;

use crate::{build_object_schema, build_single_tool_catalog};

/// Asserts that an adapter with only `step` has one finding. Its message must contain
/// `expected_phrase`, and its witness must be a valid old call that has `witness_argument`.
#[track_caller]
fn assert_unsound(step: Value, expected_phrase: &str, witness_argument: &str) {
    let old_properties = json!({
        "a": {"type": "string"},
        "days": {"type": "integer", "default": 7},
        "state": {"enum": ["x", "y"]},
        "kept": {},
    });
    let new_properties = json!({
        "n": {"type": "integer"},
        "days": {"type": "integer", "default": 30},
        "state": {"enum": ["X", "Y"]},
        "kept": {},
    });
    let old_schema = build_object_schema(old_properties, &["kept"]);
    let old = build_single_tool_catalog("inputSchema", &old_schema);
    let new = build_single_tool_catalog(
        "inputSchema",
        &build_object_schema(new_properties, &["kept"]),
    );
    let table = json!({
        "from": Value::from(old.compute_surface_digest()),
        "to": Value::from(new.compute_surface_digest()),
        "tools": {"t": {"arguments": [step]}},
    });

    let findings = Adapter::parse(&table).unwrap().validate_steps(&old, &new);
    assert_eq!(findings.len(), 1, "{findings:?}");
    let message = &findings[0].message;
    let witness = findings[0].witness.as_ref().unwrap();
    assert!(message.contains(expected_phrase), "{message}");
    assert!(witness.get(witness_argument).is_some(), "{witness}");
    assert!(jsonschema::is_valid(&old_schema, witness), "{witness}");
}

#[test]
fn move_from_an_undeclared_path_is_unsound() {
    assert_unsound(json!({"move": "/typo", "to": "/n"}), "reads /typo", "kept");
}

#[test]
fn move_to_an_undeclared_path_is_unsound() {
    assert_unsound(json!({"move": "/a", "to": "/typo"}), "writes /typo", "a");
}

#[test]
fn move_onto_an_existing_argument_is_unsound() {
    assert_unsound(json!({"move": "/a", "to": "/days"}), "overwrites", "days");
}

#[test]
fn move_to_an_argument_of_another_type_is_unsound() {
    assert_unsound(
        json!({"move": "/a", "to": "/n"}),
        "leaves a breaking change",
        "a",
    );
}

#[test]
fn map_to_a_rejected_value_is_unsound() {
    let step = json!({"map": "/state", "values": {"x": "X", "y": "Z"}});
    assert_unsound(step, "writes \"Z\"", "state");
}

#[test]
fn map_from_an_impossible_value_is_unsound() {
    assert_unsound(
        json!({"map": "/state", "values": {"z": "X"}}),
        "maps \"z\"",
        "kept",
    );
}

#[test]
fn default_that_differs_from_the_old_default_is_unsound() {
    assert_unsound(
        json!({"default": "/days", "value": 30}),
        "default for /days is 7",
        "kept",
    );
}

#[test]
fn set_of_a_rejected_value_is_unsound() {
    assert_unsound(
        json!({"set": "/n", "value": "one"}),
        "does not accept",
        "kept",
    );
}

#[test]
fn drop_of_a_required_argument_is_unsound() {
    assert_unsound(json!({"drop": "/kept"}), "leaves a breaking change", "kept");
}
