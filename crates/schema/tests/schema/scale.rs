//! Schemas that are exponentially large or infinite once their references are expanded. These tests
//! need no timeout: an expansion would exhaust the step budget, and give an undecided result.
//!
//! The *step budget* limits the work of the solver, which searches for a *witness*: a value that
//! one schema accepts and the other rejects.

use serde_json::{Map, Value, json};
use toolkeel_schema::{
    Compatibility, Edit, Inclusion, ParseError, SchemaMode, check_subset, compute_schema_digest,
    diff_schemas,
};

/// Each level refers to the next one twice, so an expansion would have 2^40 leaves.
const LEVEL_COUNT: usize = 40;

/// The ways in which one level can refer to the next level twice.
const LEVEL_BUILDERS: [fn(Value) -> Value; 7] = [
    |next| {
        json!({"allOf": [
            {"properties": {"a": next}},
            {"properties": {"a": next}, "maxProperties": 3},
        ]})
    },
    |next| json!({"type": "object", "properties": {"l": next, "r": next}}),
    |next| {
        json!({
            "type": "object",
            "properties": {"l": next, "r": next},
            "required": ["l"],
            "additionalProperties": false,
        })
    },
    |next| json!({"type": "array", "prefixItems": [next, next]}),
    |next| json!({"allOf": [next, next]}),
    |next| json!({"anyOf": [next, next]}),
    |next| {
        json!({"anyOf": [
            {"type": "array", "items": next},
            {"type": "object", "additionalProperties": next},
        ]})
    },
];

/// Returns a chain of definitions made by `build_level`, which ends in an integer up to `maximum`.
fn build_doubling_schema(build_level: fn(Value) -> Value, maximum: u32) -> Value {
    let mut definitions = Map::new();
    for level in 0..LEVEL_COUNT {
        let next = json!({"$ref": format!("#/$defs/d{}", level + 1)});
        definitions.insert(format!("d{level}"), build_level(next));
    }
    definitions.insert(
        format!("d{LEVEL_COUNT}"),
        json!({"type": "integer", "maximum": maximum}),
    );
    json!({"type": "object", "properties": {"root": {"$ref": "#/$defs/d0"}}, "$defs": definitions})
}

/// Asserts that there is exactly one edit between two request schemas, and returns it.
fn expect_single_edit(old: &Value, new: &Value) -> Edit {
    let mut edits = diff_schemas(old, new, SchemaMode::Request).unwrap();
    assert_eq!(edits.len(), 1, "{edits:?} for {new}");
    edits.remove(0)
}

#[test]
fn digest_covers_a_leaf_below_doubling_references() {
    for build_level in LEVEL_BUILDERS {
        assert_ne!(
            compute_schema_digest(&build_doubling_schema(build_level, 10), SchemaMode::Request),
            compute_schema_digest(&build_doubling_schema(build_level, 5), SchemaMode::Request)
        );
    }
}

#[test]
fn check_subset_decides_a_leaf_below_doubling_references() {
    for build_level in LEVEL_BUILDERS {
        let wide = build_doubling_schema(build_level, 10);
        let narrow = build_doubling_schema(build_level, 5);
        let level = build_level(json!("next"));
        assert_eq!(
            check_subset(&narrow, &wide),
            Ok(Inclusion::Subset),
            "{level}"
        );
        assert!(
            matches!(check_subset(&wide, &narrow), Ok(Inclusion::Witness(_))),
            "{level}"
        );
    }
}

#[test]
fn diff_reports_a_leaf_below_doubling_references_as_one_decided_edit() {
    for build_level in LEVEL_BUILDERS {
        let wide = build_doubling_schema(build_level, 10);
        let narrow = build_doubling_schema(build_level, 5);
        let level = build_level(json!("next"));

        let narrowing = expect_single_edit(&wide, &narrow).compatibility;
        assert!(
            matches!(narrowing, Compatibility::BreakingWithWitness { .. }),
            "{level}: {narrowing:?}"
        );
        let widening = expect_single_edit(&narrow, &wide).compatibility;
        assert_eq!(widening, Compatibility::Compatible, "{level}");
    }
}

#[test]
fn diff_decides_an_edit_whose_smallest_witness_is_too_large() {
    // Both members are required at each level, so every valid value has 2^40 leaves.
    let build_level = |next| {
        json!({
            "type": "object",
            "properties": {"l": next, "r": next},
            "required": ["l", "r"],
        })
    };
    let wide = build_doubling_schema(build_level, 10);
    let narrow = build_doubling_schema(build_level, 5);
    assert_eq!(
        expect_single_edit(&wide, &narrow).compatibility,
        Compatibility::BreakingWithoutWitness { is_rejected: true }
    );
    assert_eq!(
        expect_single_edit(&narrow, &wide).compatibility,
        Compatibility::Compatible
    );
}

/// Returns 60 conditionals that limit `size` to 100, except that `kind` 41 has `changed_maximum`.
fn build_conditionals(changed_maximum: u32) -> Value {
    let build_conditional = |kind| {
        let maximum = if kind == 41 { changed_maximum } else { 100 };
        json!({
            "if": {"properties": {"kind": {"const": kind}}},
            "then": {
                "properties": {"size": {"maximum": maximum}},
                "required": [format!("p{kind}")],
            },
        })
    };
    json!({
        "type": "object",
        "properties": {"kind": {"type": "integer"}, "size": {"type": "integer"}},
        "allOf": Value::from_iter((0..60).map(build_conditional)),
    })
}

#[test]
fn one_changed_bound_among_sixty_conditionals_is_decided() {
    let wide = build_conditionals(100);
    let narrow = build_conditionals(50);
    assert_eq!(check_subset(&narrow, &wide), Ok(Inclusion::Subset));

    let edit = expect_single_edit(&wide, &narrow);
    // The kind 41 is arbitrary. It requires `p41`, and 51 is the first size above the new maximum.
    let witness = json!({"kind": 41, "size": 51, "p41": "a"});
    assert_eq!(edit.path, "/size");
    assert_eq!(
        edit.compatibility,
        Compatibility::BreakingWithWitness {
            witness,
            is_rejected: true
        }
    );
}

fn build_reference_loop(property_name: &str) -> Value {
    json!({
        "properties": {property_name: {"$ref": "#/$defs/a"}},
        "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"allOf": [{"$ref": "#/$defs/a"}]}},
    })
}

#[test]
fn reference_loop_is_a_parse_error() {
    // The number in each error is the index of the argument that cannot be parsed.
    assert_eq!(
        check_subset(&json!({}), &build_reference_loop("x")),
        Err((1, ParseError::ReferenceLoop))
    );
    assert_eq!(
        check_subset(&json!({"$ref": "#"}), &json!({})),
        Err((0, ParseError::ReferenceLoop))
    );
}

#[test]
fn different_schemas_with_reference_loops_have_different_digests() {
    // A schema that cannot be parsed is hashed as it is written.
    assert_ne!(
        compute_schema_digest(&build_reference_loop("x"), SchemaMode::Request),
        compute_schema_digest(&build_reference_loop("y"), SchemaMode::Request)
    );
}

#[test]
fn long_reference_chain_is_a_parse_error_and_does_not_overflow_the_stack() {
    let mut definitions = Map::new();
    // The chain far exceeds the nesting limit of 128, but not the limit of 200,000 subschemas.
    for index in 0..20_000 {
        let next = json!({"$ref": format!("#/$defs/{}", index + 1)});
        definitions.insert(index.to_string(), json!({"not": next}));
    }
    let schema = json!({"$ref": "#/$defs/0", "$defs": definitions});
    assert_eq!(
        check_subset(&schema, &json!({})),
        Err((0, ParseError::TooDeep))
    );
}
